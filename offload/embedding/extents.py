"""The host bytes that a data clause copies, and those that it allocates or looks up."""

import ctypes

from offload.embedding.description import DataClause, Reference
from offload.errors import ClauseError
from offload.layout import Layout, byte_span

_BYTE = byte_span(0, 1).dtype


def copied_parts(clause: DataClause) -> tuple[Layout, Layout]:
    """The bytes that stand for the device's side of the copy, and the host's side."""
    source = _selected(clause, clause.data, clause.length)
    if clause.into is None:
        return source, source
    into = clause.into
    room = _section(clause, into) if into.axes else _whole(into, source.nbytes)
    if room.nbytes < source.nbytes:
        raise ClauseError(
            f"{clause} has {source.nbytes} bytes, and into({into.name}) only {room.nbytes}"
        )
    destination = byte_span(room.address, source.nbytes) if room.strides == (1,) else room
    return (destination, source) if clause.direction == "in" else (source, destination)


def footprint(clause: DataClause, part: Layout) -> Layout:
    """What a pointer's clause allocates, or what it needs to find. That is at least one byte."""
    lo, hi = part.lo, part.hi
    if clause.alloc_if and clause.alloc is not None:
        section = _section(clause, clause.alloc)
        if clause.direction != "nocopy" and part.size and not section.lo <= lo <= hi <= section.hi:
            raise ClauseError(f"{clause} copies more than its alloc({clause.alloc.name}) holds")
        lo, hi = section.lo, section.hi
    elif clause.alloc_if:
        # Indices on the device equal those on the host, so the allocation starts at element 0.
        lo = min(lo, clause.on_device.pointer)
    elif clause.direction == "nocopy":
        hi = lo
    return byte_span(lo, max(hi - lo, 1))


def _selected(clause: DataClause, data: Reference, length: int | None) -> Layout:
    if data.axes:
        return _section(clause, data)
    if not data.is_pointer or (data.is_array and length is None):
        return byte_span(data.address, data.size)
    if length is None:
        is_text = clause.is_string and data.pointer
        length = len(ctypes.string_at(data.pointer)) + 1 if is_text else int(data.pointer != 0)
    if length < 0:
        raise ClauseError(f"{clause} has the negative length {length}")
    return byte_span(data.pointer, length * data.element)


def _whole(reference: Reference, nbytes: int) -> Layout:
    """The room in a destination that has no section. A pointer is taken to have enough."""
    if reference.is_pointer and not reference.is_array:
        return byte_span(reference.pointer, nbytes)
    return byte_span(reference.address, reference.size)


def _section(clause: DataClause, reference: Reference) -> Layout:
    axes = reference.axes
    for axis in axes:
        if axis.length < 0 or (axis.stride == 0 and axis.length > 1):
            raise ClauseError(
                f"{clause}: the section [{axis.start}:{axis.length}:{axis.stride}] needs a length "
                "of at least 0, and a stride other than 0"
            )
    section = Layout(
        reference.pointer + sum(axis.start * axis.step for axis in axes),
        (*(axis.length for axis in axes), axes[-1].step),
        (*(axis.stride * axis.step for axis in axes), 1),
        _BYTE,
    )
    is_plain = section.dense and section.address == section.lo
    return byte_span(section.address, section.nbytes) if is_plain else section
