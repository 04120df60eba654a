"""The type and the constant value of an expression, by C's rules.

Both need the names in the expression to have been bound. Inside a template some types are unknown.
"""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from offload.clauses import c_types
from offload.clauses.c_types import DOUBLE, FLOAT, INT, LONG, SIZE
from offload.clauses.operations import BINARY
from offload.compiler.frontends.c.reading import library
from offload.compiler.frontends.c.reading.tree import (
    POINTER,
    VOID,
    CType,
    Struct,
    Symbol,
    SyntaxNode,
    library_name,
    name_parts,
    targets,
)

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_MEANINGS = {"/": "div", "%": "rem"}
_UNARY: dict[str, Callable[[Any], Any]] = {
    **{"-": operator.neg, "+": operator.pos, "~": operator.invert, "!": operator.not_}
}


def type_of(node: SyntaxNode) -> CType:
    """The type of an expression. An array does not decay, and an unknown type is `CType()`."""
    if node.type is None:
        node.type = CType() if node.bare.has_error else _type_of(node.bare)
    return node.type


def common_type(*types: CType) -> CType:
    """The type in which C computes with some numbers."""
    codes = [each.code for each in types]
    return CType(functools.reduce(c_types.common, codes, INT)) if all(codes) else CType()


def _type_of(node: SyntaxNode) -> CType:
    kind, sign = node.kind, node.operator
    if variable := node.variable:
        return CType(variable.type.base, variable.type.layers)
    if kind in ("identifier", "qualified_identifier"):
        name = name_parts(node)[1]
        known = library.MACROS.get(name.text) or library.CONSTANTS.get(name.text, ("?",))[0]
        return type_of(name) if name.variable else CType(known)
    if kind == "number_literal":
        found = c_types.literal(node.text)
        return CType(found[1]) if found else CType()
    if kind in ("char_literal", "true", "false"):
        return CType(INT)
    if kind == "sizeof_expression":
        return CType(SIZE)
    if kind in ("cast_expression", "compound_literal_expression"):
        return type_of(node["type"])
    if kind == "pointer_expression" and sign == "&":
        target = type_of(node["argument"])
        return CType(target.base, (POINTER, *target.layers))
    if kind in ("subscript_expression", "pointer_expression"):
        outer = type_of(node["argument"])
        return outer.element if outer.layers else CType()
    if kind == "field_expression":
        struct = type_of(node["argument"]).base
        member = struct.fields.get(node["field"].text) if isinstance(struct, Struct) else None
        return member.type if member else CType()
    if kind == "unary_expression":
        return CType(INT) if sign == "!" else common_type(type_of(node["argument"]))
    if kind in ("update_expression", "assignment_expression"):
        return type_of(node.children[0])
    if kind == "comma_expression":
        return type_of(node.children[-1]).decayed
    if kind == "binary_expression":
        return _binary_type(sign, type_of(node["left"]), type_of(node["right"]))
    if kind == "conditional_expression":
        one, other = (type_of(arm).decayed for arm in node.children[-2:])
        return common_type(one, other) if one.is_number and other.is_number else _joined(one, other)
    return _call_type(node) if kind == "call_expression" else CType()


def _joined(one: CType, other: CType) -> CType:
    return (other if one.is_number else one).decayed


def _binary_type(sign: str, left: CType, right: CType) -> CType:
    if sign in (*COMPARISONS, "&&", "||"):
        return CType(INT)
    if left.layers or right.layers:
        return CType(LONG) if left.layers and right.layers else _joined(left, right)
    return common_type(left) if sign in ("<<", ">>") else common_type(left, right)


def is_c_function(call: SyntaxNode) -> bool:
    """Whether a call of `sqrt`, `abs` or their like converts its arguments as C's function does."""
    name, source = library_name(call), call.source
    if name != "abs":
        return source.is_c and name in library.MATHEMATICS
    is_unsigned = any(type_of(each).code.startswith("u") for each in call["arguments"].children)
    return source.has_c_abs or (source.is_c and is_unsigned)


def _call_type(call: SyntaxNode) -> CType:
    name, function = library_name(call), name_parts(call["function"])[1]
    arguments = [type_of(each) for each in call["arguments"].children]
    if not name:
        results = {each.result for each in targets(call)}
        return results.pop() if len(results) == 1 else type_of(function)
    if name in library.CASTS:
        return type_of(next(call["function"].walk("type_descriptor"), function))
    if code := library.RESULTS.get(name) or c_types.code_of(name):
        return CType(code)
    if name in library.ALLOCATING:
        return CType(VOID, (POINTER,))
    if is_c_function(call):
        return CType(INT if name == "abs" else DOUBLE)
    if name in library.MATHEMATICS and all(each.code for each in arguments):
        return CType(FLOAT if {each.code for each in arguments} == {FLOAT} else DOUBLE)
    return common_type(*arguments) if name in ("abs", "min", "max") else CType()


def value_of(node: SyntaxNode, known: Mapping[Symbol, float] | None = None) -> float | None:
    """The value of a constant expression, or None. `known` gives the values of some variables."""
    try:
        value: float = _value(node, known or {})
        return value
    except (ArithmeticError, LookupError, SyntaxError, TypeError, ValueError):
        return None


def integer_of(node: SyntaxNode, known: Mapping[Symbol, float] | None = None) -> int | None:
    """As `value_of`, for an expression that has to be an integer."""
    value = value_of(node, known)
    return value if isinstance(value, int) else None


def _value(node: SyntaxNode, known: Mapping[Symbol, float]) -> Any:
    """Raises one of the errors that `value_of` catches if the expression is not a constant."""
    node = node.bare
    kind, sign, code = node.kind, node.operator, type_of(node).code
    value: Any = None

    def operand(role: str, as_type: str = "") -> Any:
        found = _value(node[role], known)
        return c_types.converted(found, as_type) if as_type else found

    if not code:
        raise TypeError
    if kind in ("identifier", "qualified_identifier"):
        name = name_parts(node)[1]
        if name.variable:
            value = known.get(name.variable, name.variable.number)
        elif found := c_types.literal(library.CONSTANTS[name.text][1]):
            value = found[0]
    elif kind == "number_literal" and (found := c_types.literal(node.text)):
        value = found[0]
    elif kind == "char_literal":
        value = c_types.converted(ord(ast.literal_eval(node.text)), "i1")
    elif kind in ("true", "false"):
        value = kind == "true"
    elif kind == "sizeof_expression":
        value = size_of(operand_type(node))
    elif kind == "cast_expression":
        value = operand("value")
    elif kind == "unary_expression":
        value = _UNARY[sign](operand("argument"))
    elif kind == "conditional_expression":
        value = operand("consequence" if operand("condition") else "alternative")
    elif sign == "&&":
        value = bool(operand("left") and operand("right"))
    elif sign == "||":
        value = bool(operand("left") or operand("right"))
    elif kind == "binary_expression":
        shifts = sign in ("<<", ">>")
        both = "" if shifts else common_type(*map(type_of, node.children)).code
        value = BINARY[_MEANINGS.get(sign, sign)](operand("left", both), operand("right", both))
    if value is None:
        raise TypeError
    return c_types.converted(value, code)


def operand_type(sizeof: SyntaxNode) -> CType:
    """The type that a `sizeof` measures."""
    operand = sizeof.children[-1].bare
    if operand.kind == "identifier" and not operand.variable:
        return CType(c_types.code_of(operand.text) or type_of(operand).base)
    return type_of(operand)


def size_of(type_: CType) -> int | None:
    """The bytes in a value of a type, or None if they are not known here."""
    dtype = dtype_of(type_, pointers=True)
    return None if dtype is None else dtype.itemsize


def dtype_of(type_: CType, pointers: bool = False) -> np.dtype[Any] | None:
    """The dtype of a number, a struct or a fixed array of them, or None for any other type.

    With `pointers`, a pointer counts as an integer.
    """
    if type_.layers:
        if (layer := type_.layers[0]) is POINTER or layer is None:
            return np.dtype(SIZE) if pointers else None
        size, element = layer.get("size"), dtype_of(type_.element, pointers)
        count = integer_of(size) if size else None
        if count is None or element is None or not 0 <= count * element.itemsize < 2**31:
            return None
        return np.dtype((element.base, (count, *element.shape)))
    if not isinstance(type_.base, Struct):
        return np.dtype(type_.code) if type_.code else None
    formats = [dtype_of(each.type, pointers) for each in type_.base.fields.values()]
    is_known = type_.base.is_plain and not type_.base.has_attributes
    if not formats or not is_known or any(each is None for each in formats):
        return None
    layout: Any = {"names": [*type_.base.fields], "formats": formats}
    if type_.base.is_union:
        layout["offsets"] = [0] * len(formats)
    made: np.dtype[Any] = np.dtype(layout, align=True)
    return made
