"""Runs the same code on the host and in a body, and says how the two differ."""

import copy
import sys
import warnings

import numpy as np

from offload import HostFallbackWarning, offload

TOLERANCE = {2: 4e-3, 4: 2e-5, 8: 1e-11, 16: 1e-11}  # by the bytes of a real number


def difference(want, got, slack=1):
    """None if `got` has the kind, dtype, shape and values of `want`, but for its last digits."""
    if isinstance(want, dict) and isinstance(got, dict):
        want, got = list(want.items()), list(got.items())
    if isinstance(want, list | tuple):
        if type(got) is not type(want) or len(got) != len(want):
            return f"a {type(got).__name__} for a {type(want).__name__} of {len(want)}"
        return next(
            filter(None, (difference(*pair, slack) for pair in zip(want, got, strict=True))), None
        )
    if hasattr(want, "toarray"):
        if type(got) is not type(want):
            return f"a {type(got).__name__} for a {type(want).__name__}"
        want, got = want.toarray(), got.toarray()
    if not isinstance(want, np.ndarray | np.generic | int | float | complex):
        return (
            None if type(got) is type(want) and repr(got) == repr(want) else f"{got!r} for {want!r}"
        )
    if not isinstance(got, np.ndarray | np.generic | int | float | complex):
        return f"a {type(got).__name__} for a {type(want).__name__}"
    want, got = np.asarray(want), np.asarray(got)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{got.shape} for {want.dtype}{want.shape}"
    if want.dtype.kind not in "fc":
        same = (
            np.asarray(repr(got.tolist()) == repr(want.tolist()))
            if want.dtype.kind in "OVMm"
            else got == want
        )
    else:
        tolerance = slack * TOLERANCE[want.real.itemsize]
        with np.errstate(all="ignore"):
            sizes = abs(want[np.isfinite(want)]).astype(float)
            floor = tolerance * min(sizes.max(initial=0), 100) + np.finfo(want.dtype).tiny
            same = np.isclose(got, want, tolerance, floor, equal_nan=True)
    if same.all():
        return None
    if same.shape != want.shape:
        return f"{got!r} for {want!r}"
    return f"{got[~same][:3].tolist()} for {want[~same][:3].tolist()} at {np.argwhere(~same)[0]}"


def outcome(function, *arguments):
    """The result or the exception, and the fallbacks that were warned of."""
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        try:
            result = function(*arguments)
        except Exception as error:
            result = error
    return result, [str(each.message) for each in seen if each.category is HostFallbackWarning]


def disagreement(function, *arguments, slack=1):
    """How a function's result, exception or effect on its arguments differs in a body."""
    mine, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
    want, _ = outcome(function, *mine)
    got, _ = outcome(offload(function), *theirs)
    if isinstance(want, Exception) or isinstance(got, Exception):
        return None if type(got) is type(want) else f"{got!r:.200} for {want!r:.200}"
    return difference(want, got, slack) or difference(mine, theirs, slack)


def run_text(text, names):
    """Runs statements, and gives the value of the last if that is an expression.

    In a body `np` is the device's, and so is each module among `names`.
    """
    scope = {"np": np, **names}
    *statements, last = text.split("; ")
    exec("\n".join(statements), scope)
    return eval(last, scope)


def unbound(text):
    """In a body: the value of an expression in which `np` is the host's, as in a large library."""
    return eval(text, {"np": sys.modules["numpy"]})
