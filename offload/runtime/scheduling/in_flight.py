"""The operations in flight, and the changes that each makes to shared state: admit, undo, retire.

Every method is called with the scheduler's lock held, and none blocks or calls the driver.

`_replay.c` starts and ends a prepared directive without that lock. It tests and changes the state
in one step, which no other thread can interrupt. So the methods here raise a flag before they look:
`_is_admitting` keeps it from starting a directive, and `_is_wanted` from ending one.
"""

from collections.abc import Hashable, Iterable, Sequence, Sized
from types import FrameType
from typing import Any, Protocol

from offload.runtime.generation import generation
from offload.runtime.mapping.device import Device
from offload.runtime.mapping.hazards import Hazards
from offload.runtime.mapping.operands import NewBuffer
from offload.runtime.mapping.planner import Planner, plan_new_buffer
from offload.runtime.mapping.present_table import Entry, note_uses
from offload.runtime.mapping.transfer_plan import BODY, DOWNLOAD, UPLOAD, Access, TransferPlan
from offload.runtime.memory.host_memory import HostPools
from offload.runtime.scheduling.operation import Operation, Order, Recount, Request, Step
from offload.runtime.scheduling.tags import Tags

_NO_ROOM: Sequence[Operation] = ()


class Promotable(Protocol):
    """A prepared directive, which runs with no `Operation` until somebody needs one."""

    def to_operation(self, solo: "Solo") -> Operation:
        """The admitted operation that its current run would have been."""


# One run of a prepared directive: its arguments, its thread, and the frame that called it.
Solo = tuple[Promotable, Sequence[Any], int, FrameType | None]


class InFlight:
    """Operations in the order of their issue, with the bytes that each touches."""

    def __init__(self, pools: HostPools) -> None:
        self.tags = Tags()
        self.host: Hazards[Step] = Hazards()  # The users of host memory. Each entry has its own.
        self.solo: Solo | None = None  # The prepared directive that is running, if any.
        self.promoted: Operation | None = None  # Its operation, once it has one.
        self._is_wanted = False  # Whether it may end only by a promotion.
        self._is_promoting = False
        self._is_admitting = False  # Whether a directive is about to be put in flight.
        self._python: Hazards[Step] = Hazards()  # The users of Python state, one key to a byte.
        self._pools = pools
        self._operations: dict[Operation, None] = {}
        self._failed: dict[Operation, None] = {}  # Signalled ones, which nobody may have seen.
        self._streams: dict[tuple[Device, Hashable], Operation] = {}  # The newest on each.
        self._recorded: dict[Operation, list[Access]] = {}  # What each has in the hazard maps.
        # The newest operation enters the hazard maps only if another is issued before it retires.
        # So synchronous calls from one thread never pay for ordering.
        self._unrecorded: Operation | None = None

    @property
    def listed(self) -> Sized:
        """The dictionary of operations, for `_replay.c`, which does what `start_solo` does."""
        return self._operations

    def __len__(self) -> int:
        """This and `in` need no lock. The count is only a hint while another thread holds it."""
        return len(self._operations) or self.solo is not None

    def __contains__(self, op: Operation) -> bool:
        return op in self._operations

    def operations(self) -> list[Operation]:
        """Those that have not retired, oldest first."""
        self.promote()
        return list(self._operations)

    def oldest(self) -> Operation | None:
        """The first of `operations`."""
        if self.solo is not None:
            self.promote()
        return next(iter(self._operations), None)

    def failed(self) -> list[Operation]:
        """The signalled operations that have failed, unless a wait has raised their failure."""
        return list(self._failed)

    def start_solo(self, solo: Solo, recorded_in: int, dead: Sized) -> bool:
        """Lets a prepared directive run, if its record is current and nothing is in flight.

        `dead` has the dead entries of its device, whose removal will advance the generation.
        """
        try:
            self._is_admitting = True
            if self.solo is not None or self._operations or dead:
                return False
            if recorded_in == generation.number:
                self.solo = solo
            return self.solo is solo
        finally:
            self._is_admitting = False

    def end_solo(self) -> bool:
        """Ends a prepared directive. It gives False if that must be promoted and retired."""
        if self._is_wanted:
            return False
        self.solo = None
        return True

    def promote(self) -> Operation | None:
        """Gives the running prepared directive an operation, which later work can follow.

        A signal handler or a finalizer that has struck inside this method finds none yet.
        """
        if self.solo is None or self.promoted is not None or self._is_promoting:
            return self.promoted
        try:
            self._is_promoting = self._is_wanted = True
            if (solo := self.solo) is not None and self.promoted is None:
                op = solo[0].to_operation(solo)
                self._operations[op] = None
                self.promoted = self._unrecorded = op
        finally:
            self._is_promoting, self._is_wanted = False, self.promoted is not None
        return self.promoted

    def plan(self, request: Request) -> TransferPlan:
        """Validates a request against the table. It changes only the cache, and dead entries."""
        device, has_body = request.device, request.body is not None
        if device.table.dead:
            device.drop_dead()
        subject = request.operands[0][1] if request.operands else None
        if type(subject) is NewBuffer and subject.name not in device.table.names:
            return plan_new_buffer(subject, request.site)
        key = request.operands, has_body
        plan = device.plans.get(key)
        if plan is None or plan.generation != generation.number:
            planner = Planner(device.table, self.host, self._pools, request.site, has_body)
            plan = planner.plan(request.operands, request.arrays)
            if not plan.made and not plan.revived:
                device.plans.store(key, plan)
        return plan

    def admit(self, op: Operation, plan: TransferPlan) -> None:
        """Commits an operation. It raises, with nothing changed, if that is over the limit."""
        request, room = op.request, _NO_ROOM
        try:
            self._is_admitting = True
            if self.solo is not None:
                self.promote()
            makers = note_uses(plan.used)
            if nbytes := plan.new_bytes + request.workspace:
                room = op.device.memory.charge(op, nbytes, plan.temporary_bytes + request.workspace)
            self._operations[op] = None
        finally:
            self._is_admitting = False
        op.admit(plan, makers)
        if plan.counts or plan.revived:
            self._change_table(op, plan)
        if len(self._operations) > 1:
            self._order(op, room)
        self._unrecorded = op
        if request.stream is not None:
            self._streams[op.device, request.stream] = op
        if request.tag is not None:
            self.tags.add(op)

    def conflicts(self, accesses: Iterable[Access]) -> list[Step]:
        """The steps in flight that these accesses would have to follow."""
        self.promote()
        self._record_newest()
        return [step for a in accesses for step in a.hazards.conflicts(a.lo, a.hi, a.write)]

    def record(self, op: Operation, access: Access) -> None:
        """Makes later work follow an access. The operation must have followed its `conflicts`."""
        self._recorded.setdefault(op, []).append(access)
        access.hazards.record(access.lo, access.hi, access.write, (op, access.phase))

    def undo(self, op: Operation) -> TransferPlan:
        """Puts back what a failed synchronous operation freed. Gives the plan for the rest."""
        table, counts = op.device.table, []
        for entry, change in op.plan.counts:
            if entry in op.recount.freed:
                if change < 0 and table.has_room_for(entry):
                    made, freed, before = op.recount
                    assert before is not None
                    op.note_recount(Recount(made, [e for e in freed if e is not entry], before))
                    op.device.memory.retract(op, entry.nbytes)
                    table.add(entry, before[entry])
            elif entry in table.entries and op.recount.counts_before is not None:
                counts.append((entry, -change))
        return TransferPlan(counts)

    def retire(self, op: Operation) -> None:
        """Returns an operation's memory, and forgets what it touched."""
        device, request = op.device, op.request
        device.memory.settle(op)
        op.retire()
        del self._operations[op]
        if self.promoted is op:
            self._is_wanted, self.promoted, self.solo = False, None, None
        if self._unrecorded is op:
            self._unrecorded = None
        if op.sent or op.received:
            device.count_copies(op.sent, op.received)
        if op in self._recorded:
            for access in self._recorded.pop(op):
                access.hazards.forget(access.lo, access.hi, (op, access.phase))
        if op.block is not None:
            device.memory.give(op.block)
        if op.kept or op.recount.counts_before is not None:
            _settle_entries(op)
        if request.signalled and op.failure is not None:
            self._remember_failure(op)
        if request.stream is not None and self._streams.get((device, request.stream)) is op:
            del self._streams[device, request.stream]
        if request.tag is not None:
            self.tags.retire(op)

    def forget_failure(self, op: Operation) -> None:
        """Drops an operation whose failure has been raised, because its traceback holds arrays."""
        self._failed.pop(op, None)
        if op.request.tag is not None and op.reported:
            self.tags.forget(op)

    def _remember_failure(self, op: Operation) -> None:
        failed = self._failed
        while failed and (oldest := next(iter(failed))).failure and oldest.failure.seen:
            del failed[oldest]
        if op.failure is not None and not op.failure.seen:
            failed[op] = None
        generation.advance()  # A plan that allocates its entries must now make them valid again.

    def _change_table(self, op: Operation, plan: TransferPlan) -> None:
        device = op.device
        for entry, index in plan.made:
            device.add(entry, op.request.arrays[index])
        made = [entry for entry, _ in plan.made] + plan.revived
        for entry in made:
            entry.set_maker(op)
        before = {entry: entry.count for entry, _ in plan.counts}
        freed = device.table.recount(plan.counts)
        op.note_recount(Recount(made, freed, before))
        if freed:
            device.memory.promise(op, sum(entry.nbytes for entry in freed))

    def _accesses(self, op: Operation) -> Sequence[Access]:
        """An operation that frees an entry writes all of it last, and so follows all its users."""
        if not op.recount.freed and not op.request.shares:
            return op.plan.accesses
        shared = [Access(self._python, k, k + 1, write, BODY) for k, write in op.request.shares]
        return [*op.plan.accesses, *shared, *map(_whole, op.recount.freed)]

    def _record_newest(self) -> None:
        if (op := self._unrecorded) is not None:
            accesses = self._accesses(op)
            self._recorded.setdefault(op, []).extend(accesses)
            for hazards, lo, hi, write, phase in accesses:
                hazards.record(lo, hi, write, (op, phase))
            self._unrecorded = None

    def _order(self, op: Operation, room: Sequence[Operation]) -> None:
        self._record_newest()
        request = op.request
        after: Sequence[dict[Step, None]] = ({}, {}, {})
        for hazards, lo, hi, write, phase in self._accesses(op):
            for step in hazards.conflicts(lo, hi, write):
                after[phase][step] = None
        first = [*request.waits, *room]
        if request.stream is not None and (op.device, request.stream) in self._streams:
            first.append(self._streams[op.device, request.stream])
        for other in first:
            if not other.retired:
                after[UPLOAD][other, DOWNLOAD] = None
        predecessors = list({earlier: None for steps in after for earlier, _ in steps})
        op.note_order(Order([*map(list, after)], predecessors, room))


def _whole(entry: Entry) -> Access:
    return Access(entry.hazards, 0, entry.nbytes or 1, True, DOWNLOAD)


def _settle_entries(op: Operation) -> None:
    device = op.device
    if op.kept:
        device.drop_dead()  # A new host array may have the address of a dead one.
    for entry in op.recount.freed:
        device.release(entry)
    for entry in op.kept:
        device.add_result(entry, failed=op.failure is not None)
    if op.failure is None:
        for entry in op.recount.made:
            entry.set_maker(None)
