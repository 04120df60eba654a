"""The mark of a parallel loop."""

from typing import SupportsIndex


def prange(*arguments: SupportsIndex) -> range:
    """Like `range`, with a promise that no iteration touches an element that another one writes.

    A compiled loop over it runs in parallel even where that cannot be proved, like a loop under
    `omp parallel for`. Additions to shared elements stay right. Checking mode verifies the promise.
    Anywhere else this is `range`.
    """
    return range(*arguments)
