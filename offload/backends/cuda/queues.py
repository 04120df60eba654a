"""The CUDA queues: a compute stream for the body, and lanes for the copies."""

import importlib
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, cast

import cupy
from cupy.cuda import get_current_stream, memory, runtime

from offload.backends.cuda import allocations
from offload.backends.cuda.bounce import DOWN_BYTES, UP_BYTES, Route
from offload.backends.cuda.fences import Event, drain, on_device, pending
from offload.backends.cuda.streams import DEFAULT_STREAM_USERS, Streams, follows_default_stream
from offload.backends.protocol import Copy, Fences, Queue, Scratch, Supply, Work, wait_for
from offload.layout import Array

_TO_DEVICE, _TO_HOST = runtime.memcpyHostToDevice, runtime.memcpyDeviceToHost
_MOST_ROUTES = 64
# These do what `using_allocator` does, without a generator's cost.
_get_allocator, _set_allocator = (
    memory._get_thread_local_allocator,
    memory._set_thread_local_allocator,
)

_compiled: Any
try:
    _compiled = importlib.import_module("offload.backends.cuda._stream")
    _compiled.configure(
        runtime.getDevice,
        get_current_stream,
        _get_allocator,
        _set_allocator,
        runtime.streamQuery,
        sys.modules,
        DEFAULT_STREAM_USERS,
    )
except ImportError:  # The package was installed without a compiler.
    _compiled = None


class OnStream:
    """Runs bodies on one stream."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def quickest(self) -> Callable[[Fences, Work, Scratch, bool], Fences]:
        """`run`, with `_stream.c` in front of it if that has been built."""
        if _compiled is None:
            return self.run
        return partial(_compiled.run, self.run, self.stream, self.stream.device_id)

    def run(self, after: Fences, body: Work, scratch: Scratch, launches: bool) -> Fences:
        """Waits for `after`, and calls `body` with the device, the stream and `scratch` current."""
        if after:
            wait_for(after)
        stream, wanted = self.stream, self.stream.device_id
        device, current = runtime.getDevice(), get_current_stream(wanted)
        allocator = _get_allocator()
        try:
            if device != wanted:
                runtime.setDevice(wanted)
            _set_allocator(scratch.malloc)  # type: ignore[attr-defined]
            with stream:
                if not launches or (torch := _torch()) is None:
                    body()
                else:
                    with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr, wanted)):
                        body()
        finally:
            _set_allocator(allocator)
            if get_current_stream(wanted) is not current:
                current.use()  # Leaving `with` forgets a stream that the caller had set with `use`.
            if device != wanted:
                runtime.setDevice(device)
        return ()


def _torch() -> Any:
    """If the body were the first to import it, its kernels would go to the default stream."""
    try:
        return importlib.import_module("torch")
    except ImportError:  # Triton can do without it
        return None


class StreamQueue:
    """For a signalled operation: every step ends in an event."""

    handle = 0

    def __init__(self, streams: Streams, label: Hashable) -> None:
        self._streams = streams
        self._label = label
        self._stream: Any = None
        self._copied: Fences = ()

    def upload(self, after: Fences, supply: Supply) -> Fences:
        self._copied = self._streams.uploads.submit(after, supply(), self._label, hurry=True)
        return self._copied

    def run(self, after: Fences, body: Work, scratch: Scratch, launches: bool) -> Fences:
        self._stream = stream = self._streams.for_label(self._label)
        with on_device(stream.device_id):
            for event in pending(after):
                event.hold(stream.ptr)
            OnStream(stream).run((), body, scratch, launches)
            return (Event(stream.ptr),)

    def download(self, after: Fences, supply: Supply) -> Fences:
        self._copied = self._streams.downloads.submit(after, supply(), self._label)
        return self._copied

    def finish(self, after: Fences) -> Fences:
        return after

    def mark(self) -> Fences:
        if self._stream is None:
            return self._copied
        with on_device(self._stream.device_id):
            return (*self._copied, Event(self._stream.ptr))


class SynchronousQueue:
    """For an operation that its caller waits for. It is reused, and has a stream to itself."""

    def __init__(self, streams: Streams, blocking: bool, idle: list["SynchronousQueue"]) -> None:
        self._streams = streams
        self._idle = idle
        with on_device(streams.physical):
            self.stream = cupy.cuda.Stream(non_blocking=not blocking)
        self.run: Any = OnStream(self.stream).quickest()
        self.handle = self.stream.ptr
        self._bounce = allocations.mapped_memory(UP_BYTES + DOWN_BYTES, streams.physical)
        self._routes: dict[int, Route] = {}  # The key is the id of the batch, which a route keeps.
        self._landing: Sequence[tuple[Array, Array]] = ()
        self._staged: Fences = ()

    def upload(self, after: Fences, supply: Supply) -> Fences:
        if after:
            wait_for(after)
        batch, stream = supply(), self.handle
        route = self._routes.get(id(batch)) or self._route(batch, upward=True)
        for host, slot in route.bounced:
            slot[...] = host
        for device, source, nbytes in route.transfers:
            runtime.memcpyAsync(device, source, nbytes, _TO_DEVICE, stream)
        if route.rest:
            self._staged = self._streams.uploads.submit((), route.rest, self)
            cast(Event, self._staged[0]).hold(stream)
        return ()

    def download(self, after: Fences, supply: Supply) -> Fences:
        if after:
            wait_for(after)
        batch, stream = supply(), self.handle
        route = self._routes.get(id(batch)) or self._route(batch, upward=False)
        for device, pinned, nbytes in route.transfers:
            runtime.memcpyAsync(pinned, device, nbytes, _TO_HOST, stream)
        self._landing = route.bounced
        if route.rest:
            self._staged += self._streams.downloads.submit(self.mark()[-1:], route.rest, self)
        return ()

    def _finish(self, after: Fences) -> Fences:
        if after or self._staged:
            wait_for(after + self._staged)
            self._staged = ()
        drain(self.handle)
        if self._landing:
            for host, slot in self._landing:
                host[...] = slot
            self._landing = ()
        self._idle.append(self)
        return ()

    finish: Any = _finish if _compiled is None else _compiled.finish

    def mark(self) -> Fences:
        with on_device(self._streams.physical):
            return (*self._staged, Event(self.stream.ptr))

    def _route(self, batch: Sequence[Copy], upward: bool) -> Route:
        """A plan's own copies are a tuple, and come again. A list has some body's results."""
        route = Route(batch, self._bounce.address + (0 if upward else UP_BYTES), upward)
        if type(batch) is tuple and batch:
            if len(self._routes) >= _MOST_ROUTES:
                self._routes.clear()
            self._routes[id(batch)] = route
        return route


class SynchronousQueues:
    """A device's synchronous queues. There are as many as have ever been in use at once."""

    def __init__(self, streams: Streams) -> None:
        self.made: list[SynchronousQueue] = []
        self._streams = streams
        # The first has the idle queues with non-blocking streams, and the second the others.
        self._idle: tuple[list[SynchronousQueue], ...] = ([], [])

    def quickest(self) -> Callable[[], Queue]:
        """`take`, with `_stream.c` in front of it if that has been built."""
        if _compiled is None:
            return self.take
        return partial(_compiled.idle_queue, self.take, *self._idle)

    def take(self) -> Queue:
        """An idle queue, or else a new one. Its `finish` makes it idle again."""
        blocking = follows_default_stream()
        try:
            return self._idle[blocking].pop()
        except IndexError:
            self.made.append(
                queue := SynchronousQueue(self._streams, blocking, self._idle[blocking])
            )
            return queue

    def close(self) -> None:
        """Releases their streams and pinned buffers."""
        for queues in (self.made, *self._idle):
            queues.clear()
