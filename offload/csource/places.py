"""Expressions that designate memory: their types, what they are part of, and how they are used."""

from __future__ import annotations

import re
from enum import Enum, auto

from offload.csource import library
from offload.csource.names import POINTER, Struct, Type, Variable, callee, unwrap
from offload.csource.program import Program
from offload.csource.syntax import Node


class Use(Enum):
    NONE = auto()  # The expression is inside `sizeof` or `decltype`.
    READ = auto()
    WRITE = auto()
    UPDATE = auto()  # The value is read, and then written.
    ADDRESS = auto()  # The address is taken, so any use may follow.


CHANGES = (Use.WRITE, Use.UPDATE, Use.ADDRESS)
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=", "&&", "||")


def is_integer(type_: Type) -> bool:
    return type_.is_number and str(type_.base)[0] in "iu"


def is_place(node: Node) -> bool:
    if node.kind == "identifier":
        return bool(node.variable and not node.variable.is_type)
    return node.kind in ("subscript_expression", "field_expression") or (
        node.kind == "pointer_expression" and node.operator == "*"
    )


def index_of(subscript: Node) -> Node:
    return subscript["indices"].children[-1]


class Places:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.declared = program.names.declared
        self._types: dict[Node, Type] = {}

    def type_of(self, node: Node) -> Type:
        """The type of an expression, as far as is easy to tell. An unknown type is `Type()`."""
        if node not in self._types:
            self._types[node] = self._type_of(node.bare)
        return self._types[node]

    def _type_of(self, node: Node) -> Type:
        kind, sign = node.kind, node.operator
        if variable := node.variable:
            written = variable.declaration.get("type")
            if written and written.text == "auto" and variable.value:
                value = self.type_of(variable.value)
                return value if variable.type.is_reference else _decayed(value)
            return Type(variable.type.base, variable.type.layers)
        if kind == "number_literal":
            whole = re.fullmatch(r"[-+]?(0x[\da-f]+|\d+)[ul]*", node.text.lower())
            return Type("i4" if whole else "f8")
        if kind == "sizeof_expression":
            return Type("u8")
        if kind == "cast_expression":
            return self.program.names.casts[node["type"]]
        if kind == "pointer_expression" and sign == "&":
            target = self.type_of(node["argument"])
            return Type(target.base, (POINTER, *target.layers))
        if kind in ("subscript_expression", "pointer_expression"):
            return self.type_of(node["argument"]).element
        if kind == "field_expression":
            struct = self.type_of(node["argument"]).base
            fields = struct.fields if isinstance(struct, Struct) else {}
            return fields.get(node["field"].text, Type())
        if kind == "binary_expression" and sign not in _COMPARISONS:
            left, right = self.type_of(node["left"]), self.type_of(node["right"])
            if left.layers or right.layers:
                both = left.layers and right.layers
                return Type("i8") if both else _decayed(left if left.layers else right)
            return Type("i8") if is_integer(left) and is_integer(right) else Type()
        if kind in ("update_expression", "unary_expression", "assignment_expression"):
            return self.type_of(node.children[0])
        if kind == "conditional_expression" and self.type_of(node.children[-1]).layers:
            return _decayed(self.type_of(node.children[-1]))
        if kind == "call_expression" and len(targets := self.program.targets(node)) == 1:
            return targets[0].result
        return Type()

    def container(self, place: Node) -> Node | None:
        """The array or struct that `place` is part of, or None if a pointer leads to `place`."""
        if place.kind == "identifier":
            return None
        outer = place["argument"].bare
        if place.kind == "field_expression":
            return outer if place.operator == "." else None
        type_ = self.type_of(outer)
        is_scratch = outer.kind == "identifier" and type_.is_variable_array
        return outer if type_.is_array and not is_scratch else None

    def whole(self, node: Node) -> Node:
        """The longest place that extends `node`: for the `s` in `s.v[2]`, that is `s.v[2]`."""
        while True:
            outer = next(a for a in node.ancestors() if a.kind != "parenthesized_expression")
            if not (is_place(outer) and self.container(outer) is node):
                return node
            node = outer

    def origin(self, place: Node) -> Node:
        """The outermost object that holds `place`: `s` for `s.v[2]`, and `p[i]` for `p[i].x`."""
        while is_place(place) and (outer := self.container(place)):
            place = outer
        return place

    def accesses(self, node: Node) -> list[Node]:
        """The places under `node` that are not part of a longer one."""
        return [each for each in node.walk() if is_place(each) and self.whole(each) is each]

    def use(self, place: Node) -> Use:
        """How the surrounding code uses `place`."""
        if any(each.kind in ("sizeof_expression", "decltype") for each in place.ancestors()):
            return Use.NONE
        type_ = self.type_of(place)
        if type_.is_array and not (place.kind == "identifier" and type_.is_variable_array):
            return Use.ADDRESS
        node = place
        while node.parent and node.parent.kind == "parenthesized_expression":
            node = node.parent
        parent = node.parent
        assert parent
        if parent.kind == "assignment_expression" and node.role == "left":
            return Use.WRITE if parent.operator == "=" else Use.UPDATE
        if parent.kind == "update_expression":
            return Use.UPDATE
        if parent.kind == "pointer_expression" and parent.operator == "&":
            return Use.ADDRESS
        if parent.kind == "init_declarator" and unwrap(parent, Type())[1].is_reference:
            return Use.ADDRESS
        if parent.kind == "argument_list" and parent.parent and parent.role == "arguments":
            return self._passed(parent.parent, parent.children.index(node), type_)
        return Use.READ

    def _passed(self, call: Node, position: int, type_: Type) -> Use:
        targets = self.program.targets(call)
        if not targets and callee(call) == "swap":
            return Use.UPDATE
        for function in targets:
            for parameter in function.parameters[position : position + 1]:
                if parameter.type.is_reference and not (parameter.is_const and type_.is_number):
                    return Use.ADDRESS
        return Use.READ

    def uses(self, variable: Variable, within: Node | None = None) -> set[Use]:
        mentions = (m for m in variable.mentions if not within or within.holds(m))
        return {self.use(self.whole(mention)) for mention in mentions}

    def changes(self, variable: Variable, within: Node) -> bool:
        return not variable.is_const and not self.uses(variable, within).isdisjoint(CHANGES)

    def is_quiet(self, expression: Node) -> bool:
        """Whether evaluating the expression has no side effect."""
        if any(expression.walk("assignment_expression", "update_expression")):
            return False
        calls = [*expression.walk("call_expression")]
        known = library.PURE | library.TYPES.keys()
        return all(callee(call) in known and not self.program.targets(call) for call in calls)


def _decayed(type_: Type) -> Type:
    return Type(type_.base, (POINTER, *type_.layers[1:])) if type_.is_array else type_
