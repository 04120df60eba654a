"""Frames that stand for a line of the user's, so that errors and warnings point there."""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

from offload.compiler.ir import SourceLine

_CALLER = compile("lambda routine, *given: routine(*given)", "", "eval").co_consts[0]
_RAISER = compile("def _(error): raise error", "", "exec").co_consts[0]


def _placed(code: Any, line: SourceLine, function: str) -> Callable[..., Any]:
    # Each entry of this table covers up to eight code units, with the first line and no columns.
    units = len(code.co_code) // 2
    table = b"".join(bytes([0xE8 | min(units - at, 8) - 1, 0]) for at in range(0, units, 8))
    names = {"co_name": function, "co_qualname": function, "co_filename": line[0]}
    return FunctionType(code.replace(co_firstlineno=line[1], co_linetable=table, **names), {})


def called_from(line: SourceLine, function: str, routine: Callable[..., Any]) -> Callable[..., Any]:
    """`routine`, as if a function of the user's called it at a line."""
    return functools.partial(_placed(_CALLER, line, function), routine)


def raise_at(line: SourceLine, function: str, error: BaseException) -> None:
    """Raises an error, with a line of the user's at the end of its traceback."""
    _placed(_RAISER, line, function)(error)
