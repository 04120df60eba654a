"""Everything that a body can reach: its arguments, its code, and what that code names in turn.

The walk has two rounds. The first follows only the attributes that reachable code names, and the
arrays that it finds are *wanted*. The second follows the rest, so that an array there which is
present, or is a view of an operand, still means the device's copy. Reading names is a guess about
what the body touches, and a wrong guess leaves a host array in the body, which only costs speed.

A list that the code appends to is not walked, so a growing history costs nothing.
"""

import functools
import sys
from collections import ChainMap, UserDict, UserList, defaultdict
from collections.abc import Callable, Mapping
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from offload.errors import ClauseError
from offload.runtime.call import containers, packages
from offload.runtime.call.code import CodeWalk, holds_users_code, is_scipy_object
from offload.runtime.call.containers import ATOMS, CELL, INSTANCE, LIST, Kind, Registered, kind_of
from offload.runtime.call.graph import read
from offload.runtime.call.leaves import attribute_name, item_name
from offload.runtime.call.walk import BY_CODE, NO_HOLDER, Edge, Origin, is_code_type
from offload.runtime.mapping.operands import DeviceData, Rule, is_array_type

_SHORT_LOG = 8  # A list that the code both reads and appends to is walked only up to this length.
_LONG = 64  # The second round skips a container with more items than this, unless code names it.
_CACHED = type(functools.cache(len))
CACHE = containers.Frozen(lambda cached: [cached.__wrapped__], lambda cached, _: cached)


class Reach(CodeWalk):
    """A walk over all that a body can reach. Add the roots, and then call `walk`."""

    def __init__(self, covers: Mapping[int, list[Rule]] = {}, everything: bool = False) -> None:
        """Starts an empty walk.

        `covers` has the rules for the objects that clauses name. With `everything`, all attributes
        count as named, so every array is wanted.
        """
        super().__init__(covers)
        self.names.reads_any = everything
        self.wanted: list[Edge] = []  # References to arrays that the first round found.
        self.others: list[Edge] = []  # References to arrays that the second round found.
        self.lazy: dict[int, Edge] = {}  # Lists whose items are mapped when the body reads them.
        self.caches: list[int] = []  # The ids of functions under `lru_cache`.
        self.keys: set[str] = set()  # The key of every reference that was visited.
        # Tells whether an earlier walk has visited the object with a given id.
        self.is_known: Callable[[int], bool] | None = None
        self.follows_data = True
        self._aliased: set[int] = set()  # Objects that were reached by more than one key.

    def add_argument(self, value: Any, name: str, is_self: bool = False) -> None:
        """Adds a parameter's value. `self` is entered even if a library defines its class."""
        edge = Edge(value, NO_HOLDER, name, name, Origin(name, strict=True))
        cls = type(value)
        if is_self:
            self._own_classes = set(map(id, cls.__mro__))
        if is_self and cls.__dictoffset__ and kind_of(cls) is None and not is_array_type(cls):
            self._enter(edge, INSTANCE)
        else:
            self._add(edge)

    def walk(self) -> None:
        """Runs both rounds."""
        self._drain()
        self._first_round = False
        self._progress = -1
        for edges in [self._waiting.pop(name) for name in [*self._waiting]]:
            self._rest.extend(edges)
        self._drain()
        for key, edge in [*self.logs.items()]:
            if self._is_log_read(edge):
                self._make_lazy(self.logs.pop(key))

    def has_other_key(self, edge: Edge) -> bool:
        """Whether code could reach an object by a key other than that of its first reference."""
        while id(edge.value) not in self._aliased:
            if not edge.key.endswith("[]"):
                return False
            edge = self.edges[id(edge.holder)]
        return True

    def _drain(self) -> None:
        """Visits the queued references until none is left.

        Code goes first, because its names guide the rest. Arguments go before other data, and
        before objects that clauses name, so that an object that is reached twice gets the safer
        rule.
        """
        while True:
            while self._code:
                self._visit(self._code.pop())
            self._follow_names()
            if not self._code:
                pending = self._arguments or self._rest
                if not pending and not self._reopen_logs():
                    return
                while (
                    pending and not self._code and not (pending is self._rest and self._arguments)
                ):
                    self._visit(pending.popleft())

    def _visit(self, edge: Edge) -> None:
        value = edge.value
        cls = type(value)
        self.keys.add(edge.key)
        first = self.edges.get(id(value)) or self.logs.get(id(value))
        if first is not None and first.key != edge.key:
            self._aliased.add(id(value))
        if id(value) in self.nodes or (self.is_known and self.is_known(id(value))):
            return
        kind = kind_of(cls)
        if kind is None and is_array_type(cls):
            if cls is not np.ndarray or value.dtype != object:
                if self.follows_data:
                    (self.wanted if self._first_round else self.others).append(edge)
                return
            kind = containers.OBJECT_ARRAY
        if kind is None:
            self._visit_unknown(edge)
        elif cls is MethodType and _is_library_method(value):
            self._library(value)
        elif (cls is dict and _is_interpreters(value)) or _is_buffers_method(value):
            self.opaque.append(edge)
        elif not kind.is_data or (self.follows_data and not self._postpones(edge, kind)):
            self._enter(edge, kind)
            if cls is np.vectorize:
                self._library(value)

    def _postpones(self, edge: Edge, kind: Kind) -> bool:
        """Sets a container aside if it need not be walked now, and returns whether it did so.

        That applies to a log that the code adds to, and to a long container that no code reads or
        whose items can be mapped lazily.
        """
        value, key, names = edge.value, edge.key, self.names
        if not isinstance(kind, containers.Builtin) or id(value) in self._covers:
            return False
        if key in names.filled and f"{key}[]" not in names.filled:
            if not self.is_read(key):
                self.logs.setdefault(id(value), edge)
                return True
            is_history = len(value) > _SHORT_LOG or key in names.only_appended
            if is_history and key in names.appended and _can_be_lazy(value):
                self._make_lazy(edge)
                return True
        if self._first_round or kind.base.__len__(value) <= _LONG:
            return False
        if not self.is_read(key):
            self._waiting.setdefault(key.rstrip("[]"), []).append(edge)
            return True
        if _can_be_lazy(value):
            self._make_lazy(edge)
        return id(value) in self.lazy

    def _reopen_logs(self) -> bool:
        """Enters each supposed log that newly found code reads. Returns whether there were any."""
        opened = [
            e for e in self.logs.values() if self._is_log_read(e) and not _can_be_lazy(e.value)
        ]
        for edge in opened:
            self._enter(edge, kind_of(type(edge.value)) or LIST)
        return bool(opened)

    def _is_log_read(self, edge: Edge) -> bool:
        return self.is_read(edge.key) or self.has_other_key(edge)

    def _make_lazy(self, edge: Edge) -> None:
        self._register(edge, read(edge.value, LIST))
        self.lazy[id(edge.value)] = edge

    def _enter(self, edge: Edge, kind: Kind) -> None:
        value, _, name, key, origin = edge
        try:
            node = read(value, kind)
        except ClauseError:
            if origin.strict and self._first_round:
                raise
            self.opaque.append(edge)
            return
        self._register(edge, node)
        self._add_class(type(value))
        if rules := self._covers.get(id(value)):
            origin = Origin(origin.owner, tuple(rules), True)
        elif origin.variable and kind is not CELL and not isinstance(kind, Registered):
            origin = BY_CODE
        elif origin.strict and containers.is_plain_object(value):
            origin = origin._replace(strict=name == "self")
        if kind is CELL or not kind.is_data:
            for item in node.items:
                self._add(Edge(item, value, name, key, origin))
        elif not ATOMS.issuperset(map(type, node.items)):
            for label, item in zip(kind.labels(node.items), node.items, strict=True):
                if type(item) not in ATOMS:
                    shown = item_name(name, label)
                    self._add(Edge(item, value, shown, f"{key}[]", origin))
        for attribute, item in node.attributes.items():
            if type(item) not in ATOMS:
                shown = attribute_name(name, attribute)
                inner = Edge(item, value, shown, attribute, origin)
                self._add(inner, later=not self.is_named(attribute) and is_own(value))

    def _visit_unknown(self, edge: Edge) -> None:
        """Visits a value that has no `Kind`, which is either code or an object of a library."""
        value = edge.value
        cls = type(value)
        package = packages.package_of(value)
        if cls is BuiltinFunctionType and _holds_data(type(value.__self__)):
            self._enter(edge, containers.BOUND_BUILTIN)
        elif not self.follows_code:
            return
        elif cls is FunctionType and (packages.is_users(package) or holds_users_code(value)):
            self._enter_function(edge, packages.is_users(package))
        elif cls is _CACHED and packages.is_users(packages.package_of(value.__wrapped__)):
            self._enter(edge, CACHE)
            self.caches.append(id(value))
        elif issubclass(cls, type) and packages.is_users_class(value):
            self._enter_class(value)
        elif issubclass(cls, ModuleType) and packages.is_users(package):
            self._enter_module(edge)
        elif package in packages.TRANSLATED or (package == "numba" and callable(value)):
            self._library(value)
            if is_scipy_object(cls):
                self._enter_scipy_object(edge)
        else:
            self.packages.add(package)
            self.opaque.append(edge)
            self._add_class(cls)

    def _enter_scipy_object(self, edge: Edge) -> None:
        """Enters one of SciPy's objects, which may hold a present array or a bound method.

        The object's other arrays stay on the host.
        """
        node = read(edge.value, INSTANCE)
        self._register(edge, node)
        for attribute, item in node.attributes.items():
            if type(item) not in ATOMS and not _is_scipy_code(item):
                inner = Edge(item, edge.value, f"{edge.name}.{attribute}", "", BY_CODE)
                self._add(inner, later=not callable(item))


def is_own(value: Any) -> bool:
    """Whether only code that the walk reads could look up the attributes of `value`."""
    return not issubclass(type(value), UserDict | UserList | ChainMap | defaultdict)


def _can_be_lazy(value: Any) -> bool:
    """Whether `value` is a list whose items can be mapped when the body reads them.

    A list of the user's objects is always walked, because their classes bring more code.
    """
    if type(value) is not list or not value:
        return False
    last = type(value[-1])
    return last not in ATOMS and kind_of(last) is not INSTANCE and not is_code_type(last)


def _holds_data(cls: type) -> bool:
    return kind_of(cls) is not None or is_array_type(cls)


def _is_library_method(method: MethodType) -> bool:
    cls = type(method.__self__)
    is_librarys = packages.package_of(method) in packages.TRANSLATED
    return is_librarys and not _holds_data(cls) and not is_scipy_object(cls)


def _is_interpreters(table: dict[Any, Any]) -> bool:
    return "__builtins__" in table or table is sys.modules


def _is_buffers_method(value: Any) -> bool:
    return type(value) is MethodType and issubclass(type(value.__self__), DeviceData)


def _is_scipy_code(value: Any) -> bool:
    """Whether `value` is NumPy's or SciPy's own code, which SciPy's objects must keep unchanged."""
    cls = type(value)
    if cls is FunctionType and holds_users_code(value):
        return False
    is_code = issubclass(cls, FunctionType | BuiltinFunctionType | ModuleType | type | np.ufunc)
    return is_code and packages.package_of(value) in packages.TRANSLATED
