"""Integers and addresses as terms of the compiler's algebra.

A term is a sum over loop counters and *inputs*. An input is a number that the driver works out just
before the statement runs. Whatever is not such a sum is unknown, which is written None.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from offload.clauses import c_types
from offload.compiler import algebra
from offload.compiler.algebra import as_sum
from offload.compiler.frontends.c.reading.tree import Symbol, SyntaxNode
from offload.compiler.ir import INDEX, Term

_SIGNS = {"add": "+", "multiply": "*", "less": "<", "logical_and": "&&", "logical_or": "||"}
_MOST_FACTORS = 3
_LARGEST_COEFFICIENT = 2**40


class Counter(NamedTuple):
    """Counts the iterations of a loop from 0. `trips` may depend on the counters around it."""

    variable: Term
    trips: Term


class Fit(NamedTuple):
    """Says that a term is exact only if it stays within the range of a type."""

    term: Term
    code: str
    counters: tuple[Counter, ...]


@dataclass(frozen=True)
class Integer:
    term: Term
    fits: frozenset[Fit] = frozenset()


@dataclass(frozen=True)
class Storage:
    """Memory that is reached from an outer variable: the variable itself, or what it points to."""

    variable: Symbol
    is_followed: bool
    fields: tuple[str, ...] = ()  # The members that lead from there to the array.


@dataclass(frozen=True)
class Pointer:
    """A place in an array, counted in its innermost elements. No `array` means a thread's own."""

    array: Storage | None
    offset: Integer | None
    steps: tuple[Term | None, ...]  # The elements that one step passes, at each level.
    field: str | None = None  # The member of the element, if the place is inside one.

    def moved(self, by: Integer | None) -> Pointer:
        if self.field is not None:
            return self
        if not by or not self.offset:
            return replace(self, offset=None)
        term = algebra.add(self.offset.term, by.term)
        return replace(self, offset=Integer(term, by.fits | self.offset.fits))


def printed(term: Term) -> str:
    """A term in C."""
    if term.op == "var":
        return str(term.data)
    if term.op == "const":
        return f"{int(term.data)}LL" if term.data > -(2**63) else "(-1LL << 63)"
    return "(" + f" {_SIGNS[term.op]} ".join(map(printed, term.args)) + ")"


def factors(atom: Term) -> list[Term]:
    """The variables of a product."""
    return [each for arg in atom.args for each in factors(arg)] if atom.args else [atom]


class LaunchInputs:
    """The inputs of one statement, in the order in which the driver has to define them.

    Each is a variable to read, an expression of the source, or C++ text over earlier inputs.
    """

    def __init__(self) -> None:
        self.terms: dict[Symbol | SyntaxNode | tuple[Symbol, int] | str, Term] = {}
        self.fixed: set[Term] = set()

    def add(self, source: Symbol | SyntaxNode | tuple[Symbol, int] | str) -> Term:
        """The input for a source. A pair stands for one extent of a variable-length array."""
        if source not in self.terms:
            self.terms[source] = algebra.variable(f"ofl_v{len(self.terms)}", INDEX)
            self.fixed.add(self.terms[source])
        return self.terms[source]

    def counter(self, count: Term) -> Counter:
        """A new counter. The driver defines its name as the middle of its range, for estimates."""
        variable = self.add(f"{printed(count)} / 2 /* counter {len(self.terms)} */")
        self.fixed.remove(variable)
        return Counter(variable, count)

    def is_fixed(self, term: Term) -> bool:
        return term.variables <= self.fixed

    def product(self, one: Term, other: Term) -> Term | None:
        """The product of two terms, unless both vary.

        A fixed factor that is a sum, such as `nx + 2`, becomes one input, so it stays one stride.
        """
        if one.op == "const" or other.op == "const":
            made = algebra.multiply(one, other)
            largest = max(map(abs, as_sum(made)[0].values()), default=0)
            return made if largest < _LARGEST_COEFFICIENT else None
        if not self.is_fixed(other):
            one, other = other, one
        if not self.is_fixed(other):
            return None
        parts, constant = as_sum(self._single(one) if self.is_fixed(one) else one)
        width = self._single(other)
        made = algebra.multiply(constant, width)
        for atom, coefficient in parts.items():
            if len(factors(atom)) > _MOST_FACTORS:
                return None
            made = algebra.add(made, algebra.multiply(algebra.multiply(atom, width), coefficient))
        return made

    def _single(self, term: Term) -> Term:
        parts, constant = as_sum(term)
        is_single = len(parts) == 1 and not constant and len(factors(*parts)) < _MOST_FACTORS
        return term if is_single else self.add(printed(term))

    def fixed_operation(self, sign: str, one: Term, other: Term, code: str) -> Term:
        """An input for an operation on two fixed terms, in the type `code`."""
        a, b = (f"({c_types.spelling(code)}){printed(each)}" for each in (one, other))
        if sign in ("/", "%"):  # The loop may guard against a divisor of 0, so the driver does.
            return self.add(f"{b} ? {a} {sign} {b} : 0")
        return self.add(f"lib::{sign}({a}, {b})" if sign.isalpha() else f"{a} {sign} {b}")

    def converted(
        self, value: Integer, given: str, wanted: str, counters: tuple[Counter, ...]
    ) -> Integer:
        """A value of the type `given` as one of the type `wanted`. "" stands for any integer.

        Addresses wrap round at 64 bits as those types do, so such a value needs no check.
        """
        (low, high), (least, most) = c_types.limits(given or c_types.LONG), c_types.limits(wanted)
        if wanted[1] == "8" or (least <= low and high <= most):
            return value
        if value.term.op == "const":
            return replace(
                value, term=algebra.const(int(c_types.converted(value.term.data, wanted)))
            )
        if self.is_fixed(value.term):
            return replace(
                value, term=self.add(f"({c_types.spelling(wanted)}){printed(value.term)}")
            )
        return replace(value, fits=value.fits | {Fit(value.term, wanted, counters)})


def extreme(term: Term, counters: tuple[Counter, ...], highest: bool) -> Term | None:
    """The least or the greatest value of a sum over some nested loops, or None if it is no sum."""
    for variable, count in reversed(counters):
        parts = as_sum(term)[0]
        if any(variable in atom.variables for atom in parts if atom is not variable):
            return None
        if coefficient := parts.get(variable):
            end = algebra.subtract(count, 1) if (coefficient > 0) == highest else algebra.ZERO
            term = algebra.add(term, algebra.multiply(algebra.subtract(end, variable), coefficient))
    return term
