"""Runs a call on the host: downloads its arguments, then uploads its writes and its results.

An object that stands for a host object keeps that object in `_offload_host`. An object that is made
of device arrays, such as a sparse matrix, builds its host counterpart in `_offload_down(visit)`.
"""

import functools
import operator
import time
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from offload.backends.body import active
from offload.backends.cuda.arrays.classes import (
    Scalar,
    as_array,
    as_bytes,
    as_value,
    guarded_view,
    is_device,
    is_writeable,
    plain,
    view_at,
)
from offload.backends.cuda.arrays.conversions import (
    ATOMS,
    download,
    is_host_array,
    is_numeric,
    number,
    resolved,
    upload,
)
from offload.backends.cuda.arrays.run import Run, current, on_host
from offload.backends.cuda.arrays.tracked_copies import HostCopy, keep_in_step
from offload.backends.cuda.arrays.writes import report, written
from offload.layout import Array as HostArray
from offload.layout import layout_of

# Each of these functions gives the device's counterpart of a result that is not an array, or None
# if the function does not handle that result.
result_makers: list[Callable[[Any, "Visit"], Any]] = []


class Visit:
    """The downloads and uploads of one call that runs on the host."""

    def __init__(self, run: Run, name: str, constant: bool = False) -> None:
        self.name = name
        self.bytes_down = 0
        self.bytes_up = 0
        # These actions run after the call, and pass on its writes to containers.
        self.afterwards: list[Callable[[], None]] = []
        self._run = run
        self._constant = constant
        self._from_device = False
        self._lent: dict[int, Any] = {}  # (host value, argument) by the id of the argument.
        self._originals: dict[int, Any] = {}  # Each argument, by the id of its host value.
        self._copies: list[tuple[Any, HostCopy]] = []
        self._host_arrays: list[HostArray] = []

    def down(self, value: Any) -> Any:
        """Converts an argument for the host function."""
        if type(value) in ATOMS:
            return value
        if id(value) not in self._lent:
            # This entry stops the recursion if a container holds itself.
            self._lent[id(value)] = value, value
            lent = self._lower(value)
            self._lent[id(value)] = lent, value
            self._originals[id(lent)] = value
        return self._lent[id(value)][0]

    def up(self, value: Any, outermost: bool = True) -> Any:
        """Converts a result of the host function for the body."""
        kind = type(value)
        if kind in ATOMS:
            return value
        if id(value) in self._originals and not issubclass(kind, np.generic):
            return self._originals[id(value)]
        if kind is np.ndarray:
            return self.array_up(value)
        if issubclass(kind, np.generic):
            stays = not (outermost and self._from_device and is_numeric(value.dtype))
            return value if stays or on_host() else as_value(upload(np.array(value)))
        if kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make")):
            items = [self.up(item, outermost) for item in value]
            if all(map(operator.is_, items, value)):
                return value
            # SciPy's result classes hold further attributes, which `_make` would lose.
            return value if getattr(value, "__dict__", None) else _like(value, items)
        if kind is list:
            return [self.up(item, False) for item in value]
        for make in result_makers if not on_host() else ():
            if (made := make(value, self)) is not None:
                return made
        return value

    def substitute(self, device: Any, copy: HostArray) -> None:
        """Makes `down` give a copy that somebody else has made, and will write back."""
        self._lent[id(device)] = copy, device

    def disown(self, device: Any) -> None:
        """Forgets the host's copy of `device`, so that the copy is not written back."""
        self._copies = [pair for pair in self._copies if pair[0] is not device]

    def write_back(self) -> None:
        """Uploads whatever the host function wrote to its arguments. Call this after the call."""
        for action in self.afterwards:
            action()
        self.afterwards.clear()
        for device, copy in self._copies:
            if copy.has_changed():
                if not is_writeable(device):
                    raise ValueError(f"{self.name} wrote to an array that is read-only")
                _overwrite(plain(device), copy.memory)
                self.bytes_up += copy.memory.nbytes
                written(device)

    def release(self) -> None:
        """Drops the host's copies after the call.

        A copy that a result still holds, as a masked array does, is kept in step with its device
        array.
        """
        self._lent.clear()
        self._originals.clear()
        for device, copy in self._copies:
            if copy.is_held() is not None:
                keep_in_step(device, copy, self.name)

    def _lower(self, value: Any) -> Any:
        kind = type(value)
        if kind is Scalar:
            self._from_device = True
            return number(value)
        found = resolved(value)
        if is_device(found):
            return self._lend(found)
        if is_host_array(value):
            self._run.refuse_capture("it uses a host array")
            self._host_arrays.append(value)
        elif issubclass(kind, tuple) or kind is list or kind is dict:
            return self._lower_container(value)
        elif kind is slice:
            return slice(*map(self.down, (value.start, value.stop, value.step)))
        elif hasattr(kind, "_offload_down"):
            self._from_device = True
            return value._offload_down(self)
        elif getattr(kind, "_offload_host", None) is not None:
            return value._offload_host
        elif kind in (FunctionType, MethodType, functools.partial):
            return self._callback(value)
        return value

    def _lower_container(self, value: Any) -> Any:
        given = list(value.values()) if type(value) is dict else value
        if ATOMS.issuperset(map(type, given)):
            return value
        items = [self.down(item) for item in given]
        if all(map(operator.is_, items, given)):
            return value
        if type(value) is dict:
            return dict(zip(value, items, strict=True))
        if type(value) is not list:
            return _like(value, items)
        before = items.copy()

        def reorder() -> None:
            if len(items) != len(before) or not all(map(operator.is_, items, before)):
                value[:] = [self._originals.get(id(item), item) for item in items]

        self.afterwards.append(reorder)
        return items

    def _lend(self, device: Any) -> HostArray:
        copy = HostCopy(device)
        self._copies.append((device, copy))
        self._from_device = True
        self.bytes_down += copy.memory.nbytes
        return copy.lend()

    @staticmethod
    def _callback(function: Any) -> Any:
        """Wraps the user's callback, so that the host function gets host values from it."""

        @functools.wraps(function)
        def called_back(*args: Any, **kwargs: Any) -> Any:
            # The run is looked up now, because an object may keep the function and call it in a
            # later body.
            run = current()
            before, run.in_callback = run.in_callback, True
            try:
                return _detached(function(*args, **kwargs))
            finally:
                run.in_callback = before

        return called_back

    def array_up(self, array: HostArray) -> Any:
        """Uploads an array that the call returned. A view of an argument becomes a device view."""
        if not is_numeric(array.dtype) and not array.dtype.names:
            return array
        layout = layout_of(array)
        for device, copy in self._copies if array.size else ():
            if copy.layout.lo <= layout.lo and layout.hi <= copy.layout.hi:
                if copy.layout.strides == device.strides and _is_aligned(array):
                    moved = layout.moved(device.data.ptr - copy.layout.address)
                    return as_array(view_at(device, moved))
                # The device has no such view, so a write to the result must not seem to work.
                if array.dtype.names:
                    return array
                self.bytes_up += array.nbytes
                return as_array(guarded_view(upload(array)))
        aliases = any(np.may_share_memory(array, host) for host in self._host_arrays)
        if aliases or array.dtype.names or on_host() or _views_other_memory(array):
            return array
        self.bytes_up += array.nbytes
        return as_array(upload(array, self._constant))


def fall_back(
    name: str,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    quiet: bool = False,
    constant: bool = False,
    least_reported: int = 1,
) -> Any:
    """Calls `function` on the host.

    Pass `quiet` if the host is the better place for the call, and `constant` if the result depends
    on the arguments alone. A call that is not quiet is reported if it moves at least
    `least_reported` bytes.
    """
    run, start = current(), time.perf_counter()
    if active.meter is not None:
        active.meter.called()
    if not constant:
        run.refuse_capture(f"it calls {name}, which runs on the host")
    visit = Visit(run, name, constant)
    try:
        result = function(*visit.down(args), **visit.down(kwargs))
    finally:
        visit.write_back()
    result = visit.up(result)
    visit.release()
    if not quiet and visit.bytes_down + visit.bytes_up >= least_reported:
        report(name, visit.bytes_down, visit.bytes_up, start)
    return result


def _like(model: Any, items: list[Any]) -> Any:
    return getattr(type(model), "_make", type(model))(items)


def _detached(value: Any) -> Any:
    kind = type(value)
    if kind is tuple or kind is list:
        return kind(map(_detached, value))
    if hasattr(kind, "_offload_down"):
        return value._offload_down(Visit(current(), "a callback"))
    if not is_device(value):
        return value
    return number(value) if kind is Scalar else download(value)


def _overwrite(target: Any, host: HostArray) -> None:
    """Uploads `host` into `target`. Records go as bytes, as CuPy's kernels cannot copy them all."""
    if target.dtype.names:
        target, host = as_bytes(target), host[..., None].view(np.uint8)
    target[...] = upload(host)


def _is_aligned(array: HostArray) -> bool:
    """Whether kernels could load the elements.

    A complex number must be aligned to its full size.
    """
    unit = 1 if array.dtype.names else array.itemsize
    return all(step % unit == 0 for step in (layout_of(array).address, *array.strides))


def _views_other_memory(array: HostArray) -> bool:
    """Whether `array` is a writeable view of a buffer such as a `bytearray` or a mapped file.

    Such an array stays on the host, because writes to it have to reach the buffer.
    """
    while type(array.base) is np.ndarray:
        array = array.base
    return isinstance(array.base, bytearray | memoryview | np.memmap) and array.flags.writeable
