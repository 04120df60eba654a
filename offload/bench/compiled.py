"""Jobs that show what the compiler does to unchanged NumPy code."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import offload
from offload.bench.measure import Job, Way


def _blend(a: Any, b: Any, out: Any) -> None:
    mixed = 0.25 * a + 0.75 * b
    out[:] = np.where(mixed > 0.5, mixed * mixed, a - b)


def _relax(a: Any, b: Any, out: Any) -> None:
    out[:] = a
    for _ in range(100):
        out[1:-1, 1:-1] = 0.25 * (out[2:, 1:-1] + out[:-2, 1:-1] + out[1:-1, 2:] + b[1:-1, :-2])


def _five_points(a: Any, b: Any, out: Any) -> None:
    for i in range(1, a.shape[0] - 1):
        for j in range(1, a.shape[1] - 1):
            out[i, j] = 0.2 * (b[i, j] + a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1])


def jobs(quick: bool, on_gpu: bool) -> Iterator[Job]:
    """Each runs compiled, uncompiled and in plain NumPy, on data that stays on the device."""
    yield _job("fused expression", _blend, 128 if quick else 4096, True)
    yield _job("time loop, 100 steps", _relax, 32 if quick else 512, True)
    # Uncompiled, a GPU would take minutes over the elements.
    yield _job("stencil in scalar loops", _five_points, 64 if quick else 1024, not on_gpu)


def _job(name: str, work: Callable[..., None], size: int, has_uncompiled: bool) -> Job:
    a, b = np.random.default_rng(0).random((2, size, size))
    work(a, b, expected := np.zeros_like(a))

    def ways() -> Iterator[Way]:
        for way, jit in (("offload", True), ("offload, jit=False", False))[: 1 + has_uncompiled]:
            with offload.resident(in_=[a, b, out := np.zeros_like(a)]):
                body = offload.offload(jit=jit)(work)
                yield Way(way, partial(body, a, b, out), offload.device_view(out).read)
        plain = np.zeros_like(a)
        yield Way("NumPy", partial(work, a, b, plain), lambda: plain)

    return Job(f"{name}, {size} x {size}", 0, expected, ways())
