"""The source-to-source step: from the two readings of a file, the text of each compilation."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from offload.clauses import Ref
from offload.compiler.frontends.c.analysis.symbols import qualifiers
from offload.compiler.frontends.c.reading.parsing import Edit, edited
from offload.compiler.frontends.c.reading.tree import SyntaxNode
from offload.driver.host_calls import DirectiveCall
from offload.driver.outlining import Outline
from offload.driver.shared_data import shared_edits
from offload.driver.tools import SourceError
from offload.driver.unit import (
    DirectiveSite,
    TranslationUnit,
    is_in_unnamed_namespace,
    is_read_only,
)

_UNNAMED_CRITICAL = re.compile(r"^#pragma omp critical(?=[ \t]*$)", re.MULTILINE)
_STANDALONE = re.compile(r"^#pragma offload_(?:transfer|wait)\b.*", re.MULTILINE)


class Rewritten(NamedTuple):
    """A file's host code and device code, and what the link needs to know to make kernels."""

    host: str
    device: str
    regions: list[dict[str, Any]]
    globals: list[str]  # The names of the variables that the device has.


def rewrite(
    host: TranslationUnit, device: TranslationUnit, prefix: str, is_optional: bool, marks_all: bool
) -> Rewritten:
    """`prefix` sets the file's regions and static variables apart from those of other files."""
    twins = {site.key: site for site in device.sites}
    host_edits: list[Edit] = []
    device_edits: list[Edit] = []
    regions, used = [], set()
    for number, site in enumerate(host.sites):
        twin, outline = twins.get(site.key), None
        if twin is None and site.has_region:
            raise SourceError(site.line, "this region is left out when __MIC__ is defined")
        if twin is not None and twin.has_region:
            outline = Outline(twin, f"{prefix}_{number}")
        _refuse_shared_clauses(site)
        call = DirectiveCall(site, outline, is_optional)
        host_edits += call.edits()
        used |= call.globals
        if outline is not None:
            device_edits += outline.edits(call.passed)
            regions.append(_facts(outline, call))
    marked = device.marked_names() | {name.text for _, name, _ in device.globals if marks_all}
    shared = {each.name for each in device.shared}
    marked -= shared
    variables = [
        name.text
        for _, name, symbol in device.globals
        if name.text in marked and not is_read_only(symbol) and "static" not in symbol.words
    ]
    for unit, edits in ((host, host_edits), (device, device_edits)):
        edits += shared_edits(unit, prefix, is_device=unit is device)
        edits += unit.registrations(marked, used, prefix)
        edits += unit.function_registrations(marked, prefix)
    if device.is_cpp:
        device_edits += _host_objects(device, marked | used | shared)
    device_text = without_directives(edited(device.text, device_edits))
    # The host and the device share one OpenMP library, which has one lock for unnamed sections.
    device_text = _UNNAMED_CRITICAL.sub(r"\g<0>(__offload_device)", device_text)
    return Rewritten(edited(host.text, host_edits), device_text, regions, variables)


def _refuse_shared_clauses(site: DirectiveSite) -> None:
    for clause in site.pragma.clauses:
        for name in (each.root for each in (clause.ref, clause.into) if isinstance(each, Ref)):
            if site.symbol(name) in site.unit.shared:
                raise SourceError(site.line, f"{name} is _Cilk_shared, so no clause can move it")


def _facts(outline: Outline, call: DirectiveCall) -> dict[str, Any]:
    return {
        "name": outline.name,
        "offset": outline.site.start,
        "is_template": outline.site.is_in_template,
        "is_shared": outline.site.is_shared,
        "variables": call.variables,
        "named": [clause.ref.root for clause in call.site.pragma.clauses],
    }


def without_directives(text: str) -> str:
    """GCC ignores the pragmas, but one that stands alone may be the whole body of an `if`."""
    return _STANDALONE.sub(";", text)


def _host_objects(unit: TranslationUnit, on_device: set[str]) -> Iterator[Edit]:
    """Leaves the host's own global objects undefined, so that their constructors run only once."""
    declared: dict[SyntaxNode, list[bool]] = {}
    for declaration, name, symbol in unit.globals:
        calls = symbol.value and any(symbol.value.walk("call_expression", "new_expression"))
        is_object = not (symbol.type.code or symbol.type.layers[:1] == (None,))
        is_hosts = name.text not in on_device and not symbol.is_const and not symbol.type.is_array
        declared.setdefault(declaration, []).append(is_hosts and bool(calls or is_object))
    for declaration, are_hosts in declared.items():
        type_, words = declaration.get("type"), qualifiers(declaration)
        if not all(are_hosts) or not type_ or type_.text == "auto" or type_.get("body"):
            continue
        named = (each.variable.node for each in type_.walk("type_identifier") if each.variable)
        is_internal = any(map(is_in_unnamed_namespace, [declaration, *named]))
        if words - {"static", "const", "volatile"} or is_internal:
            continue
        whole = declaration.all("declarator")
        bare = [d["declarator"] if d.kind == "init_declarator" else d for d in whole]
        specifiers = " ".join([*sorted(words - {"static"}), *type_.text.split()])
        line = unit.lines.at(declaration.end).marker()
        names = ", ".join(each.text for each in bare)
        text = f"extern __attribute__((weak)) {specifiers} {names};{line}"
        if "\n#" not in unit.text[declaration.start : declaration.end]:
            yield declaration.start, declaration.end, text
