"""Data flow for one variable. When in doubt, the analysis says that the value matters."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from offload.compiler.frontends.c.analysis.symbols import callee
from offload.compiler.frontends.c.reading import openmp
from offload.compiler.frontends.c.reading.syntax import LOOPS, Symbol, SyntaxNode


def mentions(node: SyntaxNode, variable: Symbol) -> bool:
    return any(map(node.holds, variable.mentions))


def trace(node: SyntaxNode, variable: Symbol) -> tuple[bool, bool]:
    """Whether `node` may read the incoming value of `variable`, and whether it surely sets it."""
    if not mentions(node, variable):
        return False, False
    if node.kind == "assignment_expression":
        if node.operator == "=" and node["left"].bare.variable is variable:
            return trace(node["right"], variable)[0], True
        return _in_turn([node["right"], node["left"]], variable)
    if node.kind == "for_statement":
        reads, sets = _in_turn(node.all("initializer") + node.all("condition"), variable)
        again = any(trace(part, variable)[0] for part in (node["body"], *node.all("update")))
        return reads or (again and not sets), sets
    if node.kind == "if_statement":
        reads, sets = trace(node["condition"], variable)
        arms = [trace(arm, variable) for arm in (node["consequence"], *node.all("alternative"))]
        both = len(arms) == 2 and arms[0][1] and arms[1][1]
        return reads or (not sets and any(arm[0] for arm in arms)), sets or both
    if node.kind == "case_statement":
        return _in_turn(node.children, variable)[0], False
    if node.kind in ("compound_statement", "expression_statement", "comma_expression") or (
        node.kind in ("else_clause", "parenthesized_expression", "condition_clause")
    ):
        return _in_turn(node.children, variable)
    return not node.children or any(trace(child, variable)[0] for child in node.children), False


def _in_turn(nodes: Iterable[SyntaxNode], variable: Symbol) -> tuple[bool, bool]:
    for node in nodes:
        reads, sets = trace(node, variable)
        if reads or sets:
            return reads, sets
    return False, False


def is_read_after(statement: SyntaxNode, variable: Symbol) -> bool:
    """Whether anything may read, by name, what `statement` leaves in a variable."""
    if not variable.function or variable.type.is_reference:
        return True
    if any(variable.function.walk("goto_statement")):
        return True
    node = statement
    while node.parent and node is not variable.function:
        parent = node.parent
        later = parent.children[parent.children.index(node) + 1 :]
        if parent.kind in LOOPS:
            again = [part for part in parent.children if part.role != "initializer"]
            if any(trace(part, variable)[0] for part in again):
                return True
        elif parent.kind != "if_statement" and _in_turn(later, variable)[0]:
            return True
        node = parent
    return False


def breaks(body: SyntaxNode, kind: str = "break_statement") -> bool:
    """Whether a `break`, or a `continue`, in a loop's body belongs to that loop."""
    catchers = (*LOOPS, "switch_statement") if kind == "break_statement" else LOOPS
    return any(
        not any(each.kind in catchers and body.holds(each) for each in jump.ancestors())
        for jump in body.walk(kind)
    )


@dataclass(frozen=True)
class Update:
    """`target = target OP operand`, in any of its spellings."""

    target: SyntaxNode
    sign: str  # A C operator, "min" or "max".
    operand: SyntaxNode | None  # None stands for the 1 of ++ and --.
    gives_old: bool = False

    @property
    def operation(self) -> str | None:
        """The reduction that this update belongs to, or None if the order of updates matters."""
        return openmp.REDUCTIONS.get(self.sign)


def same(a: SyntaxNode, b: SyntaxNode) -> bool:
    return "".join(a.bare.text.split()) == "".join(b.bare.text.split())


def as_update(node: SyntaxNode) -> Update | None:
    """Reads a statement or an expression as an update."""
    if node.kind == "if_statement" and not node.get("alternative"):
        inner = node["consequence"].statements
        if len(inner) == 1 and inner[0].kind == "expression_statement" and inner[0].children:
            store = inner[0].children[0].bare
            if store.kind == "assignment_expression" and store.operator == "=":
                return _extreme(store["left"], node["condition"], store["right"], store["left"])
        return None
    node = (
        node.children[0] if node.kind == "expression_statement" and node.children else node
    ).bare
    if node.kind == "update_expression":
        target = node["argument"]
        return Update(target.bare, node.operator[0], None, gives_old=target.start == node.start)
    if node.kind != "assignment_expression":
        return None
    target, value = node["left"].bare, node["right"].bare
    if node.operator != "=":
        return Update(target, node.operator[:-1], value)
    if value.kind == "conditional_expression" and len(value.children) == 3:
        return _extreme(target, *value.children)
    if value.kind == "binary_expression":
        sign, pair = value.operator, [value["left"], value["right"]]
    elif value.kind == "call_expression" and callee(value).strip("f") in ("min", "max"):
        sign, pair = callee(value).strip("f"), value["arguments"].children
    else:
        return None
    if len(pair) == 2 and same(pair[0], target):
        return Update(target, sign, pair[1])
    if len(pair) == 2 and same(pair[1], target) and sign in openmp.REDUCTIONS and sign != "-":
        return Update(target, sign, pair[0])
    return None


def _extreme(
    target: SyntaxNode, test: SyntaxNode, yes: SyntaxNode, no: SyntaxNode
) -> Update | None:
    """Reads `target = test ? yes : no` as a min or max update, or returns None."""
    test = test.bare
    if test.kind != "binary_expression" or test.operator not in ("<", "<=", ">", ">="):
        return None
    small, large = test.children if test.operator[0] == "<" else test.children[::-1]
    for sign, pair in (("min", (small, large)), ("max", (large, small))):
        if same(pair[0], yes) and same(pair[1], no) and (same(yes, target) or same(no, target)):
            return Update(target.bare, sign, no if same(yes, target) else yes)
    return None


def updates(body: SyntaxNode, variable: Symbol) -> list[SyntaxNode] | None:
    """The statements that update a variable or its elements, or None if `body` has other uses."""
    found: list[SyntaxNode] = []
    for mention in filter(body.holds, variable.mentions):
        if found and found[-1].holds(mention):
            continue
        statement = next(each for each in mention.ancestors() if each.kind.endswith("_statement"))
        update = as_update(statement)
        if not update or next(update.target.walk("identifier")).variable is not variable:
            return None
        if sum(map(update.target.holds, variable.mentions)) > 1:
            return None
        if update.operand and mentions(update.operand, variable):
            return None
        found.append(statement)
    return found
