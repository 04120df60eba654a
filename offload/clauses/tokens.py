"""Cuts text into tokens, and walks over them."""

import re
from typing import Any, NamedTuple

from offload.clauses.operations import MAX_BITS, TOO_LARGE
from offload.clauses.source import ClauseSource, ClauseSyntaxError, shorten
from offload.clauses.spec import Dialect
from offload.clauses.tree import ExprNode

_STRING = r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
_NUMBER = r"0[xX]\w+|(?:[0-9][0-9_]*\.?|\.[0-9])(?:[eE][-+][0-9]|\w)*+"
_DOTTED = r"(?i:\.(?:and|or|not|eqv|neqv|xor|eq|ne|lt|le|gt|ge|true|false)\.)"
_FORTRAN_NUMBER = rf"(?:[0-9]+(?:(?!{_DOTTED})\.)?|\.[0-9])(?:[eEdD][-+][0-9]|\w)*+"


def _lexer(number: str, string: str, symbols: str) -> re.Pattern[str]:
    return re.compile(
        rf"(?P<number>{number})|(?P<name>[^\W\d][\w$]*)|(?P<string>{string})"
        r"""|(?P<unclosed>["'].*)"""
        rf"|(?P<symbol>{symbols}|[<>=!]=|\S)"
    )


_LEXERS = {
    "python": _lexer(_NUMBER, _STRING, r"\*\*|//|<<|>>|&&|\|\||\.\.\."),
    "c": _lexer(_NUMBER, _STRING, r"->|::(?=\s*[^\W\d])|<<|>>|&&|\|\||\+\+|--"),
    "fortran": _lexer(_FORTRAN_NUMBER, r""""[^"\n]*"|'[^'\n]*'""", rf"{_DOTTED}|\*\*|/="),
}
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "0": "\0", "\\": "\\", "'": "'", '"': '"'}
_HINTS = {
    "&&": " Write 'and'.",
    "||": " Write 'or'.",
    "!": " Write 'not'.",
    "?": " Write 'x if test else y'.",
}


class Token(NamedTuple):
    kind: str  # It is number, name, string, unclosed, symbol or end.
    word: str  # The token as it was written, but in lower case for Fortran.
    start: int
    end: int


class Cursor:
    """A position in the tokens of one text."""

    def __init__(self, source: ClauseSource, dialect: Dialect) -> None:
        self.source = source
        self.dialect = dialect
        fold = str.lower if dialect == "fortran" else str
        self._tokens = [
            Token(match.lastgroup or "", fold(match[0]), *match.span())
            for match in _LEXERS[dialect].finditer(source.text)
        ]
        end = self._tokens[-1].end if self._tokens else 0
        self._tokens.append(Token("end", "", end, end))
        self._index = 0
        self.token = self._tokens[0]

    def peek(self, ahead: int = 1) -> Token:
        return self._tokens[min(self._index + ahead, len(self._tokens) - 1)]

    def take(self, count: int = 1) -> Token:
        """Moves on by `count` tokens, and returns the first of them."""
        taken = self.token
        self._index = min(self._index + count, len(self._tokens) - 1)
        self.token = self._tokens[self._index]
        return taken

    def accept(self, word: str) -> bool:
        found = self.token.word == word
        if found:
            self.take()
        return found

    def expect(self, word: str) -> None:
        """Takes the token `word`, or raises. An empty `word` stands for the end of the text."""
        if not self.accept(word):
            raise self.unexpected(f"'{word}'" if word else "the end")

    def spelling(self, token: Token) -> str:
        return self.source.text[token.start : token.end]

    def error(self, reason: str, token: Token | None = None) -> ClauseSyntaxError:
        return self.source.error(reason, self.source.offsets[(token or self.token).start])

    def unexpected(self, wanted: str) -> ClauseSyntaxError:
        token = self.token
        found = repr(shorten(self.spelling(token))) if token.word else "the end"
        hint = _HINTS.get(token.word, "") if self.dialect == "python" else ""
        if token.kind == "unclosed":
            hint = " The string is not closed."
        return self.error(f"Expected {wanted}, found {found}.{hint}")

    def node(self, first: Token, kind: str, value: Any = None, *children: ExprNode) -> ExprNode:
        """A node for the text from `first` to the last token taken."""
        text = self.source.text[first.start : self._tokens[max(self._index - 1, 0)].end]
        height = 1 + max(child.height for child in children) if children else 1
        return ExprNode(kind, value, children, text, self.source.offsets[first.start], height)

    def number(self) -> int | float:
        token = self.take()
        try:
            value = _number(token.word.lower(), self.dialect)
        except ValueError:
            raise self.error(f"'{shorten(token.word)}' is not a number.", token) from None
        if isinstance(value, int) and value.bit_length() > MAX_BITS:
            raise self.error(TOO_LARGE, token)
        return value

    def string(self) -> str | int:
        """Takes a string token, and returns its value, or the code of a C character literal."""
        token = self.take()
        text = self.spelling(token)[1:-1]
        if self.dialect == "fortran":
            return text
        try:
            text = re.sub(r"\\(.)", lambda escape: _ESCAPES[escape[1]], text)
        except KeyError as error:
            raise self.error(f"Unknown escape '\\{error.args[0]}'.", token) from None
        is_character = self.dialect == "c" and token.word[0] == "'" and len(text) == 1
        return ord(text) if is_character else text


def _number(word: str, dialect: Dialect) -> int | float:
    if dialect == "fortran":
        word = word.partition("_")[0].replace("d", "e")
    elif dialect == "c":
        word = word.rstrip("ul" if word.startswith("0x") else "ulf")
    if word.startswith(("0x", "0o", "0b")):
        return int(word, 0)
    if "." in word or "e" in word:
        return float(word)
    base = 8 if dialect == "c" and word.startswith("0") else 10
    # A number with MAX_BITS digits is already too large, so the rest are dropped. Converting a very
    # long run of digits would be slow.
    return int(word.lstrip("0")[:MAX_BITS].strip("_") or "0", base)
