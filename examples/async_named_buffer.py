"""Copy into device memory that has no host array, and find it again by name."""

import numpy as np

from offload import Var, allocate, buffer, offload, offload_transfer


@offload(nocopy="samples")
def total(samples):
    return samples.sum(dtype=np.float64)


def load(host):
    allocate("samples", host.shape, host.dtype, signal="room")
    offload_transfer(in_=Var(host, into="samples"), wait="room", signal="up")


host = np.random.default_rng(0).random(17_000_000, dtype=np.float32)
load(host)  # returns at once
found = total.options(wait="up")("samples")  # text for an operand names a buffer

np.testing.assert_allclose(found, host.sum(dtype=np.float64))
buffer("samples").free()
print(f"ok: the sum is {found:.1f}")
