"""One device's share of a pipeline, and the three steps of each piece on it."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from offload.backends.protocol import Copy, Fences
from offload.errors import ClauseError
from offload.layout import Array, Layout, layout_of, native, round_up
from offload.runtime.call.invocation import Call
from offload.runtime.call.namespaces import NAMESPACE
from offload.runtime.call.results import Results, settle
from offload.runtime.context import Piece, running
from offload.runtime.mapping.transfer_plan import SplitOperand, poisoning
from offload.runtime.memory.arena import UNIT
from offload.runtime.pipeline.pieces import Pieces
from offload.runtime.scheduling.operation import Operation


class SecondCut(Protocol):
    """Checking mode's test of one piece, which it runs again in two halves."""

    fetches: list[Copy]

    def run(self, views: Sequence[Any]) -> None:
        """Called before the piece's own body."""

    def keep(self, views: Sequence[Any]) -> None:
        """Called after the piece's own body."""

    def compare(self, value: Any, reduce: Callable[[Any, Any], Any] | None) -> None:
        """Called once `fetches` have arrived. It raises if the halves gave other results."""


def room_for_old_rows(pieces: Pieces) -> dict[SplitOperand, Array]:
    """Host memory for the last `halo` rows before a piece, as they were before the call.

    When pieces run one at a time, the host's array has new values in those rows by the time the
    piece goes up. So each piece brings their old values down before its body runs.
    """
    rows = min(pieces.halo, pieces.total)
    return {
        each: np.empty((rows, *each.host.shape[1:]), native(each.host.dtype))
        for each in pieces.streams
        if each.uploads and each.downloads and rows
    }


class Stage:
    """One device's share of a pipeline."""

    def __init__(self, operation: Operation, after: Fences, call: Call, pieces: Pieces) -> None:
        observers = call.runtime.scheduler.observers
        self.second_cut = next((each.second_cut for each in observers if each.second_cut), None)
        self.operation = operation
        self.after = after
        self.call = call
        self.pieces = pieces
        self.label = operation.label or ("pipeline", threading.get_ident())
        self.halos: dict[Any, Any] = {}  # The old rows of resident operands, from the last piece.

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
    halves: SecondCut | None = None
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
        self._unwatched = self._backend.queue(stage.label)
        self._queue = stage.call.runtime.scheduler.watched(stage.operation, self._unwatched)
        self._copies: list[tuple[SplitOperand, Layout, Layout]] = []
        for stream in pieces.streams:
            host = stream.host.rows(*self._rows)
            self._copies.append((stream, host, host.packed(address)))
            address += pieces.stream_bytes(stream)

    def upload(self, after: Fences, old_rows: Mapping[SplitOperand, Array]) -> None:
        """Queues the uploads, behind the slot's last user."""
        uploads = partial(self._uploads, old_rows)
        self.uploaded = self.fences = self._queue.upload(self._stage.after + after, uploads)
        if old_rows and self.own.stop < self._stage.pieces.total:
            self.fences = self._unwatched.download(self.fences, partial(self._saves, old_rows))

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
        """The fences for all the work that this piece has started."""
        return self.fences if self.queued else self.fences + self._queue.mark()

    def _uploads(self, old_rows: Mapping[SplitOperand, Array]) -> list[Copy]:
        if self._main.doomed():
            return []
        copies, before, rows = [], self._inner[0], self._rows.stop - self._rows.start
        for each, host, device in self._copies:
            if each in old_rows and before:
                copies.append(
                    Copy(layout_of(old_rows[each]).rows(0, before), device.rows(0, before))
                )
                copies.append(Copy(host.rows(before, rows), device.rows(before, rows), each.memory))
            elif each.uploads:
                copies.append(Copy(host, device, each.memory))
        self._operation.count_copies(sum(copy.device.nbytes for copy in copies), 0)
        if self._operation.device.poisons:
            copies += [poisoning(device) for s, _, device in self._copies if not s.uploads]
        return copies

    def _saves(self, old_rows: Mapping[SplitOperand, Array]) -> list[Copy]:
        """The downloads that save the old values of the halo before the next piece's own rows."""
        stop = self._inner[1]
        count = min(self._stage.pieces.halo, stop)
        copies = [
            Copy(layout_of(old_rows[each]).rows(0, count), device.rows(stop - count, stop))
            for each, _, device in self._copies
            if each in old_rows and not self._main.doomed()
        ]
        self._operation.count_copies(0, sum(copy.device.nbytes for copy in copies))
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
        self._operation.count_copies(0, sum(copy.device.nbytes for copy in copies))
        return copies + self.halves.fetches if self.halves else copies

    def _guarded(self, may_return: bool) -> None:
        """Runs the body under its guard. However many devices fail, the call has one failure."""
        operation, main = self._operation, self._main
        try:
            self._stage.call.runtime.bodies.guard(operation, self._body, may_return)
        finally:
            if operation.failure is not None:
                main.inherit(operation.failure)
                operation.override_failure(main.failure)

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
        if (second_cut := self._stage.second_cut) is not None:
            self.halves = second_cut(call, operation, self._rows, self.own, self._stage.pieces.halo)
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
        # The next piece has to see the globals that this piece assigned.
        if outcome.stand_ins is not None:
            copied_globals = [change for change in outcome.changes if not change.shared]
            settle(copied_globals, outcome.stand_ins, self._backend.array_type)
        shared = [change for change in outcome.changes if change.shared]
        self.results = Results(outcome._replace(changes=shared), fetch=True)
        self.returned = outcome.value is not None

    def _cut_resident(self, views: list[Any], streamed: set[int]) -> list[tuple[Any, Any]]:
        """Cuts this piece's rows from the split operands that are whole on the device.

        With a halo, the rows of a written operand are copied, because the body may write to its
        halo, and the rows before the piece have new values already. Gives each such operand with
        its copy.
        """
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
