"""What compiled code asks of a backend: its arrays' memory, its kernels and its stream."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from offload.layout import Layout, Shape


class LoadedKernels(NamedTuple):
    """Kernels on one GPU, with the addresses of the driver's functions that a launcher calls."""

    handles: Sequence[int]
    launch: int  # This is cuLaunchKernel.
    launch_together: int  # This is cuLaunchCooperativeKernel.
    fill: int  # This is cuMemsetD8Async.
    processors: int
    owner: object  # It keeps the kernels loaded.


class CodeTarget(Protocol):
    """Where compiled code runs. The methods that take no array apply to the calling body."""

    array_type: type  # A body's arrays have this type.
    element_type: type | None  # Numbers that stay on the device have this type.
    has_kernels: bool  # If not, arrays are in host memory, and this is no `KernelTarget`.

    def original(self, value: Any) -> Any:
        """The NumPy module, function or class that `value` stands for in a body, or `value`."""

    def address(self, array: Any) -> int:
        """Where an array's first element is."""

    def is_writeable(self, array: Any) -> bool:
        """What NumPy's flag would say."""

    def written(self, array: Any) -> None:
        """Notes that compiled code has written to an array."""

    def allocate(self, nbytes: int) -> tuple[int, Any]:
        """The address and the owner of new memory for a temporary."""

    def view(self, owner: Any, layout: Layout) -> Any:
        """A body's array over the memory of another array, or of an owner from `allocate`."""

    def temporary(self, owner: Any, offset: int, shape: Shape, strides: Shape, dtype: Any) -> Any:
        """A quicker `view`, for an owner from `allocate` or a new array in C order."""

    def stream(self) -> int:
        """The current stream."""

    def may_wait(self) -> bool:
        """Whether the body may hold its thread until the device has caught up."""

    def is_capturing(self) -> bool:
        """Whether the body's kernels are going into a graph, so that it cannot wait at all."""


class KernelTarget(CodeTarget, Protocol):
    """A device with memory of its own, which runs CUDA kernels."""

    host: CodeTarget  # This serves a loop that has migrated to the host.

    def is_current(self) -> bool:
        """Whether this is the calling thread's current GPU, as it is inside a body."""

    def compiler_identity(self) -> str:
        """Changes whenever `compile` could give another image for the same source."""

    def compile(self, source: str, standard: str = "c++17") -> bytes:
        """An image of CUDA source. Any thread may call this."""

    def load(self, image: bytes, names: Sequence[str]) -> LoadedKernels:
        """Loads an image, and finds its kernels."""

    def element(self, owner: Any, offset: int, dtype: Any) -> Any:
        """A number that stays on the device, in allocated memory that nothing will write again."""

    def download(self, host: int, device: int, nbytes: int) -> None:
        """Copies to the host, after the work on the current stream, and waits for that."""

    def upload(self, device: int, host: int, nbytes: int) -> None:
        """Copies to the device. The host's memory is free when this returns."""

    def copy(self, to: int, source: int, nbytes: int) -> None:
        """Queues a copy between two places on the device, which must not overlap."""

    def borrow(self, layout: Layout) -> Any:
        """An array of the device's own library, over memory that the caller keeps alive."""

    def wait(self) -> None:
        """Waits for the work on the current stream."""

    def fail_later_if(self, word: Any, value: int, kind: type[Exception], message: str) -> None:
        """Fails the call, with no wait now, if an element on the device has this value."""

    def failure(self, status: int) -> Exception:
        """The exception for a status that one of the driver's functions gave."""

    def may_migrate(self) -> bool:
        """Whether a loop of the body may now move its arrays to the host."""

    def can_move(self, array: Any) -> bool:
        """Whether a NumPy array could take the place of one of the body's."""

    def keep_in_step(self, array: Any, copy: Any) -> None:
        """Refreshes a host copy after writes to its array. A write to the copy fails the call."""

    def at_end(self, key: object, action: Callable[[bool], None] | None) -> None:
        """Calls `action` when the body ends, with True if it has returned. None cancels that."""

    def watching_allocations(self, listener: Callable[[int], None]) -> AbstractContextManager[Any]:
        """Meanwhile `listener` hears the size of each temporary that the body allocates."""
