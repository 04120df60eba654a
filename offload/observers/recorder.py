"""When each step of each directive ran on its device. Reports, traces and profiles build on it."""

import itertools
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol

from offload.backends.emulated.stopwatch import ThreadStopwatch
from offload.backends.protocol import Copy, Fences, Queue, Scratch, Supply, Work
from offload.observers.naming import title_of
from offload.runtime.mapping.device import Device
from offload.runtime.mapping.transfer_plan import BODY, DOWNLOAD, POISON, UPLOAD
from offload.runtime.scheduling.observer import Observer
from offload.runtime.scheduling.operation import Operation
from offload.runtime.scheduling.tags import tag_key
from offload.runtime.sites import Site
from offload.tabular import printable

PHASES = ("upload", "body", "download")


class Stopwatch(Protocol):
    """Times one step of one device, by `time.perf_counter`."""

    def copy(
        self, queue: Queue, step: Callable[[Fences, Supply], Fences], after: Fences, supply: Supply
    ) -> Fences:
        """Queues an upload or a download."""

    def run(self, body: Work) -> None:
        """Runs and times a body. It is called inside a queue's `run`."""

    def read(self) -> tuple[float, float] | None:
        """Gives the step's start and end times. Call it once the step has ended."""


class Span(NamedTuple):
    """One step on the device."""

    phase: int
    start: float
    end: float
    nbytes: int


@dataclass(eq=False, slots=True)
class Record:
    """One directive. It holds no array."""

    number: int
    title: str
    site: Site
    device: int
    thread: str
    signalled: bool
    tag: str | None
    stream: str | None
    issued: float
    ended: float = 0.0  # This is the time at which the directive retired.
    sent: int = 0
    received: int = 0
    error: str | None = None
    # Whether this is a share of a pipeline that was issued to another device.
    is_share: bool = False
    # Each item is an earlier record, a phase of that record, and the phase of this one that follows
    # it.
    follows: list[tuple["Record", int, int]] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)

    def seconds(self, phase: int) -> float:
        """Device time in one phase."""
        return sum(span.end - span.start for span in self.spans if span.phase == phase)


class _Step:
    nbytes = 0

    def __init__(self, phase: int, stopwatch: Stopwatch) -> None:
        self.phase = phase
        self.stopwatch = stopwatch


class Recorder(Observer):
    """Keeps a `Record` of each directive."""

    def __init__(self, records: list[Record] | None) -> None:
        """Finished records are appended to `records`, if there is such a list."""
        self.records = records
        self.running: dict[Operation, tuple[Record, list[_Step]]] = {}
        self._numbers = itertools.count()
        self._known: weakref.WeakKeyDictionary[Operation, Record] = weakref.WeakKeyDictionary()
        # For each tag, this has the latest record on each device.
        self._tagged: dict[Hashable, dict[int, Record]] = {}
        self._clocks: dict[Device, Callable[[str], Stopwatch]] = {}

    def admitted(self, operation: Operation) -> None:
        record = Record(
            next(self._numbers),
            title_of(operation),
            operation.site,
            operation.device.number,
            threading.current_thread().name,
            operation.request.signalled,
            None if operation.request.tag is None else repr(operation.request.tag),
            None if operation.request.stream is None else repr(operation.request.stream),
            time.perf_counter(),
        )
        self.running[operation] = record, []
        for companion in operation.request.companions:
            if companion in self.running:
                share, _ = self.running[companion]
                share.title, share.is_share = record.title, True
        if self.records is not None:
            self._link(operation, record)

    def watch(self, operation: Operation, queue: Queue) -> Queue:
        if operation not in self.running:
            return queue
        return _TimedQueue(queue, self._clock(operation.device), *self.running[operation])

    def finished(self, operation: Operation) -> None:
        if operation in self.running:
            record, steps = self.running.pop(operation)
            record.ended = time.perf_counter()
            record.sent, record.received = operation.sent, operation.received
            if operation.failure is not None:
                record.error = type(operation.failure.error).__name__
            for step in steps:
                if (step.nbytes or step.phase == BODY) and (times := step.stopwatch.read()):
                    record.spans.append(Span(step.phase, *times, step.nbytes))
            self.completed(operation, record)

    def completed(self, operation: Operation, record: Record) -> None:
        """Called once a directive's record is complete."""
        if self.records is not None:
            self.records.append(record)

    def _link(self, operation: Operation, record: Record) -> None:
        """Notes the records that a directive follows.

        They are those that it waits for, finished or not, and those that the runtime has ordered it
        after.
        """
        waited = [self._known.get(earlier) for earlier in operation.request.waits]
        for tag in tags_in(operation.request.wait_clause):
            waited += self._tagged.get(tag, {}).values()
        follows = {earlier: (DOWNLOAD, UPLOAD) for earlier in waited if earlier}
        for phase, steps in enumerate(operation.order.after):
            for other, at in steps:
                if earlier := self._known.get(other):
                    follows.setdefault(earlier, (at, phase))
        record.follows = [(earlier, *phases) for earlier, phases in follows.items()]
        self._known[operation] = record
        if operation.request.tag is not None:
            self._tagged.setdefault(operation.request.tag, {})[record.device] = record

    def _clock(self, device: Device) -> Callable[[str], Stopwatch]:
        if device not in self._clocks:
            backend: Any = device.start()
            if backend.bodies_on_caller:
                from offload.backends.cuda.timing import EventClock

                self._clocks[device] = EventClock(backend.physical)
            else:
                self._clocks[device] = ThreadStopwatch
        return self._clocks[device]


def tags_in(wait: Any) -> list[Hashable]:
    """The tags in a `wait=`, without its `Signal`s."""
    if isinstance(wait, list):
        return [tag for item in wait for tag in tags_in(item)]
    parts = wait if type(wait) is tuple else [wait]
    return [] if wait is None or any(hasattr(x, "_operation") for x in parts) else [tag_key(wait)]


class _TimedQueue:
    def __init__(
        self, queue: Queue, clock: Callable[[str], Stopwatch], record: Record, steps: list[_Step]
    ) -> None:
        self._queue = queue
        self._clock = clock
        self._title = printable(record.title)
        self._steps = steps

    def __getattr__(self, name: str) -> Any:
        return getattr(self._queue, name)

    def upload(self, after: Fences, supply: Supply) -> Fences:
        return self._copy(UPLOAD, self._queue.upload, after, supply)

    def run(self, after: Fences, body: Work, scratch: Scratch, launches: bool) -> Fences:
        timed = partial(self._step(BODY).stopwatch.run, body)
        return self._queue.run(after, timed, scratch, launches)

    def download(self, after: Fences, supply: Supply) -> Fences:
        return self._copy(DOWNLOAD, self._queue.download, after, supply)

    def finish(self, after: Fences) -> Fences:
        return self._queue.finish(after)

    def mark(self) -> Fences:
        return self._queue.mark()

    def _step(self, phase: int) -> _Step:
        step = _Step(phase, self._clock(f"{self._title}: {PHASES[phase]}"))
        self._steps.append(step)
        return step

    def _copy(
        self, phase: int, put: Callable[[Fences, Supply], Fences], after: Fences, supply: Supply
    ) -> Fences:
        step = self._step(phase)

        def counted() -> Sequence[Copy]:
            copies = supply()
            step.nbytes = sum(c.device.nbytes for c in copies if c.host.address != _POISON_ADDRESS)
            return copies

        return step.stopwatch.copy(self._queue, put, after, counted)


_POISON_ADDRESS = POISON.ctypes.data
