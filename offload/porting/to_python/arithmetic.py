"""Restates C's and Fortran's arithmetic in Python's, which has no types of fixed width.

Each part of an expression is typed by C's rules. Where Python's operator would give another value,
the conversion is written out. An operation that depends on an unknown type raises `ClauseError`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from offload.clauses import ExprNode, c_types
from offload.clauses.c_types import BOOL, DOUBLE, FLOAT, INT, SIZE
from offload.errors import ClauseError

_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_UNKNOWN_TYPE = "the result depends on a type that is not known"


class Typed(NamedTuple):
    """An expression in Python's dialect, with its original type, or "" if that is unknown."""

    node: ExprNode
    code: str
    is_natural: bool = False  # Whether Python's value is known to be within an unsigned range.

    @property
    def is_real(self) -> bool:
        return self.code.startswith("f")


def constant(value: float, code: str) -> Typed:
    return Typed(ExprNode("literal", value), code, value >= 0)


def named(node: ExprNode, code: str) -> Typed:
    """A variable or an element, which the caller may give in a wider type than the original's."""
    return Typed(_single(node) if code == FLOAT else node, code, code.startswith(("u", "b")))


def whole_number(value: Typed) -> ExprNode:
    """The value as a length or an index."""
    return _call("int", value.node) if value.is_real else value.node


def typed(node: ExprNode, leaf: Callable[[ExprNode], Typed | None]) -> Typed:
    """`leaf` gives the value of a name or of a constant part, and None for any other part."""
    if (known := leaf(node)) is not None:
        return known
    parts = [typed(child, leaf) for child in node.children]
    if node.kind == "chain":
        result = parts[0]
        for operator, right in zip(node.value, parts[1:], strict=True):
            result = _binary(operator, result, right)
        return result
    if node.kind == "cast" and not c_types.is_pointer(node.value):
        return _converted(parts[0], _known(c_types.code_of(node.value)))
    code = ""
    if node.kind == "logic" or (node.kind, node.value) == ("unary", "not"):
        return Typed(replace(node, children=tuple(each.node for each in parts)), INT, True)
    values = parts[node.kind == "conditional" :]
    if node.kind in ("unary", "conditional", "builtin") and all(each.code for each in values):
        for each in values:
            code = c_types.common(code or INT, each.code)
        if node.kind != "unary":
            parts[-len(values) :] = values = [_converted(each, code) for each in values]
    is_natural = node.kind != "unary" and all(each.is_natural for each in values)
    return Typed(replace(node, children=tuple(each.node for each in parts)), code, is_natural)


def _known(code: str | None) -> str:
    if not code:
        raise ClauseError(_UNKNOWN_TYPE)
    return code


def _call(name: str, argument: ExprNode) -> ExprNode:
    return ExprNode("builtin", name, (argument,))


def _single(node: ExprNode) -> ExprNode:
    return _call("float", _call("float32", node))


def _joined(left: ExprNode, operator: str, right: ExprNode) -> ExprNode:
    return ExprNode("chain", (operator,), (left, right))


def _wrapped(value: Typed, code: str) -> Typed:
    """The value within the range of an unsigned type."""
    if not code.startswith("u") or (value.is_natural and value.code[1:] <= code[1:]):
        return value._replace(code=code)
    modulus = ExprNode("literal", c_types.limits(code)[1] + 1)
    return Typed(_joined(value.node, "%", modulus), code, True)


def _converted(value: Typed, code: str) -> Typed:
    if code == BOOL:
        return Typed(_joined(value.node, "!=", ExprNode("literal", 0)), code, True)
    if value.code.startswith("u") and value.code != code:
        value = _wrapped(value, value.code)
    if code.startswith("f"):
        is_rounded = code == FLOAT and value.code != FLOAT
        return Typed(_single(value.node) if is_rounded else value.node, code)
    if code in ("i1", "i2") and value.code != code:
        raise ClauseError("Python has no such conversion")
    if value.is_real or not value.code:
        value = Typed(_call("int", value.node), c_types.LONG)
    return _wrapped(value, code) if code != SIZE else value._replace(code=code)


def _binary(operator: str, left: Typed, right: Typed) -> Typed:
    if not (left.code and right.code):
        if operator in ("div", "rem", "pow"):
            raise ClauseError(_UNKNOWN_TYPE)
        return Typed(_joined(left.node, operator, right.node), INT * (operator in _COMPARISONS))
    code = c_types.common(left.code, INT if operator in ("<<", ">>") else right.code)
    needs_range = operator in ("rem", ">>", *_COMPARISONS) or (operator == "div" and code != SIZE)
    if needs_range or code.startswith("f") or code[1] > min(left.code, right.code, key=_width)[1]:
        left = _converted(left, code)
        right = right if operator in ("<<", ">>") else _converted(right, code)
    if needs_range:
        left, right = _wrapped(left, code), _wrapped(right, code)
    a, b, is_natural = left.node, right.node, left.is_natural and right.is_natural
    if operator in _COMPARISONS:
        return Typed(_joined(a, operator, b), INT, True)
    if code in (FLOAT, DOUBLE):
        if operator == "rem":
            raise ClauseError("Python's remainder of reals has another sign")
        made = _joined(a, {"div": "/", "pow": "**"}.get(operator, operator), b)
        return Typed(_single(made) if code == FLOAT else made, code)
    if operator in ("div", "rem") and not is_natural and not code.startswith("u"):
        # Python rounds a quotient down, and C towards zero.
        quotient = _call("int", _joined(a, "/", b))
        return Typed(
            quotient if operator == "div" else _joined(a, "-", _joined(quotient, "*", b)), code
        )
    if operator == "pow" and not right.is_natural:
        return Typed(_call("int", _joined(a, "**", b)), code)
    may_wrap = operator == "-" or (code == "u4" and operator in ("+", "*", "<<"))
    made = _joined(a, {"div": "//", "rem": "%", "pow": "**"}.get(operator, operator), b)
    return Typed(made, code, is_natural and not may_wrap)


def _width(code: str) -> str:
    return code[1]
