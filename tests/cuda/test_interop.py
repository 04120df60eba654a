import importlib.util

import numpy as np
import pytest
from support import run_python

import offload as off
from offload import Var, offload, offload_transfer

pytestmark = pytest.mark.gpu


@offload(in_="a", out="b")
def twice(a, b):
    b[:] = 2 * a
    return a.data.ptr


def filled_buffer():
    offload_transfer(in_=Var(np.arange(8, dtype="f4"), off.ALLOC, into="shared"), signal=True)
    return off.buffer("shared")


def test_cupy_arrays_pass_uncopied_after_the_callers_stream(latch):
    cupy = pytest.importorskip("cupy")
    a, b = cupy.zeros(1000), np.empty(1000)
    a += 1
    assert twice.options(signal=True)(a, b).result() == a.data.ptr
    held, stream = latch(), cupy.cuda.Stream(non_blocking=True)
    with stream:
        held.hold()
        a += 1
        job = twice.options(signal=True)(a, b)
        assert cupy.cuda.get_current_stream() == stream
    assert not job.done()
    held.open()
    job.wait()
    assert (b == 4).all()
    assert off.stats().bytes_to_device == 0

    buffer = filled_buffer()
    assert cupy.from_dlpack(buffer[2:]).tolist() == [2, 3, 4, 5, 6, 7]
    cupy.asarray(buffer)[:] = 5
    assert (buffer.read() == 5).all()


def test_a_raw_kernel_runs_on_the_bodys_stream():
    cupy = pytest.importorskip("cupy")
    kernel = cupy.RawKernel('extern "C" __global__ void k(double *a) { a[threadIdx.x] *= 3; }', "k")
    a = np.arange(32.0)
    offload(lambda a: kernel((1,), (32,), (a,)), signal=True)(a).wait()
    np.testing.assert_array_equal(a, 3 * np.arange(32))


def test_an_outside_allocator_feeds_a_pool():
    cupy = pytest.importorskip("cupy")
    outside = cupy.cuda.MemoryPool()
    pool = off.Pool(allocator=outside.malloc)
    assert offload(lambda a: (a * a).sum(), pool=pool)(np.ones(100_000)) == 100_000
    assert outside.used_bytes() == pool.stats().bytes_reserved >= 800_000
    pool.trim()
    assert outside.used_bytes() == 0


def test_scipy_in_a_body_means_cupyx():
    pytest.importorskip("scipy")
    import scipy.fft
    import scipy.ndimage
    import scipy.sparse
    from scipy.ndimage import uniform_filter

    def work(a, matrix):
        spectrum = abs(scipy.fft.rfft(a))
        identity = scipy.sparse.identity(a.size, format="csr")
        with np.errstate(all="ignore"):
            return (
                spectrum,
                uniform_filter(a, 3) + scipy.ndimage.laplace(a),
                matrix @ (identity @ a),
            )

    a = np.random.default_rng(0).random(64)
    matrix = scipy.sparse.csr_array(np.diag(a) + np.eye(64, k=1))
    for got, expected in zip(offload(work)(a, matrix), work(a, matrix), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-12)


def test_torch_tensors_pass_uncopied_after_their_stream(latch):
    torch = pytest.importorskip("torch")
    cupy = pytest.importorskip("cupy")
    a, b = torch.zeros(1000, device="cuda"), np.empty(1000, "f4")
    a += 1
    assert twice.options(signal=True)(a, b).result() == a.data_ptr()
    held, stream = latch(), cupy.cuda.Stream(non_blocking=True)
    with stream:
        held.hold()
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
        a += 1
        job = twice.options(signal=True)(a, b)
    assert not job.done()
    held.open()
    job.wait()
    assert (b == 4).all()

    buffer = filled_buffer()
    assert torch.as_tensor(buffer, device="cuda").tolist() == list(range(8))
    torch.from_dlpack(buffer).mul_(2)
    assert buffer.read().tolist() == list(range(0, 16, 2))
    host = torch.ones(1000)
    twice(a, host)
    assert (host == 4).all()


def test_a_triton_kernel_is_ordered_with_the_copies():
    torch = pytest.importorskip("torch")
    triton = pytest.importorskip("triton")
    from cuda_kernels import triton_increment

    @offload(signal=True)
    def increment(a):
        a *= 2
        triton_increment[(triton.cdiv(a.size, 1024),)](torch.from_dlpack(a), a.size)
        a *= 2

    a = np.ones(20_000_000, "f4")
    increment(a)
    increment(a).wait()
    assert (a == 26).all()


def test_a_numba_kernel_is_ordered_with_the_copies():
    cuda = pytest.importorskip("numba.cuda")

    @cuda.jit
    def kernel(a):
        if cuda.grid(1) < a.size:
            a[cuda.grid(1)] += 1

    try:
        kernel[1, 1](cuda.to_device(np.ones(1, "f4")))
    except AttributeError as error:  # numba-cuda 0.30 with NumPy 2.5
        pytest.skip(f"Numba alone cannot build a kernel here: {error}")

    @offload
    def increment(a):
        a *= 2
        kernel[-(-a.size // 256), 256](a)
        a *= 2

    a = np.ones(20_000_000, "f4")
    increment.options(signal=True)(a)
    increment(a)
    assert (a == 26).all()


def test_jax_arrays_pass_uncopied(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    a, b = jax.numpy.arange(1000.0) + 1, np.empty(1000, "f4")
    assert twice(a, b) == a.unsafe_buffer_pointer()
    np.testing.assert_array_equal(b, 2 * np.arange(1, 1001))
    assert jax.numpy.from_dlpack(filled_buffer()).tolist() == list(range(8))


def test_an_operand_with_only_the_array_interface_does_not_hold_the_caller(latch):
    cupy = pytest.importorskip("cupy")
    b, stream = np.empty(1000), cupy.cuda.Stream(non_blocking=True)
    with stream:
        a = cupy.zeros(1000)

    class Plain:
        __cuda_array_interface__ = a.__cuda_array_interface__ | {"stream": stream.ptr}

    with stream:
        a += 1
    twice.options(signal=True)(Plain(), b).wait()
    held = latch()
    with stream:
        held.hold()
        a += 1
    job = twice.options(signal=True)(Plain(), b)
    assert not job.done()
    held.open()
    job.wait()
    assert (b == 4).all()


def test_a_poll_during_another_librarys_capture_is_no_lasting_fault():
    program = """
        import contextlib, cupy, numpy as np, offload
        total = offload.offload(lambda a: a.sum())
        job = total.options(signal=True)(np.ones(1000))
        stream = cupy.cuda.Stream(non_blocking=True)
        stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
        with contextlib.suppress(offload.OffloadError):
            job.done()
        with contextlib.suppress(cupy.cuda.runtime.CUDARuntimeError):
            stream.end_capture()
        print(job.result(), total(np.ones(10)))
    """
    done = run_python(program)
    assert done.stdout == "1000.0 10.0\n", done.stderr


def test_torch_first_imported_in_a_body_is_ordered_with_the_download():
    if importlib.util.find_spec("torch") is None:
        pytest.skip("needs PyTorch")
    program = """
        import numpy as np, offload
        @offload.offload
        def bump(x):
            import cupy, torch
            torch.from_dlpack(x).add_(1)
            return torch.cuda.current_stream().cuda_stream == cupy.cuda.get_current_stream().ptr
        x = np.zeros(1000, "f4")
        print(bump(x), x.sum())
    """
    done = run_python(program)
    assert done.stdout == "True 1000.0\n", done.stderr


def test_a_fork_after_plain_cupy_is_warned_of():
    program = """
        import os, cupy
        del os.environ["OFFLOAD_BACKEND"]
        cupy.zeros(1)
        if os.fork() == 0:
            import offload
            offload.devices()
            os._exit(0)
        os.wait()
    """
    assert "offload is using its emulated device" in run_python(program).stderr
