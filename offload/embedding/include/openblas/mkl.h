/* The BLAS and the service functions of MKL, over OpenBLAS. It is used if MKL is not installed. */
#ifndef OFFLOAD_MKL_H
#define OFFLOAD_MKL_H
#pragma GCC system_header

#if !__has_include(<cblas.h>)
#error "mkl.h needs MKL or OpenBLAS, and neither is installed. Run `pip install mkl-devel`, or install libopenblas-dev."
#endif
#include <cblas.h>
#include <offload_mkl_clock.h>
#include <offload_mkl_mic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

#define MKL_INT int
#define MKL_UINT unsigned int
#define MKL_LONG long
#define MKL_INT64 long long
#define MKL_UINT64 unsigned long long
typedef struct { float real, imag; } MKL_Complex8;
typedef struct { double real, imag; } MKL_Complex16;

#ifdef __cplusplus
extern "C" {
#endif

/* MKL gives the Fortran interface of each routine a lower-case and an upper-case name. */
#define __OFFLOAD_FORTRAN(Result, lower, upper, ...) \
    Result lower(__VA_ARGS__) __asm__(#lower "_");   \
    Result upper(__VA_ARGS__) __asm__(#lower "_");
#define __OFFLOAD_BLAS(p, P, T)                                                                  \
    __OFFLOAD_FORTRAN(void, p##gemm, P##GEMM, const char *, const char *, const int *,           \
                      const int *, const int *, const T *, const T *, const int *, const T *,    \
                      const int *, const T *, T *, const int *)                                  \
    __OFFLOAD_FORTRAN(void, p##gemv, P##GEMV, const char *, const int *, const int *, const T *, \
                      const T *, const int *, const T *, const int *, const T *, T *,            \
                      const int *)                                                               \
    __OFFLOAD_FORTRAN(void, p##axpy, P##AXPY, const int *, const T *, const T *, const int *,    \
                      T *, const int *)                                                          \
    __OFFLOAD_FORTRAN(void, p##copy, P##COPY, const int *, const T *, const int *, T *,          \
                      const int *)                                                               \
    __OFFLOAD_FORTRAN(void, p##scal, P##SCAL, const int *, const T *, T *, const int *)          \
    __OFFLOAD_FORTRAN(T, p##dot, P##DOT, const int *, const T *, const int *, const T *,         \
                      const int *)                                                               \
    __OFFLOAD_FORTRAN(T, p##nrm2, P##NRM2, const int *, const T *, const int *)
__OFFLOAD_BLAS(s, S, float)
__OFFLOAD_BLAS(d, D, double)

void mkl_set_num_threads(int) __asm__("openblas_set_num_threads");
int mkl_get_max_threads(void) __asm__("openblas_get_num_threads");

#ifdef __cplusplus
}
#endif

__OFFLOAD_INLINE void *mkl_malloc(size_t __size, int __alignment) {
    return _mm_malloc(__size, __alignment > 0 && !(__alignment & (__alignment - 1)) ? __alignment : 64);
}
__OFFLOAD_INLINE void *mkl_calloc(size_t __count, size_t __size, int __alignment) {
    void *__memory = __size && __count > (size_t)-1 / __size ? 0 : mkl_malloc(__count * __size, __alignment);
    return __memory ? memset(__memory, 0, __count * __size) : __memory;
}
__OFFLOAD_INLINE void mkl_free(void *__memory) { free(__memory); }
__OFFLOAD_INLINE void mkl_free_buffers(void) {}
__OFFLOAD_INLINE void mkl_set_dynamic(int __on) {}

#endif
