"""How a built program starts, and that one from an earlier release still does."""

import lzma
import os
import platform
import shutil
import sys
from pathlib import Path

import pytest
from support import ROOT

from offload.embedding.interface import VERSIONS

RELEASED = Path(__file__).parent / "released"
PATH = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))


@pytest.mark.parametrize("kernels", ["0", "1"], ids=["on the CPU", "as C bodies"])
@pytest.mark.parametrize("version", VERSIONS)
def test_a_program_from_a_release_still_runs(workshop, version, kernels):
    library, release = platform.libc_ver()
    is_recent = library == "glibc" and [*map(int, release.split("."))] >= [2, 34]
    if platform.machine() != "x86_64" or not is_recent:
        pytest.skip("the stored programs need x86-64 and glibc 2.34")
    program = workshop.path / "meaning"
    program.write_bytes(lzma.decompress((RELEASED / f"meaning-{version}-x86_64.xz").read_bytes()))
    program.chmod(0o755)
    done = workshop.run(
        program, OFFLOAD_PYTHON=sys.executable, PYTHONPATH=PATH, OFFLOAD_KERNELS=kernels
    )
    assert (done.returncode, done.stderr) == (0, "")
    results = [line.split(maxsplit=1)[1] for line in done.stdout.splitlines()]
    assert len(results) >= 28 and set(results) == {"ok"}, done.stdout


@pytest.mark.emulated
@pytest.mark.parametrize(("options", "is_ours"), [(["-Xoffload_program"], True), ([], False)])
def test_only_our_own_processes_keep_bytecode_in_the_cache(workshop, options, is_ours):
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "offload", workshop.path / "offload", ignore=ignored)
    code = "import gc, offload.start_up as s; was = gc.isenabled(); s.finish()"
    code += "; print(was, gc.isenabled())"
    printed = workshop.output(sys.executable, "-B", *options, "-c", code, OFFLOAD_CACHE_DIR="cache")
    assert printed == f"{not is_ours} True\n"
    assert any(workshop.path.glob("cache/bytecode/**/offload/**/*.pyc")) == is_ours
    assert not any(workshop.path.glob("offload/**/*.pyc"))


@pytest.mark.emulated
def test_stored_gpu_code_needs_no_parser(workshop):
    source = "void f(int n, double *a) { for (int i = 0; i < n; i++) a[i] *= %d; }"
    code = (
        "import sys; from offload.compiler.frontends.c.stored import gpu_code; "
        "print(hash(repr(gpu_code(sys.argv[1]))), 'tree_sitter' in sys.modules)"
    )
    settings = {"OFFLOAD_CACHE_DIR": "cache", "PYTHONPATH": PATH, "PYTHONHASHSEED": "0"}
    first, again, other = (
        workshop.output(sys.executable, "-c", code, source % factor, **settings).split()
        for factor in (2, 2, 3)
    )
    assert (first[1], again[1], other[1]) == ("True", "False", "True")
    assert first[0] == again[0] != other[0]


def test_python_may_join_a_thread_that_has_offloaded(workshop):
    workshop.write(
        "a.cpp",
        """
        #include <future>
        static std::promise<int> answer, leave;
        static std::thread worker;
        static void work() {
            int x = 41;
            #pragma offload target(mic)
            x++;
            answer.set_value(x), leave.get_future().wait();
        }
        extern "C" int start() { worker = std::thread(work); return answer.get_future().get(); }
        extern "C" void stop() { leave.set_value(0), worker.join(); }""",
    )
    workshop.cc("-shared", "a.cpp", "-o", "liba.so")
    # PyDLL keeps the interpreter's lock during a call.
    code = "from ctypes import *; print(CDLL('./liba.so').start()); PyDLL('./liba.so').stop()"
    assert workshop.output(sys.executable, "-c", code, PYTHONPATH=PATH) == "42\n"
