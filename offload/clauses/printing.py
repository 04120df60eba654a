"""Writes a tree as clause text in Python's dialect."""

import re
from collections.abc import Callable
from keyword import iskeyword
from typing import NamedTuple

from offload.clauses import c_types
from offload.clauses.closures import refusal_of_steps
from offload.clauses.source import MAX_CHARACTERS, shorten
from offload.clauses.tree import ExprNode
from offload.errors import ClauseError

_CONDITIONAL, _OR, _AND, _NOT, _COMPARE = range(5)
_SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(9, 14)
_LEVELS = {
    **{"|": 5, "^": 6, "&": 7, "<<": 8, ">>": 8, "+": _SUM, "-": _SUM, "**": _POWER},
    **dict.fromkeys(["*", "/", "//", "%"], _PRODUCT),
}
_ESCAPES = str.maketrans({"\\": "\\\\", "'": "\\'", "\n": "\\n", "\r": "\\r", "\0": "\\0"})


class _Printed(NamedTuple):
    """Text, with the precedence of its loosest operator."""

    text: str
    level: int = _ATOM

    def at(self, level: int) -> str:
        return self.text if self.level >= level else f"({self.text})"


def to_python(tree: ExprNode) -> str:
    """Python-dialect text for an expression, a reference or a subscript (as `[lo:hi]`).

    The tree does not tell a variable's type, so every variable is assumed to be an integer, and
    every dividend is assumed not to be negative: `n / 2` becomes `n // 2`. At the top of the tree,
    `&&` and `||` keep their truth value but need not give 0 or 1. Anything that Python's dialect
    cannot express raises a `ClauseError`.
    """
    return _write(tree).text


def _refuse(node: ExprNode, why: str) -> ClauseError:
    return ClauseError(f"'{shorten(node.text)}' cannot be written as Python clause text. {why}")


def _write(node: ExprNode) -> _Printed:
    if node.kind not in _WRITERS:
        raise _refuse(node, node.value if node.kind == "opaque" else "It is only a part.")
    written = _WRITERS[node.kind](node)
    if len(written.text) > MAX_CHARACTERS:
        raise _refuse(node, "It would be too long.")
    return written


def _value(node: ExprNode) -> _Printed:
    """Writes `node` for a context that uses its value, and not just its truth."""
    written = _write(node)
    if node.kind == "logic" and node.value in ("&&", "||"):
        return _Printed(f"1 if {written.text} else 0", _CONDITIONAL)
    return written


def _is_real(node: ExprNode) -> bool:
    if node.kind == "cast":
        dtype = c_types.dtype_of(node.value)
        return dtype is not None and dtype.kind == "f"
    if node.kind in ("chain", "unary", "builtin", "conditional"):
        return any(map(_is_real, node.children[node.kind == "conditional" :]))
    return isinstance(node.value, float)


def _literal(node: ExprNode) -> _Printed:
    if isinstance(node.value, str):
        return _Printed(f"'{node.value.translate(_ESCAPES)}'")
    text = "..." if node.value is ... else repr(node.value).replace("inf", "1e999")
    return _Printed(text, _SIGN if text.startswith("-") else _ATOM)


def _name(node: ExprNode) -> _Printed:
    if iskeyword(node.value) or not node.value.isidentifier():
        raise _refuse(node, "Python does not allow that name.")
    return _Printed(node.value)


def _list(nodes: tuple[ExprNode, ...]) -> str:
    return ", ".join([_value(node).text for node in nodes])


def _tuple(node: ExprNode) -> _Printed:
    return _Printed(f"({_list(node.children)}{',' if len(node.children) == 1 else ''})")


def _unary(node: ExprNode) -> _Printed:
    (operand,) = node.children
    if node.value == "not":
        return _Printed(f"not {_write(operand).at(_NOT)}", _NOT)
    if node.value not in ("-", "+", "~"):
        raise _refuse(node, f"It has no '{node.value}'.")
    return _Printed(node.value + _value(operand).at(_SIGN), _SIGN)


def _join(left: _Printed, operator: str, right: _Printed) -> _Printed:
    level = _LEVELS.get(operator, _COMPARE)
    groups_left = level not in (_COMPARE, _POWER)
    return _Printed(f"{left.at(level + (not groups_left))} {operator} {right.at(level + 1)}", level)


def _chain(node: ExprNode) -> _Printed:
    first, *rest = node.children
    written, real = _value(first), _is_real(first)
    negative = first.kind == "unary" and first.value == "-"
    for operator, operand in zip(node.value, rest, strict=True):
        real = real or _is_real(operand)
        negative = negative or (operand.kind == "unary" and operand.value == "-")
        if negative and (operator == "rem" or (operator in ("div", "pow") and not real)):
            raise _refuse(node, "Python rounds a negative quotient the other way.")
        operator = {"div": "/" if real else "//", "rem": "%", "pow": "**"}.get(operator, operator)
        written = _join(written, operator, _value(operand))
    return written


def _compare(node: ExprNode) -> _Printed:
    first, *rest = [_value(operand).at(_COMPARE + 1) for operand in node.children]
    links = (f"{operator} {right}" for operator, right in zip(node.value, rest, strict=True))
    return _Printed(" ".join([first, *links]), _COMPARE)


def _logic(node: ExprNode) -> _Printed:
    word, level = (" and ", _AND) if node.value in ("and", "&&") else (" or ", _OR)
    return _Printed(word.join([_write(operand).at(level + 1) for operand in node.children]), level)


def _conditional(node: ExprNode) -> _Printed:
    test, then, otherwise = node.children
    text = f"{_value(then).at(_OR)} if {_write(test).at(_OR)} else {_value(otherwise).text}"
    return _Printed(text, _CONDITIONAL)


def _cast(node: ExprNode) -> _Printed:
    (operand,) = node.children
    written = _value(operand)
    if c_types.is_pointer(node.value):
        return written
    dtype = c_types.dtype_of(node.value)
    if dtype is None or (dtype.kind in "iu" and _is_real(operand)):
        raise _refuse(node, "It has no such conversion.")
    if dtype.kind == "b":
        return _join(written, "!=", _Printed("0"))
    return _join(_Printed("1.0"), "*", written) if dtype.kind == "f" else written


def _plus(left: _Printed, operator: str, right: _Printed) -> _Printed:
    """Writes a sum or a difference, and simplifies it where the operands allow."""
    if re.fullmatch("[0-9]+ [0-9]+", f"{left.text} {right.text}"):
        total = int(left.text) + int(operator + right.text)
        return _Printed(str(total), _ATOM if total >= 0 else _SIGN)
    if operator == "+" and "0" in (left.text, right.text):
        return right if left.text == "0" else left
    if operator == "-" and left.level == _SUM and left.text.endswith(f" + {right.text}"):
        return _Printed(left.text.removesuffix(f" + {right.text}"), _SUM)
    return _join(left, operator, right)


def _item(item: ExprNode, dialect: str) -> str:
    one = _Printed("1")
    if item.kind != "slice":
        return (_plus(_value(item), "-", one) if dialect == "fortran" else _value(item)).text
    start, stop, step = [None if part.missing else _value(part) for part in item.children]
    if dialect == "fortran" and start:
        start = _plus(start, "-", one)
    if dialect == "c" and stop:
        stop = _plus(start or _Printed("0"), "+", _join(stop, "*", step) if step else stop)
    parts = (start, stop, step) if step else (start, stop)
    return ":".join(part.at(_OR) if part else "" for part in parts)


def _items(subscript: ExprNode) -> str:
    return ", ".join([_item(item, subscript.value) for item in subscript.children])


def _path(node: ExprNode) -> _Printed:
    base, *steps = node.children
    if refusal := refusal_of_steps(steps):
        raise _refuse(node, refusal)
    written = _write(base)
    pieces = [f"({written.text})" if base.kind == "literal" else written.at(_ATOM)]
    in_section = False
    for step in steps:
        if step.kind == "member":
            pieces.append(f".{step.value}")
            in_section = False
        elif in_section:  # C's a[i:n][j:m] is one section with two axes.
            pieces[-1] = f"{pieces[-1][:-1]}, {_items(step)}]"
        else:
            pieces.append(f"[{_items(step)}]")
            in_section = step.is_section and step.value == "c"
    return _Printed("".join(pieces))


_WRITERS: dict[str, Callable[[ExprNode], _Printed]] = {
    "literal": _literal,
    "name": _name,
    "path": _path,
    "subscript": lambda node: _Printed(f"[{_items(node)}]"),
    "builtin": lambda node: _Printed(f"{node.value}({_list(node.children)})"),
    "tuple": _tuple,
    "unary": _unary,
    "chain": _chain,
    "compare": _compare,
    "logic": _logic,
    "conditional": _conditional,
    "cast": _cast,
}
