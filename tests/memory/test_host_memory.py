"""Pinned and managed arrays, staging, and `host_access`."""

import mmap
import threading
from pathlib import Path

import numpy as np
import pytest
from held import N, bump, closed, double, total

import offload as ol
from offload import ALLOC, FREE, Var, host_access, offload_transfer
from offload.layout import layout_of
from offload.runtime import state

MIB = 1 << 20
emulated = pytest.mark.emulated


def kind_of(array):
    return state.current().pools.find(layout_of(array))[0]


def opens_later(gate):
    """Opens the gate from another thread. The event is set just before."""
    opened = threading.Event()
    threading.Timer(0.05, lambda: (opened.set(), gate.open())).start()
    return opened


def test_ten_thousand_pinned_arrays_cost_few_driver_allocations():
    before = ol.stats().pinned_bytes_reserved
    arrays = [ol.pinned_empty(1250) for _ in range(10_000)]
    for n, array in enumerate(arrays):
        array[[0, -1]] = n
    assert all(array[0] == array[-1] == n for n, array in enumerate(arrays))
    stats = ol.stats()
    assert stats.pinned_driver_allocations < 12
    assert 0 < stats.pinned_bytes_reserved - before <= 1.03 * 10_000 * 10_000 + 32 * MIB
    del arrays, array
    again = [ol.pinned_empty(1250) for _ in range(10_000)]
    assert ol.stats() == stats and kind_of(again[-1]) == "pinned"


def test_a_large_pinned_block_rounds_to_pages():
    before = ol.stats().pinned_bytes_reserved
    array = ol.pinned_empty(33 * MIB + 1, np.uint8)
    assert ol.stats().pinned_bytes_reserved - before == array.size - 1 + mmap.PAGESIZE


def test_pinned_arrays_and_their_views_are_recognised_and_copied():
    a = ol.pinned_empty((40, 50), np.float32)
    assert type(a) is np.ndarray and (a.shape, a.dtype) == ((40, 50), np.float32)
    expected = np.arange(2000, dtype=np.float32).reshape(40, 50)
    a[:] = expected
    for index in (np.s_[:], np.s_[3:9], np.s_[::-2, 5:20]):
        assert kind_of(a[index]) == "pinned"
        bump(a[index])
        bump.options(signal=True)(a[index].T).wait()
        expected[index] += 2
    assert (a == expected).all() and kind_of(expected) == "pageable"


@pytest.mark.parametrize("make", [ol.pinned_empty, ol.managed_empty])
def test_a_view_keeps_its_block(make):
    view = make(N)[5:]
    view[:] = 1
    make(N)[:] = 2
    assert (view == 1).all()
    assert make((), np.int8).shape == () and make((0, 3)).shape == (0, 3)
    for shape, dtype in ((-1, float), (2.5, float), (3, object)):
        with pytest.raises(ol.ClauseError):
            make(shape, dtype)


def test_past_the_cap_pinned_arrays_are_ordinary_with_one_warning(monkeypatch):
    monkeypatch.setenv("OFFLOAD_PINNED_LIMIT", "64M")
    with pytest.warns(RuntimeWarning, match="OFFLOAD_PINNED_LIMIT") as caught:
        arrays = [ol.pinned_empty(24 * MIB, np.uint8) for _ in range(4)]
    assert len(caught) == 1 and caught[0].filename == __file__
    assert [kind_of(array) for array in arrays] == ["pinned"] * 2 + ["pageable"] * 2
    assert ol.stats().pinned_bytes_reserved <= 64 * MIB


def test_pinned_and_managed_arrays_outlive_shutdown():
    arrays = [ol.pinned_empty(N), ol.managed_empty(N)]
    for array in arrays:
        array[:] = 1
    ol.shutdown()
    for array in arrays:
        bump(array)
    assert [(kind_of(a), a.sum()) for a in arrays] == [("pinned", 2 * N), ("managed", 2 * N)]


@pytest.mark.gpu
def test_staging_memory_is_fixed_and_small():
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    a = np.ones(512 * MIB, np.uint8)
    offload_transfer(inout=Var(a[: 128 * MIB], ALLOC, FREE))
    before = resident_bytes()
    offload_transfer(in_=Var(a, ALLOC))
    offload_transfer(out=a, signal=True).wait()
    assert resident_bytes() - before < 64 * MIB and a.all()


def test_both_directions_are_asynchronous_for_ordinary_arrays(latch):
    a, b = np.zeros(4 * MIB), np.ones(4 * MIB)
    offload_transfer(in_=Var(a, ALLOC), nocopy=Var(b, ALLOC))
    gate = closed(latch)
    bump.options(signal="kernel")(a[:N], gate)
    down = offload_transfer(out=a, signal=True)
    up = offload_transfer(in_=b, wait="kernel", signal=True)
    assert not down.done() and not up.done() and not a.any()
    gate.open()
    ol.offload_wait(down, up)
    assert a.sum() == N and total(b) == b.size


def test_a_download_into_a_2d_slice_leaves_its_neighbours():
    grid = np.zeros((30, 30))
    offload_transfer(in_=Var(grid, ALLOC))
    bump(grid)
    offload_transfer(out=grid[5:10, 7:20])
    double.options(signal=True)(np.ones((5, 3)), (other := np.zeros((9, 9)))[2:7, 4:7]).wait()
    assert grid.sum() == grid[5:10, 7:20].sum() == 65
    assert other.sum() == other[2:7, 4:7].sum() == 30


@pytest.mark.parametrize("attach", ["global", "host"])
def test_managed_memory_is_used_in_place(attach):
    a, b = ol.managed_empty(N, attach=attach), ol.managed_empty(N, attach=attach)
    a[:] = 2
    double(a, b)
    bump.options(signal=True)(b[10:]).wait()
    stats = ol.stats()
    assert b.sum() == 5 * N - 10 and not ol.present()
    assert (stats.bytes_to_device, stats.bytes_to_host, stats.peak_bytes_in_use) == (0, 0, 0)


@emulated
def test_a_clause_prefetches_just_its_range(monkeypatch):
    from offload.backends.emulated.backend import EmulatedBackend

    a, seen = ol.managed_empty(N), []
    queue = type(EmulatedBackend.synchronous_queue(None))
    monkeypatch.setattr(queue, "upload", lambda self, after, supply: seen.extend(supply()) or ())
    offload_transfer(in_=a[100:200])
    [(host, device, kind)] = seen
    assert kind == "managed" and host.lo == device.lo == a[100:].ctypes.data
    assert device.nbytes == 800


@emulated
def test_bad_managed_requests_are_refused():
    with pytest.raises(ol.OutOfDeviceMemoryError, match="split="):
        ol.managed_empty(2 * ol.devices()[0].memory, np.uint8)
    with pytest.raises(ol.ClauseError, match="attach"):
        ol.managed_empty(3, attach="single")


def test_the_host_fills_one_slice_while_a_kernel_reads_another(latch):
    if not ol.devices()[0].concurrent_managed_access:
        pytest.skip("needs concurrent managed access")
    slices = ol.managed_empty((2, 1 << 18))
    slices[:] = 1
    total(slices[0])
    gate = closed(latch)
    job = total.options(signal=True)(slices[0], gate)
    with host_access(slices[1], "w"):
        slices[1] = 5
    assert not job.done()
    opened = opens_later(gate)
    with host_access(slices[0], "w"):
        assert opened.is_set()
        slices[0] = 9
    assert job.result() == 1 << 18


@emulated
@pytest.mark.parametrize("attach", ["global", "host"])
def test_without_concurrent_access_the_host_waits_for_the_whole_array(attach, monkeypatch, latch):
    monkeypatch.setenv("OFFLOAD_EMULATED_CONCURRENT_MANAGED", "0")
    gate, slices = latch(), ol.managed_empty((2, N), attach=attach)
    slices[:] = 1
    job = total.options(signal=True)(slices[0], gate)
    opened = opens_later(gate)
    with host_access(slices[1], "w"):
        assert opened.is_set()
    assert job.result() == N


@emulated
def test_without_concurrent_access_any_kernel_owns_the_global_arrays(monkeypatch, latch):
    monkeypatch.setenv("OFFLOAD_EMULATED_CONCURRENT_MANAGED", "0")
    gate, shared, own = latch(), ol.managed_empty(N), ol.managed_empty(N, attach="host")
    job = bump.options(signal=True)(np.zeros(N), gate)
    with host_access(own), host_access(np.zeros(3)):
        assert not job.done()
    opened = opens_later(gate)
    with host_access(shared, "r"):
        assert opened.is_set()


def test_host_access_waits_for_just_what_makes_it_unsafe(latch):
    gate, a, b = closed(latch), np.ones(N), np.zeros(N)
    job = double.options(signal=True)(a, b, gate)
    with host_access(a) as given:  # it has been uploaded by now, and nothing comes back into it
        assert given is a
        a[:] = 50
    assert not job.done()
    opens_later(gate)
    with host_access(b[:10], "r"):
        assert (b[:10] == 2).all()


@pytest.mark.parametrize(
    ("mode", "seen", "on_device"), [("r", 2, 2), ("w", 1, 7), ("rw", 2, 7)], ids=str
)
def test_host_access_keeps_a_present_view_in_step(mode, seen, on_device):
    a = np.ones(10)
    offload_transfer(in_=Var(a, ALLOC))
    bump.options(signal=True)(a)
    with host_access(a[2:8:2], mode):
        assert list(a) == [1, 1, seen, 1, seen, 1, seen, 1, 1, 1]
        a[:] = 7
    assert list(ol.device_view(a).read()[1:4]) == [2, on_device, 2]


@emulated
def test_host_access_uploads_to_wherever_the_array_is_at_its_end(monkeypatch):
    monkeypatch.setenv("OFFLOAD_EMULATED_DEVICES", "3")
    a = np.ones(N)
    for target in range(3):
        offload_transfer(in_=Var(a, ALLOC), target=target)
    with host_access(a):
        a[:] = 3
        ol.release(a, target=1)
    assert [ol.device_view(a, target).read().sum() for target in (0, 2)] == [3 * N] * 2
    for wrong in ((a, "x"), (ol.allocate(None, 3), "r")):
        with pytest.raises(ol.ClauseError), host_access(*wrong):
            pass
