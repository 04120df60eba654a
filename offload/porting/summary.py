"""Counts how much of a project ports automatically, and why the rest does not."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from offload.porting.to_python.planner import Port
from offload.porting.to_python.writer import printable


def counts(ports: Sequence[Port], untried: int = 0) -> dict[str, Any]:
    regions = [port for port in ports if port.computes]
    reasons = Counter(port.problem.reason for port in ports if port.problem)
    return {
        "directives": len(ports) + untried,
        "automatic": sum(not port.problem for port in ports),
        "untried": untried,
        "compute_regions": len(regions),
        "kernels": sum(not port.problem for port in regions),
        "reasons": dict(reasons.most_common()),
    }


def overview(ports: Sequence[Port], untried: int = 0) -> Iterator[str]:
    total = counts(ports, untried)
    yield f"{total['automatic']} of {len(ports)} directives port automatically."
    if total["compute_regions"]:
        yield f"{total['kernels']} of {total['compute_regions']} compute regions become kernels."
    if untried:
        yield f"{untried} more directives were checked but not tried; --all tries them too."
    if total["reasons"]:
        yield "Left to do by hand:"
        yield from (f"{count:6}  {reason}" for reason, count in total["reasons"].items())


def location(port: Port) -> str:
    return printable(f"{port.directive.file}:{port.directive.line}")


def verdict(port: Port) -> str:
    if port.problem:
        return printable(f"not ported ({port.problem.reason}): {port.problem}")
    return "becomes a kernel" if port.computes else "ports automatically"
