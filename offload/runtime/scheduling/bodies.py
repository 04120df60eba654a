"""Runs user code as a body, and does what the backend's array library asks of the runtime."""

import itertools
import warnings
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

from offload.backends.body import Fallback, active
from offload.errors import HostFallbackWarning
from offload.layout import Array, format_bytes, layout_of
from offload.runtime.context import Surroundings, running
from offload.runtime.mapping.transfer_plan import BODY
from offload.runtime.memory.temporaries import take_swallowed_refusal
from offload.runtime.scheduling.borrowing import borrow, is_present
from offload.runtime.scheduling.operation import Operation
from offload.runtime.scheduling.scheduler import Scheduler
from offload.runtime.sites import file_and_line

_serials = itertools.count()


class Bodies:
    """What all the bodies of one runtime share."""

    def __init__(self, scheduler: Scheduler, numpy_random: bool) -> None:
        self.scheduler = scheduler
        self.numpy_random = numpy_random
        self._warned: set[tuple[str, int]] = set()

    def guard(self, operation: Operation, work: Callable[[Any], None], argument: Any) -> None:
        """Runs `work` as the operation's body, unless that is doomed. An exception fails it."""
        if operation.doomed():
            return
        request, inside = operation.request, operation.device.surroundings
        # A wait in one piece of a pipeline would stop the next piece from being queued.
        may_wait = (not request.signalled or operation.on_worker) and not request.workspace
        services = BodyServices(self, may_wait, lambda: operation)
        try:
            if operation.context is None:
                run_body(services, inside, work, [argument])
            else:
                operation.context.copy().run(run_body, services, inside, work, [argument])
        except BaseException as error:
            operation.fail(error)
            if not isinstance(error, Exception):
                raise

    def warn_once(self, fallback: Fallback) -> None:
        """Warns of the first fallback on each line."""
        line = file_and_line(fallback.site)
        if line not in self._warned:
            message = (
                f"{fallback.name} ran on the host ({format_bytes(fallback.bytes_to_host)} down, "
                f"{format_bytes(fallback.bytes_to_device)} up). The result is right, and the GPU "
                "waits meanwhile. offload.profile() shows what it costs."
            )
            warnings.warn_explicit(message, HostFallbackWarning, *line)
            self._warned.add(line)


class BodyServices:
    """The services of one body. `operation` is called only when the operation is needed."""

    def __init__(self, bodies: Bodies, may_wait: bool, operation: Callable[[], Operation]) -> None:
        self.serial, self.may_wait = next(_serials), may_wait
        self.numpy_random = bodies.numpy_random
        self._bodies = bodies
        self._operation = operation

    def device_copy(self, array: Array, write: bool) -> Any:
        """The device's copy of a host array, or None. With `write`, the body may change it."""
        scheduler, operation = self._bodies.scheduler, self._operation()
        if operation.on_worker:
            _follow_detached_bodies(scheduler, operation, array)
        return borrow(scheduler, operation, array, write)

    def is_present(self, array: Array) -> bool:
        """Whether the device has a copy of any part of a host array."""
        return is_present(self._bodies.scheduler, self._operation(), array)

    def is_outside(self, frame: FrameType) -> bool:
        """Whether a walk up the stack from the body has left the body at this frame."""
        solo = self._bodies.scheduler.in_flight.solo  # A replay in C has no frame of `run_body`.
        return frame.f_code is run_body.__code__ or (solo is not None and frame is solo[3])

    def fell_back(self, fallback: Fallback) -> None:
        """Warns of a fallback, and shows it to the observers."""
        for observer in self._bodies.scheduler.observers:
            observer.fell_back(self._operation(), fallback)
        if fallback.warns:
            self._bodies.warn_once(fallback)

    def check_later(self, check: Callable[[], None]) -> None:
        """Calls `check` once the body's kernels have ended. What it raises fails the call."""
        self._operation().check_later(check)


def _follow_detached_bodies(scheduler: Scheduler, operation: Operation, array: Array) -> None:
    """Before a detached body claims a present array, lets the earlier ones beside it finish.

    Any of them may yet meet the same array, and could not then be put before this body.
    """
    layout = layout_of(array)
    with scheduler.lock:
        if operation.borrowed or not operation.device.table.overlapping(layout.lo, layout.hi):
            return
        issued = scheduler.in_flight.operations()
        beside = [
            other
            for other in issued[: issued.index(operation)]
            if other.on_worker and other.request.body is not None
            if other.request.stream is None and other.label not in (None, operation.label)
            if all(earlier.submitted for earlier in other.order.predecessors)
        ]
    for other in beside if operation.request.stream is None else ():
        scheduler.wait(other, phase=BODY)


def run_body(
    services: BodyServices, inside: Surroundings, work: Callable[..., Any], arguments: Sequence[Any]
) -> Any:
    """Calls `work` with this thread marked as running a body."""
    try:
        running.inside = inside
        active.caller = services
        value = work(*arguments)
        if active.state is not None:
            active.state.finish()
        return value
    except BaseException as error:
        if not isinstance(error, Exception):
            running.refusal = None
        raise
    finally:
        try:
            if active.state is not None:
                active.state.close()
        finally:
            running.inside = active.caller = active.state = None
        if running.refusal is not None and (refusal := take_swallowed_refusal()):
            raise refusal from None
