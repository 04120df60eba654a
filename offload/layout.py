"""Where an array's elements are: an address, a shape, strides and a dtype, with no array attached.

Everything below the public functions works on layouts, so plans can be cached without keeping any
array alive, and one type describes host and device memory alike.
"""

import ctypes
import importlib
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
Shape = tuple[int, ...]
Box = tuple[int | range, ...]  # A box has one item for each axis. An int drops its axis.

# An ndarray's data pointer follows the object header. That is NumPy's ABI (`PyArray_DATA` is
# inlined in every extension), and reading it is several times faster than `__array_interface__`.
_WORD = ctypes.sizeof(ctypes.c_size_t)
_after_header = (ctypes.c_size_t * (sys.maxsize // _WORD)).from_address(object.__basicsize__)
_WRITEABLE = 0x400


class Layout:
    """The address, shape, strides and dtype of an array.

    A layout is immutable and is hashed by identity. `layout_of` gives the same object for arrays
    whose layouts are equal.
    """

    def __init__(
        self,
        address: int,
        shape: Shape,
        strides: Shape,
        dtype: np.dtype[Any],
        writeable: bool = True,
    ) -> None:
        self.address = address
        self.shape = shape
        self.strides = strides
        self.dtype = dtype
        self.size = math.prod(shape)
        self.broadcast = False
        self.nbytes = dtype.itemsize if self.size else 0  # A broadcast element counts only once.
        self.lo, self.hi = address, address + self.nbytes
        for count, stride in zip(shape, strides, strict=True) if self.size else ():
            if stride == 0:
                self.broadcast |= count > 1
                continue
            self.nbytes *= count
            if stride > 0:
                self.hi += (count - 1) * stride
            else:
                self.lo += (count - 1) * stride
        self.writeable = writeable and not self.broadcast

    @cached_property
    def runs(self) -> tuple[int, list[tuple[int, int]]]:
        """The layout's bytes as contiguous runs, from `lo` upwards.

        Gives the length of one run, and the (count, stride) axes that repeat it, outermost first.
        """
        axes = [(n, abs(s)) for n, s in zip(self.shape, self.strides, strict=True) if n > 1 and s]
        return merge_axes(self.dtype.itemsize, sorted(axes, key=lambda axis: -axis[1]))

    @cached_property
    def dense(self) -> bool:
        """Whether the elements fill the span with no gaps."""
        return not self.size or not self.runs[1]

    @property
    def memory_order(self) -> list[int]:
        """The axes, slowest first."""
        strides = [abs(s) if n > 1 else 0 for n, s in zip(self.shape, self.strides, strict=True)]
        moving = [axis for axis, stride in enumerate(strides) if stride]
        by_stride = iter(sorted(moving, key=lambda axis: -strides[axis]))
        return [next(by_stride) if stride else axis for axis, stride in enumerate(strides)]

    def same_as(self, other: "Layout") -> bool:
        """Whether both name the same elements in the same order."""
        mine = (self.address, self.shape, self.strides, self.dtype)
        return mine == (other.address, other.shape, other.strides, other.dtype)

    def take(self, box: Box) -> "Layout":
        """The part that `box` selects."""
        address, shape, strides = self.address, [], []
        for item, stride in zip(box, self.strides, strict=True):
            if isinstance(item, range):
                address += item.start * stride if item else 0
                shape.append(len(item))
                strides.append(item.step * stride)
            else:
                address += item * stride
        return Layout(address, tuple(shape), tuple(strides), self.dtype, self.writeable)

    def rows(self, start: int, stop: int, axis: int = 0) -> "Layout":
        """The part from `start` to `stop` along one axis."""
        box = [range(n) for n in self.shape]
        box[axis] = range(start, stop)
        return self.take(tuple(box))

    def moved(self, distance: int) -> "Layout":
        """The same arrangement moved by `distance` bytes, in the machine's byte order."""
        address = self.address + distance
        return Layout(address, self.shape, self.strides, native(self.dtype), self.writeable)

    def packed(self, address: int) -> "Layout":
        """The same shape with no gaps and the same axis order. Broadcast axes stay broadcast."""
        strides, step = [0] * len(self.shape), self.dtype.itemsize
        for axis in reversed(self.memory_order):
            if self.strides[axis] or self.shape[axis] == 1 or not self.size:
                strides[axis] = step
                step *= self.shape[axis] or 1
        return Layout(address, self.shape, tuple(strides), native(self.dtype), self.writeable)

    def array(self, owner: object = None, writeable: bool = True) -> Array:
        """An array over this host memory. It keeps `owner` alive, and nothing else."""
        if not self.nbytes:
            return np.empty(self.shape, self.dtype)
        return np.asarray(_Memory(self, owner, writeable)).view(self.dtype)

    @cached_property
    def borrowed(self) -> Array:
        """The result of `array()`, cached. It is valid only while others keep the memory alive."""
        return self.array()


class _Memory:
    def __init__(self, layout: Layout, owner: object, writeable: bool) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (layout.address, not writeable),
            "shape": layout.shape,
            "strides": layout.strides,
            "typestr": f"|V{layout.dtype.itemsize}",
        }


_interned = lru_cache(maxsize=4096)(Layout)


def address_of(array: Array) -> int:
    """Where the first element of a NumPy array is."""
    return _after_header[id(array) // _WORD]


def layout_of(array: Array) -> Layout:
    """The layout of a NumPy array."""
    return _interned(
        _after_header[id(array) // _WORD],
        array.shape,
        array.strides,
        array.dtype,
        array.flags.num & _WRITEABLE != 0,
    )


def overlapping_groups(layouts: Mapping[int, Layout]) -> Iterator[tuple[int, int, list[int]]]:
    """Yields each range of bytes that some overlapping layouts cover, with their keys."""
    ordered = sorted(layouts, key=lambda key: layouts[key].lo, reverse=True)
    while ordered:
        keys = [ordered.pop()]
        low, high = layouts[keys[0]].lo, layouts[keys[0]].hi
        while ordered and layouts[ordered[-1]].lo < high:
            keys.append(ordered.pop())
            high = max(high, layouts[keys[-1]].hi)
        yield low, high, keys


def root_of(array: Array) -> Array:
    """The array that `array` is a view of, or itself."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def fingerprinted(values: Sequence[Any]) -> list[object]:
    """The types and dtypes that whoever keeps a fingerprint of `values` must keep alive."""
    return [x.dtype if type(x) is np.ndarray else type(x) for x in values]


def _fingerprint(values: list[Any] | tuple[Any, ...]) -> object:
    """A key that differs for two lists if a value's type or a plain array's layout differs.

    The compiled version is several times faster, and takes types and dtypes by their addresses.
    """
    return tuple([layout_of(x) if type(x) is np.ndarray else type(x) for x in values])


fingerprint: Callable[[list[Any] | tuple[Any, ...]], object]
try:
    fingerprint = importlib.import_module("offload._fingerprint").fingerprint
except ImportError:  # The package was installed without a compiler.
    fingerprint = _fingerprint


def contiguous(address: int, shape: Shape, dtype: np.dtype[Any]) -> Layout:
    """A layout in C order."""
    strides = [
        dtype.itemsize * math.prod(n or 1 for n in shape[i + 1 :]) for i in range(len(shape))
    ]
    return Layout(address, shape, tuple(strides), dtype)


def byte_span(address: int, nbytes: int) -> Layout:
    """A layout of plain bytes."""
    return Layout(address, (nbytes,), (1,), np.dtype(np.uint8))


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """`dtype` in the machine's byte order."""
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def merge_axes(itemsize: int, axes: Sequence[tuple[int, int]]) -> tuple[int, list[tuple[int, int]]]:
    """Joins neighbouring (count, stride) axes where it can.

    Gives the length in bytes of one contiguous run, and the axes that remain.
    """
    merged = [(itemsize, 1)]
    for count, stride in reversed(axes):
        inner_count, inner_stride = merged[-1]
        if stride == inner_count * inner_stride:
            merged[-1] = (count * inner_count, inner_stride)
        else:
            merged.append((count, stride))
    return merged[0][0], merged[:0:-1]


def round_up(number: int, unit: int) -> int:
    """The smallest multiple of `unit` that is at least `number`."""
    return -(-number // unit) * unit


def format_bytes(nbytes: float) -> str:
    """A size as text, such as `512 B` or `4.7 KiB`."""
    power = 0
    while nbytes >= 1024 and power < 4:
        nbytes, power = nbytes / 1024, power + 1
    return f"{nbytes:.1f} {' KMGT'[power]}iB" if power else f"{nbytes:.0f} B"
