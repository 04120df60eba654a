"""What a body leaves behind, and its way to the host: the return value, and assignments."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from offload.runtime.call.binding import is_whole_array
from offload.runtime.call.changes import Change
from offload.runtime.call.containers import SCALARS, is_plain_object, kind_of
from offload.runtime.call.downloads import Downloads
from offload.runtime.call.exports import Export, Later, as_records, ready
from offload.runtime.call.graph import Node
from offload.runtime.call.lazy import LazyList
from offload.runtime.call.leaves import leaves
from offload.runtime.call.namespaces import NAMESPACE
from offload.runtime.call.records import is_recarray, unwrapped
from offload.runtime.call.stand_ins import StandIns
from offload.runtime.call.views import Views
from offload.runtime.mapping.present_table import Heirs


class Outcome(NamedTuple):
    """What one run of a body has left, still in terms of device arrays.

    Whoever takes an outcome must release its stand-ins.
    """

    value: Any
    changes: Sequence[Change]
    views: Views
    stand_ins: StandIns | None = None

    def release(self) -> None:
        """Releases the stand-ins. Call it once nothing more is to be read from them."""
        if self.stand_ins is not None:
            self.stand_ins.release()


class Results:
    """Takes an outcome to the host.

    It is made inside the body's step. `fetches` has a download for each device array.
    """

    def __init__(self, outcome: Outcome, fetch: bool) -> None:
        downloads = Downloads(outcome.views)
        self._changes = outcome.changes
        self._value = outcome.value
        self._assigned: _Assigned | None = None
        self._convert: Callable[[Any], Any] | None = None
        try:
            if outcome.changes:
                self._assigned = _Assigned(outcome, downloads)
            self._returned = _Returned(outcome, downloads, fetch, self._assigned)
            downloads.plan()
        finally:
            outcome.release()
        self.fetches = downloads.copies
        if self._assigned is not None and not self._assigned.waits:
            # No download is needed, so the next call can see the assignments at once.
            self._apply()

    @property
    def pending(self) -> Sequence[Change]:
        """The assignments that have yet to reach the caller's objects."""
        return self._changes

    def finish(self) -> Any:
        """Applies the assignments and gives the return value, once the downloads have arrived."""
        self._apply()
        return self._returned.finish_after(self._convert)(self._value)

    def _apply(self) -> None:
        if self._assigned is not None and self._convert is None:
            self._convert = self._assigned.finish()
            for change in self._changes:
                change.apply(self._convert)
            self._changes = ()


class _Downloading(Export):
    def __init__(self, outcome: Outcome, downloads: Downloads) -> None:
        super().__init__(outcome.stand_ins, outcome.views.backend.array_type)
        self._views = outcome.views
        self._downloads = downloads

    def _native(self, value: Any) -> Any:
        """`value` as an array of the device's own library, if another library made it."""
        backend, value = self._views.backend, unwrapped(value)
        is_native = isinstance(value, (backend.array_type, np.ndarray))
        return value if is_native else backend.adopt(value)[0]

    def _host_view(self, array: Any) -> Any:
        """If `array` is a view of an operand, the same view of the caller's array."""
        made = self._views.host_views
        if id(array) not in made:
            index = self._views.operand_holding(array) if array.ndim else None
            made[id(array)] = array, None if index is None else self._views.host_view(array, index)
        return made[id(array)][1]


class _Assigned(_Downloading):
    """Converts the values that a body has assigned.

    An assigned operand becomes the caller's own array, and a view of an operand becomes the same
    view of the caller's array.
    """

    def __init__(self, outcome: Outcome, downloads: Downloads) -> None:
        super().__init__(outcome, downloads)
        self._numpy = outcome.views.operation.device.surroundings.translate(np)
        self.waits = False  # Whether a download has to arrive before the assignments are applied.
        for change in outcome.changes:
            self._owner = change.target
            for self._replaced, value in change.values():
                self.scan(value)

    def leaf(self, value: Any) -> Later | None:
        if id(value) in self._views.given:
            return ready(self._views.given[id(value)][1].original)
        return super().leaf(value)

    def array(self, value: Any) -> Later:
        array = self._native(value)
        view = self._host_view(array)
        if view is None and array.ndim and array.size:
            view = self._views.borrowed_view(array)
        if view is not None:
            return ready(view)
        self.waits = True
        arrived = self._downloads.add(array, self._heirs(), self._is_only_written())
        # An array of CuPy's own type with no axes stands where NumPy would have a scalar.
        is_array = type(array) is np.ndarray or type(array) is self._numpy.ndarray
        return cache(lambda: np.array(arrived())) if is_array and not array.ndim else arrived

    def _is_only_written(self) -> bool:
        """Whether no code reads the array that is being replaced, so that only the host will."""
        given = self._views.given.get(id(self._replaced))
        return given is not None and id(given[1].original) in self._unread

    @cached_property
    def _unread(self) -> set[int]:
        if self._stand_ins is None:
            return set()
        reach = self._stand_ins.reach
        return {id(e.value) for e in reach.others} - {id(e.value) for e in reach.wanted}

    def _heirs(self) -> Heirs | None:
        """The heirs of the region that is to hold the value being scanned, if there is one.

        A region holds the value if it holds the array which the value replaces. It also does if
        that array is state which arose inside the region: the body has read the array, in an object
        that belongs to the region.
        """
        views, old = self._views, self._replaced
        if id(old) not in views.given:
            if id(old) not in self._originals or isinstance(old, LazyList):
                return None
            old, _ = next(leaves(old, "", lambda each: id(each) in views.given), (None, ""))
            self._replaced = old
            if old is None:
                return None
        index = views.given[id(old)][1].operands[0]
        if (exit_ := views.exit_of(index)) is not None:
            return exit_.heirs
        if views.operation.plan.places[index].entry is not None:
            return None
        return next((heirs for heirs in views.heirs if id(self._owner) in heirs.owners), None)


class _Returned(_Downloading):
    """Converts the value that a body has returned.

    A returned operand becomes the caller's own array only if that array gets the device's values.
    """

    def __init__(
        self, outcome: Outcome, downloads: Downloads, fetch: bool, assigned: Export | None
    ) -> None:
        super().__init__(outcome, downloads)
        self._fetch = fetch
        self._assigned = assigned.nodes if assigned else {}
        self._borrowed: list[Any] = []  # The assignments convert these objects.
        # These are the ids of the arrays that make a container differ from the caller's.
        self._stale: list[int] = []
        if not fetch:
            self.skipped = SCALARS
        self.scan(outcome.value)

    def leaf(self, value: Any) -> Later | None:
        key = id(value)
        if key in self._views.given or (key in self._originals and self.is_device_array(value)):
            later = self.array(value)
            return as_records(later) if is_recarray(value) else later
        if key in self._assigned:
            self._borrowed.append(value)
            return ready(value)
        if not self._fetch and isinstance(value, np.number | np.bool_):
            return self.array(np.asarray(value))
        if key in self._originals:
            kind = kind_of(type(value))
            is_container = kind is not None and kind.is_data and not is_plain_object(value)
            if is_container and not isinstance(value, LazyList):
                return None
        return super().leaf(value)

    def array(self, value: Any) -> Later:
        views = self._views
        array = self._native(value)
        if not self._fetch:
            self._stale.append(id(value))
            return ready(self._downloads.keep_in_buffer(array))
        if id(value) in views.given:
            if (own := self._own_array(value)) is not None:
                return ready(own)
            self._stale.append(id(value))
        elif views.is_downloaded(self._originals.get(id(value))):
            return ready(self._originals[id(value)])
        elif array.ndim and views.operand_holding(array) is not None:
            view = self._host_view(array)
            if view is not None and views.is_downloaded(view):
                return ready(view)
            self._stale.append(id(value))
        return self._downloads.add(array)

    def finish_after(self, assigned: Callable[[Any], Any] | None) -> Callable[[Any], Any]:
        """Like `finish`. `assigned` converts the objects that the assignments also hold."""
        for value in self._borrowed if assigned else ():
            self.later[id(value)] = ready(assigned(value))  # type: ignore[misc]
        stale = self.above(self._stale)
        for key in [key for key in self.nodes if key in self._originals and key not in stale]:
            self.later[key] = ready(self._originals[key])
        return self.finish()

    def is_copied(self, node: Node) -> bool:
        return id(node.value) in self._originals or not node.kind.mutable

    def _own_array(self, view: Any) -> Any:
        """The caller's array, if this call copies it out or, for an argument, a region will."""
        views = self._views
        source = views.given[id(view)][1]
        index = source.operands[0]
        rule = views.operation.request.operands[index][0]
        own = source.original if isinstance(source.original, np.ndarray) else views.arrays[index]
        if source.host_side or rule.split or not is_whole_array(rule):
            return None
        if views.is_downloaded(own):
            return own
        is_argument = id(view) in views.arguments or self._is_in_argument(view)
        if not is_argument or views.exit_of(index) is None:
            return None
        views.operation.note_returned(own)
        return own

    def _is_in_argument(self, view: Any) -> bool:
        return any(holder in self._originals for holder in self.holders.get(id(view), ()))


def settle(changes: Sequence[Change], stand_ins: StandIns, array_type: type, *more: Any) -> None:
    """Applies changes where no download will follow, as after a failure.

    Only the changes that are not held back until success are applied. Device arrays are taken out
    of those changes and out of `more`, which means waiting for the device.
    """
    changes = [change for change in changes if change.shared or change.kind is NAMESPACE]
    # The device may have faulted, and the first error is the one to show.
    with suppress(Exception):
        export = Export(stand_ins, array_type)
        for value in [*more, *(value for change in changes for _, value in change.values())]:
            export.scan(value)
        convert = export.finish()
        for change in changes:
            change.apply(convert)
