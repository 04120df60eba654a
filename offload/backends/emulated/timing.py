"""Times of the emulated device's steps, for reports and traces."""

import threading
import time
from collections.abc import Callable, Sequence

from offload.backends.protocol import Copy, Fences, Queue, Supply, Work


class _Engine(threading.local):
    copying: "ThreadStopwatch | None" = None


_engine = _Engine()


class ThreadStopwatch:
    """Times one step, on the thread that performs it."""

    def __init__(self, name: str) -> None:
        self._start: float | None = None
        self._end: float | None = None

    def copy(
        self, queue: Queue, step: Callable[[Fences, Supply], Fences], after: Fences, supply: Supply
    ) -> Fences:
        """Queues an upload or a download."""

        def started() -> Sequence[Copy]:
            copies = supply()
            self._start, _engine.copying = time.perf_counter(), self
            return copies

        return step(after, started)

    def run(self, body: Work) -> None:
        """Inside a queue's `run`."""
        self._start = time.perf_counter()
        try:
            body()
        finally:
            self.stop()

    def stop(self) -> None:
        """Only the first call counts."""
        self._end = self._end or time.perf_counter()

    def read(self) -> tuple[float, float] | None:
        """Once the step has ended: its start and end, or None if it never ran."""
        self.stop()
        return None if self._start is None or self._end is None else (self._start, self._end)


def end_copy() -> None:
    """An engine calls this after its copies, before anything that follows them can start."""
    if _engine.copying is not None:
        _engine.copying.stop()
        _engine.copying = None
