"""The kinds of object that hold others: how each is read, copied and filled again.

Contents are read and written without calling any methods that a subclass overrides, so none of the
user's code runs here, except for the two functions of a registered type.
"""

import argparse
import collections
import copy
import dataclasses
import enum
import functools
import gc
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import (
    BuiltinFunctionType,
    CellType,
    MappingProxyType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from offload.errors import ClauseError
from offload.runtime.call import sparse
from offload.runtime.call.attributes import attributes_of, delete_attribute, set_attribute
from offload.runtime.call.packages import is_users_class, package_of_class
from offload.runtime.mapping.operands import is_array_type, per_type

Flatten = Callable[[Any], tuple[Sequence[Any], Any]]
Unflatten = Callable[[Any, Sequence[Any]], Any]
SCALARS = frozenset({int, float, complex, bool, str, bytes, type(None)})
# Immutable values that hold no other object.
ATOMS = SCALARS | {type(...), range} | set(np.sctypeDict.values()) - {np.void, np.object_}
# A body loses no behaviour when it gets a device copy of an array of these classes.
PLAIN_ARRAYS = (np.ndarray, np.memmap, np.recarray)


class Kind:
    """Says how to read, copy and fill an object that has attributes and no items.

    This class is also the base of every other kind.
    """

    mutable = True  # If true, a copy starts blank and is filled. If not, it is built in one step.
    is_data = True  # If true, a clause that names the object covers the arrays in it.
    start = 0  # The index of the first item that `items` gives.

    def items(self, value: Any) -> list[Any]:
        """The objects that `value` holds, apart from its attributes."""
        return []

    def labels(self, items: list[Any]) -> Sequence[Any]:
        """The subscript of each item."""
        return range(len(items))

    def attributes(self, value: Any) -> dict[str, Any]:
        """The contents of the `__dict__` and the slots of `value`."""
        return attributes_of(value)

    def blank(self, value: Any) -> Any:
        """An empty object of the same class."""
        try:
            return object.__new__(type(value))
        except TypeError:  # The class derives from one that is written in C.
            return copy.copy(value)

    def fill(self, target: Any, items: list[Any]) -> None:
        """Replaces the items of a mutable object."""

    def put(self, target: Any, name: str, value: Any) -> None:
        """Stores an attribute."""
        set_attribute(target, name, value)

    def remove(self, target: Any, name: str) -> None:
        """Removes an attribute, if it is there."""
        delete_attribute(target, name)

    def build(self, value: Any, items: list[Any]) -> Any:
        """An immutable object like `value`, with other items."""
        raise NotImplementedError


class Builtin(Kind):
    """A list, a deque or a set, or an instance of a subclass."""

    def __init__(self, base: Any) -> None:
        self.base = base

    def items(self, value: Any) -> list[Any]:
        return list.copy(value) if self.base is list else [*self.base.__iter__(value)]

    def blank(self, value: Any) -> Any:
        made = self.base.__new__(type(value))
        if self.base is collections.deque:
            self.base.__init__(made, (), value.maxlen)
        return made

    def fill(self, target: Any, items: list[Any]) -> None:
        if self.base is list:
            list.__setitem__(target, slice(None), items)
        else:
            self.base.clear(target)
            (set.update if self.base is set else self.base.extend)(target, items)


class DictKind(Builtin):
    """A dict. Its items are all of its values, and then all of its keys."""

    def items(self, value: Any) -> list[Any]:
        pairs = dict.copy(value) if type(value) is dict else dict(self.base.items(value))
        return [*pairs.values(), *pairs]

    def labels(self, items: list[Any]) -> Sequence[Any]:
        return items[len(items) // 2 :] * 2

    def fill(self, target: Any, items: list[Any]) -> None:
        self.base.clear(target)
        for key, value in pairs_in(items):
            self.base.__setitem__(target, key, value)


class _WeakDictKind(DictKind):
    def blank(self, value: Any) -> Any:
        return self.base()

    def attributes(self, value: Any) -> dict[str, Any]:
        return {}


class _WeakSet(Builtin):
    def blank(self, value: Any) -> Any:
        return self.base()

    def attributes(self, value: Any) -> dict[str, Any]:
        return {}

    def fill(self, target: Any, items: list[Any]) -> None:
        self.base.clear(target)
        self.base.update(target, items)


class _Cell(Kind):
    is_data = False

    def items(self, value: Any) -> list[Any]:
        try:
            return [value.cell_contents]
        except ValueError:
            return []

    def blank(self, value: Any) -> Any:
        return CellType()

    def fill(self, target: Any, items: list[Any]) -> None:
        if items:
            target.cell_contents = items[0]
        else:
            del target.cell_contents


class _ObjectArray(Kind):
    def items(self, value: Any) -> list[Any]:
        return [*value.flat]

    def blank(self, value: Any) -> Any:
        return np.empty_like(value)

    def fill(self, target: Any, items: list[Any]) -> None:
        for index, item in zip(np.ndindex(target.shape), items, strict=True):
            target[index] = item


class _Error(Kind):
    def items(self, value: Any) -> list[Any]:
        return [*value.args, *([value.value] if isinstance(value, StopIteration) else [])]

    def fill(self, target: Any, items: list[Any]) -> None:
        if isinstance(target, StopIteration):
            *items, target.value = items
        target.args = tuple(items)


class _ThroughSetattr(Kind):
    def put(self, target: Any, name: str, value: Any) -> None:
        setattr(target, name, value)


class Frozen(Kind):
    """An object whose items are fixed when it is made."""

    mutable = False

    def __init__(
        self,
        items: Callable[[Any], list[Any]],
        build: Callable[[Any, list[Any]], Any],
        is_data: bool = False,
    ) -> None:
        self._items = items
        self._build = build
        self.is_data = is_data

    def items(self, value: Any) -> list[Any]:
        return self._items(value)

    def attributes(self, value: Any) -> dict[str, Any]:
        return {}

    def build(self, value: Any, items: list[Any]) -> Any:
        return self._build(value, items)


class Registered(Frozen):
    """A registered type or a sparse matrix. Its items are its arrays, followed by its `aux`."""

    def __init__(self, flatten: Flatten, unflatten: Unflatten) -> None:
        def items(value: Any) -> list[Any]:
            arrays, aux = flatten(value)
            return [*arrays, aux]

        super().__init__(items, lambda _, items: unflatten(items[-1], items[:-1]), is_data=True)


def _build_tuple(value: Any, items: list[Any]) -> Any:
    try:
        made = tuple.__new__(type(value), items)
    except TypeError:  # The value is a named tuple that is written in C.
        return type(value)(items)
    replaced = dict(zip(map(id, tuple.__iter__(value)), items, strict=True))
    for name, attribute in getattr(value, "__dict__", {}).items():
        set_attribute(made, name, replaced.get(id(attribute), attribute))
    return made


def _build_partial(value: Any, items: list[Any]) -> Any:
    function, arguments, *keywords = items
    made = type(value)(function, *arguments, **dict(zip(value.keywords, keywords, strict=True)))
    vars(made).update(vars(value))
    return made


def _with(name: str, *caches: str) -> Frozen:
    """The kind of a wrapper that keeps its function in the attribute `name`.

    In a copy, the attributes named in `caches` start as empty dicts.
    """

    def build(value: Any, items: list[Any]) -> Any:
        made = object.__new__(type(value))
        vars(made).update(vars(value), **{name: items[0]}, **{cache: {} for cache in caches})
        return made

    return Frozen(lambda value: [getattr(value, name)], build)


def _referent(proxy: Any) -> list[Any]:
    try:
        return [proxy.__repr__.__self__]  # A proxy forwards this lookup to its referent.
    except (ReferenceError, AttributeError):
        return []


def _dict_view(method: str) -> Frozen:
    return Frozen(gc.get_referents, lambda _, items: getattr(items[0], method)())


INSTANCE, CELL, OBJECT_ARRAY = Kind(), _Cell(), _ObjectArray()
THROUGH_SETATTR, ERROR = _ThroughSetattr(), _Error()
LIST = Builtin(list)
TUPLE = Frozen(lambda value: [*tuple.__iter__(value)], _build_tuple, is_data=True)
SPARSE = Registered(sparse.flatten, sparse.unflatten)
_FUNCTION_HOLDER = Frozen(lambda value: [value.__func__], lambda value, items: type(value)(*items))
_PROXY = Frozen(_referent, lambda _, items: weakref.proxy(*items))
_PARTIAL = Frozen(lambda p: [p.func, p.args, *p.keywords.values()], _build_partial)
_kinds: dict[type, Kind] = {
    list: LIST,
    set: Builtin(set),
    collections.deque: Builtin(collections.deque),
    dict: DictKind(dict),
    collections.OrderedDict: DictKind(collections.OrderedDict),
    weakref.WeakKeyDictionary: _WeakDictKind(weakref.WeakKeyDictionary),
    weakref.WeakValueDictionary: _WeakDictKind(weakref.WeakValueDictionary),
    weakref.WeakSet: _WeakSet(weakref.WeakSet),
    tuple: TUPLE,
    frozenset: Frozen(list, lambda value, items: type(value)(items)),
    slice: Frozen(lambda s: [s.start, s.stop, s.step], lambda _, items: slice(*items)),
    MappingProxyType: Frozen(gc.get_referents, lambda _, items: MappingProxyType(*items), True),
    type({}.values()): _dict_view("values"),
    type({}.items()): _dict_view("items"),
    CellType: CELL,
    MethodType: Frozen(lambda m: [m.__func__, m.__self__], lambda _, items: MethodType(*items)),
    staticmethod: _FUNCTION_HOLDER,
    classmethod: _FUNCTION_HOLDER,
    functools.partial: _PARTIAL,
    functools.partialmethod: _PARTIAL,
    functools.cached_property: _with("func"),
    np.vectorize: _with("pyfunc", "_ufunc"),
    weakref.WeakMethod: Frozen(lambda ref: [ref()], lambda ref, items: type(ref)(*items)),
    weakref.ref: Frozen(lambda ref: [ref()], lambda _, items: weakref.ref(*items)),
    weakref.ProxyType: _PROXY,
    weakref.CallableProxyType: _PROXY,
}
_PROPERTY = Frozen(lambda p: [p.fget, p.fset, p.fdel], lambda _, items: property(*items))
# The kind of a bound method of a list or an array, such as `log.append`.
BOUND_BUILTIN = Frozen(lambda m: [m.__self__], lambda m, items: getattr(items[0], m.__name__))
_PLAIN = (SimpleNamespace, argparse.Namespace, collections.UserDict, collections.UserList)


def register_type(cls: type, flatten: Flatten, unflatten: Unflatten) -> None:
    """Lets instances of `cls` be operands and results, mapped by their arrays.

    Args:
        cls: The class. Its subclasses are covered too.
        flatten: Gives `(arrays, aux)` for an instance. `aux` is anything else that it needs.
        unflatten: Builds an instance from `(aux, arrays)`, without copying the arrays.
    """
    if not (isinstance(cls, type) and callable(flatten) and callable(unflatten)):
        raise ClauseError("register_type takes a class and two functions: cls, flatten, unflatten")
    register_kind(cls, Registered(flatten, unflatten))


def register_kind(cls: type, kind: Kind) -> None:
    """Says how instances of `cls` and its subclasses hold other objects."""
    _kinds[cls] = kind
    kind_of.cache_clear()  # type: ignore[attr-defined]


@per_type
def kind_of(cls: type) -> Kind | None:
    """The kind of a class's instances.

    Arrays, code and the objects of libraries that are left alone have no kind, and give None.
    """
    known = next((_kinds[base] for base in cls.__mro__ if base in _kinds), None)
    if isinstance(known, Registered):
        return known
    if form := sparse.format_of(cls):
        return SPARSE if form in sparse.PARTS else None
    if known is not None or cls is property:
        return known or _PROPERTY
    if issubclass(cls, type | ModuleType | enum.Enum) or is_array_type(cls):
        return None
    if issubclass(cls, (*_PLAIN, collections.ChainMap)):
        return INSTANCE
    package = package_of_class(cls)
    is_record = dataclasses.is_dataclass(cls) and package != "offload"
    return INSTANCE if is_record or (is_users_class(cls) and is_plain_class(cls)) else None


def is_plain_class(cls: type) -> bool:
    """Whether all of an instance's state is in its attributes, and none in a base written in C."""
    makers = (vars(base).get("__new__") for base in cls.__mro__[:-1])
    return not any(type(maker) is BuiltinFunctionType for maker in makers)


def is_plain_object(value: Any) -> bool:
    """Whether `value` is an instance of a user's class or a namespace, but not of a dataclass."""
    return kind_of(type(value)) is INSTANCE and not dataclasses.is_dataclass(type(value))


def pairs_in(items: list[Any]) -> Iterator[tuple[Any, Any]]:
    """The (key, value) pairs in the list that `DictKind.items` gives."""
    half = len(items) // 2
    return zip(items[half:], items[:half], strict=True)
