"""What the runtime does for a `Buffer`: it allocates it, frees it and exports it."""

from typing import Any

from offload.errors import NotPresentError
from offload.runtime import state
from offload.runtime.call.operand_list import OperandList
from offload.runtime.context import refuse_in_body
from offload.runtime.core import Runtime
from offload.runtime.directives.control import Control
from offload.runtime.mapping.device import Device
from offload.runtime.mapping.operands import DevicePart, NewBuffer, make_rule
from offload.runtime.mapping.present_table import Entry
from offload.runtime.mapping.transfer_plan import BODY, Access, TransferPlan, poisoning
from offload.runtime.scheduling.operation import Operation
from offload.runtime.sites import Site, caller, format_site

_NO_OPERANDS = OperandList()


def allocate_buffer(owner: object, asked: NewBuffer, control: Control) -> tuple[DevicePart, Any]:
    """Gives the memory, and the `Signal` if there is one. With no name it lasts as `owner` does."""
    runtime = state.current()
    device = control.choose(runtime, _NO_OPERANDS)
    assert device is not None
    site = caller()
    if control.plain and (entry := _allocate_from_cache(runtime, device, owner, asked, site)):
        return DevicePart(device, entry, asked.layout), None
    operand = make_rule(asked.name, "nocopy", True, False), asked, None
    operation = Operation(control.request(runtime, device, (operand,), [owner], site))
    signal = control.issue(runtime, operation)
    entry = operation.plan.places[0].entry
    assert entry is not None
    return DevicePart(device, entry, asked.layout), signal


def lower_count(part: DevicePart, everything: bool) -> None:
    """Lowers an entry's count by one, or to zero."""
    refuse_in_body("freeing")

    def changes() -> TransferPlan:
        _check_live(part)
        return TransferPlan([(part.entry, -part.entry.count if everything else -1)])

    state.current().scheduler.recount(part.device, caller(), changes)


def export(part: DevicePart, owner: object) -> Any:
    """The device's own array over a buffer, once the work in flight on it has ended."""
    device, entry, layout = part
    scheduler = state.current().scheduler
    with scheduler.lock:
        _check_live(part)
        device.table.mark_exported(entry)
        lo = layout.lo - entry.lo
        access = Access(entry.hazards, lo, max(layout.hi - entry.lo, lo + 1), True, BODY)
        steps = scheduler.in_flight.conflicts([access])
    for operation, _ in steps:
        scheduler.wait(operation)
    if entry.maker is not None and entry.maker.failure is not None:
        entry.maker.failure.throw()
    owners = owner, entry.block and entry.block.slab.owner
    return device.start().view(layout.moved(entry.address - entry.lo), owners)


def _allocate_from_cache(
    runtime: Runtime, device: Device, owner: object, asked: NewBuffer, site: Site
) -> Entry | None:
    """Makes a buffer with no operation. It gives None if the general path has anything to do.

    A free block has no users and a new entry has no contents, so there is nothing to follow.
    """
    scheduler, memory, layout = runtime.scheduler, device.memory, asked.layout
    backend = device.backend
    if backend is None or scheduler.observers or scheduler.fault or scheduler.holds_lock():
        return None
    if device.table.dead:
        with scheduler.lock:
            device.drop_dead()
    if (block := memory.take(layout.nbytes, 1, patient=False)) is None:
        return None
    entry = Entry(0, layout.nbytes, asked.name, site, buffer=layout)
    charged, is_added = 0, False
    try:
        entry.place(block)
        if device.poisons and layout.nbytes:
            queue = backend.synchronous_queue()
            queue.finish(queue.upload((), lambda: [poisoning(layout.moved(entry.address))]))
        with scheduler.lock:
            if asked.name not in device.table.names and memory.has_room(entry.nbytes):
                memory.charge_entry(entry.nbytes)
                charged = entry.nbytes
                device.add(entry, owner, 1)
                is_added = True
                return entry
    finally:
        if not is_added:
            with scheduler.lock:
                memory.refund(charged)
                device.release(entry)
    return None


def _check_live(part: DevicePart) -> None:
    if not part.entry.count:
        raise NotPresentError(
            f"{part.entry.name or 'this buffer'}, allocated at {format_site(part.entry.site)}, "
            "has been freed"
        )
