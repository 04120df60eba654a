"""What a body names: arrays, NumPy, and the plain Python functions that name more in turn."""

import dis
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, cast

import numpy as np

from offload.runtime import trees
from offload.runtime.operands import is_array_type

_TRANSLATED = frozenset({"numpy", "scipy"})
_LAUNCHERS = frozenset({"torch", "triton"})  # they queue kernels on a current stream of their own
_FOREIGN = _LAUNCHERS | {"numba", "jax"}
_LEFT_ALONE = (
    frozenset({"offload", "cupy", "cupyx", "wrapt", "pytest", "_pytest", "pandas"})
    | _FOREIGN
    | (sys.stdlib_module_names - {"__main__"})
)
_MISSING = object()


class Names(NamedTuple):
    """The names in some code, and in the code nested in it."""

    loaded: frozenset[str]  # globals and closure variables that it reads
    stored: frozenset[str]  # and that it assigns
    attributes: frozenset[str]
    sets_attributes: bool


class Data(NamedTuple):
    """An array, or a registered container: an index into `Survey.data`."""

    position: int


class Library(NamedTuple):
    """A module or function of NumPy or SciPy."""

    value: Any
    attributes: frozenset[str]


class Scope:
    """A function or a module of the user's, with whatever it names that may need replacing."""

    def __init__(self, value: FunctionType | ModuleType, decorated: bool = False) -> None:
        self.value = value
        self.decorated = decorated
        self.names: dict[str, Data | Library | Scope] = {}


class Survey:
    """Good for as long as `is_current`. It holds no array, so it can be cached."""

    def __init__(self, function: Any, cls: type | None) -> None:
        self.data: list[tuple[str, Callable[[], Any]]] = []
        self.others: list[Callable[[], Any]] = []  # every other variable that it reads
        self.scopes: list[Scope] = []
        self.methods: dict[str, Scope] = {}  # of `cls`, that the body may call on `self`
        self.class_arrays: list[str] = []  # and its arrays that the body may read there
        self.sets_attributes = False
        self.packages: set[str] = set()  # that it names or imports
        self._cls = cls
        self._members: frozenset[str] = frozenset()  # the names already looked up in `cls`
        self._watched: list[tuple[Callable[[], Any], Any]] = []
        self._functions: dict[FunctionType, Scope] = {}
        root = function if type(function) is FunctionType else _plain(function)
        self.root = root and self._function(root, False)
        self.launches = not _LAUNCHERS.isdisjoint(self.packages)
        self.capturable = _FOREIGN.isdisjoint(self.packages)

    def is_current(self) -> bool:
        """Whether every name still means the same function or module, or has the same type."""
        for read, expected in self._watched:
            value = read()
            if value is not expected and type(value) is not expected:
                return False
        return True

    def _function(self, function: FunctionType, decorated: bool) -> Scope:
        if function in self._functions:
            return self._functions[function]
        scope = self._functions[function] = Scope(function, decorated)
        self.scopes.append(scope)
        names = names_in(function.__code__)
        self.sets_attributes |= names.sets_attributes
        self.packages |= {name.partition(".")[0] for name in names.attributes} & _FOREIGN
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        for name in sorted(names.loaded - names.stored):
            if name in cells:
                self._name(scope, name, partial(_contents, cells[name]), names.attributes)
            elif name in function.__globals__ or name not in function.__builtins__:  # type: ignore[attr-defined,unused-ignore]
                read = partial(function.__globals__.get, name, _MISSING)
                self._name(scope, name, read, names.attributes)
        if self._cls is not None:
            unseen, self._members = (
                names.attributes - self._members,
                self._members | names.attributes,
            )
            for name in sorted(unseen):
                self._member(self._cls, name)
        return scope

    def _member(self, cls: type, name: str) -> None:
        found = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
        if plain := _as_method(found, cls):
            self.methods[name] = self._function(plain, plain is not found)
        elif is_array_type(type(found)):
            self.class_arrays.append(name)

    def _name(
        self, scope: Scope, name: str, read: Callable[[], Any], attributes: frozenset[str]
    ) -> None:
        value = read()
        kind = type(value)
        if is_array_type(kind) or trees.opaque_kind(kind):
            self._watched.append((read, kind))
            scope.names[name] = Data(len(self.data))
            self.data.append((name, read))
            return
        is_code = callable(value) or isinstance(value, ModuleType)
        self._watched.append((read, value if is_code else kind))
        package = _package(value) if is_code else ""
        self.packages.add(package)
        if package in _TRANSLATED:
            scope.names[name] = Library(value, attributes)
        elif plain := _plain(value):
            scope.names[name] = self._function(plain, plain is not value)
        elif isinstance(value, ModuleType):
            if package not in _LEFT_ALONE:
                scope.names[name] = self._module(value, attributes)
        elif not is_code:
            self.others.append(read)

    def _module(self, module: ModuleType, attributes: frozenset[str]) -> Scope:
        scope = Scope(module)
        self.scopes.append(scope)
        for name in sorted(attributes & vars(module).keys()):
            self._name(scope, name, partial(vars(module).get, name, _MISSING), attributes - {name})
        return scope


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    """Reads the bytecode."""
    loaded, stored, attributes, sets_attributes = set(), set(), set(), False
    for instruction in dis.get_instructions(code):
        operation, name = instruction.opname, instruction.argval
        free = "DEREF" in operation and name in code.co_freevars
        if operation in ("LOAD_GLOBAL", "LOAD_NAME") or (free and operation.startswith("LOAD")):
            loaded.add(name)
        elif operation in ("STORE_GLOBAL", "DELETE_GLOBAL") or free:
            stored.add(name)
        elif operation in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_NAME"):
            attributes.add(name)
        sets_attributes |= operation in ("STORE_ATTR", "DELETE_ATTR") or name == "setattr"
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = names_in(constant)
            mine = set(constant.co_freevars) & set(code.co_cellvars)
            loaded |= inner.loaded - mine
            stored |= inner.stored - mine
            attributes |= inner.attributes
            sets_attributes |= inner.sets_attributes
    return Names(frozenset(loaded), frozenset(stored), frozenset(attributes), sets_attributes)


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _package(value: Any) -> str:
    if isinstance(value, np.ufunc):
        return "numpy"
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    if not isinstance(name, str):  # np.random.rand is a method of a hidden generator
        name = type(getattr(value, "__self__", value)).__module__
    if type(value).__module__.partition(".")[0] in _FOREIGN:
        name = type(value).__module__
    return name.partition(".")[0]


def _as_method(member: Any, cls: type) -> FunctionType | None:
    """A member of `cls` as a plain function of the user's that takes `self` first."""
    if not issubclass(type(member), staticmethod | classmethod):
        return None if type(member) is partial else _plain(member)
    function, leading = member.__func__, (cls,) if isinstance(member, classmethod) else ()

    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return function(*leading, *args, **kwargs)

    return cast(FunctionType, method)


def _plain(value: Any) -> FunctionType | None:
    """The user's Python function that `value` is, decorates for offloading, or partly applies."""
    if type(value).__name__ == "Offloaded":
        return _plain(value.__wrapped__)
    if type(value) is partial:
        function, leading, given = value.func, value.args, value.keywords

        def applied(*args: Any, **kwargs: Any) -> Any:
            return function(*leading, *args, **given | kwargs)

        return cast(FunctionType, applied)
    if type(value) is not FunctionType:
        return None
    package = str(value.__globals__.get("__name__")).partition(".")[0]
    return None if package in _LEFT_ALONE or package in _TRANSLATED else value
