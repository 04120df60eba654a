"""What a body leaves behind, and its way to the host: the return value, and assignments."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import Context
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from offload.backends.protocol import Backend, Copy
from offload.layout import Array, contiguous, layout_of, native
from offload.runtime import trees
from offload.runtime.operands import DeviceData, Region, can_hold, check_dtype, on_gpu
from offload.runtime.operation import Operation
from offload.runtime.table import Entry


class Change(NamedTuple):
    """What a body did to its copy of a container, such as `self`."""

    container: Any
    changed: dict[Any, Any]
    removed: list[Any]


class AsIs(NamedTuple):
    """A return value that is the caller's own object."""

    value: Any


class Outcome(NamedTuple):
    """Still in terms of device arrays."""

    value: Any
    changes: Sequence[Change]
    known: Mapping[int, Any] = {}  # the caller's object for the id of each stand-in
    keep: Any = None


def changes_to(container: Any, before: dict[Any, Any], after: dict[Any, Any]) -> Change | None:
    """The difference between two readings of a container's copy."""
    changed = {k: value for k, value in after.items() if k not in before or before[k] is not value}
    removed = [key for key in before if key not in after]
    return Change(container, changed, removed) if changed or removed else None


class Results:
    """Made inside the body's step. `fetches` has a download for each device array."""

    def __init__(self, operation: Operation, outcome: Outcome, fetch: bool) -> None:
        self.fetches: list[Copy] = []
        self._operation = operation
        self._backend: Backend = operation.device.start()
        self._keep: list[Any] = []
        self._known = outcome.known
        self._changes = [
            (change, {key: trees.flatten(v, self._assigned) for key, v in change.changed.items()})
            for change in outcome.changes
        ]
        if not self.fetches:  # nothing has to arrive first, so the next call can see them at once
            self._apply()
        value = outcome.value
        if isinstance(value, AsIs):
            self._value = trees.Leaf(lambda: value.value)
        else:
            self._value = trees.flatten(value, partial(self._returned, fetch))
        self._known = {}

    @property
    def pending(self) -> bool:
        """Whether some assignment has yet to reach the caller's object."""
        return bool(self._changes)

    def finish(self) -> Any:
        """Once the downloads have arrived."""
        self._apply()
        self._keep.clear()
        return trees.build(self._value, _call)

    def _apply(self) -> None:
        for change, nodes in self._changes:
            values = {key: trees.build(node, _call) for key, node in nodes.items()}
            trees.update(change.container, values, change.removed)
        self._changes = []

    def _assigned(self, value: Any) -> trees.Leaf | None:
        if id(value) in self._known:
            original = self._known[id(value)]
            return trees.Leaf(lambda: original)
        return self._fetched(value)

    def _returned(self, fetch: bool, value: Any) -> trees.Leaf | None:
        if id(value) in self._known and trees.is_plain_object(value):
            return self._assigned(value)  # a stand-in, such as `self`
        return self._fetched(value) if fetch else self._kept(value)

    def _on_device(self, value: Any) -> Any:
        if isinstance(value, self._backend.array_type):
            array: Any = value
            return array if can_hold(array.dtype) and not np.ma.isMaskedArray(array) else None
        return self._backend.adopt(value)[0] if on_gpu(value) else None

    def _fetched(self, value: Any) -> trees.Leaf | None:
        array = self._on_device(value)
        if array is None:
            return None
        array, layout = self._backend.locate(array)
        fortran = array.flags.f_contiguous and not array.flags.c_contiguous
        # Outside the body's context, in which checking mode takes new arrays for the device's.
        host = Context().run(np.empty, layout.shape, native(layout.dtype), "F" if fortran else "C")
        if host.size:
            self.fetches.append(Copy(layout_of(host), layout))
        self._keep += array, host
        return trees.Leaf(partial(_arrived, host))

    def _kept(self, value: Any) -> trees.Leaf | None:
        """With `fetch=False`: a copy in a buffer of its own, since the array may be a temporary."""
        array = (
            np.asarray(value) if isinstance(value, np.number | np.bool_) else self._on_device(value)
        )
        if array is None:
            return None
        operation = self._operation
        check_dtype(array.dtype, "the result")
        layout = contiguous(0, array.shape, array.dtype)
        entry = Entry(0, layout.nbytes, None, operation.site)
        entry.buffer = layout
        operation.device.memory.allocate_result(entry, operation)
        assert entry.block is not None
        view = self._backend.view(layout.moved(entry.address), entry.block.slab.owner)
        view[...] = self._backend.array_module.asarray(array)
        buffer = DeviceData._over(Region(operation.device, entry, layout))
        operation.device.table.watch(entry, buffer)
        return trees.Leaf(lambda: buffer)


def _call(make: Callable[[], Any]) -> Any:
    return make()


def _arrived(host: Array) -> Any:
    return host if host.ndim else host[()]
