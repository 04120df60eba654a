"""Reductions and scans, with NumPy's dtypes and with `where=` and `initial=`."""

import functools
import math
from typing import Any

import cupy
import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from offload.backends.cuda.arrays import floating
from offload.backends.cuda.arrays.classes import Array, Unsupported, plain
from offload.backends.cuda.arrays.conversions import cast, host_value, operand
from offload.backends.cuda.arrays.loops import Kernel, loop_for
from offload.backends.cuda.arrays.routine import ANY, REAL, BetterOnHost, checked, implements
from offload.backends.cuda.arrays.run import current
from offload.backends.cuda.arrays.writes import store

_UNSET: Any = object()
_METHODS: dict[Any, str] = {
    np.add: "sum",
    np.multiply: "prod",
    np.maximum: "max",
    np.minimum: "min",
}
_METHODS |= {np.logical_and: "all", np.logical_or: "any"}
_KEEP_DTYPE = {np.add, np.multiply, np.maximum, np.minimum}
_SCANS = {np.add: "cumsum", np.multiply: "cumprod"}
# The operands of these ufuncs may be grouped in any way.
_ASSOCIATIVE = {*_METHODS, np.fmax, np.fmin, np.logaddexp, np.logaddexp2, np.logical_xor}
_ASSOCIATIVE |= {np.bitwise_and, np.bitwise_or, np.bitwise_xor}


@functools.lru_cache(maxsize=1024)
def _dtype_of(ufunc: np.ufunc, given: np.dtype[Any], wanted: Any) -> np.dtype[Any]:
    return ufunc.reduce(np.zeros(1, given), dtype=wanted).dtype  # type: ignore[no-any-return]


def _prepared(ufunc: np.ufunc, array: Any, dtype: Any, out: Any) -> tuple[Any, np.dtype[Any]]:
    """The operand, and the dtype to compute in."""
    if ufunc not in _ASSOCIATIVE:
        raise Unsupported
    array = operand(array)
    made = _dtype_of(ufunc, array.dtype, None if dtype is None else np.dtype(dtype))
    if out is not None and out.dtype != made:
        raise Unsupported
    if made.kind == "c" and ufunc not in _SCANS:
        raise Unsupported
    if dtype is not None and array.dtype != made:
        array = cast(array, made)
    return array, made


def _axes(axis: Any, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(_no_list(axis), ndim)


def _no_list(axis: Any) -> Any:
    if type(axis) is list or type(axis) is bool:
        raise Unsupported
    return axis if axis is None or type(axis) is int else host_value(axis)


def _mask(where: Any, shape: tuple[int, ...]) -> Any:
    mask = operand(where)
    if mask.dtype != bool:
        raise Unsupported
    return cupy.broadcast_to(mask, shape)


def _delivered(name: str, array: Any, result: Any, out: Any) -> Any:
    if floating.raising():
        floating.check_result(name, [array], result)
    return result if out is None else store(out, result)


def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = _UNSET,
    where: Any = True,
) -> Any:
    """`ufunc.reduce`."""
    is_usual = type(array) is Array and array.dtype.char == "d" and ufunc in _KEEP_DTYPE
    if is_usual and dtype is out is None and initial is _UNSET and where is True and array.size:
        array = plain(array)
        result = getattr(array, _METHODS[ufunc])(axis=_no_list(axis), keepdims=bool(keepdims))
        return _delivered("reduce", array, result, None)
    out = out[0] if type(out) is tuple else out
    array, made = _prepared(ufunc, array, dtype, out)
    axis = _no_list(axis)
    if not array.size or initial is None:
        raise BetterOnHost
    start = None if initial is _UNSET else operand(initial, made)
    if start is not None and start.ndim:
        raise Unsupported
    if where is not True:
        # Masked elements are replaced by the identity. `maximum` has no identity, but repeating its
        # initial value is harmless.
        neutral = start if ufunc.identity is None else np.array(ufunc.identity).astype(made)[()]
        if neutral is None:
            raise Unsupported
        array = cupy.where(_mask(where, array.shape), array.astype(made, copy=False), neutral)
    if ufunc in _METHODS and not (made.kind == "b" and ufunc in _SCANS):
        result = getattr(array, _METHODS[ufunc])(axis=axis, keepdims=bool(keepdims))
        if result.dtype != made:
            result = result.astype(made)
    else:
        result = array.astype(made)
        kernel, axes = loop_for(ufunc, (made, made)).kernel, _axes(axis, array.ndim)
        for each in axes:
            result = _fold(kernel, result.swapaxes(0, each)).swapaxes(0, each)
        result = (result if keepdims else result.squeeze(axes)).copy()
    if start is not None:
        result = plain(loop_for(ufunc, (made, made)).kernel(start, result))
    return _delivered("reduce", array, result, out)


def _fold(kernel: Kernel, array: Any) -> Any:
    """Combines the rows of an array in place, half of them at a time."""
    while (half := len(array) // 2) > 0:
        kernel(array[:half], array[-half:], array[:half])
        array = array[:-half]
    return array


def accumulate(
    ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    """`ufunc.accumulate`."""
    out = out[0] if type(out) is tuple else out
    array, made = _prepared(ufunc, array, dtype, out)
    axis = normalize_axis_index(host_value(axis), array.ndim)
    if ufunc in _SCANS and made.kind != "b" and array.size:
        result = getattr(array, _SCANS[ufunc])(axis=axis, dtype=made)
    else:
        result, kernel = array.astype(made), loop_for(ufunc, (made, made)).kernel
        rows, reach = result.swapaxes(0, axis), 1
        while reach < len(rows):  # Each pass doubles the number of rows that a row has accumulated.
            rows[reach:] = kernel(rows[:-reach], rows[reach:])
            reach *= 2
    return _delivered("accumulate", array, result, out)


def _total(ufunc: np.ufunc, a: Any, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
    """A reduction that takes the parameters of `np.sum`."""
    return reduce(ufunc, a, axis, *args, **kwargs)


def _extreme(ufunc: np.ufunc, a: Any, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
    """A reduction that takes the parameters of `np.max`, which has no `dtype`."""
    return reduce(ufunc, a, axis, None, *args, **kwargs)


implements(np.sum)(functools.partial(_total, np.add))
implements(np.prod)(functools.partial(_total, np.multiply))
implements(np.max, np.amax)(functools.partial(_extreme, np.maximum))
implements(np.min, np.amin)(functools.partial(_extreme, np.minimum))
implements(np.all)(functools.partial(_extreme, np.logical_and))
implements(np.any)(functools.partial(_extreme, np.logical_or))


def _scan(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    a = operand(a)
    return accumulate(ufunc, a.ravel() if axis is None else a, axis or 0, dtype, out)


implements(np.cumsum)(functools.partial(_scan, np.add))
implements(np.cumprod)(functools.partial(_scan, np.multiply))


def _inexact(a: Any, dtype: Any) -> Any:
    array = checked(operand(a), ANY + "e")
    if dtype is not None:
        if np.dtype(dtype).kind not in "fc":
            raise Unsupported
        return cast(array, dtype)
    return array if array.dtype.kind in "fc" else array.astype(np.float64)


def _count(array: Any, axis: Any, keepdims: bool, where: Any) -> Any:
    """The number of elements that are reduced into each element of the result."""
    if where is True:
        return math.prod(array.shape[each] for each in _axes(axis, array.ndim))
    count = _mask(where, array.shape).sum(axis=_no_list(axis), keepdims=keepdims)
    return count.astype(array.real.dtype)


@implements(np.mean)
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    """Implements `np.mean`. Half precision is summed in single precision, as in NumPy."""
    array = _inexact(a, dtype)
    if where is True:
        result = array.mean(axis=_no_list(axis), keepdims=bool(keepdims))
    else:
        wide = array.astype(np.promote_types(array.dtype, np.float32), copy=False)
        total = reduce(np.add, wide, axis, keepdims=keepdims, where=where)
        result = (total / _count(wide, axis, keepdims, where)).astype(array.dtype, copy=False)
    return _delivered("reduce", array, result, out)


@implements(np.var)
def _var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    array = checked(_inexact(a, dtype), "fdFD")
    if dtype is not None and array.dtype.kind == "c":
        raise Unsupported
    gap = cupy.subtract(array, mean(array, axis, keepdims=True, where=where))
    squares = cupy.square(cupy.absolute(gap) if gap.dtype.kind == "c" else gap)
    freedom = _count(array, axis, keepdims, where) - host_value(ddof)
    freedom = max(float(freedom), 0.0) if where is True else cupy.maximum(freedom, 0)
    total = reduce(np.add, squares, axis, keepdims=keepdims, where=where)
    return _delivered("reduce", array, cupy.divide(total, freedom).astype(total.dtype), out)


@implements(np.std)
def _std(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **kw: Any
) -> Any:
    result = cupy.sqrt(_var(a, axis, dtype, None, *args, **kw))
    return result if out is None else store(out, result)


def _position(
    name: str, a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False
) -> Any:
    array = checked(operand(a), REAL + "e")
    if axis is not None:
        axis = normalize_axis_index(host_value(axis), array.ndim)
    if name.startswith("nan") and array.dtype.kind == "f":
        missing = cupy.isnan(array)
        current().require(~missing.all(axis=axis), ValueError, "All-NaN slice encountered")
        array = cupy.where(missing, -np.inf if name == "nanargmax" else np.inf, array)
    # CuPy counts the elements of a transposed array in the order of memory.
    array = array if axis is not None else cupy.ascontiguousarray(array).reshape(array.shape)
    result = getattr(array, name.removeprefix("nan"))(axis=axis, keepdims=bool(keepdims))
    return result if out is None else store(out, result)


for _name in ("argmax", "argmin", "nanargmax", "nanargmin"):
    implements(getattr(np, _name))(functools.partial(_position, _name))


@implements(np.ptp)
def _ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    array = operand(a)
    high, low = (reduce(each, array, axis, keepdims=keepdims) for each in (np.maximum, np.minimum))
    result = cupy.subtract(high, low)
    return result if out is None else store(out, result)


@implements(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce(np.add, operand(a, bool), axis, keepdims=keepdims)


def _skipping_nan(function: Any, neutral: Any) -> Any:
    def skipping(a: Any, *args: Any, **kwargs: Any) -> Any:
        array = operand(a)
        if array.dtype.kind not in "fc":
            return function(array, *args, **kwargs)
        if neutral is not None:
            return function(cupy.where(cupy.isnan(array), neutral, array), *args, **kwargs)
        where = ~cupy.isnan(array) & operand(kwargs.pop("where", True))
        return function(array, *args, **kwargs, where=where)

    return skipping


implements(np.nansum)(_skipping_nan(functools.partial(_total, np.add), 0))
implements(np.nanprod)(_skipping_nan(functools.partial(_total, np.multiply), 1))
implements(np.nancumsum)(_skipping_nan(functools.partial(_scan, np.add), 0))
implements(np.nancumprod)(_skipping_nan(functools.partial(_scan, np.multiply), 1))
implements(np.nanmean)(_skipping_nan(mean, None))
implements(np.nanvar)(_skipping_nan(_var, None))
implements(np.nanstd)(_skipping_nan(_std, None))
implements(np.nanmax)(functools.partial(_extreme, np.fmax))
implements(np.nanmin)(functools.partial(_extreme, np.fmin))
