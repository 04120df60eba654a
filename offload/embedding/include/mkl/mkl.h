/* The headers in this folder add to an installed MKL the names that it has dropped. */
#pragma GCC system_header
#include_next <mkl.h>
#include <mkl_service.h>
#include <mkl_spblas.h>
#include <mkl_vsl.h>
#include <offload_mkl_clock.h>
