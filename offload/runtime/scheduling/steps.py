"""Puts an admitted operation's three steps on a queue: its uploads, its body and its downloads."""

from collections.abc import Sequence
from functools import partial

from offload.backends.protocol import Backend, Copy, Fences, Queue, wait_for
from offload.runtime.mapping.transfer_plan import BODY, DOWNLOAD, UPLOAD
from offload.runtime.memory.arena import UNIT
from offload.runtime.scheduling.operation import Body, Operation


def allocate(op: Operation, backend: Backend, patient: bool) -> bool:
    """Finds blocks for the operation's new entries and for its own use, and binds its plan.

    Unless it is `patient`, it gives False rather than call the driver or wait. It may be repeated.
    """
    device, plan, workspace = op.device, op.plan, op.request.workspace
    for entry in op.recount.made:
        if entry.block is None:
            if (block := device.memory.take(entry.nbytes, entry.align, patient)) is None:
                return False
            entry.place(block)
    if (plan.block_size or workspace) and op.block is None:
        size = plan.block_size + (workspace and workspace + UNIT)
        if (block := device.memory.take(size, plan.block_align, patient)) is None:
            return False
        op.place(block)
    op.bind(plan.bind(backend, op.block, op.base, op.request.body is not None, device.poisons))
    return True


def enqueue(op: Operation, body: Body | None, queue: Queue) -> None:
    """Queues every step behind what it must follow. A step's fences imply the earlier steps'."""
    bound, is_ordered, fences = op.bound, op.order.predecessors, op.outlasts
    signalled = op.request.signalled
    if is_ordered:
        fences += _fences_before(op, UPLOAD)
        if op.fails_with or op.makers:
            op.note_unchecked(_unchecked(op))
        if op.unchecked and not signalled:  # Its caller would wait for these fences anyway.
            wait_for(fences)
            op.run_late_checks()
    if bound.uploads:
        fences = queue.upload(fences, partial(_uploads, op))
    uploaded, may_fetch = fences, False
    if body is not None:
        if is_ordered:
            fences += _fences_before(op, BODY)
        fences = body.enqueue(op, queue, fences)
        # A body that runs later, on the queue's thread, has yet to say what its results are.
        may_fetch = signalled and not op.device.memory.backend.bodies_on_caller
    computed = fences
    if is_ordered:
        fences += _fences_before(op, DOWNLOAD)
    if bound.downloads or op.fetches or may_fetch:
        fences = queue.download(fences, partial(downloads, op))
    op.note_fences(uploaded, computed, queue.finish(fences))


def forward(op: Operation) -> None:
    """Stands in for `enqueue` after a failure, so that its followers still follow earlier work."""
    fences = op.outlasts + op.fences[DOWNLOAD]
    for phase in (UPLOAD, BODY, DOWNLOAD):
        fences += _fences_before(op, phase)
    op.note_fences(fences, fences, fences)


def downloads(op: Operation) -> Sequence[Copy]:
    """The copies of its last step. After a failure it only hands managed memory back."""
    if op.doomed():
        return [copy for copy in op.bound.downloads if copy.memory == "attached"]
    if not op.fetches:
        op.count_copies(0, op.plan.received)
        return op.bound.downloads
    op.count_copies(0, op.plan.received + sum(copy.device.nbytes for copy in op.fetches))
    return [*op.bound.downloads, *op.fetches]


def _uploads(op: Operation) -> Sequence[Copy]:
    if op.doomed():
        return ()
    op.count_copies(op.plan.sent, 0)
    return op.bound.uploads


def _unchecked(op: Operation) -> list[Operation]:
    """The operations that it depends on, at any remove, whose kernels may yet report an error."""
    direct = [*op.fails_with, *(maker for _, maker in op.makers)]
    sources = [*(earlier for source in direct for earlier in source.unchecked), *direct]
    return [
        source
        for source in dict.fromkeys(sources)
        if source.submitted and (source.late_checks or source.request.companions or source.failure)
    ]


def _fences_before(op: Operation, phase: int) -> Fences:
    if not (steps := op.order.after[phase]):
        return ()
    fences = {fence: None for earlier, at in steps for fence in earlier.fences[at]}
    return tuple([fence for fence in fences if not fence.done()])
