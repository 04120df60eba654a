"""What the programs and libraries in one process share: devices, signals and streams."""

import ctypes
import functools
import itertools
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

from offload import start_up
from offload.backends.discovery import start_driver_early
from offload.embedding.coprocessor import Coprocessor
from offload.embedding.description import DirectiveValues
from offload.embedding.frames import DeviceFrame
from offload.embedding.interface import ProgramOutput
from offload.embedding.issuing import SignalTag
from offload.errors import ClauseError, SignalError
from offload.runtime import state
from offload.runtime.directives.signals import await_signals, covered_by
from offload.runtime.mapping.device import Device
from offload.runtime.scheduling.operation import Operation

Landings = list[tuple[Operation, DeviceFrame]]


class HostProcess:
    """The runtime, as a process of native code uses it."""

    def __init__(self) -> None:
        self.runtime = state.current()
        start_driver_early(self.runtime.settings)
        self._output = ProgramOutput()
        if start_up.IS_PROGRAM and self.runtime.settings.report:
            sys.stdout = self._output
        self._coprocessors: dict[Device, Coprocessor] = {}
        self._loaders: list[Callable[[Coprocessor], object]] = []
        self._streams: dict[int, Coprocessor] = {}
        self._handles = itertools.count(1)
        # The variables of signalled directives reach the host at the wait for their tag.
        self._landings: dict[tuple[int, int | None], Landings] = {}
        self._lock = threading.RLock()

    def add_program(self, load: Callable[[Coprocessor], object]) -> None:
        """Loads a program's code on each device that is in use, and on any that starts later."""
        if not self._loaders and self.runtime.platform.devices:
            self.coprocessor(-1)
        with self._lock:
            self._loaders.append(load)
            for coprocessor in self._coprocessors.values():
                load(coprocessor)

    def coprocessor(self, target: int) -> Coprocessor:
        """The device that `target(mic:n)` means."""
        if target < -1:
            raise ClauseError(f"target(mic:{target}): expected a device's number, or -1 for any")
        device = self.runtime.device(None if target == -1 else target)
        with self._lock:
            if device not in self._coprocessors:
                self._coprocessors[device] = coprocessor = Coprocessor(self.runtime, device)
                for load in self._loaders:
                    load(coprocessor)
            return self._coprocessors[device]

    def coprocessor_for(self, values: DirectiveValues) -> Coprocessor:
        """The device of a directive. A stream fixes it."""
        if values.stream:
            return self._device_of(values.stream)
        return self.coprocessor(-1 if values.target is None else values.target)

    def wait(self, coprocessor: Coprocessor, tags: Sequence[int], stream: int | None) -> None:
        """Blocks for signals, and for a stream. Stream 0 stands for all of them."""
        number = coprocessor.device.number
        for tag in tags:
            self._operations(number, tag)
        if tags:
            await_signals(self.runtime, [[*map(SignalTag, tags)]], number, None)
        if stream is not None:
            await_signals(self.runtime, [], number, stream or None)
        self._land(number, tags if stream is None else None)

    def land_later(self, operation: Operation, frame: DeviceFrame, tag: int | None) -> None:
        """Holds back a signalled directive's variables until it is waited for."""
        if frame.has_results:
            with self._lock:
                key = operation.device.number, tag
                self._landings.setdefault(key, []).append((operation, frame))

    def answer(self, name: str, first: int, second: int, run: Any) -> int:
        """The result of a function of offload.h."""
        if name.startswith("omp_"):
            return self._call_openmp(name, first, second, run)
        return int(getattr(self, f"_answer_{name}")(first, second) or 0)

    def _operations(self, number: int, tag: int) -> list[Operation]:
        try:
            return covered_by(self.runtime, SignalTag(tag), number)
        except SignalError:
            raise SignalError(
                f"device {number} does not have a pending signal for wait({tag:#x}). A directive "
                "must have signalled that tag on the same device, with its `if` clause true."
            ) from None

    def _land(self, number: int, tags: Sequence[int] | None) -> None:
        """Lands the finished directives with these tags, or with any."""
        with self._lock:
            keys = [*self._landings] if tags is None else [(number, tag) for tag in tags]
            for key in keys:
                waiting: Landings = []
                for operation, frame in self._landings.pop(key, ()):
                    if operation.retired:
                        frame.land()
                    else:
                        waiting.append((operation, frame))
                if waiting:
                    self._landings[key] = waiting

    def _device_of(self, stream: int) -> Coprocessor:
        if stream not in self._streams:
            raise ClauseError(f"the stream {stream:#x} has been destroyed, or was never created")
        return self._streams[stream]

    def _call_openmp(self, name: str, target: int, value: int, run: Any) -> int:
        """Calls an OpenMP function on the thread that runs the caller's regions."""
        coprocessor, results = self.coprocessor(target), []
        queue = coprocessor.queue(None)
        if queue.last is not None:
            self.runtime.scheduler.wait(queue.last)
        function = ctypes.CDLL("libgomp.so.1")[name]
        region = ctypes.CFUNCTYPE(None, ctypes.c_size_t)(lambda _: results.append(function(value)))
        run(ctypes.byref(queue.pipeline), ctypes.cast(region, ctypes.c_void_p).value, None)
        return int(results[0]) if "_get_" in name else 0

    def _answer_number_of_devices(self, *_: int) -> int:
        return len(self.runtime.platform.devices)

    def _answer_signaled(self, target: int, tag: int) -> bool:
        coprocessor = self.coprocessor(target)
        operations = self._operations(coprocessor.device.number, tag)
        if is_done := all(map(self.runtime.scheduler.poll, operations)):
            self.wait(coprocessor, [tag], None)
        return is_done

    def _answer_report(self, is_on: int, _: int) -> None:
        self._output.is_on = bool(is_on)

    def _answer_stream_create(self, target: int, _: int) -> int:
        self._streams[handle := next(self._handles)] = self.coprocessor(target)
        return handle

    def _answer_stream_destroy(self, _: int, stream: int) -> bool:
        self.wait(self._device_of(stream), [], stream)
        del self._streams[stream]
        return True

    def _answer_stream_completed(self, target: int, stream: int) -> bool:
        coprocessor = self._device_of(stream) if stream else self.coprocessor(target)
        scheduler = self.runtime.scheduler
        is_done = all(
            scheduler.poll(operation)
            for operation in scheduler.operations()
            if operation.device is coprocessor.device and operation.request.stream is not None
            if stream in (0, operation.request.stream)
        )
        self._land(coprocessor.device.number, None)
        return is_done

    def _answer_finish(self, *_: int) -> None:
        """The program is ending. Its memory stays, since its destructors may have directives."""
        observers = self.runtime.scheduler.observers
        for observer in observers:
            observer.draining()
        self.runtime.drain(exiting=True)
        if self.runtime.settings.check:  # The checks would report array variables as leaks.
            for device, coprocessor in self._coprocessors.items():
                for entry in [*device.table.entries]:
                    coprocessor.free_array(entry)
        for observer in observers:
            observer.closing()
            self.runtime.scheduler.remove_observer(observer)


@functools.cache
def process() -> HostProcess:
    """The one `HostProcess`."""
    return HostProcess()
