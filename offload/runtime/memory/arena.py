"""Blocks carved from slabs: best fit, with neighbours merged. A plain structure with no lock.

Device, pinned and managed memory each have one. Small and large blocks never share a slab, so a
small block that lives long cannot pin a large slab. A block is given back only once nothing can
touch it, which for device memory means behind its users' fences; so any stream may take any block.

Each step leaves the structure whole, so Ctrl-C between two can lose a block but never share one.
"""

import weakref
from bisect import bisect_left, insort
from collections import deque

from offload.backends.protocol import Reservation
from offload.layout import round_up

UNIT = 512
_LARGE = 2 << 20  # A block of this size or more gets a slab of its own size.
_LARGEST_SHARED_SLAB = 32 << 20


class Block:
    """Part of a slab. `before` and `after` are its neighbours there."""

    __slots__ = ("address", "after", "before", "free", "large", "pins", "size", "slab")

    def __init__(self, slab: Reservation, address: int, size: int, large: bool) -> None:
        self.slab = slab
        self.address = address
        self.size = size
        self.large = large
        self.free = False
        self.before: Block | None = None
        self.after: Block | None = None
        # These refer to the anchors of the live arrays over this block.
        self.pins: dict[int, weakref.ref[Anchor]] | None = None


class Anchor:
    """The owner of one array over a block. Every view of that array keeps it alive."""

    __slots__ = ("__weakref__", "_slab")

    def __init__(self, block: Block | None) -> None:
        self._slab = block and block.slab.owner


class Arena:
    """The slabs of one kind of memory."""

    def __init__(self, page: int) -> None:
        self.reserved = 0
        self.in_use = 0
        self.slabs_added = 0
        self._page = page
        self._next_shared_slab = _LARGE
        # The first list has the free blocks of shared slabs, and the second has those of large
        # slabs. Both are sorted by size and address.
        self._free: tuple[list[tuple[int, int, Block]], ...] = ([], [])
        # These blocks have been given back, but an array still refers to them.
        self._withheld: set[Block] = set()
        # The callbacks of weak references add blocks here, on any thread.
        self._unpinned: deque[Block] = deque()

    def take(self, nbytes: int) -> Block | None:
        """The smallest free block that fits, cut to size."""
        if self._unpinned:
            self._reclaim()
        size = round_up(nbytes, UNIT)
        free = self._free[size >= _LARGE]
        index = bisect_left(free, (size,))
        if index == len(free):
            return None
        block = free[index][2]
        block.free = False
        del free[index]
        return self._cut(block, size)

    def pin(self, block: Block, anchor: Anchor) -> None:
        """Keeps a block from being taken again for as long as `anchor` lives."""
        pins, key, unpinned = block.pins or {}, id(anchor), self._unpinned

        def unpin(_: object) -> None:
            pins.pop(key, None)
            if block in self._withheld:
                unpinned.append(block)

        pins[key], block.pins = weakref.ref(anchor, unpin), pins

    def give(self, block: Block) -> None:
        """Takes back a block that no work uses any longer."""
        if block.pins:
            self._withheld.add(block)
            if block.pins:  # The last array may have gone meanwhile, on another thread.
                return
            self._withheld.remove(block)
        self.in_use -= block.size
        if block.after and block.after.free:
            self._unlist(block.after)
            _join(block, block.after)
        if block.before and block.before.free:
            block = block.before
            self._unlist(block)
            assert block.after
            _join(block, block.after)
        self._list(block)

    def slab_size(self, nbytes: int, room: int | None = None) -> int:
        """How much to reserve after a miss; less than usual if there is only `room` left."""
        size = round_up(nbytes, UNIT)
        usual = round_up(size, self._page) if size >= _LARGE else self._next_shared_slab
        return usual if room is None else max(size, min(usual, room // UNIT * UNIT))

    def add(self, slab: Reservation, slab_size: int, nbytes: int) -> Block:
        """Adds a slab, and gives its first `nbytes`."""
        size = round_up(nbytes, UNIT)
        self.reserved += slab_size
        self.slabs_added += 1
        if size < _LARGE:
            self._next_shared_slab = min(2 * self._next_shared_slab, _LARGEST_SHARED_SLAB)
        return self._cut(Block(slab, slab.address, slab_size, size >= _LARGE), size)

    def trim(self) -> list[Reservation]:
        """Removes the slabs that are wholly free. Dropping them calls the driver."""
        self._reclaim()
        whole = [b for free in self._free for _, _, b in free if not b.before and not b.after]
        for block in whole:
            self._unlist(block)
            self.reserved -= block.size
        return [block.slab for block in whole]

    def largest_free(self) -> int:
        """The size of the largest free block."""
        return max((free[-1][0] for free in self._free if free), default=0)

    def _reclaim(self) -> None:
        while self._unpinned:
            block = self._unpinned.popleft()
            if block in self._withheld:
                self._withheld.remove(block)
                self.give(block)

    def _cut(self, block: Block, size: int) -> Block:
        if block.size > size:
            rest = Block(block.slab, block.address + size, block.size - size, block.large)
            rest.before, rest.after = block, block.after
            if block.after:
                block.after.before = rest
            block.after, block.size = rest, size
            self._list(rest)
        self.in_use += size
        return block

    def _list(self, block: Block) -> None:
        block.free = True
        insort(self._free[block.large], (block.size, block.address, block))

    def _unlist(self, block: Block) -> None:
        free = self._free[block.large]
        del free[bisect_left(free, (block.size, block.address))]
        block.free = False


def _join(first: Block, second: Block) -> None:
    first.size += second.size
    first.after = second.after
    if second.after:
        second.after.before = first
    second.before = second.after = None
