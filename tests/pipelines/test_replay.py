import gc

import numpy as np
import pytest

import offload as off
from offload import ALLOC, FREE, Var, offload, offload_transfer, resident


def test_replays_follow_swaps_scalars_and_globals(backend):
    runs, settings = [], {"shift": 1.0}

    @offload(graph=True)
    def step(u, v, scale):
        runs.append(None)
        v[:] = u * scale + settings["shift"]
        return v.sum()

    @offload(graph=True)
    def swap(u, v):
        nonlocal swaps
        swaps += 1
        v[:] = np.sqrt(u) + 1

    u, v, swaps = np.ones(100), np.zeros(100), 0
    with resident(inout=[u, v]):
        assert [step(u, v, 2.0) for _ in range(5)] == [300] * 5
        assert len(runs) == (1 if backend == "cuda" else 5)
        assert step(u, v, 3.0) == 400
        settings["shift"] = 2.0
        jobs = [step.options(signal=True)(u, v, scale) for scale in (3.0, 4.0) * 3]
        assert [job.result() for job in jobs] == [500, 600] * 3
        expected = 1.0
        for _ in range(10):
            swap(u, v)
            u, v, expected = v, u, np.sqrt(expected) + 1
    np.testing.assert_allclose(u, expected)
    assert swaps == (2 if backend == "cuda" else 10)


def test_a_reallocated_buffer_never_replays_a_stale_address():
    @offload(graph=True)
    def double(a):
        a[:] = (a + a + 1) - 1

    a, others = np.ones(1000), []
    for turn in range(1, 24):
        offload_transfer(in_=Var(a, ALLOC))
        double(a)
        double(a)
        offload_transfer(out=Var(a, FREE))
        others.append(np.full(1000, 7.0))  # takes the address that `a` had
        offload_transfer(in_=Var(others[-1], ALLOC))
        off.trim()
        assert (a == 4.0**turn).all()
    offload_transfer(out=others)
    assert (np.array(others) == 7).all()


@pytest.mark.gpu
def test_a_body_that_cannot_be_captured_runs_normally_with_one_warning():
    @offload(graph=True)
    def normalise(a):
        a /= float(a.max())

    @offload(graph=True)
    def broken(a):
        raise KeyError("its own")

    with pytest.warns(RuntimeWarning, match="cannot be captured") as warned:
        for _ in range(3):
            a = np.arange(5.0)
            normalise(a)
            assert a.tolist() == [0, 0.25, 0.5, 0.75, 1]
        with pytest.raises(KeyError):
            broken(a)
    assert len(warned) == 1


@pytest.mark.gpu
def test_the_cache_of_captures_is_bounded():
    @offload(graph=True)
    def add(a, n):
        a[:] = a + n

    a = np.zeros(1 << 17)
    with resident(inout=a):
        for n in range(200):
            add(a, n)
        assert off.stats().bytes_reserved < 64 * a.nbytes
    assert (a == sum(range(200))).all()


@pytest.mark.gpu
def test_a_dropped_function_gives_back_its_captures():
    def make():
        return offload(lambda a: (a * a + a).sum(), graph=True, in_="a")

    a = np.ones(1 << 20)
    assert make()(a) == 2 * a.size
    gc.collect()
    off.trim()
    assert off.stats().bytes_reserved == 0
