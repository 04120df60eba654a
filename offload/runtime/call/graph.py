"""A graph of Python objects as they were at one moment, and copies of it with leaves replaced."""

from collections.abc import Iterable
from types import FunctionType
from typing import Any

from offload.runtime.call.attributes import own_dict, set_attribute
from offload.runtime.call.containers import INSTANCE, Frozen, Kind


class Node:
    """One object, with what it held when it was read."""

    __slots__ = ("attributes", "items", "kind", "value")

    def __init__(self, value: Any, kind: Kind, items: list[Any], attributes: dict[str, Any]):
        self.value = value
        self.kind = kind
        self.items = items
        self.attributes = attributes


def read(value: Any, kind: Kind) -> Node:
    """The node for what `value` holds now."""
    return Node(value, kind, kind.items(value), kind.attributes(value))


class ObjectGraph:
    """Nodes, by the `id` of their objects. The nodes keep alive every object whose id is used."""

    def __init__(self) -> None:
        self.nodes: dict[int, Node] = {}
        # By an object's id, the ids of the nodes that hold it.
        self.holders: dict[int, list[int]] = {}

    def link(self, holder: Any, value: Any) -> None:
        """Records that `holder` must be copied if `value` is copied."""
        self.holders.setdefault(id(value), []).append(id(holder))

    def above(self, leaves: Iterable[int], skipped: Kind | None = None) -> dict[int, Node]:
        """The nodes that lead to any of `leaves` without passing a node of kind `skipped`."""
        found: dict[int, Node] = {}
        pending = [*leaves]
        while pending:
            for holder in self.holders.get(pending.pop(), ()):
                if holder not in found and (node := self.nodes[holder]).kind is not skipped:
                    found[holder] = node
                    pending.append(holder)
        return found


class Copies:
    """The replacement for each object, by the object's id.

    The table starts with the leaves, and `add` copies the objects that hold them.
    """

    def __init__(self, leaves: dict[int, Any]) -> None:
        self.made = leaves
        self._unbuilt: dict[int, Node] = {}

    def of(self, value: Any) -> Any:
        """The replacement for `value`, or `value` itself if it has none."""
        key = id(value)
        if key in self._unbuilt:
            node = self._unbuilt.pop(key)
            self.made[key] = self.built(node, node.kind.build(value, [*map(self.of, node.items)]))
        return self.made.get(key, value)

    def built(self, node: Node, made: Any) -> Any:
        """A hook for subclasses, which may replace each immutable copy as it is built."""
        return made

    def add(self, nodes: Iterable[Node]) -> None:
        """Copies nodes. Every mutable copy exists before any is filled, which allows cycles."""
        mutable = []
        for node in nodes:
            if node.kind.mutable:
                self.made[id(node.value)] = node.kind.blank(node.value)
                mutable.append(node)
            else:
                self._unbuilt[id(node.value)] = node
        self._share_dicts(mutable)
        # Attributes go in before items, because the hash of a key in a set or a dict may depend on
        # the key's attributes.
        for node in mutable:
            target = self.made[id(node.value)]
            if node.kind is not INSTANCE and own_dict(node.value) is node.value:
                object.__setattr__(target, "__dict__", target)
            for name, value in node.attributes.items():
                set_attribute(target, name, self.of(value))
        for node in mutable:
            if node.items:
                node.kind.fill(self.made[id(node.value)], [*map(self.of, node.items)])
        for node in [*self._unbuilt.values()]:
            self.of(node.value)

    def _share_dicts(self, nodes: list[Node]) -> None:
        """Makes the copies share a `__dict__` wherever the originals do.

        An instance's `__dict__` may also be another instance's, or be held as an ordinary dict.
        """
        first: dict[int, Any] = {}
        for node in nodes:
            own = own_dict(node.value) if node.kind is INSTANCE else None
            if type(own) is dict:
                copy = self.made[id(node.value)]
                if first.setdefault(id(own), own_dict(copy)) is not own_dict(copy):
                    object.__setattr__(copy, "__dict__", first[id(own)])
                elif id(own) in self.made:
                    self.made[id(own)] = own_dict(copy)


def _function_items(function: Any) -> list[Any]:
    own = function.__globals__, function.__defaults__, function.__kwdefaults__, vars(function)
    return [*own, *(function.__closure__ or ())]


def _build_function(function: Any, items: list[Any]) -> Any:
    namespace, defaults, keyword_defaults, attributes, *cells = items
    made = FunctionType(function.__code__, namespace, function.__name__, defaults, tuple(cells))
    made.__kwdefaults__, made.__dict__ = keyword_defaults, attributes
    made.__qualname__, made.__module__ = function.__qualname__, function.__module__
    made.__doc__ = function.__doc__
    return made


# A function's items are its globals, its positional and keyword defaults, its `__dict__`, and then
# its cells.
FUNCTION = Frozen(_function_items, _build_function)
