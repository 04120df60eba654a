"""Containers of arrays: taken apart into leaves, and built again around other leaves."""

import copy
import dataclasses
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

from offload.errors import ClauseError
from offload.runtime import sparse
from offload.runtime.operands import is_array_type, per_type

Flatten = Callable[[Any], tuple[Sequence[Any], Any]]
Unflatten = Callable[[Any, Sequence[Any]], Any]
_registered: dict[type, tuple[Flatten, Unflatten]] = {}
SCALARS = frozenset({int, float, complex, bool, str, bytes, type(None)})


def register_type(cls: type, flatten: Flatten, unflatten: Unflatten) -> None:
    """Lets instances of `cls` be operands and results, mapped by their arrays.

    Args:
        cls: The class. Its subclasses are covered too.
        flatten: Gives `(arrays, aux)` for an instance. `aux` is anything else that it needs.
        unflatten: Builds an instance from `(aux, arrays)`, without copying the arrays.
    """
    if not (isinstance(cls, type) and callable(flatten) and callable(unflatten)):
        raise ClauseError("register_type takes a class and two functions: cls, flatten, unflatten")
    _registered[cls] = flatten, unflatten
    opaque_kind.cache_clear()  # type: ignore[attr-defined]


class Leaf(NamedTuple):
    """Stands for an array in a tree. What `key` means is up to whoever made it."""

    key: Any


class Tree:
    """A container with a leaf somewhere inside. Each child is a Tree, a Leaf or any other value."""

    def __init__(self, original: Any, keys: Sequence[Any], children: list[Any], aux: Any) -> None:
        self.original = original
        self.keys = keys
        self.children = children
        self.aux = aux


NamedLeaf = Callable[[Any, str], Leaf | None]


def flatten(value: Any, leaf: Callable[[Any], Leaf | None]) -> Any:
    """A Leaf, a Tree, or `value` itself if it holds no leaf."""
    return flatten_named(value, "", lambda item, name: leaf(item))


def flatten_named(
    value: Any, name: str, leaf: NamedLeaf, opened: Container[int] = (), path: tuple[int, ...] = ()
) -> Any:
    """`flatten`, where `leaf` also gets a name such as `fields['u']`.

    A plain object is a container only if its id is in `opened`. `path` has those on the way here.
    """
    if type(value) in SCALARS or id(value) in path:
        return value
    if (found := leaf(value, name)) is not None:
        return found
    if type(value) in (list, tuple) and SCALARS.issuperset(map(type, value)):
        return value  # a long list of numbers is passed over quickly
    aux = None
    if kind := opaque_kind(type(value)):
        arrays, aux = kind[0](value)
        items = dict(enumerate(arrays))
    elif is_container(value) or (id(value) in opened and is_plain_object(value)):
        items = contents(value)
    else:
        return value
    tree = Tree(value, list(items), _children(value, name, items, leaf, opened, path), aux)
    return tree if any(isinstance(child, Leaf | Tree) for child in tree.children) else value


def flatten_self(
    value: Any, name: str, leaf: NamedLeaf, opened: Container[int], inherited: Sequence[str]
) -> Any:
    """A method's `self` is a Tree even with no array in it, and takes `inherited` as its own."""
    if not is_plain_object(value) and not dataclasses.is_dataclass(value):
        return flatten_named(value, name, leaf, opened)
    items = contents(value)
    if inherited and hasattr(value, "__dict__"):
        items = {key: getattr(value, key) for key in inherited} | items
    return Tree(value, list(items), _children(value, name, items, leaf, opened, ()), None)


def is_container(value: Any) -> bool:
    """Whether `value` is a list, a tuple, a dict or a dataclass."""
    if isinstance(value, list | tuple | dict):
        return True
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def is_plain_object(value: Any) -> bool:
    """Whether `value` is no container, but has attributes that a copy of it could have."""
    code = type | ModuleType | FunctionType | MethodType
    if isinstance(value, code) or is_container(value) or opaque_kind(type(value)):
        return False
    return not is_array_type(type(value)) and bool(
        hasattr(value, "__dict__") or _slots(type(value))
    )


def _children(
    parent: Any,
    name: str,
    items: dict[Any, Any],
    leaf: NamedLeaf,
    opened: Container[int],
    path: tuple[int, ...],
) -> list[Any]:
    indexed = isinstance(parent, list | tuple | dict) or opaque_kind(type(parent))
    form = "" if not name else "{}[{!r}]" if indexed else "{}.{}"
    path = (*path, id(parent))
    return [
        child
        if type(child) in SCALARS
        else flatten_named(child, form.format(name, key), leaf, opened, path)
        for key, child in items.items()
    ]


def build(
    node: Any, fill: Callable[[Any], Any], built: list[tuple[Tree, Any]] | None = None
) -> Any:
    """`node` with `fill(key)` for each leaf. `built` receives each new container."""
    if isinstance(node, Leaf):
        return fill(node.key)
    if not isinstance(node, Tree):
        return node
    original = node.original
    children = [build(child, fill, built) for child in node.children]
    if kind := opaque_kind(type(original)):
        made = kind[1](node.aux, children)
    elif isinstance(original, tuple):
        made = getattr(type(original), "_make", type(original))(children)
    else:
        made = copy.copy(original) if isinstance(original, list | dict) else _blank(original)
        for key, child in zip(node.keys, children, strict=True):
            put(made, key, child)
    if built is not None:
        built.append((node, made))
    return made


def leaves(node: Any) -> Iterator[Leaf]:
    """Every leaf under `node`."""
    if isinstance(node, Leaf):
        yield node
    elif isinstance(node, Tree):
        for child in node.children:
            yield from leaves(child)


def constants(node: Any) -> Iterator[Any]:
    """Everything under `node` that is not a leaf, the containers' types and keys included."""
    if isinstance(node, Tree):
        yield from (type(node.original), tuple(node.keys), node.aux)
        for child in node.children:
            yield from constants(child)
    elif not isinstance(node, Leaf):
        yield node


def is_mutable(tree: Tree) -> bool:
    """Whether a body could change which children the container has."""
    return not isinstance(tree.original, tuple) and not opaque_kind(type(tree.original))


def contents(container: Any) -> dict[Any, Any]:
    """The items of a sequence or a dict, or else the attributes of an object."""
    if isinstance(container, list | tuple):
        return dict(enumerate(container))
    if isinstance(container, dict):
        return dict(container)
    slots = [name for name in _slots(type(container)) if hasattr(container, name)]
    return {**getattr(container, "__dict__", {}), **{n: getattr(container, n) for n in slots}}


def put(container: Any, key: Any, value: Any) -> None:
    """Sets one child. An object's own `__setattr__` has had its say already."""
    if isinstance(container, list | dict):
        container[key] = value
    elif key in _slots(type(container)):
        object.__setattr__(container, key, value)
    else:
        vars(container)[key] = value


def update(container: Any, changed: dict[Any, Any], removed: Iterable[Any]) -> None:
    """Applies what a body did to its copy of `container`."""
    for key in reversed(list(removed)):
        if isinstance(container, list | dict):
            del container[key]
        else:
            object.__delattr__(container, key)
    for key, value in changed.items():
        if isinstance(container, list) and key >= len(container):
            container.append(value)
        else:
            put(container, key, value)


@per_type
def opaque_kind(cls: type) -> tuple[Flatten, Unflatten] | None:
    """How to take apart a registered type or a sparse matrix."""
    for base in cls.__mro__:
        if base in _registered:
            return _registered[base]
    return (sparse.flatten, sparse.unflatten) if sparse.format_of(cls) in sparse.PARTS else None


@per_type
def _slots(cls: type) -> tuple[str, ...]:
    members = (item for base in cls.__mro__ for item in vars(base).items())
    slots = (name for name, member in members if isinstance(member, MemberDescriptorType))
    return tuple(name for name in slots if name != "__dict__")


def _blank(original: Any) -> Any:
    try:
        return object.__new__(_without_finalizer(type(original)))
    except TypeError:  # it derives from a type written in C
        return copy.copy(original)


@per_type
def _without_finalizer(cls: type) -> type:
    """A stand-in must not close its original's files when it goes."""
    if not hasattr(cls, "__del__"):
        return cls
    return type(cls.__name__, (cls,), {"__del__": lambda self: None, "__slots__": ()})
