"""Device memory as device code on the CPU sees it.

The CPU cannot read a GPU's memory, so each entry of the table has a *mirror* in host memory, at a
fixed address. Device pointers hold mirror addresses. They can therefore be kept in globals, in
structures and in memory that device code has allocated, and still be good in a later region.

An entry's contents are in one place at a time. A region on the CPU takes them to the mirror, and
they stay there until kernels need them. A transfer meanwhile passes just its own bytes through the
device. So a run of regions of either kind copies nothing. The emulated device works the same way.
"""

import ctypes
import threading
from typing import cast

import numpy as np

from offload.backends.target import CodeTarget, KernelTarget
from offload.embedding.interface import MEMORY
from offload.layout import Layout, layout_of, round_up

_CACHE_LINE = 64
_PADDING = 4096  # The card's buffers were whole pages, which hid small overruns.


class MemoryMirror:
    """The host memory that stands for one entry, or for one directive's temporary operands.

    A body changes where the contents are, and the runtime orders the bodies that share an entry.
    """

    def __init__(self, nbytes: int, host: int = 0, align: int = 1, address: int | None = None):
        """`address` is for a global or preallocated memory, which has its place and its values."""
        self.nbytes = nbytes
        self.has_contents = address is not None
        self.will_have_contents = self.has_contents  # That is, once all issued work has run.
        self.is_preallocated = address == host
        self.is_exposed = False  # Whether device code may have stored a pointer to it.
        self._lock = threading.Lock()
        if address is None:
            unit = max(align, _CACHE_LINE)
            self._memory = np.zeros(nbytes + unit + _PADDING, np.uint8)
            address = round_up(layout_of(self._memory).address, unit)
            # Vector code relies on the host's alignment, unless a clause asks for another.
            address += host % _CACHE_LINE if align == 1 else 0
        self.address = address

    def start_with(self, contents: memoryview | bytes) -> None:
        """Makes a new mirror the place of the contents, which start with these and then zeros."""
        MEMORY[self.address : self.address + len(contents)] = contents
        self.has_contents = self.will_have_contents = True

    def take_contents(self, target: CodeTarget, device: int) -> None:
        """Makes the mirror the place of the contents. `device` is the entry's address."""
        with self._lock:
            if not self.has_contents:
                download(target, self.address, device, self.nbytes)
                self.has_contents = True

    def give_contents(self, target: CodeTarget, device: int) -> None:
        """Makes the device the place of the contents."""
        with self._lock:
            if self.has_contents:
                upload(target, device, self.address, self.nbytes)
                self.has_contents = False

    def take_part(self, target: CodeTarget, device: int, part: Layout) -> None:
        """Copies a part that has just been uploaded. Its addresses count from the entry's start."""
        if part.dense:
            download(target, self.address + part.lo, device + part.lo, part.nbytes)
            return
        span = np.empty(part.hi - part.lo, np.uint8)
        start = layout_of(span).address
        download(target, start, device + part.lo, span.nbytes)
        part.moved(self.address).borrowed[...] = part.moved(start - part.lo).borrowed

    def give_part(self, target: CodeTarget, device: int, part: Layout) -> None:
        """Copies a part that is about to be downloaded."""
        upload(target, device + part.lo, self.address + part.lo, part.hi - part.lo)


def download(target: CodeTarget, host: int, device: int, nbytes: int) -> None:
    """Inside a body: copies from device memory, and waits for that."""
    if target.has_kernels:
        cast(KernelTarget, target).download(host, device, nbytes)
    else:
        ctypes.memmove(host, device, nbytes)


def upload(target: CodeTarget, device: int, host: int, nbytes: int) -> None:
    """Inside a body: copies to device memory."""
    if target.has_kernels:
        cast(KernelTarget, target).upload(device, host, nbytes)
    else:
        ctypes.memmove(device, host, nbytes)
