"""Assignment to arrays, where the value may overlap the target."""

from dataclasses import replace
from typing import Any

from offload.compiler import algebra
from offload.compiler.algebra import ONE, ZERO, cast
from offload.compiler.dependence import Dependences
from offload.compiler.frontends.python import arrays, numbers
from offload.compiler.frontends.python.arrays import Formula
from offload.compiler.frontends.python.builder import IRBuilder, WillFail
from offload.compiler.frontends.python.values import (
    ArrayView,
    Axis,
    Index,
    Number,
    describe,
)
from offload.compiler.ir import (
    Assign,
    Body,
    For,
    If,
    NotCompilable,
    Statement,
    Store,
    Tensor,
    Term,
    reads_of,
)
from offload.compiler.proofs import range_facts


def fitted(builder: IRBuilder, value: ArrayView, shape: Index) -> ArrayView:
    """An array that is assigned to one of another shape, broadcast to that."""
    extra = max(value.ndim - len(shape), 0)
    if not all(builder.prover.equal(each, ONE) for each in value.shape[:extra]):
        raise WillFail("an array is assigned to one with fewer axes")
    axes = [Axis(ZERO, None)] * extra + [Axis(ZERO, axis) for axis in range(value.ndim - extra)]
    value = value.through(value.shape[extra:], axes)
    for given, wanted in zip(value.shape[::-1], shape[::-1], strict=False):
        if given is not ONE and not builder.prover.equal(given, wanted):
            options = (algebra.compare("equal", given, each) for each in (wanted, ONE))
            message = "could not broadcast input array: an axis of length {} goes into one of {}"
            fits = algebra.apply("logical_or", *options)
            builder.require(fits, ValueError, message, given, wanted)
            if not builder.prover.guard(fits):
                return _clipped(builder, value, shape)
    return arrays.broadcast(builder, value, shape)


def _clipped(builder: IRBuilder, value: ArrayView, shape: Index) -> ArrayView:
    """Broadcasts an array that may not fit. It stays in range, as kernels go on after a fault."""

    def formula(at: Index) -> Term:
        own = at[len(at) - value.ndim :]
        inside = tuple(algebra.apply("wrap", *pair) for pair in zip(own, value.shape, strict=True))
        result = builder.variable(value.dtype)
        builder.emit(Assign(result, algebra.const(0, value.dtype)))
        with builder.nested() as body:
            builder.emit(Assign(result, arrays.element(builder, value, inside)))
        builder.emit(If(algebra.compare("greater", algebra.product(value.shape), 0), tuple(body)))
        return result

    return arrays.computed(builder, value.dtype, shape, formula, [value], is_checked=True)


def source_for(builder: IRBuilder, value: Any, dtype: str, shape: Index) -> Formula:
    """What an assignment of `value` puts at each index."""
    if isinstance(value, Number):
        scalar = builder.snapshot(numbers.stored(builder, value, dtype))
        return lambda at: scalar
    if not isinstance(value, ArrayView):
        raise NotCompilable(f"{describe(value)} is assigned to an array")
    if value.dtype[0] == "c" and dtype[0] not in "cb":
        raise NotCompilable("a complex array is assigned to a real one")
    source = fitted(builder, value, shape)
    return lambda at: cast(arrays.element(builder, source, at), dtype)


def assign(
    builder: IRBuilder, target: ArrayView, value: Any, mask: ArrayView | None = None
) -> None:
    """`target[...] = value`, or only where a mask is true. It reads all before it writes any."""
    tensor = arrays.demand(builder, target.contents)
    if value == target:
        return
    source = source_for(builder, value, target.dtype, target.shape)

    def step(at: Index) -> None:
        if mask is None:
            builder.emit(Store(tensor, target.locate(at), source(at)))
            return
        condition = arrays.element(builder, mask, at)
        with builder.nested() as chosen:
            builder.emit(Store(tensor, target.locate(at), source(at)))
        builder.emit(If(condition, tuple(chosen)))

    nest = builder.sweep(target.shape, step)
    builder.operations += bool(target.ndim) or builder.inputs.target.has_kernels
    if not _reads_what_it_writes(builder, nest, tensor):
        builder.emit(*nest)
    elif mask is not None:
        for each in (mask, value):
            if isinstance(each, ArrayView):
                arrays.demand(builder, each.contents)
        if not builder.again:
            raise NotCompilable("a masked assignment overlaps what it reads")
    else:
        spare = builder.allocate(target.dtype, target.shape)
        builder.emit(*_redirected(nest, spare, ()))

        def copy(at: Index) -> None:
            builder.emit(Store(tensor, target.locate(at), algebra.load(spare, at)))

        builder.emit(*builder.sweep(target.shape, copy))
    builder.note_write(tensor)


def _reads_what_it_writes(builder: IRBuilder, nest: Body, tensor: Tensor) -> bool:
    """Whether one iteration of a nest may read an element that another one writes."""
    if reads_of(nest).isdisjoint(builder.overlaps.of(tensor)):
        return False
    loop = nest[0]
    if len(nest) > 1 or not isinstance(loop, For) or tensor not in loop.writes:
        return False
    if Dependences(builder.prover, builder.overlaps).shared_tensors(loop):
        return True
    with builder.prover.assuming(range_facts(loop.variable, loop.count)):
        return _reads_what_it_writes(builder, loop.body, tensor)


def _redirected(nest: Body, spare: Tensor, counters: Index) -> Body:
    """The nest of an assignment, storing to a new tensor of the target's shape instead."""
    last: Statement = nest[-1]
    if isinstance(last, For):
        return (replace(last, body=_redirected(last.body, spare, (*counters, last.variable))),)
    assert isinstance(last, Store)
    remaining = iter(counters)
    index = tuple(ZERO if extent is ONE else next(remaining) for extent in spare.shape)
    return (*nest[:-1], replace(last, tensor=spare, index=index))
