"""Brings home a returned operand that a region holds, since the caller is about to read it.

`u = step(u)` is the exception. It only hands the array back to its name, and its whole purpose is
to leave the data on the device.
"""

import dis
import itertools
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

from offload.errors import NotPresentError
from offload.runtime.directives.host import present_copy
from offload.runtime.scheduling.operation import Operation
from offload.runtime.scheduling.scheduler import Scheduler

Path = tuple[str, ...]  # A path is a variable's name, and then the attributes after it.


def refresh(scheduler: Scheduler, operation: Operation, caller: FrameType | None = None) -> None:
    """Downloads the returned operands that a region holds, after the call has succeeded.

    `caller` is the frame that is about to get the call's result.
    """
    arrays = operation.take_returned()
    paths = () if caller is None else _targets(caller.f_code, caller.f_lasti)
    if paths is None:
        return
    named = {id(_value_at(path, caller)) for path in paths if caller is not None}
    for array in arrays:
        if id(array) not in named:
            # If the array is absent, the region has ended and has copied it out.
            with suppress(NotPresentError):
                scheduler.issue(present_copy(operation.device, array, "out", operation.site))


def _value_at(path: Path, frame: FrameType) -> Any:
    name, *attributes = path
    value = frame.f_locals.get(name, frame.f_globals.get(name))
    for attribute in attributes:
        value = getattr(value, "__dict__", {}).get(attribute)
    return value


@lru_cache(maxsize=1024)
def _targets(code: CodeType, offset: int) -> tuple[Path, ...] | None:
    """What the call at `offset` is assigned to, or None if its result is dropped."""
    later = (each for each in dis.get_instructions(code) if each.offset > offset)
    # In Python 3.11 the offset may be that of a PRECALL, which the CALL itself follows.
    following = itertools.dropwhile(lambda each: each.opname == "CALL", later)
    paths: list[Path] = []
    loaded: Path = ()
    count = 1
    for instruction in following:
        operation, names = instruction.opname, instruction.argval
        if operation == "POP_TOP" and count == 1 and not paths:
            return None
        if operation == "UNPACK_SEQUENCE" and count == 1 and not paths:
            count = names
            continue
        # From Python 3.13 one instruction may load or store twice.
        actions = [word for word in operation.split("_") if word in ("LOAD", "STORE")]
        for action, name in zip(actions, names if type(names) is tuple else [names], strict=False):
            if type(name) is not str or "CONST" in operation:
                return tuple(paths)
            loaded = (*loaded, name) if operation.endswith("ATTR") else (name,)
            if action == "STORE":
                paths.append(loaded)
            if len(paths) == count:
                return tuple(paths)
        if not actions:
            break
    return tuple(paths)
