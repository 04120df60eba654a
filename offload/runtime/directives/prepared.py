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
from collections.abc import Sequence
from functools import partial
from threading import get_ident
from typing import Any, NoReturn

from offload.backends.protocol import Copy, Queue
from offload.layout import fingerprinted, round_up
from offload.runtime.core import Runtime
from offload.runtime.directives import compiled
from offload.runtime.directives.compiled import MISSED, DirectiveRecord, Replay
from offload.runtime.directives.prepared_body import PreparedBody
from offload.runtime.directives.refresh import refresh
from offload.runtime.generation import generation
from offload.runtime.memory.arena import Block
from offload.runtime.scheduling.in_flight import Solo
from offload.runtime.scheduling.operation import Operation, Request
from offload.runtime.sites import calling_frame, user_frame_above
from offload.runtime.targets import region_target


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
    """A prepared call or, with no `body`, a transfer. Between runs it holds no array."""

    def __init__(
        self,
        runtime: Runtime,
        request: Request,
        operation: Operation,
        values: Sequence[Any],
        body: PreparedBody | None = None,
    ) -> None:
        """`request` is the one that `operation` had, before its retirement emptied it."""
        self._fingerprinted = fingerprinted(values)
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
        self._body = body
        self._needs_block = operation.block is not None
        self._block: Block | None = None  # It is the current run's, since only one runs at a time.

    def replay(self) -> Replay:
        """`run`, or its C version if the directive has no temporary operands."""
        body, bound, plan = self._body, self._bound, self._plan
        work = None if body is None else body.compiled()
        if self._needs_block or not (compiled.can_replay(0) if body is None else work):
            return self.run
        count = partial(self._device.count_copies, plan.sent, plan.received)
        return compiled.replay_of(
            DirectiveRecord(
                self,
                plan.generation,
                self._region_target,
                self._holds_lock,
                [] if body is None else body.code.watched,
                None if body is None else body.same_scalars,
                self._in_flight,
                self._in_flight.listed,
                self._dead,
                self._new_queue,
                partial(tuple, bound.uploads) if bound.uploads else None,
                partial(tuple, bound.downloads) if bound.downloads else None,
                count if plan.sent or plan.received else None,
                body,
                work,
                None if body is None else body.scratch,
                body is not None and body.launches,
                None if body is None else body.shortcut,
            )
        )

    def run(self, values: Sequence[Any]) -> Any:
        """Gives the directive's result, or else `MISSED` with nothing done.

        The caller has checked that `values` have the recorded types and layouts.
        """
        if self._holds_lock() or region_target.get() != self._region_target:
            return MISSED
        if (body := self._body) is not None:
            if not body.code.is_current():
                return MISSED
            if body.same_scalars is not None and not body.same_scalars(values):
                return MISSED
        solo, queue = (self, values, get_ident(), sys._getframe().f_back), None
        try:
            if not self._start(solo):
                return MISSED
            queue = self._new_queue()
            if self._bound.uploads:
                queue.upload((), self._uploads)
            if body is not None and not (body.shortcut and body.shortcut(values, queue.handle)):
                body.enqueue(None, queue, ())
            return self.end(queue)
        except BaseException as error:
            self.recover(solo, queue, error)

    def end(self, queue: Queue | None) -> Any:
        """Downloads, waits and gives the result. With no queue, the wait has been done already."""
        if queue is not None:
            if self._bound.downloads or self._in_flight.promoted is not None:
                queue.download((), self._downloads)
            queue.finish(())
        value = None if self._body is None else self._body.outcome
        if self._end_unless_wanted():
            return value
        del value  # It may refer to the views, which would look as if they had escaped.
        operation = self._scheduler.promote()
        try:
            operation.count_copies(self._plan.sent, self._received(operation))
            self._scheduler.complete_submission(operation)
        except BaseException as error:
            self._scheduler.rescue(operation, error)
            raise
        self._scheduler.raise_to_issuer(operation)
        if operation.returned:
            refresh(self._scheduler, operation, calling_frame(1))
        return operation.result

    def recover(self, solo: Solo, queue: Queue | None, error: BaseException) -> NoReturn:
        """Hands a run that an exception has stopped to the scheduler, if it is still going."""
        with self._lock:
            operation = self._in_flight.promote() if self._in_flight.solo is solo else None
        try:
            if operation is not None:
                if self._body is not None:
                    self._body.forget_outcome()
                self._scheduler.rescue(operation, error, queue)
                if isinstance(error, Exception):
                    self._scheduler.raise_to_issuer(operation)
            raise error
        finally:
            del error, operation  # The traceback has this frame, so they would make a cycle.

    def to_operation(self, solo: Solo) -> Operation:
        """With the lock held, on any thread: the operation that the current run would have been."""
        body, (_, values, _, frame), site = self._body, solo, self._request.site
        if frame is not None:  # Finding the caller's line costs time, so it is done only now.
            frame = user_frame_above(frame)
            site = frame.f_code, frame.f_lasti
        arrays = values if body is None else body.arrays_in(values)
        operation = Operation(self._request._replace(arrays=arrays, site=site, body=body))
        operation.admit(self._plan, ())
        operation.bind(self._bound)
        if self._block is not None:
            operation.place(self._block)
            self._device.memory.hand_over(self, operation)
            self._block = None
        return operation

    def _start(self, solo: Solo) -> bool:
        """Begins a run, if nothing is in flight and the recorded block for its operands is free."""
        memory, plan, in_flight = self._device.memory, self._plan, self._in_flight
        with self._lock:
            if not self._needs_block:
                return in_flight.start_solo(solo, plan.generation, self._dead)
            if in_flight or not memory.has_room(plan.new_bytes):
                return False
            block = memory.take(plan.block_size, plan.block_align, patient=False)
            try:
                if block and round_up(block.address, plan.block_align) == self._bound.base:
                    memory.charge(self, plan.new_bytes, plan.temporary_bytes)
                    self._block = block
                    in_flight.start_solo(solo, plan.generation, self._dead)
            finally:
                if in_flight.solo is not solo:
                    self._block = block
                    memory.settle(self)
                    self._give_block()
            return in_flight.solo is solo

    def _end_unless_wanted(self) -> bool:
        """Ends a run and gives True, unless somebody has asked for it to be promoted."""
        with self._lock:
            if self._needs_block:
                self._device.memory.settle(self)
            if not self._in_flight.end_solo():
                return False
            self._give_block()
            self._device.count_copies(self._plan.sent, self._plan.received)
            return True

    def _give_block(self) -> None:
        block, self._block = self._block, None
        if block is not None:
            self._device.memory.give(block)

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
