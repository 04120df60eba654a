"""The C code and what feeds it, with no GPU."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra import numpy as arrays
from hypothesis.strategies import data, permutations, sampled_from
from support import ROOT

from offload.backends.cuda import copies, engine
from offload.layout import layout_of

pytestmark = pytest.mark.emulated
NATIVE = ROOT / "offload/backends/cuda/native"
PARTS = "engine", "feeder", "view"


@pytest.mark.parametrize(
    "flags",
    [
        "-O3",
        "-O1 -U__SSE2__ -fsanitize=thread",  # the portable copy, which the sanitizer can see into
        "-O1 -fsanitize=address,undefined -fno-sanitize-recover=all",
    ],
)
def test_the_engine_moves_every_byte_and_no_other(flags, tmp_path):
    if shutil.which("cc") is None:
        pytest.skip("needs a C compiler")
    sources = [Path(__file__).with_name("exercise.c"), *(NATIVE / f"{name}.c" for name in PARTS)]
    program = tmp_path / "exercise"
    options = ["-std=gnu11", "-Wall", "-Wextra", "-Werror", "-g", "-pthread", *flags.split()]
    built = subprocess.run(
        ["cc", *options, "-I", NATIVE, *sources, "-o", program], capture_output=True, text=True
    )
    if "cannot find" in built.stderr and "san" in built.stderr:
        pytest.skip("the sanitizer's library is not installed")
    assert built.returncode == 0, built.stderr
    # The sanitizers of older compilers cannot start under a new kernel's address randomisation.
    fixed = ["setarch", "-R"] if shutil.which("setarch") else []
    if fixed and subprocess.run([*fixed, "true"], capture_output=True).returncode:
        fixed = []
    ran = subprocess.run([*fixed, program, "20"], capture_output=True, text=True, timeout=100)
    assert (ran.returncode, ran.stdout) == (0, "20 round trips\n"), ran.stderr


@pytest.mark.skipif(engine.native_library() is None, reason="the engine was not built")
@settings(max_examples=150, deadline=None, derandomize=True)
@given(data())
def test_the_built_library_packs_any_view_in_the_devices_order(drawn):
    shape = drawn.draw(arrays.array_shapes(min_dims=0, max_dims=4, max_side=6))
    dtype = np.dtype(drawn.draw(sampled_from(["u1", ">i2", "f4", ">f8", ">c8", "c16"])))
    whole = np.arange(np.prod(shape)).astype(dtype).reshape(shape)
    index = drawn.draw(arrays.basic_indices(shape, allow_ellipsis=False))
    view = whole[(*np.index_exp[index], ...)]
    view = view.transpose(drawn.draw(permutations(range(view.ndim))))
    device = np.zeros_like(view, dtype.newbyteorder("="))
    device = np.flip(device) if view.ndim and drawn.draw(sampled_from([False, True])) else device
    walk = copies.walk(layout_of(view), layout_of(device))
    for part in copies.pieces(walk, 48) if view.size else ():
        numbers = map(ctypes.c_size_t, (0, part.device.nbytes, part.device.address))
        engine.native_library().view_copy(part.view, *numbers, 1)
    np.testing.assert_array_equal(device, view)
