"""Signals and tags: what a wait covers, and what never waits."""

import asyncio
import time

import numpy as np
import pytest
from held import Boom, N, bump, closed, double, explode, total

import offload as ol
from offload import ALLOC, FREE, REUSE, Var, offload_transfer, offload_wait, signaled
from offload.runtime.scheduling import tags

emulated = pytest.mark.emulated


def test_a_signalled_body_returns_before_it_ends(latch):
    gate, a = closed(latch), np.ones(N)
    job = total.options(signal="sum")(a, gate)
    assert isinstance(job, ol.Signal)
    assert not job.done() and not signaled("sum") and "running" in repr(job)
    for wait in (job.wait, job.result):
        for timeout in (0, 0.01):
            with pytest.raises(TimeoutError, match=r"test_waiting\.py"):
                wait(timeout)
    gate.open()
    assert job.result() == job.result(timeout=0) == N
    assert job.done() and signaled("sum")


def test_polling_alone_brings_the_outputs():
    a, b = np.ones(N), np.zeros(N)
    double.options(signal="t")(a, b)
    while not signaled("t"):
        time.sleep(0)
    assert (b == 2).all()


def test_a_chain_of_transfers_and_bodies_never_blocks_the_host(latch):
    gate, u = closed(latch), np.ones(N)
    bump.options(signal="first")(np.zeros(N), gate)
    jobs = [
        offload_transfer(nocopy=Var(u, ALLOC), wait="first", signal="room"),
        offload_transfer(in_=Var(u, REUSE), wait="room", signal="up"),
        bump.options(wait="up", signal="run")(u),
        offload_transfer(out=Var(u, FREE), wait="run", signal="down"),
        ol.allocate("later", N, wait="down", signal=True).signal,
    ]
    assert not any(job.done() for job in jobs)
    assert (u == 1).all() and not ol.is_present(u)
    gate.open()
    jobs[-1].wait()
    assert all(job.done() for job in jobs) and (u == 2).all()


@emulated
def test_a_signalled_allocation_does_not_wait_for_start_up(monkeypatch, latch):
    from offload.backends import discovery

    gate, discover = latch(), discovery.discover
    monkeypatch.setattr(
        discovery, "may_use_gpu", lambda settings: not asked and not asked.append(1)
    )
    monkeypatch.setattr(discovery, "discover", lambda settings: gate.hold() or discover(settings))
    asked, u = [], np.ones(N)
    room = offload_transfer(nocopy=Var(u, ALLOC), signal="room")
    named = ol.allocate("d", N, signal="d")
    up = offload_transfer(in_=Var(u, into="d"), wait="d", signal=True)
    assert not (room.done() or up.done() or signaled("d")) and ol.is_present(u)
    gate.open()
    assert (named.read() == 1).all()


def test_a_large_named_buffer_is_allocated_filled_and_read_by_signals():
    u = np.ones(17_000_000, np.float32)
    ol.allocate("d", u.shape, u.dtype, signal="room")
    offload_transfer(in_=Var(u, into="d"), wait="room", signal="up")
    last = ol.offload(nocopy="d")(lambda d: d[-1] + d[0])
    assert last.options(wait="up", signal=True)("d").result() == 2
    with pytest.raises(ol.NotPresentError):
        offload_transfer(in_=Var(u, into="typo"), signal="never")
    with pytest.raises(ol.SignalError):
        offload_wait("never")


@pytest.mark.parametrize("tag", [0, 1, "", "t", 2.5, ("a", 1), (), frozenset({1}), object()])
def test_any_hashable_is_a_tag(tag, latch):
    gate, a = closed(latch), np.zeros(N)
    assert isinstance(bump.options(signal=tag)(a, gate), ol.Signal)
    after = offload_transfer(wait=tag, signal=True)
    assert not signaled(tag) and not after.done()
    gate.open()
    offload_wait(tag)
    assert (a == 1).all()
    offload_wait(tag)


def test_an_array_is_a_tag_by_its_address():
    a = np.zeros(N)
    bump.options(signal=a)(a)
    offload_wait(a[:10])
    assert (a == 1).all()
    for other in (a[1:], a.copy()):
        with pytest.raises(ol.SignalError):
            offload_wait(other)


def test_true_false_and_none_are_not_the_tags_one_and_zero(latch):
    gate, a = closed(latch), np.zeros(N)
    assert bump.options(signal=False)(a) is None and bump.options(signal=None)(a) is None
    bump.options(signal=True)(a).wait()
    for tag in (0, 1):
        with pytest.raises(ol.SignalError):
            signaled(tag)
        bump.options(signal=tag)(a, gate)
    offload_transfer(wait=[None, False])
    offload_wait(None)
    with pytest.raises(ol.SignalError, match="Signal"):
        offload_transfer(wait=True, signal=True)


def test_a_tag_never_signalled_is_refused_before_anything_happens():
    a = np.zeros(N)
    for attempt in (
        lambda: offload_wait("nope"),
        lambda: signaled("nope"),
        lambda: bump.options(wait="nope")(a),
        lambda: bump.options(wait="nope", signal="nope")(a),
        lambda: offload_transfer(in_=Var(a, ALLOC), wait=[None, "nope"], signal=True),
    ):
        with pytest.raises(ol.SignalError, match="nope"):
            attempt()
    assert not a.any() and not ol.present()
    with pytest.raises(ol.ClauseError, match="hashable"):
        bump.options(signal={})


def test_a_tag_used_again_covers_both_operations(latch):
    gate, a, b = closed(latch), np.zeros(N), np.zeros(N)
    bump.options(signal="t", stream=1)(a, gate)
    bump.options(signal="t", stream=2)(b).wait()
    assert not signaled("t")
    gate.open()
    offload_wait("t")
    assert (a == 1).all()


def test_only_the_latest_finished_tags_are_remembered(monkeypatch):
    assert tags.REMEMBERED == 65_536
    monkeypatch.setattr(tags, "REMEMBERED", 4)
    for tag in (0, 1, 2, 3, 0, 4):
        offload_transfer(signal=tag).wait()
    offload_wait(0, 2, 3, 4)
    with pytest.raises(ol.SignalError):
        offload_wait(1)


@emulated
def test_tags_are_per_device(monkeypatch, latch):
    monkeypatch.setenv("OFFLOAD_EMULATED_DEVICES", "3")
    gate, a, b = latch(), np.zeros(N), np.zeros(N)
    bump.options(signal="t", target=0)(a, gate)
    bump.options(signal="t", target=1)(b)
    offload_wait("t", target="mic:1")
    offload_wait(target=1)
    assert (b == 1).all() and signaled("t", target=4)
    assert not signaled("t") and not signaled("t", target=0)
    with pytest.raises(ol.SignalError, match="device 2"):
        offload_wait("t", target=2)
    gate.open()
    offload_wait("t")
    assert (a == 1).all()


def test_a_wait_takes_tags_signals_and_lists_of_them():
    arrays = np.zeros((4, N))
    jobs = [bump.options(signal=n, stream=n)(row) for n, row in enumerate(arrays)]
    assert total.options(wait=[0, None, [jobs[1]]])(np.ones(3)) == 3
    assert arrays[:2].all()
    offload_wait([2, None], jobs[3])
    assert arrays.all()


def test_polling_and_waiting_are_refused_in_a_body():
    offload_transfer(signal="t").wait()
    for directive in (offload_wait, signaled):
        with pytest.raises(ol.ClauseError, match="inside"):
            ol.offload(lambda call: call("t"))(directive)


def test_await_leaves_the_event_loop_free(latch):
    gate = closed(latch)

    async def main():
        jobs = [total.options(signal=True)(np.full(N, float(n)), gate) for n in range(3)]
        together = asyncio.gather(*jobs)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(jobs[0], 0.01)
        assert not together.done()
        gate.open()
        assert await together == [0, N, 2 * N]
        assert await jobs[1] == N
        with pytest.raises(Boom):
            await explode.options(signal=True)(np.zeros(N))

    asyncio.run(main())


def test_on_the_host_a_signalled_call_follows_work_in_flight_and_is_finished():
    a = np.zeros(N)
    bump.options(signal=True)(a)
    job = total.options(if_=False, signal="host")(a)
    assert job.done() and signaled("host") and job.result() == N
    failed = explode.options(if_=False, signal=True)(a)
    with pytest.raises(Boom):
        failed.result()


@emulated
def test_thousands_of_calls_can_queue_behind_one_that_is_held(latch):
    gate, a = latch(), np.zeros(4)
    bump.options(signal=True)(a, gate)
    jobs = [bump.options(signal=True)(a) for _ in range(2000)]
    assert not jobs[0].done()
    gate.open()
    jobs[-1].wait()
    assert (a == 2001).all()
