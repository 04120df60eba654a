import sys
from unittest import mock

import numpy as np
import pytest
from c_bodies.cupy_on_host import CupyOnHost


class Device:
    """Calls a C function as a body would, with copies of the arrays in the device's memory."""

    def __init__(self, xp):
        self.xp = xp

    def inside_a_body(self):
        return mock.patch("offload.compiler.frontends.c.translation.array_module", lambda: self.xp)

    def call(self, function, *arguments):
        is_array = [isinstance(each, np.ndarray) and each.ndim > 0 for each in arguments]
        pairs = [*zip(arguments, is_array, strict=True)]
        moved = [self.xp.asarray(each) if array else each for each, array in pairs]
        with self.inside_a_body():
            result = function(*moved)
        for (each, array), copy in zip(pairs, moved, strict=True):
            if array:
                each[...] = self.fetch(copy)
        return tuple(map(self.fetch, result)) if isinstance(result, tuple) else self.fetch(result)

    @staticmethod
    def fetch(value):
        return value.get()[()] if hasattr(value, "get") else value


@pytest.fixture(scope="package", autouse=True)
def private_cache(tmp_path_factory):
    pytest.importorskip("tree_sitter_cpp")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OFFLOAD_CACHE_DIR", str(tmp_path_factory.mktemp("builds")))
        yield


@pytest.fixture(scope="package")
def cupy_on_host():
    if sys.platform != "linux":
        pytest.skip("needs memfd_create")
    return CupyOnHost()


@pytest.fixture
def lowered(cupy_on_host):
    """The GPU build, run on the host. Its `xp` records the launches and counts the waits."""
    cupy_on_host.reset()
    return Device(cupy_on_host)


@pytest.fixture(params=["host", "lowered", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "lowered":
        return request.getfixturevalue("lowered")
    return Device(np if request.param == "host" else pytest.importorskip("cupy"))
