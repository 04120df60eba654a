"""Decides whether a loop that Python runs is better off in NumPy on the host.

Each operation on a GPU costs some ten microseconds however small its arrays, so such a loop may
crawl. Two of its steps are measured, by counting operations and their sizes. If the host would be
much quicker, the loop migrates. The clock plays no part in that, so a program takes the same course
in every run. The clock only brings a loop back, if its later steps turn out to be large.
"""

import ast
import operator
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType
from typing import Any, NamedTuple, cast

from offload.backends.body import Fallback, active
from offload.backends.target import KernelTarget
from offload.compiler.frontends.python.liveness import names_assigned, names_defined, names_read
from offload.compiler.frontends.python.loop_state import LoopState
from offload.compiler.frontends.python.metering import Cost, Meter
from offload.compiler.frontends.python.migration import Migration, bytes_in, obstacle_in
from offload.compiler.frontends.python.session import Session
from offload.compiler.frontends.python.source import COPIES_LOCALS, FunctionSource
from offload.compiler.frontends.python.statements import RESULT

NEVER = -1  # A count that starts here never falls to zero.
_ENDLESS = range(sys.maxsize)
_FEWEST_STEPS = 6
_MOST_DELAYED = 64
_DELAY = 64  # A delayed run is first measured after so many steps.
# Going to the host and back takes these nanoseconds: in all, and for each object, array and byte.
_MIGRATION, _OBJECT, _ARRAY, _BYTE = 200_000.0, 5_000.0, 30_000.0, 0.6
_BETWEEN_LOOKS, _SHORTEST_TRIAL = 0.002, 0.05  # These are seconds.

Cells = Callable[[], Any]  # It is a closure over all of a frame's cells.


class Precedent(NamedTuple):
    """A run that has migrated. One as long, with no more data, migrates without being measured."""

    steps: float
    nbytes: int
    budget: float  # This is what migrating may cost, in nanoseconds.
    step_on_device: float  # This is in seconds.


class LoopSite:
    """What the source says of one loop, and how measuring it has gone."""

    def __init__(self, session: Session, source: FunctionSource, node: ast.For | ast.While):
        self.session, self.source = session, source
        self.here = source.code.co_filename, node.lineno
        bound = names_assigned([node]) | names_defined(ast.walk(node))
        self.named = names_read(node) | bound
        own = source.locals.difference(source.code.co_cellvars)
        self.assigned = bound & own
        self.variables = self.named & own
        self.live_at_head = source.liveness.at_start[node]
        if isinstance(node, ast.For):
            self.live_at_head |= names_assigned([node.target])
        self.live_after = source.liveness.after[node]
        inside = (inner for each in node.orelse for inner in ast.walk(each))
        if any(isinstance(each, ast.Break | ast.Continue) for each in inside):
            self.live_after |= self.variables  # Control may go elsewhere than to what follows.
        self.precedent: Precedent | None = None
        self._to_delay = self._delayed = 0  # These count runs.

    def begin(self, items: Any = _ENDLESS) -> "LoopRun":
        """`items` is what a `for` loop runs over."""
        if active.is_migrated:
            return LoopRun(items)
        kind, target = type(items), self.session.target
        package = kind.__module__.partition(".")[0]
        # Any other iterator may hold arrays where no walk can find them.
        is_plain = package in ("builtins", "itertools", "numpy") or kind is target.array_type
        if not is_plain and not (package == "tqdm" and type(items.iterable) is range):
            return LoopRun(items)
        steps = _length_of(items)
        delay, self._to_delay = _DELAY if self._to_delay > 0 else 0, self._to_delay - 1
        if steps < delay + _FEWEST_STEPS or not cast(KernelTarget, target).may_migrate():
            return LoopRun(items)
        return MeasuredRun(self, iter(items) if is_plain else items, steps, delay)

    def note(self, precedent: Precedent | None, was_delayed: bool) -> None:
        """Hears how a run has gone. While measuring is in vain, most runs put it off."""
        self.precedent = precedent
        if precedent or not was_delayed:
            self._delayed = 0 if precedent else min(2 * self._delayed + 1, _MOST_DELAYED)
            self._to_delay = self._delayed


def _length_of(items: Any) -> float:
    try:
        return operator.length_hint(items, sys.maxsize)
    except (OverflowError, TypeError):
        return float("inf")


class LoopRun:
    """One run of a loop that stays where it is."""

    __slots__ = ("items",)
    due = NEVER  # The loop calls `look` at the start of this step, counting from the next.
    is_measured = False

    def __init__(self, items: Any) -> None:
        self.items = items

    def returns(self, value: Any) -> Any:
        """Hears of the value of a `return` statement inside the loop."""
        return value


class MeasuredRun(LoopRun):
    """One run of a loop that may migrate. `look` and `end` give the variables to set."""

    is_measured = True

    def __init__(self, site: LoopSite, items: Any, steps: float, delay: int) -> None:
        self.items, self.due, self._is_delayed = items, 1 + delay, bool(delay)
        self._site, self._steps = site, steps
        self._target = cast(KernelTarget, site.session.target)
        self._done = -1  # So many steps had ended at the last look.
        self._metering = ExitStack()
        self._readings: list[tuple[Cost, float]] = []
        self._migration: Migration | None = None
        self._precedent: Precedent | None = None  # It is this run, once it has migrated.
        self._moved: set[str] = set()
        self._began = 0.0
        self._result: dict[str, Any] = {}
        self._trial = self._last_look = (0, 0.0)  # Each is a count of steps, and a time.

    def returns(self, value: Any) -> Any:
        if self._migration is not None:
            self._result = {RESULT: value}
        return value

    def look(self, cells: Cells) -> dict[str, Any]:
        """Call this at the start of a step, when `due` says so."""
        self._done += self.due
        frame, site = sys._getframe(1), self._site
        if self._migration is not None:
            if self._is_quick_on_host():
                return {}
            self.due, self._precedent = NEVER, None
            return self._come_back(frame, cells, site.live_at_head)
        earlier = None if self._done else site.precedent
        is_repeat = earlier is not None and earlier.steps == self._steps
        if earlier and is_repeat and (moved := self._migrate(frame, cells, earlier)) is not None:
            return moved
        if (proposal := self._measure()) is None:
            return {}
        return self._migrate(frame, cells, proposal) or {}

    def end(self, cells: Cells) -> dict[str, Any]:
        """Call this however the loop ends."""
        self._metering.close()
        self._site.note(self._precedent, self._is_delayed)
        if self._migration is None:
            return {}
        return self._come_back(sys._getframe(1), cells, self._site.live_after)

    def _now(self) -> float:
        """A clock that stands still while the compiler works."""
        return time.perf_counter() - self._site.session.builds.seconds

    def _measure(self) -> Precedent | None:
        """Reads the meter. After two steps it may give the terms on which to migrate."""
        meter = Meter.start(self._metering, self._target)
        self._readings.append((meter.total, self._now()))
        if len(self._readings) < 3:
            self.due = 1
            return None
        self._metering.close()
        ((start, _), (middle, began), (end, ended)), self._readings = self._readings, []
        self.due = 3 * self._done
        first, second = middle.since(start), end.since(middle)
        is_growing = second.on_host > 2 * first.on_host + 5000
        if is_growing or 2 * second.on_host >= second.on_device:
            return None
        # A loop may end early, so it must have run for a while before much is spent on it.
        steps = min(self._steps - self._done, 16 * self._done)
        budget = steps * (second.on_device - second.on_host)
        seconds = max(ended - began, second.on_device * 1e-9)
        return Precedent(self._steps, sys.maxsize, budget, seconds)

    def _migrate(self, frame: FrameType, cells: Cells, terms: Precedent) -> dict[str, Any] | None:
        site, target = self._site, self._target
        state = LoopState(target, (terms.budget - _MIGRATION) / _OBJECT)
        values = self._add_roots(state, frame, cells, site.variables & site.live_at_head)
        state.walk()
        nbytes = bytes_in(state, target)
        cost = _MIGRATION + state.objects * _OBJECT + len(state.arrays) * _ARRAY + nbytes * _BYTE
        if cost > terms.budget or nbytes > terms.nbytes or not target.may_migrate():
            return None
        if obstacle := obstacle_in(state, target):
            site.session.stayed(site.here, obstacle)
            return None
        self._began, migration = self._now(), Migration(state, target)
        if active.meter is not None:  # An enclosing loop would save this by migrating itself.
            active.meter.add(Cost(0.0, cost))
        self._migration, self._precedent = migration, terms._replace(nbytes=nbytes)
        convert = migration.begin(state)
        site.session.moved(site.here)
        self._trial = self._last_look = self._done, self._now()
        self.due = 1
        self._moved = {name for name, value in values.items() if convert(value) is not value}
        return {name: convert(values[name]) for name in self._moved}

    def _add_roots(
        self, state: LoopState, frame: FrameType, cells: Cells, names: frozenset[str]
    ) -> dict[str, Any]:
        local = frame.f_locals
        values = {name: local[name] for name in names if name in local}
        if COPIES_LOCALS:
            local.clear()
        state.add([*values.values(), *(cells.__closure__ or ())])
        state.add_iterator(self.items)
        state.add_code(self._site.source.code, frame.f_globals, self._site.named)
        return values

    def _is_quick_on_host(self) -> bool:
        now = self._done, self._now()
        steps, seconds = now[0] - self._last_look[0], now[1] - self._last_look[1]
        self.due = max(1, min(2 * steps, int(steps * _BETWEEN_LOOKS / max(seconds, 1e-9))))
        self._last_look = now
        steps, seconds = now[0] - self._trial[0], now[1] - self._trial[1]
        if seconds < _SHORTEST_TRIAL:
            return True
        self._trial = now
        return self._precedent is not None and seconds < 3 * steps * self._precedent.step_on_device

    def _come_back(self, frame: FrameType, cells: Cells, live: frozenset[str]) -> dict[str, Any]:
        migration = self._migration
        assert migration is not None
        state, changed = LoopState(self._target), self._site.assigned | self._moved
        values = self._add_roots(state, frame, cells, changed & live) | self._result
        state.add([*self._result.values(), sys.exception()])
        convert = migration.end(state)
        moved = dict.fromkeys(changed - live) | {name: convert(x) for name, x in values.items()}
        if active.caller is not None:
            site, seconds = (frame.f_code, frame.f_lasti), self._now() - self._began
            moves = migration.bytes_down, migration.bytes_up
            active.caller.fell_back(Fallback("a loop", site, *moves, seconds, warns=False))
        migration.forget()
        self._migration, self._result = None, {}
        return moved
