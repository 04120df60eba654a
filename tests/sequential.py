"""What directives mean if each runs at once and alone: the model for the state machine.

Arrays are cut by rows. NaN stands for memory that nothing has written.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from offload import NotPresentError, OverlapError


class View(NamedTuple):
    array: int
    rows: range

    @property
    def span(self):
        return range(min(self.rows), max(self.rows) + 1)

    def meets(self, other):
        return self.array == other.array and bool(set(self.span) & set(other.span))

    def of(self, whole):
        return whole[
            self.rows.start : None if self.rows.stop < 0 else self.rows.stop : self.rows.step
        ]


class Clause(NamedTuple):
    direction: str  # "in_", "out", "inout" or "nocopy"
    view: View
    alloc: bool
    free: bool
    host: View | None = None  # the other side of an `into`


@dataclass(eq=False)
class Entry:
    view: View
    data: np.ndarray  # as long as the whole array, so that indices are the host's
    count: int = 0


class Model:
    def __init__(self, arrays, devices):
        self.host = [array.copy() for array in arrays]
        self.tables = [[] for _ in range(devices)]

    def find(self, device, view):
        """The entry that holds all of `view`, or None."""
        for entry in self.tables[device]:
            if entry.view.array == view.array and set(view.span) <= set(entry.view.span):
                return entry
        return None

    def refusals(self, device, clauses):
        """The errors that a directive may raise. With none, it has to run."""
        errors = []
        for clause in clauses:
            if self.find(device, clause.view) is None:
                if any(clause.view.meets(entry.view) for entry in self.tables[device]):
                    errors.append(OverlapError)
                elif not clause.alloc:
                    errors.append(NotPresentError)
        return tuple(errors)

    def run(self, device, clauses, body=None, steps=3, counts=True):
        """Does the first `steps` of upload, body and download. Gives the body's result."""
        result, table = None, self.tables[device]
        entries = [
            self.find(device, c.view) or Entry(c.view, np.full_like(self.host[0], np.nan))
            for c in clauses
        ]
        pairs = [
            (c, (c.host or c.view).of(self.host[(c.host or c.view).array]), c.view.of(entry.data))
            for c, entry in zip(clauses, entries, strict=True)
        ]
        for clause, host, copy in pairs:
            if steps >= 1 and clause.direction in ("in_", "inout"):
                copy[:] = host
        if steps >= 2 and body is not None:
            result = body(*(copy for _, _, copy in pairs))
        for clause, host, copy in pairs:
            if steps >= 3 and clause.direction in ("out", "inout"):
                host[:] = copy
        if counts:
            for clause, entry in zip(clauses, entries, strict=True):
                entry.count += clause.alloc - clause.free
            table[:] = [entry for entry in dict.fromkeys(table + entries) if entry.count > 0]
        return result


def assert_agrees(actual, expected):
    known = ~np.isnan(expected)
    assert np.array_equal(actual[known], expected[known])
