"""Finds arrays that are uploaded although the device has had those very values before."""

import zlib
from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from offload.layout import Layout
from offload.observers.naming import Use, moves_of, use_of
from offload.runtime.mapping.overlap import share
from offload.runtime.scheduling.operation import Operation
from offload.runtime.sites import format_site

_CHUNK = 1 << 16  # A checksum is computed this many elements at a time.
_MOST_ARRAYS = 1 << 16


class Repeat(NamedTuple):
    """An operand that one line uploaded again, unchanged."""

    name: str
    site: str
    count: int  # type: ignore[assignment]
    nbytes: int


class Repeats:
    """Compares each upload's checksum with that of the array's last upload or download."""

    def __init__(self, checking: bool) -> None:
        self._checking = checking
        self._checksums: dict[Hashable, int] = {}
        self._counts: Counter[tuple[str, str]] = Counter()
        self._bytes: Counter[tuple[str, str]] = Counter()

    def found(self) -> list[Repeat]:
        """The repeated uploads, with the most bytes first."""
        return [Repeat(*key, self._counts[key], size) for key, size in self._bytes.most_common()]

    def uploading(self, operation: Operation) -> None:
        """Counts an operation's unchanged uploads, when the operation is issued.

        Host memory that a download has yet to fill is not compared, since its values mean nothing.
        """
        # Checking mode has poisoned the outputs of a signalled operation by now.
        unsettled = [operation] if self._checking and operation.request.signalled else []
        unsettled += operation.order.predecessors
        plans = [other.plan for other in unsettled if not other.retired]
        arriving = [move.host for plan in plans for move in plan.downloads]
        arriving += [each.host for plan in plans for each in plan.streams if each.downloads]
        for host, use in _copies(operation, upward=True):
            if any(share(host, other) for other in arriving):
                self._checksums.pop(_key(operation, host), None)
            elif self._is_unchanged(operation, host):
                key = use.name, format_site(use.site)
                self._counts[key] += 1
                self._bytes[key] += host.nbytes

    def downloaded(self, operation: Operation) -> None:
        """Notes the checksums of an operation's downloads, once the operation has succeeded."""
        for host, _ in _copies(operation, upward=False):
            self._is_unchanged(operation, host)

    def _is_unchanged(self, operation: Operation, host: Layout) -> bool:
        if len(self._checksums) > _MOST_ARRAYS:
            self._checksums.clear()
        key, checksum = _key(operation, host), _checksum(host)
        before, self._checksums[key] = self._checksums.get(key), checksum
        return before == checksum


def _copies(operation: Operation, upward: bool) -> list[tuple[Layout, Use]]:
    plan = operation.plan
    if not upward and len(operation.request.operands) != len(plan.parts):
        return []  # The operation only frees memory.
    moves = moves_of(operation, plan.uploads if upward else plan.downloads)
    return [(move.host, use) for move, use in moves] + [
        (stream.host, use_of(operation, stream.operands[0]))
        for stream in plan.streams
        if stream.host.size and (stream.uploads if upward else stream.downloads)
    ]


def _key(operation: Operation, host: Layout) -> Hashable:
    return operation.device.number, host.address, host.shape, host.strides, host.dtype


def _checksum(host: Layout) -> int:
    checksum = 0
    raw = host.array().view(f"V{host.dtype.itemsize}")
    for chunk in np.nditer(raw, ["external_loop", "buffered"], buffersize=_CHUNK):
        checksum = zlib.crc32(np.ascontiguousarray(chunk).view(np.uint8).data, checksum)
    return checksum
