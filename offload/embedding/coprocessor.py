"""What one device keeps between directives, beyond the runtime's own table."""

import contextlib
import ctypes
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from sortedcontainers import SortedDict

from offload.embedding.image import DeviceImage, GlobalVariable
from offload.embedding.interface import MEMORY
from offload.embedding.mirrors import MemoryMirror
from offload.runtime.core import Runtime
from offload.runtime.mapping.device import Device
from offload.runtime.mapping.present_table import Entry
from offload.runtime.mapping.transfer_plan import TransferPlan
from offload.runtime.scheduling.operation import Operation


class LastValue(NamedTuple):
    """The last value that a variable had on the device."""

    data: bytes
    on_host: bytes  # The value that the host's variable had then.
    entry: "weakref.ref[Entry] | None"  # The entry that it points into, if it is such a pointer.

    @property
    def is_dangling(self) -> bool:
        """Whether it points into an entry that has been freed."""
        entry = self.entry() if self.entry else None
        return self.entry is not None and (entry is None or entry.count <= 0)

    def is_for(self, on_host: bytes) -> bool:
        """Whether it is what setting a pointer from this host value would give again."""
        return self.on_host == on_host and not self.is_dangling


class RegionQueue:
    """The regions of one host thread, or of one stream, on one device. They run in order."""

    def __init__(self) -> None:
        self.pipeline = ctypes.c_void_p()  # The program's own thread for these regions.
        self.shares = ((id(self), True),)  # With this, the runtime keeps the bodies in order.
        self.last: Operation | None = None  # The last one that was signalled.
        self.sets_pointers = False  # Whether one that has yet to finish may set a pointer.
        self._followers: dict[Operation, list[Callable[[], None]]] = {}
        self._lock = threading.Lock()

    @property
    def is_busy(self) -> bool:
        """Whether a signalled region has yet to finish its body."""
        return self.last in self._followers

    def add(self, operation: Operation, sets_pointers: bool) -> None:
        """Notes a signalled region, before it is issued."""
        with self._lock:
            self.sets_pointers = sets_pointers or (self.sets_pointers and self.is_busy)
            self.last, self._followers[operation] = operation, []

    def follow(self, action: Callable[[], None]) -> None:
        """Calls `action` after the regions that have been issued, and before any later one."""
        with self._lock:
            if self.last is not None and self.is_busy:
                self.sets_pointers = True
                self._followers[self.last].append(action)
                return
        action()

    def remove(self, operation: Operation) -> None:
        """Notes that a signalled region has run, or has been refused."""
        with self._lock:
            for action in self._followers.pop(operation, ()):
                action()
            if self.last is operation:
                self.last = next(reversed(self._followers), None)


class Coprocessor:
    """One device, as the programs in this process see it."""

    def __init__(self, runtime: Runtime, device: Device) -> None:
        self.runtime = runtime
        self.device = device
        self.target = device.start().code_target()
        self.moves = 0  # This counts the changes that `expect` has noted.
        self.values: dict[Hashable, LastValue] = {}
        self.functions: dict[int, int] = {}  # The device's address for each of the host's.
        self._globals: SortedDict[int, GlobalVariable] = SortedDict()
        self._mirrors: weakref.WeakKeyDictionary[Entry, MemoryMirror] = weakref.WeakKeyDictionary()
        self._by_mirror: SortedDict[int, weakref.ref[Entry]] = SortedDict()
        self._gone: list[int] = []  # The mirror addresses of entries that have become garbage.
        # Device code may hold pointers to these entries, whose contents are not in their mirrors.
        self._unmirrored: set[weakref.ref[Entry]] = set()
        self._adopted: set[int] = set()  # An entry that starts at one of these is its own mirror.
        self._arrays: dict[tuple[int, int], bool] = {}  # For each range, whether it is static.
        self._objects: dict[tuple[int, int], bytes] = {}  # Kept by host range, oldest first.
        self._queues: dict[Hashable, RegionQueue] = {}
        self._lock = threading.Lock()

    def add_globals(self, image: DeviceImage) -> None:
        """Makes the globals of a program or of a library known by their host addresses."""
        with self._lock:
            self.functions.update(image.functions)
            self._globals.update({each.host: each for each in image.globals.values()})

    def global_at(self, host: int) -> GlobalVariable | None:
        """The global variable that has a byte at this host address."""
        with self._lock:
            for start in self._globals.irange(maximum=host, reverse=True):
                variable: GlobalVariable = self._globals[start]
                return variable if host < start + variable.size else None
        return None

    def queue(self, stream: int | None) -> RegionQueue:
        """The queue of a stream, or else of the calling thread."""
        key = (stream,) if stream else threading.get_ident()
        return self._queues.get(key) or self._queues.setdefault(key, RegionQueue())

    # Entries, by the host's addresses.

    def entries_in(self, lo: int, hi: int) -> list[Entry]:
        """The entries that have any of the host's bytes from `lo` up to `hi`."""
        with self.runtime.scheduler.lock:
            return list(self.device.table.each_in(lo, hi))

    def note_array(self, lo: int, hi: int, is_static: bool) -> None:
        """Notes that the entry for this range is an array variable's, which no clause frees."""
        self._arrays[lo, hi] = is_static

    def is_stack_array(self, entry: Entry) -> bool:
        """Whether only a local array holds an entry. Its function may have returned long ago."""
        return entry.count == 1 and self._arrays.get((entry.lo, entry.hi)) is False

    def free_array(self, entry: Entry) -> None:
        """Lets go of an array's entry. Its memory goes back once the work on it has finished."""
        if self._arrays.pop((entry.lo, entry.hi), None) is not None:
            present = self.device.table.entries
            self.runtime.scheduler.recount(
                self.device, entry.site, lambda: TransferPlan([(entry, -1)] * (entry in present))
            )

    # Mirrors.

    def mirror_of(self, entry: Entry) -> MemoryMirror:
        """The mirror of an entry, which is made when it is first asked for."""
        if (mirror := self._mirrors.get(entry)) is not None:
            return mirror
        variable = self.global_at(entry.lo)
        with self._lock:
            if entry not in self._mirrors:
                self._add_mirror(entry, variable)
            return self._mirrors[entry]

    @contextlib.contextmanager
    def adopting(self, address: int) -> Iterator[None]:
        """The entry that the block makes at this address has the memory there as its mirror."""
        self._adopted.add(address)
        try:
            yield
            for entry in self.entries_in(address, address + 1):
                self.mirror_of(entry)
        finally:
            self._adopted.discard(address)

    def _add_mirror(self, entry: Entry, variable: GlobalVariable | None) -> None:
        address = variable and variable.device + entry.lo - variable.host
        address = entry.lo if entry.lo in self._adopted else address
        mirror = MemoryMirror(entry.nbytes, entry.lo, entry.align, address)
        if variable is None and self._arrays.get((entry.lo, entry.hi)):
            mirror.start_with(MEMORY[entry.lo : entry.hi])
        mirror.is_exposed = address is not None
        while self._gone:
            start = self._gone.pop()
            if start in self._by_mirror and self._by_mirror[start]() is None:
                del self._by_mirror[start]
        gone, start = self._gone, mirror.address
        self._by_mirror[start] = weakref.ref(entry, lambda _: gone.append(start))
        self._mirrors[entry] = mirror

    def entry_behind(self, address: int) -> Entry | None:
        """The entry whose mirror has this address."""
        with self._lock:
            for start in self._by_mirror.irange(maximum=address, reverse=True):
                entry: Entry | None = self._by_mirror[start]()
                if entry is not None:
                    return entry if address <= start + entry.nbytes else None
        return None

    def expect(self, entry: Entry, in_mirror: bool, exposed: bool = False) -> None:
        """Notes, as a directive is issued, where it will leave an entry's contents."""
        mirror = self.mirror_of(entry)
        if mirror.will_have_contents != in_mirror or exposed > mirror.is_exposed:
            self.moves += 1
        mirror.will_have_contents = in_mirror
        mirror.is_exposed |= exposed
        if mirror.is_exposed and not in_mirror:
            self._unmirrored.add(weakref.ref(entry))
        elif self._unmirrored:
            self._unmirrored.discard(weakref.ref(entry))

    def expose(self, entry: Entry) -> None:
        """Notes that a global of the device points into an entry."""
        self.expect(entry, self.mirror_of(entry).will_have_contents, exposed=True)

    def unmirrored(self) -> list[Entry]:
        """The entries that a region on the CPU must fetch, in case it holds pointers to them."""
        found = []
        for reference in tuple(self._unmirrored):
            if (entry := reference()) is not None and entry.count > 0:
                found.append(entry)
            else:
                self._unmirrored.discard(reference)
        return found

    # Objects and members that keep their device values.

    def keep_bytes(self, host: int, data: bytes) -> None:
        """Notes the device's last value of the bytes at a host address."""
        with self._lock:
            self._objects.pop((host, host + len(data)), None)
            self._objects[host, host + len(data)] = data

    def restore_bytes(self, host: int, place: memoryview) -> None:
        """Copies into `place` whatever has been kept of the bytes from a host address on."""
        with self._lock:
            for (start, end), data in self._objects.items():
                if (lo := max(start, host)) < (hi := min(end, host + len(place))):
                    place[lo - host : hi - host] = data[lo - start : hi - start]

    # Pointers that keep their device values.

    def kept_pointer(self, key: Hashable, at: int | None) -> tuple[int, Entry | None] | None:
        """A pointer's device value and the entry that it points into, if it has a good value.

        `at` is its address in the device image, if it is a global.
        """
        kept = self.values.get(key)
        if at is not None and (kept is None or kept.data != MEMORY[at : at + 8]):
            value = int.from_bytes(MEMORY[at : at + 8], sys.byteorder)
            entry = self.entry_behind(value)
            return (value, entry) if value and (entry is None or entry.count > 0) else None
        if kept is None or kept.is_dangling:
            return None
        return int.from_bytes(kept.data, sys.byteorder), kept.entry() if kept.entry else None

    def forget_pointer(self, key: Hashable, at: int | None) -> None:
        """Drops a value that `kept_pointer` has found to be no good."""
        if self.values.pop(key, None) is not None and at is not None:
            MEMORY[at : at + 8] = bytes(8)
