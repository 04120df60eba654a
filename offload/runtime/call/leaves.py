"""The arrays under a value, for clauses, and the names that messages give to its parts."""

import collections
from collections.abc import Callable, Iterator
from typing import Any

from offload.runtime.call.containers import SCALARS, kind_of

_LONGEST_NAME = 100


def leaves(
    value: Any,
    name: str,
    is_leaf: Callable[[Any], bool],
    skips: Callable[[Any], bool] = lambda value: False,
    seen: dict[int, Any] | None = None,
) -> Iterator[tuple[Any, str]]:
    """Yields each leaf in the data under `value`, with the leaf's name.

    The search does not enter an object for which `skips` is true. `seen` receives each holder by
    its id, which also keeps that id from being used twice.
    """
    seen = {} if seen is None else seen
    pending = collections.deque([(value, name)])
    while pending:
        holder, name = pending.popleft()
        kind = kind_of(type(holder))
        if kind is None or not kind.is_data or id(holder) in seen:
            continue
        seen[id(holder)] = holder
        items = kind.items(holder)
        children = [
            (item, item_name(name, label))
            for label, item in zip(kind.labels(items), items, strict=True)
            if type(item) not in SCALARS
        ]
        children += [(x, attribute_name(name, key)) for key, x in kind.attributes(holder).items()]
        for child in children:
            if is_leaf(child[0]):
                yield child
            elif not skips(child[0]):
                pending.append(child)


def item_name(parent: str, label: Any) -> str:
    """The name of an item in messages, such as `fields['u']`."""
    shown = repr(label) if type(label) in SCALARS or type(label) is tuple else "..."
    return f"{_shortened(parent)}[{shown}]" if parent else ""


def attribute_name(parent: str, name: str) -> str:
    """The name of an attribute in messages, such as `self.u`."""
    return f"{_shortened(parent)}.{name}" if parent else ""


def _shortened(name: str) -> str:
    """Cuts the middle out of a long name. Full names along a linked list take quadratic time."""
    return name if len(name) < _LONGEST_NAME else f"{name[:40]}...{name[-40:]}"
