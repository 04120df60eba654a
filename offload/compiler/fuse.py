"""Marks the parallel loops of a procedure, merges neighbours, and moves parallel loops outwards.

Each change is tried and then put to the dependence test, so none needs a proof of its own.
"""

import itertools
from dataclasses import replace

from offload.compiler import algebra
from offload.compiler.dependence import Dependences, Touch, facts_inside, reduction_of, touches
from offload.compiler.ir import (
    Alias,
    Allocate,
    Assign,
    Body,
    For,
    If,
    LibraryCall,
    Statement,
    Store,
    Symbol,
    Tensor,
    Term,
    mentions_of,
    subterms,
    varies,
    walk,
)
from offload.compiler.proofs import range_facts

_MOST_FUSED = 24  # With more stores than this in one loop, a kernel runs short of registers.


def nest_of(loop: For) -> list[For]:
    """A parallel loop, and those directly inside it that form one rectangular space with it."""
    nest = [loop]
    while len(nest[-1].body) == 1:
        inner = nest[-1].body[0]
        if not isinstance(inner, For) or not inner.parallel or inner.count.tensors:
            break
        if inner.reductions != loop.reductions or not loop.writes.isdisjoint(inner.count.variables):
            break
        nest.append(inner)
    return nest


def has_parallel_loop(body: Body) -> bool:
    """Whether any loop among the statements, or inside them, is parallel."""
    return any(isinstance(each, For) and each.parallel for each in walk(body))


class Fuser:
    """For one procedure. Only a GPU gains from threads that each run an ordered loop."""

    def __init__(self, dependences: Dependences, for_gpu: bool) -> None:
        self._for_gpu = for_gpu
        self._dependences = dependences
        self._prover = dependences.prover
        self._numbers = itertools.count()

    def optimise(self, body: Body, outside: frozenset[Symbol]) -> Body:
        """The statements, improved from the inside out. Other code mentions `outside`."""
        done: list[Statement] = []
        for position, statement in enumerate(body):
            around = outside | mentions_of((*done, *body[position + 1 :]))
            done += self._optimise_one(statement, around)
        return self._contract(self._merge_neighbours(done, outside), outside)

    def _contract(self, body: Body, outside: frozenset[Symbol]) -> Body:
        """Replaces by a variable each temporary whose elements never leave their iteration."""
        for allocation in [each for each in body if isinstance(each, Allocate)]:
            tensor = allocation.tensor
            users = [each for each in body if tensor in each.mentions and each is not allocation]
            if tensor in outside or len(users) != 1 or not _stays_in_iteration(tensor, users[0]):
                continue
            scalar = algebra.variable(f"kept{next(self._numbers)}", tensor.dtype)
            rest = tuple(each for each in body if each is not allocation)
            body = _with_variable(rest, tensor, scalar)
        return body

    def _optimise_one(self, statement: Statement, outside: frozenset[Symbol]) -> Body:
        bodies = list(statement.bodies())
        own = frozenset(statement.own_reads()).union(*(t.variables for t in statement.terms()))
        for position, facts in enumerate(facts_inside(statement)):
            others = mentions_of(s for b in bodies if b is not bodies[position] for s in b)
            with self._prover.assuming(facts):
                bodies[position] = self.optimise(bodies[position], outside | own | others)
        statement = statement.with_bodies(*bodies)
        if not isinstance(statement, For) or statement.parallel or not statement.body:
            return (statement,)
        loop = self._dependences.classify(statement, outside)
        if loop.parallel:
            return (loop,)
        if (better := self._interchange(loop, outside) or self._promote(loop, outside)) is not None:
            return better
        return (self._dependences.classify(loop, outside, True) if self._for_gpu else loop,)

    def _interchange(self, loop: For, outside: frozenset[Symbol]) -> Body | None:
        """Moves an ordered loop inside the parallel one that is its body, as in a column sweep."""
        *before, inner = loop.body
        if not self._for_gpu:
            return None
        if not isinstance(inner, For) or not inner.parallel or inner.reductions or loop.exits:
            return None
        if not all(isinstance(each, Assign) and each.target not in outside for each in before):
            return None
        if varies(inner.count, loop.writes) or varies(loop.count, loop.writes):
            return None
        sunk = replace(loop, body=(*before, *inner.body))
        swapped = replace(inner, body=(sunk,), promised=False)
        if not self._is_parallel(swapped, outside):
            return None
        with self._prover.assuming(range_facts(inner.variable, inner.count)):
            further = self._interchange(sunk, outside) or self._promote(sunk, outside)
        return (replace(swapped, body=further or (sunk,)),)

    def _is_parallel(self, loop: For, outside: frozenset[Symbol]) -> bool:
        """Whether a loop is parallel as it stands, with the reductions that it lists."""

        def proof() -> bool:
            found = self._dependences.classify(loop, outside)
            same = set(found.reductions) == set(loop.reductions)
            return found.parallel and found.body is loop.body and same

        return self._prover.attempt(proof)

    def _promote(self, loop: For, outside: frozenset[Symbol]) -> Body | None:
        """Keeps an element that the loop accumulates into in a variable, as in `c[i, j] += ...`."""
        stores = [each for each in walk(loop.body) if isinstance(each, Store)]
        if len(stores) != 1 or stores[0] not in loop.body or stores[0].accumulates or loop.exits:
            return None
        store = stores[0]
        if not loop.kinds.isdisjoint({Alias, Allocate, LibraryCall}) or loop.count.tensors:
            return None
        if any(varies(i, loop.writes) for i in store.index):
            return None
        element = algebra.load(store.tensor, store.index)
        total = algebra.variable(f"kept{next(self._numbers)}", element.dtype)
        body = tuple(Assign(total, store.value) if each is store else each for each in loop.body)
        body = algebra.substitute(body, {element: total})
        if reduction_of(total, body) is None:
            return None
        write = Touch(store.tensor, store.index, True, False, ())
        near = self._dependences.overlaps.of(store.tensor)
        others = touches(body, tuple(range_facts(loop.variable, loop.count)))
        if not self._prover.attempt(
            lambda: all(
                each.tensor is store.tensor and self._dependences.never_meet(loop, write, each)
                for each in others
                if each.tensor in near
            )
        ):
            return None
        reduced = self._dependences.classify(replace(loop, body=body), outside | {total})
        steps = (Assign(total, element), reduced, replace(store, value=total))
        if self._prover.at_most(1, loop.count):
            return steps
        return (If(algebra.compare("greater", loop.count, 0), steps),)

    def _merge_neighbours(self, body: list[Statement], outside: frozenset[Symbol]) -> Body:
        done: list[Statement] = []
        for position, statement in enumerate(body):
            if isinstance(statement, For) and statement.parallel:
                last = len(done) - 1
                while last >= 0 and isinstance(done[last], Assign | Allocate):
                    last -= 1
                first, between = done[last] if last >= 0 else None, done[last + 1 :]
                if isinstance(first, For) and self._can_pass(between, first):
                    around = outside | mentions_of((*done[:last], *between, *body[position + 1 :]))
                    if (merged := self._merge(first, statement, around)) is not None:
                        done[last:] = [*between, merged]
                        continue
            done.append(statement)
        return tuple(done)

    def _can_pass(self, statements: list[Statement], loop: For) -> bool:
        """Whether statements that follow a loop may come before it."""
        written = self._dependences.overlaps.widen(loop.writes)
        return all(
            written.isdisjoint(each.reads) and loop.mentions.isdisjoint(each.writes)
            for each in statements
        )

    def _merge(self, first: For, second: For, outside: frozenset[Symbol]) -> For | None:
        if not first.parallel or first.promised or second.promised:
            return None
        if varies(second.count, first.writes):
            return None
        if any(
            v in b.mentions for a, b in ((first, second), (second, first)) for v, _ in a.reductions
        ):
            return None
        one, other = self._extents(first), self._extents(second)
        if not all(map(self._prover.known_equal, one, other)):
            return None
        if len(one) != len(other):
            shorter = first if len(one) < len(other) else second
            if not has_parallel_loop(nest_of(shorter)[-1].body):
                return None
        if sum(isinstance(each, Store) for each in walk((first, second))) > _MOST_FUSED:
            return None
        if _fixes(second, second.variable):
            return None
        moved = algebra.substitute(second.body, {second.variable: first.variable})
        reductions = (*first.reductions, *second.reductions)
        merged = replace(first, body=(*first.body, *moved), reductions=reductions)
        if not self._is_parallel(merged, outside):
            return None
        with self._prover.assuming(range_facts(first.variable, first.count)):
            merged = replace(merged, body=self._merge_neighbours(list(merged.body), outside))
        # A merge that stops short of the inner loops would leave a kernel with fewer threads.
        return merged if len(nest_of(merged)) >= min(len(one), len(other)) else None

    def _extents(self, loop: For) -> list[Term]:
        return [each.count for each in nest_of(loop)]


def in_memory_order(body: Body) -> Body:
    """Puts innermost in each nest the loop that steps along the last axis of its tensors."""
    done = []
    for statement in body:
        if not isinstance(statement, For) or not statement.parallel:
            done.append(statement.with_bodies(*map(in_memory_order, statement.bodies())))
            continue
        nest = nest_of(statement)
        inner = in_memory_order(nest[-1].body)
        lasts = [each.place[-1].variables for each in touches(inner) if each.place]
        best = max(nest[::-1], key=lambda loop: sum(loop.variable in each for each in lasts))
        for loop in (best, *(each for each in nest[::-1] if each is not best)):
            inner = (replace(loop, body=inner, line=statement.line),)
        done += inner
    return tuple(done)


def _stays_in_iteration(tensor: Tensor, statement: Statement) -> bool:
    """Whether each iteration of a nest first writes one element, and touches no other."""
    if not isinstance(statement, For) or not statement.parallel:
        return False
    inside = list(walk(nest_of(statement)[-1].body))
    first = next(each for each in inside if tensor in each.mentions)
    if not isinstance(first, Store) or tensor in first.reads or first.accumulates:
        return False
    if any(tensor in each.own_reads() or getattr(each, "accumulates", False) for each in inside):
        return False
    counters = {each.variable for each in nest_of(statement)}
    places = {each.place for each in touches((statement,)) if each.tensor is tensor}
    return places == {first.index} and set(first.index) - {algebra.ZERO} == counters


def _with_variable(body: Body, tensor: Tensor, scalar: Term) -> Body:
    loads = {algebra.load(tensor, x.place): scalar for x in touches(body) if x.tensor is tensor}

    def rewrite(each: Statement) -> Statement:
        if isinstance(each, Store) and each.tensor is tensor:
            return Assign(scalar, each.value, line=each.line)
        if tensor not in each.writes:
            return each
        return each.with_bodies(*(tuple(map(rewrite, inner)) for inner in each.bodies()))

    return tuple(map(rewrite, algebra.substitute(body, loads)))


def _fixes(loop: For, variable: Term) -> bool:
    """Whether a variable is used where `substitute` would not replace it."""
    return any(
        variable in subterms(each.terms())
        for each in walk(loop.body)
        if isinstance(each, Allocate | Alias | LibraryCall)
    )
