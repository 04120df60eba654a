"""Operations that a worker submits, because their caller must not wait."""

import threading
from collections.abc import Callable
from functools import partial

from offload.runtime.scheduling.operation import Operation
from offload.workers import Workers


class Deferrals:
    """Each waits behind one predecessor at a time, and goes to a worker when none is left.

    Every method may be repeated after an interrupt: an operation is still submitted only once.
    """

    def __init__(self, lock: threading.RLock, submit: Callable[[Operation], None]) -> None:
        self.workers = Workers("offload-worker")
        self.behind: dict[Operation, list[Operation]] = {}
        self._lock = lock
        self._submit = submit

    def add(self, op: Operation) -> None:
        """Has the operation submitted once its predecessors have been."""
        with self._lock:
            if not op.defer():
                return
            request, order = op.request, op.order
            for earlier in reversed(order.predecessors):
                if not earlier.submitted:
                    self.behind.setdefault(earlier, []).append(op)
                    return
        # Work that may wait long has its own worker, and holds up no plain transfer.
        key = "room" if order.room else "transfers" if request.body is None else (request.stream,)
        self.workers.put((op.device.number, key), partial(self._take_over, op))

    def release(self, earlier: Operation) -> None:
        """Moves on the operations that were waiting for `earlier` to be submitted."""
        for op in self.behind.get(earlier, ()):
            self.add(op)
        self.behind.pop(earlier, None)

    def _take_over(self, op: Operation) -> None:
        with self._lock:
            is_mine = op.take()
        if is_mine:
            self._submit(op)
