"""What the runtime does for a backend's array library while a body runs."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from offload.backends.body import Fallback
from offload.errors import HostFallbackWarning
from offload.layout import Array, format_bytes
from offload.runtime.scheduling.borrowing import borrow
from offload.runtime.sites import file_and_line

if TYPE_CHECKING:
    from offload.runtime.scheduling.operation import Operation
    from offload.runtime.scheduling.scheduler import Scheduler


class BodyServices:
    """For one body. `warned` has the lines that the runtime has warned of already."""

    def __init__(
        self,
        scheduler: "Scheduler",
        numpy_random: bool,
        warned: set[tuple[str, int]],
        operation: "Operation",
    ) -> None:
        # A wait in one piece of a pipeline would stop the next piece from being queued.
        self.may_wait = (not operation.signalled or operation.detached) and not operation.workspace
        self.numpy_random = numpy_random
        self._scheduler = scheduler
        self._warned = warned
        self._operation = operation

    def device_copy(self, array: Array, write: bool) -> Any:
        """The device's copy of a host array, or None. With `write`, the body may change it."""
        return borrow(self._scheduler, self._operation, array, write)

    def fell_back(self, fallback: Fallback) -> None:
        """Warns of a fallback, once for each line, and shows it to the observers."""
        for observer in self._scheduler.observers:
            observer.fell_back(self._operation, fallback)
        line = file_and_line(fallback.site)
        if line not in self._warned:
            message = (
                f"{fallback.name} ran on the host ({format_bytes(fallback.bytes_to_host)} down, "
                f"{format_bytes(fallback.bytes_to_device)} up). The result is right, and the GPU "
                "waits meanwhile. offload.profile() shows what it costs."
            )
            warnings.warn_explicit(message, HostFallbackWarning, *line)
            self._warned.add(line)

    def check_later(self, check: Callable[[], None]) -> None:
        """Calls `check` once the body's kernels have ended. What it raises fails the call."""
        self._operation.late_checks = [*self._operation.late_checks, check]
