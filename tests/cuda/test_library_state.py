"""FFT plans across streams and graphs, and bodies that treat their arrays as CuPy's."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import offload as off
from offload import array_module, offload, resident

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("n", [1 << 20, 100_003])
def test_two_streams_do_not_share_a_plans_work_area(n, latch):
    @offload(in_="x")
    def round_trips(x):
        y = x
        for _ in range(30):
            y = np.fft.ifft(np.fft.fft(y))
        return abs(y - x).max()

    data = {label: np.random.default_rng(0).random(n) + 1j * k for k, label in enumerate("ab")}
    with resident(in_=list(data.values())):
        for label, x in data.items():
            round_trips.options(stream=label)(x).wait()
        held = latch()
        for label in data:
            offload(lambda: held.hold(), stream=label)()
        jobs = [round_trips.options(stream=label)(x) for label, x in data.items()]
        held.open()
        assert max(job.result() for job in jobs) < 1e-9


@pytest.mark.filterwarnings("error")
def test_a_graph_keeps_its_plan():
    plain = offload(lambda x: np.fft.fft(x), in_="x")
    replayed, x = plain.options(graph=True), np.random.default_rng(0).random(100_003) + 0j
    with resident(in_=x):
        for _ in range(2):  # the first call makes a plan that no capture could
            assert_allclose(replayed(x), np.fft.fft(x), atol=1e-8)
        for n in range(20):
            plain(np.ones(1021 + 2 * n, complex))
        gc.collect()
        off.trim()
        assert_allclose(replayed(x), np.fft.fft(x), atol=1e-8)


def test_trim_frees_plans():
    offload(lambda x: abs(np.fft.fft(x)).max(), in_="x")(np.ones(100_003, complex))
    off.trim()
    assert off.stats().bytes_reserved == 0


def test_a_body_may_treat_its_arrays_as_cupys():
    cupy = pytest.importorskip("cupy")
    import cupyx.scipy.ndimage

    axpy = cupy.ElementwiseKernel("T a, T x", "T y", "y = a * x + 1", "axpy")

    @offload
    def f(x, m):
        assert array_module() is cupy and cupy.get_array_module(x) is cupy
        assert all(isinstance(each, cupy.ndarray) for each in (x, x + 1, x.sum(), np.ones(2), x[0]))
        assert isinstance(cupy.ones(2), np.ndarray) and x.flags.c_contiguous and x.data.ptr
        assert type(x.get()) is type(np.asnumpy(x)) is type(x.sum().get()) is type(cupy.asnumpy(x))
        return [
            *(axpy(x.max(), x), cupy.add(x.max(), x), cupy.concatenate([x, x[:1]]), cupy.sort(-x)),
            *(cupy.linalg.solve(m, x[:2]), cupy.argmax(m, 0), cupy.take(x, cupy.array([4]))),
            *(cupy.pad(x, 1), cupy.median(x), cupy.arange(3) * x, cupy.einsum("ij,j", m, x[:2])),
            *(cupyx.scipy.ndimage.laplace(x), cupy.cumsum(x), cupy.roll(x, 1), cupy.unique(x)),
            *(cupy.fft.fft(x).real, cupy.histogram(x, 2)[0], cupy.std(x), np.asarray([1, 2]).get()),
        ]

    x, m = np.array([1.0, 2, 4]), np.array([[2.0, 0], [1, 4]])
    expected = [
        *(4 * x + 1, x + 4, [1, 2, 4, 1], [-4, -2, -1], [0.5, 0.375], [0, 1], [2], [0, 1, 2, 4, 0]),
        *(2, [0, 2, 8], [2, 9], [1, 1, -2], [1, 3, 7], [4, 1, 2], x, [7, -2, -2], [2, 1], x.std()),
        [1, 2],
    ]
    for got, want in zip(f(x, m), expected, strict=True):
        assert_allclose(got, want)


def test_a_sparse_operand_is_still_cupys():
    sparse = pytest.importorskip("scipy.sparse")
    import cupyx.scipy.sparse.linalg

    solve = offload(lambda a, b: cupyx.scipy.sparse.linalg.cg(a, b, rtol=1e-12)[0])
    assert_allclose(solve(sparse.csr_matrix(np.diag([1.0, 2, 4])), np.ones(3)), [1, 0.5, 0.25])


def test_numba_for_the_cpu_runs_on_the_host():
    numba = pytest.importorskip("numba")

    @numba.njit
    def running_sum(x):
        for i in range(1, len(x)):
            x[i] += x[i - 1]

    x = np.ones(4)
    with pytest.warns(off.HostFallbackWarning, match="running_sum"):
        offload(lambda x: running_sum(x))(x)
    assert_allclose(x, [1, 2, 3, 4])
