"""The one path of every directive, and the one lock.

1. Admit, locked: validate against the table, then commit counts, budget, order and tag.
2. Submit, unlocked: allocate, then queue uploads, body and downloads behind their fences.
3. Retire, once: publish the result or failure, return blocks, drop references.

An operation is submitted only after its predecessors, because a fence that has not been recorded
cannot be waited for. Normally the caller submits. An operation that would make a signalled caller
wait is deferred: a worker submits it, once its predecessors have been submitted.

A synchronous operation records no fences, and counts as submitted only when it has retired.
Nothing retires in the background: whoever waits, polls or issues next does it.

The lock is never held across a driver call, user code, a wait or the last reference to an array.

Ctrl-C can strike after any call, and an operation that was admitted but never submitted would hang
all that follow it. So `issue` finishes whatever step was cut short, and each step can be repeated.
"""

import contextlib
import gc
import threading
import time
from collections.abc import Callable, Iterable
from contextvars import copy_context
from functools import partial

from offload.backends.protocol import Queue
from offload.errors import ClauseError, DeviceFaultError, OffloadError, OutOfDeviceMemoryError
from offload.runtime import status
from offload.runtime.mapping.device import Device
from offload.runtime.mapping.transfer_plan import DOWNLOAD, TransferPlan
from offload.runtime.memory.host_memory import HostPools
from offload.runtime.scheduling.deferrals import Deferrals
from offload.runtime.scheduling.in_flight import InFlight
from offload.runtime.scheduling.observer import Observer
from offload.runtime.scheduling.operation import NONE_FOR_EACH_PHASE, Failure, Operation
from offload.runtime.sites import Site, format_site
from offload.workers import Bell

_DEEP_QUEUE = 512  # with more operations than this in flight, a caller lets the device catch up
_CATCH_UP_SECONDS = 0.05  # but gives up on an operation that takes longer


class _Issuing(threading.local):
    operation: Operation | None = None


_issuing = _Issuing()


class Scheduler:
    """Runs operations on any number of devices."""

    def __init__(self, pools: HostPools) -> None:
        self.lock = threading.RLock()  # only so that a finalizer can tell that its thread has it
        self.ledger = InFlight(pools)
        self.deferrals = Deferrals(self.lock, self.submit)
        self.observers: list[Observer] = []
        self.fault: BaseException | None = None
        self._changed = Bell()
        self._sweep_at = 64

    def issue(self, op: Operation, changes: Callable[[], TransferPlan] | None = None) -> None:
        """Returns when a synchronous operation has retired, or a signalled one is under way.

        `changes` makes its plan, under the lock, if the operands do not.
        """
        if self.lock._is_owned():  # type: ignore[attr-defined]
            self._postpone(op, changes)
            return
        outer = _issuing.operation
        if outer is not None and changes is None:
            self._refuse_to_follow(outer, op)
        try:
            _issuing.operation = op
            if changes is None:
                self.admit(op)
            else:
                with self.lock:
                    self.ledger.admit(op, changes())
            if op.signalled:
                self._start(op)
            else:
                self.submit(op)
        except BaseException as error:
            self._rescue(op, error)
            raise
        finally:
            _issuing.operation = outer
        if op.failure is None or (op.signalled and not op.interrupted):
            return
        if not op.interrupted:
            self.wait(op)
            self.wait(op.undoing or op)
        op.reported = True
        op.failure.throw()

    def admit(self, op: Operation) -> None:
        """Raises, with nothing changed, if the operation is refused."""
        ledger = self.ledger
        if self.fault is not None:
            raise DeviceFaultError(*self.fault.args) from self.fault.__cause__
        if ledger.in_flight:
            self._retire_oldest()
        try:
            with self.lock:
                ledger.admit(op, ledger.plan(op))
        except OutOfDeviceMemoryError:
            self._admit_after_collection(op)
        if op.plan.foreign or self.observers:
            self._greet(op)

    def submit(self, op: Operation) -> None:
        """Queues an admitted operation from this thread. A failure is recorded, not raised."""
        queue = None
        try:
            if op.predecessors:
                self._await_predecessors(op)
            device = op.device
            backend = device.backend or device.start()
            if op.doomed():
                op.forward()
            else:
                plan = op.plan
                if op.made or plan.block_size or op.workspace:
                    device.memory.provide(op, patient=True)
                op.bound = plan.bind(
                    backend, op.block, op.base, op.body is not None, device.poisons
                )
                queue = backend.queue(op.label) if op.signalled else backend.synchronous_queue()
                op.enqueue(device.watched(op, queue) if self.observers else queue)
        except BaseException as error:
            self._abandon(op, error, queue)
            return
        if op.signalled or op.failure is not None or not self._conclude(op):
            self._roll_back(op)
            self._mark_submitted(op)
        else:
            self._publish(op)

    def wait(self, op: Operation, deadline: float | None = None, phase: int = DOWNLOAD) -> bool:
        """Blocks until the operation has retired, or has passed `phase`. False at `deadline`."""
        if not op.submitted and not self._changed.wait(lambda: op.submitted, deadline):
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

    def poll(self, op: Operation) -> bool:
        """Retires the operation if it has finished. Never blocks."""
        if op.retired or not op.submitted:
            return op.retired
        try:
            for fence in op.fences[DOWNLOAD]:
                if not fence.done():
                    return False
        except DeviceFaultError as error:
            op.fail(error)
        return self._retire(op)

    def in_flight(self) -> list[Operation]:
        """The operations that have not retired, oldest first."""
        with self.lock:
            return list(self.ledger.in_flight)

    def sweep(self, wait_for_frees: bool = False) -> None:
        """Retires everything that has finished. What is not submitted yet may be the caller."""
        for op in self.in_flight():
            if wait_for_frees and op.submitted and (op.block or op.freed or op.fetches):
                self.wait(op)
            elif not op.held:
                self.poll(op)

    def recount(self, device: Device, site: Site, changes: Callable[[], TransferPlan]) -> Operation:
        """Changes counts now, by a plan made under the lock; memory goes back behind its users."""
        op = Operation(device, (), (), site)
        op.signalled = True
        self.issue(op, changes)
        self.poll(op)
        return op

    def record(self, op: Operation) -> None:
        """Sets the tag of a directive that has run on the host."""
        op.doomed()
        try:
            with self.lock:
                self.ledger.admit(op, TransferPlan())
                self.ledger.retire(op)
        except BaseException as error:
            self._rescue(op, error)
            raise
        op.release()

    def cancel(self, companions: Iterable[Operation], failure: Failure | None) -> None:
        """Fails admitted operations that another was to submit, and now will not."""
        for op in companions:
            if not op.submitted:
                op.failure = op.failure or failure
                self.deferrals.add(op)

    def after_fork(self, error: Exception, may_poll: bool) -> None:
        """In a child process, whose other threads are gone: fails the work that was in flight."""
        self._changed = Bell()
        self.deferrals = Deferrals(self.lock, self.submit)
        for op in self.in_flight():
            if not (may_poll and self.poll(op)):
                op.fail(error)
                self._publish(op)
        for op in self.ledger.failed:
            assert op.failure is not None
            op.failure.seen = True  # the parent reports its own

    def _postpone(self, op: Operation, changes: Callable[[], TransferPlan] | None) -> None:
        """The garbage collector has run a finalizer in the middle of the runtime's own work."""
        if op.body or any(r.direction != "nocopy" or r.alloc_if for r, _, _ in op.operands):
            raise ClauseError("a finalizer may free device memory, and do nothing else with it")

        def issue() -> None:
            with contextlib.suppress(OffloadError):  # it has been freed meanwhile
                self.issue(op, changes)

        op.signalled = True
        self.deferrals.workers.put("finalizers", issue)

    def _refuse_to_follow(self, outer: Operation, op: Operation) -> None:
        """A signal handler has issued `op` while its thread was in the middle of `outer`."""
        if op.signalled or outer.submitted or outer.deferred:
            return
        with self.lock:
            earlier = [each for each, _ in self.ledger.conflicts(self.ledger.plan(op).accesses)]
        earlier += op.waits
        for each in earlier:  # it grows
            if each is outer:
                raise ClauseError(
                    f"this directive has to follow the one at {format_site(outer.site)}, which "
                    "the same thread has not finished. In a signal handler, set a flag and act on "
                    "it after that call."
                )
            earlier += [before for before in each.predecessors if before not in earlier]

    def _greet(self, op: Operation) -> None:
        """What an admitted operation needs of the thread that issued it."""
        try:
            if op.plan.foreign:
                op.foreign = op.device.start().caller_fences()
            for observer in self.observers:
                observer.admitted(op)
        except Exception as error:
            op.fail(error)

    def _admit_after_collection(self, op: Operation) -> None:
        """Entries may be alive only through finished work, or through cycles of garbage."""
        self.sweep()
        gc.collect()
        try:
            with self.lock:
                self.ledger.admit(op, self.ledger.plan(op))
        except OutOfDeviceMemoryError as error:
            raise error from None

    def _start(self, op: Operation) -> None:
        """Submits a signalled operation, or defers it."""
        has_body = op.body is not None
        op.label = (op.stream, op.detached, op.stream is None and threading.get_ident())
        try:
            if has_body:
                op.context = copy_context()  # it holds NumPy's `errstate`
                if not op.detached:
                    op.device.start()
                op.detached = deferred = op.detached or op.would_wait_for_a_worker()
            else:
                op.detached = op.would_wait_for_a_worker()
                deferred = not self._can_submit_now(op)
        except BaseException as error:
            self._abandon(op, error, None)
            return
        if deferred:
            self.deferrals.add(op)
            return
        self.submit(op)
        if has_body and len(self.ledger.in_flight) > _DEEP_QUEUE:
            oldest = self._oldest()
            if oldest is not None and not oldest.held and not oldest.slow:
                oldest.slow = not self.wait(oldest, time.monotonic() + _CATCH_UP_SECONDS)

    def _can_submit_now(self, op: Operation) -> bool:
        device, backend = op.device, op.device.backend
        if backend is None or op.room or not all(e.submitted for e in op.predecessors):
            return False
        if op.doomed():
            return True
        if not device.memory.provide(op, patient=False):
            return False
        bound = op.plan.bind(backend, op.block, op.base, False, device.poisons)
        return backend.has_room(bound.uploads, bound.downloads)

    def _await_predecessors(self, op: Operation) -> None:
        for earlier in op.predecessors:
            if not earlier.submitted:
                self._changed.wait(partial(getattr, earlier, "submitted"))
        for earlier in op.room:
            self.wait(earlier)

    def _rescue(self, op: Operation, error: BaseException) -> None:
        """After an exception anywhere in `issue`. A refused operation needs nothing."""
        if op.deferred:
            self.deferrals.add(op)
        elif op.submitted:
            self._announce(op)
        elif op in self.ledger.in_flight:
            self._abandon(op, error, None)
        if op.failure is not None and op.failure.error is error:
            op.failure.seen = op.reported = True

    def _abandon(self, op: Operation, error: BaseException, queue: Queue | None) -> None:
        """After an exception in `submit`. The operation stays until what it started has ended."""
        op.fail(error)
        op.interrupted = not op.taken and not isinstance(error, Exception)
        self._roll_back(op)
        # These fail only if the device has faulted, and then nothing is running any longer.
        with contextlib.suppress(Exception):
            op.started = () if queue is None else queue.mark()
        if not all(earlier.submitted for earlier in op.predecessors):
            op.room, op.detached = (), True
            self.deferrals.add(op)
            return
        with contextlib.suppress(DeviceFaultError):
            op.forward()
        self._mark_submitted(op)

    def _roll_back(self, op: Operation) -> None:
        """Takes back the changes that a failed synchronous operation made to the table."""
        if not op.signalled and op.undoing is None:
            op.undoing = self.recount(op.device, op.site, partial(self.ledger.undo, op))

    def _mark_submitted(self, op: Operation) -> None:
        if op.companions:
            self.cancel(op.companions, op.failure)
        with self.lock:
            op.submitted = True
        op.after, op.predecessors, op.room = NONE_FOR_EACH_PHASE, (), ()
        self._announce(op)

    def _announce(self, op: Operation) -> None:
        """After it has been submitted, and after it has retired."""
        if self._changed.sleepers:
            self._changed.ring()
        if self.deferrals.behind:
            self.deferrals.release(op)

    def _oldest(self) -> Operation | None:
        with self.lock:
            return next(iter(self.ledger.in_flight), None)

    def _retire_oldest(self) -> None:
        """Keeps memory flat in a program that never waits, at a constant cost for each issue."""
        while (oldest := self._oldest()) and not oldest.held and self.poll(oldest):
            pass
        if len(self.ledger.in_flight) >= self._sweep_at:
            self.sweep()
            self._sweep_at = 64 + 2 * len(self.ledger.in_flight)
        elif oldest is None:
            self._sweep_at = 64

    def _retire(self, op: Operation) -> bool:
        """Once its fences are done. False while another thread is retiring it."""
        mine = False
        try:
            with self.lock:
                if not op.claimed and not op.retired:
                    op.claimed = mine = True
            if mine:
                if not op.concluded:
                    self._conclude(op)
                self._publish(op)
        finally:
            if mine:
                op.claimed = False  # after an interrupt, whoever looks next carries on
        return op.retired

    def _conclude(self, op: Operation) -> bool:
        """Builds the result, which can run user code. Gives False if that fails."""
        op.concluded = True
        try:
            try:
                if op.late_checks or op.unchecked or op.companions:
                    op.run_late_checks()
                if not op.doomed() and op.body is not None:
                    op.result = op.body.finish()
            except Exception as error:
                op.fail(error)
            if self.observers:
                self._show_finished(op)
        except BaseException as interrupt:
            op.fail(interrupt)
            raise
        return op.failure is None

    def _show_finished(self, op: Operation) -> None:
        for observer in self.observers:
            try:
                observer.finished(op)
            except Exception as error:
                op.fail(error)

    def _publish(self, op: Operation) -> None:
        error = op.failure.error if op.failure else None
        if error is not None and isinstance(error, DeviceFaultError):
            self.fault = error
        if op.status is not None:
            parts = [op, *op.companions]
            sent, received = sum(o.sent for o in parts), sum(o.received for o in parts)
            status.fill(op.status, status.result_of(error), op.device.number, sent, received)
        with self.lock:
            self.ledger.retire(op)
        self._announce(op)
        op.release()
