"""Orders the calls that share Python objects, as the hazard maps order those that share arrays.

A call reads its objects when it is issued, to find its operands. So it cannot be queued behind an
earlier call that may still assign to them: its caller has to wait. On a GPU a signalled body has
run by the time its call returns, so only assignments that need a download make anyone wait.
"""

import os
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

from offload.errors import ClauseError
from offload.runtime.call.changes import Change
from offload.runtime.call.containers import CELL, INSTANCE, OBJECT_ARRAY, Builtin, kind_of
from offload.runtime.call.namespaces import NAMESPACE
from offload.runtime.call.reach import Reach, is_own
from offload.runtime.call.walk import Edge
from offload.runtime.mapping.operands import is_array_type
from offload.runtime.scheduling.operation import NEW, Operation
from offload.runtime.scheduling.scheduler import Scheduler

active: dict["Turn", None] = {}
_changed = threading.Condition()
# Each item is a serial number and the ids of the objects that a recent call may have written.
_ended: deque[tuple[int, Collection[int]]] = deque([(0, ())], maxlen=64)


class Turn:
    """One call's claim on objects, by their ids. `token` is any object that is the call's own."""

    def __init__(self, reach: Reach, arrays: Iterable[int], token: object, in_pieces: bool) -> None:
        copied = reach.above(arrays)
        edges = reach.edges | reach.logs
        arguments = {key for key, edge in edges.items() if edge.origin.owner is not None}
        # A pipeline refuses any change to a stand-in.
        changeable = arguments - copied.keys() if in_pieces else arguments | copied.keys()
        self.writes: Collection[int] = may_change(reach, changeable)
        self._uses = reach.nodes.keys() | arguments
        self._logs = set(reach.logs)
        # Assigning to these objects would undo what a later call has added to them meanwhile.
        self._replaces = self.writes
        # The body reads these objects when it runs, and not when the call is issued.
        self._shares = arguments - copied.keys()
        # Over globals that lead to no device array, calls wait for each other only if the same
        # thread issued them.
        self._globals = {key for key in edges.keys() - arguments if _is_mutable(reach, key)}
        self._global_writes = {key for key in self._globals if _is_changed(reach, edges[key])}
        self._issuer = threading.get_ident()
        # Whether another body may add to one of those globals while this body runs.
        self.is_contended = False
        self._token = id(token)
        # This is the issuing thread. It becomes None once the call has been issued.
        self._thread: int | None = threading.get_ident()
        self._operation: tuple[Scheduler, weakref.ref[Operation]] | None = None

    def take(self, since: int) -> bool:
        """Claims the objects for this call.

        Gives False instead, after any wait, if the objects may have changed since `begin`.
        """
        with _changed:
            earlier = [turn for turn in active if self._follows(turn)]
            missed = _ended[0][0] > since + 1
            if not earlier and not missed and (_ended[-1][0] == since or self._is_fresh(since)):
                for turn in active if self._globals else ():
                    if not turn._globals.isdisjoint(self._globals):
                        turn.is_contended = self.is_contended = True
                active[self] = None
                return True
        for turn in earlier:
            turn.wait()
        return False

    def ran(self, pending: Sequence[Change]) -> None:
        """Called after the body. `pending` has the assignments that wait for a download."""
        with _changed:
            if pending:
                self._note_writes()
                self.writes = {id(change.target) for change in pending}
                self._replaces = {id(change.target) for change in pending if not change.shared}
                self._shares = self._globals = self._global_writes = set()
            else:
                self._end()

    def wait(self) -> None:
        """Blocks until the call has ended."""
        with _changed:
            if self in active and self._thread == threading.get_ident():
                raise ClauseError(
                    "this call needs an object that an unfinished call on the same thread may "
                    "assign to. In a signal handler, set a flag and act on it after that call."
                )
            _changed.wait_for(lambda: self._thread is None or self not in active)
        if self in active and self._operation and (operation := self._operation[1]()):
            self._operation[0].wait(operation)
        if self._is_over():
            with _changed:
                self._end()

    def _follows(self, earlier: "Turn") -> bool:
        reads_its_writes = not self._uses.isdisjoint(earlier.writes)
        if earlier._issuer == self._issuer and earlier._thread is None:
            reads_its_writes |= not self._uses.isdisjoint(earlier._global_writes)
        if reads_its_writes or not self._logs.isdisjoint(earlier._replaces):
            return True
        return not earlier._shares.isdisjoint(self.writes)

    def _is_fresh(self, since: int) -> bool:
        return all(count <= since or self._uses.isdisjoint(writes) for count, writes in _ended)

    def _is_over(self) -> bool:
        operation = self._operation and self._operation[1]()
        return self._thread is None and (operation is None or operation.retired)

    def _note_writes(self) -> None:
        if self.writes or self._global_writes:
            _ended.append((_ended[-1][0] + 1, {*self.writes, *self._global_writes}))

    def _end(self) -> None:
        if self in active:
            self._note_writes()
            del active[self]
            _changed.notify_all()


def begin(values: Sequence[Any] = ()) -> int:
    """Before a call reads its objects: waits for the calls that may assign to `values`."""
    if active:
        ids = set(map(id, values))
        for turn in [*active]:
            if turn._is_over() or not ids.isdisjoint(turn.writes):
                turn.wait()
    return _ended[-1][0]


def issued(token: object, scheduler: Scheduler, operation: Operation | None) -> None:
    """Called whenever a call returns or raises. Its turn lasts while the call is in flight."""
    with _changed:
        for turn in [turn for turn in active if turn._token == id(token) and turn._thread]:
            if operation is not None and operation.state is not NEW:
                turn._operation = scheduler, weakref.ref(operation)
            turn._thread = None
            if turn._is_over():
                turn._end()
        _changed.notify_all()


def _is_mutable(reach: Reach, key: int) -> bool:
    return key in reach.logs or reach.nodes[key].kind.mutable


def _is_changed(reach: Reach, edge: Edge) -> bool:
    """Whether the code plainly changes a container or an instance."""
    node = reach.nodes.get(id(edge.value))
    if node is not None and node.kind is INSTANCE:
        return not reach.names.rebound.isdisjoint(node.attributes)
    return (node is None or isinstance(node.kind, Builtin)) and edge.key in reach.names.restructured


def may_change(reach: Reach, candidates: set[int]) -> set[int]:
    """The ids among `candidates` of the objects that the code may assign to."""
    names, found = reach.names, set()
    assigned = names.updated | names.rebound
    instances = [node for node in reach.nodes.values() if node.kind is INSTANCE]
    # `+=` on an array changes only its elements, and the hazard maps order such changes.
    classes = {
        type(node.value)
        for node in instances
        for name in assigned.intersection(node.attributes)
        if name in names.rebound or not is_array_type(type(node.attributes[name]))
    }
    adds_attribute = names.assigns_any or assigned.difference(
        *(node.attributes for node in instances)
    )
    # A key that the walk never met, or that the body rebinds, could stand for any container.
    rebound = names.rebound | names.stored
    changes_any = names.mutates_any or any(
        key not in reach.keys or key.rstrip("[]") in rebound for key in names.restructured
    )
    values = [node.value for node in reach.nodes.values()]
    cached = {each.attrname or "" for each in values if type(each) is cached_property}
    for key in candidates:
        edge = reach.edges.get(key) or reach.logs.get(key)
        node = reach.nodes.get(key)
        kind = node.kind if node else kind_of(type(reach.logs[key].value))
        if kind is NAMESPACE and node is not None:
            changes = not (names.stored | names.assigned).isdisjoint(node.attributes)
        elif edge is None:
            changes = False
        elif kind is CELL:
            changes = edge.key in names.stored
        elif isinstance(kind, Builtin):
            has_attributes = assigned and type(edge.value).__dictoffset__
            changes = changes_any or edge.key in names.mutated or bool(has_attributes)
            is_reached_otherwise = reach.has_other_key(edge) or _is_librarys(reach, edge)
            changes = changes or (bool(names.mutated) and is_reached_otherwise)
            # Reading a defaultdict may add to it.
            changes = changes or isinstance(edge.value, defaultdict)
        elif kind is OBJECT_ARRAY:
            changes = changes_any or bool(names.mutated)
        elif kind is INSTANCE and node is not None:
            uncached = cached.difference(node.attributes)
            changes = bool(adds_attribute) or type(edge.value) in classes
            changes = changes or any(hasattr(type(edge.value), name) for name in uncached)
        else:
            changes = False
        if changes:
            found.add(key)
    return found


def _is_librarys(reach: Reach, edge: Edge) -> bool:
    """Whether a container is inside a `UserDict` or the like, whose code the walk does not read.

    That code may change the container.
    """
    outer = reach.edges.get(id(edge.holder))
    return not is_own(edge.holder) or (outer is not None and not is_own(outer.holder))


def _in_child() -> None:
    global _changed
    _changed = threading.Condition()
    active.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
