"""Errors about what a body reaches: references that cannot be mapped, and writes to globals."""

import dis
import gc
import traceback
import warnings
from collections.abc import Collection
from types import BuiltinFunctionType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from offload.errors import ClauseError
from offload.runtime.call.reach import Reach
from offload.runtime.call.views import Views
from offload.runtime.sites import calling_frame

_MOST_REFERENTS = 256


def check_opaque(reach: Reach, arrays: Collection[int]) -> None:
    """Warns of objects that the walk does not enter and that refer to data which the call moves.

    An iterator over such data is refused, since reading the data is all that a body could do with
    the iterator.
    """
    copied: Collection[int] | None = None
    for edge in reach.opaque:
        kind = type(edge.value)
        if not reach.is_read(edge.key) or not _is_data(edge.value) or kind is BuiltinFunctionType:
            continue
        copied = copied or {*arrays, *reach.above(arrays)}
        if not _refers_to(edge.value, copied):
            continue
        problem = (
            f"{edge.name} is a {kind.__name__} that refers to data which this call moves, and it "
            "would go on using the host's copy."
        )
        if hasattr(kind, "__next__"):
            raise ClauseError(
                f"{problem} Make the iterator inside the body, or take its values before the call "
                "and pass those."
            )
        frame = calling_frame()
        message = f"{problem} In the body, reach that data by another way."
        place = frame.f_code.co_filename, frame.f_lineno
        registry = frame.f_globals.setdefault("__warningregistry__", {})
        warnings.warn_explicit(message, RuntimeWarning, *place, registry=registry)


def _refers_to(holder: Any, targets: Collection[int]) -> bool:
    referents = [holder]
    for each in referents:  # The list grows during the loop, so the search is breadth-first.
        if id(each) in targets:
            return True
        if len(referents) < _MOST_REFERENTS and (each is holder or type(each) is not MethodType):
            referents += filter(_is_data, gc.get_referents(each)[:_MOST_REFERENTS])
    return False


def explain_read_only(error: BaseException, views: Views) -> ValueError | None:
    """A clearer error if `error` came from a write to a global array, and otherwise None."""
    if type(error) is not ValueError or "read-only" not in str(error):
        return None
    operands = views.operation.request.operands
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
    """The names of the read-only arrays that a line uses, directly or through local variables."""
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
