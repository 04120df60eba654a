"""How checking mode sees device memory: extra downloads, queued around an operation's own steps.

They follow fences like any other copy. So a signalled directive still returns at once, and what a
probe holds does not depend on when it is read.
"""

from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any

from offload.backends.protocol import Copy, Fences, Queue, Scratch, Supply, Work, wait_for
from offload.errors import CheckError
from offload.layout import Array, Layout
from offload.observers.elements import bytes_of, elements_in, first_of, poisoned, room_for
from offload.observers.mirrors import Loan
from offload.observers.naming import Use, finding, moves_of, use_of
from offload.observers.shadows import Shadow
from offload.runtime.mapping.overlap import share
from offload.runtime.mapping.present_table import Entry
from offload.runtime.mapping.transfer_plan import Move, Place, SplitOperand, locate
from offload.runtime.scheduling.operation import Body, Operation


class Probe:
    """Some of an operand's elements on the device, before and after a body or at a download."""

    def __init__(self, use: Use, place: Place, rows_before: int = 0) -> None:
        self.use = use
        entry, layout = place
        if layout.broadcast:  # A download cannot repeat elements, so broadcast axes are cut to one.
            axes = zip(layout.shape, layout.strides, strict=True)
            layout = layout.take(tuple(range(n if stride else 1) for n, stride in axes))
        self.place = Place(entry, layout)
        self._rows_before = rows_before
        self._taken: list[tuple[Array, Layout]] = []

    def take(self, base: int = 0) -> Copy:
        """The download for one more snapshot."""
        device = locate(self.place, base)
        self._taken.append(room_for(device))
        return Copy(self._taken[-1][1], device)

    def differences(self) -> Array:
        """A mask of the bytes that differ between its two snapshots."""
        before, after = (bytes_of(layout) for _, layout in self._taken)
        differs: Array = before != after
        return differs

    def written(self) -> CheckError | None:
        """The finding if the body wrote to this input, which is freed when the call ends."""
        differs = self.differences()
        if not differs.any():
            return None
        return finding(
            f"the body wrote to {self.use}, and the change is thrown away when the call ends: "
            f"{first_of(elements_in(differs), self._rows_before)}.",
            f"Name {self.use.name} in inout to keep the change, or work on {self.use.name}.copy().",
            self.use.site,
        )

    def unwritten(self, shadow: Shadow | None = None) -> CheckError | None:
        """The finding if this output has elements that were never written."""
        marked = poisoned(self._taken[0][1].array())
        if shadow is not None:
            marked = marked & shadow.never_uploaded(self.place.layout)
        if not marked.any():
            return None
        entry = self.place.entry
        return finding(
            f"{self.use} has elements that were never written, or were computed from such: "
            f"{first_of(marked, self._rows_before)}.",
            "out copies nothing to the device. Write every element, name the operand in inout, "
            "or copy back only the part that is written, with a section.",
            *([entry.site] if entry else []),
            self.use.site,
        )


class Case:
    """What checking mode has gathered about one operation."""

    held = False  # Only a wait or a poll of the program's own may retire the operation.
    queued = False  # Once the operation has its own queue, any further queue is for a piece.
    # A pipeline's share on another device refers to the case of the main operation.
    main: "Case | None" = None
    finding: CheckError | None = None
    raised = False  # Whether some operation has raised the finding.
    settled = -1  # This is the last phase that the program knows to be over.
    probed: Fences = ()  # These fences follow the snapshots that are taken after the body.

    def __init__(self, operation: Operation, number: int) -> None:
        self.operation = operation
        self.number = number
        plan = operation.plan
        self.uploads = moves_of(operation, plan.uploads)
        self.downloads = moves_of(operation, plan.downloads)
        self.after: list[list[tuple[Case, int]]] = [[], [], []]
        self.loans: list[Loan] = []
        self.direct: list[Loan] = []
        self.around = _body_probes(operation) if operation.request.body is not None else []
        self.outputs: list[Probe] = []
        # These become findings unless the body writes to the entry.
        self.unsent: dict[Entry, CheckError] = {}
        self.discarded = _freed_inputs(operation)
        self.relayed: list[Move] = []  # These uploads are of values that had yet to reach the host.
        self.pieces: deque[CheckedQueue] = deque()
        self.weight = plan.temporary_bytes + 3 * (plan.sent + plan.received)
        self.weight += sum(2 * probe.place.layout.nbytes for probe in self.around)
        self.weight += sum(4 * stream.host.nbytes for stream in plan.streams)

    def note(self, error: CheckError | None) -> None:
        """Keeps the first finding."""
        self.finding = self.finding or error

    def examine_pieces(self, everything: bool) -> None:
        """Examines the pieces in row order as they finish, so that snapshots do not pile up."""
        while self.pieces and (everything or self.pieces[0].is_done()):
            piece = self.pieces.popleft()
            for probe in piece.inputs:
                self.note(probe.written())
            for probe in piece.outputs:
                self.note(probe.unwritten())

    def redirected(self, copy: Copy) -> Copy:
        """The same copy, through the mirror if its host side is on loan."""
        host = copy.host
        if copy.memory in ("pageable", "pinned") and host.size:
            for loan in self.loans + (self.main.loans if self.main else []):
                if loan.layout.lo <= host.lo and host.hi <= loan.layout.hi:
                    return Copy(loan.mirror.stand_in(host), copy.device)
        return copy


class ProbedBody:
    """An operation's body, between two snapshots. For a pipeline that is all of its pieces."""

    def __init__(self, body: Body, case: Case) -> None:
        self._body = body
        self._case = case

    def enqueue(self, operation: Operation, queue: Queue, after: Fences) -> Fences:
        """Queues the work."""
        case = self._case
        side = operation.device.start().queue("check")

        def copies() -> list[Copy]:
            return [probe.take(operation.base) for probe in case.around]

        def snapshot(fences: Fences) -> Fences:
            """Downloads the probes on a side queue: a synchronous queue downloads only once."""
            case.probed = side.download(fences + queue.mark(), copies)
            operation.outlast(case.probed)
            return case.probed

        return snapshot(self._body.enqueue(operation, queue, snapshot(after)))

    def finish(self) -> Any:
        """The result."""
        return self._body.finish()


class CheckedQueue:
    """The queue of an operation, or of one piece of it. It gets one upload and one download."""

    def __init__(self, queue: Queue, case: Case) -> None:
        self._queue = queue
        self._case = case
        self._is_piece = case.queued
        self._end: Fences | None = None
        self.inputs: list[Probe] = []
        self.outputs = [] if self._is_piece else case.outputs

    def __getattr__(self, name: str) -> Any:
        return getattr(self._queue, name)

    def is_done(self) -> bool:
        """Whether a piece's snapshots have arrived."""
        return self._end is not None and all(fence.done() for fence in self._end)

    def upload(self, after: Fences, supply: Supply) -> Fences:
        return self._queue.upload(after, partial(self._uploads, supply))

    def run(self, after: Fences, body: Work, scratch: Scratch, launches: bool) -> Fences:
        if not self._is_piece or all(stream.downloads for stream in self._streams()):
            return self._queue.run(after, body, scratch, launches)

        def copies() -> list[Copy]:
            return [probe.take() for probe in self.inputs]

        fences = self._queue.run(self._queue.download(after, copies), body, scratch, launches)
        return self._queue.download(fences, copies)

    def download(self, after: Fences, supply: Supply) -> Fences:
        self._end = self._queue.download(after, partial(self._downloads, supply))
        return self._end

    def finish(self, after: Fences) -> Fences:
        return self._queue.finish(after)

    def mark(self) -> Fences:
        return self._queue.mark()

    def _streams(self) -> list[SplitOperand]:
        return (self._case.main or self._case).operation.plan.streams

    def _piece_probes(self, copies: Sequence[Copy], upward: bool) -> list[Probe]:
        """The probes for a piece's split operands that are copied only in the given direction."""
        operation = (self._case.main or self._case).operation
        return [
            Probe(
                use_of(operation, stream.operands[0]),
                Place(None, copy.device),
                (copy.host.address - stream.host.address) // (stream.host.strides[0] or 1),
            )
            for stream in self._streams()
            if (stream.uploads, stream.downloads) == (upward, not upward)
            for copy in copies
            if _is_piece_of(stream.host, copy.host)
        ]

    def _uploads(self, supply: Supply) -> list[Copy]:
        copies = supply()
        if self._is_piece:
            self.inputs = self._piece_probes(copies, upward=True)
        return [self._case.redirected(copy) for copy in copies]

    def _downloads(self, supply: Supply) -> list[Copy]:
        case, copies = self._case, supply()
        base = 0 if self._is_piece else case.operation.base
        if self._is_piece:
            self.outputs += self._piece_probes(copies, upward=False)
        elif not case.operation.doomed():
            uploaded = [move.place for move, _ in case.uploads]
            self.outputs += [
                Probe(use, move.place)
                for move, use in case.downloads
                if use.direction == "out"
                and (move.place.entry is not None or not _meets(move.place, uploaded))
            ]
        return [*map(case.redirected, copies), *(probe.take(base) for probe in self.outputs)]


def await_snapshots(case: Case) -> None:
    """Waits for the last snapshots of a pipeline's share on another device.

    Such a share may take them after the pipeline has ended.
    """
    if case.main is not None:
        wait_for(case.probed)


def _body_probes(operation: Operation) -> list[Probe]:
    """The probes for entries that a body can change, and temporary inputs that it should not."""
    plan = operation.plan
    streamed = {index for stream in plan.streams for index in stream.operands}
    operands = [
        (index, rule, place)
        for index, ((rule, _, _), place) in enumerate(
            zip(operation.request.operands, plan.places, strict=True)
        )
        if index not in streamed and place.layout.size
    ]
    written = [p for _, rule, p in operands if rule.direction != "in" and p.layout.writeable]
    return [
        Probe(use_of(operation, index), place)
        for index, _, place in operands
        if (place.entry is None and not _meets(place, written))
        or (place.entry is not None and place.entry.nbytes and place.layout.writeable)
    ]


def _freed_inputs(operation: Operation) -> set[Entry | None]:
    """The entries that a directive uploads to and frees, and names only as inputs."""
    plan = operation.plan
    operands = zip(operation.request.operands, plan.places, strict=False)
    others = {place.entry for (rule, _, _), place in operands if rule.direction != "in"}
    return {move.place.entry for move in plan.uploads}.intersection(
        operation.recount.freed
    ) - others


def _meets(place: Place, others: Sequence[Place]) -> bool:
    """Whether a temporary operand overlaps another in their block, as only aliases do."""
    lo, hi = place.layout.lo, place.layout.hi
    return any(o.entry is None and o.layout.lo < hi and lo < o.layout.hi for o in others)


def _is_piece_of(whole: Layout, part: Layout) -> bool:
    alike = (part.shape[1:], part.strides, part.dtype) == (
        whole.shape[1:],
        whole.strides,
        whole.dtype,
    )
    return alike and share(whole, part)
