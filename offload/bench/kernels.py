"""Jobs on data that stays on the device."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import offload
from offload.bench.copies import numbers
from offload.bench.measure import Job, Way
from offload.bench.rivals import cupy

_EVERY = 50


def _one_kernel(xp: Any, a: Any, b: Any, c: Any) -> None:
    xp.add(a, b, out=c)


def _twenty_kernels(xp: Any, a: Any, b: Any, c: Any) -> None:
    xp.add(a, b, out=c)
    for _ in range(19):
        xp.add(c, b, out=c)


def resident_call(on_gpu: bool) -> Job:
    """The fixed cost of a call that moves nothing."""
    return _resident("call on resident data", _one_kernel, False, on_gpu)


def replay(on_gpu: bool) -> Job:
    """Twenty launches, which a graph makes one."""
    return _resident("20 small kernels, graph", _twenty_kernels, True, on_gpu)


def _resident(name: str, work: Callable[..., None], graph: bool, on_gpu: bool) -> Job:
    a, b, c, expected = numbers(4096), numbers(4096, 1), np.zeros(512), np.zeros(512)
    work(np, a, b, expected)

    @offload.offload(graph=graph, jit=False)  # The compiler would make one kernel of them all.
    def body(a: Any, b: Any, c: Any) -> None:
        work(np, a, b, c)

    def ways() -> Iterator[Way]:
        with offload.resident(in_=[a, b, c]):
            yield Way("offload", partial(body, a, b, c), offload.device_view(c).read)
        if on_gpu:
            xp = cupy()
            x, y, z = map(xp.asarray, (a, b, c))
            stream = xp.cuda.get_current_stream()

            def plain() -> None:
                work(xp, x, y, z)
                stream.synchronize()

            yield Way("CuPy", plain, z.get)

    return Job(name, 0, expected, ways())


def _diffuse(u: Any, v: Any) -> None:
    v[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


_step = offload.offload(_diffuse, signal=True, graph=True)


@offload.offload(out="snapshot", signal=True)
def _take(u: Any, snapshot: Any) -> None:
    """A copy on the device, so that the next steps need not wait for the download."""
    snapshot[...] = u


def heat(size: int, steps: int, on_gpu: bool) -> Job:
    """The start is one Fourier mode, so NumPy has every snapshot in closed form."""
    wave = np.sin(np.linspace(0, 7 * np.pi, size))
    start = np.outer(wave, wave)
    decay = np.cos(7 * np.pi / (size - 1)) ** np.arange(_EVERY, steps + 1, _EVERY)
    expected = decay[:, None, None] * start
    snapshots = expected.copy()

    def ours(wanted: range) -> None:
        u, v = start.copy(), np.empty_like(start)
        with offload.resident(in_=u, nocopy=v):
            _take(u, v)
            for done in range(1, steps + 1):
                _step(u, v)
                u, v = v, u
                if done in wanted:
                    _take(u, snapshots[done // _EVERY - 1])
            offload.offload_wait()

    def plain() -> None:
        u: Any = cupy().asarray(start.copy())
        v = u.copy()
        for done in range(1, steps + 1):
            _diffuse(u, v)
            u, v = v, u
            if done % _EVERY == 0:
                u.get(out=snapshots[done // _EVERY - 1])

    def way(name: str, run: Callable[[], None], written: slice = slice(None)) -> Way:
        snapshots[written] = np.nan
        return Way(name, run, lambda: snapshots)

    def ways() -> Iterator[Way]:
        yield way("offload", partial(ours, range(0, steps + 1, _EVERY)))
        yield way(
            "offload, last snapshot only", partial(ours, range(steps, steps + 1)), slice(-1, None)
        )
        if on_gpu:
            yield way("CuPy", plain)

    return Job(f"heat, {size} x {size}, {steps} steps", 0, expected, ways())
