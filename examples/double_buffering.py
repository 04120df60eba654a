"""Upload the next block while the device works on this one. `split=` does this for you."""

import numpy as np

from offload import Var, allocate, offload, offload_transfer, offload_wait


@offload(nocopy="slot", out="result")
def transform(slot, result):
    result[:] = np.sqrt(slot) + 1


blocks = np.random.default_rng(0).random((8, 250_000))
results = np.empty_like(blocks)
slots = [allocate(None, blocks.shape[1]) for _ in range(2)]


def upload(i):
    # The runtime holds this back until the body that last used the slot has finished.
    offload_transfer(in_=Var(blocks[i], into=slots[i % 2]), signal=i % 2)


upload(0)
for i in range(len(blocks)):
    if i + 1 < len(blocks):
        upload(i + 1)
    transform.options(wait=i % 2, signal=True)(slots[i % 2], results[i])
offload_wait()

np.testing.assert_allclose(results, np.sqrt(blocks) + 1)
for slot in slots:
    slot.free()
print(f"ok: {len(blocks)} blocks through two buffers")
