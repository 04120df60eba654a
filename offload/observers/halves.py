"""Checking mode's test that a body with `split=` is right for any cut.

Each piece is also run as two halves, on copies. Its own rows and its result must come out the same.
"""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from offload.backends.protocol import Copy
from offload.observers.elements import poisoned
from offload.observers.naming import finding
from offload.runtime.call.constants import Constants, NotCapturable
from offload.runtime.call.containers import kind_of
from offload.runtime.call.invocation import Call
from offload.runtime.call.results import Outcome, Results
from offload.runtime.context import Piece, running
from offload.runtime.mapping.overlap import share
from offload.runtime.scheduling.operation import Operation
from offload.runtime.sites import format_site


class Halves:
    """One piece, cut again. Call `run` before the piece's own body, and `keep` after it."""

    def __init__(self, call: Call, operation: Operation, rows: Piece, own: range, halo: int):
        self.fetches: list[Copy] = []
        self._call = call
        self._operation = operation
        self._rows = rows
        self._own = own
        self._halo = halo
        # The first half has an odd number of rows, so that a dependence on every second row shows
        # too.
        self._middle = own.start + (len(own) // 2 | 1)
        # Each half has a dict of its outputs, keyed by operand index.
        self._halves: list[dict[int, Any]] = []
        self._values: list[Results] = []
        self._outputs: Results | None = None

    def run(self, views: Sequence[Any]) -> None:
        """Runs both halves, unless the body cannot be run again to the same effect."""
        own, call = self._own, self._call
        if self._middle >= own.stop or not _is_repeatable(call, self._operation, views):
            return
        whole = _copies(call, views, None)
        try:
            for half in (range(own.start, self._middle), range(self._middle, own.stop)):
                self._run_half(half, views, whole)
        except Exception:
            # The body may need more rows than a half has, or may be about to fail anyway.
            self._halves, self._values = [], []
        finally:
            running.piece = None

    def keep(self, views: Sequence[Any]) -> None:
        """Arranges for the piece's outputs and the halves' to reach the host."""
        if self._halves:
            outputs = {i: x.copy() for i, x in self._own_rows(views, self._rows, self._own).items()}
            mapped = self._call.views(self._operation, views)
            self._outputs = Results(Outcome((outputs, *self._halves), (), mapped), fetch=True)
            self.fetches = [c for each in (self._outputs, *self._values) for c in each.fetches]

    def compare(self, value: Any, reduce: Callable[[Any, Any], Any] | None) -> None:
        """Raises a `CheckError` if the halves differ from the piece, whose result is `value`.

        Call it once the outputs have reached the host.
        """
        if self._outputs is None:
            return
        outputs, first, second = self._outputs.finish()
        for index, output in outputs.items():
            rule = self._call.operands[index][0]
            again = np.concatenate([first[index], second[index]]) if rule.split else second[index]
            # An output that still holds poison is reported by a finding of its own.
            if not _agree(output, again) and not poisoned(output).any():
                raise self._finding(f"gives other values in {rule.name}")
        values = [each.finish() for each in self._values]
        if reduce is not None and len(values) == 2 and not _agree(value, reduce(*values)):
            raise self._finding("gives another result, after reduce=,")

    def _run_half(self, half: range, views: Sequence[Any], whole: dict[int, Any]) -> None:
        call, outer = self._call, self._rows
        rows = Piece(
            max(outer.start, half.start - self._halo), min(outer.stop, half.stop + self._halo)
        )
        copies = whole | _copies(call, views, slice(rows[0] - outer[0], rows[1] - outer[0]))
        parts = [copies.get(index, view) for index, view in enumerate(views)]
        running.piece = rows
        outcome = call.invoke(self._operation, parts, trial=True)
        if outcome is not None:
            for change in outcome.changes:
                change.undo()
            if outcome.value is None:
                outcome.release()
            else:
                self._values.append(Results(outcome._replace(changes=()), fetch=True))
        self._halves.append(self._own_rows(parts, rows, half))

    def _own_rows(self, views: Sequence[Any], rows: Piece, own: range) -> dict[int, Any]:
        """The rows `own` of each output, keyed by operand index.

        An unsplit operand that no clause names may be a workspace, so it is left out.
        """
        inner = slice(own.start - rows.start, own.stop - rows.start)
        return {
            index: views[index][inner] if rule.split else views[index]
            for index, (rule, _, _) in enumerate(self._call.operands)
            if rule.direction in ("out", "inout") and (rule.split or not rule.unnamed)
        }

    def _finding(self, what: str) -> Exception:
        site, own = self._operation.site, self._own
        return finding(
            f"the body called at {format_site(site)} depends on the cut: it {what} when rows "
            f"{own.start}:{own.stop} are cut again at row {self._middle}.",
            "A row may depend only on rows within halo= of it. Raise halo=, or compute what needs "
            "every row, such as a mean, in a call of its own with reduce=.",
            site,
        )


def _copies(call: Call, views: Sequence[Any], rows: slice | None) -> dict[int, Any]:
    """Copies `rows` of each split operand, or with None, each unsplit one that is not read-only.

    Equal views share one copy.
    """
    made: dict[Any, Any] = {}
    copies = {}
    for index, (rule, subject, _) in enumerate(call.operands):
        if rule.split == (rows is not None) and (rule.split or not rule.read_only):
            key = subject, views[index].shape
            if key not in made:
                made[key] = (views[index] if rows is None else views[index][rows]).copy("K")
            copies[index] = made[key]
    return copies


def _is_repeatable(call: Call, operation: Operation, views: Sequence[Any]) -> bool:
    """Whether the body can be run again to the same effect.

    It cannot if it draws random numbers, has effects that cannot be undone, or relies on aliases.
    """
    for reach in filter(None, (call.code.reach, call.reach)):
        if reach.caches or {"random", "rvs"} & (reach.names.attributes | reach.names.variables):
            return False
        roots = [call.program.function] * reach.has_body
        sources = {}
        if reach is call.reach:
            roots += [call.values[at] for at, source in call.positions.items() if source is None]
            sources = call.sources
        try:
            Constants(reach, sources, lambda value: value).under(roots)
        except NotCapturable:
            return False
    layout = call.views(operation, views).layout
    layouts = {
        subject: layout(view) for (_, subject, _), view in zip(call.operands, views, strict=True)
    }
    return not any(share(a, b) for a, b in combinations(layouts.values(), 2))


def _agree(first: Any, second: Any) -> bool:
    """Whether two values are equal but for rounding, which the order of summation may change."""
    kind = kind_of(type(first))
    if kind is not None and kind.is_data and not isinstance(first, set):
        if kind_of(type(second)) is not kind:
            return False
        mine, theirs = ([*kind.items(x), *kind.attributes(x).values()] for x in (first, second))
        return len(mine) == len(theirs) and all(map(_agree, mine, theirs))
    if not isinstance(first, np.ndarray | np.generic | int | float | complex):
        return not isinstance(first, set | str) or bool(first == second)
    first, second = np.asarray(first), np.asarray(second)
    if first.shape != second.shape:
        return False
    if first.dtype.names:
        return all(_agree(first[name], second[name]) for name in first.dtype.names)
    if first.dtype.kind not in "fc":
        return bool((first == second).all())
    tolerance = float(np.finfo(first.dtype).eps) ** 0.5
    scale = max(
        float(np.abs(first[np.isfinite(first)]).max(initial=0)), tolerance * (not first.ndim)
    )
    return bool(np.allclose(first, second, 0, tolerance * scale, equal_nan=True))
