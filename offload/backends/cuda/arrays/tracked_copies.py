"""Copies that stand in where NumPy would have had a second view of the same memory.

A write to the original refreshes its copies. A write to a copy on the device is passed on to the
original at once. A write to a copy on the host cannot be seen when it happens, so it raises an
error once it is noticed.
"""

import functools
import time
import weakref
from typing import Any

import cupy
import numpy as np

from offload.backends.cuda.arrays.classes import (
    Scalar,
    as_bytes,
    guarded_view,
    is_writeable,
    layout_on_device,
    view_at,
    watched,
)
from offload.backends.cuda.arrays.conversions import download
from offload.backends.cuda.arrays.run import Run, current, user_frame
from offload.backends.cuda.arrays.writes import report, written
from offload.errors import OffloadError
from offload.layout import Array as HostArray
from offload.layout import layout_of


class HostCopy:
    """A host copy of a device array.

    The copy lasts for one call on the host, or for as long as an object that the call made holds
    it.
    """

    def __init__(self, device: Any, writeable: bool = True, lent: HostArray | None = None) -> None:
        """Downloads the array, unless `lent` is a copy: a view that all its users keep alive."""
        if lent is None:
            self.memory = download(device)
        else:
            self.memory = layout_of(lent).array(lent.base)
            self.is_held = weakref.ref(lent)
        self.layout = layout_of(self.memory)
        self._writeable = writeable and is_writeable(device)
        # Even a read-only array gets a snapshot, because compiled code may write to it.
        self._before = self.memory.tobytes("A")

    def lend(self) -> HostArray:
        """An array over the copy. `is_held()` gives None once no view of that array is alive."""
        array = self.layout.array(self.memory, self._writeable)
        self.is_held = weakref.ref(array if array.base is None else array.base)
        return array

    def has_changed(self) -> bool:
        """Whether the copy has been written to since this method was last called."""
        before, self._before = self._before, self.memory.tobytes("A")
        return before != self._before

    def refresh(self, original: Any) -> None:
        """Downloads the array again."""
        start = time.perf_counter()
        self.memory[...] = download(original)
        self.has_changed()
        report("a write to an array that a host object holds", original.nbytes, 0, start)


class _AlignedCopy:
    def __init__(self, copy: Any, memory: Any) -> None:
        self._copy = copy
        self.is_held = weakref.ref(memory)

    def has_changed(self) -> bool:
        return False

    def refresh(self, original: Any) -> None:
        as_bytes(self._copy)[...] = as_bytes(original)


class _TrackedCopy:
    """One copy, and where its original is."""

    def __init__(self, original: Any, copy: HostCopy | _AlignedCopy, maker: str) -> None:
        self.layout = layout_on_device(original)
        self.copy = copy
        self._maker = maker
        self._lost: list[bool] = []
        # A temporary original is gone before anything writes to its copy, and then no write is
        # lost. So the copy is compared at the moment when the original goes.
        lost, owner = self._lost, original if original.base is None else original.base
        self.base = weakref.ref(owner, lambda _: lost.append(copy.has_changed()))

    def check(self) -> None:
        """Raises if the copy has been written to while the original could still be read."""
        if any(self._lost) or (self.base() is not None and self.copy.has_changed()):
            raise OffloadError(
                f"{self._maker} made an object around a host copy of a device array, and the body "
                "then wrote to that copy. The write cannot reach the device. Write to the array "
                "itself, or give the object a copy of its own with to_host()."
            )


class _TrackedCopies:
    def __init__(self, run: Run) -> None:
        self.all: list[_TrackedCopy] = []
        run.at_finish[self] = self._check_all

    def follow(self, target: Any) -> None:
        """Refreshes the copies whose originals may overlap `target`, which was just written."""
        self.prune()
        for shadow in self.all:
            base = shadow.base()
            original = None if base is None else view_at(base, shadow.layout)
            if original is not None and cupy.may_share_memory(original, target):
                shadow.check()
                shadow.copy.refresh(original)

    def prune(self) -> None:
        """Drops the copies that nothing holds, and those of arrays that are gone."""
        before, self.all = self.all, []
        for shadow in before:
            if shadow.copy.is_held() is None or shadow.base() is None:
                shadow.check()
            else:
                self.all.append(shadow)
        if not self.all:
            watched.pop(id(self), None)

    def _check_all(self) -> None:
        for shadow in self.all:
            shadow.check()


def keep_in_step(original: Any, copy: HostCopy | _AlignedCopy, name: str) -> None:
    """Makes `copy` follow writes to `original` until the body ends or nothing holds the copy.

    `name` is the function that made the copy, and appears in error messages.
    """
    run, frame = current(), user_frame()
    if run.services is not None:
        shadows = run.shadows = run.shadows or _TrackedCopies(run)
        shadows.prune()
        maker = f"{name} at {frame.f_code.co_filename}:{frame.f_lineno}"
        shadows.all.append(_TrackedCopy(original, copy, maker))
        run.watch(shadows)


def implicit_copy(array: Any, dtype: Any, copy: bool | None) -> HostArray:
    """The host array for `__array__`, which NumPy calls in code that is not rebound.

    Unless NumPy asked for a copy, a write to the result raises.
    """
    start = time.perf_counter()
    if copy or type(array) is Scalar or (dtype is not None and dtype != array.dtype):
        host = np.asarray(download(array), dtype)
    else:
        shadow = HostCopy(array, writeable=False)
        host = shadow.lend()
        keep_in_step(array, shadow, "NumPy")
    if array.ndim:
        report("a conversion to a NumPy array", array.nbytes, 0, start)
    return host


def mirror_of_host(copy: Any, host: HostArray) -> Any:
    """Implements `np.asarray(host)` as a view of the upload `copy`, whose writes reach `host`."""
    root, layout = host, layout_of(host)
    while type(root.base) is np.ndarray:
        root = root.base
    # Writes need not reach an array that is garbage.
    find_root = weakref.ref(root) if root.flags.owndata else functools.partial(np.asarray, root)
    view = guarded_view(copy)

    def pass_on() -> None:
        start, owner = time.perf_counter(), find_root()
        if owner is not None:
            layout.array(owner)[...] = download(copy)
            report("a write to np.asarray() of a host array", copy.nbytes, 0, start)

    view.data.mem.mirror = pass_on if layout.writeable else None
    return view


def aligned_copy(field: Any, writeable: bool) -> Any:
    """An aligned copy of a field of packed records, which a kernel could not load in place.

    The copy and the field follow each other's writes.
    """
    copy = cupy.empty(field.shape, field.dtype)
    view = guarded_view(copy)
    shadow = _AlignedCopy(copy, view.data.mem)
    shadow.refresh(field)

    def pass_on() -> None:
        as_bytes(field)[...] = as_bytes(copy)
        written(field)

    view.data.mem.mirror = pass_on if writeable else None
    view.data.mem.original = field
    keep_in_step(field, shadow, "a field")
    return view
