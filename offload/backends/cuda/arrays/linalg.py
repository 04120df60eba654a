"""Products and linear algebra.

A factorisation that cuSOLVER reports as failed is made again on the host, which raises NumPy's
`LinAlgError` at once. Reading that report waits for the device.
"""

import functools
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from offload.backends.cuda.arrays import floating, reductions
from offload.backends.cuda.arrays.classes import Unsupported, as_array, plain
from offload.backends.cuda.arrays.conversions import common_dtype, host_value, operand
from offload.backends.cuda.arrays.routine import (
    ANY,
    INEXACT,
    BetterOnHost,
    checked,
    implementations,
    implements,
)
from offload.backends.cuda.arrays.run import current
from offload.backends.cuda.arrays.writes import store

# For a matrix of up to this many elements, LAPACK is quicker than cuSOLVER, and gives vectors with
# NumPy's signs.
_SMALL = 128 * 128
_results = np.linalg._linalg  # type: ignore[attr-defined,unused-ignore]


def _product(name: str, compute: Callable[..., Any], a: Any, b: Any, out: Any = None) -> Any:
    inputs = common_dtype(checked(operand(a), ANY + "e"), checked(operand(b), ANY + "e"))
    result = compute(*inputs)
    if result.dtype != inputs[0].dtype:
        result = result.astype(inputs[0].dtype)
    if floating.raising():
        floating.check_result(name, inputs, result)
    if out is None:
        return result
    return store(
        out[0] if type(out) is tuple else out, result, "no" if name == "dot" else "same_kind"
    )


def _matmul(a: Any, b: Any) -> Any:
    if not a.ndim or not b.ndim:
        raise Unsupported
    return a @ b


def _vecdot(a: Any, b: Any, axis: int) -> Any:
    a, b = cupy.moveaxis(a, axis, -1), cupy.moveaxis(b, axis, -1)
    if a.shape[-1] != b.shape[-1]:
        raise Unsupported
    return (a.conj() * b).sum(-1, a.dtype)


implements(np.matmul, np.linalg.matmul)(functools.partial(_product, "matmul", _matmul))
implements(np.dot)(functools.partial(_product, "dot", cupy.dot))
implements(np.vdot)(functools.partial(_product, "vdot", cupy.vdot))
implements(np.inner)(functools.partial(_product, "inner", cupy.inner))


@implements(np.vecdot, np.linalg.vecdot)
def _vecdot_along(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    return _product("vecdot", functools.partial(_vecdot, axis=axis), x1, x2)


@implements(np.tensordot, np.linalg.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    compute = functools.partial(cupy.tensordot, axes=host_value(axes))
    return as_array(_product("dot", compute, a, b))


@implements(np.linalg.multi_dot)
def _multi_dot(arrays: Any) -> Any:
    if len(arrays) < 2 or any(operand(each).ndim != 2 for each in arrays):
        raise Unsupported
    return functools.reduce(implementations[np.dot], arrays)


@implements(np.einsum)
def _einsum(subscripts: Any, /, *operands: Any, out: Any = None, optimize: Any = False) -> Any:
    if type(subscripts) is not str:
        raise Unsupported
    inputs = common_dtype(*(checked(operand(each), "ilfdFD") for each in operands))
    options = {"optimize": optimize} if type(optimize) is bool else {"optimize": True}
    result = cupy.einsum(subscripts, *inputs, **options)
    if result.dtype != inputs[0].dtype:
        result = result.astype(inputs[0].dtype)
    if not result.ndim:
        result = result.copy()
    return plain(result) if out is None else store(out, result, "safe")


def matrices(a: Any, square: bool = True) -> Any:
    """A matrix or a stack of them, in the precision that NumPy would use."""
    array = checked(operand(a), ANY)
    if array.ndim < 2 or (square and array.shape[-1] != array.shape[-2]):
        raise Unsupported
    return array if array.dtype.kind in "fc" else array.astype(float)


def solved(compute: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls a function that uses cuSOLVER, and raises if cuSOLVER reports a failure."""
    current().before_wait()
    import cupyx  # It brings much of SciPy with it, which would slow down every start.

    with cupyx.errstate(linalg="raise"):
        return compute(*args, **kwargs)


def _doubled(array: Any) -> Any:
    """`array` in double precision. NumPy factorises in double precision, and rounds the result."""
    return array.astype(np.promote_types(array.dtype, float), copy=False)


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    """Implements `np.linalg.solve`. The right side is a vector only if it has exactly one axis."""
    matrix, right = matrices(a), checked(operand(b), ANY)
    dtype = np.promote_types(matrix.dtype, right.dtype if right.dtype.kind in "fc" else float)
    columns = right[:, None] if right.ndim == 1 else right
    stack = np.broadcast_shapes(matrix.shape[:-2], columns.shape[:-2])
    wide, (rows, count) = np.promote_types(dtype, float), columns.shape[-2:]
    # An extra column of irregular values shows whether the matrix is singular, whatever `b` is.
    sides = cupy.empty((*stack, rows, count + 1), wide)
    sides[..., :count], sides[..., count] = columns, cupy.cos(cupy.arange(rows, dtype=float) ** 2)
    matrix = cupy.broadcast_to(matrix, stack + matrix.shape[-2:]).astype(wide, "C", copy=False)
    solution = solved(cupy.linalg.solve, matrix, sides)
    _require_regular(matrix, solution[..., count:])
    return solution[..., 0 if right.ndim == 1 else slice(count)].astype(dtype, "C")


def _require_regular(matrix: Any, solution: Any) -> None:
    """Raises `Unsupported` if the solution shows that the matrix is nearly singular.

    Whether a pivot comes out as exactly zero depends on rounding, so LAPACK on the host decides
    those cases.
    """
    growth = abs(matrix).max((-1, -2)) * abs(solution).max((-1, -2))
    if not (growth < 1e14).all():
        raise Unsupported


@implements(np.linalg.inv)
def inv(a: Any) -> Any:
    """Implements `np.linalg.inv`."""
    matrix = matrices(a)
    inverse = solved(cupy.linalg.inv, _doubled(matrix))
    _require_regular(matrix, inverse)
    return inverse.astype(matrix.dtype, "C", copy=False)


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    """Implements `np.linalg.cholesky`, which reads only the triangle that it returns."""
    matrix = matrices(a)
    if upper:
        return cholesky(matrix.swapaxes(-1, -2)).swapaxes(-1, -2)
    return solved(cupy.linalg.cholesky, _doubled(matrix)).astype(matrix.dtype, copy=False)


def _large(a: Any, square: bool = True) -> Any:
    """`a` as a matrix, if it is large enough to decompose on the GPU and is all finite.

    Any other matrix goes to the host, so that LAPACK can refuse a NaN.
    """
    matrix = matrices(a, square)
    if matrix.size <= _SMALL:
        raise BetterOnHost
    current().before_wait()
    if not cupy.isfinite(matrix).all():
        raise Unsupported
    return matrix


@implements(np.linalg.det)
def _det(a: Any) -> Any:
    matrix = matrices(a)
    return cupy.linalg.det(_doubled(matrix)).astype(matrix.dtype)


@implements(np.linalg.slogdet)
def _slogdet(a: Any) -> Any:
    matrix = matrices(a)
    sign, size = cupy.linalg.slogdet(_doubled(matrix))
    return _results.SlogdetResult(sign.astype(matrix.dtype), size.astype(matrix.real.dtype))


@implements(np.linalg.eigh)
def _eigh(a: Any, UPLO: str = "L") -> Any:
    return _results.EighResult(*solved(cupy.linalg.eigh, _large(a), UPLO))


@implements(np.linalg.eigvalsh)
def _eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return solved(cupy.linalg.eigvalsh, _large(a), UPLO)


@implements(np.linalg.svd)
def _svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    result = solved(cupy.linalg.svd, _large(a, square=False), full_matrices, compute_uv)
    return _results.SVDResult(*result) if compute_uv else result


@implements(np.linalg.qr)
def _qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise Unsupported
    result = solved(cupy.linalg.qr, _large(a, square=False), mode)
    return result if mode == "r" else _results.QRResult(*result)


@implements(np.linalg.pinv)
def _pinv(a: Any, rcond: Any = 1e-15) -> Any:
    return solved(cupy.linalg.pinv, _large(a, square=False), float(host_value(rcond)))


@implements(np.linalg.matrix_power)
def _matrix_power(a: Any, n: Any) -> Any:
    matrix, n = checked(operand(a), INEXACT), host_value(n).__index__()
    if n < 2 or matrices(matrix).ndim != 2:
        raise Unsupported
    return cupy.linalg.matrix_power(matrix, n)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """Implements `np.linalg.norm` for the norms that need no singular values."""
    array, axis = checked(operand(x), ANY), host_value(axis)
    array = array if array.dtype.kind in "fc" else array.astype(float)
    count = array.ndim if axis is None else len(axis) if type(axis) is tuple else 1
    ord = host_value(ord)
    squared = (ord is None and (axis is None or count < 3)) or (count, ord) in ((1, 2), (2, "fro"))
    if squared:
        squares = cupy.square(cupy.absolute(array) if array.dtype.kind == "c" else array)
        return cupy.sqrt(reductions.reduce(np.add, squares, axis, keepdims=keepdims))
    if (count == 2 and ord not in (1, -1, np.inf, -np.inf)) or count not in (1, 2):
        raise Unsupported
    return cupy.linalg.norm(array, ord, axis, keepdims).astype(array.real.dtype, copy=False)
