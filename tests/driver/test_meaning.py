"""Programs that check Intel's meaning themselves. Each runs once for all of its cases."""

import functools
import re
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "programs"
SOURCES = {"meaning": "meaning.c", "objects": "objects.cpp", "lookup": "lookup.cpp"}
CASES = {
    name: re.findall(r"(?m)^CASE\((\w+)\)", (PROGRAMS / source).read_text())
    for name, source in SOURCES.items()
}


@pytest.fixture(scope="module")
def built(shared_workshop):
    """Builds a program at most once, and gives the messages of the build."""

    @functools.cache
    def build(name):
        if name != "meaning":
            return shared_workshop.cc("-qopenmp", "-Drun=2", SOURCES[name], "-o", name)
        shared_workshop.cc("-qopenmp", "-c", "callees.c")
        shared_workshop.output("ar", "rcs", "libcallees.a", "callees.o")
        return shared_workshop.cc(
            "-qopenmp", "-g", "-O2", "meaning.c", "-L.", "-lcallees", "-o", name
        )

    return build


@pytest.mark.parametrize("kernels", ["0", "1"], ids=["on the CPU", "as C bodies"])
@pytest.mark.parametrize("name", SOURCES)
def test_every_case_holds(shared_workshop, built, name, kernels):
    built(name)
    done = shared_workshop.run(f"./{name}", OFFLOAD_KERNELS=kernels)
    constructed = ["constructed"] * (name == "objects")
    assert done.stdout.splitlines() == [*constructed, *(f"{case} ok" for case in CASES[name])]
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.emulated
@pytest.mark.parametrize(
    "case", ["a_stream_keeps_its_order", "preallocated_memory_outlasts_its_entry"]
)
def test_the_cases_hold_when_the_device_runs_late(shared_workshop, built, case):
    built("meaning")
    assert shared_workshop.output("./meaning", case, OFFLOAD_EMULATED_SEED="3") == f"{case} ok\n"


def line_of(text, source="meaning.c"):
    lines = (PROGRAMS / source).read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if text in line)
    return number


def test_the_build_names_each_region_that_has_no_kernels(built):
    notes = dict(
        re.findall(r"meaning\.c:(\d+): note: this region runs on the CPU: (.+)", built("meaning"))
    )
    assert "pointer" in notes[str(line_of("answer = fibonacci(10)") - 1)]
    assert "omp_set_num_threads" in notes[str(line_of("inout(mine : length(1000))"))]
    assert "own may keep memory" in notes[str(line_of("own = malloc(n *") - 2)]
    assert "a pointer and an integer" in notes[str(line_of("out(handle)"))]
    with_kernels = [line_of("ALLOC) in(factor)"), line_of("    scale(u, n);") - 1]
    assert notes.keys().isdisjoint(map(str, with_kernels))
    assert f"objects.cpp:{line_of('sum += (T)i', 'objects.cpp') - 2}:" not in built("objects")


def test_a_name_in_doubt_keeps_its_region_on_the_cpu(built):
    lines = (PROGRAMS / "lookup.cpp").read_text().splitlines()
    in_doubt = {number for number, line in enumerate(lines, 1) if line.endswith("// In doubt.")}
    assert {*map(int, re.findall(r"lookup\.cpp:(\d+): note", built("lookup")))} == in_doubt


@pytest.mark.parametrize(
    "case", ["kernels_reduce_swap_and_call_other_files", "preallocated_memory_outlasts_its_entry"]
)
def test_checking_mode_finds_nothing_in_a_right_program(shared_workshop, built, case):
    built("meaning")
    done = shared_workshop.run("./meaning", case, OFFLOAD_CHECK="1")
    assert (done.stdout, done.stderr) == (f"{case} ok\n", "")


def test_the_report_and_the_trace_name_the_source(shared_workshop, built):
    built("meaning")
    case, line = "the_status_counts_bytes", line_of("status(status) in(n)")
    printed = shared_workshop.output("./meaning", case, OFFLOAD_REPORT="2", OFFLOAD_TRACE="t.json")
    values = [row[44:] for row in printed.splitlines() if "Time" not in row]
    assert values[:5] == ["meaning.c", str(line), "Tag 0", "84 (bytes)", "16 (bytes)"]
    assert printed.endswith(f"{case} ok\n")
    assert f"meaning.c:{line}" in (shared_workshop.path / "t.json").read_text()


@pytest.mark.parametrize(
    ("declaration", "value"),
    [
        ("float complex *a = (void *)data", "a[i]"),
        ("_Complex float *a = (void *)data", "a[i]"),
        ("float __attribute__((vector_size(8))) *a = (void *)data", "a[i]"),
        ("float *a = data; float complex z = I", "z * z * -a[i]"),
        ("float *a = data; const float __complex__ z = 1i", "z * z * -a[i]"),
    ],
)
def test_a_type_that_kernels_lack_is_never_taken_for_another(workshop, declaration, value):
    workshop.write(
        "a.c",
        f"""
        #include <complex.h>
        float z, data[20000];
        int main() {{
            {declaration};
            int n = sizeof data / sizeof *a;
            data[:] = 3;
            #pragma offload target(mic) inout(a : length(n))
            #pragma omp parallel for
            for (int i = 0; i < n; i++) a[i] += {value};
            return data[19999];
        }}""",
    )
    assert "runs on the CPU" in workshop.cc("-qopenmp", "a.c")
    assert workshop.run("./a.out", OFFLOAD_KERNELS="1").returncode == 6


@pytest.mark.parametrize("suffix", ["c", "cpp"])
def test_assertions_leave_a_region_its_kernels(workshop, suffix):
    workshop.write(
        f"a.{suffix}",
        """#include <assert.h>
        int main(int count, char **words) {
            static int a[100000];
            #pragma offload target(mic)
            {
                assert(count < 2 && "a (remark");
                #pragma omp parallel for
                for (int i = 0; i < 100000; i++) { assert(i >= 0); assert(count); a[i] = i; }
            }
            return a[9];
        }""",
    )
    assert workshop.cc("-qopenmp", f"a.{suffix}") == ""
    assert workshop.run("./a.out", OFFLOAD_KERNELS="1").returncode == 9
    done = workshop.run("./a.out", "more", OFFLOAD_KERNELS="1")
    assert (done.returncode, done.stderr) == (
        1,
        f"offload error: a.{suffix}:4: an assertion failed\n",
    )


@pytest.mark.parametrize(
    ("ours", "theirs", "value", "options", "expected"),
    [
        ("enum { WIDTH = 1 };", "enum { WIDTH = 50 }; f() { return WIDTH; }", "WIDTH", [], 51),
        ("typedef int T;", "typedef double T; f() { return (T)1.5 * 2; }", "(T)1.5", [], 4),
        ("__attribute__((weak)) int f() { return 1; }", "f() { return 2; }", "0", [], 2),
        ("", "f() { return (char)200 > 0; }", "6", ["-funsigned-char"], 7),
    ],
)
def test_each_file_keeps_its_own_meanings(workshop, ours, theirs, value, options, expected):
    loop = f"#pragma omp parallel for\nfor (int i = 0; i < 20000; i++) a[i] = f() + {value};"
    region = f"#pragma offload target(mic)\n{loop}"
    workshop.write("a.c", f"int f(), a[20000]; {ours}\nint main() {{\n{region}\nreturn a[9]; }}")
    workshop.write("b.c", theirs.replace("f()", "__attribute__((target(mic))) int f()"))
    assert "runs on the CPU" in workshop.cc("-qopenmp", *options, "a.c", "b.c")
    assert workshop.run("./a.out", OFFLOAD_KERNELS="1").returncode == expected
