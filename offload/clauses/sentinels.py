"""Strips a directive of its sentinel, continuations and comments."""

import re
from collections.abc import Iterator

from offload.clauses.source import ClauseSource
from offload.clauses.spec import Dialect

_FORTRAN_SENTINEL = re.compile(r"\s*[!c*](?:dir|dec)[$&]", re.IGNORECASE)
_FORTRAN_CODE = re.compile(r"""(?:[^!'"]|'[^']*'|"[^"]*"|['"])*+""")
_FORTRAN_COMMENT = re.compile(r"\s*(?:!|$)|[c*](?:\s|$)", re.IGNORECASE)
_FIXED_FORM_MARK = re.compile(r" {5}[^\sA-Za-z(),:]")
_AMPERSAND = re.compile(r"\s*&")

_C_SPLICE = re.compile(r"\\[ \t]*(?://[^\n\\]*|/\*[^\n\\]*?\*/[ \t]*)?\r?(?:\n|\Z)")
_C_COMMENT = re.compile(r'(?P<keep>"(?:[^"\\\n]|\\.)*+"?)|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_C_SENTINEL = re.compile(r"\A\s*+#?\s*+pragma\b")
_C_OPERATOR = re.compile(
    r'\s*(?:_Pragma\s*\(\s*L?"(?P<string>.*)"\s*|__pragma\s*\((?P<bare>.*))\)\s*+;?\s*', re.DOTALL
)
_C_ESCAPE = re.compile(r'\\(["\\])')


def detect_dialect(text: str) -> Dialect:
    return "fortran" if _FORTRAN_SENTINEL.match(text) else "c"


def strip_c(source: ClauseSource) -> ClauseSource:
    """Strips a C directive. As in a compiler, lines are joined before comments are removed."""
    source = source.remove(_C_SPLICE).remove(_C_COMMENT, " ")
    operator = _C_OPERATOR.fullmatch(source.text)
    if operator is None:
        return source.remove(_C_SENTINEL)
    start, end = operator.span("string" if operator["bare"] is None else "bare")
    escapes = [(*m.span(), m[1]) for m in _C_ESCAPE.finditer(source.text, start, end)]
    inside = source.replace([(0, start, ""), *escapes, (end, len(source.text), " ")])
    return inside.remove(_C_COMMENT, " ")


def strip_fortran(source: ClauseSource) -> ClauseSource:
    return source.replace(_fortran_gaps(source.text))


def _fortran_gaps(text: str) -> Iterator[tuple[int, int, str]]:
    """Yields each span between one line's code and the next's, with the text that replaces it."""
    gap = 0
    continued = False
    for match in re.finditer(r"[^\r\n]+", text):
        line = match[0]
        start = _code_start(line, first=gap == 0, continued=continued)
        if start is None:
            continue
        code = _FORTRAN_CODE.findall(line, start)[0].rstrip()
        splits_a_word = continued and line[:start].endswith("&")
        yield gap, match.start() + start, "" if splits_a_word else " "
        continued = code.endswith("&")
        gap = match.start() + start + len(code) - continued
    yield gap, len(text), " "


def _code_start(line: str, first: bool, continued: bool) -> int | None:
    """The column where a line's code begins, or `None` if the line is a comment.

    The code begins after any sentinel and continuation mark.
    """
    fixed_form = not first and not continued
    start = 0
    if sentinel := _FORTRAN_SENTINEL.match(line):
        start = sentinel.end()
        mark = line[start : start + 1]
        is_mark = mark.strip() and (fixed_form or not (mark.isalpha() or mark in "(),:_"))
        if is_mark and line[start - 1] == "$":
            return start + 1
    elif _FORTRAN_COMMENT.match(line) and not (continued and line[0] in "cC*"):
        return None
    elif fixed_form and _FIXED_FORM_MARK.match(line):
        return 6
    ampersand = _AMPERSAND.match(line, start)
    return ampersand.end() if ampersand else start
