"""The general path of every directive, and the one lock.

1. Admit, under the lock: validate against the table, then commit counts, charge, order and tag.
2. Submit, outside it: allocate, then queue the uploads, body and downloads behind their fences.
3. Retire, once: publish the result or the failure, return blocks, and drop references.

An operation is submitted only after its predecessors, because a fence that has not been recorded
cannot be waited for. Normally the caller submits. An operation that would make a signalled caller
wait is deferred: a worker submits it, once its predecessors have been submitted.

The lock is never held across a driver call, user code, a wait or the last reference to a host
array. The one exception is that emptying the caches may drop a graph or a `Pool`'s allocator.

`operation.py` explains the states, and how these steps survive Ctrl-C.
"""

import contextlib
import gc
import threading
from collections.abc import Callable, Hashable, Iterable
from contextvars import copy_context
from functools import partial

from offload.backends.protocol import Queue
from offload.errors import ClauseError, DeviceFaultError, OffloadError, OutOfDeviceMemoryError
from offload.runtime.failure import Failure
from offload.runtime.generation import generation
from offload.runtime.mapping.device import Device
from offload.runtime.mapping.transfer_plan import TransferPlan
from offload.runtime.memory.host_memory import HostPools
from offload.runtime.scheduling import steps
from offload.runtime.scheduling.deferrals import Deferrals
from offload.runtime.scheduling.in_flight import InFlight
from offload.runtime.scheduling.observer import Observer
from offload.runtime.scheduling.operation import DEFERRED, SUBMITTED, TAKEN, Operation, Request
from offload.runtime.scheduling.retirement import Retirement
from offload.runtime.sites import Site, format_site

_DEEP_QUEUE = 512  # With more operations than this in flight, a caller lets the device catch up.

Changes = Callable[[], TransferPlan]


class _Issuing(threading.local):
    operation: Operation | None = None  # The one that this thread is in the middle of issuing.


_issuing = _Issuing()


class Scheduler(Retirement):
    """Runs operations on any number of devices."""

    def __init__(self, pools: HostPools) -> None:
        # The lock is re-entrant only so that a finalizer can tell that its own thread holds it.
        super().__init__(threading.RLock(), InFlight(pools), self._release_deferred)
        self.holds_lock: Callable[[], bool] = self.lock._is_owned  # type: ignore[attr-defined]
        self._reset_deferrals()

    def add_observer(self, observer: Observer) -> None:
        """Shows it the operations that are issued from now on."""
        with self.lock:
            self.observers += (observer,)
            generation.advance()

    def remove_observer(self, observer: Observer) -> None:
        """Undoes `add_observer`."""
        with self.lock:
            self.observers = tuple(each for each in self.observers if each is not observer)

    def issue(self, op: Operation, changes: Changes | None = None) -> None:
        """Returns when a synchronous operation has retired, or a signalled one is under way.

        `changes` makes the plan, under the lock, for an operation that has no operands.
        """
        if self.holds_lock():
            self._postpone(op.request, changes)
            return
        outer = _issuing.operation
        if changes is None and (outer is not None or self.in_flight.solo is not None):
            self._refuse_to_follow(outer, op.request)
        try:
            _issuing.operation = op
            if changes is None:
                self.admit(op)
            else:
                with self.lock:
                    self.in_flight.admit(op, changes())
            if op.request.signalled:
                self._start(op)
            else:
                self.submit(op)
        except BaseException as error:
            self.rescue(op, error)
            raise
        finally:
            _issuing.operation = outer
        if op.failure is not None:
            self.raise_to_issuer(op)

    def admit(self, op: Operation) -> None:
        """Raises, with nothing changed, if the operation is refused."""
        in_flight = self.in_flight
        if self.fault is not None:
            raise DeviceFaultError(*self.fault.args) from self.fault.__cause__
        if in_flight:
            self.retire_oldest()
        try:
            with self.lock:
                in_flight.admit(op, in_flight.plan(op.request))
        except OutOfDeviceMemoryError:
            self._admit_after_collection(op)
        if op.plan.foreign or self.observers:
            self._note_on_issuing_thread(op)

    def submit(self, op: Operation) -> None:
        """Queues an admitted operation from this thread. A failure is recorded, not raised."""
        queue, request = None, op.request
        try:
            for earlier in op.order.predecessors:
                if earlier.state < SUBMITTED:
                    self.await_submission(earlier)
            for earlier in op.order.room:
                self.wait(earlier)
            backend = op.device.backend or op.device.start()
            if op.doomed():
                steps.forward(op)
            else:
                steps.allocate(op, backend, patient=True)
                queue = (
                    backend.queue(op.label) if request.signalled else backend.synchronous_queue()
                )
                body, watched = request.body, queue
                if self.observers:
                    watched = self.watched(op, queue)
                    for observer in self.observers:
                        body = body and observer.watch_body(op, body)
                steps.enqueue(op, body, watched)
        except BaseException as error:
            self.abandon(op, error, queue)
            return
        self.complete_submission(op)

    def complete_submission(self, op: Operation) -> None:
        """Ends a submission: a synchronous success retires, and any other becomes SUBMITTED."""
        if op.request.signalled or op.failure is not None or not self.conclude(op):
            self._roll_back(op)
            self._mark_submitted(op)
        else:
            self.publish(op)

    def raise_to_issuer(self, op: Operation) -> None:
        """Raises a failure that has been recorded, unless it belongs to a later wait."""
        if op.failure is None or (op.request.signalled and not op.interrupted):
            return
        if not op.interrupted:
            self.wait(op)
            self.wait(op.undoing or op)
        op.mark_reported()
        op.failure.throw()

    def rescue(self, op: Operation, error: BaseException, queue: Queue | None = None) -> None:
        """Carries an operation forward after an exception at any point of its issue."""
        if op.state is DEFERRED:
            self.deferrals.add(op)
        elif op.submitted:
            self.announce(op)
        elif op.state is not TAKEN and op in self.in_flight:  # Otherwise it may have been refused.
            self.abandon(op, error, queue)
        if op.failure is not None and op.failure.error is error:
            op.failure.mark_seen()
            op.mark_reported()

    def abandon(self, op: Operation, error: BaseException, queue: Queue | None) -> None:
        """Fails an operation that is half submitted. It stays until what it started has ended."""
        op.cut_short(error)
        self._roll_back(op)
        # These calls fail only if the device has faulted, and then nothing is running any longer.
        with contextlib.suppress(Exception):
            op.outlast(() if queue is None else queue.mark())
        if not all(earlier.submitted for earlier in op.order.predecessors):
            op.note_order(op.order._replace(room=()))
            op.route(op.label, True, op.context)
            self.deferrals.add(op)
            return
        with contextlib.suppress(DeviceFaultError):
            steps.forward(op)
        self._mark_submitted(op)

    def promote(self) -> Operation:
        """The operation of the prepared directive that this thread is running."""
        with self.lock:
            op = self.in_flight.promote()
        assert op is not None
        return op

    def watched(self, op: Operation, queue: Queue) -> Queue:
        """`queue`, as the observers wrap it."""
        for observer in self.observers:
            queue = observer.watch(op, queue)
        return queue

    def recount(self, device: Device, site: Site, changes: Changes) -> Operation:
        """Changes counts now, by a plan made under the lock. Memory goes back behind its users."""
        op = Operation(Request(device, (), (), site, signalled=True))
        self.issue(op, changes)
        self.poll(op)
        return op

    def record(self, op: Operation) -> None:
        """Sets the tag of a directive that has run on the host."""
        op.doomed()
        try:
            with self.lock:
                self.in_flight.admit(op, TransferPlan())
                self.in_flight.retire(op)
        except BaseException as error:
            self.rescue(op, error)
            raise
        op.release()

    def cancel(self, companions: Iterable[Operation], failure: Failure | None) -> None:
        """Fails admitted operations that another was to submit, and now will not."""
        for op in companions:
            if not op.submitted:
                op.inherit(failure)
                self.deferrals.add(op)

    def after_fork(self, error: Exception, may_poll: bool) -> None:
        """In a child process, whose other threads are gone: fails the work that was in flight."""
        self._forget_other_threads()
        self._reset_deferrals()
        for op in self.operations():
            if not (may_poll and self.poll(op)):
                op.fail(error)
                self.publish(op)
        for op in self.in_flight.failed():
            assert op.failure is not None
            op.failure.mark_seen()  # The parent reports its own failures.

    def _reset_deferrals(self) -> None:
        self.deferrals = Deferrals(self.lock, self.submit)
        self._deferred = self.deferrals.behind

    def _release_deferred(self, op: Operation) -> None:
        self.deferrals.release(op)

    def _postpone(self, request: Request, changes: Changes | None) -> None:
        """Hands a worker the directive of a finalizer that has struck inside the runtime's lock."""
        if request.body or any(
            r.direction != "nocopy" or r.alloc_if for r, _, _ in request.operands
        ):
            raise ClauseError("a finalizer may free device memory, and do nothing else with it")

        def issue() -> None:
            with contextlib.suppress(OffloadError):  # The memory may have been freed meanwhile.
                self.issue(Operation(request._replace(signalled=True)), changes)

        self.deferrals.workers.put("finalizers", issue)

    def _refuse_to_follow(self, outer: Operation | None, request: Request) -> None:
        """A signal handler cannot wait for the directive that its own thread has yet to finish."""
        if (solo := self.in_flight.solo) is not None and solo[2] == threading.get_ident():
            outer = outer or self.promote()
        if (
            outer is None
            or request.signalled
            or outer.submitted
            or outer.state in (DEFERRED, TAKEN)
        ):
            return
        with self.lock:
            accesses = self.in_flight.plan(request).accesses
            earlier = [each for each, _ in self.in_flight.conflicts(accesses)]
        earlier += request.waits
        for each in earlier:  # The list grows, so this searches all that the request would follow.
            if each is outer:
                raise ClauseError(
                    f"this directive has to follow the one at {format_site(outer.site)}, which "
                    "the same thread has not finished. In a signal handler, set a flag and act on "
                    "it after that call."
                )
            earlier += [before for before in each.order.predecessors if before not in earlier]

    def _note_on_issuing_thread(self, op: Operation) -> None:
        """Takes the caller's own fences and tells the observers, which a worker could not do."""
        try:
            if op.plan.foreign:
                op.outlast(op.device.start().caller_fences())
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
                self.in_flight.admit(op, self.in_flight.plan(op.request))
        except OutOfDeviceMemoryError as error:
            raise error from None

    def _start(self, op: Operation) -> None:
        """Submits a signalled operation, or defers it."""
        request = op.request
        has_body, stream = request.body is not None, request.stream
        label: Hashable = stream, request.detached, stream is None and threading.get_ident()
        try:
            if has_body:
                if not request.detached:
                    op.device.start()
                deferred = request.detached or _would_wait_for_a_worker(op)
                if deferred and stream is None:
                    label = "detached", self.deferrals.seat(op)
                op.route(label, deferred, copy_context())  # The context has NumPy's `errstate`.
            elif _only_allocates_much(op):
                op.route(label, False, None)
                deferred = True
            else:
                op.route(label, _would_wait_for_a_worker(op), None)
                deferred = not _can_submit_now(op)
        except BaseException as error:
            self.abandon(op, error, None)
            return
        if deferred:
            self.deferrals.add(op)
            return
        self.submit(op)
        if has_body and len(self.in_flight) > _DEEP_QUEUE:
            self.let_device_catch_up()

    def _roll_back(self, op: Operation) -> None:
        """Takes back the changes that a failed synchronous operation made to the table."""
        if not op.request.signalled and op.undoing is None:
            op.undo_by(self.recount(op.device, op.site, partial(self.in_flight.undo, op)))

    def _mark_submitted(self, op: Operation) -> None:
        if op.request.companions:
            self.cancel(op.request.companions, op.failure)
        with self.lock:
            op.mark_submitted()
        self.announce(op)


def _only_allocates_much(op: Operation) -> bool:
    """Whether an operation follows nothing, copies nothing, and is sure to need a new slab."""
    plan, arena = op.plan, op.device.memory.arena
    is_bare = not (plan.uploads or plan.downloads or op.order.predecessors or op.device.poisons)
    return is_bare and plan.new_bytes > arena.reserved - arena.in_use


def _would_wait_for_a_worker(op: Operation) -> bool:
    """Whether submitting an operation could mean waiting for another body, or for a copy."""
    backend, plan = op.device.backend, op.plan
    if backend is not None:
        if op.order.room and not backend.bodies_on_caller:
            return True
        if backend.copies_block and (op.request.body or plan.uploads or plan.downloads):
            return True
    for earlier in op.order.predecessors:
        if earlier.state < SUBMITTED and (earlier.on_worker or not earlier.request.signalled):
            return True
    return False


def _can_submit_now(op: Operation) -> bool:
    """Whether a signalled transfer can be queued with no wait and no driver allocation."""
    backend, order = op.device.backend, op.order
    if backend is None or order.room or not all(each.submitted for each in order.predecessors):
        return False
    if op.doomed():
        return True
    if not steps.allocate(op, backend, patient=False):
        return False
    return backend.has_room(op.bound.uploads, op.bound.downloads)
