"""The emulated hardware: tasks that run on an engine's thread once their fences are done."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Hashable
from typing import cast

from offload.backends.protocol import Fences
from offload.errors import DeviceFaultError
from offload.workers import Workers


class Task:
    """One step of an operation, and the fence for its end."""

    def __init__(self, machine: "Machine", engine: Hashable, work: Callable[[], None]) -> None:
        self.machine = machine
        self.engine = engine
        self.work: Callable[[], None] | None = work
        self.finished = False
        self.blockers = 0
        self.dependents: list[Task] = []

    def done(self) -> bool:
        """Whether the step has run."""
        if self.finished and self.machine.fault:
            raise DeviceFaultError("the emulated device faulted") from self.machine.fault
        return self.finished

    def wait(self, deadline: float | None = None) -> bool:
        """Blocks until the step has run, or gives False at `deadline`."""
        if not self.finished:
            timeout = None if deadline is None else deadline - time.monotonic()
            with self.machine.changed:
                self.machine.changed.wait_for(lambda: self.finished, timeout)
        return self.done()


class Machine:
    """Every engine of every emulated device. A task that must wait holds up no other."""

    def __init__(self) -> None:
        self.fault: Exception | None = None
        self._reset()
        _machines.add(self)

    def _reset(self) -> None:
        self.changed = threading.Condition()
        self._workers = Workers("offload-emulated")
        self._last: dict[Hashable, Task] = {}

    def put(self, engine: Hashable, after: Fences, work: Callable[[], None], fifo: bool) -> Task:
        """Queues `work`. With `fifo` it also follows the engine's previous task."""
        task = Task(self, engine, work)
        with self.changed:
            earlier = list(cast(tuple[Task, ...], after))
            if fifo:
                earlier += [self._last[engine]] if engine in self._last else []
                self._last[engine] = task
            for blocker in earlier:
                if not blocker.finished:
                    blocker.dependents.append(task)
                    task.blockers += 1
            if not task.blockers:
                self._start(task)
        return task

    def close(self) -> None:
        """Ends the threads."""
        self._workers.close()

    def _start(self, task: Task) -> None:
        self._workers.put(task.engine, lambda: self._run(task))

    def _run(self, task: Task) -> None:
        try:
            assert task.work is not None
            task.work()
        except Exception as error:  # a body's own exceptions never get here
            self.fault = error
        except BaseException:  # the operation has recorded the SystemExit that its body raised
            pass
        task.work = None
        with self.changed:
            task.finished = True
            if self._last.get(task.engine) is task:
                del self._last[task.engine]
            while task.dependents:
                dependent = task.dependents.pop(0)
                dependent.blockers -= 1
                if not dependent.blockers:
                    self._start(dependent)
            self.changed.notify_all()


_machines: "weakref.WeakSet[Machine]" = weakref.WeakSet()


def _after_fork() -> None:
    for machine in _machines:
        machine._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
