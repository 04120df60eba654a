"""Each way that bytes reach a GPU: the bounce buffer, the engine, direct, and the slow path."""

import numpy as np
import pytest
from held import N, bump, closed, total

import offload as off
from offload import ALLOC, FREE, Var, offload, offload_transfer

pytestmark = pytest.mark.gpu

VIEWS = [
    lambda x: x,
    lambda x: x.T,
    lambda x: x[::-1, ::-1],
    lambda x: x[1:-1, 3:-2],
    lambda x: x[::2, ::3],
    lambda x: x[:, 1],
]


@offload(inout="a")
def negate(a):
    np.negative(a, out=a)


@pytest.mark.parametrize("engine", ["native", "missing"])
def test_every_view_and_size_moves_exactly(engine, monkeypatch):
    if engine == "missing":
        monkeypatch.setattr("offload.backends.cuda.platform.native_library", lambda: None)
    rng = np.random.default_rng(1)
    for rows, dtype in [
        (5, "f8"),
        (9, ">c8"),
        (301, ">i2"),
        (101, "f8"),
        (301, "f4"),
        (10_001, "f8"),
    ]:
        for make in (np.empty, off.pinned_empty):
            whole = make((rows, 1021), dtype)
            whole[...] = rng.integers(1, 100, whole.shape)
            for index, view in enumerate(VIEWS[::3] if rows > 1000 else VIEWS):
                expected = whole.copy()
                negate.options(signal=index % 2 == 0)(view(whole))
                off.offload_wait()
                view(expected)[...] *= -1
                assert np.array_equal(whole, expected), (rows, dtype, index)

                offload_transfer(in_=Var(whole, ALLOC))  # so the view has gaps on the device too
                view(whole)[...] += 1
                negate.options(signal=index % 2 == 1)(view(whole))
                off.offload_wait()
                view(expected)[...] = -(view(expected) + 1)
                assert np.array_equal(whole, expected), (rows, dtype, index)
                whole[...] = 0
                offload_transfer(out=Var(whole, FREE))
                assert np.array_equal(whole, expected), (rows, dtype, index)


def test_an_upload_reads_the_host_only_after_the_download_that_it_follows(latch):
    @offload(out="a")
    def fill(a, value, held=None):
        if held:
            held.hold()
        a[:] = value

    a = np.zeros(5_000_000)
    copy = off.allocate("copy", a.shape)
    fill.options(signal=True)(a, 1).wait()
    held = latch()
    fill.options(signal=True)(a, 2, held)
    moved = offload_transfer(in_=Var(a, into=copy), signal=True)
    other = np.arange(1e6)
    offload_transfer(in_=Var(other, ALLOC, into="other"))  # on lanes that are clear
    assert np.array_equal(off.buffer("other").read(), other)
    assert not moved.done()
    held.open()
    assert (copy.read() == 2).all()


def test_large_signalled_uploads_keep_their_order(latch):
    """A feeder thread queues these, and whatever follows has to wait until it has."""
    gate, a, b = closed(latch), np.zeros(1 << 25), np.ones(1 << 25)
    small = np.zeros(N)
    with off.resident(nocopy=[a, b]):
        total(a)
        held = bump.options(signal=True)(small, gate)
        first = offload_transfer(in_=a, signal=True, wait=held)
        second = offload_transfer(in_=b, signal=True, wait=first)
        sums = [total.options(signal=True)(x) for x in (a, b)]
        a[:] = 3  # The upload may read the host only after `held`.
        assert not first.done() and not second.done()
        gate.open()
        assert [each.result() for each in sums] == [3 << 25, 1 << 25]
        for n in range(5):
            b[:] = n
            offload_transfer(in_=b, signal=True)
            assert total(b) == n << 25
