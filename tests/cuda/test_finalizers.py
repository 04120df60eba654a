"""Memory that goes back to the driver when its owner is garbage."""

import signal
import time

import pytest
from support import PATIENCE

pytestmark = pytest.mark.gpu


def test_ctrl_c_while_memory_is_freed_is_not_lost():
    from offload.backends.cuda.allocations import _Owner

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    deadline = time.monotonic() + PATIENCE
    try:
        with pytest.raises(KeyboardInterrupt):
            _Owner(lambda address: signal.raise_signal(signal.SIGINT), 0, 0)
            while time.monotonic() < deadline:
                pass
    finally:
        signal.signal(signal.SIGINT, before)
