"""A failure at every backend call of a directive: nothing leaks, and no waiter hangs."""

import gc
import itertools

import numpy as np
import pytest
from held import N, bump, total
from support import PATIENCE

import offload as ol
from offload import ALLOC, FREE, Var, offload_transfer
from offload.backends.emulated.backend import EmulatedPlatform
from offload.backends.emulated.tasks import Task
from offload.runtime import state

CALLS = {
    *("reserve", "scratch", "queue", "synchronous_queue", "has_room", "view", "locate"),
    *("upload", "run", "download", "finish"),
}


class Injected(Exception):
    pass


class Saboteur:
    """Fails one call into the backend, just before it or just after."""

    def __init__(self):
        self.left = None
        self.struck = []

    def install(self, monkeypatch, platform):
        real = platform.open
        monkeypatch.setattr(platform, "open", lambda number: Watched(real(number), self))

    def step(self, name):
        if self.left is not None:
            self.left -= 1
            if self.left == -1:
                self.struck.append(name)
                raise Injected(name)


class Watched:
    def __init__(self, real, saboteur):
        self.real, self.saboteur = real, saboteur

    def __getattr__(self, name):
        def call(*arguments):
            self.saboteur.step(name)
            result = getattr(self.real, name)(*arguments)
            self.saboteur.step(name)
            return Watched(result, self.saboteur) if name.endswith("queue") else result

        return call if name in CALLS else getattr(self.real, name)


@ol.offload(in_="new : ALLOC", inout="temporary", out="old : FREE")
def busy(new, old, temporary):
    temporary += 1
    return new + new


def a_call(new, old, **control):
    return busy.options(pool=ol.Pool(), **control)(new, old, np.zeros(50 * N))


def a_detached_call(new, old, **control):
    return a_call(new, old, detach=True, **control)


def a_transfer(new, old, **control):
    return offload_transfer(in_=Var(new, ALLOC), out=Var(old, FREE), **control)


@pytest.mark.parametrize(
    ("directive", "signal"),
    [(a_call, None), (a_call, True), (a_detached_call, True), (a_transfer, None), (a_transfer, 7)],
)
def test_a_failure_at_each_backend_call(directive, signal, monkeypatch):
    saboteur = Saboteur()
    saboteur.install(monkeypatch, state.current().platform)
    for point in itertools.count():
        new, old = np.ones(1 << 18), np.zeros(N)  # `new` needs a slab of its own
        gc.collect()  # The last round's `Pool` may hold a slab, which would change the calls.
        ol.trim()
        offload_transfer(in_=Var(old, ALLOC))
        earlier = bump.options(signal=True)(old)
        before = ol.present()
        saboteur.left, failed = point, False
        try:
            job = directive(new, old, signal=signal)
            assert signal is None or job.wait(PATIENCE) is None
        except Injected:
            failed = True
        saboteur.left = None
        earlier.wait(PATIENCE)
        assert failed == (len(saboteur.struck) > point)
        if failed and signal is None:
            assert ol.present() == before and total(old) == N
        else:
            assert ol.is_present(new) and not ol.is_present(old)
        if failed and signal is not None:
            with pytest.raises(Injected):
                offload_transfer(wait=job, signal=True).wait(PATIENCE)
            with pytest.raises(ol.OffloadError, match="Injected"):
                total(new)
        ol.release(new if ol.is_present(new) else old)
        if not failed:
            break
    assert old.sum() == N and {"reserve", "upload", "download", "finish"} <= set(saboteur.struck)
    job = None
    ol.offload_wait()
    gc.collect()
    ol.trim()
    assert ol.stats().bytes_in_use == ol.stats().bytes_reserved == 0
    assert not state.current().device(0).memory.charged


@pytest.mark.emulated
@pytest.mark.parametrize("signal", [None, True])
def test_a_fault_at_each_look_at_a_fence(signal, monkeypatch):
    monkeypatch.setenv("OFFLOAD_EMULATED_SEED", "1")
    done, looks = Task.done, []

    def faulty(task):
        looks.append(task)
        if len(looks) > point:
            raise ol.DeviceFaultError("injected")
        return done(task)

    monkeypatch.setattr(Task, "done", faulty)
    for point in itertools.count():
        looks.clear()
        new, old = np.ones(N), np.zeros(N)
        try:
            offload_transfer(in_=Var(old, ALLOC), signal=True)
            a_call(new, old, signal=signal)
            ol.offload_wait()
        except ol.DeviceFaultError:
            with pytest.raises(ol.DeviceFaultError):
                bump(old)
        faulted = len(looks) > point
        assert faulted == (state.current().scheduler.fault is not None)
        ol.shutdown()
        if not faulted:
            break
    assert point > 2


@pytest.mark.emulated
def test_a_device_that_failed_to_start_is_tried_again(monkeypatch):
    def refuse(platform, number):
        raise Injected

    a = np.zeros(N)
    with monkeypatch.context() as broken:
        broken.setattr(EmulatedPlatform, "open", refuse)
        for signal in (None, True):
            with pytest.raises(Injected):
                bump.options(signal=signal)(a).wait(PATIENCE)
    bump(a)
    assert (a == 1).all() and ol.stats().bytes_in_use == 0
