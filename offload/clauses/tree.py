"""The syntax tree of an expression, the same for Python, C and Fortran.

    kind         value                          children
    literal      number, string, bool or None
    name         the identifier
    path                                        a base, then member, subscript and call steps
    member       the name after . -> :: or %
    subscript    the dialect it counts in       indices and slices, as written
    call                                        the arguments
    slice                                       its three parts; a missing one is a literal None
    builtin      "len", "min", "int" and so on  the arguments
    tuple                                       the items
    unary        - + ~ not & * ++ --            the operand
    chain        the operators, left to right   the operands
    compare      the operators of `a < b < c`   the operands (Python only)
    logic        and or && ||                   the operands
    conditional                                 test, then, otherwise
    cast         the type, as text              the operand
    opaque       why it has no value here       the expressions inside it

A chain's operators are Python's, and "div", "rem" and "pow" for the `/`, `%` and `**` that
truncate integers. Fortran's `.and.` is `&&`, `size(a)` is `a.size`, and `sizeof(double)` is the
literal 8. Runs of operators and of steps are flat, so a long text does not make a deep tree.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class ExprNode:
    """One piece of an expression. Equality ignores a node's spelling and position."""

    kind: str
    value: Any = None
    children: tuple["ExprNode", ...] = ()
    text: str = field(default="", compare=False)
    position: int = field(default=0, compare=False)
    """The offset of the node's first character in the original text."""
    height: int = field(default=1, compare=False, repr=False)

    def walk(self) -> Iterator["ExprNode"]:
        """This node and all below it, parents first."""
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(reversed(node.children))

    @property
    def missing(self) -> bool:
        """Whether this stands for a part of a slice that was left out."""
        return self.kind == "literal" and self.value is None

    @property
    def is_section(self) -> bool:
        """Whether this is a subscript with a slice in it."""
        return self.kind == "subscript" and any(item.kind == "slice" for item in self.children)
