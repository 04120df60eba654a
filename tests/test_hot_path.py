"""Guards the cost of a directive by counting Python calls, which does not depend on the machine."""

import gc
import sys

import numpy as np
import pytest

from offload import ALLOC, Status, Var, allocate, layout, offload, offload_transfer, resident

pytestmark = pytest.mark.emulated


@offload(in_="a, b", out="c")
def add(a, b, c):
    np.add(a, b, out=c)


unprepared = add.options(status=Status())


def calls_in(function, *arguments, **keywords):
    names = []

    def note(frame, event, argument):
        if event == "call":
            names.append(frame.f_code.co_qualname)

    for _ in range(4):
        function(*arguments, **keywords)
    before = sys.getprofile()
    gc.disable()  # a collection would run other tests' finalizers
    sys.setprofile(note)
    try:
        function(*arguments, **keywords)
    finally:
        sys.setprofile(before)
        gc.enable()
    return names


@pytest.mark.skipif(layout.fingerprint is layout._fingerprint, reason="the C parts were not built")
def test_a_warm_directive_makes_few_python_calls():
    a, b, c = np.ones(512), np.ones(512), np.ones(512)
    assert len(calls := calls_in(add, a, b, c)) <= 49, calls
    assert len(calls := calls_in(unprepared, a, b, c)) <= 95, calls
    with resident(inout=[a, b, c]):
        assert len(calls := calls_in(add, a, b, c)) <= 7, calls
        assert len(calls := calls_in(unprepared, a, b, c)) <= 64, calls
        assert len(calls := calls_in(offload_transfer, in_=a)) <= 17, calls
    assert len(calls := calls_in(allocate, None, 512)) <= 73, calls


def test_the_size_of_the_table_adds_no_calls():
    rows = list(np.ones((3000, 8)))
    offload_transfer(in_=Var(rows[:3], ALLOC))
    few = calls_in(unprepared, *rows[:3])
    offload_transfer(nocopy=Var(rows[3:], ALLOC))
    assert calls_in(unprepared, *rows[:3]) == few
