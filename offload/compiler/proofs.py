"""Proves inequalities between indices, and leaves the last step of a proof to the launch.

Fourier-Motzkin elimination removes the loop variables from a claim. What remains speaks only of
the inputs, such as `n <= a.shape[0]`. If it holds for the inputs at hand it becomes a guard, which
the compiled code tests before it does anything. So one build serves all the sizes that meet the
guards, and its loops need no checks.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from offload.compiler import algebra
from offload.compiler.algebra import ZERO, add, as_sum, combine, from_sum, multiply, subtract
from offload.compiler.ir import INDEX, Term

_MOST_INEQUALITIES = 300


class Inequality(NamedTuple):
    """Says that a sum is not negative."""

    parts: dict[Hashable, int]
    constant: int
    essential: bool = False  # It derives from the claim, and not only from what is known.


def facts_in(condition: Term, holds: bool = True) -> list[Term]:
    """Indices that are not negative if a condition holds, or if it fails."""
    op, args = condition.op, condition.args
    if op == "logical_not":
        return facts_in(args[0], not holds)
    if op == ("logical_and" if holds else "logical_or"):
        return facts_in(args[0], holds) + facts_in(args[1], holds)
    if op not in algebra.COMPARISONS or args[0].dtype != INDEX or condition.tensors:
        return []
    a, b = args[::-1] if op.startswith("less") else args
    if op in ("equal", "not_equal"):
        return [subtract(a, b), subtract(b, a)] if holds == (op == "equal") else []
    strict = not op.endswith("equal")
    if holds:
        return [subtract(subtract(a, b), int(strict))]
    return [subtract(subtract(b, a), int(not strict))]


def range_facts(variable: Term, count: Term) -> list[Term]:
    """What is known of a loop's variable inside the loop."""
    return [variable, subtract(subtract(count, 1), variable)]


class Prover:
    """Knows the inputs' present values, and the facts that hold where code is being built."""

    def __init__(self) -> None:
        # This has the values of the inputs, and of terms computed from them.
        self.samples: dict[Term, Any] = {}
        self.inputs: set[Term] = set()
        self.guards: list[Term] = []
        self.facts: list[Term] = []  # These indices are known not to be negative.
        self._equalities: list[tuple[Term, algebra.Sum]] = []

    def add_input(self, variable: Term, value: Any) -> None:
        """Notes a variable that keeps the value that the caller gives it."""
        self.inputs.add(variable)
        self.samples[variable] = value

    def is_fixed(self, value: Term) -> bool:
        """Whether a term depends on the inputs alone."""
        return not value.tensors and value.variables <= self.inputs

    def sample(self, value: Term) -> Any:
        """The value of a fixed term for the inputs at hand."""
        return algebra.evaluate(value, self.samples)

    def guard(self, condition: Term) -> bool:
        """Makes a guard of a condition, if it is fixed and holds for the inputs at hand."""
        if not self.is_fixed(condition) or not self.sample(condition):
            return False
        if condition.op != "const" and condition not in self.guards:
            self.guards.append(condition)
        return True

    @contextmanager
    def assuming(self, facts: Iterable[Term]) -> Iterator[None]:
        """Meanwhile these indices are known not to be negative."""
        known = len(self.facts)
        self.facts += facts
        try:
            yield
        finally:
            del self.facts[known:]

    def attempt(self, proof: Callable[[], bool]) -> bool:
        """Runs a proof of several steps, and keeps its guards only if it succeeds."""
        guards, equalities = len(self.guards), len(self._equalities)
        if proof():
            return True
        del self.guards[guards:], self._equalities[equalities:]
        return False

    def at_most(self, a: algebra.Integer, b: algebra.Integer) -> bool:
        """Whether `a <= b` can be proved."""
        gap = subtract(b, a)
        if self.is_fixed(gap):
            return self.guard(algebra.compare("greater_equal", gap, 0))
        return self.refute(self.inequalities([subtract(-1, gap)], essential=True))

    def within(self, low: algebra.Integer, value: Term, high: algebra.Integer) -> bool:
        """Whether `low <= value <= high` can be proved."""
        return self.attempt(lambda: self.at_most(low, value) and self.at_most(value, high))

    def equal(self, a: Term, b: Term) -> bool:
        """Whether two terms can be proved equal."""
        if a is b:
            return True
        if a.dtype == b.dtype == INDEX:
            gap = subtract(a, b)
            if self.is_fixed(gap):
                return self._guard_zero(gap)
            if self.within(0, gap, 0):
                return True
            return self.attempt(lambda: self._cancels(gap))
        return self.attempt(lambda: self._alike(a, b))

    def _alike(self, a: Term, b: Term) -> bool:
        same = (a.op, a.dtype, a.data, len(a.args)) == (b.op, b.dtype, b.data, len(b.args))
        return same and bool(a.args) and all(map(self.equal, a.args, b.args))

    def _cancels(self, gap: Term) -> bool:
        """Whether the terms of a sum that are not fixed cancel in pairs, and the rest is zero."""
        parts, constant = as_sum(gap)
        rest = dict(parts)
        for atom in sorted(parts, key=lambda each: each.rank):
            if atom in rest and not self.is_fixed(atom):
                wanted = -rest.pop(atom)
                for other in [each for each in rest if rest[each] == wanted]:
                    if self.attempt(lambda: self._alike(atom, other)):  # noqa: B023
                        del rest[other]
                        break
                else:
                    return False
        return self._guard_zero(from_sum((rest, constant)))

    def _guard_zero(self, gap: Term) -> bool:
        if not self.guard(algebra.compare("equal", gap, 0)):
            return False
        parts, constant = self._reduced(gap)
        for atom in sorted(parts, key=lambda each: each.rank):
            if abs(parts[atom]) == 1:
                self._equalities.append((atom, combine(({}, 0), (parts, constant), parts[atom])))
                break
        return True

    def _reduced(self, value: Term) -> algebra.Sum:
        total = as_sum(value)
        for atom, zero in self._equalities:
            total = combine(total, zero, -total[0].get(atom, 0))
        return total

    def known_equal(self, a: Term, b: Term) -> bool:
        """Whether two indices are equal under the guards that there are already."""
        return self._reduced(subtract(a, b)) == ({}, 0)

    def maximum(self, a: Term, b: Term) -> Term:
        """The larger of two indices, in the simplest form that can be proved."""
        return a if self.at_most(b, a) else algebra.apply("maximum", a, b)

    def minimum(self, a: Term, b: Term) -> Term:
        """The smaller of two indices, in the simplest form that can be proved."""
        return a if self.at_most(a, b) else algebra.apply("minimum", a, b)

    def inequalities(
        self,
        facts: Iterable[Term],
        rename: Callable[[Term], Hashable] = lambda atom: atom,
        essential: bool = False,
    ) -> list[Inequality]:
        """Facts as inequalities, with what the operations in them imply."""
        found, seen = [], set()
        pending = [(fact, essential) for fact in facts]
        while pending:
            fact, is_essential = pending.pop()
            parts, constant = as_sum(fact)
            renamed = {rename(atom): factor for atom, factor in parts.items()}
            found.append(Inequality(renamed, constant, is_essential))
            for atom in parts:
                if atom not in seen and not self.is_fixed(atom):
                    seen.add(atom)
                    pending += [(each, False) for each in self.implied(atom)]
        return found

    def implied(self, atom: Term) -> list[Term]:
        """Indices that cannot be negative, given the operation of a term that is no sum."""
        op, args = atom.op, atom.args
        if op in ("maximum", "larger"):
            return [subtract(atom, arg) for arg in args]
        if op in ("minimum", "smaller"):
            return [subtract(arg, atom) for arg in args]
        if op == "floor_divide" and args[1].op == "const" and args[1].data > 0:
            rest = subtract(args[0], multiply(atom, args[1]))
            return range_facts(rest, args[1])
        if op == "wrap" or (op == "remainder" and self._is_positive(args[1])):
            return range_facts(atom, args[1])
        if op == "multiply":
            return self._scaled_facts(*sorted(args, key=self.is_fixed))
        if op == "bitwise_and":
            masks = [arg for arg in args if arg.op == "const" and arg.data >= 0]
            return range_facts(atom, add(masks[0], 1)) if masks else []
        if op == "cast" and args[0].dtype in ("b1", "u1", "u2", "u4"):
            values = 2 if args[0].dtype == "b1" else 256 ** int(args[0].dtype[1])
            return range_facts(atom, algebra.const(values))
        return []

    def _scaled_facts(self, factor: Term, width: Term) -> list[Term]:
        """What is known of a factor, times a positive width, as in the index `i * width + j`."""
        about = [fact for fact in self.facts if factor in as_sum(fact)[0]]
        if not about or not self._is_positive(width):
            return []
        return [multiply(fact, width) for fact in about]

    def _is_positive(self, value: Term) -> bool:
        return self.guard(algebra.compare("greater", value, ZERO))

    def refute(self, claims: list[Inequality]) -> bool:
        """Whether inequalities contradict the facts, if need be under one more guard."""
        rows = _distinct(claims + self.inequalities(self.facts))
        varying = {
            atom: None
            for row in rows
            for atom in row.parts
            if not (isinstance(atom, Term) and self.is_fixed(atom))
        }
        while varying:
            atom = min(varying, key=lambda each: _growth(rows, each))
            del varying[atom]
            rows = _eliminate(rows, atom)
            if any(not row.parts and row.constant < 0 for row in rows):
                return True
            if len(rows) > _MOST_INEQUALITIES:
                return False
        essential = (row for row in rows if row.essential)
        for row in sorted(essential, key=lambda each: len(each.parts)):
            parts: Any = row.parts
            small = max(map(abs, (row.constant, *parts.values()))) < 2**62
            if small and self.guard(algebra.compare("less", from_sum((parts, row.constant)), 0)):
                return True
        return False


def _growth(rows: list[Inequality], atom: Hashable) -> int:
    signs = [row.parts[atom] > 0 for row in rows if atom in row.parts]
    return sum(signs) * (len(signs) - sum(signs)) - len(signs)


def _eliminate(rows: list[Inequality], atom: Hashable) -> list[Inequality]:
    kept = [row for row in rows if atom not in row.parts]
    for low in (row for row in rows if row.parts.get(atom, 0) > 0):
        for high in (row for row in rows if row.parts.get(atom, 0) < 0):
            scaled = combine(({}, 0), (low.parts, low.constant), -high.parts[atom])
            parts, constant = combine(scaled, (high.parts, high.constant), low.parts[atom])
            kept.append(Inequality(parts, constant, low.essential or high.essential))
    return _distinct(kept)


def _distinct(rows: list[Inequality]) -> list[Inequality]:
    """Divides each by its common factor, which tightens it for integers, and drops the weaker."""
    strongest: dict[Hashable, Inequality] = {}
    for row in rows:
        if (factor := math.gcd(*row.parts.values())) > 1:
            parts = {atom: each // factor for atom, each in row.parts.items()}
            row = Inequality(parts, row.constant // factor, row.essential)
        if row.parts or row.constant < 0:
            key = frozenset(row.parts.items()), row.essential
            if key not in strongest or row.constant < strongest[key].constant:
                strongest[key] = row
    return list(strongest.values())
