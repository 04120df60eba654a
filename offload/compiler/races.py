"""Checks, for checking mode, that a loop which was promised to be parallel really is.

The loop runs in order. Beside each tensor that it writes are two more, which say for each element
which iteration wrote it last and which one read it first.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace

from offload.compiler import algebra
from offload.compiler.algebra import ZERO
from offload.compiler.ir import (
    INDEX,
    Alias,
    Allocate,
    Body,
    For,
    Require,
    SourceLine,
    Statement,
    Store,
    Tensor,
    Term,
    subterms,
    tensors_in,
    walk,
)

Reporter = Callable[[SourceLine], int]  # It gives the number of the fault for a race at a line.


def with_race_checks(body: Body, report: Reporter) -> Body:
    """The statements, with a check for each promise. A fault's details are two iterations."""
    numbers = itertools.count()

    def visit(statements: Body) -> Body:
        done: list[Statement] = []
        for each in statements:
            each = each.with_bodies(*map(visit, each.bodies()))
            is_promised = isinstance(each, For) and each.promised
            done += _checked(each, next(numbers), report) if is_promised else [each]  # type: ignore[arg-type]
        return tuple(done)

    return visit(body)


def _checked(loop: For, number: int, report: Reporter) -> list[Statement]:
    inside = list(walk(loop.body))
    private = {each.tensor for each in inside if isinstance(each, Allocate | Alias)}
    stores = [each for each in inside if isinstance(each, Store)]
    marks: dict[Tensor, tuple[Tensor, Tensor]] = {}
    before: list[Statement] = []
    for tensor in tensors_in({each.tensor for each in stores} - private):
        own = [each for each in stores if each.tensor is tensor]
        loads = [t for s in inside if s not in own for t in s.terms() if tensor in t.tensors]
        if not loads and all(_only_adds(each) for each in own):
            continue  # Additions become atomic, so their order does not matter.
        writer, reader = (
            Tensor(f"{role}{number}{tensor.name}", INDEX, tensor.shape) for role in "wr"
        )
        marks[tensor] = writer, reader
        before += [step for each in (writer, reader) for step in _cleared(each)]
    turn = algebra.add(loop.variable, 1)

    def check(mark: Tensor, index: tuple[Term, ...], line: SourceLine) -> Require:
        earlier = algebra.load(mark, index)
        fine = [algebra.compare("equal", earlier, each) for each in (ZERO, turn)]
        details = algebra.subtract(earlier, 1), loop.variable
        return Require(algebra.apply("logical_or", *fine), report(line), details, line=line)

    def instrument(body: Body) -> Body:
        done: list[Statement] = []
        for each in body:
            line = each.line if each.line[1] else loop.line
            for load in subterms(each.terms()):
                if load.op == "load" and load.data in marks:
                    writer, reader = marks[load.data]
                    first = algebra.load(reader, load.args)
                    kept = algebra.select(algebra.compare("equal", first, 0), turn, first)
                    done += [check(writer, load.args, line), Store(reader, load.args, kept)]
            if isinstance(each, Store) and each.tensor in marks:
                done += [check(mark, each.index, line) for mark in marks[each.tensor]]
                done.append(Store(marks[each.tensor][0], each.index, turn))
            each = each.with_bodies(*map(instrument, each.bodies()))
            is_marked = isinstance(each, For) and not each.mentions.isdisjoint(marks)
            done.append(replace(each, parallel=False, reductions=()) if is_marked else each)  # type: ignore[call-arg]
        return tuple(done)

    return [*before, replace(loop, body=instrument(loop.body), promised=False)]


def _only_adds(store: Store) -> bool:
    added = algebra.as_accumulation(store)
    return added is not None and store.tensor not in added.value.tensors


def _cleared(tensor: Tensor) -> Body:
    index = tuple(algebra.variable(f"{tensor.name}i{n}", INDEX) for n in range(len(tensor.shape)))
    statement: Statement = Store(tensor, index, ZERO)
    for counter, count in zip(index[::-1], tensor.shape[::-1], strict=True):
        statement = For((statement,), counter, count, parallel=True)
    return Allocate(tensor), statement
