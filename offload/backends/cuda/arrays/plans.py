"""cuFFT's plans, kept apart for each stream.

A plan has one work area, and CuPy caches plans for each thread. So two streams would overwrite each
other's transforms. From a body's first FFT to its end, CuPy's cache holds that stream's plans only.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import cupy

from offload.backends.cuda.arrays.run import NotYetCapturable, current

Plans = list[tuple[Any, Any]]  # keys and plans, least recently used first

_idle: dict[tuple[int, int], Plans] = {}  # by device and stream


def with_plans(transform: Callable[..., Any]) -> Callable[..., Any]:
    """A function of CuPy's that makes FFTs, made safe for streams and graphs."""

    def planned(*args: Any, **kwargs: Any) -> Any:
        run, cache = current(), cupy.fft.config.get_plan_cache()
        if run.services is not None and with_plans not in run.at_close:
            # A graph's plans are its own, and live as long as it does.
            stream = cupy.cuda.runtime.getDevice(), cupy.cuda.get_current_stream().ptr
            others = _exchange(cache, [] if run.capturing else _idle.pop(stream, []))
            run.at_close[with_plans] = partial(
                _put_back, cache, others, None if run.capturing else stream
            )
        if run.capturing:
            # cuFFT cannot make every plan on a stream that is being captured. So the transform runs
            # once on another, on whatever the arrays hold.
            with cupy.cuda.Stream(non_blocking=True) as aside:
                try:
                    transform(*args, **kwargs)
                except cupy.cuda.cufft.CuFFTError as error:  # it had kernels to load
                    run.refuse_capture(
                        f"cuFFT makes no plan during a capture: {error}", NotYetCapturable
                    )
                aside.synchronize()
            run.kept += aside, *(node.plan for _, node in cache)
        return transform(*args, **kwargs)

    return planned


def drop_plans(physical: int) -> None:
    """Frees the plans of one GPU that no running body and no graph is using."""
    for stream in list(_idle):
        if stream[0] == physical:
            _idle.pop(stream, None)


def _put_back(cache: Any, others: Plans, stream: tuple[int, int] | None) -> None:
    plans = _exchange(cache, others)
    if stream is not None:
        _idle[stream] = plans


def _exchange(cache: Any, plans: Plans) -> Plans:
    """The cache's `clear` would run the garbage collector."""
    before = [(key, node.plan) for key, node in cache][::-1]
    for key, _ in before:
        del cache[key]
    for key, plan in plans:
        cache[key] = plan
    return before
