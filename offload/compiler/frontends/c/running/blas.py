"""CBLAS calls, as operations of the array library: NumPy's BLAS, or cuBLAS through CuPy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from offload.errors import ClauseError

# Makes an array from an address, a shape, strides in bytes and a dtype.
View = Callable[[int, tuple[int, ...], tuple[int, ...], np.dtype[Any]], Any]

_ROW_MAJOR, _COLUMN_MAJOR, _PLAIN, _CONJUGATED = 101, 102, 111, 113


class Blas:
    """One CBLAS call. The methods take CBLAS's arguments, except for alpha and beta."""

    def __init__(self, name: str, alpha: float, beta: float, xp: Any, view: View) -> None:
        self.name, self.alpha, self.beta, self.xp, self.view = name, alpha, beta, xp, view
        self.dtype = np.dtype("f4" if name[0] == "s" else "f8")

    def run(self, words: Sequence[int]) -> float:
        method = getattr(self, self.name[1:])
        count = method.__code__.co_argcount - 1
        return float(method(*words[1 : 1 + count]) or 0)

    def gemm(
        self, order: int, ta: int, tb: int, m: int, n: int, k: int,
        a: int, lda: int, b: int, ldb: int, c: int, ldc: int,
    ) -> None:  # fmt: skip
        left, right = self._matrix(order, ta, a, m, k, lda), self._matrix(order, tb, b, k, n, ldb)
        out = self._matrix(order, _PLAIN, c, m, n, ldc)
        if order == _COLUMN_MAJOR:
            left, right, out = right.T, left.T, out.T
        if self.alpha == 1 and self.beta == 0 and out.flags.c_contiguous and k and out.size:
            self.xp.dot(left, right, out=out)
        else:
            self._update(out, lambda: self.xp.dot(left, right))

    def gemv(
        self, order: int, ta: int, m: int, n: int,
        a: int, lda: int, x: int, incx: int, y: int, incy: int,
    ) -> None:  # fmt: skip
        rows, columns = (m, n) if ta == _PLAIN else (n, m)
        matrix = self._matrix(order, ta, a, rows, columns, lda)
        if matrix.size:
            vector = self._vector(x, columns, incx)
            self._update(self._vector(y, rows, incy), lambda: self.xp.dot(matrix, vector))

    def axpy(self, n: int, x: int, incx: int, y: int, incy: int) -> None:
        self._update(self._vector(y, n, incy), lambda: self._vector(x, n, incx))

    def dot(self, n: int, x: int, incx: int, y: int, incy: int) -> Any:
        return self.xp.dot(self._vector(x, n, incx), self._vector(y, n, incy)) if n > 0 else 0

    def _update(self, out: Any, term: Callable[[], Any]) -> None:
        """Sets `out = alpha * term() + beta * out`. A factor of 0 leaves its operand unread."""
        if not out.size:
            return
        scaled = 0 if self.alpha == 0 else term() if self.alpha == 1 else self.alpha * term()
        if self.beta == 0:
            out[...] = scaled
            return
        if self.beta != 1:
            out *= self.beta
        if self.alpha != 0:
            out += scaled

    def _vector(self, at: int, count: int, step: int) -> Any:
        vector = self.view(at, (max(count, 0),), (abs(step) * self.dtype.itemsize,), self.dtype)
        return vector[::-1] if step < 0 else vector

    def _matrix(self, order: int, trans: int, at: int, rows: int, columns: int, lead: int) -> Any:
        """The matrix as the product uses it: `rows` by `columns`, after any transposition."""
        by_rows = (order == _ROW_MAJOR) == (trans == _PLAIN)
        shape = (rows, columns) if by_rows else (columns, rows)
        known = order in (_ROW_MAJOR, _COLUMN_MAJOR) and _PLAIN <= trans <= _CONJUGATED
        if not known or min(shape) < 0 or lead < shape[1]:
            raise ClauseError(
                f"cblas_{self.name} got a {rows} x {columns} matrix with leading dimension {lead}, "
                f"order {order} and transposition {trans}, which do not go together."
            )
        size = self.dtype.itemsize
        stored = self.view(at, shape, (lead * size, size), self.dtype)
        return stored if by_rows else stored.T


def span(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> int:
    """The bytes from the first element of a view to the end of its last."""
    if not all(shape):
        return 0
    return itemsize + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
