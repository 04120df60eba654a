"""Jobs that are mostly copying. Every way starts and ends with ordinary NumPy arrays, except the
two that show the link's limit: "pinned" and "expert CuPy" have their data in pinned memory."""

import importlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

import offload
from offload.bench.measure import Job, Way
from offload.bench.rivals import Rival, cupy
from offload.layout import Array, format_bytes

_EXPERT_PIECE = 4 << 20  # Each piece of expert CuPy has this many elements.


def numbers(nbytes: int, seed: int = 0) -> Array:
    """Small whole numbers as float64, so that every library's arithmetic agrees exactly."""
    block = np.random.default_rng(seed).integers(1, 16, 1_000_003).astype(float)
    return np.resize(block, nbytes // 8)


def transfers(nbytes: int, rivals: list[Rival], pinned: bool) -> Iterator[Job]:
    """An upload and a download, to and from memory that is allocated already."""
    a, back = numbers(nbytes), np.empty(nbytes // 8)

    def ways(upward: bool) -> Iterator[Way]:
        back.fill(np.nan)
        if upward:
            with offload.resident(nocopy=a):
                yield Way(
                    "offload", partial(offload.offload_transfer, in_=a), offload.device_view(a).read
                )
        else:
            with offload.resident(nocopy=back):
                offload.offload_transfer(in_=offload.Var(a, into=back))
                yield Way("offload", partial(offload.offload_transfer, out=back), lambda: back)
        for rival in rivals:
            yield _rival_transfer(rival.name, rival, a, back, upward)
        if pinned and rivals:
            source = _pinned_like(a)
            source[...] = a
            yield _rival_transfer("pinned", rivals[0], source, _pinned_like(a), upward)

    yield Job(f"{format_bytes(nbytes)} up", nbytes, a, ways(True))
    yield Job(f"{format_bytes(nbytes)} down", nbytes, a, ways(False))


def _rival_transfer(name: str, rival: Rival, a: Array, back: Array, upward: bool) -> Way:
    back.fill(np.nan)
    x = rival.up(back if upward else a)
    if upward:
        return _keeping(name, lambda: rival.fill(x, a), lambda filled: rival.down(filled, back))
    return _keeping(name, lambda: rival.down(x, back))


def _keeping(name: str, run: Callable[[], Any], fetch: Callable[[Any], Any] = np.asarray) -> Way:
    """A way whose result is what its last run returned."""
    last = [None]

    def keep() -> None:
        last[0] = run()

    return Way(name, keep, lambda: fetch(last[0]))


def _pinned_like(a: Array) -> Array:
    array: Array = importlib.import_module("cupyx").empty_like_pinned(a)
    return array


@offload.offload(in_="a, b", out="c")
def _add(a: Any, b: Any, c: Any) -> None:
    np.add(a, b, out=c)


@offload.offload(in_="a, b", out="c")
def _hypot(a: Any, b: Any, c: Any) -> None:
    c[:] = np.sqrt(a * a + b * b)


def _two_in_one_out(
    ours: dict[str, Any], theirs: str, rivals: list[Rival], a: Array, b: Array
) -> Iterator[Way]:
    c = np.empty_like(a)

    def run(rival: Rival, work: Callable[[Any, Any], Any]) -> Any:
        return rival.down(work(rival.up(a), rival.up(b)), c)

    for name, function in ours.items():
        c.fill(np.nan)
        yield Way(name, partial(function, a, b, c), lambda: c)
    for rival in rivals:
        c.fill(np.nan)
        yield _keeping(rival.name, partial(run, rival, getattr(rival, theirs)))


def round_trip(rivals: list[Rival]) -> Job:
    """The fixed cost of a call that copies."""
    a, b = numbers(4096), numbers(4096, 1)
    return Job(
        "4 KiB round trip",
        3 * a.nbytes,
        a + b,
        _two_in_one_out({"offload": _add}, "add", rivals, a, b),
    )


def pipeline(nbytes: int, rivals: list[Rival]) -> Job:
    """`c[:] = sqrt(a*a + b*b)`."""
    a, b = numbers(nbytes), numbers(nbytes, 1)

    def ways() -> Iterator[Way]:
        ours = {"offload": _hypot.options(split="a, b, c"), "offload, no split": _hypot}
        yield from _two_in_one_out(ours, "hypot", rivals, a, b)
        if rivals:
            yield _expert(a, b)

    name = f"{format_bytes(2 * nbytes)} in, {format_bytes(nbytes)} out"
    return Job(name, 3 * nbytes, np.sqrt(a * a + b * b), ways())


def _expert(a: Array, b: Array) -> Way:
    xp = cupy()
    pinned_a, pinned_b, c = (_pinned_like(a) for _ in range(3))
    pinned_a[...], pinned_b[...], c[...] = a, b, np.nan
    streams = [xp.cuda.Stream(non_blocking=True) for _ in range(3)]

    def run() -> None:
        for turn, start in enumerate(range(0, a.size, _EXPERT_PIECE)):
            rows = slice(start, start + _EXPERT_PIECE)
            with streams[turn % 3] as stream:
                x, y = xp.empty(c[rows].size), xp.empty(c[rows].size)
                x.set(pinned_a[rows], stream)
                y.set(pinned_b[rows], stream)
                xp.sqrt(x * x + y * y).get(stream, out=c[rows], blocking=False)
        for stream in streams:
            stream.synchronize()

    return Way("expert CuPy", run, lambda: c)


@offload.offload(in_="a", split="a", reduce=np.add)
def _sum_of_squares(a: Any) -> Any:
    return (a * a).sum()


def over_the_limit(limit: int) -> Job:
    """Eight times as much data as the device may hold."""
    a = numbers(8 * limit)

    def ways() -> Iterator[Way]:
        with _memory_limit(str(limit)):
            yield _keeping("offload", partial(_sum_of_squares, a))
        with _memory_limit(""):
            yield _keeping("offload, no limit", partial(_sum_of_squares, a))

    name = f"{format_bytes(a.nbytes)} through a {format_bytes(limit)} limit"
    return Job(name, a.nbytes, a @ a, ways())


@contextmanager
def _memory_limit(text: str) -> Iterator[None]:
    before = os.environ.get("OFFLOAD_MEMORY_LIMIT", "")
    offload.shutdown()
    os.environ["OFFLOAD_MEMORY_LIMIT"] = text
    try:
        offload.init()
        yield
    finally:
        offload.shutdown()
        os.environ["OFFLOAD_MEMORY_LIMIT"] = before
