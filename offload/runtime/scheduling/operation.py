"""An operation: a directive's frozen request, and the record of what has become of it.

The record is changed only by the methods here. Its state moves only forward:

    NEW -> ADMITTED -+------------------------+-> SUBMITTED -> CONCLUDED -> RETIRED
                     +-> DEFERRED -> TAKEN ---+                    ^           ^
                     +-> FINISHING --------------- it failed ------+           |
                             +-------------------- it succeeded ---------------+

A synchronous operation records no fences, so nobody can queue work behind it. It therefore counts
as submitted only once it has retired or failed. A directive that ran on the host, and the work that
a forked child inherits, go straight to RETIRED.

Ctrl-C
------
Python raises `KeyboardInterrupt` on entering a Python function, on leaving a C function, and at the
end of a loop. An operation that was admitted and never submitted would hang all that follow it, so
an interrupt must not end the issue of one halfway. Masking the signal would make a long body or a
wait deaf to Ctrl-C, and swapping the handler costs more than a directive does. So we let the
exception come, and keep three rules:

1. Changes that belong together are made with no call between them.
2. Every transition, and every step of the scheduler, may be repeated.
3. Whoever issues an operation catches `BaseException`, reads the state to see how far it got, and
   calls `Scheduler.rescue` to carry it forward. The operation fails and is marked `interrupted`. It
   stays in flight until the work that it queued has ended, but its caller does not wait for that.
"""

from collections.abc import Callable, Hashable, Sequence
from contextvars import Context
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple, Protocol

from offload.backends.protocol import Copy, Fences, Queue
from offload.errors import DeviceFaultError, OffloadError
from offload.layout import Array, round_up
from offload.runtime.failure import Failure
from offload.runtime.mapping.device import Device
from offload.runtime.mapping.operands import Operand
from offload.runtime.mapping.present_table import Entry
from offload.runtime.mapping.transfer_plan import BODY, Access, Bound, TransferPlan
from offload.runtime.memory.arena import Block
from offload.runtime.memory.device_memory import advise_for_pieces
from offload.runtime.memory.temporaries import Temporaries
from offload.runtime.sites import Site, format_site
from offload.runtime.status import Status


class State(IntEnum):
    """How far an operation has come."""

    NEW = 0
    ADMITTED = 1  # It has its place in the table and in the order.
    DEFERRED = 2  # A worker is to submit it.
    TAKEN = 3  # A worker has begun to submit it.
    FINISHING = 4  # It is synchronous, its work has ended, and its caller is building the result.
    SUBMITTED = 5  # Its fences exist, so later operations can be queued behind it.
    CONCLUDED = 6  # Its result has been built or has failed, and the observers have been told.
    RETIRED = 7  # Its memory has been returned, and its outcome is final.


NEW, ADMITTED, DEFERRED, TAKEN, FINISHING, SUBMITTED, CONCLUDED, RETIRED = State


class Body(Protocol):
    """What an operation does between its uploads and its downloads."""

    def enqueue(self, operation: "Operation", queue: Queue, after: Fences) -> Fences:
        """Queues the work."""

    def finish(self) -> Any:
        """Gives the result. It is called only on success, once every download has arrived."""


class Request(NamedTuple):
    """What a directive asks for."""

    device: Device
    operands: tuple[Operand, ...]
    arrays: Sequence[object]  # There is one for each operand, and then any others to keep alive.
    site: Site
    body: Body | None = None
    signalled: bool = False
    tag: Hashable = None
    stream: Hashable = None
    status: Status | None = None
    waits: Sequence["Operation"] = ()
    wait_clause: Any = None  # As it was written, since `waits` leaves out the finished tags.
    detached: bool = False
    pool: Callable[[Device], Temporaries] | None = None
    workspace: int = 0  # The bytes for the body's own use, after the operands in the block.
    companions: Sequence["Operation"] = ()  # The body submits these, on other devices.
    shares: Sequence[tuple[int, bool]] = ()  # Python state, each with whether the body changes it.


# This makes a request from a tuple of all its fields, several times faster than the constructor.
new_request: Callable[[tuple[Any, ...]], Request] = partial(tuple.__new__, Request)
_NOTHING_ELSE = tuple(Request._field_defaults.values())[4:]  # The defaults of `status` and on.

Step = tuple["Operation", int]  # An operation's UPLOAD, BODY or DOWNLOAD.


class Order(NamedTuple):
    """What an operation has to follow. It is kept only until the operation is submitted."""

    after: Sequence[Sequence[Step]] = ((), (), ())  # The steps that each of its phases follows.
    predecessors: Sequence["Operation"] = ()  # The operations of all those steps.
    room: Sequence["Operation"] = ()  # The predecessors whose memory it needs.


class Recount(NamedTuple):
    """What an operation's admission did to the table."""

    made: Sequence[Entry] = ()
    freed: Sequence[Entry] = ()
    counts_before: dict[Entry, int] | None = None


class Borrowed(NamedTuple):
    """An entry that a body has claimed through a host array, which this keeps alive."""

    array: Array
    entry: Entry
    access: Access


_NO_PLAN, _NO_ORDER, _NO_RECOUNT = TransferPlan(), Order(), Recount()
_NOTHING_BOUND = Bound(0, [], (), ())
_NO_FENCES: Sequence[Fences] = (), (), ()


class Operation:
    """Read its attributes freely, and change them only through its methods."""

    __slots__ = (
        "__weakref__",
        "base",
        "block",
        "borrowed",
        "bound",
        "context",
        "device",
        "fails_with",
        "failure",
        "fences",
        "fetches",
        "interrupted",
        "kept",
        "label",
        "late_checks",
        "makers",
        "on_worker",
        "order",
        "outlasts",
        "plan",
        "received",
        "recount",
        "reported",
        "request",
        "result",
        "returned",
        "sent",
        "site",
        "state",
        "unchecked",
        "undoing",
    )

    def __init__(self, request: Request) -> None:
        self.request = request
        self.device = request.device
        self.site = request.site
        self.state = NEW

        # These are set at admission.
        self.plan = _NO_PLAN
        self.order = _NO_ORDER
        self.recount = _NO_RECOUNT
        self.makers: Sequence[tuple[Entry, Operation]] = ()  # They have yet to succeed.
        self.fails_with = request.waits

        # These are set on the way to submission.
        self.label: Hashable = None  # It names the operation's queue.
        self.on_worker = request.detached  # Whether it may hold the thread that submits it.
        self.context: Context | None = None  # The caller's, for a body on another thread.
        self.block: Block | None = None  # It holds the temporary operands and the workspace.
        self.base = 0
        self.bound = _NOTHING_BOUND
        self.outlasts: Fences = ()  # Other work on its memory, which it has to follow.
        self.fences = _NO_FENCES  # One set for the end of each phase.

        # These are added while the body runs.
        self.fetches: Sequence[Copy] = ()  # The downloads of the body's results.
        self.kept: Sequence[Entry] = ()  # The results that stay on the device.
        self.returned: Sequence[
            Array
        ] = ()  # Arrays in the result that a region has not copied out.
        self.borrowed: Sequence[Borrowed] = ()
        self.late_checks: Sequence[Callable[[], None]] = ()  # They raise what kernels have found.
        self.unchecked: Sequence[Operation] = ()  # Earlier work whose late checks may yet fail.

        # These make up the outcome.
        self.sent = 0
        self.received = 0
        self.result: Any = None
        self.failure: Failure | None = None
        self.interrupted = False  # Whether Ctrl-C or the like struck the thread that issued it.
        self.undoing: Operation | None = None  # It takes back a failed synchronous one's counts.
        self.reported = False  # Whether a wait for its tag has raised its failure.

    @property
    def submitted(self) -> bool:
        """Whether later operations can be queued behind it."""
        return self.state >= SUBMITTED

    @property
    def retired(self) -> bool:
        """Whether its outcome is final."""
        return self.state is RETIRED

    # The transitions.

    def admit(self, plan: TransferPlan, makers: Sequence[tuple[Entry, "Operation"]]) -> None:
        """NEW to ADMITTED, under the lock."""
        self.plan, self.makers, self.state = plan, makers, ADMITTED

    def defer(self) -> bool:
        """To DEFERRED, under the lock. Gives False if a worker has taken it already."""
        if self.state < DEFERRED:
            self.state = DEFERRED
        return self.state is DEFERRED

    def take(self) -> bool:
        """DEFERRED to TAKEN, under the lock. It gives True to only one worker."""
        if self.state is not DEFERRED:
            return False
        self.state = TAKEN
        return True

    def mark_submitted(self) -> None:
        """To SUBMITTED, under the lock, or to CONCLUDED if building its result has failed."""
        if self.state < SUBMITTED:
            self.state = CONCLUDED if self.state is FINISHING else SUBMITTED
        self.order = _NO_ORDER

    def conclude(self) -> None:
        """Builds the result, which can run user code. It is done once, even if it is cut short."""
        self.state = CONCLUDED if self.state >= SUBMITTED else FINISHING
        try:
            if self.late_checks or self.unchecked or self.request.companions:
                self.run_late_checks()
            if not self.doomed() and self.request.body is not None:
                self.result = self.request.body.finish()
        except BaseException as error:
            self.fail(error)
            if not isinstance(error, Exception):
                raise

    def retire(self) -> None:
        """To RETIRED, under the lock."""
        self.state = RETIRED

    def release(self) -> None:
        """After retirement and outside the lock: drops all but the outcome, and so its arrays."""
        for entry in self.recount.freed:
            entry.set_owner(None)
        request = self.request
        kept = self.device, (), (), self.site, None, request.signalled, request.tag, request.stream
        self.request = new_request(kept + _NOTHING_ELSE)
        if request.signalled or self.failure is not None:  # Nothing else keeps an operation alive.
            if request.body is not None:
                self.plan = _NO_PLAN
            self.order, self.recount, self.block, self.context = _NO_ORDER, _NO_RECOUNT, None, None
            self.makers = self.fails_with = self.outlasts = self.fetches = self.kept = ()
            self.late_checks = self.unchecked = self.borrowed = ()
            self.fences, self.bound = _NO_FENCES, _NOTHING_BOUND

    # Failures.

    def fail(self, error: BaseException) -> None:
        """Records an exception, unless it has failed already."""
        if self.failure is None:
            if any(rule.split for rule, _, _ in self.request.operands):
                advise_for_pieces(error)
            backend = self.device.backend
            self.failure = Failure(backend.diagnose(error) if backend else error, self.site)

    def cut_short(self, error: BaseException) -> None:
        """Records an exception that has stopped its submission."""
        self.fail(error)
        self.interrupted = self.state is not TAKEN and not isinstance(error, Exception)

    def inherit(self, failure: Failure | None) -> None:
        """Takes on another operation's failure, unless it has one of its own."""
        self.failure = self.failure or failure

    def share_fate(self, companion: "Operation") -> None:
        """Makes a failure of either doom both, and runs both bodies in the same context."""
        companion.fails_with = [*companion.fails_with, self]
        self.fails_with = [*self.fails_with, companion]
        companion.context = self.context

    def override_failure(self, failure: Failure | None) -> None:
        """Replaces its failure, so that a call on several devices has only one."""
        self.failure = failure

    def doomed(self) -> bool:
        """Whether it, something that it waits for, or the maker of an entry has failed."""
        if (self.fails_with or self.makers) and self.failure is None:
            for earlier in self.fails_with:
                if earlier.failure is not None:
                    self.failure = earlier.failure
                    return True
            for entry, maker in self.makers:
                if maker.failure is not None:
                    self.failure = _failed_entry(entry, maker.failure, self.site)
                    return True
        return self.failure is not None

    def run_late_checks(self) -> None:
        """Takes on the errors that kernels have found, in the work that it depends on first.

        Its own kernels must have ended. The maker of an entry may still be running its body.
        """
        sources = [s for s in self.unchecked if all(fence.done() for fence in s.fences[BODY])]
        for source in (*sources, self):
            for part in (source, *source.request.companions):
                try:
                    for check in part.late_checks if source.failure is None else ():
                        check()
                except Exception as error:
                    source.fail(error)
            self.inherit(source.failure)

    def undo_by(self, undoing: "Operation") -> None:
        """Notes the operation that takes back its changes of count."""
        self.undoing = undoing

    def mark_reported(self) -> None:
        """Keeps a later wait for its tag from raising its failure again."""
        self.reported = True

    # What the scheduler notes on the way.

    def note_order(self, order: Order) -> None:
        """Notes what it has to follow."""
        self.order = order

    def note_recount(self, recount: Recount) -> None:
        """Notes what it has done to the table."""
        self.recount = recount

    def route(self, label: Hashable, on_worker: bool, context: Context | None) -> None:
        """Notes where a signalled operation will run."""
        self.label, self.on_worker, self.context = label, on_worker, context

    def place(self, block: Block) -> None:
        """Gives it the block for its temporary operands and its workspace."""
        self.block, self.base = block, round_up(block.address, self.plan.block_align)

    def bind(self, bound: Bound) -> None:
        """Gives it the device addresses of its plan."""
        self.bound = bound

    def outlast(self, fences: Fences) -> None:
        """Keeps it in flight until this other work on its memory has ended, even if it fails."""
        self.outlasts += fences

    def note_unchecked(self, sources: Sequence["Operation"]) -> None:
        """Notes the earlier operations whose late checks decide its own fate."""
        self.unchecked = sources

    def note_fences(self, uploaded: Fences, computed: Fences, finished: Fences) -> None:
        """Notes the fences at the end of each phase."""
        self.fences = uploaded, computed, finished

    def count_copies(self, sent: int, received: int) -> None:
        """Adds to the bytes that it has moved."""
        self.sent += sent
        self.received += received

    # What its body notes.

    def temporaries(self) -> Temporaries:
        """Where the body's temporaries come from. The device must have started."""
        pool = self.request.pool
        return self.device.temporaries if pool is None else pool(self.device)

    def fetch(self, copies: Sequence[Copy]) -> None:
        """Adds the downloads of the body's results."""
        self.fetches = copies

    def keep(self, entry: Entry) -> None:
        """Finds memory for a result that stays. It enters the table when the operation retires."""
        memory = self.device.memory
        on_queue = self.request.signalled and not memory.backend.bodies_on_caller
        held = self.plan.temporary_bytes if on_queue else None
        block = memory.take_for_result(entry.nbytes, held)
        with memory.lock:
            entry.place(block)
            memory.charge_entry(entry.nbytes)
            self.kept = [*self.kept, entry]

    def note_returned(self, array: Array) -> None:
        """Notes that the result has an array whose host copy a region has left out of date."""
        self.returned = [*self.returned, array]

    def take_returned(self) -> Sequence[Array]:
        """Gives the arrays from `note_returned`, once."""
        arrays, self.returned = self.returned, ()
        return arrays

    def note_borrowed(self, borrowed: Borrowed) -> None:
        """Notes a present array that the body has met by itself."""
        self.borrowed = [*self.borrowed, borrowed]

    def check_later(self, check: Callable[[], None]) -> None:
        """Calls `check` once the body's kernels have ended. What it raises fails the operation."""
        self.late_checks = [*self.late_checks, check]

    def note_result(self, result: Any) -> None:
        """Notes the result of a body that has run on the host."""
        self.result = result


def _failed_entry(entry: Entry, cause: Failure, site: Site) -> Failure:
    cause = cause.cause or cause
    if isinstance(cause.error, DeviceFaultError):  # Allocating the entry again would not help.
        return cause
    error = OffloadError(
        f"the directive at {format_site(site)} uses {entry.name or 'an array'}, whose device copy "
        f"is not valid: the directive that allocated it, at {format_site(entry.site)}, failed with "
        f"{cause.error!r}. Free it, or allocate it again."
    )
    error.__cause__ = cause.error
    return Failure(error, site, cause)
