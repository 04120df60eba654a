"""Stand-ins whose contents are mapped only when the body asks: long lists, and cached functions."""

import functools
import gc
from collections.abc import Callable, Iterator
from typing import Any

from offload.runtime.call.containers import Builtin
from offload.runtime.call.overrides import overriding
from offload.runtime.context import HOST, running

Convert = Callable[[Any], Any]


class LazyList(list[Any]):
    """A stand-in for a long list, which maps each of the caller's items when the body reads it.

    The list holds the caller's items and any new ones that the body adds.
    """

    def __init__(self, items: list[Any], convert: Convert) -> None:
        super().__init__(items)
        self._old = items
        self._convert = convert

    @functools.cached_property
    def _old_ids(self) -> set[int]:
        return set(map(id, self._old))

    def _mapped(self, item: Any) -> Any:
        is_old = (self._old and item is self._old[-1]) or id(item) in self._old_ids
        return self._convert(item) if is_old else item

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return [*map(self._mapped, found)] if isinstance(index, slice) else self._mapped(found)

    def __iter__(self) -> Iterator[Any]:
        return map(self._mapped, super().__iter__())

    def __reversed__(self) -> Iterator[Any]:
        return map(self._mapped, super().__reversed__())

    def __add__(self, other: list[Any]) -> list[Any]:
        return self.copy() + (other.copy() if isinstance(other, list) else other)

    def __radd__(self, other: list[Any]) -> list[Any]:
        return other + self.copy()

    def __mul__(self, count: Any) -> list[Any]:
        return self.copy() * int(count)

    __rmul__ = __mul__

    def __reduce_ex__(self, protocol: Any) -> Any:
        return list, (self.copy(),)

    def copy(self) -> list[Any]:
        """A plain list of the mapped items."""
        return [*self]

    def pop(self, index: Any = -1) -> Any:
        """Removes an item, and returns it mapped."""
        return self._mapped(super().pop(index))

    def sort(self, **keywords: Any) -> None:
        """Sorts the mapped items in place."""
        self[:] = sorted(self, **keywords)


class _OnlyItems(Builtin):
    def attributes(self, value: Any) -> dict[str, Any]:
        return {}


ONLY_ITEMS = _OnlyItems(list)  # This kind reads a `LazyList` without mapping its items.


class CachedFunction:
    """A stand-in for a function under `lru_cache`.

    The cache outlives the call, so it may hold only host values, and the real function runs as it
    would on the host. If the result could depend on the device's data, a copy of the function runs
    instead, with a cache that lasts for this call.
    """

    def __init__(
        self,
        real: Any,
        copy: Callable[[], Any],
        needs_device: Callable[[list[Any]], bool],
        convert: Convert,
    ) -> None:
        self._real = real
        self._needs_device = needs_device
        self._convert = convert
        self._function = copy
        self._copy = functools.cache(lambda *args, **kwargs: copy()(*args, **kwargs))

    def parts(self) -> list[Any]:
        """The copy of the function, and the caches of its results."""
        caches = (x for each in (self._real, self._copy) for x in gc.get_referents(each))
        return [self._function(), *(each for each in caches if not callable(each))]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._needs_device([*args, *kwargs.values()]):
            return self._copy(*args, **kwargs)
        args = tuple(map(_host_value, args))
        kwargs = {name: _host_value(value) for name, value in kwargs.items()}
        before = running.inside, overriding.members
        running.inside, overriding.members = HOST, {}
        try:
            result = self._real(*args, **kwargs)
        finally:
            running.inside, overriding.members = before
        return self._convert(result)


def _host_value(value: Any) -> Any:
    """Turns a GPU scalar into NumPy's.

    Either is a valid key, but the cache must keep no GPU data.
    """
    is_scalar = hasattr(type(value), "__cuda_array_interface__") and not value.shape
    return value.dtype.type(value.item()) if is_scalar else value
