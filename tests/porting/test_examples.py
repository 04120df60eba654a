"""Each example's port is up to date, and prints what the original prints."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import offload

EXAMPLES = Path(__file__).parents[2] / "examples" / "legacy"
NAMES = sorted(driver.parent.name for driver in EXAMPLES.glob("*/driver.py"))
COMPILERS = {".c": "gcc", ".cpp": "g++", ".f90": "gfortran"}


def numbers(*command, **settings):
    paths = [str(Path(offload.__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | settings
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    assert "OFFLOAD_CHECK" not in done.stderr
    return np.array(done.stdout.split(), float)


def ported(name, **settings):
    return numbers(sys.executable, "-B", EXAMPLES / name / "driver.py", **settings)


def test_there_are_eight():
    assert len(NAMES) >= 8


@pytest.mark.parametrize("name", NAMES)
def test_regenerating_gives_the_committed_text(folder, name):
    status, printed = folder.run("port", EXAMPLES / name, "-o", "out")
    assert status == 0
    assert "warning" not in printed
    written = sorted((folder.path / "out").iterdir())
    assert len(written) == 2
    for file in written:
        assert file.read_text() == (EXAMPLES / name / file.name).read_text()


@pytest.mark.parametrize("name", NAMES)
def test_the_port_matches_the_original(tmp_path, name):
    sources = [file for file in (EXAMPLES / name).iterdir() if file.suffix in COMPILERS]
    compiler = COMPILERS[sources[0].suffix]
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed, so the original cannot be built")
    if compiler != "gfortran":
        pytest.importorskip("tree_sitter_cpp")
    program = tmp_path / "original"
    includes = [f"-I{folder}" for folder in (EXAMPLES / name).glob("include")]
    subprocess.run([compiler, "-w", *includes, *sources, "-o", program, "-lm"], check=True)
    expected = numbers(program)
    assert np.ptp(expected) > 0
    np.testing.assert_allclose(ported(name), expected, rtol=1e-9, atol=1e-12)


@pytest.mark.emulated
@pytest.mark.parametrize("name", NAMES)
def test_checking_mode_finds_nothing_in_the_port(name):
    pytest.importorskip("tree_sitter_cpp")
    np.testing.assert_array_equal(ported(name, OFFLOAD_CHECK="1"), ported(name))


def test_the_fortran_example_matches_a_matrix_power():
    n, rate = 40, 0.4
    step = np.eye(n + 2) + rate * (np.eye(n + 2, k=-1) - 2 * np.eye(n + 2) + np.eye(n + 2, k=1))
    step[[0, -1]] = np.eye(n + 2)[[0, -1]]
    u = np.linalg.matrix_power(step, 50)[:, 0] * 100
    np.testing.assert_allclose(ported("heat"), [u[1:-1].sum(), *u[:13]], rtol=1e-10)
