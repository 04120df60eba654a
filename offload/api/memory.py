"""Pinned and managed arrays, pools for temporaries, host access, and statistics."""

import dataclasses
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

from numpy.typing import DTypeLike

from offload.api.buffers import checked_shape_and_dtype
from offload.api.transfer import gather, offload_transfer
from offload.backends.protocol import Reservation
from offload.errors import ClauseError, OutOfDeviceMemoryError
from offload.layout import Array, Layout, Shape
from offload.runtime import state
from offload.runtime.call.operand_list import Defaults
from offload.runtime.context import refuse_in_body
from offload.runtime.directives.host import await_host_memory
from offload.runtime.mapping.device import Device
from offload.runtime.mapping.operands import check_dtype
from offload.runtime.memory.temporaries import Temporaries
from offload.settings import parse_size
from offload.tabular import Tabular


@dataclasses.dataclass(frozen=True, repr=False)
class Stats(Tabular):
    """Counters, from `stats()` or `Pool.stats()`. Byte counts are of arrays, without padding."""

    bytes_to_device: int = 0
    bytes_to_host: int = 0
    bytes_in_use: int = 0
    peak_bytes_in_use: int = 0
    bytes_reserved: int = 0
    driver_allocations: int = 0
    pinned_bytes_reserved: int = 0
    pinned_driver_allocations: int = 0


def stats(target: int | str | None = None) -> Stats:
    """The counters of one device, or their sums. Copies count once they have finished."""
    runtime = state.current()
    devices = runtime.chosen(target)
    runtime.settle()
    pinned = runtime.pools.arenas["pinned"]
    with runtime.scheduler.lock:
        in_use = sum(d.table.nbytes + d.memory.in_temporaries() for d in devices) + sum(
            operation.plan.temporary_bytes + operation.workspace
            for operation in runtime.scheduler.ledger.in_flight
            if operation.block is not None and operation.device in devices
        )
        return Stats(
            bytes_to_device=sum(d.bytes_to_device for d in devices),
            bytes_to_host=sum(d.bytes_to_host for d in devices),
            bytes_in_use=in_use,
            peak_bytes_in_use=max(in_use, sum(d.memory.peak for d in devices)),
            bytes_reserved=sum(d.memory.arena.reserved for d in devices),
            driver_allocations=sum(d.memory.arena.slabs_added for d in devices),
            pinned_bytes_reserved=pinned.reserved,
            pinned_driver_allocations=pinned.slabs_added,
        )


def trim(target: int | str | None = None) -> None:
    """Gives cached device, pinned and managed memory back to the driver, for other libraries."""
    runtime = state.current()
    runtime.settle()
    for device in runtime.chosen(target):
        if device.backend is not None:
            device.memory.trim()
    runtime.pools.trim()


class Pool:
    """Where a body's temporaries come from, given as `pool=`. It is stream-ordered.

    On the emulated device temporaries are NumPy's own, and are not counted.

    Args:
        limit: The most that it may hold on each device: bytes, or text such as `"512M"`.
        allocator: Takes its memory from this CuPy allocator, such as RMM's `rmm_cupy_allocator`,
            and not from the device's slabs.
    """

    def __init__(
        self, limit: int | str | None = None, *, allocator: Callable[[int], Any] | None = None
    ) -> None:
        try:
            self._limit = None if limit is None else parse_size(str(limit))
        except ValueError as expected:
            raise ClauseError(f"Pool(limit={limit!r}): expected {expected}") from None
        if allocator is not None and not callable(allocator):
            raise ClauseError(
                "Pool(allocator=) takes a function from bytes to a CuPy MemoryPointer"
            )
        self._allocator = allocator
        self._lock = threading.Lock()
        self._shares: weakref.WeakSet[Temporaries] = weakref.WeakSet()

    @property
    def limit(self) -> int | None:
        """In bytes."""
        return self._limit

    def stats(self) -> Stats:
        """Its own counters, summed over the devices."""
        with self._lock:
            shares = list(self._shares)
        if shares:
            state.current().settle()
        return Stats(
            bytes_in_use=sum(share.scratch.used() for share in shares),
            peak_bytes_in_use=sum(share.peak for share in shares),
            bytes_reserved=sum(share.scratch.held() for share in shares),
            driver_allocations=sum(share.driver_allocations for share in shares),
        )

    def trim(self) -> None:
        """Releases what it has cached."""
        with self._lock:
            shares = list(self._shares)
        for share in shares:
            share.trim()

    def __reduce__(self) -> Any:
        return _new_pool, (self._limit, self._allocator)

    def _on(self, device: Device) -> Temporaries:
        """The device owns the share, so that `shutdown()` releases it."""
        share = device.pools.get(self)
        if share is None:
            outside = self._allocator and _reserving(self._allocator)
            made = Temporaries(device.memory, self._limit, outside)
            with self._lock:
                share = device.pools.setdefault(self, made)
                self._shares.add(share)
        return share


def _new_pool(limit: int | None, allocator: Callable[[int], Any] | None) -> Pool:
    return Pool(limit, allocator=allocator)


def _reserving(allocator: Callable[[int], Any]) -> Callable[[int], Reservation]:
    def reserve(nbytes: int) -> Reservation:
        pointer = allocator(nbytes)
        return Reservation(pointer.ptr, pointer)

    return reserve


def pinned_empty(shape: int | Shape, dtype: DTypeLike = float) -> Array:
    """A page-locked NumPy array. It and its views are copied directly, with no staging.

    Past `OFFLOAD_PINNED_LIMIT` it gives an ordinary array, with one warning.
    """
    shape, dtype = checked_shape_and_dtype("pinned_empty", shape, dtype)
    runtime = state.current()
    number = runtime.placeholder(None).number
    cap = runtime.settings.pinned_limit
    return runtime.pools.pinned(runtime.platform, number, cap, shape, dtype)


def managed_empty(
    shape: int | Shape, dtype: DTypeLike = float, attach: Literal["global", "host"] = "global"
) -> Array:
    """A NumPy array in managed memory. A body uses it in place, and clauses only prefetch it.

    Args:
        shape: As for `np.empty`.
        dtype: As for `np.empty`.
        attach: Matters on a device without concurrent managed access. There the host may touch a
            "global" array only while no kernel runs, and a "host" array while none uses it.
    """
    if attach not in ("global", "host"):
        raise ClauseError(f'managed_empty: attach is "global" or "host", not {attach!r}')
    shape, dtype = checked_shape_and_dtype("managed_empty", shape, dtype)
    check_dtype(dtype, "managed_empty")
    if not dtype.isnative:
        raise ClauseError("managed_empty: the device needs the machine's byte order")
    runtime = state.current()
    number = runtime.device(None).number
    try:
        return runtime.pools.managed(runtime.platform, number, attach, shape, dtype)
    except OutOfDeviceMemoryError:
        trim(number)  # the device's cache does not count as free
    return runtime.pools.managed(runtime.platform, number, attach, shape, dtype)


@contextmanager
def host_access(x: Any, mode: Literal["r", "w", "rw"] = "rw") -> Iterator[Any]:
    """Makes it safe to use an array on the host, waiting for no more than that needs.

    If `x` is present, it is downloaded first ("r", "rw") and uploaded on exit ("w", "rw").
    """
    refuse_in_body("host_access")
    if mode not in ("r", "w", "rw"):
        raise ClauseError(f'host_access: mode is "r", "w" or "rw", not {mode!r}')
    runtime = state.current()
    operand_list = gather((None, None, None, x), Defaults())
    layouts = [subject for _, subject, _ in operand_list.operands if isinstance(subject, Layout)]
    if len(layouts) != len(operand_list.operands):
        raise ClauseError("host_access takes host arrays. For a Buffer, use its read().")
    for array, layout in zip(operand_list.arrays, layouts, strict=True):
        if "r" in mode and layout.writeable and (numbers := _copies_of(runtime, layout)):
            offload_transfer(out=array, target=numbers[0])
    await_host_memory(runtime, layouts, write="w" in mode)
    try:
        yield x
    finally:
        for array, layout in zip(operand_list.arrays, layouts, strict=True):
            for number in _copies_of(state.current(), layout) if "w" in mode else ():
                offload_transfer(in_=array, target=number)


def _copies_of(runtime: state.Runtime, layout: Layout) -> list[int]:
    """The devices that have any of `layout`, the default one first."""
    default = runtime.placeholder(None).number
    runtime.settle()
    with runtime.scheduler.lock:
        devices = [d for d in runtime.devices.values() if d.table.overlapping(layout.lo, layout.hi)]
    return sorted((d.number for d in devices if layout.size), key=lambda n: (n != default, n))
