"""What the runtime asks of a backend. A backend knows no clauses, no table and no signals."""

from collections.abc import Callable, Hashable, Sequence
from types import ModuleType
from typing import Any, Literal, NamedTuple, Protocol

from offload.backends.target import CodeTarget
from offload.layout import Array, Layout

# "attached" is managed memory that belongs to the host except while a body uses it.
HostMemory = Literal["pageable", "pinned", "managed", "attached"]


class Reservation(NamedTuple):
    """Memory from the driver. It goes back when the last reference to `owner` does."""

    address: int
    owner: object


class Copy(NamedTuple):
    """Two layouts of one shape. Managed memory has one address for both, and is prefetched."""

    host: Layout
    device: Layout
    memory: HostMemory = "pageable"


class Fence(Protocol):
    """A point in a queue. Both methods raise `DeviceFaultError` if the device has faulted."""

    def done(self) -> bool:
        """Whether the work before it has finished. Never blocks."""

    def wait(self, deadline: float | None = None) -> bool:
        """Blocks until `done`, or gives False at `deadline` (by `time.monotonic`)."""


Fences = tuple[Fence, ...]
Supply = Callable[[], Sequence[Copy]]
Work = Callable[[], None]


class Scratch(Protocol):
    """The allocator behind a body's temporaries."""

    def used(self) -> int:
        """Bytes in live arrays."""

    def held(self) -> int:
        """Bytes in its reservations."""

    def trim(self) -> None:
        """Drops the reservations that no live array uses."""


class Queue(Protocol):
    """Runs the steps of operations. Each step starts after `after`, and gives fences for its end.

    A step's callable is called once: when the step is queued if bodies run on the caller, and
    otherwise when its turn comes. So it can still decide to do nothing. Steps of a synchronous
    queue follow each other without fences, and may give none.
    """

    handle: int  # This is the stream of a GPU's synchronous queue, and is 0 for any other queue.

    def upload(self, after: Fences, supply: Supply) -> Fences:
        """Copies to the device."""

    def run(self, after: Fences, body: Work, scratch: Scratch, launches: bool) -> Fences:
        """Calls `body` with this device, stream and allocator current.

        If it `launches` through PyTorch or Triton, the stream is made theirs too.
        """

    def download(self, after: Fences, supply: Supply) -> Fences:
        """Copies to the host."""

    def finish(self, after: Fences) -> Fences:
        """Ends an operation. A synchronous queue blocks until all its steps are done."""

    def mark(self) -> Fences:
        """Fences for whatever it has started, even after an exception."""


class NotWarm(Exception):
    """A capture has failed for a reason that an ordinary run of the body may remove."""


class Graph(Protocol):
    """Captured kernels."""

    def launch(self) -> None:
        """Queues them on the current stream."""


class Backend(Protocol):
    """One started device."""

    array_module: ModuleType
    array_type: type
    dlpack_device: tuple[int, int]
    # Whether the thread that submits a body runs it, as it can if a body only queues kernels.
    bodies_on_caller: bool
    is_host_memory: bool  # Whether cached memory is taken from the host's program.
    copies_block: bool  # Whether copies of pageable memory hold the thread that submits them.

    def reserve(self, nbytes: int) -> Reservation | None:
        """Device memory, aligned to 512 bytes, or None if there is not enough."""

    def scratch(self, source: Callable[[int], Reservation]) -> Scratch:
        """A new allocator for temporaries, fed by `source`."""

    def queue(self, label: Hashable) -> Queue:
        """A queue for one signalled operation. Bodies under one label run in order."""

    def synchronous_queue(self) -> Queue:
        """A queue for one operation that its caller waits for."""

    def has_room(self, uploads: Sequence[Copy], downloads: Sequence[Copy]) -> bool:
        """Whether these could be queued now without holding the thread."""

    def kernels(self) -> Fences:
        """Fences behind every body queued so far."""

    def view(self, layout: Layout, owner: object) -> Any:
        """An array over device memory, which keeps `owner` alive."""

    def locate(self, array: Any) -> tuple[Any, Layout]:
        """Inside a body: the array, or a copy of it that has no gaps, and its layout."""

    def adopt(self, value: Any) -> tuple[Any, Layout]:
        """Another library's device array as one of `array_type`, not copied, and its layout."""

    def caller_fences(self) -> Fences:
        """Fences behind what the calling thread has queued on its own current streams."""

    def translate(self, value: Any) -> Any:
        """What a NumPy or SciPy module or function means here."""

    def code_target(self) -> CodeTarget:
        """Where compiled code runs for this device. It outlasts the backend."""

    def to_host(self, value: Any) -> Array:
        """Inside a body: a new NumPy array with the values of a device array, or of the like."""

    def capture(self, body: Callable[[], None], scratch: Scratch) -> Graph:
        """Inside a body, if `bodies_on_caller`: records the kernels of `body`, running none."""

    def trim(self) -> None:
        """Releases what its libraries have cached, such as FFT plans."""

    def diagnose(self, error: BaseException) -> BaseException:
        """`error`, or a `DeviceFaultError` if the device turns out to have faulted."""

    def close(self) -> None:
        """Releases threads and staging memory. Nothing may be in flight."""


class DeviceInfo(NamedTuple):
    """One device, as `devices()` lists it."""

    number: int
    name: str
    backend: str
    physical_number: int
    memory: int
    concurrent_managed_access: bool


class Platform(Protocol):
    """The devices of one kind that this process may use."""

    name: str
    devices: Sequence[DeviceInfo]
    note: str  # It says why there are no devices, or why these were chosen.

    def open(self, number: int) -> Backend:
        """Starts a device."""

    def reserve_pinned(self, nbytes: int, number: int) -> Reservation | None:
        """Page-locked host memory, or None if the system refuses."""

    def reserve_managed(self, nbytes: int, number: int, attach: str) -> Reservation | None:
        """Managed memory, or None if the device has not that much free."""

    def describe(self) -> dict[str, str]:
        """Facts for `offload info`."""

    def close(self) -> None:
        """Releases what the devices share, after they are closed."""


def wait_for(fences: Fences) -> None:
    """Blocks the host until every fence is done."""
    for fence in fences:
        fence.wait()
