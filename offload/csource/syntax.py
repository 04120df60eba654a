"""The syntax tree, copied from tree-sitter's into nodes that later passes can annotate."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from offload.csource import library, openmp, source_text
from offload.csource.refusal import Untranslatable
from offload.errors import OffloadError

if TYPE_CHECKING:
    from offload.csource.symbols import Symbol

LOOPS = ("for_statement", "while_statement", "do_statement")
_DEFINING_TYPES = (
    *("struct_specifier", "union_specifier", "enum_specifier"),
    *("alias_declaration", "type_parameter_declaration"),
)


@dataclass(eq=False, repr=False, slots=True)
class SyntaxNode:
    """A piece of the source. `kind` and the field names are those of tree-sitter-cpp."""

    kind: str
    code: bytes
    start: int
    end: int
    parent: SyntaxNode | None
    role: str | None  # The field of the parent that this node fills.
    children: list[SyntaxNode] = field(
        default_factory=list
    )  # Punctuation and keywords are left out.
    operator: str = ""
    directives: list[openmp.OmpDirective] = field(default_factory=list)
    variable: Symbol | None = None  # The variable that an identifier names.

    def __getitem__(self, role: str) -> SyntaxNode:
        return self.all(role)[0]

    def get(self, role: str) -> SyntaxNode | None:
        return next(iter(self.all(role)), None)

    def all(self, role: str) -> list[SyntaxNode]:
        return [child for child in self.children if child.role == role]

    @property
    def text(self) -> str:
        return self.code[self.start : self.end].decode()

    @property
    def line(self) -> int:
        return self.code.count(b"\n", 0, self.start) + 1

    @property
    def bare(self) -> SyntaxNode:
        """The expression inside any round brackets."""
        node = self
        while node.kind in ("parenthesized_expression", "condition_clause"):
            node = node.children[-1]
        return node

    @property
    def statements(self) -> list[SyntaxNode]:
        """The statements of a block, or this statement alone, looking through plain braces."""
        node = self
        while node.kind == "compound_statement" and len(node.children) == 1:
            node = node.children[0]
            if node.directives:
                return [node]
        return node.children if node.kind == "compound_statement" else [node]

    def walk(self, *kinds: str) -> Iterator[SyntaxNode]:
        """This node and those below it in source order, or just those of the given kinds."""
        stack = [self]
        while stack:
            node = stack.pop()
            if not kinds or node.kind in kinds:
                yield node
            stack.extend(reversed(node.children))

    def ancestors(self) -> Iterator[SyntaxNode]:
        node = self.parent
        while node:
            yield node
            node = node.parent

    def holds(self, other: SyntaxNode) -> bool:
        return self.start <= other.start and other.end <= self.end

    def directive(self, word: str) -> openmp.OmpDirective | None:
        """The OpenMP directive on this statement that has `word` in it."""
        return next((each for each in self.directives if word in each.words), None)

    def refuse(self, reason: str, detail: str) -> Untranslatable:
        return _refusal(self.code, self.start, reason, detail)


def _refusal(code: bytes, offset: int, reason: str, detail: str) -> Untranslatable:
    return Untranslatable(reason, detail, code.count(b"\n", 0, offset) + 1)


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
            raise _refusal(code, offset, "unsupported pragma", str(error)) from None
        if directive:
            statement = statements.get(offset)
            needed = "for_statement" if "for" in directive.words else "statement"
            if not statement or not statement.kind.endswith(needed):
                detail = f"#pragma {pragma} must stand before a {needed.replace('_', ' ')}"
                raise _refusal(code, offset, "syntax", detail)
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
