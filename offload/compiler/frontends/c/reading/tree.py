"""The syntax tree, and the directives, types and symbols that are attached to its nodes.

These classes share a module because they refer to each other: an identifier's node holds its
symbol, and a symbol and an array's type hold the nodes that declare them. A node makes its
children only when they are asked for, so the porter pays only for the functions that it reads.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from offload.compiler.frontends.c.refusal import Untranslatable

LOOPS = ("for_statement", "while_statement", "do_statement", "for_range_loop")
RECORDS = ("struct_specifier", "class_specifier", "union_specifier", "enum_specifier")
POINTER = None  # This marks a pointer in `CType.layers`. An array's layer is its declarator.
UNKNOWN, VOID, FUNCTION = "?", "V", "F"  # These are the bases of types that are not numbers.


@dataclass(eq=False)
class OmpDirective:
    """One pragma. For a pragma that is not OpenMP's, `words` holds only its first word."""

    text: str
    start: int
    # The constructs, and the clauses that have no arguments.
    words: set[str] = field(default_factory=set)
    # The names in each clause that lists variables, such as `private`.
    lists: dict[str, list[SyntaxNode]] = field(default_factory=dict)
    reductions: dict[SyntaxNode, str] = field(default_factory=dict)  # The operator for each name.
    steps: dict[SyntaxNode, SyntaxNode | None] = field(default_factory=dict)  # From `linear`.
    # The argument of `if`, `num_threads` and `collapse`, and the chunk size of `schedule`.
    values: dict[str, SyntaxNode] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def listed(self, *clauses: str) -> list[Symbol]:
        """The variables that some clauses name."""
        names = (name for clause in clauses for name in self.lists.get(clause, ()))
        return [name.variable for name in names if name.variable]

    @property
    def copied(self) -> list[SyntaxNode]:
        """The names of the variables whose values the directive itself reads."""
        clauses = ("firstprivate", "reduction", "linear")
        return [name for clause in clauses for name in self.lists.get(clause, ())]

    @property
    def expressions(self) -> list[SyntaxNode]:
        return [*self.values.values(), *dict.fromkeys(filter(None, self.steps.values()))]


@dataclass(eq=False)
class SourceText:
    """The text that a tree was parsed from, with its pragmas and hints blanked out."""

    code: str
    # The pragmas before each statement, by the statement's offset.
    directives: dict[int, list[OmpDirective]] = field(default_factory=dict)
    sections: set[int] = field(default_factory=set)  # The offset of each `[` of array notation.
    # The attributes that may change a struct's layout or a result, by their offsets.
    attributes: dict[int, str] = field(default_factory=dict)
    is_c: bool = False  # Whether `sqrt` and its like are C's, and not C++'s overloads.
    has_c_abs: bool = False  # Whether `abs` cuts a real number to an `int`, as C's header says.

    @cached_property
    def _line_ends(self) -> list[int]:
        return [found.start() for found in re.finditer("\n", self.code)]

    def line_at(self, offset: int) -> int:
        return bisect_left(self._line_ends, offset) + 1


class SyntaxNode:
    """A piece of the source. `kind` and the roles are those of tree-sitter-cpp."""

    __slots__ = (
        *("_children", "_raw", "_shift", "directives", "end", "functions", "kind", "operator"),
        *("parent", "role", "source", "start", "type", "variable"),
    )

    def __init__(
        self, raw: Any, source: SourceText, parent: SyntaxNode | None, role: str | None, shift: int
    ) -> None:
        """`raw` is tree-sitter's node, whose offsets are `shift` less than those in `source`."""
        self._raw, self._shift = raw, shift
        self._children: list[SyntaxNode] | None = None
        self.source, self.parent, self.role = source, parent, role
        self.kind: str = "ERROR" if raw.is_missing else raw.type
        self.start: int = raw.start_byte + shift
        self.end: int = raw.end_byte + shift
        self.operator = ""
        self.directives: Sequence[OmpDirective] = ()
        self.variable: Symbol | None = None  # The variable or the type that a name stands for.
        self.functions: Sequence[FunctionSymbol] = ()  # The functions that a name may stand for.
        self.type: CType | None = None  # Use `type_of`, which fills this in.
        if self.kind.endswith("_expression"):
            sign = raw.child_by_field_name("operator")
            self.operator = sign.type if sign else ""
        elif parent and self.kind.endswith(("_statement", "declaration", "_loop")):
            self.directives = source.directives.get(self.start, ())

    @property
    def children(self) -> list[SyntaxNode]:
        """The parts of the node, other than punctuation and keywords."""
        if self._children is None:
            self._children, cursor = [], self._raw.walk()
            more = cursor.goto_first_child()
            while more:
                raw = cursor.node
                if (raw.is_named or raw.is_missing) and raw.type != "comment":
                    child = SyntaxNode(raw, self.source, self, cursor.field_name, self._shift)
                    self._children.append(child)
                more = cursor.goto_next_sibling()
        return self._children

    @property
    def has_error(self) -> bool:
        return bool(self._raw.has_error)

    def __getitem__(self, role: str) -> SyntaxNode:
        return self.all(role)[0]

    def get(self, role: str) -> SyntaxNode | None:
        return next((child for child in self.children if child.role == role), None)

    def all(self, role: str) -> list[SyntaxNode]:
        return [child for child in self.children if child.role == role]

    @property
    def text(self) -> str:
        return self.source.code[self.start : self.end]

    @property
    def line(self) -> int:
        return self.source.line_at(self.start)

    @property
    def bare(self) -> SyntaxNode:
        """The expression inside any round brackets."""
        node = self
        while node.kind in ("parenthesized_expression", "condition_clause") and node.children:
            node = node.children[-1]
        return node

    @property
    def user(self) -> SyntaxNode:
        """The nearest ancestor that is more than a pair of round brackets."""
        return next((a for a in self.ancestors() if a.kind != "parenthesized_expression"), self)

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
        """This node and those below it in source order, or just those of the given kinds.

        The expressions in a statement's pragmas count as being below it.
        """
        stack = [self]
        while stack:
            node = stack.pop()
            if not kinds or node.kind in kinds:
                yield node
            stack += reversed(node.children)
            for directive in node.directives:
                stack += directive.expressions

    def ancestors(self) -> Iterator[SyntaxNode]:
        node = self.parent
        while node:
            yield node
            node = node.parent

    def inside(self, *kinds: str) -> SyntaxNode | None:
        """The nearest ancestor of one of these kinds."""
        return next((each for each in self.ancestors() if each.kind in kinds), None)

    def holds(self, other: SyntaxNode) -> bool:
        return self.start <= other.start and other.end <= self.end

    def child_at(self, offset: int) -> SyntaxNode | None:
        """The child that covers an offset."""
        index = bisect_right(self.children, offset, key=lambda child: child.end)
        found = self.children[index : index + 1]
        return found[0] if found and found[0].start <= offset else None

    def directive(self, word: str) -> OmpDirective | None:
        """The directive on this statement that has `word` in it."""
        return next((each for each in self.directives if word in each.words), None)

    def refuse(self, reason: str, detail: str) -> Untranslatable:
        return Untranslatable(reason, detail, self.line)


@dataclass(eq=False)
class Struct:
    name: str
    fields: dict[str, Symbol] = field(default_factory=dict)
    is_union: bool = False
    is_plain: bool = True  # False if its layout is not just that of the fields that are listed.
    has_attributes: bool = False  # True if an attribute or a pragma may change its layout.


@dataclass(frozen=True)
class CType:
    """A type, with typedefs resolved."""

    base: str | Struct = UNKNOWN  # This is the code of an arithmetic type, or a struct.
    # The pointers and arrays around the base, outermost first.
    layers: tuple[SyntaxNode | None, ...] = ()
    is_reference: bool = False

    @property
    def is_array(self) -> bool:
        return bool(self.layers) and self.layers[0] is not POINTER

    @property
    def is_number(self) -> bool:
        """Whether the type is a number, or an unknown type that may well be one."""
        return not self.layers and not isinstance(self.base, Struct)

    @property
    def code(self) -> str:
        """The code of an arithmetic type, or "" for any other type and for an unknown one."""
        is_known = not self.layers and isinstance(self.base, str) and len(self.base) > 1
        return str(self.base) if is_known else ""

    @property
    def is_integer(self) -> bool:
        return self.code.startswith(("i", "u"))

    @property
    def element(self) -> CType:
        return CType(self.base, self.layers[1:])

    @property
    def decayed(self) -> CType:
        """The type of the value that an expression of this type gives."""
        return CType(self.base, (POINTER, *self.layers[1:]) if self.layers else ())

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

    @property
    def stores_pointers(self) -> bool:
        """Whether the memory that a value of this type is, or leads to, holds a pointer."""
        fields = self.base.fields.values() if isinstance(self.base, Struct) else ()
        return POINTER in self.layers[1:] or any(each.type.holds_pointer for each in fields)

    @property
    def holds_pointer(self) -> bool:
        return POINTER in self.layers or self.stores_pointers


@dataclass(eq=False)
class Symbol:
    """Anything with a name that is not a function. That includes typedefs and enumerators."""

    name: str
    type: CType
    node: SyntaxNode  # The identifier in the variable's declaration.
    declaration: SyntaxNode
    function: SyntaxNode | None  # The enclosing function, or None for a global or a member.
    value: SyntaxNode | None = None
    words: frozenset[str] = frozenset()  # The qualifiers and the storage class.
    is_const: bool = False
    is_type: bool = False
    is_constant: bool = False  # True for a number that the compiler knows.
    is_formula: bool = False  # True for a global constant whose value takes a call to compute.
    number: float | None = None  # The value of a constant, if it could be worked out here.
    mentions: list[SyntaxNode] = field(default_factory=list)  # These are in source order.

    @property
    def is_parameter(self) -> bool:
        return self.declaration.kind.endswith("parameter_declaration")

    def mentions_in(self, node: SyntaxNode) -> list[SyntaxNode]:
        first, stop = (self.index_at(offset) for offset in (node.start, node.end))
        return self.mentions[first:stop]

    def is_in(self, node: SyntaxNode) -> bool:
        """Whether `node` mentions the symbol."""
        return self.index_at(node.start) < self.index_at(node.end)

    def index_at(self, offset: int) -> int:
        """The index of the first mention that does not start before `offset`."""
        return bisect_left(self.mentions, offset, key=lambda mention: mention.start)


@dataclass(eq=False)
class FunctionSymbol:
    """A function's definition, or its prototype, which has no body."""

    name: str
    node: SyntaxNode
    head: SyntaxNode  # The declarator that holds the name and the list of parameters.
    result: CType
    parameters: list[Symbol]
    template: list[Symbol]
    owner: Struct | None = None  # The class of a method.

    @property
    def is_defined(self) -> bool:
        return self.node.kind == "function_definition"


def is_constant(node: SyntaxNode) -> bool:
    """Whether the compiler can work out an expression."""
    if node.kind == "sizeof_expression":
        types = (name.variable.type for name in node.walk("identifier") if name.variable)
        return not any(each.is_variable_array or each.has_variable_rows for each in types)
    if node.kind in ("identifier", "type_identifier"):
        # A name with no declaration is one of the library's constants, or else is refused.
        return not node.variable or node.variable.is_constant or node.variable.is_type
    return node.kind != "call_expression" and all(map(is_constant, node.children))


def name_parts(node: SyntaxNode) -> tuple[str, SyntaxNode]:
    """The innermost scope and the plain name in `a::b::f<T>`."""
    scope, node = "", node.bare
    while node.kind in ("qualified_identifier", "template_function", "template_type"):
        if outer := node.get("scope"):
            scope = outer.text.partition("<")[0]
        if not (name := node.get("name")):
            break
        node = name
    return scope, node


def callee(call: SyntaxNode) -> str:
    """The name that a call uses, without its scope or template arguments."""
    return "".join(name_parts(call["function"])[1].text.split())


def targets(call: SyntaxNode) -> list[FunctionSymbol]:
    """The definitions in the source that a call may reach."""
    return [each for each in name_parts(call["function"])[1].functions if each.is_defined]


def library_name(call: SyntaxNode) -> str:
    """The library function that a call names, or "" if the source gives the name a meaning."""
    name = name_parts(call["function"])[1]
    return "" if name.variable or targets(call) else callee(call)
