"""Splits source text into runs of code and control lines, with comments removed."""

import re
from dataclasses import dataclass, field


@dataclass(slots=True)
class CodeLines:
    """Consecutive lines of code, and the number of each."""

    rows: list[str] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class ControlLine:
    """A `#word text` line. The word is "dir" for Fortran's `!DIR$`, and "omp" for `!$omp`."""

    word: str
    text: str
    line: int
    last: int


Item = CodeLines | ControlLine

STRING = r""""(?:\\.|[^"\\\n])*+"?|'(?:\\.|[^'\\\n]){1,8}'"""

# This character marks a line break that a splice or a comment removed, so that lines can still be
# counted.
_GONE = "\0"
_SPLICE = r"\\[ \t]*\n"
_NOISE = re.compile(
    rf"""R"(?P<fence>\w{{0,16}})\((?s:.*?)(?:\)(?P=fence)"|\Z)
    | "(?:{_SPLICE}|\\.|[^"\\\n])*+"? | '(?:\\.|[^'\\\n]){{1,8}}'
    | //(?:{_SPLICE}|[^\n])*+ | /\*(?s:.*?)(?:\*/|\Z)
    | \\[ \t]*+(?://[^\n]*+|/\*[^\n]*?\*/[ \t]*)?\n""",
    re.VERBOSE,
)
_CONTROL = re.compile(r"\s*#\s*(\w*)(.*)", re.DOTALL)


def _quiet(match: re.Match[str]) -> str:
    text = match[0]
    gone = _GONE * text.count("\n")
    if text[0] == "/":
        return " " + gone
    if text[0] == "\\":
        return gone
    return re.sub(_SPLICE, "", text).replace("\n", "\\n") + gone if gone else text


def _add_code(items: list[Item], row: str, number: int) -> None:
    if not items or not isinstance(run := items[-1], CodeLines):
        items.append(run := CodeLines())
    run.rows.append(row)
    run.numbers.append(number)


def split_c(text: str) -> list[Item]:
    items: list[Item] = []
    last = 0
    for row in _NOISE.sub(_quiet, text.replace("\xa0", " ")).split("\n"):
        line = last = last + 1
        if _GONE in row:
            last += row.count(_GONE)
            line = last - row.lstrip(" \t" + _GONE).count(_GONE)
            row = row.replace(_GONE, "")
        if "#" in row and (control := _CONTROL.match(row)):
            items.append(ControlLine(control[1], control[2].strip(), line, last))
        elif row and not row.isspace():
            _add_code(items, row, line)
    return items


_SENTINEL = re.compile(r"(?:\s*!|[c*])(?:(?:dir|dec)(?:\$|(?=&))|(?P<omp>\$omp))", re.IGNORECASE)
_BEFORE_COMMENT = re.compile(r"""(?:[^!'"]++|'[^']*+'?|"[^"]*+"?)*+""")
_INCLUDE = re.compile(r"""\s*include\s*['"](.+)['"]""", re.IGNORECASE)
_SEQUENCE_NUMBER = re.compile(r"[A-Za-z ]{0,6}\d+\s*")
_FIXED_START = re.compile(r"[ \d]{0,5}(?:\t|$)|[ \d]{5}|[cCdD*]|\s*[!#]")


def _uncommented(row: str) -> str:
    match = _BEFORE_COMMENT.match(row)
    return match[0].rstrip() if match else row


def _free_form(row: str) -> str:
    """Converts a fixed-form line of code to free form. A continuation line starts with `&`."""
    if row[:1] in ("c", "C", "d", "D", "*") or row[:5].lstrip().startswith("!"):
        return ""
    if re.match(r" {5}[^\s0]", row):
        return "&" + row[6:]
    if re.match(r"\t[1-9]", row):
        return "&" + row[2:]
    return row[:5] + " " + row[6:] if row[5:6] == "0" and "\t" not in row[:5] else row


def split_fortran(text: str, fixed: bool) -> list[Item]:
    """Splits Fortran into items in free form, keeping each physical line apart.

    Continuation lines are joined later, after preprocessing.
    """
    rows = text.replace("\xa0", " ").split("\n")
    fixed = fixed and all(map(_FIXED_START.match, (r for r in rows if not r.endswith("\\"))))
    items: list[Item] = []
    numbered = enumerate(rows, 1)
    for number, row in numbered:
        if _CONTROL.match(row) and not (fixed and row.startswith("     #")):
            last = number
            while row.rstrip().endswith("\\") and (following := next(numbered, None)):
                last, row = following[0], row.rstrip()[:-1] + following[1]
            for item in split_c(row):
                if isinstance(item, ControlLine):
                    items.append(ControlLine(item.word, item.text, number, last))
            continue
        if fixed and len(row) <= 80 and _SEQUENCE_NUMBER.fullmatch(row, 72):
            row = row[:72]
        if sentinel := _SENTINEL.match(row):
            rest = _uncommented(row[sentinel.end() :])
            if fixed and sentinel.end() == 5 and re.match(r"[^\sa-zA-Z]|[a-zA-Z]\s", rest):
                rest = rest[1:] if rest[0] == "0" else "&" + rest[1:]
            word = "omp" if sentinel["omp"] else "dir"
            items.append(ControlLine(word, rest.strip(), number, number))
        elif code := _uncommented(_free_form(row) if fixed else row):
            if included := _INCLUDE.fullmatch(code):
                items.append(ControlLine("include", f'"{included[1]}"', number, number))
            else:
                _add_code(items, code, number)
    return items
