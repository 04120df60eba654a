"""The device's copies of one directive's variables, from its issue until its results land."""

import ctypes
import struct
import weakref
from collections.abc import Sequence

import numpy as np

from offload.embedding.binding import (
    ABSOLUTE,
    FIRST_OPERAND,
    FRAME,
    FRAME_ALIGNMENT,
    Binding,
    DeviceVariable,
    Location,
)
from offload.embedding.coprocessor import LastValue
from offload.embedding.interface import MEMORY
from offload.embedding.mirrors import MemoryMirror
from offload.layout import round_up
from offload.runtime.mapping.present_table import Entry
from offload.runtime.mapping.transfer_plan import TransferPlan

POINTER = struct.Struct("q")
_NULL = POINTER.pack(0)


class DeviceFrame:
    """A prepared directive uses its frame again, so each run starts with `capture`."""

    def __init__(self, binding: Binding) -> None:
        self.binding = binding
        self.entries: Sequence[Entry | None] = ()  # The entry of each operand.
        self.temporaries: MemoryMirror | None = None  # The mirror of the operands with no entry.
        self.bases: list[int] = []
        self._kept = binding.coprocessor.values
        self._sources = [_bytes_at(each.source or each.host, each) for each in binding.variables]
        # Each variable comes with its memory on the device, and the value of its target.
        self._places: list[tuple[DeviceVariable, memoryview, bytes | None]] = []
        self._results: list[tuple[DeviceVariable, bytes, bytes]] = []
        self.capture()

    @property
    def has_results(self) -> bool:
        """Whether any variable is to go back to the host."""
        return any(each.destination is not None for each in self.binding.variables)

    def capture(self) -> None:
        """Takes the host's values, which the host may change once the directive is issued."""
        self._on_host = list(map(bytes, self._sources))

    def locate(self, plan: TransferPlan) -> None:
        """Finds the bases, once the directive has its plan."""
        binding = self.binding
        self._memory = (ctypes.c_char * (binding.frame_size + FRAME_ALIGNMENT))()
        self.bases = [0, round_up(ctypes.addressof(self._memory), FRAME_ALIGNMENT)]
        self.entries = [place.entry for place in plan.places]
        if plan.block_size:
            self.temporaries = MemoryMirror(plan.block_size, align=plan.block_align)
        for index, (entry, layout) in enumerate(plan.places):
            mirror = self.temporaries if entry is None else binding.coprocessor.mirror_of(entry)
            assert mirror is not None
            self.bases.append(mirror.address + layout.lo - binding.host_start(index))
        self._places = [
            (
                each,
                _bytes_at(self.address(each.at), each),
                None if each.target is None else POINTER.pack(self.address(each.target)),
            )
            for each in binding.variables
        ]

    def address(self, location: Location) -> int:
        """The address of a location, for code on the CPU."""
        return self.bases[location.base] + location.offset

    def enter(self) -> None:
        """Gives each variable its first value on the device."""
        for (variable, place, target), on_host in zip(self._places, self._on_host, strict=True):
            if variable.source is not None:
                place[:] = on_host
            elif target is not None and not variable.is_kept:
                place[:] = target
            elif variable.at.base == FRAME and variable.key is None:
                place[:] = on_host
                self.binding.coprocessor.restore_bytes(variable.host, place)
            elif variable.at.base == FRAME:
                kept = self._kept.get(variable.key)
                # Another thread may have freed what it points to since this directive was bound.
                if kept and kept.is_dangling and not (kept.entry and self._has(kept.entry())):
                    kept = None
                place[:] = kept.data if kept and len(kept.data) == len(place) else target or on_host
            elif target is not None and place in (_NULL, on_host):
                place[:] = target

    def leave(self) -> None:
        """Keeps each variable's last value on the device, and notes those that go to the host."""
        # A member comes before the structure that holds it.
        for (variable, place, target), on_host in zip(
            reversed(self._places), reversed(self._on_host), strict=True
        ):
            data, kept = bytes(place), self._kept.get(variable.key)
            is_new = kept is None or kept.data != data
            if target is not None:
                if is_new or (kept and not variable.is_kept and not kept.is_for(on_host)):
                    self._keep_pointer(variable, data, target, on_host)
            elif variable.at.base == FRAME and variable.key is None:
                self.binding.coprocessor.keep_bytes(variable.host, data)
            elif is_new and variable.at.base == FRAME:
                self._kept[variable.key] = LastValue(data, on_host, None)
            if variable.is_restored:
                place[:] = _bytes_at(variable.host, variable)
            if variable.destination is not None and not (variable.only_changes and data == on_host):
                self._results.append((variable, data, on_host))

    def exchange(self) -> None:
        """Does the work of a directive with no region."""
        self.enter()
        self.leave()

    def land(self, is_early: bool = False) -> None:
        """Writes the results into the host's variables.

        Intel's first runtime did so at the wait, and its second as the region ended. For programs
        that rely on either, a result lands early unless the host is using the variable. A
        number that no clause names keeps whatever the host has given it since the issue.
        """
        results, self._results = self._results, []
        for variable, data, before in results:
            assert variable.destination is not None
            destination = _bytes_at(variable.destination, variable)
            if is_early and destination != before:
                self._results.append((variable, data, before))
            elif not variable.only_changes or destination == before:
                destination[:] = data
            elif variable.size > POINTER.size or not self.binding.is_signalled:
                # Other members of a structure have been changed in the meantime.
                new, old = np.frombuffer(data, np.uint8), np.frombuffer(before, np.uint8)
                np.copyto(np.asarray(destination), new, where=new != old)

    def _keep_pointer(
        self, variable: DeviceVariable, data: bytes, target: bytes, on_host: bytes
    ) -> None:
        coprocessor, key = self.binding.coprocessor, variable.key
        assert variable.target is not None
        entry, is_good = None, False
        if data != target:
            (value,) = POINTER.unpack(data)
            entry = coprocessor.entry_behind(value)
            is_good = entry is not None or not self._is_temporary(value)
        elif variable.target.base >= FIRST_OPERAND:
            entry = self.entries[variable.target.base - FIRST_OPERAND]
            is_good = entry is not None and not variable.is_kept
        if is_good:
            self._kept[key] = LastValue(data, on_host, weakref.ref(entry) if entry else None)
        else:
            self._kept.pop(key, None)
        if variable.at.base == ABSOLUTE and entry is not None:
            coprocessor.expose(entry)
        elif variable.at.base == ABSOLUTE and self._is_temporary(*POINTER.unpack(data)):
            _bytes_at(variable.at.offset, variable)[:] = _NULL

    def _has(self, entry: Entry | None) -> bool:
        return entry is not None and entry in self.entries

    def _is_temporary(self, address: int) -> bool:
        mirror = self.temporaries
        in_frame = 0 <= address - self.bases[FRAME] < self.binding.frame_size
        return in_frame or (mirror is not None and 0 <= address - mirror.address <= mirror.nbytes)


def _bytes_at(address: int, variable: DeviceVariable) -> memoryview:
    return MEMORY[address : address + variable.size]
