"""C and C++ regions become kernels that compute what the original did."""

import inspect
import re

import numpy as np
import pytest


def parameters(function):
    return list(inspect.signature(function).parameters)


def test_only_scalars_that_matter_are_taken_and_returned(folder):
    module = folder.port("""
        int f(int n, int sent) {
            int i, t, last, total = 5, maybe = 7, fresh, unused;
        #pragma offload target(mic) in(sent) out(fresh)
            {
                for (i = 0; i < n; i++) { t = i * sent; total += t; }
                sent = 0;
                last = (n) - 1;
                if (n > 100) maybe = 0;
                fresh = 2 * total;
            }
            for (i = 0; i < 3; i++) total++;
            return total + last + maybe + fresh + sent;
        }
    """)
    assert parameters(module.f_3) == ["n", "sent", "total", "maybe"]
    assert "last, total, maybe, fresh = f_3(" in module.__doc__
    assert module.f_3(4, 10, 5, 7) == (3, 65, 7, 130)


def test_a_signalled_region_returns_its_scalars_at_the_wait(folder):
    module = folder.port("""
        double f(const double *a, int n) {
            double sum = 1;
        #pragma offload target(mic:0) in(a : length(n)) signal(&sum)
        #pragma omp parallel for default(none) shared(a, n) reduction(+ : sum)
            for (int i = 0; i < n; i++) sum += a[i];
        #pragma offload_wait target(mic:0) wait(&sum)
            return sum;
        }
    """)
    job = module.f_3(np.arange(5.0), 5, 1.0)
    module.f_6()
    assert job.done()
    assert job.result() == 11


def test_globals_reach_called_functions_and_static_arrays_stay(folder):
    module = folder.port("""
        #define ON_CARD __attribute__((target(mic)))
        ON_CARD int table[4], calls;
        ON_CARD static const int weights[] = {1, 10, 100, 1000};
        ON_CARD void keep(const int *p) { for (int i = 0; i < 4; i++) table[i] = p[i]; }
        ON_CARD int entry(int i) { calls++; return table[i] * weights[i]; }
        ON_CARD int value(void) { return entry(0) + entry(1) + entry(2) + entry(3); }
        int main() {
            int digits[4], result;
        #pragma offload target(mic:0) in(digits)
            keep(digits);
        #pragma offload target(mic:0) inout(calls)
            result = value() + sizeof(digits) / sizeof(digits[0]);
            return result;
        }
    """)
    table, digits = np.zeros(4, np.int32), np.array([1, 2, 3, 4], np.int32)
    module.main_9(table=table, digits=digits)
    assert module.main_11(table=table, digits=digits, calls=1) == (5, 4325)
    assert not table.any()


def test_templates_overloads_defaults_references_and_structs(folder):
    text = """
        namespace geometry { struct Point { double x, y; }; }
        using geometry::Point;
        template <class T, int POWER> T power(T x) {
            T y = 1;
            for (int i = 0; i < POWER; i++) y *= x;
            return y;
        }
        template <class T> T twice(T x) { return 2 * x; }
        int kind(int) { return 1; }
        int kind(double, int scale = 10) { return 2 * scale; }
        void add(double &to, double x, int n = 1) { if (n) add(to, x, n - 1); else to += x; }
        double f(Point p, double sum, int n) {
        #pragma offload target(mic)
            {
                add(sum, power<double, 3>(p.x) + twice(sum) + kind(n) + kind(sum));
                p.y = -1;
            }
            return sum + p.y;
        }
    """
    module = folder.port(text, name="legacy.cpp")
    p = np.array([(2, 0)], [("x", "f8"), ("y", "f8")])
    assert module.f_13(p, 0.5, 3) == 0.5 + 8 + 1 + 1 + 20
    assert p["y"] == -1


def test_rows_of_a_matrix_and_blas(folder):
    module = folder.port("""
        #include <mkl.h>
        void f(double alpha) {
            const int n = 3;
            double a[n][n], x[n], y[n];
        #pragma offload target(mic) in(a[0:n][0:n], x) out(y)
            {
                cblas_dgemv(CblasRowMajor, CblasNoTrans, n, n, alpha, &a[0][0], n, x, 1, 0, y, 1);
                y[0] += a[2][1];
            }
        }
    """)
    a, x, y = np.arange(9.0).reshape(3, 3), np.array([1.0, 2, 3]), np.empty(3)
    module.f_5(a, x, y, 2.0)
    np.testing.assert_allclose(y, 2 * a @ x + [7, 0, 0])


def test_a_conditional_between_directive_and_body_brings_its_macro(folder):
    module = folder.port("""
        int f(void) {
            int x;
        #if defined(PHI)
        #pragma offload target(mic)
        #endif
        #ifdef CUDA
            launch();
        #endif
            {
        #ifdef PHI
                x = 1;
        #else
                x = 2;
        #endif
            }
            return x;
        }
    """)
    assert module.f_4() == 1
    assert "Read with PHI defined" in module.f_4.__doc__


@pytest.mark.parametrize("on_card", ["1", "_mm512_reduce_add_ps(v)"])
def test_the_coprocessors_arm_is_the_one_that_is_ported(folder, on_card):
    module = folder.port(f"""
        int where(void) {{
        #ifdef __MIC__
            return {on_card};
        #else
            return 2;
        #endif
        }}
        void f(int x) {{
        #pragma offload target(mic) out(x)
            x = where();
        }}
    """)
    if on_card == "1":
        assert module.f_9() == 1
    else:
        with pytest.raises(NotImplementedError, match="intrinsics"):
            module.f_9()


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("a[0] = _mm512_reduce_add_ps(_mm512_load_ps(a));", "intrinsics"),
        ("{\n#ifdef __MIC__\n_mm512_store_ps(a, zero);\n#endif\n}", "intrinsics"),
        ("pthread_yield();", "threading library"),
        ("a[0] = v.size();", "C++ objects"),
        ("a[1:n] = a[0:n];", "array notation"),
        ("elsewhere(a);", "unknown function"),
        ("hook(a);", "function pointers"),
        ("kept = a;", "device pointer"),
    ],
)
def test_what_cannot_be_translated_keeps_its_clauses_and_raises(folder, body, reason):
    text = (
        "float *kept; std::vector<int> v;\n"
        "void f(float *a, int n, void (*hook)(float *)) {\n"
        f"#pragma offload target(mic) inout(a : length(n)) nocopy(kept) signal(a)\n{body}\n"
        "#pragma offload_transfer nocopy(kept) wait(a)\n}"
    )
    module = folder.port(text.encode(), name="legacy.cpp")
    assert 'inout=["a : length(n)"' in module.source or 'inout="a : length(n)"' in module.source
    assert all(f"#   {line}" in module.source for line in body.split("\n"))
    assert re.search(
        rf"not ported \(.*{re.escape(reason)}", (folder.path / "out/PORTING.txt").read_text()
    )
    with pytest.raises(NotImplementedError, match=r"legacy\.cpp:3"):
        module.f_3(*[None] * len(parameters(module.f_3)))


def test_two_equally_near_definitions_are_not_guessed_between(folder):
    for name, value in (("one.c", 1), ("two.c", 2), ("far/three.c", 3)):
        folder.write(name, f"int g(void) {{ return {value}; }}")
    folder.write("main.c", "int f(int x) {\n#pragma offload\nx = g();\nreturn x; }")
    assert folder.check()["directives"][0]["reason"] == "ambiguous call"
    (folder.path / "two.c").unlink()
    folder.run("port", ".", "-o", "out")
    assert folder.load("main").f_2() == 1


def test_device_indices_are_host_indices(folder):
    module = folder.port("""
        void f(int *a, int *b, int *c, int k, int card) {
            int grid[4][5], row[3][2];
        #pragma offload target(mic:card) in(a[k:2:2], row[1][:]) in(c[0:2] : into(b[3:2])) \\
                out(grid[1:2][2:2])
            for (int i = 0; i < 2; i++) {
                grid[1][2 + i] = a[k + 2 * i];
                grid[2][2 + i] = b[3 + i] + row[1][i];
            }
        }
    """)
    a, b, c = (np.arange(start, start + 8, dtype=np.int32) for start in (10, 20, 30))
    grid, expected = np.zeros((4, 5), np.int32), np.zeros((4, 5))
    module.f_3(a, b, c, grid, np.int32([[0, 0], [100, 200], [0, 0]]), k=4, card=-1)
    expected[1:3, 2:4] = [[14, 16], [130, 231]]
    np.testing.assert_array_equal(grid, expected)


@pytest.mark.parametrize("on", [1, 0])
def test_flags_and_conditions_known_only_at_run_time(folder, on):
    module = folder.port("""
        void f(double *a, int n, int step, int on, int card) {
        #pragma offload target(mic:card) if(on) optional \\
                in(a : length(step ? 0 : n) alloc_if(!step) free_if(0))
            for (int i = 0; i < n; i++) a[i] += step;
        #pragma offload_transfer target(mic:card) if(on) out(a : length(n) alloc_if(0))
        }
    """)
    a = np.zeros(4)
    for step in range(4):
        module.f_2(a, 3, step, on, -1)
    assert a.tolist() == ([0, 0, 0, 0] if on else [6, 6, 6, 0])
    module.f_5(a, 3, on, -1)
    assert a.tolist() == [6, 6, 6, 0]


def test_a_private_or_skipped_assignment_keeps_the_hosts_value(folder):
    module = folder.port("""
        int f(int *a, int i, int t, int x) {
        #pragma offload target(mic) out(a : length(3))
            {
                #pragma omp parallel for private(t)
                for (i = 0; i < 3; i++) { t = i; a[i] = t; }
                if (a[1]) goto end;
                x = 0;
            end:;
            }
            return i + t + x;
        }
    """)
    assert parameters(module.f_2) == ["a", "x"]
    assert module.f_2(np.zeros(3, np.int32), 7) == 7


def test_a_section_of_rows_that_are_already_present(folder):
    module = folder.port("""
        void f(double (*u)[3], int n) {
        #pragma offload_transfer in(u[0:n] : free_if(0))
        #pragma offload inout(u[1:1][1:2] : alloc_if(0))
            u[1][2] = 10 * u[1][1] + u[0][0];
        }
    """)
    u = np.arange(1.0, 10).reshape(3, 3)
    module.f_2(u, 3)
    module.f_3(u)
    assert u.ravel().tolist() == [1, 2, 3, 4, 5, 51, 7, 8, 9]


def test_swapping_the_clauses_own_pointers_is_noted(folder):
    module = folder.port("""
        void f(float *u, float *v, int steps) {
            float *spare;
            int t;
        #pragma offload target(mic) inout(u, v : length(1))
            for (t = 0; t < steps; t++) {
                v[0] = 2 * u[0];
                spare = u; u = v; v = spare;
            }
        }
    """)
    u, v = np.float32([1]), np.float32([0])
    module.f_4(u, v, 3)
    assert (u[0], v[0]) == (4, 8)
    assert "changes the pointer u" in module.f_4.__doc__
