"""Kernels made from C source, beside CUDA written by hand. They should reach 80% of its rate.

A round is 20 calls and one wait, on arrays that are already on the GPU. The hand-written kernel is
timed with several block shapes, and its best counts. The last test times code that suits a GPU
badly or only in part, beside the host build.
"""

import time

import numpy as np
import pytest

from offload import c_function, offload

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
    """CuPy and its GPU, in force as they are inside a body."""
    module = pytest.importorskip("cupy")
    from offload.backends.cuda.target import target_for

    package = "offload.compiler.frontends.c"
    monkeypatch.setattr(f"{package}.translation.array_module", lambda: module)
    monkeypatch.setattr(f"{package}.running.gpu.current_gpu", lambda: target_for(0))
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


SWEEPS = """
void sweeps(int n, double *u, double *v) {
    for (int step = 0; step < 500; step++) {
        for (int i = 1; i < n - 1; i++) v[i] = (u[i - 1] + u[i] + u[i + 1]) / 3;
        for (int i = 1; i < n - 1; i++) u[i] = (v[i - 1] + v[i] + v[i + 1]) / 3;
    }
}"""
CHOLESKY = """
void cholesky(int n, double *u, double *v) {
    for (int j = 0; j < n; j++) {
        for (int k = 0; k < j; k++) u[j * n + j] -= u[j * n + k] * u[j * n + k];
        u[j * n + j] = sqrt(u[j * n + j]);
        for (int i = j + 1; i < n; i++) {
            for (int k = 0; k < j; k++) u[i * n + j] -= u[i * n + k] * u[j * n + k];
            u[i * n + j] /= u[j * n + j];
        }
    }
}"""
CHOLESKY_BY_ROWS = """
void cholesky(int n, double *u, double *v) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j <= i; j++) {
            double s = u[i * n + j];
            for (int k = 0; k < j; k++) s -= u[i * n + k] * u[j * n + k];
            u[i * n + j] = i == j ? sqrt(s) : s / u[j * n + j];
        }
}"""
ALTERNATING = """
void alternating(int n, double *u, double *v) {
    for (int step = 0; step < 50; step++) {
#pragma omp parallel for
        for (int i = 0; i < n; i++) v[i] = 0.5 * u[i];
        for (int i = 1; i < n; i++) u[i] = 0.5 * u[i - 1] + v[i];
    }
}"""
SHORT_LOOPS = """
void short_loops(int n, double *u, double *v) {
    for (int step = 0; step < 200000; step++) {
#pragma omp parallel for
        for (int i = 0; i < n; i++) u[i] = 0.5 * u[i] + v[i];
    }
}"""
ROWS_OF_POINTERS = """
void rows_of_pointers(int n, double *u, double *v) {
    double **rows = (double **)malloc(n * sizeof(double *));
    for (int i = 0; i < n; i++) rows[i] = u + i * n;
    for (int step = 0; step < 10; step++)
        for (int i = 1; i < n; i++)
            for (int j = 1; j < n; j++) rows[i][j] = (rows[i - 1][j] + rows[i][j - 1]) / 2;
    free(rows);
}"""
PLACEMENTS = {
    "sweeps": (SWEEPS, 34_000, 1),
    "cholesky": (CHOLESKY, 900, 2),
    "cholesky_by_rows": (CHOLESKY_BY_ROWS, 900, 2),
    "alternating": (ALTERNATING, 1_000_000, 1),
    "short_loops": (SHORT_LOOPS, 50, 1),
    "rows_of_pointers": (ROWS_OF_POINTERS, 1000, 2),
}


@pytest.mark.parametrize("case", PLACEMENTS)
def test_no_slower_than_the_host(benchmark, capsys, case):
    """Wherever its loops run, a body should take at most twice as long as its host build."""
    source, n, rank = PLACEMENTS[case]
    function = c_function(source)
    start = np.ones((n,) * rank) + (n * np.eye(n) if rank == 2 else np.arange(n) % 3)

    def timed(call):
        u, v = start.copy(), start.copy()
        before = time.perf_counter()
        call(n, u, v)
        return time.perf_counter() - before, u

    moved = offload(function)
    benchmark.pedantic(timed, (moved,), rounds=1, warmup_rounds=1)
    (ours, actual), (host, expected) = (
        min((timed(call) for _ in range(3)), key=lambda each: each[0]) for call in (moved, function)
    )
    benchmark.extra_info.update(offloaded_s=ours, host_s=host)
    with capsys.disabled():
        print(f"\n{case}: {ours * 1e3:.1f} ms with its copies, and {host * 1e3:.1f} ms on the host")
    np.testing.assert_allclose(actual, expected, rtol=1e-12)
    assert ours <= 2 * host + 0.005
