"""Work on the host that has to take its turn among the operations in flight."""

from collections.abc import Sequence

from offload.clauses import Direction
from offload.layout import Array, Layout, layout_of
from offload.runtime.core import Runtime
from offload.runtime.mapping.device import Device
from offload.runtime.mapping.operands import make_rule
from offload.runtime.mapping.transfer_plan import BODY, Access
from offload.runtime.scheduling.operation import Operation, Request
from offload.runtime.sites import Site


def present_copy(device: Device, array: Array, direction: Direction, site: Site) -> Operation:
    """The operation that copies a present array one way, and neither allocates nor frees."""
    operand = make_rule(None, direction, False, False), layout_of(array), None
    return Operation(Request(device, (operand,), [array], site))


def await_host_memory(
    runtime: Runtime, layouts: Sequence[Layout], write: bool, copies_too: bool = False
) -> None:
    """Blocks until the host may use this memory. `copies_too` adds work on its device copies."""
    scheduler = runtime.scheduler
    if not scheduler.in_flight:
        return
    accesses = []
    everything = False
    with scheduler.lock:
        for layout in (layout for layout in layouts if layout.size):
            memory, _ = runtime.pools.find(layout)
            # Without concurrent access, any running kernel owns all managed memory.
            if memory == "managed":
                everything |= not all(d.concurrent_managed_access for d in runtime.platform.devices)
            accesses.append(Access(scheduler.in_flight.host, layout.lo, layout.hi, write, BODY))
            for device in runtime.devices.values() if copies_too else ():
                for entry in device.table.each_in(layout.lo, layout.hi):
                    lo, hi = layout.lo - entry.lo, layout.hi - entry.lo
                    accesses.append(Access(entry.hazards, lo, hi, write, BODY))
        steps = scheduler.in_flight.conflicts(accesses)
    for operation, phase in steps:
        scheduler.wait(operation, phase=phase)
    for earlier in scheduler.operations() if everything else ():
        scheduler.wait(earlier)
