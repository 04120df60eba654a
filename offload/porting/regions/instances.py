"""Picks the function that a C or C++ call means, and the types that its template is given."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tree_sitter import Node

from offload.compiler.frontends.c.reading.macros import NAME, integer_value
from offload.porting.reading.c_syntax import (
    FunctionDefinition,
    field_text,
    parts,
    split_name,
    template_name,
    text_of,
    unwrap,
)
from offload.porting.reading.c_unit import Scopes, Unit
from offload.porting.reading.model import Unportable

Bindings = Mapping[str, str]
# A type is the name of its base, and the number of pointers or array axes around that base.
ArgumentType = tuple[str, int]

_MAX_INSTANCES = 8


def substitute(text: str, bindings: Bindings) -> str:
    return " ".join(NAME.sub(lambda name: bindings.get(name[0], name[0]), text).split())


@dataclass(frozen=True, slots=True)
class Frame:
    """A function, with its template parameters bound."""

    scopes: Scopes
    bindings: Bindings

    def declared(self, kind: Node | None, layers: list[str]) -> ArgumentType:
        base, inherited = self.scopes.unit.resolve(kind)
        depth = sum(layer != "reference" for layer in layers + inherited)
        if base is not None and base.child_by_field_name("body"):
            base = kind
        return substitute(text_of(base), self.bindings), depth

    def type_of(self, node: Node | None) -> ArgumentType | None:
        """The type of an argument, or None if the form of the expression does not show it."""
        if node is None:
            return None
        kind, child = node.type, node.child_by_field_name
        if kind == "identifier":
            variable = self.scopes.variable(text_of(node), node.start_byte)
            return self.declared(variable.type, variable.declarator.kinds) if variable else None
        if kind == "number_literal":
            text = text_of(node).lower()
            real = not text.startswith("0x") and ("." in text or "e" in text)
            return ("float" if text.endswith("f") else "double") if real else "int", 0
        if kind == "cast_expression" and (to := child("type")):
            layers = unwrap(to.child_by_field_name("declarator")).kinds
            return self.declared(to.child_by_field_name("type"), layers)
        if kind == "parenthesized_expression":
            return self.type_of(parts(node)[0])
        if kind in ("subscript_expression", "pointer_expression"):
            inner = self.type_of(child("argument"))
            step = 1 if field_text(node, "operator") == "&" else -1
            return (inner[0], inner[1] + step) if inner else None
        if kind == "binary_expression" and field_text(node, "operator") in ("+", "-", "*", "/"):
            left, right = self.type_of(child("left")), self.type_of(child("right"))
            return (
                left if left == right or (left and left[1] and not (right and right[1])) else None
            )
        return None


def choose(
    call: Node, caller: Frame, candidates: Sequence[tuple[Unit, FunctionDefinition]]
) -> tuple[FunctionDefinition, Frame]:
    """The candidate that best fits the call's arguments, with its template parameters bound."""
    _, name, explicit = split_name(call.child_by_field_name("function"))
    given = [substitute(text_of(argument), caller.bindings) for argument in explicit]
    types = [caller.type_of(argument) for argument in parts(call.child_by_field_name("arguments"))]
    fits = [
        (fit[0], function, fit[1])
        for unit, function in candidates
        if (fit := _fit(unit, function, given, types))
    ]
    if not fits:
        raise Unportable("C++ template", f"no definition of {name} fits its arguments")
    best = max(score for score, _, _ in fits)
    winners = {
        text_of(function.node): (function, frame) for s, function, frame in fits if s == best
    }
    if len(winners) > 1:
        raise Unportable("ambiguous call", f"{name} has several definitions that fit its call")
    return next(iter(winners.values()))


def _fit(
    unit: Unit, function: FunctionDefinition, given: list[str], types: list[ArgumentType | None]
) -> tuple[tuple[int, bool], Frame] | None:
    optional = [p for p in function.parameters if p.type == "optional_parameter_declaration"]
    if not len(function.parameters) - len(optional) <= len(types) <= len(function.parameters):
        return None
    if given and not function.template and function.special not in ([], given):
        return None
    names = [template_name(parameter) for parameter in function.template]
    bindings = dict(zip(names, given, strict=False))
    frame = Frame(unit.scopes(function), bindings)
    matches = 0
    for parameter, actual in zip(function.parameters, types, strict=False):
        layers = unwrap(parameter.child_by_field_name("declarator")).kinds
        base, depth = frame.declared(parameter.child_by_field_name("type"), layers)
        if actual and base in names and base not in bindings and actual[1] == depth:
            bindings[base] = base = actual[0]
        matches += actual == (base, depth)
    for name, parameter in zip(names, function.template, strict=True):
        default = field_text(parameter, "default_type") or field_text(parameter, "default_value")
        if name not in bindings and not default:
            return None
        bindings.setdefault(name, substitute(default, bindings))
    return (matches, not function.template), frame


def instances(unit: Unit, function: FunctionDefinition | None) -> list[Bindings]:
    """The bindings of each instance of a template in the file. A plain function gives `[{}]`."""
    if function is None or not function.template:
        return [{}]
    found = _instances(unit, function)
    if not 0 < len(found) <= _MAX_INSTANCES:
        raise Unportable(
            "C++ template",
            f"{function.name} is a template, and between 1 and {_MAX_INSTANCES} instances of it, "
            f"such as {function.name}<double>, must be named in its file",
        )
    return found


def _instances(unit: Unit, function: FunctionDefinition) -> list[Bindings]:
    key = function.node.start_byte
    if key in unit.instances:
        return unit.instances[key]
    unit.instances[key] = []  # This entry ends a recursive search that comes back to this function.
    names = [template_name(parameter) for parameter in function.template]
    pattern = rf"\b{re.escape(function.owner or function.name)}\s*<([^<>;{{}}]*)>"
    found: dict[tuple[str, ...], Bindings] = {}
    for match in re.finditer(pattern, unit.text):
        arguments = match[1].split(",")
        user = unit.function_at(match.start())
        if len(arguments) != len(names) or len(found) > _MAX_INSTANCES:
            continue
        for bindings in _instances(unit, user) if user and user.template else [{}]:
            values = tuple(_folded(substitute(argument, bindings)) for argument in arguments)
            if set(names).isdisjoint(values):
                found[values] = dict(zip(names, values, strict=True))
    unit.instances[key] = list(found.values())
    return unit.instances[key]


def _folded(argument: str) -> str:
    value = integer_value(argument)
    return argument if value is None else str(value)
