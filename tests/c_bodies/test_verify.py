"""What is refused, with which reason and at which line; and spellings that are not."""

import pytest

from offload import c_function
from offload.compiler.frontends.c.refusal import Untranslatable
from offload.compiler.frontends.c.review import Review


@pytest.mark.parametrize(
    ("reason", "statement"),
    [
        ("intrinsics", "__m512d v;"),
        ("intrinsics", "_mm512_store_pd(a, 0);"),
        ("intrinsics", 'asm("nop");'),
        ("threading library", "omp_set_lock(0);"),
        ("C++ objects", "std::vector<double> v(n);"),
        ("C++ objects", "std::cout << n;"),
        ("C++ objects", "double *p = new double[n];"),
        ("C++ objects", "std::sort(a, a + n);"),
        ("C++ objects", "auto g = [](int x) { return x; };"),
        ("function pointers", "double (*g)(double);"),
        ("function pointers", "void *p = f;"),
        ("unknown function", "a[0] = rand();"),
        ("unknown name", "a[0] = missing;"),
        ("unknown name", "extern int elsewhere;"),
        ("unknown name", '_Pragma("omp parallel private(missing)") n++;'),
        ("unknown type", "FILE *file;"),
        ("unsupported type", "long double x;"),
        ("unsupported type", "struct Local { int x; } s;"),
        ("unsupported type", "double x __attribute__((vector_size(64)));"),
        ("unsupported construct", "static int calls;"),
        ("unsupported construct", 'const char *name = "x";'),
        ("unsupported construct", "double t[n], (*p)[n] = &t;"),
        ("unsupported construct", "n = " + "1 + " * 9000 + "1;"),
        ("unsupported pragma", "#pragma omp target\n n++;"),
        ("unsupported pragma", "#pragma omp for reduction(inscan, + : n)\n for (;;);"),
        ("unsupported pragma", "#pragma omp parallel default(firstprivate)\n n++;"),
        ("unsupported pragma", "#pragma omp atomic compare\n if (n < 1) n = 1;"),
        ("unsupported pragma", "#pragma omp masked filter(1)\n n++;"),
        ("unsupported pragma", "#pragma omp for collapse(2)\n for (;;);"),
        ("unsupported pragma", "#pragma omp for ordered(1)\n for (;;);"),
        ("unsupported pragma", "#pragma omp taskloop\n for (;;);"),
        ("unsupported pragma", "#pragma omp parallel reduction(+ : a[:2])\n a[0] = 1;"),
        ("preprocessor", "#error stop"),
        ("preprocessor", "#if 1 +\n#endif"),
        ("unsupported pragma", "#pragma offload target(mic)\n n++;"),
        ("array notation", "a[1:n] = a[0:n];"),
        ("array notation", "while (a[0:n]) n--;"),
        ("preprocessor", '#include "mine.h"'),
        ("syntax", "n = ;"),
        ("syntax", "a[ ] += 1;"),
        ("syntax", "#pragma omp for\n while (n) n--;"),
    ],
    ids=lambda value: value[:30],
)
def test_refuses(reason, statement):
    with pytest.raises(Untranslatable) as caught:
        Review(f"/* two\r\nlines */ void f(int n, double *a) {{\n{statement}\n}}", None)
    assert caught.value.reason == reason
    assert caught.value.line in (3, 3 + statement.count("\n")) or "too deep" in str(caught.value)


@pytest.mark.parametrize(
    ("reason", "source", "name"),
    [
        ("no entry", "", None),
        ("no entry", "void f() {}", "g"),
        ("no entry", "void f(int) {} void f(float) {}", "f"),
        ("unknown function", "void g(); void f() { g(); }", None),
        ("unsupported parameter", "void f(double **rows) {}", None),
        ("unsupported parameter", "void f(double *&p) {}", None),
        ("unsupported parameter", "void f(int) {}", None),
        ("unsupported parameter", "struct S { int *p; }; void f(struct S s) {}", None),
        ("unsupported parameter", "double *f() { return 0; }", None),
        ("C++ objects", "struct S { int get() { return 1; } }; void f(S *s) {}", None),
        ("C++ objects", "template <class T> void f(T x) {}", None),
    ],
)
def test_refuses_an_entry(reason, source, name):
    with pytest.raises(Untranslatable) as caught:
        Review(source, name)
    assert caught.value.reason == reason


def test_takes_the_spellings_of_intels_compiler():
    source = """\ufeff
    #include <cmath>
    using namespace std;
    #pragma offload_attribute(push, target(mic))
    #define TWICE(x) \\
        (2 * (x))  // a comment
    const double PI = 4 * atan(1.0), TURN = 2 * PI;
    void unused() { _mm512_setzero_pd(); }
    __declspec(target(mic)) static __forceinline double helper(const double &x);
    extern "C" __attribute__((target(mic))) double f(register int n, void *nothing) {
        __attribute__((aligned(64))) double t[4] = {0}, *__restrict__ class = t;
        __assume_aligned(class, 64);
        #  pragma vector aligned
        #pragma unroll(4)
        _Cilk_for (std::size_t i = 0; i != 4; ++i) class[i] = helper(n) + static_cast<double>(i);
        if (n)
    #pragma omp atomic
            t[3] += abs(-0.5);
        else
            return -1;
        return t[3] + cos(TURN);
    }
    double helper(const double &x) { return TWICE(std::sqrt(x)); }
    """
    assert c_function(source, "f")(4, None) == 8.5
