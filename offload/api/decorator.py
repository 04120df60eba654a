"""The `@offload` decorator."""

import importlib
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

import wrapt

from offload.api.directive import Directive
from offload.clauses import Clause, Direction, expression, parse_keyword
from offload.errors import ClauseError
from offload.runtime.program import Program
from offload.runtime.signature import Parameters

Make = Callable[[Callable[..., Any]], Directive]
_RECIPE = "_offload_recipe"


class _BoundOffloaded(wrapt.BoundFunctionWrapper):  # type: ignore[misc,type-arg,unused-ignore]
    """A decorated method, reached through an instance or its class."""

    def options(self, **keywords: Any) -> Any:
        changed = self._self_parent.options(**keywords)
        return changed if self._self_instance is None else _bind(changed, self._self_instance)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _bind, (self._self_parent, self._self_instance)


class Offloaded(wrapt.FunctionWrapper):  # type: ignore[misc,type-arg,unused-ignore]
    """A function whose body runs on a device."""

    __bound_function_wrapper__ = _BoundOffloaded

    def __init__(
        self, wrapped: Any, directive: Directive, portable: Any, changes: dict[str, Any]
    ) -> None:
        super().__init__(wrapped, directive.call)
        self._self_directive = directive
        self._self_portable = portable
        self._self_changes = changes

    def options(self, **keywords: Any) -> "Offloaded":
        """The same function with other control keywords, as in `f.options(signal="t")(a)`."""
        directive = self._self_directive.changed(keywords)
        changes = self._self_changes | keywords
        return Offloaded(self.__wrapped__, directive, self._self_portable, changes)

    def __reduce_ex__(self, protocol: Any) -> Any:
        portable = self._self_portable
        if isinstance(portable, FunctionType):
            return _restore, (portable, self._self_changes)
        return _remake, (self.__wrapped__, portable, self._self_changes)

    def __copy__(self) -> "Offloaded":
        return self

    def __deepcopy__(self, memo: Any) -> "Offloaded":
        return self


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
        alloc_if: The default for every clause.
        free_if: The default for every clause.
        **control: `target`, `if_`, `optional`, `status`, `signal`, `wait`, `stream`, `detach`,
            `fetch`, `pool`, `graph`, `split`, `halo`, `reduce` and `progress`.
    """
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


def decorate(function: Any, make: Make) -> Any:
    """Wraps `function` in the directive that `make` builds for it."""
    if isinstance(function, staticmethod | classmethod):
        return type(function)(decorate(function.__func__, make))
    if inspect.ismethod(function):
        return _bind(decorate(function.__func__, make), function.__self__)
    if not callable(function) or isinstance(function, type):
        hint = f' Name the clause, as in in_="{function}".' if isinstance(function, str) else ""
        raise ClauseError(f"offload decorates a function, not {function!r}.{hint}")
    portable = _portable(function, make) if type(function) is FunctionType else make
    return Offloaded(function, make(function), portable, {})


def _portable(function: FunctionType, make: Make) -> FunctionType:
    """A twin of the function that carries its recipe, and can be found through the wrapper.

    `pickle` stores it by that name. `cloudpickle` stores it by value where a name would not do.
    """
    twin = FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    for name in ("__kwdefaults__", "__doc__", "__module__"):
        setattr(twin, name, getattr(function, name))
    twin.__qualname__ = f"{function.__qualname__}._self_portable"
    vars(twin).update(vars(function), **{_RECIPE: make})
    return twin


def _restore(twin: FunctionType, changes: dict[str, Any]) -> Any:
    found: Any
    try:
        found = importlib.import_module(twin.__module__)
        for name in twin.__qualname__.split(".")[:-1]:
            found = inspect.getattr_static(found, name)
    except (ImportError, AttributeError):
        found = None
    found = found.__func__ if type(found) in (staticmethod, classmethod) else found
    if getattr(found, "_self_portable", None) is not twin:
        twin.__qualname__ = twin.__qualname__.removesuffix("._self_portable")
        return _remake(twin, vars(twin)[_RECIPE], changes)
    return found.options(**changes) if changes else found


def _remake(function: Any, make: Make, changes: dict[str, Any]) -> Any:
    made = decorate(function, make)
    return made.options(**changes) if changes else made


def _bind(function: Any, instance: Any) -> Any:
    return function if instance is None else function.__get__(instance, type(instance))
