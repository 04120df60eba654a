"""Constructors for terms. They fold constants, and keep sums of indices in one normal form."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from offload.compiler.ir import (
    BOOL,
    INDEX,
    REAL,
    Body,
    Statement,
    Store,
    Tensor,
    Term,
    size_of,
    term,
)

COMPARISONS = frozenset({"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"})
PREDICATES = COMPARISONS | {"isnan", "isinf", "isfinite", "signbit"}
PARTS = frozenset({"absolute", "real", "imag"})  # These give a real number for a complex one.
_MOST_EXPANDED = 4  # A product of two sums is multiplied out if that gives few terms.
_LINEAR = frozenset({"add", "subtract", "negative", "multiply"})
# The operations that no ufunc of NumPy's matches. The first two are Python's `max` and `min`.
_OWN: dict[str, Callable[..., Any]] = {
    "larger": lambda a, b: b if b > a else a,
    "smaller": lambda a, b: b if b < a else a,
    "wrap": lambda i, n: i % n if -n <= i < n else 0,
    "power": lambda a, b: a**b,
    "complex": complex,
    "erf": math.erf,
    "erfc": math.erfc,
    "real": np.real,
    "imag": np.imag,
}

# A sum is a coefficient for each term that is no sum itself, and a constant.
Sum = tuple[dict[Term, int], int]
Integer = Term | int


@functools.lru_cache(maxsize=1 << 12)
def _index(value: Integer) -> Term:
    if isinstance(value, Term):
        return value
    return term("const", INDEX, (), (value + 2**63) % 2**64 - 2**63)


def const(value: Any, dtype: str = INDEX) -> Term:
    """A constant, converted as a C cast would convert it."""
    if dtype == INDEX and type(value) is int:
        return _index(value)
    with np.errstate(all="ignore"):
        return term("const", dtype, (), np.asarray(value).astype(dtype).item())


ZERO, ONE, TRUE, FALSE = const(0), const(1), const(True, BOOL), const(False, BOOL)


def variable(name: str, dtype: str) -> Term:
    """The variable with this name."""
    return term("var", dtype, (), name)


def load(tensor: Tensor, index: Iterable[Term]) -> Term:
    """An element of a tensor."""
    return term("load", tensor.dtype, tuple(index), tensor)


def stride(tensor: Tensor, axis: int) -> Term:
    """The distance in elements between neighbours on one axis."""
    if tensor.unit_stride and axis == len(tensor.shape) - 1:
        return ONE
    return term("stride", INDEX, (const(axis),), tensor)


def cast(value: Term, dtype: str) -> Term:
    """A value in another type. A complex number becomes only a complex one or a truth value."""
    if value.dtype == dtype:
        return value
    return const(value.data, dtype) if value.op == "const" else term("cast", dtype, (value,))


def select(condition: Term, then: Term, otherwise: Term) -> Term:
    """One of two values."""
    if condition.op == "const":
        return then if condition.data else otherwise
    if otherwise is FALSE:
        return apply("logical_and", condition, then)
    if then is TRUE:
        return apply("logical_or", condition, otherwise)
    return then if then is otherwise else term("select", then.dtype, (condition, then, otherwise))


def result_type(op: str, dtype: str) -> str:
    """The type that an operation gives for operands of one type."""
    if op in PREDICATES:
        return BOOL
    if op == "complex":
        return f"c{2 * size_of(dtype)}"
    return f"f{size_of(dtype) // 2}" if op in PARTS and dtype[0] == "c" else dtype


@functools.lru_cache(maxsize=1 << 15)
def apply(op: str, *args: Term) -> Term:
    """An operation on operands of one type."""
    dtype = args[0].dtype
    made = result_type(op, dtype)
    if dtype == INDEX and op in _LINEAR:
        return from_sum(as_sum(term(op, dtype, args)))
    if all(arg.op == "const" for arg in args) and (op in _OWN or hasattr(np, op)):
        return const(_compute(op, dtype, [arg.data for arg in args]), made)
    if op in ("logical_and", "logical_or"):
        neutral = TRUE if op == "logical_and" else FALSE
        for one, other in (args, args[::-1]):
            if one.op == "const":
                return other if one is neutral else one
    if op == "logical_not" and args[0].op == op:
        return args[0].args[0]
    if dtype == INDEX and op == "floor_divide" and args[1] is ONE:
        return args[0]
    return term(op, made, args)


def _compute(op: str, dtype: str, values: list[Any]) -> Any:
    kind = np.dtype(dtype).type
    with np.errstate(all="ignore"):
        if op == "power" and dtype[0] == "i" and values[1] < 0:
            return 0  # A front end rules this out before the value is used.
        return (_OWN.get(op) or getattr(np, op))(*map(kind, values))


def add(a: Integer, b: Integer) -> Term:
    """The sum of two indices."""
    return apply("add", _index(a), _index(b))


def subtract(a: Integer, b: Integer) -> Term:
    """The difference of two indices."""
    return apply("subtract", _index(a), _index(b))


def multiply(a: Integer, b: Integer) -> Term:
    """The product of two indices."""
    return apply("multiply", _index(a), _index(b))


def product(factors: Iterable[Term]) -> Term:
    """The product of any number of indices."""
    return functools.reduce(multiply, factors, ONE)


def compare(op: str, a: Integer, b: Integer) -> Term:
    """A comparison of two indices."""
    difference = subtract(a, b)
    if difference is ZERO:
        return apply(op, ZERO, ZERO)
    return apply(op, _index(a), _index(b))


def all_of(conditions: Iterable[Term]) -> Term:
    """Whether every condition holds."""
    return functools.reduce(functools.partial(apply, "logical_and"), conditions, TRUE)


def negation(condition: Term) -> Term:
    """Whether a condition fails."""
    return apply("logical_not", condition)


def real(value: Term | float) -> Term:
    """A number as a double."""
    return cast(value, REAL) if isinstance(value, Term) else const(value, REAL)


@functools.lru_cache(maxsize=8192)
def as_sum(value: Term) -> Sum:
    """An index as a sum. The dict is shared, and must not be changed."""
    if value.op == "const":
        return {}, value.data
    if value.op not in _LINEAR:
        return {value: 1}, 0
    first = as_sum(value.args[0])
    if value.op == "negative":
        return combine(({}, 0), first, -1)
    second = as_sum(value.args[1])
    if value.op != "multiply":
        return combine(first, second, 1 if value.op == "add" else -1)
    if first[0] and second[0] and len(first[0]) * len(second[0]) <= _MOST_EXPANDED:
        total = combine(combine(({}, -first[1] * second[1]), first, second[1]), second, first[1])
        for (a, one), (b, other) in itertools.product(first[0].items(), second[0].items()):
            atom = term("multiply", INDEX, tuple(sorted((a, b), key=_rank)))
            total = combine(total, ({atom: 1}, 0), one * other)
        return total
    if first[0] and second[0]:
        return {term("multiply", INDEX, tuple(sorted(value.args, key=_rank))): 1}, 0
    scaled, factor = (first, second[1]) if first[0] else (second, first[1])
    return combine(({}, 0), scaled, factor)


def combine(
    one: tuple[dict[Any, int], int], other: tuple[dict[Any, int], int], factor: int
) -> tuple[dict[Any, int], int]:
    """The sum `one + factor * other`."""
    parts = dict(one[0])
    for atom, coefficient in other[0].items():
        if total := parts.get(atom, 0) + factor * coefficient:
            parts[atom] = total
        else:
            parts.pop(atom, None)
    return parts, one[1] + factor * other[1]


def _rank(value: Term) -> int:
    return value.rank


def from_sum(total: Sum) -> Term:
    """The term for a sum."""
    parts, constant = total
    addends = [
        atom if parts[atom] == 1 else term("multiply", INDEX, (const(parts[atom]), atom))
        for atom in sorted(parts, key=_rank)
    ]
    if constant or not addends:
        addends.append(const(constant))
    return functools.reduce(lambda a, b: term("add", INDEX, (a, b)), addends)


def rebuild(value: Term, args: tuple[Term, ...]) -> Term:
    """The same operation on other operands."""
    if value.op in ("load", "stride"):
        return term(value.op, value.dtype, args, value.data)
    if value.op == "cast":
        return cast(args[0], value.dtype)
    return select(*args) if value.op == "select" else apply(value.op, *args)


def substitution(changes: Mapping[Term, Term]) -> Callable[[Term], Term]:
    """A function that replaces variables or loads wherever they are in a term."""
    done = dict(changes)
    variables = {each for each in changes if each.op == "var"}
    tensors = {each.data for each in changes if each.op == "load"}

    def change(value: Term) -> Term:
        if value not in done:
            if variables.isdisjoint(value.variables) and tensors.isdisjoint(value.tensors):
                return value
            done[value] = rebuild(value, tuple(map(change, value.args)))
        return done[value]

    return change


def substitute(body: Body, changes: Mapping[Term, Term]) -> Body:
    """Replaces what statements read. The shapes of tensors and the terms of aliases stay."""
    change = substitution(changes)
    touched = {each.data if each.op == "load" else each for each in changes}

    def rewrite(statement: Statement) -> Statement:
        if touched.isdisjoint(statement.reads):
            return statement
        bodies = [tuple(map(rewrite, inner)) for inner in statement.bodies()]
        return statement.with_terms(change).with_bodies(*bodies)

    return tuple(map(rewrite, body))


def evaluate(value: Term, known: dict[Term, Any]) -> Any:
    """The value of a term with no loads. `known` has its variables, and gains its parts."""
    if value.op == "const":
        return value.data
    if value not in known:
        args = [evaluate(arg, known) for arg in value.args]
        if value.op == "select":
            known[value] = args[1] if args[0] else args[2]
        elif value.op == "cast":
            known[value] = const(args[0], value.dtype).data
        else:
            known[value] = const(_compute(value.op, value.args[0].dtype, args), value.dtype).data
    return known[value]


def identity(op: str, dtype: str) -> Term:
    """The value that a reduction starts from."""
    if op in ("add", "logical_or", "bitwise_or", "bitwise_xor"):
        return const(0, dtype)
    if op in ("multiply", "logical_and"):
        return const(1, dtype)
    if op == "bitwise_and":
        return const(-1, dtype)
    rises = op in ("maximum", "larger")
    if dtype[0] == "f":
        return const(-np.inf if rises else np.inf, dtype)
    if dtype == BOOL:
        return const(not rises, dtype)
    limits = np.iinfo(dtype)
    return const(limits.min if rises else limits.max, dtype)


def without(value: Term, part: Term, op: str) -> Term | None:
    """`rest`, if `value` is `op(part, rest)` in any order or grouping, and `rest` lacks `part`."""

    def holds(each: Term) -> bool:
        if part.op == "var":
            return part in each.variables
        return each is part or (part.data in each.tensors and any(map(holds, each.args)))

    if value is part:
        return identity(op, value.dtype)
    subtracts = op == "add" and value.op == "subtract"
    if value.op != op and not subtracts:
        return None
    left, right = value.args
    if (
        holds(right)
        and not subtracts
        and (op not in ("larger", "smaller") or value.dtype[0] != "f")
    ):
        left, right = right, left
    if holds(right) or (rest := without(left, part, op)) is None:
        return None
    if left is part:
        return apply("negative", right) if subtracts else right
    return apply(value.op, rest, right)


def as_accumulation(store: Store) -> Store | None:
    """The store as an addition to its element, if that is what it does."""
    if store.accumulates:
        return store
    rest = without(store.value, load(store.tensor, store.index), "add")
    return None if rest is None else replace(store, value=rest, accumulates=True)
