"""Reads one Intel directive, in C or Fortran."""

from dataclasses import replace
from typing import Any, cast, get_args

from offload.clauses.checks import whole
from offload.clauses.data_clauses import OperandReader
from offload.clauses.grammar import Parser
from offload.clauses.operations import describe
from offload.clauses.sentinels import detect_dialect, strip_c, strip_fortran
from offload.clauses.source import ClauseSource, shorten, suggest
from offload.clauses.spec import Clause, Dialect, Direction, Expr, Kind, Pragma
from offload.clauses.values import from_tree
from offload.errors import ClauseError

_KINDS = get_args(Kind)
_DIRECTIONS = get_args(Direction)
_SWITCHES = ("optional", "mandatory")
_FIELDS = {
    "target": "target",
    "if": "if_",
    "signal": "signal",
    "stream": "stream",
    "status": "status",
}
_CLAUSES = (*_DIRECTIONS, *_FIELDS, "wait", "pin", *_SWITCHES)
_DECLARATIONS = ("offload_attribute", "attributes", "options", "end")


def parse_pragma(text: str, dialect: Dialect | None = None) -> Pragma:
    """Parses one directive as it was written in the source.

    If `dialect` is not given, the sentinel decides it, and text with no sentinel is read as C.
    """
    source = ClauseSource.of(text)
    dialect = dialect or detect_dialect(text)
    if dialect not in ("c", "fortran"):
        raise ClauseError(f"A pragma is in 'c' or 'fortran', not {describe(dialect)}.")
    parser = Parser(strip_c(source) if dialect == "c" else strip_fortran(source), dialect)
    kind = _kind(parser)
    clauses: list[Clause] = []
    waits: list[Expr] = []
    fields: dict[str, Any] = {}
    while parser.token.kind != "end":
        if parser.accept(","):
            continue
        if parser.accept("default"):  # Intel took OpenMP's clause here, and it had no effect.
            for word in ("(", "shared", ")"):
                parser.expect(word)
            continue
        token = parser.token
        word = _clause_word(parser)
        if _FIELDS.get(word, word) in fields:
            raise parser.error(f"{word} is given twice.", token)
        if word in _SWITCHES:
            if any(switch in fields for switch in _SWITCHES):
                raise parser.error("optional and mandatory contradict each other.", token)
            fields[word] = True
            continue
        parser.expect("(")
        if word in _DIRECTIONS:
            if kind == "offload_wait":
                raise parser.error("offload_wait moves no data. Use offload_transfer.", token)
            clauses += OperandReader(parser, None).clauses(cast(Direction, word), ")")
            continue
        if word == "pin":  # `pin` names memory that is shared with target(gfx).
            pinned = OperandReader(parser, None).clauses("nocopy", ")")
            clauses += [replace(clause, unsupported=("pin",)) for clause in pinned]
            continue
        if word == "wait":
            waits.append(_value(parser))
            while parser.accept(",") and parser.token.word != ")":
                waits.append(_value(parser))
        else:
            fields[_FIELDS[word]] = _target(parser) if word == "target" else _value(parser)
        parser.expect(")")
    return Pragma(kind, dialect, tuple(clauses), wait=tuple(waits), **fields)


def _kind(parser: Parser) -> Kind:
    fortran = parser.dialect == "fortran"
    if fortran:
        parser.accept("omp")
    word = parser.token.word
    if word in _DECLARATIONS:
        raise parser.error(f"'{word}' only marks code for the compiler. Leave it out.")
    if word not in _KINDS:
        raise parser.unexpected("offload, offload_transfer or offload_wait")
    parser.take()
    if fortran and word == "offload":
        parser.accept("begin")
    return cast(Kind, word)


def _clause_word(parser: Parser) -> str:
    token = parser.token
    if token.kind != "name":
        raise parser.unexpected("a clause")
    if token.word not in _CLAUSES:
        hint = suggest(token.word, _CLAUSES) or " If it is a macro, write out what it stands for."
        raise parser.error(f"'{shorten(parser.spelling(token))}' is not a clause.{hint}")
    return parser.take().word


def _value(parser: Parser) -> Expr:
    return from_tree(parser.expression(), parser, None)


def _target(parser: Parser) -> Expr:
    if parser.token.word.lower() not in ("mic", "cuda", "gfx"):
        raise parser.unexpected("a target such as mic or mic:0")
    first = parser.take()
    tree = parser.expression() if parser.accept(":") else parser.node(first, "literal")
    if first.word.lower() == "gfx":
        reason = "target(gfx) is Intel's processor graphics. Write target(mic) to use the GPU."
        tree = parser.node(first, "opaque", reason)
    return from_tree(tree, parser, None, _device_number)


def _device_number(value: Any) -> int | None:
    number = -1 if value is None else whole(value)
    if number is None or number < -1:
        raise ValueError(f"A target is a device's number, or -1 for any, not {describe(value)}.")
    return None if number == -1 else number
