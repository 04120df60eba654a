"""Makes each `_Cilk_shared` variable one variable for both sides.

The host's code defines it. The device code only declares it, and the loader finds it in the host.
"""

import re
from collections.abc import Iterator

from offload.compiler.frontends.c.analysis.symbols import qualifiers, unwrap
from offload.compiler.frontends.c.reading.parsing import Edit
from offload.compiler.frontends.c.reading.tree import CType, SyntaxNode, name_parts
from offload.driver.initialisers import length_of
from offload.driver.tools import SourceError
from offload.driver.unit import TranslationUnit, global_key, is_in_unnamed_namespace, is_read_only

_CONTAINERS = ("translation_unit", "namespace_definition", "linkage_specification")


def shared_edits(unit: TranslationUnit, prefix: str, is_device: bool) -> Iterator[Edit]:
    """The changes to the declarations of one side. `prefix` is that of the file."""
    if "_Cilk_shared" not in unit.text:
        return
    _check(unit)
    declarations: dict[SyntaxNode, None] = {}
    for declaration, name, symbol in unit.globals:
        if symbol not in unit.shared:
            continue
        declarations[declaration] = None
        # With a label of its own, a variable is never taken for a function of the C library.
        label = global_key(name, symbol, prefix).replace("::", ".")
        whole = next(each for each in declaration.all("declarator") if each.holds(name))
        bare = whole["declarator"] if whole.kind == "init_declarator" else whole
        words = f' __asm__("__offload_shared.{label}") __attribute__((visibility("default")))'
        yield bare.end, bare.end, words
        if is_device and whole is not bare:
            yield _blanked(unit, bare.end, whole.end)
            yield from length_of(whole)
    for declaration in declarations:
        yield from _made_external(declaration, is_device)
    if is_device:
        for definition in _member_definitions(unit):
            yield _blanked(unit, definition.start, definition.end)


def _made_external(declaration: SyntaxNode, is_device: bool) -> Iterator[Edit]:
    for word in declaration.children:
        if word.kind == "storage_class_specifier" and word.text == "static":
            yield word.start, word.end, ""
    is_bare_linkage = declaration.user.kind == "linkage_specification"
    if is_device and "extern" not in qualifiers(declaration) and not is_bare_linkage:
        yield declaration.start, declaration.start, "extern "


def _blanked(unit: TranslationUnit, start: int, end: int) -> Edit:
    return start, end, unit.lines.at(end).marker()


def _member_definitions(unit: TranslationUnit) -> Iterator[SyntaxNode]:
    """Each definition such as `int C::count = 0;`, of a static member that is shared."""
    for node in _top_level(unit.root):
        declarators = node.all("declarator") if node.kind == "declaration" else []
        names = (unwrap(each, CType())[0] for each in declarators)
        members = (unit.static_member(each.text) for each in names if each and "::" in each.text)
        if any(unit.static_members[each] in unit.shared for each in members if each):
            yield node


def _top_level(node: SyntaxNode) -> Iterator[SyntaxNode]:
    for child in node.children:
        if child.kind in (*_CONTAINERS, "declaration_list"):
            yield from _top_level(child)
        else:
            yield child


def _check(unit: TranslationUnit) -> None:
    """Refuses each shared variable of which the device would be left with a copy of its own."""
    for node, reason in _obstacles(unit):
        raise SourceError(unit.lines.at(node.start), reason)


def _obstacles(unit: TranslationUnit) -> Iterator[tuple[SyntaxNode, str]]:
    marks = unit.shared_marks
    for node in _top_level(unit.root):
        is_data = node.kind in ("declaration", "expression_statement", "ERROR")
        if is_data and node.text != ";" and marks.covers(node) and _is_misread(unit, node):
            advice = "Write it as `_Cilk_shared T name = value;`, with a typedef for T if need be"
            yield node, f"this _Cilk_shared declaration cannot be read. {advice}"
    for node in unit.root.walk("declaration", "field_declaration"):
        if "static" not in qualifiers(node) or not _declares_variables(node):
            continue
        is_member = node.kind == "field_declaration"
        is_constant = not qualifiers(node).isdisjoint(("const", "constexpr"))
        if not is_member and node.inside("compound_statement") and marks.is_written(node):
            yield node, "a static local cannot be _Cilk_shared. Move it out of its function"
        is_templates = is_member and node.inside("template_declaration")
        if is_templates and not is_constant and unit.is_shared_member(node):
            yield node, "a template's static member cannot be _Cilk_shared. Use a global"
    for symbol in unit.shared:
        if is_read_only(symbol):
            reason = "is _Cilk_shared, and each side would call for its own value. Drop its const"
            yield symbol.node, f"{symbol.name} {reason}"
        if is_in_unnamed_namespace(symbol.node):
            advice = "Move it out, and make it static"
            yield (
                symbol.node,
                f"{symbol.name} is _Cilk_shared in a namespace with no name. {advice}",
            )


def _declares_variables(declaration: SyntaxNode) -> bool:
    names = (unwrap(each, CType())[0] for each in declaration.all("declarator"))
    return any(each and each.kind != "function_declarator" for each in names)


def _is_misread(unit: TranslationUnit, node: SyntaxNode) -> bool:
    """The parser takes `T object(n);` for a function, and `name;` for a statement."""
    if node.has_error or node.kind == "expression_statement":
        return not re.fullmatch(r"[\w\s*&]+\((?!\s*[*&]).*\)\s*;", node.text, re.DOTALL)
    types = (each["type"] for each in node.walk("parameter_declaration") if each.get("type"))
    symbols = (unit.names.globals.get(name_parts(each)[1].text) for each in types)
    return any(each and not each.is_type for each in symbols)
