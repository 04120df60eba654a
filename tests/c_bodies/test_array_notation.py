"""Cilk Plus array notation, against NumPy."""

import subprocess

import numpy as np
import pytest

from offload import c_function
from offload.compiler.frontends.c.reading.array_notation import to_loops
from offload.compiler.frontends.c.refusal import Untranslatable

SOURCE = """
static int calls;
static double next(void) { return ++calls; }
void f(int n, double *a, double *b, double m[][6], int *k, double *r) {
    double t[4], u[4];
    calls = 0;
    t[:] = u[:] = __sec_implicit_index(0);
    a[0:n] /= a[1];
    b[1 : n / 2 : 2] = a[0 : n / 2] + next();
    m[1:2][:] += sqrt(m[3:2][0:6]);
    if (a[0:n] > 3) b[0:n] = -b[0:n]; else a[0:n] = b[k[0:n]];
    double total = __sec_reduce_add(a[0:n] * b[0:n]);
    r[0] = total, r[1] = calls + t[3] + u[2];
    r[2] = __sec_reduce_max(m[0:5][:]) + __sec_reduce_min_ind(b[0:n]);
    if (__sec_reduce_any_nonzero(k[0:n]))
        r[3] = n > 0 ? 1 : 2;
    else
        r[3:1] = 3;
}"""


def test_means_what_numpy_does(device):
    n = 50
    a, b, m = np.arange(1.0, n + 1), np.arange(float(n)), np.arange(30.0).reshape(5, 6)
    k, r = np.arange(n, dtype=np.int32), np.zeros(4)
    x, y, z = a / 2, b.copy(), m.copy()
    y[1::2] = x[: n // 2] + 1
    z[1:3] += np.sqrt(z[3:5])
    x, y = np.where(x > 3, x, y), np.where(x > 3, -y, y)
    device.call(c_function(SOURCE), n, a, b, m, k, r)
    for actual, expected in zip(
        (a, b, m, r), (x, y, z, [x @ y, 6, 29 + y.argmin(), 1]), strict=True
    ):
        np.testing.assert_allclose(actual, expected)


def test_the_loops_are_c_and_keep_their_lines():
    text = to_loops(SOURCE)
    assert text.count("\n") == SOURCE.count("\n")
    assert "double total" in text.split("\n")[11]
    command = ["gcc", "-fsyntax-only", "-w", "-x", "c", "-"]
    assert not subprocess.run(command, input=text, text=True).returncode


def test_other_colons_are_left_alone():
    text = '#pragma offload in(a[0:n])\nint f() { return a[n ? 1 : b[A::c]] + "[1:2]"[0]; }'
    assert to_loops(text) == text


@pytest.mark.parametrize(
    "statement",
    ["a[0:n] = m[0:n][0:n];", "a[1:n] = a[0:n];", "x = n && __sec_reduce_add(a[0:n]);"],
)
def test_refuses_what_has_no_defined_meaning_here(statement):
    with pytest.raises(Untranslatable) as caught:
        to_loops(f"void f() {{\n{statement}\n}}")
    assert (caught.value.reason, caught.value.line) == ("array notation", 2)
