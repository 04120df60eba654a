"""Lets a program's warm directive take the runtime's prepared path."""

from collections.abc import Sequence
from typing import Any, cast

from offload.backends.protocol import Fences, Queue
from offload.embedding.bodies import TransferBody
from offload.embedding.frames import DeviceFrame
from offload.runtime.directives.compiled import Replay
from offload.runtime.directives.prepared import PreparedDirective
from offload.runtime.directives.prepared_body import PreparedBody
from offload.runtime.scheduling.bodies import BodyServices, run_body
from offload.runtime.scheduling.operation import Operation, Request


class RepeatedBody:
    """A body that has run once, in the form that `PreparedDirective` asks of a Python function."""

    outcome = same_scalars = shortcut = None

    def __init__(self, body: TransferBody, request: Request) -> None:
        runtime, device = body.coprocessor.runtime, request.device
        self.code = self
        self._body, self._arrays = body, request.arrays
        self._services = BodyServices(runtime.bodies, True, runtime.scheduler.promote)
        self._inside, self._scratch = device.surroundings, device.temporaries.scratch

    def is_current(self) -> bool:
        """Machine code does not change."""
        return True

    def compiled(self) -> None:
        """There is no C version of `enqueue`."""

    def enqueue(self, operation: Operation | None, queue: Queue, after: Fences) -> Fences:
        """Queues the body."""
        return queue.run(after, self._run, self._scratch, False)

    def finish(self) -> None:
        """A directive has no result."""

    def forget_outcome(self) -> None:
        """A directive has no result."""

    def arrays_in(self, values: Sequence[Any]) -> Sequence[object]:
        """The array that stands for each operand."""
        return self._arrays

    def _run(self) -> None:
        # Only one prepared directive runs at a time, so the frame is this run's until it ends.
        frame = self._body.frame
        frame.capture()
        run_body(self._services, self._inside, self._body.execute, ())
        frame.land()


def prepare(
    request: Request, operation: Operation, frame: DeviceFrame, body: TransferBody | None
) -> Replay:
    """The replay of a synchronous directive that has just succeeded."""
    runtime = frame.binding.coprocessor.runtime
    repeated = None if body is None else cast(PreparedBody, RepeatedBody(body, request))
    return PreparedDirective(runtime, request, operation, (), repeated).replay()
