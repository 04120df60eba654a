"""Sums, extremes and statistics."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from offload.compiler import algebra
from offload.compiler.algebra import ONE, apply, cast
from offload.compiler.frontends.python import arrays, numbers, orders, ufuncs
from offload.compiler.frontends.python.builder import IRBuilder, WillFail
from offload.compiler.frontends.python.registry import a_dtype, an_array, compiles, some_axes
from offload.compiler.frontends.python.values import (
    ArrayView,
    Index,
    Masked,
    Number,
    dtype_of,
    number,
)
from offload.compiler.ir import BOOL, INDEX, Assign, If, NotCompilable, Term

_A_COUNT: object = np.count_nonzero(np.ones(1))  # Its type depends on the version of NumPy.
_WIDER = {"f4": "f8", "c8": "c16"}


def accumulate(
    builder: IRBuilder, op: str, dtype: str, shape: Index, part: Callable[[Index], Term]
) -> Term:
    """Emits the loop that combines `part` over a shape, and gives the result.

    Single precision is summed in double, which is at least as exact as NumPy's pairwise sum.
    """
    total = builder.variable(_WIDER.get(dtype, dtype) if op == "add" else dtype)
    builder.emit(Assign(total, algebra.identity(op, total.dtype)))

    def step(at: Index) -> None:
        builder.emit(Assign(total, apply(op, total, cast(part(at), total.dtype))))

    builder.emit(*builder.sweep(shape, step, ((total, op),)))
    return cast(total, dtype)


def _reduce(builder: IRBuilder, op: str, dtype: str, a: Any, axis: Any, keepdims: Any) -> Any:
    keeps = numbers.as_constant(builder, keepdims)
    if dtype[0] == "c" and op not in ("add", "multiply"):
        raise NotCompilable("complex numbers are put in order")
    if arrays.kinds_of(a)[0][0] == "c" and dtype[0] not in "cb":
        raise NotCompilable("a complex array is cast to a real type")
    if isinstance(a, Masked):
        if keeps or not a.is_flat or some_axes(builder, axis, 1) != (0,):
            raise NotCompilable("a selection by a mask keeps its axis")
        return _reduce_masked(builder, op, dtype, a)
    if isinstance(a, Number) and not keeps and numbers.as_constant(builder, axis) is None:
        return number(apply(op, algebra.identity(op, dtype), cast(a.term, dtype)))
    array = an_array(a)
    axes = sorted(some_axes(builder, axis, array.ndim))
    inner = tuple(array.shape[each] for each in axes)
    if op in ("maximum", "minimum"):
        _require_some(builder, algebra.all_of(algebra.compare("greater", n, 0) for n in inner), op)
    kept = [each for each in range(array.ndim) if keeps or each not in axes]

    def formula(at: Index) -> Term:
        def part(within: Index) -> Term:
            index = dict(zip(kept, at, strict=True)) | dict(zip(axes, within, strict=True))
            place = tuple(index[each] for each in range(array.ndim))
            return cast(arrays.element(builder, array, place), dtype)

        return accumulate(builder, op, dtype, inner, part)

    if not kept:
        builder.operations += 1
        return number(formula(()))
    shape = tuple(ONE if each in axes else array.shape[each] for each in kept)
    order = functools.partial(orders.reduced, builder, array, kept)
    return arrays.computed(builder, dtype, shape, formula, [array], order, reduces=True)


def _require_some(builder: IRBuilder, condition: Term, op: str) -> None:
    message = f"zero-size array to reduction operation {op} which has no identity"
    builder.require(condition, ValueError, message)


def _reduce_masked(builder: IRBuilder, op: str, dtype: str, a: Masked) -> Number:
    def part(at: Index) -> Term:
        condition, chosen = arrays.element(builder, a.mask, at), builder.variable(dtype)
        builder.emit(Assign(chosen, algebra.identity(op, dtype)))
        with builder.nested() as body:
            builder.emit(Assign(chosen, cast(arrays.element(builder, a.values, at), dtype)))
        builder.emit(If(condition, tuple(body)))
        return chosen

    if op in ("maximum", "minimum"):
        _require_some(builder, algebra.compare("greater", size_of(builder, a), 0), op)
    builder.operations += 1
    return number(accumulate(builder, op, dtype, a.mask.shape, part))


def size_of(builder: IRBuilder, a: Any, axis: Any = None) -> Term:
    """How many elements a reduction combines into each result."""
    if isinstance(a, Masked):
        if not a.is_flat:
            raise NotCompilable("a selection by a mask has several axes")
        part = functools.partial(arrays.element, builder, a.mask)
        return accumulate(builder, "add", INDEX, a.mask.shape, part)
    axes = some_axes(builder, axis, an_array(a).ndim)
    return algebra.product(a.shape[each] for each in axes)


def _type_of(a: Any) -> str:
    if isinstance(a, Number):
        return dtype_of(a.kind)
    return arrays.kinds_of(a if isinstance(a, Masked) else an_array(a))[0]


def _totals(op: str, *keys: Any) -> Callable[..., Any]:
    @compiles(*keys)
    def rule(
        builder: IRBuilder, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False
    ) -> Any:
        own = _type_of(a)
        wanted = a_dtype(builder, dtype, {"b": "i8", "i": "i8", "u": "u8"}.get(own[0], own))
        if wanted == BOOL:
            raise NotCompilable("a sum of booleans is kept as one")
        return _reduce(builder, op, wanted, a, axis, keepdims)

    return rule


def _extremes(op: str, *keys: Any) -> Callable[..., Any]:
    @compiles(*keys)
    def rule(builder: IRBuilder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
        dtype = BOOL if op.startswith("logical") else _type_of(a)
        return _reduce(builder, op, dtype, a, axis, keepdims)

    return rule


total = _totals("add", np.sum, "sum")
_totals("multiply", np.prod, "prod")
_largest = _extremes("maximum", np.max, np.amax, "max")
_smallest = _extremes("minimum", np.min, np.amin, "min")
_extremes("logical_or", np.any, "any")
_extremes("logical_and", np.all, "all")


def _divided(builder: IRBuilder, sums: Any, count: Term, dtype: str) -> Any:
    wide = _WIDER.get(dtype, dtype)
    quotient = arrays.elementwise(
        builder,
        [sums, number(count)],
        [wide, wide],
        lambda x, n: cast(apply("divide", x, n), dtype),
    )
    return arrays.as_scalar(builder, quotient)


@compiles(np.mean, "mean")
def _mean(builder: IRBuilder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    dtype = _type_of(a) if _type_of(a)[0] in "fc" else "f8"
    sums = _reduce(builder, "add", dtype, a, axis, keepdims)
    return _divided(builder, sums, size_of(builder, a, axis), dtype)


def _squared_size(builder: IRBuilder, a: Any) -> Any:
    dtype = _type_of(a) if _type_of(a)[0] in "fc" else "f8"

    def square(x: Term) -> Term:
        parts = [apply("real", x), apply("imag", x)] if dtype[0] == "c" else [x]
        return functools.reduce(
            lambda p, q: apply("add", p, q), (apply("multiply", p, p) for p in parts)
        )

    return arrays.elementwise(builder, [a], [dtype], square)


@compiles(np.var, "var")
def _variance(
    builder: IRBuilder, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Any:
    if isinstance(a, ArrayView) and not a.ndim:
        raise NotCompilable("an array has no axes")
    centre = _mean(builder, a, axis, keepdims=not isinstance(a, Masked))
    squares = _squared_size(builder, arrays.call_ufunc(builder, np.subtract, [a, centre]))
    sums = _reduce(builder, "add", _type_of(squares), squares, axis, keepdims)
    lost = algebra.const(0) if ddof == 0 else numbers.as_index(builder, ddof)
    count = apply("maximum", algebra.subtract(size_of(builder, a, axis), lost), algebra.ZERO)
    return _divided(builder, sums, count, _type_of(squares))


@compiles(np.std, "std")
def _deviation(
    builder: IRBuilder, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Any:
    variance = _variance(builder, a, axis, ddof=ddof, keepdims=keepdims)
    return arrays.call_ufunc(builder, np.sqrt, [variance])


@compiles(np.linalg.norm)
def _norm(
    builder: IRBuilder, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False
) -> Any:
    order, axes = numbers.as_constant(builder, ord), some_axes(builder, axis, an_array(x).ndim)
    if len(axes) == 1 and order in (1, np.inf) and x.dtype[0] in "fc":
        if not builder.prover.at_most(1, x.shape[axes[0]]):
            raise WillFail("a vector whose norm is taken may be empty")
        sizes = arrays.call_ufunc(builder, np.absolute, [x])
        return (total if order == 1 else _largest)(builder, sizes, axis, keepdims=keepdims)
    is_whole = order is None and numbers.as_constant(builder, axis) is None and x.ndim
    if not is_whole and (order, len(axes)) not in ((None, 1), (None, 2), (2, 1), ("fro", 2)):
        raise NotCompilable("the compiler has no such norm")
    squares = _squared_size(builder, x)
    return arrays.call_ufunc(builder, np.sqrt, [total(builder, squares, axis, keepdims=keepdims)])


@compiles(np.count_nonzero)
def _count_nonzero(builder: IRBuilder, a: Any, axis: Any = None) -> Any:
    counts = total(builder, arrays.copy_of(builder, an_array(a), BOOL), axis)
    if isinstance(counts, Number) and isinstance(_A_COUNT, int):
        return number(counts.term, "int") if numbers.as_constant(builder, axis) is None else counts
    return counts


def _position_of(extreme: Callable[..., Any], *keys: Any) -> None:
    @compiles(*keys)
    def rule(builder: IRBuilder, a: Any, axis: Any = None) -> Any:
        """The least position at which the array has its extreme, or a NaN."""
        array = an_array(a)
        axes = some_axes(builder, axis, array.ndim)
        if isinstance(axis, tuple) or not all(builder.prover.at_most(1, n) for n in array.shape):
            raise NotCompilable("an array whose extreme is sought may be empty")
        best = extreme(builder, array, axis, keepdims=True)

        def position(at: Index) -> Term:
            flat = algebra.ZERO
            for each in axes:
                flat = algebra.add(algebra.multiply(flat, array.shape[each]), at[each])
            return flat

        def candidate(x: Term, wanted: Term, place: Term) -> Term:
            found = apply("logical_or", apply("equal", x, wanted), ufuncs.on_terms("isnan", [x]))
            return algebra.select(found, place, algebra.identity("minimum", INDEX))

        operands = [
            array,
            best,
            arrays.computed(builder, INDEX, array.shape, position, is_checked=True),
        ]
        places = arrays.elementwise(builder, operands, [array.dtype] * 2 + [INDEX], candidate)
        return _smallest(builder, places, axis)


_position_of(_largest, np.argmax, "argmax")
_position_of(_smallest, np.argmin, "argmin")
