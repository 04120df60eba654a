"""What a running body can ask about its surroundings."""

import threading
from types import ModuleType
from typing import NamedTuple

import numpy as np


class Place(NamedTuple):
    """Where a body runs."""

    number: int
    array_module: ModuleType


HOST = Place(-1, np)


class _Running(threading.local):
    place: Place | None = None  # None outside a body
    rows: slice | None = None  # the piece, in a pipeline


running = _Running()


def array_module() -> ModuleType:
    """The array library in force: CuPy inside a body on a GPU, and NumPy elsewhere."""
    return (running.place or HOST).array_module


def device_number() -> int:
    """The device that the calling body runs on, or -1 on the host."""
    return (running.place or HOST).number
