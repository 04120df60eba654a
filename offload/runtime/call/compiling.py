"""Whether a call is compiled. The compiler sits above the runtime, and is handed down to it."""

from collections.abc import Callable
from types import CodeType
from typing import Any

from offload.backends.protocol import Backend
from offload.backends.target import CodeTarget
from offload.settings import Settings

Rewrite = Callable[[CodeType], CodeType]  # It gives code that calls the compiler as it runs.

# The package puts one here. It takes a target, and whether checking mode is on.
rewriter_factories: list[Callable[[CodeTarget, bool], Rewrite]] = []


def rewrite_for(jit: Any, settings: Settings, backend: Backend | None) -> Rewrite | None:
    """`jit` is the keyword's value, or else a factory like those above, as `explain` passes."""
    assert backend is not None  # A body runs only on a device that has started.
    if jit is None:
        jit = settings.jit
    if not jit:
        return None
    factory = jit if callable(jit) else rewriter_factories[0]
    return factory(backend.code_target(), settings.check)
