"""Refuses a program with `_Cilk_offload` in which a call could reach the wrong side's function.

An address in shared memory, be it a function pointer or an object's table of virtual functions,
leads to the code of the side that stored it. That is harmless where both versions do the same.
Functions go by their plain names here, so a doubt leads to a refusal.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from offload.compiler.frontends.c.analysis.symbols import qualifiers
from offload.compiler.frontends.c.reading.macros import NAME
from offload.compiler.frontends.c.reading.tree import (
    RECORDS,
    FunctionSymbol,
    SyntaxNode,
    name_parts,
)
from offload.driver.tools import SourceError
from offload.driver.unit import TranslationUnit, is_read_only

# These give the device an answer of its own, or keep a state for each side.
_OF_ONE_SIDE = re.compile(
    r"_Offload_\w+|s?rand(om)?|[sdlm]rand48|strtok|sysconf|omp_[gs]et_\w+_threads"
)
_VIRTUAL = re.compile(r"\bvirtual\b[^;{(]*?(~\s*\w+|\boperator\b[^(]*|\b\w+)\s*\(")
_OPERATOR = "operator"  # No call has to name an operator, so every function may use them all.


def function_facts(host: TranslationUnit, device: TranslationUnit) -> dict[str, Any]:
    """What the link needs to know of one file's functions."""
    on_host, on_device = _definitions(host), _definitions(device)
    uses: dict[str, set[str]] = defaultdict(set)
    differing = {name for name in on_host | on_device if on_host[name] != on_device[name]}
    for function in device.names.functions:
        name, words = _plain(function.name), set(NAME.findall(function.node.text))
        uses[name] |= words
        if any(map(_OF_ONE_SIDE.fullmatch, words)) or _has_own_data(device, function, words):
            differing.add(name)
    return {
        "has_calls": any(site.is_shared for site in host.sites),
        "uses": {name: sorted(words) for name, words in uses.items()},
        "differing": sorted(differing),
        "indirect": dict(each for unit in (device, host) for each in _indirect(unit)),
    }


def check_functions(files: Sequence[dict[str, Any]]) -> None:
    """`files` has the `function_facts` of a program's files."""
    if not any(each["has_calls"] for each in files):
        return
    differing = {name for each in files for name in each["differing"]}
    uses = [(name, {*words, _OPERATOR}) for each in files for name, words in each["uses"].items()]
    while callers := {name for name, words in uses if words & differing} - differing:
        differing |= callers
    for name, where in (pair for each in files for pair in each["indirect"].items()):
        if name in differing:
            raise SourceError(
                where,
                f"{name} is reached through a pointer or as a virtual function, so with "
                "_Cilk_offload one side could run the other's version, and the two may differ: "
                "it uses __MIC__ or data that is not shared. Call it directly.",
            )


def _plain(name: str) -> str:
    """A destructor goes by the name of its class, since a mention of that may call it."""
    return _OPERATOR if re.match(r"operator\b", name) else name.lstrip("~ ")


def _definitions(unit: TranslationUnit) -> dict[str, list[str]]:
    words: dict[str, list[str]] = defaultdict(list)
    for function in unit.names.functions:
        text = unit.text[function.node.start : function.node.end]
        words[_plain(function.name)] += re.sub(r"(?m)^# \d.*", "", text).split()
    return words


def _has_own_data(unit: TranslationUnit, function: FunctionSymbol, words: set[str]) -> bool:
    """Whether a function, which has these words, uses a variable of which each side has a copy."""
    locals_ = function.node["body"].walk("declaration") if "static" in words else ()
    if any("static" in each and "const" not in each for each in map(qualifiers, locals_)):
        return True
    if any(each.name in words for each in set(unit.static_members.values()) - unit.shared):
        return True
    named = {symbol for _, name, symbol in unit.globals if symbol.name in words} - unit.shared
    if named:
        unit.names.bind(function)
    return any(each.is_in(function.node) and not is_read_only(each) for each in named)


def _virtual(unit: TranslationUnit) -> dict[str, int]:
    """The virtual functions that shared classes declare or override, each with an offset."""
    marks, code = unit.shared_marks, unit.root.source.code
    records = [each for each in unit.root.walk(*RECORDS) if each.get("body") and marks.covers(each)]
    names = {name for each in records for name in NAME.findall(each.text)}
    names |= {_plain(each.name) for each in unit.names.functions if marks.covers_head(each.node)}
    return {m[1]: m.start() for m in _VIRTUAL.finditer(code) if _plain(m[1]) in names}


def _indirect(unit: TranslationUnit) -> Iterator[tuple[str, str]]:
    """Each shared function that is used by its address, with the place of such a use."""
    marks = unit.shared_marks
    if "_Cilk_shared" not in unit.text:
        return
    for function in unit.names.functions:
        unit.names.bind(function)
    named = unit.names.named
    shared = {name for name in named if any(marks.covers_head(f.node) for f in named[name])}
    virtual = _virtual(unit)
    for name, offset in virtual.items():
        if _plain(name) != name or name == _OPERATOR:  # These are called with no mention.
            yield _plain(name), str(unit.lines.at(offset))
    methods = {each.name for each in unit.names.functions if each.owner}
    for node in unit.root.walk("identifier", "field_identifier"):
        name = node.text
        is_address = (name in shared and not node.variable) or (name in methods and _is_taken(node))
        if _is_declared(node):
            continue
        if (is_address and not _is_called(node)) or (name in virtual and _is_dispatched(node)):
            yield name, str(unit.lines.at(node.start))


def _whole_name(node: SyntaxNode) -> SyntaxNode:
    while node.user.kind in ("qualified_identifier", "template_function") and node.role == "name":
        node = node.user
    return node


def _is_declared(node: SyntaxNode) -> bool:
    return _whole_name(node).role == "declarator"


def _is_called(node: SyntaxNode) -> bool:
    return _whole_name(node).role in ("function", "field")


def _is_taken(node: SyntaxNode) -> bool:
    whole = _whole_name(node)
    return whole is not node and whole.user.operator == "&"


def _is_dispatched(node: SyntaxNode) -> bool:
    """Whether a mention of a virtual function leaves the choice to the object's table."""
    if _whole_name(node) is not node:
        return _is_taken(node)
    access = node.user
    if access.kind != "field_expression" or access.operator != ".":
        return True
    variable = name_parts(access["argument"])[1].variable
    return variable is None or variable.type.is_reference
