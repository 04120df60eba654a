"""Reads declarations off tree-sitter's C and C++ trees."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import tree_sitter_c
import tree_sitter_cpp
from tree_sitter import Language, Node, Parser

from offload.porting.reading.model import Variable

RECORDS = {"struct_specifier", "class_specifier", "union_specifier", "enum_specifier"}
# Matches Cilk's `a[start:length]`, which tree-sitter's grammars cannot parse.
ARRAY_NOTATION = re.compile(r"\[(?:[^\[\]?:;\n\"]*+:(?!:)){1,2}[^\[\]?:;\n\"]*+\]")
_NAMES = {"identifier", "field_identifier", "type_identifier", "primitive_type"}


@cache
def _parser(cpp: bool) -> Parser:
    return Parser(Language(tree_sitter_cpp.language() if cpp else tree_sitter_c.language()))


def parse(text: str, cpp: bool) -> Node:
    """Parses C or C++.

    Each character of `text` must be one byte, so that offsets match the tree.
    """
    masked = ARRAY_NOTATION.sub(lambda match: "[0".ljust(len(match[0]) - 1) + "]", text)
    return _parser(cpp).parse(masked.encode("latin-1")).root_node


def text_of(node: Node | None) -> str:
    return node.text.decode("latin-1") if node is not None and node.text else ""


def field_text(node: Node, name: str) -> str:
    return text_of(node.child_by_field_name(name))


def parts(node: Node | None) -> list[Node]:
    """The named children, without comments."""
    return [child for child in node.named_children if child.type != "comment"] if node else []


@dataclass(slots=True)
class Declarator:
    """An unwrapped declarator. `layers` runs outwards: `*a[3]` is an array, then a pointer."""

    name: Node | None
    layers: list[Node]
    value: Node | None

    @property
    def kinds(self) -> list[str]:
        return [layer.type.removeprefix("abstract_").split("_")[0] for layer in self.layers]


def unwrap(node: Node | None) -> Declarator:
    layers, value = [], None
    while node is not None and node.type.endswith("_declarator"):
        if node.type == "init_declarator":
            value = node.child_by_field_name("value")
        elif "parenthesized" not in node.type:
            layers.append(node)
        inner = node.child_by_field_name("declarator")
        if inner is None and ("parenthesized" in node.type or "reference" in node.type):
            inner = next(iter(parts(node)), None)
        node = inner
    return Declarator(node, layers[::-1], value)


def declarators(declaration: Node) -> Iterator[Declarator]:
    """The declarators of a declaration that declare a plain name."""
    for node in declaration.children_by_field_name("declarator"):
        declarator = unwrap(node)
        if declarator.name is not None and declarator.name.type in _NAMES:
            yield declarator


def qualifiers(declaration: Node) -> set[str]:
    kinds = ("type_qualifier", "storage_class_specifier")
    return {text_of(child) for child in declaration.children if child.type in kinds}


def spell(base: str, name: str, layers: list[tuple[str, str]]) -> str:
    """The text of a declaration. Each layer is (kind, array size or pointer qualifiers)."""
    for kind, detail in layers:
        if kind == "pointer":
            name = f"*{detail} {name}" if detail else f"*{name}"
        elif kind != "reference":
            name = f"({name})" if name.startswith("*") else name
            name += f"[{detail}]" if kind == "array" else "()"
    return f"{base} {name}"


@dataclass(eq=False, slots=True, kw_only=True)
class CVariable(Variable):
    """A variable in C or C++, whose name is in scope from `position` to `scope_end`."""

    type: Node | None
    declarator: Declarator
    scope_end: int


@dataclass(slots=True)
class FunctionDefinition:
    """A function definition.

    `template` holds the nodes of its template parameters, and `special` holds the types of an
    explicit specialisation.
    """

    name: str
    node: Node
    parameters: list[Node]
    template: list[Node]
    special: list[str]
    owner: str

    @property
    def is_static(self) -> bool:
        return "static" in qualifiers(self.node)


def template_name(parameter: Node) -> str:
    named = parameter.child_by_field_name("declarator") or parameter.child_by_field_name("name")
    return text_of(named or next(iter(parts(parameter)), None))


def split_name(node: Node | None) -> tuple[str, str, list[Node]]:
    """The scope, the name and the template arguments of `A::f<T>`."""
    scope, arguments = "", []
    while node is not None and node.type == "qualified_identifier":
        scope = field_text(node, "scope").partition("<")[0]
        node = node.child_by_field_name("name")
    if node is not None and node.type in ("template_function", "template_type"):
        arguments = parts(node.child_by_field_name("arguments"))
        node = node.child_by_field_name("name")
    return scope, text_of(node), arguments


def parameters_of(declarator: Declarator) -> list[Node]:
    listed = parts(declarator.layers[0].child_by_field_name("parameters"))
    return [parameter for parameter in listed if text_of(parameter) != "void"]


def function_of(node: Node, template: list[Node], owner: str) -> FunctionDefinition | None:
    declarator = unwrap(node.child_by_field_name("declarator"))
    if declarator.kinds[:1] != ["function"]:
        return None
    scope, name, arguments = split_name(declarator.name)
    special = [text_of(argument) for argument in arguments]
    return FunctionDefinition(
        name, node, parameters_of(declarator), template, special, scope or owner
    )
