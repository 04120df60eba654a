"""A body's temporaries: a CuPy pool, fed from the runtime's slabs.

CuPy's pool is per stream and written in C, so a warm body allocates with no Python and no driver
call, and reuses a block only on the stream that used it last.
"""

from collections.abc import Callable
from typing import Any

import cupy

from offload.backends.cuda.allocations import pointer_to
from offload.backends.cuda.fences import on_device
from offload.backends.protocol import Reservation


class PoolScratch:
    """The pool of temporaries on one device."""

    def __init__(self, source: Callable[[int], Reservation], physical: int) -> None:
        def allocate(nbytes: int) -> Any:
            address, owner = source(nbytes)
            return pointer_to(address, nbytes, owner, physical)

        with on_device(physical):
            self._pool = cupy.cuda.memory.SingleDeviceMemoryPool(allocate)
        self.malloc = self._pool.malloc

    def used(self) -> int:
        return int(self._pool.used_bytes())

    def held(self) -> int:
        return int(self._pool.total_bytes())

    def trim(self) -> None:
        self._pool.free_all_blocks()

    def __del__(self) -> None:
        """Frees the cached blocks, which in CuPy 14 a pool that is garbage keeps for ever."""
        if hasattr(self, "malloc"):
            self.trim()
