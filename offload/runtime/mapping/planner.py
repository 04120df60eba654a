"""Checks a directive's operands against the table, and makes its plan. Changes nothing."""

from collections.abc import Sequence
from typing import Any

from offload.errors import ClauseError
from offload.layout import Layout, byte_span, round_up
from offload.runtime.mapping import aliasing, sections, table_errors
from offload.runtime.mapping.hazards import Hazards
from offload.runtime.mapping.map_request import MapRequest, join_sections
from offload.runtime.mapping.operands import NewBuffer, Operand
from offload.runtime.mapping.overlap import contains
from offload.runtime.mapping.present_table import Entry, PresentTable
from offload.runtime.mapping.transfer_plan import (
    BODY,
    DOWNLOAD,
    UPLOAD,
    Access,
    Move,
    Place,
    SplitOperand,
    TransferPlan,
)
from offload.runtime.memory.arena import UNIT
from offload.runtime.memory.host_memory import HostPools
from offload.runtime.sites import Site


class Planner:
    """Makes one plan. `host` orders host memory, and any device memory that has no entry."""

    def __init__(
        self, table: PresentTable, host: Hazards[Any], pools: HostPools, site: Site, body: bool
    ) -> None:
        self._table = table
        self._host = host
        self._pools = pools
        self._site = site
        self._body = body
        self._plan = TransferPlan()

    def plan(self, operands: Sequence[Operand], arrays: Sequence[object]) -> TransferPlan:
        """Gives the plan for these operands. Raises if any operand is refused."""
        requests = self._requests(operands, arrays)
        if self._body:
            join_sections(requests)
        absent = [request for request in requests if not self._find(request)]
        for members in aliasing.group(absent):
            self._allocate(members, requests)
        aliasing.check_split(requests)
        for request in requests:
            self._schedule(request)
        self._count(requests)
        plan = self._plan
        plan.accesses.sort(key=lambda access: access.phase)
        plan.new_bytes = plan.temporary_bytes + sum(entry.nbytes for entry, _ in plan.made)
        return plan

    def _requests(self, operands: Sequence[Operand], arrays: Sequence[object]) -> list[MapRequest]:
        """A request for each operand. A buffer that one clause allocates exists for later ones."""
        requests: list[MapRequest] = []
        made: dict[str, Entry] = {}
        for operand, array in zip(operands, arrays, strict=False):
            request = MapRequest(operand, array, self._table, self._site, self._body, made)
            if request.new and request.entry is not None:
                if request.entry.name in made:
                    raise ClauseError(
                        f"{request.where}: two clauses allocate {request.entry.name!r}"
                    )
                if request.entry.name is not None:
                    made[request.entry.name] = request.entry
                self._add_entry(request.entry, len(requests), [request])
            requests.append(request)
        return requests

    def _find(self, request: MapRequest) -> bool:
        """Settles an operand if it needs no new memory, and gives whether it did so."""
        if request.entry is None and (request.fixed or self._is_managed(request)):
            # The operand's addresses are device addresses already, so an empty entry stands for it.
            request.entry = Entry(0, 0, None, self._site, hazards=self._host)
            request.alloc = request.free = False
            self._plan.foreign |= request.fixed
            return True
        entry = request.entry or self._look_up(request)
        if entry is None:
            return not request.footprint.size
        if self._body or request.uploads or request.downloads:
            aliasing.check_byte_order(request, entry.made_for)
        request.entry, request.shift = entry, -entry.lo
        rule = request.rule
        if rule.unnamed and (rule.read_only or not rule.pragma):
            # The operand moves nothing, unless the directive's own flags may free what the body
            # writes.
            request.uploads = False
            request.downloads &= request.free and not request.alloc
            if rule.yields:
                request.alloc = request.free = False
        elif rule.yields and any(contains(held, request.part) for held in entry.held):
            request.uploads = request.downloads = False
        return True

    def _look_up(self, request: MapRequest) -> Entry | None:
        footprint, whole = request.footprint, request.whole
        if footprint.size:
            entry = self._table.overlapping(footprint.lo, footprint.hi)
            if entry is not None and not entry.holds(footprint):
                raise table_errors.overlaps_entry(request, entry)
            return entry
        if not whole.size or (request.rule.length is None and not request.rule.pragma):
            return None
        # An operand with `length(0)` is looked up by its first byte.
        entry = self._table.overlapping(whole.address, whole.address + 1)
        if entry is None and not request.alloc:
            elsewhere = self._table.overlapping(whole.lo, whole.hi)
            raise (
                table_errors.overlaps_entry(request, elsewhere)
                if elsewhere
                else table_errors.not_present(request)
            )
        return entry

    def _is_managed(self, request: MapRequest) -> bool:
        memory, slab = self._pools.find(request.whole)
        if memory == "attached" and slab is not None:
            # The whole allocation changes hands, so users of any part of it take turns.
            move = Move(slab, Place(Entry(0, 0, None, self._site), slab), memory)
            self._plan.uploads.append(move)
            self._plan.downloads.append(move)
            self._touch(self._host, slab, True, UPLOAD)
            self._touch(self._host, slab, True, DOWNLOAD)
        if memory in ("managed", "attached") and request.host is request.part:
            prefetch = memory == "managed" and not request.rule.unnamed
            request.uploads = memory == "managed" and request.rule.direction != "nocopy"
            request.downloads &= prefetch
        return memory in ("managed", "attached")

    def _allocate(self, members: list[MapRequest], requests: list[MapRequest]) -> None:
        """Plans new memory for a group of operands that must share it."""
        allocating = [request.footprint for request in members if request.alloc]
        for request in members:
            if not request.alloc and not any(
                contains(each, request.footprint) for each in allocating
            ):
                raise table_errors.not_present(request)
        align = max(request.rule.align for request in members)
        if aliasing.is_kept(members):
            self._keep(members, requests, align)
        elif members[0].rule.split:
            self._stream(members, requests)
        else:
            self._add_to_block(members, align)

    def _keep(self, members: list[MapRequest], requests: list[MapRequest], align: int) -> None:
        lo, hi = aliasing.span(members)
        largest = max(members, key=lambda request: request.footprint.nbytes)
        made_for = tuple(request.footprint for request in members)
        entry = Entry(lo, hi, largest.rule.name, self._site, align, made_for=made_for)
        for request in members:
            request.entry, request.shift, request.new = entry, -lo, True
        self._add_entry(entry, requests.index(largest), members)

    def _add_to_block(self, members: list[MapRequest], align: int) -> None:
        """Plans room in the call's own block. A view that aliases no other has its gaps closed."""
        plan, footprint = self._plan, members[0].footprint
        lo, hi = aliasing.span(members)
        offset, size = round_up(plan.block_size, max(UNIT, align)), hi - lo
        alone = all(r.box is not None and r.footprint.same_as(footprint) for r in members)
        packed = None
        if alone and (footprint.nbytes < size or not _aligned(footprint, lo)):
            packed, size = footprint.packed(offset), footprint.nbytes
        for request in members:
            request.packed, request.shift = packed, offset - lo
        plan.block_size = offset + size
        plan.block_align = max(plan.block_align, align)
        plan.temporary_bytes += size
        self._note_fresh(None, offset, size, members)

    def _stream(self, members: list[MapRequest], requests: list[MapRequest]) -> None:
        host = members[0].footprint
        for request in members:
            if not request.host.same_as(host):
                raise ClauseError(
                    f"{request.where} is split, so it cannot also have into, alloc or a section "
                    "that skips its first rows. Slice the argument instead."
                )
            request.streamed = True
        uploads, downloads = any(r.uploads for r in members), any(r.downloads for r in members)
        indices = tuple(map(requests.index, members))
        pinned = self._pools.find(host)[0] == "pinned"
        stream = SplitOperand(indices, host, "pinned" if pinned else "pageable", uploads, downloads)
        self._plan.streams.append(stream)
        self._touch(self._host, host, downloads, BODY)

    def _add_entry(self, entry: Entry, index: int, members: list[MapRequest]) -> None:
        self._plan.made.append((entry, index))
        self._plan.accesses.append(Access(entry.hazards, 0, entry.nbytes or 1, True, UPLOAD))
        self._note_fresh(entry, 0, entry.nbytes, members)

    def _note_fresh(
        self, entry: Entry | None, offset: int, size: int, members: list[MapRequest]
    ) -> None:
        filled = any(
            r.uploads and r.part.nbytes == size and (r.packed or r.part.dense) for r in members
        )
        if size and not filled:
            self._plan.fresh.append(Place(entry, byte_span(offset, size)))

    def _schedule(self, request: MapRequest) -> None:
        plan, entry = self._plan, request.entry
        view, part = self._device_layouts(request)
        plan.places.append(Place(entry, view))
        plan.parts.append(Place(entry, part))
        if request.streamed:
            return
        if self._body and not _aligned(view, 0):
            raise ClauseError(
                f"{request.where} is not aligned to its dtype within the device memory that it "
                "shares with other data, and a GPU would fault on it. Pass a copy."
            )
        if request.uploads and part.size:
            plan.uploads.append(self._move(request, part, UPLOAD))
        if request.downloads and part.size:
            plan.downloads.append(self._move(request, part, DOWNLOAD))
        if entry is not None and self._body:
            self._touch(entry.hazards, view, view.writeable, BODY)
        if entry is not None and entry.hazards is not self._host:
            self._note_use(request, entry)

    def _move(self, request: MapRequest, part: Layout, phase: int) -> Move:
        """Makes one copy, and counts and orders it. Managed memory is only prefetched."""
        memory = self._pools.find(request.host)[0]
        prefetch = request.host is request.part and memory == "managed"
        if not prefetch:
            memory = "pinned" if memory == "pinned" else "pageable"
            self._touch(self._host, request.host, phase == DOWNLOAD, phase)
            self._plan.sent += part.nbytes * (phase == UPLOAD)
            self._plan.received += part.nbytes * (phase == DOWNLOAD)
        if request.entry is not None:
            self._touch(request.entry.hazards, part, phase == UPLOAD and not prefetch, phase)
        return Move(request.host, Place(request.entry, part), memory)

    def _note_use(self, request: MapRequest, entry: Entry) -> None:
        plan = self._plan
        plan.foreign |= entry.exported
        plan.holds.append((entry, request.footprint if request.footprint.size else request.whole))
        if entry.failed and request.alloc and entry not in plan.revived:
            plan.revived.append(entry)
            plan.accesses.append(Access(entry.hazards, 0, entry.nbytes or 1, True, UPLOAD))
        if not request.new and (self._body or request.uploads or request.downloads):
            plan.used.append(entry)

    def _device_layouts(self, request: MapRequest) -> tuple[Layout, Layout]:
        """What the body gets, and what is copied."""
        rule, entry = request.rule, request.entry
        if request.packed is not None and request.box is not None:
            view, part = request.packed, request.packed.take(request.box)
        else:
            view, part = request.footprint, request.part
            if entry is not None and rule.alloc is None and (rule.pragma or rule.length == 0):
                present = request.whole
                if entry.hazards is not self._host:
                    present = sections.present_rows(request.whole, entry.lo, entry.hi)
                view = max(present, view, key=lambda layout: layout.size)
            view, part = view.moved(request.shift), part.moved(request.shift)
        if rule.read_only and not request.fixed:
            view = Layout(view.address, view.shape, view.strides, view.dtype, writeable=False)
        return view, part

    def _count(self, requests: list[MapRequest]) -> None:
        changes: dict[Entry, int] = {}
        for request in requests:
            if request.entry is not None:
                revives_buffer = request.entry.buffer is not None and not request.new
                raised = request.alloc and not revives_buffer
                changes[request.entry] = changes.get(request.entry, 0) + raised - request.free
        plan = self._plan
        made = {entry for entry, _ in plan.made}
        plan.counts = [(e, change) for e, change in changes.items() if change or e in made]
        plan.used = [entry for entry in dict.fromkeys(plan.used) if entry not in plan.revived]

    def _touch(self, hazards: Hazards[Any], layout: Layout, write: bool, phase: int) -> None:
        if layout.size:
            self._plan.accesses.append(Access(hazards, layout.lo, layout.hi, write, phase))


def plan_new_buffer(asked: NewBuffer, site: Site) -> TransferPlan:
    """The plan that `Planner` would make for `allocate` with an unused name, at far less cost."""
    nbytes = asked.layout.nbytes
    entry = Entry(0, nbytes, asked.name, site, buffer=asked.layout)
    plan = TransferPlan([(entry, 1)])
    plan.places = plan.parts = [Place(entry, asked.layout)]
    plan.fresh = plan.places if nbytes else []
    plan.made, plan.new_bytes = [(entry, 0)], nbytes
    plan.accesses = [Access(entry.hazards, 0, nbytes or 1, True, UPLOAD)]
    return plan


def _aligned(layout: Layout, origin: int) -> bool:
    """Whether a kernel could load the elements, with `origin` at an aligned address."""
    dtype = layout.dtype
    unit = dtype.alignment if dtype.names else dtype.itemsize
    steps = [stride for n, stride in zip(layout.shape, layout.strides, strict=True) if n > 1]
    return not layout.size or all(n % unit == 0 for n in (layout.address - origin, *steps))
