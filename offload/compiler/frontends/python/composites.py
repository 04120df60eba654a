"""NumPy's functions that are built from those of `creation`, `shapes` and `reductions`."""

import functools
from typing import Any

import numpy as np

from offload.compiler import algebra
from offload.compiler.algebra import ONE, ZERO, add, apply, cast, compare, const, subtract
from offload.compiler.frontends.python import (
    arrays,
    assignment,
    builtin,
    creation,
    indexing,
    numbers,
    orders,
    reductions,
    shapes,
    ufuncs,
)
from offload.compiler.frontends.python.builder import IRBuilder, WillFail
from offload.compiler.frontends.python.registry import (
    FUNCTIONS,
    a_dtype,
    an_array,
    an_axis,
    compiles,
    items_of,
    some_axes,
)
from offload.compiler.frontends.python.values import (
    NONE,
    ArrayView,
    AxisOrder,
    Index,
    Known,
    Number,
    literal_number,
    number,
)
from offload.compiler.ir import BOOL, NotCompilable, Term

_SHORT_SUM = 16  # A longer sum of products that reuses its operands is left to the library.


def _ufunc(builder: IRBuilder, ufunc: np.ufunc, *operands: Any) -> Any:
    return arrays.call_ufunc(builder, ufunc, operands)


def _inexact(value: Any, kinds: str = "f") -> Any:
    if any(each[0] not in kinds for each in arrays.kinds_of(value)):
        raise NotCompilable("the compiler has this function only for floating-point numbers")
    return value


@compiles(np.size)
def _size(builder: IRBuilder, a: Any, axis: Any = None) -> Number:
    return number(reductions.size_of(builder, an_array(a), axis), "int")


@compiles(np.ndim)
def _ndim(builder: IRBuilder, a: Any) -> Number:
    return literal_number(0 if isinstance(a, Number) else an_array(a).ndim)


@compiles(np.isscalar)
def _isscalar(builder: IRBuilder, element: Any) -> Number:
    return literal_number(isinstance(element, Number) or not an_array(element))


@compiles(np.finfo)
def _finfo(builder: IRBuilder, dtype: Any) -> Known:
    if (wanted := a_dtype(builder, dtype, BOOL))[0] != "f":
        raise NotCompilable("the compiler has finfo only for real types")
    return Known(np.finfo(wanted), np.finfo(wanted))


@compiles(np.identity)
def _identity(builder: IRBuilder, n: Any, dtype: Any = None) -> Any:
    return FUNCTIONS[np.eye](builder, n, dtype=dtype)


@compiles(np.indices)
def _indices(builder: IRBuilder, dimensions: Any) -> ArrayView:
    vectors = [FUNCTIONS[np.arange](builder, each) for each in items_of(builder, dimensions) or ()]
    if not vectors or not all(builder.prover.at_most(1, each.shape[0]) for each in vectors):
        raise WillFail("a grid of indices may be empty")
    return shapes.stack(builder, creation.grids(builder, vectors, [*range(len(vectors))]))


def _at_least(ndim: int, builder: IRBuilder, array: Any, /) -> Any:
    array = creation.array_like(builder, array)
    while an_array(array).ndim < ndim:
        array = FUNCTIONS[np.expand_dims](builder, array, 0)
    return array


compiles(np.atleast_1d)(functools.partial(_at_least, 1))
compiles(np.atleast_2d)(functools.partial(_at_least, 2))
compiles(np.flipud)(lambda builder, m: FUNCTIONS[np.flip](builder, m, 0))
compiles(np.fliplr)(lambda builder, m: FUNCTIONS[np.flip](builder, m, 1))


@compiles(np.moveaxis)
def _moveaxis(builder: IRBuilder, a: Any, source: Any, destination: Any) -> ArrayView:
    moved, place = (an_axis(builder, each, an_array(a).ndim) for each in (source, destination))
    if indexing.is_none(source) or indexing.is_none(destination):
        raise NotCompilable("an axis is None")
    order = [axis for axis in range(a.ndim) if axis != moved]
    return shapes.transpose(builder, a, (*order[:place], moved, *order[place:]))


def _stacked_along(axis: int, builder: IRBuilder, tup: Any) -> Any:
    """Joins along the last of so many axes, which is a new one if the parts have one fewer."""
    parts = tuple(an_array(each) for each in items_of(builder, tup) or ())
    if not parts or not {each.ndim for each in parts} <= {axis, axis + 1}:
        raise NotCompilable("the compiler has no such stack of arrays with these numbers of axes")
    grown = (x if x.ndim > axis else FUNCTIONS[np.expand_dims](builder, x, axis) for x in parts)
    return FUNCTIONS[np.concatenate](builder, tuple(grown), axis)


compiles(np.column_stack)(functools.partial(_stacked_along, 1))
compiles(np.dstack)(functools.partial(_stacked_along, 2))


@compiles(np.tile)
def _tile(builder: IRBuilder, A: Any, reps: Any) -> ArrayView:
    given = items_of(builder, reps)
    counts = [numbers.as_index(builder, each) for each in ((reps,) if given is None else given)]
    array = _at_least(len(counts), builder, A)
    counts[:0] = [ONE] * (array.ndim - len(counts))
    if not all(builder.prover.at_most(1, each) for each in (*counts, *array.shape)):
        raise WillFail("a tiled array may be empty")
    arrays.require_size(builder, array.dtype, (*array.shape, *counts))
    arrays.read_repeatedly(builder, array)

    def formula(at: Index) -> Term:
        axes = zip(at, counts, array.shape, strict=True)
        index = (x if count is ONE else apply("remainder", x, n) for x, count, n in axes)
        return arrays.element(builder, array, tuple(index))

    shape = tuple(map(algebra.multiply, counts, array.shape))
    return arrays.computed(builder, array.dtype, shape, formula, [array], is_checked=True)


def _shifted(sign: int, builder: IRBuilder, x: Any, axes: Any = None) -> Any:
    chosen = some_axes(builder, axes, an_array(x).ndim)
    halves = (apply("floor_divide", x.shape[each], const(2)) for each in chosen)
    shifts = tuple(number(algebra.multiply(each, sign), "int") for each in halves)
    return FUNCTIONS[np.roll](builder, x, shifts, chosen)


compiles(np.fft.fftshift)(functools.partial(_shifted, 1))
compiles(np.fft.ifftshift)(functools.partial(_shifted, -1))


@compiles(np.copyto)
def _copyto(builder: IRBuilder, dst: Any, src: Any) -> Any:
    if not np.can_cast(an_array(src).dtype, an_array(dst).dtype, "same_kind"):
        raise NotCompilable("NumPy refuses to cast an array to its destination")
    assignment.assign(builder, dst, src)
    return NONE


@compiles(np.nan_to_num)
def _nan_to_num(builder: IRBuilder, x: Any) -> Any:
    dtype = an_array(_inexact(x)).dtype
    most = float(np.finfo(dtype).max)

    def finite(value: Term) -> Term:
        below = apply("minimum", value, const(most, dtype))
        within = apply("maximum", below, const(-most, dtype))
        return algebra.select(apply("isnan", value), const(0, dtype), within)

    return arrays.as_scalar(builder, arrays.elementwise(builder, [x], [dtype], finite))


@compiles(np.angle)
def _angle(builder: IRBuilder, z: Any) -> Any:
    parts = (creation.part_of(name, builder, _inexact(z, "c")) for name in ("imag", "real"))
    return _ufunc(builder, np.arctan2, *parts)


@compiles(np.isclose)
def _isclose(builder: IRBuilder, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    def operate(name: str, *operands: Any) -> Any:
        given = (literal_number(x) if type(x) is float else x for x in operands)
        return builtin.operate(builder, name, [*given])

    if isinstance(b, Number) and b.kinds == ("int",):
        b = number(algebra.real(b.term), "float")
    gap = operate("absolute", operate("subtract", _inexact(a, "fc"), _inexact(b, "fc")))
    limit = operate("add", atol, operate("multiply", rtol, operate("absolute", b)))
    near = _ufunc(builder, np.less_equal, gap, limit)
    near = _ufunc(builder, np.bitwise_and, near, _ufunc(builder, np.isfinite, b))
    return _ufunc(builder, np.bitwise_or, near, _ufunc(builder, np.equal, a, b))


@compiles(np.allclose)
def _allclose(builder: IRBuilder, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Number:
    return number(FUNCTIONS[np.all](builder, _isclose(builder, a, b, rtol, atol)).term, "bool")


@compiles(np.ptp)
def _ptp(builder: IRBuilder, a: Any, axis: Any = None) -> Any:
    ends = (FUNCTIONS[each](builder, an_array(a), axis) for each in (np.max, np.min))
    return _ufunc(builder, np.subtract, *ends)


@compiles(np.average)
def _average(builder: IRBuilder, a: Any, axis: Any = None) -> Any:
    return FUNCTIONS[np.mean](builder, an_array(a), axis)


@compiles(np.inner)
def _inner(builder: IRBuilder, a: Any, b: Any, /) -> Any:
    if an_array(b).ndim != 1:
        raise NotCompilable("the compiler has inner only with a vector")
    return FUNCTIONS[np.dot](builder, a, b)


@compiles(np.vdot)
def _vdot(builder: IRBuilder, a: Any, b: Any, /) -> Any:
    first, second = (FUNCTIONS[np.ravel](builder, each) for each in (a, b))
    conjugate = _ufunc(builder, np.conjugate, first) if first.dtype[0] == "c" else first
    return FUNCTIONS[np.dot](builder, conjugate, second)


@compiles(np.cross)
def _cross(builder: IRBuilder, a: Any, b: Any) -> ArrayView:
    given = [an_array(creation.array_like(builder, each)) for each in (a, b)]
    dtype = ufuncs.promoted([(each.dtype,) for each in given])
    if dtype == BOOL or not all(
        x.ndim and builder.prover.equal(x.shape[-1], const(3)) for x in given
    ):
        raise NotCompilable("the compiler has cross only for vectors of three numbers")
    shape = arrays.common_shape(builder, [each.shape for each in given])
    left, right = (arrays.broadcast(builder, each, shape) for each in given)

    def formula(at: Index) -> Term:
        def part(array: ArrayView, step: int) -> Term:
            index = (*at[:-1], apply("wrap", subtract(at[-1], step), const(3)))
            return cast(arrays.element(builder, array, index), dtype)

        terms = (apply("multiply", part(left, p), part(right, q)) for p, q in ((2, 1), (1, 2)))
        return apply("subtract", *terms)

    return arrays.computed(builder, dtype, shape, formula, given, arrays.in_c_order(shape))


@compiles(np.gradient)
def _gradient(builder: IRBuilder, f: Any, *varargs: Any, axis: Any = None) -> Any:
    axes = some_axes(builder, axis, an_array(_inexact(f)).ndim)
    steps = [builtin.a_number(builder, each) for each in varargs] or [literal_number(1.0)]
    if not axes or len(steps) not in (1, len(axes)):
        raise NotCompilable("the compiler has gradient only with one spacing for each axis")
    if not all(builder.prover.at_most(2, f.shape[each]) for each in axes):
        raise WillFail("an axis may be too short for a gradient")
    found = [_slope(builder, f, each, steps[at % len(steps)]) for at, each in enumerate(axes)]
    return tuple(found) if found[1:] else found[0]


def _slope(builder: IRBuilder, f: ArrayView, axis: int, step: Number) -> ArrayView:
    last = subtract(f.shape[axis], 1)
    dtype = ufuncs.loop_for(np.divide, [(f.dtype,), step.kinds])[0]
    double = builtin.operate(builder, "multiply", [literal_number(2.0), step])
    if ufuncs.loop_for(np.divide, [(f.dtype,), double.kinds])[0] != dtype:
        raise NotCompilable("a gradient's edges are computed in another type than its inside")
    single, twice = (builder.snapshot(cast(each.term, dtype)) for each in (step, double))

    def formula(at: Index) -> Term:
        ends = (
            apply("minimum", add(at[axis], 1), last),
            apply("maximum", subtract(at[axis], 1), ZERO),
        )
        values = (arrays.element(builder, f, (*at[:axis], x, *at[axis + 1 :])) for x in ends)
        width = algebra.select(compare("equal", subtract(*ends), 2), twice, single)
        return cast(apply("divide", cast(apply("subtract", *values), dtype), width), f.dtype)

    return arrays.computed(builder, f.dtype, f.shape, formula, [f], arrays.in_order_of(builder, f))


def _labels(text: Any, operands: list[ArrayView]) -> tuple[list[str], str]:
    """The letters for the axes of each operand of `einsum`, and for those of its result."""
    given, arrow, result = str(text).replace(" ", "").partition("->")
    parts, letters = given.split(","), given.replace(",", "")
    if not arrow:
        result = "".join(sorted(each for each in letters if letters.count(each) == 1))
    is_plain = type(text) is str and letters.isascii() and letters.isalpha()
    fits = [*map(len, parts)] == [each.ndim for each in operands] and set(result) <= set(letters)
    if not (is_plain and fits) or len(set(result)) < len(result):
        raise NotCompilable("the compiler has no einsum with these subscripts")
    return parts, result


@compiles(np.einsum)
def _einsum(builder: IRBuilder, subscripts: Any, /, *given: Any) -> Any:
    operands, prover = [an_array(each) for each in given], builder.prover
    parts, result = _labels(numbers.as_constant(builder, subscripts), operands)
    extents: dict[str, Term] = {}
    for part, operand in zip(parts, operands, strict=True):
        for label, extent in zip(part, operand.shape, strict=True):
            if not prover.equal(extents.setdefault(label, extent), extent):
                raise WillFail("the axes of an einsum may differ in length")
    summed = [each for each in extents if each not in result]
    depth = tuple(extents[each] for each in summed)
    dtype = ufuncs.promoted([(each.dtype,) for each in operands])
    reads_once = any(set(each) == set(extents) for each in parts)
    if dtype == BOOL or not (summed or operands[1:]):
        raise NotCompilable("an einsum is of booleans, or gives a view")
    if not reads_once and not prover.at_most(algebra.product(depth), _SHORT_SUM):
        raise NotCompilable("an einsum is a large product of matrices")
    for part, operand in zip(parts, operands, strict=True):
        if len(set(part)) < len(part):
            arrays.read_in_part(builder, operand)
        if set(part) != set(extents):
            arrays.read_repeatedly(builder, operand)

    def formula(at: Index) -> Term:
        def product(within: Index) -> Term:
            index = dict(zip((*result, *summed), (*at, *within), strict=True))
            factors = (
                cast(arrays.element(builder, operand, tuple(index[x] for x in part)), dtype)
                for part, operand in zip(parts, operands, strict=True)
            )
            return functools.reduce(functools.partial(apply, "multiply"), factors)

        return reductions.accumulate(builder, "add", dtype, depth, product)

    def order() -> AxisOrder:
        places = [[result.index(x) for x in part if x in result] for part in parts]
        if [*range(len(result))] not in places or any(each != sorted(each) for each in places):
            raise NotCompilable(orders.UNKNOWN)
        return orders.require_c(builder, operands, len(result))

    if not result:
        builder.operations += 2
        return number(formula(()))
    shape = tuple(extents[each] for each in result)
    return arrays.computed(builder, dtype, shape, formula, operands, order, reduces=True)
