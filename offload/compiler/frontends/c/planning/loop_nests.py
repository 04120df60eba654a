"""Counted loops, and the perfect nests that they form."""

from __future__ import annotations

from dataclasses import dataclass, field

from offload.clauses import c_types
from offload.compiler.frontends.c.analysis.flow import jumps_out
from offload.compiler.frontends.c.analysis.lvalues import changes, is_lvalue, is_quiet, origin
from offload.compiler.frontends.c.analysis.program import CProgram
from offload.compiler.frontends.c.analysis.sharing import loop_index
from offload.compiler.frontends.c.analysis.updates import as_update
from offload.compiler.frontends.c.reading.tree import Symbol, SyntaxNode
from offload.compiler.frontends.c.reading.types import integer_of, type_of

GRID_AXES = 3
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "!=": "!="}


@dataclass
class CountedLoop:
    """`for (index = first; index comparison bound; index sign= step)`."""

    node: SyntaxNode
    index: Symbol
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

    @property
    def index_type(self) -> str:
        return c_types.spelling(self.index.type.code)

    @property
    def constant_step(self) -> int | None:
        size = integer_of(self.step) if self.step else 1
        is_small = size is not None and abs(size) <= c_types.limits(self.index.type.code)[1] // 2
        return None if size is None or not is_small else size if self.sign == "+" else -size


def counted(node: SyntaxNode, program: CProgram) -> CountedLoop | None:
    """`node` as a `CountedLoop` if its head alone says how often it runs, and otherwise None."""
    start, test, advance = (node.get(role) for role in ("initializer", "condition", "update"))
    if node.kind != "for_statement" or not start or not test or not advance:
        return None
    index, first = loop_index(node), start.get("right")
    if start.kind == "declaration" and len(start.all("declarator")) == 1:
        index = program.names.declared.get(next(start["declarator"].walk("identifier")))
        first = index.value if index else None
    update, test = as_update(advance), test.bare
    if not index or not first or not update or test.operator not in _MIRRORED:
        return None
    if update.target.variable is not index or update.sign not in ("+", "-") or update.is_reversed:
        return None
    comparison, bound = test.operator, test["right"]
    if test["left"].bare.variable is not index:
        comparison, bound = _MIRRORED[comparison], test["left"]
        if test["right"].bare.variable is not index:
            return None
    body, steps = node["body"], update.operands
    if not index.type.is_integer or changes(index, body) or jumps_out(body, "break_statement"):
        return None
    if first.kind.endswith("_list") or steps[1:] or not all(type_of(s).is_integer for s in steps):
        return None
    loop = CountedLoop(node, index, first, comparison, bound, update.sign, next(iter(steps), None))
    return None if any(map(index.is_in, loop.limits[1:])) else loop


def is_steady(expression: SyntaxNode, outer: SyntaxNode, reads_memory: bool = False) -> bool:
    """Whether the host can evaluate an expression in the loop `outer` once, before the loop."""
    for node in filter(is_lvalue, expression.walk()):
        variable = origin(node).variable
        if not variable and not reads_memory:
            return False
        if variable and (outer.holds(variable.node) or changes(variable, outer)):
            return False
    return is_quiet(expression)


def is_skip(statement: SyntaxNode) -> bool:
    """Whether the statement is `if (...) continue;`."""
    if statement.kind != "if_statement" or statement.get("alternative"):
        return False
    return [each.kind for each in statement["consequence"].statements] == ["continue_statement"]


def nest(outer: CountedLoop, program: CProgram) -> list[CountedLoop]:
    """The directly nested loops, from `outer` inwards, whose limits do not depend on each other.

    Their limits may read memory. The caller has to know that the nest does not change it.
    """
    loops = [outer]
    while len(loops) < GRID_AXES and (statements := loops[-1].node["body"].statements):
        *preamble, last = statements
        inner = counted(last, program)
        if not inner or any(each.words != {"simd"} or each.lists for each in last.directives):
            break
        if any(inner.index is loop.index for loop in loops):
            break
        if not all(is_quiet(p) and (p.kind == "declaration" or is_skip(p)) for p in preamble):
            break
        # The host evaluates the limits, whereas a skip may guard against a bad divisor or address.
        is_guarded = any(map(is_skip, [*preamble, *(p for each in loops for p in each.preamble)]))
        divides = any(n.operator in ("/", "%") for limit in inner.limits for n in limit.walk())
        if is_guarded and divides:
            break
        if not all(is_steady(limit, outer.node, not is_guarded) for limit in inner.limits):
            break
        inner.preamble = preamble
        loops.append(inner)
    return loops
