"""A prepared call of a decorated function. `prepared.py` explains how it runs."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

from offload.backends.protocol import Fences, Queue
from offload.runtime.call.containers import SCALARS
from offload.runtime.call.invocation import Call, Recording
from offload.runtime.call.results import Outcome, Results
from offload.runtime.call.views import Views, pin_escaped_views
from offload.runtime.directives import inner_arrays
from offload.runtime.directives.prepared import MISSED, PreparedDirective
from offload.runtime.directives.refresh import refresh
from offload.runtime.generation import Cache
from offload.runtime.mapping.operands import DeviceData
from offload.runtime.scheduling.bodies import BodyServices, run_body
from offload.runtime.scheduling.operation import Operation, Request
from offload.runtime.sites import calling_frame


class PreparedCall(PreparedDirective):
    """A call whose arguments are arrays, buffers and scalars, and whose code names no array."""

    def __init__(
        self, call: Call, recording: Recording, request: Request, operation: Operation
    ) -> None:
        super().__init__(call.runtime, request, operation, call.values)
        self._is_current = call.code.is_current
        self._same_scalars = recording.same_scalars
        self._function = recording.function
        self._positions = recording.positions
        self._may_escape = recording.may_escape
        self._twins = call.twins
        self._takes_only_views = self._positions == [*range(len(call.values))] and not call.twins
        self._fetch = call.fetch
        self._launches = call.launches
        device = operation.device
        self._scratch = (
            device.temporaries if request.pool is None else request.pool(device)
        ).scratch
        self._inside = device.surroundings
        self._services = BodyServices(call.runtime.bodies, True, self._scheduler.promote)
        self._results: Results | None = None

    def enqueue(self, operation: Operation | None, queue: Queue, after: Fences) -> Fences:
        """Runs the body. Its exception fails the call, once the queue has been drained."""
        work = partial(run_body, self._services, self._inside, PreparedCall._call, self)
        try:
            return queue.run(after, work, self._scratch, self._launches)
        except Exception as error:
            self._results = None
            self._scheduler.promote().fail(error)
            return after

    def finish(self) -> Any:
        """The result of a run that has been promoted."""
        results, self._results = self._results, None
        value = self._value if results is None else results.finish()
        if results is not None or self._may_escape:
            del results  # It refers to the views.
            pin_escaped_views(self._scheduler.promote())
        return value

    def _call(self) -> None:
        """Inside the body's context: calls the function, and arranges for its result."""
        views = self._bound.views
        try:
            value = self._function(*(views if self._takes_only_views else self._arguments()))
        finally:
            self._bound.check_views()  # It comes after the body, so while a GPU is busy.
        self._value = self._results = None
        if value is None or (type(value) in SCALARS and self._fetch):
            self._value = value
            if self._may_escape and self._bound.escaped():
                self._scheduler.promote()
            return
        operation = self._scheduler.promote()
        mapped = Views(operation, views, operation.request.arrays)
        for index in range(len(views)):
            mapped.give_argument(index)
        self._results = Results(Outcome(value, (), mapped), self._fetch)
        operation.fetch(self._results.fetches)

    def _arguments(self) -> list[Any]:
        assert self._in_flight.solo is not None
        given = self._in_flight.solo[1]
        arguments = [*given]
        for position, view in zip(self._positions, self._bound.views):  # noqa: B905
            arguments[position] = view
        for position, earlier in self._twins:
            if given[position] is given[earlier]:
                arguments[position] = arguments[earlier]
        return arguments

    def _arrays(self, values: Sequence[Any]) -> Sequence[Any]:
        return [values[position] for position in self._positions]

    def _result_of(self, operation: Operation) -> Any:
        if operation.returned:
            refresh(self._scheduler, operation, calling_frame())
        return operation.result


class ByBuffers:
    """The prepared calls that have one fingerprint, which has only the type of a buffer."""

    def __init__(self, positions: Sequence[int]) -> None:
        self.calls: Cache[PreparedCall] = Cache()
        self._positions = positions

    def key(self, values: Sequence[Any]) -> Hashable:
        """What tells the calls apart: each buffer's memory, or its name."""
        given = [values[position] for position in self._positions]
        return (*[each._part if isinstance(each, DeviceData) else each for each in given],)

    def run(self, values: Sequence[Any]) -> Any:
        """As for a prepared call."""
        call = self.calls.get(self.key(values))
        return MISSED if call is None else call.run(values)


def remember(
    cache: "Cache[PreparedCall | ByBuffers | None]",
    key: Hashable,
    call: Call,
    request: Request,
    operation: Operation,
) -> None:
    """Records a call that has just succeeded, if it has come before in this generation."""
    if key not in cache:
        cache.store(key, None)
        return
    if inner_arrays.are_followed(call.arrays):
        return
    recording = call.recording(operation.device.surroundings)
    if recording is None:
        return
    prepared = PreparedCall(call, recording, request, operation)
    if buffers := recording.positions[len(call.direct) :]:
        switch = cache.get(key)
        switch = switch if isinstance(switch, ByBuffers) else ByBuffers(buffers)
        switch.calls.store(switch.key(call.values), prepared)
        cache.store(key, switch)
    else:
        cache.store(key, prepared)
