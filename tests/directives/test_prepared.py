"""A directive that comes back is replayed. Each guard must send a changed one the general way."""

import functools
import gc
import signal
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from held import Boom, N, bump, closed, double
from support import PATIENCE

import offload as ol
from offload import ALLOC, FREE, REUSE, Var, offload, offload_transfer, resident

WARM = range(4)
GAIN = 2.0


def scale(a, b):
    np.multiply(a, GAIN, out=b)


def test_calls_and_transfers_are_replayed_with_each_calls_own_values(replays):
    @offload(in_="a", out="b")
    def shift(a, b, by=1, *, twice=False):
        b[:] = a + by * (1 + twice)

    a, b = np.zeros(5), np.zeros(5)
    for n in range(6):
        a[:] = n
        shift(a, b, by=n, twice=n % 2 == 1)
        assert (b == n + n * (1 + n % 2)).all()
    assert len(replays) >= 3 and ol.stats().bytes_to_device == ol.stats().bytes_to_host == 6 * 40
    with resident(nocopy=a):
        for source in (a, Var(a, REUSE), [a]):
            replays.clear()
            for n in range(5):
                a[:] = n
                offload_transfer(in_=source)
                a[:] = -1
                offload_transfer(out=source)
                assert (a == n).all()
            assert len(replays) >= 4
    assert ol.stats().bytes_to_device == 21 * 40 and ol.stats().bytes_in_use == 0


def test_a_change_of_presence_is_seen(replays):
    call, a, b = offload(scale), np.ones(3), np.zeros(3)
    for _ in WARM:
        call(a, b)
    with resident(in_=a):
        a[:] = 5
        for _ in WARM:
            call(a, b)
            assert (b == 2).all()
    call(a, b)
    assert (b == 10).all() and len(replays) >= 2
    offload_transfer(in_=Var(a, ALLOC))
    for _ in WARM:
        offload_transfer(in_=a)
    offload_transfer(nocopy=Var(a, FREE))
    with pytest.raises(ol.NotPresentError):
        offload_transfer(in_=a)


def test_a_new_array_at_a_dead_ones_address_is_not_present(replays):
    call, b, owner = offload(scale), np.zeros(3), ol.pinned_empty(3)
    owner[:], address = 1, owner.ctypes.data
    offload_transfer(in_=Var(owner, ALLOC))
    for _ in WARM:
        call(owner, b)
    del owner
    owner = ol.pinned_empty(3)
    owner[:] = 7
    call(owner, b)
    assert replays and owner.ctypes.data == address and (b == 14).all()


def test_changed_globals_and_code_are_seen(replays, monkeypatch):
    call, a, b = offload(lambda a, b: scale(a, b)), np.ones(3), np.zeros(3)
    changes = {"GAIN": 3.0}, {"GAIN": np.arange(3.0)}, {"scale": lambda a, b: b.fill(9)}
    for change, expected in zip(changes, (3, np.arange(3.0), 9), strict=True):
        for _ in WARM:
            call(a, b)
        for name, value in change.items():
            monkeypatch.setitem(globals(), name, value)
        call(a, b)
        assert (b == expected).all()
    assert replays


@pytest.mark.parametrize("route", ["globals()['W']", "given()", "abs(0)"])
def test_an_array_that_the_code_comes_to_reach_is_found(route, replays):
    w, u = np.zeros(2), np.zeros(2)
    names = {"W": 0, "given": functools.partial(lambda k: k, k=0), "__name__": "program"}
    exec(f"def take(u): u[:] = {route}", names)
    take = offload(names["take"])
    for _ in WARM:
        take(u)
    names["W"] = names["given"].keywords["k"] = w
    names["abs"] = lambda _: w
    with resident(inout=w):
        bump(w)
        take(u)
    assert (u == 1).all()


def test_a_profile_may_begin_while_other_threads_replay():
    def work():
        while not finished.is_set():
            double(a, b)

    a, b, finished, interval = np.ones(N), np.zeros(N), threading.Event(), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(3) as threads:
        jobs = [threads.submit(work) for _ in range(3)]
        try:
            for _ in range(150):
                with ol.profile():
                    double(a, b)
        finally:
            finished.set()
            sys.setswitchinterval(interval)
    assert [job.result() for job in jobs] == [None] * 3 and (b == 2).all()


@pytest.mark.emulated
def test_the_default_device_is_seen(replays, monkeypatch):
    monkeypatch.setenv("OFFLOAD_EMULATED_DEVICES", "2")
    where, entered, leave = offload(lambda: ol.device_number()), *(threading.Event() for _ in "ab")

    def in_region():
        with resident(target=1):
            assert [where() for _ in WARM] == [1] * 4
            entered.set()
            leave.wait(PATIENCE)

    thread = threading.Thread(target=in_region)
    thread.start()
    assert entered.wait(PATIENCE) and replays
    assert [where() for _ in WARM] == [0] * 4
    leave.set()
    thread.join()
    assert [where() for _ in WARM] == [0] * 4
    ol.set_default_target(1)
    assert where() == 1


def test_one_array_twice_and_two_equal_views_are_told_apart(replays):
    same, a = offload(lambda x, y: x is y), np.zeros(4)
    view = a[:]
    other = a[:]
    for _ in WARM:
        assert same(view, view) and not same(view, other)
    assert replays


def test_buffers_are_told_apart(replays):
    @offload(nocopy="u, v")
    def step(u, v):
        v[:] = u + 1

    first, second = ol.allocate("first", 3), ol.allocate(None, 3)
    offload_transfer(in_=Var(np.zeros(3), into=first))
    for u, v in [(first, second), (second, first)] * 4 + [("first", second), (second, "first")] * 4:
        step(u, v)
    assert (first.read() == 16).all() and len(replays) >= 8
    first.free()
    with pytest.raises(ol.NotPresentError):
        step(first, second)


def test_results_of_every_kind_come_back(replays):
    @offload
    def give(a, kind):
        a += 1
        return (None, float(a[0]), a[0], a * 2, a, {"half": a[:2]})[kind]

    a = np.zeros(4)
    for kind in [0, 0, 0, 1, 2, 3, 4, 5, 0]:
        found, n = give(a, kind), a[0]
        expected = (None, float(n), n, a * 2, a, {"half": a[:2]})[kind]
        assert repr(found) == repr(expected) and (found is a) == (kind == 4)
    assert len(replays) >= 6 and a[0] == 9
    with resident(inout=a):
        for n in range(10, 15):
            assert give(a, 4)[0] == n
        kept = give.options(fetch=False)
        assert [float(kept(a, 2)) for _ in WARM] == [15, 16, 17, 18]


def test_a_failure_copies_nothing_back_and_leaves_nothing_behind(replays):
    @offload
    def step(a, fail):
        a += 1
        if fail:
            raise Boom

    a = np.zeros(3)
    for fail in [False] * 4 + [True, False, True, False]:
        if fail:
            with pytest.raises(Boom):
                step(a, True)
        else:
            step(a, False)
    assert (a == 6).all() and len(replays) >= 5
    assert ol.stats().bytes_in_use == 0 and ol.stats().bytes_to_host == 6 * a.nbytes


def test_a_view_that_a_body_has_reshaped_is_not_given_again(replays):
    @offload
    def shape_of(a, flatten):
        before = a.ndim
        if flatten:
            a.__setattr__("shape", (6,))
        return before

    a = np.zeros((2, 3))
    assert [shape_of(a, n == 4) for n in range(8)] == [2] * 8 and replays


def test_it_holds_no_array_and_no_memory(replays):
    call, a, b = offload(scale), np.ones(1 << 19), np.zeros(1 << 19)
    for _ in WARM:
        call(a, b)
    gone = weakref.ref(a)
    del a
    ol.trim()
    assert replays and gone() is None and ol.stats().bytes_reserved == 0
    function = offload(lambda x: None)
    for _ in WARM:
        function(b)
    gone = weakref.ref(function.__wrapped__)
    del function
    gc.collect()
    assert gone() is None


def test_it_follows_signalled_work_and_is_seen_by_a_profile(replays, latch):
    gate, a, b = closed(latch), np.zeros(N), np.zeros(N)
    with resident(in_=a):
        for _ in WARM:
            double(a, b)
        bump.options(signal=True)(a, gate)
        threading.Timer(0.02, gate.open).start()
        double(a, b)
        assert replays and (b == 2).all()
        for _ in WARM:
            double(a, b)
        with ol.profile() as seen:
            double(a, b)
        assert [site.calls for site in seen.sites] == [1]


_hooks = {}


def pause(name):
    """The hook passes for a library's object, so that the call can still be prepared."""
    _call_hook(name)


_call_hook = type("Hook", (), {"__module__": "threading", "__call__": lambda _, n: _hooks[n]()})()


def slow_bump(a, hook):
    if hook:
        pause(hook)
    a += 1


@pytest.mark.parametrize("follower", ["call", "signalled call", "transfer", "host"])
def test_another_thread_orders_behind_it(follower, replays):
    call, a, seen = offload(slow_bump), np.zeros(4), []
    total = offload(lambda a: a.sum())
    issued = threading.Event()

    def follow():
        if follower == "signalled call":
            job = total.options(signal=True)(a)
            assert not job.done()
            issued.set()
            seen.append(job.result())
        elif follower == "call":
            seen.append(total(a))
        elif follower == "transfer":
            offload_transfer(out=a)
            seen.append(a.sum())
        else:
            with ol.host_access(a, "r"):
                seen.append(a.sum())

    def let_it_issue():
        thread.start()
        scheduler = ol.runtime.state.current().scheduler
        for _ in range(PATIENCE * 1000):
            if len(scheduler.in_flight) > 1 and (follower != "signalled call" or issued.is_set()):
                break
            thread.join(0.001)
        assert not seen

    thread, _hooks["x"] = threading.Thread(target=follow), let_it_issue
    with resident(in_=a):
        for _ in WARM:
            call(a, "")
        replays.clear()
        call(a, "x")
        thread.join(PATIENCE)
    assert len(replays) == 1 and seen == [20]


def test_a_signal_handler_cannot_wait_for_it(replays, monkeypatch):
    call, a, errors = offload(slow_bump), np.zeros(4), []

    def checkpoint(*_):
        try:
            offload_transfer(out=a)
        except ol.ClauseError as error:
            errors.append(str(error))

    with resident(inout=a):
        for _ in WARM:
            call(a, "")
            offload_transfer(out=a)
        queue = type(ol.runtime.state.current().device(0).start().synchronous_queue())
        finish = vars(queue)["finish"]

        def interrupted(self, after):
            monkeypatch.setattr(queue, "finish", finish)
            signal.raise_signal(signal.SIGUSR1)
            return finish(self, after)

        before = signal.signal(signal.SIGUSR1, checkpoint)
        call(a, "")
        monkeypatch.setattr(queue, "finish", interrupted)
        replays.clear()
        call(a, "")
        line = sys._getframe().f_lineno - 1
        signal.signal(signal.SIGUSR1, before)
    assert len(replays) == 1 and (a == 6).all()
    assert len(errors) == 1 and f"{__file__}:{line}" in errors[0] and "set a flag" in errors[0]


def test_a_graph_is_replayed_only_with_the_scalars_that_it_captured(replays, monkeypatch):
    @offload(graph=True)
    def axpy(a, by):
        a += GAIN * by

    a, expected = np.zeros(4), 0
    with resident(inout=a):
        for gain, by in [(2.0, 1.0)] * 5 + [(2.0, 3.0)] * 5 + [(5.0, 3.0)] * 5 + [(2.0, 1.0)]:
            monkeypatch.setitem(globals(), "GAIN", gain)
            axpy(a, by)
            expected += gain * by
    assert (a == expected).all() and len(replays) >= 9


def test_allocations_from_the_cache_keep_every_rule(monkeypatch):
    monkeypatch.setenv("OFFLOAD_MEMORY_LIMIT", "4096")
    ol.allocate("warm", 1).free()
    kept = [ol.allocate("named", 128), ol.allocate(None, 128)]
    with pytest.raises(ol.ClauseError, match="already exists"):
        ol.allocate("named", 128)
    assert ol.allocate("named", 128, exist_ok=True).name == "named"
    with pytest.raises(ol.OutOfDeviceMemoryError, match=r"test_prepared\.py"):
        ol.allocate(None, 384)
    del kept
    assert ol.allocate(None, 384).nbytes == 3072
    assert [entry.name for entry in ol.present()] == ["named"]
    assert ol.stats().peak_bytes_in_use == 4096 and ol.stats().driver_allocations == 1
