"""Finds, for a ufunc and its operands' types, NumPy's dtypes and a kernel with NumPy's values."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import cupy
import numpy as np

from offload.backends.cuda.arrays import custom_kernels
from offload.backends.cuda.arrays.classes import Unsupported, is_device, plain
from offload.backends.cuda.arrays.conversions import cast, is_numeric
from offload.backends.cuda.arrays.run import current

# A kernel takes the inputs, and optionally an output array of the result's dtype.
Kernel = Callable[..., Any]

_NUMPY = """absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and
bitwise_or bitwise_xor cbrt ceil conjugate copysign cos cosh deg2rad degrees divide equal
exp exp2 expm1 fabs float_power floor floor_divide fmax fmin fmod frexp gcd greater greater_equal
heaviside hypot invert isfinite isinf isnan lcm ldexp left_shift less less_equal log log10 log1p
log2 logaddexp logaddexp2 logical_and logical_not logical_or logical_xor maximum minimum modf
multiply negative nextafter not_equal positive power rad2deg radians reciprocal remainder
right_shift rint sign signbit sin sinh sqrt square subtract tan tanh trunc divmod"""

# CuPy's ufunc for each of the host's ufuncs. `scipy_functions` adds those of `scipy.special`.
counterparts: dict[np.ufunc, Any] = {
    getattr(np, name): getattr(cupy, name) for name in _NUMPY.split()
}


class Loop(NamedTuple):
    """How to compute a ufunc for operands of some types."""

    kernel: Kernel
    outputs: tuple[np.dtype[Any], ...]


def type_of(value: Any) -> Any:
    """An operand's type for promotion: its dtype, or its Python type if it is a weak number."""
    kind = type(value)
    return kind if kind is float or kind is int or kind is complex else _dtype_of(value)


def _dtype_of(value: Any) -> Any:
    return np.dtype(bool) if type(value) is bool else value.dtype


def _integer_power(base: Any, exponent: Any, *out: Any) -> Any:
    message = "Integers to negative integer powers are not allowed."
    if not is_device(exponent):
        if exponent < 0:
            raise ValueError(message)
    elif exponent.dtype.kind == "i":
        current().require(plain(exponent) >= 0, ValueError, message)
    return cupy.power(base, exponent, *out)


def stored(result: Any, out: tuple[Any, ...]) -> Any:
    """Copies `result` to the output array if `out` holds one, and returns whichever has the result.

    A kernel that is composed of several kernels ends with this step.
    """
    if not out:
        return result
    cupy.copyto(plain(out[0]), result)
    return out[0]


def _in_single_precision(kernel: Kernel) -> Kernel:
    def widened(x: Any, y: Any, *out: Any) -> Any:
        return stored(kernel(x.astype(np.float32), y.astype(np.float32)).astype(np.float16), out)

    return widened


def _divmod(x: Any, y: Any) -> Any:
    types = type_of(x), type_of(y)
    return tuple(loop_for(part, types).kernel(x, y) for part in (np.floor_divide, np.remainder))


def _complex_reciprocal(x: Any, *out: Any) -> Any:
    return custom_kernels.complex_divide(x.dtype.type(1), x, *out)


def _ldexp(x: Any, exponent: Any, *out: Any) -> Any:
    """`ldexp` with the exponent clamped, because CuPy uses only the exponent's low 32 bits."""
    return cupy.ldexp(x, cupy.minimum(cupy.maximum(exponent, -1 << 20), 1 << 20), *out)


def _complex_sign(x: Any, *out: Any) -> Any:
    size = cupy.absolute(x)
    return stored(x / cupy.where(size == 0, 1, size), out)


# The kernels that replace CuPy's, by ufunc and by the dtypes of NumPy's loop. None sends the call
# to the host.
_REPLACED: dict[np.ufunc, dict[str, Kernel | None]] = {
    np.floor_divide: {
        "fd": custom_kernels.floor_divide,
        "e": _in_single_precision(custom_kernels.floor_divide),
    },
    np.remainder: {
        "fd": custom_kernels.remainder,
        "e": _in_single_precision(custom_kernels.remainder),
    },
    np.divmod: {"bhilqBHILQefd": _divmod},
    np.divide: {"FD": custom_kernels.complex_divide},
    np.reciprocal: {"FD": _complex_reciprocal, "bhilqBHILQ": None},
    np.power: {"FD": custom_kernels.complex_power, "bhilqBHILQ": _integer_power},
    np.float_power: {"D": custom_kernels.complex_power},
    np.left_shift: {"bhilqBHILQ": custom_kernels.left_shift},
    np.right_shift: {"bhilqBHILQ": custom_kernels.right_shift},
    np.sign: {"FD": _complex_sign},
    np.fmod: {"bhilqBHILQ": custom_kernels.integer_fmod},
    np.ldexp: {"efd": _ldexp},
    np.lcm: {"bhilq": None},
    np.log2: {"FD": None},
    np.nextafter: {"ef": None},
}


@functools.lru_cache(maxsize=8192)
def _cached(ufunc: np.ufunc, types: tuple[tuple[bool, Any], ...], dtype: Any, casting: Any) -> Loop:
    given = tuple(kind for _, kind in types)
    options: Any = (
        {} if dtype is None else {"signature": (None,) * ufunc.nin + (dtype,) * ufunc.nout}
    )
    dtypes = ufunc.resolve_dtypes(given + (None,) * ufunc.nout, casting=casting, **options)
    inputs, outputs = dtypes[: ufunc.nin], dtypes[ufunc.nin :]
    if ufunc not in counterparts or not all(map(is_numeric, dtypes)):
        raise Unsupported
    for chars, replacement in _REPLACED.get(ufunc, {}).items():
        if inputs[0].char in chars:
            if replacement is None:
                raise Unsupported
            return Loop(_converting(replacement, inputs), outputs)
    kernel = counterparts[ufunc]
    # CuPy converts the inputs inside the kernel, which saves a pass, but CuPy may choose a
    # different loop from NumPy's.
    needs_no_help = dtype is None and all(
        loop.kind in "fc" if is_weak or kind != loop else True
        for (is_weak, kind), loop in zip(types, inputs, strict=True)
    )
    exact = outputs[0] == inputs[0] or all(
        is_weak or kind == loop for (is_weak, kind), loop in zip(types, inputs, strict=True)
    )
    if needs_no_help and exact and _gives(kernel, given, outputs):
        return Loop(kernel, outputs)
    if _gives(kernel, inputs, outputs):
        return Loop(_converting(kernel, inputs), outputs)
    raise Unsupported


def loop_for(
    ufunc: np.ufunc, types: tuple[Any, ...], dtype: Any = None, casting: Any = "same_kind"
) -> Loop:
    """The loop for a ufunc and its operands' types.

    Raises if NumPy has no such loop, or if the device has no loop that agrees with NumPy's.
    """
    # A dtype compares equal to the Python type that it is the default for, so the key records
    # whether each entry is a Python type.
    key = tuple((type(kind) is type, kind) for kind in types)
    return _cached(ufunc, key, None if dtype is None else np.dtype(dtype), casting)


def _gives(kernel: Kernel, types: tuple[Any, ...], outputs: tuple[Any, ...]) -> bool:
    """Whether `kernel` gives the dtypes `outputs`. A trial on empty arrays launches nothing."""
    if all(type(kind) is type for kind in types):
        return False
    try:
        made = kernel(*[kind(1) if type(kind) is type else cupy.empty(0, kind) for kind in types])
    except (TypeError, NotImplementedError):
        return False
    return tuple(each.dtype for each in (made if type(made) is tuple else [made])) == outputs


def _converting(kernel: Kernel, dtypes: tuple[np.dtype[Any], ...]) -> Kernel:
    """Wraps `kernel` so that its inputs are first converted to exactly these dtypes."""

    def converted(*args: Any) -> Any:
        return kernel(*map(_convert, args, dtypes), *args[len(dtypes) :])

    return converted


def _convert(value: Any, dtype: np.dtype[Any]) -> Any:
    if not is_device(value):
        return dtype.type(value)  # A Python integer that is out of range raises, as in NumPy.
    return value if value.dtype == dtype else cast(plain(value), dtype)
