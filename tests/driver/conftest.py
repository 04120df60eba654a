"""Builds programs with `offload cc`, in this process, and runs them."""

import contextlib
import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

from offload.cli import main

pytest.importorskip("tree_sitter_cpp")

PROGRAMS = Path(__file__).parent / "programs"


class Workshop:
    """A folder to build in."""

    def __init__(self, path):
        self.path = path

    def write(self, name, text):
        (self.path / name).write_text(text)

    def cc(self, *arguments, fails=False):
        """Gives the compiler's messages."""
        with contextlib.chdir(self.path), contextlib.redirect_stderr(io.StringIO()) as messages:
            status = main(["cc", *map(str, arguments)])
        assert status == fails, messages.getvalue()
        return messages.getvalue()

    def run(self, *command, **settings):
        environment = os.environ | {"OMP_WAIT_POLICY": "passive"} | settings
        return subprocess.run(
            command, cwd=self.path, env=environment, capture_output=True, text=True, timeout=100
        )

    def output(self, *command, **settings):
        done = self.run(*command, **settings)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def build(self, *command):
        """Runs `offload build` in a process of its own."""
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        return self.run(sys.executable, "-m", "offload", "build", *command, PYTHONPATH=path)


@pytest.fixture(scope="module")
def shared_workshop(tmp_path_factory):
    """It starts with the programs of the tests, and lasts for a module."""
    if not (shutil.which("gcc") and shutil.which("g++")):
        pytest.skip("needs gcc and g++")
    return Workshop(shutil.copytree(PROGRAMS, tmp_path_factory.mktemp("cc"), dirs_exist_ok=True))


@pytest.fixture
def workshop(shared_workshop, tmp_path):
    return Workshop(tmp_path)
