"""Times the ported triad and stencil against hand-written CUDA kernels. Needs a GPU.

Data is already on the device. Each side runs the same number of sweeps and is timed by the wall
clock, launches and directives included; the best of five runs counts.
"""

import sys
import time
from pathlib import Path

import cupy
import numpy as np

from offload import offload_transfer, offload_wait

sys.path.insert(0, str(Path(__file__).parent / "triad"))
sys.path.insert(0, str(Path(__file__).parent / "stencil"))

import stencil
import triad

SWEEPS = 20
BY_HAND = cupy.RawModule(
    code=r"""
extern "C" __global__ void triad(const double *__restrict__ a, const double *__restrict__ b,
                                 double *__restrict__ c, double s, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        c[i] = a[i] + s * b[i];
}

extern "C" __global__ void stencil(const double *__restrict__ u, double *__restrict__ v,
                                   int nx, int ny)
{
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    int i = y * nx + x;
    if (x > 0 && x < nx - 1 && y > 0 && y < ny - 1)
        v[i] = 0.25 * (u[i - nx] + u[i + nx] + u[i - 1] + u[i + 1]);
}
"""
)


def best(run):
    times = []
    for _ in range(6):
        start = time.perf_counter()
        run()
        cupy.cuda.Device().synchronize()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def report(name, moved, ported, by_hand):
    ours, theirs = (SWEEPS * moved / best(run) / 1e9 for run in (ported, by_hand))
    print(f"{name}: ported {ours:.0f} GB/s, by hand {theirs:.0f} GB/s, {ours / theirs:.0%}")


def time_triad(n=1 << 26):
    a, b, c = np.random.rand(n), np.random.rand(n), np.empty(n)
    on_gpu = cupy.asarray(a), cupy.asarray(b), cupy.empty(n)
    kernel = BY_HAND.get_function("triad")
    spare = np.empty(n), np.empty(n)
    triad.main_25(a, spare[0], b, spare[1], c, n)
    triad.main_27(a, b, n)

    def ported():
        for _ in range(SWEEPS):
            triad.main_30(a, b, c, n, 1.75)
        offload_wait(c)

    def by_hand():
        for _ in range(SWEEPS):
            kernel((n // 256,), (256,), (*on_gpu, np.float64(1.75), np.int32(n)))

    report("triad", 24 * n, ported, by_hand)
    offload_transfer(out=c)
    np.testing.assert_allclose(c, on_gpu[2].get(), rtol=1e-14)
    triad.main_51(a, spare[0], b, spare[1], c)


def time_stencil(nx=8192, ny=8192):
    u = np.random.rand(ny, nx)
    v = u.copy()
    on_gpu = [cupy.asarray(u), cupy.asarray(v)]
    kernel = BY_HAND.get_function("stencil")
    stencil.main_15(u, v, nx, ny)

    def by_hand():
        for _ in range(SWEEPS):
            kernel((nx // 64, ny // 4), (64, 4), (*on_gpu, np.int32(nx), np.int32(ny)))
            on_gpu.reverse()

    report("stencil", 16 * nx * ny, lambda: stencil.main_17(u, v, nx, ny, SWEEPS), by_hand)
    stencil.main_32(u, v, nx, ny)
    np.testing.assert_allclose(u, on_gpu[0].get(), rtol=1e-12)


if __name__ == "__main__":
    time_triad()
    time_stencil()
