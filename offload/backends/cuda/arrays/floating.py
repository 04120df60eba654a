"""`np.errstate(...="raise")`. A GPU sets no flags, so the errors are read off the results."""

import functools
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from offload.backends.cuda.arrays.classes import is_device
from offload.backends.cuda.arrays.run import current
from offload.backends.error_handling import ERROR_STATE

state = ERROR_STATE.get

_WORDS = {
    "divide": "divide by zero",
    "over": "overflow",
    "under": "underflow",
    "invalid": "invalid value",
}
_DIVISIONS = {"divide", "floor_divide", "remainder", "fmod"}
# These ufuncs have a pole, where an infinite result is a division by zero and not an overflow. Each
# entry gives the position of the operand that decides, and that operand's magnitude at the pole.
_POLES = {"divide": (1, 0), "floor_divide": (1, 0), "reciprocal": (0, 0), "arctanh": (0, 1)}
_POLES |= {"power": (0, 0), "float_power": (0, 0), "log1p": (0, 1)}
_POLES |= dict.fromkeys(("log", "log2", "log10"), (0, 0))
_SHRINKING = {"multiply", "divide", "square", "power", "float_power", "exp", "exp2", "ldexp"}


def raising() -> frozenset[str]:
    """The kinds of floating-point error that are to raise."""
    return _raising(state())


@functools.lru_cache(maxsize=64)
def _raising(settings: object) -> frozenset[str]:
    return frozenset(kind for kind, action in np.geterr().items() if action == "raise")


def check_elements(name: str, inputs: Sequence[Any], result: Any, where: Any = True) -> None:
    """Checks a ufunc's result for floating-point errors. `inputs` are plain arrays or scalars."""
    kinds, found = raising(), {}
    if result.dtype.kind in "iu" and name in _DIVISIONS:
        found["divide"] = cupy.equal(inputs[1], 0)
    elif result.dtype.kind in "fc":
        finite = _all([cupy.isfinite(x) for x in inputs])
        infinite = finite & cupy.isinf(result)
        found["over"] = infinite
        if name in _POLES:
            position, magnitude = _POLES[name]
            pole = cupy.absolute(inputs[position]) == magnitude
            found = {"divide": infinite & pole, "over": infinite & ~pole}
        if name in _SHRINKING and "under" in kinds:
            tiny = cupy.absolute(result) < np.finfo(result.dtype).tiny
            found["under"] = finite & tiny & _all([cupy.not_equal(x, 0) for x in inputs])
        found["invalid"] = cupy.isnan(result) & _all([~cupy.isnan(x) for x in inputs])
    _require_none(name, {kind: bad & where for kind, bad in found.items() if kind in kinds})


def check_cast(source: Any, result: Any) -> None:
    """Checks a cast of floats to another dtype for floating-point errors."""
    if result.dtype.kind in "fc":
        check_elements("cast", [source], result)
    elif result.dtype.kind in "iu" and "invalid" in raising():
        _require_none("cast", {"invalid": ~cupy.isfinite(source)})


def check_result(name: str, inputs: Sequence[Any], result: Any) -> None:
    """Checks the result of a sum, a product or the like for floating-point errors.

    In such a function, any input element may affect any element of the result.
    """
    if is_device(result) and result.dtype.kind in "fc":
        found = {
            "over": cupy.isinf(result).any() & _all([cupy.isfinite(x).all() for x in inputs]),
            "invalid": cupy.isnan(result).any() & _all([~cupy.isnan(x).any() for x in inputs]),
        }
        _require_none(name, {kind: bad for kind, bad in found.items() if kind in raising()})


def _all(conditions: Sequence[Any]) -> Any:
    return functools.reduce(cupy.logical_and, conditions)


def _require_none(name: str, found: dict[str, Any]) -> None:
    run = current()
    for kind, bad in found.items():
        run.require(~bad, FloatingPointError, f"{_WORDS[kind]} encountered in {name}")
