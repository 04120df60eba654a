/* The system's omp.h, with those of Intel's extensions that only tune its OpenMP library. */
#ifndef OFFLOAD_OMP_H
#define OFFLOAD_OMP_H
#pragma GCC system_header

#include_next <omp.h>
#include <stdlib.h> /* Intel's omp.h included it. */

__OFFLOAD_INLINE void kmp_set_defaults(const char *__settings) {}
__OFFLOAD_INLINE void kmp_set_blocktime(int __milliseconds) {}
__OFFLOAD_INLINE void kmp_set_library_throughput(void) {}
__OFFLOAD_INLINE void kmp_set_library_turnaround(void) {}
__OFFLOAD_INLINE void kmp_set_warnings_off(void) {}
__OFFLOAD_INLINE void *kmp_malloc(__SIZE_TYPE__ __size) { return __builtin_malloc(__size); }
__OFFLOAD_INLINE void kmp_free(void *__memory) { __builtin_free(__memory); }

#endif
