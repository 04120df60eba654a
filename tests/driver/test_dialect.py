"""Sources that Intel's compilers accepted, and GCC by itself does not."""

import platform

import numpy as np
import pytest

MARK = "__attribute__((target(mic)))"


def test_a_directive_may_have_openmps_default_clause(workshop):
    region = "#pragma offload target (mic) default(shared) in(x)\ny = x + 1, x = 0;"
    workshop.write("a.c", f"int main() {{ int x = 20, y;\n{region}\nreturn x + y; }}")
    workshop.cc("a.c")
    assert workshop.run("./a.out").returncode == 41


def test_a_method_may_hold_nothing_but_an_empty_region(workshop):
    workshop.write(
        "a.cpp",
        f"""
        {MARK} int n;
        {MARK} int read_back() {{ return n; }}
        struct Sender {{ void send(); }};
        void Sender::send() {{
            #pragma offload target(mic) in(n)
            {{
            }}
        }}
        int main() {{
            int seen;
            n = 9, Sender().send(), n = 1;
            #pragma offload target(mic)
            seen = read_back();
            return seen;
        }}""",
    )
    workshop.cc("a.cpp")
    assert workshop.run("./a.out").returncode == 9


def test_attributes_may_follow_an_initialiser(workshop):
    workshop.write(
        "a.cpp",
        f"""
        #include <stdio.h>
        int a = 1 {MARK};
        int b[2] = {{1, 20}} __attribute__((target(mic), aligned(4096))),
            c = 300 __declspec(align(64)) __declspec(target(mic));
        struct S {{ char first; int m = 4000 __attribute__((aligned(64))) {MARK}; }};
        {MARK} int sum() {{ return a + b[1] + c + S().m; }}
        int main() {{
            int total;
            a = b[1] = c = 0;
            #pragma offload target(mic)
            total = sum();
            printf("%d %d %d %d", total, (int)((long)b % 4096), (int)sizeof(S), __LINE__);
        }}""",
    )
    workshop.cc("a.cpp")
    assert workshop.output("./a.out") == "4321 0 128 13"


def test_a_jump_may_pass_an_initialiser(workshop):
    workshop.write(
        "a.cpp",
        f"""
        #include <stdio.h>
        struct Point {{ int x, y; }};
        int outer = 7;
        {MARK} int choose(int n) {{
            switch (n) {{
            case 0:
                int first = outer, outer = 2, none, *const at = &outer;
                const int size = 3, twice = 2 * n + 2;
                double row[size] = {{1, 2}};
                const char text[] = "abc", *word = "xyz";
                Point point = {{n + 1, 5}};
                auto half = 0.5 * first;
                long direct(4);
                return first + *at + twice + row[1] + row[2] + sizeof text + (word[1] == 'y') +
                       point.y + 2 * half + direct;
            case 1:
                first = 50;
                return first + size;
            default:
                if (n > 2) goto end;
                int late = 60;
                n = late;
            end:
                return n;
            }}
        }}
        int main() {{
            int on_device;
            #pragma offload target(mic)
            switch (outer) {{
            case 7: int local = choose(1); on_device = local; break;
            default: on_device = 0;
            }}
            printf("%d %d %d %d", choose(0), on_device, choose(2), choose(3));
        }}""",
    )
    workshop.cc("a.cpp")
    assert workshop.output("./a.out") == "34 53 60 3"


@pytest.mark.emulated
def test_a_jump_past_a_constructor_is_an_error(workshop):
    body = 'goto end;\nstd::string text = "a";\nend: return 0;'
    workshop.write("a.cpp", f"#include <string>\nint main() {{ {body} }}")
    assert "a.cpp:4:1: error: jump to label" in workshop.cc("a.cpp", fails=True)


@pytest.mark.emulated
def test_the_older_math_headers(workshop):
    workshop.write("a.cpp", "#include <cmath>\nint main() { return isnan(NAN) + 2 * isinf(1.0); }")
    workshop.write("b.c", "#include <mathimf.h>\nint main(int n, char **v) { return cbrt(8 * n); }")
    for source, status in (("a.cpp", 1), ("b.c", 2)):
        assert workshop.cc(source) == ""
        assert workshop.run("./a.out").returncode == status


def test_a_directive_may_be_kept_for_intels_compiler(workshop, capfd):
    workshop.write(
        "a.c",
        """
        int main() {
            int place = 0;
        #if __INTEL_COMPILER >= 1300
            #pragma offload target(mic)
        #endif
            place = _Offload_get_device_number() + 2;
            return place;
        }""",
    )
    assert "without __INTEL_COMPILER" not in workshop.cc("a.c")
    assert workshop.run("./a.out").returncode == 2
    workshop.cc("-U__INTEL_COMPILER", "a.c")
    assert workshop.run("./a.out").returncode == 1
    workshop.cc("--version")
    assert capfd.readouterr().out.startswith("icc (ICC) 17.")


@pytest.mark.emulated
def test_the_arm_for_other_compilers_stands_in_for_one_that_gcc_cannot_build(workshop):
    arms = "#ifdef __INTEL_COMPILER\nreturn __intel_only;\n#else\nreturn 3;\n#endif"
    workshop.write("a.c", f"#warning once\nint main() {{\n{arms}\n}}")
    messages = workshop.cc("a.c")
    assert "a.c:4: warning: this file is built without __INTEL_COMPILER" in messages
    assert messages.count("warning: #warning once") == 1
    assert workshop.run("./a.out").returncode == 3


@pytest.mark.parametrize("suffix", ["c", "cpp"])
def test_intels_own_math_functions(workshop, suffix):
    special = pytest.importorskip("scipy.special")
    x = np.array([1e-300, 1e-9, 0.01, 0.25, 0.4999, 0.5001, 0.75, 0.999, 1 - 1e-12, 0, 1])
    expected = {
        "erfinv(-x[i])": special.erfinv(-x),
        "erfcinv(2 * x[i])": special.erfcinv(2 * x),
        "cdfnorminv(x[i])": special.ndtri(x),
        "cdfnorm(-9 * x[i])": special.ndtr(-9 * x),
        "invsqrt(1 + x[i])": (1 + x) ** -0.5,
        "pow2o3(-8 - x[i])": (8 + x) ** (2 / 3),
        "sind(-720 * x[i])": special.sindg(-720 * x),
        "cosd(360 * x[i])": special.cosdg(360 * x),
    }
    stores = "".join(f"y[{n}][i] = {call}; " for n, call in enumerate(expected))
    workshop.write(
        f"a.{suffix}",
        f"""
        #include <math.h>
        #include <stdio.h>
        int main() {{
            double x[] = {{{", ".join(map(repr, x.tolist()))}}}, y[{len(expected)}][{x.size}];
            #pragma offload target(mic) out(y)
            #pragma omp parallel for
            for (int i = 0; i < {x.size}; i++) {{ {stores} }}
            for (int i = 0; i < sizeof y / 8; i++) printf("%.17g ", y[i / {x.size}][i % {x.size}]);
        }}""",
    )
    assert workshop.cc("-openmp", f"a.{suffix}") == ""
    printed = np.array(workshop.output("./a.out", OFFLOAD_KERNELS="1").split(), float)
    np.testing.assert_allclose(printed, np.ravel([*expected.values()]), rtol=1e-12)


def test_reducers_affinity_masks_and_prefetches(workshop):
    workshop.write(
        "a.cpp",
        """
        #include <cilk/cilk.h>
        #include <cilk/reducer_max.h>
        #include <cilk/reducer_opadd.h>
        #include <omp.h>
        #include <stdio.h>
        int main() {
            #pragma offload target(mic)
            {
                cilk::reducer_opadd<int> sum(100);
                cilk::reducer<cilk::op_mul<long>> product;
                cilk::reducer<cilk::op_max<int>> most;
                CILK_C_REDUCER_OPADD(halves, double, 1);
                cilk_for (int i = 1; i < 6; i++) {
                    sum += i, *product *= i, most->calc_max(-i), REDUCER_VIEW(halves) += 0.5;
                    _mm_prefetch(&i, 1);
                }
                kmp_affinity_mask_t mask;
                kmp_create_affinity_mask(&mask);
                kmp_set_affinity_mask_proc(239, &mask);
                printf("%d %ld %d %g ", sum.get_value(), product.get_value(), most.get_value(),
                       halves.value);
                printf("%d%d", kmp_get_affinity_mask_proc(239, &mask), kmp_set_affinity(&mask));
            }
        }""",
    )
    assert "warning" not in workshop.cc("-openmp", "a.cpp")
    assert workshop.output("./a.out") == "115 120 -1 3.5 10"


@pytest.mark.emulated
def test_array_notation_takes_complex_types(workshop):
    statement = "a[:] = (float _Complex)(1 + __sec_implicit_index(0) * I);"
    body = f"float complex a[4]; {statement} return cimagf(__sec_reduce_add(a[:]));"
    workshop.write("a.c", f"#include <complex.h>\nint main() {{ {body} }}")
    workshop.cc("a.c")
    assert workshop.run("./a.out").returncode == 6


@pytest.mark.emulated
def test_the_standard_headers_that_older_ones_included(workshop):
    body = "int a[] = {7, 5}, b[2]; std::sort(a, a + 2); std::memcpy(b, a, 8); return b[0];"
    workshop.write("a.cpp", f"#include <new>\nstd::function<void()> f;\nint main() {{ {body} }}")
    workshop.cc("a.cpp")
    assert workshop.run("./a.out").returncode == 5


@pytest.mark.emulated
def test_c89_has_the_math_functions_of_c99(workshop):
    workshop.write("a.c", "#include <math.h>\nint main(int n, char **v) { return log2(n * 8.0); }")
    workshop.cc("-std=c89", "a.c")
    assert workshop.run("./a.out").returncode == 3


@pytest.mark.emulated
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
@pytest.mark.parametrize("header", ["", "#include <immintrin.h>\n#include <ia32intrin.h>"])
def test_the_intrinsics_that_were_built_in(workshop, header):
    body = "__memory_barrier(); return _bit_scan_reverse(64) + _popcnt32(7) + !_rdtsc();"
    workshop.write("a.c", f"{header}\nint main() {{ {body} }}")
    assert workshop.cc("a.c") == ""
    assert workshop.run("./a.out").returncode == 9


def test_device_code_reads_the_variables_that_have_the_prefix(workshop):
    show = 'printf("%s %s,", getenv("A"), getenv("B"));'
    region = f"#pragma offload target(mic)\n{show}"
    workshop.write("a.c", f"#include <stdlib.h>\nint main() {{\n{region}\n{show} }}")
    workshop.cc("-w", "a.c")
    printed = workshop.output("./a.out", MIC_ENV_PREFIX="PHI", PHI_A="card", A="host", B="both")
    assert printed == "card both,host both,"


@pytest.mark.emulated
def test_a_length_that_may_have_meant_rows_gets_a_note(workshop):
    transfer = "#pragma offload_transfer target(mic) in(a : length(n))"
    workshop.write("a.c", f"void send(int n, float a[n][n]) {{\n{transfer}\n}}")
    assert workshop.cc("-c", "a.c") == "a.c:2: note: length(n) counts a's numbers, not its rows\n"
