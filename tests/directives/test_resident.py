"""Data regions."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal as same

from offload import (
    ALLOC,
    REUSE,
    ClauseError,
    Var,
    device_number,
    device_view,
    is_present,
    offload,
    offload_transfer,
    present,
    release,
    resident,
)


@offload(inout="a")
def bump(a):
    a += 1


def test_a_time_loop_moves_nothing(moved):
    @offload(in_="k", inout="u", out="v, scratch")
    def step(k, u, v, scratch):
        scratch[:] = u + k
        u[:] = v[:] = scratch

    k, u, v, scratch = np.ones(4), np.zeros(4), np.zeros(4), np.zeros(4)
    with resident(in_=k, inout=u, out=v, nocopy=scratch):
        assert moved() == (64, 0)
        for _ in range(3):
            step(k, u, v, scratch)
            bump(u[:2])
        assert moved() == (0, 0)
        same(u, 0)
    assert (moved(), present()) == ((0, 64), [])
    same([u, v, scratch], [[6, 6, 3, 3], [5, 5, 3, 3], [0] * 4])
    step(k, u, v, scratch)
    assert moved() == (64, 96)


def test_a_flag_or_a_transfer_still_copies(moved):
    a, other = np.zeros(4), np.zeros(2)
    offload_transfer(in_=Var(other, ALLOC))
    with resident(inout=a):
        moved()
        bump(other)  # present, but not the region's
        assert moved() == (16, 16)
        bump(a)
        offload_transfer(out=a)
        same(a, 1)
        a[:] = 10
        assert offload(in_=Var("a", REUSE))(lambda a: float(a[0]))(a) == 10
        a[:] = 20
        assert offload(in_="a", free_if=True)(lambda a: float(a[0]))(a) == 20
        a[:] = 30
        offload_transfer(in_=a[:1])
    same(a, [30, 20, 20, 20])


def test_results_come_out_on_a_clean_exit_or_ctrl_c():
    for error, expected in [(KeyboardInterrupt, 1), (ZeroDivisionError, 0), (SystemExit, 0)]:
        a = np.zeros(4)
        with pytest.raises(error), resident(inout=a):
            bump(a)
            raise error
        same(a, expected)
        assert present() == []
    with resident(inout=a):
        for _ in range(5):
            bump.options(signal=True)(a)
    same(a, 5)


def test_regions_nest_and_respect_other_counts():
    a = np.zeros(6)
    with resident(inout=a):
        bump(a)
        with resident(inout=a[:3]), resident(in_=a):
            bump(a)
        bump(a)
        assert [entry.count for entry in present()] == [1]
        offload_transfer(nocopy=Var(a, ALLOC))
    same(a, 3)
    assert is_present(a)
    a[:] = 7
    with resident(in_=a):
        same(device_view(a).read(), 7)
    with resident(in_=a):
        release(a)
    assert present() == []


def test_a_region_holds_only_its_own_elements(moved):
    a = np.arange(9.0)
    with resident(inout=a[::2]):
        moved()
        bump(a[2::4])
        assert moved() == (0, 0)
        bump(a[1:8:2])
        assert moved() == (32, 32)
    same(a, [0, 2, 3, 4, 4, 6, 7, 8, 8])


def test_a_region_with_into_and_length():
    source, device, result = np.arange(4.0), np.zeros(4), np.zeros(4)
    with resident(in_=Var(source, into=device), out=Var(device, length=3, into=result)):
        bump(device)
    same([device, result], [[0] * 4, [1, 2, 3, 0]])
    assert present() == []


def test_the_host_may_not_run_on_held_data():
    a, other = np.zeros(4), np.zeros(4)
    with resident(inout=a):
        for operand in (a, a[1:], [a]):
            with pytest.raises(ClauseError, match="resident"):
                bump.options(if_=False)(operand)
        bump.options(if_=False)(other)
    bump.options(if_=False)(a)
    same([a, other], 1)


@pytest.mark.emulated
def test_the_innermost_region_gives_the_default_target(monkeypatch):
    monkeypatch.setenv("OFFLOAD_EMULATED_DEVICES", "3")
    where, a = offload(lambda: device_number()), np.zeros(2)
    with resident(inout=a, target=1):
        with resident(target="mic:2"):
            assert (where(), where.options(target=0)(), is_present(a)) == (2, 0, False)
        assert (where(), is_present(a)) == (1, True)
    assert where() == 0
