"""Work on the host that has to take its turn among the operations in flight."""

from collections.abc import Sequence

from offload.layout import Layout
from offload.runtime.plan import BODY, Access
from offload.runtime.state import Runtime


def await_host_memory(
    runtime: Runtime, layouts: Sequence[Layout], write: bool, copies_too: bool = False
) -> None:
    """Blocks until the host may use this memory. `copies_too` adds work on its device copies."""
    scheduler = runtime.scheduler
    if not scheduler.ledger.in_flight:
        return
    accesses = []
    everything = False
    with scheduler.lock:
        for layout in (layout for layout in layouts if layout.size):
            memory, _ = runtime.pools.find(layout)
            if memory == "managed":  # without concurrent access, any kernel owns all of it
                everything |= not all(d.concurrent_managed_access for d in runtime.platform.devices)
            accesses.append(Access(scheduler.ledger.host, layout.lo, layout.hi, write, BODY))
            for device in runtime.devices.values() if copies_too else ():
                for entry in device.table.each_in(layout.lo, layout.hi):
                    lo, hi = layout.lo - entry.lo, layout.hi - entry.lo
                    accesses.append(Access(entry.hazards, lo, hi, write, BODY))
        steps = scheduler.ledger.conflicts(accesses)
    for operation, phase in steps:
        scheduler.wait(operation, phase=phase)
    for earlier in scheduler.in_flight() if everything else ():
        scheduler.wait(earlier)
