"""One device's share of the runtime. It exists, and takes directives, before it has started."""

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from offload.backends.body import Services
from offload.backends.protocol import Backend, Queue
from offload.errors import DeviceFaultError
from offload.runtime.context import Surroundings
from offload.runtime.mapping.present_table import Entry, PresentTable
from offload.runtime.memory.device_memory import DeviceMemory
from offload.runtime.memory.temporaries import Temporaries
from offload.runtime.scheduling.observer import Observer

if TYPE_CHECKING:
    from offload.runtime.scheduling.operation import Operation


class Device:
    """A table, its memory, and from start-up a backend."""

    surroundings: Surroundings
    temporaries: Temporaries

    def __init__(
        self,
        number: int,
        open_backend: Callable[[int], Backend],
        limit: int | None,
        lock: threading.RLock,
        retire: Callable[[bool], None],
        observers: Sequence[Observer],
        services: Callable[["Operation"], Services],
    ) -> None:
        self.number = number
        self.table = PresentTable()
        self.memory = DeviceMemory(number, self.table, limit, lock, retire)
        self.backend: Backend | None = None
        self.pools: weakref.WeakKeyDictionary[Any, Temporaries] = weakref.WeakKeyDictionary()
        self.captures: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self.poisons = False
        self.bytes_to_device = 0
        self.bytes_to_host = 0
        self.services = services
        self._open = open_backend
        self._observers = observers
        self._starting = threading.Lock()

    def start(self) -> Backend:
        """Blocks until the device is ready."""
        if self.backend is not None:
            return self.backend
        with self._starting:
            if self.backend is None:
                backend = self._open(self.number)
                for observer in self._observers:
                    backend = observer.started(self, backend)
                self.memory.backend = backend
                self.temporaries = Temporaries(self.memory)
                self.surroundings = Surroundings(
                    self.number, backend.array_module, backend.translate, backend.to_host
                )
                self.poisons |= not backend.bodies_on_caller
                self.backend = backend
            return self.backend

    def watched(self, operation: "Operation", queue: Queue) -> Queue:
        """`queue`, as the observers wrap it."""
        for observer in self._observers:
            queue = observer.watch(operation, queue)
        return queue

    def close(self) -> None:
        """Drops every entry and all memory. Nothing may be in flight."""
        with self._starting:
            with self.memory.lock:
                entries = list(self.table.entries)
                for entry in entries:
                    self.table.remove(entry)
                    self.release(entry)
            for entry in entries:
                entry.owner = entry.maker = None
            if self.backend is not None:
                self.captures.clear()
                self.pools.clear()
                try:
                    self.memory.trim()
                except Exception as error:  # a faulted device has lost its memory already
                    if not isinstance(self.backend.diagnose(error), DeviceFaultError):
                        raise
                self.backend.close()

    def release(self, entry: Entry) -> None:
        """With the lock held: returns the memory of an entry that nothing uses any longer."""
        if entry.block is not None:
            block, entry.block = entry.block, None
            self.memory.arena.give(block)
