"""The picture that `offload bench` writes."""

from pathlib import Path

from offload.bench.measure import Timing


def draw(timings: list[Timing], title: str, path: Path) -> None:
    """Copy rates by size on the left, and the other jobs on the right. Needs matplotlib."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 5), layout="constrained")
    figure.suptitle(title)
    rates, jobs = figure.subplots(1, 2)
    for way, colour in (("offload", "C0"), ("CuPy", "C1"), ("pinned", "C2")):
        for direction, style in (("up", "o-"), ("down", "s--")):
            points = [t for t in timings if t.way == way and t.job.endswith(f"B {direction}")]
            if points:
                sizes, speeds = zip(
                    *[(t.nbytes, t.nbytes / t.repeat / 1e9) for t in points], strict=True
                )
                rates.plot(sizes, speeds, style, color=colour, label=f"{way} {direction}")
    rates.set(xscale="log", xlabel="bytes", ylabel="GB/s", title="One copy")
    rates.legend()

    ours = {t.job: t.repeat for t in timings if t.way == "offload"}
    others = [t for t in timings if t.way != "offload" and not t.job.endswith(("B up", "B down"))]
    ratios = [t.repeat / ours[t.job] for t in others]
    colours = ["C0" if ratio >= 1 else "C3" for ratio in ratios]
    names = [f"{t.job}: {t.way}" for t in others]
    # Each bar starts at a ratio of one. The ratios span five powers of ten.
    lengths, starts = [abs(each - 1) for each in ratios], [min(each, 1) for each in ratios]
    bars = jobs.barh(names, lengths, left=starts, color=colours)
    jobs.bar_label(bars, [f"{each:,.{2 if each < 100 else 0}f}" for each in ratios], padding=2)
    jobs.set_xscale("log")
    jobs.axvline(1, color="black", linewidth=0.8)
    jobs.invert_yaxis()
    jobs.use_sticky_edges = False
    jobs.margins(x=0.12)
    jobs.set(xlabel="its time / offload's time", title="Whole jobs")
    figure.savefig(path, dpi=80)
