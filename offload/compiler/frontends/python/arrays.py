"""Arrays as formulas. This is where operations fuse.

An operation on arrays emits nothing. It gives a formula for any one element, and whatever consumes
the array evaluates that formula inside its own loop. An array gets memory only when something
demands it: it is written to, it outlives the region, what it reads changes before it is used, or
computing it again would cost more than storing it.
"""

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from offload.compiler import algebra, costs
from offload.compiler.algebra import ONE, ZERO, cast
from offload.compiler.emit.printer import dense_strides
from offload.compiler.frontends.python import numbers, orders, ufuncs
from offload.compiler.frontends.python.builder import IRBuilder, WillFail
from offload.compiler.frontends.python.values import (
    ArrayView,
    Axis,
    AxisOrder,
    Contents,
    Index,
    Masked,
    Number,
    describe,
    number,
    whole,
)
from offload.compiler.ir import (
    INDEX,
    Alias,
    NotCompilable,
    Store,
    Tensor,
    Term,
    size_of,
)
from offload.compiler.proofs import range_facts

_MOST_REPEATED_WORK = 80  # Both limits are in the units of `costs.weight`.
_MOST_BROADCAST_WORK = 12
_MOST_BYTES = 2.0**48  # No machine has more, so NumPy is left to raise its own error.
_TOO_BIG = "array is too big"

Formula = Callable[[Index], Term]
Ordering = Callable[[], AxisOrder]


def in_memory(tensor: Tensor, order: Ordering | None = None, is_dense: bool = True) -> ArrayView:
    """The array that is a whole tensor. By default NumPy has it in C order."""
    contents = Contents(tensor.dtype, tensor.shape, order or in_c_order(tensor.shape), tensor)

    def is_dense_in_numpy() -> bool:
        try:
            return is_dense and (len(tensor.shape) < 2 or orders.is_c(contents.order()))
        except NotCompilable:
            return False

    contents.is_dense = is_dense_in_numpy
    return whole(contents)


def in_c_order(shape: Index) -> Ordering:
    """For a new array that is in C order whatever it is made from."""
    return lambda: tuple(range(len(shape)))


def in_order_of(builder: IRBuilder, array: ArrayView) -> Ordering:
    """For a new array that keeps the order of another."""
    return lambda: orders.of(builder, array)


def _watched(builder: IRBuilder, site: Hashable, shape: Index, order: Ordering) -> Ordering:
    """A new array is stored in C order, until a pass has asked for its order and found another."""

    @functools.cache
    def watched() -> AxisOrder:
        found = order() if len(shape) > 1 else tuple(range(len(shape)))
        if not orders.is_c(found):
            builder.decide("ordered", site)
        return found

    return watched


def require_size(builder: IRBuilder, dtype: str, shape: Index) -> None:
    """Checks that a new array is not too big, in doubles, since its size may overflow."""

    def is_below(extents: Iterable[Term], limit: float) -> Term:
        nbytes = algebra.real(size_of(dtype))
        for each in extents:
            nbytes = algebra.apply(
                "multiply", nbytes, algebra.apply("larger", each, algebra.real(1))
            )
        return algebra.apply("less", nbytes, algebra.real(limit))

    if all(map(builder.prover.is_fixed, shape)):
        if not builder.prover.guard(is_below(map(algebra.real, shape), _MOST_BYTES)):
            raise WillFail(_TOO_BIG)
        return
    bounds = (numbers.magnitude(builder, each) or algebra.real(each) for each in shape)
    if not builder.prover.guard(is_below(bounds, _MOST_BYTES)):
        builder.require(is_below(map(algebra.real, shape), 2.0**63), ValueError, _TOO_BIG)


def _may_outgrow(shape: Index, operands: Sequence[Any]) -> bool:
    """Whether a result may be larger than its operands, by more than a small factor."""
    shapes = [each.shape for each in operands if isinstance(each, ArrayView)]
    extents = Counter(each for each in shape if each is not ONE)
    return not any(extents.total() < 2 or extents <= Counter(each) for each in shapes)


def computed(
    builder: IRBuilder,
    dtype: str,
    shape: Index,
    formula: Formula,
    operands: Sequence[Any] = (),
    order: Ordering | None = None,
    is_checked: bool = False,
    **traits: Any,
) -> ArrayView:
    """A new array, which is stored at once if an earlier pass has found that it must be.

    With no `order`, it is in C order if its operands are, and otherwise its order is not known.
    It `is_checked` if the caller knows that it is not too big.
    """
    site = builder.site()
    builder.operations += 1
    if not is_checked and _may_outgrow(shape, operands):
        require_size(builder, dtype, shape)
    order = order or functools.partial(orders.require_c, builder, operands, len(shape))
    if builder.decided("store", site):
        return stored_now(builder, dtype, shape, formula, order, site)
    order = _watched(builder, site, shape, order)
    made = Contents(dtype, shape, order, None, formula, site, builder.clock, builder.loops)
    for each in (x.contents for x in operands if isinstance(x, ArrayView)):
        made.sources |= {each.tensor} if each.tensor else each.sources
        made.reduces |= each.reduces
        made.may_fault |= each.may_fault
    vars(made).update(traits)
    if made.may_fault:
        builder.faulting.append(made)
    return whole(made)


def stored_now(
    builder: IRBuilder,
    dtype: str,
    shape: Index,
    formula: Formula | None,
    order: Ordering,
    site: Hashable = None,
) -> ArrayView:
    """A new array with memory of its own, which is left empty if there is no formula."""
    site = site or builder.site()
    order = _watched(builder, site, shape, order)
    axes = order() if builder.decided("ordered", site) else tuple(range(len(shape)))
    places = [axes.index(axis) for axis in range(len(shape))]
    nest = tuple(shape[axis] for axis in axes)
    tensor = builder.allocate(dtype, nest, site)
    if not orders.is_c(axes):
        strides = tuple(dense_strides(nest)[each] for each in places)
        tensor = alias(builder, tensor, shape, ZERO, strides, (site, "ordered"))

    if formula is not None:

        def step(counters: Index) -> None:
            at = tuple(counters[each] for each in places)
            builder.emit(Store(tensor, at, formula(at)))

        builder.emit(*builder.sweep(nest, step))
    return in_memory(tensor, order)


def copy_of(
    builder: IRBuilder, array: ArrayView, dtype: str | None = None, keeps_order: bool = True
) -> ArrayView:
    """A new array with the same elements, in the same type or another."""
    wanted = dtype or array.dtype
    if array.dtype[0] == "c" and wanted[0] not in "cb":
        raise NotCompilable("a complex array is cast to a real type")

    def formula(at: Index) -> Term:
        return cast(element(builder, array, at), wanted)

    order = in_order_of(builder, array) if keeps_order else in_c_order(array.shape)
    return computed(builder, wanted, array.shape, formula, [array], order)


def demand(builder: IRBuilder, contents: Contents) -> Tensor:
    """The contents' tensor. If they have none, the next pass will give them one."""
    if contents.tensor is None:
        if contents.shares is None:
            builder.decide("store", contents.site)
        elif contents.shares.tensor is None:
            demand(builder, contents.shares)
        elif not builder.again:
            raise NotCompilable(
                "a view that the compiler cannot describe has to be kept or changed"
            )
        contents.tensor = builder.tensor(contents.dtype, contents.shape, site=contents.site)
        contents.sources, contents.reduces, contents.may_fault = frozenset(), False, False
    return contents.tensor


def element(builder: IRBuilder, array: ArrayView, index: Index) -> Term:
    """One element, as a term that holds until the next store."""
    contents, at = array.contents, array.locate(index)
    if contents.tensor is None and _is_stale(builder, contents):
        demand(builder, contents)
    if contents.tensor is None:
        if (known := builder.remembered((contents, at))) is not None:
            return known
        repeats = contents.reduces or sum(contents.weights) > _MOST_REPEATED_WORK
        if contents.weights and repeats and contents.shares is None and not builder.probing:
            demand(builder, contents)
    if contents.tensor is not None:
        return algebra.load(contents.tensor, at)
    assert contents.formula is not None
    value = contents.formula(at)
    if not builder.probing:
        contents.weights.append(costs.weight([value]))
    builder.remember((contents, at), value)
    return value


def _is_stale(builder: IRBuilder, contents: Contents) -> bool:
    """A loop that began after the formula was made may write to its sources later on."""
    if contents.loops[: len(builder.loops)] != builder.loops:
        return not contents.is_free
    near = builder.overlaps.widen(contents.sources)
    return any(time > contents.born and each in near for each, time in builder.written.items())


def read_in_part(builder: IRBuilder, array: ArrayView) -> None:
    """Notes that only some of an array's elements may be used, which must not hide a fault."""
    if array.contents.may_fault:
        demand(builder, array.contents)


def common_extent(builder: IRBuilder, one: Term, other: Term) -> Term:
    """The extent of an axis on which two arrays are broadcast."""
    prover = builder.prover
    if other is ONE or one is ONE:
        return one if other is ONE else other
    if prover.equal(one, other):
        return other if other.op == "const" else one
    for single, rest in ((one, other), (other, one)):
        if orders.is_single(builder, single):
            return rest
    singles = [algebra.compare("equal", each, 1) for each in (one, other)]
    fits = algebra.apply(
        "logical_or", algebra.compare("equal", one, other), algebra.apply("logical_or", *singles)
    )
    message = "operands could not be broadcast together: an axis has the lengths {} and {}"
    builder.require(fits, ValueError, message, one, other)
    return algebra.select(fits, algebra.select(singles[0], other, one), ZERO)


def common_shape(builder: IRBuilder, shapes: Sequence[Index]) -> Index:
    """The shape that arrays are broadcast to."""
    ndim = max(map(len, shapes))
    common = [ONE] * ndim
    for shape in shapes:
        for axis, extent in enumerate(shape, ndim - len(shape)):
            common[axis] = common_extent(builder, common[axis], extent)
    return tuple(common)


def broadcast(builder: IRBuilder, array: ArrayView, shape: Index) -> ArrayView:
    """An array with a shape that it is known to be broadcast to. It is only for reading."""
    axes, lead = [], len(shape) - array.ndim
    repeats = any(each is not ONE for each in shape[:lead])
    for axis, extent in enumerate(array.shape, lead):
        if extent is not ONE and builder.prover.equal(extent, shape[axis]):
            axes.append(Axis(ZERO, axis))
        elif orders.is_single(builder, extent):
            axes.append(Axis(ZERO, None))
            repeats |= shape[axis] is not ONE
        else:
            axes.append(Axis(ZERO, axis, cast(algebra.compare("not_equal", extent, 1), INDEX)))
    if repeats:
        read_repeatedly(builder, array)
    return array.through(shape, axes)


def read_repeatedly(builder: IRBuilder, array: ArrayView) -> None:
    """Notes that each element will be used many times, so that a costly formula is stored."""
    contents = array.contents
    if (
        contents.tensor is None
        and contents.shares is None
        and (
            contents.reduces
            or contents.may_fault
            or costs.weight([probe(builder, array)]) > _MOST_BROADCAST_WORK
        )
    ):
        demand(builder, contents)


def probe(builder: IRBuilder, array: ArrayView) -> Term:
    """A typical element, for a look at it. Nothing is emitted, and no evaluation is counted."""
    index = tuple(algebra.variable(f"probe{axis}", INDEX) for axis in range(array.ndim))
    known = (f for pair in zip(index, array.shape, strict=True) for f in range_facts(*pair))
    probing, builder.probing = builder.probing, True
    try:
        with builder.nested(known):
            return element(builder, array, index)
    finally:
        builder.probing = probing


def same_mask(builder: IRBuilder, one: ArrayView, other: ArrayView) -> bool:
    """Whether two masks are certain to select the same elements."""
    if one.ndim != other.ndim or not all(map(builder.prover.equal, one.shape, other.shape)):
        return False
    return probe(builder, one) is probe(builder, other)


def elementwise(
    builder: IRBuilder,
    operands: Sequence[Any],
    types: Sequence[str],
    operation: Callable[..., Term],
) -> ArrayView | Masked:
    """An operation on arrays and numbers, each of which is first converted to its type."""
    masks = [each.mask for each in operands if isinstance(each, Masked)]
    flat = {each.is_flat for each in operands if isinstance(each, Masked)}
    if masks:
        if any(isinstance(each, ArrayView) for each in operands):
            raise NotCompilable("a selection by a mask meets another array")
        if len(flat) > 1 or not all(same_mask(builder, masks[0], each) for each in masks[1:]):
            raise NotCompilable("selections by different masks meet")
        plain = [each.values if isinstance(each, Masked) else each for each in operands]
        values = elementwise(builder, plain, types, operation)
        assert isinstance(values, ArrayView)
        return Masked(values, masks[0], flat.pop())
    shape = common_shape(builder, [(), *(x.shape for x in operands if isinstance(x, ArrayView))])
    parts = [
        broadcast(builder, each, shape)
        if isinstance(each, ArrayView)
        else builder.snapshot(ufuncs.converted(builder, each, dtype))
        for each, dtype in zip(operands, types, strict=True)
    ]

    def formula(at: Index) -> Term:
        terms = (element(builder, x, at) if isinstance(x, ArrayView) else x for x in parts)
        return operation(*map(cast, terms, types))

    samples = (algebra.variable("operand", each) for each in types)
    dtype = operation(*samples).dtype
    order = functools.partial(orders.of_ufunc, builder, operands, shape)
    return computed(builder, dtype, shape, formula, parts, order)


def kinds_of(value: Any) -> tuple[str, ...]:
    """The kinds that an operand's elements may have."""
    if isinstance(value, Number):
        return value.kinds
    if isinstance(value, ArrayView | Masked):
        return ((value.values if isinstance(value, Masked) else value).dtype,)
    raise NotCompilable(f"{describe(value)} is used as a number or an array")


def as_scalar(builder: IRBuilder, value: Any) -> Any:
    """The element of an array with no axes, which is what NumPy's operations give."""
    if isinstance(value, ArrayView) and not value.ndim:
        return number(builder.snapshot(element(builder, value, ())))
    return value


def power(builder: IRBuilder, base: Any, exponent: Any) -> Any:
    """`base ** exponent`. For an array and a Python number it is not quite the ufunc."""
    kinds = {"int", "float"}.intersection(kinds_of(exponent))
    if isinstance(base, Number) or not kinds:
        return call_ufunc(builder, np.power, [base, exponent])
    types = ufuncs.loop_for(np.power, [kinds_of(base), exponent.kinds])
    if kinds_of(base) == ("b1",) and "int" in kinds:
        raise NotCompilable("the type of a power of booleans depends on the exponent")
    if kinds_of(base)[0][0] not in "fc" or (types[0][0] == "f" and exponent.kinds[1:]):
        return call_ufunc(builder, np.power, [base, exponent])
    operation = functools.partial(ufuncs.power_by_python_number, exponent.kind)
    return as_scalar(builder, elementwise(builder, [base, exponent], types, operation))


def call_ufunc(builder: IRBuilder, ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    """A ufunc on any operands."""
    operands = [as_scalar(builder, each) for each in operands]
    if all(isinstance(each, Number) for each in operands):
        return numbers.call_ufunc(builder, ufunc, operands)
    types, name = ufuncs.loop_for(ufunc, [kinds_of(each) for each in operands]), ufunc.__name__
    if ufunc is np.power and types[0][0] == "i":
        exponent = operands[1]
        if not isinstance(exponent, Number) or kinds_of(operands[0]) == ("b1",):
            raise NotCompilable("an array of integers is an exponent")
        rises = algebra.apply("greater_equal", exponent.term, algebra.const(0, exponent.term.dtype))
        builder.require(rises, None, "an integer has a negative power")
    elif ufunc is np.power and types[0][0] == "f" and isinstance(operands[1], Number):
        return elementwise(builder, operands, types, ufuncs.power_by_one_exponent)
    return elementwise(builder, operands, types, lambda *args: ufuncs.on_terms(name, args))


def strides_of(array: ArrayView, tensor: Tensor) -> tuple[Term, Index]:
    """The offset and the strides of a view within its tensor."""
    offset, strides = ZERO, [ZERO] * array.ndim
    for own, (start, axis, step) in enumerate(array.axes):
        distance = algebra.stride(tensor, own)
        offset = algebra.add(offset, algebra.multiply(start, distance))
        if axis is not None:
            strides[axis] = algebra.add(strides[axis], algebra.multiply(step, distance))
    return offset, tuple(strides)


def alias(
    builder: IRBuilder,
    base: Tensor,
    shape: Index,
    offset: Term,
    strides: Index,
    site: Hashable = None,
) -> Tensor:
    """A new tensor over the memory of another."""
    made = builder.tensor(base.dtype, shape, not shape or strides[-1] is ONE, site)
    builder.overlaps.inherit(made, base)
    builder.emit(Alias(made, base, offset, strides))
    return made


def as_tensor(builder: IRBuilder, array: ArrayView) -> Tensor:
    """A tensor with an array's elements, for a library to read."""
    if array.contents.shares is not None and array.contents.tensor is None:
        formula = functools.partial(element, builder, array)
        array = stored_now(builder, array.dtype, array.shape, formula, in_c_order(array.shape))
    base = demand(builder, array.contents)
    return base if array.is_whole else alias(builder, base, array.shape, *strides_of(array, base))
