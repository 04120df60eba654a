"""`OFFLOAD_TRACE`: a timeline in the Trace Event Format, which Perfetto and Chrome open."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from offload.errors import ClauseError
from offload.observers.recorder import PHASES, Record, Recorder
from offload.observers.timeline import HOST, Bar, Timeline, Track
from offload.runtime.sites import format_site

# A trace goes on after `shutdown()`, so that the file covers the whole process.
_records: dict[Path, list[Record]] = {}


class Trace(Recorder):
    """Writes the file at `shutdown()` and at exit."""

    def __init__(self, name: str, rank: int | None) -> None:
        self._process = os.getpid()
        self._rank = rank
        self._path = _own_path(Path(name).expanduser().absolute(), rank)
        super().__init__(_records.setdefault(self._path, []))
        try:
            # An empty trace is written now, so that a process that is killed leaves a valid file.
            if not self.records:
                write_trace(self._path, (), rank)
        except OSError as error:
            raise ClauseError(f"OFFLOAD_TRACE={name!r} cannot be written: {error}") from None
        if _is_worker():  # A forked worker runs multiprocessing's finalizers, and not `atexit`.
            from multiprocessing.util import Finalize

            Finalize(None, self.closing, exitpriority=0)

    def closing(self) -> None:
        if self._process == os.getpid():  # A forked child leaves its parent's file alone.
            write_trace(self._path, _records[self._path], self._rank)


def write_trace(path: Path, records: Sequence[Record], rank: int | None) -> None:
    """Writes one event on each line."""
    with path.open("w", encoding="ascii") as file:
        file.write('{"displayTimeUnit": "ms", "traceEvents": [')
        for index, event in enumerate(_events(Timeline(records), rank)):
            file.write(("," if index else "") + "\n" + json.dumps(event))
        file.write("\n]}\n")


def _is_worker() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    return multiprocessing is not None and multiprocessing.parent_process() is not None


def _own_path(path: Path, rank: int | None) -> Path:
    """The path of this process's trace.

    Ranks and worker processes inherit `OFFLOAD_TRACE`, and each needs a file of its own.
    """
    suffix = "" if rank is None else f".rank{rank}"
    if _is_worker():
        suffix += f".pid{os.getpid()}"
    return path.parent / f"{path.stem}{suffix}{path.suffix}"


def _events(timeline: Timeline, rank: int | None) -> Iterator[dict[str, Any]]:
    """The host and each device appear as a process, and their tracks as its threads."""
    numbers = {track: number for number, track in enumerate(timeline.tracks, 1)}
    prefix = "" if rank is None else f"rank {rank}: "

    def on(track: Track) -> dict[str, int]:
        return {"pid": 1000 * (rank or 0) + track.device + 2, "tid": numbers[track]}

    for track in {track.device: track for track in timeline.tracks}.values():
        name = prefix + ("host" if track.device == HOST else f"device {track.device}")
        yield {"ph": "M", "name": "process_name", **on(track), "args": {"name": name}}
    for track, number in numbers.items():
        yield {"ph": "M", "name": "thread_name", **on(track), "args": {"name": track.title}}
        yield {"ph": "M", "name": "thread_sort_index", **on(track), "args": {"sort_index": number}}
    for bar in timeline.bars:
        track, record, span = bar
        start = _microseconds(span.start)
        yield {
            "ph": "X",
            "name": record.title,
            "cat": "call" if span.phase == HOST else PHASES[span.phase],
            **on(track),
            "ts": start,
            "dur": round(_microseconds(span.end) - start, 3),
            "args": _details(bar),
        }
    for number, (source, target) in enumerate(timeline.arrows, 1):
        # Each end of an arrow attaches to the bar around it, and it must point forwards in time.
        flow = {"name": "wait", "cat": "wait", "id": number}
        start, end = _middle(source), _middle(target)
        yield {"ph": "s", **flow, **on(source.track), "ts": start}
        yield {"ph": "f", "bp": "e", **flow, **on(target.track), "ts": end}


def _details(bar: Bar) -> dict[str, object]:
    record = bar.record
    details = {
        "site": format_site(record.site),
        "bytes": bar.span.nbytes or None,
        "signal": record.tag,
        "stream": record.stream,
        "error": record.error,
    }
    return {key: value for key, value in details.items() if value is not None}


def _middle(bar: Bar) -> float:
    return _microseconds((bar.span.start + bar.span.end) / 2)


def _microseconds(seconds: float) -> float:
    return round(seconds * 1e6, 3)
