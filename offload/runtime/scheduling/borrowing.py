"""The device's copy of a host array that a running body meets, and that no operand named.

Such an array was unknown when the operation was admitted. So the body waits here for the earlier
work on it, and then enters the hazard maps so that later work follows the body.
"""

from typing import Any

from offload.backends.body import active
from offload.errors import OffloadError, OverlapError
from offload.layout import Array, Layout, layout_of
from offload.runtime.mapping.map_request import describe
from offload.runtime.mapping.overlap import contains, share
from offload.runtime.mapping.present_table import Entry
from offload.runtime.mapping.transfer_plan import BODY, Access, Place, locate
from offload.runtime.scheduling.operation import DEFERRED, Borrowed, Operation, Step
from offload.runtime.scheduling.scheduler import Scheduler
from offload.runtime.sites import format_site


def device_copy(array: Array) -> Any:
    """Inside a body: the device's copy of a host array. It is None if there is none."""
    return None if active.caller is None else active.caller.device_copy(array, True)


def borrow(scheduler: Scheduler, operation: Operation, array: Array, write: bool) -> Any:
    """`device_copy`, for the body of `operation`. Without `write`, the body only reads it."""
    layout = layout_of(array)
    if not layout.size or not array.dtype.isnative:
        return None
    place = _among_operands(operation, layout)
    if place is None:
        with scheduler.lock:
            found, steps = _claim(scheduler, operation, array, write and layout.writeable)
        for earlier, phase in steps:
            scheduler.wait(earlier, phase=phase)
        if found is None:
            return None
        place = Place(found, layout.moved(-found.lo))
    entry = place.entry
    if entry is not None and entry.failed:
        raise OffloadError(
            f"the body uses {entry.name or describe(layout)}, whose device copy is not valid: the "
            f"directive that allocated it, at {format_site(entry.site)}, failed."
        )
    block = operation.block if entry is None else entry.block
    backend = operation.device.start()
    return backend.view(locate(place, operation.base), block and block.slab.owner)


def is_present(scheduler: Scheduler, operation: Operation, array: Array) -> bool:
    """Whether `borrow` might find a copy. This claims nothing, and waits for nothing."""
    layout = layout_of(array)
    with scheduler.lock:
        entries = operation.device.table.overlapping(layout.lo, layout.hi)
    return bool(entries) or _among_operands(operation, layout) is not None


def _among_operands(operation: Operation, layout: Layout) -> Place | None:
    """The place of `layout` inside one of the operation's operands, if there is one.

    An operand is on the device for the length of the call, whatever the table says.
    """
    for (rule, host, _), place in zip(
        operation.request.operands, operation.plan.places, strict=False
    ):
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
    scheduler: Scheduler, operation: Operation, array: Array, write: bool
) -> tuple[Entry | None, list[Step]]:
    """With the lock held: the entry that holds the array, and the steps to wait for."""
    in_flight, layout = scheduler.in_flight, layout_of(array)
    # A later directive may have freed an entry since. Its memory lasts until this body has ended.
    known = [each for each in operation.borrowed if each.entry.holds(layout)]
    for _, entry, claimed in known:
        covers = claimed.lo <= layout.lo - entry.lo and layout.hi - entry.lo <= claimed.hi
        if covers and (claimed.write or not write):
            return entry, []
    operation.device.drop_dead()
    found = known[0].entry if known else _entry_of(operation, layout)
    hazards, origin = (in_flight.host, 0) if found is None else (found.hazards, found.lo)
    access = Access(hazards, layout.lo - origin, layout.hi - origin, write and bool(found), BODY)
    steps = [step for step in in_flight.conflicts([access]) if step[0] is not operation]
    issued = in_flight.operations() if steps else [operation]
    later = issued[issued.index(operation) :]
    for other, _ in steps:
        # Work that no worker has begun may be queued behind the worker that runs this body.
        if other in later or (operation.on_worker and other.state is DEFERRED):
            raise OffloadError(
                f"the body called at {format_site(operation.site)} met a host array, "
                f"{describe(layout)}, too late to be ordered with the directive at "
                f"{format_site(other.site)}, which uses it too. Pass the array as an argument."
            )
    if found is not None:
        operation.note_borrowed(Borrowed(array, found, access))
        in_flight.record(operation, access)
    return found, steps


def _entry_of(operation: Operation, layout: Layout) -> Entry | None:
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
