"""The table of present data for one device. It is a plain structure, guarded by its caller's lock.

Entries are changed only here, and every change that a plan may rely on advances the generation.
"""

import heapq
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol

from sortedcontainers import SortedDict

from offload.layout import Array, Layout, layout_of, round_up
from offload.runtime.failure import Failure
from offload.runtime.generation import generation
from offload.runtime.mapping.hazards import Hazards
from offload.runtime.memory.arena import Block
from offload.runtime.sites import Site


class Maker(Protocol):
    """The operation that allocates an entry."""

    @property
    def failure(self) -> Failure | None:
        """Why it has failed, if it has."""


class Entry:
    """Device memory that mirrors the host bytes [lo, hi), or a buffer, whose `lo` is 0."""

    __slots__ = (
        "__weakref__",
        "address",
        "align",
        "block",
        "buffer",
        "count",
        "exits",
        "exported",
        "hazards",
        "held",
        "hi",
        "is_used",
        "lo",
        "made_for",
        "maker",
        "name",
        "nbytes",
        "owner",
        "site",
    )

    def __init__(
        self,
        lo: int,
        hi: int,
        name: str | None,
        site: Site,
        align: int = 1,
        *,
        buffer: Layout | None = None,
        made_for: tuple[Layout, ...] = (),
        hazards: Hazards[Any] | None = None,
    ) -> None:
        self.lo = lo
        self.hi = hi
        self.nbytes = hi - lo
        self.name = name
        self.site = site
        self.align = align
        self.buffer = buffer  # A buffer's shape and dtype. It is None for a host array's entry.
        self.made_for = made_for  # The operands that the entry was made to hold.
        self.hazards = Hazards() if hazards is None else hazards
        self.block: Block | None = None  # It is None until the entry's maker is submitted.
        self.address = 0  # Where `lo` is on the device.
        self.count = 0  # It is above 0 while the entry is in the table.
        self.owner: object = None  # It keeps the host memory alive, or watches for its end.
        self.maker: Maker | None = None  # It is kept until it succeeds, so a failed one stays.
        self.is_used = False  # Whether any directive has used the entry since it was made.
        self.exported = False  # Whether another library has been given its address.
        self.held: tuple[Layout, ...] = ()  # The parts that open `resident` regions hold.
        self.exits: tuple[Exit, ...] = ()  # What those regions will copy out, outermost first.

    @property
    def named(self) -> bool:
        """Whether it is a buffer that its name finds."""
        return self.buffer is not None and self.name is not None

    @property
    def failed(self) -> bool:
        """Whether the operation that made it is known to have failed."""
        return self.maker is not None and self.maker.failure is not None

    def holds(self, layout: Layout) -> bool:
        """Whether all of `layout` lies inside it."""
        return self.lo <= layout.lo and layout.hi <= self.hi

    def place(self, block: Block) -> None:
        """Gives it its memory."""
        self.block, self.address = block, round_up(block.address, self.align)

    def vacate(self) -> Block | None:
        """Takes its memory away, and gives that to the caller."""
        block, self.block = self.block, None
        return block

    def set_maker(self, maker: Maker | None) -> None:
        """Notes the operation that allocates it, or None once that has succeeded."""
        self.maker = maker

    def set_owner(self, owner: object) -> None:
        """Keeps the host memory alive through `owner`, or with None lets go of it."""
        self.owner = owner


def note_uses(entries: Iterable[Entry]) -> list[tuple[Entry, Any]]:
    """Notes that a directive needs their contents. Gives each maker that has yet to succeed."""
    makers = []
    for entry in entries:
        entry.is_used = True
        if entry.maker is not None:
            makers.append((entry, entry.maker))
    return makers


class Heirs:
    """The arrays that bodies have assigned in place of ones that a region found in an object.

    Each is new on the host, and has its values only on the device until the region ends. One that
    has been replaced in turn is garbage, and its entry goes with it.
    """

    def __init__(self) -> None:
        self.open = True
        self.owners: dict[int, object] = {}  # The objects that the region found, by id.
        self.arrays: weakref.WeakValueDictionary[Entry, Array] = weakref.WeakValueDictionary()

    def add(self, entry: Entry, array: Array) -> None:
        """Makes the region hold an entry that is about to join the table."""
        layout = layout_of(array)
        entry.made_for = entry.held = (layout,)
        entry.exits = (Exit(layout, self),)
        self.arrays[entry] = array

    def close(self) -> None:
        """Lets no more arrays join, because the region is ending."""
        self.open = False


class Exit(NamedTuple):
    """Elements that a region copies out when it ends."""

    layout: Layout
    heirs: Heirs | None  # It is None for an array that was given to the region by itself.


class _OwnerReference(weakref.ref[Any]):
    """A weak reference to an entry's owner. Unlike a closure, it adds no objects to collect."""

    __slots__ = ("entry",)
    entry: Entry


class PresentTable:
    """Entries are found by host address or by name, and never overlap."""

    def __init__(self) -> None:
        self.nbytes = 0
        self.entries: dict[Entry, None] = {}
        self.names: dict[str, Entry] = {}
        self.dead: deque[_OwnerReference] = (
            deque()
        )  # Weak references fill it, on any thread at any time.
        self._note_death = self.dead.append  # A callback in Python could swallow Ctrl-C.
        self._by_address: SortedDict[int, Entry] = SortedDict()

    def overlapping(self, lo: int, hi: int) -> Entry | None:
        """The last entry that has bytes in [lo, hi)."""
        return next(self.each_in(lo, hi), None) if self._by_address else None

    def each_in(self, lo: int, hi: int) -> Iterator[Entry]:
        """The entries that have bytes in [lo, hi), last first."""
        for start in self._by_address.irange(maximum=hi - 1, reverse=True):
            if self._by_address[start].hi <= lo:
                return
            yield self._by_address[start]

    def largest(self, count: int) -> list[tuple[int, str | None, Site]]:
        """The size, name and site of each of the largest entries."""
        entries = heapq.nlargest(count, self.entries, key=lambda entry: entry.nbytes)
        return [(entry.nbytes, entry.name, entry.site) for entry in entries]

    def add(self, entry: Entry, count: int = 0) -> None:
        """Inserts an entry. If its count is 0, `recount` must follow."""
        generation.advance()
        entry.count = count
        self.entries[entry] = None
        self.nbytes += entry.nbytes
        if entry.buffer is None:
            self._by_address[entry.lo] = entry
        elif entry.name is not None:
            self.names[entry.name] = entry

    def remove(self, entry: Entry) -> None:
        """Takes an entry out, whatever its count. Its memory is the caller's to release."""
        generation.advance()
        entry.count = 0
        del self.entries[entry]
        self.nbytes -= entry.nbytes
        if entry.buffer is None:
            del self._by_address[entry.lo]
        elif entry.name is not None:
            del self.names[entry.name]

    def recount(self, changes: Iterable[tuple[Entry, int]]) -> list[Entry]:
        """Applies changes of count, and gives the entries that they removed."""
        freed = []
        for entry, change in changes:
            entry.count += change
            if entry.count <= 0:
                self.remove(entry)
                freed.append(entry)
        return freed

    def has_room_for(self, entry: Entry) -> bool:
        """Whether a removed entry could go back."""
        if entry.buffer is None:
            return self.overlapping(entry.lo, entry.hi) is None
        return entry.name not in self.names

    def watch(self, entry: Entry, owner: Any) -> None:
        """Lists the entry as dead once `owner` is garbage."""
        entry.owner = watch = _OwnerReference(owner, self._note_death)
        watch.entry = entry

    def condemn(self, entry: Entry) -> None:
        """Lists a watched entry as dead, although its owner still lives."""
        assert isinstance(entry.owner, _OwnerReference)
        self.dead.append(entry.owner)

    def mark_exported(self, entry: Entry) -> None:
        """Notes that another library has the entry's address, and may queue work on it."""
        if not entry.exported:
            generation.advance()
            entry.exported = True

    def hold(self, parts: list[tuple[Entry, Layout]], exits: list[tuple[Entry, Exit]]) -> None:
        """Notes what a region that is starting holds, and what it will copy out."""
        generation.advance()
        for entry, mine in exits:
            entry.exits = (*entry.exits, mine)
        for entry, layout in parts:
            entry.held = (*entry.held, layout)

    def let_go(self, parts: list[tuple[Entry, Layout]], exits: list[tuple[Entry, Exit]]) -> None:
        """Undoes `hold`, when the region ends."""
        generation.advance()
        for entry, mine in exits:
            entry.exits = tuple(each for each in entry.exits if each is not mine)
        for entry, layout in parts:
            others = tuple(held for held in entry.held if held is not layout)
            entry.held = others + (layout,) * (len(entry.held) - len(others) - 1)

    def let_go_of_heirs(self, heirs: Heirs) -> list[Array]:
        """Undoes `Heirs.add` for each array, and gives those that are still present."""
        generation.advance()
        joined = [*heirs.arrays.items()]
        for entry, _ in joined:
            entry.held, entry.exits = entry.held[1:], entry.exits[1:]
        return [array for entry, array in joined if entry in self.entries]
