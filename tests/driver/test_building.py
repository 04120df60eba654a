"""The driver: its errors, its outputs, and the ways in which a program is put together."""

import os
import shutil
import sys
import sysconfig

import numpy as np
import pytest
from support import ROOT

from offload.driver import libraries, linking
from offload.embedding import connect
from offload.errors import OffloadError

EXAMPLES = ROOT / "examples" / "legacy"
OPEN_MPI = dict.fromkeys(
    [
        "OMPI_ALLOW_RUN_AS_ROOT",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM",
        "OMPI_MCA_rmaps_base_oversubscribe",
    ],
    "1",
)
HELLO = """
#include <stdio.h>
int main(int argc, char **argv) {
    int place = 0;
    #pragma offload target(mic)
    place = _Offload_get_device_number() + 1;
    printf("%d %s\\n", place, argv[argc - 1]);
    return 7;
}
"""


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["#pragma offload target(mic)", "x = undeclared;"], "a.c:4:5: error: "),
        (["#pragma offload target(mic) in(undeclared)", "x++;"], "a.c:3:"),
        (["#pragma offload target(mic) \\", "inn(x)", "x++;"], "error: 'inn' is not a clause"),
        (["#pragma offload target(mic)", "int y = x;"], "a.c:3: error: offload must be followed"),
        (["#pragma offload target(gfx)", "x++;"], "a.c:3: error: target(gfx)"),
        (["#pragma offload target(mic)", "{ x++; }", "return }"], "a.c:5:"),
        (["#pragma offload target(mic)", "_mm512_packstorelo_ps(&x);"], "a.c:4: error: '_mm512_pa"),
        (
            ["int **p;", "#pragma offload_transfer in(p[0:2][0:3])"],
            "a.c:4: error: arrays of pointers",
        ),
        (["#include <ipp.h>"], "ipp.h is part of Intel's IPP library"),
    ],
)
def test_an_error_points_at_the_users_line(workshop, lines, words):
    workshop.write("a.c", "\n".join(["int main(void) {", "int x = 0;", *lines, "}"]))
    assert words in workshop.cc("-c", "a.c", fails=True)
    assert not (workshop.path / "a.o").exists()


@pytest.mark.emulated
def test_the_other_arm_stands_in_for_the_cards_intrinsics(workshop):
    arms = "#ifdef __MIC__\n_mm512_packstorelo_ps(&x);\n#else\nx = 1;\n#endif\n"
    workshop.write("a.c", f"int main() {{ int x;\n#pragma offload target(mic)\n{{\n{arms}}} }}")
    messages = workshop.cc("-c", "a.c", "-not-an-option")
    assert "a.c:5: warning: this file's device code is built without __MIC__" in messages
    assert messages.count("ignoring unknown option '-not-an-option'") == 1


@pytest.mark.emulated
def test_dependency_files_and_debug_lines_are_the_users(workshop):
    (workshop.path / "out").mkdir()
    workshop.write("size.h", "#define N 3\n")
    workshop.write("a.c", f'#include "size.h"\n{HELLO}')
    workshop.cc("-g", "-MMD", "-c", "a.c", "-o", "out/a.o")
    assert (workshop.path / "out/a.d").read_text().split() == ["out/a.o:", "a.c", "size.h"]
    rows = map(str.split, workshop.output("objdump", "--dwarf=decodedline", "out/a.o").split("\n"))
    lines = {int(row[1]) for row in rows if row[:1] == ["a.c"] and row[1].isdigit()}
    assert {6, 7, 8, 9} <= lines <= set(range(4, 11))


@pytest.mark.emulated
def test_fortran_goes_to_gfortran_unless_it_has_directives(workshop):
    messages = workshop.cc("-c", EXAMPLES / "heat" / "heat.f90", fails=True)
    assert "heat.f90:" in messages and "offload directives in Fortran cannot be built" in messages
    if not shutil.which("gfortran"):
        pytest.skip("needs gfortran")
    workshop.write("a.f90", "program p\nprint '(i0)', 6 * 7\nend")
    workshop.cc("--as=ifort", "-align", "array64byte", "a.f90")
    assert workshop.output("./a.out") == "42\n"


@pytest.mark.emulated
def test_without_offload_the_program_needs_no_python(workshop):
    workshop.write("a.c", HELLO)
    workshop.cc("-qoffload=none", "a.c")
    assert workshop.run("./a.out", "x", OFFLOAD_PYTHON="/no/such/python").stdout == "0 x\n"


def test_a_python_with_no_shared_library_hosts_the_program(workshop, monkeypatch):
    monkeypatch.setattr(linking, "python_has_library", lambda: False)
    workshop.write("a.c", HELLO)
    workshop.cc("a.c")
    done = workshop.run("./a.out", "two words")
    assert (done.returncode, done.stdout) == (7, "1 two words\n")
    assert "execvp" in workshop.output("nm", "--dynamic", "a.out")


def test_a_global_may_have_the_name_of_a_function_that_python_calls(workshop, monkeypatch):
    monkeypatch.setenv("CXX", "icpc")  # An old Makefile's variable must not reach C bodies.
    workshop.write(
        "host.c", "double time = 2, close, pause, read; int twice(int x) { return time * x; }"
    )
    loop = "#pragma omp parallel for\nfor (int i = 0; i < 9999; i++) a[i] = i;"
    workshop.write(
        "a.c",
        f"int main() {{ int a[9999];\n#pragma offload target(mic)\n{loop}\n"
        "#pragma offload target(mic)\na[0] = twice(a[21]);\nreturn a[0]; }",
    )
    assert workshop.cc("-w", "-openmp", "a.c", "host.c").count("runs on the CPU") == 1
    assert workshop.run("./a.out").returncode == 42


@pytest.mark.emulated
def test_an_inline_function_in_two_files_and_a_step_for_each_linear_variable(workshop):
    shared = "inline int one(void) { return 1; }\n"
    loop = "#pragma omp simd linear(a:1, b:2)\nfor (int i = 0; i < 3; i++) a += 1, b += 2;"
    workshop.write("a.c", shared + f"int main() {{ int a = 0, b = 0;\n{loop}\nreturn b + f(); }}")
    workshop.write("b.c", shared + "int f(void) { return one(); }")
    workshop.cc("-g", "-openmp", "a.c", "b.c")
    assert workshop.run("./a.out").returncode == 7


def test_a_shared_library_has_regions_and_device_functions(workshop):
    workshop.write(
        "a.c",
        """
        __attribute__((target(mic))) int place(void) { return _Offload_get_device_number() + 1; }
        __attribute__((target(mic))) int shared;
        int ask(void) {
            int answer;
            #pragma offload target(mic)
            answer = place();
            return answer;
        }""",
    )
    workshop.write(
        "b.c",
        """
        __attribute__((target(mic))) int place(void);
        extern __attribute__((target(mic))) int shared;
        main() {
            int answer;
            #pragma offload target(mic)
            answer = place();
            printf("%d %d %d", ask(), answer, place());
        }""",
    )
    workshop.cc("-shared", "-fPIC", "a.c", "-o", "liba.so")
    messages = workshop.cc("-L.", "-la", "b.c", "-Wl,-rpath,$ORIGIN")
    assert "each have a device copy of shared" in messages
    assert workshop.output("./a.out") == "1 1 0"
    loader = "import ctypes; print(ctypes.CDLL('./liba.so').ask())"
    assert (
        workshop.output(sys.executable, "-c", loader, PYTHONPATH=os.pathsep.join(sys.path)) == "1\n"
    )


@pytest.mark.emulated
def test_a_program_from_a_later_release_is_refused(capfd):
    connect(99, 0)
    assert "needs version 99 of the C interface" in capfd.readouterr().err


def test_blas_runs_on_the_host_and_in_a_region(workshop):
    workshop.write(
        "a.c",
        """
        #include <mkl.h>
        #include <stdio.h>
        int main(void) {
            int n = 2;
            double *a = mkl_malloc(4 * sizeof *a, 64), b[4], c[4], one = 1, zero = 0, t = dsecnd();
            a[0:4] = __sec_implicit_index(0) + 1;
            dgemm("N", "N", &n, &n, &n, &one, a, &n, a, &n, &zero, b, &n);
            #pragma offload target(mic) in(a : length(4)) out(c)
            cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasTrans, n, n, n, 1, a, n, a, n, 0, c, n);
            printf("%g %g %d", b[1], c[1], dsecnd() >= t);
        }""",
    )
    try:
        libraries.mkl_options()
    except OffloadError as error:
        assert "MKL or OpenBLAS" in workshop.cc("-mkl", "a.c", fails=True)
        pytest.skip(str(error))
    assert workshop.cc("-mkl", "a.c") == ""
    assert workshop.output("./a.out") == "10 11 1"


def test_the_example_with_a_makefile_and_a_library(workshop):
    shutil.copytree(EXAMPLES / "library", workshop.path, dirs_exist_ok=True)
    done = workshop.build("make")
    assert (done.returncode, done.stderr) == (0, "")
    assert workshop.output("./plate").startswith("ok: the middle is at 25.000")
    assert "grid.h" in (workshop.path / "plate.d").read_text()


@pytest.mark.parametrize(
    "name", ["triad", "reduction", "matmul", "stencil", "nbody", "into", "macros"]
)
def test_each_example_prints_what_gcc_builds(workshop, name):
    folder = EXAMPLES / name
    sources = [*folder.glob("*.c"), *folder.glob("*.cpp"), f"-I{folder / 'include'}"]
    workshop.cc("-qopenmp", *sources)
    workshop.output("g++" if name == "matmul" else "gcc", "-w", *sources, "-o", "plain", "-lm")
    printed, expected = (
        np.array(workshop.output(p).split(), float) for p in ("./a.out", "./plain")
    )
    np.testing.assert_allclose(printed, expected, rtol=1e-9, atol=1e-12)


def test_an_mpi_wrapper_calls_the_driver(workshop, monkeypatch):
    monkeypatch.setenv("PATH", os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]))
    if not (shutil.which("mpicc") and shutil.which("mpiexec")):
        pytest.skip("needs MPI")
    workshop.write(
        "a.c",
        """
        #include <mpi.h>
        #include <stdio.h>
        int main(int argc, char **argv) {
            int rank, mine, total;
            MPI_Init(&argc, &argv);
            MPI_Comm_rank(MPI_COMM_WORLD, &rank);
            #pragma offload target(mic)
            mine = (rank + 1) * (_Offload_get_device_number() >= 0);
            MPI_Reduce(&mine, &total, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
            if (!rank) printf("%d", total);
            return MPI_Finalize();
        }""",
    )
    done = workshop.build("mpicc", "a.c")
    assert done.returncode == 0, done.stderr
    assert workshop.output("mpiexec", "-n", "2", "./a.out", **OPEN_MPI) == "3"


@pytest.mark.emulated
def test_build_passes_on_the_status_and_names_a_missing_command(workshop):
    assert workshop.build("sh", "-c", "command -v icpc xiar && exit 5").returncode == 5
    assert "cannot run no-such-command" in workshop.build("no-such-command").stderr


@pytest.mark.parametrize("suffix", ["c", "cpp"])
def test_a_region_may_call_what_only_the_device_has(workshop, suffix):
    workshop.write("library.c", "int helper(void) { return 40; }")
    workshop.output("gcc", "-shared", "-fPIC", "library.c", "-o", "libhelper.so")
    workshop.write(
        f"a.{suffix}",
        """
        __attribute__((target(mic))) int answer(int more), helper(void) __asm__("helper");
        #ifdef __MIC__
        int answer(int more) { return helper() + more; }
        #endif
        int main(int count, char **words) {
            #pragma offload target(mic) if(count == 1)
            count = answer(2);
            return count;
        }""",
    )
    messages = workshop.cc(f"a.{suffix}", '-qoffload-option,mic,link,"-L. -lhelper -lfor_the_card"')
    assert "the device code is linked without -lfor_the_card" in messages
    assert workshop.run("./a.out", LD_LIBRARY_PATH=".").returncode == 42
    done = workshop.run("./a.out", "on the host")
    assert done.returncode == 1 and "which only the device code defines" in done.stderr


def test_an_object_for_a_fixed_address_links(workshop):
    if not linking.python_has_library():
        pytest.skip("the program would be a shared object")
    workshop.write("old.c", "int value = 41; int *place(void) { return &value; }")
    workshop.output("gcc", "-fno-pie", "-c", "old.c")
    region = "#pragma offload target(mic)\nx++;"
    workshop.write(
        "a.c", f"int *place(void); int main() {{ int x = *place();\n{region} return x; }}"
    )
    workshop.cc("a.c", "old.o")
    assert workshop.run("./a.out").returncode == 42
