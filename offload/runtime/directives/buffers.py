"""What the runtime does for a `Buffer`: it allocates it, frees it and exports it."""

from typing import Any

from offload.errors import NotPresentError
from offload.runtime import state
from offload.runtime.call.operand_list import OperandList
from offload.runtime.context import refuse_in_body
from offload.runtime.directives.control import Control
from offload.runtime.mapping.operands import DevicePart, NewBuffer, make_rule
from offload.runtime.mapping.transfer_plan import BODY, Access, TransferPlan
from offload.runtime.scheduling.operation import Operation
from offload.runtime.sites import caller, format_site


def allocate_buffer(owner: object, asked: NewBuffer, control: Control) -> tuple[DevicePart, Any]:
    """Gives the memory, and the `Signal` if there is one. With no name it lasts as `owner` does."""
    runtime = state.current()
    device = control.choose(runtime, OperandList())
    assert device is not None
    operand = make_rule(asked.name, "nocopy", True, False), asked, None
    operation = Operation(control.request(runtime, device, (operand,), [owner], caller()))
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


def _check_live(part: DevicePart) -> None:
    if not part.entry.count:
        raise NotPresentError(
            f"{part.entry.name or 'this buffer'}, allocated at {format_site(part.entry.site)}, "
            "has been freed"
        )
