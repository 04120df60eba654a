"""Background threads, and a way to wait for them that Ctrl-C cannot break.

`concurrent.futures` does not serve: it refuses new jobs once the interpreter begins to exit,
which is just when outstanding work has to finish. Nor does `threading.Condition`: it is written in
Python, so Ctrl-C can strike after it has taken its lock and before anything will release it.
"""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from queue import Empty, SimpleQueue

Job = Callable[[], None]
# A waiting thread wakes at least this often, because not every kind of interrupt wakes a sleeping
# thread.
_LONGEST_NAP = 0.05


class Bell:
    """Wakes threads to look at their conditions again. It has no lock."""

    def __init__(self) -> None:
        self.sleepers: set[SimpleQueue[None]] = set()

    def ring(self) -> None:
        """Wakes every waiting thread. Call it after changing what they wait for."""
        for sleeper in self.sleepers.copy():
            sleeper.put(None)

    def wait(self, condition: Callable[[], bool], deadline: float | None = None) -> bool:
        """Blocks until `condition` holds, or gives False at `deadline` (by `time.monotonic`)."""
        sleeper: SimpleQueue[None] = SimpleQueue()
        try:
            self.sleepers.add(sleeper)
            while not condition():
                left = _LONGEST_NAP if deadline is None else deadline - time.monotonic()
                if left <= 0:
                    return False
                with contextlib.suppress(Empty):
                    sleeper.get(timeout=min(_LONGEST_NAP, left))
            return True
        finally:
            self.sleepers.discard(sleeper)


class Workers:
    """Runs jobs in order for each key, and at once for different keys.

    A job must not raise. Threads start on demand, and stay until `close`.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        # The lock is re-entrant because a finalizer may put a job during any allocation.
        self._lock = threading.RLock()
        self._jobs: dict[Hashable, deque[Job]] = {}
        self._ready: SimpleQueue[tuple[Hashable] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._idle = Bell()

    def put(self, key: Hashable, job: Job) -> None:
        """Runs `job` after the jobs already put under `key`."""
        with self._lock:
            if key in self._jobs:
                self._jobs[key].append(job)
            else:
                self._jobs[key] = deque([job])
                self._ready.put((key,))
        self.prepare(len(self._jobs))

    def prepare(self, threads: int) -> None:
        """Starts threads now, so that a later `put` need not."""
        while len(self._threads) < threads:
            thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
            try:
                thread.start()
            except RuntimeError:
                # There are too many threads, or Python is exiting. The jobs take turns on the
                # threads that exist.
                if self._threads:
                    return
                raise
            self._threads.append(thread)

    def finish(self) -> None:
        """Blocks until no job is left."""
        self._idle.wait(lambda: not self._jobs or not self._threads)

    def close(self) -> None:
        """Ends the threads, once they have nothing to do."""
        self.finish()
        threads, self._threads = self._threads, []
        self._ready.put(None)
        self._ready = SimpleQueue()
        for thread in threads:
            thread.join()

    def _serve(self) -> None:
        queue = self._ready
        while ready := queue.get():
            while self._run_next(ready[0]):
                pass
            self._idle.ring()
        queue.put(None)  # This passes the signal to stop on to the next thread.

    def _run_next(self, key: Hashable) -> bool:
        with self._lock:
            if not self._jobs[key]:
                del self._jobs[key]
                return False
            job = self._jobs[key].popleft()
        job()
        return True
