"""The functions and methods that the compiler knows. Other modules fill these tables."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from offload.compiler.frontends.python import numbers
from offload.compiler.frontends.python.builder import IRBuilder
from offload.compiler.frontends.python.inputs import type_name
from offload.compiler.frontends.python.values import ArrayView, Held, describe
from offload.compiler.ir import NotCompilable

# It takes the builder, and then the arguments of the function that it stands for.
Rule = TypeVar("Rule", bound=Callable[..., Any])

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
METHODS: dict[str, Callable[..., Any]] = {}  # These are the methods of arrays.


def compiles(*keys: Any) -> Callable[[Rule], Rule]:
    """Registers a rule for some functions. A string is the name of a method of arrays."""

    def register(rule: Rule) -> Rule:
        for key in keys:
            (METHODS if isinstance(key, str) else FUNCTIONS)[key] = rule
        return rule

    return register


def call_rule(
    rule: Callable[..., Any],
    name: str,
    builder: IRBuilder,
    args: list[Any],
    keywords: dict[str, Any],
) -> Any:
    """Calls a rule, unless it lacks one of the parameters."""
    try:
        inspect.signature(rule).bind(builder, *args, **keywords)
    except TypeError:
        raise NotCompilable(f"the compiler has no {name} with these arguments") from None
    return rule(builder, *args, **keywords)


def an_array(value: Any) -> ArrayView:
    """An argument that has to be an array."""
    if not isinstance(value, ArrayView):
        raise NotCompilable(f"{describe(value)} is used where the compiler needs an array")
    return value


def items_of(builder: IRBuilder, value: Any) -> tuple[Any, ...] | None:
    """The items of a tuple or a list, or None for anything else."""
    if isinstance(value, Held) and isinstance(value.sample, list | tuple):
        kind = type(value.sample)
        if kind is list or kind.__getitem__ is tuple.__getitem__:
            value = builder.inputs.items(value)
            builder.note_inputs()
            return tuple(builder.loaded(each) for each in value)
    return value if isinstance(value, tuple) else None


def a_dtype(builder: IRBuilder, value: Any, default: str) -> str:
    """An argument that names a dtype, or is None."""
    given = numbers.as_constant(builder, value)
    try:
        return default if given is None else type_name(np.dtype(given))
    except TypeError as error:
        raise NotCompilable(f"NumPy refuses it: {error}") from None


def some_axes(builder: IRBuilder, value: Any, ndim: int) -> tuple[int, ...]:
    """An argument that names one axis, several, or with None all of them."""
    given = numbers.as_constant(builder, items_of(builder, value) or value)
    if given is None:
        return tuple(range(ndim))
    axes = given if isinstance(given, tuple) else (given,)
    if not all(type(each) is int and -ndim <= each < ndim for each in axes):
        raise NotCompilable("an axis is out of range")
    if len({each % ndim for each in axes}) < len(axes):
        raise NotCompilable("an axis is repeated")
    return tuple(each % ndim for each in axes)


def an_axis(builder: IRBuilder, value: Any, ndim: int) -> int:
    """An argument that names one axis. None names the axis of a vector."""
    axes = some_axes(builder, value, ndim)
    if len(axes) != 1 or isinstance(value, tuple):
        raise NotCompilable("the compiler needs one axis here")
    return axes[0]
