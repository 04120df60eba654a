"""What `offload.profile()` gathers, and the ways to show it."""

import base64
import importlib.util
import io
import os
import threading
from pathlib import Path
from typing import Any, NamedTuple

from offload.backends.body import Fallback
from offload.layout import format_bytes
from offload.observers.drawing import draw
from offload.observers.recorder import Record, Recorder
from offload.observers.repeats import Repeat, Repeats
from offload.observers.timeline import Timeline
from offload.observers.trace import write_trace
from offload.runtime.mapping.transfer_plan import BODY, DOWNLOAD, UPLOAD
from offload.runtime.scheduling.operation import Operation
from offload.runtime.sites import format_site
from offload.tabular import Grid, Quantity, markup, printable

_HEADER = ("site", "name", "calls", "uploaded", "up ms", "body ms", "down ms", "downloaded")
_FALLBACK_HEADER = ("site", "ran on the host", "calls", "downloaded", "ms", "uploaded")
_MOST_SUGGESTIONS = 10


class CallSite(NamedTuple):
    """The directives of one line. Times are the device's."""

    site: str
    name: str
    calls: int
    bytes_to_device: int
    bytes_to_host: int
    upload_seconds: float
    body_seconds: float
    download_seconds: float


class HostCalls(NamedTuple):
    """The calls of one function that one line of a body made on the host."""

    site: str
    name: str
    calls: int = 0
    bytes_to_host: int = 0
    bytes_to_device: int = 0
    seconds: float = 0.0


class Profiler(Recorder):
    """Watches the directives that are issued while it is `open`."""

    def __init__(self, repeats: bool, checking: bool) -> None:
        self.gathered: list[Record] = []
        super().__init__(self.gathered)
        self.repeats = Repeats(checking) if repeats else None
        self.open = True
        self.fallbacks: dict[tuple[str, str], HostCalls] = {}
        self._counting = threading.Lock()

    def close(self) -> None:
        """Ignores the directives that are issued from now on."""
        self.open = False

    def admitted(self, operation: Operation) -> None:
        if self.open:
            if self.repeats is not None:
                self.repeats.uploading(operation)
            super().admitted(operation)

    def fell_back(self, operation: Operation, fallback: Fallback) -> None:
        if operation in self.running:
            key = format_site(fallback.site), fallback.name
            with self._counting:
                before = self.fallbacks.get(key) or HostCalls(*key)
                self.fallbacks[key] = HostCalls(
                    *key,
                    before.calls + 1,
                    before.bytes_to_host + fallback.bytes_to_host,
                    before.bytes_to_device + fallback.bytes_to_device,
                    before.seconds + fallback.seconds,
                )

    def completed(self, operation: Operation, record: Record) -> None:
        super().completed(operation, record)
        if self.repeats is not None and operation.failure is None:
            self.repeats.downloaded(operation)


class Profile:
    """Prints as a table with a row for each call site. A notebook shows the timeline too."""

    def __init__(self, profiler: Profiler, rank: int | None) -> None:
        self._records = profiler.gathered
        self._repeats = profiler.repeats
        self._fallbacks = profiler.fallbacks
        self._rank = rank

    @property
    def sites(self) -> list[CallSite]:
        """The call sites, with the most device time first."""
        groups: dict[tuple[str, str], list[Record]] = {}
        for record in list(self._records):
            groups.setdefault((format_site(record.site), record.title), []).append(record)
        sites = [
            CallSite(
                *key,
                sum(not record.is_share for record in records),
                sum(record.sent for record in records),
                sum(record.received for record in records),
                *(sum(r.seconds(phase) for r in records) for phase in (UPLOAD, BODY, DOWNLOAD)),
            )
            for key, records in groups.items()
        ]
        return sorted(sites, key=lambda s: -s.upload_seconds - s.body_seconds - s.download_seconds)

    @property
    def repeats(self) -> list[Repeat]:
        """The operands uploaded again unchanged: each with `name`, `site`, `count` and `nbytes`."""
        return self._repeats.found() if self._repeats else []

    @property
    def fallbacks(self) -> list[HostCalls]:
        """What bodies ran on the host, with the most time first."""
        return sorted(self._fallbacks.copy().values(), key=lambda calls: -calls.seconds)

    def figure(self) -> Any:
        """The timeline, as a Matplotlib figure."""
        return draw(Timeline(list(self._records)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the timeline: a `.json` trace for Perfetto, or a picture such as `.png`."""
        if Path(path).suffix.lower() == ".json":
            write_trace(Path(path), list(self._records), self._rank)
        else:
            self.figure().savefig(path)

    def __repr__(self) -> str:
        tables = "\n\n".join(grid.text() for grid in self._grids())
        return "\n".join([tables, *map(printable, self._suggestions())])

    def _repr_html_(self) -> str:
        parts = [grid.html() for grid in self._grids()]
        parts += [
            f'<p class="tex2jax_ignore mathjax_ignore">{markup(text)}</p>'
            for text in self._suggestions()
        ]
        if self._records and importlib.util.find_spec("matplotlib"):
            picture = io.BytesIO()
            self.figure().savefig(picture, format="png")
            data = base64.b64encode(picture.getvalue()).decode()
            parts.append(f'<img alt="timeline" src="data:image/png;base64,{data}">')
        return "".join(parts)

    def _grids(self) -> list[Grid]:
        rows = []
        for each in self.fallbacks:
            down, up = format_bytes(each.bytes_to_host), format_bytes(each.bytes_to_device)
            amounts = down, f"{1000 * each.seconds:.3f}", up
            rows.append([_short(each.site), each.name, each.calls, *map(Quantity, amounts)])
        return [self._sites_grid(), *([Grid(_FALLBACK_HEADER, rows)] if rows else [])]

    def _sites_grid(self) -> Grid:
        rows = []
        for site in self.sites:
            seconds = site.upload_seconds, site.body_seconds, site.download_seconds
            amounts = [
                format_bytes(site.bytes_to_device),
                *(f"{1000 * each:.3f}" for each in seconds),
                format_bytes(site.bytes_to_host),
            ]
            rows.append([_short(site.site), site.name, site.calls, *map(Quantity, amounts)])
        return Grid(_HEADER, rows)

    def _suggestions(self) -> list[str]:
        repeats = self.repeats
        lines = [
            f"{r.name} at {_short(r.site)} was uploaded again unchanged "
            f"{'once' if r.count == 1 else f'{r.count} times'} ({format_bytes(r.nbytes)})."
            for r in repeats[:_MOST_SUGGESTIONS]
        ]
        if repeats:
            lines.append(
                "Keep such arrays on the device: put the calls inside "
                "`with offload.resident(in_=..., inout=...):`."
            )
        return lines


def _short(site: str) -> str:
    return os.path.basename(site)
