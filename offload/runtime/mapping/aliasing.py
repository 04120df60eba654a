"""Sorts the absent operands of one call into groups that must share device memory."""

from collections.abc import Iterable
from itertools import combinations

from offload.errors import ClauseError
from offload.layout import Layout
from offload.runtime.mapping import table_errors
from offload.runtime.mapping.map_request import MapRequest
from offload.runtime.mapping.overlap import contains, share


def group(requests: list[MapRequest]) -> list[list[MapRequest]]:
    """Groups the operands that have a common element, and the kept ones whose spans overlap.

    Raises `OverlapError` for a partial overlap that would lose a write or outlast the call.
    """
    groups: list[list[MapRequest]] = []
    for cluster in _by_span([[request] for request in requests]):
        sharing = {request: [request] for request in cluster}
        for first, second in combinations(cluster, 2):
            if share(first.footprint, second.footprint) and _must_alias(first, second, cluster):
                joined = list(dict.fromkeys(sharing[first] + sharing[second]))
                sharing.update(dict.fromkeys(joined, joined))
        distinct = list({id(members): members for members in sharing.values()}.values())
        groups += _by_span([members for members in distinct if is_kept(members)])
        groups += [members for members in distinct if not is_kept(members)]
    return groups


def check_split(requests: list[MapRequest]) -> None:
    """Raises if a piece of one operand could write what a later piece reads through another.

    This applies whether the operands move piece by piece or are on the device already.
    """
    for first in (request for request in requests if request.rule.split):
        for second in requests:
            a, b = first.footprint, second.footprint
            if _memory(first) is not _memory(second) or (second.rule.split and a.same_as(b)):
                continue
            if (first.written or second.written) and share(a, b):
                raise table_errors.overlaps_operand(second, first)


def is_kept(members: list[MapRequest]) -> bool:
    """Whether a group's count stays above zero after the call."""
    return sum(request.alloc - request.free for request in members) > 0


def span(members: list[MapRequest]) -> tuple[int, int]:
    """The bytes from a group's first element to its last."""
    return min(r.footprint.lo for r in members), max(r.footprint.hi for r in members)


def check_byte_order(request: MapRequest, others: Iterable[Layout]) -> None:
    """Raises if an operand shares bytes with one of `others` that has another byte order.

    The device holds elements in its own byte order, so shared bytes can be swapped in only one way.
    """
    mine = request.footprint
    for other in others:
        swapped = not (mine.dtype.isnative and other.dtype.isnative)
        if swapped and _swap_unit(mine) != _swap_unit(other) and share(mine, other):
            raise ClauseError(
                f"{request.where} reads as {mine.dtype} memory that is on the device as "
                f"{other.dtype}, in another byte order. Pass a copy of one of them."
            )


def _memory(request: MapRequest) -> object:
    """What a request's addresses are relative to. Each buffer has addresses of its own."""
    return request.entry if request.entry is not None and request.entry.buffer is not None else None


def _swap_unit(layout: Layout) -> int:
    dtype = layout.dtype
    return 1 if dtype.isnative else dtype.itemsize // (2 if dtype.kind == "c" else 1)


def _by_span(groups: list[list[MapRequest]]) -> list[list[MapRequest]]:
    merged: list[list[MapRequest]] = []
    end = 0
    for members in sorted(groups, key=span):
        lo, hi = span(members)
        if merged and lo < end:
            merged[-1] += members
        else:
            merged.append(list(members))
        end = max(end, hi)
    return merged


def _must_alias(first: MapRequest, second: MapRequest, cluster: list[MapRequest]) -> bool:
    """Whether two operands that share an element must share device memory too.

    Raises `OverlapError` if their overlap is not allowed.
    """
    a, b = first.footprint, second.footprint
    at_stake = first.written or second.written or first.kept or second.kept
    if (first.rule.split and not first.kept) or (second.rule.split and not second.kept):
        if first.rule.split and second.rule.split and a.same_as(b):
            return True
        if first.written or second.written:
            raise table_errors.overlaps_operand(second, first)
        return False
    if at_stake and not any(contains(r.footprint, a) and contains(r.footprint, b) for r in cluster):
        raise table_errors.overlaps_operand(second, first)
    check_byte_order(second, [a])
    return True
