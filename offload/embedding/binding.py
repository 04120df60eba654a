"""Turns one call's clauses into the runtime's operands, and into variables on the device.

What a pointer points to is an operand, with the clause's own flags. An array variable is an operand
too, but it ignores the flags: the card had a lasting copy of each global and of each stack frame.
Any other variable, and an array in an object, travels by value into a frame or the device image.

No device address is known before the directive is submitted. So a `Location` is an offset from a
*base*, and the frame looks the bases up.
"""

import sys
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from offload.backends.pages import map_pages
from offload.clauses import Direction
from offload.embedding import extents
from offload.embedding.coprocessor import Coprocessor
from offload.embedding.description import DataClause, Description, Reference
from offload.embedding.interface import MEMORY
from offload.errors import ClauseError
from offload.layout import Layout, byte_span, layout_of, round_up
from offload.runtime.generation import generation
from offload.runtime.mapping.operands import DevicePart, Operand, make_rule
from offload.runtime.mapping.present_table import Entry

# The bases are address 0, the frame, and then each operand's distance from its host address.
ABSOLUTE, FRAME, FIRST_OPERAND = range(3)
FRAME_ALIGNMENT = 64


class Location(NamedTuple):
    """An address in the device's memory, as code on the CPU sees it."""

    base: int
    offset: int


class DeviceVariable(NamedTuple):
    """The device's copy of a variable that travels by value, or of a pointer."""

    key: Hashable  # Its last value is kept under this key, or with None by its host address.
    host: int
    size: int
    at: Location
    source: int | None = None  # The host address of the value that it is sent.
    destination: int | None = None  # The host address that receives its last value.
    only_changes: bool = False  # Whether only the bytes that the region changes come back.
    target: Location | None = None  # What it points to, if it is a pointer.
    is_kept: bool = False  # Whether a pointer keeps its device value, in place of `target`.
    is_restored: bool = (
        False  # Whether what holds a pointer goes back, with the host's value in it.
    )


class Binding:
    """The operands and variables of one directive. It can be used again while `is_current`."""

    def __init__(
        self,
        coprocessor: Coprocessor,
        description: Description,
        clauses: list[DataClause],
        is_signalled: bool,
    ) -> None:
        self.coprocessor = coprocessor
        self.operands: list[Operand] = []
        self.arrays: list[object] = []
        self.variables: list[DeviceVariable] = []  # An outer one comes before its members.
        self.locations: dict[int, Location] = {}  # Where each clause's variable is.
        self.frame_size = 8 * (len(description.parameters) + 1)
        self.makes_static_entry = False
        self._description = description
        self.is_signalled = is_signalled
        self._spans: list[tuple[int, int]] = []  # The host bytes behind each operand.
        self._pieces: list[tuple[int, int, int]] = []  # Each variable's bytes, and frame offset.
        self._kept: list[tuple[Hashable, object, memoryview, bytes]] = []
        self._reserved: list[object] = []
        self._is_reusable = True
        clauses = [self._with_target_pointer(clause) for clause in clauses]
        targets = {
            number: self._map(clause)
            for number, clause in enumerate(clauses)
            if clause.on_device.is_pointer
            if not (clause.on_device.is_array and clause.on_device.is_member)
        }
        # A structure comes before its members, even if it has only one.
        largest_first = sorted(
            enumerate(clauses), key=lambda item: (-item[1].on_device.size, item[1].role == "named")
        )
        for number, clause in largest_first:
            reference = clause.on_device
            if number in targets and reference.is_array:
                self.locations[number] = self._locate_array(reference)
            elif number not in targets:
                self.locations[number] = self._add_value(clause)
        for number, target in targets.items():
            if not clauses[number].on_device.is_array:
                self.locations[number] = self._add_pointer(clauses[number], target)
        self._generation = generation.number

    def is_current(self) -> bool:
        """Whether the same clauses would give the same binding now."""
        for key, kept, in_image, value in self._kept:
            if self.coprocessor.values.get(key) is not kept or in_image != value:
                return False
        return self._is_reusable and self._generation == generation.number

    @property
    def keeps_pointers(self) -> bool:
        """Whether it depends on the device values of pointers."""
        return bool(self._kept)

    def temporary_globals(self) -> list[int]:
        """The device addresses of the global pointers that it points at its own temporaries."""
        return [
            each.at.offset
            for each in self.variables
            if each.at.base == ABSOLUTE and each.target and each.target.base >= FIRST_OPERAND
            if self.operands[each.target.base - FIRST_OPERAND][0].free_if
        ]

    def sets_pointers(self, base: int | None = None) -> bool:
        """Whether it sets any pointer, or any at one base."""
        pointers = (each for each in self.variables if each.target and not each.is_kept)
        return any(base in (None, each.at.base) for each in pointers)

    def claim(self, entry: Entry) -> int:
        """Makes all of an entry an operand that nothing is copied to or from. Gives its base."""
        if (entry.lo, entry.hi) in self._spans:
            return FIRST_OPERAND + self._spans.index((entry.lo, entry.hi))
        part = DevicePart(self.coprocessor.device, entry, byte_span(entry.lo, entry.nbytes))
        self.operands.append((make_rule(None, "nocopy"), part, None))
        self.arrays.append(None)
        self._spans.append((entry.lo, entry.hi))
        return FIRST_OPERAND + len(self.operands) - 1

    def claim_whole_entries(self) -> None:
        """Orders a region behind all other uses of its entries, whose contents it may move."""
        for lo, hi in [*self._spans]:
            for entry in self.coprocessor.entries_in(lo, hi):
                self.claim(entry)

    def present_entries(self) -> list[Entry]:
        """The entries that its operands are in already."""
        found = (self.coprocessor.entries_in(lo, hi) for lo, hi in self._spans)
        return list(dict.fromkeys(entry for entries in found for entry in entries))

    def preallocated_to_free(self) -> list[Entry]:
        """The entries that it frees, and whose mirrors device code has allocated."""
        pairs = zip(self.operands, self._spans, strict=True)
        spans = (span for (rule, _, _), span in pairs if rule.free_if)
        entries = (entry for span in spans for entry in self.coprocessor.entries_in(*span))
        return [each for each in entries if self.coprocessor.mirror_of(each).is_preallocated]

    def host_start(self, index: int) -> int:
        """The host address of an operand's first byte."""
        return self._spans[index][0]

    def pointer(self, key: Hashable, at: Location) -> tuple[int, Entry | None] | None:
        """A pointer's kept value, on which the binding then depends. Its entry is claimed."""
        in_image = at.offset if at.base == ABSOLUTE else None
        kept = self.coprocessor.kept_pointer(key, in_image)
        if kept is None:
            self.coprocessor.forget_pointer(key, in_image)
        elif kept[1] is not None:
            self.claim(kept[1])
        place = MEMORY[in_image : in_image + 8] if in_image else MEMORY[:0]
        self._kept.append((key, self.coprocessor.values.get(key), place, bytes(place)))
        return kept

    def hold(self, name: str, lo: int, hi: int, is_static: bool, align: int = 1) -> int:
        """Makes an array variable an operand, with an entry that stays. Gives its base."""
        for index, (start, end) in enumerate(self._spans):
            if start <= lo and hi <= end and not self.operands[index][0].free_if:
                return FIRST_OPERAND + index
        self._evict_arrays(lo, hi, may_nest=is_static)
        for entry in self.coprocessor.entries_in(lo, hi):
            if entry.lo <= lo and hi <= entry.hi:
                return self.claim(entry)
        self.coprocessor.note_array(lo, hi, is_static)
        self.makes_static_entry |= is_static
        span = byte_span(lo, hi - lo)
        return self._add_operand(name, "nocopy", span, span, True, False, align)

    # Operands.

    def _with_target_pointer(self, clause: DataClause) -> DataClause:
        """With `targetptr`, an allocation stores an address of its own in the host's pointer."""
        reference = clause.on_device
        if not (clause.targetptr and clause.alloc_if):
            return clause
        span = extents.copied_parts(clause)[0]
        # These pages key the entry, which keeps them. They are never touched, and so cost nothing.
        if (pages := map_pages(max(span.hi - reference.pointer, 1))) is None:
            raise ClauseError(f"{clause}: the host has no addresses for {span.nbytes} bytes")
        address = pages.address
        self._reserved.append(pages.owner)
        MEMORY[reference.address : reference.address + 8] = address.to_bytes(8, sys.byteorder)
        moved, self._is_reusable = reference._replace(pointer=address), False
        if reference is clause.into:
            return clause._replace(into=moved)
        return clause._replace(data=moved)

    def _map(self, clause: DataClause) -> Location | None:
        """Adds the operands of an array or a pointer. Gives the target of a pointer that is set."""
        reference, name = clause.on_device, clause.on_device.name
        only_names = clause.direction == "nocopy" and not (clause.alloc_if or clause.free_if)
        if not only_names and reference.pointer in self.coprocessor.functions:
            return Location(ABSOLUTE, self.coprocessor.functions[reference.pointer])
        if not only_names and reference.is_function:
            return Location(ABSOLUTE, reference.pointer)
        if not reference.is_array and (only_names or clause.role == "implicit"):
            return None
        if clause.align < 1 or clause.align & (clause.align - 1):
            raise ClauseError(f"{clause}: align({clause.align}) is not a power of two")
        if clause.is_string and clause.length is None and not reference.axes:
            self._is_reusable = False  # The text may have another length next time.
        part, host = extents.copied_parts(clause)
        copies = clause.direction != "nocopy" and part.size > 0
        if copies and not clause.on_host.pointer and clause.on_host.is_pointer:
            raise ClauseError(f"{clause} copies {host.nbytes} bytes through a null pointer")
        if not reference.pointer and not part.size:
            return Location(ABSOLUTE, 0)
        if variable := self.coprocessor.global_at(part.lo):
            base = self.hold(name, variable.host, variable.host + variable.size, True)
        elif reference.is_array:
            end = max(reference.address + reference.size, part.hi)
            base = self.hold(name, reference.address, end, reference.is_static, clause.align)
        else:
            span = extents.footprint(clause, part)
            if clause.alloc_if:
                self._evict_arrays(span.lo, span.hi, may_nest=True)
            flags = clause.alloc_if, clause.free_if, clause.align
            if copies and span.same_as(part):
                base = self._add_operand(name, clause.direction, part, host, *flags)
                return Location(base, reference.pointer)
            base = self._add_operand(name, "nocopy", span, span, *flags)
        if copies:
            self._add_copies(clause, part, host)
        return Location(base, reference.pointer)

    def _look_up(self, name: str, lo: int, hi: int) -> int:
        span = byte_span(lo, hi - lo)
        return self._add_operand(name, "nocopy", span, span)

    def _add_copies(self, clause: DataClause, part: Layout, host: Layout) -> None:
        name, direction, source = clause.on_device.name, clause.direction, clause.on_host
        is_local_array = source.is_array and not source.is_static
        if self.is_signalled and is_local_array and direction != "out":
            # A local array travels by value, so the host may change it after the issue.
            snapshot = np.array(host.borrowed)
            self._add_operand(name, "in", part, layout_of(snapshot))
            self.arrays[-1], self._is_reusable = snapshot, False
            if direction == "in":
                return
            direction = "out"
        self._add_operand(name, direction, part, host)

    def _add_operand(
        self,
        name: str,
        direction: Direction,
        subject: Layout,
        host: Layout,
        alloc_if: bool = False,
        free_if: bool = False,
        align: int = 1,
    ) -> int:
        rule = make_rule(name, direction, alloc_if, free_if, align=align)
        self.operands.append((rule, subject, None if host is subject else host))
        # The table needs an array to own an entry, and NumPy has none at address 0.
        self.arrays.append((host if host.address else byte_span(1, 1)).array(self._reserved))
        self._spans.append((subject.lo, subject.hi))
        return FIRST_OPERAND + len(self.operands) - 1

    def _evict_arrays(self, lo: int, hi: int, may_nest: bool) -> None:
        """Frees the entries of arrays whose stack memory has since been used for something else."""
        coprocessor = self.coprocessor
        for entry in coprocessor.entries_in(lo, hi):
            fits = entry.lo <= lo and hi <= entry.hi and (may_nest or entry.nbytes == hi - lo)
            if not fits and coprocessor.is_stack_array(entry):
                coprocessor.free_array(entry)

    # Variables.

    def _find(self, lo: int, hi: int) -> Location | None:
        """Where the device has these host bytes, if it has them."""
        for start, end, offset in self._pieces:
            if start <= lo and hi <= end:
                return Location(FRAME, offset + lo - start)
        if variable := self.coprocessor.global_at(lo):
            return Location(ABSOLUTE, variable.device + lo - variable.host)
        return None

    def _find_mapped(self, lo: int, hi: int, name: str | None = None) -> Location | None:
        """With the `name` of a pointer in a clause, an array's entry counts too."""
        for index, (start, end) in enumerate(self._spans):
            if start <= lo and hi <= end:
                return Location(FIRST_OPERAND + index, lo)
        for entry in self.coprocessor.entries_in(lo, hi):
            if entry.lo <= lo and hi <= entry.hi:
                if name is not None:
                    return Location(self._look_up(name, entry.lo, entry.hi), lo)
                if not self.coprocessor.is_stack_array(entry):
                    return Location(self.claim(entry), lo)
        return None

    def _locate_array(self, reference: Reference) -> Location:
        found = self._find_mapped(reference.address, reference.address + max(reference.size, 1))
        return found or Location(ABSOLUTE, reference.address)

    def _place(self, reference: Reference) -> Location:
        """Finds a variable in one that holds it, or else makes room for it in the frame."""
        lo, hi = reference.address, reference.address + reference.size
        found = self._find(lo, hi)
        if found is None and not reference.is_local:
            found = self._find_mapped(lo, hi)
        if found is None:
            offset = round_up(self.frame_size, FRAME_ALIGNMENT) + lo % FRAME_ALIGNMENT
            self.frame_size = offset + reference.size
            self._pieces.append((lo, hi, offset))
            found = Location(FRAME, offset)
        return found

    def _key(self, reference: Reference, at: Location) -> Hashable:
        """A local goes by its name too, since other variables take its place on the stack."""
        if at.base == FRAME and reference.is_local:
            return reference.address, self._description.function, reference.name
        return reference.address, reference.size

    def _add_value(self, clause: DataClause) -> Location:
        reference, at = clause.on_device, self._place(clause.on_device)
        if clause.role == "pointee" and at.base != FRAME:
            return at
        if clause.length == 0:
            clause = clause._replace(direction="nocopy", length=None)
        part, host = extents.copied_parts(clause)
        inside = Location(at.base, at.offset + part.lo - reference.address)
        source = host.lo if clause.direction in ("in", "inout") else None
        destination = host.lo if clause.direction in ("out", "inout") else None
        size, is_named = part.hi - part.lo, clause.role == "named"
        for other in self.variables if is_named else ():
            if (other.at, other.size, other.only_changes) == (inside, size, False):
                self.variables.remove(other)  # One name stands in two clauses.
                source, destination = source or other.source, destination or other.destination
                break
        # An object and its members may each be named in turn, so their values go by address.
        is_whole = not is_named or (reference.is_local and size <= 8)
        key = self._key(reference, at) if is_whole else None
        is_restored = not destination and self._goes_back(part.lo)
        own = key, part.lo, size, inside, source, destination, not is_named
        self.variables.append(DeviceVariable(*own, is_restored=is_restored))
        return at

    def _add_pointer(self, clause: DataClause, target: Location | None) -> Location:
        reference, at = clause.on_device, self._place(clause.on_device)
        key, is_kept = self._key(reference, at), False
        if target is None:
            # The pointer is not set. If it has no device value, the host's is the best there is.
            is_named = clause.role == "named"
            found = self._find_target(reference.pointer, reference.name if is_named else None)
            is_kept = (is_named or found is None) and self._keeps(clause, key, at)
            target = found or Location(ABSOLUTE, reference.pointer)
        is_restored = not clause.fetches_pointer and self._goes_back(reference.address)
        destination = reference.address if clause.fetches_pointer else None
        own = key, reference.address, 8, at, None, destination, False
        self.variables.append(DeviceVariable(*own, target, is_kept, is_restored))
        return at

    def _goes_back(self, host: int) -> bool:
        """Whether a variable or an operand that holds this address is copied to the host."""
        operands = zip(self.operands, self._spans, strict=True)
        spans = [span for (rule, _, _), span in operands if rule.direction in ("out", "inout")]
        spans += [(each.host, each.host + each.size) for each in self.variables if each.destination]
        return any(lo <= host < hi for lo, hi in spans)

    def _find_target(self, pointer: int, name: str | None) -> Location | None:
        if variable := self.coprocessor.global_at(pointer):
            end = variable.host + variable.size
            return Location(self.hold(name or "a global", variable.host, end, True), pointer)
        return self._find(pointer, pointer + 1) or self._find_mapped(pointer, pointer + 1, name)

    def _keeps(self, clause: DataClause, key: Hashable, at: Location) -> bool:
        """Whether a pointer that no clause sets keeps its device value.

        A region in flight may yet give it one, so having none now is no reason against.
        """
        if at.base >= FIRST_OPERAND:
            return True
        if self.pointer(key, at) is not None and clause.role == "implicit" and at.base == FRAME:
            on_host = clause.on_device.pointer.to_bytes(8, sys.byteorder, signed=True)
            return self.coprocessor.values[key].is_for(on_host)
        return True
