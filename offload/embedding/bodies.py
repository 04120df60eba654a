"""The bodies of a program's directives: a region on the CPU, one with kernels, and a transfer's."""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from offload.backends.protocol import Fences, Queue
from offload.embedding.binding import FRAME, Location
from offload.embedding.coprocessor import RegionQueue
from offload.embedding.frames import POINTER, DeviceFrame
from offload.embedding.interface import MEMORY
from offload.embedding.mirrors import MemoryMirror
from offload.runtime.mapping.present_table import Entry
from offload.runtime.mapping.transfer_plan import Move, TransferPlan
from offload.runtime.scheduling.operation import Operation


class MachineCode(NamedTuple):
    """A region's function, and the program's function that runs it on a pipeline's thread."""

    function: int
    run: Callable[[object, int, int], None]


class TransferBody:
    """Passes a directive's copies on to the mirrors that have their entries' contents."""

    def __init__(self, frame: DeviceFrame) -> None:
        self.frame = frame
        self.coprocessor = frame.binding.coprocessor
        self.plan: TransferPlan | None = None

    def enqueue(self, operation: Operation, queue: Queue, after: Fences) -> Fences:
        """Queues the body."""
        self.plan = operation.plan
        work = partial(self.coprocessor.runtime.bodies.guard, operation, self.run, operation)
        return queue.run(after, work, operation.temporaries().scratch, False)

    def finish(self) -> None:
        """A directive has no result."""

    def run(self, operation: Operation) -> None:
        """Does the body's work, between the uploads and the downloads."""
        self._pass_on(operation.plan.uploads, MemoryMirror.take_part)
        self._pass_on(operation.plan.downloads, MemoryMirror.give_part)

    def _pass_on(self, moves: Sequence[Move], copy: Callable[..., None]) -> None:
        for _, (entry, part), _ in moves:
            if entry is not None and (mirror := self.coprocessor.mirror_of(entry)).has_contents:
                copy(mirror, self.coprocessor.target, entry.address, part)


class RegionBase(TransferBody):
    """A body that has the directive's variables, and takes its turn in a queue of regions."""

    def __init__(self, frame: DeviceFrame, queue: RegionQueue) -> None:
        super().__init__(frame)
        self.queue = queue

    def run(self, operation: Operation) -> None:
        frame = self.frame
        frame.locate(operation.plan)
        self._pass_on(operation.plan.uploads, MemoryMirror.take_part)
        self.compute(operation, [entry for entry in dict.fromkeys(frame.entries) if entry])
        self._pass_on(operation.plan.downloads, MemoryMirror.give_part)
        if operation.request.signalled:
            self.queue.remove(operation)

    def compute(self, operation: Operation, entries: list[Entry]) -> None:
        """Enters the frame, runs the region if there is one, and leaves the frame."""
        self.frame.exchange()


class NativeRegion(RegionBase):
    """Runs a region's own machine code on the CPU, against the mirrors."""

    def __init__(
        self,
        frame: DeviceFrame,
        queue: RegionQueue,
        code: MachineCode | None,
        parameters: Sequence[Location],
    ) -> None:
        """With no `code`, it only sets variables that are inside its operands."""
        super().__init__(frame, queue)
        self._code, self._parameters = code, parameters

    def compute(self, operation: Operation, entries: list[Entry]) -> None:
        frame, coprocessor, target = self.frame, self.coprocessor, self.coprocessor.target
        is_checked = coprocessor.runtime.settings.check
        for entry in entries:
            coprocessor.mirror_of(entry).take_contents(target, entry.address)
        if frame.temporaries is not None and is_checked:
            frame.temporaries.take_contents(target, operation.base)
        elif frame.temporaries is not None:
            for move in _temporary(operation.plan.uploads):
                frame.temporaries.take_part(target, operation.base, move.place.layout)
        frame.enter()
        if self._code is not None:
            at = frame.bases[FRAME]
            for index, location in enumerate(self._parameters):
                POINTER.pack_into(MEMORY, at + 8 * index, frame.address(location))
            self._code.run(ctypes.byref(self.queue.pipeline), self._code.function, at)
        frame.leave()
        if is_checked:  # The checks look for the region's writes in the device's own memory.
            for entry in entries:
                coprocessor.mirror_of(entry).give_contents(target, entry.address)
        if frame.temporaries is not None and is_checked:
            frame.temporaries.give_contents(target, operation.base)
        elif frame.temporaries is not None:
            for move in _temporary(operation.plan.downloads):
                frame.temporaries.give_part(target, operation.base, move.place.layout)


def _temporary(moves: Sequence[Move]) -> list[Move]:
    return [move for move in moves if move.place.entry is None]
