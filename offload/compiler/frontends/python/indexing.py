"""Subscripts of arrays: integers, slices, masks and arrays of indices."""

from typing import Any

from offload.compiler import algebra
from offload.compiler.algebra import ONE, ZERO, add, apply, compare, subtract
from offload.compiler.frontends.python import arrays, assignment, numbers, orders
from offload.compiler.frontends.python.builder import IRBuilder, WillFail
from offload.compiler.frontends.python.values import (
    NONE,
    ArrayView,
    Axis,
    AxisOrder,
    Index,
    Known,
    ListDisplay,
    Masked,
    Number,
    SliceValue,
    describe,
)
from offload.compiler.ir import BOOL, INDEX, NotCompilable, Store, Term

_ALL = SliceValue(NONE, NONE, NONE)
_SHORT_ROW = 16


def is_none(value: Any) -> bool:
    """Whether a value is None."""
    return value is None or (isinstance(value, Known) and value.original is None)


def _is_ellipsis(value: Any) -> bool:
    return isinstance(value, Known) and value.original is ...


def checked(builder: IRBuilder, index: Term, extent: Term, axis: int) -> Term:
    """An index in the range of its axis. A negative one counts from the end."""
    prover, last = builder.prover, subtract(extent, 1)
    if prover.within(0, index, last):
        return index
    keeps_sign = index.op == "const" or not prover.is_fixed(index)
    if keeps_sign and prover.within(0, add(index, extent), last):
        return add(index, extent)
    if not prover.at_most(1, extent):
        raise WillFail("an axis that is indexed may be empty")
    inside = compare("greater_equal", index, subtract(0, extent)), compare("less", index, extent)
    message = f"index {{}} is out of bounds for axis {axis} with size {{}}"
    builder.require(algebra.all_of(inside), IndexError, message, index, extent)
    return apply("wrap", index, extent)


def _end_of_slice(builder: IRBuilder, given: Any, extent: Term, low: Term, high: Term) -> Term:
    prover, end = builder.prover, numbers.as_index(builder, given)
    if prover.at_most(0, end):
        return prover.minimum(end, high)
    from_the_end = add(end, extent)
    if prover.at_most(end, -1):
        return prover.maximum(from_the_end, low)
    clipped = apply("maximum", from_the_end, low), apply("minimum", end, high)
    return algebra.select(compare("less", end, 0), *clipped)


def steps_between(builder: IRBuilder, start: Term, stop: Term, step: Term) -> Term:
    """The length of a range, or a negative number if it is empty. The step's sign must be known."""
    if builder.prover.at_most(1, step):
        distance, size = subtract(stop, start), step
    elif builder.prover.at_most(step, -1):
        distance, size = subtract(start, stop), subtract(0, step)
    else:
        builder.require(compare("not_equal", step, 0), None, "a step is zero")
        sign = apply("sign", step)
        distance, size = algebra.multiply(subtract(stop, start), sign), apply("absolute", step)
    return apply("floor_divide", subtract(add(distance, size), 1), size)


def _sliced(builder: IRBuilder, part: SliceValue, extent: Term) -> tuple[Term, Term, Term]:
    """The start, the step and the length of a slice."""
    step = ONE if is_none(part.step) else numbers.as_index(builder, part.step)
    if builder.prover.at_most(1, step):
        limits = ends = ZERO, extent
    elif builder.prover.at_most(step, -1):
        limits = algebra.const(-1), subtract(extent, 1)
        ends = limits[::-1]
    else:
        raise NotCompilable("the sign of a slice's step is not known")
    start, stop = (
        end if is_none(given) else _end_of_slice(builder, given, extent, *limits)
        for given, end in zip((part.start, part.stop), ends, strict=True)
    )
    count = steps_between(builder, start, stop, step)
    return start, step, count if count is extent else builder.prover.maximum(count, ZERO)


def _items(builder: IRBuilder, array: ArrayView, key: Any) -> list[Any]:
    """The parts of a subscript, with one for each axis, and None for each new axis."""
    given = list(key) if type(key) is tuple else [key]
    given = [arrays.as_scalar(builder, each) for each in given]
    ellipses = [at for at, each in enumerate(given) if _is_ellipsis(each)]
    missing = array.ndim - sum(not is_none(each) for each in given) + len(ellipses)
    if missing < 0 or len(ellipses) > 1:
        raise NotCompilable("a subscript has too many parts")
    if ellipses and not missing and any(isinstance(each, ArrayView) for each in given):
        raise NotCompilable("an empty ellipsis stands beside an array of indices")
    at = ellipses[0] if ellipses else len(given)
    given[at : at + 1] = [_ALL] * missing
    return given


def _basic(builder: IRBuilder, array: ArrayView, items: list[Any]) -> ArrayView:
    shape: list[Term] = []
    axes: list[Axis] = []
    for item in items:
        if is_none(item):
            shape.append(ONE)
        elif isinstance(item, SliceValue):
            start, step, count = _sliced(builder, item, array.shape[len(axes)])
            axes.append(Axis(start, len(shape), step))
            shape.append(count)
        elif isinstance(item, Number):
            index = numbers.as_index(builder, item)
            axes.append(Axis(checked(builder, index, array.shape[len(axes)], len(axes)), None))
        else:
            raise NotCompilable(f"{describe(item)} is a subscript")
    if any(isinstance(each, Number | SliceValue) and each != _ALL for each in items):
        arrays.read_in_part(builder, array)
    return array.through(tuple(shape), axes)


def _selection(builder: IRBuilder, array: ArrayView, key: Any) -> Masked | None:
    """What a subscript with a mask selects, as a view. Its other parts are slices and integers."""
    given = list(key) if type(key) is tuple else [key]
    places = [at for at, x in enumerate(given) if isinstance(x, ArrayView) and x.dtype == BOOL]
    if not places:
        return None
    at, mask = places[0], given[places[0]]
    plain: Any = SliceValue if at else (SliceValue, Number)
    if not mask.ndim or not all(
        isinstance(each, plain) for each in (*given[:at], *given[at + 1 :])
    ):
        raise NotCompilable("a mask stands beside other arrays, or after an integer")
    given[at : at + 1] = [_ALL] * mask.ndim
    view = _basic(builder, array, _items(builder, array, tuple(given)))
    if not all(map(builder.prover.equal, mask.shape, view.shape[at:])):
        raise WillFail("a mask has another shape than its array")
    if mask.ndim == view.ndim:
        return Masked(view, mask)
    if not all(builder.prover.at_most(1, each) for each in view.shape):
        raise WillFail("an array that a mask selects rows of may be empty")
    row = algebra.product((*view.shape[:at], *view.shape[at + mask.ndim :]))
    if not builder.inputs.target.has_kernels and not builder.prover.at_most(row, _SHORT_ROW):
        raise NotCompilable("NumPy skips the long rows that a mask leaves out")
    arrays.read_repeatedly(builder, mask)
    spread = mask.through(view.shape, [Axis(ZERO, at + axis) for axis in range(mask.ndim)])
    return Masked(view, spread, is_flat=False)


class _Gather:
    """A subscript with arrays of indices. `locate` takes the result's index to `base`'s."""

    def __init__(self, builder: IRBuilder, array: ArrayView, items: list[Any]) -> None:
        self._builder = builder
        advanced = [at for at, each in enumerate(items) if isinstance(each, ArrayView | Number)]
        chosen = [each for each in items if isinstance(each, ArrayView)]
        if any(each.dtype[0] not in "iu" or each.dtype == "u8" for each in chosen):
            raise NotCompilable("a mask or an array of floats is part of a subscript")
        self.base = _basic(builder, array, [_ALL if x in chosen else x for x in items])
        kept = [each for each in items if not isinstance(each, Number)]
        self._picked = [at for at, each in enumerate(kept) if isinstance(each, ArrayView)]
        on_axes = [each for each in items if not is_none(each)]
        self._named = [at for at, each in enumerate(on_axes) if isinstance(each, ArrayView)]
        common = arrays.common_shape(builder, [each.shape for each in chosen])
        self._chosen = chosen
        self.indices = [arrays.broadcast(builder, each, common) for each in chosen]
        rest = [n for at, n in enumerate(self.base.shape) if at not in self._picked]
        together = advanced[-1] - advanced[0] == len(advanced) - 1
        self._first, self._count = advanced[0] if together else 0, len(common)
        self.shape = (*rest[: self._first], *common, *rest[self._first :])
        if not all(builder.prover.at_most(1, each) for each in (*rest, *self.base.shape)):
            raise WillFail("an array that is indexed by another may be empty")

    def order(self) -> AxisOrder:
        """In NumPy's result the axes of the indices have the longest strides, wherever they are."""
        axes = orders.require_c(self._builder, [self.base, *self._chosen], len(self.shape))
        end = self._first + self._count
        return (*axes[self._first : end], *axes[: self._first], *axes[end:])

    def locate(self, at: Index) -> Index:
        builder, end = self._builder, self._first + self._count
        index = [*at[: self._first], *at[end:]]
        for axis, name, each in zip(self._picked, self._named, self.indices, strict=True):
            given = builder.snapshot(arrays.element(builder, each, at[self._first : end]))
            index.insert(
                axis, checked(builder, algebra.cast(given, INDEX), self.base.shape[axis], name)
            )
        return tuple(index)


def _has_arrays(items: list[Any]) -> bool:
    if any(isinstance(each, ListDisplay | Masked) for each in items):
        raise NotCompilable("a list or a selection is a subscript")
    return any(isinstance(each, ArrayView) for each in items)


def get_item(builder: IRBuilder, array: ArrayView, key: Any) -> Any:
    """`array[key]`."""
    if (found := _selection(builder, array, key)) is not None:
        arrays.read_in_part(builder, array)
        values, mask = (arrays.copy_of(builder, each) for each in (found.values, found.mask))
        return Masked(values, mask, found.is_flat)
    items = _items(builder, array, key)
    if _has_arrays(items):
        gather, line = _Gather(builder, array, items), builder.line
        arrays.read_in_part(builder, array)
        arrays.read_repeatedly(builder, array)

        def formula(at: Index) -> Term:
            outer, builder.line = builder.line, line
            index = gather.locate(at)
            builder.line = outer
            return arrays.element(builder, gather.base, index)

        operands = [array, *gather.indices]
        return arrays.computed(
            builder, array.dtype, gather.shape, formula, operands, gather.order, may_fault=True
        )
    view = _basic(builder, array, items)
    if view.ndim or any(map(_is_ellipsis, key if type(key) is tuple else [key])):
        return view
    builder.operations += builder.inputs.target.has_kernels
    return arrays.as_scalar(builder, view)


def set_item(builder: IRBuilder, array: ArrayView, key: Any, value: Any) -> None:
    """`array[key] = value`."""
    if (found := _selection(builder, array, key)) is not None:
        is_alike = isinstance(value, Masked) and value.is_flat == found.is_flat
        if is_alike and arrays.same_mask(builder, found.mask, value.mask):
            value = value.values
        elif not isinstance(value, Number):
            raise NotCompilable("an array is assigned through a mask")
        assignment.assign(builder, found.values, value, found.mask)
        return
    items = _items(builder, array, key)
    if not _has_arrays(items):
        view = _basic(builder, array, items)
        if not view.ndim and isinstance(value, ArrayView) and value.ndim:
            raise NotCompilable("an array is assigned to an element")
        assignment.assign(builder, view, value)
    elif isinstance(value, Number):
        scatter(builder, array, key, value, accumulates=False)
    else:
        raise NotCompilable("an array is assigned through indices, which may repeat")


def scatter(builder: IRBuilder, array: ArrayView, key: Any, value: Any, accumulates: bool) -> None:
    """Stores one number at many indices, or adds there as `np.add.at` does."""
    items = _items(builder, array, key)
    if not _has_arrays(items):
        raise NotCompilable("the subscript of add.at has no array")
    tensor, gather = arrays.demand(builder, array.contents), _Gather(builder, array, items)
    source = assignment.source_for(builder, value, array.dtype, gather.shape)

    def step(at: Index) -> None:
        index = gather.base.locate(gather.locate(at))
        builder.emit(Store(tensor, index, source(at), accumulates))

    nest = builder.sweep(gather.shape, step)
    if any(not builder.overlaps.of(tensor).isdisjoint(each.reads) for each in nest):
        raise NotCompilable("an assignment through indices overlaps what it reads")
    builder.emit(*nest)
    builder.operations += 1
    builder.note_write(tensor)
