"""How the user's code has asked for errors to be handled: by `np.errstate`, or by a handler."""

import dis
import sys
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any
from weakref import WeakKeyDictionary

from offload.backends.body import Services

# NumPy 2 replaces this context variable's value whenever the error settings change, and reading it
# is ten times faster than `np.geterr`. With NumPy 1 it is None.
ERROR_STATE: Any = getattr(sys.modules.get("numpy._core.umath"), "_extobj_contextvar", None)
# For code that the compiler has rewritten, the code that it was made from.
originals: WeakKeyDictionary[CodeType, CodeType] = WeakKeyDictionary()


def package_of(frame: FrameType) -> str:
    """The top-level package whose code a frame runs."""
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def may_be_caught(frame: FrameType | None, services: Services | None) -> bool:
    """Whether some frame of the body is inside a `try` or a `with`.

    With no `services` there is no body, and every frame on the stack counts.
    """
    while frame is not None and not (services is not None and services.is_outside(frame)):
        if package_of(frame) != "offload" and is_handled(frame.f_code, frame.f_lasti):
            return True
        frame = frame.f_back
    return False


@lru_cache(maxsize=4096)
def is_handled(code: CodeType, offset: int) -> bool:
    """Whether an instruction is inside a `try` or a `with` that the user wrote."""
    original = originals.get(code)
    if original is None:
        entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
        return any(entry.start <= offset < entry.end for entry in entries)
    lines = [line for start, end, line in code.co_lines() if start <= offset < end]
    return any(is_handled(original, at) for at, _, line in original.co_lines() if line in lines)
