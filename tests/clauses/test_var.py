import pickle

import numpy as np
import pytest

from offload.clauses import ALLOC, FREE, RETAIN, REUSE, Var
from offload.errors import ClauseError


@pytest.mark.parametrize(
    ("presets", "flags"),
    [
        ((), (None, None)),
        ((ALLOC,), (1, 0)),
        ((REUSE,), (0, 0)),
        ((FREE,), (0, 1)),
        ((RETAIN,), (None, 0)),
        ((ALLOC, FREE), (1, 1)),
        ((FREE, ALLOC), (1, 1)),
        ((ALLOC | FREE,), (1, 1)),
        ((ALLOC, RETAIN), (1, 0)),
        ((REUSE, FREE), (0, 1)),
        ((REUSE, RETAIN), (0, 0)),
    ],
)
def test_presets_fold_into_flags(presets, flags):
    var = Var("a", *presets)
    assert (var.alloc_if, var.free_if) == flags


def test_an_explicit_flag_beats_a_preset():
    var = Var("a", ALLOC, alloc_if=0, free_if="last")
    assert (var.alloc_if, var.free_if) == (0, "last")


@pytest.mark.parametrize(
    ("presets", "message"),
    [
        ((ALLOC, REUSE), "ALLOC and REUSE"),
        ((RETAIN | FREE,), "FREE and RETAIN"),
        ((1,), "length=n"),
        (("ALLOC",), "presets"),
        ((np.zeros(3),), "in a list"),
    ],
)
def test_wrong_presets_are_refused(presets, message):
    with pytest.raises(ClauseError, match=message):
        Var("a", *presets)


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_pickling(protocol):
    var, preset = pickle.loads(pickle.dumps((Var("a", FREE, length="n"), ALLOC), protocol))
    assert repr(var) == "Var('a', length='n', alloc_if=False, free_if=True)"
    assert preset is ALLOC


def test_reprs_are_short():
    assert repr([REUSE, ALLOC | FREE]) == "[REUSE, ALLOC | FREE]"
    assert repr(Var(np.zeros((9, 9)), align=64)) == "Var(<float64 array (9, 9)>, align=64)"
