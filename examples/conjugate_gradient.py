"""Conjugate gradient on a SciPy sparse matrix. Only one number comes back in each iteration."""

import numpy as np
import scipy.sparse

from offload import offload, resident, stats


@offload
def iterate(matrix, x, r, p, squared):
    """Updates the solution, the residual and the direction, and gives the new squared residual."""
    q = matrix @ p
    alpha = squared / (p @ q)
    x += alpha * p
    r -= alpha * q
    new = r @ r
    p[:] = r + (new / squared) * p
    return new


def solve(matrix, b, tolerance=1e-10):
    x, r, p = np.zeros_like(b), b.copy(), b.copy()
    squared = first = b @ b
    with resident(in_=[matrix, r, p], inout=x):
        for _ in range(len(b)):
            squared = iterate(matrix, x, r, p, squared)
            if squared <= tolerance**2 * first:
                return x
    raise ArithmeticError("conjugate gradient did not converge")


n = 24
line = scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(n, n))
poisson = scipy.sparse.csr_matrix(scipy.sparse.kronsum(line, line))
b = np.random.default_rng(0).random(n * n)

x = solve(poisson, b)

np.testing.assert_allclose(x, np.linalg.solve(poisson.toarray(), b), rtol=1e-7)
print(f"ok: {len(x)} unknowns, {stats().bytes_to_device} bytes up, {stats().bytes_to_host} down")
