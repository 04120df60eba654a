"""Expressions that designate memory: their types, what they are part of, and how they are used."""

from __future__ import annotations

import re
from enum import Enum, auto

from offload.compiler.frontends.c import library
from offload.compiler.frontends.c.analysis.program import CProgram
from offload.compiler.frontends.c.analysis.symbols import callee, unwrap
from offload.compiler.frontends.c.reading.syntax import POINTER, CType, Struct, Symbol, SyntaxNode


class LvalueUse(Enum):
    NONE = auto()  # The expression is inside `sizeof` or `decltype`.
    READ = auto()
    WRITE = auto()
    UPDATE = auto()  # The value is read, and then written.
    ADDRESS = auto()  # The address is taken, so any use may follow.


CHANGES = (LvalueUse.WRITE, LvalueUse.UPDATE, LvalueUse.ADDRESS)
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=", "&&", "||")


def is_integer(type_: CType) -> bool:
    return type_.is_number and str(type_.base)[0] in "iu"


def is_lvalue(node: SyntaxNode) -> bool:
    if node.kind == "identifier":
        return bool(node.variable and not node.variable.is_type)
    return node.kind in ("subscript_expression", "field_expression") or (
        node.kind == "pointer_expression" and node.operator == "*"
    )


def index_of(subscript: SyntaxNode) -> SyntaxNode:
    return subscript["indices"].children[-1]


class Lvalues:
    def __init__(self, program: CProgram) -> None:
        self.program = program
        self.declared = program.names.declared
        self._types: dict[SyntaxNode, CType] = {}

    def type_of(self, node: SyntaxNode) -> CType:
        """The type of an expression, as far as is easy to tell. An unknown type is `CType()`."""
        if node not in self._types:
            self._types[node] = self._type_of(node.bare)
        return self._types[node]

    def _type_of(self, node: SyntaxNode) -> CType:
        kind, sign = node.kind, node.operator
        if variable := node.variable:
            written = variable.declaration.get("type")
            if written and written.text == "auto" and variable.value:
                value = self.type_of(variable.value)
                return value if variable.type.is_reference else _decayed(value)
            return CType(variable.type.base, variable.type.layers)
        if kind == "number_literal":
            whole = re.fullmatch(r"[-+]?(0x[\da-f]+|\d+)[ul]*", node.text.lower())
            return CType("i4" if whole else "f8")
        if kind == "sizeof_expression":
            return CType("u8")
        if kind == "cast_expression":
            return self.program.names.casts[node["type"]]
        if kind == "pointer_expression" and sign == "&":
            target = self.type_of(node["argument"])
            return CType(target.base, (POINTER, *target.layers))
        if kind in ("subscript_expression", "pointer_expression"):
            return self.type_of(node["argument"]).element
        if kind == "field_expression":
            struct = self.type_of(node["argument"]).base
            fields = struct.fields if isinstance(struct, Struct) else {}
            return fields.get(node["field"].text, CType())
        if kind == "binary_expression" and sign not in _COMPARISONS:
            left, right = self.type_of(node["left"]), self.type_of(node["right"])
            if left.layers or right.layers:
                both = left.layers and right.layers
                return CType("i8") if both else _decayed(left if left.layers else right)
            return CType("i8") if is_integer(left) and is_integer(right) else CType()
        if kind in ("update_expression", "unary_expression", "assignment_expression"):
            return self.type_of(node.children[0])
        if kind == "conditional_expression" and self.type_of(node.children[-1]).layers:
            return _decayed(self.type_of(node.children[-1]))
        if kind == "call_expression" and len(targets := self.program.targets(node)) == 1:
            return targets[0].result
        return CType()

    def container(self, lvalue: SyntaxNode) -> SyntaxNode | None:
        """The array or struct that `lvalue` is part of, or None if a pointer leads to `lvalue`."""
        if lvalue.kind == "identifier":
            return None
        outer = lvalue["argument"].bare
        if lvalue.kind == "field_expression":
            return outer if lvalue.operator == "." else None
        type_ = self.type_of(outer)
        is_scratch = outer.kind == "identifier" and type_.is_variable_array
        return outer if type_.is_array and not is_scratch else None

    def whole(self, node: SyntaxNode) -> SyntaxNode:
        """The longest lvalue that extends `node`: for the `s` in `s.v[2]`, that is `s.v[2]`."""
        while True:
            outer = next(a for a in node.ancestors() if a.kind != "parenthesized_expression")
            if not (is_lvalue(outer) and self.container(outer) is node):
                return node
            node = outer

    def origin(self, lvalue: SyntaxNode) -> SyntaxNode:
        """The outermost object that holds `lvalue`: `s` for `s.v[2]`, and `p[i]` for `p[i].x`."""
        while is_lvalue(lvalue) and (outer := self.container(lvalue)):
            lvalue = outer
        return lvalue

    def accesses(self, node: SyntaxNode) -> list[SyntaxNode]:
        """The lvalues under `node` that are not part of a longer one."""
        return [each for each in node.walk() if is_lvalue(each) and self.whole(each) is each]

    def use(self, lvalue: SyntaxNode) -> LvalueUse:
        """How the surrounding code uses `lvalue`."""
        if any(each.kind in ("sizeof_expression", "decltype") for each in lvalue.ancestors()):
            return LvalueUse.NONE
        type_ = self.type_of(lvalue)
        if type_.is_array and not (lvalue.kind == "identifier" and type_.is_variable_array):
            return LvalueUse.ADDRESS
        node = lvalue
        while node.parent and node.parent.kind == "parenthesized_expression":
            node = node.parent
        parent = node.parent
        assert parent
        if parent.kind == "assignment_expression" and node.role == "left":
            return LvalueUse.WRITE if parent.operator == "=" else LvalueUse.UPDATE
        if parent.kind == "update_expression":
            return LvalueUse.UPDATE
        if parent.kind == "pointer_expression" and parent.operator == "&":
            return LvalueUse.ADDRESS
        if parent.kind == "init_declarator" and unwrap(parent, CType())[1].is_reference:
            return LvalueUse.ADDRESS
        if parent.kind == "argument_list" and parent.parent and parent.role == "arguments":
            return self._passed(parent.parent, parent.children.index(node), type_)
        return LvalueUse.READ

    def _passed(self, call: SyntaxNode, position: int, type_: CType) -> LvalueUse:
        targets = self.program.targets(call)
        if not targets and callee(call) == "swap":
            return LvalueUse.UPDATE
        for function in targets:
            for parameter in function.parameters[position : position + 1]:
                if parameter.type.is_reference and not (parameter.is_const and type_.is_number):
                    return LvalueUse.ADDRESS
        return LvalueUse.READ

    def uses(self, variable: Symbol, within: SyntaxNode | None = None) -> set[LvalueUse]:
        mentions = (m for m in variable.mentions if not within or within.holds(m))
        return {self.use(self.whole(mention)) for mention in mentions}

    def changes(self, variable: Symbol, within: SyntaxNode) -> bool:
        return not variable.is_const and not self.uses(variable, within).isdisjoint(CHANGES)

    def is_quiet(self, expression: SyntaxNode) -> bool:
        """Whether evaluating the expression has no side effect."""
        if any(expression.walk("assignment_expression", "update_expression")):
            return False
        calls = [*expression.walk("call_expression")]
        known = library.PURE | library.TYPES.keys()
        return all(callee(call) in known and not self.program.targets(call) for call in calls)


def _decayed(type_: CType) -> CType:
    return CType(type_.base, (POINTER, *type_.layers[1:])) if type_.is_array else type_
