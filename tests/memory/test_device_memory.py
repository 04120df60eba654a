"""Slabs, reuse behind fences, and the limit."""

import gc
import weakref

import numpy as np
import pytest
from held import N, bump, closed, double, total
from support import PATIENCE

import offload as ol
from offload import ALLOC, FREE, Var, offload_transfer

MIB = 1 << 20
emulated = pytest.mark.emulated


@pytest.mark.parametrize(("nbytes", "taken"), [(4096, 4096), (4097, 4608)])
def test_small_buffers_are_carved_from_slabs(nbytes, taken):
    buffers = [ol.allocate(None, nbytes, np.uint8) for _ in range(14 * MIB // taken)]
    stats = ol.stats()
    assert stats.bytes_in_use == stats.peak_bytes_in_use == len(buffers) * nbytes
    assert stats.driver_allocations == 3
    assert stats.bytes_reserved == 14 * MIB


def test_freed_neighbours_merge():
    buffers = [ol.allocate(None, 4096, np.uint8) for _ in range(512)]
    for buffer in buffers[::2] + buffers[1::2]:
        buffer.free()
    ol.allocate("whole", 2 * MIB - 512, np.uint8)
    assert ol.stats().driver_allocations == 1


@emulated
def test_the_emulated_device_keeps_no_slab_that_has_been_outgrown():
    for size in (64, 128, 256):
        ol.allocate(None, size * MIB, np.uint8).free()
        assert ol.stats().bytes_reserved == size * MIB


def test_a_warm_loop_makes_no_driver_allocation():
    small, large = np.ones(N), np.ones(MIB)

    def loop():
        offload_transfer(in_=Var(large, ALLOC), signal=True)
        scratch = ol.allocate("scratch", (3, N))
        job = total.options(signal=True)(large)
        bump(small)
        scratch.free()
        offload_transfer(nocopy=Var(large, FREE))
        assert job.result() == MIB

    loop()
    warm = ol.stats()
    for _ in range(20):
        loop()
    after = ol.stats()
    assert after.driver_allocations == warm.driver_allocations
    assert after.bytes_reserved == warm.bytes_reserved and after.bytes_in_use == 0


def test_a_block_is_not_handed_out_while_another_stream_uses_it(latch):
    gate, first, second = closed(latch), np.ones(N), np.full(N, 100.0)
    offload_transfer(in_=Var(first, ALLOC))
    reader = total.options(stream=1)(first, gate)
    ol.release(first)
    offload_transfer(in_=Var(second, ALLOC), stream=2).wait()
    assert not reader.done()
    gate.open()
    assert reader.result() == N and total(second) == 100 * N


def test_the_limit_refuses_at_issue_and_says_what_holds_the_memory(monkeypatch):
    monkeypatch.setenv("OFFLOAD_MEMORY_LIMIT", "8M")
    ol.allocate("minor", MIB, np.uint8)
    major = ol.allocate("major", 5 * MIB, np.uint8)
    a = np.zeros(3 * MIB // 8)
    for signal in (None, "t"):
        with pytest.raises(MemoryError) as caught:
            bump.options(signal=signal)(a)
        assert isinstance(caught.value, ol.OutOfDeviceMemoryError)
    message = str(caught.value)
    for part in ("3.0 MiB", "in use: 6.0 MiB", "largest free block", "test_device_memory.py:"):
        assert part in message
    assert message.index("major") < message.index("minor")
    assert not a.any() and len(ol.present()) == 2
    major.free()
    bump(a)
    assert (a == 1).all()


def test_the_cache_never_stands_in_the_way_of_the_limit(monkeypatch):
    monkeypatch.setenv("OFFLOAD_MEMORY_LIMIT", "16M")
    for count in (64, 4, 1, 8, 2):
        buffers = [ol.allocate(None, 16 * MIB // count, np.uint8) for _ in range(count)]
        assert ol.stats().bytes_reserved <= 16 * MIB
        with pytest.raises(ol.OutOfDeviceMemoryError):
            ol.allocate(None, 1, np.uint8)
        del buffers
    assert ol.stats().bytes_in_use == 0 and ol.stats().peak_bytes_in_use == 16 * MIB


def test_at_the_limit_a_signalled_allocation_follows_pending_frees(monkeypatch, latch):
    monkeypatch.setenv("OFFLOAD_MEMORY_LIMIT", "8M")
    old, new = np.zeros(6 * MIB // 8), np.ones(6 * MIB // 8)
    gate = closed(latch)
    offload_transfer(in_=Var(old, ALLOC))
    bump.options(signal=True)(old[:N], gate)
    offload_transfer(out=Var(old[:N], FREE), signal=True)
    room = offload_transfer(in_=Var(new, ALLOC), signal=True)
    assert not room.done() and ol.is_present(new)
    gate.open()
    assert total(new[:N]) == N and old.sum() == N
    assert ol.stats().peak_bytes_in_use <= 8 * MIB


def test_signalled_calls_take_turns_under_the_limit(monkeypatch):
    monkeypatch.setenv("OFFLOAD_MEMORY_LIMIT", "5M")
    a, results = np.ones(MIB // 8), np.zeros((12, MIB // 8))
    for n, row in enumerate(results):
        double.options(stream=n % 3)(a, row)
    ol.offload_wait()
    assert (results == 2).all() and ol.stats().peak_bytes_in_use <= 5 * MIB


def test_the_drivers_refusal_comes_at_the_wait_and_the_runtime_works_on():
    size = 4 * ol.devices()[0].memory
    with pytest.raises(ol.OutOfDeviceMemoryError):
        ol.allocate("huge", size, np.uint8)
    assert not ol.present()
    late = ol.allocate("huge", size, np.uint8, signal=True)
    with pytest.raises(ol.OutOfDeviceMemoryError):
        late.signal.wait()
    late.free()
    assert total(np.ones(N)) == N and ol.stats().bytes_in_use == 0


def test_at_the_limit_garbage_in_cycles_is_collected_first(monkeypatch):
    monkeypatch.setenv("OFFLOAD_MEMORY_LIMIT", "1M")
    cycle = [ol.allocate(None, MIB, np.uint8)]
    cycle.append(cycle)
    gc.collect()  # now it is old, and no automatic collection will come to it soon
    del cycle
    assert ol.allocate(None, MIB, np.uint8).nbytes == MIB


@pytest.mark.parametrize("make", [np.empty, ol.pinned_empty])
def test_an_entry_dies_with_its_host_memory(make):
    addresses = []
    while len(addresses) - len(set(addresses)) < 5:  # until some addresses have come back
        assert len(addresses) < 5000
        a = make(N)
        addresses.append(a.ctypes.data)
        assert not ol.is_present(a)
        offload_transfer(in_=Var(a, ALLOC))
        del a
    assert ol.stats().bytes_in_use == 0


def test_work_in_flight_keeps_its_arrays_and_a_signal_does_not(latch):
    gate, a = closed(latch), np.ones(N)
    watch, job = weakref.ref(a), total.options(signal=True)(a, gate)
    del a
    assert watch() is not None
    gate.open()
    assert job.result() == N and watch() is None


def test_trim_releases_a_slab_even_while_a_signal_is_kept():
    slabs = []
    job = ol.offload(lambda a, note: note(a)).options(signal=True)(
        np.ones(N), lambda a: slabs.append(weakref.ref(a))
    )
    job.wait()
    ol.trim()
    assert ol.stats().bytes_reserved == 0 and slabs[0]() is None


@emulated
def test_stats_count_arrays_and_sum_the_devices(monkeypatch):
    monkeypatch.setenv("OFFLOAD_EMULATED_DEVICES", "2")
    assert ol.stats().bytes_reserved == 0
    a, b = np.ones(3), np.ones(100)
    offload_transfer(in_=Var(a, ALLOC), target=0)
    double.options(target=1)(b[::2], np.empty(50))
    counts = [
        (s.bytes_to_device, s.bytes_to_host, s.bytes_in_use, s.peak_bytes_in_use)
        for s in (ol.stats(0), ol.stats("mic:1"), ol.stats())
    ]
    assert counts == [(24, 0, 24, 24), (400, 400, 0, 800), (424, 400, 24, 824)]


@emulated
def test_fresh_memory_is_poisoned_even_when_it_is_reused():
    for dtype in (np.float16, np.float32, np.float64, np.complex128):
        bump(np.zeros(N))
        fresh = ol.allocate(None, N, dtype)
        assert np.isnan(fresh.read()).all()
        fresh.free()


@pytest.mark.parametrize("detach", [False, True])
def test_results_that_stay_on_the_device_count_against_the_limit(detach, monkeypatch):
    monkeypatch.setenv("OFFLOAD_MEMORY_LIMIT", "8M")
    head = ol.offload(in_="a", fetch=False, signal=True, detach=detach)(lambda a, n: a[:n])
    jobs = [head(np.full(2 * MIB, n, np.uint8), 100) for n in range(10)]
    assert [job.result(PATIENCE).read()[0] for job in jobs] == list(range(10))
    with pytest.raises(ol.OutOfDeviceMemoryError):
        head(np.zeros(5 * MIB, np.uint8), None).wait(PATIENCE)
    del jobs
    assert ol.stats().bytes_in_use == 0
