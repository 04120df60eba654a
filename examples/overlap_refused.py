"""An operand that is only partly on the device is refused before anything moves or runs."""

import numpy as np

from offload import OverlapError, offload, resident, stats


@offload(inout="x")
def double(x):
    x *= 2


a = np.arange(100.0)

with resident(inout=a[:60]):
    before = stats()
    try:
        double(a[40:])  # [40:60] is on the device, and [60:100] is not
    except OverlapError as error:
        print(error)
    else:
        raise AssertionError("the overlap was not refused")
    assert stats() == before
    double(a[40:60])  # any part of what is present is fine

expected = np.arange(100.0)
expected[40:60] *= 2
np.testing.assert_array_equal(a, expected)
print("ok: the refused call changed nothing")
