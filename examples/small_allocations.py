"""Small buffers are carved from slabs, so each costs its own size and not a whole page."""

import numpy as np

from offload import Var, allocate, offload_transfer, stats

COUNT = 4096

before = stats()
buffers = [allocate(None, 1024, np.float32) for _ in range(COUNT)]  # 4 KiB each
after = stats()

values = np.arange(3 * 1024, dtype=np.float32).reshape(3, 1024)
offload_transfer(in_=[Var(row, into=b) for row, b in zip(values, buffers[:3], strict=True)])
np.testing.assert_array_equal([b.read() for b in buffers[:3]], values)

asked = after.bytes_in_use - before.bytes_in_use
reserved = after.bytes_reserved - before.bytes_reserved
calls = after.driver_allocations - before.driver_allocations
assert asked == COUNT * 4096
assert reserved <= 2 * asked  # the newest slab is partly empty
assert calls < 10
for b in buffers:
    b.free()
print(f"ok: {COUNT} buffers, {asked >> 20} MiB in {reserved >> 20} MiB, {calls} driver allocations")
