"""Sorting, and what is built on it: searches, histograms and quantiles."""

import functools
import math
from typing import Any

import cupy
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from offload.backends.cuda.arrays.classes import Unsupported, is_device
from offload.backends.cuda.arrays.conversions import common_dtype, host_value, operand
from offload.backends.cuda.arrays.routine import REAL, BetterOnHost, checked, implements
from offload.backends.cuda.arrays.run import current

_MOST_QUANTILES = 128  # Each quantile takes a few kernels.


def _sortable(a: Any, axis: Any, kind: Any, order: Any) -> tuple[Any, Any]:
    """Checks the arguments of a sort, and returns the array and the axis.

    Every sort here is stable, and a stable order is a valid answer for every `kind`.
    """
    if order is not None or kind not in (None, "stable", "quicksort", "mergesort", "heapsort"):
        raise Unsupported
    array = checked(operand(a), REAL)
    if not array.ndim:
        raise BetterOnHost
    return (array.ravel(), -1) if axis is None else (array, host_value(axis))


def _sorted(
    sorter: Any, a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Any:
    """Implements `np.sort` or `np.argsort` with CuPy's `sorter`. NaN goes last."""
    if kind is not None and stable is not None:
        raise Unsupported
    return sorter(*_sortable(a, axis, kind, order))


sort = implements(np.sort)(functools.partial(_sorted, cupy.sort))
implements(np.argsort)(functools.partial(_sorted, cupy.argsort))


def _partitioned(sorter: Any, a: Any, kth: Any, axis: Any = -1) -> Any:
    """Partitions by sorting, because a sorted array is partitioned at every position."""
    array, axis = _sortable(a, axis, None, None)
    places, size = np.asarray(host_value(kth)), array.shape[axis]
    if places.dtype.kind not in "iu" or not ((-size <= places) & (places < size)).all():
        raise Unsupported
    return sorter(array, axis)


implements(np.partition)(functools.partial(_partitioned, cupy.sort))
implements(np.argpartition)(functools.partial(_partitioned, cupy.argsort))


@implements(np.lexsort)
def _lexsort(keys: Any) -> Any:
    order = None
    for key in keys:
        key = checked(operand(key), REAL)
        if key.ndim != 1 or (order is not None and order.shape != key.shape):
            raise Unsupported
        order = cupy.argsort(key) if order is None else order[cupy.argsort(key[order])]
    if order is None:
        raise Unsupported
    return order


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    """Implements `np.searchsorted`. The two arrays are compared in their common dtype."""
    if sorter is not None or side not in ("left", "right"):
        raise Unsupported
    table, values = common_dtype(checked(operand(a), REAL), checked(operand(v), REAL))
    return cupy.searchsorted(cupy.ascontiguousarray(table).reshape(table.shape), values, side)


@implements(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    edges = np.asarray(host_value(bins))
    if edges.ndim != 1 or not (edges[1:] >= edges[:-1]).all():
        raise Unsupported
    return searchsorted(bins, x, "left" if right else "right")


@implements(np.bincount)
def _bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    values = checked(operand(x), "bhilqBHI").astype(np.int64)
    if weights is not None:
        weights = checked(operand(weights), REAL).astype(float)
    current().before_wait()
    return cupy.bincount(values, weights, host_value(minlength).__index__())


def _edges(values: Any, bins: Any, bounds: Any) -> Any:
    """The bin edges, computed by NumPy, which needs only the least and the greatest value."""
    bins = host_value(bins)
    if isinstance(bins, str):
        raise Unsupported
    ends = np.zeros(0, values.dtype)
    if bounds is None and not np.ndim(bins):
        ends = host_value(cupy.stack([values.min(), values.max()]))
    return np.histogram_bin_edges(ends, bins, host_value(bounds))


def _bin_of(values: Any, edges: Any) -> Any:
    """The bin of each value, counting from 1. A value outside the edges gets 0 or `len(edges)`."""
    table = operand(edges)
    return searchsorted(table, values, "right") - (values == table[-1])


def _counts(bins: Any, size: int, weights: Any) -> Any:
    if weights is None:
        return cupy.bincount(bins, minlength=size)
    weights = checked(operand(weights), "d")
    return cupy.bincount(bins, weights.ravel(), size)


@implements(np.histogram)
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    values = checked(operand(a), "ilfd")
    if weights is not None and operand(weights).shape != values.shape:
        raise Unsupported
    current().before_wait()
    edges = _edges(values, bins, range)
    counts = _counts(_bin_of(values.ravel(), edges), len(edges) + 1, weights)[1:-1].copy()
    if density:
        counts = counts / operand(np.diff(edges).astype(float)) / counts.sum()
    return counts, bins if is_device(bins) and bins.ndim else operand(edges)


@implements(np.histogram2d)
def _histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    x, y, bins = checked(operand(x), "d"), checked(operand(y), "d"), host_value(bins)
    if density or x.ndim != 1 or x.shape != y.shape:
        raise Unsupported
    current().before_wait()
    each = bins if hasattr(bins, "__len__") and len(bins) == 2 else (bins, bins)
    across, down = map(_edges, (x, y), each, (None, None) if range is None else range)
    shape = len(across) + 1, len(down) + 1
    counts = _counts(_bin_of(x, across) * shape[1] + _bin_of(y, down), shape[0] * shape[1], weights)
    return counts.reshape(shape)[1:-1, 1:-1].astype(float), operand(across), operand(down)


@implements(np.unique)
def _unique(
    ar: Any, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    array = checked(operand(ar), REAL)
    current().before_wait()
    if array.dtype.kind == "f" and cupy.isnan(array).any():
        raise Unsupported
    return cupy.unique(array, return_index, return_inverse, return_counts)


def _quantiles(a: Any, q: Any, axis: Any, keepdims: bool, middle: bool = False) -> Any:
    """Computes quantiles by linear interpolation between sorted values.

    With `middle`, the result is the median, which is the mean of the middle two values.
    """
    array = checked(operand(a), "ilfd")
    axes = tuple(range(array.ndim)) if axis is None else normalize_axis_tuple(axis, array.ndim)
    kept = [n for n in range(array.ndim) if n not in axes]
    rows = array.transpose(*kept, *axes).reshape([array.shape[n] for n in kept] + [-1])
    dtype = np.quantile(np.zeros(1, array.dtype), q).dtype if not middle else _mean_dtype(array)
    if dtype.kind != "f":
        raise Unsupported
    rows, results = cupy.sort(rows).astype(_mean_dtype(array), copy=False), []
    for place in (np.asarray(q, float) * (rows.shape[-1] - 1)).flat:
        low, high = rows[..., math.floor(place)], rows[..., math.ceil(place)]
        share = dtype.type(place - math.floor(place))
        if middle:
            value = (low + high) / 2 if share else low
        else:
            value = low + (high - low) * share if share < 0.5 else high - (high - low) * (1 - share)
        results.append(cupy.where(cupy.isnan(rows[..., -1]), dtype.type(np.nan), value))
    shape = [
        1 if n in axes else size for n, size in enumerate(array.shape) if keepdims or n in kept
    ]
    return cupy.stack(results).astype(dtype, copy=False).reshape((*np.shape(q), *shape))


def _mean_dtype(array: Any) -> Any:
    return array.dtype if array.dtype.kind == "f" else np.dtype(float)


@implements(np.median)
def _median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _quantiles(a, 0.5, host_value(axis), keepdims, middle=True)


@implements(np.quantile)
def _quantile(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    if np.size(q := host_value(q)) > _MOST_QUANTILES:
        raise Unsupported
    return _quantiles(a, q, host_value(axis), keepdims)


@implements(np.percentile)
def _percentile(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    q = host_value(q)
    return _quantile(
        a, q / 100 if type(q) in (int, float) else np.divide(q, 100), axis, keepdims=keepdims
    )
