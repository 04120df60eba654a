"""Python's built-in functions, the `math` module, and what loops can run over."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from offload.compiler import algebra
from offload.compiler.algebra import ZERO, apply, cast, negation, real
from offload.compiler.frontends.python import (
    arrays,
    creation,
    indexing,
    numbers,
    reductions,
    ufuncs,
)
from offload.compiler.frontends.python.builder import IRBuilder
from offload.compiler.frontends.python.registry import FUNCTIONS, an_array, compiles, items_of
from offload.compiler.frontends.python.scopes import settled
from offload.compiler.frontends.python.values import (
    NONE,
    PYTHON_TYPES,
    ArrayView,
    Axis,
    Held,
    Iteration,
    ListDisplay,
    Masked,
    Number,
    OneShot,
    SliceValue,
    describe,
    literal_number,
    number,
)
from offload.compiler.ir import BOOL, INDEX, NotCompilable, Term
from offload.compiler.prange import prange

# For each function: its operation, and an argument outside its domain, at a pole, and too large.
_MATH: dict[str, tuple[str, str, str, str]] = {
    "sqrt": ("sqrt", "-1", "", ""),
    "exp": ("exp", "", "", "1e9"),
    "expm1": ("expm1", "", "", "1e9"),
    "log1p": ("log1p", "-2", "-1", ""),
    "pow": ("power", "-1, 0.5", "", ""),
    "atan2": ("arctan2", "", "", ""),
    "atan": ("arctan", "", "", ""),
    "asinh": ("arcsinh", "", "", ""),
    "acosh": ("arccosh", "0", "", ""),
    "atanh": ("arctanh", "2", "1", ""),
    "fabs": ("absolute", "", "", ""),
    "fmod": ("fmod", "1, 0", "", ""),
    **{name: (name, "-1", "0", "") for name in ("log", "log2", "log10")},
    **{name: (name, "math.inf", "", "") for name in ("sin", "cos", "tan")},
    **{name: (f"arc{name[1:]}", "2", "", "") for name in ("asin", "acos")},
    **{name: (name, "", "", "1e9") for name in ("sinh", "cosh")},
    **{name: (name, "", "", "") for name in ("tanh", "erf", "erfc", "hypot", "copysign", "cbrt")},
    **{name: (name, "", "", "") for name in ("isnan", "isinf", "isfinite", "radians", "degrees")},
}
_BINARY = frozenset({"pow", "atan2", "fmod", "hypot", "copysign"})


def a_number(builder: IRBuilder, value: Any, is_real: bool = True) -> Number:
    """An argument that has to be a number."""
    value = arrays.as_scalar(builder, value)
    if not isinstance(value, Number) or (is_real and value.term.dtype[0] == "c"):
        raise NotCompilable(f"{describe(value)} is used where the compiler needs a real number")
    return value


def _math(name: str, builder: IRBuilder, *given: Any) -> Number:
    if len(given) != 1 + (name in _BINARY):
        raise NotCompilable(f"the compiler has no math.{name} with these arguments")
    op, outside, pole, large = _MATH[name]
    args = [real(a_number(builder, each).term) for each in given]
    result = ufuncs.on_terms(op, args)
    if outside:
        were_numbers = algebra.all_of(negation(apply("isnan", each)) for each in args)
        undefined = apply("logical_and", were_numbers, apply("isnan", result))
        builder.require(negation(undefined), *numbers.failure_of(f"math.{name}({outside})"))
    if pole or large:
        numbers.require_finite(builder, args, result, f"math.{name}({pole or large})")
    if name == "pow":
        builder.require(negation(apply("isinf", result)), None, "math.pow gives an infinity")
    return number(result, "bool" if name.startswith("is") else "float")


def _to_integer(op: str, builder: IRBuilder, value: Any, /) -> Number:
    if isinstance(value, ArrayView) and op != "trunc":
        raise NotCompilable("an array is rounded to a Python integer")
    given = a_number(builder, value)
    if op == "rint" and BOOL in given.kinds:
        raise NotCompilable("one of NumPy's booleans is rounded")
    term, is_python = given.term, given.kinds == ("int",)
    if term.dtype[0] == "f":
        term = apply(op, term)
    if term.dtype[0] == "f" or term.dtype == "u8":
        builder.require(ufuncs.fits(builder, term, INDEX), None, "a number has no 62-bit integer")
    elif (
        term.dtype == INDEX and not is_python and not numbers.is_below(builder, term, numbers.LIMIT)
    ):
        # The sum of a counter and a small step is not checked, so it must start within the limit.
        fits = apply("less", apply("absolute", real(term)), real(numbers.LIMIT))
        builder.require(fits, None, "a number has no 62-bit integer")
    return number(cast(term, INDEX), "int")


for _name in _MATH:
    compiles(getattr(math, _name))(functools.partial(_math, _name))
for _function, _op in ((math.floor, "floor"), (math.ceil, "ceil"), (int, "trunc"), (round, "rint")):
    compiles(_function)(functools.partial(_to_integer, _op))


@compiles(float)
def _float(builder: IRBuilder, value: Any, /) -> Number:
    text = getattr(value, "original", None)
    if isinstance(text, str) and text.lower().lstrip("+-") in ("inf", "nan"):
        return literal_number(float(text))
    return number(real(a_number(builder, value).term), "float")


@compiles(complex)
def _complex(builder: IRBuilder, re: Any, im: Any = None, /) -> Number:
    if im is None:
        return number(cast(a_number(builder, re, is_real=False).term, "c16"), "complex")
    parts = (real(a_number(builder, each).term) for each in (re, im))
    return number(apply("complex", *parts), "complex")


@compiles(bool)
def _bool(builder: IRBuilder, value: Any, /) -> Number:
    return number(numbers.truth(a_number(builder, value, is_real=False)), "bool")


def operate(builder: IRBuilder, name: str, operands: list[Any]) -> Any:
    """An operator on numbers or arrays, by the name of its ufunc."""
    if all(isinstance(each, Number) for each in operands):
        return numbers.operate(builder, name, operands)
    if name == "power":
        return arrays.power(builder, *operands)
    return arrays.call_ufunc(builder, getattr(np, name), operands)


@compiles(abs)
def _abs(builder: IRBuilder, value: Any, /) -> Any:
    return operate(builder, "absolute", [value])


@compiles(pow)
def _pow(builder: IRBuilder, base: Any, exponent: Any, /) -> Any:
    return operate(builder, "power", [base, exponent])


def _extreme(op: str, comparison: str, builder: IRBuilder, *given: Any) -> Any:
    """Python keeps the first of equal values, and passes over a NaN that comes later."""
    values = given if len(given) > 1 else items_of(builder, given[0] if given else None)
    if not values or not all(isinstance(each, Number) for each in values):
        raise NotCompilable("the compiler has Python's min and max only for a few numbers")
    best = a_number(builder, values[0])
    for each in (a_number(builder, value) for value in values[1:]):
        if len({*best.kinds, *each.kinds}) == 1:
            best = Number(apply(op, best.term, each.term), best.kinds)
        else:
            beats = numbers.operate(builder, comparison, [each, best])
            best = numbers.either(builder, numbers.truth(beats), each, best)
    return best


compiles(max)(functools.partial(_extreme, "larger", "greater"))
compiles(min)(functools.partial(_extreme, "smaller", "less"))


@compiles(len)
def _len(builder: IRBuilder, value: Any, /) -> Number:
    if isinstance(value, Masked):
        return number(reductions.size_of(builder, value), "int")
    if isinstance(value, Held) and type(value.sample) is list:
        return builder.read_input(f"len({value.slot})")  # type: ignore[no-any-return]
    if (items := items_of(builder, value)) is not None:
        return literal_number(len(items))
    if not an_array(value).ndim:
        raise NotCompilable("an array has no axes")
    return number(value.shape[0], "int")


@compiles(isinstance)
def _isinstance(builder: IRBuilder, value: Any, classes: Any, /) -> Number:
    kinds: dict[type, type] = {ArrayView: np.ndarray, tuple: tuple, ListDisplay: list}
    kind = kinds.get(type(value))
    if isinstance(value, Number):
        kind = PYTHON_TYPES.get(value.kind) or np.dtype(value.kind).type
    elif isinstance(value, Held) and type(value.sample) in (list, dict):
        kind = type(value.sample)
    wanted = [
        getattr(x, "original", None) for x in (classes if type(classes) is tuple else [classes])
    ]
    if kind is None or not all(type(each) is type for each in wanted):
        raise NotCompilable("the compiler has isinstance only for numbers, arrays and lists")
    return literal_number(issubclass(kind, tuple(wanted)))  # type: ignore[arg-type]


@compiles("item")
def _item(builder: IRBuilder, a: Any) -> Number:
    value = a_number(builder, a, is_real=False)
    if value.kind in PYTHON_TYPES:
        raise NotCompilable("a Python number has no item")
    python = {"b": bool, "f": float, "c": complex}.get(value.kind[0], int)
    return FUNCTIONS[python](builder, value)  # type: ignore[no-any-return]


@compiles(np.shape)
def shape_of(builder: IRBuilder, a: Any) -> tuple[Number, ...]:
    """An array's shape."""
    return tuple(number(each, "int") for each in an_array(a).shape)


@compiles(slice)
def _slice(builder: IRBuilder, first: Any, second: Any = None, step: Any = NONE, /) -> SliceValue:
    return SliceValue(NONE, first, NONE) if second is None else SliceValue(first, second, step)


def _range(promised: bool, builder: IRBuilder, *ends: Any) -> Iteration:
    if not 1 <= len(ends) <= 3:
        raise NotCompilable("a range has one to three arguments")
    start, stop, step = creation.range_of(builder, ends)

    def item(position: Term) -> Number:
        return number(algebra.add(start, algebra.multiply(step, position)), "int")

    return Iteration(indexing.steps_between(builder, start, stop, step), item, promised)


compiles(range)(functools.partial(_range, False))
compiles(prange)(functools.partial(_range, True))


def iteration_of(builder: IRBuilder, value: Any) -> Iteration | tuple[Any, ...]:
    """What a loop over a value takes: items by their position, or a few that are unrolled."""
    if isinstance(value, Iteration | OneShot):
        return value.run if isinstance(value, OneShot) else value
    if isinstance(value, Held) and type(value.sample) is range:
        parts = (builder.read_input(f"{value.slot}.{part}") for part in ("start", "stop", "step"))
        return _range(False, builder, *parts)
    if (items := items_of(builder, value)) is not None:
        return items
    if not isinstance(value, ArrayView) or not value.ndim:
        raise NotCompilable(f"a loop runs over {describe(value)}")
    settled(builder, value)

    def row(position: Term) -> Any:
        axes = [Axis(position, None), *(Axis(ZERO, axis) for axis in range(value.ndim - 1))]
        return arrays.as_scalar(builder, value.through(value.shape[1:], axes))

    return Iteration(value.shape[0], row)


@compiles(zip)
def _zip(builder: IRBuilder, *given: Any) -> Any:
    parts = [iteration_of(builder, each) for each in given]
    runs = [each for each in parts if isinstance(each, Iteration)]
    if not runs:
        return OneShot(tuple(zip(*parts, strict=False)))
    if len(runs) < len(parts):
        fewest = min(len(each) for each in parts if isinstance(each, tuple))
        if not all(builder.prover.at_most(fewest, each.count) for each in runs):
            raise NotCompilable("a list is zipped with an array or a range that may be shorter")
        # The items are all taken at once, so an element that the loop changes would be stale.
        if any(isinstance(each, ArrayView | OneShot) for each in given):
            raise NotCompilable("a list is zipped with an array")
        steps = [algebra.const(at) for at in range(fewest)]
        return _zip(
            builder, *(x if isinstance(x, tuple) else tuple(map(x.item, steps)) for x in parts)
        )
    count = functools.reduce(builder.prover.minimum, (each.count for each in runs))
    return OneShot(Iteration(count, lambda position: tuple(each.item(position) for each in runs)))


@compiles(enumerate)
def _enumerate(builder: IRBuilder, iterable: Any, start: Any = None) -> Any:
    run = iteration_of(builder, iterable)
    first = ZERO if start is None else numbers.as_index(builder, start)
    if not isinstance(run, Iteration):
        return OneShot(
            tuple((number(algebra.add(first, at), "int"), x) for at, x in enumerate(run))
        )
    item: Callable[[Term], Any] = run.item
    return OneShot(
        Iteration(run.count, lambda at: (number(algebra.add(first, at), "int"), item(at)))
    )


@compiles(reversed)
def _reversed(builder: IRBuilder, sequence: Any, /) -> Any:
    if isinstance(sequence, OneShot):
        raise NotCompilable("an iterator is reversed")
    run = iteration_of(builder, sequence)
    if not isinstance(run, Iteration):
        return OneShot(run[::-1])
    last, item = algebra.subtract(run.count, 1), run.item
    return OneShot(Iteration(run.count, lambda at: item(algebra.subtract(last, at))))
