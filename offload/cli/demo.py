"""`offload demo`: a heat solver on resident data, with snapshots that overlap the next steps."""

import argparse
import time
from typing import Any

import numpy as np

import offload
from offload.layout import Array, format_bytes

HELP = "run a 2-D heat solver on the device, and check it against NumPy"
_EVERY = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the options that set the size of the problem."""
    parser.add_argument("--size", type=_at_least(3), default=512, help="points along each side")
    parser.add_argument("--steps", type=_at_least(1), default=200, help="time steps")


def run(arguments: argparse.Namespace) -> int:
    """Runs the demo, and returns 1 if the device's answer differs from NumPy's."""
    size, steps = arguments.size, arguments.steps
    plate = np.random.default_rng(0).random((size, size))
    offload.init()
    solve(plate[:8, :8].copy(), 1)  # This small run compiles the kernels.
    before, start = offload.stats(), time.perf_counter()
    snapshots = solve(plate.copy(), steps)
    seconds, after = time.perf_counter() - start, offload.stats()
    start = time.perf_counter()
    expected = solve_on_host(plate, steps)
    numpy_seconds = time.perf_counter() - start
    error = np.abs(np.array(snapshots) - np.array(expected)).max()
    device = offload.devices()[on_which_device()]
    print(f"heat equation, {size} x {size}, {steps} steps, {len(snapshots)} snapshots")
    print(f"device     {device.number}: {device.name} ({device.backend})")
    print(f"to device  {format_bytes(after.bytes_to_device - before.bytes_to_device)}")
    print(f"to host    {format_bytes(after.bytes_to_host - before.bytes_to_host)}")
    print(f"time       {seconds:.3f} s (NumPy on the host: {numpy_seconds:.3f} s)")
    agrees = bool(error <= 1e-12)
    verdict = "ok, matches" if agrees else "FAILED against"
    print(f"check      {verdict} NumPy (largest error {error:.1e})")
    return 0 if agrees else 1


def diffuse(u: Any, v: Any) -> None:
    """One explicit step from `u` to `v`. The edges stay as they are."""
    v[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


step = offload.offload(diffuse, in_="u", inout="v", stream="solver")
on_which_device = offload.offload(offload.device_number)


def solve(u: Array, steps: int) -> list[Array]:
    """Solves on the device and returns the snapshots. The host waits only once, at the end."""
    v, snapshots = u.copy(), []
    with offload.resident(in_=[u, v]):
        for done in range(1, steps + 1):
            step(u, v)
            u, v = v, u
            if done % _EVERY == 0 or done == steps:
                snapshots.append(np.empty_like(u))
                offload.offload_transfer(out=offload.Var(u, into=snapshots[-1]), signal=True)
        offload.offload_wait()
    return snapshots


def solve_on_host(u: Array, steps: int) -> list[Array]:
    """Computes the same snapshots as `solve`, in plain NumPy."""
    v, snapshots = u.copy(), []
    for done in range(1, steps + 1):
        diffuse(u, v)
        u, v = v, u
        if done % _EVERY == 0 or done == steps:
            snapshots.append(u.copy())
    return snapshots


def _at_least(least: int) -> Any:
    def number(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return number
