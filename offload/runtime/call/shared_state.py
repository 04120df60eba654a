"""The Python state that a body reads or changes, by which detached bodies are put in order.

Detached bodies run side by side only if they are unrelated. Two that share a counter, a log or a
random generator run in the order of their issue, as two that share an array do.
"""

from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from offload.runtime.call import packages
from offload.runtime.call.namespaces import NAMESPACE
from offload.runtime.call.reach import Reach
from offload.runtime.call.turns import may_change

# Objects of these packages are made to be used by several threads at once.
_THREAD_SAFE = frozenset(
    {"threading", "_thread", "queue", "_queue", "asyncio", "concurrent", "logging", "offload"}
)
_GLOBAL_GENERATORS = hash("the generators that np.random and random keep")


def shared_state(*reaches: Reach | None) -> list[tuple[int, bool]]:
    """A key for each piece of state that these walks found, and whether the body may change it."""
    state: dict[int, bool] = {}
    for reach in filter(None, reaches):
        for key, changes in (*_own(reach), *_libraries(reach)):
            state[key] = state.get(key, False) or changes
    return [*state.items()]


def _own(reach: Reach) -> Iterator[tuple[int, bool]]:
    """The variables and the objects that the walk has entered."""
    assigned = reach.names.stored | reach.names.assigned
    mutable = {key for key, node in reach.nodes.items() if node.kind.mutable}
    changed = may_change(reach, mutable)
    for key in mutable:
        if (node := reach.nodes[key]).kind is NAMESPACE:
            yield from ((hash((key, name)), name in assigned) for name in node.attributes)
        else:
            yield key, key in changed
    yield from ((key, True) for key in reach.logs)


def _libraries(reach: Reach) -> Iterator[tuple[int, bool]]:
    """The objects that the walk has not entered. Any use of one may change it."""
    names = reach.names
    if {"random", "rvs"} & (names.attributes | names.variables) or "random" in reach.packages:
        yield _GLOBAL_GENERATORS, True
    for owner in _owners(reach.libraries.values()):
        if isinstance(owner, ModuleType) and "random" in owner.__name__:
            yield _GLOBAL_GENERATORS, True
        elif isinstance(
            owner, np.random.Generator | np.random.RandomState | np.random.BitGenerator
        ):
            yield _GLOBAL_GENERATORS if owner is np.random.mtrand._rand else id(owner), True
    for owner in _owners(edge.value for edge in reach.opaque):
        is_code = owner is None or isinstance(owner, FunctionType | ModuleType | type)
        if not is_code and packages.package_of(owner) not in _THREAD_SAFE:
            yield id(owner), True


def _owners(values: Iterable[Any]) -> Iterator[Any]:
    """Each value, or for a bound method the object that it belongs to."""
    for value in values:
        is_bound = type(value) in (MethodType, BuiltinFunctionType)
        yield value.__self__ if is_bound else value
