"""C functions under the real decorator, on whichever backend is in use."""

import pickle

import numpy as np

from offload import c_function, offload

SCALE = c_function("""
void scale(int n, const double *a, double *b, double &sum) {
#pragma omp parallel for reduction(+ : sum)
    for (int i = 0; i < n; i++) sum += b[i] = 2 * a[i];
}""")


@offload(in_="a", out="b")
def twice_over(a, b):
    return SCALE(len(a), a * 3, b, SCALE(len(a), a, b, 0))


def test_called_from_a_body():
    a, b = np.arange(1000.0), np.empty(1000)
    assert twice_over.options(signal=True)(a, b).result() == 8 * a.sum()
    np.testing.assert_array_equal(b, 6 * a)
    assert twice_over.options(if_=False)(a + 1, b) == 8 * (a + 1).sum()


def test_decorated_as_it_is():
    scale = offload(in_="a", out="b : length(n)")(SCALE)
    for function in (scale, pickle.loads(pickle.dumps(scale))):
        b = np.zeros(4)
        assert function(3, np.ones(4), b, sum=1) == 7
        assert b.tolist() == [2, 2, 2, 0]


def test_replayed_as_a_graph():
    scale = offload(in_="a", out="b", graph=True)(SCALE)
    a, b = np.ones(100), np.empty(100)
    for step in range(4):
        a[:] = step
        assert scale(100, a, b, 1) == 1 + 200 * step
        assert (b == 2 * step).all()
