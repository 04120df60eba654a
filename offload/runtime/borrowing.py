"""The device's copy of a host array that a running body meets, and that no operand named.

Such an array was unknown when the operation was admitted. So the body waits here for the earlier
work on it, and then enters the hazard maps so that later work follows the body.
"""

from typing import TYPE_CHECKING, Any

from offload.backends.body import active
from offload.errors import OffloadError, OverlapError
from offload.layout import Array, Layout, layout_of
from offload.runtime.plan import BODY, Access, Place, locate
from offload.runtime.sharing import contains, share
from offload.runtime.sites import format_site
from offload.runtime.table import Entry
from offload.runtime.wants import describe

if TYPE_CHECKING:
    from offload.runtime.operation import Operation, Step
    from offload.runtime.scheduler import Scheduler


def device_copy(array: Array) -> Any:
    """Inside a body: the device's copy of a host array. It is None if there is none."""
    return None if active.caller is None else active.caller.services().device_copy(array)


def borrow(scheduler: "Scheduler", operation: "Operation", array: Array) -> Any:
    """`device_copy`, for the body of `operation`."""
    layout = layout_of(array)
    if not layout.size or not array.dtype.isnative:
        return None
    place = _among_operands(operation, layout)
    if place is None:
        with scheduler.lock:
            place, steps = _claim(scheduler, operation, layout)
        for earlier, phase in steps:
            scheduler.wait(earlier, phase=phase)
        if place is None:
            return None
        operation.borrowed = {**(operation.borrowed or {}), layout: array}
    entry = place.entry
    if entry is not None and entry.failed:
        raise OffloadError(
            f"the body uses {entry.name or describe(layout)}, whose device copy is not valid: the "
            f"directive that allocated it, at {format_site(entry.site)}, failed."
        )
    block = operation.block if entry is None else entry.block
    backend = operation.device.start()
    return backend.view(locate(place, operation.base), block and block.slab.owner)


def _among_operands(operation: "Operation", layout: Layout) -> Place | None:
    """An operand is on the device for the length of the call, whatever the table says."""
    for (rule, host, _), place in zip(operation.operands, operation.plan.places, strict=False):
        if not isinstance(host, Layout) or rule.split or host.shape != place.layout.shape:
            continue
        if host.same_as(layout):
            return place
        if host.strides == place.layout.strides and contains(host, layout):
            moved = layout.moved(place.layout.address - host.address)
            writeable = moved.writeable and place.layout.writeable
            return Place(
                place.entry,
                Layout(moved.address, moved.shape, moved.strides, moved.dtype, writeable),
            )
    return None


def _claim(
    scheduler: "Scheduler", operation: "Operation", layout: Layout
) -> tuple[Place | None, list["Step"]]:
    """With the lock held: where the array is present, and the steps to wait for."""
    ledger = scheduler.ledger
    ledger.drop_dead(operation.device)
    entry = _entry_of(operation, layout)
    place = None if entry is None else Place(entry, layout.moved(-entry.lo))
    if entry is None or place is None:
        access = Access(ledger.host, layout.lo, layout.hi, False, BODY)
    else:
        access = Access(entry.hazards, place.layout.lo, place.layout.hi, layout.writeable, BODY)
    steps = [step for step in ledger.conflicts([access]) if step[0] is not operation]
    if steps:
        issued = list(ledger.in_flight)
        later = set(issued[issued.index(operation) :]).intersection(each for each, _ in steps)
        if later:
            raise OffloadError(
                f"the body called at {format_site(operation.site)} met a host array, "
                f"{describe(layout)}, that the later directive at {format_site(later.pop().site)} "
                "is already using. Pass the array as an argument, so that the two are ordered."
            )
    if entry is not None and access not in operation.accesses:
        operation.accesses = [*operation.accesses, access]
        access.hazards.record(access.lo, access.hi, access.write, (operation, BODY))
    return place, steps


def _entry_of(operation: "Operation", layout: Layout) -> Entry | None:
    for entry in operation.device.table.each_in(layout.lo, layout.hi):
        if entry.holds(layout):
            return entry
        if any(share(layout, part) for part in entry.made_for):
            raise OverlapError(
                f"the body called at {format_site(operation.site)} uses a host array, "
                f"{describe(layout)}, of which only a part is present: "
                f"{entry.name or 'the part'} allocated at {format_site(entry.site)}. "
                "Make the whole array present, or use only that part."
            )
    return None
