"""The pattern of examples/mpi_heat.py, with the interior held so that the overlap shows."""

import numpy as np

from offload import device_view, offload, offload_transfer, resident


def test_halo_rows_move_while_the_interior_is_unfinished(latch):
    @offload(in_="u", inout="v", signal=True)
    def interior(u, v, held):
        if held:
            held.hold()
        v[:] = u[:-2] + u[2:]

    u, v = np.ones((8, 16)), np.zeros((8, 16))
    with resident(inout=[u, v]):
        interior(u[1:-1], v[2:-2], None).wait()  # loads the kernel
        u[:] = 0
        held = latch()
        edges = offload_transfer(out=[u[1], u[-2]], signal=True)
        job = interior(u[1:-1], v[2:-2], held)
        edges.wait()
        u[0], u[-1] = u[-2] + 1, u[1] + 2
        offload_transfer(in_=[u[0], u[-1]])
        assert not job.done()
        held.open()
        job.wait()
        assert device_view(u).read()[:, 0].tolist() == [2, 1, 1, 1, 1, 1, 1, 3]
    assert (v[2:-2] == 2).all()
