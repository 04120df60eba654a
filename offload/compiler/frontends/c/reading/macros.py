"""A macro table, with pcpp to expand.

pcpp handles some ten thousand lines a second, which is too slow for whole files. So code is scanned
for the names of macros, each use goes to pcpp alone with the definitions that it needs, and the
result is remembered until the table changes.
"""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import pcpp

from offload.clauses import c_types
from offload.compiler.frontends.c.reading import library
from offload.compiler.frontends.c.reading.files import Refused
from offload.compiler.frontends.c.reading.lines import STRING
from offload.compiler.frontends.c.reading.parsing import parse_expression
from offload.compiler.frontends.c.reading.types import integer_of

MAX_USE_TOKENS = 30_000
MAX_FILE_TOKENS = 2_000_000
MAX_FILE_GROWTH = 32 << 20
MAX_NESTING = 100

NAME = re.compile(r"\b[A-Za-z_]\w*")
_NAME_OR_STRING = re.compile(rf"{STRING}|\b[A-Za-z_]\w*")
_BRACKET = re.compile(rf"{STRING}|[()]")
_FLAT_BRACKETS = re.compile(r"""\s*\([^()"']*+\)""")
_OPENING = re.compile(r"\s*\(")
_DEFINED = re.compile(r"\bdefined\s*(?:\(\s*(\w+)\s*\)|(\w+))")
# The system's headers are never read, but a condition may still test their constants.
_LIMITS = {
    name: f"({c_types.converted(found[0], code)})"
    for name, (code, text) in library.CONSTANTS.items()
    if code[0] in "iu" and (found := c_types.literal(text))
}
_CHARACTER = re.compile(STRING)
_PLAIN_INTEGER = re.compile(r"(?<![\w'\\.])(?:0[xX][\da-fA-F]+|\d+)[uU]?(?![\w'.])")


class _Expander(pcpp.Preprocessor):  # type: ignore[misc]
    """pcpp, made to stop at the limits and to keep quiet about a macro that is used wrongly."""

    def __init__(self) -> None:
        super().__init__()
        self.expand_linemacro = self.expand_countermacro = False
        self.work = self.depth = 0
        self.parsed: dict[str, Any] = {}

    def on_error(self, file: str, line: int, msg: str) -> None:
        """Leaves a wrong use of a macro unexpanded. The parser reports the use if it matters."""

    def expand_macros(self, tokens: list[Any], expanding_from: Any = ()) -> Any:
        self.work += len(tokens)
        if self.work > MAX_USE_TOKENS:
            raise Refused(f"a macro's expansion is past the limit of {MAX_USE_TOKENS:,} tokens")
        if self.depth > MAX_NESTING:
            raise Refused(f"macro expansion is past the limit of {MAX_NESTING} levels")
        self.depth += 1
        try:
            return super().expand_macros(tokens, list(expanding_from))
        finally:
            self.depth -= 1

    def run(self, text: str, definitions: Mapping[str, str]) -> str:
        macros = {}
        for name, tail in definitions.items():
            if name + tail not in self.parsed:
                self.macros: dict[str, Any] = {}
                self.define(name + tail)
                self.parsed[name + tail] = self.macros.get(name)
            if macro := self.parsed[name + tail]:
                macros[name] = macro
        self.macros, self.work = macros, 0
        return "".join(token.value for token in self.expand_macros(self.tokenize(text)))


_expander = cache(_Expander)


def integer_value(text: str, names: Mapping[str, int | None] | None = None) -> int | None:
    """The value of a C integer expression, or `None` if it has none."""
    if text.isascii() and text.isdigit() and len(text) < 19 and text[0] != "0":
        return int(text)
    names = names or {}
    if None in map(names.get, NAME.findall(_CHARACTER.sub("0", text))):
        return None
    return _evaluate(_NAME_OR_STRING.sub(lambda name: f" {names.get(name[0], name[0])} ", text))


@cache
def _evaluate(text: str) -> int | None:
    """The preprocessor computes in 64 bits, so each plain number is made a `long`."""
    try:
        return integer_of(parse_expression(_PLAIN_INTEGER.sub(r"\g<0>L", text)))
    except RecursionError:
        return None


def _closing_bracket(text: str, start: int) -> int | None:
    """The end of the parentheses that open at `start`, after any blanks."""
    if flat := _FLAT_BRACKETS.match(text, start):
        return flat.end()
    depth = 0
    for match in _BRACKET.finditer(text, start):
        depth += {"(": 1, ")": -1}.get(match[0], 0)
        if depth == 0:
            return match.end()
    return None


class Macros:
    """Maps each name to the rest of its definition: `(x) x + 1`, or ` 42`."""

    def __init__(self, table: Mapping[str, str]) -> None:
        self.table = dict(table)
        self.tested: set[str] = set()
        self._uses: dict[str, str] = {}
        self._tokens = self._growth = 0

    def set(self, name: str, tail: str | None) -> None:
        self._uses.clear()
        if tail is None:
            self.table.pop(name, None)
        else:
            self.table[name] = tail

    def holds(self, condition: str) -> bool | None:
        """Evaluates the condition of an `#if`, or gives None if that cannot be done."""
        self.tested.update(NAME.findall(condition))
        text = self._settle_defined(self.expand(self._settle_defined(condition)))
        text = re.sub(r"\b__has_\w+\s*\([^()]*\)", "0", text).strip()
        text = NAME.sub(lambda name: _LIMITS.get(name[0], name[0]), text)
        value = integer_value(text, {name: int(name == "true") for name in NAME.findall(text)})
        return None if value is None else bool(value)

    def _settle_defined(self, text: str) -> str:
        known = (self.table, library.CONSTANTS, library.MACROS)
        return _DEFINED.sub(lambda m: str(int(any((m[1] or m[2]) in each for each in known))), text)

    def expand(self, text: str) -> str:
        """`text` with its macros expanded, and as many lines as before."""
        present = self.table.keys() & set(NAME.findall(text))
        if not present:
            return text
        scanner = _NAME_OR_STRING
        if len(text) > 10_000 and len(present) < 100:
            # For a long text, it pays to compile a pattern that matches only these macros.
            scanner = re.compile(rf"{STRING}|\b(?:{'|'.join(present)})\b")
        return "".join(self._pieces(text, scanner))

    def _pieces(self, text: str, scanner: re.Pattern[str]) -> Iterator[str]:
        done = 0
        for match in scanner.finditer(text):
            if match[0] not in self.table or match.start() < done:
                continue
            start, end = match.span()
            result = self._uses.get(match[0]) or self._use(match[0])
            while _OPENING.match(text, end) and self._wants_arguments(result):
                closed = _closing_bracket(text, end)
                if closed is None:
                    yield text[done:]
                    return
                end = closed
                result = self._use(text[start:end].replace("\n", " "))
            self._growth += len(result)
            if self._growth > MAX_FILE_GROWTH:
                raise Refused(f"macro expansion is past the limit of {MAX_FILE_GROWTH >> 20} MiB")
            if result.startswith(("+", "-")) and text[start - 1 : start] == result[0]:
                result = " " + result
            yield text[done:start] + result + "\n" * text.count("\n", start, end)
            done = end
        yield text[done:]

    def _wants_arguments(self, result: str) -> bool:
        tail = [result] if result.isidentifier() else NAME.findall(result[-256:])
        return bool(tail) and result.endswith(tail[-1]) and self.table.get(tail[-1], "")[:1] == "("

    def _use(self, text: str) -> str:
        if text not in self._uses:
            self._uses[text] = self._expand_use(text)
        return self._uses[text]

    def _expand_use(self, text: str) -> str:
        if tail := self.table.get(text):
            if tail[0] == "(":
                return text
            if "##" not in tail and self.table.keys().isdisjoint(NAME.findall(tail)):
                return tail.strip()
        expander = _expander()
        needed = self._needed(text)
        try:
            result = expander.run(text, needed)
        except (IndexError, AttributeError):  # pcpp fails in these ways on a malformed definition.
            result = text
        self._tokens += expander.work + len(needed)
        if self._tokens > MAX_FILE_TOKENS:
            raise Refused(f"macro expansion is past the limit of {MAX_FILE_TOKENS:,} tokens a file")
        return result.strip()

    def _needed(self, text: str) -> Mapping[str, str]:
        needed: dict[str, str] = {}
        pending = NAME.findall(text)
        while pending:
            name = pending.pop()
            if name in self.table and name not in needed:
                needed[name] = self.table[name]
                if "##" in needed[name]:  # Token pasting can produce the name of any macro.
                    return self.table
                pending += NAME.findall(needed[name])
        return needed
