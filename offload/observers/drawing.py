"""A timeline as a Matplotlib figure."""

from typing import Any

from offload.observers.timeline import HOST, Bar, Timeline
from offload.runtime.mapping.transfer_plan import BODY, DOWNLOAD, UPLOAD
from offload.tabular import printable

_COLOURS = {HOST: "#8a8f98", UPLOAD: "#2a78c2", BODY: "#d9730d", DOWNLOAD: "#2b8f66"}
_LABEL: dict[str, Any] = {"color": "white", "size": 7.5, "ha": "center", "va": "center"}
_WIDTH = 9.0  # The width is in inches.
_LETTERS_ACROSS = 125
_LONGEST_NAME = 40
_MOST_ARROWS = 200
_MOST_OUTLINED = 400


def draw(timeline: Timeline) -> Any:
    """Draws a timeline. The figure belongs to no window, so no display is needed."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise ImportError("drawing a timeline needs Matplotlib: pip install matplotlib") from None
    rows = {track: row for row, track in enumerate(timeline.tracks)}
    figure = Figure((_WIDTH, 0.7 + 0.34 * max(1, len(rows))), layout="constrained")
    axes = figure.add_subplot()
    total = 1000 * max((bar.span.end for bar in timeline.bars), default=0.0) or 1.0
    for track, row in rows.items():
        bars = [bar for bar in timeline.bars if bar.track == track]
        ranges = [(1000 * start, 1000 * (end - start)) for _, _, (_, start, end, _) in bars]
        axes.broken_barh(
            [(start, max(length, total / 400)) for start, length in ranges],
            (row - 0.36, 0.72),
            facecolor=_COLOURS[track.phase],
            edgecolor="white",
            linewidth=0.4 if len(bars) < _MOST_OUTLINED else 0,
        )
        for bar, (start, length) in zip(bars, ranges, strict=True):
            title = printable(bar.record.title)
            if len(title) < _LETTERS_ACROSS * length / total:
                axes.text(start + length / 2, row, title, parse_math=False, **_LABEL)

    def point(bar: Bar, seconds: float) -> tuple[float, int]:
        return 1000 * seconds, rows[bar.track]

    for source, target in timeline.arrows if len(timeline.arrows) <= _MOST_ARROWS else ():
        if source.track != target.track:
            arrow = {"arrowstyle": "->", "linewidth": 0.8, "shrinkA": 0, "shrinkB": 0}
            tip, tail = point(target, target.span.start), point(source, source.span.end)
            axes.annotate("", tip, tail, arrowprops=arrow)
    names = [
        f"{'host' if track.device == HOST else f'device {track.device}'}: "
        f"{printable(track.title)[:_LONGEST_NAME]}"
        for track in rows
    ]
    axes.set_yticks(range(len(rows)), names, parse_math=False)
    axes.set(xlim=(0, total * 1.005), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlabel("milliseconds", size=9)
    axes.tick_params(labelsize=9, left=False)
    axes.spines[["top", "right", "left"]].set_visible(False)
    return figure
