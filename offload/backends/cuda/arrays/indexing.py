"""Indexing and assignment. CuPy finds the elements; this adds NumPy's values, bounds and order."""

import math
import operator
import sys
from typing import Any, NamedTuple

import cupy
import numpy as np

from offload.backends.cuda.arrays import custom_kernels
from offload.backends.cuda.arrays.classes import (
    Array,
    Guarded,
    Scalar,
    Unsupported,
    as_array,
    as_bytes,
    as_value,
    become,
    is_device,
    is_writeable,
    layout_on_device,
    plain,
    view_at,
    watched,
)
from offload.backends.cuda.arrays.conversions import (
    NUMBERS,
    fill,
    has_arrays,
    host_value,
    is_host_array,
    is_numeric,
    number,
    operand,
    resolved,
    upload,
)
from offload.backends.cuda.arrays.routine import attempt
from offload.backends.cuda.arrays.run import current
from offload.backends.cuda.arrays.tracked_copies import aligned_copy
from offload.backends.cuda.arrays.writes import apart_from, assign, target_of, written
from offload.backends.error_handling import package_of
from offload.layout import layout_of

_BOUNDS = frozenset({int, type(None), np.int64, np.int32})
_get, _set = cupy.ndarray.__getitem__, cupy.ndarray.__setitem__
_share = cupy.may_share_memory


def called_by_cupy() -> bool:
    """Whether CuPy's own code, which expects CuPy's behaviour, called the method that asks."""
    return package_of(sys._getframe(2)) in ("cupy", "cupyx")


def _is_basic(index: Any) -> bool:
    """Whether CuPy reads `index` as NumPy does. For example, CuPy takes a float for an integer."""
    for item in index if type(index) is tuple else (index,):
        if type(item) is slice:
            if not (
                type(item.start) in _BOUNDS
                and type(item.stop) in _BOUNDS
                and type(item.step) in _BOUNDS
            ):
                return False
        elif type(item) not in _BOUNDS and item is not Ellipsis:
            return False
    return True


def getitem(self: Any, index: Any) -> Any:
    """`Array.__getitem__`."""
    if _is_basic(index):
        try:
            view = _get(self, index)
        except (IndexError, TypeError, ValueError, OverflowError):
            pass  # The general path below lets NumPy raise these errors in its own words.
        else:
            if view.ndim or called_by_cupy():
                return view
            become(view, cupy.ndarray)
            return _element(view, index if type(index) is tuple else (index,))
    if called_by_cupy():
        return _get(plain(self), index)
    return attempt("indexing", operator.getitem, select, (self, index), {})


def setitem(self: Any, index: Any, value: Any) -> None:
    """`Array.__setitem__`."""
    given = type(value)
    if given is Array:
        # An array of one element takes the general path, as NumPy refuses it for a single element.
        is_simple = value.dtype is self.dtype and value.size != 1 and not _share(self, value)
    elif given is Scalar:
        is_simple = value.dtype is self.dtype
    else:  # A negative zero takes the general path, because CuPy would drop its sign.
        is_simple = (
            given in (float, int) and self.dtype.char == "d" and (value or repr(value) != "-0.0")
        )
    if is_simple and _is_basic(index) and not watched and type(self.data.mem) is not Guarded:
        try:
            return _set(plain(self), index, plain(value) if given is Scalar else value)  # type: ignore[no-any-return]
        except (IndexError, TypeError, ValueError, OverflowError):
            pass
    if called_by_cupy():
        return _set(plain(self), index, value)  # type: ignore[no-any-return]
    attempt("assignment", operator.setitem, update, (self, index, value), {})
    return None


def _element(view: Any, items: Any) -> Any:
    """The result of a basic index that leaves no axes. As in NumPy, a record stays a view."""
    if view.dtype.names or any(item is Ellipsis for item in items):
        return as_array(view)
    return as_value(view.copy())


class _Item(NamedTuple):
    """One item of an index, with the first axis that it applies to."""

    value: Any
    axis: int
    distinct: bool = True  # True if the item is known to name no position twice.

    @property
    def is_mask(self) -> bool:
        return is_device(self.value) and self.value.dtype.kind == "b"


def _parse(array: Any, index: Any, views: bool) -> list[_Item]:
    """Checks an index, and puts its arrays on the device.

    With `views`, a `Scalar` that selects a row is downloaded, so that the row can be a view.
    """
    given = [_classify(item) for item in (index if type(index) is tuple else (index,))]
    widths = [_width(item) for item in given]
    spare = array.ndim - sum(widths)
    ellipses = [position for position, item in enumerate(given) if item is Ellipsis]
    if spare < 0 or len(ellipses) > 1:
        raise Unsupported
    if ellipses:
        widths[ellipses[0]] = spare
    if not any(map(_is_index_array, given)):
        is_element = not spare and all(type(item) in (int, Scalar) for item in given)
        if views and not is_element:
            given = [int(number(item)) if type(item) is Scalar else item for item in given]
    items, axis = [], 0
    for item, width in zip(given, widths, strict=True):
        items.append(_bounded(item, axis, array.shape))
        axis += width
    return items


def _classify(item: Any) -> Any:
    """Normalises one item of an index.

    The result is an integer, a slice of numbers, None, the ellipsis, a `Scalar`, a `_ListIndex`, or
    an array on the host or the device.
    """
    kind = type(item)
    if kind is int or item is None or item is Ellipsis:
        return item
    if kind is slice:
        bounds = host_value((item.start, item.stop, item.step))
        return slice(*[None if each is None else operator.index(each) for each in bounds])
    if issubclass(kind, np.integer):
        return int(item)
    if kind in (list, tuple, range) and not has_arrays(item):
        item = np.array(item)
        item = _ListIndex(item if item.size else item.astype(np.intp))
        array = item.array
    else:
        item = resolved(item, write=False)
        array = item = item if is_host_array(item) or kind is Scalar else operand(item)
    if array.dtype.kind not in "biu" or (array.dtype.kind == "b" and not array.ndim):
        raise Unsupported
    return item


class _ListIndex(NamedTuple):
    """An index array that was written as a list. It is constant, so a graph may keep it."""

    array: Any


def _is_index_array(item: Any) -> bool:
    return type(item) is _ListIndex or is_host_array(item) or type(item) is cupy.ndarray


def _width(item: Any) -> int:
    array = item.array if type(item) is _ListIndex else item
    if _is_index_array(item) and array.dtype.kind == "b":
        return int(array.ndim)
    return int(item is not None and item is not Ellipsis)


def _bounded(item: Any, axis: int, shape: tuple[int, ...]) -> _Item:
    if is_device(item):
        item = plain(item)
        if item.dtype.kind == "b":
            return _Item(item, axis)
        if not shape[axis]:
            raise Unsupported
        item = item.astype(np.int64, copy=False)
        current().require_in_bounds(item, shape[axis], axis)
        return _Item(item, axis, item.size < 2)
    if not _is_index_array(item):
        return _Item(item, axis)
    literal = type(item) is _ListIndex
    host = np.asarray(item.array if literal else item)
    if host.dtype.kind == "b":
        return _Item(upload(host, literal), axis)
    if host.size and not -shape[axis] <= int(host.min()) <= int(host.max()) < shape[axis]:
        raise Unsupported
    host = host.astype(np.int64)
    distinct = host.size < 64 and len(set((host % (shape[axis] or 1)).flat)) == host.size
    return _Item(upload(host, literal), axis, distinct)


def _is_field(index: Any) -> bool:
    return type(index) is str


def select(array: Any, index: Any) -> Any:
    source = plain(array)
    if _is_field(index):
        field = _field(array, index)
        return as_array(field) if field.dtype.names or field.ndim else field.copy()
    items = [item.value for item in _parse(source, index, views=True)]
    if not any(map(is_device, items)):
        view = source[tuple(items)]
        return view if view.ndim else _element(view, items)
    if not is_numeric(source.dtype):
        if all(not is_device(item) or not item.ndim for item in items):
            return select(array, host_value(index))
        rows = as_bytes(source)[
            (*items, slice(None)) if any(item is ... for item in items) else tuple(items)
        ]
        return as_array(cupy.ascontiguousarray(rows).view(source.dtype)[..., 0])
    result = source[tuple(items)]
    return as_array(result) if any(item is Ellipsis for item in items) else result


def _field(array: Any, name: str) -> Any:
    """A view of one field of an array of records."""
    layout = layout_of(layout_on_device(array).array(None, is_writeable(array))[name])
    view = view_at(array, layout)
    unit = 1 if layout.dtype.names else layout.dtype.itemsize
    if all(step % unit == 0 for step in (layout.address, *layout.strides)):
        return view
    return aligned_copy(view, layout.writeable)


def _source(value: Any, dtype: np.dtype[Any]) -> Any:
    """The value to assign, as a NumPy scalar of the target's dtype or as a plain array."""
    if type(value) in NUMBERS or issubclass(type(value), np.generic):
        cell = np.empty(1, dtype)
        # NumPy raises here for a NaN or an out-of-range value that goes into an integer.
        cell[0] = value
        return cell[0]
    return operand(value, None if is_device(value) else dtype)


def update(array: Any, index: Any, value: Any) -> None:
    if array.dtype.names:
        if not _is_field(index):
            raise Unsupported
        array, index = _field(array, index), ...
    target = target_of(array)
    items = _parse(target, index, views=False)
    source = _source(value, target.dtype)
    selection = tuple(item.value for item in items)
    is_element = len(items) == target.ndim and all(
        type(each) is int or (is_device(each) and not each.ndim) for each in selection
    )
    if (is_element and source.ndim) or (type(value) in (list, tuple) and source.ndim > target.ndim):
        raise Unsupported
    if any(map(is_device, selection)):
        _scatter(target, items, source)
    elif is_device(source):
        assign(target[selection], source)
    else:
        fill(target[selection], source)
    written(target)


def _scatter(target: Any, items: list[_Item], source: Any) -> None:
    source = apart_from(target, operand(source, target.dtype))
    arrays = [item for item in items if is_device(item.value)]
    whole = all(
        item.value is Ellipsis or item.value == slice(None)
        for item in items
        if not is_device(item.value)
    )
    if len(arrays) == 1 and arrays[0].is_mask and whole and not source.ndim:
        mask, axis = apart_from(target, arrays[0].value), arrays[0].axis
        if mask.shape != target.shape[axis : axis + mask.ndim]:
            raise Unsupported
        # A masked copy does not count the mask's true elements, so it does not wait for the device.
        trailing = (1,) * (target.ndim - axis - mask.ndim)
        cupy.copyto(target, source, where=mask.reshape(mask.shape + trailing))
        return
    if len(items) == 1 and items[0].is_mask and items[0].value.ndim == target.ndim < source.ndim:
        raise Unsupported  # With a mask over all axes, NumPy accepts values with only one axis.
    view, indices, source, distinct = _gathered_form(target, items, source)
    if not distinct and not _is_uniform(source, indices[0].ndim):
        source = _last_of_each(view.shape, indices, source)
    view[indices] = source


def _is_uniform(source: Any, leading: int) -> bool:
    return all(step == 0 for step in source.strides[:leading])


def _gathered_form(target: Any, items: list[_Item], source: Any) -> tuple[Any, Any, Any, bool]:
    """Restates an assignment as `view[indices] = source`, with index arrays on the first axes.

    Returns `(view, indices, source, distinct)`. The indices all have one shape, and the source has
    the whole shape of the selection. `distinct` says whether the positions are known to be
    distinct.
    """
    basic: list[Any] = []
    axes: list[int] = []
    indices, positions, distinct = [], [], []
    made = 0  # This counts the axes that the view has so far.
    for position, item in enumerate(items):
        value = item.value
        if type(value) is int or is_device(value):
            positions.append(position)
            parts = _index_arrays(target, item)
            distinct += [(item.distinct, part.shape) for part in parts]
            indices += parts
            axes += range(made, made + len(parts))
            basic += [slice(None)] * len(parts)
            made += len(parts)
        else:
            basic.append(value)
            following = items[position + 1].axis if position + 1 < len(items) else target.ndim
            made += following - item.axis if value is Ellipsis else 1
    view = target[tuple(basic)]
    others = [axis for axis in range(view.ndim) if axis not in axes]
    shape = np.broadcast_shapes(*[index.shape for index in indices])
    # If the index arrays are side by side, NumPy puts their axes where the arrays stand. Otherwise
    # NumPy puts those axes first.
    first = axes[0] if positions[-1] - positions[0] == len(positions) - 1 else 0
    rest = [view.shape[axis] for axis in others]
    selected = (*rest[:first], *shape, *rest[first:])
    while source.ndim > len(selected) and source.shape[0] == 1:
        source = source[0]
    source = cupy.broadcast_to(source, selected)
    inner = range(first, first + len(shape))
    source = source.transpose([*inner, *(n for n in range(source.ndim) if n not in inner)])
    spread = tuple(cupy.broadcast_to(apart_from(target, index), shape) for index in indices)
    is_distinct = any(known and own == shape for known, own in distinct)
    return view.transpose(axes + others), spread, source, is_distinct


def _index_arrays(target: Any, item: _Item) -> list[Any]:
    value, axis = item.value, item.axis
    if type(value) is int:
        if not -target.shape[axis] <= value < target.shape[axis]:
            raise Unsupported
        return [operand(value)]
    if not item.is_mask:
        return [value]
    if value.shape != target.shape[axis : axis + value.ndim]:
        raise Unsupported
    current().before_wait()
    return list(value.nonzero())


def _flat_positions(shape: tuple[int, ...], indices: tuple[Any, ...]) -> Any:
    flat = indices[0] % shape[0]
    for index, size in zip(indices[1:], shape[1:], strict=False):
        flat = flat * size + index % size
    return flat.ravel()


def _last_of_each(shape: tuple[int, ...], indices: tuple[Any, ...], source: Any) -> Any:
    """A source in which all writes to one position have the value of the last such write.

    The GPU may then make the writes in any order.
    """
    if not source.size:
        return source
    flat = _flat_positions(shape, indices)
    last = cupy.empty(math.prod(shape[: len(indices)]), np.uint64)
    last[flat] = 0
    cupy.maximum.at(last, flat, cupy.arange(flat.size, dtype=np.uint64))
    rows = source.reshape((flat.size, *shape[len(indices) :]))
    return rows[last[flat].view(np.int64)].reshape(source.shape)


def ufunc_at(ufunc: np.ufunc, array: Any, index: Any, value: Any = None, /) -> None:
    """`ufunc.at`, for sums and extremes."""
    target = target_of(array)
    if ufunc not in (np.add, np.subtract, np.maximum, np.minimum) or value is None:
        raise Unsupported
    weak = value if type(value) in NUMBERS else operand(value).dtype
    if np.result_type(target.dtype, weak) != target.dtype or target.dtype.char not in "ilqILQfdFD":
        raise Unsupported
    items = _parse(target, index, views=False)
    if not any(is_device(item.value) for item in items):
        raise Unsupported
    source = apart_from(target, operand(value, target.dtype))
    view, indices, source, _ = _gathered_form(target, items, source)
    if not source.size:
        return
    if ufunc is np.add or ufunc is np.subtract:
        _add_at(view, indices, source if ufunc is np.add else -source)
    elif view.dtype.kind == "f":
        work, row = cupy.ascontiguousarray(view), math.prod(view.shape[len(indices) :])
        flat = _flat_positions(view.shape, indices)[:, None] * row + cupy.arange(row)
        custom_kernels.extreme_at(flat.ravel(), source.ravel(), ufunc is np.maximum, work)
        assign(view, work)
    else:
        getattr(cupy, ufunc.__name__).at(view, indices, source)
    written(target)


def _add_at(view: Any, indices: tuple[Any, ...], source: Any) -> None:
    if view.dtype.kind == "c":
        _add_at(view.real, indices, source.real)
        _add_at(view.imag, indices, source.imag)
    else:
        cupy.add.at(view, indices, source)
