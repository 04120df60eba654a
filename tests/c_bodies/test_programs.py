"""Every build of programs.c and meaning.c gives what gcc's OpenMP build of the same text gives."""

import ctypes
import functools
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from offload import c_function
from offload.compiler.frontends.c.function import translate

TEXTS = {name: Path(__file__).with_name(name).read_text() for name in ("programs.c", "meaning.c")}
CASES = {name: re.findall(r"void case_(\w+)", text) for name, text in TEXTS.items()}

pytestmark = pytest.mark.filterwarnings("ignore:In the C source of run")


def source(file):
    """The file with one entry for all its cases, so that each build is made once."""
    calls = (f"if (which == {i}) case_{name}(n, a, b, k);\n" for i, name in enumerate(CASES[file]))
    return f"{TEXTS[file]}void run(int which, ARGUMENTS) {{\n{''.join(calls)}}}\n"


@functools.cache
def original(file):
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "original.so")
        command = ["gcc", "-std=gnu11", "-w", "-fpermissive", "-fopenmp", "-shared", "-fPIC"]
        subprocess.run([*command, Path(__file__).with_name(file), "-o", built, "-lm"], check=True)
        library = ctypes.CDLL(str(built))
    library.omp_set_num_threads(3)
    return library


def inputs(n):
    random = np.random.default_rng(n)
    return random.random(n * n), random.random(n * n), random.integers(0, 999, n * n, np.int32)


@pytest.mark.parametrize("n", [7, 301])
@pytest.mark.parametrize(("file", "case"), [(file, each) for file in CASES for each in CASES[file]])
def test_matches_gcc(device, file, case, n):
    expected = inputs(n)
    pointers = (ctypes.c_void_p(each.ctypes.data) for each in expected)
    getattr(original(file), f"case_{case}")(n, *pointers)
    assert any((a != b).any() for a, b in zip(expected, inputs(n), strict=True))
    for rule in device.rules:
        actual = inputs(n)
        device.call(c_function(source(file)), CASES[file].index(case), n, *actual, rule=rule)
        for ours, theirs in zip(actual, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-11, err_msg=rule)


@pytest.mark.parametrize(
    ("file", "reasons"),
    [
        ("programs.c", ["line N needs a lock", "each thread allocates memory on line N"]),
        (
            "meaning.c",
            [
                "its threads wait for each other on line N",
                "each thread works on its own s",
                "last is lastprivate only on a condition",
                "line N needs a lock",
                "mine carries a value from one iteration to the next",
                "its threads wait for each other on line N",
            ],
        ),
    ],
)
def test_only_loops_that_need_the_host_are_left_there(file, reasons):
    notes = translate(source(file), None).plan.notes
    assert [re.sub(r"\d+", "N", note.why) for note in notes] == reasons


def test_time_loop_never_waits(lowered):
    function, which = c_function(source("programs.c")), CASES["programs.c"].index("time_loop")
    for _ in range(2):  # The first call may wait while it loads the source.
        lowered.gpu.reset()
        lowered.call(function, which, 40, *inputs(40), rule="cost")
    assert (len(lowered.gpu.launches), lowered.gpu.waits) == (10, 0)
    assert lowered.gpu.launches[0].threads == (64, 39, 1)


@pytest.mark.parametrize(
    ("declared", "step", "is_kernel"),
    [
        ("unsigned s = 7", "k[i] = draw(&s)", False),
        ("unsigned s[1]; s[0] = 7", "k[i] = draw(s)", False),
        ("State s = {7}", "k[i] = draw(&s.seed)", False),
        ("unsigned s[1]", "{ s[0] = i; k[i] = draw(s); }", True),
        ("unsigned s[2] = {7, 8}", "k[i] = s[i % 2]", True),
    ],
)
def test_a_seed_for_each_thread_is_not_restarted_in_each_iteration(declared, step, is_kernel):
    text = f"""typedef struct {{ unsigned seed; }} State;
    static int draw(unsigned *seed) {{ return *seed = *seed * 5 + 1; }}
    void f(int n, int *k) {{
    #pragma omp parallel
    {{ {declared};
    #pragma omp for
    for (int i = 0; i < n; i++) {step}; }} }}"""
    plan = translate(text, None).plan
    assert bool(plan.kernels) == is_kernel
    assert ["carries a value" in note.why for note in plan.notes] == [True] * (not is_kernel)
