"""Keeps the host's writes to the arrays of an object that is inside a resident object.

`resident(inout=solver)` names the solver's own arrays, and the program expects their host copies to
go out of date. It may not expect that of `solver.settings.gain` or `solver.log.times`, and may go
on writing to them. So a region remembers the values of such small arrays, and passes a change on to
the device before a call uses the array and before the region ends.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from offload.errors import NotPresentError
from offload.layout import Array, layout_of
from offload.runtime.core import Runtime
from offload.runtime.directives.host import await_host_memory, present_copy
from offload.runtime.generation import generation
from offload.runtime.mapping.device import Device
from offload.runtime.sites import Site

_LARGEST = 64 << 10  # Comparing this many bytes costs a few microseconds.

followed: dict[int, "InnerArray"] = {}  # The key is the array's id.


class InnerArray:
    """One array, with its host values as they were when the two sides last agreed."""

    def __init__(self, array: Array, runtime: Runtime, device: Device) -> None:
        self.array = array
        self._runtime = runtime
        self._device = device
        self._before = array.tobytes()

    def pass_on(self, site: Site) -> None:
        """Merges the elements that the host has changed with those that the device has."""
        array, issue = self.array, self._runtime.scheduler.issue
        now = array.tobytes()
        if now == self._before:
            return
        issue(present_copy(self._device, array, "out", site))
        old, new = (np.frombuffer(x, np.uint8).reshape(array.size, -1) for x in (self._before, now))
        changed = (old != new).any(1).reshape(array.shape)
        array[changed] = np.frombuffer(now, array.dtype).reshape(array.shape)[changed]
        issue(present_copy(self._device, array, "in", site))
        self._before = array.tobytes()


def follow(arrays: Iterable[Array], runtime: Runtime, device: Device) -> list[Array]:
    """Starts to watch the small arrays that no outer region watches already, and gives those."""
    chosen = [
        x for x in arrays if x.nbytes <= _LARGEST and x.base is None and id(x) not in followed
    ]
    for array in chosen:
        followed.setdefault(id(array), InnerArray(array, runtime, device))
    generation.advance()  # A prepared call would not look for the host's writes.
    return chosen


def stop_following(arrays: Iterable[Array]) -> None:
    """Undoes `follow`."""
    for array in arrays:
        followed.pop(id(array), None)


def are_followed(arrays: Iterable[Any]) -> bool:
    """Whether `pass_on_writes` would have any of these arrays to look at."""
    return bool(followed) and any(map(_inner_array, arrays))


def pass_on_writes(runtime: Runtime, arrays: Iterable[Any], site: Site) -> None:
    """Sends the host's changes to these arrays, which are about to be used on the device."""
    for array in arrays:
        if (each := _inner_array(array)) is not None:
            # A download that lands later would look like a write of the host's.
            await_host_memory(runtime, [layout_of(each.array)], write=False)
            with suppress(NotPresentError):  # The program may have released the array.
                each.pass_on(site)


def _inner_array(array: Any) -> InnerArray | None:
    return followed.get(id(array)) or followed.get(id(getattr(array, "base", None)))
