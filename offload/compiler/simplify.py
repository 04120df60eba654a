"""Removes what a procedure does not need, and puts values where they are used.

A front end names every element that it reads. With those names gone, the analyses can see that
`t = a[i]; a[i] = t + x` adds to an element.
"""

import functools
from collections import Counter
from collections.abc import Callable, Iterable

from offload.compiler import algebra
from offload.compiler.ir import (
    INDEX,
    Alias,
    Allocate,
    Assign,
    Body,
    For,
    Forever,
    If,
    Labelled,
    Leave,
    LibraryCall,
    Overlaps,
    Require,
    Statement,
    Store,
    Symbol,
    Term,
    subterms,
    term,
    walk,
)

_BARRIERS = frozenset({For, Forever, Allocate, Alias, LibraryCall})
_LARGEST_TERM = 200


def prune(body: Body, outputs: Iterable[Symbol]) -> Body:
    """Drops assignments and aliases that nothing reads, and jumps that change nothing."""
    needed = set(outputs)
    definitions: dict[Symbol, list[Statement]] = {}
    for statement in walk(body):
        if isinstance(statement, Assign | Alias):
            definitions.setdefault(statement.own_writes()[0], []).append(statement)
        else:
            needed.update(statement.own_reads())
            needed.update(() if isinstance(statement, Allocate) else statement.own_writes())
            for value in statement.terms():
                needed.update(value.variables, value.tensors)
    pending = list(needed)
    while pending:
        for statement in definitions.pop(pending.pop(), ()):
            pending += statement.reads - needed
            needed |= statement.reads
    return _pruned(body, needed)


def _pruned(body: Body, needed: set[Symbol]) -> Body:
    kept: list[Statement] = []
    for statement in body:
        if isinstance(statement, Assign | Alias | Allocate):
            is_idle = isinstance(statement, Assign) and statement.value is statement.target
            if statement.own_writes()[0] in needed and not is_idle:
                kept.append(statement)
            continue
        bodies = [_pruned(inner, needed) for inner in statement.bodies()]
        if isinstance(statement, Labelled):
            bodies = [_without_last_jump(bodies[0], statement.label)]
            if not any(statement.label in each.exits for each in bodies[0]):
                kept += bodies[0]
                continue
        if any(bodies) or not isinstance(statement, If | For):
            kept.append(statement.with_bodies(*bodies))
    return tuple(kept)


def _without_last_jump(body: Body, label: int) -> Body:
    if not body:
        return body
    last = body[-1]
    if isinstance(last, Leave) and last.label == label:
        return body[:-1]
    if isinstance(last, If):
        bodies = (_without_last_jump(inner, label) for inner in last.bodies())
        return (*body[:-1], last.with_bodies(*bodies))
    return body


def forward(body: Body, outputs: Iterable[Symbol], overlaps: Overlaps) -> Body:
    """Replaces a variable by its value, where that costs nothing and changes nothing."""
    assignments: Counter[Symbol] = Counter(outputs)
    uses: Counter[Term] = Counter()
    for statement in walk(body):
        assignments.update(statement.own_writes())
        uses.update(_variables_of(statement))

    def forwarded(statements: Body) -> Body:
        rest = [each.with_bodies(*map(forwarded, each.bodies())) for each in statements]
        for position in reversed(range(len(rest))):
            definition = rest[position]
            if isinstance(definition, Assign) and assignments[definition.target] == 1:
                later = rest[position + 1 :]
                if _can_forward(definition, later, uses[definition.target], overlaps):
                    changes = {definition.target: definition.value}
                    after = algebra.substitute(tuple(later), changes)
                    uses.subtract(_variables_of(definition))
                    for old, new in zip(later, after, strict=True):
                        if old is not new:
                            uses.subtract(v for each in walk([old]) for v in _variables_of(each))
                            uses.update(v for each in walk([new]) for v in _variables_of(each))
                    rest[position:] = after
        return tuple(rest)

    return forwarded(body)


def _variables_of(statement: Statement) -> frozenset[Term]:
    return frozenset().union(*(value.variables for value in statement.terms()))


def _can_forward(definition: Assign, later: list[Statement], uses: int, overlaps: Overlaps) -> bool:
    """Whether all the uses are in `later`, outside loops, and before the value's parts change."""
    target, value = definition.target, definition.value
    if uses > 1 and value.op not in ("load", "var", "cast"):
        return False
    if sum(1 for _ in subterms([value])) > _LARGEST_TERM:
        return False
    sources = overlaps.widen(definition.reads)

    def scan(statements: Iterable[Statement], left: int) -> int:
        """How many uses remain after the statements, or -1 if one of them cannot take the value."""
        for statement in statements:
            if not left:
                break
            if target in statement.reads:
                if not _BARRIERS.isdisjoint(statement.kinds):
                    return -1
                left -= target in _variables_of(statement)
                for inner in statement.bodies():
                    here = sum(target in _variables_of(each) for each in walk(inner))
                    if here and scan(inner, here):
                        return -1
                    left -= here
            if left and not sources.isdisjoint(statement.writes):
                return -1
        return left

    return scan(later, uses) == 0


def hoist(body: Body, is_fixed: Callable[[Term], bool]) -> Body:
    """Computes once, at the start, the terms in loops that depend on the inputs alone."""
    changes: dict[Term, Term] = {}
    seen: set[Term] = set()

    def find(value: Term) -> None:
        if value.args and value not in seen:
            seen.add(value)
            is_sum = value.dtype == INDEX and value.op in ("add", "multiply")
            if is_fixed(value) and not is_sum:
                changes[value] = algebra.variable(f"fixed{len(changes)}", value.dtype)
            else:
                for arg in value.args:
                    find(arg)

    @functools.cache
    def change(value: Term) -> Term:
        if value in changes or not value.args:
            return changes.get(value, value)
        return term(value.op, value.dtype, tuple(map(change, value.args)), value.data)

    def visit(statement: Statement, in_loop: bool) -> Statement:
        if in_loop and isinstance(statement, Assign | Store | Require | If):
            for value in statement.terms():
                find(value)
            statement = statement.with_terms(change)
        in_loop = in_loop or isinstance(statement, For | Forever)
        bodies = (tuple(visit(each, in_loop) for each in inner) for inner in statement.bodies())
        return statement.with_bodies(*bodies)

    rest = [visit(each, False) for each in body]
    return (*(Assign(variable, value) for value, variable in changes.items()), *rest)
