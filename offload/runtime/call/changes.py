"""What a body did to an object or to its stand-in, and how that reaches the caller's object."""

from collections import deque
from collections.abc import Callable, Iterator
from operator import is_
from typing import Any

from offload.runtime.call.containers import LIST, DictKind, Kind, pairs_in
from offload.runtime.call.graph import Node
from offload.runtime.call.namespaces import MISSING

Convert = Callable[[Any], Any]


class Watch:
    """A snapshot of an object that the body holds, taken when the body starts.

    The held object is either a stand-in for `target`, or `target` itself.
    """

    def __init__(self, target: Any, held: Any, kind: Kind, reader: Kind | None = None) -> None:
        """`kind` writes to `target`. `reader` reads `held`, and defaults to `kind`."""
        self.target = target
        self.kind = kind
        self._held = held
        self._reader = reader or kind
        self._class = type(held)
        self._before = self._read()

    def change(self) -> "Change | None":
        """How the held object has changed since the snapshot, or None if it has not."""
        before, after = self._before, self._read()
        old, new = before.attributes, after.attributes
        if type(self._held) is not self._class and self._held is not self.target:
            new["__class__"] = type(self._held)
        if are_same(before.items, after.items) and old.keys() == new.keys():  # noqa: SIM102
            if all(map(is_, old.values(), map(new.get, old))):
                return None
        return Change(self.target, self.kind, before, after, self._reader.start)

    def _read(self) -> Node:
        held, reader = self._held, self._reader
        return Node(held, self.kind, reader.items(held), reader.attributes(held))


class Tail(Kind):
    """A kind that reads only the items appended to a list after the `Tail` was made."""

    def __init__(self, log: list[Any]) -> None:
        self.start = len(log)

    def items(self, value: Any) -> list[Any]:
        return value[self.start :]  # type: ignore[no-any-return]

    def attributes(self, value: Any) -> dict[str, Any]:
        return {}


class Change:
    """Snapshots of one object from before and after the body.

    The snapshots of a list leave out the items before `start`.
    """

    def __init__(self, target: Any, kind: Kind, before: Node, after: Node, start: int) -> None:
        self.target = target
        self.kind = kind
        # True if the body has changed the caller's object itself, and not a stand-in.
        self.shared = before.value is target
        self._before = before
        self._after = after
        self._start = start
        old, new = before.attributes, after.attributes
        self.assigned = {k: value for k, value in new.items() if old.get(k, MISSING) is not value}
        self._appends = are_same(before.items, after.items[: len(before.items)])

    def values(self) -> Iterator[tuple[Any, Any]]:
        """Yields (old, new) for each value that the body stored. `old` may be `MISSING`."""
        before, old, new = self._before, self._before.items, self._after.items
        for name, value in self.assigned.items():
            yield before.attributes.get(name, MISSING), value
        if self._appends:
            yield from ((MISSING, value) for value in new[len(old) :])
            return
        kept = set(map(id, old))
        replaced = dict(zip(self.kind.labels(old)[::-1], old[::-1], strict=True))
        for label, value in zip(self.kind.labels(new), new, strict=True):
            if id(value) not in kept:
                yield replaced.get(label, MISSING), value

    def apply(self, convert: Convert) -> None:
        """Updates the caller's object. `convert` maps the body's values to the caller's."""
        target, kind = self.target, self.kind
        if self.shared:
            convert_contents(target, kind, convert, self._start, [*self.assigned])
            return
        for name in self._before.attributes.keys() - self._after.attributes.keys():
            kind.remove(target, name)
        for name, value in self.assigned.items():
            kind.put(target, name, convert(value))
        old, new = self._before.items, self._after.items
        if self._appends and len(old) == len(new):
            return
        if self._appends and kind is LIST:
            list.extend(target, map(convert, new[len(old) :]))
        elif isinstance(kind, DictKind):
            self._apply_to_dict(kind, convert)
        else:
            kind.fill(target, [*map(convert, new)])

    def undo(self) -> None:
        """Restores the caller's object if the body changed that object, and not a stand-in."""
        if not self.shared:
            return
        if self._start:
            del self.target[self._start :]
        else:
            undoing = Change(self.target, self.kind, self._after, self._before, 0)
            undoing.shared = False
            undoing.apply(lambda value: value)

    def _apply_to_dict(self, kind: DictKind, convert: Convert) -> None:
        """Updates the caller's dict key by key, so that the host's changes meanwhile are kept.

        If the body has reordered the keys, the whole dict is refilled instead.
        """
        old, new = dict(pairs_in(self._before.items)), dict(pairs_in(self._after.items))
        kept = [key for key in old if key in new]
        if not are_same(kept, [*new][: len(kept)]):
            kind.fill(self.target, [*map(convert, self._after.items)])
            return
        for key in map(convert, old.keys() - new.keys()):
            if kind.base.__contains__(self.target, key):
                kind.base.__delitem__(self.target, key)
        for key, value in new.items():
            if old.get(key, MISSING) is not value:
                kind.base.__setitem__(self.target, convert(key), convert(value))


def are_same(first: list[Any], second: list[Any]) -> bool:
    """Whether two lists hold the very same objects."""
    return len(first) == len(second) and all(map(is_, first, second))


def convert_contents(
    target: Any, kind: Kind, convert: Convert, start: int = 0, names: list[str] | None = None
) -> None:
    """Passes an object's attributes and items through `convert`, in place.

    `start` skips the first items of a list, and `names` limits the attributes that are converted.
    """
    attributes = kind.attributes(target) if names is None or names else {}
    for name in attributes if names is None else attributes.keys() & names:
        if (value := convert(attributes[name])) is not attributes[name]:
            kind.put(target, name, value)
    if kind is LIST:
        # Another thread may be appending to the list, so items are replaced one by one.
        for index, item in enumerate(list.__getitem__(target, slice(start, None)), start):
            if (value := convert(item)) is not item:
                list.__setitem__(target, index, value)
        return
    items = kind.items(target)
    if getattr(kind, "base", None) is deque:  # Filling it anew would stop any loop over it.
        for index, item in enumerate(items):
            if (value := convert(item)) is not item:
                deque.__setitem__(target, index, value)
        return
    converted = [*map(convert, items)]
    half = len(items) // 2
    if isinstance(kind, DictKind) and are_same(items[half:], converted[half:]):
        for (key, value), item in zip(pairs_in(converted), items, strict=False):
            if value is not item:
                kind.base.__setitem__(target, key, value)
    elif not are_same(items, converted):
        kind.fill(target, converted)
