"""The one counter that invalidates cached plans and prepared directives.

Whatever changes a fact that such an object may rely on calls `generation.advance()`: the table of
present data, the holds of a region, the kind of a host address, the default device, the observers,
a fault, or the end of the runtime. Each cached object carries the number at which it was made, and
is valid only while that is still the current number.
"""

import weakref
from collections.abc import Hashable
from typing import TypeVar

T = TypeVar("T")
_MOST_CACHED = 1024


class Generation:
    """It needs no lock, because a stale object is recognised by its number."""

    __slots__ = ("_filled", "number")

    def __init__(self) -> None:
        self.number = 0
        self._filled: dict[int, weakref.ref[dict[Hashable, object]]] = {}

    def advance(self) -> None:
        """Invalidates everything. The caches are emptied too, since their views hold memory."""
        self.number += 1
        if self._filled:
            filled, self._filled = self._filled, {}
            for reference in [*filled.values()]:
                if (cache := reference()) is not None:
                    cache.clear()

    def watch(self, cache: "Cache[T]") -> None:
        """Has the next `advance` empty this cache."""
        if len(self._filled) >= _MOST_CACHED:  # Each call of `f.options(...)` makes a cache.
            self._filled = {key: each for key, each in self._filled.copy().items() if each()}
        self._filled[id(cache)] = weakref.ref(cache)  # type: ignore[arg-type]


class Cache(dict[Hashable, T]):
    """A dictionary of bounded size, which is emptied when the generation advances."""

    __slots__ = ("__weakref__",)

    def store(self, key: Hashable, value: T) -> None:
        """Adds an object that knows its own generation."""
        if len(self) >= _MOST_CACHED:
            self.clear()
        self[key] = value
        generation.watch(self)


generation = Generation()
