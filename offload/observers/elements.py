"""Elements as plain bytes, so that NaN equals NaN, and the poison that marks unwritten ones."""

import re
from typing import Any

import numpy as np

from offload.layout import Array, Layout, layout_of, native
from offload.runtime.mapping.transfer_plan import POISON

_PATTERN = POISON.tobytes()
_BYTE = np.dtype(np.uint8)


def bytes_of(layout: Layout) -> Array:
    """Host memory, with one more axis for the bytes of each element."""
    shape, strides = (*layout.shape, layout.dtype.itemsize), (*layout.strides, 1)
    return Layout(layout.address, shape, strides, _BYTE).array()


def over(span: Array, origin: int, layout: Layout) -> Array:
    """Like `bytes_of`, but a view of `span`, which has an item for each byte from `origin` on."""
    shape, strides = (*layout.shape, layout.dtype.itemsize), (*layout.strides, 1)
    return np.ndarray(shape, span.dtype, span, layout.address - origin, strides)


def room_for(layout: Layout) -> tuple[Array, Layout]:
    """New host memory for a layout's elements: the bytes, and their arrangement."""
    # The memory is zeroed because a copy may skip the padding in a record.
    memory = np.zeros(layout.nbytes, _BYTE)
    return memory, layout.packed(layout_of(memory).address)


def elements_in(marked: Array) -> Array:
    """Turns a mask of bytes into a mask of the elements that have any byte marked."""
    return np.asarray(marked.any(axis=-1))


def first_of(marked: Array, rows_before: int = 0) -> str:
    """Describes a mask of elements, as in `3 elements, the first at [2, 0]`."""
    index = [int(i) for i in np.unravel_index(marked.argmax(), marked.shape)] or [0]
    index[0] += rows_before
    count = np.count_nonzero(marked)
    return f"element {index}" if count == 1 else f"{count} elements, the first at {index}"


def poison_for(dtype: np.dtype[Any], signalling: bool) -> Array:
    """The bytes of one poisoned element.

    Arithmetic leaves a quiet NaN as it is, and changes a signalling NaN.
    """
    if dtype.kind == "c":
        return np.tile(poison_for(np.zeros((), dtype).real.dtype, signalling), 2)
    element = np.resize(np.frombuffer(_PATTERN, _BYTE), dtype.itemsize)
    if dtype.kind == "f" and signalling:
        bits = element.view(f"u{dtype.itemsize}")
        bits &= ~np.array(1 << (np.finfo(dtype).nmant - 1), bits.dtype)
    return element if dtype.isnative else element.view(native(dtype)).byteswap().view(_BYTE)


def poisoned(array: Array) -> Array:
    """Which elements, in the machine's byte order, still hold a device's poison.

    A NaN with this payload is no accident. A narrow integer might be, so it needs more evidence.
    """
    dtype, size = array.dtype, array.dtype.itemsize
    if dtype.names:
        fields = [poisoned(array[name]).reshape(*array.shape, -1) for name in dtype.names]
        return np.asarray(np.concatenate(fields, axis=-1).any(axis=-1))
    if dtype.kind == "c":
        return np.asarray(poisoned(array.real) | poisoned(array.imag))
    bits = array.view(f"u{size}")
    if dtype.kind == "b":
        return np.asarray(bits > 1)
    if size == 2 and dtype.kind == "f":
        return np.isin(bits, np.frombuffer(_PATTERN, bits.dtype))
    if size < 4:
        return _in_runs(array)
    marked = np.asarray(bits == np.frombuffer(_PATTERN * 2, bits.dtype)[0])
    if size == 4 and dtype.kind != "f" and marked.any() and not marked.all():
        others = array[~marked]
        if others.min() < array[marked][0] < others.max():
            return _in_runs(array)
    return marked


def _in_runs(array: Array) -> Array:
    """Marks the elements in runs of eight or more poison bytes, or in an array of only poison."""
    order = layout_of(array).memory_order
    data = array.transpose(order).tobytes()
    marked = np.zeros(array.size, bool)
    pattern = re.escape(_PATTERN)
    for run in re.finditer(pattern + b"(?:" + pattern + b")+", data):
        marked[run.start() // array.itemsize : run.end() // array.itemsize] = True
    if len(data) >= 4 and data == (_PATTERN * 2)[: len(data)]:
        marked[:] = True
    return marked.reshape([array.shape[axis] for axis in order]).transpose(np.argsort(order))
