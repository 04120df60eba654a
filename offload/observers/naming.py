"""What findings, reports and traces call things."""

import linecache
from typing import NamedTuple

from offload.errors import CheckError
from offload.observers.spelling import spellings
from offload.runtime.mapping.map_request import describe
from offload.runtime.mapping.transfer_plan import Move
from offload.runtime.scheduling.operation import Operation
from offload.runtime.sites import Site, file_and_line, format_site

# A directive with more operands than this got them from a container, so the source does not spell
# them out.
_MOST_SPELLED = 64


class Use(NamedTuple):
    """One operand of one directive."""

    name: str
    direction: str
    site: Site

    def __str__(self) -> str:
        return f"{self.direction}({self.name}) at {format_site(self.site)}"


def use_of(operation: Operation, index: int) -> Use:
    """Names one operand of an operation.

    A transfer's operand goes by its buffer's name, its source text, or its dtype and shape.
    """
    rule, place = operation.request.operands[index][0], operation.plan.places[index]
    name = rule.name or (place.entry.name if place.entry else None)
    if not name and len(operation.request.operands) <= _MOST_SPELLED:
        texts = spellings(
            operation.site, tuple(r.direction for r, _, _ in operation.request.operands)
        )
        name = texts[index] if texts else None
    return Use(name or describe(place.layout), rule.direction, operation.site)


def moves_of(operation: Operation, moves: list[Move]) -> list[tuple[Move, Use]]:
    """The moves that are real copies, each with its operand."""
    indices = {id(part.layout): index for index, part in enumerate(operation.plan.parts)}
    return [
        (move, use_of(operation, indices[id(move.place.layout)]))
        for move in moves
        if move.memory in ("pageable", "pinned")
    ]


def title_of(operation: Operation) -> str:
    """The function's name, or else the kind of directive."""
    if operation.request.body is None:
        return "transfer"
    call = getattr(
        operation.request.body, "_call", operation.request.body
    )  # A pipeline keeps its call in `_call`.
    function = getattr(getattr(call, "program", None), "function", None)
    return str(getattr(function, "__name__", "body"))


def finding(what: str, fix: str, *sites: Site) -> CheckError:
    """The error for a mistake. It says what happened, quotes the source, and gives the fix."""
    lines = [
        f"  {file}:{line}: {text}"
        for file, line in dict.fromkeys(map(file_and_line, sites))
        if (text := linecache.getline(file, line).strip())
    ]
    return CheckError("\n".join([what, *lines, fix]))
