"""Finds the instances of a template that its own file names."""

import re
from collections.abc import Mapping

from offload.compiler.frontends.c.reading.macros import NAME, integer_value
from offload.compiler.frontends.c.reading.tree import FunctionSymbol
from offload.porting.reading.c_unit import Unit

Bindings = Mapping[str, str]  # This has the argument for each parameter of a template.

MOST_INSTANCES = 8


def instances(
    unit: Unit, function: FunctionSymbol | None, callees: tuple[FunctionSymbol, ...] = ()
) -> list[Bindings]:
    """The bindings of each instance. A plain function gives `[{}]`.

    `callees` has the templates whose search has led here.
    """
    if function is None or not function.template:
        return [{}]
    names = [each.name for each in function.template]
    named = function.owner.name if function.owner else function.name
    found: dict[tuple[str, ...], Bindings] = {}
    for match in re.finditer(rf"\b{re.escape(named)}\s*<([^<>;{{}}]*)>", unit.root.source.code):
        arguments = match[1].split(",")
        user = unit.function_around(unit.path_to(match.start()))
        if len(arguments) != len(names) or len(found) > MOST_INSTANCES or user in (*callees, function):
            continue
        for bindings in instances(unit, user, (*callees, function)):
            values = tuple(_folded(argument, bindings) for argument in arguments)
            if set(names).isdisjoint(values):
                found[values] = dict(zip(names, values, strict=True))
    return list(found.values())


def _folded(argument: str, bindings: Bindings) -> str:
    text = " ".join(NAME.sub(lambda name: bindings.get(name[0], name[0]), argument).split())
    value = integer_value(text)
    return text if value is None else str(value)
