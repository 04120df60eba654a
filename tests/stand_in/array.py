"""The stand-in's array: no NumPy array, and strict about what it is given, as CuPy's is."""

import contextlib
import operator
import threading
from typing import NamedTuple

import numpy as np

from offload.layout import Layout, layout_of


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id):
        self.ptr, self.size, self.owner = ptr, size, owner


class MemoryPointer(NamedTuple):
    mem: UnownedMemory
    offset: int
    device_id: int = 0

    @property
    def ptr(self):
        return self.mem.ptr + self.offset

    def __add__(self, distance):
        return MemoryPointer(self.mem, self.offset + distance)


class Storage:
    __slots__ = ("__weakref__", "base", "data", "host")

    def view(self, dtype=None, type=None):
        made = wrap(
            self.host.view(dtype or self.host.dtype), kind=type or _type(self), is_new=False
        )
        made.base, made.data = self if self.base is None else self.base, self.data
        return made


class Allocators(threading.local):
    current = staticmethod(lambda size: MemoryPointer(owning(np.full(size, 0x7F, np.uint8)), 0))


allocators = Allocators()


def owning(host):
    layout = layout_of(host)
    return UnownedMemory(layout.lo, layout.hi - layout.lo, host, 0)


@contextlib.contextmanager
def using_allocator(allocator):
    before, allocators.current = allocators.current, allocator
    try:
        yield
    finally:
        allocators.current = before


def is_array(value):
    return issubclass(type(value), Storage)


def wrap(host, sources=(), kind=None, is_new=True):
    """A view of one of `sources` if it shares their memory, and otherwise a new array."""
    host = np.asarray(host)
    if host.dtype.kind not in "biufcV":
        raise ValueError(f"Unsupported dtype {host.dtype}")
    layout, array = layout_of(host), object.__new__(kind or ndarray)
    array.host, array.base = layout.array(host), None
    memory = owning(host)
    for source in sources:
        if np.may_share_memory(host, source.host):
            memory, array.base = source.data.mem, source if source.base is None else source.base
    if array.base is None and is_new and allocators.current is not Allocators.current:
        allocators.current(host.nbytes)  # only so that the allocator hears of it
    array.data = MemoryPointer(memory, layout.address - memory.ptr)
    return array


def call(function, *args, **kwargs):
    """One of NumPy's functions as CuPy would have it. It takes no host arrays, and never warns."""
    sources = []

    def lower(value):
        if is_array(value):
            sources.append(value)
            return value.host
        if type(value) in (list, tuple):
            return type(value)(map(lower, value))
        if type(value) is np.ndarray and value.ndim and getattr(function, "__name__", "") != "pad":
            raise TypeError("Unsupported type <class 'numpy.ndarray'>")
        return value

    def raise_(value):
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(raise_, value))
        given = [source for source in sources if source.host is value and len(args) > 1]
        if given and isinstance(function, np.ufunc):
            return given[-1]
        return wrap(value, sources) if isinstance(value, np.ndarray | np.generic) else value

    args, kwargs = lower(args), {name: lower(value) for name, value in kwargs.items()}
    with np.errstate(all="ignore"):
        return raise_(function(*args, **kwargs))


def _wrapped_index(host, index):
    """CuPy takes index arrays modulo the length of the axis."""
    items = [x.host if is_array(x) else x for x in (index if type(index) is tuple else (index,))]
    is_mask = [isinstance(x, np.ndarray) and x.dtype == bool for x in items]
    widths = [
        x.ndim if mask else x is not None and x is not ...
        for x, mask in zip(items, is_mask, strict=True)
    ]
    axis = 0
    for position, item in enumerate(items):
        if isinstance(item, np.ndarray) and not is_mask[position] and host.shape[axis]:
            items[position] = (
                item % host.shape[axis] if item.ndim else (item % host.shape[axis])[...]
            )
        axis += host.ndim - sum(widths) if item is ... else widths[position]
    return tuple(items) if any(item is ... for item in items) else (*items, ...)


class ndarray(Storage):
    __slots__ = ()
    __module__ = "cupy"
    __array_priority__ = 100
    __cuda_array_interface__ = None

    def __new__(cls, shape, dtype=float, memptr=None, strides=None):
        if memptr is None:
            return wrap(np.empty(shape, dtype), kind=cls)
        self = object.__new__(cls)
        self.host = Layout(memptr.ptr, shape, strides, np.dtype(dtype)).array(memptr.mem)
        self.base, self.data = None, memptr
        return self

    def __getitem__(self, index):
        if type(index) is str:
            return wrap(self.host[index], [self])
        index = _wrapped_index(self.host, index)
        selected = self.host[index]
        if any(isinstance(item, np.ndarray) for item in index):
            return wrap(np.array(selected))
        return wrap(selected, [self], _type(self))

    def __setitem__(self, index, value):
        index = _wrapped_index(self.host, index)
        if type(value) in (np.ndarray, list, tuple):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        value = value.host if is_array(value) else value
        with np.errstate(all="ignore"):
            if any(isinstance(item, np.ndarray) and item.ndim for item in index):
                # Of duplicates the first wins here, where in NumPy it is the last.
                places = np.arange(self.host.size).reshape(self.host.shape)[index]
                value = np.asarray(value)
                while value.ndim > places.ndim and len(value) == 1:
                    value = value[0]
                values = np.broadcast_to(value, places.shape).ravel()
                self.host.flat[places.ravel()[::-1]] = values[::-1]
            elif isinstance(value, np.ndarray) and np.shares_memory(self.host[index], value):
                self.host[index] = 77  # an overlapping memcpy gives anything
            else:
                self.host[index] = value

    def __iter__(self):
        return (self[n] for n in range(len(self.host)))

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return call(getattr(ufunc, method) if method != "__call__" else ufunc, *args, **kwargs)

    def get(self, out=None, blocking=True):
        if out is not None:
            out[...] = self.host
        return self.host.copy() if out is None else out

    def set(self, host):
        self.host[...] = host

    def take(self, indices, axis=None):
        return call(np.take, self, indices, axis, mode="wrap")

    def astype(self, dtype, order="K", copy=True):
        made = call(np.ndarray.astype, self, dtype, order, copy=copy)
        return self if made.base is not None else made

    @property
    def shape(self):
        return self.host.shape

    @shape.setter
    def shape(self, shape):
        self.host = self.host.reshape(shape)


def _type(value):
    return type(value)


def _method(function):
    return lambda self, *args, **kwargs: call(function, self, *args, **kwargs)


def _reflected(function):
    return lambda self, other: call(function, other, self)


def _in_place(function):
    def apply(self, other):
        call(function, self, other)
        return self

    return apply


def _part(name):
    def write(self, value):
        getattr(self.host, name)[...] = value.host

    return property(lambda self: wrap(getattr(self.host, name), [self], _type(self)), write)


for name in ("dtype", "strides", "ndim", "size", "itemsize", "nbytes", "flags"):
    setattr(ndarray, name, property(operator.attrgetter(f"host.{name}")))
for name in ("T", "mT", "real", "imag"):
    setattr(ndarray, name, _part(name))
for name in ("len", "bool", "int", "float"):
    setattr(ndarray, f"__{name}__", lambda self, name=name: getattr(self.host, f"__{name}__")())
METHODS = """all any argmax argmin clip conj copy cumprod cumsum diagonal fill max mean min nonzero
prod ravel repeat reshape squeeze sum swapaxes transpose"""
for name in METHODS.split():
    setattr(ndarray, name, _method(getattr(np.ndarray, name)))
for name in ["lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"]:
    setattr(ndarray, f"__{name}__", _method(getattr(operator, f"__{name}__")))
for name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "matmul"]:
    setattr(ndarray, f"__{name}__", _method(getattr(operator, f"__{name}__")))
    setattr(ndarray, f"__r{name}__", _reflected(getattr(operator, f"__{name}__")))
    setattr(ndarray, f"__i{name}__", _in_place(getattr(operator, f"__i{name}__")))
