"""The end of an operation: the wait for its fences, and then its result and its retirement.

Nothing retires in the background. Whoever waits, polls or issues next does it.
"""

import threading
import time
import weakref
from collections.abc import Callable, Sized
from functools import partial

from offload.errors import DeviceFaultError
from offload.runtime import status
from offload.runtime.generation import generation
from offload.runtime.mapping.transfer_plan import DOWNLOAD
from offload.runtime.scheduling.in_flight import InFlight
from offload.runtime.scheduling.observer import Observer
from offload.runtime.scheduling.operation import CONCLUDED, RETIRED, SUBMITTED, Operation
from offload.workers import Bell

_CATCH_UP_SECONDS = 0.05  # How long a caller that is far ahead waits for the oldest operation.
_FEWEST_SWEPT = 64


class Retirement:
    """The half of the scheduler that looks after submitted operations."""

    def __init__(
        self, lock: threading.RLock, in_flight: InFlight, release: Callable[[Operation], None]
    ) -> None:
        """`release` hears of each operation that has been submitted or has retired."""
        self.lock = lock
        self.in_flight = in_flight
        self.observers: tuple[Observer, ...] = ()
        self.fault: BaseException | None = None  # The error that has ended the use of the device.
        self._release = release
        self._deferred: Sized = ()  # While this is empty, `release` has nothing to do.
        self._changed = Bell()
        self._claimed: dict[Operation, None] = {}  # Some thread is retiring each of these.
        self._sweep_at = _FEWEST_SWEPT
        self._too_slow: weakref.ref[Operation] | None = None  # A caller has given up on this one.

    def operations(self) -> list[Operation]:
        """The operations that have not retired, oldest first."""
        with self.lock:
            return self.in_flight.operations()

    def wait(self, op: Operation, deadline: float | None = None, phase: int = DOWNLOAD) -> bool:
        """Blocks until the operation has retired, or has passed `phase`. False at `deadline`."""
        if not self.await_submission(op, deadline):
            return False
        try:
            for fence in op.fences[phase]:
                if not fence.wait(deadline):
                    return False
            if phase != DOWNLOAD:
                for observer in self.observers:
                    observer.passed(op, phase)
                return True
        except DeviceFaultError as error:
            op.fail(error)
        return self._retire(op) or self._changed.wait(partial(self._retire, op), deadline)

    def await_submission(self, op: Operation, deadline: float | None = None) -> bool:
        """Blocks until the operation has been submitted, or gives False at `deadline`."""
        return op.state >= SUBMITTED or self._changed.wait(lambda: op.submitted, deadline)

    def poll(self, op: Operation) -> bool:
        """Retires the operation if it has finished, and gives whether it has. It never blocks."""
        if not SUBMITTED <= op.state < RETIRED:
            return op.state is RETIRED
        try:
            for fence in op.fences[DOWNLOAD]:
                if not fence.done():
                    return False
        except DeviceFaultError as error:
            op.fail(error)
        return self._retire(op)

    def sweep(self, wait_for_frees: bool = False) -> None:
        """Retires all that has finished. On request it first waits for work that frees memory.

        It never waits for an operation that has not been submitted, which may be the caller's own.
        """
        for op in self.operations():
            if wait_for_frees and op.submitted and (op.block or op.recount.freed or op.fetches):
                self.wait(op)
            elif not self._is_held(op):
                self.poll(op)

    def retire_oldest(self) -> None:
        """Keeps memory flat in a program that never waits, at a constant cost for each issue."""
        while (oldest := self._oldest()) and not (self.observers and self._is_held(oldest)):
            if not self.poll(oldest):
                break
        if len(self.in_flight) >= self._sweep_at:
            self.sweep()
            self._sweep_at = _FEWEST_SWEPT + 2 * len(self.in_flight)
        elif oldest is None:
            self._sweep_at = _FEWEST_SWEPT

    def let_device_catch_up(self) -> None:
        """Waits a little for the oldest operation, unless that has proved slow before."""
        oldest = self._oldest()
        if oldest is None or self._is_held(oldest):
            return
        if self._too_slow is not None and self._too_slow() is oldest:
            return
        if not self.wait(oldest, time.monotonic() + _CATCH_UP_SECONDS):
            self._too_slow = weakref.ref(oldest)

    def conclude(self, op: Operation) -> bool:
        """Builds the result and tells the observers. Gives False if the operation has failed."""
        op.conclude()
        for observer in self.observers:
            try:
                observer.finished(op)
            except BaseException as error:
                op.fail(error)
                if not isinstance(error, Exception):
                    raise
        return op.failure is None

    def publish(self, op: Operation) -> None:
        """Makes the outcome of a concluded operation final."""
        request, error = op.request, op.failure.error if op.failure else None
        if error is not None and isinstance(error, DeviceFaultError):
            self.fault = error
            generation.advance()
        if request.status is not None:
            parts = [op, *request.companions]
            sent, received = sum(o.sent for o in parts), sum(o.received for o in parts)
            status.fill(request.status, status.result_of(error), op.device.number, sent, received)
        with self.lock:
            self.in_flight.retire(op)
        self.announce(op)
        op.release()

    def announce(self, op: Operation) -> None:
        """Wakes whatever waits for an operation that has been submitted, or has retired."""
        if self._changed.sleepers:
            self._changed.ring()
        if self._deferred:
            self._release(op)

    def _forget_other_threads(self) -> None:
        self._changed = Bell()
        self._claimed.clear()

    def _is_held(self, op: Operation) -> bool:
        return bool(self.observers) and any(each.holds(op) for each in self.observers)

    def _oldest(self) -> Operation | None:
        with self.lock:
            return self.in_flight.oldest()

    def _retire(self, op: Operation) -> bool:
        """For an operation whose fences are done. Gives False while another thread retires it."""
        is_mine = False
        try:
            with self.lock:
                if op not in self._claimed and op.state is not RETIRED:
                    self._claimed[op], is_mine = None, True
            if is_mine:
                if op.state < CONCLUDED:
                    self.conclude(op)
                self.publish(op)
        finally:
            if is_mine:
                del self._claimed[op]  # After an interrupt, whoever looks next carries on.
        return op.state is RETIRED
