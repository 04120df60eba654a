"""Whether two layouts of host memory have elements in common, exactly."""

import math

import numpy as np

from offload.layout import Array, Layout

_MOST_WORK = 1_000_000
_RUNS_AT_ONCE = 1 << 16


def share(a: Layout, b: Layout) -> bool:
    """Whether some byte is in both. Strides too odd to solve quickly count as sharing."""
    if not (a.size and b.size and a.lo < b.hi and b.lo < a.hi):
        return False
    if a.dense and b.dense:
        return True
    try:
        return bool(np.shares_memory(a.borrowed, b.borrowed, max_work=_MOST_WORK))  # type: ignore[arg-type,unused-ignore]
    except np.exceptions.TooHardError:
        return True


def contains(outer: Layout, inner: Layout) -> bool:
    """Whether every element of `inner` lies in `outer`."""
    if not (outer.lo <= inner.lo and inner.hi <= outer.hi):
        return False
    if outer.dense or (outer.lo, outer.runs) == (inner.lo, inner.runs):
        return True
    run, axes = inner.runs
    counts = [count for count, _ in axes] or [1]
    strides = [stride for _, stride in axes] or [0]
    total = math.prod(counts)
    for first in range(0, total, _RUNS_AT_ONCE):
        indices = np.unravel_index(np.arange(first, min(total, first + _RUNS_AT_ONCE)), counts)
        starts = inner.lo - outer.lo + np.dot(strides, indices)
        if not _covers(outer, starts, starts + run):
            return False
    return True


def _covers(layout: Layout, starts: Array, ends: Array) -> bool:
    """Whether `layout` has every byte of these ranges. A range may cross runs that touch."""
    run, axes = layout.runs
    while starts.size:
        within = starts.copy()
        for count, stride in axes:
            within -= np.minimum(within // stride, count - 1) * stride
        if (within >= run).any():
            return False
        starts = starts + run - within
        unfinished = starts < ends
        starts, ends = starts[unfinished], ends[unfinished]
    return True
