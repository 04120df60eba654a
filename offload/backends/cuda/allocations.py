"""Memory from the driver. Each kind goes back when its owner is garbage."""

import _thread
import contextlib
from typing import Any

import cupy
from cupy.cuda import runtime

from offload.backends.cuda import driver
from offload.backends.cuda.fences import on_device
from offload.backends.pages import map_pages
from offload.backends.protocol import Reservation
from offload.layout import Layout

_PORTABLE_AND_MAPPED = 3


class _Owner:
    def __init__(self, release: Any, address: int, physical: int, pages: object = None) -> None:
        self._release = release
        self._address = address
        self._physical = physical
        # Holding the pages here keeps them mapped until they have been unregistered.
        self._pages = pages

    def __del__(self) -> None:
        # After a fault every call fails, and at exit the modules may be gone.
        with contextlib.suppress(Exception):
            try:
                if driver.in_parent():
                    with on_device(self._physical):
                        self._release(self._address)
            except KeyboardInterrupt:
                # Freeing is slow, so Ctrl-C often lands here, where Python would discard it.
                _thread.start_new_thread(_thread.interrupt_main, ())


def _reserve(allocate: Any, release: Any, physical: int) -> Reservation | None:
    try:
        with on_device(physical):
            address = allocate()
    except OverflowError:
        return None
    except runtime.CUDARuntimeError as error:
        if error.status == driver.OUT_OF_MEMORY:
            return None
        raise
    return Reservation(address, _Owner(release, address, physical))


def device_memory(nbytes: int, physical: int) -> Reservation | None:
    """Reserves device memory. Gives None if the device does not have enough."""
    return _reserve(lambda: runtime.malloc(nbytes), runtime.free, physical)


def managed_memory(nbytes: int, physical: int, attach: str) -> Reservation | None:
    """Reserves managed memory.

    Gives None if the device has less than `nbytes` free, because oversubscribing can hang it.
    """
    with on_device(physical):
        if nbytes > runtime.memGetInfo()[0]:
            return None
    flags = driver.ATTACH_HOST if attach == "host" else driver.ATTACH_GLOBAL
    return _reserve(lambda: runtime.mallocManaged(nbytes, flags), runtime.free, physical)


def mapped_memory(nbytes: int, physical: int) -> Reservation:
    """A little pinned memory that every device sees at its host address."""
    with on_device(physical):
        address = runtime.hostAlloc(nbytes, _PORTABLE_AND_MAPPED)
    return Reservation(address, _Owner(runtime.freeHost, address, physical))


def pinned_memory(nbytes: int, physical: int) -> Reservation | None:
    """Reserves pinned memory. Gives None if there is not enough.

    Registering huge pages is about twice as fast as `cudaHostAlloc`, which is the fallback.
    """
    pages = map_pages(nbytes)
    if pages is None:
        return None
    try:
        with on_device(physical):
            runtime.hostRegister(pages.address, nbytes, _PORTABLE_AND_MAPPED)
    except runtime.CUDARuntimeError:
        return _reserve(
            lambda: runtime.hostAlloc(nbytes, _PORTABLE_AND_MAPPED), runtime.freeHost, physical
        )
    owner = _Owner(runtime.hostUnregister, pages.address, physical, pages.owner)
    return Reservation(pages.address, owner)


def pointer_to(address: int, nbytes: int, owner: object, physical: int) -> Any:
    """A CuPy pointer that keeps `owner` alive."""
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, nbytes, owner, physical), 0)


def array_over(layout: Layout, owner: object, physical: int) -> Any:
    """A CuPy array over device memory."""
    if not layout.size:
        with on_device(physical):
            return cupy.empty(layout.shape, layout.dtype)
    pointer = pointer_to(layout.lo, layout.hi - layout.lo, owner, physical)
    return cupy.ndarray(
        layout.shape, layout.dtype, pointer + (layout.address - layout.lo), layout.strides
    )
