"""Parses source with tree-sitter, and copies its tree into `SyntaxNode`s."""

import re
from typing import Any

from offload.compiler.frontends.c import library
from offload.compiler.frontends.c.reading import openmp, source_text
from offload.compiler.frontends.c.reading.syntax import SyntaxNode, refusal_at
from offload.errors import OffloadError

_DEFINING_TYPES = (
    *("struct_specifier", "union_specifier", "enum_specifier"),
    *("alias_declaration", "type_parameter_declaration"),
)


def parse(source: str) -> SyntaxNode:
    """The tree of `source`, with each OpenMP directive on the statement that it governs."""
    cleaned = source_text.clean(source)
    draft = _tree(source_text.lift_pragmas(cleaned)[0])
    types = {*library.TYPES, "unsigned", "signed", "long", "short"}
    variables, functions = set(), set(library.FUNCTIONS)
    for node in draft.walk("type_identifier", "identifier", "field_identifier"):
        within = node.parent.kind if node.parent else ""
        if node.kind == "type_identifier":
            if node.role == "declarator" or within in _DEFINING_TYPES:
                types.add(node.text)
        elif within == "function_declarator":
            functions.add(node.text)
        elif node.role == "declarator" or within == "reference_declarator":
            variables.add(node.text)
    code, pragmas = source_text.lift_pragmas(
        source_text.settle(cleaned, types, variables - functions)
    )
    root = _tree(code)
    for node in root.walk("ERROR"):
        line = code.split(b"\n")[node.line - 1].decode()
        if re.search(r"\[[^]?:]*:(?!:)", line):
            raise node.refuse("array notation", "Cilk array notation must be written as a loop")
        raise node.refuse("syntax", "this is not C that can be read")
    statements = {
        node.start: node for node in reversed([*root.walk()]) if node.kind.endswith("_statement")
    }
    for offset, pragma in pragmas:
        try:
            directive = openmp.parse(pragma)
        except ValueError as error:
            raise refusal_at(code, offset, "unsupported pragma", str(error)) from None
        if directive:
            statement = statements.get(offset)
            needed = "for_statement" if "for" in directive.words else "statement"
            if not statement or not statement.kind.endswith(needed):
                detail = f"#pragma {pragma} must stand before a {needed.replace('_', ' ')}"
                raise refusal_at(code, offset, "syntax", detail)
            statement.directives.append(directive)
    return root


def _tree(code: bytes) -> SyntaxNode:
    try:
        import tree_sitter
        import tree_sitter_cpp
    except ImportError as error:
        raise OffloadError("C bodies need a parser: pip install '.[port]' in a clone") from error
    tree = tree_sitter.Parser(tree_sitter.Language(tree_sitter_cpp.language())).parse(code)
    root = SyntaxNode("translation_unit", code, 0, len(code), None, None)
    stack: list[tuple[Any, SyntaxNode]] = [(tree.root_node, root)]
    while stack:
        theirs, ours = stack.pop()
        for number, child in enumerate(theirs.children):
            role = theirs.field_name_for_child(number)
            if child.is_named or child.is_missing:
                no_index = child.type == "subscript_argument_list" and not child.named_children
                kind = "ERROR" if child.is_missing or no_index else child.type
                ours.children.append(
                    SyntaxNode(kind, code, child.start_byte, child.end_byte, ours, role)
                )
                stack.append((child, ours.children[-1]))
            elif role == "operator":
                ours.operator = child.type
    if tree.root_node.is_error:
        root.kind = "ERROR"
    return root
