import pytest
from numpy_meaning.conftest import either  # noqa: F401

import offload


@pytest.fixture
def moved():
    """Gives the bytes that went (up, down) since it was last called."""
    last = [0, 0]

    def since():
        stats = offload.stats()
        before, last[:] = last.copy(), (stats.bytes_to_device, stats.bytes_to_host)
        return last[0] - before[0], last[1] - before[1]

    return since
