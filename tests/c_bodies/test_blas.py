"""CBLAS calls, against the same operations written out in NumPy."""

import itertools

import numpy as np
import pytest

from offload import c_function
from offload.errors import ClauseError

BLAS = c_function("""
double blas(int which, int order, int ta, int tb, int m, int n, int k, double alpha, double beta,
            double *a, int lda, double *b, int ldb, double *c, int ldc) {
    switch (which) {
    case 0: cblas_dgemm(order, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc); break;
    case 1: cblas_dgemv(order, ta, m, n, alpha, a, lda, b, ldb, beta, c, ldc); break;
    case 2:
        b[0] = 5;
        cblas_daxpy(n, alpha, b, ldb, c, ldc);
        cblas_dscal(n, beta, b, ldb);
        cblas_dcopy(n, b, ldb, a + 1, 1);
        return cblas_ddot(n, b, ldb, c, ldc) + c[0];
    default:
        float x[] = {1, 2, 3, 4}, y[4];
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, 2, 2, 2, 1, x, 2, x, 2, 0, y, 2);
        cblas_sgemv(CblasColMajor, CblasNoTrans, 2, 2, 1, y, 2, x, 1, 1, x + 2, 1);
        cblas_saxpy(2, 2, x + 2, 1, y, 1);
        return cblas_sdot(4, x, 1, y, 1);
    }
    return 0;
}""")
ROWS, COLUMNS, PLAIN, TRANSPOSED = 101, 102, 111, 112


def stored(order, trans, rows, columns, padding):
    """Memory for a matrix, its leading dimension, and the matrix as a product sees it."""
    by_rows = (order == ROWS) == (trans == PLAIN)
    outer, inner = (rows, columns) if by_rows else (columns, rows)
    memory = np.random.default_rng(rows).random((outer, inner + padding))
    return memory, inner + padding, memory[:, :inner] if by_rows else memory[:, :inner].T


@pytest.mark.parametrize(("alpha", "beta", "padding"), [(1, 0, 0), (2, 0, 1), (-1, 0.5, 2)])
def test_gemm(device, alpha, beta, padding):
    for order, ta, tb in itertools.product((ROWS, COLUMNS), *[(PLAIN, TRANSPOSED)] * 2):
        a, lda, left = stored(order, ta, 3, 5, padding)
        b, ldb, right = stored(order, tb, 5, 4, padding)
        c, ldc, out = stored(order, PLAIN, 3, 4, padding)
        expected, margin = alpha * left @ right + beta * out, c[:, ldc - padding :].copy()
        if beta == 0:
            out[...] = np.nan
        device.call(BLAS, 0, order, ta, tb, 3, 4, 5, alpha, beta, a, lda, b, ldb, c, ldc)
        np.testing.assert_allclose(out, expected)
        np.testing.assert_array_equal(c[:, ldc - padding :], margin)


def test_gemv(device):
    for order, trans in itertools.product((ROWS, COLUMNS), (PLAIN, TRANSPOSED)):
        a, lda, matrix = stored(order, trans, 3, 5, 1)
        x, y = np.arange(10.0), np.arange(3.0)
        expected = (2 * matrix @ x[::2] + 3 * y[::-1])[::-1]
        m, n = (3, 5) if trans == PLAIN else (5, 3)
        device.call(BLAS, 1, order, trans, 0, m, n, 0, 2, 3, a, lda, x, 2, y, -1)
        np.testing.assert_allclose(y, expected)


def test_vectors_see_and_are_seen_by_serial_code(device):
    a, x, y = np.zeros(4), np.arange(6.0), np.ones(3)
    assert device.call(BLAS, 2, 0, 0, 0, 0, 3, 0, 2, 10, a, 0, x, 2, y, 1) == 1010 + 11
    assert (a.tolist(), y.tolist()) == ([0, 50, 20, 40], [11, 5, 9])


def test_single_precision_on_local_arrays(device):
    expected = np.dot([1, 2, 30, 65], [65, 141, 11, 25])
    assert device.call(BLAS, 3, *[0] * 8, None, 0, None, 0, None, 0) == expected


def test_a_short_leading_dimension_raises(device):
    a = np.zeros(16)
    with pytest.raises(
        ClauseError, match="cblas_dgemm got a 4 x 4 matrix with leading dimension 3"
    ):
        device.call(BLAS, 0, ROWS, PLAIN, PLAIN, 4, 4, 4, 1, 0, a, 3, a, 4, a, 4)
