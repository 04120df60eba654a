"""Buffers: device memory that needs no host array."""

import operator
from collections.abc import Callable
from numbers import Number
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from offload.api.transfer import offload_transfer
from offload.clauses import Var
from offload.errors import ClauseError, NotPresentError
from offload.layout import Array, Shape, format_bytes, native
from offload.runtime import state
from offload.runtime.context import refuse_in_body
from offload.runtime.directives.buffers import allocate_buffer, export, lower_count
from offload.runtime.directives.control import PLAIN, Control
from offload.runtime.directives.signals import Signal
from offload.runtime.mapping import sections
from offload.runtime.mapping.map_request import describe
from offload.runtime.mapping.operands import (
    DeviceData,
    DevicePart,
    NewBuffer,
    buffer_layout,
    can_hold,
    check_dtype,
    checked_shape_and_dtype,
    freeze_section,
)
from offload.runtime.targets import parse_target

_ADVICE = "It is on the device: pass it to an offloaded function, or get an array with .read()."


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def method(self: "Buffer", other: Any) -> Any:
        if not isinstance(other, Buffer | np.ndarray | np.generic | Number | list | tuple):
            return NotImplemented
        return compare(self.read(), other.read() if isinstance(other, Buffer) else other)

    return method


def _arithmetic(self: "Buffer", *others: Any) -> Any:
    if others and hasattr(others[0], "__array_ufunc__") and not isinstance(others[0], Buffer):
        return NotImplemented  # The array's own operator will read the buffer.
    raise TypeError(f"the host cannot compute with a Buffer. {_ADVICE}")


class Buffer(DeviceData):
    """Memory on a device, from `allocate`, `buffer`, `device_view` or `fetch=False`.

    Pass it, or a slice of it, wherever an array goes. On a GPU, CuPy, PyTorch, JAX and Numba take
    it with no copy; their array is valid until the buffer is freed. On the host, `float()`,
    comparisons and `np.asarray` wait for the work on it and read it.
    """

    _signal: Signal[None] | None = None

    def __init__(self) -> None:
        raise TypeError("a Buffer comes from offload.allocate(name, shape, dtype)")

    @property
    def name(self) -> str | None:
        """The name that finds it on its device, if it has one."""
        entry = self._part.entry
        return entry.name if entry.named else None

    @property
    def shape(self) -> Shape:
        """As for an array."""
        return self._part.layout.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """As for an array."""
        return native(self._part.layout.dtype)

    @property
    def ndim(self) -> int:
        """As for an array."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """As for an array."""
        return self._part.layout.size

    @property
    def nbytes(self) -> int:
        """As for an array."""
        return self.size * self.dtype.itemsize

    @property
    def signal(self) -> Signal[None] | None:
        """The `Signal` of its allocation, if `allocate` was given `signal=`."""
        return self._signal

    def read(self) -> Array:
        """A NumPy copy, made after the work already issued on it."""
        distinct = self[tuple(slice(None if step else 1) for step in self._part.layout.strides)]
        array = np.empty(distinct.shape, self.dtype)
        offload_transfer(out=Var(distinct, into=array))
        return array if array.shape == self.shape else np.broadcast_to(array, self.shape).copy()

    def free(self) -> None:
        """Frees the whole buffer, without waiting. Work already issued on it still finishes."""
        lower_count(self._part, everything=False)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-d Buffer")
        return self.shape[0]

    def __getitem__(self, index: Any) -> "Buffer":
        device, entry, layout = self._part
        box = sections.to_box(layout, freeze_section(index, "a Buffer's index"), "a Buffer's index")
        part: Buffer = self._over(DevicePart(device, entry, layout.take(box)), self)
        part._signal = self._signal
        return part

    def __iter__(self) -> Any:
        return (self[row] for row in range(len(self)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a Buffer is on the device, so NumPy can only have a copy of it")
        return np.asarray(self.read(), dtype)

    def item(self) -> Any:
        """Its one element as a Python number, after the work already issued on it."""
        return self._number("item()").item()

    def __float__(self) -> float:
        return float(self._number("float()"))

    def __int__(self) -> int:
        return int(self._number("int()"))

    def __complex__(self) -> complex:
        return complex(self._number("complex()"))

    def __bool__(self) -> bool:
        return bool(self._number("bool()") if self.size == 1 else self.shape[0])

    def __format__(self, spec: str) -> str:
        return format(self._number("format()"), spec) if spec else repr(self)

    def _number(self, use: str) -> Any:
        if self.size != 1:
            raise TypeError(f"{use} needs one element, and {self!r} has {self.size}. {_ADVICE}")
        return self.read().reshape(())[()]

    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __hash__ = DeviceData.__hash__
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _arithmetic
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _arithmetic
    __pow__ = __rpow__ = __matmul__ = __rmatmul__ = __and__ = __or__ = __xor__ = _arithmetic
    __neg__ = __pos__ = __abs__ = __invert__ = __round__ = _arithmetic

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise TypeError(
            "a Buffer is on the device, so the host cannot assign to it. Write to it in an "
            "offloaded function, or copy with offload_transfer(in_=Var(array, into=buffer))."
        )

    # Type checkers skip this method, so that they still refuse what a Buffer lacks.
    if not TYPE_CHECKING:

        def __getattr__(self, name):
            advice = f". {_ADVICE}" if hasattr(np.ndarray, name) else ""
            raise AttributeError(f"a Buffer has no attribute {name!r}{advice}")

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Buffer is memory on this process's device, so it cannot be pickled or copied. "
            "Pass its name to code that runs in this process, or buffer.read() to any other."
        )

    def __repr__(self) -> str:
        device, entry, layout = self._part
        name = "" if self.name is None else f" {self.name!r}"
        where = f"on device {device.number}" if entry.count else "freed"
        return f"<Buffer{name} {describe(layout)}, {format_bytes(self.nbytes)}, {where}>"

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not self._part.device.start().bodies_on_caller:
            raise AttributeError("a Buffer on the emulated device has no CUDA array interface")
        return {**self._export().__cuda_array_interface__, "stream": None}

    def __dlpack__(self, **keywords: Any) -> Any:
        return self._export().__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._part.device.start().dlpack_device

    def _export(self) -> Any:
        """Gives the device's own array over this buffer.

        It waits for the work on the buffer, because not every consumer obeys a stream.
        """
        refuse_in_body("exporting a Buffer")
        return export(self._part, self)


def allocate(
    name: str | None,
    shape: int | Shape,
    dtype: DTypeLike = float,
    *,
    target: int | str | None = None,
    signal: Any = None,
    wait: Any = None,
    exist_ok: bool = False,
) -> Buffer:
    """Allocates a buffer on a device. With `signal`, it returns before the memory exists.

    Args:
        name: Finds it on that device, until it is freed. With None it lives until it is garbage.
        shape: As for `np.empty`.
        dtype: As for `np.empty`.
        target: The device.
        signal: A tag, or True. The `Signal` is the buffer's `signal`.
        wait: Tags or signals to follow.
        exist_ok: Gives the live buffer of this name, unchanged, if its shape and dtype agree.
    """
    refuse_in_body("allocate")
    if not isinstance(name, str | None):
        raise ClauseError(f"allocate(name, shape, dtype): a name is text or None, not {name!r}")
    shape, dtype = checked_shape_and_dtype("allocate", shape, dtype)
    if not can_hold(dtype):
        check_dtype(dtype, f"allocate({name!r})")
    made: Buffer = object.__new__(Buffer)
    asked = NewBuffer(name, buffer_layout(shape, dtype), exist_ok)
    is_plain = target is None and signal is None and wait is None
    control = PLAIN if is_plain else Control(target, signal=signal, wait=wait)
    made._part, made._signal = allocate_buffer(made, asked, control)
    return made


def buffer(name: str, target: int | str | None = None) -> Buffer:
    """The live buffer of this name on a device. Raises `NotPresentError` if there is none."""
    device = state.current().device(parse_target(target), hurried=True)
    entry = device.table.names.get(name)
    if entry is None or entry.buffer is None:
        raise NotPresentError(
            f"there is no buffer named {name!r} on device {device.number}. "
            f"Make it with allocate({name!r}, shape, dtype)."
        )
    found: Buffer = Buffer._over(DevicePart(device, entry, entry.buffer))
    return found
