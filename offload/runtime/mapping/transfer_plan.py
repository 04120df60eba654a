"""A plan: everything a directive will do to one device, as offsets and ranges."""

from collections.abc import Sequence
from sys import getrefcount
from typing import Any, NamedTuple

import numpy as np

from offload.backends.protocol import Backend, Copy, HostMemory
from offload.layout import Layout, contiguous, layout_of, round_up
from offload.runtime.generation import generation
from offload.runtime.mapping.hazards import Hazards
from offload.runtime.mapping.present_table import Entry
from offload.runtime.memory.arena import Anchor, Block

UPLOAD, BODY, DOWNLOAD = range(3)

# Fresh memory is filled with this pattern. It is a NaN at half, single and double precision, and an
# unlikely integer.
POISON = np.array(0xFFF9FEA7, np.uint32)


class Place(NamedTuple):
    """Device memory, addressed from the start of an entry or else of the call's own block."""

    entry: Entry | None
    layout: Layout


class Move(NamedTuple):
    """A copy whose device address is not known yet."""

    host: Layout
    place: Place
    memory: HostMemory


class Access(NamedTuple):
    """Bytes, on the host or in an entry, that one phase of the directive touches."""

    hazards: Hazards[Any]
    lo: int
    hi: int
    write: bool
    phase: int


class SplitOperand(NamedTuple):
    """Split operands that move piece by piece. They are one and the same view."""

    operands: tuple[int, ...]
    host: Layout
    memory: HostMemory
    uploads: bool
    downloads: bool


class Bound:
    """A plan with its addresses filled in. An operand that moves in pieces has no view."""

    def __init__(
        self,
        base: int,
        views: list[Any],
        uploads: tuple[Copy, ...],
        downloads: tuple[Copy, ...],
        anchors: Sequence[Anchor] = (),
    ) -> None:
        self.base: int | None = base  # It becomes None once a body has spoiled a view.
        self.views = views
        self.anchors = anchors  # There is one for each view.
        self.uploads = uploads
        self.downloads = downloads
        self.replay_key: str | None = None
        self._shapes = [(view, view.shape) for view in views if view is not None]
        self._writeable = [v for v in views if isinstance(v, np.ndarray) and v.flags.writeable]
        self._references = self._count_references()

    def check_views(self) -> None:
        """Retires this object if a body has reshaped a view in place, or made it read-only."""
        for view, shape in self._shapes:
            if view.shape != shape:
                self._spoil()
        for view in self._writeable:
            if not view.flags.writeable:
                self._spoil()

    def escaped(self) -> list[int]:
        """The operands whose views something other than this object still refers to."""
        counts = self._count_references()
        if counts == self._references:
            return []
        return [index for index, count in enumerate(counts) if count != self._references[index]]

    def _spoil(self) -> None:
        self.base = None
        generation.advance()

    def _count_references(self) -> list[int]:
        """Counts the references to each view.

        Views that a body makes of a view are counted too: NumPy's hold its `base`, and CuPy's hold
        its memory.
        """
        return [
            0
            if view is None
            else getrefcount(view) + (view.base is not None and getrefcount(view.base))
            if isinstance(view, np.ndarray)
            else getrefcount(view) + getrefcount(view.data) + getrefcount(view.data.mem)
            for view in self.views
        ]


class TransferPlan:
    """Everything that a directive will do to one device.

    A plan holds no array, and does not change once it is made, so equal directives can share it.
    """

    def __init__(self, counts: Sequence[tuple[Entry, int]] = ()) -> None:
        self.generation = generation.number
        self.places: list[Place] = []  # What the body gets for each operand.
        self.parts: list[Place] = []  # The part of each place that is copied.
        self.uploads: list[Move] = []
        self.downloads: list[Move] = []
        self.streams: list[SplitOperand] = []
        self.fresh: list[Place] = []  # New memory that no upload fills.
        # Each new entry comes with the index of the operand whose array owns it.
        self.made: list[tuple[Entry, int]] = []
        # The directive allocates these entries again, because their maker failed.
        self.revived: list[Entry] = []
        self.used: list[Entry] = []  # The directive needs the contents of these entries.
        self.holds: list[tuple[Entry, Layout]] = []  # What a `resident` region would hold.
        self.counts = counts  # The change to each entry's count.
        self.accesses: list[Access] = []
        self.block_size = 0  # The size of the call's own block, for its temporary operands.
        self.block_align = 1
        self.temporary_bytes = 0  # The size of those operands, without padding.
        self.new_bytes = 0  # The temporary operands and the new entries together.
        self.sent = 0
        self.received = 0
        self.foreign = False  # Whether it touches memory that the caller's own streams may use.
        self._bound: Bound | None = None

    def bind(
        self, backend: Backend, block: Block | None, base: int, views: bool, poison: bool
    ) -> Bound:
        """Fills in addresses. A loop gets the same block each time, so the last result is kept."""
        bound = self._bound
        if bound is not None and bound.base == base:
            return bound
        uploads = [Copy(m.host, locate(m.place, base), m.memory) for m in self.uploads]
        if poison:
            uploads[:0] = [poisoning(locate(place, base)) for place in self.fresh]
        streamed = {index for stream in self.streams for index in stream.operands}
        places = self.places if views else ()
        anchors = [Anchor(block if place.entry is None else place.entry.block) for place in places]
        self._bound = bound = Bound(
            base,
            [
                None if index in streamed else backend.view(locate(place, base), anchors[index])
                for index, place in enumerate(places)
            ],
            tuple(uploads),
            tuple([Copy(m.host, locate(m.place, base), m.memory) for m in self.downloads]),
            anchors,
        )
        return bound


def locate(place: Place, base: int) -> Layout:
    """A place at its device address."""
    return place.layout.moved(base if place.entry is None else place.entry.address)


def poisoning(device: Layout) -> Copy:
    """The copy that poisons a span of device memory. Blocks are padded, so it may round up."""
    words = contiguous(device.lo, (round_up(device.hi - device.lo, 4) // 4,), POISON.dtype)
    return Copy(Layout(layout_of(POISON).address, words.shape, (0,), POISON.dtype), words)
