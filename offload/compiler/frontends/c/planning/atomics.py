"""Rewrites `atomic` and `critical` statements as atomic operations, where that is possible."""

from __future__ import annotations

from collections.abc import Callable

from offload.compiler.frontends.c.analysis.flow import Update, as_update, mentions, same
from offload.compiler.frontends.c.analysis.lvalues import Lvalues
from offload.compiler.frontends.c.reading.syntax import SyntaxNode

Emit = Callable[[SyntaxNode], str]


def call(update: Update, emit: Emit, gives_old: bool = False) -> str:
    """A C++ expression that makes the update atomically."""
    operand = f"({emit(update.operand)})" if update.operand else "1"
    if update.sign == "-":
        operation = "ofl::Subtract()"
    elif update.operation:
        operation = f"ofl::{update.operation}()"
    else:
        operation = f"[](auto a, auto b) {{ return a {update.sign} b; }}"
    which = "before" if gives_old else "after"
    return f"ofl::atomic({emit(update.target)}, {operation}, {operand}).{which}"


def rewrite(statement: SyntaxNode, lvalues: Lvalues, emit: Emit) -> str | None:
    """The statement rewritten with atomic operations, or None if it would need a lock."""
    parts = statement.statements
    found = [as_update(part) for part in parts]
    atomic = statement.directive("atomic")
    if atomic and "capture" in atomic.words:
        return _capture(parts, found, emit)
    if atomic and atomic.words & {"read", "write"}:
        return f"{emit(parts[0].children[0])};" if parts[0].children else None
    steps = [update for update in found if update]
    if len(steps) < len(parts) or (len(steps) > 1 and not all(each.operation for each in steps)):
        return None
    if not atomic:
        # Only the stores will be atomic, so no index or operand may depend on a variable that the
        # stores change.
        changed = {next(step.target.walk("identifier")).variable for step in steps}
        for step in steps:
            indices = [*step.target.walk("subscript_argument_list")]
            for read in (*indices, *filter(None, [step.operand])):
                if not lvalues.is_quiet(read) or any(v and mentions(read, v) for v in changed):
                    return None
    return "{ " + "".join(f"{call(step, emit)}; " for step in steps) + "}"


def _capture(parts: list[SyntaxNode], found: list[Update | None], emit: Emit) -> str | None:
    stores = [part.children[0].bare for part in parts if part.children]
    for number, store in enumerate(stores):
        if store.kind != "assignment_expression" or store.operator != "=":
            continue
        if len(parts) == 1 and (update := as_update(store["right"])):
            return f"{emit(store['left'])} = {call(update, emit, update.gives_old)};"
        if (
            len(parts) == 2
            and (update := found[1 - number])
            and same(update.target, store["right"])
        ):
            return f"{emit(store['left'])} = {call(update, emit, gives_old=number == 0)};"
    return None
