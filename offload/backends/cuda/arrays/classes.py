"""The classes of a body's arrays and elements. Other modules give them their behaviour.

`Array` and `Scalar` derive from CuPy's array and add no storage. So kernels and other libraries
take them as they are, and a new CuPy array becomes either by a change of class, which costs far
less than a view.
"""

import dis
import sys
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from offload.backends.error_handling import package_of
from offload.layout import Layout

# These packages are told the real class of a device array, because their code tests for CuPy's
# arrays after NumPy's, or hands NumPy's arrays to compiled code.
_DEVICE_AWARE = frozenset(
    {"offload", "cupy", "cupyx", "numba", "numba_cuda", "torch", "triton", "jax", "mpi4py"}
)
HOST_LIBRARIES = frozenset(
    {"numpy", "scipy", "pandas", "matplotlib", "sklearn", "skimage", "h5py", "xarray", "PIL"}
)
_MATCH_CLASS = dis.opmap["MATCH_CLASS"]


class Unsupported(Exception):
    """The device has no way to give NumPy's answer, so the host is to make the call."""


class Value(cupy.ndarray):  # type: ignore[misc]
    """The base of `Array` and `Scalar`."""

    __slots__ = ()


class _AnyArray(type):
    """A metaclass that makes host arrays and CuPy's arrays count as instances of `Array`.

    That is needed because `np.ndarray` means `Array` in a body.
    """

    def __instancecheck__(cls, value: Any) -> bool:
        return cls.__subclasscheck__(type(value))

    def __subclasscheck__(cls, kind: type) -> bool:
        if cls is not Array:
            return super().__subclasscheck__(kind)
        return issubclass(kind, np.ndarray | cupy.ndarray) and kind is not Scalar


class Array(Value, metaclass=_AnyArray):
    """A device array that behaves as NumPy's does."""

    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes the array pass for NumPy's in the user's code, even where `np` is not rebound."""
        frame = sys._getframe(1)
        package, code = package_of(frame), frame.f_code
        if package in _DEVICE_AWARE or package in HOST_LIBRARIES:
            return Array
        # Compiled code that the user calls has no frame of its own, and must not be misled. So only
        # a frame that tests types is told that this is a NumPy array.
        tests = "isinstance" in code.co_names or code.co_code[frame.f_lasti] == _MATCH_CLASS
        return np.ndarray if tests or package == "functools" else Array


class Scalar(Value):
    """An element or a reduction's result: an immutable number in device memory of its own."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        """Makes the scalar pass for NumPy's scalar of its dtype, and hides `len` and `iter`.

        For example, a float64 passes for a `float`.
        """
        if name == "__class__" and package_of(sys._getframe(1)) not in _DEVICE_AWARE:
            return self.dtype.type
        if name == "__len__" or name == "__iter__":
            raise AttributeError(f"'numpy.{self.dtype.name}' object has no attribute {name!r}")
        return object.__getattribute__(self, name)

    def __array_finalize__(self, template: Any) -> None:
        """Turns a result with axes into an `Array`.

        CuPy gives a result the class of an operand, whatever the result's shape.
        """
        if self.ndim:
            become(self, Array)


# Some code picks its array library by an array's module.
Array.__module__ = Scalar.__module__ = "cupy"
Array.__name__ = Array.__qualname__ = "ndarray"

become: Callable[[Any, type], None] = vars(object)["__class__"].__set__


def is_device(value: Any) -> bool:
    """Whether `value` is a CuPy array, which includes `Array` and `Scalar`."""
    return issubclass(type(value), cupy.ndarray)


# `cupy.ndarray.view` only wraps this method, at twice the cost.
same_view = cupy.ndarray.__base__.view


def plain(array: Any) -> Any:
    """A new view with CuPy's own behaviour."""
    return same_view(array, None, cupy.ndarray)


def as_array(new: Any) -> Any:
    """Makes an `Array` of a CuPy array that nothing else refers to."""
    become(new, Array)
    return new


def as_value(new: Any) -> Any:
    """Makes an `Array` of a new CuPy array, or a `Scalar` if the array has no axes.

    Nothing else may refer to the array, and an array with no axes must own its memory.
    """
    become(new, Array if new.ndim else Scalar)
    return new


def unshared(value: Any) -> Any:
    """A plain view of a device array. A `Scalar` is copied, so that the view cannot change it."""
    return plain(value).copy() if type(value) is Scalar else plain(value)


def layout_on_device(array: Any, writeable: bool = True) -> Layout:
    """Where a device array's elements are."""
    return Layout(array.data.ptr, array.shape, array.strides, array.dtype, writeable)


class Guarded(cupy.cuda.UnownedMemory):  # type: ignore[misc]
    """Device memory that is read-only unless it has a `mirror`. Views of an array share it."""

    original: Any = None  # The array that this memory is a copy of, which is kept alive.
    # Passes a write on to the array that this memory is a copy of.
    mirror: Callable[[], None] | None = None


def guarded_view(array: Any, layout: Layout | None = None) -> Any:
    """A read-only plain view of the memory of `array`, with the same layout or another."""
    layout = layout or layout_on_device(array)
    memory = Guarded(layout.lo, layout.hi - layout.lo, array, array.data.device_id)
    pointer = cupy.cuda.MemoryPointer(memory, layout.address - layout.lo)
    return cupy.ndarray(layout.shape, layout.dtype, pointer, layout.strides)


def view(array: Any, writeable: bool) -> Any:
    """Turns a plain array that nothing else refers to into the operand that a body gets."""
    return as_array(array if writeable or not array.size else guarded_view(array))


def view_at(array: Any, layout: Layout) -> Any:
    """A plain view of the memory of `array`, with another layout."""
    if not layout.size:
        return cupy.empty(layout.shape, layout.dtype)
    if not layout.writeable:
        return guarded_view(array, layout)
    pointer = array.data + (layout.address - array.data.ptr)
    return cupy.ndarray(layout.shape, layout.dtype, pointer, layout.strides)


def as_bytes(array: Any) -> Any:
    """A plain view of `array` as bytes, on one extra axis. The view needs no alignment."""
    shape, strides = (*array.shape, array.itemsize), (*array.strides, 1)
    return view_at(array, Layout(array.data.ptr, shape, strides, np.dtype(np.uint8)))


# This table holds, by id, the arrays whose `writeable` flag a running body has cleared, and the
# objects that keep copies in step with device arrays. While the table is not empty, no write takes
# a fast path.
watched: dict[int, Any] = {}


def is_writeable(array: Any) -> bool:
    """Whether NumPy's `writeable` flag would be set for this array."""
    memory = array.data.mem
    if type(memory) is Guarded and memory.mirror is None:
        return False
    return type(array) is not Scalar and id(array) not in watched and id(array.base) not in watched


def install(cls: type, **members: Any) -> None:
    """Sets `members` as attributes of `cls`."""
    for name, member in members.items():
        setattr(cls, name, member)
