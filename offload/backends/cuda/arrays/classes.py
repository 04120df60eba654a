"""The classes of a body's arrays and elements. Other modules give them their behaviour.

Both derive from CuPy's array and add no storage. So kernels and other libraries take them as they
are, and a new CuPy array becomes one by a change of class, which costs far less than a view.
"""

import dis
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import cupy
import numpy as np

from offload.layout import Layout

# Code that tests for CuPy's arrays after NumPy's, or hands NumPy's to compiled code, must be told
# what these objects really are.
_DEVICE_AWARE = frozenset(
    {"offload", "cupy", "cupyx", "numba", "numba_cuda", "torch", "triton", "jax", "mpi4py"}
)
HOST_LIBRARIES = frozenset(
    {"numpy", "scipy", "pandas", "matplotlib", "sklearn", "skimage", "h5py", "xarray", "PIL"}
)
_MATCH_CLASS = dis.opmap["MATCH_CLASS"]


class Unsupported(Exception):
    """The device has no way to give NumPy's answer, so the host is to make the call."""


def package_of(frame: FrameType) -> str:
    """The top-level package whose code a frame runs."""
    return str(frame.f_globals.get("__name__")).partition(".")[0]


class Value(cupy.ndarray):  # type: ignore[misc]
    """The base of `Array` and `Scalar`."""

    __slots__ = ()


class _AnyArray(type):
    """In a body `np.ndarray` is `Array`, and host arrays and CuPy's own count as instances too."""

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
        """To the user's code it passes for a NumPy array, also where `np` is not rebound."""
        frame = sys._getframe(1)
        package, code = package_of(frame), frame.f_code
        if package in _DEVICE_AWARE or package in HOST_LIBRARIES:
            return Array
        # Compiled code that the user calls has no frame of its own, and must not be misled.
        tests = "isinstance" in code.co_names or code.co_code[frame.f_lasti] == _MATCH_CLASS
        return np.ndarray if tests or package == "functools" else Array


class Scalar(Value):
    """An element or a reduction: an immutable number in device memory of its own."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        """It passes for the NumPy scalar of its dtype, such as a `float`, and has no length."""
        if name == "__class__" and package_of(sys._getframe(1)) not in _DEVICE_AWARE:
            return self.dtype.type
        if name == "__len__" or name == "__iter__":
            raise AttributeError(f"'numpy.{self.dtype.name}' object has no attribute {name!r}")
        return object.__getattribute__(self, name)

    def __array_finalize__(self, template: Any) -> None:
        """CuPy gives a result the class of an operand, whatever its shape."""
        if self.ndim:
            become(self, Array)


# Some code picks its array library by an array's module.
Array.__module__ = Scalar.__module__ = "cupy"
Array.__name__ = Array.__qualname__ = "ndarray"

become: Callable[[Any, type], None] = vars(object)["__class__"].__set__


def is_device(value: Any) -> bool:
    """Whether `value` is an array of CuPy's, or of a class here."""
    return issubclass(type(value), cupy.ndarray)


same_view = cupy.ndarray.__base__.view  # `cupy.ndarray.view` only wraps it, at twice the cost


def plain(array: Any) -> Any:
    """A new view with CuPy's own behaviour."""
    return same_view(array, None, cupy.ndarray)


def as_array(new: Any) -> Any:
    """Makes an `Array` of a CuPy array that nothing else refers to."""
    become(new, Array)
    return new


def as_value(new: Any) -> Any:
    """The same, but with no axes it becomes a `Scalar`. It must then own its memory."""
    become(new, Array if new.ndim else Scalar)
    return new


def unshared(value: Any) -> Any:
    """A plain view of a device array. A `Scalar` is copied, since the view could change it."""
    return plain(value).copy() if type(value) is Scalar else plain(value)


def layout_on_device(array: Any, writeable: bool = True) -> Layout:
    """Where a device array's elements are."""
    return Layout(array.data.ptr, array.shape, array.strides, array.dtype, writeable)


class Guarded(cupy.cuda.UnownedMemory):  # type: ignore[misc]
    """Memory that is read-only, unless it has a `mirror`. Every view of an array inherits it."""

    original: Any = None  # kept alive
    mirror: Callable[[], None] | None = None  # passes a write on to what this is a copy of


def guarded_view(array: Any, layout: Layout | None = None) -> Any:
    """A read-only plain view of the memory of `array`, with the same layout or another."""
    layout = layout or layout_on_device(array)
    memory = Guarded(layout.lo, layout.hi - layout.lo, array, array.data.device_id)
    pointer = cupy.cuda.MemoryPointer(memory, layout.address - layout.lo)
    return cupy.ndarray(layout.shape, layout.dtype, pointer, layout.strides)


def view(array: Any, writeable: bool) -> Any:
    """An operand as a body gets it, from a plain array that nothing else refers to."""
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
    """A plain view with one more axis, for the bytes of an element. It needs no alignment."""
    shape, strides = (*array.shape, array.itemsize), (*array.strides, 1)
    return view_at(array, Layout(array.data.ptr, shape, strides, np.dtype(np.uint8)))


# By id: arrays whose `writeable` flag a running body has cleared, and keepers of host copies. While
# there are any, no write takes a short way.
watched: dict[int, Any] = {}


def is_writeable(array: Any) -> bool:
    """What NumPy's flag would say."""
    memory = array.data.mem
    if type(memory) is Guarded and memory.mirror is None:
        return False
    return type(array) is not Scalar and id(array) not in watched and id(array.base) not in watched


def install(cls: type, **members: Any) -> None:
    """Gives one of these classes its members."""
    for name, member in members.items():
        setattr(cls, name, member)
