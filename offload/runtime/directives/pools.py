"""A `Pool`'s allocators: one on each device where a body has used it."""

import threading
import weakref
from collections.abc import Callable
from typing import Any

from offload.backends.protocol import Reservation
from offload.runtime.mapping.device import Device
from offload.runtime.memory.temporaries import Temporaries


class PoolShares:
    """The base of `Pool`, for the layers below it."""

    def __init__(self, limit: int | None, allocator: Callable[[int], Any] | None) -> None:
        self._limit = limit
        self._allocator = allocator
        self._lock = threading.Lock()
        self._shares: weakref.WeakSet[Temporaries] = weakref.WeakSet()

    def _each_share(self) -> list[Temporaries]:
        with self._lock:
            return list(self._shares)

    def _on(self, device: Device) -> Temporaries:
        """This pool's share on a device. The device owns it, so that `shutdown()` releases it."""
        share = device.pools.get(self)
        if share is None:
            outside = self._allocator and _reserving(self._allocator)
            made = Temporaries(device.memory, self._limit, outside)
            with self._lock:
                share = device.pools.setdefault(self, made)
                self._shares.add(share)
        return share


def _reserving(allocator: Callable[[int], Any]) -> Callable[[int], Reservation]:
    def reserve(nbytes: int) -> Reservation:
        pointer = allocator(nbytes)
        return Reservation(pointer.ptr, pointer)

    return reserve
