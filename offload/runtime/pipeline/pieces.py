"""How a pipeline cuts its rows, and how much device memory its pieces need."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import NamedTuple

from offload.layout import Layout, round_up
from offload.runtime.mapping.device import Device
from offload.runtime.mapping.transfer_plan import SplitOperand, TransferPlan
from offload.runtime.memory.arena import UNIT

_SLOTS = 4
_LARGEST_PIECE = 96 << 20  # It is for all split operands together, and takes a few milliseconds.
_SMALLEST_USEFUL_PIECE = 6 << 20
_SHARE_OF_MEMORY = 16  # A piece normally takes at most this fraction of the free memory.
_TEMPORARIES = 7  # We try to leave the body room for this many arrays of a piece's size.
_SURELY_FREE = 1 << 30  # With no limit set, a smaller need is not compared with the device's size.


class Pieces(NamedTuple):
    """How the rows are cut."""

    total: int
    rows: int  # The rows of one piece, without its halo.
    halo: int
    slots: int  # With only one, each piece ends before the next begins.
    streams: Sequence[SplitOperand]

    @property
    def count(self) -> int:  # type: ignore[override]
        """The number of pieces. An operand with no rows still makes one."""
        return max(1, -(-self.total // self.rows))

    def stream_bytes(self, stream: SplitOperand) -> int:
        """The bytes of a slot that one operand needs."""
        return round_up(min(self.total, self.rows + 2 * self.halo) * _row_bytes(stream.host), UNIT)

    @property
    def slot_bytes(self) -> int:
        """The size of a slot, which holds one piece of every split operand."""
        return sum(map(self.stream_bytes, self.streams))


def choose_pieces(
    devices: list[Device],
    plans: list[TransferPlan],
    split: list[Layout],
    total: int,
    halo: int,
    capacity: Callable[[Device], int],
) -> Pieces:
    """Pieces that are large enough to hide their cost, and small enough to overlap and to fit.

    Pieces overlap in time only if each has at least `halo` rows of its own, so that its rows are
    the halo of no piece but its two neighbours.
    """
    row = max(1, sum(map(_row_bytes, split)))
    nbytes = min(_LARGEST_PIECE, max(_SMALLEST_USEFUL_PIECE, total * row // 32))
    rows = min(nbytes // row, -(-total // (_SLOTS * len(devices))))
    is_large = (_SLOTS + _TEMPORARIES) * max(1, 3 * halo) * row > _SURELY_FREE
    free = _free_bytes(devices, plans, capacity if is_large else None)
    if free is not None:
        rows = min(rows, free // _SHARE_OF_MEMORY // row - 2 * halo)
    pieces = Pieces(total, max(1, halo, rows), halo, _SLOTS, plans[0].streams)
    if free is None:
        return pieces
    for slots in (_SLOTS, 2):
        if (slots + _TEMPORARIES) * _piece_bytes(pieces, row) <= free:
            return pieces._replace(slots=slots)
    return _one_at_a_time(pieces, row, free)


def _one_at_a_time(pieces: Pieces, row: int, free: int) -> Pieces:
    """The largest pieces that leave room for as many temporaries as pieces of one row would."""
    smallest = pieces._replace(rows=1, slots=1)
    copies = min(1 + _TEMPORARIES, max(1, free // _piece_bytes(smallest, row)))
    sizes = range(1, max(1, pieces.total) + 1)
    rows = bisect_right(
        sizes, free // copies, key=lambda n: _piece_bytes(smallest._replace(rows=n), row)
    )
    return smallest._replace(rows=max(1, rows))


def _piece_bytes(pieces: Pieces, row: int) -> int:
    """Unlike a slot, this counts the split operands that are on the device already."""
    return max(1, pieces.slot_bytes, min(pieces.total, pieces.rows + 2 * pieces.halo) * row)


def _free_bytes(
    devices: list[Device], plans: list[TransferPlan], capacity: Callable[[Device], int] | None
) -> int | None:
    """What is left for the pieces on the fullest device, or None if no limit is known."""
    limits = [each.memory.limit or (capacity(each) if capacity else None) for each in devices]
    with devices[0].memory.lock:
        free = [
            limit - device.table.nbytes - plan.new_bytes - device.memory.in_temporaries()
            for device, plan, limit in zip(devices, plans, limits, strict=True)
            if limit is not None
        ]
    return min(free, default=None)


def _row_bytes(layout: Layout) -> int:
    return layout.size // layout.shape[0] * layout.dtype.itemsize if layout.size else 0
