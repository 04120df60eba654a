"""Errors about what a body reaches: references that cannot be mapped, and writes to globals."""

import dis
import gc
import traceback
from collections.abc import Collection
from types import FrameType, FunctionType, ModuleType
from typing import Any

from offload.errors import ClauseError
from offload.runtime.call.reach import Reach
from offload.runtime.call.views import Views

_MOST_REFERENTS = 256


def check_iterators(reach: Reach, arrays: Collection[int]) -> None:
    """Refuses a live iterator over the caller's objects, which would not see the device's."""
    copied: Collection[int] | None = None
    for edge in reach.opaque:
        if not hasattr(type(edge.value), "__next__") or not reach.is_read(edge.key):
            continue
        copied = copied or {*arrays, *reach.above(arrays)}
        referents = [edge.value]
        for each in referents:  # it grows, so this is a search by breadth
            if id(each) in copied:
                raise ClauseError(
                    f"{edge.name} is a {type(edge.value).__name__} that refers to data which this "
                    "call moves, and it would go on using the host's copy. Make the iterator "
                    "inside the body, or take its values before the call and pass those."
                )
            if len(referents) < _MOST_REFERENTS:
                referents += filter(_is_data, gc.get_referents(each)[:_MOST_REFERENTS])


def explain_read_only(error: BaseException, views: Views) -> ValueError | None:
    """If `error` is from a write to a global array, one that says so."""
    if type(error) is not ValueError or "read-only" not in str(error):
        return None
    operands = views.operation.operands
    names = {
        source.operands[0]: str(operands[source.operands[0]][0].name)
        for _, source in views.given.values()
        if all(operands[index][0].read_only for index in source.operands)
    }
    for frame, line in reversed([*traceback.walk_tb(error.__traceback__)]):
        if name := _written(frame, line, names, views):
            return ValueError(
                f"{name} is a global or closure array, so it is read-only in a body ({error}). "
                f"Pass {name} as an argument, or write to a copy of it."
            )
    return None


def _written(frame: FrameType, line: int, names: dict[int, str], views: Views) -> str:
    """The read-only arrays that a line uses, by their own names or through local variables."""
    if str(frame.f_globals.get("__name__")).startswith("offload."):
        return ""
    used = []
    for instruction in dis.get_instructions(frame.f_code):
        if instruction.positions and instruction.positions.lineno == line:
            argument = instruction.argval
            is_pair = "FAST" in instruction.opname and isinstance(argument, tuple)
            used += [*argument] if is_pair else [argument]
    found = []
    for name in (name for name in used if isinstance(name, str)):
        value = frame.f_locals.get(name)
        if isinstance(value, views.backend.array_type):
            found.append(names.get(views.operand_holding(value), ""))  # type: ignore[arg-type]
        else:
            found += [full for full in names.values() if full.rpartition(".")[2] == name]
    return " or ".join(dict.fromkeys(filter(None, found)))


def _is_data(value: Any) -> bool:
    is_globals = type(value) is dict and "__builtins__" in value
    return not is_globals and not issubclass(type(value), type | ModuleType | FunctionType)
