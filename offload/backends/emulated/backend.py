"""The emulated device: a second memory, with an upload engine, a download engine and queues."""

import weakref
from collections.abc import Callable, Hashable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from offload.backends.body import active
from offload.backends.emulated.stopwatch import end_copy
from offload.backends.emulated.target import HOST_TARGET
from offload.backends.emulated.tasks import Machine, SeededMachine, Task
from offload.backends.pages import map_pages
from offload.backends.protocol import (
    Copy,
    DeviceInfo,
    Fences,
    Graph,
    Queue,
    Reservation,
    Scratch,
    Supply,
    Work,
    wait_for,
)
from offload.backends.target import CodeTarget
from offload.errors import ClauseError
from offload.layout import Array, Layout, layout_of
from offload.settings import Settings, host_memory


class EmulatedPlatform:
    """`count` emulated devices, less those that `OFFLOAD_DEVICES` leaves out."""

    name = "emulated"

    def __init__(self, settings: Settings, count: int, note: str) -> None:
        chosen = range(count) if settings.devices is None else settings.devices
        concurrent = settings.emulated_concurrent_managed
        self._capacity = host_memory() * 3 // 4
        self.devices: Sequence[DeviceInfo] = [
            DeviceInfo(number, "emulated device", self.name, physical, self._capacity, concurrent)
            for number, physical in enumerate(n for n in chosen if n < count)
        ]
        self.note = "OFFLOAD_DEVICES names no device" if count and not self.devices else note
        seed = settings.emulated_seed
        self._machine = Machine() if seed is None else SeededMachine(seed)

    def open(self, number: int) -> "EmulatedBackend":
        return EmulatedBackend(self._machine, number, self._capacity)

    def reserve_pinned(self, nbytes: int, number: int) -> Reservation | None:
        return map_pages(nbytes)

    def reserve_managed(self, nbytes: int, number: int, attach: str) -> Reservation | None:
        return map_pages(nbytes) if nbytes <= self._capacity else None

    def describe(self) -> dict[str, str]:
        return {}

    def close(self) -> None:
        self._machine.close()


class EmulatedBackend:
    """NumPy stands in for CuPy. It computes at once, so a signalled body runs on a thread."""

    array_module: ModuleType = np
    array_type: type = np.ndarray
    dlpack_device = (1, 0)  # This is DLPack's code for the CPU.
    bodies_on_caller = False
    is_host_memory = True
    copies_block = False

    def __init__(self, machine: Machine, number: int, capacity: int) -> None:
        self._machine = machine
        self._number = number
        self._capacity = capacity
        self._reserved: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def reserve(self, nbytes: int) -> Reservation | None:
        held = sum(
            pages.nbytes for ref in self._reserved.valuerefs() if (pages := ref()) is not None
        )
        reservation = map_pages(nbytes) if held + nbytes <= self._capacity else None
        if reservation:
            self._reserved[reservation.address] = reservation.owner
        return reservation

    def scratch(self, source: Callable[[int], Reservation]) -> Scratch:
        return _HeapScratch()

    def queue(self, label: Hashable) -> Queue:
        return _ThreadedQueue(self._machine, self._number, label)

    def synchronous_queue(self) -> Queue:
        return _INLINE

    def has_room(self, uploads: Sequence[Copy], downloads: Sequence[Copy]) -> bool:
        return True

    def kernels(self) -> Fences:
        return ()  # Only temporaries need these fences, and here they are NumPy's own.

    def view(self, layout: Layout, owner: object) -> Any:
        return layout.array(owner, layout.writeable)

    def locate(self, array: Any) -> tuple[Any, Layout]:
        return array, layout_of(array)

    def adopt(self, value: Any) -> tuple[Any, Layout]:
        raise ClauseError(
            f"a {type(value).__module__}.{type(value).__name__} is on a GPU, and this directive "
            "runs on the emulated device. Pass a NumPy array, or set OFFLOAD_BACKEND=cuda."
        )

    def caller_fences(self) -> Fences:
        return ()

    def translate(self, value: Any) -> Any:
        return value

    def code_target(self) -> CodeTarget:
        return HOST_TARGET

    def to_host(self, value: Any) -> Array:
        present = None
        if type(value) is np.ndarray and active.caller is not None:
            present = active.caller.device_copy(value, False)
        return np.array(value if present is None else present)

    def capture(self, body: Callable[[], None], scratch: Scratch) -> Graph:
        raise TypeError("the emulated device has no kernels to capture")

    def trim(self) -> None:
        pass

    def diagnose(self, error: BaseException) -> BaseException:
        return error

    def close(self) -> None:
        self._reserved.clear()


class _HeapScratch:
    """NumPy allocates a body's temporaries itself, so they are not counted."""

    def used(self) -> int:
        return 0

    def held(self) -> int:
        return 0

    def trim(self) -> None:
        pass


def _copy(supply: Supply, upward: bool) -> None:
    for host, device, _ in supply():
        if host.address != device.address:
            source, destination = (host, device) if upward else (device, host)
            destination.borrowed[...] = source.borrowed
    end_copy()


class _InlineQueue:
    """Does each step at once, on the calling thread."""

    handle = 0

    def upload(self, after: Fences, supply: Supply) -> Fences:
        wait_for(after)
        _copy(supply, upward=True)
        return ()

    def run(self, after: Fences, body: Work, scratch: Scratch, launches: bool) -> Fences:
        wait_for(after)
        body()
        return ()

    def download(self, after: Fences, supply: Supply) -> Fences:
        wait_for(after)
        _copy(supply, upward=False)
        return ()

    def finish(self, after: Fences) -> Fences:
        wait_for(after)
        return ()

    def mark(self) -> Fences:
        return ()


_INLINE = _InlineQueue()


class _ThreadedQueue:
    """Hands each step to one of the device's engines."""

    handle = 0

    def __init__(self, machine: Machine, number: int, label: Hashable) -> None:
        self._machine = machine
        self._number = number
        self._label = label
        self._last: tuple[Task, ...] = ()

    def _put(self, engine: Hashable, after: Fences, work: Callable[[], None], fifo: bool) -> Fences:
        self._last = (Task(self._machine, (self._number, engine), after, work, fifo),)
        self._machine.put(self._last[0])
        return self._last

    def upload(self, after: Fences, supply: Supply) -> Fences:
        return self._put("upload", after, lambda: _copy(supply, upward=True), fifo=False)

    def run(self, after: Fences, body: Work, scratch: Scratch, launches: bool) -> Fences:
        return self._put(("compute", self._label), after, body, fifo=True)

    def download(self, after: Fences, supply: Supply) -> Fences:
        return self._put("download", after, lambda: _copy(supply, upward=False), fifo=False)

    def finish(self, after: Fences) -> Fences:
        return after

    def mark(self) -> Fences:
        for task in self._last:
            self._machine.put(task)  # An interrupt may have struck before the task was queued.
        return self._last
