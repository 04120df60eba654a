"""The memory that a statement can reach from outside, and which of it may be written.

The driver uses this to move only the data that a kernel or a stretch of host code needs.
"""

from __future__ import annotations

from dataclasses import dataclass

from offload.compiler.frontends.c.analysis import sharing
from offload.compiler.frontends.c.analysis.lvalues import (
    STORES,
    LvalueUse,
    is_lvalue,
    use_of,
    whole,
)
from offload.compiler.frontends.c.analysis.program import CProgram
from offload.compiler.frontends.c.analysis.updates import is_in_pragma
from offload.compiler.frontends.c.reading import library
from offload.compiler.frontends.c.reading.tree import Symbol, SyntaxNode, library_name, targets
from offload.compiler.frontends.c.reading.types import COMPARISONS, type_of


@dataclass(frozen=True)
class Reached:
    """An outer variable of a statement."""

    variable: Symbol
    is_written: bool  # Whether the variable itself, or a part of it, may be written.
    is_followed: bool  # Whether it is a pointer whose present value may be used.
    target_is_written: bool  # Whether the memory that it points to may be written.


def is_pointer(variable: Symbol) -> bool:
    """Whether generated code holds the variable as an address."""
    type_ = variable.type
    return bool(type_.layers) and (not type_.is_array or type_.is_variable_array)


class PointerReach:
    def __init__(self, program: CProgram) -> None:
        self.program = program
        self._stores: dict[Symbol, bool] = {}

    def of(self, statement: SyntaxNode) -> list[Reached]:
        """The outer variables of a statement, and the globals of the functions that it calls."""
        mentions: dict[Symbol, list[SyntaxNode]] = {}
        for name in self.program.executed(statement, "identifier"):
            variable = name.variable
            if not variable or variable.is_type or variable.is_constant or variable.is_formula:
                continue
            is_own = statement.holds(name) and not statement.holds(variable.node)
            if is_own or not variable.function:
                mentions.setdefault(variable, []).append(name)
        for directive in statement.directives:
            for name in directive.copied:
                if name.variable:
                    mentions.setdefault(name.variable, [])
        return [self._reached(statement, *each) for each in mentions.items()]

    def _reached(self, statement: SyntaxNode, variable: Symbol, names: list[SyntaxNode]) -> Reached:
        is_kept = any(
            variable in each.listed("reduction", "linear") for each in statement.directives
        )
        is_written = is_kept or (not variable.is_const and any(map(self._may_store, names)))
        if not is_pointer(variable):
            return Reached(variable, is_written, False, False)
        is_followed = self.program.flow.effect(statement, variable).reads or not variable.function
        return Reached(variable, is_written, is_followed, any(map(self.leads_to_store, names)))

    def carries_state(self, loop: SyntaxNode, variable: Symbol) -> bool:
        """Whether an iteration may read what an earlier one left in a thread's own variable."""
        mentions = variable.mentions_in(loop["body"])
        return (
            any(map(self._may_store, mentions))
            and any(use_of(whole(each)) is not LvalueUse.WRITE for each in mentions)
            and self.program.flow.effect(loop["body"], variable).reads
            and sharing.starts_with_value(variable, loop)
        )

    def _may_store(self, lvalue: SyntaxNode) -> bool:
        """Whether this use of an lvalue may write it, now or through its address."""
        lvalue = whole(lvalue)
        use = use_of(lvalue)
        if use is not LvalueUse.ADDRESS or is_in_pragma(lvalue):
            return use in STORES
        if lvalue.user.kind == "pointer_expression":
            return self.leads_to_store(lvalue.user)
        return not type_of(lvalue).is_array or self.leads_to_store(lvalue)

    def leads_to_store(self, pointer: SyntaxNode) -> bool:
        """Whether anything may be written through the value of a pointer expression."""
        user = pointer.user
        if use_of(pointer) is LvalueUse.NONE or user.operator in (*COMPARISONS, "!", "&&", "||"):
            return False
        if is_lvalue(user):
            return self._may_store(user)
        if user.kind == "assignment_expression" and user["left"].holds(pointer):
            return not user.user.kind.endswith("_statement") and self.leads_to_store(user)
        if user.kind in ("binary_expression", "cast_expression", "update_expression"):
            return self.leads_to_store(user)
        if user.kind == "init_declarator":
            name = next(user.walk("identifier"))
            return self.is_stored_through(self.program.names.declared.get(name))
        if user.kind == "argument_list" and user.parent and user.parent.kind == "call_expression":
            return self._is_stored_by(user.parent, pointer)
        return not user.kind.endswith(("_statement", "condition_clause")) or (
            user.kind == "return_statement"
        )

    def _is_stored_by(self, call: SyntaxNode, argument: SyntaxNode) -> bool:
        position = next(
            n for n, each in enumerate(call["arguments"].children) if each.holds(argument)
        )
        if name := library_name(call):
            is_source = name in ("memcpy", "memmove") and position == 1
            return not (is_source or name in library.PRINTING)
        parameters = [each.parameters[position : position + 1] for each in targets(call)]
        return not parameters or any(self.is_stored_through(p) for each in parameters for p in each)

    def is_stored_through(self, variable: Symbol | None) -> bool:
        """Whether anything may be written through a pointer variable."""
        if not variable or not is_pointer(variable) or variable.type.is_reference:
            return True
        if variable not in self._stores:
            self._stores[variable] = True  # This is the answer if the question comes round again.
            self._stores[variable] = any(map(self.leads_to_store, variable.mentions))
        return self._stores[variable]
