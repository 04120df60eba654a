"""Runs a function in plain Python and compiled, and compares everything that it leaves behind."""

import contextlib
import warnings
from unittest import mock

import numpy as np

from offload import offload
from offload.compiler.launcher import Executable


@contextlib.contextmanager
def spying(method):
    """Gives the list of the executables whose method is called meanwhile."""
    calls, original = [], getattr(Executable, method)

    def spy(self, *args):
        calls.append(self)
        return original(self, *args)

    with mock.patch.object(Executable, method, spy):
        yield calls


def outcome(function, args):
    with warnings.catch_warnings(action="ignore"):
        try:
            return function(*args), None
        except (ArithmeticError, LookupError, ValueError, TypeError, NameError) as error:
            return None, error


def assert_same(got, expected, what="the result"):
    if isinstance(expected, tuple | list):
        assert type(got) is type(expected) and len(got) == len(expected), what
        for position, pair in enumerate(zip(got, expected, strict=True)):
            assert_same(*pair, f"item {position} of {what}")
    elif isinstance(expected, np.ndarray | np.generic | float | complex):
        if getattr(expected, "ndim", None) == 0:
            expected = expected[()]  # a call gives any array with no axes as a scalar
        assert type(got) is type(expected), f"{what} is {got!r}, not {expected!r}"
        got, expected = np.asarray(got), np.asarray(expected)
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), what
        if expected.dtype.kind in "fc":
            tolerance = 50 * np.finfo(expected.dtype).eps
            np.testing.assert_allclose(got, expected, tolerance, tolerance, err_msg=what)
        else:
            np.testing.assert_array_equal(got, expected, err_msg=what)
    else:
        assert (type(got), got) == (type(expected), expected), what


def assert_agrees(function, make_args, compiled=None):
    """Gives how many compiled regions ran. `make_args` gives equal arguments at each call."""
    plain_args, args = make_args(), make_args()
    expected, expected_error = outcome(function, plain_args)
    with spying("run") as runs:
        got, error = outcome(compiled or offload(jit=True)(function), args)
    if expected_error is not None and error is not None:
        return len(runs)  # of several faults, parallel code may meet any one first
    if error is not None:
        raise error
    assert expected_error is None, f"it did not raise {expected_error!r}"
    assert_same(got, expected)
    assert_same(args, plain_args, "the arguments")
    return len(runs)
