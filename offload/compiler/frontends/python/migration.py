"""Moves a running loop's arrays to the host, and back.

While the loop is there, its variables and objects hold NumPy's own arrays, and `np` passes each
call straight to NumPy. On the way back the host's copies are uploaded if they have changed, views
of them become views on the device, and the arrays that the loop has made go to the device too. So
the code after the loop cannot tell where it ran.
"""

from bisect import bisect_right
from collections.abc import Callable
from typing import Any

import numpy as np

from offload.backends.body import active
from offload.backends.target import KernelTarget
from offload.compiler.frontends.python.loop_state import LoopState
from offload.errors import OffloadError
from offload.layout import Layout, layout_of, overlapping_groups, root_of

Convert = Callable[[Any], Any]

_LARGE = 1 << 20


def _layout_on(target: KernelTarget, array: Any) -> Layout:
    address, writeable = target.address(array), target.is_writeable(array)
    return Layout(address, array.shape, array.strides, array.dtype, writeable)


def obstacle_in(state: LoopState, target: KernelTarget) -> str:
    """Why the arrays that a walk has found cannot migrate, or nothing if they can."""
    services = active.caller
    for key, array in state.arrays.items() if not state.obstacle else ():
        if issubclass(type(array), np.ndarray):
            if services is not None and services.is_present(array):
                return "it reaches an array of the device's by way of the host's"
        elif key in state.stuck and type(array) is target.array_type:
            return "an iterator, a class or a library's object holds one of its arrays"
        elif not target.can_move(array):
            return "one of its arrays has no plain counterpart on the host"
    if not state.stuck.isdisjoint(state.matrices):
        return "an iterator, a class or a library's object holds one of its sparse matrices"
    return state.obstacle


def bytes_in(state: LoopState, target: KernelTarget) -> int:
    """How much memory would be copied."""
    arrays = (each for each in state.arrays.values() if type(each) is target.array_type)
    layouts = (_layout_on(target, each) for each in arrays)
    return sum(each.hi - each.lo for each in layouts)


class _HostRange:
    """A range of device memory, which holds some overlapping arrays, and its copy on the host."""

    def __init__(self, target: KernelTarget, low: int, high: int, arrays: list[Any]) -> None:
        self.arrays, self._target, self._low = arrays, target, low
        memory = np.empty(high - low + 16, np.uint8)
        # The copy has the original's alignment.
        self.memory = memory[(low - memory.ctypes.data) % 16 :][: high - low]
        self.start = self.memory.ctypes.data
        target.download(self.start, low, high - low)
        # Uploading a large range takes less time than finding out whether it has changed.
        self._before = self.memory.copy() if high - low < _LARGE else None

    def on_host(self, layout: Layout) -> Any:
        """The host's view for a view on the device."""
        return layout.moved(self.start - self._low).array(self.memory, layout.writeable)

    def on_device(self, layout: Layout) -> Any:
        """The device's view for a view on the host."""
        owner = max(self.arrays, key=self._target.is_writeable)
        return self._target.view(owner, layout.moved(self._low - self.start))

    def write_back(self) -> int:
        """Uploads the copy if it has changed, and gives the number of bytes uploaded."""
        if self._before is None:
            may_differ = any(map(self._target.is_writeable, self.arrays))
        else:
            may_differ = not np.array_equal(self.memory, self._before)
        if may_differ:
            self._target.upload(self._low, self.start, self.memory.size)
            for each in self.arrays:
                self._target.written(each)
        return self.memory.size if may_differ else 0


class Migration:
    """One stay on the host. `state` has all that the loop can reach, and no obstacle."""

    def __init__(self, state: LoopState, target: KernelTarget) -> None:
        """Downloads the arrays. Nothing else changes until `begin`."""
        self._changeable, self._target = state.changeable(), target
        self._copies: dict[int, Any] = {}  # The key is the id of an array on the device.
        self._originals: dict[int, Any] = {}  # The key is the id of a copy.
        # By the id of its copy, this has each tuple or the like that held an array, and that copy.
        self._rebuilt: dict[int, tuple[Any, Any]] = {}
        self._spans: list[_HostRange] = []
        self._host_roots: dict[int, Any] = {}  # These were the host's already, and stay there.
        # By the id of a sparse matrix's copy, this has the matrix and a way to pass on changes.
        self._matrices: dict[int, tuple[Any, Callable[[], None]]] = {}
        layouts = {}
        for key, array in state.arrays.items():
            kind = type(array)
            if kind is target.element_type:
                if key not in state.stuck:
                    self._copies[key] = array.dtype.type(array.item())
            elif kind is not target.array_type:
                self._host_roots[id(root_of(array))] = root_of(array)
            elif array.size:
                layouts[key] = _layout_on(target, array)
            else:
                self._pair(array, np.empty(array.shape, array.dtype))
        for low, high, keys in overlapping_groups(layouts):
            self._spans.append(
                span := _HostRange(target, low, high, [state.arrays[x] for x in keys])
            )
            for key in keys:
                self._pair(state.arrays[key], span.on_host(layouts[key]))
        for key, matrix in state.matrices.items():
            parts = [self._copies[id(each)] for each in matrix._offload_parts()]
            self._copies[key], give_back = matrix._offload_lend(parts)
            self._matrices[id(self._copies[key])] = matrix, give_back
        self._spans.sort(key=lambda span: span.start)
        self.bytes_down, self.bytes_up = sum(each.memory.size for each in self._spans), 0

    def _pair(self, array: Any, copy: Any) -> None:
        self._copies[id(array)], self._originals[id(copy)] = copy, array

    def begin(self, state: LoopState) -> Convert:
        """Gives the objects the host's arrays. The result converts the loop's variables."""
        self._target.at_end(self, self._conclude)
        active.abandon_migration, active.is_migrated = self._abandon, True
        copies = state.replace(self._copies)
        for key in copies.made.keys() & state.nodes:
            self._rebuilt[id(copies.made[key])] = state.nodes[key].value, copies.made[key]
        return copies.of

    def forget(self) -> None:
        """Call this after `end`, when the variables are about to be set."""
        self._target.at_end(self, None)
        active.abandon_migration = None

    def _abandon(self) -> None:
        """Ctrl-C or a lack of memory has stopped the way back. No write to an array is lost."""
        self.end(LoopState(self._target), uploads=False)
        active.abandon_migration = None

    def _conclude(self, has_returned: bool) -> None:
        if active.abandon_migration is not None:
            self._abandon()
        if has_returned:
            raise OffloadError(
                "an exception struck while a loop was bringing its arrays back from the host, and "
                "the body caught it and went on. Its later results cannot be trusted."
            )

    def end(self, state: LoopState, uploads: bool = True) -> Convert:
        """Undoes `begin`. `state` has the loop's variables as they are now, and is not walked."""
        active.is_migrated = False
        self.bytes_up = sum(each.write_back() for each in self._spans)
        for _, give_back in self._matrices.values():
            give_back()
        state.resume(self._changeable, self._matrices)
        state.walk()
        starts = [span.start for span in self._spans]
        replaced = {key: self._matrices[key][0] for key in state.matrices.keys() & self._matrices}
        replaced |= {key: self._rebuilt[key][0] for key in state.nodes.keys() & self._rebuilt}
        new: dict[int, Layout] = {}
        still_used: set[_HostRange] = set()
        for key, array in state.arrays.items():
            if not issubclass(type(array), np.ndarray) or id(root_of(array)) in self._host_roots:
                continue
            layout = layout_of(array)
            span = self._spans[at - 1] if (at := bisect_right(starts, layout.lo)) else None
            if span is not None and layout.lo >= span.start + span.memory.size:
                span = None
            if span is not None and (key in state.stuck or not _suits_device(array)):
                still_used.add(span)
            if key in self._originals:
                replaced[key] = self._original_of(array)
            elif span is None:
                new[key] = layout
            elif _suits_device(array):
                replaced[key] = span.on_device(layout)
        for each in still_used:
            self._target.keep_in_step(each.on_device(layout_of(each.memory)), each.memory)
        return state.replace(replaced | self._uploads(new if uploads else {}, state)).of

    def _original_of(self, copy: Any) -> Any:
        original = self._originals[id(copy)]
        if original.shape != copy.shape:
            original.shape = copy.shape
        is_locked = not copy.flags.writeable and not layout_of(copy).broadcast
        if is_locked and self._target.is_writeable(original):
            original.flags.writeable = False
        return original

    def _uploads(self, layouts: dict[int, Layout], state: LoopState) -> dict[int, Any]:
        """Arrays that overlap go up together. If one has to stay on the host, they all do."""
        target, made = self._target, {}
        for low, high, keys in overlapping_groups(layouts):
            arrays = [state.arrays[key] for key in keys]
            is_wanted = state.stuck.isdisjoint(keys) and not state.own.isdisjoint(keys)
            if is_wanted and all(
                _suits_device(each) and root_of(each).base is None for each in arrays
            ):
                shift = low % 16
                address, owner = target.allocate(high - low + shift)
                if high > low:
                    target.upload(address + shift, low, high - low)
                    self.bytes_up += high - low
                for key in keys:
                    made[key] = target.view(owner, layouts[key].moved(address + shift - low))
        return made


def _suits_device(array: Any) -> bool:
    """Whether it is a plain array of numbers that a kernel could load."""
    if type(array) is not np.ndarray or array.dtype.char not in "?bhilqBHILQefdFD":
        return False
    places = layout_of(array).address, *array.strides
    return array.dtype.isnative and all(each % array.itemsize == 0 for each in places)
