"""The bookkeeping of a walk over what a body can reach: its references, queues and findings."""

from collections import deque
from collections.abc import Mapping
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from offload.runtime.call import packages
from offload.runtime.call.bytecode import Names
from offload.runtime.call.containers import ATOMS, kind_of
from offload.runtime.call.graph import Node, ObjectGraph
from offload.runtime.mapping.operands import Rule, per_type


class Origin(NamedTuple):
    """How the walk came to an object."""

    owner: str | None = None  # The parameter that leads to the object, or None if only code does.
    rules: tuple[Rule, ...] = ()  # The rules of the clauses that name an object on the way.
    # If true, an array that the device cannot take is refused, not left on the host.
    strict: bool = False
    variable: str | None = None  # The global or closure variable that holds the object directly.


class Edge(NamedTuple):
    """One reference to an object."""

    value: Any
    holder: Any
    name: str  # The reference as messages show it.
    key: str  # The reference as `bytecode` spells it.
    origin: Origin


BY_CODE = Origin()
NO_HOLDER = object()


class BaseWalk(ObjectGraph):
    """The base of `Reach`. `covers` has the rules for the objects that clauses name."""

    def __init__(self, covers: Mapping[int, list[Rule]]) -> None:
        super().__init__()
        self.names = Names()  # The names in all the code that has been found.
        self.edges: dict[int, Edge] = {}  # The first reference to each node.
        self.logs: dict[int, Edge] = {}  # Containers that the body only adds to. They have no node.
        self.libraries: dict[int, Any] = {}  # Values that the backend translates.
        self.opaque: list[Edge] = []  # Objects that the walk does not enter.
        self.packages: set[str] = set()  # The packages of `libraries` and `opaque`, and of imports.
        self._covers = covers
        self._first_round = True
        self._code: list[Edge] = []
        self._arguments: deque[Edge] = deque()
        self._rest: deque[Edge] = deque()
        # Postponed references, by the attribute name that no code has used so far.
        self._waiting: dict[str, list[Edge]] = {}

    def add_value(self, value: Any) -> None:
        """Adds an object that no parameter leads to."""
        self._add(Edge(value, NO_HOLDER, "", "", BY_CODE))

    def is_named(self, name: str) -> bool:
        """Whether some code may read an attribute of this name."""
        return self.names.reads_any or name in self.names.attributes

    def is_read(self, key: str) -> bool:
        """Whether some code may use the value at `key`, other than to add to it."""
        return self.names.reads_any or key.rstrip("[]") in self.names.read

    def _add(self, edge: Edge, later: bool = False) -> None:
        """Queues an edge. With `later`, the edge waits until code names its key or round two."""
        cls = type(edge.value)
        if cls in ATOMS:
            return
        if edge.holder is not NO_HOLDER:
            self.link(edge.holder, edge.value)
        if later and self._first_round:
            self._waiting.setdefault(edge.key, []).append(edge)
        elif is_code_type(cls):
            self._code.append(edge)
        elif edge.origin.owner is None or id(edge.value) in self._covers:
            self._rest.append(edge)
        else:
            self._arguments.append(edge)

    def _register(self, edge: Edge, node: Node) -> None:
        key = id(edge.value)
        self.nodes[key], self.edges[key] = node, edge
        self.logs.pop(key, None)

    def _library(self, value: Any) -> None:
        if not isinstance(value, np.dtype):
            self.packages.add(packages.package_of(value))
            self.libraries[id(value)] = value


@per_type
def is_code_type(cls: type) -> bool:
    kind = kind_of(cls)
    return issubclass(cls, FunctionType | ModuleType | type) if kind is None else not kind.is_data
