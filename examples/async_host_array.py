"""Allocate, copy and compute in the background, each step chained to the one before."""

import numpy as np

from offload import ALLOC, FREE, REUSE, Var, offload, offload_transfer


@offload(nocopy="u")
def total(u):
    return u.sum(dtype=np.float64)


u = np.random.default_rng(0).random(15_000_000, dtype=np.float32)

offload_transfer(nocopy=Var(u, ALLOC), signal="room")  # returns before the device has even started
offload_transfer(in_=Var(u, REUSE), wait="room", signal="up")  # so does this
expected = u.sum(dtype=np.float64)  # meanwhile the host may read u, but not change it
job = total.options(wait="up", signal=True)(u)

np.testing.assert_allclose(job.result(), expected)
offload_transfer(nocopy=Var(u, FREE))
print(f"ok: the sum is {job.result():.1f}")
