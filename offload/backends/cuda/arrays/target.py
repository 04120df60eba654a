"""The part of a GPU's `KernelTarget` that deals with the body's arrays."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import cupy
import numpy as np

from offload.backends.body import active
from offload.backends.cuda.arrays import classes, tracked_copies, writes
from offload.backends.cuda.arrays.conversions import is_numeric
from offload.backends.cuda.arrays.run import current, on_host
from offload.backends.emulated.target import HostTarget
from offload.backends.target import CodeTarget
from offload.layout import Layout, Shape


def _original(value: Any) -> Any:
    if value is classes.Array:
        return np.ndarray
    return value._offload_host if hasattr(type(value), "_offload_host") else value


class _MigratedTarget(HostTarget):
    """A migrated loop has NumPy's arrays, but still the body's `np`."""

    original = staticmethod(_original)


class ArrayTarget:
    """It needs nothing of CUDA but CuPy's arrays."""

    array_type: type = classes.Array
    element_type: type | None = classes.Scalar
    has_kernels = True
    host: CodeTarget = _MigratedTarget()
    original = staticmethod(_original)
    address = staticmethod(operator.attrgetter("data.ptr"))
    is_writeable = staticmethod(classes.is_writeable)
    written = staticmethod(writes.written)

    def allocate(self, nbytes: int) -> tuple[int, Any]:
        pointer = cupy.cuda.alloc(nbytes)
        return pointer.ptr, pointer

    def view(self, owner: Any, layout: Layout) -> Any:
        return classes.as_array(_plain_view(owner, layout))

    def temporary(self, owner: Any, offset: int, shape: Shape, strides: Shape, dtype: Any) -> Any:
        if 0 in shape:
            return classes.as_array(cupy.empty(shape, dtype))
        pointer = owner.data if classes.is_device(owner) else owner
        return classes.as_array(cupy.ndarray(shape, dtype, pointer + offset, strides))

    def element(self, owner: Any, offset: int, dtype: Any) -> Any:
        return classes.as_value(cupy.ndarray((), dtype, owner + offset, ()))

    def stream(self) -> int:
        return cupy.cuda.get_current_stream().ptr  # type: ignore[no-any-return]

    def may_wait(self) -> bool:
        # The run is not made here, because a body that has one takes longer to end.
        run: Any = active.state or active.caller
        return run is None or run.may_wait

    def is_capturing(self) -> bool:
        return active.state is not None and current().capturing

    def may_migrate(self) -> bool:
        shadows = None if active.state is None else current().shadows
        return self.may_wait() and not on_host() and not (shadows and shadows.all)

    def can_move(self, array: Any) -> bool:
        memory = array.data.mem
        is_mirror = type(memory) is classes.Guarded and memory.mirror is not None
        return is_numeric(array.dtype) and not is_mirror

    def keep_in_step(self, array: Any, copy: Any) -> None:
        current().kept.append(array)
        tracked_copies.keep_in_step(array, tracked_copies.HostCopy(array, lent=copy), "A loop")

    def at_end(self, key: object, action: Callable[[bool], None] | None) -> None:
        run = current()
        for actions, has_returned in ((run.at_finish, True), (run.at_close, False)):
            if action is None:
                actions.pop(key, None)
            else:
                actions[key] = partial(action, has_returned)

    @contextmanager
    def watching_allocations(self, listener: Callable[[int], None]) -> Iterator[None]:
        allocate = cupy.cuda.get_allocator()

        def watched(nbytes: int) -> Any:
            listener(nbytes)
            return allocate(nbytes)

        run = current()
        run.watch(listener)  # No write may take a way that the meter does not see.
        try:
            with cupy.cuda.using_allocator(watched):
                yield
        finally:
            run.at_close.pop(id(listener), bool)()

    def fail_later_if(self, word: Any, value: int, kind: type[Exception], message: str) -> None:
        current().require(cupy.not_equal(classes.plain(word), value), kind, message)


def _plain_view(owner: Any, layout: Layout) -> Any:
    if classes.is_device(owner):
        return classes.view_at(owner, layout)
    pointer = owner + (layout.address - owner.ptr)
    array = cupy.ndarray(layout.shape, layout.dtype, pointer, layout.strides)
    return array if layout.writeable or not layout.size else classes.guarded_view(array)
