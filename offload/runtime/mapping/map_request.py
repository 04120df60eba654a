"""What one operand asks of the device, worked out before the table is consulted."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from offload.errors import ClauseError, NotPresentError
from offload.layout import Box, Layout, contiguous, native
from offload.runtime.mapping import sections
from offload.runtime.mapping.operands import DevicePart, Foreign, NewBuffer, Operand, check_dtype
from offload.runtime.mapping.present_table import Entry, PresentTable
from offload.runtime.sites import Site, format_site


class MapRequest:
    """An operand on its way through planning."""

    entry: Entry | None = None  # The operand lives in this entry, if its memory outlasts the call.
    new = False  # Whether this directive makes the entry.
    fixed = False  # A buffer or a foreign array is fixed: it has no host copy to keep in step.
    streamed = False  # Whether the operand moves piece by piece, and never whole.
    # This is the operand's footprint in the call's own block, if its gaps are closed there.
    packed: Layout | None = None
    # If the operand is not packed, adding this to a host address gives an offset in the entry or
    # block.
    shift = 0

    def __init__(
        self,
        operand: Operand,
        array: object,
        table: PresentTable,
        site: Site,
        body: bool,
        made: Mapping[str, Entry] = {},
    ) -> None:
        """`made` has the buffers that earlier operands of the same directive allocate."""
        self._made = made
        self.rule, subject, host = operand
        rule = self.rule
        self.array = array
        self.uploads = rule.direction in ("in", "inout")
        self.downloads = rule.direction in ("out", "inout")
        if rule.unnamed and isinstance(subject, Layout) and not subject.writeable:
            self.downloads = False
        self.alloc = rule.direction != "nocopy" if rule.alloc_if is None else rule.alloc_if
        self.free = rule.direction != "nocopy" if rule.free_if is None else rule.free_if
        # The operand counts as written even if the copy back turns out not to be needed.
        self.written = self.downloads
        direction = "in" if self.uploads and not self.downloads else rule.direction
        self.label = f"{direction}({_name(rule.name, subject)})"
        self.where = f"{self.label} at {format_site(site)}"

        if host is not None and self.uploads:
            box = sections.copied_box(host, rule.section, rule, self.where)
            host = host if box is None else host.take(box)
        found = self._look_up(subject, host, table) if isinstance(subject, str) else subject
        self.whole = self._resolve(found, table, site)
        check_dtype(self.whole.dtype, self.where)
        self._select(host, body)
        if (self.fixed and host is None) or rule.length == 0:
            self.uploads = self.downloads = False
        self._check_copies()

    @property
    def kept(self) -> bool:
        """Whether the operand is to stay on the device after the call."""
        return self.alloc and not self.free

    def _check_copies(self) -> None:
        if self.downloads and self.host.size and not self.host.writeable:
            raise ClauseError(
                f"{self.where} is {'broadcast' if self.host.broadcast else 'read-only'}, so "
                "nothing can be copied into it. Pass a writeable array, or name it in in_."
            )
        if self.host is not self.part and self.part.broadcast:
            raise ClauseError(
                f"{self.where}: the device side of into() is broadcast, so its elements do not "
                "each have a place. Give the array that it was broadcast from."
            )

    def _look_up(self, name: str, host: Layout | None, table: PresentTable) -> Entry | NewBuffer:
        if self.rule.alloc_if and host is not None and self.uploads:
            layout = contiguous(0, host.shape, native(host.dtype))
            return NewBuffer(name, layout, exist_ok=False)
        if name in self._made:
            return self._made[name]
        if name not in table.names:
            live = ", ".join(map(repr, list(table.names)[:8])) or "none"
            raise NotPresentError(
                f"{self.where}: there is no buffer named {name!r} on this device (it has: {live}). "
                f"Make it with allocate({name!r}, shape, dtype), or copy into it with ALLOC."
            )
        return table.names[name]

    def _resolve(
        self,
        subject: Layout | DevicePart | NewBuffer | Foreign | Entry,
        table: PresentTable,
        site: Site,
    ) -> Layout:
        if isinstance(subject, Layout):
            return subject
        named = not self.rule.unnamed
        self.fixed, self.alloc, self.free = True, False, named and bool(self.rule.free_if)
        if isinstance(subject, Foreign):
            self.free = False
            return subject.layout
        if isinstance(subject, NewBuffer):
            return self._create(subject, table, site)
        self.entry = subject if isinstance(subject, Entry) else subject.entry
        if isinstance(subject, DevicePart) and self.entry not in table.entries:
            raise NotPresentError(
                f"{self.where}: this buffer, allocated at {format_site(self.entry.site)}, has been "
                "freed. Allocate it again."
            )
        self.alloc = named and bool(self.rule.alloc_if)
        if self.alloc and self.entry.buffer is not None:
            raise self._exists(self.entry)
        layout = subject.buffer if isinstance(subject, Entry) else subject.layout
        assert layout is not None
        return layout

    def _create(self, asked: NewBuffer, table: PresentTable, site: Site) -> Layout:
        live = table.names.get(asked.name) if asked.name is not None else None
        if live is not None and live.buffer is not None:
            if not (live.buffer.same_as(asked.layout) and (asked.exist_ok or live.failed)):
                raise self._exists(live)
            self.entry, self.alloc = live, live.failed
            return live.buffer
        layout, align = asked.layout, self.rule.align
        self.entry = Entry(0, layout.nbytes, asked.name, site, align, buffer=layout)
        self.new = self.alloc = True
        return asked.layout

    def _exists(self, live: Entry) -> ClauseError:
        assert live.buffer is not None
        return ClauseError(
            f"{self.where}: buffer {live.name!r} already exists, as {describe(live.buffer)}, "
            f"allocated at {format_site(live.site)}. Free it first, or use it as it is: with "
            "REUSE, or with exist_ok=True and the same shape and dtype."
        )

    def _select(self, host: Layout | None, body: bool) -> None:
        """Sets `footprint`, `part` and `box` for the device side, and `host` for the other."""
        rule, whole, where = self.rule, self.whole, self.where
        box: Box | None
        if host is not None and self.uploads:
            box = None
            if rule.into_section is not None:
                box = sections.to_box(whole, rule.into_section, where, rule.pragma)
            elif rule.length is not None and not self.fixed:
                box = sections.covering_rows(whole, sections.pair(host, whole, where)[1])
        else:
            box = sections.copied_box(whole, rule.section, rule, where)
        self.footprint, self.part, self.box = sections.select(whole, box, rule, where)
        self.host = self.part
        if host is not None:
            if self.uploads:
                self.host, part = sections.pair(host, self.part, where)
            else:
                if rule.into_section is not None:
                    host = host.take(sections.to_box(host, rule.into_section, where, rule.pragma))
                part, self.host = sections.pair(self.part, host, where)
            if not part.same_as(self.part):
                self.part, self.box = part, None
        if not body and not self.alloc and rule.alloc is None:
            self.footprint = self.part  # A plain copy needs only the part that it copies.


def join_sections(requests: Sequence[MapRequest]) -> None:
    """Gives the sections of one argument one footprint, since the body gets one array."""
    arguments = defaultdict(list)
    for request in requests:
        if request.rule.alloc is None and request.footprint.size:
            arguments[request.rule.name, request.whole].append(request)
    for (_, whole), sharing in arguments.items():
        shapes = {request.footprint.shape for request in sharing}
        joined = tuple(map(max, zip(*shapes, strict=True)))
        for request in sharing if joined not in shapes else ():
            request.footprint = whole.take(tuple(map(range, joined)))


def describe(layout: Layout) -> str:
    """A layout's dtype and shape as text, such as `float64[20, 30]`."""
    return f"{np.dtype(layout.dtype).name}[{', '.join(map(str, layout.shape))}]"


def _name(name: str | None, subject: object) -> str:
    if name is not None:
        return name
    if isinstance(subject, DevicePart) and subject.entry.name:
        return subject.entry.name
    if isinstance(subject, DevicePart | NewBuffer | Foreign):
        return describe(subject.layout)
    return describe(subject) if isinstance(subject, Layout) else str(subject)
