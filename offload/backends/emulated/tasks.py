"""The emulated hardware: tasks that run once their fences are done."""

import os
import random
import threading
import weakref
from collections.abc import Callable, Hashable
from functools import partial
from typing import cast

from offload.backends.protocol import Fences
from offload.errors import DeviceFaultError
from offload.workers import Bell, Workers


class Task:
    """One step of an operation, and the fence for its end.

    With `fifo` it also follows the previous task of its engine.
    """

    def __init__(
        self,
        machine: "Machine",
        engine: Hashable,
        after: Fences,
        work: Callable[[], None],
        fifo: bool,
    ) -> None:
        self.machine = machine
        self.engine = engine
        self.blockers = list(cast(tuple[Task, ...], after))
        self.work: Callable[[], None] | None = work
        self.fifo = fifo
        self.finished = False
        self.dependents: list[Task] = []

    def done(self) -> bool:
        """Whether the step has run."""
        if not self.finished:
            self.machine.polled()
            return False
        if self.machine.fault:
            raise DeviceFaultError("the emulated device faulted") from self.machine.fault
        return True

    def wait(self, deadline: float | None = None) -> bool:
        """Blocks until the step has run, or gives False at `deadline`."""
        return (self.finished or self.machine.wait(self, deadline)) and self.done()


class Machine:
    """Every engine of every emulated device.

    Each engine is a thread. A task that must wait does not hold up any engine.
    """

    def __init__(self) -> None:
        self.fault: Exception | None = None
        self._reset()
        _machines.add(self)

    def put(self, task: Task) -> None:
        """Queues a task. It may be repeated after an interrupt, and the task still runs once."""
        with self._lock:
            if task.fifo:
                if task.engine in self._last:
                    task.blockers += [self._last[task.engine]]
                self._last[task.engine], task.fifo = task, False
            while task.blockers and task.blockers[-1].finished:
                task.blockers.pop()
            if task.blockers:
                task.blockers[-1].dependents.append(task)
                return
        self._start(task)

    def polled(self) -> None:
        """Called when the host has polled a task and found it unfinished."""

    def wait(self, task: Task, deadline: float | None) -> bool:
        """Blocks until the task has run, or gives False at `deadline`."""
        return self._bell.wait(lambda: task.finished, deadline)

    def close(self) -> None:
        """Ends the threads."""
        self._workers.close()

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._bell = Bell()
        self._workers = Workers("offload-emulated")
        self._last: dict[Hashable, Task] = {}

    def _start(self, task: Task) -> None:
        self._workers.put(task.engine, partial(self._run, task))

    def _run(self, task: Task) -> None:
        if task.work is None:
            return
        try:
            task.work()
        except Exception as error:  # A body's own exceptions never get here.
            self.fault = error
        except BaseException:
            # The operation has already recorded the SystemExit that its body raised.
            pass
        task.work = None
        with self._lock:
            task.finished = True
            if self._last.get(task.engine) is task:
                del self._last[task.engine]
        dependents, task.dependents = task.dependents, []
        for dependent in dependents:
            self.put(dependent)
        self._bell.ring()


class SeededMachine(Machine):
    """Runs ready tasks in a random order, late, and only on a thread that polls or waits.

    A missing fence therefore shows, and shows again with the same seed. A body must not block.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._random = random.Random(seed)
        self._eagerness = self._random.choice((0.02, 0.2, 0.6))

    def polled(self) -> None:
        if not self._busy and self._random.random() < self._eagerness:
            self._run_any()

    def wait(self, task: Task, deadline: float | None) -> bool:
        def reach() -> bool:
            while not task.finished and self._run_any():
                pass
            return task.finished

        return self._bell.wait(reach, deadline)

    def _reset(self) -> None:
        super()._reset()
        self._ready: list[Task] = []
        # The lock is re-entrant because a body that is short of memory waits for other tasks.
        self._turn = threading.RLock()
        self._busy = 0

    def _start(self, task: Task) -> None:
        self._ready.append(task)
        self._bell.ring()

    def _run_any(self) -> bool:
        with self._turn:
            if not self._ready:
                return False
            self._busy += 1
            self._run(self._ready.pop(self._random.randrange(len(self._ready))))
            self._busy -= 1
            return True


_machines: "weakref.WeakSet[Machine]" = weakref.WeakSet()


def _after_fork() -> None:
    for machine in _machines:
        machine._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
