"""Reads the tables and the counters for the program, under the lock."""

from typing import Any

from offload.runtime import state
from offload.runtime.call.evaluation import Defaults
from offload.runtime.core import Runtime
from offload.runtime.directives.transfer import operands_in
from offload.runtime.mapping import table_errors
from offload.runtime.mapping.map_request import MapRequest
from offload.runtime.mapping.operands import DevicePart, Foreign
from offload.runtime.mapping.overlap import contains
from offload.runtime.mapping.present_table import Entry, PresentTable
from offload.runtime.sites import caller, format_site
from offload.runtime.targets import parse_target


def counters(runtime: Runtime, target: Any) -> dict[str, int]:
    """The fields of `Stats`, for one device or summed over all."""
    devices = runtime.chosen(target)
    runtime.settle()
    pinned = runtime.pools.arenas["pinned"]
    with runtime.scheduler.lock:
        in_use = sum(d.table.nbytes + d.memory.in_temporaries() for d in devices) + sum(
            operation.plan.temporary_bytes + operation.request.workspace
            for operation in runtime.scheduler.in_flight.operations()
            if operation.block is not None and operation.device in devices
        )
        return {
            "bytes_to_device": sum(d.bytes_to_device for d in devices),
            "bytes_to_host": sum(d.bytes_to_host for d in devices),
            "bytes_in_use": in_use,
            "peak_bytes_in_use": max(in_use, sum(d.memory.peak for d in devices)),
            "bytes_reserved": sum(d.memory.arena.reserved for d in devices),
            "driver_allocations": sum(d.memory.arena.slabs_added for d in devices),
            "pinned_bytes_reserved": pinned.reserved,
            "pinned_driver_allocations": pinned.slabs_added,
        }


def entries(runtime: Runtime, target: Any) -> list[tuple[str | None, int, int, str, int]]:
    """The fields of a `PresentEntry` for each entry, on one device or on all."""
    devices = runtime.chosen(target)
    runtime.settle()
    with runtime.scheduler.lock:
        return [
            (entry.name, entry.nbytes, entry.count, format_site(entry.site), device.number)
            for device in devices
            for entry in device.table.entries
        ]


def parts_of(
    x: Any, target: int | str | None, inside: bool = False
) -> list[tuple[DevicePart, Any]]:
    """Where the arrays in `x` are on the device, each with what keeps it alive."""
    runtime, site = state.current(), caller()
    operand_list = operands_in((None, None, None, x), Defaults())
    parsed = parse_target(target)
    device = runtime.device(
        operand_list.buffer_device() if parsed is None else parsed, hurried=True
    )
    found = []
    with runtime.scheduler.lock:
        device.drop_dead()
        for operand, array in zip(operand_list.operands, operand_list.arrays, strict=True):
            if isinstance(operand[1], Foreign):
                continue
            request = MapRequest(operand, array, device.table, site, body=False)
            layout = request.footprint
            if request.entry is not None:
                found.append((DevicePart(device, request.entry, layout), array))
            elif layout.size and runtime.pools.find(layout)[0] not in ("managed", "attached"):
                holding = _entries(request, device.table, inside)
                found += [(DevicePart(device, entry, layout), array) for entry in holding]
    return found


def _entries(request: MapRequest, table: PresentTable, inside: bool) -> list[Entry]:
    """The entry that holds a host array. With `inside`, entries inside the array count too."""
    layout = request.footprint
    entries = list(table.each_in(layout.lo, layout.hi))
    if not entries:
        raise table_errors.not_present(request)
    for entry in entries:
        is_inside = inside and all(contains(layout, each) for each in entry.made_for)
        if not (is_inside or entry.holds(layout)):
            raise table_errors.overlaps_entry(request, entry)
    return entries
