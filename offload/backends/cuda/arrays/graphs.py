"""A captured body, with everything that its kernels need on a replay."""

from collections.abc import Callable

import cupy

from offload.backends.body import active
from offload.backends.cuda.arrays.run import Run, current
from offload.backends.protocol import Graph, Work


class _Captured:
    def __init__(self, graph: Graph, run: Run) -> None:
        self._graph = graph
        self._kept = run.kept
        self._before_replay = run.before_replay
        self._record = run.record

    def launch(self) -> None:
        for prepare in self._before_replay:
            prepare()
        self._graph.launch()
        if self._record is not None:
            current().replayed(self._record)


def capture(body: Work, record: Callable[[Work], Graph]) -> Graph:
    """`record` calls the work that it is given, and gives a graph of its kernels."""
    outer = current()
    run = Run(outer.services, capturing=True)
    run.replay_stream = cupy.cuda.get_current_stream().ptr

    def work() -> None:
        body()
        if run.refusal is not None:
            raise run.refusal

    active.state = run
    try:
        return _Captured(record(work), run)
    finally:
        active.state = outer
        run.close()
