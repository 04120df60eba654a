"""The object that stands for a decorated function, and how it is pickled.

`pickle` stores a function by name, and `cloudpickle` by value where a name would not do. A wrapper
cannot tell which is asking, so it hands over a twin of its function and lets the pickler choose.
The twin's name leads to it through the wrapper, and its attributes hold the recipe to wrap it anew.
"""

import copy
import importlib
import inspect
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

import wrapt

from offload.api.compiling import explain
from offload.errors import ClauseError
from offload.runtime.call.containers import Frozen, register_kind
from offload.runtime.directives.function import Directive

Make = Callable[[Callable[..., Any]], Directive]
Changes = dict[str, Any]

_TWIN = "._self_twin"
_RECIPE = "_offload_recipe"
_WAITING = "_offload_waiting"


def _apparent_class(wrapper: Any) -> Any:
    """A wrapper passes for a function, but a pickler that believed it would store the bare body."""
    pickling = sys._getframe(1).f_code.co_name == "reducer_override"
    return type(wrapper) if pickling else wrapper.__wrapped__.__class__


class _BoundOffloaded(wrapt.BoundFunctionWrapper):  # type: ignore[misc,type-arg,unused-ignore]
    """A decorated method, reached through an instance or its class."""

    __class__ = property(_apparent_class)  # type: ignore[assignment,unused-ignore]

    @property
    def _self_twin(self) -> Any:
        return self._self_parent._self_twin

    def options(self, **keywords: Any) -> Any:
        """The same method with other control keywords."""
        return _bind(self._self_parent.options(**keywords), self._self_instance)

    def explain(self, /, *args: Any, **kwargs: Any) -> None:
        """Prints what the compiler makes of a call, run on copies of `self` and the arguments."""
        own = () if self._self_instance is None else (self._self_instance,)
        explain(self._self_parent.options, (*own, *args), kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _bind, (self._self_parent, self._self_instance)

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: Any) -> Any:
        return _bind(self._self_parent, copy.deepcopy(self._self_instance, memo))


class Offloaded(wrapt.FunctionWrapper):  # type: ignore[misc,type-arg,unused-ignore]
    """A function whose body runs on a device."""

    __bound_function_wrapper__ = _BoundOffloaded
    __class__ = property(_apparent_class)  # type: ignore[assignment,unused-ignore]

    def __init__(self, wrapped: Any, directive: Directive, twin: Any, changes: Changes) -> None:
        super().__init__(wrapped, directive.wrapper())
        self._self_directive = directive
        self._self_twin = twin
        self._self_changes = changes

    def options(self, **keywords: Any) -> "Offloaded":
        """The same function with other control keywords, as in `f.options(signal="t")(a)`."""
        directive = self._self_directive.changed(keywords)
        changes = self._self_changes | keywords
        return Offloaded(self.__wrapped__, directive, self._self_twin, changes)

    def explain(self, /, *args: Any, **kwargs: Any) -> None:
        """Prints what the compiler makes of a call. The call runs, on copies of the arguments."""
        explain(self.options, args, kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        function, twin, changes = self.__wrapped__, self._self_twin, self._self_changes
        found = _named(twin.__module__, twin.__qualname__)
        if type(function) is not FunctionType or found is function:
            return _remake, (function, vars(twin)[_RECIPE], changes)
        # Old protocols would reach the twin by pickling `self`, and so recurse.
        if protocol < 4 and _twin_of(found) is twin:
            return _find, (twin.__module__, twin.__qualname__, changes)
        return _restore, (twin, changes)

    def __copy__(self) -> "Offloaded":
        return self

    def __deepcopy__(self, memo: Any) -> "Offloaded":
        return self


class _ClassMethod(classmethod):  # type: ignore[type-arg]
    """Binds through the wrapper, so that `options` keeps the class. From 3.13 Python's does not."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return _bind(self.__func__, owner or type(instance))

    def __reduce__(self) -> Any:
        return _ClassMethod, (self.__func__,)


def decorate(function: Any, make: Make) -> Any:
    """Wraps `function` in the directive that `make` builds for it."""
    if isinstance(function, staticmethod):
        return staticmethod(decorate(function.__func__, make))
    if isinstance(function, classmethod):
        return _ClassMethod(decorate(function.__func__, make))
    if inspect.ismethod(function):
        return _bind(decorate(function.__func__, make), function.__self__)
    if not callable(function) or isinstance(function, type):
        hint = f' Name the clause, as in in_="{function}".' if isinstance(function, str) else ""
        raise ClauseError(f"offload decorates a function, not {function!r}.{hint}")
    return Offloaded(function, make(function), _twin(function, make), {})


def _twin(function: Any, make: Make) -> FunctionType:
    """Any other callable pickles itself, so its twin only carries the recipe."""
    model: Any = function if type(function) is FunctionType else _twin
    twin = FunctionType(
        model.__code__, model.__globals__, model.__name__, model.__defaults__, model.__closure__
    )
    for name in ("__kwdefaults__", "__doc__", "__module__", "__annotations__"):
        setattr(twin, name, getattr(model, name))
    twin.__qualname__ = model.__qualname__ + _TWIN
    vars(twin).update(vars(model), **{_RECIPE: make})
    return twin


def _twin_of(value: Any) -> Any:
    return value._self_twin if type(value) is Offloaded else None


def _named(module: str, twin_name: str) -> Any:
    """Whatever has the name of a twin's function now, if anything."""
    found: Any = sys.modules.get(module)
    for name in twin_name.removesuffix(_TWIN).split("."):
        found = inspect.getattr_static(found, name, None)
    return found.__func__ if issubclass(type(found), staticmethod | classmethod) else found


def _find(module: str, twin_name: str, changes: Changes) -> Any:
    importlib.import_module(module)
    found = _named(module, twin_name)
    return found.options(**changes) if changes else found


def _restore(twin: FunctionType, changes: Changes) -> Any:
    # The function refers to itself, and its twin is still being unpickled.
    if _RECIPE not in vars(twin):
        blank = Offloaded.__new__(Offloaded)
        vars(twin).setdefault(_WAITING, []).append((blank, changes))
        return blank
    if _twin_of(_named(twin.__module__, twin.__qualname__)) is twin:
        return _find(twin.__module__, twin.__qualname__, changes)
    waiting = vars(twin).pop(_WAITING, ())
    twin.__qualname__ = twin.__qualname__.removesuffix(_TWIN)
    made = decorate(twin, vars(twin)[_RECIPE])
    for blank, its in waiting:
        Offloaded.__init__(blank, twin, made._self_directive.changed(its), made._self_twin, its)
    return made.options(**changes) if changes else made


def _remake(function: Any, make: Make, changes: Changes) -> Any:
    return decorate(function, make).options(**changes)


def _bind(function: Any, instance: Any) -> Any:
    return function if instance is None else function.__get__(instance, type(instance))


# A body that calls one runs it inline, and `call_inline` finds the copy of its function then.
register_kind(Offloaded, Frozen(lambda wrapper: [wrapper.__wrapped__], lambda wrapper, _: wrapper))
register_kind(
    _BoundOffloaded,
    Frozen(
        lambda bound: [bound._self_parent, bound._self_instance], lambda _, items: _bind(*items)
    ),
)
