"""The memory that is lent for temporaries, with a small cache standing in for CuPy's pool."""

import contextlib
import threading

import numpy as np
import pytest
from held import bump

import offload as ol
from offload.backends.emulated.backend import EmulatedBackend

pytestmark = pytest.mark.emulated
MIB = 1 << 20


class Cache:
    """Keeps what it has been lent until it is trimmed."""

    __module__ = "cupy"  # a call would hold what is in an object of the user's until it has ended

    def __init__(self, source):
        self.source, self.loans, self.asking = source, {}, 0

    def take(self, nbytes):
        if nbytes not in self.loans:
            self.asking = nbytes  # CuPy 14 counts a request before it has been granted
            try:
                self.loans[nbytes] = self.source(nbytes)
            finally:
                self.asking = 0
        return self.loans[nbytes].address

    def used(self):
        return 0

    def held(self):
        return sum(self.loans) + self.asking

    def trim(self):
        self.loans.clear()


class Kernels:
    """A fence that is done only once it has been waited for."""

    waited = False

    def done(self):
        return self.waited

    def wait(self, deadline=None):
        self.waited = True
        return True


@pytest.fixture
def caches():
    return []


@pytest.fixture
def take(caches, monkeypatch):
    """Allocates from the newest cache."""

    def scratch(backend, source):
        caches.append(Cache(source))
        return caches[-1]

    monkeypatch.setattr(EmulatedBackend, "scratch", scratch)
    return lambda nbytes: caches[-1].take(nbytes)


@ol.offload
def run(work, *arguments):
    return work(*arguments)


def test_temporaries_and_entries_share_the_limit_and_make_way_for_each_other(take, monkeypatch):
    monkeypatch.setenv("OFFLOAD_MEMORY_LIMIT", "16M")
    run(take, 12 * MIB)
    held = ol.allocate("held", 10 * MIB, np.uint8)
    with pytest.raises(ol.OutOfDeviceMemoryError, match="held"):
        run(take, 12 * MIB)
    held.free()
    run(take, 16 * MIB)
    assert ol.stats().bytes_reserved == ol.stats().peak_bytes_in_use == 16 * MIB


def test_a_pool_releases_its_cache_before_it_refuses(take):
    pool = ol.Pool(limit="4M")
    for nbytes in (2 * MIB, 3 * MIB, 4 * MIB):
        run.options(pool=pool)(take, nbytes)
    assert pool.stats().bytes_reserved == 4 * MIB
    with pytest.raises(ol.OutOfDeviceMemoryError, match=r"limit=4\.0 MiB"):
        run.options(pool=pool)(take, 5 * MIB)
    pool.trim()
    assert pool.stats().bytes_reserved == ol.stats().bytes_reserved == 0


def test_what_a_cache_drops_is_reused_only_behind_the_kernels(take, caches, monkeypatch):
    kernels = Kernels()
    monkeypatch.setattr(EmulatedBackend, "kernels", lambda backend: (kernels,))
    first = run.options(pool=(pool := ol.Pool()))(take, 4 * MIB)
    caches[-1].trim()
    assert run.options(pool=pool)(take, 4 * MIB) != first
    kernels.wait()
    assert run.options(pool=pool)(take, 3 * MIB) == first


@pytest.mark.parametrize("afterwards", ["pass", "raise MemoryError"])
def test_a_refusal_that_thrust_swallows_still_fails_the_call(take, afterwards):
    thrust = {}
    source = f"def sort(take):\n try: take(5 << 20)\n except MemoryError: {afterwards}"
    exec(compile(source, "cupy/cuda/thrust.pyx", "exec"), thrust)
    with pytest.raises(ol.OutOfDeviceMemoryError):
        run.options(pool=ol.Pool(MIB))(thrust["sort"], take)


def test_a_body_may_catch_a_refusal_itself(take):
    def frugal():
        with contextlib.suppress(ol.OutOfDeviceMemoryError):
            take(5 * MIB)
        return "made do"

    assert run.options(pool=ol.Pool(MIB))(frugal) == "made do"


def test_calls_that_have_not_begun_do_not_crowd_out_a_temporary(take, monkeypatch):
    monkeypatch.setenv("OFFLOAD_MEMORY_LIMIT", "16M")
    a = np.zeros(4 * MIB, np.uint8)
    later = threading.Thread(target=lambda: [bump.options(signal=True)(a) for _ in range(5)])

    def work(on_device):
        later.start()
        later.join()
        take(6 * MIB)

    run(work, a)
    ol.offload_wait()
    assert (a == 5).all()
