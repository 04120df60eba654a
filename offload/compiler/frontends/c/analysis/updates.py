"""Recognises statements of the form `target = target OP operand`, in any of their spellings."""

from __future__ import annotations

from dataclasses import dataclass

from offload.clauses import c_types
from offload.compiler.frontends.c.analysis.lvalues import is_quiet, root_variable
from offload.compiler.frontends.c.reading.tree import Symbol, SyntaxNode, library_name
from offload.compiler.frontends.c.reading.types import COMPARISONS, common_type, type_of

# The name in support.h of each operation whose updates may be made in any order.
OPERATIONS = {
    **{"+": "Add", "-": "Add", "*": "Multiply", "&": "BitAnd", "|": "BitOr", "^": "BitXor"},
    **{"&&": "And", "||": "Or", "min": "Min", "max": "Max", "fmin": "Least", "fmax": "Greatest"},
}
EXTREMES = ("min", "max", "fmin", "fmax")


@dataclass(frozen=True)
class Update:
    target: SyntaxNode
    sign: str  # This is a C operator, or one of `EXTREMES`.
    operands: tuple[SyntaxNode, ...]  # There are none for `++`, and several for `s = s + a + b`.
    gives_old: bool = False
    is_reversed: bool = False  # True for `target = operand OP target`, if the order matters.

    @property
    def operation(self) -> str | None:
        """The reduction that this update belongs to, or None if the order of updates matters.

        It matters if each result is converted with a loss, as when a `double` is added to an `int`.
        """
        own, given = type_of(self.target), [type_of(each) for each in self.operands]
        if self.is_reversed or not own.is_number:
            return None
        if own.code.startswith("f"):
            is_exact = True  # Only the rounding depends on the order.
        elif self.sign in EXTREMES:
            fits = common_type(own, *given) == own or all(each == own for each in given)
            is_exact = fits and self.sign in ("min", "max")
        elif own.code == c_types.BOOL:
            is_exact = self.sign in ("&&", "||", "|")
        else:
            is_exact = all(each.is_integer or each.code == c_types.BOOL for each in given)
        return OPERATIONS.get(self.sign) if is_exact and own.code else None

    def suits(self, sign: str) -> bool:
        """Whether a reduction with the operator `sign` may have this update, as far as is known."""
        is_untyped = not all(type_of(each).code for each in (self.target, *self.operands))
        own = OPERATIONS.get(self.sign) if is_untyped else self.operation
        return own in (OPERATIONS.get(sign), OPERATIONS.get(f"f{sign}", OPERATIONS.get(sign)))


def same(a: SyntaxNode, b: SyntaxNode) -> bool:
    """Whether two expressions are written alike, apart from blanks and round brackets."""
    a, b = a.bare, b.bare
    if (a.kind, a.operator, len(a.children)) != (b.kind, b.operator, len(b.children)):
        return False
    if a.children and a.kind.endswith(("_expression", "_list")):
        return all(map(same, a.children, b.children))
    return "".join(a.text.split()) == "".join(b.text.split())


def expression_of(statement: SyntaxNode) -> SyntaxNode:
    """The expression of an expression statement, or else the node itself."""
    is_wrapped = statement.kind == "expression_statement" and statement.children
    return (statement.children[0] if is_wrapped else statement).bare


def is_store(node: SyntaxNode) -> bool:
    return node.kind == "assignment_expression" and node.operator == "="


def as_update(node: SyntaxNode) -> Update | None:
    """Reads a statement or an expression as an update."""
    if node.kind == "if_statement":
        inner = node["consequence"].statements
        if node.get("alternative") or len(inner) != 1 or inner[0].directives:
            return None
        store = expression_of(inner[0])
        if not is_store(store):
            return None
        return extreme(store["left"], node["condition"], store["right"], store["left"])
    node = expression_of(node)
    if node.kind == "update_expression":
        target = node["argument"]
        return Update(target.bare, node.operator[0], (), gives_old=target.start == node.start)
    if node.kind != "assignment_expression":
        return None
    target, value = node["left"].bare, node["right"].bare
    if node.operator != "=":
        return Update(target, node.operator[:-1], (value,))
    if not is_quiet(target):
        return None
    if value.kind == "conditional_expression" and len(value.children) == 3:
        return extreme(target, *value.children)
    if value.kind == "call_expression":
        name, pair = library_name(value), value["arguments"].children
        if name in ("fminf", "fmaxf") and type_of(target).code == c_types.FLOAT:
            name = name[:-1]
        return _binary(target, name, *pair) if name in EXTREMES and len(pair) == 2 else None
    if value.kind == "binary_expression":
        return _binary(target, value.operator, value["left"], value["right"])
    return None


def _binary(target: SyntaxNode, sign: str, left: SyntaxNode, right: SyntaxNode) -> Update | None:
    if sign in COMPARISONS:
        return None
    if sign in ("&&", "||") and not (is_quiet(left) and is_quiet(right)):
        return None
    if same(right, target) and not same(left, target):
        return Update(target, sign, (left,), is_reversed=sign not in OPERATIONS or sign == "-")
    operands, left = [right], left.bare
    while left.kind == "binary_expression" and left.operator == sign and sign in ("+", "*"):
        operands.append(left["right"])
        left = left["left"].bare
    return Update(target, sign, tuple(operands[::-1])) if same(left, target) else None


def extreme(target: SyntaxNode, test: SyntaxNode, yes: SyntaxNode, no: SyntaxNode) -> Update | None:
    """Reads `target = test ? yes : no` as a min or max update, or returns None."""
    test = test.bare
    if test.kind != "binary_expression" or test.operator not in ("<", "<=", ">", ">="):
        return None
    small, large = test.children if test.operator[0] == "<" else test.children[::-1]
    for sign, pair in (("min", (small, large)), ("max", (large, small))):
        if same(pair[0], yes) and same(pair[1], no) and (same(yes, target) or same(no, target)):
            operand = no if same(yes, target) else yes
            return Update(target.bare, sign, (operand,)) if is_quiet(test) else None
    return None


def updates_of(code: SyntaxNode, variable: Symbol) -> dict[SyntaxNode, Update] | None:
    """The code that updates a variable or its elements, or None if `code` has other uses of it.

    A key is a whole statement, or an expression whose value is not used.
    """
    found: dict[SyntaxNode, Update] = {}
    done = 0
    for mention in variable.mentions_in(code):
        if mention.start < done or is_in_pragma(mention):
            continue
        node = _discarded(mention)
        update = as_update(node)
        if not update or root_variable(update.target) is not variable:
            return None
        if len(variable.mentions_in(update.target)) > 1 or any(
            map(variable.is_in, update.operands)
        ):
            return None
        found[node], done = update, node.end
    return found


def is_in_pragma(mention: SyntaxNode) -> bool:
    """Whether a name stands in a clause such as `reduction`, ahead of its statement."""
    return bool(mention.parent and mention.start < mention.parent.start)


def _discarded(node: SyntaxNode) -> SyntaxNode:
    """The statement around a node, or the part of that statement that commas set apart."""
    path = [node]
    while not path[-1].kind.endswith(("_statement", "declaration")) and path[-1].parent:
        path.append(path[-1].parent)
    if path[-1].kind == "expression_statement" and path[-2].kind == "comma_expression":
        return next(each for each in path[-2::-1] if each.kind != "comma_expression")
    return path[-1]


def one_operation(updates: dict[SyntaxNode, Update] | None) -> str | None:
    """The reduction that all of some updates belong to, if there is one."""
    operations = {update.operation for update in (updates or {}).values()}
    return operations.pop() if len(operations) == 1 else None
