"""Asks the compiler's dependence test on which condition each loop of a nest is parallel.

C gives only flat offsets, such as `i * n + j`. Each array is therefore viewed as a strided tensor,
with one axis for each stride that is not known until the launch. The test then works on small sums
for each axis. It is right if a tensor's elements are distinct and the tensors are apart, which the
driver checks at the launch as the compiler's own drivers do. So no `restrict` is needed.
"""

from __future__ import annotations

import collections
import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from offload.clauses import c_types
from offload.compiler import algebra
from offload.compiler.algebra import as_sum
from offload.compiler.dependence import Dependences
from offload.compiler.frontends.c.planning.footprint import Footprint, MemoryAccess
from offload.compiler.frontends.c.planning.indices import (
    Counter,
    Storage,
    extreme,
    factors,
    printed,
)
from offload.compiler.frontends.c.reading.tree import Symbol
from offload.compiler.ir import INDEX, Assign, For, Overlaps, Statement, Store, Tensor, Term
from offload.compiler.proofs import Inequality, Prover, range_facts

_MOST_PAIRS = 600  # An array with more pairs of accesses than these is not tested.
_MOST_AXES = 8  # proof.h has room for so many.
_MANY_TRIPS = 256  # A condition is no use if it fails whenever the loop runs this often.

Stride = tuple[Term, ...]  # The inputs whose product is a stride.


class Unprovable(Exception):
    """The iterations might depend on each other. The message says why."""


@dataclass
class ViewAxis:
    stride: Term
    lows: list[Term] = field(default_factory=list)  # The least index is the least of these.
    highs: list[Term] = field(default_factory=list)


@dataclass
class View:
    """One array as a tensor. With no `axes`, it is read anywhere in its allocation."""

    array: Storage
    is_written: bool
    offsets: set[Term | None]
    axes: list[ViewAxis] | None = None
    places: dict[MemoryAccess, tuple[Term, ...]] = field(default_factory=dict)


class _LaunchProver(Prover):
    """Knows no values. So it leaves to the launch every condition that would end a proof."""

    def __init__(self, fixed: Iterable[Term], typical: Iterable[Term]) -> None:
        super().__init__()
        self.inputs = set(fixed)
        self._typical = Prover()
        self._typical.facts = list(typical)
        self._endings: list[Term] = []

    def guard(self, condition: Term) -> bool:
        if condition.op == "const":
            return bool(condition.data)
        if condition.op == "less" and not self._typical.at_most(*condition.args[::-1]):
            self._endings.append(condition)
        return False

    def refute(self, claims: list[Inequality]) -> bool:
        self._endings = []
        if super().refute(claims):
            return True
        if self._endings:
            either = functools.partial(algebra.apply, "logical_or")
            self.guards.append(functools.reduce(either, self._endings))
        return bool(self._endings)


class Independence:
    """The views of a nest's arrays. `exclusive` has variables that no pointer may lead to."""

    def __init__(self, footprint: Footprint, exclusive: Sequence[Symbol]) -> None:
        if footprint.obstacle:
            raise Unprovable(footprint.obstacle)
        self._footprint, self._inputs = footprint, footprint.inputs
        flow = footprint.program.flow
        grouped = collections.defaultdict(list)
        for access in footprint.accesses:
            grouped[access.array].append(access)
        self.views = [
            self._view(array, accesses)
            for array, accesses in grouped.items()
            # No pointer can lead to a local variable whose address is never taken.
            if array.is_followed
            or not array.variable.function
            or flow.is_lent(array.variable)
            or any(each.writes for each in accesses)
        ]
        self.views += [View(Storage(each, False), True, {None}, []) for each in exclusive]
        self.ranges: list[Term] = []  # These conditions say that no integer wraps round.
        for term, code, counters in sorted(footprint.fits, key=lambda fit: fit.term.rank):
            low, high = self._range(term, counters)
            least, greatest = c_types.limits(code)
            self.ranges += (
                algebra.compare("less", least - 1, low),
                algebra.compare("less", high, greatest + 1),
            )

    def pairs(self) -> Iterable[tuple[int, int, bool]]:
        """The views that have to be apart, and whether they may instead be one and the same."""
        for (n, one), (m, other) in itertools.combinations(enumerate(self.views), 2):
            if one.is_written or other.is_written:
                offsets = one.offsets | other.offsets
                yield n, m, len(offsets) == 1 and None not in offsets

    def condition(self, axis: int, promised: int) -> Term | None:
        """The condition on which a loop of the grid is parallel, or None if it never is.

        Iterations that differ in one of the first `promised` loops are known to be independent.
        """
        axes = self._footprint.axes
        tested, common = axes[axis], axes[:promised]
        counters = {each for access in self._footprint.accesses for each in access.counters}
        typical = [algebra.subtract(c.trips, 2) for c in counters if self._inputs.is_fixed(c.trips)]
        typical.append(algebra.subtract(tested.trips, _MANY_TRIPS))
        prover = _LaunchProver(self._inputs.fixed, typical)
        prover.facts = [fact for each in common for fact in range_facts(*each)]
        body = []
        for number, view in enumerate(self.views):
            tensor = Tensor(f"array{number}", INDEX, ())
            for access, place in view.places.items():
                inner = [each for each in access.counters if each not in (tested, *common)]
                body.append(_statement(tensor, place, access.writes, inner))
        if Dependences(prover, Overlaps()).shared_tensors(For(tuple(body), *tested)):
            return None
        return algebra.all_of(dict.fromkeys(prover.guards))

    def _range(self, term: Term, counters: tuple[Counter, ...]) -> tuple[Term, Term]:
        low, high = (extreme(term, counters, highest) for highest in (False, True))
        if low is None or high is None or not self._inputs.is_fixed(algebra.subtract(high, low)):
            raise Unprovable("the range of an index is not known")
        return low, high

    def _view(self, array: Storage, accesses: list[MemoryAccess]) -> View:
        writes = sum(each.writes for each in accesses)
        view = View(array, bool(writes), {each.offset for each in accesses})
        name = array.variable.name
        try:
            if None in view.offsets:
                raise Unprovable(
                    f"an index of {name} is not a sum of multiples of the loop indices"
                )
            if writes * len(accesses) > _MOST_PAIRS:
                raise Unprovable(f"it uses {name} in too many ways")
            self._lay_out(view, accesses)
        except Unprovable:
            if writes:
                raise
            view.axes = None
        return view

    def _lay_out(self, view: View, accesses: list[MemoryAccess]) -> None:
        sums = {access: as_sum(access.offset) for access in accesses if access.offset}
        scales: dict[Stride, int] = {(): 1}
        for atom, coefficient in (item for parts, _ in sums.values() for item in parts.items()):
            if not self._inputs.is_fixed(atom):
                stride = self._stride(atom)
                scales[stride] = math.gcd(scales.get(stride, 0), coefficient)
        if len(scales) > _MOST_AXES:
            raise Unprovable(f"it steps through {view.array.variable.name} in too many ways")
        axes = [ViewAxis(algebra.multiply(algebra.product(each), n)) for each, n in scales.items()]
        fields = sorted({each.field or "" for each in accesses})
        for access, (parts, constant) in sums.items():
            indices = dict.fromkeys(scales, algebra.ZERO) | {(): algebra.const(constant)}
            for atom, coefficient in parts.items():
                stride, rest = self._split(atom, coefficient, scales)
                index = algebra.multiply(rest, coefficient // scales[stride])
                indices[stride] = algebra.add(indices[stride], index)
            for axis, index in zip(axes, indices.values(), strict=True):
                low, high = self._range(index, access.counters)
                _widen(axis.lows, low, -1)
                _widen(axis.highs, high, 1)
            if view.is_written:
                member = [algebra.const(fields.index(access.field or ""))] * ("" not in fields)
                view.places[access] = (*indices.values(), *member)
        view.axes = axes

    def _stride(self, atom: Term) -> Stride:
        return tuple(sorted(filter(self._inputs.is_fixed, factors(atom)), key=str))

    def _split(
        self, atom: Term, coefficient: int, scales: dict[Stride, int]
    ) -> tuple[Stride, Term]:
        """The longest stride that divides an addend, and the factor that is left."""
        have = collections.Counter(factors(atom))
        fitting = [
            s for s, n in scales.items() if collections.Counter(s) <= have and not coefficient % n
        ]
        stride = max(fitting, key=len)
        rest = algebra.product((have - collections.Counter(stride)).elements())
        return stride, self._inputs.add(printed(rest)) if rest.args else rest


def _widen(ends: list[Term], end: Term, sign: int) -> None:
    """Adds an end of a range to some others, and keeps only those that may be the furthest."""
    for number, other in enumerate(ends):
        if (gap := algebra.subtract(end, other)).op == "const":
            ends[number] = end if gap.data * sign > 0 else other
            return
    ends.append(end)


def _statement(
    tensor: Tensor, place: tuple[Term, ...], writes: bool, counters: list[Counter]
) -> Statement:
    """One access inside its loops. The values do not matter to the test."""
    statement: Statement = Store(tensor, place, algebra.ZERO)
    if not writes:
        statement = Assign(algebra.variable("loaded", INDEX), algebra.load(tensor, place))
    for counter in reversed(counters):
        statement = For((statement,), *counter)
    return statement
