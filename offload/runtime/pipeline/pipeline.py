"""`split=`: upload, body and download overlap, piece by piece.

A pipeline is the body of one ordinary operation. That operation moves the unsplit operands, orders
the whole run against other work, and owns a workspace: a ring of slots for the pieces. The pieces
are steps on the device's queues, joined by fences, so the caller can queue them all and leave.
With `target="all"`, a companion operation on each other device holds the same there.
"""

from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from offload.backends.protocol import Fences, Queue, wait_for
from offload.clauses import Scope
from offload.errors import ClauseError
from offload.layout import Array, Layout, byte_span
from offload.runtime.call.invocation import Call
from offload.runtime.call.leaves import leaves
from offload.runtime.context import Piece, running
from offload.runtime.core import Runtime
from offload.runtime.failure import Failure
from offload.runtime.mapping.device import Device
from offload.runtime.mapping.operands import Operand, is_data, make_rule
from offload.runtime.mapping.transfer_plan import SplitOperand, TransferPlan
from offload.runtime.memory.device_memory import advise_for_pieces
from offload.runtime.pipeline.pieces import Pieces, choose_pieces
from offload.runtime.pipeline.stages import PieceRun, Stage, room_for_old_rows
from offload.runtime.scheduling.operation import Operation, Request

_ABSENT: Operand = make_rule(None, "nocopy"), byte_span(0, 0), None


class Splitting(NamedTuple):
    """The keywords of a pipeline."""

    names: frozenset[str]
    halo: int
    reduce: Callable[[Any, Any], Any] | None
    everywhere: bool
    progress: bool | None

    def run_whole(self, call: Call, body: Callable[[], Any]) -> Any:
        """Runs the body on the host, where all the rows are one piece."""
        layouts = [s for rule, s, _ in call.operands if rule.split and isinstance(s, Layout)]
        return _as_one_piece(_row_count(self.names, call, layouts), body)

    def run_inline(self, scope: Scope, body: Callable[[], Any]) -> Any:
        """Runs a function that a body calls. All its rows are one piece, whatever the body's is."""
        root, *steps = min(self.names).split(".")
        value = scope.get(root, root)
        for step in steps:
            value = value[step] if isinstance(value, Mapping) else getattr(value, step)
        arrays = (array for array, _ in leaves([value], "", is_data))
        return _as_one_piece(len(next(arrays, ())), body)


def _as_one_piece(rows: int, body: Callable[[], Any]) -> Any:
    outer, running.piece = running.piece, Piece(0, rows)
    try:
        return body()
    finally:
        running.piece = outer


class Pipeline:
    """One call with `split=`."""

    def __init__(self, runtime: Runtime, call: Call, splitting: Splitting) -> None:
        self._runtime = runtime
        self._call = call
        self._splitting = splitting
        self._stages: list[Stage] = []
        # These pieces are queued, and their results have not been folded yet.
        self._steps: deque[PieceRun] = deque()
        self._fences: Fences = ()
        self._old_rows: dict[SplitOperand, Array] = {}
        self._folded: list[Any] = []
        self._bar: Any = None

    def cut(self, request: Request) -> Request:
        """Sizes the pieces. Gives the call's request, with its workspace and its companions."""
        scheduler, splitting = self._runtime.scheduler, self._splitting
        main = request._replace(body=self)
        requests = [main, *(self._companion(main, device) for device in self._other_devices(main))]
        with scheduler.lock:
            plans = [scheduler.in_flight.plan(each) for each in requests]
        split = [
            p.layout for (r, _, _), p in zip(main.operands, plans[0].places, strict=True) if r.split
        ]
        rows = _row_count(splitting.names, self._call, split)
        if splitting.everywhere:
            _check_spreadable(main, plans[0])
        devices = [each.device for each in requests]
        self._pieces: Pieces = choose_pieces(
            devices, plans, split, rows, splitting.halo, self._capacity
        )
        self._bar = _progress_bar(splitting.progress, self._runtime, rows)
        workspace = self._pieces.slots * self._pieces.slot_bytes
        companions = [Operation(each._replace(workspace=workspace)) for each in requests[1:]]
        return main._replace(workspace=workspace, companions=companions)

    def issue(self, main: Operation, issue: Callable[[Operation], Any]) -> Any:
        """Admits the companions, and then calls `issue` on the call's own operation."""
        scheduler, admitted = self._runtime.scheduler, []
        try:
            for companion in main.request.companions:
                scheduler.admit(companion)
                admitted.append(companion)
            return issue(main)
        except BaseException as error:
            # The main operation was refused, so it will never submit its companions.
            if main.failure is None:
                advise_for_pieces(error)
                failure = Failure(error, main.site)
                failure.mark_seen()
                scheduler.cancel(admitted, failure)
            raise

    def enqueue(self, operation: Operation, queue: Queue, after: Fences) -> Fences:
        """Adds one device's stage, and queues the pieces once every device has a stage.

        The calls for the devices are nested, so that every device's operation ends behind the
        pieces.
        """
        after += queue.mark()
        if self._stages:  # Only the call's own operation is ordered by the split operands.
            after += self._stages[0].after
        self._stages.append(Stage(operation, after, self._call, self._pieces))
        main = self._stages[0].operation
        if operation is not main:
            main.share_fate(operation)
        if len(self._stages) <= len(main.request.companions):
            companion = main.request.companions[len(self._stages) - 1]
            self._runtime.scheduler.submit(companion)
            main.inherit(companion.failure)
        else:
            self._run(main)
        return after + self._fences

    def finish(self) -> Any:
        """The pieces' results, folded."""
        while self._steps:
            self._fold(self._steps.popleft())
        if self._bar is not None:
            self._bar.close()
        self._stages.clear()
        return self._folded[0] if self._folded else None

    def _capacity(self, device: Device) -> int:
        return self._runtime.platform.devices[device.number].memory

    def _other_devices(self, main: Request) -> list[Device]:
        count = len(self._runtime.platform.devices) if self._splitting.everywhere else 0
        return [self._runtime.device(n) for n in range(count) if n != main.device.number]

    def _companion(self, main: Request, device: Device) -> Request:
        """The same unsplit operands on another device. The pieces bring the split ones."""
        operands = tuple(
            _ABSENT if rule.split and not _is_empty(subject) else (rule, subject, host)
            for rule, subject, host in main.operands
        )
        request = Request(device, operands, main.arrays, main.site, _Companion(self), True)
        return request._replace(waits=main.waits, detached=True, pool=main.pool)

    def _run(self, main: Operation) -> None:
        pieces, stages = self._pieces, self._stages
        overlaps = pieces.slots > 1
        window = pieces.slots * len(stages) if overlaps else 1
        steps: list[PieceRun] = []  # These are the last `window` pieces.
        if not overlaps:
            self._old_rows = room_for_old_rows(pieces)

        def upload(index: int) -> None:
            reused = steps.pop(0).fences if len(steps) == window else ()
            if not main.request.signalled or main.on_worker:
                wait_for(reused)
            while self._steps and self._steps[0].is_done() and not main.doomed():
                self._fold(self._steps.popleft())
            step = stages[index % len(stages)].step(
                index, index // len(stages) % pieces.slots, main
            )
            steps.append(step)
            self._steps.append(step)
            step.upload(reused, self._old_rows)

        try:
            upload(0)
            behind: Fences = ()
            for index in range(pieces.count):
                step = steps[-1]
                if main.doomed():
                    break
                # A piece's rows are its neighbours' halos, so the neighbours are uploaded before
                # the piece is downloaded.
                has_next = index + 1 < pieces.count
                if overlaps and has_next:
                    upload(index + 1)
                step.compute(self._splitting.reduce is not None)
                step.download(behind + steps[-1].uploaded if pieces.halo and overlaps else ())
                behind = step.uploaded
                if has_next and not overlaps:
                    upload(index + 1)
        except BaseException as error:
            main.cut_short(error)
        if main.failure is not None and self._bar is not None:
            self._bar.close()
        self._fences = tuple(fence for step in steps for fence in step.settle())

    def _fold(self, step: PieceRun) -> None:
        value = None if step.results is None else step.results.finish()
        if step.halves is not None:
            step.halves.compare(value, self._splitting.reduce if step.returned else None)
        if step.returned and self._splitting.reduce is not None:
            self._folded = [
                self._splitting.reduce(self._folded[0], value) if self._folded else value
            ]
        if self._bar is not None:
            self._bar.update(len(step.own))


class _Companion:
    def __init__(self, pipeline: Pipeline) -> None:
        self.enqueue = pipeline.enqueue

    def finish(self) -> None:
        """The result belongs to the main operation."""


def _is_empty(subject: object) -> bool:
    return isinstance(subject, Layout) and not subject.size


def _row_count(names: frozenset[str], call: Call, layouts: list[Layout]) -> int:
    rules = [rule for rule, _, _ in call.operands if rule.split]
    for name in sorted(names):
        if not any(
            str(r.name) == name or str(r.name).startswith((f"{name}.", f"{name}[")) for r in rules
        ):
            raise ClauseError(f"split names {name!r}, which is not an array in this call")
    counts = {layout.shape[0] if layout.shape else None for layout in layouts}
    if len(counts) != 1 or None in counts:
        shapes = ", ".join(f"{r.name} {lay.shape}" for r, lay in zip(rules, layouts, strict=False))
        raise ClauseError(f"split operands must have the same number of rows, not: {shapes}")
    return counts.pop() or 0


def _check_spreadable(main: Request, plan: TransferPlan) -> None:
    streamed = {index for stream in plan.streams for index in stream.operands}
    for index, ((rule, subject, _), place) in enumerate(
        zip(main.operands, plan.places, strict=True)
    ):
        if not isinstance(subject, Layout) or (
            rule.split and place.layout.size and index not in streamed
        ):
            raise ClauseError(
                f'target="all" spreads host arrays over the devices, and {rule.name} is, or would '
                "stay, on one of them. Pass an array that is not present, or choose one target."
            )
        if not rule.split and rule.direction in ("out", "inout") and subject.writeable:
            raise ClauseError(
                f'with target="all" each device would write its own copy of {rule.name}. Split it, '
                "name it in in_ if it is only read, or return partial results to reduce=."
            )


def _progress_bar(wanted: bool | None, runtime: Runtime, rows: int) -> Any:
    if not (runtime.settings.progress if wanted is None else wanted):
        return None
    try:
        from tqdm.auto import tqdm
    except ImportError:
        raise ClauseError("a progress bar needs tqdm: pip install tqdm") from None
    return tqdm(total=rows, unit="row", unit_scale=True, delay=PROGRESS_DELAY)


PROGRESS_DELAY = 2.0  # A progress bar appears after this many seconds.
