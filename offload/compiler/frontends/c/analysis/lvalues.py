"""Expressions that designate memory: what they are part of, and how they are used."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto

from offload.compiler.frontends.c.analysis.symbols import unwrap
from offload.compiler.frontends.c.reading import library
from offload.compiler.frontends.c.reading.tree import (
    CType,
    Symbol,
    SyntaxNode,
    library_name,
    name_parts,
)
from offload.compiler.frontends.c.reading.types import type_of


class LvalueUse(Enum):
    NONE = auto()  # The expression is inside `sizeof` or `decltype`.
    READ = auto()
    WRITE = auto()
    UPDATE = auto()  # The value is read, and then written.
    ADDRESS = auto()  # The address is taken, so any use may follow.


STORES = (LvalueUse.WRITE, LvalueUse.UPDATE)
CHANGES = (*STORES, LvalueUse.ADDRESS)
UNEVALUATED = ("sizeof_expression", "decltype")


def is_lvalue(node: SyntaxNode) -> bool:
    if node.kind == "identifier":
        return bool(node.variable and not node.variable.is_type)
    return node.kind in ("subscript_expression", "field_expression") or (
        node.kind == "pointer_expression" and node.operator == "*"
    )


def index_of(subscript: SyntaxNode) -> SyntaxNode:
    return subscript["indices"].children[-1]


def container(lvalue: SyntaxNode) -> SyntaxNode | None:
    """The array or struct that `lvalue` is part of, or None if a pointer leads to `lvalue`.

    A variable-length array counts as a pointer, because generated code makes it one.
    """
    if lvalue.kind == "identifier":
        return None
    outer = lvalue["argument"].bare
    if lvalue.kind == "field_expression" and lvalue.operator == ".":
        return outer
    return outer if type_of(outer).is_array and not _is_allocated(outer) else None


def _is_allocated(node: SyntaxNode) -> bool:
    return node.kind == "identifier" and type_of(node).is_variable_array


def whole(node: SyntaxNode) -> SyntaxNode:
    """The longest lvalue that extends `node`: for the `s` in `s.v[2]`, that is `s.v[2]`."""
    while (outer := node.user) is not node and is_lvalue(outer) and container(outer) is node:
        node = outer
    return node


def origin(lvalue: SyntaxNode) -> SyntaxNode:
    """The outermost object that holds `lvalue`: `s` for `s.v[2]`, and `p[i]` for `p[i].x`."""
    while is_lvalue(lvalue) and (outer := container(lvalue)):
        lvalue = outer
    return lvalue


def root_variable(expression: SyntaxNode) -> Symbol | None:
    """The variable in which, or through which, an lvalue or a pointer is found."""
    node = expression.bare
    while not node.variable:
        inner = node.get("argument") or node.get("value")
        if node.kind == "binary_expression":
            inner = next((each for each in node.children if type_of(each).layers), None)
        if not inner:
            return None
        node = inner.bare
    return node.variable


def accesses(node: SyntaxNode) -> Iterator[SyntaxNode]:
    """The lvalues under `node` that are not part of a longer one."""
    return (each for each in node.walk() if is_lvalue(each) and whole(each) is each)


def use_of(lvalue: SyntaxNode) -> LvalueUse:
    """How the surrounding code uses `lvalue`."""
    for each in lvalue.ancestors():
        if each.kind in UNEVALUATED:
            return LvalueUse.NONE
        if each.kind.endswith("_statement"):
            break
    if type_of(lvalue).is_array and not _is_allocated(lvalue):
        return LvalueUse.ADDRESS
    node = lvalue
    while (parent := node.parent) and _passes_through(parent, node):
        node = parent
    if parent is None:
        return LvalueUse.READ
    if parent.kind == "assignment_expression" and node.role == "left":
        is_sure = parent.operator == "=" and node.bare is lvalue
        return LvalueUse.WRITE if is_sure else LvalueUse.UPDATE
    if parent.kind == "update_expression":
        return LvalueUse.UPDATE
    if parent.kind == "pointer_expression" and parent.operator == "&":
        return LvalueUse.ADDRESS
    if parent.kind == "field_expression" and node is not lvalue and parent.operator == ".":
        return use_of(whole(parent))
    if parent.kind == "init_declarator" and unwrap(parent, CType())[1].is_reference:
        return LvalueUse.ADDRESS
    if parent.role == "arguments" and parent.parent and parent.parent.kind == "call_expression":
        return _passed(parent.parent, parent.children.index(node))
    return LvalueUse.READ


def _passes_through(parent: SyntaxNode, node: SyntaxNode) -> bool:
    """Whether `parent` designates the same object as its child, as `c ? x : y` may in C++."""
    if parent.kind == "conditional_expression":
        return node.role != "condition"
    return parent.kind in ("parenthesized_expression", "qualified_identifier")


def _passed(call: SyntaxNode, position: int) -> LvalueUse:
    if library_name(call) == "swap":
        return LvalueUse.UPDATE
    for function in name_parts(call["function"])[1].functions:
        for parameter in function.parameters[position : position + 1]:
            type_ = parameter.type
            if type_.is_reference and not (parameter.is_const and type_.is_number):
                return LvalueUse.ADDRESS
    return LvalueUse.READ


def uses(variable: Symbol, within: SyntaxNode | None = None) -> set[LvalueUse]:
    mentions = variable.mentions_in(within) if within else variable.mentions
    return {use_of(whole(mention)) for mention in mentions}


def changes(variable: Symbol, within: SyntaxNode) -> bool:
    """Whether some code may change a variable through its name."""
    return not variable.is_const and not uses(variable, within).isdisjoint(CHANGES)


def is_quiet(expression: SyntaxNode) -> bool:
    """Whether evaluating the expression has no side effect."""
    effects = expression.walk("assignment_expression", "update_expression", "call_expression")
    return all(each.kind == "call_expression" and is_pure_call(each) for each in effects)


def is_pure_call(call: SyntaxNode) -> bool:
    """Whether a call is a conversion, or one of the library's functions of numbers."""
    named = name_parts(call["function"])[1].variable
    return named.is_type if named else library_name(call) in library.PURE
