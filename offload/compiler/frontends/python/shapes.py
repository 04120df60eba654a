"""The functions that rearrange arrays: transposes, reshapes, shifts and joins."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from offload.compiler import algebra
from offload.compiler.algebra import ONE, ZERO, add, apply, cast, compare, subtract
from offload.compiler.emit.printer import dense_strides
from offload.compiler.frontends.python import arrays, indexing, numbers, reductions, ufuncs
from offload.compiler.frontends.python.builder import IRBuilder, WillFail
from offload.compiler.frontends.python.registry import (
    an_array,
    an_axis,
    compiles,
    items_of,
    some_axes,
)
from offload.compiler.frontends.python.values import (
    NONE,
    ArrayView,
    Axis,
    Index,
    Number,
    SliceValue,
    literal_number,
)
from offload.compiler.ir import Assign, If, NotCompilable, Term


def _permuted(array: ArrayView, order: tuple[int, ...]) -> ArrayView:
    axes = [Axis(ZERO, order.index(axis)) for axis in range(array.ndim)]
    return array.through(tuple(array.shape[axis] for axis in order), axes)


@compiles(np.transpose)
def transpose(builder: IRBuilder, a: Any, axes: Any = None) -> ArrayView:
    """`np.transpose`."""
    order = some_axes(builder, axes, an_array(a).ndim)
    if len(order) != a.ndim:
        raise NotCompilable("the axes of a transpose do not match the array")
    return _permuted(a, order[::-1] if indexing.is_none(axes) else order)


@compiles("transpose")
def _transpose_method(builder: IRBuilder, a: Any, *axes: Any) -> ArrayView:
    return transpose(builder, a, axes[0] if len(axes) == 1 else axes or None)


@compiles(np.swapaxes, "swapaxes")
def _swapaxes(builder: IRBuilder, a: Any, axis1: Any, axis2: Any) -> ArrayView:
    one, other = (an_axis(builder, each, an_array(a).ndim) for each in (axis1, axis2))
    return _permuted(a, tuple({one: other, other: one}.get(n, n) for n in range(a.ndim)))


@compiles(np.flip)
def _flip(builder: IRBuilder, m: Any, axis: Any = None) -> Any:
    flipped = some_axes(builder, axis, an_array(m).ndim)
    axes = [
        Axis(subtract(extent, 1), n, algebra.const(-1)) if n in flipped else Axis(ZERO, n)
        for n, extent in enumerate(m.shape)
    ]
    return arrays.as_scalar(builder, m.through(m.shape, axes))


@compiles(np.expand_dims)
def _expand_dims(builder: IRBuilder, a: Any, axis: Any) -> ArrayView:
    at = an_axis(builder, axis, an_array(a).ndim + 1)
    axes = [Axis(ZERO, n + (n >= at)) for n in range(a.ndim)]
    return an_array(a).through((*a.shape[:at], ONE, *a.shape[at:]), axes)


def _new_shape(builder: IRBuilder, array: ArrayView, given: Any) -> Index:
    size = algebra.product(array.shape)
    shape = [numbers.as_index(builder, each) for each in items_of(builder, given) or [given]]
    if algebra.const(-1) in shape:
        at = shape.index(algebra.const(-1))
        rest = algebra.product(shape[:at] + shape[at + 1 :])
        if not builder.prover.at_most(1, rest):
            raise WillFail("an unknown extent stands beside one that may be zero")
        shape[at] = apply("floor_divide", size, rest)
    fits = [compare("greater_equal", each, 0) for each in shape]
    fits.append(compare("equal", algebra.product(shape), size))
    if not builder.prover.guard(algebra.all_of(fits)):
        if not builder.prover.equal(algebra.product(shape), size):
            raise WillFail("the size of a new shape cannot be proved right")
        if not all(builder.prover.at_most(0, each) for each in shape):
            raise WillFail("an extent may be negative")
    return tuple(shape)


def _flattened(builder: IRBuilder, array: ArrayView, shape: Index, **traits: Any) -> ArrayView:
    """A new array with the same elements in C order."""

    def formula(at: Index) -> Term:
        flat, index = ZERO, []
        for position, extent in zip(at, shape, strict=True):
            flat = add(algebra.multiply(flat, extent), position)
        for extent in array.shape[:0:-1]:
            rest = apply("floor_divide", flat, extent)
            index.append(subtract(flat, algebra.multiply(rest, extent)))
            flat = rest
        return arrays.element(builder, array, (flat, *index[::-1])[: array.ndim])

    return arrays.computed(builder, array.dtype, shape, formula, [array], is_checked=True, **traits)


@compiles(np.reshape)
def _reshape(builder: IRBuilder, a: Any, shape: Any, /) -> ArrayView:
    array = an_array(a)
    new, contents = _new_shape(builder, array, shape), array.contents
    own, wanted = ([n for n, each in enumerate(s) if each is not ONE] for s in (array.shape, new))
    if [array.shape[n] for n in own] == [new[n] for n in wanted]:
        moved = dict(zip(own, wanted, strict=True))
        return array.through(new, [Axis(ZERO, moved.get(n)) for n in range(array.ndim)])
    if contents.tensor is not None and array.is_whole and contents.is_dense():
        view = arrays.in_memory(
            arrays.alias(builder, contents.tensor, new, ZERO, dense_strides(new))
        )
        view.contents.named = contents.named
        return replace(view, identity=object())
    return _flattened(builder, array, new, **view_traits(array))


def view_traits(array: ArrayView) -> dict[str, Any]:
    """For a formula that in NumPy may be a view. A view of a temporary is as good as a copy."""
    contents = array.contents
    return {"shares": contents, "named": True} if contents.named else {}


@compiles("reshape")
def _reshape_method(builder: IRBuilder, a: Any, *shape: Any) -> ArrayView:
    return _reshape(builder, a, shape[0] if len(shape) == 1 else shape)


@compiles(np.ravel, "ravel")
def _ravel(builder: IRBuilder, a: Any) -> ArrayView:
    array = an_array(a)
    if array.contents.tensor is not None and array.is_whole and array.contents.is_dense():
        return _reshape(builder, array, literal_number(-1))
    return _flattened(builder, array, (algebra.product(array.shape),), **view_traits(array))


@compiles("flatten")
def _flatten(builder: IRBuilder, a: Any) -> ArrayView:
    return _flattened(builder, a, (algebra.product(an_array(a).shape),))


@compiles(np.roll)
def _roll(builder: IRBuilder, a: Any, shift: Any, axis: Any = None) -> ArrayView:
    array, shifts = an_array(a), items_of(builder, shift) or (shift,)
    axes = some_axes(builder, axis, array.ndim)
    if len(axes) != len(shifts) or (indexing.is_none(axis) and array.ndim != 1):
        raise NotCompilable("the compiler has roll only with a shift for each axis")
    distances = {
        each: apply("remainder", numbers.as_index(builder, by), array.shape[each])
        for each, by in zip(axes, shifts, strict=True)
    }

    def formula(at: Index) -> Term:
        index = list(at)
        for each, distance in distances.items():
            index[each] = apply("wrap", subtract(at[each], distance), array.shape[each])
        return arrays.element(builder, array, tuple(index))

    order = arrays.in_order_of(builder, array)
    return arrays.computed(builder, array.dtype, array.shape, formula, [array], order)


@compiles(np.repeat, "repeat")
def _repeat(builder: IRBuilder, a: Any, repeats: Any, axis: Any = None) -> ArrayView:
    array, times = an_array(a), numbers.as_index(builder, repeats)
    along = an_axis(builder, axis, array.ndim)
    if not builder.prover.at_most(1, times):
        raise WillFail("a count of repeats may not be positive")
    arrays.require_size(builder, array.dtype, (*array.shape, times))
    arrays.read_repeatedly(builder, array)

    def formula(at: Index) -> Term:
        index = (*at[:along], apply("floor_divide", at[along], times), *at[along + 1 :])
        return arrays.element(builder, array, index)

    shape = tuple(
        algebra.multiply(n, times) if at == along else n for at, n in enumerate(array.shape)
    )
    return arrays.computed(builder, array.dtype, shape, formula, [array], arrays.in_c_order(shape))


@compiles(np.diff)
def _diff(builder: IRBuilder, a: Any, *, axis: Any = -1) -> Any:
    before = (SliceValue(NONE, NONE, NONE),) * an_axis(builder, axis, an_array(a).ndim)
    ends = SliceValue(literal_number(1), NONE, NONE), SliceValue(NONE, literal_number(-1), NONE)
    halves = [indexing.get_item(builder, a, (*before, each)) for each in ends]
    return arrays.call_ufunc(builder, np.not_equal if a.dtype == "b1" else np.subtract, halves)


def _triangle(op: str, builder: IRBuilder, m: Any, k: Any = None) -> ArrayView:
    array, offset = an_array(m), ZERO if k is None else numbers.as_index(builder, k)
    if array.ndim < 2:
        raise NotCompilable("a triangle is taken of a vector")

    def formula(at: Index) -> Term:
        inside = compare(op, at[-1], add(at[-2], offset))
        return algebra.select(
            inside, arrays.element(builder, array, at), algebra.const(0, array.dtype)
        )

    return arrays.computed(builder, array.dtype, array.shape, formula, [array])


compiles(np.triu)(functools.partial(_triangle, "greater_equal"))
compiles(np.tril)(functools.partial(_triangle, "less_equal"))


@compiles(np.pad)
def _pad(
    builder: IRBuilder,
    array: Any,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: Any = None,
) -> ArrayView:
    a, how = an_array(array), numbers.as_constant(builder, mode)
    pairs = [items_of(builder, each) for each in items_of(builder, pad_width) or ()]
    if isinstance(pad_width, Number):
        pairs = [(pad_width, pad_width)] * a.ndim
    widths = [[numbers.as_index(builder, x) for x in pair or ()] for pair in pairs]
    fill = literal_number(0) if constant_values is None else constant_values
    is_known = how == "constant" or (how in ("edge", "wrap") and constant_values is None)
    if (
        not is_known
        or [len(each) for each in widths] != [2] * a.ndim
        or not isinstance(fill, Number)
    ):
        raise NotCompilable("the compiler has no pad with these arguments")
    limits = [(x, n) for pair, n in zip(widths, a.shape, strict=True) for x in pair]
    if not all(builder.prover.within(0, x, n) and builder.prover.at_most(1, n) for x, n in limits):
        raise WillFail("a padding may be negative, or wider than its array")
    outside = builder.snapshot(numbers.stored(builder, fill, a.dtype))

    def formula(at: Index) -> Term:
        index, tests = [], []
        for position, (before, _), extent in zip(at, widths, a.shape, strict=True):
            own = subtract(position, before)
            nearest = apply("minimum", apply("maximum", own, ZERO), subtract(extent, 1))
            turned = algebra.select(compare("less", own, extent), own, subtract(own, extent))
            index.append(apply("wrap", turned, extent) if how == "wrap" else nearest)
            tests.append(compare("equal", own, nearest))
        value = arrays.element(builder, a, tuple(index))
        return algebra.select(algebra.all_of(tests), value, outside) if how == "constant" else value

    shape = tuple(add(n, add(*pair)) for n, pair in zip(a.shape, widths, strict=True))
    return arrays.computed(builder, a.dtype, shape, formula, [a])


def _diagonal(builder: IRBuilder, a: Any) -> ArrayView:
    if an_array(a).ndim != 2:
        raise NotCompilable("the compiler has the diagonal only of a matrix")
    arrays.read_in_part(builder, a)
    return an_array(a).through((builder.prover.minimum(*a.shape),), [Axis(ZERO, 0)] * 2)


@compiles(np.trace, "trace")
def _trace(builder: IRBuilder, a: Any) -> Any:
    return reductions.total(builder, _diagonal(builder, a))


@compiles(np.diag)
def _diag(builder: IRBuilder, v: Any) -> ArrayView:
    if an_array(v).ndim != 1:
        diagonal = _diagonal(builder, v)
        formula = functools.partial(arrays.element, builder, diagonal)
        return arrays.computed(builder, v.dtype, diagonal.shape, formula, [v], **view_traits(v))
    arrays.read_repeatedly(builder, v)

    def on_diagonal(at: Index) -> Term:
        value = arrays.element(builder, v, at[:1])
        return algebra.select(compare("equal", *at), value, algebra.const(0, v.dtype))

    return arrays.computed(builder, v.dtype, v.shape * 2, on_diagonal, [v])


def _arrays_in(builder: IRBuilder, sequence: Any) -> list[ArrayView]:
    parts = [an_array(each) for each in items_of(builder, sequence) or ()]
    if len({each.ndim for each in parts}) != 1:
        raise NotCompilable(
            "the compiler joins only a short list of arrays with equal numbers of axes"
        )
    return parts


@compiles(np.concatenate)
def _concatenate(builder: IRBuilder, sequence: Any, /, axis: Any = 0) -> ArrayView:
    parts = _arrays_in(builder, sequence)
    along, shape = an_axis(builder, axis, parts[0].ndim), list(parts[0].shape)
    dtype, starts = ufuncs.promoted([(each.dtype,) for each in parts]), [ZERO]
    for each in parts:
        starts.append(add(starts[-1], each.shape[along]))
        if not all(
            n == along or builder.prover.equal(shape[n], x) for n, x in enumerate(each.shape)
        ):
            raise WillFail("arrays that are joined may differ in shape")
        if each.contents.reduces and each.contents.shares is None:
            arrays.demand(builder, each.contents)  # Under a branch, one thread would do each sum.
    shape[along] = starts[-1]

    def formula(at: Index) -> Term:
        result = builder.variable(dtype)

        def choose(first: int) -> None:
            index = (*at[:along], subtract(at[along], starts[first]), *at[along + 1 :])
            inside = [index[along], subtract(subtract(starts[first + 1], 1), at[along])]
            with builder.nested(inside) as here:
                builder.emit(
                    Assign(result, cast(arrays.element(builder, parts[first], index), dtype))
                )
            if first == len(parts) - 1:
                builder.emit(*here)
                return
            with builder.nested() as later:
                choose(first + 1)
            builder.emit(
                If(compare("less", at[along], starts[first + 1]), tuple(here), tuple(later))
            )

        choose(0)
        return result

    # It counts as a reduction, so that it is stored if it is used twice or broadcast.
    return arrays.computed(builder, dtype, tuple(shape), formula, parts, reduces=True)


@compiles(np.stack)
def stack(builder: IRBuilder, sequence: Any, /, axis: Any = 0) -> ArrayView:
    """`np.stack`."""
    parts = tuple(_expand_dims(builder, each, axis) for each in _arrays_in(builder, sequence))
    return _concatenate(builder, parts, axis)


@compiles(np.hstack)
def _hstack(builder: IRBuilder, sequence: Any, /) -> ArrayView:
    return _concatenate(builder, sequence, int(_arrays_in(builder, sequence)[0].ndim > 1))


@compiles(np.vstack)
def _vstack(builder: IRBuilder, sequence: Any, /) -> ArrayView:
    join = stack if _arrays_in(builder, sequence)[0].ndim == 1 else _concatenate
    return join(builder, sequence)
