"""Which operations each signal tag stands for. A plain structure with no lock."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from offload.errors import ClauseError, SignalError
from offload.layout import layout_of
from offload.runtime.mapping.operands import DeviceData
from offload.runtime.scheduling.operation import Operation

REMEMBERED = 65_536


class Address(NamedTuple):
    """An array used as a tag."""

    kind: type
    address: int

    def __repr__(self) -> str:
        return f"<the array at {self.address:#x}>"


def tag_key(tag: Any) -> Hashable:
    """The hashable that stands for a tag."""
    if isinstance(tag, np.ndarray):
        return Address(Address, layout_of(tag).address)
    if isinstance(tag, DeviceData):
        return tag._part.entry, tag._part.layout.address
    try:
        hash(tag)
    except TypeError:
        raise ClauseError(
            f"a tag must be hashable or an array, and a {type(tag).__name__} is neither"
        ) from None
    return tag  # type: ignore[no-any-return]


class Tags:
    """The operations that each tag covers, keyed by device number and tag."""

    def __init__(self) -> None:
        self._numbers: set[int] = set()
        self._live: dict[tuple[int, Hashable], dict[Operation, None]] = {}
        self._finished: OrderedDict[tuple[int, Hashable], tuple[Operation, ...]] = OrderedDict()

    def add(self, operation: Operation) -> None:
        """Adds an operation to its tag. The tag stops covering failures that have been seen."""
        key = operation.device.number, operation.request.tag
        self._numbers.add(key[0])
        self._live.setdefault(key, {})[operation] = None
        if failed := self._finished.get(key):
            self._finished[key] = tuple(op for op in failed if op.failure and not op.failure.seen)

    def retire(self, operation: Operation) -> None:
        """Remembers a retired operation's tag, and keeps the operation itself only if it failed."""
        key = operation.device.number, operation.request.tag
        failed = self._finished.get(key, ())
        self._finished[key] = (*failed, operation) if operation.failure else failed
        self._finished.move_to_end(key)
        if len(self._finished) > REMEMBERED:
            self._finished.popitem(last=False)
        live = self._live.get(key, {})
        live.pop(operation, None)
        if not live:
            self._live.pop(key, None)

    def forget(self, operation: Operation) -> None:
        """Drops a failed operation, but still remembers its tag."""
        key = operation.device.number, operation.request.tag
        if key in self._finished:
            self._finished[key] = tuple(op for op in self._finished[key] if op is not operation)

    def find(self, tag: Hashable, number: int | None) -> list[Operation]:
        """What a wait on `tag` covers, on one device or on all."""
        known = [n for n in self._numbers if (n, tag) in self._live or (n, tag) in self._finished]
        if not known or (number is not None and number not in known):
            where = f" on device {number}, only on device {known[0]}" if known else ""
            raise SignalError(
                f"the tag {tag!r} was never signalled{where}. "
                f"Issue the directive with signal={tag!r} before anything waits for it."
            )
        found: list[Operation] = []
        for key in [(n, tag) for n in known if number in (None, n)]:
            found += [op for op in self._finished.get(key, ()) if not op.reported]
            found += self._live.get(key, ())
        return found
