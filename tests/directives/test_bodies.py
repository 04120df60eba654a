"""What a body sees: the array library, globals, other functions, and the host."""

import functools
import sys
import types

import numpy as np
import pytest
from numpy import linalg, zeros
from numpy.testing import assert_allclose
from numpy.testing import assert_array_equal as same

import offload as package
from offload import (
    ALLOC,
    ClauseError,
    Var,
    array_module,
    device_number,
    device_view,
    offload,
    offload_transfer,
    present,
    resident,
    signaled,
)

WEIGHTS = np.arange(3.0)
SCALE = 2
CALLS = 0


def library_of(array):
    return type(array).__module__.partition(".")[0]


def inner(n):
    return zeros(n) + WEIGHTS if n else inner(3)


def outer():
    return inner(0)


@offload(inout="a")
def bump(a):
    a += np.ones(a.shape)
    return device_number()


def test_numpy_means_the_devices_library(backend):
    xp, ones = np, np.ones
    helpers = types.ModuleType("helpers")
    exec("import numpy as np\ndef make(): return np.eye(2)", vars(helpers))

    @offload
    def f():
        made = [np.arange(3), zeros(3), xp.empty(3), ones(3), outer(), helpers.make()]
        made += [linalg.norm(np.ones(2)), np.fft.fftfreq(4), np.random.rand(2)]
        made += [np.zeros(n) for n in (1, 2)] + [(lambda: np.zeros(1))()]
        with np.errstate(all="ignore"):
            assert np.pi > 3 and isinstance(made[0], np.ndarray)
        return {library_of(array) for array in made}, array_module().__name__

    expected = "cupy" if backend == "cuda" else "numpy"
    assert f() == ({expected}, expected)
    assert f.options(if_=False)() == ({"numpy"}, "numpy")
    assert np is xp is helpers.np is array_module() is sys.modules["numpy"]
    assert library_of(outer()) == "numpy"


def test_global_and_closure_arrays_are_read_only_inputs(moved, monkeypatch):
    offset = np.ones(3)

    @offload(out="a")
    def f(a):
        a[:] = (outer() + offset) * SCALE

    a = np.zeros(3)
    f(a)
    same(a, [2, 4, 6])
    assert moved() == (48, 24)
    offset[0] = 11
    monkeypatch.setitem(globals(), "WEIGHTS", np.zeros(3))
    monkeypatch.setitem(globals(), "SCALE", 3)
    f(a)
    same(a, [33, 3, 3])
    offset = 5
    with resident(in_=WEIGHTS):
        moved()
        f(a)
        assert moved() == (0, 24)
    same(a, 15)


@pytest.mark.emulated
def test_writing_to_a_global_array_fails():
    with pytest.raises(ValueError, match="read-only"):
        offload(lambda: WEIGHTS.fill(9))()
    same(WEIGHTS, [0, 1, 2])


def test_a_global_that_is_also_an_argument_aliases_it():
    grid = np.zeros(4)

    @offload
    def f(part):
        part += 1
        return grid.sum()

    assert f(grid[:2]) == 2
    same(grid, [1, 1, 0, 0])


def test_assignments_to_globals_and_closures_reach_them(monkeypatch):
    monkeypatch.setitem(globals(), "CALLS", 0)
    calls = 0

    @offload
    def f():
        global CALLS
        nonlocal calls
        CALLS, calls = CALLS + 1, calls + 1
        return np.sum(WEIGHTS)

    assert (f(), f(), CALLS, calls) == (3, 3, 2, 2)


def test_a_function_that_is_replaced_is_followed(monkeypatch):
    f = offload(lambda: outer())
    same(f(), WEIGHTS)
    monkeypatch.setitem(globals(), "inner", lambda n: np.full(2, 7.0))
    same(f(), [7, 7])


def test_wrapped_and_partial_functions_are_translated_too(backend):
    def logged(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs)

        return wrapper

    def add(a, b):
        return a + b + zeros(3) + WEIGHTS

    add_one = functools.partial(add, b=1)
    for f in [
        lambda a: offload(in_="a")(logged(add))(a, 1),
        offload(add_one),
        offload(lambda a: add_one(a)),
        offload(offload(lambda a: add(a, 1))),
    ]:
        with resident(in_=WEIGHTS):
            offload(lambda w: w.fill(10))(WEIGHTS)  # only the device's copy
            same(f(np.ones(3)), 12)


def test_a_decorated_function_called_from_a_body_runs_inline(moved):
    @offload
    def twice(a, other):
        return bump(a), other(a), bump.options(if_=False, target=5)(a)

    a = np.zeros(4)
    assert twice(a, bump) == (0, 0, 0)
    same(a, 3)
    assert moved() == (32, 32)
    assert twice.options(if_=False)(a, bump) == (-1, -1, -1)
    assert device_number() == -1


def test_any_other_directive_in_a_body_is_refused():
    a = np.zeros(2)
    held = package.allocate("held", 2)
    for directive in [
        lambda: offload_transfer(in_=Var(a, ALLOC)),
        lambda: package.offload_wait(),
        lambda: resident(in_=a).__enter__(),
        lambda: package.allocate("x", 2),
        lambda: package.pragma("#pragma offload_transfer target(mic) in(a)", a=a),
        lambda: package.pragma("#pragma offload_wait target(mic)"),
        lambda: package.release("held"),
        held.read,
        held.free,
    ]:
        with pytest.raises(ClauseError, match="body"):
            offload(lambda run: run())(directive)
    assert [entry.name for entry in present()] == ["held"]


def test_if_false_runs_on_the_host_arrays(moved):
    a = np.zeros(4)
    f = offload(inout="a : ALLOC", if_="len(a) > n")(lambda a, n: (device_number(), id(a)))
    assert f(a, 4) == (-1, id(a))
    assert (moved(), present()) == ((0, 0), [])
    assert f(a, 3)[0] == 0
    assert f.options(if_=lambda n: n == 9)(a, 3)[0] == -1

    job = bump.options(if_=False, signal="tag")(a)
    assert job.done() and signaled("tag") and job.result() == -1
    same([a, device_view(a).read()], [[1] * 4, [0] * 4])
    offload_transfer(out=a, if_=False)
    assert offload_transfer(out=a, if_=0, signal=True).done()
    same(a, 1)


def test_on_the_host_the_data_clauses_do_nothing():
    f = offload(in_="a : length(n - 1)", if_="n > 0")(lambda a, n: a.sum())
    assert f(np.ones(3), 0) == 3
    assert f(np.ma.masked_array([1, 2], [0, 1]), 0) == 1
    assert f(np.array([1, 2], object), 0) == 3


def test_the_host_runs_after_work_in_flight():
    a = np.zeros(1 << 20)
    for _ in range(4):
        bump.options(signal=True)(a)
    bump.options(if_=False)(a[-5:])
    same(a[-6:], [4, 5, 5, 5, 5, 5])


def test_an_exception_reaches_the_caller_and_nothing_is_copied_out():
    error = KeyError("mine")

    @offload(inout="a : ALLOC")
    def f(a):
        a += 1
        raise error

    a = np.zeros(2)
    with pytest.raises(KeyError) as caught:
        f(a)
    assert caught.value is error and present() == []
    same(a, 0)


def test_scipy_means_the_devices_scipy():
    ndimage = pytest.importorskip("scipy.ndimage")
    a = np.arange(16.0).reshape(4, 4) ** 2
    assert_allclose(offload(lambda a: ndimage.laplace(a))(a), ndimage.laplace(a))


@pytest.mark.emulated
def test_target_may_be_computed(monkeypatch):
    monkeypatch.setenv("OFFLOAD_EMULATED_DEVICES", "3")

    def where(n):
        return device_number()

    for target, expected in [
        (4, 1),
        (np.int64(2), 2),
        ("mic", 0),
        ("mic:-1", 0),
        ("cuda:2", 2),
        ("n", 2),
        ("mic:n + 2", 1),
        (lambda n: f"mic:{n - 1}", 1),
    ]:
        assert offload(target=target)(where)(2) == expected
        assert offload(target="n + 1")(where).options(target=target)(2) == expected
