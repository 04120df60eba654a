"""Containers of arrays: taken apart into leaves, and built again around other leaves."""

import copy
import dataclasses
import importlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from types import MemberDescriptorType
from typing import Any, NamedTuple

import numpy as np

from offload.errors import ClauseError

Flatten = Callable[[Any], tuple[Sequence[Any], Any]]
Unflatten = Callable[[Any, Sequence[Any]], Any]
_registered: dict[type, tuple[Flatten, Unflatten]] = {}
SCALARS = frozenset({int, float, complex, bool, str, bytes, type(None)})
_SPARSE_PARTS = {
    "csr": ("data", "indices", "indptr"),
    "csc": ("data", "indices", "indptr"),
    "coo": ("data", "row", "col"),
}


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
    opaque_kind.cache_clear()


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


def flatten(value: Any, leaf: Callable[[Any], Leaf | None], is_self: bool = False) -> Any:
    """A Leaf, a Tree, or `value` itself if it holds no leaf. A method's `self` is always a Tree."""
    return _flatten(value, leaf, is_self, set())


def _flatten(value: Any, leaf: Callable[[Any], Leaf | None], is_self: bool, path: set[int]) -> Any:
    if type(value) in SCALARS or id(value) in path:
        return value
    if (found := leaf(value)) is not None:
        return found
    aux = None
    if kind := opaque_kind(type(value)):
        arrays, aux = kind[0](value)
        items = dict(enumerate(arrays))
    elif isinstance(value, list | tuple | dict) or is_self or _is_dataclass(value):
        items = contents(value)
    else:
        return value
    path.add(id(value))
    children = [_flatten(child, leaf, False, path) for child in items.values()]
    path.remove(id(value))
    if is_self or any(isinstance(child, Leaf | Tree) for child in children):
        return Tree(value, list(items), children, aux)
    return value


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


@lru_cache(maxsize=1024)
def opaque_kind(cls: type) -> tuple[Flatten, Unflatten] | None:
    """How to take apart a registered type or a sparse matrix."""
    for base in cls.__mro__:
        if base in _registered:
            return _registered[base]
        name = base.__name__.split("_")
        sparse = base.__module__.startswith(("scipy.sparse.", "cupyx.scipy.sparse."))
        if sparse and name[0] in _SPARSE_PARTS and name[1:] in (["matrix"], ["array"]):
            return _flatten_sparse, _unflatten_sparse
    return None


def _flatten_sparse(matrix: Any) -> tuple[Sequence[Any], Any]:
    if len(matrix.shape) != 2:
        raise ClauseError(f"a sparse operand must have two axes, not shape {matrix.shape}")
    is_array = any(base.__name__.endswith("_array") for base in type(matrix).__mro__)
    arrays = [getattr(matrix, part) for part in _SPARSE_PARTS[matrix.format]]
    return arrays, (matrix.format, is_array, matrix.shape)


def _unflatten_sparse(aux: Any, arrays: Sequence[Any]) -> Any:
    form, is_array, shape = aux
    data, first, second = arrays
    on_host = isinstance(data, np.ndarray)
    if not on_host and not isinstance(data, getattr(sys.modules.get("cupy"), "ndarray", ())):
        raise ClauseError("a sparse result cannot stay on the device: leave fetch=True")
    module = importlib.import_module("scipy.sparse" if on_host else "cupyx.scipy.sparse")
    cls = getattr(module, f"{form}_matrix")
    if is_array:
        cls = getattr(module, f"{form}_array", None) or _elementwise(cls)
    parts = (data, (first, second)) if form == "coo" else (data, first, second)
    matrix = cls(parts, shape=shape, copy=False)
    if matrix.data.shape == data.shape:
        matrix.data = data  # the constructor may have copied it
    return matrix


@lru_cache(maxsize=8)
def _elementwise(matrix: Any) -> type:
    """Older CuPy has only sparse matrices, whose `*` is not a sparse array's."""
    methods = {"__mul__": matrix.multiply, "__rmul__": matrix.multiply}
    methods |= {"__matmul__": matrix.__mul__, "__rmatmul__": matrix.__rmul__, "dot": matrix.__mul__}
    return type(matrix.__name__.replace("matrix", "array"), (matrix,), methods)


def _is_dataclass(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


@lru_cache(maxsize=1024)
def _slots(cls: type) -> tuple[str, ...]:
    members = (item for base in cls.__mro__ for item in vars(base).items())
    return tuple(name for name, member in members if isinstance(member, MemberDescriptorType))


def _blank(original: Any) -> Any:
    try:
        return object.__new__(_without_finalizer(type(original)))
    except TypeError:  # it derives from a type written in C
        return copy.copy(original)


@lru_cache(maxsize=1024)
def _without_finalizer(cls: type) -> type:
    """A stand-in must not close its original's files when it goes."""
    if not hasattr(cls, "__del__"):
        return cls
    return type(cls.__name__, (cls,), {"__del__": lambda self: None, "__slots__": ()})
