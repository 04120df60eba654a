import functools
import gc
import random
import time
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import offload as off
from offload import ALLOC, FREE, Var, offload, offload_transfer, resident
from offload.backends.emulated.backend import EmulatedBackend


class Recording:
    """Stands in for a graph where there is no GPU. A replay writes what the captured run wrote to
    `out`, so a value that has been baked in shows just as it would there."""

    def __init__(self, body, out):
        body()
        self.out, self.values = out, out.copy()

    def launch(self):
        self.out[...] = self.values


@pytest.fixture
def replayed(backend, monkeypatch):
    """Calls a body with `graph=True` on one output. Gives its value, and whether Python ran."""
    out, runs, views = np.zeros(4), [], []
    if backend != "cuda":
        monkeypatch.setattr("offload.runtime.pipeline.graphs.can_capture", lambda backend: True)
        monkeypatch.setattr(EmulatedBackend, "capture", lambda _, body, s: Recording(body, *views))

    @offload(graph=True)
    def fill(out, read):
        runs.append(None)
        out[:] = read()

    def call(read):
        count = len(runs)
        fill(out, read)
        return off.device_view(out).read()[0], len(runs) > count

    with resident(inout=out):
        if backend != "cuda":
            views.append(off.device_view(out)._export())
        yield call


RATE = 1.0


def test_a_replay_is_never_stale_wherever_the_value_came_from(replayed, monkeypatch):
    class Physics:
        rate = 1.0
        doubled = property(lambda self: self.rate)

    class Slotted:
        __slots__ = ("rate",)

    def by_default(rate=1.0, *, other=1.0):
        return rate * other

    def set_cell(value):
        nonlocal cell
        cell = value

    module, physics, slotted, cell = types.ModuleType("rates"), Physics(), Slotted(), 1.0
    deep, long = {"a": [{"b": [{"c": [types.SimpleNamespace()]}]}]}, [1.0] * 1000
    monkeypatch.setattr("offload.runtime.pipeline.graphs.MOST_CAPTURES", 32)
    inner = deep["a"][0]["b"][0]["c"][0]
    for read, write in [
        (lambda: Physics.rate, functools.partial(setattr, Physics, "rate")),
        (lambda: physics.doubled, functools.partial(setattr, Physics, "rate")),
        (lambda: slotted.rate, functools.partial(setattr, slotted, "rate")),
        (lambda: module.rate, functools.partial(setattr, module, "rate")),
        (lambda: deep["a"][0]["b"][0]["c"][0].rate, functools.partial(setattr, inner, "rate")),
        (lambda: long[900], functools.partial(long.__setitem__, 900)),
        (lambda: RATE, functools.partial(monkeypatch.setitem, globals(), "RATE")),
        (lambda: cell, set_cell),
        (lambda: set_cell.rate, functools.partial(setattr, set_cell, "rate")),
        (by_default, lambda value: setattr(by_default, "__defaults__", (value,))),
    ]:
        write(2.0)
        assert [replayed(read), replayed(read)] == [(2, True), (2, False)]
        write(3.0)
        assert replayed(read) == (3, True)


def test_an_attribute_that_the_body_never_reads_does_not_prevent_a_replay(replayed):
    class Model:
        def rate(self):
            return self.own

    model = Model()
    model.own = 2.0
    ran = []
    for model.steps in range(3):
        ran.append(replayed(model.rate))
    assert ran == [(2, True), (2, False), (2, False)]


@pytest.mark.parametrize("source", ["random", "its generator", "clock", "iterator", "counter"])
def test_a_value_that_changes_by_itself_is_not_captured(replayed, source):
    generator, ticks, state = random.Random(0), iter(range(9)), {"t": 0}

    def count():
        state["t"] += 1
        return state["t"]

    read = {
        "random": lambda: random.random(),
        "its generator": lambda: generator.random(),
        "clock": lambda: time.perf_counter(),
        "iterator": lambda: next(ticks),
        "counter": count,
    }[source]
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        values = [replayed(read)[0] for _ in range(3)]
    assert len(set(values)) == 3 and (source != "counter" or values == [1, 2, 3])
    assert ["cannot be captured" in str(each.message) for each in warned] == [True]


@pytest.mark.emulated
def test_a_draw_from_a_generator_on_the_host_is_not_captured(replayed):
    rng = np.random.default_rng(0)
    with pytest.warns(RuntimeWarning, match="random numbers on the host"):
        assert len({replayed(lambda: rng.random())[0] for _ in range(3)}) == 3


def test_threads_do_not_share_a_capture(replayed):
    def read():
        return 1.0

    assert [replayed(read)[1] for _ in range(2)] == [True, False]
    with ThreadPoolExecutor(1) as other:
        assert other.submit(replayed, read).result()[1]


def test_a_replay_follows_the_error_state(replayed):
    def read():
        return 1.0

    assert [replayed(read)[1] for _ in range(2)] == [True, False]
    with np.errstate(divide="raise"):
        assert replayed(read)[1]


def test_replays_follow_swaps_scalars_and_globals(backend):
    runs, settings = [], {"shift": 1.0}

    @offload(graph=True)
    def step(u, v, scale):
        runs.append(None)
        v[:] = u * scale + settings["shift"]
        return v.sum()

    @offload(graph=True)
    def swap(u, v):
        nonlocal swaps
        swaps += 1
        v[:] = np.sqrt(u) + 1

    u, v, swaps = np.ones(100), np.zeros(100), 0
    with resident(inout=[u, v]):
        assert [step(u, v, 2.0) for _ in range(5)] == [300] * 5
        assert len(runs) == (1 if backend == "cuda" else 5)
        assert step(u, v, 3.0) == 400
        settings["shift"] = 2.0
        jobs = [step.options(signal=True)(u, v, scale) for scale in (3.0, 4.0) * 3]
        assert [job.result() for job in jobs] == [500, 600] * 3
        expected = 1.0
        for _ in range(10):
            swap(u, v)
            u, v, expected = v, u, np.sqrt(expected) + 1
    np.testing.assert_allclose(u, expected)
    assert swaps == (2 if backend == "cuda" else 10)


def test_a_reallocated_buffer_never_replays_a_stale_address():
    @offload(graph=True)
    def double(a):
        a[:] = (a + a + 1) - 1

    a, others = np.ones(1000), []
    for turn in range(1, 24):
        offload_transfer(in_=Var(a, ALLOC))
        double(a)
        double(a)
        offload_transfer(out=Var(a, FREE))
        others.append(np.full(1000, 7.0))  # takes the address that `a` had
        offload_transfer(in_=Var(others[-1], ALLOC))
        off.trim()
        assert (a == 4.0**turn).all()
    offload_transfer(out=others)
    assert (np.array(others) == 7).all()


@pytest.mark.gpu
def test_a_body_that_cannot_be_captured_runs_normally_with_one_warning():
    @offload(graph=True, jit=False)  # Compiled, it would keep the number on the device.
    def normalise(a):
        a /= float(a.max())

    @offload(graph=True)
    def broken(a):
        raise KeyError("its own")

    with pytest.warns(RuntimeWarning, match="cannot be captured") as warned:
        for _ in range(3):
            a = np.arange(5.0)
            normalise(a)
            assert a.tolist() == [0, 0.25, 0.5, 0.75, 1]
        with pytest.raises(KeyError):
            broken(a)
    assert len(warned) == 1


@pytest.mark.gpu
def test_the_cache_of_captures_is_bounded():
    @offload(graph=True)
    def add(a, n):
        a[:] = a + n

    a = np.zeros(1 << 17)
    with resident(inout=a):
        for n in range(200):
            add(a, n)
        assert off.stats().bytes_reserved < 64 * a.nbytes
    assert (a == sum(range(200))).all()


@pytest.mark.gpu
def test_a_dropped_function_gives_back_its_captures():
    def make():
        return offload(lambda a: (a * a + a).sum(), graph=True, in_="a")

    a = np.ones(1 << 20)
    assert make()(a) == 2 * a.size
    gc.collect()
    off.trim()
    assert off.stats().bytes_reserved == 0
