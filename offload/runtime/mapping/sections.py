"""What `length`, a section, `alloc` and `into` select from an array."""

from typing import NamedTuple

from offload.errors import ClauseError
from offload.layout import Box, Layout, contiguous, native
from offload.runtime.mapping.operands import Rule, Section
from offload.runtime.mapping.overlap import contains, share


class Selection(NamedTuple):
    """The two parts of an argument that a clause speaks of."""

    footprint: Layout  # This part is allocated or looked up, and a body gets it.
    part: Layout  # This part is copied.
    box: Box | None  # This box takes `part` from `footprint`. It is None if that is not known.


def to_box(layout: Layout, section: Section, label: str, strict: bool = False) -> Box:
    """Resolves a section against a shape. Slices clip, as in Python, unless `strict`."""
    items = list(section)
    missing = len(layout.shape) - len(items) + (Ellipsis in items)
    if missing < 0 or items.count(Ellipsis) > 1:
        raise ClauseError(f"{label}: too many indices for an array of shape {layout.shape}")
    at = items.index(Ellipsis) if Ellipsis in items else len(items)
    items[at : at + 1] = [(None, None, None)] * missing
    box: list[int | range] = []
    for axis, (item, count) in enumerate(zip(items, layout.shape, strict=True)):
        if isinstance(item, int):
            past_the_end = not -count <= item < count
            box.append(item + count if item < 0 else item)
        elif item[2] == 0:
            raise ClauseError(f"{label}: a section's step cannot be zero")
        else:
            asked = range(item[0] or 0, count if item[1] is None else item[1], item[2] or 1)
            past_the_end = strict and bool(asked) and max(asked[0], asked[-1]) >= count
            box.append(range(count)[slice(*item)])
        if past_the_end:
            raise ClauseError(
                f"{label}: the section goes past the end of axis {axis}, which has {count} elements"
            )
    return tuple(box)


def copied_box(layout: Layout, section: Section | None, rule: Rule, label: str) -> Box | None:
    """What a section and then `length` leave of a clause's source; None if it has neither."""
    if section is None and rule.length is None:
        return None
    box = list(to_box(layout, section or (), label, rule.pragma))
    if rule.length is None:
        return tuple(box)
    # In a pragma, `p[k]` with a length starts at element k.
    if rule.pragma and len(box) == 1 and isinstance(box[0], int):
        box[0] = range(box[0], layout.shape[0])
    part = layout.take(tuple(box))
    if rule.length > part.size:
        raise ClauseError(f"{label}: length({rule.length}) is more than its {part.size} elements")
    if rule.length < part.size and part.shape:
        slowest = part.memory_order[0]
        row = part.size // part.shape[slowest]
        if rule.length % row:
            raise ClauseError(
                f"{label}: length({rule.length}) does not end on a whole row of an array of shape "
                f"{part.shape}. Use a multiple of {row}, or pass the array flattened."
            )
        axis, rows = [(i, item) for i, item in enumerate(box) if isinstance(item, range)][slowest]
        box[axis] = rows[: rule.length // row]
    return tuple(box)


def select(layout: Layout, box: Box | None, rule: Rule, label: str) -> Selection:
    """Works out the footprint of an argument, and the part of it that is copied.

    Device indices equal host indices, so without `alloc` the footprint starts where the argument
    does.
    """
    if isinstance(rule.alloc, Layout):
        footprint, outer = rule.alloc, None
        part = footprint if box is None else layout.take(box)
        if footprint.size and layout.size and not share(footprint, layout):
            raise ClauseError(f"{label}: alloc takes a section of the operand, not another array")
    elif rule.alloc is not None:
        outer = _as_ranges(to_box(layout, rule.alloc, label, rule.pragma))
        if any(axis.step != 1 for axis in outer):
            raise ClauseError(f"{label}: the section in alloc() cannot have a step")
        box = outer if box is None else box
        footprint, part = layout.take(outer), layout.take(box)
    elif box is None:
        return Selection(layout, layout, tuple(map(range, layout.shape)))
    else:
        outer = tuple(range(max(axis[0], axis[-1]) + 1 if axis else 0) for axis in _as_ranges(box))
        if rule.pragma and all(outer):  # C and Fortran index by whole rows.
            slowest = layout.memory_order[:1]
            outer = tuple(
                r if i in slowest else range(layout.shape[i]) for i, r in enumerate(outer)
            )
        return Selection(layout.take(outer), layout.take(box), box)
    if part.size and rule.direction != "nocopy" and not contains(footprint, part):
        raise ClauseError(f"{label}: what is copied must lie inside the section in alloc()")
    if outer is None or box is None:
        return Selection(footprint, part, None)
    return Selection(footprint, part, tuple(map(_shifted, box, outer)))


def pair(source: Layout, destination: Layout, label: str) -> tuple[Layout, Layout]:
    """The two ends of an `into`, cut to one shape."""
    if native(source.dtype) != native(destination.dtype):
        raise ClauseError(
            f"{label}: into() copies {source.dtype} to {destination.dtype}. "
            "It does not convert: give both the same dtype."
        )
    if destination.size < source.size:
        raise ClauseError(
            f"{label}: into() copies {source.size} elements to a destination of {destination.size}"
        )
    corner = tuple(map(range, source.shape))
    same_rank = len(source.shape) == len(destination.shape)
    fits = same_rank and all(map(int.__le__, source.shape, destination.shape))
    if not (fits and source.shape[1:] == destination.shape[1:]):
        if flat := _reshaped(destination, source):
            return source, flat
        if source.size == destination.size and (flat := _reshaped(source, destination)):
            return flat, destination
    if not fits:
        raise ClauseError(
            f"{label}: into() cannot match shape {source.shape} to a strided destination of shape "
            f"{destination.shape}. Give both the same shape."
        )
    return source, destination.take(corner)


def present_rows(layout: Layout, lo: int, hi: int) -> Layout:
    """The leading rows of `layout` that lie inside [lo, hi)."""
    if lo <= layout.lo and layout.hi <= hi:
        return layout
    axis = layout.memory_order[0]
    first, stride = layout.rows(0, 1, axis), layout.strides[axis]
    if not (lo <= first.lo and first.hi <= hi):
        return layout.rows(0, 0, axis)
    room = hi - first.hi if stride > 0 else first.lo - lo
    return layout.rows(0, 1 + room // abs(stride), axis)


def covering_rows(layout: Layout, start: Layout) -> Box:
    """The fewest leading rows of `layout` that hold `start`. Both begin at the same address."""
    box = list(map(range, layout.shape))
    if layout.size and layout.shape:
        axis = layout.memory_order[0]
        box[axis] = range(-(-start.size // (layout.size // layout.shape[axis])))
    return tuple(box)


def _as_ranges(box: Box) -> tuple[range, ...]:
    return tuple(item if isinstance(item, range) else range(item, item + 1) for item in box)


def _shifted(item: int | range, origin: range) -> int | range:
    if isinstance(item, range):
        return range(item.start - origin.start, item.stop - origin.start, item.step)
    return item - origin.start


def _reshaped(layout: Layout, like: Layout) -> Layout | None:
    """The first elements of `layout` in memory, in the shape of `like`, if they have no gaps."""
    if len(layout.shape) == 1:
        scale, dense = layout.strides[0], like.packed(0)
        if dense.broadcast:
            dense = contiguous(0, like.shape, like.dtype)
        strides = tuple(stride // like.dtype.itemsize * scale for stride in dense.strides)
    elif layout.dense and not layout.broadcast and layout.address == layout.lo:
        fortran = layout.memory_order[:1] > layout.memory_order[-1:]
        order = slice(None, None, -1 if fortran else 1)
        strides = contiguous(0, like.shape[order], layout.dtype).strides[order]
    else:
        return None
    return Layout(layout.address, like.shape, strides, layout.dtype, layout.writeable)
