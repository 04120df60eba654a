"""Decorated functions as Dask tasks."""

import os
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT

from offload import offload, stats

da = pytest.importorskip("dask.array")


@pytest.mark.emulated
def test_a_named_buffer_stays_on_each_worker_of_a_cluster():
    pytest.importorskip("distributed")
    done = subprocess.run(
        [sys.executable, ROOT / "examples" / "dask_blocks.py"],
        env=os.environ | {"OFFLOAD_CHECK": "1"},
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert done.returncode == 0, done.stderr
    assert "the weights went once to each of 2 workers" in done.stdout
    assert "offload" not in done.stderr.replace(str(ROOT), "")


def test_the_threaded_scheduler_shares_one_device():
    @offload(in_="block")
    def root(block):
        return np.sqrt(block)

    data = np.arange(6400.0).reshape(64, 100)
    blocks = da.from_array(data, chunks=(4, 100)).map_blocks(root, meta=np.empty((0, 0)))
    np.testing.assert_allclose(blocks.compute(scheduler="threads", num_workers=4), np.sqrt(data))
    assert stats().bytes_to_device == stats().bytes_to_host == data.nbytes
