"""Puts a copy into the forms that the DMA engine, the native engine and a kernel need."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from offload.layout import Layout, merge_axes


class Walk(NamedTuple):
    """A copy in the device's address order, with no axis of one element."""

    host: Layout
    device: Layout
    direct: bool  # True if both sides are contiguous and have the same bytes in the same order.
    view: bytes  # The host side, encoded as the native engine's `View`.


@lru_cache(maxsize=256)
def walk(host: Layout, device: Layout) -> Walk:
    """Puts a copy in the device's address order, by reordering and flipping both sides' axes."""
    host_address, device_address, axes = host.address, device.address, []
    for count, host_step, step in zip(host.shape, host.strides, device.strides, strict=True):
        if count > 1 and step < 0:
            host_address += (count - 1) * host_step
            device_address += (count - 1) * step
            axes.append((-step, -host_step, count))
        elif count > 1 and step:
            axes.append((step, host_step, count))
    axes.sort(reverse=True)
    strides, host_strides, shape = (tuple(axis[i] for axis in axes) for i in range(3))
    run, outer = merge_axes(host.dtype.itemsize, list(zip(shape, host_strides, strict=True)))
    swap = 0 if host.dtype.isnative else host.dtype.itemsize // (1 + (host.dtype.kind == "c"))
    words = [host_address, run, swap, len(outer), *(number for axis in outer for number in axis)]
    ordered = Layout(device_address, shape, strides, device.dtype)
    return Walk(
        Layout(host_address, shape, host_strides, host.dtype),
        ordered,
        not outer and not swap and ordered.dense,
        np.array(words, np.int64).tobytes(),
    )


def pieces(whole: Walk, most: int) -> Iterator[Walk]:
    """Cuts a copy into parts of at most `most` bytes. A larger element is a part by itself."""
    host, device = whole.host, whole.device
    if device.nbytes <= most or not device.shape:
        yield whole
        return
    count = device.shape[0]
    rows = max(1, most // (device.nbytes // count))
    for start in range(0, count, rows):
        stop = min(count, start + rows)
        yield from pieces(walk(host.rows(start, stop), device.rows(start, stop)), most)


def as_words(layout: Layout, like: Layout) -> Layout:
    """`layout` with each element split into unsigned words, so one kernel serves any dtype.

    The word is the widest to which the address, the strides and the item size of `like` are all
    aligned.
    """
    size = like.dtype.itemsize
    word = next(
        w for w in (8, 4, 2, 1) if not any(n % w for n in (size, like.address, *like.strides))
    )
    shape, strides = (*layout.shape, size // word), (*layout.strides, word)
    return Layout(layout.address, shape, strides, np.dtype(f"u{word}"))
