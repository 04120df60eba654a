"""Ctrl-C: it is never swallowed, and the runtime works on."""

import _thread
import contextlib
import gc
import itertools
import signal
import sys
import threading

import numpy as np
import pytest
from held import N, bump, closed, double, total
from support import PATIENCE, run_python

import offload as ol
from offload import ALLOC, Var, offload_transfer
from offload.runtime import state


@pytest.fixture
def ctrl_c():
    """Calling it presses Ctrl-C a moment later."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.disable()  # Python discards an exception in a collection, and Hypothesis has a hook there.
    yield lambda delay=0.03: threading.Timer(delay, _thread.interrupt_main).start()
    gc.enable()
    signal.signal(signal.SIGINT, before)


def test_in_a_wait_the_work_goes_on(latch, ctrl_c):
    gate, a, b = closed(latch), np.zeros(N), np.zeros(N)
    job = bump.options(signal="t")(a, gate)
    for wait in (
        job.wait,
        ol.offload_wait,
        lambda: bump(a),
        lambda: offload_transfer(in_=Var(b, ALLOC), wait="t"),
        ol.shutdown,
    ):
        with pytest.raises(KeyboardInterrupt):
            ctrl_c()
            wait()
        assert not job.done() and not ol.present()
    gate.open()
    ol.offload_wait("t")
    assert total(a) == N and ol.stats().bytes_in_use == 0


def test_in_a_copy_a_region_still_brings_its_data_home(ctrl_c):
    kept, large = np.zeros(N), np.ones(1 << 22)
    bump(large)
    for delay in (0.01, 0.023, 0.037):
        with pytest.raises(KeyboardInterrupt), ol.resident(inout=kept, in_=large):
            bump(kept)
            ctrl_c(delay)
            while True:
                offload_transfer(inout=large)
    assert (kept == 3).all() and (large == 2).all() and not ol.present()
    assert total(large) == 2 * large.size


def interrupted_at(point, work):
    """Raises KeyboardInterrupt at one of the places where CPython looks for signals: on entering
    a Python function, or leaving a C one. Gives False if `work` has fewer such places."""
    places, struck = itertools.count(), []

    def profile(frame, event, argument):
        resumes = event == "call" and frame.f_code.co_flags & 0x20  # perhaps only to be closed
        if event in ("call", "c_return") and not resumes and next(places) == point:
            struck.append(f"{frame.f_code.co_filename}:{frame.f_lineno}")
            raise KeyboardInterrupt

    gc.disable()  # Python discards an exception in a collection, and Hypothesis has a hook there
    try:
        sys.setprofile(profile)
        work()
        sys.setprofile(None)
    except KeyboardInterrupt:
        return struck[0]
    finally:
        gc.enable()
    assert not struck, f"swallowed at {struck[0]}"
    return False


WORK = {
    "resident": lambda u: bump(u),
    "temporary": lambda u: double(*SPARE),
    "signalled": lambda u: total.options(signal="t", stream=1)(u).result(),
    "detached": lambda u: total.options(signal=True, detach=True)(u).result(),
    "transfer": lambda u: offload_transfer(out=u, signal=True).wait(),
}
SPARE = np.zeros((2, 5))


@pytest.mark.emulated
@pytest.mark.parametrize("kind", WORK)
def test_at_every_point_of_a_call(kind):
    u = np.zeros(N)
    offload_transfer(in_=Var(u, ALLOC))
    WORK[kind](u)
    for point in itertools.count():
        expected = total(u) + N
        earlier = bump.options(signal=True)(u)
        place = interrupted_at(point, lambda: WORK[kind](u))
        found = total.options(signal=True, detach=True)(u).result(PATIENCE)
        assert found in (expected, expected + N * (kind == "resident")), place
        assert earlier.done() and ol.device_number() == -1, place
        for operation in state.current().scheduler.operations():
            assert state.current().scheduler.wait(operation), place
        if not place:
            break
    assert point > 30 and ol.stats().bytes_in_use == u.nbytes
    assert state.current().device(0).memory.charged == u.nbytes


divide = ol.offload(lambda u, by: 1 / by)


def divide_by_zero(u):
    with contextlib.suppress(ZeroDivisionError):
        divide(u, 0)


PREPARED = {
    "resident": lambda u: bump(u),
    "temporary": lambda u: double(*SPARE),
    "returning": lambda u: total(u),
    "failing": divide_by_zero,
    "transfer": lambda u: offload_transfer(out=u),
    "allocation": lambda u: ol.allocate(None, 8),
}


@pytest.mark.emulated
@pytest.mark.parametrize("kind", PREPARED)
def test_at_every_point_of_a_prepared_directive(kind, replays):
    u = np.zeros(N)
    offload_transfer(in_=Var(u, ALLOC))
    scheduler = state.current().scheduler
    for point in itertools.count():
        for _ in range(4):
            divide(u, 1)
            PREPARED[kind](u)
        expected = total(u)
        replays.clear()
        place = interrupted_at(point, lambda: PREPARED[kind](u))
        assert place or replays or kind == "allocation"
        found = total.options(signal=True, detach=True)(u).result(PATIENCE)
        assert found in (expected, expected + N * (kind == "resident")), place
        assert ol.device_number() == -1, place
        for operation in scheduler.operations():
            assert scheduler.wait(operation), place
        assert scheduler.in_flight.solo is None, place
        if not place:
            break
    gc.collect()
    assert point > 5 and ol.stats().bytes_in_use == u.nbytes
    assert state.current().device(0).memory.charged == u.nbytes


@pytest.mark.emulated
def test_a_signal_handler_cannot_wait_for_the_call_that_it_interrupted():
    done = run_python("""
        import signal, threading
        import numpy as np
        from offload import ClauseError, offload, offload_transfer, resident

        handled = threading.Event()

        @offload(split="x")
        def step(x):
            if not handled.is_set():
                signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
                handled.wait()
            x += 1

        def checkpoint(*_):
            try:
                offload_transfer(out=x)
            except ClauseError as error:
                print(error)
            handled.set()

        x = np.zeros(2)
        signal.signal(signal.SIGUSR1, checkpoint)
        with resident(inout=x):
            step(x)
        print(x)
    """)
    assert "set a flag" in done.stdout and "[1. 1.]" in done.stdout, done.stderr


@pytest.mark.emulated
@pytest.mark.parametrize("kind", PREPARED)
def test_a_signal_handler_may_look_at_every_point_of_a_prepared_directive(kind, replays):
    u = np.zeros(N)
    offload_transfer(in_=Var(u, ALLOC))
    scheduler, memory = state.current().scheduler, state.current().device(0).memory
    for point in itertools.count():
        for _ in range(4):
            divide(u, 1)
            PREPARED[kind](u)
        places = itertools.count()

        def handler(frame, event, argument, places=places, point=point):
            if event in ("call", "c_return") and next(places) == point:
                ol.stats()

        sys.setprofile(handler)
        try:
            PREPARED[kind](u)
        finally:
            sys.setprofile(None)
        gc.collect(0)
        assert ol.stats().bytes_in_use == memory.charged == u.nbytes, point
        assert not scheduler.in_flight and memory.arena.in_use >= u.nbytes, point
        if next(places) <= point:
            break
    gc.collect()
    ol.release(u)
    ol.trim()
    assert point > 5 and memory.arena.in_use == 0
