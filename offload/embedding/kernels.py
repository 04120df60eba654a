"""Runs a region as a C body, whose parallel loops are kernels.

The program holds a JSON list of its bodies, which is part of the versioned interface:

    region, instance   the region, and the signature of a template's instance
    source             the C body. Its last function is the entry.
    parameters         for each: name, shape, and the index of its clause or the name of its global
    moved              the pointers that it assigns. The entry first takes a word to store each in.
"""

import ctypes
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from offload.backends.target import KernelTarget
from offload.compiler.frontends.c.function import translate
from offload.compiler.frontends.c.running.gpu import GpuModule
from offload.compiler.frontends.c.stored import gpu_code
from offload.embedding.binding import ABSOLUTE, FIRST_OPERAND, Binding, Location
from offload.embedding.bodies import QueuedBody
from offload.embedding.coprocessor import Coprocessor, RegionQueue
from offload.embedding.frames import POINTER, DeviceFrame
from offload.embedding.image import DeviceImage
from offload.embedding.interface import MEMORY
from offload.embedding.mirrors import download, upload
from offload.errors import OffloadError
from offload.runtime.mapping.transfer_plan import TransferPlan

# Kernels are loaded at start-up for this long, so that a region which the program times seldom has
# to wait for its own. The rest are loaded when they are first used.
_START_UP_SECONDS = 0.3

Launcher = Callable[[list[int], list[tuple[int, int]]], object]


class KernelParameter(NamedTuple):
    """Where the value for one parameter of a body is."""

    shape: str
    at: Location
    size: int
    operand: int | None  # The operand that an array is, or that a pointer points into.


class KernelArguments(NamedTuple):
    """A body, bound to one call."""

    launch: Launcher
    parameters: list[KernelParameter]
    moved: list[int]


class RegionKernels:
    """The C body of one instance of a region, on one device."""

    def __init__(self, body: dict[str, Any], coprocessor: Coprocessor, image: DeviceImage) -> None:
        self._body, self._coprocessor, self._image = body, coprocessor, image
        self._launch: Launcher | None = None
        self._problem: str | None = None
        self._has_warned = False
        self._loading = threading.Lock()

    def load(self) -> Launcher | None:
        """Compiles and loads the body, unless that has been done or has failed."""
        with self._loading:
            if self._launch is None and self._problem is None:
                device = self._coprocessor.device
                queue = device.start().synchronous_queue()
                queue.run((), self._load, device.temporaries.scratch, False)
                queue.finish(())
        return self._launch

    def bind(self, binding: Binding, where: str) -> KernelArguments | None:
        """The arguments for one call, or None if that call has to run on the CPU after all."""
        try:
            if (launch := self.load()) is None:
                raise OffloadError(f"its kernels cannot be built: {self._problem}")
            parameters = [self._parameter(binding, each) for each in self._body["parameters"]]
        except OffloadError as error:
            if not self._has_warned:
                print(f"offload: {where}: this region runs on the CPU: {error}", file=sys.stderr)
            self._has_warned = True
            return None
        names = [each["name"] for each in self._body["parameters"]]
        return KernelArguments(launch, parameters, [*map(names.index, self._body["moved"])])

    def _load(self) -> None:
        target, source = self._coprocessor.target, self._body["source"]
        try:
            if target.has_kernels:
                self._launch = GpuModule(gpu_code(source), cast(KernelTarget, target)).run
            else:
                translation = translate(source, None)
                self._launch = lambda at, _: translation.run_on_host(at)
        except OffloadError as error:
            self._problem = str(error).partition("\n")[0]

    def _parameter(self, binding: Binding, fields: dict[str, Any]) -> KernelParameter:
        name, shape = fields["name"], fields["shape"]
        if "clause" in fields:
            at = binding.locations[fields["clause"]]
            own = next((each for each in binding.variables if each.at == at), None)
            size, key = (own.size, own.key) if own else (0, None)
            target = own.target if own else None
            is_kept = own is not None and own.is_kept
        elif variable := self._image.globals.get(fields["global"]):
            at, size, key = Location(ABSOLUTE, variable.device), variable.size, variable[:2]
            if shape == "array":
                at = Location(binding.hold(name, variable.host, sum(variable[:2]), True), key[0])
            own = next((each for each in binding.variables if each.at == at), None)
            target = own.target if own else Location(ABSOLUTE, 0)
            is_kept = own is None or own.is_kept
        else:
            raise OffloadError(f"the global {name} lacks the attribute target(mic)")
        if shape == "pointer" and is_kept and (kept := binding.pointer(key, at)):
            value, entry = kept
            target = Location(binding.claim(entry), 0) if entry else Location(ABSOLUTE, value)
        data = at if shape == "array" else target if shape == "pointer" else Location(ABSOLUTE, 0)
        if at.base >= FIRST_OPERAND and shape != "array":
            raise OffloadError(f"{name} is inside data that is on the device")
        if data is None or (data.base < FIRST_OPERAND and data != (ABSOLUTE, 0)):
            raise OffloadError(f"{name} points to memory that no clause has put on the device")
        return KernelParameter(shape, at, size, data.base - FIRST_OPERAND if data.base else None)


class KernelRegion(QueuedBody):
    """Runs a C body against the device's own memory."""

    def __init__(self, frame: DeviceFrame, queue: RegionQueue, arguments: KernelArguments) -> None:
        super().__init__(frame, queue)
        self._launch, self._parameters, self._moved = arguments
        self._last = (ctypes.c_longlong * len(self._moved))()  # The pointers' last values.

    def locate(self, plan: TransferPlan, base: int) -> None:
        super().locate(plan, base)
        frame = self.frame
        memories = [*self.mirrors, *([(frame.temporaries, base)] if frame.temporaries else ())]
        self._spans = [(device, mirror.nbytes) for mirror, device in memories]
        # Adding its distance to an address in a mirror gives the one in the device's own memory.
        self._distances = [device - mirror.address for mirror, device in memories]
        entries = [*filter(None, dict.fromkeys(frame.entries)), None]
        self._values = [ctypes.addressof(self._last) + 8 * n for n in range(len(self._moved))]
        self._pointers: list[tuple[int, int, int]] = []
        self._structures: list[tuple[int, int, int]] = []
        for index, (shape, at, size, operand) in enumerate(self._parameters, len(self._moved)):
            far = 0 if operand is None else self._distances[entries.index(frame.entries[operand])]
            self._values.append(frame.address(at) + far)
            if shape == "pointer":
                self._pointers.append((index, frame.address(at), far))
            elif shape == "object":
                self._structures.append((index, frame.address(at), size))

    def compute(self) -> None:
        target, values, spans, owners = self.target, self._values, self._spans, []
        for mirror, device in self.mirrors:
            if mirror.has_contents:
                mirror.give_contents(target, device)
        self.frame.enter()
        for index, address, far in self._pointers:
            values[index] = POINTER.unpack_from(MEMORY, address)[0] + far
        for index, address, size in self._structures:
            values[index], owner = target.allocate(size)
            upload(target, values[index], address, size)
            spans = [*spans, (values[index], size)]
            owners.append(owner)
        self._launch(values, spans)
        for index, address, size in self._structures:
            download(target, address, values[index], size)
        for index, value in zip(self._moved, self._last, strict=True) if self._moved else ():
            if value != values[len(self._moved) + index]:
                at = self.frame.address(self._parameters[index].at)
                POINTER.pack_into(MEMORY, at, self._in_mirror(value))
        self.frame.leave()

    def _in_mirror(self, address: int) -> int:
        """The address in a mirror for one on the device, which may be just past an entry's end."""
        pairs = sorted(zip(self._spans, self._distances, strict=True), reverse=True)
        near = (far for (start, size), far in pairs if start <= address <= start + size)
        return address - next(near, 0)


def load_kernels(
    bodies: list[dict[str, Any]], coprocessor: Coprocessor, image: DeviceImage
) -> dict[tuple[str, bytes], RegionKernels]:
    """A program's bodies, by region and instance. The emulated device has no use for them."""
    wanted = coprocessor.runtime.settings.kernels
    if not (coprocessor.target.has_kernels if wanted is None else wanted):
        return {}
    kernels = {
        (body["region"], body["instance"].encode()): RegionKernels(body, coprocessor, image)
        for body in bodies
    }
    deadline = time.monotonic() + _START_UP_SECONDS
    for each in kernels.values():
        if time.monotonic() < deadline:
            each.load()
    return kernels
