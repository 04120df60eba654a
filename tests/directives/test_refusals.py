"""Directives that are wrong in themselves, and what a refusal leaves behind."""

import inspect
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal as same

import offload as package
from offload import (
    ALLOC,
    FREE,
    REUSE,
    ClauseError,
    DeviceUnavailableError,
    NotPresentError,
    OutOfDeviceMemoryError,
    OverlapError,
    Status,
    Var,
    device_number,
    device_view,
    is_present,
    offload,
    offload_transfer,
    present,
    resident,
)


def body(a, b, n=1):
    b[:] = a


def line():
    return inspect.currentframe().f_back.f_lineno


def test_the_errors_have_one_base():
    errors = [getattr(package, name) for name in package.__all__ if name.endswith("Error")]
    assert len(errors) == 9
    assert all(issubclass(error, package.OffloadError) for error in errors)
    assert issubclass(ClauseError, ValueError) and issubclass(OutOfDeviceMemoryError, MemoryError)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"in_": "a b"}, "expected|Expected"),
        ({"in_": "a :"}, "modifier"),
        ({"in_": "z"}, "'z' is not a parameter"),
        ({"in_": "a : length(m)"}, "'m' is not a parameter"),
        ({"in_": "a[0:m]"}, "'m' is not a parameter"),
        ({"in_": Var("a", length=lambda m: m)}, "'m' is not a parameter"),
        ({"in_": "a : lenght(n)"}, "length"),
        ({"in_": "a : length(-1)"}, "negative"),
        ({"in_": Var("a", length=1.5)}, "whole"),
        ({"in_": "a : align(48)"}, "power of two"),
        ({"in_": "a : ALLOC REUSE"}, "contradict"),
        ({"inout": "a : into(b)"}, "into"),
        ({"in_": "a : length(__import__('os'))"}, ""),
        ({"in_": "a : length(a.__class__)"}, ""),
        ({"in_": "a : length(" + "(" * 60 + "1" + ")" * 60 + ")"}, "50"),
        ({"in_": "a" + " " * 70_000}, "65,?536"),
        ({"in_": np.zeros(3)}, "offload_transfer"),
        ({"in_": 3}, "parameters"),
        ({"in_": Var("a[:n]", alloc_if=[1])}, "true or false"),
        ({"in_": "a[:n]", "free_if": [1]}, "true or false"),
        ({"alloc_if": "first"}, "'first' is not a parameter"),
        ({"if_": "n >"}, "if_"),
        ({"target": "gpu"}, "target"),
        ({"target": "gpu:0"}, "target"),
        ({"target": "mic:x"}, "target"),
        ({"target": -2}, "target"),
        ({"target": 1.5}, "target"),
        ({"target": "all"}, "split"),
        ({"split": "z"}, "'z' is not a parameter"),
        ({"split": 3}, "split"),
        ({"status": "status"}, "Status"),
        ({"signal": []}, ""),
        ({"singal": True}, "Did you mean 'signal'"),
        ({"in": "a"}, "Did you mean 'in_'"),
        ({"pool": 3}, "Pool"),
    ],
    ids=lambda value: re.sub(r"\W+", "_", str(value))[:40],
)
def test_what_the_function_alone_shows_is_refused_at_decoration(keywords, words):
    with pytest.raises(ClauseError, match=words or None):
        offload(**keywords)(body)


def test_only_plain_callables_can_be_decorated():
    def generator(a):
        yield a

    async def coroutine(a):
        pass

    for thing in ("a, b", 3, dict, generator, coroutine):
        with pytest.raises(ClauseError):
            offload(thing)
    with pytest.raises(ClauseError, match="control keywords"):
        offload(body).options(in_="a")


def test_an_out_parameter_that_is_rebound_before_any_use():
    def plain(a, c):
        c = a + 1  # noqa: F841

    def unpacked(a, c):
        d, c = a, a + 1
        return c, d

    def captured(a, c):
        c = a + 1
        return lambda: c

    for function in (plain, unpacked, captured):
        with pytest.raises(ClauseError, match=r"c\[:\] ="):
            offload(out="c")(function)

    def filled_first(a, c):
        c[:] = a
        c = c + 1

    def viewed(a, c):
        c = c.reshape(-1)
        c[:] = a

    def through_out(a, c):
        c = np.positive(a, out=c)

    def in_a_helper(a, c):
        def fill():
            c[:] = a

        fill()
        c = None

    for function in (filled_first, viewed, through_out, in_a_helper):
        c = np.zeros(2)
        offload(out="c")(function)(np.ones(2), c)
        same(c, 1)


def test_an_expression_that_fails_is_a_clause_error():
    a = np.zeros(4)
    for length in ["1 // (n - 1)", "a.shape[3]", "a.nothing", "len(n)", "n << 200", "len('x' * n)"]:
        with pytest.raises(ClauseError):
            offload(in_=Var("a", length=length))(body)(a, a.copy())
    for keywords in [
        {"in_": Var("a", length=lambda n: 1 // 0)},
        {"in_": "a : alloc_if(a)"},
        {"in_": "a.nothing"},
        {"in_": "a[9]"},
        {"in_": "a[0:2, 0:2]"},
        {"in_": "a[0:n / 2]"},
        {"in_": "a[::n - 1]"},
        {"in_": "n[0:2]"},
        {"if_": "a"},
        {"target": "n / 2"},
        {"target": "a"},
        {"target": lambda n: "gpu"},
    ]:
        with pytest.raises(ClauseError):
            offload(**keywords)(body)(a, a.copy())


def test_a_refused_directive_changes_nothing(moved, monkeypatch):
    monkeypatch.setenv("OFFLOAD_MEMORY_LIMIT", "8M")
    ran = []
    grid, kept, fresh = np.arange(100.0), np.arange(4.0), np.zeros(4)
    offload_transfer(in_=[Var(grid[:50], ALLOC), Var(kept, ALLOC)])
    kept[:] = -1
    before = present()
    moved()
    for error, flags, bad in [
        (OverlapError, "", grid[40:60]),
        (OverlapError, ": REUSE", grid[40:60]),
        (NotPresentError, ": REUSE", grid[60:]),
        (ClauseError, "", np.zeros(2, object)),
        (ClauseError, "", np.broadcast_to(1.0, 3)),
        (ClauseError, ": length(9)", np.zeros(2)),
        (OutOfDeviceMemoryError, "", np.empty(2 << 20)),
    ]:
        f = offload(in_=["a : ALLOC", "b : FREE"], out="c" + flags)(lambda a, b, c: ran.append(1))
        for signal in (None, "tag"):
            status = Status()
            with pytest.raises(error):
                f.options(signal=signal, status=status)(fresh, kept, bad)
            assert status.result.name in ("ERROR", "OUT_OF_MEMORY")
    with pytest.raises(OverlapError):
        offload_transfer(in_=[Var(fresh, ALLOC, into="name"), Var(kept, FREE), grid], signal="tag")
    with pytest.raises(OverlapError), resident(in_=[fresh, kept, grid]):
        ran.append(1)
    with pytest.raises(package.SignalError):
        package.offload_wait("tag")
    assert (ran, present(), moved()) == ([], before, (0, 0))
    same(device_view(kept).read(), [0, 1, 2, 3])


def test_a_status_tells_of_a_clause_that_cannot_be_evaluated():
    a, status = np.zeros(2), Status()
    f = offload(in_="a : length(n)", status=status)(body)
    for refused in [
        lambda: f(a, a.copy(), -1),
        lambda: offload_transfer(in_=Var(a, length=-1), status=status),
        lambda: package.pragma("offload_transfer in(a:length(n)) status(s)", a=a, n=-1, s=status),
    ]:
        f(a, a.copy(), 2)
        assert status.result == 0
        with pytest.raises(ClauseError):
            refused()
        assert (status.result, status.data_sent) == (5, 0)


def test_an_overlap_names_the_operand_both_ranges_the_line_and_the_fix():
    grid = np.zeros(2000)
    made = offload_transfer(in_=Var(grid[100:1000], ALLOC)) or line()
    for clause in ("x", "x : REUSE"):
        with pytest.raises(OverlapError) as caught:
            offload(in_=clause)(lambda x: None)(grid[600:1200])
        message = str(caught.value)
        for words in ("in(x)", "[600:1200]", "[100:1000]", f"test_refusals.py:{made}", "llocate"):
            assert words in message
        assert "partially overlaps with existing allocation" in message
    with pytest.raises(OverlapError) as caught:
        offload(body)(grid[1000:1500], grid[1400:1900])
    for words in ("(a)", "(b)", "[1000:1500]", "[1400:1900]", "partially overlaps with existing"):
        assert words in str(caught.value)
    with pytest.raises(NotPresentError, match=r"(?s)nocopy\(b\).*\[1500:1600\].*ALLOC"):
        offload(nocopy="b")(body)(np.zeros(100), grid[1500:1600])


def test_a_message_names_the_leaf_of_a_container():
    class Solver:
        @offload
        def step(self):
            return len(self.fields)

    grid, solver = np.zeros(10), Solver()
    offload_transfer(in_=Var(grid[:5], ALLOC))
    solver.fields = {"u": [np.zeros(1), grid]}
    with pytest.raises(OverlapError, match=re.escape("inout(self.fields['u'][1])")):
        solver.step()
    with pytest.raises(OverlapError, match=re.escape("in(fields['u'][1])")):
        offload(in_="fields")(lambda fields: None)(solver.fields)


def test_with_no_device(monkeypatch):
    monkeypatch.setenv("OFFLOAD_DEVICES", "none")
    a, status = np.zeros(2), Status()

    @offload(inout="a", status=status)
    def f(a):
        a += 1
        return device_number()

    with pytest.raises(DeviceUnavailableError, match="optional=True"):
        f(a)
    same(a, 0)
    assert (status.result, status.device_number) == (2, -1)
    assert f.options(optional=True)(a) == -1
    assert f.options(optional=True, signal="t")(a).result() == -1
    same(a, 2)
    assert offload_transfer(in_=Var(a, ALLOC), optional=True) is None
    for directive in [
        lambda: offload_transfer(in_=Var(a, REUSE)),
        lambda: package.allocate("x", 1),
        lambda: resident(in_=a).__enter__(),
    ]:
        with pytest.raises(DeviceUnavailableError):
            directive()
    assert not is_present(a) and present() == []


def test_status_is_filled():
    status = Status()
    a, b = np.ones(4), np.zeros(4, np.float32)
    offload(in_="a", out="b", status=status)(body)(a, b)
    assert status == Status(0, 0, 32, 16)
    assert status.result.name == "SUCCESS"
    offload_transfer(in_=Var(a, ALLOC), status=status, signal=True).wait()
    assert status == Status(0, 0, 32, 0)
    offload(if_=False, status=status)(body)(b, b)
    assert status == Status(1, -1, 0, 0)
