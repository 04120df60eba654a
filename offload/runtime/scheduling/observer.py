"""What reports, traces and checks may see. With no observer installed, it costs nothing."""

from typing import TYPE_CHECKING

from offload.backends.body import Fallback
from offload.backends.protocol import Backend, Queue

if TYPE_CHECKING:
    from offload.runtime.mapping.device import Device
    from offload.runtime.scheduling.operation import Operation


class Observer:
    """Does nothing. No method is called with the lock held, and any may be called on any thread."""

    def started(self, device: "Device", backend: Backend) -> Backend:
        """A device is starting. Gives its backend, or a wrapper around it."""
        return backend

    def admitted(self, operation: "Operation") -> None:
        """On the issuing thread, before submission. An exception fails the operation."""

    def watch(self, operation: "Operation", queue: Queue) -> Queue:
        """Gives the queue for an operation, or for one piece of it, or a wrapper around that."""
        return queue

    def fell_back(self, operation: "Operation", fallback: Fallback) -> None:
        """Its body has made a call on the host."""

    def passed(self, operation: "Operation", phase: int) -> None:
        """The host has waited for its UPLOAD or BODY, and may now use that memory."""

    def finished(self, operation: "Operation") -> None:
        """All its work has ended, and it is about to be published. An exception fails it."""

    def draining(self) -> None:
        """At `shutdown()` or exit, before the wait for the work still in flight."""

    def closing(self) -> None:
        """At `shutdown()` or exit, once nothing is in flight and while the tables are whole."""
