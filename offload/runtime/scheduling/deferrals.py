"""Operations that a worker submits, because their caller must not wait."""

import itertools
import threading
import weakref
from collections.abc import Callable
from functools import partial

from offload.runtime.mapping.transfer_plan import BODY
from offload.runtime.scheduling.operation import Operation
from offload.workers import Workers

_MOST_SEATS = 16  # More detached bodies than this, at one time on one device, take turns.


class Deferrals:
    """Each waits behind one predecessor at a time, and goes to a worker when none is left.

    Every method may be repeated after an interrupt: an operation is still submitted only once.
    """

    def __init__(self, lock: threading.RLock, submit: Callable[[Operation], None]) -> None:
        self.workers = Workers("offload-worker")
        self.behind: dict[Operation, list[Operation]] = {}
        self.seats: dict[int, list[weakref.ref[Operation]]] = {}  # The last body given to each.
        self._turns = itertools.count()
        self._lock = lock
        self._submit = submit

    def seat(self, op: Operation) -> int | None:
        """Chooses a worker and a queue for a detached body that has no `stream`.

        It shares a seat with a body that it follows anyway, and otherwise takes a free one.
        Bodies under a limit on their memory all share one, because side by side their temporaries
        would add up, and a refusal would depend on timing.
        """
        if op.device.memory.limit is not None or op.request.pool is not None:
            return None
        seats = self.seats.setdefault(op.device.number, [])
        ended = [each for each in [*seats] if _has_ended(each())]  # This may call the driver.
        with self._lock:
            lasts = [each() for each in seats]
            choices = [n for n, last in enumerate(lasts) if last in op.order.predecessors]
            choices += [n for n, each in enumerate(seats) if each in ended]
            if not choices and len(seats) < _MOST_SEATS:
                seats.append(weakref.ref(op))
                return len(seats) - 1
            number = choices[0] if choices else next(self._turns) % _MOST_SEATS
            seats[number] = weakref.ref(op)
            return number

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
        key = "room" if order.room else "transfers" if request.body is None else op.label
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


def _has_ended(op: Operation | None) -> bool:
    return op is None or (op.submitted and all(fence.done() for fence in op.fences[BODY]))
