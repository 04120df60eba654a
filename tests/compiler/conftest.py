import importlib.util
import os

import numpy as np
import pytest
from compiler import simulated_gpu

import offload


@pytest.fixture(autouse=True)
def builds(tmp_path_factory, monkeypatch):
    """The tests share a cache of their own, unless one has been chosen."""
    if np.lib.NumpyVersion(np.__version__) < "2.0.0":
        pytest.skip("the compiler needs NumPy 2")
    if "OFFLOAD_CACHE_DIR" not in os.environ:
        monkeypatch.setenv("OFFLOAD_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "builds"))


@pytest.fixture
def gpu(backend):
    """The real GPU if there is one, and otherwise the simulated one, which is then the value."""
    if backend == "cuda":
        yield None
    else:
        with simulated_gpu.installed() as target:
            yield target


@pytest.fixture
def whole_gpu(backend):
    """Like `gpu`, but the simulated one also has a GPU's arrays."""
    if backend == "cuda":
        yield
        return
    if importlib.util.find_spec("cupy") is not None:
        pytest.skip("the stand-in cannot share a process with CuPy")
    with simulated_gpu.with_arrays():
        yield
        offload.shutdown()
