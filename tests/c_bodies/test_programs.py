"""Every build of programs.c gives what gcc's OpenMP build of the same text gives."""

import ctypes
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from offload import c_function
from offload.compiler.frontends.c.function import translate

FILE = Path(__file__).with_name("programs.c")
CASES = re.findall(r"void case_(\w+)", FILE.read_text())
# One entry for all the cases, so that each build is made once.
CALLS = "".join(f"if (which == {i}) case_{name}(n, a, b, k);\n" for i, name in enumerate(CASES))
SOURCE = f"{FILE.read_text()}void run(int which, ARGUMENTS) {{\n{CALLS}}}\n"

pytestmark = pytest.mark.filterwarnings("ignore:In the C source of run")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    built = tmp_path_factory.mktemp("original") / "programs.so"
    subprocess.run(["gcc", "-fopenmp", "-shared", "-fPIC", FILE, "-o", built, "-lm"], check=True)
    library = ctypes.CDLL(str(built))
    library.omp_set_num_threads(3)
    return library


def inputs(n):
    random = np.random.default_rng(n)
    return random.random(n * n), random.random(n * n), random.integers(0, 999, n * n, np.int32)


@pytest.mark.parametrize("n", [7, 301])
@pytest.mark.parametrize("case", CASES)
def test_matches_gcc(device, original, case, n):
    expected = inputs(n)
    getattr(original, f"case_{case}")(n, *(ctypes.c_void_p(each.ctypes.data) for each in expected))
    assert any((a != b).any() for a, b in zip(expected, inputs(n), strict=True))
    for rule in device.rules:
        actual = inputs(n)
        device.call(c_function(SOURCE), CASES.index(case), n, *actual, rule=rule)
        for ours, theirs in zip(actual, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-11, err_msg=rule)


def test_only_loops_that_need_the_host_are_left_there():
    notes = translate(SOURCE, None).plan.notes
    assert [re.sub(r"\d+", "N", note.why) for note in notes] == [
        "line N needs a lock",
        "each thread allocates memory on line N",
    ]


def test_time_loop_never_waits(lowered):
    lowered.call(c_function(SOURCE), CASES.index("time_loop"), 40, *inputs(40), rule="cost")
    assert (len(lowered.gpu.launches), lowered.gpu.waits) == (10, 0)
    assert lowered.gpu.launches[0].threads == (64, 39, 1)
