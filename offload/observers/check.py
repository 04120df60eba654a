"""Checking mode. No finding depends on how fast the device is.

What the host holds is examined when a directive is issued, in the order of issue. What the device
holds is captured by probes, and examined when the program learns that a step is over: by a wait or
a poll of that directive, or of one that had to follow it. Until then the directive is `held`, so
the scheduler does not retire it behind the program's back. Steps are examined in the order of their
issue, so each entry's shadow goes through the same states in every run.
"""

import itertools
import os
import threading
import warnings
from collections import Counter
from functools import partial

import numpy as np

from offload.backends.protocol import Queue
from offload.errors import CheckError
from offload.layout import Layout, format_bytes, layout_of, root_of
from offload.observers.halves import Halves
from offload.observers.mirrors import Loan, Loans
from offload.observers.naming import use_of
from offload.observers.probes import Case, CheckedQueue, ProbedBody, await_snapshots
from offload.observers.shadows import Shadows, is_mirrored
from offload.runtime.core import Runtime
from offload.runtime.mapping.transfer_plan import BODY, DOWNLOAD, UPLOAD
from offload.runtime.scheduling.observer import Observer
from offload.runtime.scheduling.operation import FINISHING, Body, Operation
from offload.runtime.sites import Site, file_and_line

# Past these two limits, the oldest directives retire as soon as they finish. That bounds the memory
# of a program that never waits.
MOST_HELD = 256
_MOST_HELD_BYTES = 4 << 30
# A mirror covers the whole array that an operand is a view of only up to this size.
_LARGEST_MIRROR = 1 << 30
# A directive waits this long for its predecessors to reach the checker. Only a predecessor that was
# interrupted on the way takes so long.
_TURN_SECONDS = 5


class Checker(Observer):
    """The observer that `OFFLOAD_CHECK=1` turns on."""

    second_cut = Halves

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._started_in = os.getpid()
        self._numbers = itertools.count()
        self._shadows = Shadows()
        self._unwaited: Counter[tuple[Site, str]] = Counter()
        self._reset()

    def _reset(self) -> None:
        self._process = os.getpid()
        self._lock = threading.Condition()
        self._loans = Loans()
        self._cases: dict[Operation, Case] = {}

    def admitted(self, operation: Operation) -> None:
        if self._process != os.getpid():
            self._reset()  # A forked child has none of the work that was in flight.
        case = Case(operation, next(self._numbers))
        loans = self._loans_for(case)
        with self._lock:
            if loans or operation.request.body is not None:
                self._lock.wait_for(partial(self._is_next, operation), _TURN_SECONDS)
            direct = any(map(self._loans.must_be_direct, loans))
        self._clear_the_way(operation, loans, direct)
        with self._lock:
            self._link(case)
            self._lock.notify_all()
            case.held = operation.request.signalled
            if not operation.doomed():
                self._examine_host(case)
                lent = operation.request.signalled or any(
                    self._loans.touching(x.layout) for x in loans
                )
                if lent and not direct:
                    for loan in loans:
                        self._loans.lend(loan, _whole_array(operation, loan.layout))
                        case.loans.append(loan)
                else:
                    case.direct = loans
                    self._loans.direct += loans
            self._limit_held()

    def watch_body(self, operation: Operation, body: Body) -> Body:
        case = self._cases.get(operation)
        return ProbedBody(body, case) if case is not None and case.around else body

    def holds(self, operation: Operation) -> bool:
        case = self._cases.get(operation)
        return case is not None and case.held

    def watch(self, operation: Operation, queue: Queue) -> Queue:
        case = self._cases.get(operation)
        if case is None:  # An operation that only frees memory has no case.
            return queue
        checked = CheckedQueue(queue, case)
        if not case.queued:
            case.queued = True
        elif not operation.doomed():
            with self._lock:
                main = case.main or case
                if not main.operation.doomed():
                    main.examine_pieces(everything=False)
                main.pieces.append(checked)
        return checked

    def passed(self, operation: Operation, phase: int) -> None:
        with self._lock:
            if case := self._cases.get(operation):
                self._reach(case, phase)

    def finished(self, operation: Operation) -> None:
        with self._lock:
            case = self._cases.pop(operation, None)
            if case is None:
                return
            found = [c for c in [*self._reach(case, DOWNLOAD), case] if c.finding and not c.raised]
            case.loans, case.direct = [], []
            if operation.failure is not None:
                return
            if found:
                found[0].raised = True
                assert found[0].finding is not None
                raise found[0].finding
            if case.finding is not None:  # A later directive has raised this finding already.
                operation.fail(case.finding)
                assert operation.failure is not None
                operation.failure.mark_seen()

    def draining(self) -> None:
        with self._lock:
            cases = [case for case in self._cases.values() if case.main is None]
        for operation in (case.operation for case in cases if case.held):
            if operation.failure is None:
                tag = "" if operation.request.tag is None else f" {operation.request.tag!r}"
                self._unwaited[operation.site, f"the signal{tag} was never waited for"] += 1

    def closing(self) -> None:
        if self._started_in != os.getpid():
            return
        self._runtime.settle()
        messages = self._unwaited.copy()
        for device in self._runtime.devices.values():
            for entry in list(device.table.entries):
                # A buffer with no name is not reported, because it lives until it is garbage.
                if entry.named or entry.buffer is None:
                    what = f"{self._shadows.name_of(entry)} ({format_bytes(entry.nbytes)})"
                    messages[entry.site, f"{what} on device {device.number} was never freed"] += 1
        for (site, message), count in messages.items():
            times = f" ({count} times)" if count > 1 else ""
            warnings.warn_explicit(
                f"OFFLOAD_CHECK: {message}{times}", RuntimeWarning, *file_and_line(site)
            )

    def _loans_for(self, case: Case) -> list[Loan]:
        """The loans for the host side of an operation's copies, with the inputs first.

        Managed memory is left out. Bodies use it in place, so no mirror can stand in for it.
        """
        loans = [Loan(move.host, False, UPLOAD, use) for move, use in case.uploads]
        for stream in case.operation.plan.streams:
            use = use_of(case.operation, stream.operands[0])
            loans.append(Loan(stream.host, stream.downloads, BODY, use))
        loans += [Loan(move.host, True, DOWNLOAD, use) for move, use in case.downloads]
        with self._runtime.scheduler.lock:
            find = self._runtime.pools.find
            loans = [x for x in loans if find(x.layout)[0] in ("pageable", "pinned")]
        return sorted((loan for loan in loans if loan.layout.size), key=lambda loan: loan.output)

    def _is_next(self, operation: Operation) -> bool:
        """Whether the checker has seen all of the operation's predecessors that matter.

        Another thread may have issued a predecessor and not yet have shown it to the checker.
        """
        return all(
            earlier in self._cases or earlier.state >= FINISHING or not earlier.request.operands
            for earlier in operation.order.predecessors
        )

    def _clear_the_way(self, operation: Operation, loans: list[Loan], direct: bool) -> None:
        in_the_way = self._loans.touching if direct else self._loans.in_the_way
        with self._lock:
            blocking = {other for loan in loans for other in in_the_way(loan.layout)}
            cases = [c for c in self._cases.values() if blocking and blocking & set(c.loans)]
        for case in cases:
            # Companions wait for this operation, so it must not wait for them.
            if case.operation not in operation.request.companions:
                self._runtime.scheduler.wait(case.operation)

    def _link(self, case: Case) -> None:
        operation = case.operation
        for phase, steps in enumerate(operation.order.after):
            case.after[phase] += [(self._cases[op], at) for op, at in steps if op in self._cases]
        for companion in operation.request.companions:
            if other := self._cases.get(companion):
                other.main = case
                case.after[BODY].append((other, DOWNLOAD))
        self._cases[operation] = case

    def _limit_held(self) -> None:
        held = [case for case in reversed(self._cases.values()) if case.held]
        weights = itertools.accumulate(case.weight for case in held)
        for newer, (case, weight) in enumerate(zip(held, weights, strict=True)):
            if newer >= MOST_HELD or (newer > 1 and weight > _MOST_HELD_BYTES):
                case.held = False

    def _examine_host(self, case: Case) -> None:
        """Raises what can be known before anything moves, and notes what the copies will do."""
        operation, plan = case.operation, case.operation.plan
        if not any(case.after) and (error := self._overwritten(case)):
            raise error
        self._note_allocations(operation)
        for move in plan.uploads + plan.downloads:
            if shadow := self._shadows.of(move.place.entry):
                shadow.touched(move.place.layout)
        outputs = []
        for index, (rule, subject, _) in enumerate(
            operation.request.operands if operation.request.body else ()
        ):
            entry, part = plan.parts[index] if plan.parts[index].layout.size else plan.places[index]
            shadow = self._shadows.of(entry) if isinstance(subject, Layout) and part.size else None
            if shadow is None or entry is None:
                continue
            if rule.direction == "out":
                outputs.append((shadow, part))
            elif not self._loans.owes(part.moved(entry.lo)):
                uploads = [m.place.layout for m, _ in case.uploads if m.place.entry is entry]
                use = use_of(operation, index)
                if error := shadow.stale(part, use, uploads):
                    raise error
                if error := shadow.unsent(part, use):
                    case.unsent.setdefault(entry, error)
        for move, _ in case.uploads:
            if shadow := self._shadows.of(move.place.entry):
                if is_mirrored(move) and not self._loans.owes(move.host):
                    shadow.in_step(move.place.layout, operation.site)
                else:
                    shadow.out_of_step(move.place.layout)
                    case.relayed += [move] if is_mirrored(move) else []
        for move, _ in case.downloads:
            if is_mirrored(move) and (shadow := self._shadows.of(move.place.entry)):
                outputs.append((shadow, move.place.layout))
        for shadow, part in outputs:
            shadow.out_of_step(part)
        for entry, part in plan.places if operation.request.body else ():
            if part.size and (shadow := self._shadows.of(entry)):
                shadow.touched(part)

    def _note_allocations(self, operation: Operation) -> None:
        for entry, index in operation.plan.made:
            use, layout = use_of(operation, index), operation.plan.places[index].layout
            self._shadows.made(entry, use)
            bare = (
                use.direction == "nocopy"
                and operation.request.body is None
                and entry.buffer is None
            )
            shadow = self._shadows.of(entry) if bare and layout.size else None
            if shadow and not self._loans.owes(layout.moved(entry.lo)):
                shadow.allocated(layout)

    def _overwritten(self, case: Case) -> CheckError | None:
        for move, use in case.uploads:
            entry, layout = move.place
            shadow = self._shadows.of(entry)
            # Another library may have read the entry.
            exported = entry is not None and entry.exported
            if shadow and not exported and (error := shadow.overwritten(layout, use)):
                return error
        return None

    def _reach(self, last: Case, last_phase: int) -> list[Case]:
        """Settles a step and all that it had to follow. Gives their cases, oldest first."""
        reached: dict[Case, int] = {}
        pending = [(last, last_phase)]
        while pending:
            case, phase = pending.pop()
            for earlier in range(reached.get(case, case.settled) + 1, phase + 1):
                reached[case] = earlier
                pending += case.after[earlier]
                case.after[earlier] = []
        cases = sorted(reached, key=lambda case: case.number)
        for case in cases:
            while case.settled < reached[case]:
                case.settled += 1
                self._settle(case, case.settled)
        return cases

    def _settle(self, case: Case, phase: int) -> None:
        operation = case.operation
        for loan in case.loans:
            if loan.phase == phase:
                self._loans.give_back(loan)
                case.note(loan.finding())
        for loan in case.direct:
            if loan.phase == phase:
                self._loans.direct.remove(loan)
        if not operation.doomed():
            (self._after_upload, self._after_body, self._after_download)[phase](case)
        last = (
            DOWNLOAD if case.downloads else BODY if operation.request.body is not None else UPLOAD
        )
        if phase >= last:
            case.held = False

    def _after_upload(self, case: Case) -> None:
        case.note(self._overwritten(case))
        for move, _ in case.uploads:
            if shadow := self._shadows.of(move.place.entry):
                shadow.uploaded(move.place.layout)
        for move in case.relayed:
            if (shadow := self._shadows.of(move.place.entry)) and not self._loans.owes(move.host):
                shadow.in_step(move.place.layout, case.operation.site)

    def _after_body(self, case: Case) -> None:
        operation = case.operation
        await_snapshots(case)
        case.examine_pieces(everything=True)
        for entry, layout in operation.plan.places if operation.request.body is not None else ():
            if layout.size and (shadow := self._shadows.of(entry)):
                shadow.read(layout)
        for probe in case.around:
            entry = probe.place.entry
            shadow = self._shadows.of(entry)
            if entry is None or shadow is None or entry in case.discarded:
                case.note(probe.written())
            elif (differs := probe.differences()).any():
                shadow.changed(probe.place.layout, differs, probe.use)
                case.unsent.pop(entry, None)
        case.note(next(iter(case.unsent.values()), None))
        case.around, case.unsent = [], {}

    def _after_download(self, case: Case) -> None:
        while case.outputs:
            probe = case.outputs.pop(0)
            case.note(probe.unwritten(self._shadows.of(probe.place.entry)))
        for move, _ in case.downloads:
            if shadow := self._shadows.of(move.place.entry):
                shadow.read(move.place.layout)
                if is_mirrored(move) and not self._loans.owes(move.host):
                    shadow.in_step(move.place.layout, case.operation.site)


def _whole_array(operation: Operation, layout: Layout) -> tuple[int, int]:
    """The span to mirror. It is the whole array's if that is known, as other parts may follow."""
    lo, hi = layout.lo, layout.hi
    for array in [*operation.request.arrays, *getattr(operation.request.body, "others", ())]:
        if isinstance(array, np.ndarray):
            own, root = layout_of(array), layout_of(root_of(array))
            whole = root if root.hi - root.lo <= _LARGEST_MIRROR else own
            if whole.lo < hi and lo < whole.hi:
                lo, hi = min(lo, whole.lo), max(hi, whole.hi)
    return lo, hi
