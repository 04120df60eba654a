"""Copies of a body's functions in which NumPy and global arrays mean the device's.

A copy shares its original's code. Its globals hold only the replaced names, and fall through to the
real ones. So no module of the user's is changed, and other variables are read as they are now.
"""

from collections.abc import Sequence
from types import CellType, FunctionType, ModuleType
from typing import Any

from offload.runtime.context import Translate
from offload.runtime.survey import Data, Library, Scope, Survey, names_in

_INHERITED = ("__name__", "__package__", "__spec__", "__file__", "__builtins__")


class _Globals(dict[str, Any]):
    def __init__(self, function: FunctionType) -> None:
        self.real = function.__globals__
        self.builtins: dict[str, Any] = function.__builtins__  # type: ignore[attr-defined,unused-ignore]
        super().__init__({name: self.real[name] for name in _INHERITED if name in self.real})

    def __missing__(self, name: str) -> Any:
        return self.real[name] if name in self.real else self.builtins[name]


class Overlay(ModuleType):
    """A module with some attributes replaced."""

    def __init__(self, module: ModuleType) -> None:
        super().__init__(module.__name__)
        vars(self)["__getattr__"] = lambda name: getattr(module, name)
        vars(self)["__overlaid__"] = module

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(vars(self)["__overlaid__"], name, value)


class Rebound:
    """A body for one array library. `data` has the device's value for each of `survey.data`."""

    def __init__(
        self, function: Any, survey: Survey, translate: Translate, data: Sequence[Any] | None
    ) -> None:
        self._written: list[tuple[_Globals, frozenset[str]]] = []
        values = {scope: _replacements(scope, translate, data) for scope in survey.scopes}
        changed = {scope for scope, replaced in values.items() if replaced}
        while more := {
            scope
            for scope in values.keys() - changed
            if any(isinstance(named, Scope) and named in changed for named in scope.names.values())
        }:
            changed |= more
        copies = {scope: self._copy(scope, values[scope], changed) for scope in changed}
        for scope, copy in copies.items():
            inner = {
                n: copies[s] for n, s in scope.names.items() if isinstance(s, Scope) and s in copies
            }
            _fill(copy, values[scope] | inner)
        self.function = copies.get(survey.root, function) if survey.root else function
        self.methods = {name: copies[s] for name, s in survey.methods.items() if s in copies}
        if self._written:
            self._inner, self.function = self.function, self._call_and_write_back

    def _copy(self, scope: Scope, replaced: dict[str, Any], changed: set[Scope]) -> Any:
        original = scope.value
        if isinstance(original, ModuleType):
            return Overlay(original)
        code = original.__code__
        own = replaced.keys() | {
            n for n, s in scope.names.items() if isinstance(s, Scope) and s in changed
        }
        cells = zip(code.co_freevars, original.__closure__ or (), strict=True)
        closure = tuple(CellType() if name in own else cell for name, cell in cells)
        shares_globals = own <= set(code.co_freevars)
        namespace = original.__globals__ if shares_globals else _Globals(original)
        copy = FunctionType(code, namespace, original.__name__, original.__defaults__, closure)
        copy.__kwdefaults__ = original.__kwdefaults__
        vars(copy).update(vars(original))
        if scope.decorated:  # it runs inline, so its options mean nothing
            vars(copy)["options"] = lambda **ignored: copy
        stored = names_in(code).stored - set(code.co_freevars)
        if isinstance(namespace, _Globals) and stored:
            self._written.append((namespace, stored))
        return copy

    def _call_and_write_back(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._inner(*args, **kwargs)
        finally:
            for namespace, names in self._written:
                for name in names & namespace.keys():
                    namespace.real[name] = namespace.pop(name)


def _replacements(scope: Scope, translate: Translate, data: Sequence[Any] | None) -> dict[str, Any]:
    replaced = {}
    for name, named in scope.names.items():
        if isinstance(named, Data) and data is not None:
            replaced[name] = data[named.position]
        elif isinstance(named, Library):
            value = translate(named.value, named.attributes)
            if value is not named.value:
                replaced[name] = value
    return replaced


def _fill(copy: Any, values: dict[str, Any]) -> None:
    if isinstance(copy, ModuleType):
        vars(copy).update(values)
        return
    cells = dict(zip(copy.__code__.co_freevars, copy.__closure__ or (), strict=True))
    for name, value in values.items():
        if name in cells:
            cells[name].cell_contents = value
        else:
            copy.__globals__[name] = value
