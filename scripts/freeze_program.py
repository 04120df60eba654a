"""Builds the tests' meaning.c into tests/driver/released, for the present C interface.

Run it once for each new version of that interface. The tests run every such program for ever.
"""

import contextlib
import lzma
import platform
import tempfile
from pathlib import Path
from unittest import mock

from offload.cli import main
from offload.driver import linking
from offload.embedding.interface import VERSIONS

TESTS = Path(__file__).resolve().parent.parent / "tests" / "driver"
# The program must hold no path of the machine that builds it.
ANY_PYTHON = linking._text("python", "python3") + linking._text("package_parent", "")

with (
    tempfile.TemporaryDirectory() as folder,
    contextlib.chdir(TESTS / "programs"),
    mock.patch.object(linking, "_python", lambda: ANY_PYTHON),
):
    program = Path(folder, "meaning")
    assert main(["cc", "-qopenmp", "-s", "meaning.c", "callees.c", "-o", str(program)]) == 0
    stored = TESTS / "released" / f"meaning-{max(VERSIONS)}-{platform.machine()}.xz"
    with stored.open("xb") as file:
        file.write(lzma.compress(program.read_bytes()))
