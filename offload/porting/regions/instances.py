"""Finds the instances of a template that its own file names."""

import re
from collections.abc import Mapping

from offload.compiler.frontends.c.reading.macros import NAME, integer_value
from offload.compiler.frontends.c.reading.tree import FunctionSymbol
from offload.porting.reading.c_unit import Unit

Bindings = Mapping[str, str]  # This has the argument for each parameter of a template.

MOST_INSTANCES = 8


def instances(unit: Unit, function: FunctionSymbol | None) -> list[Bindings]:
    """The bindings of each instance. A plain function gives `[{}]`."""
    if function is None or not function.template:
        return [{}]
    if function in unit.instances:
        return unit.instances[function]
    unit.instances[function] = []  # This ends a search that comes back to the same function.
    names = [each.name for each in function.template]
    named = function.owner.name if function.owner else function.name
    found: dict[tuple[str, ...], Bindings] = {}
    for match in re.finditer(rf"\b{re.escape(named)}\s*<([^<>;{{}}]*)>", unit.root.source.code):
        arguments = match[1].split(",")
        if len(arguments) != len(names) or len(found) > MOST_INSTANCES:
            continue
        for bindings in instances(unit, unit.function_around(unit.path_to(match.start()))):
            values = tuple(_folded(argument, bindings) for argument in arguments)
            if set(names).isdisjoint(values):
                found[values] = dict(zip(names, values, strict=True))
    unit.instances[function] = list(found.values())
    return unit.instances[function]


def _folded(argument: str, bindings: Bindings) -> str:
    text = " ".join(NAME.sub(lambda name: bindings.get(name[0], name[0]), argument).split())
    value = integer_value(text)
    return text if value is None else str(value)
