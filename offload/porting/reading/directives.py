"""Parses a directive's text, and says what is wrong with it if it cannot be parsed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import cast

from offload.clauses import (
    Clause,
    ClauseSyntaxError,
    Expr,
    ExprNode,
    Kind,
    Pragma,
    Ref,
    parse_pragma,
)
from offload.compiler.frontends.c.reading.lines import ControlLine
from offload.compiler.frontends.c.reading.macros import NAME, Macros
from offload.compiler.frontends.c.reading.preprocess import OFFLOAD, Reading, Setup
from offload.errors import ClauseError
from offload.porting.codes import Diagnostic, DiagnosticCode, Severity
from offload.porting.reading.model import RegionBody, SourcePlace

_PRESETS = re.compile(r"(?<=[\s:)])(ALLOC|REUSE|FREE|RETAIN)\b(?!\s*[(\[])")
# Undocumented clauses that pinned host memory. They are read as `nocopy`, and not ported.
_FOREIGN = ("host_pin", "host_unpin")


@dataclass(eq=False, slots=True)
class LegacyDirective:
    """One offload directive in a source file.

    `text` has its macros expanded. If `pragma` is None, `problem` says why the text could not be
    parsed.
    """

    file: Path
    line: int
    last: int
    kind: Kind
    text: str
    fortran: bool
    setup: Setup
    place: SourcePlace | None
    pragma: Pragma | None = None
    problem: Diagnostic | None = None
    foreign: list[str] = field(default_factory=list)
    disabled: bool = False

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return self.pragma.clauses if self.pragma else ()

    def name(self, spelling: str) -> str:
        """A name in the form that the readers store, which for Fortran is lower case."""
        return spelling.lower() if self.fortran else spelling


def device_side(clause: Clause) -> Ref:
    """The reference that the clause's `alloc_if` and `free_if` apply to."""
    return clause.into if clause.direction == "in" and isinstance(clause.into, Ref) else clause.ref


def flag(value: Expr | None, default: bool) -> bool | None:
    """A condition's value, or `None` if it is only known at run time."""
    if value is None:
        return default
    if value.tree is not None and value.tree.kind == "literal":
        return bool(value.tree.value)
    try:
        return bool(value.evaluate({})) if value.constant else None
    except ClauseError:
        return None


def flags(clause: Clause) -> tuple[bool | None, bool | None]:
    """`alloc_if` and `free_if`, with Intel's defaults."""
    default = clause.direction != "nocopy"
    return flag(clause.alloc_if, default), flag(clause.free_if, default)


def pointers_without_length(directive: LegacyDirective, body: RegionBody) -> list[str]:
    """The pointers that a region indexes, although Intel's rules give it only one element."""
    sized = {
        ref.root
        for clause in directive.clauses
        for ref in (clause.ref, device_side(clause))
        if clause.length or clause.alloc or ref.steps or flags(clause) != (True, True)
    }
    indexed = sorted(body.indexed & body.inputs - sized)
    return [name for name in indexed if body.used[name].shape == "pointer"]


def names_in(tree: ExprNode | None) -> Iterator[str]:
    return (node.value for node in tree.walk() if node.kind == "name") if tree else iter(())


@lru_cache(maxsize=4096)
def _parse(text: str, fortran: bool) -> Pragma:
    return parse_pragma(text.lower(), "fortran") if fortran else parse_pragma(text, "c")


def read_directive(
    file: Path, control: ControlLine, reading: Reading, place: SourcePlace | None, disabled: bool
) -> LegacyDirective:
    """Parses the directive on a control line. `disabled` means that the line is under `#if 0`."""
    text = " ".join(control.text.split())
    keyword = OFFLOAD.match(text)
    assert keyword is not None
    kind = cast(Kind, keyword[0].split()[-1].lower())
    fortran = control.word == "dir"
    directive = LegacyDirective(
        file, control.line, control.last, kind, text, fortran, reading.setup, place
    )
    directive.disabled = disabled
    error = _try(directive)
    if (error or _PRESETS.search(text)) and not reading.dormant.keys().isdisjoint(
        NAME.findall(text)
    ):
        directive.text = " ".join(
            Macros(reading.dormant | reading.macros.table).expand(text).split()
        )
        error = _try(directive)
    if error:
        directive.problem = _explain(error, directive, reading)
    elif preset := _PRESETS.search(directive.text):
        message = (
            f"{preset[0]} is not defined in this file or its headers, so it is read as "
            f"offload.{preset[0]}. Code bases differ: give its header with -I, or use -D."
        )
        directive.problem = _diagnostic(directive, DiagnosticCode.UNKNOWN_MACRO, "warning", message)
    return directive


def _try(directive: LegacyDirective) -> ClauseSyntaxError | None:
    text = directive.text
    while True:
        try:
            directive.pragma = _parse(text, directive.fortran)
            return None
        except ClauseSyntaxError as error:
            word = NAME.match(text, error.position)
            if word is None or word[0] not in _FOREIGN:
                return error
            directive.foreign.append(word[0])
            text = text[: word.start()] + "nocopy" + text[word.end() :]
            if len(directive.foreign) > 100:
                return error


def _explain(error: ClauseSyntaxError, directive: LegacyDirective, reading: Reading) -> Diagnostic:
    """The diagnostic for a directive that could not be parsed.

    An unknown word gives only a warning if it may be a macro from a header that was not found.
    """
    match = NAME.match(directive.text, error.position)
    word = match[0] if match else ""
    unknown = " is not a clause" in error.reason or " is not a modifier" in error.reason
    unknown |= "a target such as" in error.reason
    misspelt = "Did you mean" in error.reason
    capitals = word.isupper() and not (directive.fortran and misspelt)
    if word and unknown and (capitals or (reading.missing and not misspelt)):
        lost = f" These were not found: {', '.join(reading.missing[:3])}." * bool(reading.missing)
        message = (
            f"'{word}' is not part of Intel's grammar and no macro of that name was found. "
            f"Give its header with -I, or define it with -D.{lost}"
        )
        return _diagnostic(directive, DiagnosticCode.UNKNOWN_MACRO, "warning", message)
    severity: Severity = "warning" if directive.disabled else "error"
    near = directive.text[error.position : error.position + 30]
    where = f"at `{near}`" if near else "at its end"
    message = f"malformed directive {where}: {error.reason}"
    return _diagnostic(directive, DiagnosticCode.MALFORMED, severity, message)


def _diagnostic(
    directive: LegacyDirective, code: DiagnosticCode, severity: Severity, message: str
) -> Diagnostic:
    return Diagnostic(directive.file, directive.line, code, severity, message)
