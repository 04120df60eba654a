"""Loops are spread over threads exactly where that leaves the result as it was."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from offload import c_function
from offload.compiler.frontends.c.review import Review

NESTS = c_function("""
void strided(int pragma, int ni, int nj, double *to, const double *from, const int *s) {
    int a = s[0], b = s[1], c = s[2], d = s[3], e = s[4], f = s[5];
    if (pragma) {
#pragma omp parallel for
        for (int i = 0; i < ni; i++) {
            double *row = to + a * i;
            for (int j = 0; j < nj; j++) {
                const int at = d * i + e * j + f;
                row[b * j + c] = 2 * from[at] + j;
            }
        }
    } else {
        for (int i = 0; i < ni; i++)
            for (int j = 0; j < nj; j++) to[a * i + b * j + c] = 2 * from[d * i + e * j + f] + j;
    }
}""")


def run(device, pragma, ni, nj, to, source, strides):
    actual = to.copy()
    other = actual if source is to else source
    device.call(NESTS, pragma, ni, nj, actual, other, np.array(strides, np.int32))
    return actual


def serially(ni, nj, to, source, strides):
    a, b, c, d, e, f = strides
    for i in range(ni):
        for j in range(nj):
            to[a * i + b * j + c] = 2 * source[d * i + e * j + f] + j
    return to


@pytest.mark.parametrize(
    ("strides", "aliased", "inner_is_spread"),
    [
        ((100, 1, 0, 100, 1, 1), False, True),
        ((100, 2, 0, 100, 0, 7), False, True),
        ((100, 1, 1, 100, 1, 0), True, False),  # a recurrence
        ((100, 1, 0, 100, 0, 7), True, False),
        ((100, 0, 0, 100, 1, 0), False, False),  # the last store must win
    ],
)
def test_the_inner_loop_joins_if_the_arguments_allow(lowered, strides, aliased, inner_is_spread):
    to = np.arange(2000.0)
    source = to if aliased else -to
    actual = run(lowered, 1, 20, 40, to, source, strides)
    np.testing.assert_array_equal(actual, serially(20, 40, to, source, strides))
    (launch,) = lowered.gpu.launches
    assert launch.threads[1] >= 20
    assert (launch.block[0] == 64) if inner_is_spread else (launch.threads[0] == 1)


@settings(max_examples=60, deadline=None, suppress_health_check=[*HealthCheck], database=None)
@given(
    rows=st.sampled_from([-300, 0, 1, 255, 256, 300, 600]),
    columns=st.sampled_from([-1, 0, 1, 2, 300]),
    shift=st.sampled_from([0, 1, -1, 2, 255, 256, 300, -300]),
    transposed=st.booleans(),
)
def test_a_loop_with_no_pragma_keeps_its_meaning(lowered, rows, columns, shift, transposed):
    read = (columns, rows) if transposed else (rows, columns)
    strides = (rows, columns, 80_000, *read, 80_000 + shift)
    to, expected = np.linspace(0, 1, 320_000), np.linspace(0, 1, 320_000)
    NESTS(0, 256, 256, expected, expected, np.array(strides, np.int32))  # the host build
    with lowered.gpu.scratch():
        np.testing.assert_array_equal(run(lowered, 0, 256, 256, to, to, strides), expected)


def test_an_independent_loop_with_no_pragma_becomes_a_kernel(lowered):
    to, strides = np.zeros(1 << 16), (256, 1, 0, 1, 256, 0)
    source = np.arange(float(to.size))
    actual = run(lowered, 0, 256, 256, to, source, strides)
    np.testing.assert_array_equal(actual, serially(256, 256, to, source, strides))
    assert [each.threads for each in lowered.gpu.launches] == [(256, 256, 1)]


def test_more_iterations_than_a_grid_holds(device):
    count = c_function("""
    long count(int planes, int rows, int columns, char *seen) {
    #pragma omp parallel for
        for (int k = 0; k < planes; k++)
            for (int j = 0; j < rows; j++)
                for (int i = 0; i < columns; i++) seen[(k * rows + j) * columns + i]++;
        long total = 0;
    #pragma omp parallel for reduction(+ : total) collapse(3)
        for (int k = 0; k < planes; k++)
            for (int j = 0; j < rows; j++)
                for (int i = 0; i < columns; i++) total += seen[(k * rows + j) * columns + i];
        return total;
    }""")
    for shape in [(70_000, 4, 33), (1, 3, 1_500_001), (5, 7, 3)]:
        seen = np.zeros(shape, np.int8)
        assert device.call(count, *shape, seen) == seen.size
        assert (seen == 1).all()


def depth(body, before=""):
    source = f"""{before}
    void f(int n, double *a, double *b, int *p, double &s) {{ double t; int at;
    #pragma omp parallel for
        for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) {{ {body} }}
    }}"""
    plan = Review(source, None).plan
    (kernel,) = plan.kernels.values()
    assert not plan.notes
    return len(kernel.loops)


@pytest.mark.parametrize(
    "body",
    [
        "t = b[p[j]]; at = i * n + j; a[at] = t * t;",
        "double u = 0; for (int l = 0; l < n; l++) u += b[l * n + j]; a[i * n + j] = u;",
        "if (b[j] < 0) continue; *(a + i * n + j) = twice(b, j);",
        "s += b[i * n + j];",
    ],
)
def test_nests_that_may_collapse(body):
    assert depth(body, "double twice(const double *x, int i) { return 2 * x[i]; }") == 2


@pytest.mark.parametrize(
    "body",
    [
        "a[i] += b[j];",
        "a[i * n + j / 2] = j;",
        "a[i * n + j * j] = j;",
        "int k = 0.5 * j; a[i * n + k] = j;",
        "int k = j; if (b[j] > 0) k = 0; a[i * n + k] = j;",
        "if (b[j] < 0) break; a[i * n + j] = 1;",
        "a[i * n + j] = 1; j++;",
        "bump(a + i);",
        'printf("%d", j);',
    ],
)
def test_nests_that_may_not(body):
    assert depth(body, "void bump(double *x) { *x += 1; }") == 1
