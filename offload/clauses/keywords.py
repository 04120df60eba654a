"""The decorator's keywords: clause text, `Var`s and expressions, in Python's dialect."""

import keyword
import re
from collections.abc import Collection
from typing import Any

from offload.clauses.data_clauses import CHECKS, OperandReader
from offload.clauses.grammar import Parser
from offload.clauses.operations import describe
from offload.clauses.source import ClauseSource, ClauseSyntaxError
from offload.clauses.spec import Clause, Direction, Expr, Ref
from offload.clauses.values import Parameters, constant, from_callable, from_tree
from offload.clauses.var import Var, modifiers_of
from offload.errors import ClauseError

_REFERENCE = re.compile(r"\s*([^\W\d]\w*)\s*([.\[].*)?", re.DOTALL)


def _parser(text: str) -> Parser:
    return Parser(ClauseSource.of(text), "python")


def _within(what: str, error: ClauseSyntaxError) -> ClauseSyntaxError:
    return ClauseSyntaxError(f"{what}: {error.reason}", error.text, error.position)


def expression(value: Any, parameters: Collection[str], what: str) -> Expr:
    """Compiles the constant, expression text or callable that was given for the keyword `what`."""
    if not isinstance(value, str):
        return from_callable(value, parameters, what) if callable(value) else constant(value)
    try:
        parser = _parser(value)
        tree = parser.expression()
        parser.expect("")
        return from_tree(tree, parser, parameters)
    except ClauseSyntaxError as error:
        raise _within(what, error) from None


def parse_ref(text: str, parameters: Parameters) -> tuple[Ref, ...]:
    """Parses comma-separated references. With `parameters=None`, any root name is allowed."""
    parser = _parser(text)
    reader = OperandReader(parser, parameters)
    refs = reader.refs("")
    parser.expect("")
    for ref in refs:
        reader.check_root(ref)
    return tuple(refs)


def parse_keyword(
    direction: Direction, value: Any, parameters: Collection[str]
) -> tuple[Clause, ...]:
    """Parses the value of one data keyword, which is text, a `Var`, a list of those, or `None`."""
    if value is None:
        return ()
    what = "in_" if direction == "in" else direction
    clauses: list[Clause] = []
    for item in value if isinstance(value, list | tuple) else [value]:
        var = item if isinstance(item, Var) else Var(item)
        if not isinstance(var.ref, str):
            raise ClauseError(
                f"{what} on a decorator names the function's parameters in text, such as "
                f'{what}="a" or {what}=Var("a", ALLOC), not {describe(var.ref)}. '
                "To move an array now, use offload_transfer."
            )
        try:
            given = {
                name: _modifier(name, setting, parameters)
                for name, setting in modifiers_of(var).items()
            }
            text = var.ref
            if direction == "out" and "into" in given and _is_buffer_source(text, parameters):
                text = repr(text)
            clauses += OperandReader(_parser(text), parameters).clauses(direction, "", given)
        except ClauseSyntaxError as error:
            raise _within(what, error) from None
    return tuple(clauses)


def _modifier(name: str, value: Any, parameters: Collection[str]) -> Ref | Expr:
    if name in ("into", "alloc") and isinstance(value, str):
        if name == "into" and _is_only_a_name(value, parameters):
            return constant(value)
        parser = _parser(value)
        reader = OperandReader(parser, parameters)
        place = reader.into() if name == "into" else reader.alloc("")
        parser.expect("")
        return place
    if name == "alloc" and isinstance(value, slice):
        value = (value,)
    result = expression(value, parameters, name)
    if name in CHECKS and result.constant:
        CHECKS[name](result.evaluate({}), result.text)
    return result


def _is_buffer_source(text: str, parameters: Collection[str]) -> bool:
    """Whether the source of `out` with `into` is a buffer's name, and not clause text."""
    return not re.search(r"""[,:'"]""", text) and _is_only_a_name(text, parameters)


def _is_only_a_name(text: str, parameters: Collection[str]) -> bool:
    """Whether `into=text` can only be a buffer's name, such as "halo 1" or "grid.old"."""
    match = _REFERENCE.fullmatch(text)
    if match is None or keyword.iskeyword(match[1]):
        return True
    return match[1] not in parameters and match[2] is not None and "[" not in text
