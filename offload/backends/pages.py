"""Anonymous host memory, straight from the operating system."""

import contextlib
import mmap

import numpy as np

from offload.backends.protocol import Reservation
from offload.layout import layout_of


def map_pages(nbytes: int) -> Reservation | None:
    """Page-aligned memory that costs nothing until it is touched, or None if there is none."""
    private = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}
    try:
        pages = mmap.mmap(-1, nbytes, **private)
    except (OSError, OverflowError):
        return None
    with contextlib.suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    owner = np.frombuffer(pages, np.uint8)
    return Reservation(layout_of(owner).address, owner)
