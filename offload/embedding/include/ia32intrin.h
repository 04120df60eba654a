/* Intel's header had every intrinsic. GCC's of this name is only a part of its x86intrin.h. */
#pragma GCC system_header
#if defined(_X86GPRINTRIN_H_INCLUDED) || defined(_X86INTRIN_H_INCLUDED)
#ifndef OFFLOAD_IA32INTRIN_H
#define OFFLOAD_IA32INTRIN_H
#include_next <ia32intrin.h>
#endif
#else
#include <x86intrin.h>
#endif
