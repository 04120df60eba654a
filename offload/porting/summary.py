"""Counts how much of a project ports automatically, and why the rest does not."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from offload.porting.to_python.planner import Port
from offload.porting.to_python.writer import described, printable


def counts(ports: Sequence[Port], untried: int = 0) -> dict[str, Any]:
    regions = [port for port in ports if port.computes]
    reasons = Counter(port.obstacles[0].reason for port in ports if port.obstacles)
    return {
        "directives": len(ports) + untried,
        "automatic": sum(not port.obstacles for port in ports),
        "untried": untried,
        "compute_regions": len(regions),
        "kernels": sum(where(port) == "kernels" for port in regions),
        "on_host": sum(where(port) == "host" for port in regions),
        "reasons": dict(reasons.most_common()),
    }


def overview(ports: Sequence[Port], untried: int = 0) -> Iterator[str]:
    total = counts(ports, untried)
    yield f"{total['automatic']} of {len(ports)} directives port automatically."
    if total["compute_regions"]:
        regions, kernels, on_host = (
            total[key] for key in ("compute_regions", "kernels", "on_host")
        )
        yield (
            f"Compute regions: {regions}. Run as kernels: {kernels}. Run on the host: {on_host}. "
            f"Not ported: {regions - kernels - on_host}."
        )
    if untried:
        yield f"{untried} more directives were checked but not tried; --all tries them too."
    if total["reasons"]:
        yield "Left to do by hand:"
        yield from (f"{count:6}  {reason}" for reason, count in total["reasons"].items())


def location(port: Port) -> str:
    return printable(f"{port.directive.file}:{port.directive.line}")


def where(port: Port) -> str | None:
    """Which of three things is true of a compute region. Any other directive gives None."""
    if not port.computes:
        return None
    return "not ported" if port.obstacles else "kernels" if port.has_kernels else "host"


def verdict(port: Port) -> list[str]:
    """Says what becomes of a directive, and then gives each reason on a line of its own."""
    if port.obstacles:
        reasons = ", ".join(dict.fromkeys(each.reason for each in port.obstacles))
        return [f"not ported ({reasons})", *(f"    {described(each)}" for each in port.obstacles)]
    if not port.computes:
        return ["ports automatically"]
    heading = "runs on the host"
    if port.has_kernels:
        heading = "runs as kernels" + " if a test at each launch allows" * port.is_conditional
        heading += ", except" * bool(port.on_host)
    notes = (
        each._replace(detail=f"this {each.reason} runs on the host, as {each.detail}")
        for each in port.on_host
    )
    return [heading, *(f"    {described(each)}" for each in notes)]
