"""What follows what: shared bytes, streams and detached bodies."""

import functools
import threading
import time

import numpy as np
import pytest
from held import N, bump, closed, double, total
from support import PATIENCE

import offload as ol
from offload import ALLOC, FREE, REUSE, Var, offload_transfer, offload_wait


def test_a_forgotten_wait_cannot_corrupt_host_data(latch):
    gate = closed(latch)
    a, b, c = np.ones(N), np.zeros(N), np.zeros(N)
    double.options(stream=1)(a, b, gate)
    double.options(stream=2)(b, c)  # reads what the first writes
    double.options(stream=3)(a, b)  # and this overwrites what the second reads
    bump.options(stream=4)(b)
    gate.open()
    offload_wait()
    assert (b == 3).all() and (c == 4).all()


def test_a_forgotten_wait_cannot_corrupt_device_data(latch):
    gate = closed(latch)
    a, fives, early = np.ones(N), np.full(N, 5.0), np.zeros(N)
    offload_transfer(in_=Var(a, ALLOC), signal=True)
    bump.options(stream=1)(a, gate)
    offload_transfer(out=Var(a, into=early), signal=True)
    offload_transfer(in_=Var(fives[:10], into=a[:10]), signal=True)
    last = offload_transfer(out=Var(a, FREE), signal=True)
    gate.open()
    last.wait()
    offload_wait()
    assert (early == 2).all() and (a[:10] == 5).all() and (a[10:] == 2).all()


def test_independent_copies_and_streams_pass_a_held_kernel(latch):
    gate = closed(latch)
    a, b, back = np.zeros(N), np.ones(N), np.zeros(N)
    held = bump.options(stream="slow")(a, gate)
    behind = total.options(stream="slow")(np.ones(N))
    offload_transfer(in_=Var(b, ALLOC), signal=True).wait()
    bump.options(stream="fast")(b)
    offload_wait(stream="fast")
    bump(b)
    offload_transfer(out=Var(b, into=back), signal=True).wait()
    assert (back == 3).all() and not held.done() and not behind.done()


def test_work_on_one_slice_does_not_wait_for_another(latch):
    gate, a = closed(latch), np.zeros(2 * N)
    with ol.resident(inout=a):
        held = bump.options(stream=1)(a[:N], gate)
        bump.options(stream=2)(a[N:]).wait()
        assert not held.done()
        gate.open()
    assert (a == 1).all()


def test_bodies_share_an_operand_only_if_its_host_array_is_read_only(latch):
    gate, frozen, plain = closed(latch), np.ones(N), np.ones(N)
    frozen.flags.writeable = False
    offload_transfer(in_=Var([frozen, plain], ALLOC))
    total.options(stream=1)(frozen, gate)
    total.options(stream=1)(plain)
    blocked = total.options(stream=2)(plain)
    assert total(frozen) == N and not blocked.done()


def test_a_stream_orders_transfers_and_bodies_that_share_nothing(latch):
    gate, a, label = closed(latch), np.zeros(N), np.zeros(1)
    bump.options(stream=label)(a, gate)
    copy = offload_transfer(in_=Var(np.ones(N), ALLOC, FREE), stream=label)
    offload_wait(stream="another")
    assert not copy.done()
    gate.open()
    offload_wait(stream=label)
    assert (a == 1).all() and copy.done()


@pytest.mark.emulated
def test_host_memory_orders_work_across_devices(monkeypatch, latch):
    monkeypatch.setenv("OFFLOAD_EMULATED_DEVICES", "2")
    gate, a = latch(), np.zeros(N)
    bump.options(signal=True, target=0)(a, gate)
    second = total.options(signal=True, target=1)(a)
    gate.open()
    assert second.result() == N


def test_a_detached_body_holds_neither_the_caller_nor_those_that_follow_it(latch):
    closed(latch)
    go, threads, a = threading.Event(), [], np.zeros(N)

    @ol.offload
    def step(a, note):
        note()
        a += 1

    def note():
        assert go.wait(10)
        threads.append(threading.current_thread())

    first = step.options(detach=True, signal=True)(a, note)
    up = offload_transfer(in_=Var(a, ALLOC), signal=True)
    second = step.options(signal=True)(a, note)
    down = offload_transfer(out=Var(a, REUSE), signal=True)
    assert not any(job.done() for job in (first, up, second, down))
    assert total(np.ones(N)) == N
    go.set()
    down.wait()
    assert (a == 2).all() and len(threads) == 2 and threading.current_thread() not in threads


def test_unrelated_detached_bodies_do_not_wait_for_each_other(latch):
    gate, (a, b, c) = closed(latch), (np.zeros(N) for _ in range(3))
    detached = {"detach": True, "signal": True}
    with ol.resident(inout=[a, b, c]):
        bump.options(**detached)(c).wait()
        held = [total.options(**detached)(a, gate) for _ in range(40)]
        follower = bump.options(signal=True)(a)
        for _ in range(40):
            bump.options(**detached)(b)
            bump.options(signal=True)(b).wait(PATIENCE)
        assert not held[0].done() and not follower.done()
        gate.open()
    assert (a == 1).all() and (b == 80).all()


def test_detached_bodies_that_meet_one_present_array_keep_their_order():
    table, second_began = functools.cache(lambda: np.ones(8)), threading.Event()

    @ol.offload(in_="a", detach=True, signal=True)
    def weigh(a, before):
        before()
        return (a * table()).sum()

    with ol.resident(in_=table()):
        first = weigh(np.ones(8), lambda: second_began.wait(PATIENCE) and time.sleep(0.05))
        second = weigh(np.ones(8), second_began.set)
        assert first.result() == second.result() == 8


STEPS, LOG = 0, []


def count(x, _):
    global STEPS
    before = STEPS
    time.sleep(0.002)
    STEPS = before + 1
    x[:] = STEPS


def log(x, _):
    time.sleep(0.02 / float(x[0]))
    LOG.append(float(x[0]))


def draw(x, generator):
    time.sleep(0.02 / float(x[0]))
    x[:] = np.random.normal() if generator is None else generator.normal()


@pytest.mark.parametrize(("body", "seed"), [(count, None), (log, None), (draw, None), (draw, 5)])
def test_detached_bodies_that_share_python_state_keep_their_order(body, seed):
    def run(function):
        global STEPS
        STEPS, LOG[:] = 0, []
        np.random.seed(0)
        generator = seed and np.random.default_rng(seed)
        arrays = [np.full(2, n + 1.0) for n in range(6)]
        for x in arrays:
            function(x, generator)
        offload_wait()
        return STEPS, [*LOG], np.array(arrays).tolist()

    assert run(ol.offload(body, detach=True, signal=True)) == run(body)


def test_detached_bodies_run_at_the_same_time():
    meeting = threading.Barrier(3, timeout=PATIENCE)
    meet = ol.offload(lambda wait: wait(), detach=True, signal=True)
    assert sorted(job.result() for job in [meet(meeting.wait) for _ in range(3)]) == [0, 1, 2]


@pytest.mark.gpu
def test_on_a_gpu_a_signalled_body_runs_on_the_calling_thread():
    job = ol.offload(lambda who: who()).options(signal=True)(threading.get_ident)
    assert job.result() == threading.get_ident()
