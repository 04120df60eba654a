"""NumPy's functions that select or rearrange elements, built on `indexing` and `concatenate`."""

import math
from typing import Any

import cupy
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from offload.backends.cuda.arrays import indexing
from offload.backends.cuda.arrays.classes import Unsupported, as_array, is_device
from offload.backends.cuda.arrays.conversions import NUMBERS, host_value, operand, upload
from offload.backends.cuda.arrays.functions import concatenate
from offload.backends.cuda.arrays.routine import ANY, BetterOnHost, check_size, checked, implements
from offload.backends.cuda.arrays.run import current
from offload.backends.cuda.arrays.writes import apart_from, assign, store, target_of, written


def _along(axis: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, index)


def _with_axis(a: Any, axis: Any) -> tuple[Any, int]:
    """The operand and its normalised axis. With no axis, the array is flattened, as in NumPy."""
    array = operand(a)
    if axis is None:
        return array.ravel(), 0
    return array, normalize_axis_index(host_value(axis), array.ndim)


def _positions(indices: Any) -> Any:
    return checked(operand(indices), "bhilqBHI", empty=True)


@implements(np.take)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    """Indexes along one axis."""
    (array, axis), positions = _with_axis(a, axis), _positions(indices)
    size = checked(array, ANY + "e").shape[axis]
    if mode == "raise":
        current().require_in_bounds(positions, size, axis)
    elif mode == "clip":
        positions = positions.astype(np.int64).clip(0, size - 1)
    elif mode != "wrap":
        raise Unsupported
    result = array.take(positions.astype(np.int64, copy=False), axis)
    return result if out is None else store(out, result, "no")


def _beside(array: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    """An index with `indices` on one axis, and every position on the others."""
    positions = _positions(indices)
    if positions.ndim != array.ndim:
        raise Unsupported
    return tuple(
        positions
        if n == axis
        else cupy.arange(size).reshape([-1 if m == n else 1 for m in range(array.ndim)])
        for n, size in enumerate(array.shape)
    )


@implements(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    array, axis = _with_axis(arr, axis)
    return indexing.select(array, _beside(array, indices, axis))


@implements(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    array = target_of(arr)
    axis = normalize_axis_index(host_value(axis), array.ndim)
    indexing.update(array, _beside(array, indices, axis), values)


def _flat(a: Any) -> Any:
    """A flat view of `a` that can be written through."""
    array = target_of(a)
    if not array.flags.c_contiguous:
        raise Unsupported
    return array.reshape(-1)


@implements(np.put)
def put(a: Any, ind: Any, v: Any) -> None:
    """Implements `np.put`. The values repeat if there are too few."""
    flat, positions = _flat(a), _positions(ind).ravel()
    values = checked(operand(v, flat.dtype), ANY + "e").ravel()
    indexing.update(flat, positions, cupy.resize(values, positions.shape))


@implements(np.putmask)
def _putmask(a: Any, /, mask: Any, values: Any) -> None:
    flat, chosen = _flat(a), operand(mask, bool).ravel()
    if chosen.shape != flat.shape or (is_device(values) and values.dtype != flat.dtype):
        raise Unsupported
    values = checked(operand(values, flat.dtype), ANY + "e")
    assign(flat, cupy.where(chosen, cupy.resize(values, flat.shape), flat))
    written(flat)


@implements(np.place)
def _place(arr: Any, mask: Any, vals: Any) -> None:
    flat, chosen = _flat(arr), operand(mask, bool).ravel()
    if chosen.shape != flat.shape or (is_device(vals) and vals.dtype != flat.dtype):
        raise Unsupported
    values = checked(operand(vals, flat.dtype), ANY + "e").ravel()
    assign(flat, cupy.where(chosen, values[(chosen.cumsum() - 1) % values.size], flat))
    written(flat)


@implements(np.copyto)
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target = target_of(dst)
    if type(src) in NUMBERS:
        cell = np.empty((), target.dtype)
        np.copyto(cell, src, casting)
        src = cell[()]
    source = operand(src)
    if not np.can_cast(source.dtype, target.dtype, casting):
        raise Unsupported
    if where is not True:
        mask = checked(operand(where), "?", empty=True)
        source = cupy.where(mask, operand(source, target.dtype), target)
    assign(target, source)
    written(target)


@implements(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any) -> None:
    target = target_of(a)
    if target.ndim != 2:
        raise Unsupported
    diagonal, values = target.diagonal(), checked(operand(val, target.dtype), ANY + "e")
    assign(diagonal, cupy.resize(apart_from(target, values), diagonal.shape))
    written(target)


@implements(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    array, shift, axis = operand(a), host_value(shift), host_value(axis)
    rolled = array.ravel() if axis is None else array
    pairs = [(shift, axis or 0)]
    if type(shift) is not int or type(axis or 0) is not int:
        pairs = list(np.broadcast(shift, 0 if axis is None else axis))
    for step, along in pairs:
        along = normalize_axis_index(along, rolled.ndim)
        size, source = rolled.shape[along], rolled
        cut, rolled = step.__index__() % size, cupy.empty(source.shape, source.dtype)
        rolled[_along(along, slice(cut, None))] = source[_along(along, slice(size - cut))]
        rolled[_along(along, slice(cut))] = source[_along(along, slice(size - cut, None))]
    return rolled.reshape(array.shape) if axis is None else rolled


@implements(np.diag)
def _diag(v: Any, k: Any = 0) -> Any:
    array, k = checked(operand(v), ANY + "e"), host_value(k).__index__()
    if array.ndim == 2:
        return as_array(array).diagonal(k)
    return cupy.diag(array, k)


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None) -> Any:
    """Implements `np.compress`. The condition may be shorter than the axis."""
    chosen = checked(operand(condition), ANY, empty=True)
    if chosen.ndim != 1:
        raise Unsupported
    current().before_wait()
    return take(a, chosen.nonzero()[0], axis)


@implements(np.extract)
def _extract(condition: Any, arr: Any) -> Any:
    return compress(operand(condition).ravel(), arr)


@implements(np.repeat)
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    (array, axis), repeats = _with_axis(a, axis), host_value(repeats)
    if np.ndim(repeats):
        return take(array, upload(np.repeat(np.arange(array.shape[axis]), repeats)), axis)
    check_size(array, array.size, repeats)
    return checked(array, ANY + "e").repeat(repeats.__index__(), axis)


@implements(np.delete)
def _delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    (array, axis), obj = _with_axis(arr, axis), host_value(obj)
    size = array.shape[axis]
    if type(obj) is int and -size <= obj < size:
        parts = slice(obj % size), slice(obj % size + 1, None)
        return cupy.concatenate([array[_along(axis, part)] for part in parts], axis)
    return take(array, upload(np.delete(np.arange(size), obj)), axis)


@implements(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    (array, axis), obj = _with_axis(arr, axis), host_value(obj)
    size, new = array.shape[axis], operand(values, array.dtype)
    places = np.arange(*obj.indices(size)) if type(obj) is slice else np.asarray(obj)
    if places.dtype.kind not in "iu" or places.ndim > 1:
        raise Unsupported
    count = places.size
    if count == 1:  # With a single position, the values decide how many elements are inserted.
        new = new.reshape((1,) * (array.ndim - new.ndim) + new.shape)
        new = new if places.ndim else cupy.moveaxis(new, 0, axis)
        count = new.shape[axis]
    new = cupy.broadcast_to(new, (*array.shape[:axis], count, *array.shape[axis + 1 :]))
    if places.size == 1 and -size <= (place := places.item()) <= size:
        before, after = (array[_along(axis, part)] for part in (slice(place), slice(place, None)))
        return cupy.concatenate([before, new, after], axis)
    order = np.insert(np.arange(size), places, np.arange(size, size + count))
    return take(cupy.concatenate([array, new], axis), upload(order), axis)


@implements(np.block)
def _block(arrays: Any) -> Any:
    depth, first = 0, arrays
    while type(first) is list:
        depth, first = depth + 1, first[0]

    def leaves(node: Any, level: int) -> Any:
        if type(node) is tuple or (type(node) is list) != (level < depth):
            raise Unsupported
        return [leaves(each, level + 1) for each in node] if level < depth else operand(node)

    def most_axes(node: Any) -> int:
        return max(map(most_axes, node)) if type(node) is list else int(node.ndim)

    def joined(node: Any, level: int) -> Any:
        if level == depth:
            return node.reshape((1,) * (ndim - node.ndim) + node.shape)
        return concatenate([joined(each, level + 1) for each in node], level - depth)

    tree = leaves(arrays, 0)
    ndim = max(depth, most_axes(tree))
    return as_array(joined(tree, 0) if depth else tree.copy())


def joined_by_index(trick: Any, key: Any) -> Any:
    """`np.r_[key]` or `np.c_[key]`, for arrays and numbers."""
    items = key if type(key) is tuple else (key,)
    if trick is not np.r_ and trick is not np.c_:
        raise BetterOnHost
    if any(type(item) is str for item in items):
        raise Unsupported
    parts = [operand(np.r_[host_value(x)] if type(x) is slice else x) for x in items]
    dtype = np.result_type(
        *[x if type(x) in NUMBERS else part.dtype for x, part in zip(items, parts, strict=True)]
    )
    parts = [
        operand(x if type(x) in NUMBERS else part, dtype)
        for x, part in zip(items, parts, strict=True)
    ]
    if trick is np.r_:
        return cupy.concatenate([cupy.atleast_1d(part) for part in parts])
    return cupy.concatenate([p.reshape(-1, 1) if p.ndim < 2 else p for p in parts], -1)


@implements(np.ix_)
def _ix(*args: Any) -> Any:
    lines = [checked(operand(each), "bhilqBHI") for each in args]
    if any(line.ndim != 1 for line in lines):
        raise Unsupported
    shapes = ([-1 if n == axis else 1 for n in range(len(lines))] for axis in range(len(lines)))
    return tuple(line.reshape(shape) for line, shape in zip(lines, shapes, strict=True))


@implements(np.unravel_index)
def _unravel_index(indices: Any, shape: Any) -> Any:
    flat, shape = _positions(indices).astype(np.int64), tuple(map(int, host_value(shape)))
    message = f"an index is out of bounds for array with size {math.prod(shape)}"
    if not shape or min(shape) < 1:
        raise Unsupported
    current().require((flat >= 0) & (flat < math.prod(shape)), ValueError, message)
    return tuple(flat // math.prod(shape[n + 1 :]) % size for n, size in enumerate(shape))


@implements(np.ravel_multi_index)
def _ravel_multi_index(multi_index: Any, dims: Any) -> Any:
    lines = [_positions(each).astype(np.int64) for each in multi_index]
    flat = cupy.zeros((), np.int64)
    for line, size in list(zip(lines, map(int, host_value(dims)), strict=True)):
        message = "invalid entry in coordinates array"
        current().require((line >= 0) & (line < size), ValueError, message)
        flat = flat * size + line
    return flat


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    coefficients, points = checked(operand(p), "ilfdFD"), checked(operand(x), "ilfdFD")
    if coefficients.ndim != 1:
        raise Unsupported
    value = cupy.zeros_like(points)
    for coefficient in coefficients:
        value = value * points + coefficient
    return value
