"""The device's copies of one directive's variables, from its issue until its results have landed."""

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
from offload.embedding.coprocessor import KeptValue
from offload.embedding.interface import MEMORY
from offload.embedding.mirrors import MemoryMirror
from offload.layout import round_up
from offload.runtime.mapping.present_table import Entry
from offload.runtime.mapping.transfer_plan import TransferPlan

POINTER = struct.Struct("q")
_NULL = POINTER.pack(0)


class DeviceFrame:
    """It takes the host's values when it is made, since the host may then change them."""

    def __init__(self, binding: Binding) -> None:
        self.binding = binding
        self.entries: Sequence[Entry | None] = ()  # The entry of each operand.
        self.temporaries: MemoryMirror | None = None  # The mirror of the operands with no entry.
        self.bases: list[int] = []
        self._on_host = [
            bytes(MEMORY[(start := each.source or each.host) : start + each.size])
            for each in binding.variables
        ]
        self._results: list[tuple[DeviceVariable, bytes, bytes]] = []

    @property
    def has_results(self) -> bool:
        """Whether any variable is to go back to the host."""
        return any(each.destination is not None for each in self.binding.variables)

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

    def address(self, location: Location) -> int:
        """The address of a location, for code on the CPU."""
        return self.bases[location.base] + location.offset

    def enter(self) -> None:
        """Gives each variable its first value on the device."""
        bases, values = self.bases, self.binding.coprocessor.values
        for variable, data in zip(self.binding.variables, self._on_host, strict=True):
            base, offset = variable.at
            at = bases[base] + offset
            if variable.target is not None:
                if variable.is_kept and base != FRAME and MEMORY[at : at + 8] not in (_NULL, data):
                    continue
                if variable.is_kept and base == FRAME and (kept := values.get(variable.key)):
                    data = kept.data
                else:
                    data = POINTER.pack(bases[variable.target.base] + variable.target.offset)
            elif variable.source is None:
                if base != FRAME:
                    continue
                if (kept := values.get(variable.key)) and len(kept.data) == variable.size:
                    data = kept.data
            MEMORY[at : at + variable.size] = data

    def leave(self) -> None:
        """Keeps each variable's last value on the device, and notes those that go to the host."""
        bases, values = self.bases, self.binding.coprocessor.values
        pairs = [*zip(self.binding.variables, self._on_host, strict=True)]
        for variable, on_host in reversed(pairs):
            base, offset = variable.at
            at = bases[base] + offset
            data = bytes(MEMORY[at : at + variable.size])
            if variable.target is not None:
                self._keep_pointer(variable, data, on_host)
                if base == FRAME:  # A structure that holds it must go back with the host's pointer.
                    MEMORY[at : at + 8] = on_host
                continue
            if base == FRAME:
                values[variable.key] = KeptValue(data, on_host, None)
            if variable.destination is not None and not (variable.only_changes and data == on_host):
                self._results.append((variable, data, on_host))

    def exchange(self) -> None:
        """Does the work of a directive with no region."""
        self.enter()
        self.leave()

    def land(self) -> None:
        """Writes the results into the host's variables."""
        for variable, data, before in self._results:
            assert variable.destination is not None
            destination = MEMORY[variable.destination : variable.destination + variable.size]
            if variable.only_changes and variable.size > 16:
                # The host may have changed other members of the structure in the meantime.
                new, old = np.frombuffer(data, np.uint8), np.frombuffer(before, np.uint8)
                np.copyto(np.asarray(destination), new, where=new != old)
            else:
                destination[:] = data

    def _keep_pointer(self, variable: DeviceVariable, data: bytes, on_host: bytes) -> None:
        coprocessor, key, target = self.binding.coprocessor, variable.key, variable.target
        assert target is not None
        kept = coprocessor.values.get(key)
        if variable.is_kept and kept is not None and kept.data == data:
            return
        (value,) = POINTER.unpack(data)
        if value != self.address(target):
            entry = coprocessor.entry_behind(value)
            is_good = entry is not None or not self._is_temporary(value)
        elif target.base >= FIRST_OPERAND:
            entry = self.entries[target.base - FIRST_OPERAND]
            is_good = entry is not None and not variable.is_kept
        else:
            entry, is_good = None, False
        in_image = variable.at.offset if variable.at.base == ABSOLUTE else None
        if is_good:
            coprocessor.values[key] = KeptValue(data, on_host, entry and weakref.ref(entry))
        else:
            coprocessor.values.pop(key, None)
        if in_image is not None and entry is not None:
            coprocessor.expose(entry)
        elif in_image is not None and not is_good:
            MEMORY[in_image : in_image + 8] = _NULL

    def _is_temporary(self, address: int) -> bool:
        mirror = self.temporaries
        in_frame = 0 <= address - self.bases[FRAME] < self.binding.frame_size
        return in_frame or (mirror is not None and 0 <= address - mirror.address <= mirror.nbytes)
