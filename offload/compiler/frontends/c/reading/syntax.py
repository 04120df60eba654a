"""The syntax tree, and the types and symbols that later passes attach to its nodes.

These classes share a module because they refer to each other: an identifier's node holds its
symbol, and a symbol and an array's type hold the nodes that declare them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from offload.compiler.frontends.c import library
from offload.compiler.frontends.c.reading import openmp
from offload.compiler.frontends.c.refusal import Untranslatable

LOOPS = ("for_statement", "while_statement", "do_statement")
POINTER = None  # This marks a pointer in `CType.layers`. An array's layer is its declarator.


@dataclass(eq=False, repr=False, slots=True)
class SyntaxNode:
    """A piece of the source. `kind` and the field names are those of tree-sitter-cpp."""

    kind: str
    code: bytes
    start: int
    end: int
    parent: SyntaxNode | None
    role: str | None  # The field of the parent that this node fills.
    # The children do not include punctuation and keywords.
    children: list[SyntaxNode] = field(default_factory=list)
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
        return refusal_at(self.code, self.start, reason, detail)


def refusal_at(code: bytes, offset: int, reason: str, detail: str) -> Untranslatable:
    return Untranslatable(reason, detail, code.count(b"\n", 0, offset) + 1)


@dataclass(eq=False)
class Struct:
    name: str
    fields: dict[str, CType] = field(default_factory=dict)
    is_union: bool = False


@dataclass(frozen=True)
class CType:
    """A type, with typedefs resolved."""

    base: str | Struct = "?unknown"  # NumPy's code for an arithmetic type, or a struct.
    # The pointers and arrays around the base, outermost first.
    layers: tuple[SyntaxNode | None, ...] = ()
    is_reference: bool = False

    @property
    def is_array(self) -> bool:
        return bool(self.layers) and self.layers[0] is not POINTER

    @property
    def is_number(self) -> bool:
        return not self.layers and not isinstance(self.base, Struct)

    @property
    def is_index(self) -> bool:
        return not self.layers and self.base in ("i4", "i8", "u4", "u8")

    @property
    def element(self) -> CType:
        return CType(self.base, self.layers[1:])

    @property
    def extents(self) -> list[SyntaxNode]:
        """The sizes of the arrays below the outermost layer."""
        return [layer["size"] for layer in self.layers[1:] if layer and layer.get("size")]

    @property
    def has_variable_rows(self) -> bool:
        return not all(map(is_constant, self.extents))

    @property
    def is_variable_array(self) -> bool:
        size = self.layers[0].get("size") if self.layers and self.layers[0] else None
        return self.is_array and (self.has_variable_rows or bool(size and not is_constant(size)))

    def holds_pointer(self) -> bool:
        fields = self.base.fields.values() if isinstance(self.base, Struct) else ()
        return POINTER in self.layers or any(each.holds_pointer() for each in fields)


@dataclass(eq=False)
class Symbol:
    """Anything with a name that is not a function. That includes typedefs and enumerators."""

    name: str
    type: CType
    node: SyntaxNode  # The identifier in the variable's declaration.
    declaration: SyntaxNode
    function: SyntaxNode | None  # The enclosing function, or None for a global.
    value: SyntaxNode | None = None
    is_const: bool = False
    is_type: bool = False
    is_constant: bool = False  # True for a number that the compiler knows.
    is_formula: bool = False  # True for a global constant whose value takes a call to compute.
    mentions: list[SyntaxNode] = field(default_factory=list)

    @property
    def is_parameter(self) -> bool:
        return self.declaration.kind.endswith("parameter_declaration")


def is_constant(node: SyntaxNode) -> bool:
    """Whether the compiler can work out an expression."""
    if node.kind == "sizeof_expression":
        return True
    if node.kind == "identifier":
        if node.variable:
            return node.variable.is_constant or node.variable.is_type
        return node.text in library.CONSTANTS
    return node.kind != "call_expression" and all(map(is_constant, node.children))
