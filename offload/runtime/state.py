"""The process's runtime: made at first use, and again after `shutdown()`."""

import atexit
import contextlib
import operator
import os
import re
import sys
import threading
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from offload import backends
from offload.backends.protocol import Backend, Platform
from offload.errors import ClauseError, DeviceUnavailableError, OffloadError
from offload.runtime.mapping.device import Device
from offload.runtime.memory.host_memory import HostPools
from offload.runtime.scheduling.observer import Observer
from offload.runtime.scheduling.operation import Failure
from offload.runtime.scheduling.scheduler import Scheduler
from offload.runtime.scheduling.services import BodyServices
from offload.runtime.sites import format_site
from offload.settings import read_settings

region_target: ContextVar[int | None] = ContextVar("region_target", default=None)
observer_factories: list[Callable[["Runtime"], list[Observer]]] = []
_pools = {False: HostPools(), True: HostPools()}  # by whether there may be a GPU


class Runtime:
    """The settings, the devices and their scheduler."""

    def __init__(self) -> None:
        self.settings = read_settings()
        self.on_gpu = backends.may_use_gpu(self.settings)
        self.pools = _pools[self.on_gpu]
        self.pools.changed = self._forget_plans
        self.scheduler = Scheduler(self.pools)
        self.devices: dict[int, Device] = {}
        self.default_target: int | None = None
        self.closed = False
        self._warned: set[tuple[str, int]] = set()
        self._platform: Platform | None = None
        self._discovering = threading.Lock()
        for make in observer_factories:
            self.scheduler.observers += make(self)

    @property
    def platform(self) -> Platform:
        """Blocks while the driver starts."""
        if self._platform is None:
            with self._discovering:
                self._platform = self._platform or backends.discover(self.settings)
        return self._platform

    def device(self, target: int | None, hurried: bool = False) -> Device:
        """The device that a parsed target means, or the default one.

        Counting the GPUs means starting the driver. Device 0 needs no count, so a `hurried`
        caller gets it at once, and learns at its wait if there turns out to be none.
        """
        if target is None:
            target = region_target.get()
        if target is None:
            target = self.default_target
        if target is None:
            target = self.settings.local_rank
        device = self.devices.get(target)
        if device is not None and device.backend is not None:
            return device
        if not (hurried and target == 0 and self.on_gpu and self._platform is None):
            target %= self._count()
        return self.devices.get(target) or self._add(target)

    def chosen(self, target: Any) -> list[Device]:
        """The device that an explicit target means, or else all that are in use."""
        if target is None:
            return sorted(self.devices.values(), key=lambda device: device.number)
        return [self.device(parse_target(target), hurried=True)]

    def placeholder(self, target: int | None) -> Device:
        """The device that owns the tag of a directive run on the host, even if there is none."""
        try:
            return self.device(target, hurried=True)
        except DeviceUnavailableError:
            return self._new_device(0)

    def settle(self) -> None:
        """Brings the tables and counters up to date, without waiting."""
        self.scheduler.sweep()
        with self.scheduler.lock:
            for device in self.devices.values():
                self.scheduler.ledger.drop_dead(device)

    def start_all(self) -> None:
        """Starts every device in the background."""
        self.scheduler.deferrals.workers.put("start", self._start_all)

    def drain(self, exiting: bool) -> None:
        """Waits for everything, and prints the failures that nobody waited for.

        At exit a synchronous call can only be a daemon thread's, which is not waited for.
        """
        scheduler = self.scheduler
        for op in scheduler.in_flight():
            if not exiting or op.signalled or op.undoing:
                scheduler.wait(op)
        scheduler.deferrals.workers.finish()  # start-up, or a finalizer's free
        scheduler.sweep()
        for op in list(scheduler.ledger.failed):
            if op.failure is not None and not op.failure.seen:
                _print_failure(op.failure)

    def close(self) -> None:
        """Releases everything. Nothing may be in flight."""
        self.pools.changed = lambda: None
        self.scheduler.deferrals.workers.close()
        for device in list(self.devices.values()):
            device.close()
        self.pools.reset()
        if self._platform is not None:
            self._platform.close()

    def _count(self) -> int:
        if not self.platform.devices:
            raise DeviceUnavailableError(
                f"there is no device to offload to: {self.platform.note}. "
                "Pass optional=True to run on the host instead."
            )
        return len(self.platform.devices)

    def _new_device(self, number: int) -> Device:
        scheduler, limit = self.scheduler, self.settings.memory_limit
        services = partial(BodyServices, scheduler, self.settings.random == "numpy", self._warned)
        return Device(
            number,
            self._open,
            limit,
            scheduler.lock,
            scheduler.sweep,
            scheduler.observers,
            services,
        )

    def _add(self, number: int) -> Device:
        made = self._new_device(number)
        with self.scheduler.lock:
            device = self.devices.setdefault(number, made)
        if not self.on_gpu:
            device.start()
        if self.settings.init != "on_offload" and len(self.devices) == 1:
            self.start_all()
        return device

    def _open(self, number: int) -> Backend:
        self._count()
        backend = self.platform.open(number)
        self.scheduler.deferrals.workers.prepare(1)
        return backend

    def _start_all(self) -> None:
        try:
            for info in self.platform.devices:
                self.device(info.number).start()
        except Exception:  # the first directive tries again, and raises it to someone
            return

    def _forget_plans(self) -> None:
        with self.scheduler.lock:
            for device in self.devices.values():
                device.table.plans.clear()


_current: Runtime | None = None
_creating = threading.Lock()


def current() -> Runtime:
    """The runtime, made if need be."""
    global _current
    if _current is None:
        with _creating:
            _current = _current or Runtime()
    return _current


def shutdown(exiting: bool = False) -> None:
    """Waits for all work, and discards the runtime."""
    global _current
    runtime = _current
    if runtime is None:
        return
    for observer in runtime.scheduler.observers:
        observer.draining()
    runtime.drain(exiting)
    with _creating:
        if runtime.closed:
            return
        runtime.closed = True
    try:
        for observer in runtime.scheduler.observers:
            observer.closing()
    finally:
        _current = None
        if not runtime.scheduler.in_flight():  # or else another thread is using its memory
            runtime.close()


def parse_target(target: Any) -> int | None:
    """A device number, or None for the default device."""
    if target is None or (type(target) is int and target >= 0):
        return target
    number = None
    if isinstance(target, str):
        if match := re.fullmatch(r"\s*(?:mic|cuda)\s*(?::\s*(-?\d+)\s*)?", target, re.IGNORECASE):
            number = int(match[1] or -1)
    elif not isinstance(target, bool):
        with contextlib.suppress(TypeError):
            number = operator.index(target)
    if number is None or number < -1:
        hint = ' target="all" needs split=.' if isinstance(target, str) and target == "all" else ""
        raise ClauseError(
            f'unknown target {target!r}: give a device number, "mic:N", "cuda:N" or "mic".{hint}'
        )
    return None if number == -1 else number


def _print_failure(failure: Failure) -> None:
    failure.seen = True
    print(
        f"offload: the signalled directive at {format_site(failure.site)} failed, "
        "and nobody waited for it:",
        file=sys.stderr,
    )
    traceback.print_exception(failure.error)


_forking: list["threading.Lock | threading.RLock"] = []


def _before_fork() -> None:
    locks: list[threading.Lock | threading.RLock] = [_creating]
    locks += [_current.scheduler.lock] if _current else []
    locks += [pools.lock for pools in _pools.values()]
    for lock in locks:
        lock.acquire()
        _forking.append(lock)


def _after_fork() -> None:
    while _forking:
        _forking.pop().release()


def _in_child() -> None:
    global _current
    _after_fork()
    if _current is None:
        return
    error = OffloadError("this work was in flight in the parent process when it forked")
    _current.scheduler.after_fork(error, may_poll=not _current.on_gpu)
    if _current.on_gpu:
        _inherited.append(_current)  # releasing its memory would call the parent's driver
        _current = None


_inherited: list[Runtime] = []
atexit.register(shutdown, exiting=True)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
