"""Device times for reports and traces, from timing events, and NVTX ranges for Nsight."""

import threading
import time
from collections.abc import Callable
from typing import Any

import cupy
from cupy.cuda import runtime

from offload.backends.cuda.fences import on_device
from offload.backends.protocol import Copy, Fences, Queue, Supply, Work

# The origin is renewed this often, because elapsed times have only single precision and the host's
# clock drifts apart from the GPU's.
_ORIGIN_SECONDS = 5.0
_ORIGIN_PATIENCE = 0.002


class _TimedCopies(threading.local):
    # The stopwatch is set only while this thread queues copies that are timed.
    stopwatch: "EventStopwatch | None" = None


_timing = _TimedCopies()


def stamp(stream: int) -> None:
    """A lane calls this before and after its copies. It does nothing unless they are timed."""
    if _timing.stopwatch is not None:
        _timing.stopwatch.stamp(stream)


def is_on() -> bool:
    """Whether this thread is queueing copies that are timed."""
    return _timing.stopwatch is not None


class EventClock:
    """Relates one GPU's events to `time.perf_counter`."""

    def __init__(self, physical: int) -> None:
        self._physical = physical
        with on_device(physical):
            self._stream = cupy.cuda.Stream(non_blocking=True)
            event = _record(self._stream.ptr)
            event.synchronize()
        self._origin = event, time.perf_counter()
        # The first event on a stream is slow, so this origin is rough and is renewed at once.
        self._renew_at = 0.0

    def __call__(self, name: str) -> "EventStopwatch":
        """A stopwatch for one step."""
        now = time.perf_counter()
        if now > self._renew_at:
            self._renew_at = now + _ORIGIN_SECONDS
            with on_device(self._physical):
                event = _record(self._stream.ptr)
                while time.perf_counter() < now + _ORIGIN_PATIENCE:
                    if event.done:
                        self._origin = event, time.perf_counter()
                        break
        return EventStopwatch(name, self._physical, *self._origin)


class EventStopwatch:
    """Times one step, from the first of its events to the last."""

    def __init__(self, name: str, physical: int, origin: Any, origin_time: float) -> None:
        self._name = name
        self._physical = physical
        self._origin = origin
        self._origin_time = origin_time
        self._events: list[Any] = []

    def stamp(self, stream: int) -> None:
        """Puts an event at the stream's end."""
        with on_device(self._physical):
            self._events.append(_record(stream))

    def copy(
        self, queue: Queue, step: Callable[[Fences, Supply], Fences], after: Fences, supply: Supply
    ) -> Fences:
        """Queues an upload or a download."""
        # A synchronous queue makes small copies on its own stream.
        own = getattr(queue, "stream", None)

        def stamped() -> list[Copy]:
            copies = list(supply())
            if own is not None:
                self.stamp(own.ptr)
            return copies

        self._push()
        _timing.stopwatch = self
        try:
            fences = step(after, stamped)
            if own is not None:
                self.stamp(own.ptr)
            return fences
        finally:
            _timing.stopwatch = None
            self._pop()

    def run(self, body: Work) -> None:
        """Runs and times a body. It is called inside a queue's `run`."""
        stream = cupy.cuda.get_current_stream().ptr
        self.stamp(stream)
        self._push()
        try:
            body()
        finally:
            self._pop()
        self.stamp(stream)

    def read(self) -> tuple[float, float] | None:
        """Gives the step's start and end times. Call it once the step has ended.

        Gives None if the step did nothing, or if the device has faulted.
        """
        events, self._events = self._events, []
        if len(events) < 2:
            return None
        try:
            with on_device(self._physical):
                first = self._origin_time + _seconds(self._origin, events[0])
                offsets = [0.0] + [_seconds(events[0], event) for event in events[1:]]
        except runtime.CUDARuntimeError:
            return None
        return first + min(offsets), first + max(offsets)

    def _push(self) -> None:
        if cupy.cuda.nvtx.available:
            cupy.cuda.nvtx.RangePush(self._name)

    def _pop(self) -> None:
        if cupy.cuda.nvtx.available:
            cupy.cuda.nvtx.RangePop()


def _record(stream: int) -> Any:
    event = cupy.cuda.Event()
    runtime.eventRecord(event.ptr, stream)
    return event


def _seconds(start: Any, end: Any) -> float:
    return float(runtime.eventElapsedTime(start.ptr, end.ptr)) / 1000
