"""The `@offload` decorator."""

from collections.abc import Callable, Hashable
from typing import Any, Unpack, overload

from offload.api.protocols import (
    Decorator,
    DecoratorKeywords,
    Function,
    NoSignal,
    P,
    R,
    SignallingDecorator,
)
from offload.clauses import Clause, Direction, expression, parse_keyword
from offload.runtime.call.program import Program
from offload.runtime.call.signature import Parameters
from offload.runtime.directives.function import Directive
from offload.runtime.directives.signals import Signal


@overload
def offload(
    function: Callable[P, R],
    /,
    *,
    signal: NoSignal = None,
    stream: None = None,
    **keywords: Unpack[DecoratorKeywords],
) -> Function[P, R, R]: ...
@overload
def offload(
    function: Callable[P, R],
    /,
    *,
    signal: object = None,
    stream: Hashable = None,
    **keywords: Unpack[DecoratorKeywords],
) -> Function[P, R, Signal[R]]: ...
@overload
def offload(
    *, signal: NoSignal = None, stream: None = None, **keywords: Unpack[DecoratorKeywords]
) -> Decorator: ...
@overload
def offload(
    *, signal: object = None, stream: Hashable = None, **keywords: Unpack[DecoratorKeywords]
) -> SignallingDecorator: ...
def offload(
    function: Any = None,
    /,
    *,
    in_: Any = None,
    out: Any = None,
    inout: Any = None,
    nocopy: Any = None,
    alloc_if: Any = None,
    free_if: Any = None,
    **control: Any,
) -> Any:
    """Runs a function's body on a device. Use it as `@offload` or `@offload(...)`.

    An array that no clause names moves nothing if it is present, and is otherwise copied both
    ways. `f.options(...)` gives the same function with other control keywords.

    Args:
        function: The body, in plain NumPy.
        in_: Parameters to copy to the device: clause text, a `Var`, or a list of them.
        out: Parameters to copy back afterwards.
        inout: Parameters to copy both ways.
        nocopy: Parameters that are on the device already, or are only allocated or freed.
        alloc_if: The default for every operand.
        free_if: The default for every operand.
        **control: `target`, `if_`, `optional`, `status`, `signal`, `wait`, `stream`, `detach`,
            `fetch`, `pool`, `graph`, `jit`, `split`, `halo`, `reduce` and `progress`.
    """
    from offload.api.wrapper import decorate  # It loads wrapt, which a C program never needs.

    data = {"in": in_, "out": out, "inout": inout, "nocopy": nocopy}
    recipe = _Keywords(data, (alloc_if, free_if), control)
    if function is None:
        return lambda function: decorate(function, recipe)
    return decorate(function, recipe)


class _Keywords:
    """How to make a directive from the decorator's keywords. It pickles if they do."""

    def __init__(self, data: dict[Any, Any], flags: tuple[Any, Any], control: dict[str, Any]):
        self._data: dict[Direction, Any] = data
        self._flags = flags
        self._control = control

    def __call__(self, function: Callable[..., Any]) -> Directive:
        parameters = Parameters(function)
        clauses: list[Clause] = []
        for direction, value in self._data.items():
            clauses += parse_keyword(direction, value, parameters.names)
        alloc_if, free_if = (
            None if value is None else expression(value, parameters.names, name)
            for name, value in zip(("alloc_if", "free_if"), self._flags, strict=True)
        )
        program = Program(function, parameters, clauses, (alloc_if, free_if))
        return Directive(program).changed(self._control)
