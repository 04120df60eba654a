"""`offload bench`."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import offload

if TYPE_CHECKING:
    from offload.bench.measure import Job, Timing
    from offload.bench.rivals import Rival

HELP = "time offload beside CuPy, PyTorch, JAX and Numba, checking every result"
_RIVALS = ("torch", "jax", "numba")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the options that choose what to run and where the figures go."""
    parser.add_argument("--quick", action="store_true", help="small sizes; always so with no GPU")
    parser.add_argument(
        "--skip", action="append", default=[], choices=_RIVALS, help="leave a library out"
    )
    parser.add_argument("--json", type=Path, default=Path("offload-bench.json"), metavar="FILE")
    parser.add_argument("--plot", type=Path, default=Path("offload-bench.png"), metavar="FILE")


def run(arguments: argparse.Namespace) -> int:
    """Runs the benchmarks. The full sizes need about 16 GiB on the host and 16 GiB on the GPU."""
    from offload.bench import measure, plot, rivals

    for path in (arguments.json, arguments.plot):
        if not path.parent.is_dir() or path.is_dir():
            raise offload.ClauseError(f"cannot write {path}: give a file in a folder that exists")
    device = offload.devices()[offload.offload(offload.device_number)()]
    on_gpu = device.backend == "cuda"
    names = ["cupy", *(name for name in _RIVALS if name not in arguments.skip)]
    found, missing = rivals.installed(names if on_gpu else [])
    print(
        f"device: {device.name}" + ("" if on_gpu else ". With no GPU there is nothing to compare.")
    )
    for name, reason in missing.items():
        print(f"without {name}: {reason}")
    print(f"{'':<32}{'first':>11}{'repeat':>11}{'GB/s':>8}{'time / offload':>16}")
    timings: list[Timing] = []
    for job in _jobs(found, on_gpu, arguments.quick or not on_gpu):
        offload.init()
        timings += (measured := measure.measure(job))
        _print(measured)
    record = {"device": device.name, "backend": device.backend, "offload": offload.__version__}
    rows = [timing._asdict() for timing in timings]
    arguments.json.write_text(json.dumps({**record, "timings": rows}, indent=1) + "\n")
    print(f"Every result agrees with NumPy. Wrote {arguments.json}")
    try:
        plot.draw(timings, f"offload bench: {device.name}", arguments.plot)
        print(f"Wrote {arguments.plot}")
    except ImportError:
        print("No plot: it needs matplotlib")
    return 0


def _jobs(rivals: "list[Rival]", on_gpu: bool, quick: bool) -> "Iterator[Job]":
    from offload.bench import compiled, copies, kernels

    large = 1 << (22 if quick else 30)
    yield copies.round_trip(rivals)
    yield kernels.resident_call(on_gpu)
    yield kernels.replay(on_gpu)
    yield from compiled.jobs(quick, on_gpu)
    for power in range(12, large.bit_length() - 1, 4 if quick else 2):
        yield from copies.transfers(1 << power, rivals[:1], pinned=False)
    yield from copies.transfers(large, rivals, pinned=True)
    yield copies.pipeline(large, rivals)
    yield kernels.heat(*((64, 100) if quick else (2048, 1000)), on_gpu)
    yield copies.over_the_limit(large)


def _print(timings: "list[Timing]") -> None:
    print(timings[0].job)
    for t in timings:
        rate = f"{t.nbytes / t.repeat / 1e9:.1f}" if t.nbytes else ""
        times = f"{_seconds(t.first):>11}{_seconds(t.repeat):>11}"
        print(f"  {t.way:<30}{times}{rate:>8}{t.repeat / timings[0].repeat:>16.2f}", flush=True)


def _seconds(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.1f} ms"
