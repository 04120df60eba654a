"""What reports, traces and checks may see. With no observer installed, they cost nothing."""

from collections.abc import Callable
from typing import Any

from offload.backends.body import Fallback
from offload.backends.protocol import Queue
from offload.runtime.scheduling.operation import Body, Operation


class Observer:
    """Does nothing. No method is called with the lock held, and any may be called on any thread."""

    # Makes the `SecondCut` that tests each piece of a pipeline, if the observer wants that.
    second_cut: Callable[..., Any] | None = None

    def admitted(self, operation: Operation) -> None:
        """Called on the issuing thread, before submission. An exception fails the operation."""

    def watch(self, operation: Operation, queue: Queue) -> Queue:
        """Gives the queue for an operation, or for one piece of it, or a wrapper around that."""
        return queue

    def watch_body(self, operation: Operation, body: Body) -> Body:
        """Gives the body that is about to be queued, or a wrapper that queues more around it."""
        return body

    def holds(self, operation: Operation) -> bool:
        """Whether only a wait or a poll of the program's own may retire the operation."""
        return False

    def fell_back(self, operation: Operation, fallback: Fallback) -> None:
        """Called when the operation's body has made a call on the host."""

    def passed(self, operation: Operation, phase: int) -> None:
        """Called when the host has waited for an UPLOAD or a BODY, and may use that memory."""

    def finished(self, operation: Operation) -> None:
        """Called when all its work has ended, just before it retires. An exception fails it."""

    def draining(self) -> None:
        """Called at `shutdown()` or exit, before the wait for the work still in flight."""

    def closing(self) -> None:
        """Called at `shutdown()` or exit, when nothing is in flight and the tables are whole."""
