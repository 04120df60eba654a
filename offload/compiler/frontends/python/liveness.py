"""Which of a function's variables may still be read at each of its statements.

A region hands back only those, which is what lets it keep a temporary array out of memory.
"""

import ast
from collections.abc import Iterable
from typing import NamedTuple

Live = frozenset[str]
_NONE: Live = frozenset()
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.GeneratorExp)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def names_read(node: ast.AST) -> Live:
    """The variables that a node may read or delete. It may name too many, and never too few."""
    if isinstance(node, ast.Name):
        return _NONE if isinstance(node.ctx, ast.Store) else frozenset({node.id})
    if isinstance(node, ast.Nonlocal):
        return frozenset(node.names)
    found = _NONE.union(*map(names_read, ast.iter_child_nodes(node)))
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        return found | {node.target.id}
    if isinstance(node, _COMPREHENSIONS):
        own = names_assigned(each.target for each in node.generators)
        return (found - own) | names_read(node.generators[0].iter)
    return found


def names_assigned(nodes: Iterable[ast.AST]) -> Live:
    """The variables that some nodes may assign."""
    found = (each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name))
    return frozenset(each.id for each in found if isinstance(each.ctx, ast.Store))


def names_defined(nodes: Iterable[ast.AST]) -> Live:
    """The variables that these very nodes bind other than by assignment, as `def` and `case` do."""
    fields = (getattr(each, x, None) for each in nodes for x in ("name", "asname", "rest", "arg"))
    return frozenset(each for each in fields if isinstance(each, str))


class _Jumps(NamedTuple):
    """What is live where control may go other than to the next statement."""

    always: Live  # Closures and enclosing handlers may read these at any time.
    at_break: Live = _NONE
    at_continue: Live = _NONE


class Liveness:
    """`after` has each statement. The others have each loop, for the two ends of its body."""

    def __init__(self, body: list[ast.stmt]) -> None:
        self.after: dict[ast.stmt, Live] = {}
        self.at_start: dict[ast.stmt, Live] = {}
        self.after_body: dict[ast.stmt, Live] = {}
        self._read: dict[ast.AST, Live] = {}
        nodes = [each for node in body for each in ast.walk(node)]
        sums = (x for x in nodes if isinstance(x, ast.Call) and getattr(x.func, "id", "") == "sum")
        used_up = {
            each for call in sums for each in call.args if isinstance(each, ast.GeneratorExp)
        }
        scopes = (each for each in nodes if isinstance(each, _SCOPES) and each not in used_up)
        captured = _NONE.union(*map(names_read, scopes))
        self._block(body, captured, _Jumps(captured))

    def _reads(self, node: ast.AST) -> Live:
        if node not in self._read:
            self._read[node] = names_read(node)
        return self._read[node]

    def _block(self, body: list[ast.stmt], live: Live, jumps: _Jumps) -> Live:
        for statement in reversed(body):
            live |= jumps.always
            self.after[statement] = jumps.always if isinstance(statement, ast.Return) else live
            live = self._statement(statement, live, jumps) | jumps.always
        return live

    def _statement(self, node: ast.stmt, live: Live, jumps: _Jumps) -> Live:
        if isinstance(node, ast.If):
            branches = (self._block(each, live, jumps) for each in (node.body, node.orelse))
            return self._reads(node.test).union(*branches)
        if isinstance(node, ast.For | ast.While):
            return self._loop(node, live, jumps)
        if isinstance(node, ast.Try | ast.With):
            # An exception may pass from any statement to a handler, or to what follows.
            later = [*node.handlers, *node.finalbody] if isinstance(node, ast.Try) else node.items
            always = live.union(jumps.always, *jumps[1:], *map(self._reads, later))
            blocks = [node.body]
            if isinstance(node, ast.Try):
                blocks = [node.body + node.orelse, node.finalbody, *(h.body for h in node.handlers)]
            inner = jumps._replace(always=always)
            return always.union(*(self._block(each, always, inner) for each in blocks))
        if isinstance(node, ast.Break | ast.Continue):
            return jumps.at_break if isinstance(node, ast.Break) else jumps.at_continue
        if isinstance(node, ast.Return):
            return self._reads(node)
        if isinstance(node, ast.Assign):
            live -= _certain_targets(node.targets)
        elif hasattr(node, "body") or hasattr(node, "cases"):
            live = live.union(*jumps)
        return live | self._reads(node)

    def _loop(self, node: ast.For | ast.While, live: Live, jumps: _Jumps) -> Live:
        head = self._block(node.orelse, live, jumps)
        if isinstance(node, ast.While):
            head |= self._reads(node.test)
        while True:
            start = self._block(node.body, head, _Jumps(jumps.always, live, head))
            if isinstance(node, ast.For):
                start = (start - _certain_targets([node.target])) | self._reads(node.target)
            if start <= head:
                break
            head |= start
        self.after_body[node] = head
        self.at_start[node] = start if isinstance(node, ast.For) else head
        return head | self._reads(node.iter) if isinstance(node, ast.For) else head


def _certain_targets(targets: list[ast.expr]) -> Live:
    found = {each.id for each in targets if isinstance(each, ast.Name)}
    nested = (each.elts for each in targets if isinstance(each, ast.Tuple | ast.List))
    return frozenset(found).union(*map(_certain_targets, nested))
