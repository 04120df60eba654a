"""cuFFT's plans, kept apart for each stream and each graph.

A plan has one work area, and CuPy caches plans for each thread. So two streams would overwrite each
other's transforms. From a body's first FFT to its end, CuPy's cache holds that stream's plans only.

A graph takes the plans that it uses away from its stream. cuFFT can make most missing plans during
the capture, but not a plan for a length with a large prime factor. In that case the body has to run
once before it is captured.
"""

from collections.abc import Callable
from functools import partial
from itertools import takewhile
from types import SimpleNamespace
from typing import Any

import cupy

from offload.backends.cuda.arrays.run import NotYetCapturable, Run, current

Plans = list[tuple[Any, Any]]  # (key, plan) pairs, least recently used first.

_idle: dict[tuple[int, int], Plans] = {}  # The plans not in use, by device and stream.
# This dummy entry passes for a key and a plan in CuPy's cache.
_MARK = ("offload",), SimpleNamespace(gpus=None, work_area=None)


def with_plans(transform: Callable[..., Any]) -> Callable[..., Any]:
    """A function of CuPy's that makes FFTs, made safe for streams and graphs."""

    def planned(*args: Any, **kwargs: Any) -> Any:
        run, cache = current(), cupy.fft.config.get_plan_cache()
        if run.services is not None and with_plans not in run.at_close:
            address = run.replay_stream if run.capturing else cupy.cuda.get_current_stream().ptr
            stream = cupy.cuda.runtime.getDevice(), address
            others = _exchange(cache, _idle.pop(stream, []))
            run.at_close[with_plans] = partial(_put_back, cache, others, stream, run.kept)
        work = partial(transform, *args, **kwargs)
        return _captured(run, cache, work) if run.capturing else work()

    return planned


def drop_plans(physical: int) -> None:
    """Frees the plans of one GPU that no running body and no graph is using."""
    for stream in list(_idle):
        if stream[0] == physical:
            _idle.pop(stream, None)


def _captured(run: Run, cache: Any, transform: Callable[[], Any]) -> Any:
    """Runs a transform during a capture, and gives the plans that it uses to the graph.

    The cache lists its plans by their last use, so the plans ahead of `_MARK` are those that the
    transform used.
    """
    key, mark = _MARK
    cache[key] = mark
    try:
        return transform()
    except cupy.cuda.cufft.CuFFTError as error:
        run.refuse_capture(
            f"cuFFT cannot make its plan during a capture: {error}", NotYetCapturable
        )
    finally:
        run.kept += takewhile(lambda plan: plan is not mark, [node.plan for _, node in cache])
        if cache.get(key) is not None:
            del cache[key]


def _put_back(cache: Any, others: Plans, stream: tuple[int, int], kept: list[Any]) -> None:
    taken = set(map(id, kept))
    _idle[stream] = [pair for pair in _exchange(cache, others) if id(pair[1]) not in taken]


def _exchange(cache: Any, plans: Plans) -> Plans:
    """Replaces the contents of the cache with `plans`, and returns the old contents.

    The entries are deleted one by one, because the cache's `clear` would run the garbage collector.
    """
    before = [(key, node.plan) for key, node in cache][::-1]
    for key, _ in before:
        del cache[key]
    for key, plan in plans:
        cache[key] = plan
    return before
