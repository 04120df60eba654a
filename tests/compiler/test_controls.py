"""Turning the compiler on, explaining it, its cache, and the other keywords beside it."""

import gc
import math
import os
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from compiler.comparing import spying

import offload as package
from offload import REUSE, CheckError, Var, offload, offload_transfer, prange, resident
from offload.compiler import cache


def smooth(u, steps):
    for _ in range(steps):
        u[1:-1] = (u[2:] + u[:-2]) / 2
    return u.sum()


def expected(n, steps):
    u = np.arange(n) ** 2.0
    return smooth(u, steps), u


def is_compiled(function, n=8):
    total, u = expected(n, 2)
    with spying("run") as runs:
        assert function(given := np.arange(n) ** 2.0, 2) == total
    assert given.tolist() == u.tolist()
    return bool(runs)


def test_the_keyword_wins_over_the_variable(monkeypatch, backend):
    function = offload(smooth)
    assert is_compiled(function) == (backend == "cuda")
    for value in "01":
        package.shutdown()
        monkeypatch.setenv("OFFLOAD_JIT", value)
        assert is_compiled(function) == (value == "1")
        assert is_compiled(function.options(jit=True))
        assert not is_compiled(function.options(jit=False))


def small(x):
    return np.sqrt(x * x + 3)


def large(x):
    return np.sqrt(x * x + 8)


@pytest.mark.parametrize(("body", "size", "cold_calls"), [(small, 8, 32), (large, 1 << 14, 0)])
def test_by_default_a_gpu_compiles_a_small_region_once_it_is_hot(whole_gpu, body, size, cold_calls):
    # A status keeps it from being replayed. Replays count as one call, which takes a few runs more.
    function, x = offload(body, status=package.Status()), np.ones(size)
    with spying("run") as runs:
        for _ in range(cold_calls):
            function(x)
        assert not runs
        assert np.array_equal(function(x), body(x)) and len(runs) == 1


def test_a_few_short_calls_do_not_make_a_region_hot(whole_gpu):
    @offload(status=package.Status())  # With a status it is not replayed.
    def body(x, steps):
        for _ in Steps(steps):
            x = np.sqrt(x * x + 5)
        return x

    with spying("run") as runs:
        for _ in range(5):
            body(np.ones(3), 20)
        assert not runs
        body(np.ones(3), 40)
        assert len(runs) == 8


class Steps:  # No region and no migration can take a loop over this.
    def __init__(self, count):
        self.count = count

    def __iter__(self):
        return iter(range(self.count))


def test_a_compiled_reduction_still_has_get(whole_gpu):
    @offload(jit=True)
    def total(a, k):
        found = (a[k] * 2).sum()
        return found.get()

    assert total(np.ones(3), np.array([0, 2])) == 4


@pytest.mark.parametrize("options", [{"signal": True}, {"graph": True}])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_python_takes_over_in_a_signalled_call_and_a_graph(options):
    @offload(jit=True, **options)
    def grows(a):
        n = 1
        for i in range(len(a)):
            n *= 1 << 20
            a[i] += n % 1001

    a = np.zeros(5)
    with resident(inout=a):
        for _ in range(3):
            call = grows(a)
            assert (call.result() if "signal" in options else call) is None
    assert a.tolist() == [3 * (2 ** (20 * n) % 1001) for n in range(1, 6)]


def test_a_comprehension_does_not_hide_a_global():
    @offload(jit=True)
    def body(x):
        terms = [thrice * 2 for thrice in range(2)]
        return thrice(x) + terms[1]

    assert body(np.ones(2)).tolist() == [6, 6]


def test_new_sizes_build_nothing():
    function = offload(jit=True)(smooth)
    assert is_compiled(function)
    with spying("__init__") as builds:
        assert all(is_compiled(function, n) for n in (9, 100, 5000))
    assert not builds


def test_threads_that_reach_a_region_together_build_it_once():
    @offload(jit=True)
    def body(x, barrier):
        barrier.wait()
        return x * 5 - 2

    barrier = threading.Barrier(4)
    with spying("__init__") as builds, ThreadPoolExecutor(4) as pool:
        results = [*pool.map(lambda n: body(np.full(3, n), barrier), range(4))]
    assert len(builds) == 1 and [each[0] for each in results] == [-2, 3, 8, 13]


def test_threads_run_one_region_at_once():
    @offload(jit=True)
    def decays(x, gain):
        x[:] = x * 0.5 + gain

    def work(x, gain):
        for _ in range(200):
            decays(x, gain)

    arrays = [np.zeros(5000) for _ in range(3)]
    with resident(inout=arrays), ThreadPoolExecutor(3) as pool:
        list(pool.map(work, arrays, (1.0, 2.0, 3.0)))
    assert [set(each.tolist()) for each in arrays] == [{2}, {4}, {6}]


def test_with_no_source_a_body_still_runs():
    scope = {"__name__": "typed_in"}
    exec("def twice(x):\n    return 2 * x + 1", scope)
    with spying("run") as runs:
        assert offload(jit=True)(scope["twice"])(np.ones(2)).tolist() == [3, 3]
    assert not runs


def test_source_that_has_changed_is_not_compiled(tmp_path):
    path, scope = tmp_path / "edited.py", {"__name__": "edited"}
    exec(compile("def twice(x):\n    return 2 * x + 1\n", str(path), "exec"), scope)
    path.write_text("def twice(x):\n    return 3 * x + 1\n")
    assert offload(jit=True)(scope["twice"])(np.ones(2)).tolist() == [3, 3]


def test_with_no_c_compiler_a_body_still_runs(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.warns(RuntimeWarning, match="no C compiler"):
        assert offload(jit=True)(lambda x: (lambda: 0)() + thrice(x))(np.ones(2)).tolist() == [4, 4]


def thrice(x):
    return 3 * x + 1


def test_a_damaged_build_is_made_again(monkeypatch, tmp_path):
    monkeypatch.setenv("OFFLOAD_CACHE_DIR", str(tmp_path))
    path, _ = cache.cached("identity", ".so", lambda: b"first")
    assert cache.cached("identity", ".so", lambda: b"second")[1] == b"first"
    path.write_bytes(b"F" + path.read_bytes()[1:])
    assert cache.cached("identity", ".so", lambda: b"third")[1] == b"third"


SCRIPT = """
import signal, sys, numpy as np, offload
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
@offload.offload(jit=True)
def body(x, forever):
    while forever:
        x[0] = abs(x[0] - 1) + x[1]
        x[1] = 0
    return x * 2 + 1
print(body(np.ones(2), False), flush=True)
if sys.argv[1:]:
    try:
        body(np.ones(2), True)
    except KeyboardInterrupt:
        print("interrupted")
"""


def started(tmp_path, *args):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    environment = os.environ | {"OFFLOAD_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, script, *args]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def test_processes_share_one_build(tmp_path):
    racing = [started(tmp_path) for _ in range(2)]
    assert [each.communicate()[0] for each in racing] == ["[3. 3.]\n"] * 2
    built = {each: each.stat().st_mtime_ns for each in (tmp_path / "cache").iterdir()}
    assert started(tmp_path).communicate()[0] == "[3. 3.]\n"
    assert built and {x: x.stat().st_mtime_ns for x in (tmp_path / "cache").iterdir()} == built


@pytest.mark.emulated
def test_ctrl_c_stops_a_native_loop(tmp_path):
    child = started(tmp_path, "forever")
    try:
        child.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            child.wait(1)
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=30)[0] == "interrupted\n"
    finally:
        child.kill()


def test_compiling_keeps_no_array_alive():
    held = []

    def body(x):
        y = np.ones(3)
        held.append(weakref.ref(y))
        y = y * x + 1
        return held[0]() is None

    gc.disable()
    try:
        assert offload(jit=True)(body)(np.ones(3))
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "options", [{"signal": True}, {"graph": True}, {"signal": True, "detach": True}]
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_signals_and_graphs(options):
    function, u = offload(jit=True, **options)(smooth), np.arange(50) ** 2.0
    with resident(inout=u), spying("run") as runs:
        results = [function(u, 2) for _ in range(3)]
        last = results[-1].result() if "signal" in options else results[-1]
    assert runs and (last, u.tolist()) == (expected(50, 6)[0], expected(50, 6)[1].tolist())


GAIN = 2.0


def test_a_prepared_call_that_is_one_region_launches_directly(gpu, replays, monkeypatch):
    offset = 1

    @offload(jit=True)
    def body(a, scale, b, rounds):
        """It has a docstring."""
        if rounds:
            b[:] = GAIN * a * scale + offset + math.pi

    def check(*scalars):
        with spying("launch") as launches:
            body(a, scalars[0], b, scalars[1])
        offload_transfer(out=Var(b, REUSE))
        assert np.array_equal(b, GAIN * a * scalars[0] + offset + math.pi)
        return bool(launches)

    a, b = np.arange(9.0), np.zeros(9)
    with resident(in_=[a, b]):
        assert [check(n, 1) for n in range(5)][3:] == [True, True]
        monkeypatch.setitem(globals(), "GAIN", 3.0)
        offset = 5
        assert check(7, 1)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(check, 8, 1).result()
        with np.errstate(over="raise"):
            assert not check(7, 1)
        monkeypatch.setattr(math, "pi", 3.0)
        check(7, 1)
        assert not check(1 << 61 << 1, 1)


def test_a_signalled_call_raises_at_its_wait():
    @offload(jit=True, signal=True)
    def gathers(a, k):
        return a[k] + 1

    call = gathers(np.ones(3), np.array([0, 5]))
    with pytest.raises(IndexError, match="out of bounds"):
        call.result()


def test_a_pipeline_is_compiled_once():
    @offload(jit=True, in_="a", out="b", split="a, b")
    def body(a, b):
        b[:] = 2 * a + 1

    a, b = np.arange(100_000.0), np.empty(100_000)
    with spying("__init__") as builds:
        body(a, b)
    assert len(builds) == 1 and np.array_equal(b, 2 * a + 1)


def test_checking_mode_verifies_prange(monkeypatch):
    monkeypatch.setenv("OFFLOAD_CHECK", "1")

    @offload(jit=True)
    def places(a, total, k):
        for i in prange(len(k)):
            a[k[i]] = i
            total[0] += 1

    places(a := np.zeros(3), total := np.zeros(1), np.array([2, 0, 1]))
    assert a.tolist() == [1, 2, 0] and total == 3
    with pytest.raises(CheckError, match="iterations 0 and 2 of a prange loop"):
        places(a, total, np.array([2, 0, 2]))


def test_prange_is_range_elsewhere():
    assert prange(1, 9, 2) == range(1, 9, 2)


def test_explain_marks_each_line_and_changes_nothing(capsys):
    @offload
    def body(a, b):
        b[:] = thrice(a) * a
        print(len(a))
        for i in range(1, len(a)):
            a[i] += a[i - 1]

    body.explain(a := np.ones(4), np.ones(4))
    notes = {
        text.split(None, 1)[1].strip(): note
        for text, _, note in (
            line.partition("  # ") for line in capsys.readouterr().out.splitlines()
        )
        if note
    }
    assert notes["b[:] = thrice(a) * a"] == "kernel 1: parallel over 1 axis"
    assert notes["return 3 * x + 1"] == "compiled"
    assert notes["print(len(a))"] == "not compiled: it calls print"
    loop = notes["for i in range(1, len(a)):"]
    assert "in order, because" in loop and "on the host" in loop
    assert a.tolist() == [1, 1, 1, 1]
