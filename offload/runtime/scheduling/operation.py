"""One directive's record, from issue to retirement, and the steps that it puts on a queue."""

from collections.abc import Callable, Hashable, Sequence
from contextvars import Context
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from offload.backends.body import Services, active
from offload.backends.protocol import Copy, Fences, Queue, wait_for
from offload.errors import DeviceFaultError, OffloadError
from offload.layout import Array
from offload.runtime.context import running
from offload.runtime.mapping.operands import Operand
from offload.runtime.mapping.present_table import Entry
from offload.runtime.mapping.transfer_plan import (
    BODY,
    DOWNLOAD,
    UPLOAD,
    Access,
    Bound,
    TransferPlan,
)
from offload.runtime.memory.arena import Block
from offload.runtime.memory.temporaries import Temporaries, take_swallowed_refusal
from offload.runtime.sites import Site, format_site
from offload.runtime.status import Status

if TYPE_CHECKING:
    from offload.runtime.mapping.device import Device
    from offload.runtime.scheduling.borrowing import Borrowed

Step = tuple["Operation", int]  # an operation's UPLOAD, BODY or DOWNLOAD
NO_PLAN = TransferPlan()
_NOTHING_BOUND = Bound(0, [], [], [])
NONE_FOR_EACH_PHASE = (), (), ()


class Body(Protocol):
    """What an operation does between its uploads and its downloads."""

    def enqueue(self, operation: "Operation", queue: Queue, after: Fences) -> Fences:
        """Queues the work."""

    def finish(self) -> Any:
        """Once everything has arrived, and only on success: gives the result."""


class Failure:
    """An exception on its way to whoever waits. Operations that it dooms share it."""

    def __init__(self, error: BaseException, site: Site, cause: "Failure | None" = None) -> None:
        self.error = error
        self.site = site
        self.cause = cause
        self.seen = False
        self._traceback = error.__traceback__

    def throw(self) -> NoReturn:
        """Raises the exception as it was first raised."""
        self.seen = True
        if self.cause:
            self.cause.seen = True
        raise self.error.with_traceback(self._traceback)


@dataclass(slots=True, weakref_slot=True, eq=False, repr=False)
class Operation:
    """Slots, because CPython reads an attribute several times slower if the class has a default."""

    # What was asked for:
    device: "Device"
    operands: tuple[Operand, ...]
    arrays: Sequence[object]  # one for each operand, then any others to keep alive
    site: Site
    body: Body | None = None
    signalled: bool = False
    detached: bool = False
    tag: Hashable = None
    stream: Hashable = None
    waits: Sequence["Operation"] = ()
    wait_clause: Any = None  # as written; a tag that has finished is not in `waits`
    status: Status | None = None
    pool: Callable[["Device"], Temporaries] | None = None
    workspace: int = 0  # bytes for the body's own use, after the operands in the block
    companions: Sequence["Operation"] = ()  # on other devices; its body submits them
    foreign: Fences = ()  # the caller's own work on memory that it shares with this operation

    # From admission:
    plan: TransferPlan = NO_PLAN
    accesses: Sequence[Access] = ()
    after: Sequence[Sequence[Step]] = NONE_FOR_EACH_PHASE  # the steps that each follows
    predecessors: Sequence["Operation"] = ()
    room: Sequence["Operation"] = ()  # predecessors whose memory it needs
    makers: Sequence[tuple[Entry, "Operation"]] = ()  # of entries that it uses, not yet succeeded
    made: Sequence[Entry] = ()
    freed: Sequence[Entry] = ()
    counts_before: dict[Entry, int] = field(init=False)
    releasing: int = 0  # bytes to take off the charge when it retires
    indexed: bool = False  # whether its accesses are in the hazard maps
    deferred: bool = False  # a worker is to submit it
    taken: bool = False  # and one has begun to
    held: bool = False  # by checking mode: only a wait or a poll of the program's own may retire it
    label: Hashable = None  # of its queue
    context: Context | None = None  # the caller's, for a body that another thread may run

    # From submission:
    block: Block | None = None
    base: int = 0
    bound: Bound = _NOTHING_BOUND
    fetches: Sequence[Copy] = ()  # the body's results
    kept: Sequence[Entry] = ()  # and those of them that stay on the device
    borrowed: Sequence["Borrowed"] = ()  # present arrays that the body met by itself
    late_checks: Sequence[Callable[[], None]] = ()  # for errors that its kernels have found
    unchecked: Sequence["Operation"] = ()  # those it depends on, whose late checks may yet fail
    started: Fences = ()  # of work queued before a failure
    fences: Sequence[Fences] = NONE_FOR_EACH_PHASE
    submitted: bool = False
    slow: bool = False  # a caller has given up waiting for it to make room in the queue
    sent: int = 0
    received: int = 0

    # At the end:
    interrupted: bool = False  # by Ctrl-C or the like, on the thread that was submitting it
    undoing: "Operation | None" = None  # takes back its changes, after a synchronous failure
    concluded: bool = False  # its result has been built, and the observers told
    claimed: bool = False  # someone is retiring it
    retired: bool = False
    reported: bool = False  # `offload_wait` has raised its failure
    failure: Failure | None = None
    result: Any = None
    returned: Sequence[Array] = ()  # arrays in the result that a region has yet to copy out

    def temporaries(self) -> Temporaries:
        """Where the body's temporaries come from. The device must have started."""
        return self.device.temporaries if self.pool is None else self.pool(self.device)

    def fail(self, error: BaseException) -> None:
        """Records the first failure."""
        if self.failure is None:
            backend = self.device.backend
            self.failure = Failure(backend.diagnose(error) if backend else error, self.site)

    def doomed(self) -> bool:
        """Whether it, something that it waits for, or the maker of an entry has failed."""
        if (self.waits or self.makers) and self.failure is None:
            for earlier in self.waits:
                if earlier.failure is not None:
                    self.failure = earlier.failure
                    return True
            for entry, maker in self.makers:
                if maker.failure is not None:
                    self.failure = _failed_entry(entry, maker.failure, self.site)
                    return True
        return self.failure is not None

    def services(self) -> Services:
        """What the runtime does for its running body."""
        return self.device.services(self)

    def run_late_checks(self) -> None:
        """Takes on the errors that kernels have found, in the work that it depends on first.

        Its own kernels must have ended. The maker of an entry may still be running its body.
        """
        sources = [s for s in self.unchecked if all(fence.done() for fence in s.fences[BODY])]
        for source in (*sources, self):
            for part in (source, *source.companions):
                try:
                    for check in part.late_checks if source.failure is None else ():
                        check()
                except Exception as error:
                    source.fail(error)
            self.failure = self.failure or source.failure

    def would_wait_for_a_worker(self) -> bool:
        """Whether submitting it could mean waiting for another body, or for a copy."""
        backend, plan = self.device.backend, self.plan
        if backend is not None:
            if self.room and not backend.bodies_on_caller:
                return True
            if backend.copies_block and (self.body or plan.uploads or plan.downloads):
                return True
        return any(not e.submitted and (e.detached or not e.signalled) for e in self.predecessors)

    def enqueue(self, queue: Queue) -> None:
        """Puts every step on `queue`. Each step's fences imply those of the one before."""
        bound, ordered, fences = self.bound, self.predecessors, self.foreign
        if ordered:
            fences += self._fences_before(UPLOAD)
            self.unchecked = self._unchecked()
            if self.unchecked and not self.signalled:  # it would wait for these fences anyway
                wait_for(fences)
                self.run_late_checks()
        if bound.uploads:
            fences = queue.upload(fences, self._uploads)
        uploaded, may_fetch = fences, False
        if self.body is not None:
            if ordered:
                fences += self._fences_before(BODY)
            fences = self.body.enqueue(self, queue, fences)
            may_fetch = self.signalled and not self.device.memory.backend.bodies_on_caller
        computed = fences
        if ordered:
            fences += self._fences_before(DOWNLOAD)
        if bound.downloads or self.fetches or may_fetch:
            fences = queue.download(fences, self._downloads)
        self.fences = uploaded, computed, queue.finish(fences)

    def forward(self) -> None:
        """In place of `enqueue`, after a failure: those who follow it still follow the rest."""
        fences = self.started + self.foreign + self.fences[DOWNLOAD]
        for phase in (UPLOAD, BODY, DOWNLOAD):
            fences += self._fences_before(phase)
        self.fences = fences, fences, fences

    def release(self) -> None:
        """After retirement: keeps only the outcome, so that a `Signal` holds no memory."""
        if self.freed:
            for entry in self.freed:
                entry.owner = None
        if self.signalled or self.failure is not None:  # otherwise nothing keeps the operation
            if self.body is not None:
                self.plan = NO_PLAN
            self.block = self.pool = self.wait_clause = self.context = None
            self.late_checks = self.unchecked = self.borrowed = ()
            self.operands = self.fetches = self.waits = self.makers = self.accesses = ()
            self.companions = self.room = self.made = self.freed = self.kept = ()
            self.predecessors, self.after = (), NONE_FOR_EACH_PHASE
            self.fences, self.bound = NONE_FOR_EACH_PHASE, _NOTHING_BOUND
        self.body, self.arrays = None, ()

    def guard(self, work: Callable[[Any], None], argument: Any) -> None:
        """Runs user code as this operation's body, unless it is doomed."""
        if self.doomed():
            return
        running.inside = self.device.surroundings
        active.caller = self
        try:
            if self.context is None:
                work(argument)
            else:
                self.context.copy().run(work, argument)
            if active.state is not None:
                active.state.finish()
        except BaseException as error:
            if not isinstance(error, Exception):
                self.fail(error)
                raise
            self.fail(take_swallowed_refusal() or error)
        finally:
            state = active.state
            running.inside = active.caller = active.state = None
            if state is not None:
                state.close()
            if running.refusal is not None and (refusal := take_swallowed_refusal()):
                self.fail(refusal)

    def pin_escaped_views(self) -> None:
        """Once the results are out: keeps the memory under any view that the body has left where
        no walk finds it, as in a generator or in another library's object."""
        for index in self.bound.escaped():
            entry = self.plan.places[index].entry
            if (block := self.block if entry is None else entry.block) is not None:
                with self.device.memory.lock:
                    self.device.memory.arena.pin(block, self.bound.anchors[index])

    def _unchecked(self) -> list["Operation"]:
        direct = [*self.waits, *(maker for _, maker in self.makers)]
        sources = [*(earlier for source in direct for earlier in source.unchecked), *direct]
        return [
            source
            for source in dict.fromkeys(sources)
            if source.submitted and (source.late_checks or source.companions or source.failure)
        ]

    def _fences_before(self, phase: int) -> Fences:
        fences = dict.fromkeys(f for earlier, at in self.after[phase] for f in earlier.fences[at])
        return tuple(fence for fence in fences if not fence.done())

    def _uploads(self) -> Sequence[Copy]:
        if self.doomed():
            return ()
        self.sent += self.plan.sent
        return self.bound.uploads

    def _downloads(self) -> Sequence[Copy]:
        if self.doomed():
            return [copy for copy in self.bound.downloads if copy.memory == "attached"]
        self.received += self.plan.received
        if not self.fetches:
            return self.bound.downloads
        self.received += sum(copy.device.nbytes for copy in self.fetches)
        return [*self.bound.downloads, *self.fetches]


def _failed_entry(entry: Entry, cause: Failure, site: Site) -> Failure:
    cause = cause.cause or cause
    if isinstance(cause.error, DeviceFaultError):  # allocating it again would not help
        return cause
    error = OffloadError(
        f"the directive at {format_site(site)} uses {entry.name or 'an array'}, whose device copy "
        f"is not valid: the directive that allocated it, at {format_site(entry.site)}, failed with "
        f"{cause.error!r}. Free it, or allocate it again."
    )
    error.__cause__ = cause.error
    return Failure(error, site, cause)
