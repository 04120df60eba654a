"""The operations that clause text may apply to values. `closures` adds a position to their errors.

Arithmetic takes plain numbers only. That one rule stops sequence repetition, string formatting
and work on whole arrays, and since NumPy's scalars become Python's first, none can wrap.
"""

import math
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

MAX_BITS = 128
TOO_LARGE = f"The number is larger than {MAX_BITS} bits."

_INTERNAL_ATTRIBUTES = {
    *(f"{owner}_{part}" for owner in ("gi", "cr", "ag", "tb") for part in ("frame", "code")),
    *("f_globals", "f_locals", "f_builtins", "f_back", "f_code", "f_trace"),
}
_INTERNAL_TYPES = (types.ModuleType, types.FrameType, types.CodeType, types.TracebackType)


def describe(value: object) -> str:
    """A short description of any value, made without running any of the value's own code."""
    if isinstance(value, int) and value.bit_length() > MAX_BITS:
        return f"<an integer of {value.bit_length()} bits>"
    if isinstance(value, np.number | np.bool_):
        return str(value)
    if value is None or type(value) in (bool, int, float, str):
        return repr(value[:70] if isinstance(value, str) else value)
    return f"<{type(value).__name__}>"


def _bounded(value: Any) -> Any:
    if isinstance(value, int) and value.bit_length() > MAX_BITS:
        raise OverflowError(TOO_LARGE)
    return value


def number(value: Any) -> Any:
    """`value` as a Python int or float."""
    if type(value) is int and value.bit_length() <= MAX_BITS:
        return value
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, float | np.floating):
        return float(value)
    if isinstance(value, int | np.integer | np.bool_):
        return _bounded(int(value))
    raise TypeError(f"Expected a number, not {describe(value)}.")


def integer(value: Any) -> int:
    result = number(value)
    if not isinstance(result, int):
        raise TypeError(f"Expected an integer, not {result}.")
    return result


def _power(base: Any, exponent: Any) -> Any:
    if not (isinstance(base, int) and isinstance(exponent, int)) or exponent < 0:
        return math.pow(base, exponent)
    if (base.bit_length() - 1) * exponent > MAX_BITS:
        raise OverflowError(TOO_LARGE)
    return base**exponent


def _truncating_power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and exponent < 0:
        return _truncating_divide(1, _power(base, -exponent))
    return _power(base, exponent)


def _shift_left(value: Any, count: Any) -> Any:
    if value and count > MAX_BITS:
        raise OverflowError(TOO_LARGE)
    return value << count


def _truncating_divide(left: Any, right: Any) -> Any:
    if isinstance(left, int) and isinstance(right, int):
        return left // right if (left < 0) == (right < 0) else -(-left // right)
    return left / right


def _truncating_remainder(left: Any, right: Any) -> Any:
    if isinstance(left, int) and isinstance(right, int):
        return left - right * _truncating_divide(left, right)
    return math.fmod(left, right)


Binary = Callable[[Any, Any], Any]


def _arithmetic(apply: Binary) -> Binary:
    def calculate(left: Any, right: Any) -> Any:
        result = apply(number(left), number(right))
        if type(result) is int and result.bit_length() > MAX_BITS:
            raise OverflowError(TOO_LARGE)
        return result

    return calculate


def _comparison(apply: Binary) -> Binary:
    def compare(left: Any, right: Any) -> bool:
        if type(left) is int and type(right) is int:
            return bool(apply(left, right))
        if left is None or right is None:
            # `p != NULL` asks about the pointer p, not about its elements.
            return bool(apply(left, right) if left is right else apply(None, object()))
        return bool(apply(_scalar(left), _scalar(right)))

    return compare


def _scalar(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.size != 1:
        raise TypeError("A whole array cannot be compared. Compare an element, or its size.")
    return value.item() if isinstance(value, np.integer) else value


BINARY: dict[str, Binary] = {
    "+": _arithmetic(operator.add),
    "-": _arithmetic(operator.sub),
    "*": _arithmetic(operator.mul),
    "/": _arithmetic(operator.truediv),
    "//": _arithmetic(operator.floordiv),
    "%": _arithmetic(operator.mod),
    "**": _arithmetic(_power),
    "div": _arithmetic(_truncating_divide),
    "rem": _arithmetic(_truncating_remainder),
    "pow": _arithmetic(_truncating_power),
    "<<": _arithmetic(_shift_left),
    ">>": _arithmetic(operator.rshift),
    "&": _arithmetic(operator.and_),
    "|": _arithmetic(operator.or_),
    "^": _arithmetic(operator.xor),
    "==": _comparison(operator.eq),
    "!=": _comparison(operator.ne),
    "<": _comparison(operator.lt),
    "<=": _comparison(operator.le),
    ">": _comparison(operator.gt),
    ">=": _comparison(operator.ge),
    "is": operator.is_,
    "is not": operator.is_not,
    "in": lambda item, collection: item in collection,
    "not in": lambda item, collection: item not in collection,
}


def element_address(array: Any, index: Any) -> Any:
    """A view of `array` from `index` on. An array used as a tag is identified by its address."""
    if _c_index(index) >= len(array):
        raise IndexError(f"The index {index} is past the end ({len(array)}).")
    return array[index:]


def _c_add(left: Any, right: Any) -> Any:
    if isinstance(left, np.ndarray) and left.ndim > 0:
        return element_address(left, right)
    return BINARY["+"](left, right)


C_BINARY = {**BINARY, "+": _c_add}
UNARY: dict[str, Callable[[Any], Any]] = {
    "-": lambda value: -number(value),
    "+": number,
    "~": lambda value: _bounded(~integer(value)),
    "not": operator.not_,
}
BUILTINS: dict[str, Callable[..., Any]] = {
    "len": len,
    "min": min,
    "max": max,
    "int": lambda value: _bounded(int(number(value))),
    "float": lambda value: float(number(value)),
    "float32": lambda value: cast(value, np.dtype(np.float32)),
}


def cast(value: Any, dtype: np.dtype[Any]) -> Any:
    """Converts `value` as C does, except that a value that does not fit is an error."""
    if dtype.kind == "b":
        return bool(value)
    if dtype.kind == "f":
        with np.errstate(over="raise"):
            return float(dtype.type(number(value)))
    if isinstance(value, str | tuple) or np.ndim(value) > 0:
        return value  # The value is an address that is used as a tag, such as (size_t)&x.
    result = int(number(value))
    if not np.iinfo(dtype).min <= result <= np.iinfo(dtype).max:
        raise OverflowError(f"{result} does not fit in {dtype}.")
    return result


def refusal_of_attribute(name: str) -> str | None:
    """The reason why clause text may not name this attribute, or None if it may."""
    if name.startswith("_") or name in _INTERNAL_ATTRIBUTES:
        return f"The attribute {describe(name)} is private. Clause text reads only public ones."
    return None


def attribute(owner: Any, name: str, case_blind: bool) -> Any:
    if case_blind and not hasattr(owner, name):
        public = (other for other in dir(owner) if not refusal_of_attribute(other))
        name = next((other for other in public if other.lower() == name.lower()), name)
    return _ordinary(getattr(_ordinary(owner), name))


def _ordinary(value: Any) -> Any:
    if isinstance(value, _INTERNAL_TYPES):
        raise TypeError(f"Clause text cannot look into a {type(value).__name__}.")
    return value


def _python_slice(start: Any, stop: Any, step: Any) -> slice:
    start, stop, step = (None if part is None else integer(part) for part in (start, stop, step))
    if step == 0:
        raise ValueError("A section's step cannot be 0.")
    return slice(start, stop, step)


def _c_slice(start: Any, length: Any, stride: Any) -> slice:
    first = 0 if start is None else _c_index(integer(start))
    step = _stride(stride)
    if length is None:
        return slice(None if start is None else first, None, step)
    return _section(first, integer(length), step)


def _fortran_slice(lower: Any, upper: Any, stride: Any) -> slice:
    first = 0 if lower is None else _fortran_index(lower)
    step = _stride(stride)
    if upper is None:
        return slice(None if lower is None else first, None, step)
    span = integer(upper) - first
    return _section(first, span if span < 0 else -(-span // (step or 1)), step)


def _stride(stride: Any) -> int | None:
    if stride is None:
        return None
    if integer(stride) < 1:
        raise ValueError(f"A section's stride must be positive, not {stride}.")
    return integer(stride)


def _section(first: int, count: int, step: int | None) -> slice:
    """The slice of `count` elements that starts at `first`.

    The slice stops just past the last element, so that its stop can be checked against the array's
    end.
    """
    if count < 0:
        raise ValueError(f"The section has a negative length ({count}).")
    return slice(first, first + (count - 1) * (step or 1) + 1 if count else first, step)


def _python_index(index: Any) -> Any:
    return int(index) if isinstance(index, np.integer) else index


def _c_index(index: Any) -> Any:
    if isinstance(index, str):
        return index
    if integer(index) < 0:
        raise IndexError(f"The index {index} is negative. C's arrays start at 0.")
    return integer(index)


def _fortran_index(index: Any) -> int:
    if integer(index) < 1:
        raise IndexError(f"The index {index} is before the start. Fortran's arrays start at 1.")
    return integer(index) - 1


SLICES = {"python": _python_slice, "c": _c_slice, "fortran": _fortran_slice}
INDICES = {"python": _python_index, "c": _c_index, "fortran": _fortran_index}
