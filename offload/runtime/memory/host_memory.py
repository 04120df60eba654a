"""Pinned and managed arrays. They outlive `shutdown()`, so their pools belong to the process."""

import math
import mmap
import threading
import warnings
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from sortedcontainers import SortedDict

from offload.backends.protocol import HostMemory, Platform, Reservation
from offload.errors import OutOfDeviceMemoryError
from offload.layout import Array, Layout, Shape, byte_span, format_bytes, round_up
from offload.runtime.generation import generation
from offload.runtime.memory.arena import Arena, Block


class Lease:
    """The base of a pooled array. Its block goes back when the array and all views are garbage.

    Work in flight keeps its arrays alive, so by then nothing can touch the block.
    """

    def __init__(self, block: Block, returned: deque[Block], shape: Shape, itemsize: int) -> None:
        self._block = block
        self._returned = returned
        self.__array_interface__ = {
            "version": 3,
            "data": (block.address, False),
            "shape": shape,
            "typestr": f"|V{itemsize}",
        }

    def __del__(self) -> None:
        self._returned.append(self._block)


class HostPools:
    """One platform's host memory, and an index that recognises any view of it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        kinds: tuple[HostMemory, ...] = ("pinned", "managed", "attached")
        self.arenas = {memory: Arena(mmap.PAGESIZE) for memory in kinds}
        self._returned: dict[HostMemory, deque[Block]] = {memory: deque() for memory in kinds}
        self._slabs: SortedDict[int, tuple[HostMemory, Layout]] = SortedDict()
        self._warned = False

    def find(self, layout: Layout) -> tuple[HostMemory, Layout | None]:
        """The kind of memory that holds `layout`, and its slab."""
        if self._slabs:
            with self.lock:
                start = next(self._slabs.irange(maximum=layout.lo, reverse=True), None)
                if start is not None and layout.hi <= self._slabs[start][1].hi and layout.size:
                    return self._slabs[start]  # type: ignore[no-any-return]
        return "pageable", None

    def pinned(
        self, platform: Platform, number: int, cap: int, shape: Shape, dtype: np.dtype[Any]
    ) -> Array:
        """A page-locked array, or past the cap an ordinary one."""
        array = self._array(
            "pinned", shape, dtype, cap, lambda n: platform.reserve_pinned(n, number)
        )
        if array is not None:
            return array
        if not self._warned:
            self._warned = True
            warnings.warn(
                f"pinned_empty: no more memory can be pinned "
                f"({format_bytes(self.arenas['pinned'].reserved)} is, and OFFLOAD_PINNED_LIMIT is "
                f"{format_bytes(cap)}). Arrays that do not fit are ordinary ones, and are copied "
                "through the staging buffers.",
                RuntimeWarning,
                stacklevel=3,
            )
        return np.empty(shape, dtype)

    def managed(
        self, platform: Platform, number: int, attach: str, shape: Shape, dtype: np.dtype[Any]
    ) -> Array:
        """An array in managed memory."""
        exclusive = not platform.devices[number].concurrent_managed_access
        memory: HostMemory = "attached" if exclusive and attach == "host" else "managed"
        # With concurrent access the two modes behave alike, so they share slabs.
        mode = "host" if memory == "attached" else "global"
        array = self._array(
            memory, shape, dtype, None, lambda n: platform.reserve_managed(n, number, mode)
        )
        if array is None:
            raise OutOfDeviceMemoryError(
                f"managed_empty: {format_bytes(math.prod(shape) * dtype.itemsize)} is more than "
                f"device {number} has free, and oversubscribing can hang a GPU. "
                "Stream an ordinary array through the device with split= instead."
            )
        return array

    def trim(self) -> None:
        """Gives wholly free slabs back to the driver."""
        slabs: list[Reservation] = []
        with self.lock:
            for memory, arena in self.arenas.items():
                self._take_back(memory)
                slabs += arena.trim()
            for slab in slabs:
                del self._slabs[slab.address]
        if slabs:
            generation.advance()  # A cached plan knows the kind of each host address.

    def reset(self) -> None:
        """Trims the pools at shutdown, and resets their warning and their counts of slabs."""
        self.trim()
        self._warned = False
        for arena in self.arenas.values():
            arena.slabs_added = 0

    def _take_back(self, memory: HostMemory) -> None:
        while self._returned[memory]:
            self.arenas[memory].give(self._returned[memory].popleft())

    def _array(
        self,
        memory: HostMemory,
        shape: Shape,
        dtype: np.dtype[Any],
        cap: int | None,
        reserve: Callable[[int], Reservation | None],
    ) -> Array | None:
        nbytes = math.prod(shape) * dtype.itemsize
        if not nbytes:
            return np.empty(shape, dtype)
        block = self._block(memory, nbytes, cap, reserve)
        if block is None:
            self.trim()
            block = self._block(memory, nbytes, cap, reserve)
        if block is None:
            return None
        lease = Lease(block, self._returned[memory], shape, dtype.itemsize)
        return np.asarray(lease).view(dtype)

    def _block(
        self,
        memory: HostMemory,
        nbytes: int,
        cap: int | None,
        reserve: Callable[[int], Reservation | None],
    ) -> Block | None:
        arena = self.arenas[memory]
        whole_slab = memory == "attached"  # Attaching acts on a whole allocation.
        with self.lock:
            self._take_back(memory)
            block = None if whole_slab else arena.take(nbytes)
            if block is not None:
                return block
            room = None if cap is None else cap - arena.reserved
            size = round_up(nbytes, mmap.PAGESIZE) if whole_slab else arena.slab_size(nbytes, room)
        if whole_slab:
            self.trim()
        slab = reserve(size) if room is None or size <= room else None
        if slab is None:
            return None
        with self.lock:
            self._slabs[slab.address] = memory, byte_span(slab.address, size)
            block = arena.add(slab, size, size if whole_slab else nbytes)
        generation.advance()
        return block
