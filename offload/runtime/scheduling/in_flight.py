"""The shared state of operations in flight, and its changes: admit, undo and retire.

Every method is called with the scheduler's lock held, and none blocks or calls the driver.
"""

import weakref
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from offload.runtime.mapping.device import Device
from offload.runtime.mapping.hazards import Hazards
from offload.runtime.mapping.planner import Planner
from offload.runtime.mapping.present_table import Entry
from offload.runtime.mapping.table_errors import root_of
from offload.runtime.mapping.transfer_plan import DOWNLOAD, UPLOAD, Access, TransferPlan
from offload.runtime.memory.host_memory import HostPools, Lease
from offload.runtime.scheduling.operation import Operation, Step
from offload.runtime.scheduling.tags import Tags


class InFlight:
    """Operations in the order of their issue, with what each touches."""

    def __init__(self, pools: HostPools) -> None:
        self.pools = pools
        self.in_flight: dict[Operation, None] = {}
        self.failed: dict[Operation, None] = {}  # signalled, and perhaps seen by nobody
        self.tags = Tags()
        self.host: Hazards[Step] = Hazards()
        self._streams: dict[tuple[Device, Hashable], Operation] = {}
        # The newest operation enters the hazard maps only if another is issued before it retires.
        # So synchronous calls from one thread never pay for ordering.
        self._unindexed: Operation | None = None

    def plan(self, op: Operation) -> TransferPlan:
        """Validates an operation against the table. Changes only the cache, and dead entries."""
        table = op.device.table
        if table.dead:
            self.drop_dead(op.device)
        key = op.operands, op.body is None
        plan = table.plans.get(key)
        if plan is None:
            planner = Planner(table, self.host, self.pools, op.site, op.body is not None)
            plan = planner.plan(op.operands, op.arrays)
            if not plan.made and not plan.revived:
                table.remember(key, plan)
        return plan

    def admit(self, op: Operation, plan: TransferPlan) -> None:
        """Commits an operation, unless it is over the memory limit."""
        if nbytes := plan.new_bytes + op.workspace:
            op.room = op.device.memory.charge(nbytes, self.in_flight)
            op.releasing = plan.temporary_bytes + op.workspace
        op.plan, op.accesses = plan, plan.accesses
        self.in_flight[op] = None
        for entry in plan.used:
            entry.is_used = True
            if entry.maker is not None:
                op.makers = [*op.makers, (entry, entry.maker)]
        if plan.counts or plan.revived:
            self._change_table(op, plan)
        if len(self.in_flight) > 1:
            self._order(op)
        self._unindexed = op
        if op.stream is not None:
            self._streams[op.device, op.stream] = op
        if op.tag is not None:
            self.tags.add(op)

    def conflicts(self, accesses: Iterable[Access]) -> list[Step]:
        """The steps in flight that these accesses would have to follow."""
        if (op := self._unindexed) is not None:
            op.indexed = True
            for access in op.accesses:
                access.hazards.record(access.lo, access.hi, access.write, (op, access.phase))
            self._unindexed = None
        return [step for a in accesses for step in a.hazards.conflicts(a.lo, a.hi, a.write)]

    def forget_failure(self, op: Operation) -> None:
        """Once it has been raised. Its traceback holds arrays, so nothing here may keep it."""
        self.failed.pop(op, None)
        if op.tag is not None and op.reported:
            self.tags.forget(op)

    def undo(self, op: Operation) -> TransferPlan:
        """Puts back what a failed synchronous operation freed. Gives the plan for the rest."""
        table, memory = op.device.table, op.device.memory
        rest = TransferPlan()
        for entry, change in op.plan.counts:
            if entry in op.freed:
                if change < 0 and table.has_room_for(entry):
                    op.freed = [other for other in op.freed if other is not entry]
                    memory.charged += max(0, entry.nbytes - op.releasing)
                    op.releasing = max(0, op.releasing - entry.nbytes)
                    table.add(entry)
                    entry.count = op.counts_before[entry]
            elif entry in table.entries:
                rest.counts.append((entry, -change))
        return rest

    def retire(self, op: Operation) -> None:
        """Returns an operation's memory, and forgets what it touched."""
        device = op.device
        # No call comes between these, so an interrupt cannot leave it half retired.
        del self.in_flight[op]
        op.submitted = op.retired = True
        device.memory.charged -= op.releasing
        device.bytes_to_device += op.sent
        device.bytes_to_host += op.received
        if self._unindexed is op:
            self._unindexed = None
        if op.indexed:
            for access in op.accesses:
                access.hazards.forget(access.lo, access.hi, (op, access.phase))
        if op.block is not None:
            device.memory.arena.give(op.block)
        if op.freed or op.kept or op.made:
            if op.kept:
                self.drop_dead(device)  # a new host array may have the address of a dead one
            _settle_entries(op)
        if op.signalled and op.failure is not None:
            self._remember_failure(op)
        if op.stream is not None and self._streams.get((device, op.stream)) is op:
            del self._streams[device, op.stream]
        if op.tag is not None:
            self.tags.retire(op)

    def drop_dead(self, device: Device) -> None:
        """Work in flight keeps its arrays alive, so nothing is using a dead entry."""
        table = device.table
        while table.dead:
            entry = table.dead.popleft()
            if entry in table.entries:
                table.remove(entry)
                device.memory.charged -= entry.nbytes
                device.release(entry)
                entry.owner = None

    def _remember_failure(self, op: Operation) -> None:
        while self.failed and (oldest := next(iter(self.failed))).failure and oldest.failure.seen:
            del self.failed[oldest]
        if op.failure is not None and not op.failure.seen:
            self.failed[op] = None
        op.device.table.plans.clear()  # allocating its entries again now clears their marks

    def _change_table(self, op: Operation, plan: TransferPlan) -> None:
        table = op.device.table
        for entry, index in plan.made:
            table.add(entry)
            _attach_owner(op.device, entry, op.arrays[index])
        op.made = [entry for entry, _ in plan.made] + plan.revived
        for entry in op.made:
            entry.maker = op
        op.counts_before = {entry: entry.count for entry, _ in plan.counts}
        op.freed = table.recount(plan.counts)
        if op.freed:
            op.releasing += sum(entry.nbytes for entry in op.freed)
            last = [Access(e.hazards, 0, e.nbytes or 1, True, DOWNLOAD) for e in op.freed]
            op.accesses = [*plan.accesses, *last]

    def _order(self, op: Operation) -> None:
        self.conflicts(())
        after: Sequence[dict[Step, None]] = ({}, {}, {})
        for hazards, lo, hi, write, phase in op.accesses:
            for step in hazards.conflicts(lo, hi, write):
                after[phase][step] = None
        first = [*op.waits, *op.room]
        if op.stream is not None and (op.device, op.stream) in self._streams:
            first.append(self._streams[op.device, op.stream])
        after[UPLOAD].update(
            {(earlier, DOWNLOAD): None for earlier in first if not earlier.retired}
        )
        predecessors = list({earlier: None for steps in after for earlier, _ in steps})
        op.after, op.predecessors = [list(steps) for steps in after], predecessors


def _settle_entries(op: Operation) -> None:
    device = op.device
    for entry in op.freed:
        device.release(entry)
    for entry in op.kept:
        if isinstance(entry.owner, weakref.ref) and entry.owner() is None:
            device.memory.charged -= entry.nbytes  # its host address may be another array's by now
            device.release(entry)
            continue
        entry.count = 1
        device.table.add(entry)
        if op.failure is not None:
            device.table.dead.append(entry)
    if op.failure is None:
        for entry in op.made:
            entry.maker = None


def _attach_owner(device: Device, entry: Entry, value: object) -> None:
    if entry.buffer is not None:
        if not entry.named:
            device.table.watch(entry, value)
        return
    assert isinstance(value, np.ndarray)
    root = root_of(value)
    if root.flags.owndata or isinstance(root.base, Lease):
        device.table.watch(entry, root)
    else:
        entry.owner = root
