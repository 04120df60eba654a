"""Pinned and managed arrays, pools for temporaries, host access, and statistics."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

from numpy.typing import DTypeLike

from offload.errors import ClauseError, OutOfDeviceMemoryError
from offload.layout import Array, Shape
from offload.runtime import state
from offload.runtime.context import refuse_in_body
from offload.runtime.directives import access, queries
from offload.runtime.directives.pools import PoolShares
from offload.runtime.mapping.operands import check_dtype, checked_shape_and_dtype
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
    return Stats(**queries.counters(state.current(), target))


def trim(target: int | str | None = None) -> None:
    """Gives cached device, pinned and managed memory back to the driver, for other libraries."""
    runtime = state.current()
    runtime.settle()
    for device in runtime.chosen(target):
        if device.backend is not None:
            device.memory.trim()
    runtime.pools.trim()


class Pool(PoolShares):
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
            nbytes = None if limit is None else parse_size(str(limit))
        except ValueError as expected:
            raise ClauseError(f"Pool(limit={limit!r}): expected {expected}") from None
        if allocator is not None and not callable(allocator):
            raise ClauseError(
                "Pool(allocator=) takes a function from bytes to a CuPy MemoryPointer"
            )
        super().__init__(nbytes, allocator)

    @property
    def limit(self) -> int | None:
        """The most bytes that it may hold on each device, or None if there is no limit."""
        return self._limit

    def stats(self) -> Stats:
        """Its own counters, summed over the devices."""
        shares = self._each_share()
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
        for share in self._each_share():
            share.trim()

    def __reduce__(self) -> Any:
        return _new_pool, (self._limit, self._allocator)


def _new_pool(limit: int | None, allocator: Callable[[int], Any] | None) -> Pool:
    return Pool(limit, allocator=allocator)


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
        trim(number)  # The driver does not count the memory in the device's cache as free.
    return runtime.pools.managed(runtime.platform, number, attach, shape, dtype)


@contextmanager
def host_access(x: Any, mode: Literal["r", "w", "rw"] = "rw") -> Iterator[Any]:
    """Makes it safe to use an array on the host, waiting for no more than that needs.

    If `x` is present, it is downloaded first ("r", "rw") and uploaded on exit ("w", "rw").
    """
    refuse_in_body("host_access")
    if mode not in ("r", "w", "rw"):
        raise ClauseError(f'host_access: mode is "r", "w" or "rw", not {mode!r}')
    yield from access.accessed(x, mode)
