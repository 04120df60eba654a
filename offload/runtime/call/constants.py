"""Everything but array contents that a body can read, as one value that can be compared.

A captured graph has these values baked into its kernels, so the graph may be replayed only while
the values stay the same. A body that reads hidden state, such as a random generator or a clock, is
not captured.
"""

import enum
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from offload.layout import layout_of
from offload.runtime.call import packages
from offload.runtime.call.binding import Source
from offload.runtime.call.containers import ATOMS, CELL
from offload.runtime.call.graph import FUNCTION, Node
from offload.runtime.call.namespaces import MISSING, NAMESPACE
from offload.runtime.call.overrides import CLASS
from offload.runtime.call.reach import Reach, is_own
from offload.runtime.context import Translate
from offload.runtime.mapping.operands import is_array_type, is_labels

# The results of these modules' functions depend only on the arguments, or never reach a kernel.
_PURE = """
    abc bisect builtins cmath collections contextlib copy dataclasses enum fractions functools heapq
    itertools math numbers operator re statistics string textwrap types warnings
"""
_PURE_CODE = frozenset(_PURE.split()) | {"_operator", "_functools", "_bisect", "_heapq"}
# Neither the functions nor the objects of these packages have state that a kernel could depend on.
_STATELESS = frozenset({"cupy", "cupyx", "cupy_backends", "logging", "offload", "re", "typing"})
_COMPARED_BY_VALUE = frozenset({"datetime", "decimal", "fractions", "pathlib", "uuid"})


class NotCapturable(TypeError):
    """A body's inputs cannot all be compared, so it has to run every time. The message says why."""


class _Same:
    """A wrapper that compares by the identity of its object, and keeps that object alive."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


def frozen(value: Any) -> Any:
    """A comparable key for a scalar. 1, 1.0 and True differ, as do 0.0 and -0.0. NaN equals NaN."""
    cls = type(value)
    if isinstance(value, np.generic):
        return cls, value.dtype, value.tobytes()
    return cls, repr(value) if cls is float or cls is complex or cls is range else value


class Constants:
    """Builds a comparable key from one walk's graph, following the names that the code uses."""

    def __init__(self, reach: Reach, sources: Mapping[int, Source], translate: Translate) -> None:
        self._reach = reach
        self._sources = sources
        self._translate = translate
        # Each node gets a serial number, because its id may differ from call to call.
        self._numbers: dict[int, int] = {}
        self._nodes: list[Node] = []

    def under(self, roots: list[Any]) -> list[Any]:
        """The key for all that `roots` lead to. Raises `NotCapturable` if any state is hidden."""
        if not packages.FOREIGN.isdisjoint(self._reach.packages):
            raise NotCapturable("it uses PyTorch, Triton, Numba or JAX, whose launches may escape")
        for name, level in self._reach.names.imports:
            package = name.partition(".")[0]
            is_known = package in _PURE_CODE | _STATELESS | packages.TRANSLATED
            if not (level or is_known or packages.is_users(package)):
                raise _unseen(package)
        classes = [node.value for node in self._reach.nodes.values() if node.kind is CLASS]
        found = [*map(self._token, roots + classes)]
        for node in self._nodes:  # `_token` appends to this list during the loop.
            found += self._contents(node)
        return found

    def _contents(self, node: Node) -> Iterator[Any]:
        reach, items, kind = self._reach, node.items, node.kind
        if id(node.value) in reach.lazy:
            raise NotCapturable(f"it reads and appends to {reach.lazy[id(node.value)].name}")
        if kind is FUNCTION:
            yield node.value.__code__
            defaults = [*(items[1] or ()), *(items[2] or {}).values()]
            items = [item for item in items if id(item) in reach.nodes] + defaults
        elif kind is CELL and self._is_counter(reach.edges[id(node.value)].key):
            return
        yield _Same(node.value) if kind is CLASS else type(node.value), len(items)
        yield from map(self._token, items)
        for name, value in node.attributes.items():
            if kind is NAMESPACE:
                is_used = not self._is_counter(name)
            else:
                is_used = kind is CLASS or reach.is_named(name) or name in reach.names.assigned
            if is_used or not is_own(node.value):
                yield name, self._token(value)

    def _is_counter(self, name: str) -> bool:
        return name in self._reach.names.stored and not self._reach.is_read(name)

    def _token(self, value: Any) -> Any:
        reach, key = self._reach, id(value)
        if type(value) in ATOMS:
            return frozen(value)
        if key in reach.nodes:
            if key not in self._numbers:
                self._numbers[key] = len(self._numbers)
                self._nodes.append(reach.nodes[key])
            return self._numbers[key]
        if source := self._sources.get(key):
            return tuple(source.operands), source.derived and layout_of(value)
        if key in reach.logs or value is MISSING:
            return None
        return self._opaque(value)

    def _opaque(self, value: Any) -> Any:
        cls, package = type(value), packages.package_of(value)
        is_code = issubclass(cls, ModuleType) or callable(value)
        if isinstance(value, np.generic):
            return frozen(value)
        if isinstance(value, np.dtype) or (package in _COMPARED_BY_VALUE and not is_code):
            return cls, repr(value)
        if is_array_type(cls):
            if isinstance(value, np.ndarray) and is_labels(value):
                return value.dtype, value.shape, value.tobytes()
            raise NotCapturable("it may read a host array that the call does not move")
        if package in packages.TRANSLATED:
            if _is_random(value) and self._translate(value) is value:
                raise NotCapturable("it draws random numbers on the host")
        elif not (
            package in _STATELESS or (is_code and package in _PURE_CODE) or _is_constant(cls)
        ):
            raise _unseen(package)
        return _Same(getattr(value, "__func__", value))


def _is_constant(cls: type) -> bool:
    if cls is object or issubclass(cls, enum.Enum):
        return True
    return cls.__name__ in ("member_descriptor", "getset_descriptor", "_tuplegetter")


def _is_random(value: Any) -> bool:
    owner = getattr(value, "__self__", value)
    name = owner.__name__ if isinstance(owner, ModuleType) else type(owner).__module__
    return name.startswith("numpy.random")


def _unseen(package: str) -> NotCapturable:
    if package in ("random", "_random", "secrets"):
        return NotCapturable("it draws random numbers on the host")
    return NotCapturable(f"it uses an object of {package}, whose state a replay could not follow")
