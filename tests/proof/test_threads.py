"""Eight threads at once, and finalizers at any moment."""

import gc
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from held import Boom, N, bump, double, explode, total

import offload as ol
from offload import ALLOC, FREE, Var, offload_transfer
from offload.runtime import state


def in_eight_threads(work):
    start, interval = threading.Barrier(8), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as threads:
            return list(threads.map(lambda n: (start.wait(), work(n))[1], range(8)))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("traced", [False, True])
def test_threads_that_replay_one_call_lose_no_step(traced, replays):
    """A debugger's line tracer lets threads switch between any two lines."""

    def tracer(*_):
        return tracer

    def work(n):
        sys.settrace(tracer if traced else None)
        try:
            for _ in range(60):
                bump(a)
                double(a, spare[n])
                time.sleep(0.001 * n)  # A call is replayed only when nothing is in flight.
        finally:
            sys.settrace(None)

    a, spare = np.zeros(N), np.zeros((8, N))
    with ol.resident(inout=a):
        for _ in range(4):
            bump(a)
        in_eight_threads(work)
    assert (a == 4 + 8 * 60).all() and len(replays) > 2 and ol.stats().bytes_in_use == 0


@pytest.mark.parametrize("limit", ["", "96K"])
def test_threads_with_their_own_arrays_from_a_cold_start(limit, monkeypatch):
    monkeypatch.setenv("OFFLOAD_MEMORY_LIMIT", limit)

    def work(n):
        for step in range(25):
            a, b = np.full(N, float(n + step)), ol.pinned_empty(N)
            offload_transfer(in_=Var(a, ALLOC), signal=("up", n))
            bump.options(wait=("up", n), stream=step % 3, detach=step % 5 == 0)(a)
            offload_transfer(out=Var(a, FREE), signal=True)
            with pytest.raises(Boom):
                explode.options(signal=step % 2 == 0)(a).wait()
            double(a, b)
            assert (b == 2 * (n + step + 1)).all()

    in_eight_threads(work)
    assert not ol.present() and ol.stats().bytes_in_use == 0


@pytest.mark.parametrize("present", [False, True])
def test_threads_that_share_an_array_lose_no_update(present):
    a = np.zeros(N)
    if present:
        offload_transfer(in_=Var(a, ALLOC))

    def work(n):
        for step in range(40):
            bump.options(signal=step % 3 > 0, stream=n if step % 3 == 2 else None)(a)

    in_eight_threads(work)
    assert total(a) == 8 * 40 * N


def test_threads_that_wait_for_one_signal_all_get_its_result():
    for _ in range(20):
        job = ol.offload(lambda a: [a + 1]).options(signal=True)(np.zeros(N))
        results = in_eight_threads(lambda n, job=job: job.result())
        assert all(result is results[0] for result in results) and results[0][0].sum() == N


def test_threads_that_share_an_entry_keep_its_count():
    a = np.ones(N)

    def work(n):
        for _ in range(30):
            with ol.resident(in_=a):
                assert total(a) == N

    in_eight_threads(work)
    assert not ol.present()


def test_a_finalizer_may_free_wherever_the_collector_strikes():
    class Owner:
        def __init__(self, n):
            self.cycle, self.buffer, self.array = self, ol.allocate(f"b{n}", 3), kept[n]
            offload_transfer(in_=Var(self.array, ALLOC))

        def __del__(self):
            self.buffer.free()
            offload_transfer(nocopy=Var(self.array, FREE))

    kept, thresholds = np.zeros((300, 3)), gc.get_threshold()
    try:
        for n in range(300):
            gc.disable()
            Owner(n)
            gc.set_threshold(gc.get_count()[0] + n % 100)
            gc.enable()
            offload_transfer(in_=Var(np.ones(n + 1), ALLOC, FREE))
    finally:
        gc.set_threshold(*thresholds)
        gc.enable()
    gc.collect()
    state.current().scheduler.deferrals.workers.finish()
    assert not ol.present()
