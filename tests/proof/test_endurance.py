"""Memory stays flat in a program that signals and never waits.

`PROOF_CALLS=1000000 pytest --timeout=0 -s tests/proof/test_endurance.py` runs it for longer.
"""

import gc
import os
import sys

import numpy as np
from held import bump

import offload as ol
from offload.runtime import state
from offload.runtime.scheduling import tags

CALLS = int(os.environ.get("PROOF_CALLS", "4000"))


def test_signalled_calls_leave_nothing_behind(monkeypatch):
    monkeypatch.setattr(tags, "REMEMBERED", min(tags.REMEMBERED, CALLS // 10))
    a, blocks, fifth = np.zeros(8), [], CALLS // 5
    with ol.resident(inout=a):
        for n in range(5 * fifth):
            bump.options(signal=n, stream=n if n % 2 else None)(a)
            if (n + 1) % fifth == 0:
                pending = len(state.current().scheduler.in_flight)
                assert pending < 1024
                ol.offload_wait()
                gc.collect()
                blocks.append(sys.getallocatedblocks())
    print(f"Python's live blocks after each {fifth} calls: {blocks}")
    assert (a == 5 * fifth).all() and ol.stats().driver_allocations == 1
    assert blocks[-1] - blocks[1] < 400 + CALLS // 1000
