"""Pieces of a unit's text, as lines that remember where they came from."""

import re
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from offload.compiler.frontends.c.reading.lines import STRING
from offload.compiler.frontends.c.reading.parsing import HINT, changes_meaning, edited
from offload.porting.reading.c_unit import Unit

Origin = tuple[Path, int]
Edit = tuple[int, int, str]

_DROPPED = re.compile(rf"{STRING}|((?:{HINT}|\bmutable\b|\bextern\s*\"C\")[ \t]*)")
_OFFLOAD_ROW = re.compile(r"#pragma offload", re.IGNORECASE)
# A constant that these clauses name is not a variable of the body. They matter only to a task.
_SHARING = re.compile(r",?\s*\b(?:shared\s*\([^()]*\)|default\s*\(\s*(?:none|shared)\s*\))")


class SourceRow(NamedTuple):
    text: str
    origin: Origin


def rows_of(text: str, origin: Origin) -> list[SourceRow]:
    return [SourceRow(row, origin) for row in text.split("\n")]


def indented(rows: Iterable[SourceRow]) -> list[SourceRow]:
    return [row._replace(text=f"    {row.text}") for row in rows]


def excerpt(unit: Unit, start: int, end: int, edits: Iterable[Edit] = ()) -> list[SourceRow]:
    """Some text without its hints and directives, and with each pragma indented like its code."""
    own = [(first - start, last - start, text) for first, last, text in edits]
    text = _DROPPED.sub(_without_hint, edited(unit.text[start:end], own))
    first_line = unit.root.source.line_at(start)
    rows, indent = [], ""
    for number, row in reversed([*enumerate(text.split("\n"), first_line - 1)]):
        if not (code := row.strip()) or _OFFLOAD_ROW.match(code):
            continue
        if code.startswith("#"):
            code = " ".join((code if " task" in code else _SHARING.sub("", code)).split())
        else:
            indent = row[: row.index(code)].expandtabs(4)
        rows.append(SourceRow(indent + code, unit.origin(unit.row_offsets[number])))
    texts = textwrap.dedent("\n".join(row.text for row in reversed(rows))).split("\n")
    return [row._replace(text=text) for row, text in zip(reversed(rows), texts, strict=False)]


def _without_hint(found: re.Match[str]) -> str:
    is_kept = not found[1] or changes_meaning(found[0])
    return found[0] if is_kept else "\n" * found[0].count("\n")
