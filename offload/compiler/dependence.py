"""Decides which loops may run their iterations at once."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

from offload.compiler import algebra
from offload.compiler.algebra import as_sum, combine
from offload.compiler.ir import (
    Alias,
    Allocate,
    Assign,
    Body,
    For,
    If,
    LibraryCall,
    Overlaps,
    Statement,
    Store,
    Symbol,
    Tensor,
    Term,
    subterms,
    variables_in,
    varies,
    walk,
)
from offload.compiler.proofs import Inequality, Prover, facts_in, range_facts

_REDUCING = (
    *("add", "multiply", "maximum", "minimum", "larger", "smaller"),
    *("logical_or", "logical_and", "bitwise_or", "bitwise_and", "bitwise_xor"),
)
_SCATTERING = frozenset({"wrap", "remainder", "load", "cast", "bitwise_and", "minimum", "smaller"})
_ATOMIC_TYPES = frozenset({"i4", "i8", "u4", "u8", "f4", "f8", "c8", "c16"})


class Touch(NamedTuple):
    """A read or a write of an element, with the facts that hold where it happens."""

    tensor: Tensor
    place: tuple[Term, ...]
    writes: bool
    accumulates: bool
    facts: tuple[Term, ...]


def touches(body: Body, facts: tuple[Term, ...] = ()) -> Iterator[Touch]:
    """Every access to an element in some statements."""
    for statement in body:
        for each in subterms(value for value in statement.terms() if value.tensors):
            if each.op == "load":
                yield Touch(each.data, each.args, False, False, facts)
        if isinstance(statement, Store):
            yield Touch(statement.tensor, statement.index, True, statement.accumulates, facts)
        for inner, known in zip(statement.bodies(), facts_inside(statement), strict=True):
            yield from touches(inner, (*facts, *known))


def facts_inside(statement: Statement) -> list[list[Term]]:
    """For each body of a statement, the indices that are not negative throughout it."""
    if isinstance(statement, For):
        known = [range_facts(statement.variable, statement.count)]
    elif isinstance(statement, If):
        known = [facts_in(statement.condition), facts_in(statement.condition, holds=False)]
    else:
        return [[] for _ in statement.bodies()]
    changed = statement.writes - set(statement.own_writes())
    return [[f for f in facts if not varies(f, changed)] for facts in known]


class Dependences:
    """The tests, for loops at the place that the prover's facts describe."""

    def __init__(self, prover: Prover, overlaps: Overlaps) -> None:
        self.prover = prover
        self.overlaps = overlaps

    def classify(self, loop: For, outside: frozenset[Symbol], adds_anywhere: bool = False) -> For:
        """The loop, marked as parallel or with its obstacle. Other code mentions `outside`.

        Additions at places that depend on data become atomic, and with `adds_anywhere` all do.
        """
        reductions = []
        obstacle = _structural_obstacle(loop, outside)
        for each in variables_in(loop.writes & outside) if not obstacle else ():
            if each is loop.variable:
                continue
            if (op := reduction_of(each, loop.body)) is None or _misleads_flags(each, loop.body):
                obstacle = "a variable outlives its iteration"
                break
            reductions.append((each, op))
        if not obstacle and (shared := self.shared_tensors(loop)):
            body = _with_atomics(loop.body, shared, loop.promised or adds_anywhere)
            if loop.promised or not self.shared_tensors(replace(loop, body=body)):
                loop = replace(loop, body=body)
            else:
                obstacle = "iterations may share an element"
        if obstacle:
            return replace(loop, parallel=False, reductions=(), obstacle=obstacle)
        return replace(loop, parallel=True, reductions=tuple(reductions), obstacle="")

    def shared_tensors(self, loop: For) -> set[Tensor]:
        """The tensors in which an iteration may write an element that another one touches."""
        private = {each.tensor for each in walk(loop.body) if isinstance(each, Allocate)}
        moving = {each.tensor for each in walk(loop.body) if isinstance(each, Alias)}
        known = tuple(range_facts(loop.variable, loop.count))
        every = dict.fromkeys(touches(loop.body, known))
        found = [each for each in every if each.tensor not in private]
        shared: set[Tensor] = set()

        def independent() -> bool:
            for write in (each for each in found if each.writes):
                near = self.overlaps.of(write.tensor)
                for other in (each for each in found if each.tensor in near):
                    if write.tensor in shared:
                        break
                    comparable = other.tensor is write.tensor and write.tensor not in moving
                    if comparable and write.accumulates and other.accumulates:
                        continue
                    if not comparable or not self._apart(loop, write, other):
                        shared.add(write.tensor)
            return not shared

        self.prover.attempt(independent)
        return shared

    def never_meet(self, loop: For, one: Touch, other: Touch) -> bool:
        """Whether two accesses to one tensor in a loop differ, in any two iterations or in one."""
        return self.prover.refute(self._meeting(loop, one, other))

    def _apart(self, loop: For, one: Touch, other: Touch) -> bool:
        """Whether two accesses to one tensor differ whenever their iterations do."""
        counter, varying = loop.variable, loop.writes
        for a, b in zip(one.place, other.place, strict=True):
            parts = as_sum(a)[0]
            moves_alone = not any(varies(atom, varying) for atom in parts if atom is not counter)
            if a is b and counter in parts and moves_alone:
                return True
        meeting = self._meeting(loop, one, other)
        return all(
            self.prover.refute([*meeting, Inequality({counter: sign, (counter,): -sign}, -1)])
            for sign in (1, -1)
        )

    def _meeting(self, loop: For, one: Touch, other: Touch) -> list[Inequality]:
        """Says that two accesses are to one element. The second has its own copy of what varies."""
        prover, varying = self.prover, self.overlaps.widen(loop.writes)

        def second(atom: Term) -> Hashable:
            return (atom,) if varies(atom, varying) else atom

        rows = prover.inequalities(one.facts) + prover.inequalities(other.facts, second)
        for whole in zip(one.place, other.place, strict=True):
            for a, b in self._by_rows(whole, one, other):
                for value, rename in ((a, lambda atom: atom), (b, second)):
                    implied = [f for atom in as_sum(value)[0] for f in self._implied(atom)]
                    rows += prover.inequalities(implied, rename)
                parts, constant = as_sum(b)
                renamed = {second(atom): factor for atom, factor in parts.items()}
                gap = combine(as_sum(a), (renamed, constant), -1)
                rows += [Inequality(*combine(({}, 0), gap, sign), True) for sign in (1, -1)]
        return rows

    def _implied(self, atom: Term) -> list[Term]:
        return [] if self.prover.is_fixed(atom) else self.prover.implied(atom)

    def _by_rows(self, pair: tuple[Term, ...], one: Touch, other: Touch) -> list[tuple[Term, ...]]:
        """Splits two indices of the form `row * width + column` into their rows and columns."""
        prover = self.prover
        products = [atom for atom in as_sum(pair[0])[0] if atom.op == "multiply"]
        for width in [arg for atom in products for arg in atom.args if prover.is_fixed(arg)]:
            halves = [_divide(value, width) for value in pair]

            def fits(halves: list[tuple[Term, Term]] = halves, width: Term = width) -> bool:
                for (_, column), touch in zip(halves, (one, other), strict=True):
                    with prover.assuming(touch.facts):
                        if not prover.within(0, column, algebra.subtract(width, 1)):
                            return False
                return True

            if prover.attempt(fits):
                rows, columns = zip(*halves, strict=True)
                return [*self._by_rows(rows, one, other), columns]
        return [pair]


def _divide(value: Term, width: Term) -> tuple[Term, Term]:
    row, column = algebra.ZERO, value
    for atom, factor in as_sum(value)[0].items():
        if atom is width or (atom.op == "multiply" and width in atom.args):
            times = algebra.ONE if atom is width else atom.args[atom.args[0] is width]
            row = algebra.add(row, algebra.multiply(times, factor))
            column = algebra.subtract(column, algebra.multiply(atom, factor))
    return row, column


def _structural_obstacle(loop: For, outside: frozenset[Symbol]) -> str:
    if loop.exits:
        return "it may end early"
    for each in walk(loop.body):
        if isinstance(each, Allocate | Alias) and each.tensor in outside:
            return "an array outlives its iteration"
        if isinstance(each, LibraryCall) and not each.body:
            return "it calls a library"
    return ""


def reduction_of(variable: Term, body: Body) -> str | None:
    """The operation by which statements accumulate into a variable, if that is all they do."""
    found: set[str | None] = set()
    for statement in body:
        if variable not in statement.mentions:
            continue
        if isinstance(statement, Assign) and statement.target is variable:
            value = statement.value
            ops = (op for op in _REDUCING if algebra.without(value, variable, op) is not None)
            found.add(next(ops, None))
        elif any(variable in each.variables for each in statement.terms()):
            found.add(_extreme_kept(statement, variable))
        else:
            bodies = statement.bodies()
            found.add(reduction_of(variable, tuple(each for inner in bodies for each in inner)))
    return found.pop() if len(found) == 1 else None


def _misleads_flags(best: Term, body: Body) -> bool:
    """Whether a flag notes a new extreme, which another statement may raise in another thread."""
    updates = [each for each in walk(body) if isinstance(each, Assign) and each.target is best]
    tests = [each for each in walk(body) if isinstance(each, If) and best in each.condition.args]
    return (
        len(updates) > 1
        and len({frozenset(each.writes) for each in (*tests, *updates[len(tests) :])}) > 1
    )


def _extreme_kept(statement: Statement, best: Term) -> str | None:
    """Recognises `if x > best: best = x`, which may also raise flags to note that it happened."""
    if not isinstance(statement, If) or statement.otherwise:
        return None
    op, args = statement.condition.op, statement.condition.args
    if op not in ("less", "greater") or best not in args:
        return None
    candidate = args[args[0] is best]
    kept = False
    for each in statement.then:
        if not isinstance(each, Assign) or best in each.reads:
            return None
        if each.target is best:
            if each.value is not candidate:
                return None
            kept = True
        else:
            level = algebra.without(each.value, each.target, "maximum")
            if level is None or level.op != "const":
                return None
    if not kept:
        return None
    return "larger" if (op == "greater") == (args[0] is candidate) else "smaller"


def _with_atomics(body: Body, tensors: set[Tensor], everywhere: bool) -> Body:
    """Marks additions to these tensors as atomic, if their places depend on data.

    Where the place is a sum of loop variables, some other loop of the nest is a better choice.
    """

    def mark(statement: Statement) -> Statement:
        if tensors.isdisjoint(statement.writes):
            return statement
        if isinstance(statement, Store) and statement.tensor.dtype in _ATOMIC_TYPES:
            scatters = any(atom.op in _SCATTERING for i in statement.index for atom in as_sum(i)[0])
            if scatters or everywhere:
                return algebra.as_accumulation(statement) or statement
        return statement.with_bodies(*(tuple(map(mark, inner)) for inner in statement.bodies()))

    return tuple(map(mark, body))
