"""How a pipeline cuts its rows, and how much device memory its pieces need."""

from collections.abc import Sequence
from typing import NamedTuple

from offload.layout import Layout, round_up
from offload.runtime.mapping.device import Device
from offload.runtime.mapping.transfer_plan import SplitOperand, TransferPlan
from offload.runtime.memory.arena import UNIT

_SLOTS = 4
_LARGEST_PIECE = 96 << 20  # all split operands together: a few milliseconds on the link
_SMALLEST_USEFUL_PIECE = 6 << 20
_SHARE_OF_MEMORY = 16  # a piece's; the ring takes 4 of these, and the rest is for temporaries


class Pieces(NamedTuple):
    """How the rows are cut."""

    total: int
    rows: int  # of one piece, without its halo
    halo: int
    slots: int
    streams: Sequence[SplitOperand]

    @property
    def count(self) -> int:  # type: ignore[override]
        """No rows still make one piece."""
        return max(1, -(-self.total // self.rows))

    def stream_bytes(self, stream: SplitOperand) -> int:
        """What one operand needs of a slot."""
        return round_up(min(self.total, self.rows + 2 * self.halo) * _row_bytes(stream.host), UNIT)

    @property
    def slot_bytes(self) -> int:
        """What all of them need."""
        return sum(map(self.stream_bytes, self.streams))


def choose_pieces(
    devices: list[Device],
    plans: list[TransferPlan],
    split: list[Layout],
    total: int,
    halo: int,
) -> Pieces:
    """Large enough to hide the cost of a piece, small enough to overlap and to fit."""
    row = max(1, sum(map(_row_bytes, split)))
    nbytes = min(_LARGEST_PIECE, max(_SMALLEST_USEFUL_PIECE, total * row // 32))
    rows = min(nbytes // row, -(-total // (_SLOTS * len(devices))))
    with devices[0].memory.lock:
        free = [
            limit - device.table.nbytes - plan.new_bytes - device.memory.in_temporaries()
            for device, plan in zip(devices, plans, strict=True)
            if (limit := device.memory.limit) is not None
        ]
    if free:
        rows = min(rows, min(free) // _SHARE_OF_MEMORY // row - 2 * halo)
    pieces = Pieces(total, max(1, halo, rows), halo, _SLOTS, plans[0].streams)
    if free and pieces.slots * pieces.slot_bytes > min(free) // 2:
        pieces = pieces._replace(slots=2)
    return pieces


def _row_bytes(layout: Layout) -> int:
    return layout.size // layout.shape[0] * layout.dtype.itemsize if layout.size else 0
