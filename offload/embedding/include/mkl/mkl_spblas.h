/* The older products of a CSR matrix and a vector, over MKL's present sparse interface. */
#pragma GCC system_header
#include_next <mkl_spblas.h>
#include <mkl_version.h>

#if !defined(OFFLOAD_MKL_SPBLAS_H) && __INTEL_MKL__ >= 2026
#define OFFLOAD_MKL_SPBLAS_H
#include <stdio.h>
#include <stdlib.h>

#define __OFFLOAD_CSR_GEMV(name, base, p, T)                                                       \
    __OFFLOAD_INLINE void name(const char *__how, const MKL_INT *__m, const T *__values,           \
                               const MKL_INT *__rows, const MKL_INT *__columns, const T *__x,      \
                               T *__y) {                                                           \
        sparse_operation_t __operation =                                                           \
            (*__how | 0x20) == 'n' ? SPARSE_OPERATION_NON_TRANSPOSE : SPARSE_OPERATION_TRANSPOSE;  \
        struct matrix_descr __kind = {SPARSE_MATRIX_TYPE_GENERAL};                                 \
        sparse_matrix_t __matrix;                                                                  \
        if (*__m == 0) return;                                                                     \
        if (mkl_sparse_##p##_create_csr(&__matrix, base, *__m, *__m, (MKL_INT *)__rows,            \
                                        (MKL_INT *)__rows + 1, (MKL_INT *)__columns,               \
                                        (T *)__values) ||                                          \
            mkl_sparse_##p##_mv(__operation, 1, __matrix, __kind, __x, 0, __y)) {                  \
            fputs("offload error: MKL has refused the arguments of " #name "\n", stderr);          \
            exit(1);                                                                               \
        }                                                                                          \
        mkl_sparse_destroy(__matrix);                                                              \
    }
__OFFLOAD_CSR_GEMV(mkl_scsrgemv, SPARSE_INDEX_BASE_ONE, s, float)
__OFFLOAD_CSR_GEMV(mkl_dcsrgemv, SPARSE_INDEX_BASE_ONE, d, double)
__OFFLOAD_CSR_GEMV(mkl_cspblas_scsrgemv, SPARSE_INDEX_BASE_ZERO, s, float)
__OFFLOAD_CSR_GEMV(mkl_cspblas_dcsrgemv, SPARSE_INDEX_BASE_ZERO, d, double)

#endif
