"""Brings to the host the new arrays that a body leaves behind."""

from collections.abc import Callable
from contextvars import Context
from typing import Any

import numpy as np

from offload.backends.protocol import Copy
from offload.layout import Array, Layout, byte_span, contiguous, layout_of, native
from offload.runtime.call.views import Views, view_into
from offload.runtime.mapping.operands import DeviceData, DevicePart, check_dtype
from offload.runtime.mapping.present_table import Entry, Heirs

# Host arrays up to this size are filled with NaN while a region keeps their values on the device.
# Filling larger ones at every step would cost more than a kernel.
_LARGEST_MARKED = 256 << 10


class _Download:
    host: Any = None

    def __init__(self, array: Any, layout: Layout) -> None:
        self.array = array
        self.layout = layout
        # These are the heirs of the region that could keep the array on the device.
        self.heirs: Heirs | None = None
        self.needed = False  # Whether the host needs the values, even if a region keeps the array.

    def arrived(self) -> Any:
        return self.host if self.host.ndim else self.host[()]


class Downloads:
    """The downloads of one run of a body. Call `add` for each array, and then `plan`.

    Arrays that share memory on the device will share it on the host too.
    """

    def __init__(self, views: Views) -> None:
        self.copies: list[Copy] = []
        self._views = views
        self._backend = views.backend
        self._operation = views.operation
        self._all: dict[int, _Download] = {}
        self._unplanned: list[_Download] = []
        self._keep: list[Any] = []

    def add(
        self, array: Any, heirs: Heirs | None = None, needed: bool = False
    ) -> Callable[[], Any]:
        """Gives a function for the host's array, to be called once the copies have arrived."""
        download = self._all.get(id(array))
        if download is None:
            self._keep.append(array)
            is_operands = self._views.operand_holding(array) is not None
            # The next body may write to an operand while the download is still reading it.
            is_raced = is_operands and (self._operation.request.signalled or self._views.in_pieces)
            own = array.copy("K") if is_raced else array
            download = self._all[id(array)] = _Download(own, self._views.layout(own))
            if is_operands or not array.ndim or not array.size:
                self._fetch(download)
            else:
                self._unplanned.append(download)
        download.heirs = download.heirs or heirs
        download.needed |= needed or heirs is None
        return download.arrived

    def plan(self) -> None:
        """Makes the host's arrays and the copies."""
        group: list[_Download] = []
        end = 0
        for download in sorted(self._unplanned, key=lambda each: each.layout.lo):
            if group and download.layout.lo >= end:
                self._plan_group(group, end)
                group = []
            group.append(download)
            end = max(end, download.layout.hi)
        if group:
            self._plan_group(group, end)

    def keep_in_buffer(self, array: Any) -> Any:
        """For `fetch=False`: copies a result into a buffer of its own, as it may be a temporary."""
        check_dtype(array.dtype, "the result")
        layout = contiguous(0, array.shape, array.dtype)
        entry = Entry(0, layout.nbytes, None, self._operation.site, buffer=layout)
        self._fill(entry, layout, self._backend.array_module.asarray(array))
        buffer = DeviceData._over(DevicePart(self._operation.device, entry, layout))
        self._operation.device.table.watch(entry, buffer)
        return buffer

    def _plan_group(self, group: list[_Download], end: int) -> None:
        start = group[0].layout.lo
        wholes = (
            each
            for each in group
            if (each.layout.lo, each.layout.hi) == (start, end) and _is_contiguous(each.array)
        )
        whole = group[0] if len(group) == 1 else next(wholes, None)
        if whole is None:
            host = _host_array(np.empty, (end - start,), np.dtype(np.uint8))
            self.copies.append(Copy(layout_of(host), byte_span(start, end - start)))
        else:
            heirs = next((each.heirs for each in group if each.heirs), None)
            if heirs is not None and heirs.open:
                self._keep_resident(whole, heirs, any(each.needed for each in group))
            else:
                self._fetch(whole)
            host = whole.host
        for each in group:
            if each is not whole:
                each.host = view_into(host, each.layout.moved(layout_of(host).address - start))

    def _fetch(self, download: _Download, make: Any = np.empty, copy: bool = True) -> None:
        array, layout = self._backend.locate(download.array)
        order = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
        download.host = _host_array(make, layout.shape, native(layout.dtype), order)
        if copy and download.host.size:
            self.copies.append(Copy(layout_of(download.host), layout))
        self._keep.append(array)

    def _keep_resident(self, download: _Download, heirs: Heirs, needed: bool) -> None:
        """Makes a new host array that is present, and that the region fills when it ends."""
        self._fetch(download, np.zeros, copy=needed)
        is_marked = self._operation.device.poisons or download.host.nbytes <= _LARGEST_MARKED
        if is_marked and download.host.dtype.kind in "fc":
            download.host.fill(np.nan)  # NaN exposes a read before the region's end.
        layout = layout_of(download.host)
        entry = Entry(layout.lo, layout.hi, None, self._operation.site)
        self._fill(entry, layout.moved(-layout.lo), download.array)
        self._operation.device.table.watch(entry, download.host)
        heirs.add(entry, download.host)

    def _fill(self, entry: Entry, layout: Layout, array: Any) -> None:
        self._operation.keep(entry)
        assert entry.block is not None
        self._backend.view(layout.moved(entry.address), entry.block.slab.owner)[...] = array


def _is_contiguous(array: Any) -> bool:
    return bool(array.flags.c_contiguous or array.flags.f_contiguous)


def _host_array(make: Any, *arguments: Any) -> Array:
    """Makes a host array outside the body's context, which may have an allocator of its own."""
    return Context().run(make, *arguments)  # type: ignore[no-any-return]
