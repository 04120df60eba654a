"""Estimates, in nanoseconds, of the ways to run a loop on a machine with a GPU.

Each estimate is a term that the compiled code evaluates when it reaches the loop, so the choice
follows the sizes and needs no new build. The figures are rough. They only have to tell apart ways
that differ several times over.
"""

import functools
from collections.abc import Callable, Iterable

from offload.compiler import algebra, teams
from offload.compiler.algebra import real
from offload.compiler.fuse import has_parallel_loop, nest_of
from offload.compiler.ir import (
    BOOL,
    INDEX,
    Body,
    For,
    Forever,
    If,
    Labelled,
    LibraryCall,
    Statement,
    Store,
    Symbol,
    Term,
    size_of,
    subterms,
    tensors_in,
    varies,
)

PROCESSORS = algebra.variable("processors", INDEX)  # It counts the GPU's multiprocessors.
MAY_WAIT = algebra.variable("may_wait", BOOL)  # It says whether the host may wait for the GPU.
NEVER = real(1e300)
USUAL_TRIPS = 100
# A library call with fewer steps than these is better made inline.
SMALL_ON_GPU, SMALL_ON_HOST = 4e6, 2e4

_LAUNCH, _LIBRARY, _WAIT = 4000.0, 60000.0, 20000.0
_BLOCK_BARRIER, _GRID_BARRIER, _MEMORY = 60.0, 1500.0, 300.0
_BYTE_MOVED = 0.12
# The time for one unit of `weight` on the host, in one GPU thread, and in one multiprocessor.
_ON_HOST, _IN_THREAD, _IN_PROCESSOR = 0.15, 6.0, 0.04
_CHEAP = frozenset({"add", "subtract", "multiply", "negative", "select", "cast", "absolute"})
_CHEAP |= algebra.PREDICATES | {"maximum", "minimum", "larger", "smaller", "real", "imag", "wrap"}

Amount = Term | float


def weight(values: Iterable[Term]) -> int:
    """The work in evaluating some terms, where an addition is 1."""
    total = 0
    for each in subterms(values):
        if each.op == "load":
            total += 2
        elif each.args and not (each.dtype == INDEX and each.op in _CHEAP):
            cheap = each.op in _CHEAP or each.op.startswith(("logical", "bitwise", "complex"))
            total += 1 if cheap or "shift" in each.op else 4 if "divide" in each.op else 12
    return total


def _fold(op: str, *amounts: Amount) -> Term:
    return functools.reduce(lambda a, b: algebra.apply(op, a, b), map(real, amounts))


def plus(*amounts: Amount) -> Term:
    """A sum of estimates."""
    return _fold("add", *amounts) if amounts else real(0.0)


def times(*amounts: Amount) -> Term:
    """A product of estimates."""
    return _fold("multiply", *amounts)


def least(*amounts: Amount) -> Term:
    """The smallest of some estimates."""
    return _fold("smaller", *amounts)


def most(*amounts: Amount) -> Term:
    """The largest of some estimates."""
    return _fold("larger", *amounts)


def over(amount: Amount, divisor: Amount) -> Term:
    """A quotient of estimates."""
    return _fold("divide", amount, divisor)


class Estimator:
    """For one statement. The host does not know the `hidden` variables when it reaches that."""

    def __init__(
        self, statement: Statement, hidden: set[Term], unknown_trips: int = USUAL_TRIPS
    ) -> None:
        self._unknown_trips = unknown_trips  # It stands for a count that the host cannot tell.
        self._unknown: set[Symbol] = {*statement.writes, *hidden}
        self._middles: dict[Term, Term] = {}
        self._trips: dict[Term, Term] = {}
        self._note_loops(statement)

    def _note_loops(self, statement: Statement) -> None:
        """An inner loop is taken at the middle of the loops around it."""
        if isinstance(statement, For):
            count = self.typical(statement.count) or algebra.const(self._unknown_trips)
            self._trips[statement.variable] = most(count, 0.0)
            half = algebra.apply("right_shift", count, algebra.ONE)
            self._middles[statement.variable] = half
        for body in statement.bodies():
            for inner in body:
                self._note_loops(inner)

    def typical(self, value: Term) -> Term | None:
        """A term's usual value, if the host can tell."""
        value = algebra.substitution(self._middles)(value)
        return None if varies(value, self._unknown) else value

    def width(self, loop: For) -> Term:
        """The iterations of a parallel nest."""
        return times(*(self._trips[each.variable] for each in nest_of(loop)))

    def widest(self, body: Body) -> Term:
        """The most iterations in any loop that a team would divide."""
        return most(1.0, *map(self.width, teams.shared_loops(body)))

    def _repeated(self, statement: Statement, cost: Callable[[Body], Term]) -> Term:
        """What the bodies of a statement cost if they run in order."""
        inner = plus(*map(cost, statement.bodies()))
        if isinstance(statement, For):
            return times(self._trips[statement.variable], inner)
        if isinstance(statement, Forever):
            return times(self._unknown_trips, inner)
        return times(0.75, inner) if isinstance(statement, If) else inner

    def work(self, body: Body) -> Term:
        """The weight of everything that some statements do."""
        own = sum(weight(each.terms()) + 1 + isinstance(each, Store) for each in body)
        return plus(own, *(self._repeated(each, self.work) for each in body if each.bodies()))

    def on_host(self, statement: Statement, outside: frozenset[Symbol]) -> Term:
        """With the data moved to the host and back."""
        moved = tensors_in(statement.mentions & outside) + tensors_in(statement.writes & outside)
        sizes = [
            times(
                size_of(each.dtype), *(self.typical(n) or self._unknown_trips for n in each.shape)
            )
            for each in moved
        ]
        copies = plus(_WAIT * (1 + len(moved)), times(_BYTE_MOVED, plus(*sizes)))
        return plus(copies, times(_ON_HOST, self.work((statement,))))

    def _spread(self, loop: For, processors: Amount, largest_team: float) -> Term:
        """A parallel nest is bound by the processors' throughput, or by its slowest team."""
        body = nest_of(loop)[-1].body
        throughput = over(times(_IN_PROCESSOR, self.work((loop,))), processors)
        team = least(self.widest(body), largest_team)
        if teams.runs_down_columns(loop):  # With too few columns for threads, teams read scattered.
            is_narrow = algebra.apply("less", self.width(loop), times(processors, 256.0))
            throughput = times(throughput, algebra.select(is_narrow, real(6.0), real(1.0)))
        return most(throughput, self._in_team(body, team))

    def _in_team(self, body: Body, size: Term) -> Term:
        costs: list[Amount] = []
        for each in body:
            if teams.is_shared(each):
                costs += [over(times(_IN_THREAD, self.work((each,))), size), _MEMORY]
            else:
                costs.append(_IN_THREAD * weight(each.terms()))
                costs.append(self._repeated(each, lambda inner: self._in_team(inner, size)))
        return plus(*costs)

    def as_kernel(self, loop: For) -> Term:
        """A parallel nest as one launch."""
        return most(_LAUNCH, self._spread(loop, PROCESSORS, 512.0))

    def in_blocks(self, body: Body, blocks: Amount) -> Term:
        """Statements that one kernel runs in order, with barriers between them."""
        barrier = _BLOCK_BARRIER if isinstance(blocks, float) else _GRID_BARRIER
        costs: list[Amount] = []
        for each in body:
            if isinstance(each, For) and teams.is_shared(each):
                waits = _MEMORY + barrier * (1 + len(each.reductions))
                costs += [self._spread(each, blocks, 32.0), waits]
            else:
                costs.append(2 * _IN_THREAD * weight(each.terms()))
                costs.append(2 * barrier if isinstance(each, Store) else 0.0)
                costs.append(self._repeated(each, lambda inner: self.in_blocks(inner, blocks)))
        return plus(*costs)

    def blocks_for(self, body: Body) -> Term:
        """The blocks that give each iteration of the widest loop a thread, or a warp."""
        wanted: list[Amount] = [2.0]
        for loop in teams.shared_loops(body):
            team = least(self.widest(nest_of(loop)[-1].body), 32.0)
            wanted.append(plus(over(times(self.width(loop), team), 1024.0), 1.0))
        return least(most(*wanted), PROCESSORS)

    def stepwise(self, statement: Statement) -> Term:
        """With the host running the loop, and launching what is inside it."""
        if isinstance(statement, For) and statement.parallel:
            return times(self.width(statement), self._launched(nest_of(statement)[-1].body))
        return self._repeated(statement, self._launched)

    def _launched(self, body: Body) -> Term:
        costs: list[Amount] = []
        for each in body:
            if isinstance(each, LibraryCall):
                work = self.typical(each.work) or real(0.0)
                called = plus(_LIBRARY, times(work, 1e-4))
                costs.append(least(called, self._launched(each.body)) if each.body else called)
            elif isinstance(each, For) and each.parallel:
                costs.append(self.as_kernel(each))
            elif isinstance(each, For | Forever):
                whole = plus(_LAUNCH, self.in_blocks((each,), 1.0))
                costs.append(least(whole, self.stepwise(each)))
            elif isinstance(each, If) and each.exits and self.typical(each.condition) is None:
                costs += [_WAIT, self.stepwise(each)]
            elif has_parallel_loop((each,)):
                costs.append(self.stepwise(each))
            elif Store in each.kinds:
                costs.append(_LAUNCH)
        return plus(*costs)


def work_of(body: Body, unknown_trips: int = USUAL_TRIPS) -> Term:
    """The weight of a whole procedure's statements, in terms of its inputs."""
    return Estimator(Labelled(body, 0), set(), unknown_trips).work(body)
