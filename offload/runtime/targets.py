"""What `target=` means, and the default that a `resident` region sets."""

import contextlib
import operator
import re
from contextvars import ContextVar
from typing import Any

from offload.errors import ClauseError

region_target: ContextVar[int | None] = ContextVar("region_target", default=None)


def parse_target(target: Any) -> int | None:
    """A device number, or None for the default device."""
    if target is None or (type(target) is int and target >= 0):
        return target
    number = None
    if isinstance(target, str):
        if match := re.fullmatch(r"\s*(?:mic|cuda)\s*(?::\s*(-?\d+)\s*)?", target, re.IGNORECASE):
            number = int(match[1] or -1)
    elif not isinstance(target, bool):
        with contextlib.suppress(TypeError):
            number = operator.index(target)
    if number is None or number < -1:
        hint = ' target="all" needs split=.' if isinstance(target, str) and target == "all" else ""
        raise ClauseError(
            f'unknown target {target!r}: give a device number, "mic:N", "cuda:N" or "mic".{hint}'
        )
    return None if number == -1 else number
