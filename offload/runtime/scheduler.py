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
"""

import threading
import time
from collections.abc import Callable, Iterable
from functools import partial

from offload.backends.protocol import Queue
from offload.errors import DeviceFaultError
from offload.runtime import status
from offload.runtime.devices import Device
from offload.runtime.hostmemory import HostPools
from offload.runtime.ledger import Ledger
from offload.runtime.observer import Observer
from offload.runtime.operation import Failure, Operation
from offload.runtime.plan import DOWNLOAD, Plan
from offload.runtime.pool import UNIT
from offload.runtime.sites import Site
from offload.workers import Workers

_DEEP_QUEUE = 512  # with more operations than this in flight, a caller lets the device catch up
_CATCH_UP_SECONDS = 0.002


class Scheduler:
    """Runs operations on any number of devices."""

    def __init__(self, pools: HostPools) -> None:
        self.lock = threading.Lock()
        self.ledger = Ledger(pools)
        self.workers = Workers("offload-worker")
        self.observers: list[Observer] = []
        self.fault: BaseException | None = None
        self._changed = threading.Condition(self.lock)
        self._waiters = 0
        self._sweep_at = 64

    def issue(self, op: Operation) -> None:
        """Returns when a synchronous operation has retired, or a signalled one is under way."""
        self.admit(op)
        if op.signalled:
            self._start(op)
            return
        self.submit(op)
        if op.failure is not None:
            if not op.interrupted:
                self.wait(op)
                self.wait(op.undoing or op)
            op.failure.throw()

    def admit(self, op: Operation, plan: Plan | None = None) -> None:
        """Raises, with nothing changed, if the operation is refused."""
        ledger = self.ledger
        if self.fault is not None:
            raise DeviceFaultError(*self.fault.args) from self.fault.__cause__
        if ledger.in_flight:
            self._retire_oldest()
        if op.signalled:
            op.label = (op.stream, op.detached, op.stream is None and threading.get_ident())
        with self.lock:
            ledger.admit(op, plan or ledger.plan(op))
        try:
            if op.plan.foreign:
                op.foreign = op.device.start().caller_fences()
            for observer in self.observers:
                observer.admitted(op)
        except BaseException as error:
            op.fail(error)

    def submit(self, op: Operation) -> None:
        """Queues an admitted operation from this thread. A failure is recorded, never raised."""
        queue = None
        try:
            for earlier in op.predecessors:
                if not earlier.submitted:
                    self._await(lambda: earlier.submitted, None)  # noqa: B023
            for earlier in op.room:
                self.wait(earlier)
            backend = op.device.backend or op.device.start()
            if op.doomed():
                op.forward()
            else:
                self._allocate(op, patient=True)
                op.bound = op.plan.bind(
                    backend, op.block, op.base, op.body is not None, op.device.poisons
                )
                queue = backend.queue(op.label) if op.signalled else backend.synchronous_queue()
                op.enqueue(op.device.watched(op, queue) if self.observers else queue)
        except BaseException as error:
            self._abandon(op, error, queue)
            return
        if op.signalled:
            self._mark_submitted(op)
        elif op.doomed() or not self._conclude(op):
            self._roll_back(op)
            self._mark_submitted(op)
        else:
            self._publish(op)

    def wait(self, op: Operation, deadline: float | None = None, phase: int = DOWNLOAD) -> bool:
        """Blocks until the operation has retired, or has passed `phase`. False at `deadline`."""
        if not op.submitted and not self._await(lambda: op.submitted, deadline):
            return False
        try:
            for fence in op.fences[phase]:
                if not fence.wait(deadline):
                    return False
            if phase != DOWNLOAD:
                return True
        except DeviceFaultError as error:
            op.fail(error)
        self._retire(op)
        return op.retired or self._await(lambda: op.retired, deadline)

    def poll(self, op: Operation) -> bool:
        """Retires the operation if it has finished. Never blocks."""
        if op.submitted and not op.retired:
            try:
                if not all(fence.done() for fence in op.fences[DOWNLOAD]):
                    return False
            except DeviceFaultError as error:
                op.fail(error)
            self._retire(op)
        return op.retired

    def in_flight(self) -> list[Operation]:
        """The operations that have not retired, oldest first."""
        with self.lock:
            return list(self.ledger.in_flight)

    def sweep(self, wait_for_frees: bool = False) -> None:
        """Retires everything that has finished. What is not submitted yet may be the caller."""
        for op in self.in_flight():
            if wait_for_frees and op.submitted and (op.block or op.freed or op.fetches):
                self.wait(op)
            else:
                self.poll(op)

    def recount(self, device: Device, site: Site, changes: Callable[[], Plan]) -> Operation:
        """Changes counts now, by a plan made under the lock; memory goes back behind its users."""
        op = Operation(device, (), (), site)
        op.signalled = True
        with self.lock:
            plan = changes()
            self.ledger.admit(op, plan)
        self._start(op)
        self.poll(op)
        return op

    def record(self, op: Operation) -> None:
        """Sets the tag of a directive that has run on the host."""
        op.doomed()
        with self.lock:
            self.ledger.admit(op, Plan())
            self.ledger.retire(op)
        op.release()

    def cancel(self, companions: Iterable[Operation], failure: Failure | None) -> None:
        """Fails admitted operations that another was to submit, and now will not."""
        for op in companions:
            if not op.submitted and not op.blockers:
                op.failure = op.failure or failure
                self._defer(op)

    def after_fork(self, error: Exception) -> None:
        """In a child process, whose other threads are gone: fails the work that was in flight."""
        self._changed = threading.Condition(self.lock)
        self._waiters = 0
        self.workers = Workers("offload-worker")
        for op in self.in_flight():
            op.dependents = ()
            op.fail(error)
            assert op.failure is not None
            op.failure.seen = True
            self._publish(op)

    def _start(self, op: Operation) -> None:
        """Submits a signalled operation, or defers it."""
        try:
            if op.body is None:
                deferred = not self._can_submit_now(op)
            else:
                op.detached = deferred = op.detached or self._must_detach(op)
        except BaseException as error:
            self._abandon(op, error, None)
        else:
            if deferred:
                self._defer(op)
                return
            self.submit(op)
        if op.interrupted and op.failure is not None:
            op.failure.throw()
        if op.body is not None and len(self.ledger.in_flight) > _DEEP_QUEUE:
            self.wait(next(iter(self.in_flight()), op), time.monotonic() + _CATCH_UP_SECONDS)

    def _can_submit_now(self, op: Operation) -> bool:
        backend, plan = op.device.backend, op.plan
        op.detached = self._follows_a_worker(op)
        if backend is None or op.room or not all(e.submitted for e in op.predecessors):
            return False
        if op.doomed():
            return True
        if not self._allocate(op, patient=False):
            return False
        op.bound = plan.bind(backend, op.block, op.base, False, op.device.poisons)
        return backend.has_room(op.bound.uploads, op.bound.downloads)

    def _must_detach(self, op: Operation) -> bool:
        if op.device.backend is None:
            op.device.start()
        return self._follows_a_worker(op)

    def _follows_a_worker(self, op: Operation) -> bool:
        """Whether submitting could mean waiting for another body, or for a copy."""
        backend, plan = op.device.backend, op.plan
        if backend is not None:
            if op.room and not backend.bodies_on_caller:
                return True
            if backend.copies_block and (op.body or plan.uploads or plan.downloads):
                return True
        return any(not e.submitted and (e.detached or not e.signalled) for e in op.predecessors)

    def _allocate(self, op: Operation, patient: bool) -> bool:
        """Without `patient`, takes only cached blocks, and gives False if that was not enough."""
        memory, plan = op.device.memory, op.plan
        for entry in op.made:
            if entry.block is None:
                found = memory.allocate(entry.nbytes, entry.align, patient)
                if found is None:
                    return False
                entry.block, entry.address = found
        if (plan.block_size or op.workspace) and op.block is None:
            size = plan.block_size + (op.workspace and op.workspace + UNIT)
            found = memory.allocate(size, plan.block_align, patient)
            if found is None:
                return False
            op.block, op.base = found
        return True

    def _defer(self, op: Operation) -> None:
        with self.lock:
            for earlier in op.predecessors:
                if not earlier.submitted:
                    earlier.dependents = [*earlier.dependents, op]
                    op.blockers += 1
            ready = not op.blockers
        if ready:
            self._hand_over(op)

    def _hand_over(self, op: Operation) -> None:
        """Work that may wait long has its own worker, and holds up no plain transfer."""
        key = "room" if op.room else op.body and (op.stream,)
        self.workers.put((op.device.number, key), partial(self.submit, op))

    def _abandon(self, op: Operation, error: BaseException, queue: Queue | None) -> None:
        """After an exception in `submit`. The operation stays until what it started has ended."""
        op.fail(error)
        op.interrupted = not isinstance(error, Exception)
        self._roll_back(op)
        try:
            if queue is not None:
                op.started = queue.mark()
            if not all(earlier.submitted for earlier in op.predecessors):
                op.room, op.detached = (), True
                self._defer(op)
                return
            op.forward()
        except DeviceFaultError:
            pass  # nothing is running any longer
        self._mark_submitted(op)

    def _roll_back(self, op: Operation) -> None:
        """Takes back the changes that a failed synchronous operation made to the table."""
        if not op.signalled and op.undoing is None:
            op.undoing = self.recount(op.device, op.site, partial(self.ledger.undo, op))

    def _mark_submitted(self, op: Operation) -> None:
        with self.lock:
            op.submitted = True
            ready = self._notify(op)
        op.after, op.predecessors, op.room = Operation.after, (), ()
        self.cancel(op.companions, op.failure)
        for dependent in ready:
            self._hand_over(dependent)

    def _notify(self, op: Operation) -> Iterable[Operation]:
        """With the lock held. Gives the deferred operations that can now be submitted."""
        if self._waiters:
            self._changed.notify_all()
        dependents, op.dependents = op.dependents, ()
        for dependent in dependents:
            dependent.blockers -= 1
        return [d for d in dependents if not d.blockers] if dependents else ()

    def _await(self, condition: Callable[[], bool], deadline: float | None) -> bool:
        with self._changed:
            self._waiters += 1
            try:
                timeout = None if deadline is None else deadline - time.monotonic()
                return self._changed.wait_for(condition, timeout)
            finally:
                self._waiters -= 1

    def _retire_oldest(self) -> None:
        """Keeps memory flat in a program that never waits, at a constant cost for each issue."""
        while True:
            with self.lock:
                oldest = next(iter(self.ledger.in_flight), None)
            if oldest is None or not self.poll(oldest):
                break
        if len(self.ledger.in_flight) >= self._sweep_at:
            self.sweep()
            self._sweep_at = 64 + 2 * len(self.ledger.in_flight)
        elif oldest is None:
            self._sweep_at = 64

    def _retire(self, op: Operation) -> None:
        with self.lock:
            mine = not op.claimed and not op.retired
            op.claimed = True
        if mine:
            try:
                if not op.concluded:
                    self._conclude(op)
            finally:
                self._publish(op)

    def _conclude(self, op: Operation) -> bool:
        """Builds the result, which can run user code. Gives False if that fails."""
        op.concluded = True
        try:
            if not op.doomed() and op.body is not None:
                op.result = op.body.finish()
        except BaseException as error:
            op.fail(error)
        for observer in self.observers:
            try:
                observer.finished(op)
            except BaseException as error:
                op.fail(error)
        return op.failure is None

    def _publish(self, op: Operation) -> None:
        failure = op.failure.error if op.failure else None
        if isinstance(failure, DeviceFaultError):
            self.fault = failure
        if op.status is not None:
            number = op.device.number
            status.fill(op.status, status.result_of(failure), number, op.sent, op.received)
        with self.lock:
            self.ledger.retire(op)
            ready = self._notify(op)
        for entry in op.freed:
            entry.owner = None
        op.release()
        for dependent in ready:
            self._hand_over(dependent)
