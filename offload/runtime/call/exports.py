"""Turns values that a body made into the caller's: no stand-in and no device array is left in them.

An object that the body made is changed in place if it can be, because something that the walk
cannot see may also refer to it. Tuples, functions and the like are built again.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import BuiltinFunctionType, FunctionType, GeneratorType, MethodType
from typing import Any

import numpy as np

from offload.runtime.call import containers, packages
from offload.runtime.call.changes import convert_contents
from offload.runtime.call.containers import ATOMS, INSTANCE, Frozen, Kind, kind_of
from offload.runtime.call.graph import FUNCTION, Copies, Node, ObjectGraph, read
from offload.runtime.call.namespaces import Globals
from offload.runtime.call.records import as_recarray, is_recarray, unwrapped
from offload.runtime.call.stand_ins import StandIns
from offload.runtime.mapping.operands import can_hold, on_gpu, per_type

Later = Callable[[], Any]
_ITERATORS: set[type] = {GeneratorType, map, filter, zip, enumerate, reversed, np.flatiter}
_ITERABLES: list[Any] = [[], (), np.empty(0), {}.values(), {}.items()]
_ITERATORS |= {type(iter(each)) for each in _ITERABLES}


class Export(ObjectGraph):
    """Converts values that a body made into values for the caller.

    Call `scan` on each value, wait for the arrays to arrive, and then call `finish`.
    """

    skipped: frozenset[object] = ATOMS

    def __init__(self, stand_ins: StandIns | None, array_type: type) -> None:
        super().__init__()
        # By a leaf's id, the function that gives its replacement.
        self.later: dict[int, Later] = {}
        self._originals: Mapping[int, Any] = stand_ins.originals if stand_ins else {}
        self._stand_ins = stand_ins
        self._array_type = array_type
        # Scanned objects are kept alive, so that no id is used twice.
        self._keep: list[Any] = [stand_ins and stand_ins.made]

    def scan(self, root: Any) -> None:
        """Finds the leaves under one value."""
        pending = [root]
        while pending:
            value = pending.pop()
            key = id(value)
            if type(value) in self.skipped or key in self.nodes or key in self.later:
                continue
            if type(value) is list and self.skipped.issuperset(map(type, value)):
                continue
            self._keep.append(value)
            if (later := self.leaf(value)) is not None:
                self.later[key] = later
            elif (node := self._read(value)) is not None:
                self.nodes[key] = node
                for child in (*node.items, *node.attributes.values()):
                    if type(child) not in self.skipped:
                        self.link(value, child)
                        if node.kind is not FUNCTION or child is not value.__globals__:
                            pending.append(child)
                        elif type(child) is Globals:
                            self.later[id(child)] = ready(child.real)

    def leaf(self, value: Any) -> Later | None:
        """A function that gives the replacement for `value`, or None if `value` is not a leaf."""
        if id(value) in self._originals:
            return ready(self._originals[id(value)])
        cls = type(value)
        if self.is_device_array(value):
            return as_records(self.array(value)) if is_recarray(value) else self.array(value)
        if getattr(cls, "_offload_host", None) is not None and kind_of(cls) is None:
            host = value._offload_host
            return self.leaf(host) or ready(host)
        if self.is_callers(value):
            return None
        if issubclass(cls, np.void) or (issubclass(cls, np.ndarray) and _is_odd_view(value)):
            return ready(value.copy())
        if cls in _ITERATORS or (hasattr(cls, "_offload_down") and hasattr(cls, "__next__")):
            return ready(_exported_lazily(value, self._array_type))
        return None

    def array(self, value: Any) -> Later:
        """A function that gives the host's copy of a device array.

        This base class copies the array at once, and waits for the copy.
        """
        value = unwrapped(value)
        host = np.array(value) if isinstance(value, np.ndarray) else value.get()
        return ready(host if host.ndim else host[()])

    def is_device_array(self, value: Any) -> bool:
        """Whether `value` is an array on the device.

        On the emulated device, that is any array which is not known to be the caller's.
        """
        value = unwrapped(value)
        if not issubclass(type(value), self._array_type):
            return not self.is_callers(value) and _is_array_on_gpu(value)
        if isinstance(value, np.ndarray):
            is_host = self.is_callers(value.base) and id(value.base) not in self._originals
            if is_host or not can_hold(value.dtype) or np.ma.isMaskedArray(value):
                return False
        return not self.is_callers(value)

    def is_callers(self, value: Any) -> bool:
        """Whether the object was the caller's before the body ran."""
        return self._stand_ins is not None and self._stand_ins.is_callers(value)

    def finish(self) -> Callable[[Any], Any]:
        """Gives the function from the body's values to the caller's."""
        copies = Copies({key: later() for key, later in self.later.items()})
        changed = [node for key, node in self.above(self.later).items() if key not in self.later]
        copies.add(node for node in changed if self.is_copied(node))
        for node in changed:
            if not self.is_copied(node):
                convert_contents(node.value, node.kind, copies.of)
        originals = self._originals
        return lambda value: copies.made.get(id(value), originals.get(id(value), value))

    def is_copied(self, node: Node) -> bool:
        """Whether an object that holds a leaf is built again, instead of changed in place."""
        return not node.kind.mutable

    def _read(self, value: Any) -> Node | None:
        cls = type(value)
        kind = kind_of(cls) or _kind_in_results(cls)
        if cls is MethodType and self.is_device_array(value.__self__):
            # The method is looked up again on the host's array, which has its own.
            kind = containers.BOUND_BUILTIN
        if kind is containers.OBJECT_ARRAY and value.dtype != object:
            return None
        if kind is containers.BOUND_BUILTIN and value.__self__ is None:
            return None
        if kind is containers.SPARSE and len(value.shape) != 2:
            # A sparse array that is not two-dimensional has never left the host.
            return None
        return None if kind is None or self.is_callers(value) else read(value, kind)


def ready(value: Any) -> Later:
    """A `Later` that gives `value`, with nothing to wait for."""
    return partial(_identity, value)


def export_now(value: Any, array_type: type) -> Any:
    """Converts one value for the host at once, outside any call."""
    export = Export(None, array_type)
    export.scan(value)
    return export.finish()(value)


def as_records(later: Later) -> Later:
    """Wraps `later` so that its array comes as an `np.recarray`. A `Buffer` is left unchanged."""
    return lambda: as_recarray(array) if isinstance(array := later(), np.ndarray) else array


def _identity(value: Any) -> Any:
    return value


def _exported_lazily(iterator: Iterator[Any], array_type: type) -> Iterator[Any]:
    """Yields the items of a body's iterator, converted for the host.

    This generator runs after the call. The device memory that `iterator` refers to is kept for as
    long as `iterator` is alive.
    """
    for item in iterator:
        yield export_now(item, array_type)


def _is_odd_view(array: Any) -> bool:
    """Whether no GPU could hold `array`, though it may be a view of a device array."""
    return (array.base is not None and not array.dtype.hasobject and not can_hold(array.dtype)) or (
        np.ma.isMaskedArray(array)
    )


def _is_array_on_gpu(value: Any) -> bool:
    return _may_be_on_gpu(type(value)) and on_gpu(value)


@per_type
def _may_be_on_gpu(cls: type) -> bool:
    return hasattr(cls, "__dlpack_device__") or hasattr(cls, "__cuda_array_interface__")


@per_type
def _kind_in_results(cls: type) -> Kind | Frozen | None:
    """The kind of a class that is looked into only when a body made the object, or None."""
    if cls is FunctionType:
        return FUNCTION
    if cls is BuiltinFunctionType:
        return containers.BOUND_BUILTIN
    if cls is np.ndarray:
        return containers.OBJECT_ARRAY
    if issubclass(cls, BaseException):
        return containers.ERROR
    is_scipys = packages.package_of_class(cls) == "scipy" and cls.__dictoffset__
    return INSTANCE if is_scipys and containers.is_plain_class(cls) else None
