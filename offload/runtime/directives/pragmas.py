"""Gives a parsed pragma its values, and makes a directive of it."""

import dataclasses
import numbers
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from offload.clauses import Clause, Expr, Pragma, Ref, Scope, parse_pragma
from offload.errors import ClauseError
from offload.runtime import state
from offload.runtime.call.evaluation import Defaults, evaluate, truth
from offload.runtime.call.operand_list import OperandList
from offload.runtime.call.program import Program
from offload.runtime.call.signature import Parameters
from offload.runtime.context import refuse_in_body
from offload.runtime.directives.control import Control
from offload.runtime.directives.function import Directive
from offload.runtime.directives.signals import await_signals
from offload.runtime.directives.transfer import add_data, transfer
from offload.runtime.sites import caller
from offload.runtime.status import Result, fill


def run_pragma(parsed: Pragma, text: str, names: dict[str, Any]) -> Any:
    """Carries out an `offload_transfer` or an `offload_wait`."""
    refuse_in_body(parsed.kind)
    scope = _scope(parsed, names, {})
    parsed = _resolved(parsed, list(names), text)
    values = {name: value.evaluate(scope) for name, value in _keywords(parsed).items()}
    if "if_" in values:
        values["if_"] = truth(values["if_"], "if")
    control = Control(optional=parsed.optional, **values)
    if parsed.kind == "offload_wait":
        if control.enabled:
            tags = [tag.evaluate(scope) for tag in parsed.wait]
            await_signals(state.current(), tags, control.target, values.get("stream") or None)
        return None
    operand_list = OperandList()
    if control.enabled:
        try:
            _add_clauses(operand_list, parsed, scope)
        except ClauseError:
            fill(control.status, Result.ERROR, -1)
            raise
        await_signals(
            state.current(), [[tag.evaluate(scope) for tag in parsed.wait]], control.target, None
        )
    return transfer(control, operand_list, caller())


def _add_clauses(operand_list: OperandList, parsed: Pragma, scope: Scope) -> None:
    for clause in parsed.clauses:
        evaluated = evaluate(clause, scope, Defaults(transfer=True, pragma=True))
        if isinstance(evaluated.value, numbers.Number):
            # Intel's code sends scalars ahead of a call. Here the call itself passes them.
            operand_list.add_clause(evaluated)
        else:
            add_data(operand_list, evaluated)


def directive_for(text: str, names: dict[str, Any], function: Callable[..., Any]) -> Directive:
    """The directive that an `offload` pragma gives a function."""
    parameters = Parameters(function)
    parsed = _resolved(parse_pragma(text), [*parameters.names, *names], text)
    program = Program(function, parameters, parsed.clauses, scope=partial(_scope, parsed, names))
    keywords = {"optional": parsed.optional, **_keywords(parsed)}
    return Directive(program, parsed.wait).changed(keywords)


def _keywords(parsed: Pragma) -> dict[str, Expr]:
    given = {
        name: getattr(parsed, name) for name in ("target", "if_", "signal", "stream", "status")
    }
    return {name: value for name, value in given.items() if value is not None}


def _resolved(parsed: Pragma, known: list[str], text: str) -> Pragma:
    """Checks every identifier, and gives each operand's root the spelling that Python has."""
    fold: Callable[[str], str] = str.lower if parsed.dialect == "fortran" else str
    spellings = {fold(name): name for name in reversed(known)}

    def spelled(name: str) -> str:
        if fold(name) not in spellings:
            raise ClauseError(
                f"{name!r} is not defined in: {text.strip()}\nAn identifier must be a parameter "
                f"of the function, or be given as in pragma(text, {name}=...)."
            )
        return name if name in known else spellings[fold(name)]

    def check(value: Any) -> Any:
        for part in value.steps if isinstance(value, Ref) else [value]:
            for name in sorted(part.names) if isinstance(part, Expr) else ():
                spelled(name)
        return (
            dataclasses.replace(value, root=spelled(value.root))
            if isinstance(value, Ref)
            else value
        )

    for value in (*_keywords(parsed).values(), *parsed.wait):
        check(value)
    return dataclasses.replace(parsed, clauses=tuple(_map(check, c) for c in parsed.clauses))


def _map(check: Callable[[Any], Any], clause: Clause) -> Clause:
    if clause.unsupported:
        evaluate(clause, {}, Defaults())  # This raises an error that gives the reason.
    fields = {f.name: check(getattr(clause, f.name)) for f in dataclasses.fields(clause)}
    return Clause(**fields)


def _scope(parsed: Pragma, names: dict[str, Any], arguments: dict[str, Any]) -> Scope:
    scope = ChainMap(arguments, names)
    return _CaseBlind(scope) if parsed.dialect == "fortran" else scope


class _CaseBlind(Mapping[str, Any]):
    def __init__(self, scope: ChainMap[str, Any]) -> None:
        self._exact = scope
        self._folded = {n.lower(): v for part in reversed(scope.maps) for n, v in part.items()}

    def __getitem__(self, name: str) -> Any:
        return self._exact[name] if name in self._exact else self._folded[name.lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._exact)

    def __len__(self) -> int:
        return len(self._exact)
