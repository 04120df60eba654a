"""The table of present data: counts, overlaps, aliases, and the end of an entry."""

import gc
import itertools
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal as same

from offload import (
    ALLOC,
    FREE,
    REUSE,
    Buffer,
    NotPresentError,
    OverlapError,
    Var,
    device_view,
    is_present,
    offload,
    offload_transfer,
    present,
    release,
    stats,
)


@offload(nocopy="a")
def read(a):
    return a.copy()


def keep(*arrays):
    offload_transfer(in_=Var(list(arrays), ALLOC))


def entries():
    return sorted((entry.nbytes, entry.count) for entry in present())


def test_views_and_aliases_find_the_same_memory():
    a = np.arange(24.0)
    keep(a)
    original = a.copy()
    a[:] = -1
    for view in [
        lambda x: x[5:9],
        lambda x: x[::-3],
        lambda x: x.reshape(4, 6).T[1:, ::2],
        lambda x: x.view(np.int32)[3:],
        lambda x: x.view(np.complex128).imag,
        lambda x: np.frombuffer(memoryview(x), offset=16),
        lambda x: np.broadcast_to(x[:3], (2, 3)),
        lambda x: x[7, ...],
    ]:
        same(read(view(a)), view(original))
        same(device_view(view(a)).read(), view(original))
    assert not is_present(a.copy())


def test_counts_rise_inside_an_entry_and_it_goes_at_zero():
    a = np.arange(10.0)
    keep(a)
    offload_transfer(nocopy=[Var(a, ALLOC), Var(a[2:4], ALLOC)])
    assert entries() == [(80, 3)]
    same(read(a), a)
    for left in ([(80, 2)], [(80, 1)], []):
        offload_transfer(nocopy=Var(a[8:], FREE))
        assert entries() == left
    assert stats().bytes_in_use == 0
    with pytest.raises(NotPresentError):
        offload_transfer(nocopy=Var(a, FREE))


def test_every_position_against_an_entry():
    a = np.zeros(8)
    keep(a[3:6])
    for lo, hi in itertools.combinations(range(9), 2):
        inside, outside = lo >= 3 and hi <= 6, hi <= 3 or lo >= 6
        assert is_present(a[lo:hi]) == inside
        for flags, absent in [((ALLOC, FREE), None), ((REUSE,), NotPresentError)]:
            error = None if inside else absent if outside else OverlapError
            if error is None:
                offload_transfer(in_=Var(a[lo:hi], *flags))
                continue
            with pytest.raises(error):
                offload_transfer(in_=Var(a[lo:hi], *flags))
    keep(a[6:])
    assert entries() == [(16, 1), (24, 1)]  # neighbours never merge
    with pytest.raises(OverlapError):
        read(a[3:])


def test_a_section_is_allocated_from_the_first_element():
    a = np.zeros(20)
    offload(in_="a[5:10] : ALLOC")(lambda a: None)(a)
    assert entries() == [(80, 1)]
    with pytest.raises(OverlapError):
        offload(in_="a[10:20] : ALLOC")(lambda a: None)(a)


def test_in_and_out_copy_whatever_the_count(moved):
    a = np.zeros(4)
    keep(a, a)
    a[:] = 5
    moved()
    assert offload(in_="a")(lambda a: float(a.sum()))(a) == 20
    a[:] = 0
    offload(out="a")(lambda a: None)(a)
    same(a, 5)
    assert (moved(), entries()) == ((32, 32), [(32, 2)])


def test_an_empty_array_is_always_fine():
    a = np.zeros((4, 3))
    keep(a[1:3])
    for empty in (np.zeros(0), np.zeros((0, 3)), a[2:2], a[:, :0], np.broadcast_to(1.0, (0, 2))):
        for direction in ("in_", "out", "inout", "nocopy"):
            for flags in ("ALLOC", "REUSE", "FREE", "length(0) REUSE"):
                f = offload(**{direction: f"a : {flags}"})(lambda a: a + 1)
                assert f(empty).shape == empty.shape
            offload_transfer(**{direction: empty})
        assert is_present(empty)
        assert device_view(empty).read().shape == empty.shape
        release(empty)
    assert entries() == [(48, 1)]


def test_equal_and_nested_operands_alias_in_any_order():
    def f(x, y):
        x += 1
        y *= 10

    for outer, inner in [
        (np.s_[:], np.s_[:]),
        (np.s_[:], np.s_[::-1]),
        (np.s_[:], np.s_[1:3, 2:]),
        (np.s_[1:], np.s_[2, ::2]),
        (np.s_[:, ::2], np.s_[:, ::2]),
        (np.s_[:, ::2], np.s_[1:, ::4]),
        (np.s_[:, 1:4], np.s_[:, 2]),
    ]:
        for first, second in ((outer, inner), (inner, outer)):
            a, expected = np.arange(24.0).reshape(4, 6), np.arange(24.0).reshape(4, 6)
            f(expected[first], expected[second])
            offload(f)(a[first], a[second])
            same(a, expected)
    a = np.zeros(24)
    offload(f)(a.reshape(2, 4, 3)[:, ::3], a[10:14])  # two of the first one's rows touch
    same(a[8:16], [0, 1, 10, 10, 10, 10, 1, 0])
    a = np.arange(6.0)
    offload(in_="x", out="y")(f)(a, a[2:4])
    same(a, [0, 1, 30, 40, 4, 5])
    offload(in_="x, y : ALLOC")(f)(a[2:4], a)
    assert entries() == [(48, 2)]


def test_operands_that_share_only_some_elements():
    def f(x, y):
        return x + y

    a = np.arange(24.0).reshape(4, 6)
    pairs = [(a[:3], a[1:]), (a[0, :4], a[:, 1]), (a.ravel()[:16:2], a.ravel()[::3])]
    for x, y in pairs:
        same(offload(in_="x, y")(f)(x, y), x + y)
        for keywords in [
            {},
            {"in_": "x", "out": "y"},
            {"inout": "x", "in_": "y"},
            {"in_": ["x : ALLOC", "y"]},
        ]:
            with pytest.raises(OverlapError):
                offload(**keywords)(f)(x, y)
    keep(a)
    for x, y in pairs:
        same(offload(inout="x, y")(f)(x, y), x + y)


def test_interleaved_views_never_conflict():
    def f(x, y):
        x += 1
        y += x

    for keywords in ({}, {"inout": "x, y : ALLOC"}, {"inout": ["x : ALLOC", "y"]}):
        for split in [
            lambda a: (a[::2], a[1::2]),
            lambda a: (a[:, :3], a[:, 3:]),
            lambda a: (a.view(complex).real, a.view(complex).imag),
        ]:
            a, expected = np.arange(24.0).reshape(4, 6), np.arange(24.0).reshape(4, 6)
            f(*split(expected))
            offload(**keywords)(f)(*split(a))
            same(a, expected)


def test_a_strided_operand_costs_its_elements_unless_it_is_kept(monkeypatch):
    monkeypatch.setenv("OFFLOAD_MEMORY_LIMIT", "4M")
    grid = np.ones((1024, 2048))
    assert offload(lambda x, y: (x + y).sum())(grid[:, 0], grid[:, 5]) == 2048
    assert offload(in_="x[:, 3:4]")(lambda x: x[:, 3].sum())(grid) == 1024
    back = np.zeros(1024)
    offload(in_="x : into(y)", out="y : into(z)")(lambda x, y, z: None)(back + 2, grid[:, 0], back)
    same(back, 2)
    keep(grid[:8, 0])
    assert entries() == [(7 * 2048 * 8 + 8, 1)]
    assert is_present(grid[3])


def test_a_temporary_entry_is_never_present_to_another_call(latch):
    gate, a = latch(), np.ones(4)
    kept = np.ones(4)
    keep(kept)
    job = offload(in_=["a", "b : FREE"], signal=True)(lambda a, b: gate.hold())(a, kept)
    assert present() == [] and not is_present(a) and not is_present(kept)
    with pytest.raises(NotPresentError):
        read.options(signal=True)(a)
    gate.open()
    job.wait()


def test_a_dead_arrays_entry_never_matches_a_new_one():
    addresses = set()
    for value in range(20):
        a = np.full(64, float(value))
        addresses.add(a.ctypes.data)
        assert not is_present(a)
        assert offload(lambda a: a[0])(a) == value
        keep(a[:])
        assert entries() == [(512, 1)]
        del a
    assert len(addresses) < 20  # the allocator did use an address again
    assert present() == [] and stats().bytes_in_use == 0


def test_a_view_or_work_in_flight_keeps_the_entry(latch):
    a = np.arange(8.0)
    keep(a)
    view, alive = a[2:4], weakref.ref(a)
    del a
    same(read(view), [2, 3])
    gate = latch()
    job = offload(signal=True)(lambda a: gate.hold())(view)
    del view
    gc.collect()
    assert alive() is not None and len(present()) == 1
    gate.open()
    job.wait()
    assert alive() is None and present() == []


def test_memory_with_another_owner_is_kept_alive_until_freed():
    class Bytes(bytearray):
        pass

    owner = Bytes(np.arange(4.0).tobytes())
    alive = weakref.ref(owner)
    keep(np.frombuffer(owner))
    del owner
    gc.collect()
    same(read(np.frombuffer(alive())), [0, 1, 2, 3])
    release(np.frombuffer(alive()))
    assert alive() is None


def test_a_finished_call_holds_no_array():
    class Holder:
        @offload
        def step(self, extra):
            self.v = self.u + extra[0] + self.helper()
            return self.u

        def helper(self):
            return np.float64(1)

    def closing_over(w):
        return offload(lambda a: np.add(a, w))

    gc.disable()
    try:
        holder, arrays = Holder(), [np.zeros(3) for _ in range(3)]
        holder.u = arrays[0]
        holder.step(arrays[1:])
        holder.step.options(signal=True)(arrays[1:]).wait()
        closing_over(arrays[1])(arrays[2])
        alive = [weakref.ref(array) for array in arrays]
        del holder, arrays
        assert [ref() is None for ref in alive] == [True] * 3
    finally:
        gc.enable()


def test_present_release_and_device_view():
    a = np.arange(6.0).reshape(2, 3)
    offload(in_="grid : ALLOC")(lambda grid: None)(a)
    keep(a)
    [entry] = present()
    assert (entry.name, entry.nbytes, entry.count) == ("grid", 48, 2)
    assert "test_table.py:" in entry.site
    view = device_view(a[1])
    assert isinstance(view, Buffer) and (view.shape, view.nbytes) == ((3,), 24)
    offload(lambda row: row.fill(9))(view)
    same(read(a), [[0, 1, 2], [9, 9, 9]])
    release(a[0])
    same(a[1], [3, 4, 5])
    assert present() == [] and not is_present(a)
    keep(a[0, :2], a[1, 1:])
    with pytest.raises(OverlapError):
        release(a[0, 1:])
    release(a)
    for stale in (view.read, lambda: device_view(a), lambda: release(a)):
        with pytest.raises(NotPresentError):
            stale()


@pytest.mark.emulated
def test_each_device_has_its_own_table(monkeypatch):
    monkeypatch.setenv("OFFLOAD_EMULATED_DEVICES", "2")
    a = np.zeros(4)
    offload_transfer(in_=Var(a, ALLOC), target=1)
    assert not is_present(a) and is_present(a, target="mic:1") and is_present(a, target=3)
    with pytest.raises(NotPresentError):
        read(a)
    a[:] = 1
    keep(a[:2])
    assert [len(present(target=n)) for n in (0, 1, None)] == [1, 1, 2]
    same(device_view(a, target=1).read(), 0)
    same(read(device_view(a, target=1)), 0)
    release(a, target=1)
    assert entries() == [(16, 1)]
