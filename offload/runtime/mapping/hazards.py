"""Who last wrote each byte range, and who has read it since. A plain structure with no lock."""

from bisect import bisect_left, bisect_right
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

User = TypeVar("User", bound=Hashable)
_EMPTY: list[Any] = []


class _Segment(Generic[User]):
    __slots__ = ("hi", "lo", "readers", "writer")

    def __init__(self, lo: int, hi: int, writer: User | None, readers: dict[User, None]) -> None:
        self.lo = lo
        self.hi = hi
        self.writer = writer
        self.readers = readers


class Hazards(Generic[User]):
    """Disjoint segments in address order. Only work in flight is recorded, so there are few.

    A write replaces the earlier users: it follows them all, so later work need follow only the
    write.
    """

    __slots__ = ("_segments", "_starts")

    def __init__(self) -> None:
        # Most entries never have a user recorded, so they share an empty list until they do.
        self._starts: list[int] = _EMPTY
        self._segments: list[_Segment[User]] = _EMPTY

    def conflicts(self, lo: int, hi: int, write: bool) -> list[User]:
        """The users that an access to [lo, hi) must follow."""
        found: list[User] = []
        for segment in self._segments[self._overlapping(lo, hi)]:
            if segment.writer is not None:
                found.append(segment.writer)
            if write:
                found += segment.readers
        return found

    def record(self, lo: int, hi: int, write: bool, user: User) -> None:
        """Notes an access that follows its conflicts."""
        at = bisect_left(self._starts, lo)
        if write and at < len(self._starts) and self._starts[at] == lo:
            segment = self._segments[at]
            if segment.hi == hi:  # A loop writes the same bytes again and again.
                segment.writer, segment.readers = user, {}
                return
        self._split(lo)
        self._split(hi)
        where = self._overlapping(lo, hi)
        if write:
            self._replace(where, [_Segment(lo, hi, user, {})])
            return
        segments = []
        for segment in self._segments[where]:
            if lo < segment.lo:
                segments.append(_Segment(lo, segment.lo, None, {user: None}))
            segment.readers[user] = None
            segments.append(segment)
            lo = segment.hi
        if lo < hi:
            segments.append(_Segment(lo, hi, None, {user: None}))
        self._replace(where, segments)

    def forget(self, lo: int, hi: int, user: User) -> None:
        """Removes a user that has finished."""
        where, has_empty = self._overlapping(lo, hi), False
        for segment in self._segments[where]:
            segment.readers.pop(user, None)
            if segment.writer == user:
                segment.writer = None
            has_empty = has_empty or not (segment.writer or segment.readers)
        if has_empty:
            self._replace(where, [s for s in self._segments[where] if s.writer or s.readers])

    def _overlapping(self, lo: int, hi: int) -> slice:
        first = bisect_right(self._starts, lo)
        if first and self._segments[first - 1].hi > lo:
            first -= 1
        return slice(first, bisect_left(self._starts, hi))

    def _replace(self, where: slice, segments: list[_Segment[User]]) -> None:
        if self._starts is _EMPTY:
            self._starts, self._segments = [], []
        self._starts[where], self._segments[where] = [each.lo for each in segments], segments

    def _split(self, at: int) -> None:
        index = bisect_left(self._starts, at)
        if index and (left := self._segments[index - 1]).hi > at:
            right = _Segment(at, left.hi, left.writer, dict(left.readers))
            self._replace(slice(index, index), [right])
            left.hi = at
