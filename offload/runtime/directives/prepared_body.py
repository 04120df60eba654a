"""The body of a prepared call: a function that is ready to run on its recorded views."""

from collections.abc import Sequence
from typing import Any

from offload.backends.protocol import Fences, Queue
from offload.runtime.call.containers import SCALARS
from offload.runtime.call.invocation import Call, Recording
from offload.runtime.call.results import Outcome, Results
from offload.runtime.call.views import Views, pin_escaped_views
from offload.runtime.scheduling.bodies import BodyServices, run_body
from offload.runtime.scheduling.operation import Operation, Request


class PreparedBody:
    """Only one prepared directive runs at a time, so this can hold the current run's result."""

    def __init__(
        self, call: Call, recording: Recording, request: Request, operation: Operation
    ) -> None:
        device = operation.device
        self.is_current = call.code.is_current
        self.same_scalars = recording.same_scalars
        self.scratch = (
            device.temporaries if request.pool is None else request.pool(device)
        ).scratch
        self.launches = call.launches
        self.value: Any = None  # It is a result that needs no download.
        self._results: Results | None = None  # And this has any other.
        self._scheduler = call.runtime.scheduler
        self._services = BodyServices(call.runtime.bodies, True, self._scheduler.promote)
        self._inside = device.surroundings
        self._bound = operation.bound
        self._function = recording.function
        self._positions = recording.positions
        self._may_escape = recording.may_escape
        self._may_spoil = recording.may_escape or recording.may_spoil
        self._twins = call.twins
        self._takes_only_views = self._positions == [*range(len(call.values))] and not call.twins
        self._fetch = call.fetch

    def enqueue(self, operation: Operation, queue: Queue, after: Fences) -> Fences:
        """Queues `run`. `PreparedDirective.run` does the same without this call."""
        return queue.run(after, self.run, self.scratch, self.launches)

    def run(self) -> None:
        """Calls the function, and arranges for its result. An exception fails the call."""
        self.value = self._results = None
        views = self._bound.views
        try:
            value = run_body(
                self._services,
                self._inside,
                self._function,
                views if self._takes_only_views else self._arguments(),
            )
            if value is None or (type(value) in SCALARS and self._fetch):
                self.value = value
                if self._may_escape and self._bound.escaped():
                    self._scheduler.promote()
            else:
                run_body(self._services, self._inside, self._fetch_result, [value])
        except Exception as error:
            self._results = None
            self._scheduler.promote().fail(error)
        finally:
            if self._may_spoil:
                self._bound.check_views()

    def finish(self) -> Any:
        """The result of a run that has been promoted."""
        results, self._results = self._results, None
        value = self.value if results is None else results.finish()
        if results is not None or self._may_escape:
            del results  # It refers to the views, which would look as if they had escaped.
            pin_escaped_views(self._scheduler.promote())
        return value

    def arrays_in(self, values: Sequence[Any]) -> list[Any]:
        """The argument that stands for each operand."""
        return [values[position] for position in self._positions]

    def _arguments(self) -> list[Any]:
        solo = self._scheduler.in_flight.solo
        assert solo is not None
        given = solo[1]
        arguments = [*given]
        for position, view in zip(self._positions, self._bound.views):  # noqa: B905
            arguments[position] = view
        for position, earlier in self._twins:
            if given[position] is given[earlier]:
                arguments[position] = arguments[earlier]
        return arguments

    def _fetch_result(self, value: Any) -> None:
        operation, views = self._scheduler.promote(), self._bound.views
        mapped = Views(operation, views, operation.request.arrays)
        for index in range(len(views)):
            mapped.give_argument(index)
        self._results = Results(Outcome(value, (), mapped), self._fetch)
        operation.fetch(self._results.fetches)
