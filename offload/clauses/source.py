"""Text being parsed, and errors that point into it."""

import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from offload.errors import ClauseError

MAX_CHARACTERS = 65_536
_CONTEXT = 70  # This many characters are shown on each side of the caret.


def point_at(reason: str, text: str, position: int) -> str:
    """A message that shows the line of `text` with a caret under `position`."""
    start = text.rfind("\n", 0, position) + 1
    before = text[start:position]
    after = text[position:].partition("\n")[0]
    if len(before) > _CONTEXT:
        before = "..." + before[-_CONTEXT:]
    if len(after) > _CONTEXT:
        after = after[:_CONTEXT] + "..."
    line = "".join(c if c.isprintable() else " " for c in before + after).rstrip()
    return f"{reason}\n  {line}\n  {' ' * len(before)}^"


def shorten(text: str) -> str:
    """`text`, cut to a length that suits a message."""
    return text if len(text) <= _CONTEXT else text[:_CONTEXT] + "..."


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests the name in `known` nearest to `word`, or "" if none is near."""
    spellings = {name.lower(): name for name in sorted(known)}
    near = difflib.get_close_matches(word.lower(), spellings, n=1)
    return f" Did you mean '{spellings[near[0]]}'?" if near else ""


class ClauseSyntaxError(ClauseError):
    """An error at a known place in clause text. `position` is an offset into `text`."""

    def __init__(self, reason: str, text: str, position: int) -> None:
        super().__init__(reason, text, position)
        self.reason = reason
        self.text = text
        self.position = position

    def __str__(self) -> str:
        return point_at(self.reason, self.text, self.position)


@dataclass(frozen=True, slots=True)
class ClauseSource:
    """Text that is being parsed, with a map back to the text that the user wrote.

    `text` is what remains of `original` after edits. `offsets` gives the position in `original` of
    each character of `text`, and of the end of `text`.
    """

    original: str
    text: str
    offsets: Sequence[int]

    @classmethod
    def of(cls, text: object) -> "ClauseSource":
        if not isinstance(text, str):
            raise ClauseError(f"Expected text, not {type(text).__name__}.")
        if len(text) > MAX_CHARACTERS:
            reason = f"The text is longer than {MAX_CHARACTERS:,} characters."
            raise ClauseSyntaxError(reason, text, MAX_CHARACTERS)
        return cls(text, text, range(len(text) + 1))

    def replace(self, edits: Iterable[tuple[int, int, str]]) -> "ClauseSource":
        """A copy of this source with each (start, end, replacement) edit made, in order."""
        pieces: list[str] = []
        offsets: list[int] = []
        done = 0
        for start, end, replacement in edits:
            pieces += self.text[done:start], replacement
            offsets += self.offsets[done:start]
            offsets += [self.offsets[start]] * len(replacement)
            done = end
        offsets += self.offsets[done:]
        return ClauseSource(self.original, "".join(pieces) + self.text[done:], offsets)

    def remove(self, pattern: re.Pattern[str], filler: str = "") -> "ClauseSource":
        """A copy of this source with each match of `pattern` replaced by `filler`.

        A match of the group named `keep` is left in place.
        """
        matches = pattern.finditer(self.text)
        return self.replace((*m.span(), filler) for m in matches if m.lastgroup != "keep")

    def error(self, reason: str, position: int) -> ClauseSyntaxError:
        return ClauseSyntaxError(reason, self.original, position)
