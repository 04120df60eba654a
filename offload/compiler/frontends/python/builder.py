"""Collects the statements of a region, in one pass over its code.

The front end starts by assuming the best: that no array needs memory, and that no variable changes
its type in a loop. When a pass finds an assumption to be wrong it records a decision, and the code
is read again. Decisions only accumulate, so the passes end.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from offload.compiler import algebra
from offload.compiler.algebra import ONE, TRUE, ZERO
from offload.compiler.frontends.python.attributes import Attributes
from offload.compiler.frontends.python.inputs import DeviceNumber, Inputs
from offload.compiler.frontends.python.source import FunctionSource
from offload.compiler.frontends.python.values import Contents, Index, SliceValue, number
from offload.compiler.ir import (
    INDEX,
    NOWHERE,
    Allocate,
    Assign,
    Body,
    For,
    NotCompilable,
    Overlaps,
    Require,
    SourceLine,
    Statement,
    Tensor,
    Term,
    tensors_in,
)
from offload.compiler.proofs import Prover, range_facts


class WillFail(NotCompilable):
    """With these very inputs the code fails, so Python is to run it. Other inputs may compile."""


class Fault(NamedTuple):
    """What a failed `Require` means. With no `kind`, only Python can carry on from there."""

    kind: type[Exception] | None
    message: str  # Its details fill any `{}`.
    line: SourceLine
    function: str


@dataclass
class Decisions:
    """What earlier passes have found out. The keys are sites."""

    flags: set[Hashable] = field(default_factory=set)
    kinds: dict[Hashable, frozenset[str]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Gap(Statement):
    """A place for statements that are not known yet."""

    statements: list[Statement]


class IRBuilder:
    """For one pass."""

    def __init__(self, inputs: Inputs, attributes: Attributes, decisions: Decisions) -> None:
        self.inputs, self.attributes, self.decisions = inputs, attributes, decisions
        self.attribute_stores = 0  # It counts the assignments to attributes that have been read.
        self.open_loops: list[Hashable] = []  # These are the sites of the enclosing loops' heads.
        self.again = False  # It says whether this pass has made a decision, and so is void.
        self.prover, self.overlaps = Prover(), Overlaps()
        self.prover.samples = dict(inputs.samples)
        self.prover.inputs = set(inputs.samples)
        for one, other in inputs.overlapping:
            self.overlaps.add(one, other)
        self.sites: dict[Tensor, Hashable] = {each: each for each in tensors_in(inputs.symbols)}
        self.births: dict[Tensor, int] = {}
        self.faults: list[Fault] = []
        self.routines: list[Callable[..., Any]] = []
        self.operations = 0  # It says how many kernels the code would take without the compiler.
        self.has_loop = False
        # These are the lines of the statements that have been read.
        self.lines: list[SourceLine] = []
        self.inlined: list[FunctionSource] = []
        self.depth = 0  # It says how many of the open bodies may not run.
        self.line, self.function = NOWHERE, ""
        self.place: Hashable = None  # This is the node being read, with the calls that led to it.
        self.loops: tuple[int, ...] = ()
        self.condition = TRUE  # A `Require` applies only where this holds.
        self.counters: set[Term] = set()  # These are the variables of the program's loops.
        # These are the variables that are assigned more than once.
        self.owners: dict[Term, Hashable] = {}
        # This has the highest kind that each enclosing loop's tag can hold.
        self.ceilings: dict[Term, int] = {}
        # These bound the sizes of integers, in terms of the inputs.
        self.magnitudes: dict[Term, Term] = {}
        self.clock = 0
        # This has the time at which each tensor was last written.
        self.written: dict[Tensor, int] = {}
        self.probing = False  # It says whether formulas are being looked at, and not used.
        self.faulting: list[Contents] = []
        self._bodies: list[list[Statement]] = [[]]
        self._memos: list[dict[Hashable, Term]] = [{}]
        self._numbers = itertools.count(1)
        self._visits: Counter[Hashable] = Counter()

    def read_input(self, expression: str) -> Any:
        """An input's value."""
        value = self.inputs.read(expression)
        self.note_inputs()
        return self.loaded(value)

    def loaded(self, value: Any) -> Any:
        """An input, with each element that is on the device read into a variable."""
        if isinstance(value, DeviceNumber):
            return number(self.snapshot(algebra.load(value.tensor, ())))
        if isinstance(value, SliceValue):
            return SliceValue(*map(self.loaded, (value.start, value.stop, value.step)))
        return tuple(map(self.loaded, value)) if isinstance(value, tuple) else value

    def note_inputs(self) -> None:
        """Tells the prover of new inputs. A new overlap voids what was proved without it."""
        for variable in self.inputs.samples.keys() - self.prover.inputs:
            self.prover.add_input(variable, self.inputs.samples[variable])
        self.sites.update((each, each) for each in self.inputs.symbols if isinstance(each, Tensor))
        self.again |= any(b not in self.overlaps.of(a) for a, b in self.inputs.overlapping)

    def site(self) -> Hashable:
        """A key for the operation at hand, which the next pass will give it too."""
        self._visits[self.place] += 1
        return self.place, self._visits[self.place]

    def decide(self, *flag: Hashable) -> None:
        """Records a decision, and calls for another pass if it is new."""
        self.again |= flag not in self.decisions.flags
        self.decisions.flags.add(flag)

    def decided(self, *flag: Hashable) -> bool:
        """Whether some pass has made a decision."""
        return flag in self.decisions.flags

    def serial(self) -> int:
        """A number that this pass has not used."""
        return next(self._numbers)

    def variable(self, dtype: str) -> Term:
        """A new variable."""
        return algebra.variable(f"v{self.serial()}", dtype)

    def tensor(self, dtype: str, shape: Index, unit: bool = True, site: Hashable = None) -> Tensor:
        """A new tensor, which the caller has yet to define."""
        birth = self.serial()
        made = Tensor(f"t{birth}", dtype, shape, unit)
        self.births[made] = birth
        self.sites[made] = site or self.site()
        return made

    def allocate(self, dtype: str, shape: Index, site: Hashable = None) -> Tensor:
        """A new tensor with memory of its own."""
        self.emit(Allocate(made := self.tensor(dtype, shape, site=site)))
        return made

    def note_write(self, tensor: Tensor) -> None:
        """Makes stale every formula so far that reads this tensor."""
        self.clock += 1
        self.written[tensor] = self.clock

    def emit(self, *statements: Statement) -> None:
        """Adds statements at the present place."""
        for each in statements:
            if each.line is NOWHERE:
                object.__setattr__(each, "line", self.line)  # Nothing has seen it yet.
        self._bodies[-1] += statements

    def steady(self, facts: Iterable[Term]) -> list[Term]:
        """The facts that no later assignment can undo."""
        return [each for each in facts if self.owners.keys().isdisjoint(each.variables)]

    @contextmanager
    def nested(
        self,
        facts: Iterable[Term] = (),
        body: list[Statement] | None = None,
        is_certain: bool = False,
    ) -> Iterator[list[Statement]]:
        """Meanwhile statements go to another body, in which more is known.

        It `is_certain` if it runs whenever the body around it does.
        """
        self.depth += not is_certain
        self._bodies.append([] if body is None else body)
        self._memos.append({})
        try:
            with self.prover.assuming(self.steady(facts)):
                yield self._bodies[-1]
        finally:
            self._bodies.pop()
            self._memos.pop()
            self.depth -= not is_certain

    def gap(self) -> list[Statement]:
        """A list whose statements will stand at the present place."""
        self.emit(gap := Gap([]))
        return gap.statements

    def remembered(self, key: Hashable) -> Term | None:
        """What `remember` was told, in this body or one around it."""
        return next((memo[key] for memo in self._memos if key in memo), None)

    def remember(self, key: Hashable, value: Term) -> None:
        """Keeps a term for the rest of the present body."""
        self._memos[-1][key] = value

    def snapshot(self, value: Term) -> Term:
        """A term that keeps its present value, whatever is assigned or stored later."""
        if not value.tensors and self.owners.keys().isdisjoint(value.variables):
            return value
        self.emit(Assign(copy := self.variable(value.dtype), value))
        return copy

    def fault(self, kind: type[Exception] | None, message: str, line: SourceLine = NOWHERE) -> int:
        """The number of a fault."""
        fault = Fault(kind, message, self.line if line is NOWHERE else line, self.function)
        if fault not in self.faults:
            self.faults.append(fault)
        return self.faults.index(fault) + 1

    def require(
        self, condition: Term, kind: type[Exception] | None, message: str, *details: Term
    ) -> None:
        """Checks a condition: before the region starts if it can, and otherwise here."""
        condition = algebra.apply("logical_or", algebra.negation(self.condition), condition)
        if self.prover.guard(condition):
            return
        if self.prover.is_fixed(condition) and not self.depth:
            raise WillFail(message.format(*map(self.prover.sample, details)))
        self.emit(Require(condition, self.fault(kind, message), details))

    def decision_of(self, condition: Term) -> bool | None:
        """Which way a branch goes, if that follows from the inputs' flags and sizes."""
        if self.prover.is_fixed(condition):
            if condition.op != "const" and any(v.dtype[0] in "fc" for v in condition.variables):
                return None
            return self.prover.guard(condition) or not self.prover.guard(
                algebra.negation(condition)
            )
        return None

    def sweep(
        self, shape: Index, step: Callable[[Index], None], reductions: tuple[Any, ...] = ()
    ) -> Body:
        """A parallel nest over a shape, around what `step` emits. The caller emits it."""
        index = tuple(ZERO if extent is ONE else self.variable(INDEX) for extent in shape)
        loops = [pair for pair in zip(index, shape, strict=True) if pair[0] is not ZERO]
        with self.nested(fact for pair in loops for fact in range_facts(*pair)) as inner:
            step(index)
        body = tuple(inner)
        for counter, count in reversed(loops):
            body = (For(body, counter, count, True, reductions, line=self.line),)
        return body

    def finish(self) -> Body:
        """The statements, with their gaps filled."""
        return _filled(self._bodies[0])


def _filled(body: Iterable[Statement]) -> Body:
    done: list[Statement] = []
    for each in body:
        if isinstance(each, Gap):
            done += _filled(each.statements)
        else:
            done.append(each.with_bodies(*map(_filled, each.bodies())))
    return tuple(done)
