"""The functions that make arrays, and those that work on elements but are no ufuncs."""

import functools
from typing import Any

import numpy as np

from offload.compiler import algebra
from offload.compiler.algebra import ZERO, apply, cast, compare, const, real
from offload.compiler.frontends.python import arrays, assignment, indexing, numbers, shapes, ufuncs
from offload.compiler.frontends.python.builder import IRBuilder, WillFail
from offload.compiler.frontends.python.registry import a_dtype, an_array, compiles, items_of
from offload.compiler.frontends.python.values import (
    NONE,
    ArrayView,
    Axis,
    Index,
    Iteration,
    Masked,
    Number,
    SliceValue,
    dtype_of,
    literal_number,
    number,
)
from offload.compiler.ir import BOOL, INDEX, REAL, TYPES, NotCompilable, Term


def _a_shape(builder: IRBuilder, given: Any) -> Index:
    items = items_of(builder, given)
    shape = [numbers.as_index(builder, each) for each in ((given,) if items is None else items)]
    for at, extent in enumerate(shape):
        if not builder.prover.at_most(0, extent):
            message = "negative dimensions are not allowed"
            builder.require(compare("greater_equal", extent, 0), ValueError, message)
            shape[at] = apply("maximum", extent, ZERO)
    return tuple(shape)


def _filled(
    builder: IRBuilder, value: Any, shape: Index, dtype: str, like: ArrayView | None = None
) -> ArrayView:
    order = arrays.in_c_order(shape) if like is None else arrays.in_order_of(builder, like)
    if like is None:
        arrays.require_size(builder, dtype, shape)
    if value is None:
        return arrays.stored_now(builder, dtype, shape, None, order)
    if not isinstance(value, Number):
        raise NotCompilable("an array is filled with something other than a number")
    formula = assignment.source_for(builder, value, dtype, shape)
    return arrays.computed(builder, dtype, shape, formula, order=order, is_checked=True)


def _new(value: Any, builder: IRBuilder, shape: Any, dtype: Any = None) -> ArrayView:
    return _filled(builder, value, _a_shape(builder, shape), a_dtype(builder, dtype, REAL))


def _new_like(value: Any, builder: IRBuilder, a: Any, /, dtype: Any = None) -> ArrayView:
    return _filled(builder, value, an_array(a).shape, a_dtype(builder, dtype, a.dtype), a)


for _name, _value in (("empty", None), ("zeros", literal_number(0)), ("ones", literal_number(1))):
    compiles(getattr(np, _name))(functools.partial(_new, _value))
    compiles(getattr(np, f"{_name}_like"))(functools.partial(_new_like, _value))
compiles(np.ndarray)(functools.partial(_new, None))


@compiles(np.full)
def _full(builder: IRBuilder, shape: Any, fill_value: Any, dtype: Any = None) -> ArrayView:
    own = ufuncs.promoted([arrays.kinds_of(fill_value)])
    return _filled(builder, fill_value, _a_shape(builder, shape), a_dtype(builder, dtype, own))


@compiles(np.full_like)
def _full_like(builder: IRBuilder, a: Any, fill_value: Any, dtype: Any = None) -> ArrayView:
    return _new_like(fill_value, builder, a, dtype)


@compiles(np.eye)
def _eye(builder: IRBuilder, N: Any, *, dtype: Any = None) -> ArrayView:
    wanted, shape = a_dtype(builder, dtype, REAL), _a_shape(builder, (N, N))
    return arrays.computed(builder, wanted, shape, lambda at: cast(compare("equal", *at), wanted))


@compiles(np.arange)
def _arange(builder: IRBuilder, *ends: Any) -> ArrayView:
    if not 1 <= len(ends) <= 3 or any(arrays.kinds_of(x) not in (("int",), (INDEX,)) for x in ends):
        raise NotCompilable("the compiler has arange only for 64-bit integers")
    start, stop, step = range_of(builder, ends)
    count = builder.prover.maximum(indexing.steps_between(builder, start, stop, step), ZERO)

    def formula(at: Index) -> Term:
        return algebra.add(start, algebra.multiply(step, at[0]))

    return arrays.computed(builder, INDEX, (count,), formula, is_free=True)


def array_like(builder: IRBuilder, value: Any) -> Any:
    """The array that NumPy makes of a short list, a tuple or a range. Other values stay."""
    if isinstance(value, Iteration):
        if not builder.prover.at_most(1, value.count):
            raise WillFail("a range that is made an array may be empty")
        return arrays.computed(builder, INDEX, (value.count,), lambda at: value.item(at[0]).term)
    return value if items_of(builder, value) is None else _array(builder, value)


def grids(builder: IRBuilder, vectors: list[ArrayView], axes: list[int]) -> tuple[ArrayView, ...]:
    """Each vector, repeated along every axis of a grid but its own."""
    shape = tuple(vectors[axes.index(axis)].shape[0] for axis in range(len(axes)))
    for each in vectors:
        arrays.require_size(builder, each.dtype, shape)
    spread = (
        each.through(shape, [Axis(ZERO, axis)]) for each, axis in zip(vectors, axes, strict=True)
    )
    return tuple(arrays.copy_of(builder, each, keeps_order=False) for each in spread)


@compiles(np.meshgrid)
def _meshgrid(builder: IRBuilder, *xi: Any, indexing: Any = "xy") -> tuple[ArrayView, ...]:
    order, axes = numbers.as_constant(builder, indexing), list(range(len(xi)))
    xi = tuple(array_like(builder, each) for each in xi)
    if order not in ("xy", "ij") or len(xi) < 2 or any(an_array(each).ndim != 1 for each in xi):
        raise NotCompilable("the compiler has meshgrid only for several vectors")
    return grids(builder, list(xi), [1, 0, *axes[2:]] if order == "xy" else axes)


def mgrid(builder: IRBuilder, key: Any) -> ArrayView:
    """`np.mgrid[key]`, for several slices of integers."""
    if type(key) is not tuple or len(key) < 2 or not all(isinstance(x, SliceValue) for x in key):
        raise NotCompilable("the compiler has mgrid only for several slices")
    defaults = literal_number(0), NONE, literal_number(1)
    vectors = []
    for each in key:
        ends = zip((each.start, each.stop, each.step), defaults, strict=True)
        vectors.append(_arange(builder, *(b if indexing.is_none(a) else a for a, b in ends)))
        if not builder.prover.at_most(1, vectors[-1].shape[0]):
            raise WillFail("a slice of mgrid may be empty")
    return shapes.stack(builder, grids(builder, vectors, list(range(len(key)))))


def range_of(builder: IRBuilder, ends: tuple[Any, ...]) -> tuple[Term, Term, Term]:
    """The start, the stop and the step that one to three arguments give."""
    given = [numbers.as_index(builder, each) for each in ends]
    start, stop, step = [*(given if given[1:] else [ZERO, *given]), algebra.ONE][:3]
    return start, stop, step


@compiles(np.linspace)
def _linspace(
    builder: IRBuilder, start: Any, stop: Any, num: Any, endpoint: Any = True, *, dtype: Any = None
) -> ArrayView:
    ends = (start, stop)
    is_plain = all(isinstance(x, Number) and x.kind in ("int", "float", REAL) for x in ends)
    if not is_plain or a_dtype(builder, dtype, REAL) != REAL:
        raise NotCompilable("the compiler has linspace only for doubles")
    count = numbers.as_index(builder, num)
    if not builder.prover.at_most(2, count):
        raise WillFail("linspace may have fewer than two points")
    first, last = (builder.snapshot(real(each.term)) for each in ends)
    gaps = algebra.subtract(count, 1) if numbers.as_constant(builder, endpoint) else count
    step = apply("divide", apply("subtract", last, first), real(gaps))

    def formula(at: Index) -> Term:
        inner = apply("add", apply("multiply", real(at[0]), step), first)
        return algebra.select(compare("equal", at[0], gaps), last, inner)

    return arrays.computed(builder, REAL, (count,), formula)


@compiles("copy")
def _copy_method(builder: IRBuilder, a: Any) -> ArrayView:
    return arrays.copy_of(builder, an_array(a), keeps_order=False)


@compiles(np.copy)
def _copy(builder: IRBuilder, a: Any) -> ArrayView:
    return arrays.copy_of(builder, an_array(a))


@compiles("astype")
def _astype(builder: IRBuilder, a: Any, dtype: Any) -> ArrayView:
    return arrays.copy_of(builder, an_array(a), a_dtype(builder, dtype, REAL))


@compiles(np.array)
def _array(builder: IRBuilder, given: Any, /, dtype: Any = None) -> ArrayView:
    items = items_of(builder, given)
    if items is None:
        return arrays.copy_of(builder, an_array(given), a_dtype(builder, dtype, given.dtype))
    if not items or not all(isinstance(each, Number) for each in items):
        parts = tuple(x if isinstance(x, ArrayView) else _array(builder, x, dtype) for x in items)
        joined = shapes.stack(builder, parts)
        wanted = a_dtype(builder, dtype, joined.dtype)
        return arrays.copy_of(builder, joined, wanted, keeps_order=False)
    own = ufuncs.promoted([tuple(map(dtype_of, each.kinds)) for each in items])
    wanted = a_dtype(builder, dtype, own)
    terms = [builder.snapshot(numbers.stored(builder, each, wanted)) for each in items]

    def formula(at: Index) -> Term:
        value = terms[0]
        for position, each in enumerate(terms[1:], 1):
            value = algebra.select(compare("equal", at[0], position), each, value)
        return value

    return arrays.computed(builder, wanted, (const(len(terms)),), formula)


@compiles(np.asarray)
def _asarray(builder: IRBuilder, a: Any, dtype: Any = None) -> ArrayView:
    if isinstance(a, ArrayView) and a_dtype(builder, dtype, a.dtype) == a.dtype:
        return a
    return _array(builder, a, dtype)


@compiles("fill")
def _fill(builder: IRBuilder, a: Any, value: Any, /) -> Any:
    if not isinstance(value, Number):
        raise NotCompilable("an array is filled with something other than a number")
    assignment.assign(builder, an_array(a), value)
    return NONE


@compiles(np.where)
def _where(builder: IRBuilder, condition: Any, x: Any, y: Any, /) -> Any:
    arrays.kinds_of(condition)
    dtype = ufuncs.promoted([arrays.kinds_of(x), arrays.kinds_of(y)])
    return arrays.elementwise(builder, [condition, x, y], [BOOL, dtype, dtype], algebra.select)


@compiles(np.clip, "clip")
def _clip(builder: IRBuilder, a: Any, low: Any, high: Any, /) -> Any:
    if isinstance(a, Number):
        a = number(a.term, dtype_of(a.kind))
    ends = {op: x for op, x in (("maximum", low), ("minimum", high)) if not indexing.is_none(x)}
    operands = [a, *ends.values()]
    dtype = ufuncs.promoted([arrays.kinds_of(each) for each in operands])
    # Of two equal zeros NumPy keeps the value between two single limits, and otherwise the limit.
    keeps_value = all(isinstance(x, Number) or getattr(x, "ndim", 1) == 0 for x in (low, high))

    def clipped(value: Term, *limits: Term) -> Term:
        for op, limit in zip(ends, limits, strict=True):
            value = ufuncs.on_terms(op, [limit, value] if keeps_value else [value, limit])
        return value

    return arrays.as_scalar(
        builder, arrays.elementwise(builder, operands, [dtype] * len(operands), clipped)
    )


def part_of(name: str, builder: IRBuilder, value: Any, /) -> Any:
    """The real or the imaginary part of a number or an array."""
    if isinstance(value, Number):
        dtype = value.term.dtype
        if dtype[0] == "c":
            return number(apply(name, value.term), "float" if value.kind == "complex" else None)
        if value.kind != "bool":
            return value if name == "real" else number(const(0, dtype), value.kind)
    array = an_array(value)
    if array.dtype[0] != "c":
        if name == "imag":
            raise NotCompilable("the imaginary part of a real array is taken")
        return array
    dtype = algebra.result_type(name, array.dtype)

    def formula(at: Index) -> Term:
        return apply(name, arrays.element(builder, array, at))

    order = arrays.in_order_of(builder, array)
    return arrays.computed(
        builder, dtype, array.shape, formula, [array], order, **shapes.view_traits(array)
    )


compiles(np.real)(functools.partial(part_of, "real"))
compiles(np.imag)(functools.partial(part_of, "imag"))


@compiles("conj", "conjugate")
def _conjugate(builder: IRBuilder, a: Any) -> Any:
    is_complex = arrays.kinds_of(a)[0][0] == "c"
    return arrays.call_ufunc(builder, np.conjugate, [a]) if is_complex else a


@compiles(np.round, np.around, "round")
def _round(builder: IRBuilder, a: Any) -> Any:
    if not isinstance(a, ArrayView | Masked) or arrays.kinds_of(a)[0][0] != "f":
        raise NotCompilable("the compiler has round only for arrays of floats")
    return arrays.call_ufunc(builder, np.rint, [a])


def _scalar_of(dtype: str, builder: IRBuilder, value: Any, /) -> Number:
    if not isinstance(value, Number):
        raise NotCompilable("a NumPy scalar is made of something other than a number")
    return number(numbers.stored(builder, value, dtype))


for _name in TYPES:
    compiles(np.dtype(_name).type)(functools.partial(_scalar_of, _name))
