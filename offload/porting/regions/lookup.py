"""Finds the names that may mean something else to a compiler than they would in a C body.

A body flattens files and namespaces, and knows no base classes, no complex types and none of the
system's overloads. A region in which that could change the meaning of a name is refused.
"""

import re
from collections.abc import Iterator, Sequence

from offload.compiler.frontends.c.reading import library
from offload.compiler.frontends.c.reading.parsing import COMPLEX
from offload.compiler.frontends.c.reading.tree import (
    RECORDS,
    FunctionSymbol,
    Symbol,
    SyntaxNode,
    name_parts,
)
from offload.compiler.frontends.c.reading.types import type_of
from offload.porting.reading.c_place import base_text, is_variable
from offload.porting.reading.c_unit import Unit

_CHANGES_TYPE = re.compile(r"\b_*(?:vector_size|mode)_*\s*\(")
_STANDARD_TEMPLATES = ("min", "max", "swap")


def hiding_members(unit: Unit, function: FunctionSymbol | None) -> set[str]:
    """The names that may mean a member in a method, and that its scope here does not have."""
    if function is None or not (function.owner or name_parts(function.head["declarator"])[0]):
        return set()
    owner = function.owner
    records = [each for each in unit.root.walk(*RECORDS) if _is_class(each)]
    own = [each for each in records if owner and _tag(each) == owner.name]
    is_related = len(own) != 1 or own[0].inside(*RECORDS) or _inherits(own[0])
    names = {name for each in (records if is_related else own) for name in _members(each["body"])}
    # Classes are known by their plain names, so of two with one name the wrong one may be bound.
    return names - {*(owner.fields if owner and len(own) == 1 else ())}


def visible(
    name: SyntaxNode, scope: str, found: Sequence[tuple[Unit, FunctionSymbol]]
) -> list[tuple[Unit, FunctionSymbol]]:
    """Those of the definitions in other files that are in the namespace of a call's function."""
    declared = set(map(_namespace, name.functions)) or {scope}
    return [(unit, each) for unit, each in found if _namespace(each) in declared]


def doubt_about(unit: Unit, call: SyntaxNode, found: Sequence[FunctionSymbol]) -> str | None:
    """Why a call may mean another function than the one that a C body would choose."""
    scope, name = name_parts(call["function"])
    spaces = {each for each in map(_namespace, found) if each}
    around = {_tag(each) for each in call.ancestors() if each.kind == "namespace_definition"}
    if method := call.inside("function_definition"):
        around.update(re.findall(r"(\w+)\s*::", method["declarator"].text.partition("(")[0]))
    for space in spaces:
        is_used = re.search(rf"\busing\s+[\w\s:]*\b{space}\b", unit.text)
        if name.text in library.FUNCTIONS or not (scope or space in around or is_used):
            return f"{name.text} may be {space}::{name.text} or the library's"
    signatures = set(map(_signature, found))
    earlier = {_signature(each) for each in name.functions if each.node.start < call.start}
    if len(signatures) > 1 and earlier and not signatures <= earlier:
        return f"an overload of {name.text} is declared after this call, or only in another file"
    prototypes = [each for each in name.functions if not each.is_defined]
    omitted = (p for each in prototypes for p in each.parameters[len(call["arguments"].children) :])
    if any(each.declaration.get("default_value") for each in omitted):
        return f"a prototype gives {name.text} a default argument"
    if {_signature(each) for each in prototypes if _is_specialisation(each)} - signatures:
        return f"another file defines a specialisation of {name.text}"
    is_overloaded = name.text in library.PURE or name.text == "swap"
    if name.text in _STANDARD_TEMPLATES:
        is_overloaded = bool(re.search(r"\busing\s+(namespace\s+std\b|std\s*::)", unit.text))
    if is_overloaded and not any(_takes_exactly(each, call) for each in found):
        return f"{name.text} may be the source's or the library's, for these arguments"
    return None


def meaning(symbol: Symbol) -> list[str]:
    """The words that define a typedef or an enumerator. Other names at a body's top have one."""
    declaration = symbol.declaration
    if declaration.user.kind == "template_parameter_list":
        return ["template"]
    if declaration.kind == "enumerator":
        return declaration.user.text.split()
    if declaration.kind in ("type_definition", "alias_declaration"):
        named = declaration.get("type")
        is_tagged = named and named.kind in RECORDS and named.get("name")
        # One file may have the body of a structure that another only names.
        return re.sub(r"\{.*\}" if is_tagged else "$", " ", declaration.text, flags=re.S).split()
    return ["variable"] * (is_variable(symbol) and (symbol.is_const or not symbol.function))


def is_misread(symbol: Symbol) -> bool:
    """Whether a declaration says more of a variable's type than is written anew from its tree."""
    declaration = symbol.declaration
    values = [each["value"] for each in declaration.walk("init_declarator") if each.get("value")]
    source, start, end = declaration.source, declaration.start, declaration.end
    offsets = [each.start for each in declaration.walk("ERROR")]
    offsets += [found.start() for found in COMPLEX.finditer(source.code, start, end)]
    offsets += [at for at, text in source.attributes.items() if _CHANGES_TYPE.search(text)]
    own = (each for each in offsets if start <= each <= end)
    return any(not any(value.start <= at < value.end for value in values) for at in own)


def _tag(node: SyntaxNode) -> str:
    return name_parts(name)[1].text if (name := node.get("name")) else ""


def _is_class(record: SyntaxNode) -> bool:
    return record.kind != "enum_specifier" and record.get("body") is not None


def _inherits(record: SyntaxNode) -> bool:
    return any(each.kind == "base_class_clause" for each in record.children)


def _members(node: SyntaxNode) -> Iterator[str]:
    """The names that a class's body declares."""
    for child in node.children:
        is_declared = child.role in ("declarator", "name") or node.kind == "reference_declarator"
        if child.kind.endswith("identifier") and is_declared and not child.children:
            is_use = node.kind in RECORDS and not node.get("body")
            yield from [child.text] * (not is_use)
        elif child.kind not in ("compound_statement", "parameter_list", "template_type"):
            yield from _members(child)


def _namespace(function: FunctionSymbol) -> str:
    """The innermost namespace with a name that a function is in."""
    spaces = (each for each in function.node.ancestors() if each.kind == "namespace_definition")
    around = next(filter(None, map(_tag, spaces)), "").rpartition("::")[2]
    return name_parts(function.head["declarator"])[0] or around


def _is_specialisation(function: FunctionSymbol) -> bool:
    template = function.node.user
    return template.kind == "template_declaration" and not template["parameters"].children


def _signature(function: FunctionSymbol) -> tuple[object, ...]:
    return tuple((base_text(each), len(each.type.layers)) for each in function.parameters)


def _takes_exactly(function: FunctionSymbol, call: SyntaxNode) -> bool:
    """Whether no overload of the library's could fit a call's arguments better."""
    pairs = zip(function.parameters, call["arguments"].children, strict=False)
    return bool(function.template) or all(
        not parameter.type.code or parameter.type.code == type_of(argument).code
        for parameter, argument in pairs
    )
