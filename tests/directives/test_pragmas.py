"""Intel's directives, run as they were written."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal as same

from offload import (
    ALLOC,
    ClauseError,
    NotPresentError,
    SignalError,
    Status,
    Var,
    allocate,
    device_number,
    device_view,
    offload_transfer,
    offload_wait,
    pragma,
    present,
    signaled,
)


def negate(a, n=0):
    a[...] = -1
    return a.shape


def test_a_c_directive_with_parameters_and_names(moved):
    @pragma(
        """#pragma offload target(mic:0) in(a, b : length(n * K)) \\
               out(c : length(n * K) align(64)) if(n > 0 && !skip)""",
        K=2,
        n=99,
        skip=0,
    )
    def add(a, b, c, n):
        c[:] = a + b
        return device_number()

    a, c = np.arange(6.0), np.zeros(6)
    assert add(a, np.ones(6), c, 2) == 0
    same(c, [1, 2, 3, 4, 0, 0])
    assert moved() == (64, 32)
    assert add(a, a, c, 0) == -1


def test_sections_mean_what_they_meant_to_intel():
    for text, index in [
        ("#pragma offload target(mic) out(a[2:3])", np.s_[2:5]),
        ("#pragma offload target(mic) out(a[n:3:2])", np.s_[3:8:2]),
        ("#pragma offload target(mic) out(a[:])", np.s_[:]),
        ("#pragma offload target(mic) out(a)", np.s_[:]),
        ("#pragma offload target(mic) out(a[n])", np.s_[3:4]),
        ("#pragma offload target(mic) out(a : length(-(-7 / 2)))", np.s_[:3]),
        ("#pragma offload target(mic) out(a : length(n > 2 ? 4 : 1))", np.s_[:4]),
        ("!DIR$ OFFLOAD TARGET(MIC) OUT(A(2:N))", np.s_[1:3]),
        ("!dec$ offload begin target(mic:0) &\n out(a(n:10:3))", np.s_[2:10:3]),
        ("!DIR$ OFFLOAD TARGET(MIC) IF(N .GT. 1 .AND. .TRUE.) OUT(A : LENGTH(N))", np.s_[:3]),
    ]:
        a, expected = np.zeros(10), np.zeros(10)
        expected[index] = -1
        pragma(text)(negate)(a, 3)
        same(a, expected, text)
    for text, order, index in [
        ("#pragma offload target(mic) out(a[1:2][2:1])", "C", np.s_[1:3, 2:3]),
        ("!DIR$ OFFLOAD TARGET(MIC) OUT(A(2:3, N))", "F", np.s_[1:3, 2]),
    ]:
        a, expected = np.zeros((4, 5), order=order), np.zeros((4, 5))
        expected[index] = -1
        pragma(text)(negate)(a, 3)
        same(a, expected, text)


def test_what_a_pragma_refuses():
    a = np.zeros(10)
    for clause in ["in(a[8:3])", "in(a[n - 1:2])", "in(a[10])", "in(a:length(11))", "out(n)"]:
        with pytest.raises(ClauseError):
            pragma(f"#pragma offload target(mic) {clause}")(negate)(a)
    for clause in ["IN(A(0:2))", "IN(A(2:11))"]:
        with pytest.raises(ClauseError):
            pragma(f"!DIR$ OFFLOAD TARGET(MIC) {clause}")(negate)(a)
    for clause in ["in(z)", "in(a:length(z))", "in(a:targetptr)", "if(z)", "in(a", "signal(z)"]:
        with pytest.raises(ClauseError):
            pragma(f"#pragma offload target(mic) {clause}")(negate)
        with pytest.raises(ClauseError):
            pragma(f"#pragma offload_transfer target(mic) {clause}", a=a)
    with pytest.raises(ClauseError, match="list"):
        pragma("#pragma offload_transfer target(mic) in(a)", a=[1.0, 2.0])
    same(a, 0)


def test_a_transfer_has_intels_defaults(moved):
    a = np.arange(4.0)
    assert pragma("#pragma offload_transfer target(mic) in(a, n)", a=a, n=3) is None
    assert (present(), moved()) == ([], (32, 0))
    with pytest.raises(NotPresentError):
        pragma("#pragma offload_transfer target(mic) nocopy(a)", a=a)
    pragma("#pragma offload_transfer target(mic) in(a : free_if(0))", a=a)
    pragma("#pragma offload_transfer target(mic) if(0) nocopy(a : free_if(1))", a=a)
    pragma("!DIR$ OFFLOAD_TRANSFER TARGET(MIC) IN(A(1:2) : INTO(A(3:4)) REUSE)", a=a)
    pragma("#pragma offload_transfer target(mic) out(a : alloc_if(0))", a=a)
    same(a, [0, 1, 0, 1])
    assert present() == []
    named = allocate("named", 4)
    pragma("#pragma offload_transfer target(mic) in(a : into(b))", a=a, b="named")
    same(named.read(), a)


def test_an_unnamed_array_is_always_inout(moved):
    a = np.zeros(4)
    offload_transfer(in_=Var(a, ALLOC))
    moved()
    pragma("#pragma offload target(mic)")(negate)(a)
    same(a, -1)
    assert moved() == (32, 32)
    assert [entry.count for entry in present()] == [1]


def test_the_body_gets_all_that_is_present():
    a = np.zeros(10)
    assert pragma("#pragma offload target(mic) in(a[2:2])")(negate)(a) == (4,)
    offload_transfer(in_=Var(a, ALLOC, length=8))
    for clause in ("in(a[2:2] : REUSE)", "in(a : length(0) REUSE)", "nocopy(a : length(1))"):
        assert pragma(f"#pragma offload target(mic) {clause}")(negate)(a) == (8,)


def test_a_clause_may_name_a_global_array():
    table = np.zeros(3)

    @pragma("#pragma offload target(mic) inout(table)", table=table)
    def f():
        table[1] = 5

    f()
    same(table, [0, 5, 0])


def test_tags_and_status():
    a, status = np.arange(4.0), Status()
    pragma("#pragma offload_transfer target(mic:0) in(a : ALLOC) signal(a)", a=a)
    f = pragma("#pragma offload target(mic:0) nocopy(a) wait(a) signal(&done) status(s)", s=status)(
        negate
    )
    assert f(a).result() == (4,)
    assert signaled(a) and status.result == 0
    pragma("#pragma offload_wait target(mic:0) wait(&done)")
    offload_wait("done")
    pragma("#pragma offload target(mic:0) nocopy(a) signal(&n)")(negate)(a, 0)
    pragma("#pragma offload_wait target(mic:0) wait(&tag)", tag=0)
    same(device_view(a).read(), -1)
    with pytest.raises(SignalError):
        pragma("#pragma offload_wait target(mic:0) wait(&never)")


def test_wait_blocks_the_host_even_with_a_signal():
    big, small = np.ones(1 << 23), np.ones(1)
    for issue in [
        lambda: pragma("offload target(mic:0) wait(1) signal(2)")(negate)(small),
        lambda: pragma("offload_transfer target(mic:0) in(a) wait(1) signal(2)", a=small),
    ]:
        first = offload_transfer(in_=big, alloc_if=True, signal=1)
        second = issue()
        assert first.done()
        second.wait()
