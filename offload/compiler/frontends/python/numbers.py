"""Arithmetic on single numbers, with Python's meaning for Python's and NumPy's for NumPy's.

A Python integer is compiled as 64 bits, and kept below 2**62. Where the sizes of the inputs do not
prove that, the code checks it, and Python takes over if the check fails.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from offload.compiler import algebra
from offload.compiler.algebra import ZERO, apply, cast, const, negation, real
from offload.compiler.frontends.python import ufuncs
from offload.compiler.frontends.python.builder import IRBuilder
from offload.compiler.frontends.python.values import (
    KINDS,
    PYTHON_KINDS,
    Known,
    Number,
    describe,
    dtype_of,
    number,
)
from offload.compiler.ir import BOOL, INDEX, REAL, NotCompilable, Term, size_of, term

LIMIT = 2.0**62
_SMALL_STEP = 256  # No program lives to add this to a counter 2**54 times.
_TOO_LARGE = "an integer has outgrown 62 bits"
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")
_SHIFTS = ("left_shift", "right_shift")
_BY_ZERO = {"divide": "{0} / {1}", "floor_divide": "{0} // {1}", "remainder": "{0} % {1}"}


def failure_of(expression: str) -> tuple[type[Exception], str]:
    """The exception that this Python gives for an expression, whose wording varies by version."""
    try:
        eval(expression, {"math": __import__("math")})
    except (ArithmeticError, ValueError) as error:
        return type(error), str(error).partition(", got")[0]
    raise AssertionError(f"{expression} did not fail")


def truth(value: Number) -> Term:
    """Whether a number is not zero."""
    if value.term.dtype == INDEX:
        return algebra.compare("not_equal", value.term, 0)
    return cast(value.term, BOOL)


def as_index(builder: IRBuilder, value: Any) -> Term:
    """An integer as a size or an index, which keeps its present value."""
    if not isinstance(value, Number) or any(dtype_of(each)[0] not in "iu" for each in value.kinds):
        raise NotCompilable(f"{describe(value)} is used where the compiler needs an integer")
    if value.term.dtype == "u8":
        builder.require(ufuncs.fits(builder, value.term, INDEX), None, _TOO_LARGE)
    return cast(builder.snapshot(value.term), INDEX)


def as_constant(builder: IRBuilder, value: Any) -> Any:
    """A value that the code is specialised on, such as an axis."""
    if isinstance(value, tuple):
        return tuple(as_constant(builder, each) for each in value)
    if isinstance(value, Known):
        return value.original
    if isinstance(value, Number):
        if value.term.dtype[0] in "biu" and builder.prover.is_fixed(value.term):
            sample = builder.prover.sample(value.term)
            builder.prover.guard(apply("equal", value.term, const(sample, value.term.dtype)))
            return sample
        if value.term.op == "const":
            return value.term.data
    if isinstance(value, bool | int | str | None):  # A rule's own default is plain.
        return value
    raise NotCompilable(f"{describe(value)} is used where the compiler needs a constant")


def storage_for(kinds: Sequence[str], wide: bool) -> str:
    """A type for a number of several kinds. Unless it is `wide`, Python's kinds give way."""
    if wide:
        return ufuncs.promoted([(dtype_of(each),) for each in kinds])
    return ufuncs.promoted([(each,) for each in kinds])


def holds_exactly(builder: IRBuilder, value: Term, dtype: str) -> Term:
    """Whether a value survives a conversion to another type."""
    own = value.dtype
    loses_digits = own in ("i8", "u8") and dtype[0] in "fc"
    if own == dtype or (np.can_cast(own, dtype) and not loses_digits):
        return algebra.TRUE
    if loses_digits and size_of(dtype) == (8 if dtype[0] == "f" else 16):
        if is_below(builder, value, 2.0**53):
            return algebra.TRUE
        return apply("less", apply("absolute", real(value)), real(2.0**53))
    if dtype == "u8":
        return ufuncs.fits(builder, value, dtype)
    same = apply("equal", ufuncs.recast(ufuncs.recast(value, dtype), own), value)
    return apply("logical_or", same, apply("not_equal", value, value))


def either(builder: IRBuilder, condition: Term, then: Number, otherwise: Number) -> Number:
    """One of two numbers, which may be of different kinds."""
    kinds = tuple(each for each in KINDS if each in then.kinds + otherwise.kinds)
    if len(kinds) == 1:
        return Number(algebra.select(condition, then.term, otherwise.term), kinds)
    dtype = storage_for(kinds, wide=False)
    if not all(
        builder.prover.guard(holds_exactly(builder, x.term, dtype)) for x in (then, otherwise)
    ):
        dtype = storage_for(kinds, wide=True)
    for each in (then, otherwise):
        builder.require(
            holds_exactly(builder, each.term, dtype), None, "an integer has outgrown 53 bits"
        )
    value = algebra.select(condition, *(ufuncs.recast(x.term, dtype) for x in (then, otherwise)))
    return Number(value, kinds, algebra.select(condition, then.which, otherwise.which))


def for_each_kind(
    builder: IRBuilder, operands: Sequence[Number], operation: Callable[..., Number]
) -> Number:
    """Applies an operation for each kind that the operands may have, and selects by their tags.

    The operation gets numbers of one kind, whose terms may have a wider type than that kind.
    """
    result: Number | None = None
    outer = builder.condition
    for kinds in itertools.product(*(each.kinds for each in operands)):
        pairs = list(zip(operands, kinds, strict=True))
        applies = algebra.all_of(
            algebra.compare("equal", x.which, KINDS.index(k)) for x, k in pairs
        )
        builder.condition = apply("logical_and", outer, applies)
        try:
            made = operation(*(number(each.term, kind) for each, kind in pairs))
        finally:
            builder.condition = outer
        result = made if result is None else either(builder, applies, made, result)
    assert result is not None
    return result


def operate(builder: IRBuilder, name: str, operands: Sequence[Number]) -> Number:
    """A Python operator, by the name of its ufunc."""

    def operation(*each: Number) -> Number:
        if [operand.kind for operand in each] == ["complex", REAL]:
            # NumPy's double is a Python float too, so a Python complex number takes it itself.
            each = each[0], number(each[1].term, "float")
        if all(operand.kind in PYTHON_KINDS for operand in each):
            return _in_python(builder, name, each)
        return _in_numpy(builder, getattr(np, name), each)

    return for_each_kind(builder, operands, operation)


def call_ufunc(builder: IRBuilder, ufunc: np.ufunc, operands: Sequence[Number]) -> Number:
    """A ufunc on numbers."""
    return for_each_kind(
        builder, operands, lambda *each: _in_numpy(builder, ufunc, each, is_call=True)
    )


def _in_numpy(
    builder: IRBuilder, ufunc: np.ufunc, operands: Sequence[Number], is_call: bool = False
) -> Number:
    types = ufuncs.loop_for(ufunc, [each.kinds for each in operands])
    args = [ufuncs.converted(builder, *pair) for pair in zip(operands, types, strict=True)]
    if ufunc is np.power and types[0][0] == "i":
        message = "Integers to negative integer powers are not allowed."
        builder.require(apply("greater_equal", args[1], const(0, types[1])), ValueError, message)
    if ufunc is np.power and types[0][0] == "f" and is_call:
        return number(ufuncs.power_by_one_exponent(*args))
    return number(ufuncs.on_terms(ufunc.__name__, args))


def _in_python(builder: IRBuilder, name: str, operands: Sequence[Number]) -> Number:
    kind = max((each.kind for each in operands), key=KINDS.index)
    if kind == "bool" and name not in _BITWISE:
        kind = "int"
    if name in _BY_ZERO:
        samples = (f"{operands[0].kind}(1)", f"{operands[1].kind}(0)")
        if kind != "complex" or name == "divide":
            builder.require(truth(operands[1]), *failure_of(_BY_ZERO[name].format(*samples)))
    if kind == "int" and name == "power":
        exponent = ufuncs.recast(operands[1].term, INDEX)
        if builder.decision_of(algebra.compare("less", exponent, 0)):
            kind = "float"
    if kind == "int" and name == "divide":
        kind = "float"
    args = [ufuncs.recast(each.term, PYTHON_KINDS[kind]) for each in operands]
    if kind == "float" and name in algebra.COMPARISONS:
        return number(_compared_exactly(builder, name, operands, args), "bool")
    if kind == "int":
        _check_integers(builder, name, args)
    result = ufuncs.on_terms(name, args)
    if kind in ("float", "complex") and name == "power":
        _check_power(builder, args, result, is_whole=operands[1].kind in ("bool", "int"))
    if kind == "complex" and name == "absolute":
        require_finite(builder, args, result, "abs(complex(1.7e308, 1.7e308))")
    return number(result, next(k for k, dtype in PYTHON_KINDS.items() if dtype == result.dtype))


def _compared_exactly(
    builder: IRBuilder, name: str, operands: Sequence[Number], rounded: list[Term]
) -> Term:
    """Python compares an integer with a float exactly, even one that no float can hold."""
    rough, terms = apply(name, *rounded), [each.term for each in operands]
    if all(each.dtype != INDEX or is_below(builder, each, 2.0**53) for each in terms):
        return rough
    exact = apply(name, *(ufuncs.recast(each, INDEX) for each in terms))
    return algebra.select(apply("equal", *rounded), exact, rough)


def require_finite(builder: IRBuilder, args: Sequence[Term], result: Term, sample: str) -> None:
    """Fails as the expression `sample` does, if finite arguments give an infinite result."""
    finite = algebra.all_of(apply("isfinite", each) for each in args)
    overflowed = apply("logical_and", finite, apply("isinf", result))
    builder.require(negation(overflowed), *failure_of(sample))


def _check_power(builder: IRBuilder, args: list[Term], result: Term, is_whole: bool) -> None:
    base, exponent = args
    if base.dtype == REAL:
        falls = apply("less", exponent, real(0.0))
        if not is_whole:
            fraction = apply("not_equal", apply("floor", exponent), exponent)
            turns = apply("logical_and", fraction, apply("less", base, real(0.0)))
            builder.require(negation(turns), None, "a negative number has a complex power")
    else:
        tilted = cast(apply("imag", exponent), BOOL)
        falls = apply("logical_or", apply("less", apply("real", exponent), real(0.0)), tilted)
    zero, large = ("0.0", "1e300") if base.dtype == REAL else ("0j", "(1e300 + 0j)")
    pole = apply("logical_and", falls, negation(cast(base, BOOL)))
    builder.require(negation(pole), *failure_of(f"{zero} ** -1"))
    require_finite(builder, args, result, f"{large} ** 2.5")


def _check_integers(builder: IRBuilder, name: str, args: list[Term]) -> None:
    if name in _SHIFTS and not builder.prover.at_most(0, args[1]):
        builder.require(algebra.compare("greater_equal", args[1], ZERO), *failure_of("1 << -1"))
    if name == "power" and not builder.prover.at_most(0, args[1]):
        rises = algebra.compare("greater_equal", args[1], ZERO)
        builder.require(rises, None, "an integer has a negative power")
    if name not in ("add", "subtract", "multiply", "power", "left_shift"):
        return
    if name in ("add", "subtract"):
        sizes = (magnitude(builder, each) for each in args)
        if any(size and size.op == "const" and size.data <= _SMALL_STEP for size in sizes):
            return
    if not is_below(builder, term(name, INDEX, tuple(args)), LIMIT):
        rough = _in_doubles(name, *map(real, args))
        builder.require(apply("less", apply("absolute", rough), real(LIMIT)), None, _TOO_LARGE)


def _in_doubles(name: str, a: Term, b: Term) -> Term:
    return apply("multiply", a, apply("exp2", b)) if name == "left_shift" else apply(name, a, b)


def is_below(builder: IRBuilder, value: Term, limit: float) -> bool:
    """Whether the inputs prove that an integer's size is below a limit."""
    size = magnitude(builder, value)
    return size is not None and builder.prover.guard(apply("less", size, real(limit)))


def magnitude(builder: IRBuilder, value: Term) -> Term | None:
    """A double that depends on the inputs alone, and that an integer's size cannot exceed."""
    if value in builder.magnitudes:
        return builder.magnitudes[value]
    op, args = value.op, value.args
    if op == "const" or value in builder.prover.inputs:
        return apply("absolute", real(value))
    if value.dtype[0] in "biu" and size_of(value.dtype) < 8:
        return real(1.0 if value.dtype == BOOL else 256.0 ** size_of(value.dtype))
    if op == "bitwise_and" and (masks := [x for x in args if x.op == "const" and x.data >= 0]):
        return real(masks[0])
    followed = {"remainder": args[1:], "wrap": args[1:], "select": args[1:]}
    followed |= {"floor_divide": args[:1], "right_shift": args[:1]}
    sizes = [] if op == "load" else [magnitude(builder, each) for each in followed.get(op, args)]
    known = [each for each in sizes if each is not None]
    if not known or len(known) < len(sizes) or value.dtype[0] not in "iu":
        is_fixed = builder.prover.is_fixed(value) and value.dtype[0] != "c"
        return apply("absolute", real(value)) if is_fixed else None
    if op in ("multiply", "left_shift"):
        size = _in_doubles(op, *known)
    elif op == "power":
        size = apply(op, apply("larger", known[0], real(1.0)), known[1])
    elif op in (*_BITWISE, "invert"):
        size = apply(
            "add", apply("multiply", apply("add", known[0], known[-1]), real(2.0)), real(1.0)
        )
    elif op == "cast":
        size = known[0] if value.dtype != "u8" else real(2.0**64)
    else:
        size = known[0] if len(known) == 1 else apply("add", *known)
    builder.magnitudes[value] = size
    return size


def stored(builder: IRBuilder, value: Number, dtype: str) -> Term:
    """A number as an assignment to an array's element converts it."""
    own = value.term.dtype
    if own[0] == "c" and dtype[0] not in "cb":
        raise NotCompilable("a complex number is stored in a real array")
    if dtype[0] in "iu" and own != dtype:
        fitting = ufuncs.fits(builder, value.term, dtype)
        builder.require(fitting, None, f"a number does not fit {np.dtype(dtype)}")
    return cast(value.term, dtype)
