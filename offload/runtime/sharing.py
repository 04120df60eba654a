"""Whether two layouts of host memory have elements in common, exactly."""

import math

import numpy as np

from offload.layout import Layout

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
        offsets = inner.lo - outer.lo + np.dot(strides, indices)
        for count, stride in outer.runs[1]:
            offsets -= np.minimum(offsets // stride, count - 1) * stride
        if (offsets + run > outer.runs[0]).any():
            return False
    return True
