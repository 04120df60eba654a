"""The caller's objects after a call are as plain Python would have left them."""

import collections
import copy
import dataclasses
import functools
import gc
import itertools
import queue
import sys
import threading
import types
import weakref
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal as same

from offload import (
    ClauseError,
    host_access,
    is_present,
    offload,
    offload_wait,
    present,
    resident,
    stats,
    trim,
)

pytestmark = pytest.mark.usefixtures("either")
Namespace = types.SimpleNamespace
SCALE = 1
TABLE = np.ones(3)
RECORD = np.dtype([("mass", "f8"), ("id", "i8")], align=True)


class Source:
    def __init__(self, grid):
        self.grid, self.strength = grid, np.full(1, 2.0)

    def inject(self):
        self.grid.u[0] += self.strength[0]


class Grid:
    def __init__(self, n=4):
        self.u, self.steps, self.history = np.zeros(n), 0, []
        self.sources = [Source(self)]
        self.unused = np.zeros(1000)

    @offload
    def step(self):
        for source in self.sources:
            source.inject()
        self.u = self.u + 1
        self.steps += 1
        self.history.append(self.u.copy())


def set_on_device(array, value):
    """Leaves the host's copy of a present array out of date."""
    offload(lambda array: array.fill(value))(array)


def python_calls(function):
    calls = itertools.count()
    sys.setprofile(lambda frame, event, argument: event == "call" and next(calls))
    try:
        function()
    finally:
        sys.setprofile(None)
    return next(calls)


def test_a_helper_that_refers_back_to_its_owner_writes_to_the_same_array():
    grid = Grid()
    grid.step()
    grid.step()
    same(grid.u, [6, 2, 2, 2])
    assert grid.sources[0].grid is grid and grid.steps == 2


@pytest.mark.parametrize(
    ("link", "follow"),
    [
        (lambda grid: grid, lambda link: link),
        (weakref.ref, lambda link: link()),
        (weakref.proxy, lambda link: link),
        (lambda grid: lambda: grid, lambda link: link()),
        (lambda grid: grid.step, lambda link: link.__self__),
        (lambda grid: functools.partial(lambda x: x, grid), lambda link: link()),
        (lambda grid: {grid: 1}, lambda link: next(iter(link))),
        (lambda grid: weakref.WeakKeyDictionary({grid: 1}), lambda link: next(iter(link))),
        (lambda grid: {grid}, lambda link: next(iter(link))),
        (lambda grid: collections.deque([grid]), lambda link: link[0]),
        (lambda grid: collections.UserDict(it=grid), lambda link: link["it"]),
        (lambda grid: np.array([[grid]], object), lambda link: link[0, 0]),
    ],
)
def test_every_way_back_to_an_object_leads_to_the_same_one(link, follow):
    @offload
    def f(grid):
        grid.u += 1
        follow(grid.link).u[0] = 9
        follow(grid.link).steps = 5
        return grid.steps

    grid = Grid()
    grid.link = link(grid)
    assert f(grid) == grid.steps == 5
    same(grid.u, [9, 1, 1, 1])


def test_one_object_reached_twice_is_one_object():
    @offload
    def f(first, second, u):
        first.u += 1
        second.u += 1
        return first is second, first.u is u, type(first) is Grid, first.sources[0].grid is second

    grid = Grid()
    assert f(grid, grid, grid.u) == (True,) * 4
    same(grid.u, 2)
    are_one = offload(in_="x", out="y")(lambda x, y: x is y)
    assert are_one(grid.u, grid.u) and not are_one(grid.u, grid.u[:])


@pytest.mark.emulated
def test_the_cost_is_linear_in_the_objects():
    def calls_for(side):
        places = itertools.product(range(side), repeat=2)
        blocks = {place: Namespace(u=np.zeros(2)) for place in places}
        for (i, j), block in blocks.items():
            near = [(i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1)]
            block.near = [blocks[place] for place in near if place in blocks]
        count = python_calls(lambda: offload(lambda b: b.near[0].u.fill(1))(blocks[0, 0]))
        same(blocks[1, 0].u, 1)
        return count

    assert calls_for(20) < 4.5 * calls_for(10)


def test_a_long_chain_of_objects_needs_no_recursion():
    last = first = Namespace(u=np.zeros(1), next=None)
    for _ in range(3 * sys.getrecursionlimit()):
        first = Namespace(next=first)

    @offload
    def f(link):
        while link.next:
            link = link.next
        link.u += 1

    f(first)
    same(last.u, 1)


def test_views_of_one_another_stay_so():
    @offload
    def f(s):
        s.left += 1
        s.right += 1
        s.inner, s.column = s.u[1:-1], s.gappy[::-1, 1]
        s.new = np.zeros(4)
        s.tail = s.new[2:]
        whole = np.zeros(3)
        s.low, s.high = whole[:2], whole[1:]

    base, wide = np.zeros(3), np.zeros((2, 6))
    s = Namespace(u=np.zeros(4), left=base[:2], right=base[1:], gappy=wide[:, ::2])
    f(s)
    for view in (s.inner, s.column, s.tail, s.low):
        view += 1
    same(base, [1, 2, 1])
    same([s.u, s.new], [[0, 1, 1, 0], [0, 0, 1, 1]])
    same(wide, [[0, 0, 1, 0, 0, 0]] * 2)
    same(s.high, [1, 0])


def test_a_global_is_shared_with_the_functions_that_a_body_calls(monkeypatch):
    monkeypatch.setitem(globals(), "SCALE", 1)
    monkeypatch.setitem(globals(), "TABLE", np.ones(3))

    class Scaler:
        def scaled(self):
            return TABLE * SCALE

    @offload
    def f(scaler):
        global SCALE, TABLE
        SCALE = 10
        TABLE = TABLE + np.arange(3)
        return scaler.scaled()

    same(f(Scaler()), [10, 20, 30])
    assert SCALE == 10 and type(TABLE) is np.ndarray
    same(TABLE, [1, 2, 3])


def test_the_pieces_of_a_pipeline_see_each_others_globals(monkeypatch):
    monkeypatch.setitem(globals(), "SCALE", 0)
    monkeypatch.setitem(globals(), "TABLE", np.zeros(2))
    total, log = np.zeros(2), []

    @offload(in_="x", split="x")
    def f(x):
        global SCALE, TABLE
        nonlocal total
        SCALE, TABLE, total = SCALE + np.sum(x), TABLE + x.sum(0), total + x.sum(0)
        log.append(x[0])

    f(np.ones((8, 2)))
    assert SCALE == 16 and {type(each) for each in (TABLE, total, *log)} == {np.ndarray}
    same([TABLE, total, 2 * sum(log)], 8)


def test_a_patched_method_is_followed_and_the_class_is_left_as_it_was():
    class Model:
        def total(self):
            return TABLE.sum()

        @offload
        def run(self):
            return self.total()

    model, members = Model(), dict(vars(Model))
    assert model.run() == 3
    with mock.patch.object(Model, "total", lambda self: TABLE.sum() * 2):
        assert model.run() == 6
    model.total = lambda: 7
    assert model.run() == 7
    assert all(vars(Model)[name] is member for name, member in members.items())


@pytest.mark.emulated
def test_another_thread_sees_the_hosts_objects_while_a_body_runs():
    started, seen = threading.Event(), threading.Event()

    class Model:
        WEIGHTS = np.ones(2)

        def table(self):
            return TABLE

        @offload(signal=True)
        def run(self):
            self.u += self.WEIGHTS * self.table()[0]
            started.set()
            seen.wait()

    model, weights = Model(), Model.WEIGHTS
    model.u = u = np.zeros(2)
    job = model.run()
    started.wait()
    found = model.u, model.WEIGHTS, model.table()
    seen.set()
    job.wait()
    assert found[0] is u and found[1] is weights and found[2] is TABLE


def test_a_present_array_means_its_device_copy_however_it_arrives():
    w = np.ones(2)
    table, items, holder = {"w": w}, [(w,)], Namespace(w=w)
    module = types.ModuleType("constants")
    module.w = w

    def by_default(weights=w, *, more=w):
        return weights + more - 5

    class Base:
        W = w
        by_property = property(lambda self: w)
        lazily = functools.cached_property(lambda self: w)

        def weights(self):
            return w

        def __getitem__(self, index):
            return w[index]

    class Derived(Base):
        def __init__(self):
            self.taken = w + 0

        def weights(self):
            return super().weights()

    cached = functools.lru_cache(lambda: w)
    other, functions = Derived(), {"get": lambda: w}
    ways = [lambda: table["w"], lambda: items[0][0], lambda: holder.w, lambda: module.w]
    ways += [lambda: Base.W, lambda: type(other).W, lambda: other.W, lambda: other.by_property]
    ways += [lambda: other.weights(), lambda: other[:], lambda: Derived().taken, by_default]
    ways += [lambda: functions["get"](), lambda: cached(), lambda: other.lazily]
    ways += [lambda: getattr(holder, "wx"[:1]), lambda: vars(holder)["w"]]
    ways += [lambda: copy.deepcopy(holder).w]
    with resident(in_=w):
        set_on_device(w, 5)
        for way in ways:
            assert offload(lambda way: float(way()[0]))(way) == 5, ways.index(way)
    assert cached() is w


def test_numpy_is_the_devices_in_all_the_code_that_a_body_reaches():
    def imported():
        import numpy
        from numpy import linalg

        return numpy.eye(2), linalg.inv(numpy.eye(2))

    class Base:
        make = staticmethod(np.ones)
        made = property(lambda self: np.ones(1))

        def __init__(self):
            self.own = np.ones(1)

        def __call__(self):
            return np.ones(1)

    class Model(Base):
        def __call__(self):
            return super().__call__()

    @offload
    def f(model, functions, xp, array):
        made = [*imported(), model.make(1), model.made, model(), Model().own, xp.ones(1)]
        made += [functions["ones"](1), functions["own"](), model.ones(1)]
        return [type(each) is type(array) for each in made]

    model = Model()
    model.ones = np.ones
    assert all(f(model, {"ones": np.ones, "own": lambda: np.ones(1)}, np, np.ones(1)))
    assert type(model()) is type(Model().own) is np.ndarray and model.ones is np.ones


def test_translated_values_come_back_as_the_hosts():
    @offload
    def f(s, rng):
        s.xp, s.function, s.rng = np, np.sin, rng
        return np.linalg, np.linalg.norm

    s, rng = Namespace(), np.random.default_rng(0)
    module, function = f(s, rng)
    assert module is np.linalg and function is np.linalg.norm
    assert s.xp is np and s.function is np.sin and s.rng is rng


def test_a_returned_function_is_the_hosts():
    make = offload(lambda: lambda: np.ones(1))()
    assert make.__globals__ is globals() and type(make()) is np.ndarray


@pytest.mark.filterwarnings("ignore::offload.HostFallbackWarning")
def test_arrays_with_behaviour_of_their_own_stay_on_the_host_inside_an_object():
    class Padded(np.ndarray):
        def inner(self):
            return self[1:-1]

    @offload
    def f(s):
        s.part.padded.inner()[:] = 1
        s.u += s.part.masked.sum()

    part = Namespace(padded=np.zeros(3).view(Padded), masked=np.ma.masked_array([1, 2], [1, 0]))
    s = Namespace(u=np.zeros(2), part=part)
    with resident(inout=s):
        f(s)
    assert (s.u.tolist(), part.padded.tolist()) == ([2, 2], [0, 1, 0])


def test_a_cache_never_keeps_a_device_array():
    @functools.lru_cache
    def ramp(n):
        return np.arange(n * 1.0)

    class Model:
        @functools.lru_cache  # noqa: B019
        def doubled(self):
            return self.u * 2

    model = Model()
    model.u = np.ones(3)
    same(offload(lambda model: model.doubled() + ramp(3))(model), [2, 3, 4])
    assert ramp.cache_info().currsize == 1
    assert type(ramp(3)) is type(model.doubled()) is np.ndarray


def test_global_containers_end_up_as_plain_python_leaves_them():
    log, cache, state = [], {}, {"u": np.zeros(2), "calls": 0}

    @offload
    def f(x, fail=False):
        log.append((x + 1, x.sum()))
        if fail:
            raise ArithmeticError(x)
        cache.setdefault(len(x), np.arange(len(x)))
        state["u"] += cache[len(x)]
        state["calls"] += 1

    u = state["u"]
    f(np.ones(2))
    f(np.ones(2))
    with pytest.raises(ArithmeticError) as caught:
        f(np.full(2, 3.0), fail=True)
    offload(lambda junk: junk.fill(-1))(np.zeros(2))
    assert [(type(a), type(total)) for a, total in log] == [(np.ndarray, np.float64)] * 3
    assert state["u"] is u and state["calls"] == 2 and type(cache[2]) is np.ndarray
    same([log[2][0], u, caught.value.args[0]], [[4, 4], [0, 2], [3, 3]])


def test_writing_to_a_global_array_names_it_and_the_fix():
    def clear(target):
        target[0] = 0

    weights = np.ones(3)
    for body, name in [
        (lambda: TABLE.fill(weights[0]), "TABLE"),
        (lambda: clear(weights[1:]) or TABLE, "weights"),
        (lambda: np.add(1, 1, out=TABLE), "TABLE"),
    ]:
        with pytest.raises(ValueError, match=f"{name}.* read-only in a body.*Pass .* argument"):
            offload(body)()
    same([TABLE, weights], 1)


def test_a_callback_may_write_to_the_arrays_that_it_names(monkeypatch):
    monkeypatch.setitem(globals(), "TABLE", np.ones(3))
    sums = np.zeros(1)

    def record(x):
        TABLE[0] = sums[0] = x.sum()

    offload(lambda x, callback: callback(x))(np.ones(4), record)
    assert TABLE[0] == sums[0] == 4


@dataclasses.dataclass
class Report:
    u: object


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda x: Namespace(u=x), lambda r: r.u),
        (lambda x: Source(x), lambda r: r.grid),
        (lambda x: Report([x]), lambda r: r.u[0]),
        (lambda x: collections.deque([x[:]]), lambda r: r[0]),
        (lambda x: collections.OrderedDict(u=x).values(), lambda r: next(iter(r))),
        (lambda x: {"u": x}.values(), lambda r: next(iter(r))),
        (lambda x: lambda: x, lambda r: r()),
        (lambda x: functools.partial(max, [x]), lambda r: r()),
        (lambda x: x.copy, lambda r: r()),
        (lambda x: KeyError(x), lambda r: r.args[0]),
        (lambda x: (v for v in x), lambda r: np.array(list(r))),
        (lambda x: iter([x]), next),
        (lambda x: x.flat, lambda r: np.array(list(r))),
        (lambda x: np.ma.masked_array(x), lambda r: r.data),
        (lambda x: {x[0]: 1, x[1] + 1: 2}, lambda r: np.array([r[1.0]] * 3)),
    ],
)
@pytest.mark.filterwarnings("ignore::offload.HostFallbackWarning")
def test_no_result_dangles(pack, unpack):
    f = offload(in_="x")(pack)
    first = f(np.ones(3))
    f(np.full(3, 7.0))
    array = unpack(first)
    assert type(array) is np.ndarray and array.tolist() == [1, 1, 1]


def test_memory_under_a_view_that_no_walk_finds_is_kept_until_it_goes():
    mailbox = queue.SimpleQueue()
    post = offload(in_="x")(lambda x: mailbox.put(x[1:]))
    post(np.ones(3))
    post(np.full(3, 7.0))
    assert mailbox.get().tolist() == [1, 1]
    mailbox.get()
    gc.collect()
    trim()
    assert stats().bytes_reserved == 0


@pytest.mark.filterwarnings("ignore::offload.HostFallbackWarning")
def test_records_and_recarrays():
    heaviest = offload(lambda p: p[p["mass"].argmax()])
    first = heaviest(np.array([(1, 1), (5, 2)], RECORD))
    heaviest(np.array([(9, 9), (8, 8)], RECORD))
    assert first.tolist() == (5.0, 2)

    @offload
    def f(bodies, s):
        bodies.mass *= 2
        s.bodies[1:].id = 7
        s.light = bodies[:1].copy()
        return bodies.mass.sum(), bodies[1].id, bodies

    bodies = np.array([(1, 1), (5, 2)], RECORD).view(np.recarray)
    s = Namespace(bodies=bodies)
    total, last, returned = f(bodies, s)
    assert (total, last, bodies.tolist()) == (12, 7, [(2, 1), (10, 7)])
    assert returned is bodies and s.light.mass.tolist() == [2]


@pytest.mark.parametrize("keywords", [{"signal": True}, {"stream": "s", "detach": True}])
def test_background_calls_see_the_assignments_before_them(keywords):
    @offload(**keywords)
    def step(state, table, levels, counter):
        state.u = state.u + counter.t
        counter.t += 1
        table["u"] = table["u"] * 2
        levels.append(levels.pop(0) + 1)

    state, table, levels = Report(np.zeros(1)), {"u": np.ones(1)}, [np.zeros(1)]
    counter = Namespace(t=0)
    for _ in range(5):
        step(state, table, levels, counter)
    offload_wait()
    assert (state.u[0], table["u"][0], levels[0][0], counter.t) == (10, 32, 5, 5)


def test_background_calls_change_a_global_container_in_the_order_of_issue():
    table = {}

    def put(x):
        table["u"] = x + 1

    def double():
        table["u"] *= 2

    def replace(x):
        table["v"] = table["u"] + x

    def overwrite():
        table["v"] = None

    calls = [(put, np.ones(2)), (double,), (replace, np.ones(2)), (overwrite,)]
    for function, *arguments in calls * 5:
        offload(function, signal=True, detach=True)(*arguments)
    offload_wait()
    assert table["u"].tolist() == [4, 4] and table["v"] is None


def test_background_calls_that_only_write_to_elements_do_not_wait_for_each_other(latch):
    @offload(signal=True, jit=False)  # With a gate it would be compiled anew, behind the latch.
    def step(state, levels, gate=None):
        if gate is not None:
            gate.hold()
        state.u += np.sqrt(levels[0])
        levels[0][:] = 4

    state, levels = Report(np.zeros(2)), [np.ones(2)]
    step(state, levels).wait()
    gate = latch()
    jobs = [step(state, levels, gate), step(state, levels)]
    assert not jobs[1].done()
    gate.open()
    jobs[1].wait()
    same(state.u, 5)


def test_threads_take_turns_on_an_object():
    grid = Grid()
    threads = [threading.Thread(target=lambda: [grid.step() for _ in range(10)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert grid.u[1] == grid.steps == 40
    assert [frame[1] for frame in grid.history] == list(range(1, 41))


def test_threads_may_append_to_one_global_log():
    log = []
    note = offload(in_="x")(lambda x: log.append(x * 2))
    threads = [
        threading.Thread(target=lambda n=n: [note(np.full(1000, n)) for _ in range(20)])
        for n in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert {type(frame) for frame in log} == {np.ndarray}
    assert sorted(frame.mean() for frame in log) == sorted([0, 2, 4, 6] * 20)


def test_an_array_that_the_body_never_touches_stays_and_a_history_costs_one_frame(moved):
    for step in (Grid.step, offload(inout="self")(Grid.step.__wrapped__)):
        grid = Grid()
        moved()
        for _ in range(20):
            step(grid)
            assert moved() == (32 + 8, 32 + 8 + 2 * 32)
        assert all(type(frame) is np.ndarray for frame in grid.history)


@pytest.mark.emulated
@pytest.mark.parametrize("reads", [False, True])
def test_a_long_history_adds_no_work(reads, moved):
    def append(s):
        s.history.append(s.u + 1)

    def continue_from_last(s):
        s.history.append(s.u + s.history[-1])

    step = offload(continue_from_last if reads else append)
    costs = []
    for length in (20, 20, 2000):
        s = Namespace(u=np.ones(2), history=[np.ones(2) for _ in range(length)])
        step(s)
        moved()
        costs.append((python_calls(functools.partial(step, s)), moved()))
        same(s.history[-1], 3 if reads else 2)
    assert costs[2][0] <= costs[1][0] * 1.1 and costs[2][1] == costs[1][1] == (16, 32)


def test_a_present_frame_of_a_long_history_means_its_device_copy():
    @offload
    def step(s):
        s.history.append(s.history[0] + sum(s.history)[0])
        s.first = s.history[0]

    s = Namespace(history=[np.zeros(2) for _ in range(100)])
    with resident(in_=s.history[0]):
        set_on_device(s.history[0], 5)
        step(s)
    same(s.history[-1], 10)
    assert s.first is s.history[0] and len(s.history) == 101


def test_a_returned_operand_that_is_copied_out_is_the_callers_own(moved):
    def step(u):
        u += 1
        return u

    first = u = np.zeros(4)
    assert offload(step)(u) is u and moved() == (32, 32)
    with resident(inout=u):
        moved()
        for _ in range(3):
            u = offload(step)(u)
        assert u is first and moved() == (0, 0)
    same(u, 4)
    with resident(in_=u):
        same(offload(step)(u), 5)
    same(offload(in_="u")(step)(u), 5)
    same(u, 4)


def test_a_returned_operand_in_a_region_can_be_read_unless_it_is_only_handed_back(moved):
    @offload
    def step(u, v):
        u += 1
        return u, v

    u, held = np.zeros(4), types.SimpleNamespace(v=np.zeros(2))
    with resident(inout=[u, held.v]):
        moved()
        for _ in range(20):  # enough for Python to specialise the calls
            u, held.v = step(u, held.v)
            step(u, held.v)
        assert moved() == (0, 0)
        seen, held.v = step(u, held.v)
        assert seen is u and u[0] == 41 and moved() == (0, 32)
        assert step(u, held.v)[0][0] == 42
        assert step.options(signal=True)(u, held.v).result()[0][0] == 43
        late = step.options(signal=True)(u, held.v)
        late.wait()
    assert late.result()[0] is u and u[0] == 44


@pytest.mark.parametrize("signal", [None, True])
def test_state_that_a_body_rebinds_stays_resident(signal, moved):
    class Water:
        def __init__(self):
            self.h, self.flux, self.layers = np.zeros(4), None, [np.zeros(2)]

        @offload(signal=signal)
        def step(self):
            self.flux = np.ones(4) if self.flux is None else self.flux * 2
            self.old, self.h = self.h, self.h - self.flux
            self.layers = [layer + 1 for layer in self.layers]

    water = Water()
    first = water.h
    with resident(inout=water):
        water.step(), water.step(), offload_wait()
        moved()
        for _ in range(3):
            water.step()
        offload_wait()
        assert moved() == (0, 0) and is_present(water) and len(present()) == 6
        with host_access(water.h, "r"):
            same(water.h, -31)
        same(offload(lambda water: water.h)(water), -31)
        water.step()
    assert present() == []
    same([water.h, water.old, water.flux, first], np.outer([-63, -31, 32, 0], np.ones(4)))
    same(water.layers[0], 6)


def test_rebound_state_reaches_the_host_after_an_exception_in_its_region():
    grid = Grid()
    with pytest.raises(KeyError), resident(inout=grid):
        grid.step()
        raise KeyError
    same(grid.u, [3, 1, 1, 1])
    assert present() == []


def test_a_region_takes_an_objects_constant_arrays_as_inputs():
    s = Namespace(u=np.zeros(2), inner=Namespace(ones=np.broadcast_to(1.0, 2)))
    with resident(inout=s):
        offload(lambda s: np.add(s.u, s.inner.ones, out=s.u))(s)
    same(s.u, 1)


def test_an_iterator_over_moved_data_is_refused_before_anything_runs():
    def pulses(grid):
        while True:
            yield grid.steps

    grid = Grid()
    grid.pulses, grid.ticks = pulses(grid), itertools.count()
    with pytest.raises(ClauseError, match=r"grid\.pulses is a generator"):
        offload(lambda grid: grid.u.fill(next(grid.pulses) + 1))(grid)
    same(grid.u, 0)
    offload(lambda grid: grid.u.fill(next(grid.ticks) + 1))(grid)
    same(grid.u, 1)


@pytest.mark.filterwarnings("ignore::offload.HostFallbackWarning")
def test_a_scipy_object_calls_back_into_the_bodys_own_self():
    linalg = pytest.importorskip("scipy.sparse.linalg")

    class Model:
        def __init__(self):
            self.diagonal = np.ones(2)
            self.operator = linalg.LinearOperator((2, 2), self.apply, dtype=float)

        def apply(self, x):
            return self.diagonal * x

        @offload
        def run(self):
            self.diagonal += 1
            return self.operator.matvec(np.ones(2))

    same(Model().run(), 2)


@pytest.mark.filterwarnings("ignore::offload.HostFallbackWarning")
def test_a_scipy_stepper_keeps_its_state_and_sees_the_bodys():
    integrate = pytest.importorskip("scipy.integrate")

    class Model:
        def __init__(self):
            self.rate = np.ones(2)
            self.stepper = integrate.RK45(self.slope, 0, np.ones(2), 100, max_step=0.1)

        def slope(self, t, y):
            return -self.rate * y

        def step(self):
            self.rate += 1
            self.stepper.step()

    plain, moved = Model(), Model()
    for _ in range(3):
        plain.step()
        offload(Model.step)(moved)
    np.testing.assert_allclose(moved.stepper.y, plain.stepper.y)
    assert moved.stepper.nfev == plain.stepper.nfev


def test_descriptors_and_classes_keep_what_a_body_assigns():
    class Doubling:
        def __get__(self, instance, owner):
            return np.ones(2) * vars(instance)["half"] * 2

        def __set__(self, instance, value):
            vars(instance)["half"] = value / 2

    class Model:
        u, total, count = Doubling(), np.zeros(2), 0

        @offload
        def step(self):
            self.u = self.u + 1
            type(self).total = self.total + self.u
            Model.count += 1

    model = Model()
    model.u = np.zeros(2)
    model.step(), model.step()
    assert type(vars(Model)["total"]) is type(model.half) is np.ndarray and Model.count == 2
    same([model.u, Model.total], [[2, 2], [3, 3]])


def test_a_call_leaves_no_garbage_that_holds_arrays():
    gc.collect()
    gc.disable()
    try:
        grid = Grid()
        grid.step()
        old = weakref.ref(grid.u)
        grid.step()
        assert old() is None
    finally:
        gc.enable()


def test_closing_a_generator_leaves_its_region_cleanly():
    x = np.zeros(2)

    def steps():
        with resident(inout=x):
            while True:
                set_on_device(x, 1)
                yield

    for _ in steps():
        break
    same(x, 1)


@pytest.mark.emulated
def test_a_body_that_freezes_its_argument_does_not_affect_the_next():
    x = np.zeros(2)
    with resident(inout=x):
        offload(lambda x: x.setflags(write=False))(x)
        set_on_device(x, 1)
    same(x, 1)
