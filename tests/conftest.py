"""One suite for both backends: `OFFLOAD_BACKEND` chooses, or else a GPU if there is one."""

import functools
import gc
import os

import pytest
from support import Latch

import offload
from offload.backends.discovery import may_use_gpu
from offload.runtime.directives import compiled
from offload.runtime.directives.prepared import PreparedDirective
from offload.settings import read_settings


@functools.cache
def default_backend():
    try:
        return offload.devices()[0].backend
    finally:
        offload.shutdown()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and default_backend() != "cuda":
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def runtime(request, monkeypatch):
    """Every test starts with an empty runtime, which reads its settings at first use."""
    backend = "emulated" if request.node.get_closest_marker("emulated") else default_backend()
    for name in [name for name in os.environ if name.startswith("OFFLOAD_")]:
        if name != "OFFLOAD_CACHE_DIR":
            monkeypatch.delenv(name)
    monkeypatch.setenv("OFFLOAD_BACKEND", backend)
    yield
    offload.shutdown()


@pytest.fixture
def backend(runtime):
    """Either "cuda" or "emulated"."""
    return os.environ["OFFLOAD_BACKEND"]


@pytest.fixture
def latch(backend):
    """Makes latches, and opens them all when the test ends."""
    made = []

    def make():
        gc.collect()  # freeing an earlier test's GPU memory would wait for the latch
        made.append(Latch(on_gpu=backend == "cuda"))
        return made[-1]

    yield make
    for each in made:
        each.open()
    offload.shutdown()


@pytest.fixture(params=["C", "Python"])
def replays(request, monkeypatch):
    """A list that gains "call" or "transfer" for each directive that takes the prepared path.

    A test that uses it runs once with the path's C code, and once without.
    """
    if request.param == "Python":
        monkeypatch.setattr(compiled, "extension", None)
    elif compiled.extension is None:
        pytest.skip("the C parts were not built")
    started, record = [], PreparedDirective.__init__

    def noting(self, *arguments):
        record(self, *arguments)
        new_queue, kind = self._new_queue, "transfer" if self._body is None else "call"
        self._new_queue = lambda: started.append(kind) or new_queue()

    monkeypatch.setattr(PreparedDirective, "__init__", noting)
    return started


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """A GPU has room for only so many processes, and some tests start more."""
    return min(6, os.cpu_count()) if may_use_gpu(read_settings()) else None


def pytest_configure(config):
    config.addinivalue_line("markers", "latched: holds a queue on a latch (added automatically)")


def pytest_itemcollected(item):
    if "latch" in item.fixturenames:
        item.add_marker("latched")
