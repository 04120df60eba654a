"""A body whose code names nothing that changes from call to call is walked and rebound once."""

from collections.abc import Callable
from functools import partial
from types import CellType
from typing import Any

from offload.runtime.call import packages
from offload.runtime.call.bytecode import names_in
from offload.runtime.call.compiling import Rewrite
from offload.runtime.call.containers import ATOMS, CELL, Registered
from offload.runtime.call.graph import FUNCTION, Node
from offload.runtime.call.namespaces import MISSING, MODULE, NAMESPACE
from offload.runtime.call.overrides import CLASS
from offload.runtime.call.reach import Reach
from offload.runtime.call.stand_ins import StandIns
from offload.runtime.context import Translate

# Code can change an array's shape or flags through these, as well as by assigning an attribute.
_IN_PLACE = frozenset({"flags", "setflags", "resize", "__setattr__", "__setstate__", "__set__"})


class CachedCode:
    """It is valid while `is_current`. Its `reach` is None if every call has to walk the code."""

    def __init__(self, function: Any) -> None:
        reach = Reach()
        reach.add_body(function)
        reach.walk()
        self.reach = reach if _is_fixed(reach) else None
        self.launches = not packages.LAUNCHERS.isdisjoint(reach.packages)
        self.has_opaque = bool(reach.opaque)
        names = reach.names
        assigns = bool(names.assigned) or names.assigns_any or names.reads_any
        self.may_spoil_views = assigns or not _IN_PLACE.isdisjoint(names.attributes)
        self.scalars: list[Callable[[], Any]] = []  # Each reads a variable that holds a scalar.
        self.rebound: dict[tuple[Translate, Rewrite | None], Any] = {}
        self._function = function
        # Each pair has the reader of a name, and the object or the scalar type that it must give.
        self.watched: list[tuple[Callable[[], Any], Any]] = []
        for node in reach.nodes.values() if self.reach else ():
            if node.kind is FUNCTION:
                self._watch_builtins(node.value)
            if type(node.value) is partial:
                self._watch_keywords(node.value.keywords)
            elif node.kind is NAMESPACE:
                for name in node.attributes:
                    self._watch(partial(node.value.get, name, MISSING))
            elif node.kind is CELL:
                self._watch(partial(_contents, node.value))
            elif node.kind is MODULE:
                self._watch(partial(_gained, vars(node.value), len(vars(node.value))))
            elif node.kind is FUNCTION and node.value is not function:
                self._watch(partial(getattr, node.value, "__code__"))
                if node.items[1]:
                    self._watch(partial(getattr, node.value, "__defaults__"))
                for name in node.items[2] or ():
                    self._watch(partial(_keyword_default, node.value, name))

    def is_current(self) -> bool:
        """Whether every name still means the same object, or a scalar of the same type."""
        for read, expected in self.watched:
            value = read()
            if value is not expected and type(value) is not expected:
                return False
        return True

    def rebind(self, translate: Translate, rewrite: Rewrite | None) -> Any:
        """The function for one array library, compiled or not. `rebound` has it afterwards."""
        assert self.reach is not None
        function = self.rebound.get((translate, rewrite))
        if function is None:
            function = StandIns(self.reach, {}, translate, rewrite).of(self._function)
            # An entry for another library would keep its backend alive.
            kept = {key: each for key, each in self.rebound.items() if key == (translate, None)}
            self.rebound = kept | {(translate, rewrite): function}
        return function

    def _watch_builtins(self, function: Any) -> None:
        """A global that is defined later may hide a built-in name that the function uses."""
        code, namespace = function.__code__, function.__globals__
        for name in names_in(code).variables.difference(code.co_freevars, namespace):
            self._watch(partial(namespace.get, name, MISSING))

    def _watch_keywords(self, keywords: dict[str, Any]) -> None:
        """The copy of a `partial` has its keywords' values, so even a scalar must stay the same."""
        self._watch(partial(_gained, keywords, len(keywords)))
        self.watched += [(partial(keywords.get, k, MISSING), v) for k, v in keywords.items()]

    def _watch(self, read: Callable[[], Any]) -> None:
        value = read()
        self.watched.append((read, type(value) if type(value) in ATOMS else value))
        if type(value) in ATOMS:
            self.scalars.append(read)


def _is_fixed(reach: Reach) -> bool:
    names = reach.names
    if reach.wanted or reach.others or reach.logs or reach.caches or names.stored:
        return False
    if reach.identifying:
        return False
    if any(level or packages.is_users(name.partition(".")[0]) for name, level in names.imports):
        return False
    assigns = bool(names.assigned) or names.assigns_any
    return not any(_can_change(node, assigns) for node in reach.nodes.values())


def _can_change(node: Node, assigns: bool) -> bool:
    """Whether an object could come to hold other things, unseen by `is_current`."""
    if node.kind is CLASS or node.kind is MODULE:
        return assigns or bool(node.attributes)
    if node.kind is NAMESPACE or node.kind is CELL:
        return False
    return node.kind.mutable or isinstance(node.kind, Registered)


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _keyword_default(function: Any, name: str) -> Any:
    return (function.__kwdefaults__ or {}).get(name, MISSING)


def _gained(namespace: dict[str, Any], count: int) -> Any:
    """A module that has gained a name may have one that the body uses."""
    return MISSING if len(namespace) == count else namespace
