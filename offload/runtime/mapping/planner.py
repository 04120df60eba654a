"""Checks a directive's operands against the table, and makes its plan. Changes nothing."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from offload.errors import ClauseError
from offload.layout import Layout, byte_span, round_up
from offload.runtime.mapping import aliasing, sections, table_errors
from offload.runtime.mapping.hazards import Hazards
from offload.runtime.mapping.map_request import Want, join_sections
from offload.runtime.mapping.operands import Operand
from offload.runtime.mapping.overlap import contains
from offload.runtime.mapping.present_table import Entry, Table
from offload.runtime.mapping.transfer_plan import (
    BODY,
    DOWNLOAD,
    UPLOAD,
    Access,
    Move,
    Place,
    Plan,
    Stream,
)
from offload.runtime.memory.arena import UNIT
from offload.runtime.memory.host_memory import HostPools
from offload.runtime.sites import Site

if TYPE_CHECKING:
    from offload.runtime.scheduling.operation import Step


class Planner:
    """Makes one plan. `host` orders host memory, and any device memory that has no entry."""

    def __init__(
        self, table: Table, host: "Hazards[Step]", pools: HostPools, site: Site, body: bool
    ) -> None:
        self._table = table
        self._host = host
        self._pools = pools
        self._site = site
        self._body = body
        self._plan = Plan()

    def plan(self, operands: Sequence[Operand], arrays: Sequence[object]) -> Plan:
        """Raises if any operand is refused."""
        wants = self._wants(operands, arrays)
        if self._body:
            join_sections(wants)
        absent = [want for want in wants if not self._find(want)]
        for members in aliasing.group(absent):
            self._allocate(members, wants)
        aliasing.check_split(wants)
        for want in wants:
            self._schedule(want)
        self._count(wants)
        plan = self._plan
        plan.accesses.sort(key=lambda access: access.phase)
        plan.new_bytes = plan.temporary_bytes + sum(entry.nbytes for entry, _ in plan.made)
        return plan

    def _wants(self, operands: Sequence[Operand], arrays: Sequence[object]) -> list[Want]:
        """A buffer that one clause allocates is there for the clauses after it."""
        wants: list[Want] = []
        made: dict[str, Entry] = {}
        for operand, array in zip(operands, arrays, strict=False):
            want = Want(operand, array, self._table, self._site, self._body, made)
            if want.new and want.entry is not None:
                if want.entry.name in made:
                    raise ClauseError(f"{want.where}: two clauses allocate {want.entry.name!r}")
                if want.entry.name is not None:
                    made[want.entry.name] = want.entry
                self._add_entry(want.entry, len(wants), [want])
            wants.append(want)
        return wants

    def _find(self, want: Want) -> bool:
        """Settles an operand that needs no new memory."""
        if want.entry is None and (want.fixed or self._is_managed(want)):
            want.entry = Entry(0, 0, None, self._site)  # its addresses are the device's already
            want.entry.hazards = self._host
            want.alloc = want.free = False
            self._plan.foreign |= want.fixed
            return True
        entry = want.entry or self._look_up(want)
        if entry is None:
            return not want.footprint.size
        if self._body or want.uploads or want.downloads:
            aliasing.check_byte_order(want, entry.made_for)
        want.entry, want.shift = entry, -entry.lo
        rule = want.rule
        if rule.unnamed and (rule.read_only or not rule.pragma):
            # It moves nothing, unless the directive's own flags may free what the body writes.
            want.uploads = False
            want.downloads &= want.free and not want.alloc
            if rule.yields:
                want.alloc = want.free = False
        elif rule.yields and any(contains(held, want.part) for held in entry.held):
            want.uploads = want.downloads = False
        return True

    def _look_up(self, want: Want) -> Entry | None:
        footprint, whole = want.footprint, want.whole
        if footprint.size:
            entry = self._table.overlapping(footprint.lo, footprint.hi)
            if entry is not None and not entry.holds(footprint):
                raise table_errors.overlaps_entry(want, entry)
            return entry
        if not whole.size or (want.rule.length is None and not want.rule.pragma):
            return None
        entry = self._table.overlapping(whole.address, whole.address + 1)  # length(0)
        if entry is None and not want.alloc:
            elsewhere = self._table.overlapping(whole.lo, whole.hi)
            raise (
                table_errors.overlaps_entry(want, elsewhere)
                if elsewhere
                else table_errors.not_present(want)
            )
        return entry

    def _is_managed(self, want: Want) -> bool:
        memory, slab = self._pools.find(want.whole)
        if memory == "attached" and slab is not None:
            # The whole allocation changes hands, so users of any part of it take turns.
            move = Move(slab, Place(Entry(0, 0, None, self._site), slab), memory)
            self._plan.uploads.append(move)
            self._plan.downloads.append(move)
            self._touch(self._host, slab, True, UPLOAD)
            self._touch(self._host, slab, True, DOWNLOAD)
        if memory in ("managed", "attached") and want.host is want.part:
            prefetch = memory == "managed" and not want.rule.unnamed
            want.uploads = memory == "managed" and want.rule.direction != "nocopy"
            want.downloads &= prefetch
        return memory in ("managed", "attached")

    def _allocate(self, members: list[Want], wants: list[Want]) -> None:
        """New memory for a group of operands that must share it."""
        allocating = [want.footprint for want in members if want.alloc]
        for want in members:
            if not want.alloc and not any(contains(each, want.footprint) for each in allocating):
                raise table_errors.not_present(want)
        align = max(want.rule.align for want in members)
        if aliasing.is_kept(members):
            self._keep(members, wants, align)
        elif members[0].rule.split:
            self._stream(members, wants)
        else:
            self._add_to_block(members, align)

    def _keep(self, members: list[Want], wants: list[Want], align: int) -> None:
        lo, hi = aliasing.span(members)
        largest = max(members, key=lambda want: want.footprint.nbytes)
        entry = Entry(lo, hi, largest.rule.name, self._site, align)
        entry.made_for = tuple(want.footprint for want in members)
        for want in members:
            want.entry, want.shift, want.new = entry, -lo, True
        self._add_entry(entry, wants.index(largest), members)

    def _add_to_block(self, members: list[Want], align: int) -> None:
        """Room for the length of the call. A view that aliases no other has its gaps closed."""
        plan, footprint = self._plan, members[0].footprint
        lo, hi = aliasing.span(members)
        offset, size = round_up(plan.block_size, max(UNIT, align)), hi - lo
        alone = all(w.box is not None and w.footprint.same_as(footprint) for w in members)
        packed = None
        if alone and (footprint.nbytes < size or not _aligned(footprint, lo)):
            packed, size = footprint.packed(offset), footprint.nbytes
        for want in members:
            want.packed, want.shift = packed, offset - lo
        plan.block_size = offset + size
        plan.block_align = max(plan.block_align, align)
        plan.temporary_bytes += size
        self._note_fresh(None, offset, size, members)

    def _stream(self, members: list[Want], wants: list[Want]) -> None:
        host = members[0].footprint
        for want in members:
            if not want.host.same_as(host):
                raise ClauseError(
                    f"{want.where} is split, so it cannot also have into, alloc or a section that "
                    "skips its first rows. Slice the argument instead."
                )
            want.streamed = True
        uploads, downloads = any(w.uploads for w in members), any(w.downloads for w in members)
        indices = tuple(map(wants.index, members))
        pinned = self._pools.find(host)[0] == "pinned"
        stream = Stream(indices, host, "pinned" if pinned else "pageable", uploads, downloads)
        self._plan.streams.append(stream)
        self._touch(self._host, host, downloads, BODY)

    def _add_entry(self, entry: Entry, index: int, members: list[Want]) -> None:
        self._plan.made.append((entry, index))
        self._plan.accesses.append(Access(entry.hazards, 0, entry.nbytes or 1, True, UPLOAD))
        self._note_fresh(entry, 0, entry.nbytes, members)

    def _note_fresh(self, entry: Entry | None, offset: int, size: int, members: list[Want]) -> None:
        filled = any(
            w.uploads and w.part.nbytes == size and (w.packed or w.part.dense) for w in members
        )
        if size and not filled:
            self._plan.fresh.append(Place(entry, byte_span(offset, size)))

    def _schedule(self, want: Want) -> None:
        plan, entry = self._plan, want.entry
        view, part = self._device_layouts(want)
        plan.places.append(Place(entry, view))
        plan.parts.append(Place(entry, part))
        if want.streamed:
            return
        if self._body and not _aligned(view, 0):
            raise ClauseError(
                f"{want.where} is not aligned to its dtype within the device memory that it shares "
                "with other data, and a GPU would fault on it. Pass a copy."
            )
        if want.uploads and part.size:
            plan.uploads.append(self._move(want, part, UPLOAD))
        if want.downloads and part.size:
            plan.downloads.append(self._move(want, part, DOWNLOAD))
        if entry is not None and self._body:
            self._touch(entry.hazards, view, view.writeable, BODY)
        if entry is not None and entry.hazards is not self._host:
            self._note_use(want, entry)

    def _move(self, want: Want, part: Layout, phase: int) -> Move:
        """One copy, counted and ordered. Managed memory is only prefetched."""
        memory = self._pools.find(want.host)[0]
        prefetch = want.host is want.part and memory == "managed"
        if not prefetch:
            memory = "pinned" if memory == "pinned" else "pageable"
            self._touch(self._host, want.host, phase == DOWNLOAD, phase)
            self._plan.sent += part.nbytes * (phase == UPLOAD)
            self._plan.received += part.nbytes * (phase == DOWNLOAD)
        if want.entry is not None:
            self._touch(want.entry.hazards, part, phase == UPLOAD and not prefetch, phase)
        return Move(want.host, Place(want.entry, part), memory)

    def _note_use(self, want: Want, entry: Entry) -> None:
        plan = self._plan
        plan.foreign |= entry.exported
        plan.holds.append((entry, want.footprint if want.footprint.size else want.whole))
        if entry.failed and want.alloc and entry not in plan.revived:
            plan.revived.append(entry)
            plan.accesses.append(Access(entry.hazards, 0, entry.nbytes or 1, True, UPLOAD))
        if not want.new and (self._body or want.uploads or want.downloads):
            plan.used.append(entry)

    def _device_layouts(self, want: Want) -> tuple[Layout, Layout]:
        """What the body gets, and what is copied."""
        rule, entry = want.rule, want.entry
        if want.packed is not None and want.box is not None:
            view, part = want.packed, want.packed.take(want.box)
        else:
            view, part = want.footprint, want.part
            if entry is not None and rule.alloc is None and (rule.pragma or rule.length == 0):
                present = want.whole
                if entry.hazards is not self._host:
                    present = sections.present_rows(want.whole, entry.lo, entry.hi)
                view = max(present, view, key=lambda layout: layout.size)
            view, part = view.moved(want.shift), part.moved(want.shift)
        if rule.read_only and not want.fixed:
            view = Layout(view.address, view.shape, view.strides, view.dtype, writeable=False)
        return view, part

    def _count(self, wants: list[Want]) -> None:
        changes: dict[Entry, int] = {}
        for want in wants:
            if want.entry is not None:
                revives_buffer = want.entry.buffer is not None and not want.new
                raised = want.alloc and not revives_buffer
                changes[want.entry] = changes.get(want.entry, 0) + raised - want.free
        plan = self._plan
        made = {entry for entry, _ in plan.made}
        plan.counts = [(e, change) for e, change in changes.items() if change or e in made]
        plan.used = [entry for entry in dict.fromkeys(plan.used) if entry not in plan.revived]

    def _touch(self, hazards: "Hazards[Step]", layout: Layout, write: bool, phase: int) -> None:
        if layout.size:
            self._plan.accesses.append(Access(hazards, layout.lo, layout.hi, write, phase))


def _aligned(layout: Layout, origin: int) -> bool:
    """Whether a kernel could load the elements, with `origin` at an aligned address."""
    dtype = layout.dtype
    unit = dtype.alignment if dtype.names else dtype.itemsize
    steps = [stride for n, stride in zip(layout.shape, layout.strides, strict=True) if n > 1]
    return not layout.size or all(n % unit == 0 for n in (layout.address - origin, *steps))
