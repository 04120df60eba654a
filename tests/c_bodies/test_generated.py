"""Generated OpenMP loops leave what gcc's build of them leaves. See loops.py."""

import os

import pytest
from c_bodies import loops

BATCHES = int(os.environ.get("OFFLOAD_TEST_BATCHES", "1"))


@pytest.mark.parametrize("batch", range(BATCHES))
def test_agrees_with_gcc(device, batch):
    assert loops.disagreements(batch, [device]) == []
