"""`np.recarray` on a device: an array of records whose fields are also attributes."""

from collections.abc import Iterator
from typing import Any

import numpy as np


class Records:
    """Gives a GPU's array of records the attributes of `np.recarray`, and forwards all else."""

    __slots__ = ("_array",)
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, array: Any) -> None:
        object.__setattr__(self, "_array", array)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.recarray

    def __getattr__(self, name: str) -> Any:
        array = self._array
        if name in array.dtype.names and not hasattr(np.recarray, name):
            return as_recarray(array[name])
        found = getattr(array, name)
        if name.startswith("_") or not callable(found):
            return as_recarray(found)
        return lambda *args, **kwargs: as_recarray(found(*args, **kwargs))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._array.dtype.names:
            self._array[name] = unwrapped(value)
        else:
            setattr(self._array, name, value)

    def __getitem__(self, index: Any) -> Any:
        return as_recarray(self._array[index])

    def __setitem__(self, index: Any, value: Any) -> None:
        self._array[index] = unwrapped(value)

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[Any]:
        return map(as_recarray, self._array)

    def __eq__(self, other: object) -> Any:
        return self._array == unwrapped(other)

    def __ne__(self, other: object) -> Any:
        return self._array != unwrapped(other)

    def __array__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._array.__array__(*arguments, **keywords)

    def __repr__(self) -> str:
        return f"rec.{self._array!r}"

    def _offload_down(self, visit: Any) -> Any:
        """The `np.recarray` to pass to a NumPy function that runs on the host."""
        return visit.down(self._array).view(np.recarray)


def as_recarray(value: Any) -> Any:
    """`value`, with its fields as attributes if it is an array of records."""
    cls = type(value)
    if is_recarray(value) or not getattr(getattr(value, "dtype", None), "names", None):
        return value
    if issubclass(cls, np.generic):
        return value.view((np.record, value.dtype))
    return value.view(np.recarray) if issubclass(cls, np.ndarray) else Records(value)


def is_recarray(value: Any) -> bool:
    """Whether a host array or a device array has its fields as attributes."""
    return issubclass(type(value), np.recarray | Records)


def unwrapped(value: Any) -> Any:
    """The device array inside a `Records`. Any other value is returned unchanged."""
    return value._array if type(value) is Records else value
