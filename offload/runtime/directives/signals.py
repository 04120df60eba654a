"""Signals, and the waits for them and for their tags."""

import time
from collections.abc import Generator, Hashable, Sequence
from typing import Any, Generic, NoReturn, TypeVar

from offload.errors import SignalError
from offload.runtime.core import Runtime
from offload.runtime.directives.refresh import refresh
from offload.runtime.scheduling.operation import Operation
from offload.runtime.scheduling.scheduler import Scheduler
from offload.runtime.scheduling.tags import tag_key
from offload.runtime.sites import format_site

T_co = TypeVar("T_co", covariant=True)


class Signal(Generic[T_co]):
    """A directive that may still be running. Calls with `signal=` or `stream=` return one.

    It can be awaited, and passed as `wait=` or to `offload_wait`.
    """

    __slots__ = ("__weakref__", "_operation", "_scheduler")

    def __init__(self, scheduler: Scheduler, operation: Operation) -> None:
        self._scheduler = scheduler
        self._operation = operation

    def done(self) -> bool:
        """Whether the directive has finished, well or badly. Never blocks."""
        return self._scheduler.poll(self._operation)

    def wait(self, timeout: float | None = None) -> None:
        """Blocks until the directive has finished, and raises its exception if it failed.

        After `timeout` seconds it raises `TimeoutError`, and the work goes on.
        """
        operation = self._operation
        deadline = None if timeout is None else time.monotonic() + timeout
        if not operation.retired and not self._scheduler.wait(operation, deadline):
            raise TimeoutError(
                f"the directive at {format_site(operation.site)} is still running after {timeout} s"
            )
        if operation.failure is not None:
            _raise_failure(self._scheduler, [operation])

    def result(self, timeout: float | None = None) -> T_co:
        """Waits, and gives what the body returned."""
        self.wait(timeout)
        if self._operation.returned:
            refresh(self._scheduler, self._operation)
        return self._operation.result  # type: ignore[no-any-return]

    def __await__(self) -> Generator[Any, None, T_co]:
        import asyncio

        pause = 0.0
        while not self.done():
            yield from asyncio.sleep(pause).__await__()
            pause = min(0.005, pause * 1.5 + 1e-5)
        return self.result()

    def __repr__(self) -> str:
        operation = self._operation
        tag = "" if operation.request.tag is None else f" {operation.request.tag!r}"
        stage = "running" if not self.done() else "failed" if operation.failure else "done"
        return f"<Signal{tag} from {format_site(operation.site)}: {stage}>"


def await_signals(runtime: Runtime, tags: Sequence[Any], target: Any, stream: Hashable) -> None:
    """Does the work of `offload_wait`."""
    scheduler = runtime.scheduler
    number = runtime.number_of(target)
    groups = [covered_by(runtime, tag, number) for tag in each_tag(list(tags))]
    whole = not tags or stream is not None
    stream = tag_key(stream)

    def chosen(operation: Operation) -> bool:
        here = number in (None, operation.device.number)
        return (
            here
            and operation.request.signalled
            and (stream is None or stream == operation.request.stream)
        )

    outstanding = list(filter(chosen, scheduler.operations())) if whole else []
    for operation in [*outstanding, *(operation for group in groups for operation in group)]:
        scheduler.wait(operation)
    for group in groups:
        failed = [operation for operation in group if operation.failure and not operation.reported]
        for operation in failed:
            operation.mark_reported()
        if failed:
            _raise_failure(scheduler, failed)
    with scheduler.lock:
        failed = scheduler.in_flight.failed() if whole else []
    for operation in filter(chosen, failed):
        if operation.failure is not None and not operation.failure.seen:
            operation.mark_reported()
            _raise_failure(scheduler, [operation])


def _raise_failure(scheduler: Scheduler, failed: list[Operation]) -> NoReturn:
    """Raises the first operation's exception. Any other is left for a wait with no tags."""
    failure = failed[0].failure
    assert failure is not None
    with scheduler.lock:
        for operation in failed:
            if operation.failure is failure:
                scheduler.in_flight.forget_failure(operation)
    failure.throw()


def waited_for(runtime: Runtime, wait: Any, number: int | None) -> list[Operation]:
    """The operations that a `wait=` names."""
    return [operation for tag in each_tag(wait) for operation in covered_by(runtime, tag, number)]


def each_tag(wait: Any) -> list[Any]:
    """A tag, a `Signal` or lists of them, as one list with no None or False in it."""
    is_signals = type(wait) is tuple and any(isinstance(item, Signal) for item in wait)
    if isinstance(wait, list) or is_signals:
        return [tag for item in wait for tag in each_tag(item)]
    if wait is True:
        raise SignalError("True is not a tag. Wait for the Signal that signal=True returned.")
    return [] if wait is None or wait is False else [wait]


def covered_by(runtime: Runtime, tag: Any, number: int | None) -> list[Operation]:
    """The operations behind one tag or `Signal`."""
    if isinstance(tag, Signal):
        return [tag._operation]
    key = tag_key(tag)
    with runtime.scheduler.lock:
        return runtime.scheduler.in_flight.tags.find(key, number)
