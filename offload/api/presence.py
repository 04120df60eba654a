"""Questions about the table of present data."""

from typing import Any, NamedTuple

import numpy as np

from offload.api.buffers import Buffer, allocate, lower_count
from offload.api.transfer import gather
from offload.errors import ClauseError, DeviceUnavailableError, NotPresentError, OverlapError
from offload.runtime import state
from offload.runtime.call.operand_list import Defaults
from offload.runtime.mapping import table_errors
from offload.runtime.mapping.map_request import MapRequest
from offload.runtime.mapping.operands import Foreign, Region
from offload.runtime.mapping.overlap import contains
from offload.runtime.mapping.present_table import Entry, PresentTable
from offload.runtime.sites import caller, format_site
from offload.tabular import Rows


class PresentEntry(NamedTuple):
    """One entry of a device's table."""

    name: str | None
    nbytes: int
    count: int  # type: ignore[assignment]
    site: str
    device: int


def present(target: int | str | None = None) -> list[PresentEntry]:
    """The entries on one device, or on all: each with `name`, `nbytes`, `count` and `site`."""
    runtime = state.current()
    devices = runtime.chosen(target)
    runtime.settle()
    with runtime.scheduler.lock:
        return Rows(
            PresentEntry(entry.name, entry.nbytes, entry.count, format_site(entry.site), d.number)
            for d in devices
            for entry in d.table.entries
        )


def is_present(x: Any, target: int | str | None = None) -> bool:
    """Whether all of `x` is on the device: an array, a `Buffer`, a name, or a container of them."""
    try:
        regions_of(x, target)
    except (NotPresentError, OverlapError, DeviceUnavailableError):
        return False
    return True


def release(x: Any, target: int | str | None = None) -> None:
    """Drops the entry that holds `x`, or those inside it, whatever the count. Copies nothing."""
    regions = regions_of(x, target, parts=True)
    for region in {region.entry: region for region, _ in regions}.values():
        lower_count(region, everything=True)


def device_view(x: Any, target: int | str | None = None) -> Buffer:
    """A `Buffer` over the device's copy of the present array `x`."""
    regions = regions_of(x, target)
    if isinstance(x, np.ndarray) and not x.size:
        return allocate(None, x.shape, x.dtype, target=target)
    if len(regions) != 1:
        raise ClauseError("device_view takes one array that is not managed, or one buffer")
    view: Buffer = Buffer._over(*regions[0])
    return view


def regions_of(x: Any, target: int | str | None, parts: bool = False) -> list[tuple[Region, Any]]:
    """Where the arrays in `x` are on the device, each with what keeps it alive."""
    runtime, site = state.current(), caller()
    operand_list = gather((None, None, None, x), Defaults())
    parsed = state.parse_target(target)
    device = runtime.device(
        operand_list.buffer_device() if parsed is None else parsed, hurried=True
    )
    found = []
    with runtime.scheduler.lock:
        runtime.scheduler.ledger.drop_dead(device)
        for operand, array in zip(operand_list.operands, operand_list.arrays, strict=True):
            if isinstance(operand[1], Foreign):
                continue
            request = MapRequest(operand, array, device.table, site, body=False)
            layout = request.footprint
            if request.entry is not None:
                found.append((Region(device, request.entry, layout), array))
            elif layout.size and runtime.pools.find(layout)[0] not in ("managed", "attached"):
                entries = _entries(request, device.table, parts)
                found += [(Region(device, entry, layout), array) for entry in entries]
    return found


def _entries(request: MapRequest, table: PresentTable, parts: bool) -> list[Entry]:
    """The entry that holds a host array. With `parts`, those that lie inside it will do."""
    layout = request.footprint
    entries = list(table.each_in(layout.lo, layout.hi))
    if not entries:
        raise table_errors.not_present(request)
    for entry in entries:
        inside = parts and all(contains(layout, each) for each in entry.made_for)
        if not (inside or entry.holds(layout)):
            raise table_errors.overlaps_entry(request, entry)
    return entries
