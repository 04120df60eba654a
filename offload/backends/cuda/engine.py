"""The native copy engine, through ctypes. native/engine.h describes it."""

import ctypes
import importlib.util
from collections.abc import Sequence
from functools import cache
from typing import Any

from offload.settings import Settings, usable_cpus

COUNTER_BYTES = 512
FEEDER_BUSY = -1
_MOST_THREADS = 12  # This many fill PCIe 5, and more only get in each other's way.
_P, _N, _I, _U = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_uint32
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "engine_new": (_P, _P, _I),
    "engine_stop": (None, _P),
    "engine_free": (None, _P),
    "lane_new": (_P, _P, _I, _P, _P, _P, _I, _N),
    "lane_copy": (_I, _P, ctypes.c_char_p, _N, ctypes.c_uint64, _I),
    "lane_queued": (_U, _P),
    "lane_join": (_I, _P, _U, _P),
    "feeder_new": (_P, _P, _P, _P),
    "feeder_free": (None, _P),
    "feeder_start": (None, _P, ctypes.c_char_p, _N, ctypes.c_uint64, _I, _P),
    "feeder_wait": (_I, _P, ctypes.c_uint64, _I),
    "feeder_started": (ctypes.c_uint64, _P),
    "lane_help": (_I, _P, _U, ctypes.c_double),
}


@cache
def native_library() -> Any:
    """The library, or None if it was not built."""
    spec = importlib.util.find_spec("offload.backends.cuda._engine")
    if spec is None or spec.origin is None:
        return None
    library = ctypes.CDLL(spec.origin)
    for name, (result, *arguments) in _FUNCTIONS.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


def thread_count(settings: Settings) -> int:
    """Leaves a CPU for the program itself."""
    cpus = usable_cpus(settings.local_size)
    return settings.copy_threads or max(1, min(_MOST_THREADS, cpus - 1))


def describe(settings: Settings) -> str:
    """For `offload info`."""
    if native_library() is None:
        return (
            "not built, so ordinary arrays take a slower path to a GPU. "
            "Install a C compiler and Python's headers, then reinstall offload"
        )
    return f"native, {thread_count(settings)} threads"


class Engine:
    """The threads, shared by every device. `driver` has the addresses of six driver calls.

    The first three make up engine.h's `Driver`, and the others feeder.h's `FeederCalls`.
    """

    def __init__(self, driver: Sequence[int], threads: int) -> None:
        self.library = native_library()
        self.handle = self.library.engine_new((_P * 3)(*driver[:3]), threads)
        self.feeder_calls = (_P * 3)(*driver[3:])
        if not self.handle:
            raise OSError("cannot start the copy engine's threads")

    def stop(self) -> None:
        """After this no thread touches host memory."""
        if self.handle:
            self.library.engine_stop(self.handle)

    def close(self) -> None:
        """Frees it and its rings."""
        handle, self.handle = self.handle, None
        if handle:
            self.library.engine_free(handle)


class Ring:
    """The native half of a lane. Methods that queue work give a CUDA status."""

    def __init__(
        self, engine: Engine, upward: bool, stream: int, counters: int, slots: Sequence[int]
    ) -> None:
        self.upward = upward
        self._engine = engine
        self._library = library = engine.library
        size = slots[1] - slots[0]
        self._handle = library.lane_new(
            engine.handle, upward, stream, counters, slots[0], len(slots), size
        )
        if not self._handle:
            raise MemoryError("cannot allocate a lane of the copy engine")

    def new_feeder(self, stream: int) -> "Feeder | None":
        """A feeder in the current context, or None if its thread could not be started."""
        handle = self._library.feeder_new(self._engine.feeder_calls, self._handle, stream)
        return Feeder(self._library, handle) if handle else None

    def copy(self, view: bytes, nbytes: int, device: int, gated: bool) -> int:
        """Queues a copy."""
        return int(self._library.lane_copy(self._handle, view, nbytes, device, gated))

    def queued(self) -> int:
        """The last chunk queued."""
        return int(self._library.lane_queued(self._handle))

    def join(self, chunk: int, stream: int) -> int:
        """Makes a stream wait for a chunk's host side."""
        return int(self._library.lane_join(self._handle, chunk, stream))

    def help(self, chunk: int, seconds: float) -> bool:
        """Whether a chunk's host side is done, after working on it for up to `seconds`."""
        return not self._engine.handle or bool(
            self._library.lane_help(self._handle, chunk, seconds)
        )


class Feeder:
    """A thread that queues a lane's large uploads. native/feeder.h describes it."""

    def __init__(self, library: Any, handle: int) -> None:
        self._library = library
        self._handle = handle

    def start(self, view: bytes, nbytes: int, device: int, gated: bool, event: int) -> None:
        """Has the thread queue a copy, and then record `event`."""
        self._library.feeder_start(self._handle, view, nbytes, device, gated, event)

    def started(self) -> int:
        """The number of the last copy that was started."""
        return int(self._library.feeder_started(self._handle))

    def wait(self, number: int, block: bool) -> int:
        """A CUDA status once that copy has been queued. Without `block` it may be FEEDER_BUSY."""
        return int(self._library.feeder_wait(self._handle, number, block)) if self._handle else 0

    def close(self) -> None:
        """Ends the thread."""
        handle, self._handle = self._handle, 0
        if handle:
            self._library.feeder_free(handle)
