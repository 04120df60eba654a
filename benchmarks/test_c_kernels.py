"""Kernels made from C source, beside CUDA written by hand. They should reach 80% of its rate.

A round is 20 calls and one wait, on arrays that are already on the GPU. The hand-written kernel is
timed with several block shapes, and its best counts.
"""

import time

import numpy as np
import pytest

from offload.compiler.frontends.c import c_function

pytestmark = pytest.mark.gpu

CALLS, ROUNDS, BAR = 20, 7, 0.8

TRIAD = """
void triad(int n, double *a, const double *b, const double *c, double s) {
#pragma omp parallel for
    for (int i = 0; i < n; i++) a[i] = b[i] + s * c[i];
}
"""
STENCIL = """
void stencil(int nx, int ny, const double *u, double *v) {
#pragma omp parallel for
    for (int j = 1; j < ny - 1; j++)
        for (int i = 1; i < nx - 1; i++)
            v[j * nx + i] = 0.25 * (u[j * nx + i - 1] + u[j * nx + i + 1] +
                                    u[(j - 1) * nx + i] + u[(j + 1) * nx + i]);
}
"""
BY_HAND = """
extern "C" __global__ void triad(int n, double *__restrict__ a, const double *__restrict__ b,
                                 const double *__restrict__ c, double s) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) a[i] = b[i] + s * c[i];
}
extern "C" __global__ void stencil(int nx, int ny, const double *__restrict__ u,
                                   double *__restrict__ v) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, j = blockIdx.y * blockDim.y + threadIdx.y;
    int at = j * nx + i;
    if (i > 0 && i < nx - 1 && j > 0 && j < ny - 1)
        v[at] = 0.25 * (u[at - 1] + u[at + 1] + u[at - nx] + u[at + nx]);
}
"""


@pytest.fixture
def cupy(monkeypatch):
    """CuPy, in force as it is inside a body."""
    module = pytest.importorskip("cupy")
    monkeypatch.setattr("offload.compiler.frontends.c.translation.array_module", lambda: module)
    return module


def compare(cupy, benchmark, capsys, source, arguments, output, extent, blocks, moved):
    ported = c_function(source)
    by_hand = cupy.RawKernel(BY_HAND, ported.__name__)

    def one_round(call):
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        cupy.cuda.get_current_stream().synchronize()
        return time.perf_counter() - start

    def rate(call):
        return CALLS * moved / np.median([one_round(call) for _ in range(ROUNDS)]) / 1e9

    def launcher(block):
        grid = tuple(-(-size // step) for size, step in zip(extent, block, strict=True))
        return lambda: by_hand(grid, block, arguments)

    best, block = max((rate(launcher(block)), block) for block in blocks)
    expected = output.copy()
    output.fill(0)
    benchmark.pedantic(one_round, (lambda: ported(*arguments),), rounds=ROUNDS, warmup_rounds=1)
    ours = rate(lambda: ported(*arguments))
    benchmark.extra_info.update(ported_gb_s=ours, by_hand_gb_s=best, ratio=ours / best)
    with capsys.disabled():
        print(
            f"\n{ported.__name__}: from C {ours:.0f} GB/s, by hand {best:.0f} GB/s "
            f"(blocks of {block}), ratio {ours / best:.2f}"
        )
    assert cupy.allclose(output, expected, rtol=1e-14, atol=0)
    assert ours >= BAR * best


def test_triad(cupy, benchmark, capsys):
    n = 1 << 26
    a, b, c = cupy.zeros(n), cupy.arange(n, dtype="f8"), cupy.ones(n)
    arguments = (np.int32(n), a, b, c, np.float64(3))
    compare(cupy, benchmark, capsys, TRIAD, arguments, a, (n,), [(256,), (512,), (1024,)], 24 * n)


def test_stencil(cupy, benchmark, capsys):
    n = 8192
    u, v = cupy.sqrt(cupy.arange(n * n, dtype="f8")), cupy.zeros(n * n)
    arguments = (np.int32(n), np.int32(n), u, v)
    blocks = [(32, 8), (64, 4), (128, 2), (256, 1)]
    compare(cupy, benchmark, capsys, STENCIL, arguments, v, (n, n), blocks, 16 * n * n)
