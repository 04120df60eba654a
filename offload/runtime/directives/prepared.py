"""Prepared directives: a warm synchronous directive is recorded once, and replayed behind guards.

The record has all that the general path worked out: the device, the plan, its device addresses and,
for a call, the function to run. It holds for as long as the generation does.

A prepared directive runs *solo*, which means only when nothing else is in flight. It therefore has
nothing to follow, and needs no `Operation`. Whoever needs one after all *promotes* it, under the
lock, to an ordinary admitted operation, which then ends by the general path. Another thread does
that by looking at the work in flight, and so orders itself behind it. The directive's own thread
does it after a failure or Ctrl-C, for a result that has to be downloaded, and for a body that meets
a present array.
"""

import sys
from collections.abc import Callable, Sequence
from threading import get_ident
from typing import Any

from offload.backends.protocol import Copy, Fences, Queue
from offload.layout import fingerprinted, round_up
from offload.runtime.core import Runtime
from offload.runtime.generation import generation
from offload.runtime.memory.arena import Block
from offload.runtime.scheduling.operation import Operation, Request
from offload.runtime.sites import Site, user_frame_above
from offload.runtime.targets import region_target

MISSED: Any = object()  # What `run` gives when a guard fails. The general path must then run.


def can_prepare(runtime: Runtime, operation: Operation, since: int) -> bool:
    """Whether a synchronous operation that has succeeded would do just the same another time.

    `since` is the generation from before it chose its device.
    """
    plan = operation.plan
    if since != generation.number or runtime.scheduler.observers or operation.makers:
        return False
    if plan.counts or plan.revived or plan.foreign:
        return False
    return all(move.memory != "attached" for move in plan.uploads)


class PreparedDirective:
    """A prepared transfer, and the base of a prepared call. It holds no host array."""

    def __init__(
        self, runtime: Runtime, request: Request, operation: Operation, values: Sequence[Any]
    ) -> None:
        """`request` is the one that `operation` had, before its retirement emptied it."""
        self._fingerprinted = fingerprinted(values)
        self._generation = operation.plan.generation
        self._region_target = region_target.get()
        self._scheduler = runtime.scheduler
        self._lock = runtime.scheduler.lock
        self._holds_lock = runtime.scheduler.holds_lock
        self._in_flight = runtime.scheduler.in_flight
        self._request = request._replace(arrays=(), body=None)
        self._device = operation.device
        self._dead = operation.device.table.dead
        self._new_queue = operation.device.start().synchronous_queue
        self._plan = operation.plan
        self._bound = operation.bound
        # A call adds these two guards: for the names in its code, and for what a graph baked in.
        self._is_current: Callable[[], bool] | None = None
        self._same_scalars: Callable[[Sequence[Any]], bool] | None = None
        self._has_body = request.body is not None
        self._moves_bytes = bool(self._plan.sent or self._plan.received)
        self._needs_block = operation.block is not None
        # Only one directive at a time runs solo, so these two can belong to the current run.
        self._block: Block | None = None
        self._value: Any = None

    def run(self, values: Sequence[Any]) -> Any:
        """Gives the directive's result, or else `MISSED` with nothing done.

        The caller has checked that `values` have the recorded types and layouts.
        """
        lock, in_flight, bound = self._lock, self._in_flight, self._bound
        if self._holds_lock() or region_target.get() != self._region_target:
            return MISSED
        if self._is_current is not None and not self._is_current():
            return MISSED
        if self._same_scalars is not None and not self._same_scalars(values):
            return MISSED
        solo, operation, queue = (self, values, get_ident()), None, None
        try:
            with lock:
                is_valid = self._generation == generation.number and not self._dead
                if not (is_valid and in_flight.start_solo(solo)):
                    return MISSED
                if self._needs_block and not self._take_block():
                    self._end_solo()
                    return MISSED
            queue = self._new_queue()
            if bound.uploads:
                queue.upload((), self._uploads)
            if self._has_body:
                self.enqueue(None, queue, ())
            if bound.downloads or in_flight.promoted is not None:
                queue.download((), self._downloads)
            value = self._value
            queue.finish(())
            with lock:
                if (operation := in_flight.promoted) is None:
                    self._end_solo()
                    if self._moves_bytes:
                        self._device.count_copies(self._plan.sent, self._plan.received)
                    return value
            queue = None  # It is idle again, and another thread may have taken it.
            operation.count_copies(self._plan.sent, self._received(operation))
            self._scheduler.complete_submission(operation)
        except BaseException as error:
            operation = self._rescue(solo, operation, queue, error)
            if operation is None or operation.failure is None or not isinstance(error, Exception):
                raise
        self._scheduler.raise_to_issuer(operation)
        return self._result_of(operation)

    def to_operation(self, values: Sequence[Any], thread: int) -> Operation:
        """With the lock held, on any thread: the operation that the current run would have been."""
        request = self._request._replace(arrays=self._arrays(values), site=self._site(thread))
        operation = Operation(request._replace(body=self) if self._has_body else request)
        operation.admit(self._plan, ())
        operation.bind(self._bound)
        if self._block is not None:
            operation.place(self._block)
            self._device.memory.hand_over(self, operation)
            self._block = None
        return operation

    def enqueue(self, operation: Operation | None, queue: Queue, after: Fences) -> Fences:
        """Runs the body. A transfer has none."""
        return after

    def finish(self) -> Any:
        """The result of a run that has been promoted."""
        return None

    def _arrays(self, values: Sequence[Any]) -> Sequence[Any]:
        return values

    def _result_of(self, operation: Operation) -> Any:
        return operation.result

    def _take_block(self) -> bool:
        """With the lock held: gives whether the recorded block is free, and fits the limit."""
        memory, plan = self._device.memory, self._plan
        if not memory.has_room(plan.new_bytes):
            return False
        self._block = block = memory.take(plan.block_size, plan.block_align, patient=False)
        if block is None or round_up(block.address, plan.block_align) != self._bound.base:
            return False
        memory.charge(self, plan.new_bytes, plan.temporary_bytes)
        return True

    def _end_solo(self) -> None:
        """With the lock held: ends a run that nobody has promoted."""
        if (block := self._block) is not None:
            self._device.memory.settle(self)
            self._block = None
            self._device.memory.give(block)
        self._in_flight.end_solo()

    def _uploads(self) -> Sequence[Copy]:
        return self._bound.uploads

    def _downloads(self) -> Sequence[Copy]:
        operation = self._in_flight.promoted
        if operation is None or not (operation.failure or operation.fetches):
            return self._bound.downloads
        return () if operation.failure else [*self._bound.downloads, *operation.fetches]

    def _received(self, operation: Operation) -> int:
        fetched = sum(copy.device.nbytes for copy in operation.fetches)
        return 0 if operation.failure else self._plan.received + fetched

    def _rescue(
        self, solo: object, operation: Operation | None, queue: Queue | None, error: BaseException
    ) -> Operation | None:
        """Hands a run that an exception has stopped to the scheduler, if the run had begun."""
        with self._lock:
            if self._in_flight.solo is solo:
                operation = self._in_flight.promote()
        if operation is not None:
            self._scheduler.rescue(operation, error, queue)
        return operation

    def _site(self, thread: int) -> Site:
        """Finding the caller's line costs time, so it is done only now, on the thread's stack."""
        frame = sys._current_frames().get(thread)
        outermost = None
        while frame is not None:  # An inner one would be a signal handler's, which has missed.
            outermost = frame if frame.f_code is _RUN else outermost
            frame = frame.f_back
        if outermost is None:
            return self._request.site
        frame = user_frame_above(outermost)
        return frame.f_code, frame.f_lasti


_RUN = PreparedDirective.run.__code__
