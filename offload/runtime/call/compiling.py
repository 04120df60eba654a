"""Whether a call is compiled. The compiler sits above the runtime, and is handed down to it."""

from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, Protocol

from offload.backends.protocol import Backend
from offload.backends.target import CodeTarget
from offload.settings import Settings

# It takes a prepared call's arguments and a stream, and says whether it has done the body's work.
Shortcut = Callable[[Sequence[Any], int], bool]


class Rewrite(Protocol):
    """The compiler, for one target."""

    def __call__(self, code: CodeType, needs_device: bool) -> CodeType:
        """Code that calls the compiler as it runs.

        `needs_device` says whether any of the body's code needs its arrays to stay on the device.
        """

    def shortcut(
        self, function: Any, views: Sequence[Any], positions: Sequence[int]
    ) -> Shortcut | None:
        """For calls of a function that always have these views at these positions."""


# The package puts one here. It takes a target, whether checking mode is on, and whether even a
# region that gains little is to be compiled at once.
rewriter_factories: list[Callable[[CodeTarget, bool, bool], Rewrite]] = []


def rewrite_for(jit: Any, settings: Settings, backend: Backend | None) -> Rewrite | None:
    """`jit` is the keyword's value, or else a factory like those above, as `explain` passes."""
    assert backend is not None  # A body runs only on a device that has started.
    if jit is None:
        jit = settings.jit
    if jit is not None and not jit:
        return None
    target = backend.code_target()
    if jit is None and not target.has_kernels:
        return None
    factory = jit if callable(jit) else rewriter_factories[0]
    return factory(target, settings.check, jit is not None)
