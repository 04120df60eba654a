"""Points in a stream, which the host can poll and other streams can wait for."""

import time
from typing import cast

from cupy.cuda import runtime

from offload.backends.cuda import driver
from offload.backends.cuda.engine import FEEDER_BUSY, Feeder, Ring
from offload.backends.protocol import Fences

_DISABLE_TIMING = 2
# After this long a wait sleeps between looks, for a hundredth of the time so far at most.
_SPIN_SECONDS = 0.003
_LONGEST_SLEEP = 0.001
_QUICK_LOOKS = range(32)  # These looks take about 50 microseconds.
_stream_query = runtime.streamQuery


class Event:
    """Made and recorded with the stream's device current.

    A staged copy also has a host side: `chunk` of `ring`, which a download finishes last.
    """

    __slots__ = ("_chunk", "_done", "_ring", "handle")

    def __init__(self, stream: int, ring: Ring | None = None) -> None:
        self.handle = 0
        self.handle = runtime.eventCreateWithFlags(_DISABLE_TIMING)
        self._ring = ring
        self._chunk = ring.queued() if ring else 0
        self._done = False
        runtime.eventRecord(self.handle, stream)

    def done(self) -> bool:
        """Whether the work before it has finished."""
        if not self._done:
            status = driver.event_query(self.handle)
            if status == driver.NOT_READY:
                return False
            driver.check(status)
            self._done = self._ring is None or self._ring.help(self._chunk, 0.0)
        return self._done

    def wait(self, deadline: float | None = None) -> bool:
        """Polls, because a blocking driver call would take neither a time-out nor Ctrl-C."""
        if self.done():
            return True
        start = time.monotonic()
        if self._ring is not None and deadline is None:
            self._ring.help(self._chunk, _SPIN_SECONDS)
        while not self.done():
            now = time.monotonic()
            if deadline is not None and now >= deadline:
                return False
            if now - start > _SPIN_SECONDS:
                _nap(now - start)
        return True

    def hold(self, stream: int) -> None:
        """Makes a stream, on any device, wait for it."""
        runtime.streamWaitEvent(stream, self.handle)
        if self._ring is not None and not self._ring.upward:
            driver.check(self._ring.join(self._chunk, stream))

    def __del__(self) -> None:
        if self.handle and driver is not None and driver.in_parent():
            driver.event_destroy(self.handle)


class FedEvent(Event):
    """The end of an upload that a feeder queues. The event is valid only once it has done that."""

    __slots__ = ("_feeder", "_number")

    def __init__(self, feeder: Feeder) -> None:
        """It belongs to the next copy that the feeder is given."""
        self.handle = 0
        self.handle = runtime.eventCreateWithFlags(_DISABLE_TIMING)
        self._ring, self._chunk, self._done = None, 0, False
        self._feeder, self._number = feeder, feeder.started() + 1

    def done(self) -> bool:
        """Whether the upload has finished."""
        return self._done or (self._is_recorded(block=False) and super().done())

    def hold(self, stream: int) -> None:
        """Makes a stream wait for the upload, once the feeder has queued all of it."""
        self._is_recorded(block=True)
        super().hold(stream)

    def _is_recorded(self, block: bool) -> bool:
        status = self._feeder.wait(self._number, block)
        if status != FEEDER_BUSY:
            driver.check(status)
        return status != FEEDER_BUSY


def drain(stream: int) -> None:
    """Polls until a stream is empty.

    CuPy's query is the quicker and holds the interpreter lock, so it serves for the first looks.
    """
    for _ in _QUICK_LOOKS:
        if not _stream_query(stream):
            return
    start = time.monotonic()
    while (status := driver.stream_query(stream)) == driver.NOT_READY:
        if (waited := time.monotonic() - start) > _SPIN_SECONDS:
            _nap(waited)
    driver.check(status)


def _nap(waited: float) -> None:
    time.sleep(min(_LONGEST_SLEEP, waited / 100))


def pending(fences: Fences) -> list[Event]:
    """Those that are not done."""
    return [cast(Event, fence) for fence in fences if not fence.done()]


class on_device:
    """Makes a device current, which also gives a new thread the context that the driver needs."""

    __slots__ = ("_before", "_physical")

    def __init__(self, physical: int) -> None:
        self._physical = physical

    def __enter__(self) -> None:
        self._before = runtime.getDevice()
        runtime.setDevice(self._physical)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self._before != self._physical:
            runtime.setDevice(self._before)
