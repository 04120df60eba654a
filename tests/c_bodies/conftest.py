import functools
import os
import sys

import pytest
from c_bodies import devices


@pytest.fixture(scope="package", autouse=True)
def private_cache(tmp_path_factory):
    """The tests share a cache of their own, unless one has been chosen."""
    for package in ("pcpp", "tree_sitter_cpp"):
        pytest.importorskip(package)
    with pytest.MonkeyPatch.context() as patch:
        if "OFFLOAD_CACHE_DIR" not in os.environ:
            patch.setenv("OFFLOAD_CACHE_DIR", str(tmp_path_factory.mktemp("builds")))
        yield


@functools.cache
def lowered_gpu():
    if sys.platform != "linux":
        pytest.skip("needs memfd_create")
    from c_bodies.lowered_gpu import LoweredGpu

    return LoweredGpu()


@pytest.fixture
def lowered():
    """The GPU build, run on the host. Its `gpu` records the launches and counts the waits."""
    lowered_gpu().reset()
    return devices.Lowered(lowered_gpu())


@pytest.fixture(params=["host", "lowered", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "lowered":
        return request.getfixturevalue("lowered")
    return devices.Host() if request.param == "host" else devices.Gpu()
