"""What every write to a device array has to respect: read-only memory, mirrors and overlap."""

import time
from typing import Any

import cupy
import numpy as np

from offload.backends.body import Fallback
from offload.backends.cuda.arrays.classes import (
    Guarded,
    Unsupported,
    is_device,
    is_writeable,
    plain,
    watched,
)
from offload.backends.cuda.arrays.conversions import cast, is_numeric, resolved
from offload.backends.cuda.arrays.run import current, user_frame


def target_of(value: Any) -> Any:
    """A plain view to write through. Call `written` afterwards."""
    value = resolved(value)
    if not is_device(value) or not is_numeric(value.dtype):
        raise Unsupported
    if not is_writeable(value):
        raise ValueError("assignment destination is read-only")
    return plain(value)


def written(target: Any) -> None:
    """Passes a write on to the copies that in NumPy would share the target's memory."""
    if watched and (shadows := current().shadows) is not None:
        shadows.follow(target)
    memory = target.data.mem
    if type(memory) is Guarded and memory.mirror is not None:
        memory.mirror()


def apart_from(target: Any, source: Any) -> Any:
    """`source`, or a copy of it if writing to `target` could change it."""
    return source.copy() if cupy.may_share_memory(target, source) else source


def assign(target: Any, source: Any) -> None:
    """Does `target[...] = source` for plain arrays.

    An overlapping source is copied first, because CuPy copies elements in no fixed order.
    """
    if source.dtype.kind in "fc" and target.dtype.kind in "iu":
        source = cast(source, target.dtype)
    elif cupy.may_share_memory(target, source):
        mine, other = ((x.data.ptr, x.shape, x.strides, x.dtype) for x in (target, source))
        if mine == other:
            return
        source = source.copy()
    target[...] = source


def store(out: Any, result: Any, casting: Any = "same_kind") -> Any:
    """Puts a result in a function's `out` array, and returns `out`."""
    target = target_of(out)
    if target.shape != result.shape or not np.can_cast(result.dtype, target.dtype, casting):
        raise Unsupported
    assign(target, plain(result))
    written(target)
    return out


def report(name: str, down: int, up: int, start: float) -> None:
    """Tells the runtime of work on the host that began at `start`."""
    services = current().services
    if services is not None:
        frame, seconds = user_frame(), time.perf_counter() - start
        services.fell_back(Fallback(name, (frame.f_code, frame.f_lasti), down, up, seconds))
