"""The bodies of a program's directives. `kernels` has one more, for a region that has kernels."""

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
from offload.runtime.mapping.transfer_plan import Move, TransferPlan
from offload.runtime.scheduling.operation import Operation


class MachineCode(NamedTuple):
    """A region's function, and the program's function that runs it on a pipeline's thread."""

    function: int
    run: Callable[[object, int, int], None]


class TransferBody:
    """Passes a directive's copies on to the mirrors that have their entries' contents.

    `locate` finds all the addresses, so that a prepared directive has only `execute` to repeat.
    """

    def __init__(self, frame: DeviceFrame) -> None:
        self.frame = frame
        self.coprocessor = frame.binding.coprocessor
        self.target = self.coprocessor.target
        self.plan: TransferPlan | None = None  # The operation forgets it as it retires.

    def enqueue(self, operation: Operation, queue: Queue, after: Fences) -> Fences:
        """Queues the body."""
        self.plan = operation.plan
        work = partial(self.coprocessor.runtime.bodies.guard, operation, self.run, operation)
        return queue.run(after, work, operation.temporaries().scratch, False)

    def finish(self) -> None:
        """A directive has no result."""

    def run(self, operation: Operation) -> None:
        """Does the body's work, between the uploads and the downloads."""
        self.locate(operation.plan, operation.base)
        self.execute()

    def locate(self, plan: TransferPlan, base: int) -> None:
        """`base` is the device address of the temporary operands."""
        self._uploads, self._downloads = map(self._mirrored, (plan.uploads, plan.downloads))

    def execute(self) -> None:
        """Runs the body."""
        for mirror, device, move in self._uploads:
            if mirror.has_contents:
                mirror.take_part(self.target, device, move.place.layout)
        self.compute()
        for mirror, device, move in self._downloads:
            if mirror.has_contents:
                mirror.give_part(self.target, device, move.place.layout)

    def compute(self) -> None:
        """Runs the region. A transfer has none."""

    def _mirrored(self, moves: Sequence[Move]) -> list[tuple[MemoryMirror, int, Move]]:
        pairs = ((move.place.entry, move) for move in moves)
        return [(self.coprocessor.mirror_of(e), e.address, move) for e, move in pairs if e]


class QueuedBody(TransferBody):
    """A body that has the directive's variables, and takes its turn in a queue of regions."""

    def __init__(self, frame: DeviceFrame, queue: RegionQueue) -> None:
        super().__init__(frame)
        self.queue = queue
        self.mirrors: list[tuple[MemoryMirror, int]] = []  # Each has its entry's device address.

    def run(self, operation: Operation) -> None:
        super().run(operation)
        if operation.request.signalled:
            if not operation.plan.downloads:
                self.frame.land(is_early=True)
            self.queue.remove(operation)

    def locate(self, plan: TransferPlan, base: int) -> None:
        super().locate(plan, base)
        self.frame.locate(plan)
        entries = filter(None, dict.fromkeys(self.frame.entries))
        self.mirrors = [(self.coprocessor.mirror_of(entry), entry.address) for entry in entries]

    def compute(self) -> None:
        self.frame.exchange()


class NativeRegion(QueuedBody):
    """Runs a region's own machine code on the CPU, against the mirrors."""

    def __init__(
        self,
        frame: DeviceFrame,
        queue: RegionQueue,
        code: MachineCode | None,
        parameters: Sequence[Location],
        may_free_a_mirror: bool,
    ) -> None:
        """With no `code`, it only sets variables that are inside its operands."""
        super().__init__(frame, queue)
        self._code, self._parameters = code, parameters
        self._pipeline = ctypes.byref(queue.pipeline)
        # The checks look for the region's writes in the device's own memory.
        self._is_checked = self.coprocessor.runtime.settings.check
        self._may_free_a_mirror = may_free_a_mirror

    def locate(self, plan: TransferPlan, base: int) -> None:
        super().locate(plan, base)
        frame = self.frame
        for index, location in enumerate(self._parameters):
            POINTER.pack_into(MEMORY, frame.bases[FRAME] + 8 * index, frame.address(location))
        if frame.temporaries is not None and self._is_checked:
            self.mirrors.append((frame.temporaries, base))
        elif frame.temporaries is not None:
            frame.temporaries.start_with(b"")
            for own, moves in ((self._uploads, plan.uploads), (self._downloads, plan.downloads)):
                own += [(frame.temporaries, base, move) for move in moves if not move.place.entry]

    def compute(self) -> None:
        for mirror, device in self.mirrors:
            if not mirror.has_contents:
                mirror.take_contents(self.target, device)
        self.frame.enter()
        if self._code is not None:
            self._code.run(self._pipeline, self._code.function, self.frame.bases[FRAME])
        self.frame.leave()
        for mirror, device in self.mirrors if self._is_checked else ():
            if not (self._may_free_a_mirror and mirror.is_preallocated):
                mirror.give_contents(self.target, device)
