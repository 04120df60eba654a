"""The objects that a body gets: copies of those that lead to the device, and the rest unchanged."""

import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from types import CodeType, ModuleType
from typing import Any

from offload.backends.body import active
from offload.runtime.call import containers, packages, sparse
from offload.runtime.call.attributes import (
    attributes_of,
    delete_attribute,
    has_slots,
    own_dict,
    set_attribute,
)
from offload.runtime.call.changes import Change, Tail, Watch
from offload.runtime.call.compiling import Rewrite
from offload.runtime.call.containers import INSTANCE, LIST, SPARSE, Kind, Registered, kind_of
from offload.runtime.call.graph import FUNCTION, Copies, Node
from offload.runtime.call.lazy import ONLY_ITEMS, CachedFunction, LazyList
from offload.runtime.call.namespaces import MISSING, NAMESPACE, Globals
from offload.runtime.call.overrides import CLASS, Member, Overrides
from offload.runtime.call.reach import CACHE, Reach
from offload.runtime.context import Translate
from offload.runtime.mapping.operands import per_type


class _Current(threading.local):
    stand_ins: "StandIns | None" = None


current = _Current()


def _original_id(value: Any, /) -> int:
    """Replaces `id` in a body, and gives a stand-in the id of its original.

    State that is keyed by `id` has to find the same object in the next call.
    """
    stand_ins = current.stand_ins
    return id(value if stand_ins is None else stand_ins.originals.get(id(value), value))


class _Only(Kind):
    """A kind that reads only the attributes in `names`, by calling `get` like `getattr`."""

    def __init__(self, names: Iterable[str], get: Callable[[Any, str, Any], Any]) -> None:
        self._names = [*names]
        self._get = get

    def attributes(self, value: Any) -> dict[str, Any]:
        found = {name: self._get(value, name, MISSING) for name in self._names}
        return {name: item for name, item in found.items() if item is not MISSING}


class StandIns(Copies):
    """The stand-ins for one run of a body.

    `arrays` maps the id of each of the caller's arrays to that array and its device view.
    """

    def __init__(
        self,
        reach: Reach,
        arrays: dict[int, tuple[Any, Any]],
        translate: Translate,
        rewrite: Rewrite | None,
        borrow: Callable[[Any], Any] = lambda array: array,
        needs_device: Iterable[int] = (),
    ) -> None:
        """Makes the stand-ins for everything in `reach`.

        `borrow` maps an array that is found while the body runs. A cached function that leads to
        one of the arrays in `needs_device` must not fill its real cache.
        """
        super().__init__({key: view for key, (_, view) in arrays.items()})
        self.reach = reach
        self.originals = {id(view): array for array, view in arrays.values()}
        # The objects that were found while the body ran, each with the walk that found it.
        self._late_objects: dict[int, Reach] = {}
        self._translate = translate
        self._rewrite = rewrite
        self._borrow = borrow
        self._needs_device = needs_device
        self._copied: list[Node] = []
        self._watches: list[Watch] = []
        self._overrides: dict[Member, Any] = {}
        self._add(reach, [*arrays])

    def call(self, function: Callable[[], Any]) -> Any:
        """Runs the body."""
        outer, current.stand_ins = current.stand_ins, self
        was_migrated = active.is_migrated
        try:
            if not self._overrides:
                return function()
            with Overrides(self._overrides):
                return function()
        finally:
            current.stand_ins = outer
            # The stand-ins must have their own arrays again before their changes are read.
            if active.abandon_migration is not None and not was_migrated:
                active.abandon_migration()

    def changes(self) -> list[Change]:
        """What the body has done to the objects that it could reach."""
        return [change for watch in self._watches if (change := watch.change())]

    def is_callers(self, value: Any) -> bool:
        """Whether `value` is an object of the caller's that a walk came upon."""
        key = id(value)
        return key in self.reach.holders or key in self.reach.nodes or key in self._late_objects

    def release(self) -> None:
        """Makes every stand-in refer to the caller's objects.

        That frees the device's arrays without waiting for a garbage collection. A stand-in that
        something has kept then acts as its original.
        """
        for node in self._copied:
            kind, made = node.kind, self.made[id(node.value)]
            if kind is NAMESPACE:
                made.reset()
                continue
            if node.items or kind is not INSTANCE:
                kind.fill(made, node.items)
            if kind is INSTANCE:
                _point_at(made, node)
        self._copied, self._watches, self._overrides = [], [], {}
        self.made, self.originals, self._borrow = {}, {}, lambda array: array

    def built(self, node: Node, made: Any) -> Any:
        """Watches the attributes of an object that was built in one step, and translates it."""
        kind, value = node.kind, node.value
        if kind is FUNCTION:
            made.__code__ = self._code_for(value)
        elif kind is SPARSE:
            parts = _Only(sparse.PARTS[value.format], getattr)
            self._watches.append(Watch(value, made, containers.THROUGH_SETATTR, parts))
        elif isinstance(kind, Registered) and type(made) is type(value) and made is not value:
            self._watches.append(Watch(value, made, INSTANCE))
        return self._translate(made) if id(value) in self.reach.libraries else made

    def _code_for(self, function: Any) -> CodeType:
        code: CodeType = function.__code__
        if self._rewrite is None or not packages.is_users(packages.package_of(function)):
            return code
        return self._rewrite(code, self.reach.names.needs_device)

    def _add(self, reach: Reach, replaced: list[int]) -> None:
        """Makes the stand-ins for one walk. The walk's arrays must be in `self.made` already."""
        made = self.made
        for key, value in reach.libraries.items():
            if (translated := self._translate(value)) is not value:
                made[key] = translated
                self.originals.setdefault(id(translated), value)
                replaced.append(key)
        special = [*reach.lazy, *reach.caches, *reach.identifying]
        if reach.importing and self._translate(sys.modules["numpy"]) is not sys.modules["numpy"]:
            special += reach.importing
        if self._rewrite is not None:
            functions = (node.value for node in reach.nodes.values() if node.kind is FUNCTION)
            special += [id(each) for each in functions if self._code_for(each) is not each.__code__]
        copied = reach.above(replaced + special) if replaced or special else {}
        copied.update((key, reach.nodes[key]) for key in special)
        ordinary = []
        for key, node in copied.items():
            if key in reach.lazy:
                made[key] = LazyList(node.items, self._late)
            elif node.kind is NAMESPACE:
                made[key] = Globals(node.value)
                if key in reach.identifying:
                    made[key]["id"] = _original_id
                if key in reach.importing:
                    made[key].translate_imports(self._imported)
            elif node.kind is CACHE:
                made[key] = self._cached(node)
            elif node.kind is not CLASS:
                ordinary.append(node)
        self.add(ordinary)
        for key, node in copied.items():
            if node.kind is CLASS:
                for name, value in node.attributes.items():
                    if (member := self.of(value)) is not value:
                        self._overrides[node.value, name] = member
                continue
            self.originals[id(made[key])] = node.value
            if node.kind.mutable:
                self._copied.append(node)
            if node.kind is NAMESPACE:
                self._fill_namespace(node)
        self._watch(reach)

    def _fill_namespace(self, node: Node) -> None:
        names, real, made = self.reach.names, node.value, self.made[id(node.value)]
        for name, value in node.attributes.items():
            if name in real and (name in names.stored or name in names.assigned):
                # The variable is read again, because an earlier piece of a pipeline may have
                # assigned to it.
                made[name] = self.of(real[name])
            elif id(value) in self.made:
                made[name] = self.made[id(value)]

    def _watch(self, reach: Reach) -> None:
        names, watches = reach.names, self._watches
        for key, node in reach.nodes.items():
            value, kind = node.value, node.kind
            held = self.made.get(key, value)
            if kind is NAMESPACE and held is value:
                if stored := node.attributes.keys() & (names.stored | names.assigned):
                    watches.append(Watch(value, held, kind, _Only(stored, dict.get)))
            elif kind is CLASS:
                if names.assigned or names.assigns_any:
                    watches.append(Watch(value, held, kind))
            elif key in reach.lazy:
                watches.append(Watch(value, held, LIST, ONLY_ITEMS))
            elif kind.mutable and (kind is not containers.CELL or names.stored):
                watches.append(Watch(value, held, kind))
        for edge in reach.logs.values():
            log, kind = edge.value, kind_of(type(edge.value)) or LIST
            only_grows = type(log) is list and edge.key not in names.overwritten
            watches.append(Watch(log, log, kind, Tail(log) if only_grows else None))

    def _imported(self, module: ModuleType) -> Any:
        if packages.package_of(module) in packages.TRANSLATED:
            return self._translate(module)
        return self.of(module)

    def _cached(self, node: Node) -> CachedFunction:
        reach = self.reach
        reads_device = id(node.value) in reach.above(self._needs_device, skipped=NAMESPACE)

        def needs_device(arguments: list[Any]) -> bool:
            originals = (self.originals[id(x)] for x in arguments if id(x) in self.originals)
            return reads_device or any(id(each) not in reach.libraries for each in originals)

        return CachedFunction(node.value, partial(self.of, node.items[0]), needs_device, self._late)

    def _late(self, value: Any) -> Any:
        """Maps an object of the caller's that the body has come upon while it runs."""
        if (
            type(value) in containers.ATOMS
            or id(value) in self.made
            or id(value) in self._late_objects
        ):
            return self.of(value)
        reach = Reach(everything=True)
        reach.is_known, reach.follows_code = self._is_walked, False
        reach.add_value(value)
        reach.walk()
        reach.holders.setdefault(id(value), [])
        for edge in reach.wanted:
            array = edge.value
            if id(array) not in self.made and (view := self._borrow(array)) is not array:
                self.made[id(array)], self.originals[id(view)] = view, array
            elif (base := getattr(array, "base", None)) is not None:
                # A view of the array will have this base, which must count as the caller's.
                reach.holders.setdefault(id(base), [])
        self._add(reach, [key for key in reach.holders if key in self.made])
        for key in reach.holders:
            self._late_objects.setdefault(key, reach)
        reach.is_known = None
        return self.of(value)

    def _is_walked(self, key: int) -> bool:
        late = self._late_objects.get(key)
        return key in self.reach.nodes or (late is not None and key in late.nodes)


def _point_at(made: Any, node: Node) -> None:
    own = own_dict(node.value)
    # The `__dict__` of a `SimpleNamespace` cannot be replaced.
    with suppress(AttributeError, TypeError):
        if own is not None:
            object.__setattr__(made, "__dict__", own)
    shared = own if own is not None and own_dict(made) is own else ()
    if not shared or has_slots(type(made)):
        for name in attributes_of(made).keys() - shared:
            delete_attribute(made, name)
        for name in node.attributes.keys() - shared:
            set_attribute(made, name, node.attributes[name])
    if hasattr(type(made), "__del__"):
        object.__setattr__(made, "__class__", _without_finalizer(type(made)))


@per_type
def _without_finalizer(cls: type) -> type:
    """A subclass whose `__del__` does nothing, so a stand-in cannot close its original's files."""
    return type(cls.__name__, (cls,), {"__del__": lambda self: None, "__slots__": ()})
