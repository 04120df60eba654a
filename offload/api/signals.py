"""The ways to wait for signalled work."""

from collections.abc import Hashable
from typing import Any

from offload.runtime import state
from offload.runtime.context import refuse_in_body
from offload.runtime.directives.signals import Signal, await_signals, waited_for

__all__ = ["Signal", "offload_wait", "signaled"]


def offload_wait(*tags: Any, target: int | str | None = None, stream: Hashable = None) -> None:
    """Blocks until signalled work has finished. If it failed, raises its exception, once.

    Args:
        *tags: Tags, `Signal`s or lists of them. With none: everything outstanding.
        target: Only this device. Otherwise a tag is covered on every device.
        stream: Only this stream's work, or with tags, that as well.
    """
    refuse_in_body("offload_wait")
    await_signals(state.current(), tags, target, stream)


def signaled(tag: Any, target: int | str | None = None) -> bool:
    """Whether everything that `tag` covers has finished. Never blocks."""
    refuse_in_body("signaled")
    runtime = state.current()
    operations = waited_for(runtime, tag, runtime.number_of(target))
    return all([runtime.scheduler.poll(operation) for operation in operations])  # noqa: C419
