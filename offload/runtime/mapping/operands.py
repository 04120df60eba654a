"""An operand as the runtime sees it: a rule, and the memory that the rule applies to.

An operand holds no array, and hashes quickly. So a directive's operands are the key under which
its plan is cached.
"""

import array as stdlib_array
import ctypes
import mmap
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from offload.clauses import Direction
from offload.errors import ClauseError
from offload.layout import Array, Layout, Shape, contiguous, layout_of, native
from offload.runtime.mapping.device import Device
from offload.runtime.mapping.present_table import Entry

# An index with each slice as (start, stop, step), because slices do not hash before Python 3.12.
Section = tuple[Any, ...]
T = TypeVar("T")


@dataclass(frozen=True, eq=False, slots=True)
class Rule:
    """A clause with its expressions evaluated. A flag is None where nothing has set it."""

    name: str | None
    direction: Direction
    alloc_if: bool | None = None
    free_if: bool | None = None
    length: int | None = None
    section: Section | None = None
    into_section: Section | None = None
    alloc: Section | Layout | None = None
    align: int = 1
    unnamed: bool = False  # An operand that no clause names moves nothing if it is present.
    yields: bool = False  # An operand that yields moves nothing if a `resident` region holds it.
    read_only: bool = False  # This is set for a global or closure array.
    pragma: bool = False
    split: bool = False


make_rule = lru_cache(maxsize=4096)(Rule)


@lru_cache(maxsize=4096)
def renamed(rule: Rule, name: str) -> Rule:
    """The same rule, for one array in a container."""
    return rule if name == rule.name else replace(rule, name=name)


class DevicePart(NamedTuple):
    """Part of an entry, reached through a `Buffer` and not through a host address."""

    device: Device
    entry: Entry
    layout: Layout


class DeviceData:
    """The base of `Buffer`, for the layers below it."""

    _part: DevicePart
    _keep: object = None  # This keeps the entry alive. It is the whole buffer, or the host array.

    @staticmethod
    def _over(region: DevicePart, keep: object = None) -> Any:
        """A `Buffer` over a region."""
        buffer = object.__new__(DeviceData.__subclasses__()[0])
        buffer._part, buffer._keep = region, keep
        return buffer


class NewBuffer(NamedTuple):
    """A buffer that `allocate` asks for."""

    name: str | None
    layout: Layout
    exist_ok: bool


class Foreign(NamedTuple):
    """An array that is on the device already, and belongs to someone else."""

    layout: Layout


# A subject is host memory that keys the table, a buffer, a foreign array, or a buffer's name.
Subject = Layout | DevicePart | NewBuffer | Foreign | str
# An operand is the rule, the device side, and the host side if `into` makes that another array.
Operand = tuple[Rule, Subject, Layout | None]


def freeze_section(index: Any, text: str) -> Section:
    """A NumPy basic index, made hashable."""
    try:
        return tuple(_freeze(item) for item in (index if isinstance(index, tuple) else (index,)))
    except TypeError:
        raise ClauseError(
            f"{text}: a section takes whole numbers, slices of them and '...', not {index!r}"
        ) from None


def _freeze(item: Any) -> Any:
    if isinstance(item, slice):
        bounds = (item.start, item.stop, item.step)
        return tuple(None if bound is None else operator.index(bound) for bound in bounds)
    return item if item is Ellipsis else operator.index(item)


def on_gpu(value: Any) -> bool:
    """Whether `value` is an array of CuPy, PyTorch, JAX or the like in a GPU's memory."""
    kind = type(value)
    if hasattr(kind, "__dlpack_device__") and not isinstance(value, DeviceData | np.ndarray):
        # DLPack's device type 2 is CUDA memory, and 13 is CUDA managed memory.
        return int(value.__dlpack_device__()[0]) in (2, 13)
    return not isinstance(value, DeviceData) and hasattr(kind, "__cuda_array_interface__")


def per_type(function: Callable[[type], T]) -> Callable[[type], T]:
    """Caches a function of a class. Type checkers refuse a class as a key of `lru_cache`."""
    return lru_cache(maxsize=1024)(function)


@per_type
def is_array_type(kind: type) -> bool:
    """Whether an argument of this type is an array even when no clause names it."""
    if issubclass(kind, np.ndarray | DeviceData | memoryview | stdlib_array.array):
        return True
    if issubclass(kind, np.generic):
        return False
    pandas = sys.modules.get("pandas")
    if pandas is not None and issubclass(kind, pandas.Series):
        return True
    return hasattr(kind, "__dlpack_device__") or hasattr(kind, "__cuda_array_interface__")


def is_data(value: Any) -> bool:
    """Whether `value` is an array once a clause names it."""
    raw = (bytes, bytearray, mmap.mmap, ctypes.Array)
    return is_array_type(type(value)) or isinstance(value, raw)


def is_labels(value: Any) -> bool:
    """Whether an array holds text, dates or the like, which stay on the host beside the numbers."""
    series = getattr(sys.modules.get("pandas"), "Series", ())
    return isinstance(value, (np.ndarray, series)) and not can_hold(np.asarray(value).dtype)


def host_array(value: Any, name: str | None, written: bool) -> Array | None:
    """`value` as a NumPy array over the same memory, or None if it is not host data."""
    label = name or f"the {type(value).__name__}"
    if isinstance(value, np.ndarray):
        _check_subclass(value, label)
        return value
    if isinstance(value, np.generic | str | type):
        return None
    if (
        not hasattr(type(value), "__array__")
        and getattr(value, "__array_interface__", None) is None
    ):
        try:
            return np.asarray(memoryview(value))
        except TypeError:
            return None
    try:
        array = np.asarray(value)
    except (TypeError, RuntimeError) as error:
        raise ClauseError(f"{label} cannot be read as a NumPy array: {error}") from error
    if array.size and layout_of(array).address != layout_of(np.asarray(value)).address:
        if written:
            raise ClauseError(
                f"{label} gives NumPy a copy of its data, so results could not reach it. "
                "Convert it with np.array() first, and pass that."
            )
        array.flags.writeable = False
    return array


def _check_subclass(array: Array, label: str) -> None:
    """Refuses masked arrays and matrices.

    A body gets a plain array, so a subclass with arithmetic of its own would go wrong there.
    """
    if isinstance(array, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        raise ClauseError(
            f"{label} is a masked array, and the device has no masks. "
            "Pass its .data and .mask as two arrays, or .filled(value)."
        )
    if isinstance(array, np.matrix):
        raise ClauseError(
            f"{label} is an np.matrix, and on the device * would multiply element by element. "
            "Pass np.asarray() of it, and write @ for the matrix product."
        )


@lru_cache(maxsize=256)
def can_hold(dtype: np.dtype[Any]) -> bool:
    """Whether a GPU has arrays of this dtype. The emulated device holds the same ones."""
    if dtype.names:
        return dtype.isnative and all(can_hold(dtype[name].base) for name in dtype.names)
    return dtype.kind in "biu" or dtype.char in "efdFD"


def check_dtype(dtype: np.dtype[Any], label: str) -> None:
    """Raises a `ClauseError` for a dtype that the device cannot hold."""
    if not can_hold(dtype):
        kind = "object" if dtype.hasobject else dtype
        fix = 'View it as "int64"' if dtype.kind in "mM" else "Convert it with .astype()"
        raise ClauseError(
            f"{label} has dtype {kind}, and the device holds only booleans, numbers of up to "
            f"double precision, and records of those in the machine's byte order. {fix} first."
        )


@lru_cache(maxsize=256)
def buffer_layout(shape: Shape, dtype: np.dtype[Any]) -> Layout:
    """The layout of a new buffer."""
    return contiguous(0, shape, native(dtype))


def checked_shape_and_dtype(what: str, shape: Any, dtype: Any) -> tuple[Shape, np.dtype[Any]]:
    """A shape and a dtype as `np.empty` takes them."""
    try:
        counts = tuple(
            map(operator.index, shape if type(shape) is not int and np.iterable(shape) else [shape])
        )
        item = np.dtype(dtype)
    except TypeError as error:
        raise ClauseError(f"{what}: bad shape {shape!r} or dtype {dtype!r}: {error}") from None
    if min(counts, default=0) < 0 or item.hasobject or not item.itemsize:
        raise ClauseError(f"{what}: cannot make an array of shape {shape!r} and dtype {item}")
    return counts + item.shape, item.base
