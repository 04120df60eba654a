"""Decides what runs where: in kernels, in functions on the host, or in the driver.

The driver is the host code that holds the rest together. It keeps the control flow that surrounds
kernels, and the scalars that do not depend on any array. Other scalars stay in a small piece of
device memory, the frame, and the driver fetches that only when it must branch on one of them.
"""

import itertools
from dataclasses import dataclass, replace

from offload.compiler import algebra, costs, teams
from offload.compiler.costs import MAY_WAIT, NEVER, Estimator
from offload.compiler.fuse import has_parallel_loop, nest_of
from offload.compiler.ir import (
    INDEX,
    Alias,
    Allocate,
    Assign,
    Body,
    Compound,
    For,
    Forever,
    If,
    Labelled,
    Leave,
    LibraryCall,
    NotCompilable,
    Overlaps,
    Procedure,
    Require,
    Statement,
    Store,
    Symbol,
    Tensor,
    Term,
    mentions_of,
    reads_of,
    variables_in,
    walk,
    writes_of,
)

_SCALAR = frozenset({Assign, Store, Require, If, Labelled, Leave})
_LOOPS = frozenset({For, Forever})
_STEPS_BETWEEN_PAUSES = 1 << 16


@dataclass(frozen=True, eq=False)
class Launch(Compound):
    """A kernel. Its `form` is one of three.

    In a "single" kernel one thread runs the body. In an "ordered" one the whole grid runs it as a
    team. In a "parallel" one the grid divides the loop at `position`: every thread runs what comes
    before that, and one thread runs what follows.
    """

    form: str
    shared: frozenset[Symbol]  # Other code mentions these too.
    position: int = 0
    # This has the iterations and their inner width, or else the blocks and their width.
    geometry: tuple[Term, ...] = ()
    temporaries: tuple[tuple[Tensor, Term], ...] = ()


@dataclass(frozen=True, eq=False)
class HostLoop(Compound):
    """Statements that become a function on the host, with their variables in registers."""

    shared: frozenset[Symbol]


@dataclass(frozen=True, eq=False)
class Moved(Compound):
    """Statements that run on the host, on copies of the device's tensors."""

    shared: frozenset[Symbol]


@dataclass(frozen=True, eq=False)
class Cheapest(Statement):
    """Runs the one of several equivalent bodies that has the lowest estimate."""

    options: tuple[Body, ...]
    estimates: tuple[Term, ...]

    def terms(self) -> tuple[Term, ...]:
        return self.estimates

    def bodies(self) -> tuple[Body, ...]:
        return self.options

    def with_bodies(self, *bodies: Body) -> Statement:
        return replace(self, options=bodies)


@dataclass(frozen=True, eq=False)
class Fetch(Statement):
    """Brings the frame to the host, and with it a kernel's values for some host variables."""

    variables: tuple[Term, ...] = ()


@dataclass(frozen=True, eq=False)
class Schedule:
    """A procedure as the driver runs it."""

    procedure: Procedure
    body: Body
    on_device: frozenset[Term]  # These are the variables that live in the frame.


def schedule(procedure: Procedure, for_gpu: bool) -> Schedule:
    """Lays a procedure out for a GPU, or for the host alone."""
    outside = procedure.given.union(procedure.outputs)
    placer = _Placer(procedure.overlaps)
    if not for_gpu:
        body = placer.for_host(procedure.body, outside, calls_libraries=True)
        return Schedule(procedure, body, frozenset())
    placer.find_device_variables(procedure.body)
    body = placer.for_gpu(procedure.body, outside)
    return Schedule(procedure, body, frozenset(placer.on_device))


def _surroundings(body: Body, outside: frozenset[Symbol]) -> list[frozenset[Symbol]]:
    """For each statement, what the code around it mentions."""
    return [outside | mentions_of((*body[:at], *body[at + 1 :])) for at in range(len(body))]


def _inside(statement: Statement, outside: frozenset[Symbol]) -> list[frozenset[Symbol]]:
    """For each body of a statement, what the code around that body mentions."""
    own = outside.union(statement.own_reads(), statement.own_writes())
    own = own.union(*(each.variables for each in statement.terms()))
    bodies = statement.bodies()
    return [own | mentions_of(s for b in bodies if b is not body for s in b) for body in bodies]


def _is_loop(statement: Statement) -> bool:
    """A loop that can be broken out of counts with the label that it jumps to."""
    if not isinstance(statement, Labelled):
        return type(statement) in _LOOPS
    first, rest = statement.body[0], statement.body[1:]
    is_left = type(first) in _LOOPS and statement.label in first.exits
    return is_left and all(each.kinds <= _SCALAR for each in rest)


class _Placer:
    def __init__(self, overlaps: Overlaps) -> None:
        self._overlaps = overlaps
        self.on_device: set[Term] = set()
        self._numbers = itertools.count(1)

    def _enclosed(self, statement: Statement) -> tuple[Body, Body]:
        """The statement with no jump out of it, and the statements that then make those jumps."""
        if not statement.exits:
            return (statement,), ()
        number = next(self._numbers)
        code, labels = algebra.variable(f"exit{number}", INDEX), sorted(statement.exits)

        def redirect(body: Body) -> Body:
            done: list[Statement] = []
            for each in body:
                if isinstance(each, Leave) and each.label in labels:
                    done += [Assign(code, algebra.const(labels.index(each.label))), Leave(-number)]
                else:
                    done.append(each.with_bodies(*map(redirect, each.bodies())))
            return tuple(done)

        jumps = (If(algebra.compare("equal", code, n), (Leave(to),)) for n, to in enumerate(labels))
        inner = Assign(code, algebra.const(-1)), Labelled(redirect((statement,)), -number)
        return inner, tuple(jumps)

    def for_host(
        self, body: Body, outside: frozenset[Symbol], calls_libraries: bool, nested: bool = False
    ) -> Body:
        """An outermost loop stays in the driver, which can pause to let Python see a signal."""
        done: list[Statement] = []
        for statement, around in zip(body, _surroundings(body, outside), strict=True):
            is_loop = type(statement) in _LOOPS
            is_plain = statement.kinds <= _SCALAR | _LOOPS
            has_loops = any(_LOOPS & each.kinds for inner in statement.bodies() for each in inner)
            if isinstance(statement, Forever) and not nested and not has_loops:
                step = algebra.variable(f"step{next(self._numbers)}", INDEX)
                batch = For(statement.body, step, algebra.const(_STEPS_BETWEEN_PAUSES))
                statement, has_loops = statement.with_bodies((batch,)), True
            if is_loop and is_plain and (nested or not has_loops):
                inner, jumps = self._enclosed(statement)
                done += [HostLoop(inner, around | reads_of(jumps), line=statement.line), *jumps]
                continue
            bodies = [
                self.for_host(inner, others, calls_libraries, nested or is_loop)
                for inner, others in zip(
                    statement.bodies(), _inside(statement, around), strict=True
                )
            ]
            if not isinstance(statement, LibraryCall):
                done.append(statement.with_bodies(*bodies))
            elif calls_libraries:
                done.append(_call_or_inline(statement, bodies[0], costs.SMALL_ON_HOST))
            else:
                done += bodies[0]
        return tuple(done)

    def find_device_variables(self, body: Body) -> None:
        """Finds the variables that kernels compute."""
        known = -1
        while known != len(self.on_device):
            known = len(self.on_device)
            for each in walk(body):
                if isinstance(each, For):
                    self.on_device.update(variable for variable, _ in each.reductions)
                whole = _is_scalar(each) or (_is_loop(each) and not has_parallel_loop((each,)))
                if whole and self._needs_device(each):
                    assigned = (s.target for s in walk([each]) if isinstance(s, Assign))
                    self.on_device.update(assigned)

    def _needs_device(self, statement: Statement) -> bool:
        if any(isinstance(each, Tensor) for each in statement.mentions):
            return True
        return not self.on_device.isdisjoint(statement.mentions) or has_parallel_loop((statement,))

    def for_gpu(self, body: Body, outside: frozenset[Symbol]) -> Body:
        """Scalar work on the device joins the kernel before or after it, where it can."""
        done: list[Statement] = []
        scalars: list[Statement] = []
        body = tuple(self._with_plain_conditions(body))

        def around(part: Body) -> frozenset[Symbol]:
            return outside | mentions_of(each for each in body if each not in part)

        def flush() -> None:
            last = done[-1] if done else None
            if scalars and isinstance(last, Launch) and _has_last_thread(last):
                whole = (*last.body, *scalars)
                done[-1] = replace(last, body=whole, shared=around(whole))
            elif scalars:
                part = tuple(scalars)
                done.append(Launch(part, "single", around(part), line=part[0].line))
            scalars.clear()

        for statement in body:
            if _is_scalar(statement) and self._needs_device(statement):
                scalars.append(statement)
            elif isinstance(statement, Assign | Require | Allocate | Alias):
                waits = not self.on_device.isdisjoint(statement.reads)
                if waits or not statement.writes.isdisjoint(mentions_of(scalars)):
                    flush()
                done += [Fetch(), statement] if waits else [statement]
            elif _is_flat(statement):
                before = _prologue(scalars, self._overlaps.widen(statement.writes))
                del scalars[len(scalars) - len(before) :]
                flush()
                whole = (*before, statement)
                done.append(self._parallel(whole, around(whole), ()))
            else:
                flush()
                done += self._compound(statement, around((statement,)))
        flush()
        return tuple(done)

    def _with_plain_conditions(self, body: Body) -> list[Statement]:
        """The driver cannot load an element, so a kernel puts it in a variable first."""
        done: list[Statement] = []
        for statement in body:
            is_branch = isinstance(statement, If) and not _is_scalar(statement)
            for condition in statement.terms() if is_branch else ():
                if condition.tensors:
                    held = algebra.variable(f"held{next(self._numbers)}", condition.dtype)
                    self.on_device.add(held)
                    done.append(Assign(held, condition, line=statement.line))
                    statement = statement.with_terms({condition: held}.__getitem__)
            done.append(statement)
        return done

    def _compound(self, statement: Statement, outside: frozenset[Symbol]) -> Body:
        if not self._needs_device(statement):
            return self.for_host((statement,), outside, calls_libraries=False)
        if not _is_loop(statement):
            return self._stepwise(statement, outside)
        estimator = Estimator(statement, self.on_device)
        options: list[tuple[Body, Term]] = []
        inner, jumps = self._enclosed(statement)
        shared = outside | reads_of(jumps)
        is_parallel = isinstance(statement, For) and statement.parallel
        temporaries = teams.temporaries_of(inner, self.on_device)
        if temporaries is not None and teams.fits_in_kernel(inner, outside):
            if isinstance(statement, For) and is_parallel:
                launch = self._parallel(inner, shared, temporaries)
                options.append(((launch,), estimator.as_kernel(statement)))
            else:
                launch, estimate = _ordered(statement, inner, shared, temporaries, estimator)
                fetched = tuple(variables_in((writes_of(inner) & shared) - self.on_device))
                if fetched:
                    estimate = algebra.select(MAY_WAIT, estimate, NEVER)
                options.append(((launch, *[Fetch(fetched)] * bool(fetched), *jumps), estimate))
        rest = nest_of(statement)[-1].body if isinstance(statement, For) and is_parallel else inner
        if not options or has_parallel_loop(rest) or LibraryCall in statement.kinds:
            options.append((self._stepwise(statement, outside), estimator.stepwise(statement)))
        if _may_suit_host(statement):
            moved = Moved(self.for_host(inner, shared, False), shared, line=statement.line)
            estimate = algebra.select(MAY_WAIT, estimator.on_host(statement, outside), NEVER)
            options.append(((moved, *jumps), estimate))
        if len(options) == 1:
            return options[0][0]
        bodies, estimates = zip(*options, strict=True)
        return (Cheapest(bodies, estimates, line=statement.line),)

    def _stepwise(self, statement: Statement, outside: frozenset[Symbol]) -> Body:
        """The driver runs the statement itself, and launches what is inside it."""
        if any(each.tensors for each in statement.terms()):
            raise NotCompilable("the host would have to read an element")
        inside = _inside(statement, outside)
        first = statement.bodies()[0][0] if any(statement.bodies()[:1]) else statement
        in_nest = isinstance(statement, For) and statement.parallel and nest_of(statement)[1:]
        if in_nest or (isinstance(statement, Labelled) and _is_loop(statement)):
            rest = statement.bodies()[0][1:]
            loop = self._stepwise(first, inside[0] | mentions_of(rest))
            bodies = [(*loop, *self.for_gpu(rest, inside[0] | first.mentions))]
        else:
            bodies = list(map(self.for_gpu, statement.bodies(), inside))
        waits = any(not self.on_device.isdisjoint(each.variables) for each in statement.terms())
        if isinstance(statement, LibraryCall):
            made = _call_or_inline(statement, bodies[0], costs.SMALL_ON_GPU)
        else:
            made = statement.with_bodies(*bodies)
        return (Fetch(), made) if waits else (made,)

    def _parallel(
        self, body: Body, shared: frozenset[Symbol], temporaries: tuple[tuple[Tensor, Term], ...]
    ) -> Launch:
        loop = body[-1]
        assert isinstance(loop, For)
        estimator, nest = Estimator(loop, self.on_device), nest_of(loop)
        is_known = all(estimator.typical(each.count) for each in nest)
        width = estimator.width(loop) if is_known else costs.times(costs.PROCESSORS, 1024.0)
        geometry = width, estimator.widest(nest[-1].body)
        return Launch(
            body, "parallel", shared, len(body) - 1, geometry, temporaries, line=loop.line
        )


def _ordered(
    statement: Statement,
    body: Body,
    shared: frozenset[Symbol],
    temporaries: tuple[tuple[Tensor, Term], ...],
    estimator: Estimator,
) -> tuple[Launch, Term]:
    """A kernel that runs a whole loop in order, in one block or in many, with its estimate."""
    blocks, estimate = algebra.real(1.0), estimator.in_blocks((statement,), 1.0)
    if loops := teams.shared_loops(body):
        many = estimator.blocks_for(body)
        spread = estimator.in_blocks((statement,), many)
        blocks = algebra.select(algebra.apply("less", spread, estimate), many, blocks)
        estimate = costs.least(estimate, spread)
    widths = (costs.times(estimator.width(x), estimator.widest(nest_of(x)[-1].body)) for x in loops)
    geometry = blocks, costs.most(1.0, *widths)
    return Launch(body, "ordered", shared, 0, geometry, temporaries, line=statement.line), estimate


def _call_or_inline(call: LibraryCall, inline: Body, small: float) -> Statement:
    bare = call.with_bodies(())
    if not inline:
        return bare
    return If(algebra.apply("less", call.work, algebra.real(small)), inline, (bare,))


def _is_scalar(statement: Statement) -> bool:
    return statement.kinds <= _SCALAR and not statement.exits


def _is_flat(statement: Statement) -> bool:
    """Whether a statement is a parallel nest with no further loop, which is always one kernel."""
    if not isinstance(statement, For) or not statement.parallel:
        return False
    return all(each.kinds <= _SCALAR for each in nest_of(statement)[-1].body)


def _may_suit_host(statement: Statement) -> bool:
    """Whether some loop in a statement must run in order, and nothing in it needs the device."""
    inside = list(walk([statement]))
    if any(isinstance(each, LibraryCall) and not each.body for each in inside):
        return False
    return any(type(each) in _LOOPS and not getattr(each, "parallel", False) for each in inside)


def _has_last_thread(launch: Launch) -> bool:
    """Whether one thread of a kernel outlasts the others, as it does to finish a reduction."""
    loop = launch.body[launch.position]
    return launch.form == "parallel" and isinstance(loop, For) and bool(loop.reductions)


def _prologue(scalars: list[Statement], written: set[Symbol]) -> list[Statement]:
    """The last of some statements, as far as every thread of a loop's kernel can repeat them."""
    start = len(scalars)
    while start:
        statement = scalars[start - 1]
        if not isinstance(statement, Assign | Require):
            break
        if not statement.reads.isdisjoint(written | writes_of(scalars[start - 1 :])):
            break
        start -= 1
    return scalars[start:]
