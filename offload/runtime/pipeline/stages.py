"""The pieces of a pipeline: how large they are, and the three steps of each."""

import threading
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from offload.backends.protocol import Copy, Fences
from offload.errors import ClauseError
from offload.layout import Layout, round_up
from offload.runtime.call.invocation import Call
from offload.runtime.call.namespaces import NAMESPACE
from offload.runtime.call.results import Results, settle
from offload.runtime.context import Piece, running
from offload.runtime.mapping.transfer_plan import SplitOperand, TransferPlan, poisoning
from offload.runtime.memory.arena import UNIT
from offload.runtime.scheduling.operation import Operation

if TYPE_CHECKING:
    from offload.observers.halves import Halves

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
    operations: list[Operation],
    plans: list[TransferPlan],
    split: list[Layout],
    total: int,
    halo: int,
) -> Pieces:
    """Large enough to hide the cost of a piece, small enough to overlap and to fit.

    Sets each operation's workspace.
    """
    row = max(1, sum(map(_row_bytes, split)))
    nbytes = min(_LARGEST_PIECE, max(_SMALLEST_USEFUL_PIECE, total * row // 32))
    rows = min(nbytes // row, -(-total // (_SLOTS * len(operations))))
    with operations[0].device.memory.lock:
        free = [
            limit - op.device.table.nbytes - plan.new_bytes - op.device.memory.in_temporaries()
            for op, plan in zip(operations, plans, strict=True)
            if (limit := op.device.memory.limit) is not None
        ]
    if free:
        rows = min(rows, min(free) // _SHARE_OF_MEMORY // row - 2 * halo)
    pieces = Pieces(total, max(1, halo, rows), halo, _SLOTS, plans[0].streams)
    if free and pieces.slots * pieces.slot_bytes > min(free) // 2:
        pieces = pieces._replace(slots=2)
    for operation in operations:
        operation.workspace = pieces.slots * pieces.slot_bytes
    return pieces


def _row_bytes(layout: Layout) -> int:
    return layout.size // layout.shape[0] * layout.dtype.itemsize if layout.size else 0


class Stage:
    """One device's share of a pipeline."""

    def __init__(
        self, operation: Operation, after: Fences, call: Call, pieces: Pieces, checks: bool
    ) -> None:
        self.checks = checks
        self.operation = operation
        self.after = after
        self.call = call
        self.pieces = pieces
        self.label = operation.label or ("pipeline", threading.get_ident())
        self.halos: dict[Any, Any] = {}  # of resident operands: the last piece's old rows

    def step(self, index: int, slot: int, main: Operation) -> "PieceRun":
        """Piece `index`, in a slot of this device's workspace."""
        self.after = tuple(fence for fence in self.after if not fence.done())
        operation, pieces = self.operation, self.pieces
        address = operation.base + round_up(operation.plan.block_size, UNIT)
        return PieceRun(self, main, index, address + slot * pieces.slot_bytes)


class PieceRun:
    """One piece."""

    results: Results | None = None
    uploaded: Fences = ()
    fences: Fences = ()
    halves: "Halves | None" = None  # in checking mode
    queued = False
    returned = False

    def __init__(self, stage: Stage, main: Operation, index: int, address: int) -> None:
        pieces = stage.pieces
        self.own = range(index * pieces.rows, min(pieces.total, (index + 1) * pieces.rows))
        self._rows = Piece(
            max(0, self.own.start - pieces.halo), min(pieces.total, self.own.stop + pieces.halo)
        )
        self._inner = self.own.start - self._rows.start, self.own.stop - self._rows.start
        self._stage = stage
        self._main = main
        self._operation = stage.operation
        self._backend = stage.operation.device.start()
        self._queue = stage.operation.device.watched(
            stage.operation, self._backend.queue(stage.label)
        )
        self._copies: list[tuple[SplitOperand, Layout, Layout]] = []
        for stream in pieces.streams:
            host = stream.host.rows(*self._rows)
            self._copies.append((stream, host, host.packed(address)))
            address += pieces.stream_bytes(stream)

    def upload(self, after: Fences) -> None:
        """Queues the uploads, behind the slot's last user."""
        self.uploaded = self.fences = self._queue.upload(self._stage.after + after, self._uploads)

    def compute(self, may_return: bool) -> None:
        """Queues the body."""
        operation = self._operation
        work = partial(self._guarded, may_return)
        scratch, launches = operation.temporaries().scratch, self._stage.call.launches
        self.fences = self._queue.run(self.fences, work, scratch, launches)

    def download(self, after: Fences) -> None:
        """Queues the downloads of its own rows and its result."""
        self.fences = self._queue.download(self.fences + after, self._downloads)
        self.queued = True

    def is_done(self) -> bool:
        """Whether everything has arrived."""
        return self.queued and all(fence.done() for fence in self.fences)

    def settle(self) -> Fences:
        """Fences for all that it has started."""
        return self.fences if self.queued else self.fences + self._queue.mark()

    def _uploads(self) -> list[Copy]:
        if self._main.doomed():
            return []
        copies = [Copy(host, device, s.memory) for s, host, device in self._copies if s.uploads]
        self._operation.sent += sum(copy.device.nbytes for copy in copies)
        if self._operation.device.poisons:
            copies += [poisoning(device) for s, _, device in self._copies if not s.uploads]
        return copies

    def _downloads(self) -> list[Copy]:
        if self._main.doomed():
            return []
        copies = [
            Copy(host.rows(*self._inner), device.rows(*self._inner), stream.memory)
            for stream, host, device in self._copies
            if stream.downloads
        ]
        copies += self.results.fetches if self.results else ()
        self._operation.received += sum(copy.device.nbytes for copy in copies)
        return copies + self.halves.fetches if self.halves else copies

    def _guarded(self, may_return: bool) -> None:
        """However many devices fail, the call has one failure."""
        operation, main = self._operation, self._main
        try:
            operation.guard(self._body, may_return)
        finally:
            if operation.failure is not None:
                operation.failure = main.failure = main.failure or operation.failure

    def _body(self, may_return: bool) -> None:
        operation, call = self._operation, self._stage.call
        views = list(operation.bound.views)
        streamed = set()
        for stream, _, device in self._copies:
            view = self._backend.view(device, operation.block and operation.block.slab.owner)
            for index in stream.operands:
                views[index] = view
                streamed.add(index)
        copied = self._cut_resident(views, streamed)
        if self._stage.checks:
            from offload.observers.halves import Halves  # only checking mode pays for the import

            self.halves = Halves(call, operation, self._rows, self.own, self._stage.pieces.halo)
            self.halves.run(views)
        running.piece = self._rows
        try:
            outcome = call.invoke(operation, views)
        finally:
            running.piece = None
        if self.halves is not None:
            self.halves.keep(views)
        for whole, part in copied:
            whole[self.own.start : self.own.stop] = part[slice(*self._inner)]
        if outcome is None:
            return
        if not all(change.shared or change.kind is NAMESPACE for change in outcome.changes):
            outcome.release()
            raise ClauseError(
                "a body with split= runs once for each piece, so it cannot assign attributes or "
                "items of its arguments. Return partial results to reduce= instead."
            )
        if outcome.value is not None and not may_return:
            outcome.release()
            raise ClauseError(
                "a body with split= returned a value for one piece. Say how to combine them, as "
                "in reduce=np.add, or write the result to an out operand."
            )
        if outcome.stand_ins is not None:  # the next piece has to see the globals that it assigned
            copied_globals = [change for change in outcome.changes if not change.shared]
            settle(copied_globals, outcome.stand_ins, self._backend.array_type)
        shared = [change for change in outcome.changes if change.shared]
        self.results = Results(outcome._replace(changes=shared), fetch=True)
        self.returned = outcome.value is not None

    def _cut_resident(self, views: list[Any], streamed: set[int]) -> list[tuple[Any, Any]]:
        """Split operands that are whole on the device are sliced. With a halo, written ones are
        copied: the body may write its halo, and the rows before it have new values already."""
        stage, halo = self._stage, self._stage.pieces.halo
        rules = [
            (i, rule) for i, (rule, _, _) in enumerate(stage.call.operands) if i not in streamed
        ]
        wholes = {index: views[index] for index, rule in rules if rule.split}
        places = self._operation.plan.places
        keys = {
            i: (places[i].entry, places[i].layout.address, places[i].layout.strides) for i in wholes
        }
        copied: dict[Any, tuple[Any, Any]] = {}
        for index, rule in rules:
            written = rule.split and rule.direction != "in" and places[index].layout.writeable
            if halo and written and wholes[index].size and keys[index] not in copied:
                part = wholes[index][slice(*self._rows)].copy()
                if self._inner[0]:
                    part[: self._inner[0]] = stage.halos[keys[index]]
                stage.halos[keys[index]] = part[
                    max(0, self._inner[1] - halo) : self._inner[1]
                ].copy()
                copied[keys[index]] = wholes[index], part
        for index, whole in wholes.items():
            views[index] = (
                copied[keys[index]][1] if keys[index] in copied else whole[slice(*self._rows)]
            )
        return list(copied.values())
