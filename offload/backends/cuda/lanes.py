"""Lanes: the streams that copy, each with its own staging memory.

A stream runs its copies in order, so a download that waits for a long kernel holds up those behind
it. With several lanes in each direction, an independent copy can take one that is clear.
"""

import threading
from collections import deque
from collections.abc import Hashable, Sequence

import cupy
from cupy.cuda import runtime

from offload.backends.cuda import allocations, copies, driver, timing
from offload.backends.cuda.engine import COUNTER_BYTES, Engine, Ring
from offload.backends.cuda.fences import Event, FedEvent, on_device, pending
from offload.backends.protocol import Copy, Fences, Reservation
from offload.errors import OutOfDeviceMemoryError
from offload.layout import contiguous

_ANY_DIRECTION = 4  # This is cudaMemcpyDefault.
_SLOTS, _SLOT_BYTES = 4, 16 << 20
_SCATTER_BYTES = 32 << 20
# The driver holds the caller once a stream has about 1,000 commands waiting. A chunk is three.
_MOST_CHUNKS_QUEUED = 240
_MOST_CHUNKS_AT_ONCE = 100  # Queueing this many takes about a millisecond.
_SMALLEST_FED = 128 << 20  # A smaller upload is queued about as quickly as a feeder wakes.


def chunks_in(batch: Sequence[Copy]) -> int:
    """About how many chunks these become."""
    staged = [copy.device.nbytes for copy in batch if copy.memory == "pageable"]
    return len(batch) + sum(min(n >> 19, 6) + max(min(n >> 23, 64), n >> 24) for n in staged)


class Lane:
    """One stream in one direction. Without an engine, staging is done by the calling thread."""

    def __init__(self, physical: int, upward: bool, engine: Engine | None) -> None:
        self.key: Hashable = None  # The key of the queue that used the lane last.
        self._physical = physical
        self._upward = upward
        self._lock = threading.Lock()
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._gates: list[Event] = []  # The events that the stream has been told to wait for.
        self._queued: deque[tuple[Event, int]] = deque()
        self._backlog = 0
        # This lock guards the three fields above. It is never held while the driver may block.
        self._books = threading.Lock()
        self._scatter: Reservation | None = None
        staging = allocations.pinned_memory(_SLOT_BYTES * (_SLOTS if engine else 1), physical)
        if staging is None:
            raise OutOfDeviceMemoryError("cannot pin host memory for the staging buffers")
        self._staging = staging
        self._ring = None
        self._feeder = None
        self._fed: FedEvent | None = None  # The feeder may still be queueing this upload.
        if engine is not None:
            self._counters = allocations.mapped_memory(COUNTER_BYTES, physical)
            slots = [staging.address + i * _SLOT_BYTES for i in range(_SLOTS)]
            self._ring = Ring(engine, upward, self._stream.ptr, self._counters.address, slots)
            self._feeder = self._ring.new_feeder(self._stream.ptr) if upward else None

    def is_clear(self) -> bool:
        """Whether nothing on it waits for other streams."""
        if self._gates:
            with self._books:
                while self._gates and self._gates[-1].done():
                    self._gates.pop()
        return not self._gates and not self._lock.locked()

    def backlog(self) -> int:
        """About how many chunks are queued. While a thread is queueing more, call it full."""
        with self._books:
            while self._queued and self._queued[0][0].done():
                self._backlog -= self._queued.popleft()[1]
            return self._backlog + _MOST_CHUNKS_QUEUED * self._lock.locked()

    def submit(
        self, after: list[Event], batch: Sequence[Copy], key: Hashable, hurry: bool
    ) -> Event:
        """Queues copies behind `after`. With `hurry`, the feeder may queue a large last one."""
        stream = self._stream.ptr
        self.backlog()
        with self._lock, on_device(self._physical):
            self.key = key
            self._await_feeder()
            try:
                for event in after:
                    event.hold(stream)
                timing.stamp(stream)
                gated = self._upward and bool(after)
                feeds = hurry and self._can_feed(batch[-1])
                for copy in batch[:-1] if feeds else batch:
                    gated &= not self._copy(copy, gated)
                timing.stamp(stream)
                done = self._feed(batch[-1], gated) if feeds else Event(stream, self._ring)
            except BaseException:
                self._await_feeder()
                Event(stream, self._ring).wait()  # Nobody else will know of what has been queued.
                raise
        with self._books:
            self._gates = [*pending(tuple(self._gates[-8:])), *after]
            self._queued.append((done, chunks := chunks_in(batch)))
            self._backlog += chunks
        return done

    def close(self) -> None:
        """Ends its feeder. The engine frees the rest."""
        if self._feeder is not None:
            self._feeder.close()

    def _can_feed(self, copy: Copy) -> bool:
        is_large = copy.device.nbytes >= _SMALLEST_FED and copy.device.dense
        return is_large and copy.memory == "pageable" and bool(self._feeder) and not timing.is_on()

    def _feed(self, copy: Copy, gated: bool) -> Event:
        assert self._feeder is not None
        whole = copies.walk(copy.host, copy.device)
        self._fed = event = FedEvent(self._feeder)
        self._feeder.start(
            whole.view, whole.device.nbytes, whole.device.address, gated, event.handle
        )
        return event

    def _await_feeder(self) -> None:
        if self._fed is not None and self._feeder is not None:
            driver.check(self._feeder.wait(self._feeder.started(), block=True))
            self._fed = None

    def _copy(self, copy: Copy, gated: bool) -> bool:
        """Gives whether the engine has taken part, and so has seen the gate."""
        if not copy.device.size:
            return False
        if copy.host.address == copy.device.address:
            migrate(copy, self._upward, self._physical, self._stream.ptr)
            return False
        whole = copies.walk(copy.host, copy.device)
        if copy.memory == "pinned" and whole.direct:
            self._dma(whole.device.address, whole.host.address, whole.device.nbytes)
            return False
        if whole.device.dense:
            self._stage(whole, whole.device.address, gated)
            return True
        for part in copies.pieces(whole, _SCATTER_BYTES):
            self._scatter_or_gather(part, gated)
            gated = False
        return True

    def _dma(self, device: int, host: int, nbytes: int) -> None:
        to, source = (device, host) if self._upward else (host, device)
        runtime.memcpyAsync(to, source, nbytes, _ANY_DIRECTION, self._stream.ptr)

    def _stage(self, part: copies.Walk, device: int, gated: bool) -> None:
        """Between the host and packed bytes at `device`."""
        if self._ring is not None:
            driver.check(self._ring.copy(part.view, part.device.nbytes, device, gated))
            return
        for piece in copies.pieces(part, _SLOT_BYTES):
            slot = contiguous(self._staging.address, piece.device.shape, piece.device.dtype)
            if self._upward:
                Event(self._stream.ptr).wait()
                slot.borrowed[...] = piece.host.borrowed
            self._dma(device, slot.address, slot.nbytes)
            if not self._upward:
                Event(self._stream.ptr).wait()
                piece.host.borrowed[...] = slot.borrowed
            device += slot.nbytes

    def _scatter_or_gather(self, part: copies.Walk, gated: bool) -> None:
        """A view with gaps on the device goes through packed memory there, and a kernel."""
        self._scatter = self._scatter or allocations.device_memory(_SCATTER_BYTES, self._physical)
        if self._scatter is None:
            raise OutOfDeviceMemoryError("no device memory is left to stage a strided copy")
        packed = contiguous(self._scatter.address, part.device.shape, part.device.dtype)
        strided, dense = (
            allocations.array_over(copies.as_words(layout, part.device), None, self._physical)
            for layout in (part.device, packed)
        )
        if self._upward:
            self._stage(part, packed.address, gated)
        current = cupy.cuda.get_current_stream()
        try:
            self._stream.use()
            cupy.positive(*((dense, strided) if self._upward else (strided, dense)))
        finally:
            current.use()
        if not self._upward:
            self._stage(part, packed.address, gated)


class Lanes:
    """The lanes of one direction."""

    def __init__(self, physical: int, upward: bool, count: int, engine: Engine | None) -> None:
        self._lanes = [Lane(physical, upward, engine) for _ in range(count)]

    def submit(
        self, after: Fences, batch: Sequence[Copy], key: Hashable, hurry: bool = False
    ) -> Fences:
        """Copies that must wait stay with their queue's lane, and others take a clear one."""
        if not batch:
            return after
        waiting = pending(after)
        lanes = self._lanes
        lane = next((lane for lane in lanes if lane.key == key), None) if waiting else None
        lane = lane or next((lane for lane in lanes if lane.is_clear()), None)
        return ((lane or min(lanes, key=Lane.backlog)).submit(waiting, batch, key, hurry),)

    def close(self) -> None:
        """Ends the lanes' threads."""
        for lane in self._lanes:
            lane.close()

    def has_room(self, batch: Sequence[Copy]) -> bool:
        """Whether these could be queued quickly."""
        if any(not copy.device.dense for copy in batch):
            return False  # The kernel that packs such a view may have to be compiled.
        chunks = chunks_in(batch)
        backlog = max(lane.backlog() for lane in self._lanes)
        return chunks <= _MOST_CHUNKS_AT_ONCE and backlog + chunks <= _MOST_CHUNKS_QUEUED


def migrate(copy: Copy, upward: bool, physical: int, stream: int) -> None:
    """Prefetches managed memory, or hands it between the host and the device."""
    span = copy.device
    if copy.memory == "attached":
        flags = driver.ATTACH_GLOBAL if upward else driver.ATTACH_HOST
        driver.check(driver.attach(stream, span.lo, 0, flags))
    else:  # A prefetch is only a hint, and a device without concurrent access refuses it.
        driver.prefetch(span.lo, span.hi - span.lo, physical if upward else driver.HOST, stream)
