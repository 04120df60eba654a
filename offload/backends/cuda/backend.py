"""One started GPU."""

import contextlib
import sys
from collections.abc import Callable, Hashable, Sequence
from types import ModuleType, SimpleNamespace
from typing import Any

import cupy
from cupy.cuda import runtime

from offload.backends.cuda import allocations, arrays, driver
from offload.backends.cuda.engine import Engine
from offload.backends.cuda.fences import Event, on_device
from offload.backends.cuda.queues import OnStream, StreamQueue, SynchronousQueues
from offload.backends.cuda.scratch import PoolScratch
from offload.backends.cuda.streams import Streams
from offload.backends.cuda.target import target_for
from offload.backends.protocol import Copy, Fences, Graph, Queue, Reservation, Scratch, Work
from offload.backends.target import CodeTarget
from offload.errors import ClauseError, DeviceFaultError
from offload.layout import Array, Layout


def _from_interface(value: Any) -> Any:
    """CuPy would hold the thread until the producer's stream is empty. An event orders as well."""
    interface = value.__cuda_array_interface__
    if (stream := interface.get("stream")) is not None:
        Event(stream).hold(cupy.cuda.get_current_stream().ptr)
    unordered = interface | {"stream": None}
    return cupy.asarray(SimpleNamespace(__cuda_array_interface__=unordered, owner=value))


class CudaBackend:
    """Its streams, lanes and queues."""

    array_module: ModuleType = cupy
    array_type: type = cupy.ndarray
    bodies_on_caller = True
    is_host_memory = False

    def __init__(self, physical: int, engine: Engine | None) -> None:
        self.physical = physical
        self.dlpack_device = (2, physical)
        self.copies_block = engine is None
        with on_device(physical):
            self._streams = Streams(physical, engine)
            self._queues = SynchronousQueues(self._streams)
            self.synchronous_queue: Any = self._queues.quickest()
            self.synchronous_queue().finish(())
            self._probe = Event(self._queues.made[0].stream.ptr)

    def reserve(self, nbytes: int) -> Reservation | None:
        return allocations.device_memory(nbytes, self.physical)

    def scratch(self, source: Callable[[int], Reservation]) -> Scratch:
        return PoolScratch(source, self.physical)

    def queue(self, label: Hashable) -> Queue:
        return StreamQueue(self._streams, label)

    def has_room(self, uploads: Sequence[Copy], downloads: Sequence[Copy]) -> bool:
        if self.copies_block:
            return not uploads and not downloads
        return (not uploads or self._streams.uploads.has_room(uploads)) and (
            not downloads or self._streams.downloads.has_room(downloads)
        )

    def kernels(self) -> Fences:
        streams = self._streams.labelled()
        with on_device(self.physical):
            return tuple(
                Event(s.ptr) for s in streams + [queue.stream for queue in self._queues.made]
            )

    def view(self, layout: Layout, owner: object) -> Any:
        try:
            return arrays.view(
                allocations.array_over(layout, owner, self.physical), layout.writeable
            )
        except (TypeError, ValueError) as error:
            raise ClauseError(
                f"this CuPy has no arrays of dtype {layout.dtype}: {error}"
            ) from error

    def locate(self, array: Any) -> tuple[Any, Layout]:
        array = arrays.plain(array)
        if not (array.flags.c_contiguous or array.flags.f_contiguous):
            array = cupy.ascontiguousarray(array)
        return array, arrays.layout_on_device(array)

    def adopt(self, value: Any) -> tuple[Any, Layout]:
        array = value
        if not isinstance(value, cupy.ndarray):
            with on_device(self.physical):
                # Both make the current CuPy stream follow the producer's work.
                plain = value.detach() if getattr(value, "requires_grad", False) else value
                has_dlpack = hasattr(value, "__dlpack__")
                array = cupy.from_dlpack(plain) if has_dlpack else _from_interface(value)
        if array.size and array.device.id != self.physical:
            raise ClauseError(
                f"an operand is on GPU {array.device.id}, and this directive runs on GPU "
                f"{self.physical}. Choose its device with target=, or copy it there first."
            )
        # JAX's arrays are immutable, so a body only reads them.
        writeable = not type(value).__module__.startswith("jax")
        return arrays.view(arrays.plain(array), writeable), arrays.layout_on_device(
            array, writeable
        )

    def caller_fences(self) -> Fences:
        with on_device(self.physical):
            streams = {cupy.cuda.get_current_stream().ptr}
            torch = sys.modules.get("torch")
            if torch is not None and torch.cuda.is_initialized():
                streams.add(torch.cuda.current_stream(self.physical).cuda_stream)
            return tuple(Event(stream) for stream in streams)

    def translate(self, value: Any) -> Any:
        return arrays.translate(value)

    def code_target(self) -> CodeTarget:
        return target_for(self.physical)

    def to_host(self, value: Any) -> Array:
        return arrays.to_host(value)

    def capture(self, body: Work, scratch: Scratch) -> Graph:
        return arrays.capture(body, lambda work: self._record(work, scratch))

    def trim(self) -> None:
        with on_device(self.physical):
            arrays.drop_plans(self.physical)

    def _record(self, body: Work, scratch: Scratch) -> Graph:
        # A stream of its own keeps other threads' work out of the capture.
        stream = cupy.cuda.Stream(non_blocking=True)
        stream.begin_capture()
        try:
            OnStream(stream).run((), body, scratch, False)
        except BaseException:
            with contextlib.suppress(runtime.CUDARuntimeError):
                stream.end_capture()
            raise
        return stream.end_capture()  # type: ignore[no-any-return]

    def diagnose(self, error: BaseException) -> BaseException:
        if isinstance(error, DeviceFaultError) or not driver.in_parent():
            return error
        status = driver.event_query(self._probe.handle)
        if status in (0, driver.NOT_READY) or status in driver.DURING_CAPTURE:
            status = getattr(error, "status", 0) if type(error).__module__.startswith("cupy") else 0
            if status not in driver.STICKY:
                return error
        fault = driver.fault(status)
        fault.__cause__ = error
        return fault

    def close(self) -> None:
        self._streams.close()
        self._queues.close()
