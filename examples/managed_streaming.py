"""Fill one slice of a managed array while the device reads the slice before it.

`host_access` makes the loop right on any device. It overlaps where the device has concurrent
managed access, and waits where it has not, as on a Jetson.
"""

import numpy as np

from offload import host_access, managed_empty, offload


@offload(in_="frame", signal=True)
def energy(frame):
    return (frame * frame).sum()


source = np.random.default_rng(0).random((8, 50_000))
frames = managed_empty(source.shape)

jobs = []
for frame, values in zip(frames, source, strict=True):
    with host_access(frame, "w"):
        frame[:] = values
    jobs.append(energy(frame))

np.testing.assert_allclose([job.result() for job in jobs], (source * source).sum(axis=1))
print(f"ok: {len(jobs)} frames")
