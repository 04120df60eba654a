"""The output of GCC's preprocessor, with the system's headers set aside while it is rewritten."""

import re
from bisect import bisect_right
from collections.abc import Callable
from typing import NamedTuple

OFFLOAD_PRAGMA = re.compile(r"^#pragma (offload(?:_transfer|_wait)?\b.*)", re.MULTILINE)
OPENMP_PRAGMA = re.compile(r"^#pragma omp .*", re.MULTILINE)
TARGET_MIC = re.compile(r"\b(?:__)?target(?:__)?\s*\(\s*(?i:mic)\s*(?::[^()]*)?\)")
CILK_SHARED = re.compile(r"\b_Cilk_shared\b")
SHARED_REGION = "#pragma cilk_offload"  # This stands before the directive for a `_Cilk_offload`.
SHARED_FRAME = "__offload_frame"  # This variable has the operands of such a call.

_MARKER = re.compile(r'^# (\d+) "((?:\\.|[^"\\\n])*)"([ \d]*)\n', re.MULTILINE)
_DEFINITION = re.compile(r"^#(?:define|undef) .*", re.MULTILINE)
_DEFINITION_OR_PRAGMA = re.compile(f"{_DEFINITION.pattern}|{OFFLOAD_PRAGMA.pattern}", re.MULTILINE)
_SET_ASIDE = re.compile(r'^# (\d+) "<set aside>"\n', re.MULTILINE)
_EXPANDED = "__offload_pragma"


class SourceLine(NamedTuple):
    """A line of one of the user's files."""

    file: str  # It has C's escapes, as in a line marker.
    line: int

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"

    @property
    def path(self) -> str:
        plain = re.sub(r"\\(.)", r"\1", self.file)
        return plain.encode("latin-1").decode(errors="replace")

    def marker(self, is_generated: bool = False) -> str:
        """Makes the next text count as this line. GCC does not warn of generated text."""
        return f'\n# {self.line} "{self.file}"{" 3" * is_generated}\n'


class LineMap:
    """Finds the user's lines behind a text that has line markers."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._markers = list(_MARKER.finditer(text))

    def at(self, offset: int) -> SourceLine:
        marker = self._markers[max(bisect_right(self._markers, offset, key=re.Match.end) - 1, 0)]
        return SourceLine(marker[2], int(marker[1]) + self._text.count("\n", marker.end(), offset))

    def of_line(self, number: int) -> SourceLine:
        """The user's line behind a line of the text, counting from 1."""
        return self.at(len(self._text) - len(self._text.split("\n", max(number - 1, 0))[-1]))


class Preprocessed:
    """`text` has the user's own code, in which each character stands for one byte."""

    def __init__(self, output: str, expand: Callable[[str], str]) -> None:
        """`output` is from `gcc -E -dD`, and `expand` runs the preprocessor on other text."""
        output = _DEFINITION.sub("", _with_expanded_pragmas(output, expand))
        markers = list(_MARKER.finditer(output))
        ends = [marker.start() for marker in markers[1:]] + [len(output)]
        pieces = [(m[2], output[m.start() : end]) for m, end in zip(markers, ends, strict=True)]
        system = {m[2] for m in markers if "3" in m[3].split() or m[2].startswith("<b")}
        system -= {file for file, piece in pieces if "#pragma offload" in piece}
        self.system_files = system
        self._set_aside: list[str] = []
        own: list[str] = []
        for file, piece in pieces:
            if file not in system:
                own.append(piece)
            elif own and _SET_ASIDE.fullmatch(own[-1]):
                self._set_aside[-1] += piece
            else:
                own.append(f'# {len(self._set_aside)} "<set aside>"\n')
                self._set_aside.append(piece)
        self.text = "".join(own)

    def whole(self, text: str) -> str:
        """A rewritten `text`, with the system's headers back in their places."""
        return _SET_ASIDE.sub(lambda found: self._set_aside[int(found[1])], text)


def one_line(text: str) -> str:
    """Code without its line breaks, line markers and pragmas."""
    return re.sub(r"^#.*|\n", " ", text, flags=re.MULTILINE)


def _with_expanded_pragmas(output: str, expand: Callable[[str], str]) -> str:
    """GCC expands no macro in a pragma that it does not know, so this replays the definitions."""
    if not OFFLOAD_PRAGMA.search(output):
        return output
    lines, places = [], LineMap(output)
    for found in _DEFINITION_OR_PRAGMA.finditer(output):
        if found[1]:
            lines.append(f"{places.at(found.start()).marker()}{_EXPANDED} {found[1]}")
        elif not found[0].startswith(("#define __STDC_", "#define __has_")):
            lines.append(found[0])
    expanded = iter(expand("\n".join(lines) + "\n").split(_EXPANDED)[1:])
    return OFFLOAD_PRAGMA.sub(lambda _: f"#pragma {' '.join(next(expanded).split())}", output)
