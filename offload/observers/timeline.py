"""Records laid out on tracks, for a trace file or a picture."""

from collections.abc import Sequence
from typing import NamedTuple

from offload.observers.recorder import PHASES, Record, Span
from offload.runtime.mapping.transfer_plan import BODY, DOWNLOAD, UPLOAD

HOST = -1  # This value stands for the host, in place of a device's number or of a phase.
_ROUNDING = 5e-6  # A GPU's times can make consecutive steps overlap by this many seconds.


class Track(NamedTuple):
    """A row in which no two bars overlap. Tracks sort from the top of a timeline down."""

    device: int
    phase: int
    name: str
    row: int  # A name may need several rows, because a device can make several copies at once.

    @property
    def title(self) -> str:
        """Its name, numbered if it is not the first of that name."""
        return f"{self.name} ({self.row + 1})" if self.row else self.name


class Bar(NamedTuple):
    """One step, or on the host one call."""

    track: Track
    record: Record
    span: Span


class Timeline:
    """The bars and arrows for some records. Times count from the first directive's issue."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.bars: list[Bar] = []
        self.arrows: list[tuple[Bar, Bar]] = []
        origin = min((record.issued for record in records), default=0.0)
        spans = [(span, record) for record in records for span in (_call(record), *record.spans)]
        ends: dict[Track, float] = {}
        bars: dict[Record, list[Bar]] = {}
        for span, record in sorted(spans, key=lambda pair: pair[0].start):
            span = span._replace(start=span.start - origin, end=span.end - origin)
            track = _track(record, span.phase)
            while ends.get(track, span.start) > min(span.start + _ROUNDING, span.end):
                track = track._replace(row=track.row + 1)
            span = span._replace(start=max(span.start, ends.get(track, span.start)))
            ends[track] = span.end
            self.bars.append(Bar(track, record, span))
            bars.setdefault(record, []).append(self.bars[-1])
        self.tracks = sorted(ends)
        for record in records:
            implied = {first for second, _, _ in record.follows for first, _, _ in second.follows}
            for earlier, theirs, ours in record.follows:
                if earlier in bars and earlier not in implied:
                    source, target = _last(bars[earlier], theirs), _first(bars[record], ours)
                    if source.span.start <= target.span.start:
                        self.arrows.append((source, target))


def _call(record: Record) -> Span:
    """The span of a call on the host. A signalled call takes only an instant there."""
    return Span(HOST, record.issued, record.issued if record.signalled else record.ended, 0)


def _track(record: Record, phase: int) -> Track:
    if phase == HOST:
        return Track(HOST, HOST, record.thread, 0)
    if phase in (UPLOAD, DOWNLOAD):
        return Track(record.device, phase, PHASES[phase], 0)
    name = "compute" if record.stream is None else f"stream {record.stream}"
    return Track(record.device, BODY, name, 0)


def _last(bars: list[Bar], phase: int) -> Bar:
    """The last bar to end, up to a phase. A directive that only allocates has just its call."""
    return max(
        (bar for bar in bars if bar.span.phase <= phase),
        key=lambda bar: (bar.span.phase != HOST, bar.span.end),
    )


def _first(bars: list[Bar], phase: int) -> Bar:
    return next((bar for bar in bars if bar.span.phase >= phase), bars[-1])
