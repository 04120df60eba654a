"""`graph=True`: capture a body's kernels once, and replay them.

A capture is keyed by everything that its kernels have baked in: device addresses, layouts and
scalars. It is replayed only when this call's operands are at those very addresses, so a freed or
moved buffer can never be reached through an old capture.
"""

import warnings
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from offload.backends.protocol import Graph
from offload.runtime import trees
from offload.runtime.call import Call
from offload.runtime.context import running
from offload.runtime.operation import Operation
from offload.runtime.results import AsIs, Outcome
from offload.runtime.sites import file_and_line
from offload.runtime.temporaries import Temporaries

MOST_CAPTURES = 16  # for each function on each device
_MOST_ITEMS = 256
_DEEPEST = 4


class _Capture(NamedTuple):
    graph: Graph
    temporaries: Temporaries  # private, and kept for as long as the graph
    value: Any  # the return value, flattened


class _Captures:
    def __init__(self) -> None:
        self.refused = False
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


class ReplayedCall(Call):
    """On the emulated device there is nothing to capture, and the body simply runs."""

    def invoke(self, operation: Operation, views: Sequence[Any]) -> Outcome | None:
        """Replays the body, capturing it first if need be."""
        device = operation.device
        if not device.memory.backend.bodies_on_caller:
            return super().invoke(operation, views)
        captures = device.captures.get(self.program) or device.captures.setdefault(
            self.program, _Captures()
        )
        key = self._key(operation, views)
        capture = captures.graphs.pop(key, None)
        if capture is None:
            if captures.refused or not captures.is_worth_capturing(key):
                return super().invoke(operation, views)
            try:
                capture = self._capture(operation, views)
            except Exception as error:
                outcome = super().invoke(operation, views)  # raises it, if it was the body's own
                captures.refused = True
                self._warn(operation, error)
                return outcome
            key = self._key(operation, views)  # the body may have appended to a log, say
        captures.graphs[key] = capture
        if len(captures.graphs) > MOST_CAPTURES:
            captures.graphs.popitem(last=False)
        capture.graph.launch()
        if capture.value is None:
            return None
        # The next replay overwrites these, perhaps before they have been downloaded.
        return Outcome(trees.build(capture.value, lambda array: array.copy()), ())

    def _key(self, operation: Operation, views: Sequence[Any]) -> Hashable:
        bound = operation.bound
        if views is bound.views:
            layouts = bound.replay_key = bound.replay_key or _layouts(views)
        else:
            layouts = _layouts(views)
        key: list[Any] = [self.survey, operation.label, running.piece, layouts]
        if len(self.direct) < len(self.values):
            nodes = dict(self.nodes)
            for position, value in enumerate(self.values):
                if position in nodes:
                    key += map(_frozen, trees.constants(nodes[position]))
                    key += [leaf.key.operands[0] for leaf in trees.leaves(nodes[position])]
                else:
                    key.append(None if position in self.direct else _frozen(value))
        if self.survey.others:
            key += [_frozen(read()) for read in self.survey.others]
        return tuple(key)

    def _capture(self, operation: Operation, views: Sequence[Any]) -> _Capture:
        if not self.survey.capturable:
            raise TypeError("it uses PyTorch, Triton, Numba or JAX, whose launches may escape")
        if self.instance is not None and self.survey.sets_attributes:
            raise TypeError("it assigns attributes, which a replay would not do")
        backend = operation.device.start()
        temporaries = Temporaries(operation.device.memory)
        temporaries.captured = True
        outcomes: list[Outcome | None] = []
        invoke = super().invoke
        graph = backend.capture(
            lambda: outcomes.append(invoke(operation, views)), temporaries.scratch
        )
        outcome = outcomes.pop()
        if outcome is None:
            return _Capture(graph, temporaries, None)
        if outcome.changes or isinstance(outcome.value, AsIs):
            raise TypeError("it changes or returns one of its containers")

        def leaf(value: Any) -> trees.Leaf | None:
            return trees.Leaf(value) if isinstance(value, backend.array_type) else None

        return _Capture(graph, temporaries, trees.flatten(outcome.value, leaf))

    def _warn(self, operation: Operation, error: Exception) -> None:
        name = getattr(self.program.function, "__name__", "the body")
        message = f"graph=True: {name} cannot be captured, so it runs normally: {error}"
        warnings.warn_explicit(message, RuntimeWarning, *file_and_line(operation.site))


def _layouts(views: Sequence[Any]) -> str:
    """As text, which remembers its hash."""
    return repr([(view.data.ptr, view.shape, view.strides, view.dtype) for view in views])


class _Same:
    """Equal only for the same object, which it keeps alive."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


def _frozen(value: Any, depth: int = 0) -> Any:
    """The scalars in `value`. 1, 1.0 and True differ, as do 0.0 and -0.0, and NaN equals NaN."""
    kind = type(value)
    if kind is float or kind is complex or isinstance(value, np.generic):
        return kind, repr(value)
    if kind in trees.SCALARS:
        return kind, value
    if kind is slice or kind is range:
        return kind, value.start, value.stop, value.step
    is_sized = isinstance(value, list | tuple | dict)
    if depth == _DEEPEST or callable(value) or (is_sized and len(value) > _MOST_ITEMS):
        return _Same(value)
    items = trees.contents(value)
    if not items and not is_sized:
        return _Same(value)
    return kind, *[(name, _frozen(item, depth + 1)) for name, item in items.items()]
