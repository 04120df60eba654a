"""What NumPy's meaning costs, beside the same body on CuPy's own arrays."""

import statistics

import numpy as np
import pytest

from offload import offload, resident

cupy = pytest.importorskip("cupy")


def stencil(xp, u, v):
    for _ in range(200):
        v[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        u, v = v, u


def elementwise(xp, u, v):
    for _ in range(200):
        w = xp.sqrt(u * u + v * v)
        w += u
        xp.multiply(w, v, out=w)


def mixed(xp, u, v):
    for _ in range(200):
        w = xp.where(u > 0.5, u, v) - u.mean()
        v[0] = 0.0
        v[:, -1] = w[:, 1] / xp.abs(w).max()
        w = xp.roll(w, 1, axis=0) @ u.T
        u[1, 1] = xp.sum(w) * 1e-9


@pytest.mark.parametrize("loop", [stencil, elementwise, mixed])
def test_small_operations(loop, timed, baseline, report):
    u, v = np.random.default_rng(0).random((2, 32, 32))
    theirs, times = (cupy.asarray(u), cupy.asarray(v)), []
    body = offload(lambda u, v: loop(np, u, v), jit=False)

    def on_cupy():
        loop(cupy, *theirs)
        cupy.cuda.Device().synchronize()

    # The two take turns, since the host's speed drifts.
    with resident(in_=[u, v]):
        ours = timed(lambda: body(u, v), 15, lambda: times.append(baseline(on_cupy, 1, 0)))
    raw = statistics.median(times)
    report(f"{ours * 1e3:.1f} ms, CuPy {raw * 1e3:.1f} ms: {ours / raw:.2f}x (bar 1.25x)")
