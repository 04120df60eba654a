"""`sort` allocates scratch memory behind your back. `pool=` says where it comes from."""

import numpy as np

from offload import Pool, devices, offload, offload_wait, resident

scratch = Pool(limit="64M")


@offload(inout="row", pool=scratch, stream="sorter")
def sort(row):
    row.sort()


rows = np.random.default_rng(0).random((20, 50_000))
expected = np.sort(rows)

with resident(inout=rows):
    sort(rows[0]).wait()
    warm = scratch.stats()
    for row in rows[1:]:
        sort(row)
    offload_wait(stream="sorter")

np.testing.assert_array_equal(rows, expected)
if devices()[0].backend == "cuda":  # the emulated device's temporaries are NumPy's own
    assert warm.bytes_reserved > 0
    assert scratch.stats().driver_allocations == warm.driver_allocations
print(f"ok: {len(rows)} sorts, with {scratch.stats().bytes_reserved >> 10} KiB of scratch")
