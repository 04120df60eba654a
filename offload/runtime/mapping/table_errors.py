"""The errors of the table. Each shows both ranges, where the entry came from, and the fix."""

import numpy as np

from offload.errors import NotPresentError, OverlapError
from offload.layout import Array, format_bytes, layout_of
from offload.runtime.mapping.map_request import Want
from offload.runtime.mapping.present_table import Entry
from offload.runtime.sites import format_site

_PHRASE = "partially overlaps with existing allocation"


def root_of(array: Array) -> Array:
    """The array that `array` is a view of, or itself."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def overlaps_entry(want: Want, entry: Entry) -> OverlapError:
    """For an operand that is partly present."""
    present = _range(want, entry.lo, entry.hi)
    fix = (
        f"An entry cannot grow. Allocate the whole array first, or free {present} before this call."
        if want.alloc
        else f"Only {present} is on the device. Keep the operand inside it, with a section or a "
        "length, or allocate the whole array first."
    )
    return OverlapError(
        f"{want.where} {_PHRASE}\n"
        f"  wanted   {_wanted(want)}\n"
        f"  present  {present}  ({format_bytes(entry.nbytes)}), "
        f"allocated at {format_site(entry.site)}{f' as {entry.name}' if entry.name else ''}\n{fix}"
    )


def overlaps_operand(want: Want, other: Want) -> OverlapError:
    """For two operands of one call that share some of their elements."""
    fix = (
        "Pieces move one at a time, so a split operand may share written memory only with an "
        "identical split operand. Pass a copy of one, or use halo=."
        if want.rule.split or other.rule.split
        else "They share only some elements, and one is written or kept. Pass the whole array "
        "once and slice it in the body, make the whole array resident first, or pass a copy."
    )
    return OverlapError(
        f"{want.where} {_PHRASE} for {other.label}, in the same call\n"
        f"  {want.label}  {_wanted(want)}\n"
        f"  {other.label}  {_wanted(other)}\n{fix}"
    )


def not_present(want: Want) -> NotPresentError:
    """For an operand that may not allocate, and is absent."""
    layout = want.footprint if want.footprint.size else want.whole
    return NotPresentError(
        f"{want.where}: cannot find {_range(want, layout.lo, layout.hi)} on the device, and "
        "alloc_if is off.\nAllocate it first, with offload_transfer(in_=Var(x, ALLOC)) or "
        "`with resident(in_=x)`, or add ALLOC here. If you did, check that it was this same array "
        "and not a copy, on this same device, and that nothing has freed it."
    )


def _wanted(want: Want) -> str:
    layout = want.footprint if want.footprint.size else want.whole
    return f"{_range(want, layout.lo, layout.hi)}  ({format_bytes(layout.nbytes)})"


def _range(want: Want, lo: int, hi: int) -> str:
    """In elements of the array that owns the memory."""
    owner = layout_of(root_of(want.array)) if isinstance(want.array, np.ndarray) else want.whole
    size = want.whole.dtype.itemsize
    is_whole = (owner.lo, owner.hi) == (want.whole.lo, want.whole.hi)
    name = want.rule.name or "array"
    shown = name if is_whole or want.rule.name is None else f"{name}.base"
    return f"{shown}[{(lo - owner.lo) // size}:{-((owner.lo - hi) // size)}]"
