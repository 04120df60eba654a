"""A body's temporaries: `pool=`, and their share of the limits."""

import dataclasses
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from held import N, closed

import offload as ol

MIB = 1 << 20
gpu = pytest.mark.gpu


@ol.offload
def sort(a, gate=None):
    if gate is not None:
        gate.hold()
    a.sort()


@ol.offload(jit=False)  # The compiler would do without the temporary.
def use(nbytes):
    return np.ones(nbytes, np.uint8)[-1] + 1


def test_a_warm_pool_serves_sorts_with_no_driver_allocation(backend):
    pool, a = ol.Pool(), np.random.default_rng(0).random(100_000)
    pooled = sort.options(pool=pool, signal=True)
    with ol.resident(inout=a):
        pooled(a).wait()
        warm, served = ol.stats(), pool.stats()
        for _ in range(100):
            pooled(a)
        ol.offload_wait()
        assert ol.stats().driver_allocations == warm.driver_allocations
    assert (np.diff(a) >= 0).all() and pool.stats() == served
    assert (served.peak_bytes_in_use >= a.nbytes) == (backend == "cuda")
    pool.trim()
    assert pool.stats().bytes_reserved == pool.stats().bytes_in_use == 0


@gpu
def test_a_sort_returns_before_it_ends_and_leaves_cupys_pool_alone(latch):
    import cupy

    before = cupy.get_default_memory_pool().total_bytes()
    pool, a = ol.Pool(), np.random.default_rng(0).random(100_000)
    with ol.resident(inout=a):
        sort.options(pool=pool, signal=True)(a).wait()
        gate = closed(latch)
        job = sort.options(pool=pool, signal=True)(a, gate)
        assert not job.done()
        gate.open()
    assert cupy.get_default_memory_pool().total_bytes() == before


@gpu
def test_two_threads_with_two_pools_do_not_mix():
    def work(nbytes):
        pool = ol.Pool()
        assert [use.options(pool=pool)(nbytes) for _ in range(50)] == [2] * 50
        return pool.stats().peak_bytes_in_use

    with ThreadPoolExecutor(2) as threads:
        small, large = threads.map(work, (MIB, 16 * MIB))
    assert MIB <= small < 4 * MIB and large >= 16 * MIB


@gpu
def test_a_pools_limit_counts_temporaries_and_thrusts_scratch():
    pool = ol.Pool(limit="4M")
    for nbytes in (2 * MIB, 3 * MIB):  # the first, cached, has to make way
        assert use.options(pool=pool)(nbytes) == 2
    with pytest.raises(ol.OutOfDeviceMemoryError, match=r"limit=4\.0 MiB"):
        use.options(pool=pool)(5 * MIB)
    with pytest.raises(ol.OutOfDeviceMemoryError):
        sort.options(pool=pool)(np.zeros(MIB))
    assert use.options(pool=pool)(MIB) == 2 and pool.stats().bytes_reserved <= 4 * MIB


@gpu
def test_the_memory_limit_counts_temporaries(monkeypatch):
    monkeypatch.setenv("OFFLOAD_MEMORY_LIMIT", "16M")
    assert use(12 * MIB) == 2 and ol.stats().peak_bytes_in_use >= 12 * MIB
    held = ol.allocate("held", 10 * MIB, np.uint8)  # takes the place of the cached temporary
    job = use.options(signal=True)(12 * MIB)
    with pytest.raises(ol.OutOfDeviceMemoryError, match="held"):
        job.wait()
    held.free()
    assert use(12 * MIB) == 2 and ol.stats().bytes_in_use == 0


@gpu
def test_a_pool_can_sit_on_an_outside_allocator():
    import cupy

    outside = cupy.cuda.MemoryPool()
    pool = ol.Pool(allocator=outside.malloc)
    assert use.options(pool=pool)(8 * MIB) == 2
    assert outside.used_bytes() >= 8 * MIB and ol.stats().bytes_reserved == 0
    pool.trim()
    assert outside.used_bytes() == 0


def test_a_pool_has_the_fields_of_stats_and_outlives_shutdown():
    gc.collect()  # An earlier test's pinned arrays would count.
    ol.trim()
    pool = ol.Pool(limit=MIB)
    assert dataclasses.asdict(pool.stats()) == dataclasses.asdict(ol.stats())
    for _ in range(2):
        assert use.options(pool=pool)(N) == 2
        ol.shutdown()
        pool.trim()
    assert pickle.loads(pickle.dumps(pool)).limit == MIB
    for keywords in ({"limit": -1}, {"limit": "lots"}, {"allocator": 3}):
        with pytest.raises(ol.ClauseError, match="Pool"):
            ol.Pool(**keywords)
