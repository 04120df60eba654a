"""One device's data: its table, its memory and its plans.

A device exists, and takes directives, before its backend has started.
"""

import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from offload.backends.protocol import Backend
from offload.errors import DeviceFaultError
from offload.layout import root_of
from offload.runtime.context import Surroundings
from offload.runtime.generation import Cache
from offload.runtime.mapping.present_table import Entry, PresentTable
from offload.runtime.mapping.transfer_plan import TransferPlan
from offload.runtime.memory.device_memory import DeviceMemory
from offload.runtime.memory.host_memory import Lease
from offload.runtime.memory.temporaries import Temporaries


class Device:
    """Keeps the table and the memory in step: an entry that leaves one leaves the other."""

    surroundings: Surroundings  # These two are set when the device starts.
    temporaries: Temporaries

    def __init__(
        self,
        number: int,
        open_backend: Callable[[int], Backend],
        limit: int | None,
        lock: threading.RLock,
        retire: Callable[[bool], None],
        checking: bool,
    ) -> None:
        self.number = number
        self.table = PresentTable()
        self.memory = DeviceMemory(number, self.table, limit, lock, retire)
        self.plans: Cache[TransferPlan] = Cache()
        self.backend: Backend | None = None
        # Each `Pool` has a share of the device, and each function with `graph=True` its captures.
        self.pools: weakref.WeakKeyDictionary[Any, Temporaries] = weakref.WeakKeyDictionary()
        self.captures: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self.poisons = checking  # Whether new memory is filled with a value that stands out.
        self.bytes_to_device = 0
        self.bytes_to_host = 0
        self._open = open_backend
        self._is_dropping = False
        self._starting = threading.Lock()

    def start(self) -> Backend:
        """Blocks until the device is ready."""
        if self.backend is not None:
            return self.backend
        with self._starting:
            if self.backend is None:
                backend = self._open(self.number)
                self.memory.start(backend)
                self.temporaries = Temporaries(self.memory)
                self.surroundings = Surroundings(
                    self.number, backend.array_module, backend.translate, backend.to_host
                )
                self.poisons |= not backend.bodies_on_caller
                self.backend = backend
            return self.backend

    def close(self) -> None:
        """Drops every entry and all memory. Nothing may be in flight."""
        with self._starting:
            with self.memory.lock:
                entries = list(self.table.entries)
                for entry in entries:
                    self.table.remove(entry)
                    self.release(entry)
            for entry in entries:
                entry.set_owner(None)
                entry.set_maker(None)
            if self.backend is not None:
                self.captures.clear()
                self.pools.clear()
                try:
                    self.memory.trim()
                except Exception as error:  # A faulted device has lost its memory already.
                    if not isinstance(self.backend.diagnose(error), DeviceFaultError):
                        raise
                self.backend.close()

    def count_copies(self, sent: int, received: int) -> None:
        """Adds to the counters of bytes. It makes no call, so it needs no lock."""
        self.bytes_to_device += sent
        self.bytes_to_host += received

    # The methods below are called with the scheduler's lock held.

    def add(self, entry: Entry, value: object, count: int = 0) -> None:
        """Puts an entry in the table, for as long as `value`, its host array or `Buffer`, lives.

        Memory that NumPy does not own could be freed unseen, so the entry keeps that alive.
        """
        if entry.buffer is None:
            assert isinstance(value, np.ndarray)
            root = root_of(value)
            if root.flags.owndata or isinstance(root.base, Lease):
                self.table.watch(entry, root)
            else:
                entry.set_owner(root)
        elif entry.name is None:
            self.table.watch(entry, value)
        self.table.add(entry, count)

    def add_result(self, entry: Entry, failed: bool) -> None:
        """Puts a body's result in the table, unless the program has dropped it already."""
        if isinstance(entry.owner, weakref.ref) and entry.owner() is None:
            self.memory.refund(entry.nbytes)  # Its host address may be another array's by now.
            self.release(entry)
            return
        self.table.add(entry, 1)
        if failed:
            self.table.condemn(entry)

    def release(self, entry: Entry) -> None:
        """Returns the memory of an entry that nothing uses any longer."""
        if (block := entry.vacate()) is not None:
            self.memory.give(block)

    def drop_dead(self) -> None:
        """Frees the entries whose arrays are garbage.

        Work in flight keeps its arrays alive, so nothing can be using such an entry.
        """
        table = self.table
        if self._is_dropping:  # A signal handler or a finalizer has struck inside this method.
            return
        try:
            self._is_dropping = True
            while table.dead:
                entry = table.dead[0].entry
                if entry in table.entries:
                    table.remove(entry)
                    self.memory.refund(entry.nbytes)
                    self.release(entry)
                    entry.set_owner(None)
                table.dead.popleft()  # Until now it has kept prepared directives off the entry.
        finally:
            self._is_dropping = False
