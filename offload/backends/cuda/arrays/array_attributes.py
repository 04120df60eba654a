"""The attributes of `Array` and `Scalar` that CuPy lacks, or gives another meaning."""

from typing import Any

import cupy
import numpy as np

from offload.backends.cuda.arrays import view_functions
from offload.backends.cuda.arrays.classes import (
    Array,
    Scalar,
    Value,
    as_array,
    as_value,
    guarded_view,
    install,
    is_writeable,
    plain,
    watched,
)
from offload.backends.cuda.arrays.conversions import NUMBERS, operand
from offload.backends.cuda.arrays.run import current


class Flat:
    """The iterator that `x.flat` gives for a device array."""

    def __init__(self, array: Array) -> None:
        self.base = array
        self.index = 0

    def __len__(self) -> int:
        return int(self.base.size)

    def __iter__(self) -> "Flat":
        return self

    def __next__(self) -> Any:
        if self.index >= len(self):
            raise StopIteration
        self.index += 1
        return self[self.index - 1]

    def __getitem__(self, index: Any) -> Any:
        if type(index) is int and 0 <= index < len(self):
            return self.base[tuple(map(int, np.unravel_index(index, self.base.shape)))]
        selected = self.base.ravel()[index]
        return selected.copy() if type(selected) is Array else selected

    def __setitem__(self, index: Any, value: Any) -> None:
        is_whole = self.base.flags.c_contiguous
        flat = self.base.ravel()
        if type(value) in NUMBERS or not (values := as_array(operand(value, flat.dtype))).ndim:
            flat[index] = value
        elif values.size:  # The values repeat if there are too few.
            chosen = as_array(cupy.arange(flat.size))[index]
            flat[chosen] = cupy.resize(plain(values), chosen.shape)
        if not is_whole:
            self.base[...] = flat.reshape(self.base.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.base.ravel().__array__(dtype, copy=copy)

    def __eq__(self, other: object) -> Any:
        return self.copy() == other

    def _offload_model(self) -> Any:
        return np.empty(0).flat

    def _offload_down(self, visit: Any) -> Any:
        return visit.down(self.base).flat

    @property
    def coords(self) -> tuple[int, ...]:
        """The index of the next element."""
        return tuple(map(int, np.unravel_index(self.index, self.base.shape)))

    def copy(self) -> Any:
        """The elements, in an array of one axis."""
        return self.base.flatten()


class ArrayFlags:
    """CuPy's flags, with those that only NumPy has."""

    aligned = True
    writebackifcopy = False

    def __init__(self, array: Any) -> None:
        self._array = array

    def __getattr__(self, name: str) -> Any:
        if name in ("owndata", "c_contiguous", "f_contiguous"):
            return getattr(cupy.ndarray.flags.__get__(self._array), name)
        return getattr(view_functions.phantom(self._array).flags, name)

    def __getitem__(self, name: str) -> Any:
        return (
            self.owndata
            if name in ("O", "OWNDATA")
            else view_functions.phantom(self._array).flags[name]
        )

    def __setitem__(self, name: str, value: bool) -> None:
        if name not in ("W", "WRITEABLE"):
            raise KeyError("Unknown flag")
        self.writeable = value

    def __repr__(self) -> str:
        return repr(view_functions.phantom(self._array).flags)

    @property
    def writeable(self) -> bool:
        """Whether the array may be written. Clearing the flag lasts only until the body ends."""
        return is_writeable(self._array)

    @writeable.setter
    def writeable(self, value: bool) -> None:
        if not value:
            current().watch(self._array)
            return
        watched.pop(id(self._array), None)
        if not is_writeable(self._array):
            raise ValueError("cannot set WRITEABLE flag to True of this array")


def _setflags(self: Any, write: Any = None, align: Any = None, uic: Any = None) -> None:
    if write is not None:
        self.flags.writeable = write


def _part(name: str) -> property:
    def read(self: Any) -> Any:
        if self.dtype.kind != "c" and name == "real":
            return self
        part = getattr(plain(self), name)
        if type(self) is Scalar:
            return as_value(part.copy())
        return as_array(part if self.dtype.kind == "c" or not part.size else guarded_view(part))

    def write(self: Any, value: Any) -> None:
        if self.dtype.kind != "c" and name == "imag":
            raise TypeError("array does not have imaginary part to set")
        read(self)[...] = value

    return property(read, write)


def _flat_setter(self: Any, value: Any) -> None:
    Flat(self)[:] = value


install(
    Value,
    flags=property(ArrayFlags),
    flat=property(Flat, _flat_setter),
    imag=_part("imag"),
    real=_part("real"),
    setflags=_setflags,
)
