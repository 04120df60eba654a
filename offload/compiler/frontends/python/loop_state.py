"""Finds every array that a running loop can reach, and puts other arrays in their places.

A loop may migrate only if none of its arrays is missed, so this walk also enters the objects that
it cannot change, such as generators and SciPy's objects. An array that one of those holds is
*stuck*: it cannot be replaced.
"""

import gc
import io
import itertools
import weakref
from collections.abc import Callable, Container, Iterable
from enum import Enum, IntEnum
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from offload.backends.error_handling import originals
from offload.backends.target import KernelTarget
from offload.compiler.prange import prange
from offload.runtime.call import containers, packages
from offload.runtime.call.attributes import attributes_of
from offload.runtime.call.bytecode import Names, names_in
from offload.runtime.call.changes import convert_contents
from offload.runtime.call.containers import ATOMS, INSTANCE, DictKind, Kind, Registered, kind_of
from offload.runtime.call.graph import Copies, Node, ObjectGraph, read
from offload.runtime.call.lazy import ONLY_ITEMS, CachedFunction, LazyList
from offload.runtime.call.namespaces import MISSING, NAMESPACE, Globals, Overlay
from offload.runtime.call.overrides import overriding, real_member
from offload.runtime.call.stand_ins import current
from offload.runtime.call.walk import is_code_type

# The objects of these packages keep no array that a loop would compute with.
_ONLY_SHOWING = frozenset({"matplotlib", "mpl_toolkits", "logging", "tqdm", "rich", "loguru"})
_ON_DEVICE = packages.FOREIGN | {"cupy", "cupyx", "cupy_backends", "offload", "mpi4py"}
_WITHOUT_ARRAYS = (CodeType, io.IOBase, np.dtype, np.ufunc, np.random.BitGenerator, Enum)
_WITHOUT_ARRAYS += (np.random.Generator, np.random.RandomState)  # type: ignore[assignment]
_DICT_ITERATOR: type = type(iter({}.items()))


class _Holder(IntEnum):
    """What the walk has passed through on its way to an object."""

    CHANGEABLE = 0
    SHARED = 1  # The nearest changeable holder is the caller's own, which other threads may see.
    FIXED = 2  # The nearest holder that is not rebuilt cannot be changed, as an iterator cannot.
    LIBRARY = 3  # A library's object holds it, and that library's code may use it.


class _FunctionDefaults(Kind):
    def attributes(self, value: Any) -> dict[str, Any]:
        return {"__defaults__": value.__defaults__}

    def put(self, target: Any, name: str, value: Any) -> None:
        target.__defaults__ = value


_DEFAULTS = _FunctionDefaults()


class Changeable(NamedTuple):
    """The objects and the global variables that a walk has found, and that a loop may change."""

    holders: list[Callable[[], Any]]
    namespaces: list[tuple[dict[str, Any], list[str]]]


class LoopState(ObjectGraph):
    """One walk. It gives up after `most_objects`, and then `obstacle` says so."""

    def __init__(self, target: KernelTarget, most_objects: float = np.inf) -> None:
        super().__init__()
        self.arrays: dict[int, Any] = {}  # It has the host's and the device's, and elements too.
        self.matrices: dict[int, Any] = {}  # These are sparse, and the device's or copies of those.
        self.stuck: set[int] = set()
        self.own: set[int] = set()  # A variable or an object of the body's own holds these arrays.
        self.obstacle = ""  # It is the first reason found for which the loop needs the device.
        self.objects = 0.0
        self._target, self._most_objects = target, most_objects
        self._lent: Container[int] = ()
        self._names = Names()
        self._seen: dict[tuple[int, _Holder], Any] = {}
        self._pending: list[tuple[Any, _Holder]] = []
        # These are the user's classes and modules, each with the members followed so far.
        self._owners: list[tuple[Any, set[str]]] = []

    def add(self, values: Iterable[Any]) -> None:
        """Adds objects whose holders the caller can change."""
        self._push(values, _Holder.CHANGEABLE)

    def add_iterator(self, iterator: Any) -> None:
        """Adds an object that cannot be replaced."""
        self._push([iterator], _Holder.FIXED)

    def add_code(self, code: CodeType, namespace: dict[str, Any], only: Any = None) -> None:
        """Adds the globals that some code names, or those of them that are in `only`."""
        names = names_in(code := originals.get(code, code))
        self._names.attributes |= names.attributes
        self._names.reads_any |= names.reads_any
        imported = {
            module.partition(".")[0] if not level else "" for module, level in names.imports
        }
        if "globals" in names.variables or any(
            each in _ON_DEVICE or packages.is_users(each) for each in imported
        ):
            self._refuse(f"{code.co_name} finds variables or modules as it runs")
        variables = names.variables.difference(code.co_freevars)
        self._add_variables(namespace, variables if only is None else variables & only)

    def changeable(self) -> Changeable:
        """What a later walk must start from. It keeps alive as little as it can."""
        holders: list[Callable[[], Any]] = []
        for node in self.nodes.values():
            if node.kind.mutable and node.kind is not NAMESPACE:
                try:
                    holders.append(weakref.ref(node.value))
                except TypeError:
                    holders.append(itertools.repeat(node.value).__next__)
        namespaces = (node for node in self.nodes.values() if node.kind is NAMESPACE)
        return Changeable(holders, [(node.value, [*node.attributes]) for node in namespaces])

    def resume(self, earlier: Changeable, lent: Container[int]) -> None:
        """Adds all that may have changed since an earlier walk. `lent` has its matrices' copies."""
        self._lent = lent
        self.add([each() for each in earlier.holders])
        for namespace, names in earlier.namespaces:
            self._add_variables(namespace, names)

    def walk(self) -> None:
        """Follows all that has been added."""
        while self._pending:
            while self._pending:
                if self.objects > self._most_objects:
                    self._refuse("it reaches too many objects")
                    return
                value, holder = self._pending.pop()
                if (id(value), holder) not in self._seen:
                    self._seen[id(value), holder] = value
                    self.objects += 1
                    self._visit(value, holder)
            for owner, followed in self._owners:
                self._add_members(owner, followed)

    def replace(self, arrays: dict[int, Any]) -> Copies:
        """Puts other arrays in the places of some, by id. The result converts the roots."""
        copies = Copies(dict(arrays))
        changed, pending = {}, [*arrays]
        while pending:
            for key in self.holders.get(pending.pop(), ()):
                if key not in changed and key not in arrays:
                    changed[key] = node = self.nodes[key]
                    pending += [] if node.kind.mutable else [key]
        copies.add(node for node in changed.values() if not node.kind.mutable)
        for node in changed.values():
            if node.kind.mutable:
                convert_contents(node.value, node.kind, copies.of)
        return copies

    def _refuse(self, reason: str) -> None:
        self.obstacle = self.obstacle or reason

    def _push(self, values: Iterable[Any], holder: _Holder, parent: Any = MISSING) -> None:
        for value in {id(each): each for each in values if type(each) not in ATOMS}.values():
            self._pending.append((value, holder))
            if parent is not MISSING:
                self.link(parent, value)

    def _visit(self, value: Any, holder: _Holder) -> None:
        cls, target = type(value), self._target
        if cls is target.array_type or cls is target.element_type or issubclass(cls, np.ndarray):
            if value.dtype == object:
                self._enter(value, containers.OBJECT_ARRAY, holder)
                return
            self.arrays[id(value)] = value
            if holder is _Holder.CHANGEABLE:
                self.own.add(id(value))
            if holder >= _Holder.FIXED:
                self.stuck.add(id(value))
        elif hasattr(cls, "_offload_lend") or id(value) in self._lent:
            self.matrices[id(value)] = value
            self.add(value._offload_parts() if id(value) not in self._lent else ())
            if holder >= _Holder.FIXED:
                self.stuck.add(id(value))
        elif cls is FunctionType:
            self._visit_function(value)
        elif issubclass(cls, type | ModuleType):
            self._visit_owner(value)
        elif hasattr(cls, "_offload_host"):
            self._push([value._offload_host], _Holder.LIBRARY)
        elif issubclass(cls, BaseException):
            self._enter(value, containers.ERROR, holder)
            self.add([value.__cause__, value.__context__])
        elif cls is LazyList:
            self._enter(value, ONLY_ITEMS, holder)
        elif cls is CachedFunction:
            self._push(value.parts(), _Holder.LIBRARY)
        elif cls is BuiltinFunctionType:
            if not isinstance(value.__self__, ModuleType | None):
                self._enter(value, containers.BOUND_BUILTIN, holder)
        elif (kind := kind_of(cls)) is not None and not isinstance(kind, Registered):
            self._enter(value, kind, holder)
        elif packages.is_users_class(cls) and containers.is_plain_class(cls):
            self._enter(value, INSTANCE, holder)
        else:
            self._visit_opaque(value, holder)

    def _enter(self, value: Any, kind: Kind, holder: _Holder) -> None:
        node = self.nodes[id(value)] = read(value, kind)
        is_users = packages.is_users_class(type(value))
        if kind.mutable and (is_users or holder is not _Holder.LIBRARY):
            is_shared = current.stand_ins is not None and current.stand_ins.is_callers(value)
            is_inside = holder is _Holder.SHARED
            holder = _Holder.SHARED if is_shared or is_inside else _Holder.CHANGEABLE
        self.objects += len(node.items) / 50
        if not ATOMS.issuperset(map(type, node.items)):
            # Replacing a key would disturb any loop over its set or its dict.
            is_set = issubclass(type(value), set)
            keys = 0 if is_set else len(node.items) // (2 if isinstance(kind, DictKind) else 1)
            self._push(node.items[:keys], holder, value)
            self._push(node.items[keys:], max(holder, _Holder.FIXED))
        self._push(node.attributes.values(), holder, value)
        if is_users:
            self.add([type(value)])

    def _visit_function(self, function: Any) -> None:
        package = packages.package_of(function)
        if (
            current.stand_ins is not None
            and (copy := current.stand_ins.of(function)) is not function
        ):
            self.add([copy])  # A decorated function runs its copy when a body calls it.
        elif packages.is_users(package):
            self._enter(function, _DEFAULTS, _Holder.CHANGEABLE)
            self.add([function.__kwdefaults__, vars(function), *(function.__closure__ or ())])
            self.add_code(function.__code__, function.__globals__)
        elif "<locals>" in function.__code__.co_qualname:
            # The cells of a library's closure can be changed, as those of an array's iterator are.
            self.add(function.__closure__ or ())
        elif package in _ON_DEVICE and function is not prange:
            self._refuse(f"it uses {function.__name__}")

    def _visit_owner(self, owner: Any) -> None:
        """Visits a class or a module."""
        owner = self._target.original(owner)
        package = packages.package_of(owner)
        if isinstance(owner, type) and packages.is_users_class(owner):
            self.add((*owner.__bases__, type(owner)))
        elif isinstance(owner, type) or not packages.is_users(package):
            if package in _ON_DEVICE:
                self._refuse(f"it uses {owner.__name__}")
            return
        self._owners.append((owner, set()))

    def _add_members(self, owner: Any, followed: set[str]) -> None:
        """Follows the members that some code names, and those that Python calls by itself."""
        module, namespace = owner.__overlaid__ if type(owner) is Overlay else (owner, vars(owner))
        names, is_class = self._names, isinstance(owner, type)

        def is_used(name: str) -> bool:
            is_data = is_class and not is_code_type(type(real_member(namespace[name])))
            if is_data or name.startswith("__"):
                return is_class
            return names.reads_any or name in names.attributes

        found = set(filter(is_used, {*vars(module), *namespace} - followed))
        followed |= found
        if is_class:
            members = (overriding.members.get((owner, x), real_member(namespace[x])) for x in found)
            self._push(members, _Holder.FIXED)
        else:
            self._add_variables(namespace, found)

    def _add_variables(self, namespace: dict[str, Any], names: Iterable[str]) -> None:
        if id(namespace) not in self.nodes:
            self.nodes[id(namespace)] = Node(namespace, NAMESPACE, [], {})
        known = self.nodes[id(namespace)].attributes
        real = namespace.real if type(namespace) is Globals else namespace
        for name in names:
            if name not in known:
                known[name] = value = namespace.get(name, real.get(name))
                self._push([value], _Holder.CHANGEABLE, namespace)

    def _visit_opaque(self, value: Any, holder: _Holder) -> None:
        cls = type(value)
        package = packages.package_of_class(cls)
        if package in _ON_DEVICE or hasattr(cls, "_offload_down"):
            self._refuse(f"it uses a {cls.__name__} that is on the device")
        elif package in ("builtins", "itertools"):
            self._push(_parts_of(value), max(holder, _Holder.FIXED))
        elif package not in _ONLY_SHOWING and not issubclass(cls, _WITHOUT_ARRAYS):
            self._push([*_parts_of(value), *attributes_of(value).values()], _Holder.LIBRARY)


def _parts_of(value: Any) -> list[Any]:
    """What an object holds. An iterator's last result, which it keeps to reuse, is left out."""
    cls = type(value)
    if cls is zip or cls is enumerate:
        return [*value.__reduce__()[1]]
    if cls is np.flatiter:
        return [value.base]
    if cls is np.nditer:
        return [] if value.finished else [*value.operands]
    parts = gc.get_referents(value)
    if cls is _DICT_ITERATOR:
        return [each for each in parts if type(each) is not tuple]
    return [each for each in parts if not (isinstance(each, dict) and "__builtins__" in each)]
