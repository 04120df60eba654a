"""Sorts the absent operands of one call into groups that must share device memory."""

from collections.abc import Iterable
from itertools import combinations

from offload.errors import ClauseError
from offload.layout import Layout
from offload.runtime.mapping import table_errors
from offload.runtime.mapping.map_request import Want
from offload.runtime.mapping.overlap import contains, share


def group(wants: list[Want]) -> list[list[Want]]:
    """Operands with a common element go together, and so do kept ones whose spans meet.

    Raises `OverlapError` for a partial overlap that would lose a write or outlast the call.
    """
    groups: list[list[Want]] = []
    for cluster in _by_span([[want] for want in wants]):
        sharing = {want: [want] for want in cluster}
        for first, second in combinations(cluster, 2):
            if share(first.footprint, second.footprint) and _must_alias(first, second, cluster):
                joined = list(dict.fromkeys(sharing[first] + sharing[second]))
                sharing.update(dict.fromkeys(joined, joined))
        distinct = list({id(members): members for members in sharing.values()}.values())
        groups += _by_span([members for members in distinct if is_kept(members)])
        groups += [members for members in distinct if not is_kept(members)]
    return groups


def check_split(wants: list[Want]) -> None:
    """A piece of one operand must not write to what a later piece reads through another, whether
    they move piece by piece or are on the device already."""
    for first in (want for want in wants if want.rule.split):
        for second in wants:
            a, b = first.footprint, second.footprint
            if _memory(first) is not _memory(second) or (second.rule.split and a.same_as(b)):
                continue
            if (first.written or second.written) and share(a, b):
                raise table_errors.overlaps_operand(second, first)


def is_kept(members: list[Want]) -> bool:
    """Whether a group's count stays above zero after the call."""
    return sum(want.alloc - want.free for want in members) > 0


def span(members: list[Want]) -> tuple[int, int]:
    """The bytes from a group's first element to its last."""
    return min(w.footprint.lo for w in members), max(w.footprint.hi for w in members)


def check_byte_order(want: Want, others: Iterable[Layout]) -> None:
    """The device holds elements in its own byte order, so bytes can be shared in only one."""
    mine = want.footprint
    for other in others:
        swapped = not (mine.dtype.isnative and other.dtype.isnative)
        if swapped and _swap_unit(mine) != _swap_unit(other) and share(mine, other):
            raise ClauseError(
                f"{want.where} reads as {mine.dtype} memory that is on the device as "
                f"{other.dtype}, in another byte order. Pass a copy of one of them."
            )


def _memory(want: Want) -> object:
    """What its addresses are relative to. Each buffer has addresses of its own."""
    return want.entry if want.entry is not None and want.entry.buffer is not None else None


def _swap_unit(layout: Layout) -> int:
    dtype = layout.dtype
    return 1 if dtype.isnative else dtype.itemsize // (2 if dtype.kind == "c" else 1)


def _by_span(groups: list[list[Want]]) -> list[list[Want]]:
    merged: list[list[Want]] = []
    end = 0
    for members in sorted(groups, key=span):
        lo, hi = span(members)
        if merged and lo < end:
            merged[-1] += members
        else:
            merged.append(list(members))
        end = max(end, hi)
    return merged


def _must_alias(first: Want, second: Want, cluster: list[Want]) -> bool:
    """For two operands that share an element."""
    a, b = first.footprint, second.footprint
    at_stake = first.written or second.written or first.kept or second.kept
    if (first.rule.split and not first.kept) or (second.rule.split and not second.kept):
        if first.rule.split and second.rule.split and a.same_as(b):
            return True
        if first.written or second.written:
            raise table_errors.overlaps_operand(second, first)
        return False
    if at_stake and not any(contains(w.footprint, a) and contains(w.footprint, b) for w in cluster):
        raise table_errors.overlaps_operand(second, first)
    check_byte_order(second, [a])
    return True
