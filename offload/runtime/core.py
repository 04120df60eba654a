"""A runtime: the settings, the devices and their scheduler."""

import sys
import threading
import traceback
from typing import Any

from offload.backends import discovery
from offload.backends.protocol import Backend, Platform
from offload.errors import DeviceUnavailableError
from offload.runtime.failure import Failure
from offload.runtime.generation import generation
from offload.runtime.mapping.device import Device
from offload.runtime.memory.host_memory import HostPools
from offload.runtime.scheduling.bodies import Bodies
from offload.runtime.scheduling.scheduler import Scheduler
from offload.runtime.sites import format_site
from offload.runtime.targets import parse_target, region_target
from offload.settings import read_settings

# Pinned and managed arrays outlive a runtime. The key says whether there may be a GPU.
HOST_POOLS = {False: HostPools(), True: HostPools()}


class Runtime:
    """It lasts from first use until `shutdown()`."""

    def __init__(self) -> None:
        self.settings = read_settings()
        self.on_gpu = discovery.may_use_gpu(self.settings)
        self.pools = HOST_POOLS[self.on_gpu]
        self.scheduler = Scheduler(self.pools)
        self.bodies = Bodies(self.scheduler, self.settings.random == "numpy")
        self.devices: dict[int, Device] = {}
        self._default_target: int | None = None
        self._platform: Platform | None = None
        self._discovering = threading.Lock()

    @property
    def platform(self) -> Platform:
        """Blocks while the driver starts."""
        if self._platform is None:
            with self._discovering:
                self._platform = self._platform or discovery.discover(self.settings)
        return self._platform

    def set_default_target(self, target: int | None) -> None:
        """Sets the device for directives that have no target and are in no region."""
        self._default_target = target
        generation.advance()

    def device(self, target: int | None, hurried: bool = False) -> Device:
        """The device that a parsed target means, or the default one.

        Counting the GPUs means starting the driver. Device 0 needs no count, so a `hurried`
        caller gets it at once, and learns at its wait if there turns out to be none.
        """
        if target is None:
            target = region_target.get()
        if target is None:
            target = self._default_target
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

    def number_of(self, target: Any) -> int | None:
        """The number that an explicit target means. It is None for no target, or no device."""
        parsed = parse_target(target)
        try:
            return None if parsed is None else self.device(parsed, hurried=True).number
        except DeviceUnavailableError:
            return None

    def placeholder(self, target: int | None) -> Device:
        """The device that owns the tag of a directive run on the host, even if there is none."""
        try:
            return self.device(target, hurried=True)
        except DeviceUnavailableError:
            return self._new_device(0)

    def settle(self) -> None:
        """Brings the tables and counters up to date, without waiting."""
        if self.scheduler.holds_lock():  # A signal handler or a finalizer is asking.
            return
        self.scheduler.sweep()
        with self.scheduler.lock:
            for device in self.devices.values():
                device.drop_dead()

    def start_all(self) -> None:
        """Starts every device in the background."""
        self.scheduler.deferrals.workers.put("start", self._start_all)

    def drain(self, exiting: bool) -> None:
        """Waits for everything, and prints the failures that nobody waited for.

        At exit a synchronous call can only be a daemon thread's, which is not waited for.
        """
        scheduler = self.scheduler
        for op in scheduler.operations():
            if not exiting or op.request.signalled or op.undoing:
                scheduler.wait(op)
        scheduler.deferrals.workers.finish()  # They may be starting a device, or freeing memory.
        scheduler.sweep()
        for op in scheduler.in_flight.failed():
            if op.failure is not None and not op.failure.seen:
                _print_failure(op.failure)

    def close(self) -> None:
        """Releases everything. Nothing may be in flight."""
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
        scheduler, settings = self.scheduler, self.settings
        return Device(
            number,
            self._open,
            settings.memory_limit,
            scheduler.lock,
            scheduler.sweep,
            settings.check,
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
        except Exception:  # The first directive tries again, and raises the error to someone.
            return


def _print_failure(failure: Failure) -> None:
    failure.mark_seen()
    print(
        f"offload: the signalled directive at {format_site(failure.site)} failed, "
        "and nobody waited for it:",
        file=sys.stderr,
    )
    traceback.print_exception(failure.error)
