"""Times of the emulated device's steps, for reports and traces."""

import threading
import time
from collections.abc import Callable, Sequence

from offload.backends.protocol import Copy, Fences, Queue, Supply, Work


class _ThisThread(threading.local):
    copying: "ThreadStopwatch | None" = None


_this_thread = _ThisThread()


class ThreadStopwatch:
    """Times one step, on the thread that performs it."""

    def __init__(self, name: str) -> None:
        self._start: float | None = None
        self._end: float | None = None

    def copy(
        self, queue: Queue, step: Callable[[Fences, Supply], Fences], after: Fences, supply: Supply
    ) -> Fences:
        """Queues an upload or a download, and starts timing when the engine asks for its copies."""

        def started() -> Sequence[Copy]:
            copies = supply()
            self._start, _this_thread.copying = time.perf_counter(), self
            return copies

        return step(after, started)

    def run(self, body: Work) -> None:
        """Runs and times `body`. The caller must be inside a queue's `run`."""
        self._start = time.perf_counter()
        try:
            body()
        finally:
            self.stop()

    def stop(self) -> None:
        """Records the end of the step. Calls after the first change nothing."""
        self._end = self._end or time.perf_counter()

    def read(self) -> tuple[float, float] | None:
        """The step's start and end times, or None if it never ran. Call this after the step."""
        self.stop()
        return None if self._start is None or self._end is None else (self._start, self._end)


def end_copy() -> None:
    """Stops the stopwatch of the copy that the calling thread has just performed, if any.

    An engine calls this after its copies, before any work that follows them can start.
    """
    if _this_thread.copying is not None:
        _this_thread.copying.stop()
        _this_thread.copying = None
