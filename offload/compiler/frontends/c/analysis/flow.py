"""The one data-flow analysis. When in doubt, it says that a value matters.

Each question is about one variable. It visits only the statements that mention the variable, and
each of those once, so the work for all the variables is nearly linear in the source.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from typing import NamedTuple

from offload.compiler.frontends.c.analysis import sharing
from offload.compiler.frontends.c.analysis.lvalues import UNEVALUATED, LvalueUse, use_of, uses
from offload.compiler.frontends.c.reading.tree import LOOPS, Symbol, SyntaxNode

_IN_TURN = (
    *("expression_statement", "comma_expression", "else_clause", "declaration"),
    *("parenthesized_expression", "condition_clause", "init_declarator"),
)


class Effect(NamedTuple):
    """What some code does with a variable."""

    reads: bool = False  # It may read the value that the variable had before.
    sets: bool = False  # It has surely set the variable, if it reaches its end.


def jumps_out(body: SyntaxNode, kind: str) -> bool:
    """Whether a `break` or a `continue` in some code leaves that code."""
    catchers = (*LOOPS, "switch_statement") if kind == "break_statement" else LOOPS
    owners = (jump.inside(*catchers) for jump in body.walk(kind))
    return any(not owner or not body.holds(owner) for owner in owners)


class Flow:
    """Remembers the answers for one tree."""

    def __init__(self) -> None:
        self._effects: dict[tuple[SyntaxNode, Symbol], Effect] = {}
        self._deciding: dict[tuple[SyntaxNode, Symbol], list[SyntaxNode]] = {}
        self._has_goto: dict[SyntaxNode, bool] = {}
        self._is_lent: dict[Symbol, bool] = {}

    def effect(self, node: SyntaxNode, variable: Symbol) -> Effect:
        """The effect of a statement with its pragmas, or of an expression."""
        found = self._effect(node, variable)
        if variable.is_in(node) and self.has_goto(node):
            mentions = (m for m in variable.mentions_in(node) if sharing.reaches_original(m, node))
            return Effect(found.reads or any(use_of(m) is not LvalueUse.WRITE for m in mentions))
        return found

    def has_goto(self, node: SyntaxNode) -> bool:
        if node not in self._has_goto:
            self._has_goto[node] = "goto" in node.text and any(node.walk("goto_statement"))
        return self._has_goto[node]

    def is_lent(self, variable: Symbol) -> bool:
        """Whether a pointer or a reference may lead to the variable."""
        if variable not in self._is_lent:
            self._is_lent[variable] = LvalueUse.ADDRESS in uses(variable)
        return self._is_lent[variable] or variable.type.is_reference

    def is_read_after(self, statement: SyntaxNode, variable: Symbol) -> bool:
        """Whether anything may read, by name, what `statement` leaves in a variable."""
        function = variable.function
        if not function or variable.type.is_reference or "static" in variable.words:
            return True
        if self.has_goto(function):
            return True
        node = statement
        while node.parent and node is not function:
            parent = node.parent
            if parent.kind in LOOPS:
                again = [part for part in parent.children if part.role != "initializer"]
                if any(self._effect(part, variable).reads for part in again):
                    return True
            elif parent.kind in ("compound_statement", "case_statement"):
                after = self._block(parent, variable, node.end)
                if after.reads or (after.sets and not parent.inside(*LOOPS, "switch_statement")):
                    return after.reads
            elif node.role != "consequence":
                later = (child for child in parent.children if child.start >= node.end)
                if any(self._effect(child, variable).reads for child in later):
                    return True
            if parent.directives and self._leaves_copy(parent, variable) is not None:
                return bool(self._leaves_copy(parent, variable))
            node = parent
        return False

    @staticmethod
    def _leaves_copy(construct: SyntaxNode, variable: Symbol) -> bool | None:
        """Whether the end of a construct reads its copy of a variable, or None if it has none."""
        if any(variable in each.listed(*sharing.KEEPING) for each in construct.directives):
            return True
        return False if variable in sharing.all_privates(construct) else None

    def _effect(self, node: SyntaxNode, variable: Symbol) -> Effect:
        for directive in node.directives:
            if any(map(variable.is_in, (*directive.copied, *directive.expressions))):
                return Effect(reads=True)
        if not variable.is_in(node):
            return Effect()
        if (node, variable) not in self._effects:
            found = self._plain_effect(node, variable)
            if node.directives:
                starts_equal = sharing.all_privates(node).get(variable)
                if starts_equal is not None:
                    found = Effect(starts_equal or self._reads_limits(node, variable))
                elif any(map(node.directive, sharing.BY_ONE_THREAD)):
                    found = Effect(found.reads)
            self._effects[node, variable] = found
        return self._effects[node, variable]

    @staticmethod
    def _reads_limits(loop: SyntaxNode, variable: Symbol) -> bool:
        start = loop.get("initializer")
        first = start.get("right") if start else None
        return bool(first and variable.is_in(first))

    def _plain_effect(self, node: SyntaxNode, variable: Symbol) -> Effect:
        kind = node.kind
        if kind in UNEVALUATED and not variable.type.layers:
            return Effect()
        if kind == "assignment_expression" and not node.has_error:
            if node.operator == "=" and node["left"].bare.variable is variable:
                return Effect(self._effect(node["right"], variable).reads, True)
            return self._in_turn([node["right"], node["left"]], variable)
        if kind in ("for_statement", "while_statement"):
            first = self._in_turn(node.all("initializer") + node.all("condition"), variable)
            rest = (*node.all("body"), *node.all("update"))
            again = any(self._effect(part, variable).reads for part in rest)
            return Effect(first.reads or (again and not first.sets), first.sets)
        if kind == "if_statement" and not node.has_error:
            test = self._effect(node["condition"], variable)
            arms = [self._effect(arm, variable) for arm in node.children[1:]]
            both = len(arms) == 2 and arms[0].sets and arms[1].sets
            reads = test.reads or (not test.sets and any(arm.reads for arm in arms))
            return Effect(reads, test.sets or both)
        if kind in ("compound_statement", "case_statement"):
            found = self._block(node, variable, node.start)
            return Effect(found.reads, found.sets and kind == "compound_statement")
        if kind in _IN_TURN:
            return self._in_turn(node.children, variable)
        parts = node.children
        return Effect(not parts or any(self._effect(part, variable).reads for part in parts))

    def _in_turn(self, nodes: Iterable[SyntaxNode], variable: Symbol) -> Effect:
        return next(filter(any, (self._effect(node, variable) for node in nodes)), Effect())

    def _block(self, block: SyntaxNode, variable: Symbol, offset: int) -> Effect:
        """The effect of a block's statements from `offset` on. The first with an effect decides."""
        if (block, variable) not in self._deciding:
            statements, index = [], variable.index_at(block.start)
            while index < len(variable.mentions) and variable.mentions[index].start < block.end:
                start = variable.mentions[index].start
                after = bisect_left(block.children, start + 1, key=lambda child: child.end)
                statements += block.children[after : after + 1]
                index = max(index + 1, variable.index_at(statements[-1].end))
            deciding = [each for each in statements if any(self._effect(each, variable))]
            self._deciding[block, variable] = deciding
        deciding = self._deciding[block, variable]
        first = bisect_left(deciding, offset, key=lambda statement: statement.start)
        return self._in_turn(deciding[first : first + 1], variable)
