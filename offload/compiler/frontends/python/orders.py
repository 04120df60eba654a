"""The order in memory that NumPy gives to a new array.

The order decides whether `ravel` and `reshape` give a view or a copy, and any code after the region
can see it. It is worked out only in those two cases, because it takes guards on the inputs. Each
function raises `NotCompilable` where the order is not certain.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from offload.compiler.algebra import ONE
from offload.compiler.frontends.python.builder import IRBuilder, WillFail
from offload.compiler.frontends.python.values import ArrayView, AxisOrder, Index
from offload.compiler.ir import NotCompilable, Term

UNKNOWN = "the order in memory that NumPy gives to an array is not known"


def is_c(order: AxisOrder) -> bool:
    """Whether some axes lie in C order."""
    return list(order) == sorted(order)


def is_single(builder: IRBuilder, extent: Term) -> bool:
    """Whether an extent is known to be one."""
    return builder.prover.is_fixed(extent) and builder.prover.equal(extent, ONE)


def _completed(order: Iterable[int], ndim: int) -> AxisOrder:
    """An order of all the axes, in which those that were left out keep their places."""
    given = list(order)
    remaining = iter(given)
    return tuple(next(remaining) if axis in given else axis for axis in range(ndim))


def of(builder: IRBuilder, array: ArrayView) -> AxisOrder:
    """The order of an array or a view, which is also that of a copy in NumPy's order 'K'."""
    if sum(extent is not ONE for extent in array.shape) < 2:
        return tuple(range(array.ndim))
    moved = (array.axes[each].axis for each in array.contents.order())
    order = tuple(dict.fromkeys(each for each in moved if each is not None))
    if not is_c(order):
        order = tuple(each for each in order if not is_single(builder, array.shape[each]))
    return _completed(order, array.ndim)


def require_c(builder: IRBuilder, operands: Sequence[Any], ndim: int) -> AxisOrder:
    """For an operation that is only known to give C order when its operands have it."""
    if not all(is_c(of(builder, each)) for each in operands if isinstance(each, ArrayView)):
        raise NotCompilable(UNKNOWN)
    return tuple(range(ndim))


def common(builder: IRBuilder, arrays: Sequence[ArrayView]) -> AxisOrder:
    """The order of a variable that holds one of several arrays."""
    found = {of(builder, each) for each in arrays}
    if len(found) > 1:
        raise NotCompilable("an array's order in memory depends on the path that the code takes")
    return found.pop()


def reduced(builder: IRBuilder, array: ArrayView, kept: list[int]) -> AxisOrder:
    """The order of a reduction that keeps some axes."""
    return tuple(kept.index(each) for each in of(builder, array) if each in kept)


def _long_axes(builder: IRBuilder, shape: Index) -> set[int]:
    """The axes that have more than one element. The others must have exactly one."""
    found = {axis for axis, extent in enumerate(shape) if builder.prover.at_most(2, extent)}
    if not all(axis in found or is_single(builder, n) for axis, n in enumerate(shape)):
        raise WillFail(UNKNOWN)
    return found


def of_ufunc(builder: IRBuilder, operands: Sequence[Any], shape: Index) -> AxisOrder:
    """The result has the order on which the operands agree, and C order wins a conflict."""
    arrays = [each for each in operands if isinstance(each, ArrayView)]
    if all(is_c(of(builder, each)) for each in arrays):
        return tuple(range(len(shape)))
    votes = []
    for each in arrays:
        long, lead = _long_axes(builder, each.shape), len(shape) - each.ndim
        votes.append(tuple(lead + axis for axis in of(builder, each) if axis in long))
    count = len(_long_axes(builder, shape))
    complete = [each for each in votes if len(each) == count]
    for order in complete:
        if all(vote == tuple(axis for axis in order if axis in vote) for vote in votes):
            return _completed(order, len(shape))
    # NumPy writes the result over a temporary operand if that is large, whatever its order.
    may_be_reused = any(
        each.is_whole and not is_c(vote) and each.contents.tensor not in builder.inputs.symbols
        for each, vote in zip(arrays, votes, strict=True)
    )
    if may_be_reused or not any(map(is_c, complete)):
        raise NotCompilable(UNKNOWN)
    return tuple(range(len(shape)))
