import numpy as np
import pytest

import offload as off
from offload import ALLOC, FREE, Var, offload, offload_transfer, resident

cupy = pytest.importorskip("cupy")
cupyx = pytest.importorskip("cupyx")
torch = pytest.importorskip("torch")
GIB = 1 << 30


def test_small_device_buffers(timed, baseline, report):
    count, held = 65_536, []
    ours = timed(lambda: held.extend(off.allocate(None, 512) for _ in range(count)), 1, warm_up=0)
    stats = off.stats()
    assert stats.bytes_in_use == count * 4096
    pool = cupy.cuda.MemoryPool()
    by_cupy = baseline(lambda: held.extend(pool.malloc(4096) for _ in range(count)), 1, 0)
    before = torch.cuda.memory_reserved() + torch.empty(0, device="cuda").numel()
    by_torch = baseline(
        lambda: held.extend(torch.empty(1024, device="cuda") for _ in range(count)), 1, 0
    )
    torch_reserved = torch.cuda.memory_reserved() - before
    report(
        f"{stats.bytes_reserved / stats.bytes_in_use:.3f}x reserved (bar 1.05x and a 32 MiB slab), "
        f"{stats.driver_allocations} driver allocations (bar 100), {ours:.2f} s (bar 1.5 s); "
        f"CuPy {pool.total_bytes() / stats.bytes_in_use:.3f}x, {by_cupy:.2f} s; "
        f"PyTorch {torch_reserved / stats.bytes_in_use:.3f}x, {by_torch:.2f} s"
    )


def test_many_pinned_arrays(timed, baseline, report):
    count, size, held = 10_000, 100_000, []

    def fill(make):
        return lambda: held.extend(make() for _ in range(count))

    ours = timed(fill(lambda: off.pinned_empty(size, "u1")), 1, warm_up=0)
    stats = off.stats()
    assert stats.pinned_bytes_reserved >= count * size
    by_cupy = baseline(fill(lambda: cupyx.empty_pinned(size, "u1")), 1, 0)
    by_torch = baseline(fill(lambda: torch.empty(size, dtype=torch.uint8, pin_memory=True)), 1, 0)
    report(
        f"{ours:.2f} s, CuPy {by_cupy:.2f} s, PyTorch {by_torch:.2f} s: {by_cupy / ours:.1f}x CuPy "
        f"(bar 2x), {stats.pinned_bytes_reserved / count / size:.3f}x their size (bar 1.1x), "
        f"{stats.pinned_driver_allocations} driver allocations (bar 100)"
    )


def test_signalled_sorts(timed, baseline, report):
    @offload(in_="a", out="b", pool=off.Pool(), signal=True)
    def sort(a, b):
        b[:] = np.sort(a)

    def thousand():
        for _ in range(1000):
            early.append(not sort(a, b).done())
        off.offload_wait()

    a = np.random.default_rng(0).random(4_000_000)
    b, early = np.empty_like(a), []
    x, t = cupy.asarray(a), torch.from_numpy(a).cuda()
    with resident(in_=a, out=b):
        sort(a, b).wait()
        before = off.stats().driver_allocations
        ours = timed(thousand, 1, warm_up=0)
        allocations = off.stats().driver_allocations - before
    assert np.array_equal(b, np.sort(a))
    by_cupy = baseline(lambda: [cupy.sort(x)[0] * 1 for _ in range(1000)][-1].item(), 1, 0)
    by_torch = baseline(lambda: [torch.sort(t).values[0] * 1 for _ in range(1000)][-1].item(), 1, 0)
    report(
        f"{allocations} driver allocations (bar 0), {sum(early)} of 1000 returned before their "
        f"sort ended, {ours:.2f} s; CuPy {by_cupy:.2f} s, PyTorch {by_torch:.2f} s"
    )


@pytest.mark.parametrize("direction", ["in_", "out"])
def test_pinned_copy(direction, timed, baseline, report):
    a, raw, x = off.pinned_empty(GIB, "u1"), cupyx.empty_pinned(GIB, "u1"), cupy.ones(GIB, "u1")
    a[:] = raw[:] = 7
    ends = (x.data.ptr, raw.ctypes.data)[:: 1 if direction == "in_" else -1]
    with resident(inout=a):
        ours = timed(lambda: offload_transfer(**{direction: a}))
    assert a.min() == a.max() == 7
    theirs = baseline(lambda: cupy.cuda.runtime.memcpy(*ends, GIB, 4), rounds=7)
    tensors = (torch.from_dlpack(x), torch.from_numpy(raw))[:: 1 if direction == "in_" else -1]
    by_torch = baseline(lambda: tensors[0].copy_(tensors[1]))
    report(
        f"{GIB / ours / 1e9:.1f} GB/s, raw {GIB / theirs / 1e9:.1f}, PyTorch "
        f"{GIB / by_torch / 1e9:.1f}: {theirs / ours:.1%} (bar 97%)"
    )


def test_a_full_table(timed, baseline, report):
    def directives():
        offload_transfer(in_=Var(extra, ALLOC))
        offload_transfer(in_=rows[5])
        offload_transfer(out=Var(extra, FREE))

    rows = list(np.ones((100_001, 16)))
    extra = rows.pop(50_000)
    offload_transfer(nocopy=rows[:10], alloc_if=True)
    few = baseline(directives, rounds=500, warm_up=50)
    for start in range(10, len(rows), 1000):
        offload_transfer(nocopy=rows[start : start + 1000], alloc_if=True)
    many = timed(directives, rounds=500, warm_up=50)
    assert len(off.present()) == 100_000
    report(
        f"allocate, copy and free: {many * 1e6:.0f} us with 100,000 entries, {few * 1e6:.0f} us "
        f"with 10: {many / few:.2f}x (bar 1.5x)"
    )
