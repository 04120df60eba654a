"""NumPy's ufuncs on single elements. NumPy itself says which types each one computes in."""

import functools
import itertools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from offload.compiler import algebra
from offload.compiler.algebra import apply, cast, const
from offload.compiler.emit.printer import MATH_LIBRARY
from offload.compiler.frontends.python.builder import IRBuilder
from offload.compiler.frontends.python.inputs import type_name
from offload.compiler.frontends.python.values import Number
from offload.compiler.ir import BOOL, INDEX, NotCompilable, Term

_WEAK = {"bool": np.dtype(bool), "int": int, "float": float, "complex": complex}
_BITS = ("bitwise_and", "bitwise_or", "bitwise_xor", "invert")
_ARITHMETIC = ("add", "subtract", "multiply", "negative", "power", "absolute")
_ORDERED = (*algebra.COMPARISONS, "maximum", "minimum")
_DIVISIONS = ("floor_divide", "remainder", "fmod", "sign")
_SPECIAL = ("erf", "erfc", "expit")  # These are SciPy's.
_TESTS = ("isnan", "isinf", "isfinite")
_INTEGER = {*_ARITHMETIC, *_ORDERED, *_BITS, *_DIVISIONS, "left_shift", "right_shift"}
# The operations that the IR has, for each kind of type.
_DIRECT = {
    "b": {*_ORDERED, *_BITS},
    "i": _INTEGER,
    "u": _INTEGER,
    "f": {*_ARITHMETIC, *_ORDERED, *_DIVISIONS, *_TESTS, *MATH_LIBRARY, "divide", "signbit"},
    "c": {*_ARITHMETIC, *_TESTS, "divide", "equal", "not_equal", "conjugate", "exp", "log", "sqrt"},
}
_ON_BOOLEANS = {"add": "logical_or", "multiply": "logical_and", "invert": "logical_not"}
_ON_BOOLEANS |= {"bitwise_or": "logical_or", "bitwise_and": "logical_and"}
_ON_BOOLEANS |= {"maximum": "logical_or", "minimum": "logical_and"}
# Later versions of NumPy take the root for one exponent of a half, which keeps the sign of zero.
_POWER_TAKES_ROOTS = bool(np.signbit(np.power(np.full(2, -0.0), 0.5)[0]))


def _scaled(factor: float) -> Callable[[Term], Term]:
    return lambda x: apply("multiply", x, const(factor, x.dtype))


def _logical(op: str) -> Callable[..., Term]:
    return lambda *args: apply(op, *(cast(each, BOOL) for each in args))


_COMPOSED: dict[str, Callable[..., Term]] = {
    "square": lambda x: apply("multiply", x, x),
    "positive": lambda x: x,
    "logical_xor": _logical("not_equal"),
    **{op: _logical(op) for op in ("logical_and", "logical_or", "logical_not")},
}
_COMPOSED_OF_FLOATS: dict[str, Callable[..., Term]] = {
    "fabs": lambda x: apply("absolute", x),
    "conjugate": lambda x: x,
    "reciprocal": lambda x: apply("divide", const(1, x.dtype), x),
    "expit": lambda x: apply(
        "divide",
        const(1, x.dtype),
        apply("add", const(1, x.dtype), apply("exp", apply("negative", x))),
    ),
    "float_power": lambda x, y: apply("power", x, y),
    **dict.fromkeys(("deg2rad", "radians"), _scaled(math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), _scaled(180 / math.pi)),
}


def on_terms(name: str, args: Sequence[Term]) -> Term:
    """A ufunc on terms that have the types of its loop."""
    kind = args[0].dtype[0]
    if len({each.dtype for each in args}) > 1:
        raise NotCompilable(f"{name} would mix the types {', '.join(each.dtype for each in args)}")
    if kind == "b" and name in _ON_BOOLEANS:
        return apply(_ON_BOOLEANS[name], *args)
    if name == "power" and args[1].op == "const":
        if args[1].data == 2:
            return apply("multiply", args[0], args[0])
        if kind == "f" and args[1].data == -1:
            return _COMPOSED_OF_FLOATS["reciprocal"](args[0])
    if name in _DIRECT[kind]:
        return apply(name, *args)
    if name in _COMPOSED:
        return _COMPOSED[name](*args)
    if kind == "f" and name in _COMPOSED_OF_FLOATS:
        return _COMPOSED_OF_FLOATS[name](*args)
    if kind in "biu" and name in _TESTS:
        return const(name == "isfinite", BOOL)
    if kind in "biu" and name in ("floor", "ceil", "trunc", "conjugate", "absolute"):
        return args[0]
    raise NotCompilable(f"the compiler has no {name} for {np.dtype(args[0].dtype)}")


def power_by_one_exponent(base: Term, exponent: Term) -> Term:
    """The ufunc `power` on floats, when all the elements have one exponent."""
    result = on_terms("power", [base, exponent])
    for special, name in ((0.5, "sqrt"), (2.0, "square")):
        if name != "sqrt" or _POWER_TAKES_ROOTS:
            is_special = apply("equal", exponent, const(special, base.dtype))
            result = algebra.select(is_special, on_terms(name, [base]), result)
    return result


def power_by_python_number(kind: str, base: Term, exponent: Term) -> Term:
    """`array ** number`, which calls another ufunc for the float 0.5 and for the integer -1."""
    if kind == "float":
        special, shortcut = 0.5, on_terms("sqrt", [base])
    else:
        special, shortcut = -1, _reciprocal(base)
    is_special = apply("equal", exponent, const(special, base.dtype))
    if base.dtype[0] == "f":
        return algebra.select(is_special, shortcut, power_by_one_exponent(base, exponent))
    return algebra.select(is_special, shortcut, on_terms("power", [base, exponent]))


def _reciprocal(value: Term) -> Term:
    if value.dtype[0] == "f":
        return on_terms("reciprocal", [value])
    re, im = apply("real", value), apply("imag", value)
    is_flat = apply("less_equal", apply("absolute", im), apply("absolute", re))
    large, small = algebra.select(is_flat, re, im), algebra.select(is_flat, im, re)
    ratio, one = apply("divide", small, large), const(1, re.dtype)
    size = apply("add", large, apply("multiply", small, ratio))
    across, up = algebra.select(is_flat, one, ratio), algebra.select(is_flat, ratio, one)
    return apply(
        "complex", apply("divide", across, size), apply("divide", apply("negative", up), size)
    )


@functools.lru_cache(maxsize=4096)
def _loop(ufunc: np.ufunc, kinds: tuple[str, ...]) -> tuple[str, ...]:
    given: Any = [_WEAK.get(kind) or np.dtype(kind) for kind in kinds]
    are_integers = all(kind[0] in "iu" and kind != "u8" for kind in kinds)
    if ufunc.__name__ in algebra.COMPARISONS and "int" in kinds and are_integers:
        return (INDEX,) * len(kinds)  # NumPy compares with a Python integer of any size.
    if all(kind in _WEAK for kind in kinds):
        given = [np.dtype(each) for each in given]
    try:
        return tuple(map(type_name, ufunc.resolve_dtypes((*given, None))[:-1]))
    except TypeError as error:
        raise NotCompilable(f"NumPy refuses it: {error}") from None


def loop_for(ufunc: np.ufunc, kinds: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    """The types that a ufunc computes in, for operands that may each be of several kinds."""
    are_floats = all(kind[0] == "f" for each in kinds for kind in each)
    is_special = are_floats and ufunc.__name__ in _SPECIAL
    home = sys.modules.get("scipy.special") if is_special else np
    if ufunc.nout != 1 or ufunc.signature or getattr(home, ufunc.__name__, None) is not ufunc:
        raise NotCompilable(f"the compiler has no {ufunc.__name__}")
    loops = {_loop(ufunc, each) for each in itertools.product(*kinds)}
    if len(loops) > 1:
        raise NotCompilable("the type of a result depends on the path that the program takes")
    return loops.pop()


def promoted(kinds: Sequence[tuple[str, ...]]) -> str:
    """The type that NumPy gives to values that meet, as in `where`."""
    samples = {"bool": False, "int": 0, "float": 0.0, "complex": 0j}
    found = {
        np.result_type(*(samples.get(kind, kind) for kind in each))
        for each in itertools.product(*kinds)
    }
    if len(found) > 1:
        raise NotCompilable("the type of a result depends on the path that the program takes")
    return type_name(found.pop())


def fits(builder: IRBuilder, value: Term, dtype: str) -> Term:
    """Whether a number lies in the range of an integer type."""
    limits, own = np.iinfo(dtype), value.dtype
    if own[0] != "f" and np.can_cast(own, dtype):
        return algebra.TRUE
    if own == INDEX:
        low, high = int(limits.min), min(int(limits.max), 2**62)
        if builder.prover.within(low, value, high):
            return algebra.TRUE
    value = algebra.real(value)
    above = apply("greater", value, algebra.real(max(limits.min, -(2**62)) - 1.0))
    below = apply("less", value, algebra.real(min(limits.max, 2**62) + 1.0))
    return apply("logical_and", above, below)


def converted(builder: IRBuilder, value: Number, dtype: str) -> Term:
    """A number in the type of a ufunc's loop. NumPy refuses a Python integer that does not fit."""
    if "int" in value.kinds and dtype[0] in "iu" and value.term.dtype != dtype:
        builder.require(
            fits(builder, value.term, dtype), None, f"an integer does not fit {np.dtype(dtype)}"
        )
    return recast(value.term, dtype)


def recast(value: Term, dtype: str) -> Term:
    """A cast, in which a complex number that is known to be real gives its real part."""
    if value.dtype[0] == "c" and dtype[0] not in "cb":
        value = apply("real", value)
    return cast(value, dtype)
