"""Functions that make arrays.

An array whose dtype the device lacks is made and kept on the host.
"""

import functools
import math
from typing import Any

import cupy
import numpy as np

from offload.backends.cuda.arrays import floating
from offload.backends.cuda.arrays.classes import (
    Array,
    Scalar,
    Unsupported,
    as_array,
    as_bytes,
    is_device,
    plain,
    unshared,
)
from offload.backends.cuda.arrays.conversions import (
    NUMBERS,
    cast,
    fill,
    host_value,
    is_host_array,
    is_numeric,
    operand,
    resolved,
)
from offload.backends.cuda.arrays.routine import BetterOnHost, implements
from offload.backends.cuda.arrays.tracked_copies import mirror_of_host
from offload.backends.cuda.arrays.writes import assign

# The host makes an array with fewer elements than this as quickly, and with NumPy's exact digits.
_SMALL = 4096


def _dtype(dtype: Any) -> np.dtype[Any]:
    made: np.dtype[Any] = np.dtype(dtype)
    if not is_numeric(made):
        raise BetterOnHost
    return made


def _shape(shape: Any) -> tuple[int, ...]:
    shape = host_value(shape)
    if type(shape) is int:
        return (shape,)
    return np.broadcast_to(False, shape).shape  # NumPy parses the shape, and allocates nothing.


def _blank(zeroed: bool, shape: Any, dtype: Any, order: Any) -> Any:
    if shape is None or order not in ("C", "F"):
        raise Unsupported
    dtype = np.dtype(dtype)
    is_record = dtype.isalignedstruct and not dtype.hasobject
    make = cupy.zeros if zeroed else cupy.empty
    return make(_shape(shape), dtype if is_record else _dtype(dtype), order)


@implements(np.empty, maker=True)
def _empty(shape: Any, dtype: Any = float, order: Any = "C") -> Any:
    return as_array(_blank(False, shape, dtype, order))


@implements(np.zeros, maker=True)
def _zeros(shape: Any, dtype: Any = float, order: Any = "C") -> Any:
    return as_array(_blank(True, shape, dtype, order))


@implements(np.ones, maker=True)
def _ones(shape: Any, dtype: Any = None, order: Any = "C") -> Any:
    return _full(shape, 1, np.dtype(dtype), order)


@implements(np.full, maker=True)
def _full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Any:
    if type(fill_value) in NUMBERS or issubclass(type(fill_value), np.generic):
        value = np.full((), fill_value, dtype)[()]
        array = _blank(False, shape, _dtype(np.asarray(value).dtype), order)
        fill(array, value)
    else:
        source = operand(fill_value)
        array = _blank(False, shape, _dtype(source.dtype if dtype is None else dtype), order)
        assign(array, source)
    return as_array(array)


def _like(make: Any, model: Any, dtype: Any, order: Any, shape: Any) -> Any:
    if not is_device(model) and not is_host_array(model):
        model = operand(model)
    dtype = model.dtype if dtype is None else dtype
    if shape is not None:
        return make(shape, dtype, "F" if order == "F" else "C")
    if order == "K" and not model.flags.c_contiguous:
        axes = sorted(range(model.ndim), key=lambda axis: -abs(model.strides[axis]))
        made = make([model.shape[axis] for axis in axes], dtype, "C")
        return as_array(plain(made).transpose(np.argsort(axes).tolist()))
    fortran = order == "F" or (order == "A" and model.flags.fnc)
    if order not in ("C", "F", "A", "K"):
        raise Unsupported
    return make(model.shape, dtype, "F" if fortran else "C")


def _blank_like(
    make: Any, a: Any, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None
) -> Any:
    return _like(make, a, dtype, order, shape)


implements(np.empty_like)(functools.partial(_blank_like, _empty))
implements(np.zeros_like)(functools.partial(_blank_like, _zeros))
implements(np.ones_like)(functools.partial(_blank_like, _ones))


@implements(np.full_like)
def _full_like(a: Any, fill_value: Any, *args: Any, **kwargs: Any) -> Any:
    def make(shape: Any, dtype: Any, order: Any) -> Any:
        return _full(shape, fill_value, dtype, order)

    return _blank_like(make, a, *args, **kwargs)


@implements(np.eye, maker=True)
def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C") -> Any:
    array = _blank(True, (N, N if M is None else M), _dtype(dtype), order)
    fill(array.diagonal(host_value(k).__index__()), array.dtype.type(1))
    return as_array(array)


@implements(np.identity, maker=True)
def _identity(n: Any, dtype: Any = None) -> Any:
    return _eye(n, dtype=np.dtype(dtype))


def _doubles(*values: Any) -> bool:
    return all(type(value) in (int, float, np.int64, np.float64) for value in values)


@implements(np.arange, maker=True)
def _arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    start, stop, step = host_value((start, stop, 1 if step is None else step))
    start, stop = (0, start) if stop is None else (start, stop)
    if not _doubles(start, stop, step):
        raise BetterOnHost
    whole = all(isinstance(value, int | np.integer) for value in (start, stop, step))
    dtype = _dtype((int if whole else float) if dtype is None else dtype)
    count = math.ceil((stop - start) / step)
    # The 32-bit dtypes are trusted only as far as a float32 holds every integer.
    limit = 1 << (24 if dtype.char in "if" else 53)
    if whole and count > 0 and max(abs(start), abs(stop)) < limit and dtype.char in "ilqfd":
        return cupy.arange(int(start), int(stop), int(step), dtype)
    if count < _SMALL or dtype != np.float64:
        raise BetterOnHost
    return _progression(count, float(start + step) - float(start), float(start))


def _progression(count: int, step: float, start: float) -> Any:
    """Computes `start + step * i` for each `i` below `count`.

    Two kernels round twice, as NumPy does. A single kernel would fuse the product with the sum.
    """
    values = cupy.arange(count, dtype=np.float64)
    values *= step
    values += start
    return values


@implements(np.linspace, maker=True)
def _linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, *args: Any, **kwargs: Any
) -> Any:
    start, stop, num = host_value((start, stop, num))
    if args or kwargs or not _doubles(start, stop) or num.__index__() < _SMALL or start == stop:
        raise BetterOnHost
    step = (float(stop) - float(start)) / (num - 1 if endpoint else num)
    values = _progression(num, step, float(start))
    if endpoint:
        fill(values[-1:], np.float64(stop))
    return values


def _tabulated(*args: Any, **kwargs: Any) -> Any:
    """Leaves a table that depends on only a few numbers to the host, where it costs no more."""
    raise BetterOnHost


_TABLES = """bartlett blackman diag_indices geomspace hamming hanning indices kaiser logspace
mask_indices tri tril_indices triu_indices fromfunction fromiter"""
implements(*(getattr(np, name) for name in _TABLES.split()), maker=True)(_tabulated)
implements(np.fft.fftfreq, np.fft.rfftfreq, maker=True)(_tabulated)


def _has_order(array: Any, order: Any) -> bool:
    if order not in ("C", "F", "A", "K", None):
        raise Unsupported
    return bool(order not in ("C", "F") or array.flags[f"{order}_CONTIGUOUS"])


@implements(np.array, maker=True)
def _array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Any:
    value = resolved(object)
    if dtype is not None and not (is_device(value) and value.dtype == dtype):
        dtype = _dtype(dtype)
    if is_device(value) and type(value) is not Scalar:
        same = (dtype is None or value.dtype == dtype) and _has_order(value, order)
        if not copy and same and value.ndim >= ndmin:
            return value if type(value) is Array else as_array(plain(value))
        if copy is False and not same:
            raise Unsupported
        array = plain(value)
        if copy or not same:
            array = cast(array, array.dtype if dtype is None else dtype, order or "K")
    elif copy is False and not is_host_array(value):
        raise Unsupported
    else:
        array = _converted(value, dtype)
        if not _has_order(array, order):
            array = array.copy(order)
        if not copy and is_host_array(value) and value.dtype == array.dtype and value.size:
            array = mirror_of_host(array, value) if _has_order(value, order) else array
    return as_array(array.reshape((1,) * (ndmin - array.ndim) + array.shape) if ndmin else array)


def _converted(value: Any, dtype: Any) -> Any:
    """Makes a new device array from a value that is not a device array."""
    try:
        return operand(unshared(value) if type(value) is Scalar else value, dtype)
    except Unsupported:
        raise BetterOnHost from None


@implements(np.asarray, maker=True)
def _asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None) -> Any:
    return _array(a, dtype, copy=copy, order=order)


implements(np.asanyarray, maker=True)(_asarray)


@implements(np.ascontiguousarray, maker=True)
def _ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    return _array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray, maker=True)
def _asfortranarray(a: Any, dtype: Any = None) -> Any:
    return _array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.require)
def _require(a: Any, dtype: Any = None, requirements: Any = None) -> Any:
    letters = {word[0].upper() for word in requirements or ()}
    if not letters <= {"C", "F", "A", "E"} or {"C", "F"} <= letters:
        raise Unsupported
    return _asarray(a, dtype, "C" if "C" in letters else "F" if "F" in letters else None)


@implements(np.copy)
def _copy(a: Any, order: Any = "K", subok: bool = False) -> Any:
    if is_device(a) and a.dtype.names and order != "F":
        copy = cupy.empty(a.shape, a.dtype)
        as_bytes(copy)[...] = as_bytes(a)
        return as_array(copy)
    return _array(a, order=order)


@implements(getattr(np, "astype", None))
def astype(x: Any, dtype: Any, /, *, copy: bool = True, order: Any = "K") -> Any:
    """Implements both `np.astype` and `ndarray.astype`."""
    if not is_device(x) or not is_numeric(np.dtype(dtype)):
        raise Unsupported
    if type(x) is Scalar:
        result = cast(plain(x), dtype)
    else:
        result = _array(x, np.dtype(dtype), copy=True if copy else None, order=order)
    if x.dtype.kind in "fc" and floating.raising():
        floating.check_cast(plain(x), plain(result))
    return result


@implements(np.meshgrid, maker=True)
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij") or not copy:
        raise Unsupported
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    lines = [
        operand(x).reshape([-1 if n == axis else 1 for n in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    ]
    return tuple(line.copy() for line in (lines if sparse else cupy.broadcast_arrays(*lines)))
