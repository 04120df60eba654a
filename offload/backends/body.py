"""What a backend's array library and the runtime know of each other while a body runs."""

import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, NamedTuple, Protocol

from offload.layout import Array


class Fallback(NamedTuple):
    """One call that a body made on the host, because the device could not."""

    name: str
    site: tuple[CodeType, int]
    bytes_to_host: int
    bytes_to_device: int
    seconds: float
    warns: bool = True  # It is false for a loop that has gone to the host to be quicker.


class Services(Protocol):
    """What the runtime does for one running body."""

    serial: int  # It differs from call to call, except among the replays of a prepared one.
    may_wait: bool  # Whether the body may hold its thread until the device has caught up.
    numpy_random: bool  # Whether every random number must be the one that NumPy would draw.

    def device_copy(self, array: Array, write: bool) -> Any:
        """The device's copy of a host array, or None. With `write`, the body may change it."""

    def is_present(self, array: Array) -> bool:
        """Whether the device has a copy of any part of a host array."""

    def is_outside(self, frame: FrameType) -> bool:
        """Whether a walk up the stack from the body has left the body at this frame."""

    def fell_back(self, fallback: Fallback) -> None:
        """Warns of a fallback, and shows it to the observers."""

    def check_later(self, check: Callable[[], None]) -> None:
        """Calls `check` once the body's kernels have ended. What it raises fails the call."""


class LibraryState(Protocol):
    """What the array library keeps for one body."""

    def finish(self) -> None:
        """After the body has returned. It raises the errors that the body has yet to see."""

    def close(self) -> None:
        """After the body has returned or raised."""


class _Active(threading.local):
    caller: Services | None = None  # It is None outside a body.
    state: LibraryState | None = None  # It is None until the library needs it.
    # While a loop has migrated to the host, its arrays are NumPy's, and `np` is plain NumPy.
    is_migrated = False
    # This ends a migration that an exception has kept its loop from ending.
    abandon_migration: Callable[[], None] | None = None
    # While a loop is being measured, this hears of the work that the body gives the device.
    meter: Any = None


active = _Active()
