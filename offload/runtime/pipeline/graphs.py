"""`graph=True`: capture a body's kernels once, and replay them.

A capture is keyed by everything that its kernels have baked in: device addresses, layouts, and
every other value that the body can read. It is replayed only when this call's operands are at those
very addresses, so a freed or moved buffer can never be reached through an old capture.
"""

import operator
import threading
import warnings
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from offload.backends.error_handling import ERROR_STATE
from offload.backends.protocol import Backend, Graph, NotWarm
from offload.runtime.call.changes import Change
from offload.runtime.call.code_cache import CachedCode
from offload.runtime.call.constants import Constants, NotCapturable, frozen
from offload.runtime.call.containers import ATOMS, CELL
from offload.runtime.call.exports import Export, Later, ready
from offload.runtime.call.graph import Copies
from offload.runtime.call.invocation import Call, Recording
from offload.runtime.call.namespaces import NAMESPACE
from offload.runtime.call.records import is_recarray
from offload.runtime.call.results import Outcome
from offload.runtime.context import Surroundings, running
from offload.runtime.memory.temporaries import Temporaries
from offload.runtime.scheduling.operation import Operation
from offload.runtime.sites import file_and_line

MOST_CAPTURES = 16  # Each function keeps this many captures on each device.


class _CapturedValue(Export):
    """A captured body's return value, from which each replay makes its own."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.stand_ins, outcome.views.backend.array_type)
        self._value = outcome.value
        self._operands = {id(view): index for index, view in enumerate(outcome.views.views)}
        self._arrays: list[Any] = []
        self.scan(outcome.value)
        # These fields would keep the caller's arrays alive.
        self._stand_ins, self._originals, self._keep = None, {}, []

    def leaf(self, value: Any) -> Later | None:
        if self.is_device_array(value):
            if is_recarray(value):
                raise NotCapturable("it returns a recarray")
            self._arrays.append(value)
            return ready(value)
        if id(value) in self._originals or (self.is_callers(value) and type(value) is not tuple):
            raise NotCapturable("it returns one of its objects")
        return None

    def fresh(self, views: Sequence[Any]) -> Any:
        """The next replay overwrites the arrays, perhaps before they have been downloaded."""
        operands, copy = self._operands, self._array_type.copy  # type: ignore[attr-defined]
        copies = Copies(
            {id(x): views[operands[id(x)]] if id(x) in operands else copy(x) for x in self._arrays}
        )
        copies.add(node for node in self.nodes.values() if node.kind.is_data)
        return copies.of(self._value)


class _Capture(NamedTuple):
    graph: Graph
    temporaries: Temporaries  # The graph has these to itself, for as long as it lives.
    value: _CapturedValue | None


class _Captures:
    def __init__(self) -> None:
        self.refused = False
        self.was_cold = False  # Whether the last capture failed with `NotWarm`.
        self.graphs: OrderedDict[Hashable, _Capture] = OrderedDict()
        self.missed: set[int] = set()

    def is_worth_capturing(self, key: Hashable) -> bool:
        """Once the cache is full, only a call that comes back is: a step counter never does."""
        if len(self.graphs) < MOST_CAPTURES or hash(key) in self.missed:
            return True
        if len(self.missed) > 4 * MOST_CAPTURES:
            self.missed.clear()
        self.missed.add(hash(key))
        return False


def _error_state() -> Hashable:
    """What `np.errstate` has set, which decides whether kernels look for floating-point errors."""
    return (*np.geterr().values(),) if ERROR_STATE is None else _errors(ERROR_STATE.get())


@lru_cache(maxsize=8)
def _errors(state: object) -> Hashable:
    return (*np.geterr().values(),)


def _scalars_of(code: CachedCode, values: Sequence[Any], positions: Sequence[int]) -> Hashable:
    """The error state, and the scalars that the code names or that these arguments hold."""
    named = [frozen(read()) for read in code.scalars]
    return _error_state(), *named, *[frozen(values[position]) for position in positions]


class _SameScalars:
    """The guard of a prepared call that launches a graph."""

    def __init__(self, code: CachedCode, positions: Sequence[int], recorded: Hashable) -> None:
        self._code = code
        self._positions = positions
        self._recorded = recorded
        self._seen: list[Any] = []  # The objects that it last compared, and found equal.

    def holds(self, values: Sequence[Any]) -> bool:
        """Whether the error state and the scalars are those that the graph was captured with."""
        now = [object() if ERROR_STATE is None else ERROR_STATE.get()]
        for read in self._code.scalars:
            now.append(read())
        for position in self._positions:
            now.append(values[position])
        if not (self._seen and all(map(operator.is_, now, self._seen))):
            if _scalars_of(self._code, values, self._positions) != self._recorded:
                return False
            self._seen = now
        return True


def can_capture(backend: Backend) -> bool:
    """On the emulated device there is nothing to capture, and a body simply runs."""
    return backend.bodies_on_caller


class ReplayedCall(Call):
    """A call with `graph=True`."""

    _launched: _Capture | None = None
    _scalars: Hashable = None  # What `_scalars_of` gave when the capture was looked up.

    def recording(self, inside: Surroundings) -> Recording | None:
        """A prepared call launches the graph itself, unless that returns a value."""
        plain, capture = super().recording(inside), self._launched
        if plain is None or not can_capture(self.runtime.device(inside.number).start()):
            return plain
        if capture is None or capture.value is not None:
            return None
        free = [at for at in range(len(self.values)) if at not in plain.positions]
        guard = _SameScalars(self.code, free, self._scalars)
        return Recording(
            lambda *_: capture.graph.launch(), plain.positions, False, False, guard.holds
        )

    def invoke(
        self, operation: Operation, views: Sequence[Any], trial: bool = False
    ) -> Outcome | None:
        """Replays the body, capturing it first if need be."""
        device = operation.device
        if trial or not can_capture(device.memory.backend):
            return super().invoke(operation, views, trial)
        captures = device.captures.get(self.program) or device.captures.setdefault(
            self.program, _Captures()
        )
        capture = None
        try:
            if not captures.refused:
                key = self._key(operation, views)
                capture = captures.graphs.pop(key, None)
                if capture is None and captures.is_worth_capturing(key):
                    capture = self._capture(operation, views)
                    captures.was_cold = False
        except Exception as error:
            # If the error was the body's own, this ordinary run raises it again.
            outcome = super().invoke(operation, views)
            captures.refused = captures.was_cold or not isinstance(error, NotWarm)
            captures.was_cold = True
            if captures.refused:
                self._warn(operation, error)
            return outcome
        if capture is None:
            return super().invoke(operation, views)
        captures.graphs[key] = capture
        if len(captures.graphs) > MOST_CAPTURES:
            captures.graphs.popitem(last=False)
        capture.graph.launch()
        self._launched = capture
        self.pins = False  # The capture refers to the views, and nothing else can.
        if capture.value is None:
            return None
        mapped = self.views(operation, views)
        if self.positions:
            self.give_arrays(mapped, [*self.values])
        return Outcome(capture.value.fresh(views), (), mapped)

    def _key(self, operation: Operation, views: Sequence[Any]) -> Hashable:
        bound = operation.bound
        if views is bound.views:
            layouts = bound.replay_key = bound.replay_key or self._layouts(operation, views)
        else:
            layouts = self._layouts(operation, views)
        key: list[Any] = [self.code, self.jit, running.piece, layouts, *self.direct]
        free = []  # The positions of the arguments that are not operands.
        for position, value in enumerate(self.values) if self.values is not self.arrays else ():
            if source := self.positions.get(position):
                key.append((position, *source.operands, type(value)))
            elif position not in self.direct:
                free.append(position)
        self._scalars = _scalars_of(self.code, self.values, free if self.reach is None else ())
        # A capture has its own temporaries, so two streams cannot share one.
        key += [self._scalars, operation.label or threading.get_ident()]
        if self.reach is None:
            return tuple(key)
        roots = [self.values[position] for position in free]
        roots += [self.program.function] * self.reach.has_body
        translate = operation.device.surroundings.translate
        return (*key, *Constants(self.reach, self.sources, translate).under(roots))

    def _layouts(self, operation: Operation, views: Sequence[Any]) -> str:
        """As text, which remembers its hash."""
        layouts = map(self.views(operation, views).layout, views)
        return repr([(each.address, each.shape, each.strides, each.dtype) for each in layouts])

    def _capture(self, operation: Operation, views: Sequence[Any]) -> _Capture:
        if self.code.reach is not None:
            translate = operation.device.surroundings.translate
            Constants(self.code.reach, {}, translate).under([self.program.function])
        temporaries = Temporaries(operation.device.memory, captured=True)
        outcomes: list[Outcome | None] = []
        try:
            graph = operation.device.start().capture(
                lambda: outcomes.append(self.invoke(operation, views, trial=True)),
                temporaries.scratch,
            )
            return _Capture(graph, temporaries, self._value(outcomes[0]))
        except BaseException:
            for change in outcomes[0].changes if outcomes and outcomes[0] else ():
                change.undo()  # The body is about to run again.
            raise
        finally:
            if outcomes and outcomes[0]:
                outcomes[0].release()

    def _value(self, outcome: Outcome | None) -> _CapturedValue | None:
        if outcome is None:
            return None
        if outcome.views.borrowed:
            raise NotCapturable("it takes an array from a cache")
        if not all(map(self._only_counts_runs, outcome.changes)):
            raise NotCapturable("it assigns attributes or items, which a replay would not do")
        value = None if outcome.value is None else _CapturedValue(outcome)
        for change in outcome.changes:
            change.apply(lambda scalar: scalar)
        return value

    def _only_counts_runs(self, change: Change) -> bool:
        """Whether a change is to a global counter or log that the body never reads."""
        reach, key = self.reach, id(change.target)
        if reach is None or any(type(value) not in ATOMS for _, value in change.values()):
            return False
        if key in reach.logs:
            return reach.logs[key].origin.owner is None
        if change.kind is CELL:
            return not reach.is_read(reach.edges[key].key)
        return change.kind is NAMESPACE and not any(map(reach.is_read, change.assigned))

    def _warn(self, operation: Operation, error: Exception) -> None:
        name = getattr(self.program.function, "__name__", "the body")
        message = f"graph=True: {name} cannot be captured, so it runs normally: {error}"
        warnings.warn_explicit(message, RuntimeWarning, *file_and_line(operation.site))
