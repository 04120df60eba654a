"""The loop IR: typed terms over strided tensors, and structured statements. All are immutable.

A front end makes promotion, bounds checks and overlapping assignment explicit. So the operands of
an operation have the types that it computes in, every index is in range, and statements mean what
they would mean in C. Loops count from zero by one.

A variable or a tensor that is mentioned only inside one loop is defined anew in each iteration
before it is read. The analyses rely on that to tell what is private to an iteration.
"""

from __future__ import annotations

import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

# A type is NumPy's letter for its kind, followed by its size in bytes.
TYPES = ("b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8", "c8", "c16")
BOOL, INDEX, REAL = "b1", "i8", "f8"

SourceLine = tuple[str, int]
NOWHERE: SourceLine = ("", 0)


class NotCompilable(Exception):
    """The code has no translation that is known to be right. The message says why."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """A strided array. Its address and its strides are known only when the code runs."""

    name: str
    dtype: str
    shape: tuple[Term, ...]
    # It says whether neighbours on the last axis are neighbours in memory.
    unit_stride: bool = True


class Term:
    """A value with no side effects. Equal terms are one object, so `is` compares them.

    `op` is "const", "var", "load", "stride", "cast", "select", or the name of an operation, which
    is NumPy's name where NumPy has one. Both arms of a "select" may be evaluated.
    """

    __slots__ = ("__weakref__", "args", "data", "dtype", "op", "rank", "tensors", "variables")
    op: str
    dtype: str
    args: tuple[Term, ...]
    data: Any  # This is a constant's value, a variable's name, or the tensor of a load or a stride.
    rank: int  # It orders terms in the same way in every process.
    variables: frozenset[Term]
    tensors: frozenset[Tensor]

    def __repr__(self) -> str:
        if not self.args:
            return str(self.data)
        name = self.data.name if self.op == "load" else self.op
        return f"{name}({', '.join(map(repr, self.args))})"


_terms: WeakValueDictionary[Any, Term] = WeakValueDictionary()
_interning = threading.RLock()


def term(op: str, dtype: str, args: tuple[Term, ...] = (), data: Any = None) -> Term:
    """The one term with these parts. `algebra` has the constructors that also simplify."""
    key = (op, dtype, args, repr(data) if op == "const" else data)
    found = _terms.get(key)
    if found is None:
        found = Term()
        found.op, found.dtype, found.args, found.data = op, dtype, args, data
        label = data.name if isinstance(data, Tensor) else data
        found.rank = zlib.crc32(f"{op}{dtype}{label}{[arg.rank for arg in args]}".encode())
        found.variables = _union([arg.variables for arg in args], found if op == "var" else None)
        own = data if isinstance(data, Tensor) else None
        found.tensors = _union([arg.tensors for arg in args], own)
        with _interning:
            found = _terms.setdefault(key, found)
    return found


def _union(sets: list[frozenset[Any]], extra: Any = None) -> frozenset[Any]:
    if len(sets) == 1 and extra is None:
        return sets[0]
    return frozenset(() if extra is None else (extra,)).union(*sets)


def subterms(roots: Iterable[Term]) -> Iterator[Term]:
    """Each distinct term under `roots`, once."""
    seen, pending = set(), list(roots)
    while pending:
        if (each := pending.pop()) not in seen:
            seen.add(each)
            pending += each.args
            yield each


Symbol = Term | Tensor  # A term here is always a variable.


@dataclass(frozen=True, eq=False)
class Statement:
    """The base of the statements. The sets below cover the nested statements too."""

    line: SourceLine = field(default=NOWHERE, kw_only=True)

    def terms(self) -> tuple[Term, ...]:
        """The terms that the statement itself evaluates."""
        return ()

    def bodies(self) -> tuple[Body, ...]:
        """The statements nested in it."""
        return ()

    def with_bodies(self, *bodies: Body) -> Statement:
        """The same statement around other bodies."""
        return self

    def with_terms(self, change: Callable[[Term], Term]) -> Statement:
        """The same statement with its own terms changed."""
        return self

    def own_reads(self) -> tuple[Symbol, ...]:
        """What it reads that its terms do not show."""
        return ()

    def own_writes(self) -> tuple[Symbol, ...]:
        """The variables that it assigns, and the tensors that it defines or stores to."""
        return ()

    @cached_property
    def reads(self) -> frozenset[Symbol]:
        parts: list[frozenset[Any]] = [frozenset(self.own_reads())]
        for each in self.terms():
            parts += each.variables, each.tensors
        return _union(parts + [inner.reads for body in self.bodies() for inner in body])

    @cached_property
    def writes(self) -> frozenset[Symbol]:
        inner = [each.writes for body in self.bodies() for each in body]
        return _union([frozenset(self.own_writes()), *inner])

    @cached_property
    def mentions(self) -> frozenset[Symbol]:
        return self.reads | self.writes

    @cached_property
    def kinds(self) -> frozenset[type]:
        """The classes of this statement and of those inside it."""
        return _union([each.kinds for body in self.bodies() for each in body], type(self))

    @cached_property
    def exits(self) -> frozenset[int]:
        """The labels outside the statement that it may leave."""
        inner = _union([each.exits for body in self.bodies() for each in body])
        if isinstance(self, Labelled):
            return inner - {self.label}
        return frozenset({self.label}) if isinstance(self, Leave) else inner


Body = tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Assign(Statement):
    """Gives a variable a value."""

    target: Term
    value: Term

    def terms(self) -> tuple[Term, ...]:
        return (self.value,)

    def with_terms(self, change: Callable[[Term], Term]) -> Statement:
        return replace(self, value=change(self.value))

    def own_writes(self) -> tuple[Symbol, ...]:
        return (self.target,)


@dataclass(frozen=True, eq=False)
class Store(Statement):
    """Writes an element. If it `accumulates`, it adds to the element, and threads may collide."""

    tensor: Tensor
    index: tuple[Term, ...]
    value: Term
    accumulates: bool = False

    def terms(self) -> tuple[Term, ...]:
        return (*self.index, self.value)

    def with_terms(self, change: Callable[[Term], Term]) -> Statement:
        return replace(self, index=tuple(map(change, self.index)), value=change(self.value))

    def own_writes(self) -> tuple[Symbol, ...]:
        return (self.tensor,)


@dataclass(frozen=True, eq=False)
class Require(Statement):
    """Reports a numbered fault, with up to two integers, unless the condition holds.

    A kernel goes on after a fault, so the statements that follow must be safe either way.
    """

    condition: Term
    fault: int
    details: tuple[Term, ...] = ()

    def terms(self) -> tuple[Term, ...]:
        return (self.condition, *self.details)

    def with_terms(self, change: Callable[[Term], Term]) -> Statement:
        details = tuple(map(change, self.details))
        return replace(self, condition=change(self.condition), details=details)


@dataclass(frozen=True, eq=False)
class Compound(Statement):
    """The base of the statements that have one body."""

    body: Body

    def bodies(self) -> tuple[Body, ...]:
        return (self.body,)

    def with_bodies(self, *bodies: Body) -> Statement:
        return replace(self, body=bodies[0])


@dataclass(frozen=True, eq=False)
class For(Compound):
    """Runs its body `count` times, or not at all if that is negative."""

    variable: Term
    count: Term
    parallel: bool = False  # Its iterations may run in any order, or at once.
    # Each variable comes with the operation that accumulates into it.
    reductions: tuple[tuple[Term, str], ...] = ()
    promised: bool = False  # The programmer says that iterations share no element.
    obstacle: str = ""  # This says why it is not parallel.

    def terms(self) -> tuple[Term, ...]:
        return (self.count,)

    def with_terms(self, change: Callable[[Term], Term]) -> Statement:
        return replace(self, count=change(self.count))

    def own_writes(self) -> tuple[Symbol, ...]:
        return (self.variable,)


@dataclass(frozen=True, eq=False)
class Forever(Compound):
    """Repeats its body until that leaves."""


@dataclass(frozen=True, eq=False)
class Labelled(Compound):
    """A body that a `Leave` inside it can jump to the end of."""

    label: int


@dataclass(frozen=True, eq=False)
class Leave(Statement):
    """Jumps to the end of the enclosing statement with this label."""

    label: int


@dataclass(frozen=True, eq=False)
class If(Statement):
    """Runs one of two bodies."""

    condition: Term
    then: Body
    otherwise: Body = ()

    def terms(self) -> tuple[Term, ...]:
        return (self.condition,)

    def with_terms(self, change: Callable[[Term], Term]) -> Statement:
        return replace(self, condition=change(self.condition))

    def bodies(self) -> tuple[Body, ...]:
        return self.then, self.otherwise

    def with_bodies(self, *bodies: Body) -> Statement:
        return replace(self, then=bodies[0], otherwise=bodies[1])


@dataclass(frozen=True, eq=False)
class Allocate(Statement):
    """Gives a tensor new memory, in C order."""

    tensor: Tensor

    def terms(self) -> tuple[Term, ...]:
        return self.tensor.shape

    def own_writes(self) -> tuple[Symbol, ...]:
        return (self.tensor,)


@dataclass(frozen=True, eq=False)
class Alias(Statement):
    """Makes a tensor a view of another's memory. The offset and the strides count elements."""

    tensor: Tensor
    base: Tensor
    offset: Term
    strides: tuple[Term, ...]

    def terms(self) -> tuple[Term, ...]:
        return (self.offset, *self.strides, *self.tensor.shape)

    def own_reads(self) -> tuple[Symbol, ...]:
        return (self.base,)

    def own_writes(self) -> tuple[Symbol, ...]:
        return (self.tensor,)


@dataclass(frozen=True, eq=False)
class LibraryCall(Compound):
    """Has the launcher's caller fill `result`, which was just allocated, by a numbered routine.

    A body that is not empty computes the same, in about `work` steps. Kernels and small calls run
    that body in place of the routine.
    """

    routine: int
    arguments: tuple[Tensor, ...]
    result: Tensor
    work: Term

    def terms(self) -> tuple[Term, ...]:
        return (self.work,)

    def own_reads(self) -> tuple[Symbol, ...]:
        return self.arguments

    def own_writes(self) -> tuple[Symbol, ...]:
        return (self.result,)


class Overlaps:
    """Which tensors may share memory while both are in use."""

    def __init__(self) -> None:
        self._others: dict[Tensor, set[Tensor]] = {}

    def add(self, one: Tensor, other: Tensor) -> None:
        """Notes that two tensors may share memory."""
        self._others.setdefault(one, {one}).add(other)
        self._others.setdefault(other, {other}).add(one)

    def inherit(self, tensor: Tensor, base: Tensor) -> None:
        """Notes that a tensor lies in `base`, and so may share memory with all that `base` may."""
        for other in list(self.of(base)):
            self.add(tensor, other)

    def of(self, tensor: Tensor) -> set[Tensor]:
        """The tensor itself, and those that may share its memory."""
        return self._others.get(tensor) or {tensor}

    def widen(self, symbols: Iterable[Symbol]) -> set[Symbol]:
        """The symbols, and the tensors that may share memory with any of them."""
        found: set[Symbol] = set(symbols)
        return found.union(*(self.of(each) for each in found if isinstance(each, Tensor)))


@dataclass(frozen=True, eq=False)
class Procedure:
    """What a front end hands over.

    The shape of an input tensor consists of variables, which the caller sets with it. The body is
    right only for inputs that meet the guards, and whose tensors overlap no more than is noted.
    """

    inputs: tuple[Symbol, ...]
    outputs: tuple[Symbol, ...]
    guards: tuple[Term, ...]
    overlaps: Overlaps
    body: Body

    @property
    def given(self) -> frozenset[Symbol]:
        """What the caller sets: the inputs, and the variables in their shapes."""
        return frozenset(self.inputs).union(*(each.shape for each in tensors_in(self.inputs)))


def walk(body: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement, each before those inside it."""
    for statement in body:
        yield statement
        for inner in statement.bodies():
            yield from walk(inner)


def reads_of(body: Iterable[Statement]) -> frozenset[Symbol]:
    """What any of the statements reads."""
    return _union([statement.reads for statement in body])


def writes_of(body: Iterable[Statement]) -> frozenset[Symbol]:
    """What any of the statements writes."""
    return _union([statement.writes for statement in body])


def mentions_of(body: Iterable[Statement]) -> frozenset[Symbol]:
    """What any of the statements reads or writes."""
    return _union([statement.mentions for statement in body])


def varies(value: Term, changing: frozenset[Symbol] | set[Symbol]) -> bool:
    """Whether a term reads memory, or one of the variables that change."""
    return bool(value.tensors) or not changing.isdisjoint(value.variables)


def name_of(symbol: Symbol) -> str:
    """The name of a variable or a tensor, which is also its name in C."""
    return symbol.name if isinstance(symbol, Tensor) else str(symbol.data)


def variables_in(symbols: Iterable[Symbol]) -> list[Term]:
    """The variables among some symbols, in a fixed order."""
    return sorted((each for each in symbols if isinstance(each, Term)), key=name_of)


def tensors_in(symbols: Iterable[Symbol]) -> list[Tensor]:
    """The tensors among some symbols, in a fixed order."""
    return sorted((each for each in symbols if isinstance(each, Tensor)), key=name_of)


def size_of(dtype: str) -> int:
    """The bytes in one value of a type."""
    return int(dtype[1:])
