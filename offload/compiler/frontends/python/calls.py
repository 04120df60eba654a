"""Calls of NumPy's and Python's own functions. This finds each one's rule."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from offload.compiler import algebra
from offload.compiler.frontends.python import (
    arrays,
    assignment,
    composites,  # noqa: F401
    creation,
    indexing,
    products,
    ufuncs,
)
from offload.compiler.frontends.python.builder import IRBuilder
from offload.compiler.frontends.python.registry import FUNCTIONS, an_array, call_rule
from offload.compiler.frontends.python.scopes import settled
from offload.compiler.frontends.python.values import (
    NONE,
    ArrayView,
    Known,
    Number,
    describe,
    dtype_of,
    number,
)
from offload.compiler.ir import NotCompilable

_REDUCTIONS: dict[Any, Any] = {np.add: np.sum, np.multiply: np.prod, np.maximum: np.max}
_REDUCTIONS |= {np.minimum: np.min, np.logical_and: np.all, np.logical_or: np.any}
# Each of these takes a list for so many of its first arguments.
_TAKE_LISTS = dict.fromkeys(
    (*_REDUCTIONS.values(), np.mean, np.linalg.norm, np.argmax, np.argmin), 1
)
_TAKE_LISTS |= dict.fromkeys((np.dot, np.matmul, np.outer), 2)
_ATOMIC_TYPES = ("i4", "i8", "u4", "u8", "f4", "f8", "c8", "c16")


def call(builder: IRBuilder, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
    """A call of anything but a method or one of the user's functions."""
    original = function.original if isinstance(function, Known) else None
    if callable(original) and isinstance(original, Hashable):
        for position in range(min(_TAKE_LISTS.get(original, 0), len(args))):
            args[position] = creation.array_like(builder, args[position])
        if original in FUNCTIONS:
            return call_rule(FUNCTIONS[original], describe(function), builder, args, keywords)
        if original in products.LIBRARY_FUNCTIONS:
            return products.call_library(builder, function, args, keywords)
        if isinstance(original, np.ufunc):
            return _ufunc(builder, original, args, keywords)
    raise NotCompilable(f"it calls {describe(function)}")


def _ufunc(builder: IRBuilder, ufunc: np.ufunc, args: list[Any], keywords: dict[str, Any]) -> Any:
    outs = [*args[ufunc.nin :], *keywords.values()]
    if len(args) < ufunc.nin or len(outs) > 1 or keywords.keys() - {"out"}:
        raise NotCompilable(f"the compiler has no {ufunc.__name__} with these arguments")
    operands = [creation.array_like(builder, each) for each in args[: ufunc.nin]]
    result = arrays.call_ufunc(builder, ufunc, operands)
    if outs and not indexing.is_none(outs[0]):
        update(builder, an_array(outs[0]), result)
        return outs[0]
    return result


def update(builder: IRBuilder, target: ArrayView, result: Any) -> None:
    """Stores a ufunc's result in an array, as `out=` and `+=` do."""
    if not np.can_cast(arrays.kinds_of(result)[0], target.dtype, "same_kind"):
        raise NotCompilable("NumPy refuses to cast a result to its output")
    if isinstance(result, Number):
        result = number(algebra.cast(result.term, target.dtype))
    elif an_array(result).ndim > target.ndim:
        raise NotCompilable("a result has more axes than its output")
    assignment.assign(builder, target, result)
    builder.operations -= 1  # NumPy does both in one step.


def call_ufunc_method(
    builder: IRBuilder, ufunc: Any, name: str, args: list[Any], keywords: dict[str, Any]
) -> Any:
    """A call such as `np.add.reduce(a)`."""
    if name == "outer" and len(args) == 2 and not keywords:
        return products.outer(builder, ufunc, *args)
    if name == "reduce" and ufunc in _REDUCTIONS and len(args) == 1 and keywords.keys() <= {"axis"}:
        array = an_array(creation.array_like(builder, args[0]))
        return FUNCTIONS[_REDUCTIONS[ufunc]](builder, array, keywords.get("axis", 0))
    if name == "at" and ufunc is np.add and len(args) == 3 and not keywords:
        array, key, value = args
        types = [(an_array(array).dtype,), tuple(map(dtype_of, arrays.kinds_of(value)))]
        if array.dtype in _ATOMIC_TYPES and ufuncs.promoted(types) == array.dtype:
            indexing.scatter(builder, array, key, settled(builder, value), True)
            return NONE
    raise NotCompilable(f"the compiler has no {ufunc.__name__}.{name} with these arguments")
