"""Counted loops, and the perfect nests that they form."""

from __future__ import annotations

from dataclasses import dataclass, field

from offload.compiler.frontends.c.analysis.flow import as_update, breaks
from offload.compiler.frontends.c.analysis.lvalues import Lvalues, is_integer, is_lvalue
from offload.compiler.frontends.c.reading.syntax import Symbol, SyntaxNode

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "!=": "!="}
_INTEGERS = {"1": "char", "2": "short", "4": "int", "8": "long"}


def loop_index(loop: SyntaxNode) -> Symbol | None:
    """The variable that a `for` loop starts by setting."""
    start = loop.get("initializer")
    if start and start.kind == "assignment_expression" and start.operator == "=":
        return start["left"].bare.variable
    return None


def integer_name(code: object) -> str:
    """C's name for the integer type that NumPy calls `code`."""
    return f"{'unsigned' if str(code)[0] == 'u' else 'signed'} {_INTEGERS[str(code)[1]]}"


@dataclass
class CountedLoop:
    """`for (index = first; index comparison bound; index sign= step)`."""

    node: SyntaxNode
    index: Symbol
    index_type: str
    first: SyntaxNode
    comparison: str
    bound: SyntaxNode
    sign: str
    step: SyntaxNode | None  # None stands for a step of 1.
    # The declarations and skips that stand between the enclosing loop's head and this loop.
    preamble: list[SyntaxNode] = field(default_factory=list)

    @property
    def limits(self) -> list[SyntaxNode]:
        return [self.first, self.bound, *filter(None, [self.step])]


def counted(node: SyntaxNode, lvalues: Lvalues) -> CountedLoop | None:
    """`node` as a `CountedLoop` if its head alone says how often it runs, and otherwise None."""
    start, test, advance = (node.get(role) for role in ("initializer", "condition", "update"))
    if node.kind != "for_statement" or not start or not test or not advance:
        return None
    index, first = loop_index(node), start.get("right")
    if start.kind == "declaration" and len(start.all("declarator")) == 1:
        index = lvalues.declared.get(next(start["declarator"].walk("identifier")))
        first = index.value if index else None
    update, test = as_update(advance), test.bare
    if not index or not first or not update or test.operator not in _MIRRORED:
        return None
    if update.target.variable is not index or update.sign not in ("+", "-"):
        return None
    comparison, bound = test.operator, test["right"]
    if test["left"].bare.variable is not index:
        comparison, bound = _MIRRORED[comparison], test["left"]
        if test["right"].bare.variable is not index:
            return None
    type_ = lvalues.type_of(update.target)
    if not is_integer(type_) or lvalues.changes(index, node["body"]) or breaks(node["body"]):
        return None
    if first.kind in ("initializer_list", "argument_list") or (
        update.operand and not is_integer(lvalues.type_of(update.operand))
    ):
        return None
    name = integer_name(type_.base)
    loop = CountedLoop(node, index, name, first, comparison, bound, update.sign, update.operand)
    uses_index = (m for limit in loop.limits[1:] for m in index.mentions if limit.holds(m))
    return None if any(uses_index) else loop


def is_steady(
    expression: SyntaxNode, outer: SyntaxNode, lvalues: Lvalues, reads_memory: bool
) -> bool:
    """Whether the host can evaluate an expression in the loop `outer` once, before the loop."""
    if not lvalues.is_quiet(expression):
        return False
    for node in expression.walk():
        if is_lvalue(node):
            variable = lvalues.origin(node).variable
            if not variable and not reads_memory:
                return False
            if variable and (outer.holds(variable.node) or lvalues.changes(variable, outer)):
                return False
    return True


def is_skip(statement: SyntaxNode) -> bool:
    """Whether the statement is `if (...) continue;`."""
    if statement.kind != "if_statement" or statement.get("alternative"):
        return False
    return [each.kind for each in statement["consequence"].statements] == ["continue_statement"]


def nest(outer: CountedLoop, declared: int, lvalues: Lvalues) -> list[CountedLoop]:
    """Up to three directly nested loops, from `outer` inwards, with independent limits.

    A pragma covers the first `declared` loops, and OpenMP fixes the limits of those loops on entry.
    """
    loops = [outer]
    while len(loops) < 3 and (statements := loops[-1].node["body"].statements):
        *preamble, last = statements
        inner = counted(last, lvalues)
        if not inner or any(d.words != {"simd"} or d.private for d in last.directives):
            break
        if any(inner.index is loop.index for loop in loops):
            break
        if not all(
            lvalues.is_quiet(p) and (p.kind == "declaration" or is_skip(p)) for p in preamble
        ):
            break
        divides = (n.operator in ("/", "%") for limit in inner.limits for n in limit.walk())
        if any(map(is_skip, preamble)) and any(divides):
            break  # The host would divide, whereas the skip may guard against a divisor of 0.
        covered = len(loops) < declared
        if not all(is_steady(limit, outer.node, lvalues, covered) for limit in inner.limits):
            break
        inner.preamble = preamble
        loops.append(inner)
    return loops
