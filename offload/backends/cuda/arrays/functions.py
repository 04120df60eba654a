"""NumPy's functions that CuPy has, with the dtypes and arguments for which the two agree."""

import functools
from typing import Any

import cupy
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from offload.backends.cuda.arrays import custom_kernels, floating
from offload.backends.cuda.arrays.classes import Array, Unsupported, as_array, is_device, plain
from offload.backends.cuda.arrays.conversions import (
    cast,
    common_dtype,
    host_value,
    operand,
    weak_operand,
)
from offload.backends.cuda.arrays.routine import (
    ANY,
    FLOATS,
    INEXACT,
    REAL,
    BetterOnHost,
    check_size,
    checked,
    forward_all,
    forwarding,
    implementations,
    implements,
)
from offload.backends.cuda.arrays.run import current
from offload.backends.cuda.arrays.ufuncs import ufunc_for
from offload.backends.cuda.arrays.writes import store

# These functions do no arithmetic, so they take any numeric dtype.
forward_all(
    np,
    cupy,
    {
        "resize": "a",
        "tile": "A",
        "tril triu": "m",
        "diagflat": "v",
        "iscomplex isreal": "x",
    },
    ANY + "e",
)
forward_all(
    np,
    cupy,
    {"outer kron": "a b", "trace": "a"},
    ANY,
    arithmetic=True,
)
forward_all(
    np,
    cupy,
    {"trapezoid": "y x", "cov": "m y", "corrcoef": "x y"},
    "dD",
    arithmetic=True,
)
forward_all(np, cupy, {"cross": "a b", "average": "a weights"}, "lfdFD", arithmetic=True)
forward_all(np, cupy, {"sinc isposinf isneginf": "x"}, FLOATS, least_axes=0)
forward_all(np, cupy, {"isin": "element test_elements", "union1d": "ar1 ar2"}, "il")


def _waiting(implementation: Any) -> Any:
    """Wraps a function that waits for the device, because its result's size depends on values."""

    def waits(*args: Any, **kwargs: Any) -> Any:
        current().before_wait()
        return implementation(*args, **kwargs)

    return waits


for _name in ("nonzero", "argwhere", "flatnonzero"):
    _host = getattr(np, _name)
    implements(_host)(_waiting(forwarding(_host, getattr(cupy, _name), "a", ANY + "e")))
implementations[np.union1d] = _waiting(implementations[np.union1d])


def _joined(
    name: str, arrays: Any, /, *, dtype: Any = None, casting: Any = "same_kind", **options: Any
) -> Any:
    out = options.pop("out", None)
    if not is_device(arrays) and type(arrays) not in (list, tuple):
        raise Unsupported
    parts = [operand(each) for each in arrays]
    if dtype is not None and out is None:
        if not all(np.can_cast(part.dtype, dtype, casting) for part in parts):
            raise Unsupported
        parts = [cast(part, dtype) for part in parts]
    elif dtype is not None or casting != "same_kind" or options.get("axis", 0) is None:
        raise Unsupported
    options = {key: host_value(value) for key, value in options.items()}
    result = getattr(cupy, name)(common_dtype(*parts), **options)
    return result if out is None else store(out, result)


for _name in ("vstack", "hstack", "dstack", "column_stack"):
    implements(getattr(np, _name))(functools.partial(_joined, _name))


@implements(np.concatenate)
def concatenate(arrays: Any, /, axis: Any = 0, out: Any = None, **options: Any) -> Any:
    """Implements `np.concatenate`.

    With no axis, a Python number among the arrays has a weak type, so that case is left to NumPy.
    """
    if axis is None and all(map(is_device, arrays)):
        arrays, axis = [operand(each).ravel() for each in arrays], 0
    return _joined("concatenate", arrays, axis=axis, out=out, **options)


@implements(np.stack)
def _stack(arrays: Any, axis: Any = 0, out: Any = None, **options: Any) -> Any:
    return _joined("stack", arrays, axis=axis, out=out, **options)


@implements(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate([operand(arr), operand(values)], axis)


def _promoted(*values: Any) -> list[Any]:
    """Operands in their common dtype. A Python integer that does not fit is left to NumPy."""
    if all([type(each) is Array and each.dtype.char == "d" for each in values]):  # noqa: C419
        return list(map(plain, values))
    values = tuple(map(weak_operand, values))
    dtype = np.result_type(*[each.dtype if is_device(each) else each for each in values])
    return [x.astype(dtype, copy=False) if is_device(x) else dtype.type(x) for x in values]


@implements(np.where)
def _where(condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return implementations[np.nonzero](condition)
    x, y = _promoted(*choices)
    chosen = operand(condition)
    return as_array(cupy.where(chosen if chosen.dtype.kind == "b" else chosen != 0, x, y))


@implements(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    conditions = [operand(each) for each in condlist]
    if not conditions or any(each.dtype != bool for each in conditions):
        raise Unsupported
    *choices, result = _promoted(*choicelist, default)
    for condition, choice in reversed(list(zip(conditions, choices, strict=True))):
        result = cupy.where(condition, choice, result)
    return as_array(result)


@implements(np.clip)
def clip(a: Any, a_min: Any, a_max: Any, out: Any = None) -> Any:
    """Implements `np.clip`. CuPy's `clip` is not used, because it ignores a bound that is NaN."""
    limits = [each for each in (a_min, a_max) if each is not None]
    result, *limits = _promoted(checked(operand(a), REAL + "e", empty=True), *limits)
    if not limits or result.dtype == bool:
        raise Unsupported
    if a_min is not None:
        result = cupy.maximum(result, limits[0])
    if a_max is not None:
        result = cupy.minimum(result, limits[-1])
    return result if out is None else store(out, result)


@implements(np.round, np.around)
def round_(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    """Scales, rounds and scales back, as NumPy does."""
    array, decimals = operand(a), host_value(decimals).__index__()
    if array.dtype.kind in "iu" and decimals >= 0:
        result = array.copy()
    elif array.dtype.kind == "c":
        result = cupy.empty_like(array)
        result.real, result.imag = round_(array.real, decimals), round_(array.imag, decimals)
    elif not decimals:
        result = cupy.rint(checked(array, "efd", empty=True))
    elif abs(decimals) > 22:
        raise Unsupported
    else:
        array, scale = checked(array, FLOATS, empty=True), 10.0 ** abs(decimals)
        there, back = (cupy.multiply, cupy.divide)[:: 1 if decimals > 0 else -1]
        result = back(cupy.rint(there(array, scale)), scale)
    return result if out is None else store(out, result)


@implements(np.angle)
def _angle(z: Any, deg: bool = False) -> Any:
    array = checked(operand(z), INEXACT, empty=True)
    angle = cupy.arctan2(array.imag, array.real)
    return angle * (180 / np.pi) if deg else angle


@implements(np.nan_to_num)
def _nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    array = checked(operand(x), ANY, empty=True)
    if array.dtype.kind != "f":
        result = array.copy()
        if array.dtype.kind == "c":
            result.real = _nan_to_num(array.real, True, nan, posinf, neginf)
            result.imag = _nan_to_num(array.imag, True, nan, posinf, neginf)
        return result if copy else store(x, result)
    limits, kind = np.finfo(array.dtype), array.dtype.type
    result = cupy.where(cupy.isnan(array), kind(host_value(nan)), array)
    for infinity, given, default in ((np.inf, posinf, limits.max), (-np.inf, neginf, limits.min)):
        value = default if given is None else kind(host_value(given))
        result = cupy.where(array == infinity, value, result)
    return result if copy else store(x, result)


@implements(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    x, y = weak_operand(a), weak_operand(b)
    if type(y) is int or (hasattr(y, "dtype") and y.dtype.kind not in "fc"):
        y = y * 1.0
    x, y = _promoted(x, y)
    x, y = operand(x), operand(y)
    allowed = weak_operand(atol) + weak_operand(rtol) * cupy.absolute(y)
    close = (cupy.absolute(x - y) <= allowed) & cupy.isfinite(y) | (x == y)
    return close | (cupy.isnan(x) & cupy.isnan(y)) if equal_nan else close


@implements(np.allclose)
def _allclose(*args: Any, **kwargs: Any) -> Any:
    return _isclose(*args, **kwargs).all()


@implements(np.array_equal)
def _array_equal(a1: Any, a2: Any) -> Any:
    x, y = operand(a1), operand(a2)
    if x.shape != y.shape:
        return operand(False)
    if {x.dtype.kind, y.dtype.kind} == {"i", "u"}:
        raise Unsupported
    return cupy.equal(*common_dtype(x, y)).all()


@implements(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = (checked(operand(each), REAL).astype(float, "C") for each in (x, xp, fp))
    if xp.size < 2:
        raise BetterOnHost
    return cupy.interp(x, xp, fp, host_value(left), host_value(right))


_cupys_tile, _cupys_resize = implementations[np.tile], implementations[np.resize]


@implements(np.tile)
def _tile(A: Any, reps: Any) -> Any:
    array = operand(A)
    check_size(array, array.size, host_value(reps))
    return _cupys_tile(array, reps)


@implements(np.resize)
def _resize(a: Any, new_shape: Any) -> Any:
    array = operand(a)
    check_size(array, host_value(new_shape))
    return _cupys_resize(array, new_shape)


@implements(np.pad)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        raise Unsupported
    array, widths = checked(operand(array), ANY), np.asarray(host_value(pad_width))
    # NumPy and CuPy continue an array differently where the padding is longer than the array.
    if not array.ndim or (mode not in ("constant", "edge") and widths.max() >= min(array.shape)):
        raise Unsupported
    sides = np.broadcast_to(widths, (array.ndim, 2)).tolist()
    check_size(array, *[n + sum(added) for n, added in zip(array.shape, sides, strict=True)])
    options = {key: host_value(value) for key, value in options.items()}
    if "constant_values" in options:
        options["constant_values"] = np.array(options["constant_values"], array.dtype)
    return cupy.pad(array, widths, mode, **options)


@implements(np.diff)
def _diff(a: Any, n: Any = 1, axis: Any = -1, **ends: Any) -> Any:
    array, n = checked(operand(a), ANY + "e"), host_value(n)
    axis = normalize_axis_index(host_value(axis), array.ndim)
    if n < 1 or ends.keys() - {"prepend", "append"}:
        raise Unsupported
    if ends:
        edge = (*array.shape[:axis], 1, *array.shape[axis + 1 :])
        parts = [
            operand(x) for x in (ends.get("prepend"), array, ends.get("append")) if x is not None
        ]
        array = concatenate([x if x.ndim else cupy.broadcast_to(x, edge) for x in parts], axis)
    before = (slice(None),) * axis
    subtract = ufunc_for(np.not_equal if array.dtype == bool else np.subtract)
    array = as_array(array)
    for _ in range(n):
        array = subtract(array[(*before, slice(1, None))], array[(*before, slice(-1))])
    return array


def _convolution(name: str, a: Any, v: Any, mode: Any = "") -> Any:
    a, v = common_dtype(*(checked(cupy.atleast_1d(operand(x)), "bhilqBHILQfdFD") for x in (a, v)))
    if a.ndim != 1 or v.ndim != 1:
        raise Unsupported
    short, long = sorted((a.size, v.size))
    # An even length has two middle elements, and NumPy's choice depends on which array is longer.
    middle = short // 2 if name == "correlate" and a.size < v.size else (short - 1) // 2
    spans = {
        "full": (0, long + short - 1),
        "same": (middle, long),
        "valid": (short - 1, long - short + 1),
    }
    skipped, size = spans[mode or ("full" if name == "convolve" else "valid")]
    weights = v if name == "convolve" else v[::-1].conj()
    result = custom_kernels.convolve(a, a.size, weights, v.size, skipped, cupy.empty(size, a.dtype))
    if floating.raising():
        floating.check_result(name, [a, v], result)
    return result


implements(np.convolve)(functools.partial(_convolution, "convolve"))
implements(np.correlate)(functools.partial(_convolution, "correlate"))


@implements(np.gradient)
def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    array, spacings = checked(operand(f), "ilfdFD"), host_value(varargs)
    if not array.ndim or any(map(np.ndim, spacings)):
        raise Unsupported
    result = cupy.gradient(array, *map(float, spacings), axis=axis, edge_order=edge_order)
    return result if is_device(result) else tuple(result)
