"""The process's runtime: made at first use, ended by `shutdown()` or exit, and mended by a fork."""

import atexit
import os
import threading
import weakref
from collections.abc import Callable

from offload.errors import OffloadError
from offload.runtime.core import HOST_POOLS, Runtime
from offload.runtime.generation import generation
from offload.runtime.scheduling.observer import Observer

observer_factories: list[Callable[[Runtime], list[Observer]]] = []

_current: Runtime | None = None
_creating = threading.Lock()
_closed: weakref.WeakSet[Runtime] = weakref.WeakSet()
_forking: list["threading.Lock | threading.RLock"] = []  # The locks that are held across a fork.
_inherited: list[Runtime] = []  # Releasing these in a child would call the parent's driver.


def current() -> Runtime:
    """The runtime, which is made if there is none."""
    global _current
    if _current is None:
        with _creating:
            _current = _current or _new_runtime()
    return _current


def shutdown(exiting: bool = False) -> None:
    """Waits for all work, and discards the runtime."""
    runtime = _current
    if runtime is None:
        return
    for observer in runtime.scheduler.observers:
        observer.draining()
    runtime.drain(exiting)
    with _creating:
        if runtime in _closed:
            return
        _closed.add(runtime)
    try:
        for observer in runtime.scheduler.observers:
            observer.closing()
    finally:
        _discard()
        if not runtime.scheduler.operations():  # Otherwise another thread is using its memory.
            runtime.close()


def _new_runtime() -> Runtime:
    runtime = Runtime()
    for make in observer_factories:
        for observer in make(runtime):
            runtime.scheduler.add_observer(observer)
    return runtime


def _discard() -> None:
    global _current
    _current = None
    generation.advance()


def _before_fork() -> None:
    locks: list[threading.Lock | threading.RLock] = [_creating]
    locks += [_current.scheduler.lock] if _current else []
    locks += [pools.lock for pools in HOST_POOLS.values()]
    for lock in locks:
        lock.acquire()
        _forking.append(lock)


def _after_fork() -> None:
    while _forking:
        _forking.pop().release()


def _in_child() -> None:
    _after_fork()
    if _current is None:
        return
    error = OffloadError("this work was in flight in the parent process when it forked")
    _current.scheduler.after_fork(error, may_poll=not _current.on_gpu)
    if _current.on_gpu:
        _inherited.append(_current)
        _discard()


atexit.register(shutdown, exiting=True)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
