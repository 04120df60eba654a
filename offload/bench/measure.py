"""Times each way of doing a job, and checks what it produced."""

import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from offload.errors import OffloadError

_SECONDS_EACH = 0.25
_FEWEST, _MOST = 3, 2000


class Way(NamedTuple):
    """One way of doing a job. `run` returns only once the work has finished."""

    name: str
    run: Callable[[], Any]
    result: Callable[[], Any]  # It gives what the run produced, on the host.


class Job(NamedTuple):
    """`ways` is lazy, so that each can set up and clean up around its turn."""

    name: str
    nbytes: int  # The bytes that cross the link in one run.
    expected: Any  # The result that NumPy gives.
    ways: Iterable[Way]


class Timing(NamedTuple):
    """Seconds."""

    job: str
    way: str
    nbytes: int
    first: float
    repeat: float  # The median of the runs after the first.
    runs: int


def measure(job: Job) -> list[Timing]:
    """Raises if any way gives a wrong result."""
    timings = []
    for way in job.ways:
        first = _timed(way.run)
        times: list[float] = []
        end = time.perf_counter() + _SECONDS_EACH
        while len(times) < _FEWEST or (len(times) < _MOST and time.perf_counter() < end):
            times.append(_timed(way.run))
        result = way.result()
        if not np.array_equal(result, job.expected) and not np.allclose(
            result, job.expected, 1e-10, 1e-12
        ):
            raise OffloadError(f"{job.name}: {way.name} does not agree with NumPy")
        timings.append(
            Timing(job.name, way.name, job.nbytes, first, statistics.median(times), len(times))
        )
    return timings


def _timed(run: Callable[[], Any]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start
