"""The table of present data for one device. A plain structure with no lock."""

import weakref
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from sortedcontainers import SortedDict

from offload.layout import Layout
from offload.runtime.mapping.hazards import Hazards
from offload.runtime.memory.arena import Block
from offload.runtime.sites import Site

if TYPE_CHECKING:
    from offload.runtime.mapping.exits import Exit
    from offload.runtime.mapping.transfer_plan import TransferPlan
    from offload.runtime.scheduling.operation import Operation, Step

_CACHED_PLANS = 1024


class Entry:
    """Device memory that mirrors the host bytes [lo, hi), or a buffer, whose `lo` is 0."""

    buffer: Layout | None = None  # a buffer's shape and dtype
    named = False  # whether `name` finds it
    owner: object = None  # keeps the host memory alive, or watches for its end
    block: Block | None = None  # None until the operation that made the entry is submitted
    address = 0  # where `lo` is on the device
    made_for: tuple[Layout, ...] = ()  # the operands that it was made to hold
    held: tuple[Layout, ...] = ()  # by open `resident` regions
    exits: "tuple[Exit, ...]" = ()  # what those regions will copy out, outermost first
    exported = False  # another library has been given its address

    def __init__(self, lo: int, hi: int, name: str | None, site: Site, align: int = 1) -> None:
        self.lo = lo
        self.hi = hi
        self.nbytes = hi - lo
        self.name = name
        self.site = site
        self.align = align
        self.is_used = False  # by any directive since the one that made it
        self.count = 0  # above 0 while the entry is in the table
        self.maker: Operation | None = None  # until it succeeds; if it failed, the entry is marked
        self.hazards: Hazards[Step] = Hazards()

    def holds(self, layout: Layout) -> bool:
        """Whether all of `layout` lies inside it."""
        return self.lo <= layout.lo and layout.hi <= self.hi

    @property
    def failed(self) -> bool:
        """Whether the operation that made it is known to have failed."""
        return self.maker is not None and self.maker.failure is not None


class PresentTable:
    """Entries never overlap. Also caches plans, which hold for as long as nothing here changes."""

    def __init__(self) -> None:
        self.nbytes = 0
        self.entries: dict[Entry, None] = {}
        self.names: dict[str, Entry] = {}
        self.plans: dict[Hashable, TransferPlan] = {}
        self.dead: deque[Entry] = deque()  # filled by weak references, on any thread at any time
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

    def add(self, entry: Entry) -> None:
        """Inserts an entry. The caller sets its count."""
        self.entries[entry] = None
        self.nbytes += entry.nbytes
        if entry.buffer is None:
            self._by_address[entry.lo] = entry
        elif entry.named:
            self.names[str(entry.name)] = entry
        self.plans.clear()

    def remove(self, entry: Entry) -> None:
        """Takes an entry out, whatever its count. Its memory is the caller's to release."""
        entry.count = 0
        del self.entries[entry]
        self.nbytes -= entry.nbytes
        if entry.buffer is None:
            del self._by_address[entry.lo]
        elif entry.named:
            del self.names[str(entry.name)]
        self.plans.clear()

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
        return not entry.named or entry.name not in self.names

    def watch(self, entry: Entry, owner: Any) -> None:
        """Lists the entry as dead once `owner` is garbage."""
        dead = self.dead
        entry.owner = weakref.ref(owner, lambda _: dead.append(entry))

    def remember(self, key: Hashable, plan: "TransferPlan") -> None:
        """Caches a plan until the table next changes."""
        if len(self.plans) >= _CACHED_PLANS:
            self.plans.clear()
        self.plans[key] = plan
