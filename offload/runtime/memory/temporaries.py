"""The allocators for bodies' temporaries. Each caches what a device's memory has lent it."""

import gc
import weakref
from collections.abc import Callable

from offload.backends.protocol import Reservation
from offload.errors import OutOfDeviceMemoryError
from offload.layout import format_bytes
from offload.runtime.context import running
from offload.runtime.memory.device_memory import DeviceMemory


class Temporaries:
    """Where bodies' temporaries come from, on one device: the default, or a `Pool`'s share."""

    def __init__(
        self,
        memory: DeviceMemory,
        limit: int | None = None,
        outside: Callable[[int], Reservation] | None = None,
        captured: bool = False,
    ) -> None:
        self.peak = 0
        self.driver_allocations = 0
        self.captured = captured  # A graph uses all its blocks, even those that look free.
        self._memory = memory
        self._limit = limit
        self._outside = outside
        # This has the size of each reservation that `scratch` still holds.
        self._held: dict[int, int] = {}
        # The reference is weak because a cycle would keep the memory until a garbage collection.
        source = weakref.WeakMethod(self._source)
        self.scratch = memory.backend.scratch(lambda nbytes: source()(nbytes))  # type: ignore[misc]
        memory.add_borrower(self)

    def trim(self) -> None:
        """Releases its cache, and the slabs that this leaves free."""
        self._memory.trim([self])

    def _source(self, nbytes: int) -> Reservation:
        try:
            self._make_room(nbytes)
            before = self._memory.arena.slabs_added
            address, owner = (self._outside or self._memory.lend)(nbytes)
        except OutOfDeviceMemoryError as error:
            running.refusal = error
            raise
        self.driver_allocations += 1 if self._outside else self._memory.arena.slabs_added - before
        self.peak = max(self.peak, self.scratch.used() + nbytes)
        return Reservation(address, _Counted(owner, nbytes, self._held))

    def _fits(self, nbytes: int) -> bool:
        """Whether `nbytes` more would stay within the limit.

        `scratch.held()` does not serve here, because CuPy 14 has counted the request already.
        """
        return self._limit is None or sum(self._held.copy().values()) + nbytes <= self._limit

    def _make_room(self, nbytes: int) -> None:
        for relieve in (lambda: None, self._memory.await_frees, gc.collect):
            if self._fits(nbytes):
                return
            relieve()
            self.scratch.trim()
        if not self._fits(nbytes):
            with self._memory.lock:
                raise self._memory.refusal(
                    nbytes,
                    f"its Pool has limit={format_bytes(self._limit or 0)}, "
                    f"with {format_bytes(self.scratch.used())} in use",
                )


class _Counted:
    def __init__(self, owner: object, nbytes: int, sizes: dict[int, int]) -> None:
        self._owner = owner
        self._sizes = sizes
        sizes[id(self)] = nbytes

    def __del__(self) -> None:
        del self._sizes[id(self)]


def take_swallowed_refusal() -> MemoryError | None:
    """After a body, gives any refusal that CuPy's compiled code caught and the body never saw.

    Thrust's allocator does that. CuPy then raises a bare `MemoryError`, or in older versions
    returns the array unsorted.
    """
    refusal, running.refusal = running.refusal, None
    catcher = None if refusal is None else refusal.__traceback__
    return refusal if catcher and catcher.tb_frame.f_code.co_filename.endswith(".pyx") else None
