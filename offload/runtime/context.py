"""What a running body can ask about its surroundings."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from offload.errors import ClauseError
from offload.layout import Array

Translate = Callable[[Any], Any]


@dataclass(frozen=True, slots=True)
class Surroundings:
    """Where a body runs."""

    number: int
    array_module: ModuleType
    translate: Translate
    to_host: Callable[[Any], Array]


HOST = Surroundings(-1, np, lambda value: value, np.array)


class Piece(NamedTuple):
    """The rows of the whole operands that a piece holds, halo included."""

    start: int
    stop: int


class _Running(threading.local):
    inside: Surroundings | None = None  # This is None outside a body.
    piece: Piece | None = None  # This is set only while a body runs on a piece of a pipeline.
    # This is the error with which one of this body's temporaries was refused.
    refusal: MemoryError | None = None


running = _Running()


def array_module() -> ModuleType:
    """The device's own array library: CuPy inside a body on a GPU, and NumPy elsewhere."""
    return (running.inside or HOST).array_module


def to_host(x: Any) -> Array:
    """A new NumPy array with the values of `x`, for code in a body that needs host memory.

    On a GPU it waits for the kernels that the body has queued. Changing the result leaves `x` as
    it is, on both backends.
    """
    return (running.inside or HOST).to_host(x)


def device_number() -> int:
    """The device that the calling body runs on, or -1 on the host."""
    return (running.inside or HOST).number


def refuse_in_body(what: str) -> None:
    """Raises a `ClauseError` if the calling thread is running a body."""
    if running.inside is not None:
        raise ClauseError(
            f"{what} cannot be used inside an offloaded body. Call it before or after."
        )
