"""The key under which a call's arguments are cached, compiled and in Python."""

import numpy as np
import pytest

from offload import layout

pytestmark = pytest.mark.emulated


@pytest.mark.parametrize("fingerprint", [layout.fingerprint, layout._fingerprint])
def test_it_differs_where_a_layout_or_a_type_does(fingerprint):
    a = np.zeros((4, 4))
    frozen = a.view()
    frozen.flags.writeable = False
    views = [a[:], a.T, a[1:], a[:3], a[::2], a.ravel(), a[None], a[0, 0, ...], a.view("i8")]
    values = [
        *views,
        a.view(">f8"),
        frozen,
        a.view(np.recarray),
        a.reshape(4, 4, *[1] * 30),
        1,
        1.0,
    ]
    lists = [[], *([value] for value in values), *([a, value] for value in values)]
    assert len({fingerprint(each) for each in lists}) == len(lists)
    assert fingerprint([a[1:], 1, "x"]) == fingerprint([a[1:], 2, "y"])
