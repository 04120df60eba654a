"""The heat equation on several ranks, with the halo exchange hidden behind the interior.

Run it with `mpiexec -n 2 python mpi_heat.py`. Each rank takes its own GPU, if there are enough.
"""

import numpy as np
from mpi4py import MPI

from offload import offload, offload_transfer, offload_wait, resident


def relax(u, v):
    """One step for the rows of `v`. `u` has the same rows, and one more on each side."""
    v[:, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


step = offload(relax, in_="u", inout="v", signal=True)


def solve(plate, steps, comm):
    """Gives the inner rows of the plate on rank 0."""
    rows = np.array_split(np.arange(1, len(plate) - 1), comm.size)[comm.rank]
    u = plate[rows[0] - 1 : rows[-1] + 2].copy()  # this rank's rows, between two halo rows
    v = u.copy()
    above = comm.rank - 1 if comm.rank > 0 else MPI.PROC_NULL
    below = comm.rank + 1 if comm.rank < comm.size - 1 else MPI.PROC_NULL

    with resident(inout=[u, v]):
        for _ in range(steps):
            edges = offload_transfer(out=[u[1], u[-2]], signal=True)
            step(u[1:-1], v[2:-2])  # the interior needs no halo, and runs during the exchange
            edges.wait()
            comm.Sendrecv(u[1], dest=above, recvbuf=u[-1], source=below)
            comm.Sendrecv(u[-2], dest=below, recvbuf=u[0], source=above)
            offload_transfer(in_=[u[0], u[-1]])
            step(u[:3], v[1:2])
            step(u[-3:], v[-2:-1])
            u, v = v, u
        offload_wait()

    parts = comm.gather(u[1:-1])
    return np.concatenate(parts) if comm.rank == 0 else None


plate, steps = np.random.default_rng(0).random((67, 64)), 25
result = solve(plate, steps, MPI.COMM_WORLD)

if MPI.COMM_WORLD.rank == 0:
    np.testing.assert_array_equal(result, solve(plate, steps, MPI.COMM_SELF))
    for _ in range(steps):
        relax(plate.copy(), plate[1:-1])
    np.testing.assert_allclose(result, plate[1:-1])
    print(f"ok: the result of {MPI.COMM_WORLD.size} rank(s) matches one rank and NumPy")
