"""The body of a prepared call: a function that is ready to run on its recorded views."""

from collections.abc import Callable, Sequence
from typing import Any

from offload.backends.protocol import Fences, Queue
from offload.runtime.call.compiling import Shortcut
from offload.runtime.call.containers import SCALARS
from offload.runtime.call.invocation import Call, Recording
from offload.runtime.call.results import Outcome, Results
from offload.runtime.call.views import Views, pin_escaped_views
from offload.runtime.directives import compiled
from offload.runtime.scheduling.bodies import BodyServices, run_body
from offload.runtime.scheduling.operation import Operation, Request


class PreparedBody:
    """Only one prepared directive runs at a time, so this can hold the current run's result."""

    def __init__(
        self, call: Call, recording: Recording, request: Request, operation: Operation
    ) -> None:
        device = operation.device
        self.code = call.code
        self.same_scalars = recording.same_scalars
        self.scratch = (
            device.temporaries if request.pool is None else request.pool(device)
        ).scratch
        self.launches = call.launches
        self.outcome: Any = None  # The return value, or `Results` if that needs a download.
        self._scheduler = call.runtime.scheduler
        self._services = BodyServices(call.runtime.bodies, True, self._scheduler.promote)
        self._inside = device.surroundings
        self._bound = operation.bound
        self._function = recording.function
        self._positions = recording.positions
        self._may_escape = recording.may_escape
        self._may_spoil = recording.may_escape or recording.may_spoil
        self._twins = call.twins
        self._count = len(call.values)
        self._fetch = call.fetch
        self.shortcut: Shortcut | None = None
        if (rewrite := recording.rewrite) is not None:
            self.shortcut = rewrite.shortcut(self._function, self._bound.views, self._positions)

    def compiled(self) -> Callable[[], None] | None:
        """The C version of `run`, if there is one for this call."""
        if self._twins or not compiled.can_replay(self._count):
            return None
        record = compiled.BodyRecord(
            self,
            self._function,
            self._bound.views,
            tuple(self._positions),
            self._inside,
            self._services,
            self._scheduler.in_flight,
            self._may_spoil,
        )
        return compiled.work_of(record)

    def enqueue(self, operation: Operation | None, queue: Queue, after: Fences) -> Fences:
        """Queues the body. It has no operation yet, unless it has been promoted."""
        return queue.run(after, self.run, self.scratch, self.launches)

    def run(self) -> None:
        """Calls the function, and arranges for its result. An exception fails the call."""
        self._run(self._function)

    def resume(self, value: Any, error: BaseException | None) -> None:
        """Does the rest of `run`, after the C version has called the function."""
        outcome: list[Any] = [error, value]

        def returned(*_: Any) -> Any:
            if outcome[0] is not None:
                raise outcome.pop(0)
            return outcome.pop()

        del value, error  # A traceback would keep them, and they may refer to the views.
        self._run(returned)

    def finish(self) -> Any:
        """The result of a run that has been promoted."""
        value, self.outcome = self.outcome, None
        if has_downloads := type(value) is Results:
            value = value.finish()
        if has_downloads or self._may_escape:
            pin_escaped_views(self._scheduler.promote())
        return value

    def forget_outcome(self) -> None:
        """Drops the result of a run that has failed after its body."""
        self.outcome = None

    def arrays_in(self, values: Sequence[Any]) -> list[Any]:
        """The argument that stands for each operand."""
        return [values[position] for position in self._positions]

    def _run(self, function: Callable[..., Any]) -> None:
        self.outcome = None
        try:
            value = run_body(self._services, self._inside, function, self._arguments())
            if value is None or (type(value) in SCALARS and self._fetch):
                self.outcome = value
                if self._may_escape and self._bound.escaped():
                    self._scheduler.promote()
            else:
                run_body(self._services, self._inside, self._fetch_result, [value])
        except Exception as error:
            self.outcome = None
            self._scheduler.promote().fail(error)
        finally:
            if self._may_spoil:
                self._bound.check_views()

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
        self.outcome = Results(Outcome(value, (), mapped), self._fetch)
        operation.fetch(self.outcome.fetches)
