"""The CUDA queues: a compute stream for the body, and lanes for the copies."""

import sys
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, cast

import cupy
from cupy.cuda import memory, runtime

from offload.backends.cuda import allocations, copies
from offload.backends.cuda.fences import Event, on_device, pending
from offload.backends.cuda.lanes import ANY_DIRECTION
from offload.backends.cuda.scratch import PoolScratch
from offload.backends.protocol import Copy, Fences, Scratch, Supply, Work, wait_for
from offload.layout import Array, Layout, round_up

if TYPE_CHECKING:
    from offload.backends.cuda.backend import CudaBackend

_BOUNCE_BYTES = 1 << 20
_LARGEST_BOUNCED = 128 << 10  # above this the engine's threads are faster than one memcpy


def run_on(stream: Any, body: Work, scratch: Scratch, launches: bool = False) -> None:
    """Calls `body` with the stream's device, the stream and the allocator current."""
    device = runtime.getDevice()
    if device != stream.device_id:
        runtime.setDevice(stream.device_id)
    # What `using_allocator` does, without a generator's cost.
    allocator = memory._get_thread_local_allocator()
    memory._set_thread_local_allocator(cast(PoolScratch, scratch).malloc)
    current = cupy.cuda.get_current_stream()
    try:
        with stream:
            torch = sys.modules.get("torch") if launches else None
            if torch is None:
                body()
            else:
                with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr, stream.device_id)):
                    body()
    finally:
        current.use()  # leaving `with` forgets a stream that the caller had set with `use`
        memory._set_thread_local_allocator(allocator)
        if device != stream.device_id:
            runtime.setDevice(device)


class StreamQueue:
    """For a signalled operation: every step ends in an event."""

    def __init__(self, backend: "CudaBackend", label: Hashable) -> None:
        self._backend = backend
        self._label = label
        self._stream: Any = None
        self._copied: Fences = ()

    def upload(self, after: Fences, supply: Supply) -> Fences:
        self._copied = self._backend.uploads.submit(after, supply(), self._label)
        return self._copied

    def run(self, after: Fences, body: Work, scratch: Scratch, launches: bool) -> Fences:
        self._stream = stream = self._backend.compute_stream(self._label)
        with on_device(stream.device_id):
            for event in pending(after):
                event.hold(stream.ptr)
            run_on(stream, body, scratch, launches)
            return (Event(stream.ptr),)

    def download(self, after: Fences, supply: Supply) -> Fences:
        self._copied = self._backend.downloads.submit(after, supply(), self._label)
        return self._copied

    def finish(self, after: Fences) -> Fences:
        return after

    def mark(self) -> Fences:
        if self._stream is None:
            return self._copied
        with on_device(self._stream.device_id):
            return (*self._copied, Event(self._stream.ptr))


class SynchronousQueue:
    """For an operation that its caller waits for. It is reused, and has a stream to itself.

    Small copies go through a pinned buffer on that stream, so they need no thread and no event.
    """

    def __init__(self, backend: "CudaBackend", blocking: bool) -> None:
        self.blocking = blocking
        self._backend = backend
        with on_device(backend.physical):
            self.stream = cupy.cuda.Stream(non_blocking=not blocking)
            self._end = Event(self.stream.ptr)
        self._bounce = allocations.mapped_memory(_BOUNCE_BYTES, backend.physical)
        self._slots: dict[tuple[Layout, int], Array] = {}
        self._used = 0
        self._landing: list[tuple[Array, Array]] = []  # the host, and its part of the buffer
        self._staged: Fences = ()

    def upload(self, after: Fences, supply: Supply) -> Fences:
        if after:
            wait_for(after)
        batch = supply()
        if batch and batch[0].host.broadcast:
            self._stage(batch)  # in one stream, so that the poison goes first
        elif large := self._copy_small(batch, upward=True):
            self._stage(large)
        return ()

    def run(self, after: Fences, body: Work, scratch: Scratch, launches: bool) -> Fences:
        if after:
            wait_for(after)
        run_on(self.stream, body, scratch, launches)
        return ()

    def download(self, after: Fences, supply: Supply) -> Fences:
        if after:
            wait_for(after)
        if large := self._copy_small(supply(), upward=False):
            self._staged += self._backend.downloads.submit(self.mark()[-1:], large, self)
        return ()

    def finish(self, after: Fences) -> Fences:
        self._end.record(self.stream.ptr)
        if after or self._staged:
            wait_for(after + self._staged)
            self._staged = ()
        self._end.wait()
        if self._used:
            for host, slot in self._landing:
                host[...] = slot
            self._landing.clear()
            self._used = 0
        self._backend.idle_queues[self.blocking].append(self)
        return ()

    def mark(self) -> Fences:
        with on_device(self._backend.physical):
            return (*self._staged, Event(self.stream.ptr))

    def _stage(self, batch: Sequence[Copy]) -> None:
        self._staged = self._backend.uploads.submit((), batch, self)
        cast(Event, self._staged[0]).hold(self.stream.ptr)

    def _copy_small(self, batch: Sequence[Copy], upward: bool) -> list[Copy]:
        """Queues the copies that need no lane, and gives the rest."""
        rest, stream = [], self.stream.ptr
        for copy in batch:
            host, device, kind = copy
            nbytes = device.nbytes
            if kind == "pinned" and (whole := copies.walk(host, device)).direct:
                pinned = whole.host.address
            elif kind not in _STAGED or not self._fits(device):
                rest.append(copy)
                continue
            else:
                pinned = self._bounce.address + self._used
                slot = self._slot(device, pinned)
                self._used += round_up(nbytes, 256)
                if upward:
                    slot[...] = host.borrowed
                else:
                    self._landing.append((host.borrowed, slot))
            to, source = (device.lo, pinned) if upward else (pinned, device.lo)
            runtime.memcpyAsync(to, source, nbytes, ANY_DIRECTION, stream)
        return rest

    def _fits(self, device: Layout) -> bool:
        nbytes = device.nbytes
        return nbytes <= _LARGEST_BOUNCED and self._used + nbytes <= _BOUNCE_BYTES and device.dense

    def _slot(self, device: Layout, address: int) -> Array:
        slot = self._slots.get((device, address))
        if slot is None:
            if len(self._slots) > 64:
                self._slots.clear()
            slot = self._slots[device, address] = device.moved(address - device.lo).array()
        return slot


_STAGED = ("pageable", "pinned")
