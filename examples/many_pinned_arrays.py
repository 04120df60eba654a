"""Pinned arrays are carved from slabs too, so thousands cost a handful of driver allocations."""

import numpy as np

from offload import offload, pinned_empty, stats

COUNT = 5000


@offload(inout="x")
def square(x):
    x *= x


before = stats().pinned_driver_allocations
arrays = [pinned_empty(1000) for _ in range(COUNT)]
calls = stats().pinned_driver_allocations - before
assert calls < 10

for number, array in enumerate(arrays):
    array[:] = number  # they are ordinary NumPy arrays
for array in arrays[::1000]:
    square(array)  # copied directly, with no staging

expected = np.arange(COUNT)
expected[::1000] **= 2
np.testing.assert_array_equal([array[-1] for array in arrays], expected)
print(f"ok: {COUNT} pinned arrays, {calls} driver allocations")
