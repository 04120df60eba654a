"""The device's arrays for the caller's arrays in one run of a body, and the way back."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from offload.errors import ClauseError
from offload.layout import Array, Layout, layout_of, native, root_of
from offload.runtime.call.binding import Source
from offload.runtime.call.records import as_recarray
from offload.runtime.mapping.operands import Foreign, can_hold
from offload.runtime.mapping.overlap import contains, share
from offload.runtime.mapping.present_table import Exit, Heirs
from offload.runtime.mapping.transfer_plan import Place, locate
from offload.runtime.memory.arena import Anchor
from offload.runtime.scheduling.borrowing import device_copy
from offload.runtime.scheduling.operation import Operation


class _Spans:
    """Finds the operand whose span holds a layout."""

    def __init__(self, layouts: Iterable[tuple[int, Layout]]) -> None:
        self._spans: list[tuple[int, int, int]] = []
        for index, layout in sorted(layouts, key=lambda each: (each[1].lo, -each[1].hi)):
            if layout.size and (not self._spans or layout.hi > self._spans[-1][1]):
                self._spans.append((layout.lo, layout.hi, index))

    def holding(self, layout: Layout) -> int | None:
        position = bisect_right(self._spans, layout.lo, key=lambda span: span[0])
        if position and layout.size and layout.hi <= self._spans[position - 1][1]:
            return self._spans[position - 1][2]
        return None


class Views:
    """The device arrays of one run of a body. `views` has one for each operand."""

    def __init__(self, operation: Operation, views: Sequence[Any], arrays: Sequence[Any]) -> None:
        self.operation = operation
        self.backend = operation.device.start()
        self.views = views
        self.arrays = arrays
        # The keys are the ids of the arrays that the body got.
        self.given: dict[int, tuple[Any, Source]] = {}
        # These are the ids of the given arrays that are themselves arguments.
        self.arguments: set[int] = set()
        # By id, this pairs each view of an operand with the same view of the caller's array.
        self.host_views: dict[int, tuple[Any, Any]] = {}
        # Each pair is a host array that `borrow` has found, and the layout of its device copy.
        self._copies: list[tuple[Array, Layout]] = []
        self.borrowed = False  # Whether the body came upon a host array after it had started.

    def give_argument(self, index: int) -> None:
        """Notes an operand that is an argument of the body."""
        view = self.views[index]
        self.given.setdefault(id(view), (view, Source(self.arrays[index], [index])))
        self.arguments.add(id(view))

    def give(self, source: Source) -> Any:
        """The array that the body gets for one of the caller's."""
        view = self._view(source)
        if id(view) in self.given and self.given[id(view)][1].original is not source.original:
            view = view.view() if issubclass(type(view), self.backend.array_type) else view
        if isinstance(source.original, np.recarray):
            view = as_recarray(view)
        self.given.setdefault(id(view), (view, source))
        return view

    def borrow(self, array: Any) -> Any:
        """The device's copy of a host array that a running body finds, or else the array itself."""
        if not isinstance(array, np.ndarray) or not can_hold(array.dtype):
            return array
        self.borrowed = True
        if (view := device_copy(array)) is not None:
            self._copies.append((array, self.layout(view)))
            return as_recarray(view) if isinstance(array, np.recarray) else view
        layout = layout_of(array)
        for rule, whole, _ in self.operation.request.operands:
            if isinstance(whole, Layout) and rule.direction != "in" and share(whole, layout):
                raise ClauseError(
                    f"an array from a cache or a long list shares some of its elements with "
                    f"{rule.name}, which is on the device. Pass the array that holds them both."
                )
        return array

    def layout(self, array: Any) -> Layout:
        """Where a device array is."""
        if isinstance(array, np.ndarray):
            return layout_of(array)
        return Layout(array.data.ptr, array.shape, array.strides, array.dtype)

    def operand_holding(self, array: Any) -> int | None:
        """The operand that a device array is a view of."""
        return self._on_device.holding(self.layout(array))

    def host_view(self, array: Any, index: int) -> Array | None:
        """The view of the caller's array that matches `array`, a view of operand `index`.

        Gives None if the caller's array has no such view.
        """
        rule, whole, host = self.operation.request.operands[index]
        if not isinstance(whole, Layout) or host is not None or rule.alloc is not None:
            return None
        part, device = self.layout(array), self.layout(self.views[index])
        dtype = whole.dtype if part.dtype == native(whole.dtype) else part.dtype
        if rule.split or (not whole.dtype.isnative and dtype is not whole.dtype):
            return None
        if device.strides == whole.strides:
            address, strides = whole.address + part.address - device.address, part.strides
        else:
            address = _unpacked(part.address, device, whole)
            axes = [(n - 1, step) for n, step in zip(part.shape, part.strides, strict=True)]
            strides = tuple(
                _unpacked(part.address + step, device, whole) - address if last else 0
                for last, step in axes
            )
            end = _unpacked(part.address + sum(last * step for last, step in axes), device, whole)
            if end != address + sum(n * step for (n, _), step in zip(axes, strides, strict=True)):
                return None
        return view_into(self.arrays[index], Layout(address, part.shape, strides, dtype))

    def borrowed_view(self, array: Any) -> Array | None:
        """`host_view`, for a view of an array from `borrow`."""
        for host, device in self._copies:
            part = self.layout(array)
            if device.lo <= part.lo and part.hi <= device.hi and device.strides == host.strides:
                return view_into(host, part.moved(layout_of(host).address - device.address))
        return None

    def is_downloaded(self, array: Any) -> bool:
        """Whether this call copies all of a host array back from the device."""
        if not isinstance(array, np.ndarray) or self.in_pieces:
            return False
        layout = layout_of(array)
        index = self._downloaded.holding(layout)
        return index is not None and contains(self.operation.plan.downloads[index].host, layout)

    def exit_of(self, index: int) -> Exit | None:
        """The innermost open region that will copy all of an operand back."""
        _, whole, host = self.operation.request.operands[index]
        entry = self.operation.plan.places[index].entry
        if entry is None or host is not None or not isinstance(whole, Layout) or self.in_pieces:
            return None
        return next((each for each in entry.exits[::-1] if contains(each.layout, whole)), None)

    @cached_property
    def heirs(self) -> list[Heirs]:
        """The heirs of the regions that hold some operand."""
        exits = (each for entry in self.operation.plan.used for each in entry.exits[::-1])
        return [*dict.fromkeys(each.heirs for each in exits if each.heirs is not None)]

    @cached_property
    def in_pieces(self) -> bool:
        """Whether the body runs once for each piece, and so again before the call has ended."""
        return any(rule.split for rule, _, _ in self.operation.request.operands)

    @cached_property
    def _on_device(self) -> _Spans:
        return _Spans(
            (index, self.layout(view)) for index, view in enumerate(self.views) if view is not None
        )

    @cached_property
    def _downloaded(self) -> _Spans:
        operation = self.operation
        own = zip(operation.request.operands, operation.plan.parts, strict=True)
        parts = {id(part.layout) for (_, _, host), part in own if host is None}
        moves = enumerate(operation.plan.downloads)
        return _Spans((i, move.host) for i, move in moves if id(move.place.layout) in parts)

    def _view(self, source: Source) -> Any:
        operation, index = self.operation, source.operands[0]
        rule, subject, _ = operation.request.operands[index]
        if source.host_side:
            return self._new_view(operation.plan.parts[index])
        if source.derived:
            entry, whole = operation.plan.places[index]
            assert isinstance(subject, Layout)
            part = layout_of(source.original).moved(whole.address - subject.address)
            return self._new_view(Place(entry, part))
        if isinstance(subject, Foreign) and not rule.split:
            return self.arrays[index]
        if len(source.operands) == 1:
            return self.views[index]
        usable = [i for i in source.operands if not operation.request.operands[i][0].read_only]
        return max((self.views[i] for i in usable or source.operands), key=lambda view: view.size)

    def _new_view(self, place: Place) -> Any:
        operation = self.operation
        block = operation.block if place.entry is None else place.entry.block
        anchor = Anchor(block)
        if block is not None:
            operation.device.memory.pin(block, anchor)
        return self.backend.view(locate(place, operation.base), anchor)


def pin_escaped_views(operation: Operation) -> None:
    """Keeps the memory under any view that the body has left where no walk finds it.

    A generator or another library's object may hold one. Call this once the results are out.
    """
    for index in operation.bound.escaped():
        entry = operation.plan.places[index].entry
        if (block := operation.block if entry is None else entry.block) is not None:
            operation.device.memory.pin(block, operation.bound.anchors[index])


def view_into(array: Array, layout: Layout) -> Array:
    """A view of the memory that `array` has, whose `base` is the array that owns that memory."""
    root = root_of(array)
    if root.flags.forc:
        offset = layout.address - layout_of(root).address
        view: Array = np.ndarray(layout.shape, layout.dtype, root, offset, layout.strides)
    else:
        view = layout.array(array)
    if layout.broadcast or not array.flags.writeable:
        view.flags.writeable = False
    return view


def _unpacked(address: int, device: Layout, host: Layout) -> int:
    """The host address of a byte in an operand whose gaps were closed on the device."""
    offset, address = address - device.address, host.address
    for axis in device.memory_order:
        if device.shape[axis] > 1 and device.strides[axis]:
            index, offset = divmod(offset, device.strides[axis])
            address += index * host.strides[axis]
    return address + offset
