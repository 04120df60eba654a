"""Buffers, which need no host array."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal as same

from offload import (
    ALLOC,
    FREE,
    REUSE,
    Buffer,
    ClauseError,
    NotPresentError,
    Var,
    allocate,
    buffer,
    device_number,
    is_present,
    offload,
    offload_transfer,
    present,
    release,
    resident,
    shutdown,
    stats,
)


@offload(out="x")
def fill(x, value):
    x[...] = value


@offload(nocopy="x")
def total(x):
    return x.sum()


def test_allocate_copy_and_use_with_signals_past_16_million_elements():
    data = np.ones(17_000_000, np.float32)
    data[-1] = 7
    made = allocate("big", data.shape, data.dtype, signal="room")
    assert is_present("big")
    offload_transfer(in_=Var(data, into="big"), wait="room", signal="up")
    last = offload(nocopy="x", wait="up", signal=True)(lambda x: x[-2:])
    same(last("big").result(), [1, 7])
    assert made.signal.done()
    for target, error in [
        ("absent", NotPresentError),
        (made[:-1], ClauseError),
        (None, NotPresentError),
        (0, ClauseError),
    ]:
        with pytest.raises(error):
            offload_transfer(in_=Var(data, into=target), signal=True)


def test_a_signalled_allocation_returns_while_the_device_is_busy(latch):
    u = np.ones(15_000_000, np.float32)
    assert total(allocate(None, 0, np.float32)) == 0
    gate = latch()
    busy = offload(signal=True)(lambda: gate.hold())()
    room = offload_transfer(nocopy=Var(u, ALLOC), wait=busy, signal="room")
    up = offload_transfer(in_=Var(u, REUSE), wait="room", signal="up")
    assert is_present(u) and not room.done() and not up.done()
    gate.open()
    assert total.options(wait="up")(u) == 15_000_000


def test_what_a_buffer_has(moved):
    grid = allocate("grid", (3, 4), np.int32)
    assert (grid.name, grid.shape, grid.dtype, grid.nbytes) == ("grid", (3, 4), np.int32, 48)
    assert (grid.signal, len(grid), grid.ndim, grid.size) == (None, 3, 2, 12)
    assert "'grid'" in repr(grid) and "int32[3, 4]" in repr(grid)
    assert [(entry.name, entry.nbytes, entry.count) for entry in present()] == [("grid", 48, 1)]
    fill(grid, 1)
    fill(grid[1:, ::2], 2)
    fill(buffer("grid")[-1][3], 3)
    assert moved() == (0, 0)
    expected = np.array([[1, 1, 1, 1], [2, 1, 2, 1], [2, 1, 2, 3]])
    for index in (np.s_[:], np.s_[::-1, 1:], np.s_[..., 2], np.s_[2, 3], np.s_[5:]):
        same(grid[index].read(), expected[index])
        assert grid[index].shape == expected[index].shape
    same(np.asarray(grid), expected)
    with pytest.raises(TypeError, match="read"):
        pickle.dumps(grid)
    for index in (3, (0, 0, 0), [0, 1], 0.5):
        with pytest.raises(ClauseError):
            grid[index]


def test_a_string_means_a_buffer_only_where_a_clause_names_it():
    allocate("x", 6)
    fill("x", 2)
    assert total("x") == 12
    assert offload(in_="x[:n]")(lambda x, n: x.sum())("x", 2) == 4
    assert offload(lambda x: x)("x") == "x"
    with pytest.raises(NotPresentError, match=r"'y'.*'x'"):
        total("y")
    with pytest.raises(NotPresentError):
        buffer("y")


def test_one_directive_may_allocate_a_buffer_and_use_it():
    @offload(in_="a : into(b) ALLOC", out="b : into(c) FREE")
    def f(a, b, c):
        b += 1

    c = np.zeros(3)
    f(np.arange(3.0), "scratch", c)
    same(c, [1, 2, 3])
    with pytest.raises(ClauseError, match="two clauses"):
        offload_transfer(in_=[Var(c, ALLOC, into="x"), Var(c, ALLOC, into="x")])
    assert present() == []


def test_a_named_buffer_lives_until_it_is_freed():
    for free in [
        lambda: buffer("x").free(),
        lambda: release("x"),
        lambda: offload_transfer(nocopy=Var("x", FREE)),
        lambda: offload_transfer(out=Var(buffer("x"), into=np.empty(4), free_if=True)),
        lambda: offload(in_="x : free_if(1)")(lambda x: None)("x"),
    ]:
        allocate("x", 4)
        fill("x", 1)
        offload(inout="x")(lambda x: None)("x")
        offload(in_="a : into(x)")(lambda a: None)(np.ones(4))
        with resident(inout="x"):
            stale = buffer("x")
        assert total("x") == 4
        free()
        assert present() == [] and not is_present(stale)
        for use in (stale.read, stale.free, stale[1:].read):
            with pytest.raises(NotPresentError, match="freed"):
                use()
    assert stats().bytes_in_use == 0


def test_a_buffer_with_no_name_lives_until_it_is_garbage():
    whole = allocate(None, 8)
    fill(whole, 1)
    part = whole[2:4]
    del whole
    assert part.name is None and total(part) == 2
    del part
    assert present() == [] and stats().bytes_in_use == 0


def test_a_live_name_cannot_be_allocated_again():
    first = allocate("x", 4)
    fill(first, 3)
    for again in [
        lambda: allocate("x", 4),
        lambda: allocate("x", 5, exist_ok=True),
        lambda: allocate("x", 4, np.int64, exist_ok=True),
        lambda: offload_transfer(in_=Var(np.zeros(4), ALLOC, into="x")),
    ]:
        with pytest.raises(ClauseError, match=r"already exists.*test_buffers.py"):
            again()
    same(allocate("x", (4,), "f8", exist_ok=True).read(), 3)
    first.free()
    assert present() == []
    allocate("x", 2)
    with pytest.raises(NotPresentError):
        total(first)
    shutdown()
    for use in (first.read, first.free, lambda: buffer("x")):
        with pytest.raises(NotPresentError):
            use()


def test_bad_arguments_to_allocate():
    for arguments in [(3, 4), ("x", -1), ("x", 1.5), ("x", 4, object), ("x", 4, "nonsense")]:
        with pytest.raises(ClauseError):
            allocate(*arguments)
    with pytest.raises(TypeError, match="allocate"):
        Buffer()
    assert present() == []


@pytest.mark.emulated
def test_names_are_per_device_and_a_buffer_chooses_its_own(monkeypatch):
    monkeypatch.setenv("OFFLOAD_EMULATED_DEVICES", "2")
    first, second = allocate("x", 2), allocate("x", 3, target=1)
    assert (buffer("x").shape, buffer("x", target=1).shape) == ((2,), (3,))
    where = offload(lambda *buffers: device_number())
    assert (where(first), where(second), where([second[1:]])) == (0, 1, 1)
    with resident(target=1):
        assert (where(), where(first), buffer("x").shape) == (1, 0, (3,))
    for mixed in (lambda: where(first, second), lambda: where.options(target=0)(second)):
        with pytest.raises(ClauseError, match="device 1"):
            mixed()


@pytest.mark.gpu
def test_cupy_takes_a_buffer_after_its_pending_work():
    import cupy

    x = allocate("x", 1 << 24)
    for value, take in enumerate((cupy.asarray, cupy.from_dlpack)):
        offload_transfer(in_=Var(np.full(1 << 24, float(value)), into=x), signal=True)
        view = take(x[-4:])
        assert view.tolist() == [value] * 4
        view += 10
        same(x[-5:].read(), [value] + [value + 10] * 4)
