"""A decorated function in Dask's `map_blocks`, with weights that stay on each worker's device."""

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

from offload import ALLOC, Var, buffer, offload, offload_transfer, stats


@offload(in_="block", nocopy="weights")
def layer(block, weights):
    return np.tanh(block @ weights)


def load(weights):
    offload_transfer(in_=Var(weights, ALLOC, into="weights"))


def unload():
    """Gives the bytes that this worker has uploaded."""
    buffer("weights").free()
    return stats().bytes_to_device


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    data, weights = rng.normal(size=(4000, 32)), rng.normal(size=(32, 32))
    blocks = da.from_array(data, chunks=(500, 32))

    cluster = LocalCluster(
        n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        client.run(load, weights)
        result = blocks.map_blocks(layer, "weights", meta=np.empty((0, 0))).compute()
        uploaded = client.run(unload)

    np.testing.assert_allclose(result, np.tanh(data @ weights), atol=1e-12)
    assert sum(uploaded.values()) == data.nbytes + len(uploaded) * weights.nbytes
    print(f"ok: {blocks.npartitions} blocks, and the weights went once to each of 2 workers")
