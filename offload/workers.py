"""Background threads that run jobs in order for each key, and at once for different keys.

`concurrent.futures` does not serve: it refuses new jobs once the interpreter begins to exit,
which is just when outstanding work has to finish.
"""

import threading
from collections import deque
from collections.abc import Callable, Hashable
from queue import SimpleQueue

Job = Callable[[], None]


class Workers:
    """A job must not raise. Threads start on demand, and stay until `close`."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.Lock()
        self._jobs: dict[Hashable, deque[Job]] = {}
        self._ready: SimpleQueue[tuple[Hashable] | None] = SimpleQueue()
        self._threads = 0

    def put(self, key: Hashable, job: Job) -> None:
        """Runs `job` after the jobs already put under `key`."""
        with self._lock:
            if key in self._jobs:
                self._jobs[key].append(job)
                return
            self._jobs[key] = deque([job])
            self._ready.put((key,))
            needed = len(self._jobs)
        self.prepare(needed)

    def prepare(self, threads: int) -> None:
        """Starts threads now, so that a later `put` need not."""
        with self._lock:
            missing = max(0, threads - self._threads)
            self._threads += missing
        for _ in range(missing):
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()

    def close(self) -> None:
        """Lets each thread end once it has nothing to do."""
        with self._lock:
            for _ in range(self._threads):
                self._ready.put(None)
            self._threads = 0

    def _serve(self) -> None:
        while ready := self._ready.get():
            while self._run_next(ready[0]):
                pass

    def _run_next(self, key: Hashable) -> bool:
        with self._lock:
            if not self._jobs[key]:
                del self._jobs[key]
                return False
            job = self._jobs[key].popleft()
        job()
        return True
