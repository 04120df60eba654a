"""OpenMP's rules for which variables a construct makes private."""

from __future__ import annotations

from offload.compiler.frontends.c.reading.tree import LOOPS, OmpDirective, Symbol, SyntaxNode
from offload.compiler.frontends.c.reading.types import integer_of

# The final value of a variable in one of these clauses is given to the original.
KEEPING = ("lastprivate", "conditional", "linear", "reduction")
# Only one thread of a team runs the statement under one of these constructs.
BY_ONE_THREAD = ("single", "master", "masked", "sections")


def loop_index(loop: SyntaxNode) -> Symbol | None:
    """The outer variable that a `for` loop starts by setting."""
    start = loop.get("initializer")
    if start and start.kind == "assignment_expression" and start.operator == "=":
        return start["left"].bare.variable
    return None


def collapsed(loop: SyntaxNode, directive: OmpDirective) -> list[SyntaxNode]:
    """The loops that a directive covers, from the outermost, as far as they are nested."""
    given = directive.values.get("collapse")
    depth, loops = (integer_of(given) or 1) if given else 1, [loop]
    while len(loops) < depth and loops[-1].kind == "for_statement":
        inner = [each for each in loops[-1]["body"].statements if each.kind == "for_statement"]
        if len(inner) != 1:
            break
        loops += inner
    return loops


def privates(node: SyntaxNode, directive: OmpDirective) -> dict[Symbol, bool]:
    """The variables whose originals a directive leaves untouched, and if each starts as a copy."""
    found: dict[Symbol, bool] = {}
    if "for" in directive.words and "simd" not in directive.words:
        found = dict.fromkeys(filter(None, map(loop_index, collapsed(node, directive))), False)
    if "task" in directive.words:
        found = dict.fromkeys(_captured_by_task(node, directive), True)
    found |= dict.fromkeys(directive.listed("private"), False)
    found |= dict.fromkeys(directive.listed("firstprivate"), True)
    kept = directive.listed(*KEEPING)
    return {v: first for v, first in found.items() if v not in kept and not node.holds(v.node)}


def all_privates(node: SyntaxNode) -> dict[Symbol, bool]:
    """As `privates`, for all the directives of a statement. The outermost one decides."""
    return {v: first for each in node.directives[::-1] for v, first in privates(node, each).items()}


def _captured_by_task(task: SyntaxNode, directive: OmpDirective) -> list[Symbol]:
    """The variables that a task copies by default: those that its team does not share."""
    if "default shared" in directive.words:
        return []
    shared, team = directive.listed("shared"), team_of(task)
    names = dict.fromkeys(name.variable for name in task.walk("identifier"))
    return [
        each
        for each in names
        if each and each not in shared and not (each.is_type or task.holds(each.node))
        if is_per_thread(each, task, team)
    ]


def team_of(node: SyntaxNode) -> SyntaxNode | None:
    """The innermost parallel region that is `node` or is around it in the same function."""
    return next((each for each in (node, *node.ancestors()) if each.directive("parallel")), None)


def is_per_thread(variable: Symbol, node: SyntaxNode, team: SyntaxNode | None) -> bool:
    """Whether each thread of `team` has its own `variable` when it reaches the statement `node`.

    With no `team` in sight, the function that holds `node` is called by each thread.
    """
    for each in (node, *node.ancestors()):
        for directive in each.directives:
            if each is node and directive.words.isdisjoint(("parallel", "single")):
                continue
            is_index = "for" in directive.words and variable is loop_index(each)
            if is_index or variable in directive.listed("private", "firstprivate", *KEEPING):
                return True
        if each is team:
            return team.holds(variable.node)
    return bool(variable.function) and "static" not in variable.words


def starts_with_value(variable: Symbol, loop: SyntaxNode) -> bool:
    """Whether a thread's own variable may have been given a value when the thread starts a loop.

    If it has not, each iteration has to set what it reads, since any of them may be the first.
    """
    team = team_of(loop)
    scope = team or loop.inside("function_definition") or loop
    constructs = (each for each in (loop, *loop.ancestors()) if scope.holds(each))
    if any(variable in d.listed("firstprivate") for each in constructs for d in each.directives):
        return True
    if scope.holds(variable.node) and (variable.value or variable.is_parameter):
        return True
    return len(variable.mentions_in(scope)) > len(variable.mentions_in(loop))


def may_spin(node: SyntaxNode) -> bool:
    """Whether a thread may repeat a protected read until another thread has changed the value."""
    if not (node.directive("critical") or node.directive("read")):
        return False
    loop, team = node.inside(*LOOPS), team_of(node)
    return bool(loop and not loop.get("update") and (not team or team.holds(loop)))


def reaches_original(mention: SyntaxNode, within: SyntaxNode) -> bool:
    """Whether a mention means the variable itself, and no private copy made inside `within`."""
    for each in mention.ancestors():
        if each.directives and each.holds(mention) and mention.variable in all_privates(each):
            return False
        if each is within:
            break
    return True
