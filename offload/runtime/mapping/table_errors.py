"""The errors of the table. Each shows both ranges, where the entry came from, and the fix."""

import numpy as np

from offload.errors import NotPresentError, OverlapError
from offload.layout import format_bytes, layout_of, root_of
from offload.runtime.mapping.map_request import MapRequest
from offload.runtime.mapping.present_table import Entry
from offload.runtime.sites import format_site

_PHRASE = "partially overlaps with existing allocation"


def overlaps_entry(request: MapRequest, entry: Entry) -> OverlapError:
    """The error for an operand that is partly present."""
    present = _range(request, entry.lo, entry.hi)
    fix = (
        f"An entry cannot grow. Allocate the whole array first, or free {present} before this call."
        if request.alloc
        else f"Only {present} is on the device. Keep the operand inside it, with a section or a "
        "length, or allocate the whole array first."
    )
    return OverlapError(
        f"{request.where} {_PHRASE}\n"
        f"  wanted   {_wanted(request)}\n"
        f"  present  {present}  ({format_bytes(entry.nbytes)}), "
        f"allocated at {format_site(entry.site)}{f' as {entry.name}' if entry.name else ''}\n{fix}"
    )


def overlaps_operand(request: MapRequest, other: MapRequest) -> OverlapError:
    """The error for two operands of one call that share some of their elements."""
    fix = (
        "Pieces move one at a time, so a split operand may share written memory only with an "
        "identical split operand. Pass a copy of one, or use halo=."
        if request.rule.split or other.rule.split
        else "They share only some elements, and one is written or kept. Pass the whole array "
        "once and slice it in the body, make the whole array resident first, or pass a copy."
    )
    return OverlapError(
        f"{request.where} {_PHRASE} for {other.label}, in the same call\n"
        f"  {request.label}  {_wanted(request)}\n"
        f"  {other.label}  {_wanted(other)}\n{fix}"
    )


def not_present(request: MapRequest) -> NotPresentError:
    """The error for an operand that is absent and may not be allocated."""
    layout = request.footprint if request.footprint.size else request.whole
    return NotPresentError(
        f"{request.where}: cannot find {_range(request, layout.lo, layout.hi)} on the device, and "
        "alloc_if is off.\nAllocate it first, with offload_transfer(in_=Var(x, ALLOC)) or "
        "`with resident(in_=x)`, or add ALLOC here. If you did, check that it was this same array "
        "and not a copy, on this same device, and that nothing has freed it."
    )


def _wanted(request: MapRequest) -> str:
    layout = request.footprint if request.footprint.size else request.whole
    return f"{_range(request, layout.lo, layout.hi)}  ({format_bytes(layout.nbytes)})"


def _range(request: MapRequest, lo: int, hi: int) -> str:
    """The bytes [lo, hi) as a slice, counted in elements of the array that owns the memory."""
    owner = (
        layout_of(root_of(request.array))
        if isinstance(request.array, np.ndarray)
        else request.whole
    )
    size = request.whole.dtype.itemsize
    is_whole = (owner.lo, owner.hi) == (request.whole.lo, request.whole.hi)
    name = request.rule.name or "array"
    shown = name if is_whole or request.rule.name is None else f"{name}.base"
    return f"{shown}[{(lo - owner.lo) // size}:{-((owner.lo - hi) // size)}]"
