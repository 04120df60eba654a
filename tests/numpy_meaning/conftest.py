"""These tests are of the library that gives a GPU's arrays NumPy's meaning.

With no GPU they run on a stand-in for CuPy. Those that use `either` run on the plain emulated
device as well.
"""

import contextlib
import importlib.util
import os
from unittest import mock

import pytest
import stand_in

import offload


@contextlib.contextmanager
def library_on(backend):
    if backend == "cuda":
        with mock.patch.dict(os.environ, OFFLOAD_JIT="0"):  # Compiled code would pass it by.
            yield
        return
    if importlib.util.find_spec("cupy") is not None:
        pytest.skip("the stand-in cannot share a process with CuPy")
    with stand_in.installed():
        yield
        offload.shutdown()


@pytest.fixture
def library(backend):
    with library_on(backend):
        yield


@pytest.fixture(params=["library", pytest.param("numpy", marks=pytest.mark.emulated)])
def either(request, backend):
    with library_on(backend) if request.param == "library" else contextlib.nullcontext():
        yield request.param
