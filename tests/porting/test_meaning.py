"""A port computes what the original computed, and its report says truly where it runs."""

import inspect
import os
import subprocess
import sys

import numpy as np
import pytest

import offload


def parameters(function):
    return list(inspect.signature(function).parameters)


@pytest.mark.parametrize(
    ("length", "values", "expected"),
    [
        ("(int)(percent / 100 * n)", {"percent": 50, "n": 8}, 4),
        ("percent / 100 * n", {"percent": 30.0, "n": 8}, 2),
        ("(int)(part * n)", {"part": 0.7, "n": 10}, 7),
        ("100 + M", {}, 97),
        ("(n - 9) / 2 + 5", {"n": 2}, 2),
        ("(n - 9) % 4 + 5", {"n": 2}, 2),
        ("(u - 9) % 7", {"u": 2}, (2**32 - 7) % 7),
        ("n < u ? 1 : 2", {"n": -1, "u": 2}, 2),
        ("sizeof w / sizeof(w[0]) + COUNT", {}, 6),
    ],
)
def test_clause_expressions_are_typed_as_in_c(folder, length, values, expected):
    module = folder.port(f"""
        const int M = -7 % 4;
        void f(char *a, int n, unsigned u, double percent, float part) {{
            double w[3]; const int COUNT = sizeof(w) / sizeof(w[0]);
        #pragma offload_transfer in(a : length({length})) status(how)
        #pragma offload out(a : length({length}))
            for (int i = 0; i < {expected}; i++) a[i] = 1;
        }}
    """)
    a, status = np.zeros(200, np.int8), offload.Status()
    module.f_4(a, **values, status=status)
    module.f_5(a, **values)
    assert status.data_sent == a.sum() == expected


def test_a_division_of_an_unknown_type_is_left_to_the_caller(folder):
    module = folder.port("void f(char *a) {\n#pragma offload_transfer in(a : length(N / 2))\n}")
    assert parameters(module.f_2) == ["a", "a_length"]


def test_arrays_stay_arrays(folder):
    module = folder.port("""
        twice(double *a, int n) { for (int i = 0; i < n; i++) a[i] *= 2; }
        void f(int n, double (*rows)[n], double *a) {
            double w[3] = {1, 2, 3}, g[n][n];
        #pragma offload target(mic) inout(a : length(3)) in(rows[0:n])
            {
                memcpy(a, &w, sizeof w);
                twice(a, sizeof(g) / sizeof(g[0]));
                #pragma omp parallel for firstprivate(w)
                for (int i = 0; i < n; i++) { w[0] = rows[i][1]; g[i][0] = w[0] + w[2]; }
            }
        }
    """)
    a, w, g = np.zeros(3), np.array([1.0, 2, 3]), np.zeros((2, 2))
    module.f_4(rows=np.array([[0.0, 10], [0, 20]]), a=a, w=w, g=g, n=2)
    assert (a.tolist(), w.tolist(), g[:, 0].tolist()) == ([2, 4, 3], [1, 2, 3], [13, 23])


def test_a_length_may_end_inside_a_row(folder):
    module = folder.port("""
        void f(void) {
            int g[4][4];
        #pragma offload target(mic) inout(g : length(6))
            g[1][1] = g[0][3] + 100;
        }
    """)
    g = np.arange(16, dtype=np.int32).reshape(4, 4)
    module.f_3(g)
    assert g.ravel().tolist() == [0, 1, 2, 3, 4, 103, *range(6, 16)]


def test_a_pointer_with_no_length_is_reported_and_goes_whole(folder):
    text = "void f(float *v, int n, int *one) {\n#pragma offload\n"
    text += "for (int i = 0; i < n; i++) v[i] += *one;\n}"
    assert folder.diagnostics(text) == [(2, "OFF205", "warning")]
    v = np.zeros(5, np.float32)
    folder.port(text).f_2(v, np.ones(1, np.int32), 5)
    assert v.tolist() == [1] * 5


def test_global_scalars_stay_on_the_device_across_files(folder):
    folder.write("other.c", "extern double sum;\nvoid g() {\n#pragma offload_transfer out(sum)\n}")
    module = folder.port(
        """
        double sum = 100;
        int step;
        void add(void) { sum += step; }
        void f(void) {
        #pragma offload_transfer in(step)
        #pragma offload
            add();
        #pragma offload nocopy(sum)
            sum *= 2;
        #pragma offload_transfer in(sum)
        }""",
        "other.c",
    )
    fetch = folder.load("other").g_3
    module.f_5(step=3)
    module.f_6()
    module.f_8()
    assert fetch() == 206
    module.f_10(sum=1)
    module.f_6()
    assert fetch() == 4


def test_a_pointer_keeps_the_memory_that_device_code_gave_it(folder):
    module = folder.port("""
        float *kept;
        void f(int n, float *a) {
        #pragma offload nocopy(kept)
            {
                kept = (float *)malloc(n * sizeof(float));
                for (int i = 0; i < n; i++) kept[i] = i;
            }
        #pragma offload nocopy(kept) out(a : length(n))
            {
                for (int i = 0; i < n; i++) a[i] = kept[n - 1 - i];
                a[0] += kept[1];
                free(kept);
            }
        }
    """)
    a = np.zeros(300, np.float32)
    module.f_3(300)
    module.f_8(a, 300)
    assert a.tolist() == [300, *range(298, -1, -1)]


def test_a_swapped_pointer_that_a_later_region_relies_on_is_refused(folder):
    text = """
        void f(float *u, float *v, float *t) {
        #pragma offload in(u, v : length(9) free_if(0))
            { t = u; u = v; v = t; }
        #pragma offload nocopy(u)
            u[1] = 0;
        }
    """
    assert folder.check(text)["directives"][0]["reason"] == "device pointer"


LOOP = "for (int i = 0; i < n; i++)"


@pytest.mark.parametrize(
    ("body", "runs", "why"),
    [
        ("for (int i = 0; i < n; i++) a[i] = 1;", "kernels", None),
        ("a[0:n] = 1;", "kernels", None),
        ('_Pragma("omp parallel") a[omp_get_thread_num()] = 1;', "kernels", None),
        (f'_Pragma("omp parallel for") {LOOP} _Pragma("omp critical") x = 0;', "kernels", None),
        (f'_Pragma("omp simd linear(x)") {LOOP} a[x++] = 1;', "host", "an index of a"),
        (f'_Pragma("omp parallel for num_threads(1)") {LOOP} a[i + 1] = a[i];', "host", "team"),
        (f'_Pragma("omp parallel for if(0)") {LOOP} a[i + 1] = a[i];', "host", "team"),
        ("x = fib(20);", "host", "no loop"),
        ('printf("%d", omp_get_num_threads());', "host", "no loop"),
        ("for (int i = 1; i < n; i++) a[i] += a[i - 1];", "host", "may share an element"),
        (f'_Pragma("omp parallel for") {LOOP} a[i] = fib(i);', "host", "recursive"),
        ("elsewhere(a);", "not ported", None),
    ],
)  # fmt: skip
def test_the_report_says_where_a_region_runs(folder, body, runs, why):
    text = "int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }\n"
    text += "int f(float *a, int n, int x) {\n#pragma offload inout(a : length(n))\n"
    text += f"{body}\nreturn x; }}"
    result = folder.check(text)
    (record,) = result["directives"]
    assert record["runs"] == runs
    assert [why in each["detail"] for each in record["on_host"]] == [True] * bool(why)
    assert (result["summary"]["kernels"], result["summary"]["on_host"]) == (
        runs == "kernels",
        runs == "host",
    )
    folder.run("port", "code.c", "-o", "out")
    words = {"kernels": "runs as kernels", "host": "runs on the host"}.get(runs, runs)
    assert f"code_port.f_3\n    {words}" in (folder.path / "out/PORTING.txt").read_text()


def test_every_obstacle_is_shown_at_its_own_line(folder):
    folder.write("helper.h", "int unused;\nstatic void help(float *a) { a[0] = rand(); }\n")
    text = """
        #include "helper.h"
        void f(float *a) {
        #pragma offload inout(a : length(9))
            {
                long double x;
                help(a);
                #pragma omp taskloop
                for (;;) _mm512_store_ps(a, 0);
            }
        }
    """
    (record,) = folder.check(text)["directives"]
    assert sorted((each["file"], each["line"], each["reason"]) for each in record["obstacles"]) == [
        ("code.c", 5, "unsupported type"),
        ("code.c", 7, "unsupported pragma"),
        ("code.c", 8, "intrinsics"),
        ("helper.h", 2, "unknown function"),
    ]
    assert "helper.h:2: rand is not defined" in folder.run("check", "code.c")[1]


def test_directives_in_included_and_oddly_named_files(folder):
    folder.write(
        "step.inc", "#pragma offload inout(a : length(n))\nfor (int i = 0; i < n; i++) a[i]++;"
    )
    folder.write("alone.txx", "void g(float *a) {\n#pragma offload_transfer in(a[0:3])\n}")
    folder.write("copy.orig", "\n#pragma offload_wait\n")
    folder.write("main.c", 'void f(float *a, int n) {\n#include "step.inc"\n}')
    result = folder.check()
    found = [(each["file"], each["line"], each["runs"]) for each in result["directives"]]
    assert found == [("step.inc", 1, "kernels"), ("alone.txx", 2, None)]
    assert [(each["file"], each["code"]) for each in result["diagnostics"]] == [
        ("copy.orig", "OFF105")
    ]


@pytest.mark.parametrize("pragma", ["", '_Pragma("omp parallel for")'])
def test_the_report_says_when_a_test_at_the_launch_decides(folder, pragma):
    text = "void f(float *a, float *b, int n) {\n#pragma offload inout(a, b : length(n))\n"
    folder.port(f"{text}{pragma} {LOOP} a[i] = b[i];\n}}")
    report = (folder.path / "out/PORTING.txt").read_text()
    assert ("if a test at each launch allows" in report) == (not pragma)


def test_specialisations_of_a_template_that_is_only_declared(folder):
    module = folder.port(
        """template <class T> T half(T x);
        template <> int half<int>(int x) { return x >> 1; }
        template <> float half<float>(float x) { return x / 2; }
        void f(float *T) {
        #pragma offload inout(T : length(2))
        { T[0] = half<int>(-3); T[1] = half(*((T) + 1)); }
        }""",
        name="halves.cpp",
    )
    a = np.full(2, 3, np.float32)
    module.f_5(a)
    assert a.tolist() == [-2, 1.5]


def test_a_fortran_stub_takes_the_module_arrays_of_its_callees(folder):
    folder.write(
        "work.f90",
        "module work\nreal :: table(9)\ncontains\n"
        "subroutine g(x)\nx = table(1)\nend subroutine\nend module",
    )
    module = folder.port(
        "subroutine s(x)\nuse work\n!dir$ offload\ncall g(x)\nend", "work.f90", name="legacy.f90"
    )
    assert "table" in parameters(module.s_3)


def test_check_needs_no_ruff_and_port_does_without(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "ruff", None)
    module = folder.port("int f(int x) {\n#pragma offload\nx += 2;\nreturn x; }")
    assert folder.run("check", "legacy.c")[0] == 0
    assert module.f_2(1) == 3


def test_a_closed_pipe_is_no_error(folder):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "offload", "check", folder.write("a.c", "int x;")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, env=environment)
    os.close(writing)
    assert done.stderr == b""


def chain(count):
    return "int j0 = i;" + "".join(f"int j{n + 1} = j{n} + j{n} - i;" for n in range(count))


@pytest.mark.parametrize(
    "region",
    [
        lambda count: f"for (i = 0; i < n; i++) {{ {chain(count)} a[j{count}] = 1; }}",
        lambda count: "{" + "for (i = 0; i < n; i++) { t = a[i]; a[i] = t * t; }" * count + "}",
    ],
    ids=["definitions", "loops"],
)
def test_analysis_is_linear_in_the_source(folder, region):
    def calls(count):
        text = "void f(int n, double *a) { int i; double t;\n"
        text += f"#pragma offload inout(a : length(n))\n{region(count)}\n}}"
        made = []
        sys.setprofile(lambda *event: made.append(None))
        try:
            assert folder.check(text)["directives"][0]["runs"] == "kernels"
        finally:
            sys.setprofile(None)
        return len(made)

    assert calls(120) < 5 * calls(30)
