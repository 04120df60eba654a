"""Describes the memory that a loop nest touches, so that its independence can be proved.

Whether `w[i + nx * j]` is a different element in each iteration depends on `nx` and the limits,
and whether it is ever `u[i - 1 + nx * j]` depends on the pointers. None of that is known until the
call. So this module only establishes that each address is linear in the indices, and the driver
then measures the strides and decides at each launch (see `Proof` in proof.h).
"""

from __future__ import annotations

from dataclasses import dataclass, field

from offload.compiler.frontends.c import library
from offload.compiler.frontends.c.analysis.flow import trace
from offload.compiler.frontends.c.analysis.lvalues import (
    Lvalues,
    LvalueUse,
    index_of,
    is_integer,
    is_lvalue,
)
from offload.compiler.frontends.c.planning.loop_nests import CountedLoop
from offload.compiler.frontends.c.reading.syntax import (
    POINTER,
    Struct,
    Symbol,
    SyntaxNode,
    is_constant,
)


class Unprovable(Exception):
    """The iterations might depend on each other."""


@dataclass
class Linear:
    """An expression that is linear in `indices`, once the variables in `needs` are defined."""

    indices: set[Symbol] = field(default_factory=set)
    # The variables are in order of dependence.
    needs: dict[Symbol, SyntaxNode] = field(default_factory=dict)

    def __or__(self, other: Linear) -> Linear:
        return Linear(self.indices | other.indices, self.needs | other.needs)


@dataclass
class MemoryAccess:
    lvalue: SyntaxNode
    writes: bool
    address: Linear


def follows_pointers(lvalues: Lvalues, node: SyntaxNode) -> bool:
    """Whether code may load a pointer from memory, and so reach data that it was not given."""
    for each in lvalues.program.executed(node):
        if variable := each.variable:
            type_ = variable.type
            fields = type_.base.fields.values() if isinstance(type_.base, Struct) else ()
            if POINTER in type_.layers[1:] or any(member.holds_pointer() for member in fields):
                return True
    return False


class Footprint:
    """The memory accesses of a loop nest.

    `own` holds the outer variables that each thread copies.
    """

    def __init__(self, lvalues: Lvalues, loops: list[CountedLoop], own: set[Symbol]) -> None:
        self.lvalues, self.own = lvalues, own
        self.outer, self.body = loops[0].node, loops[-1].node["body"]
        self.indices = {loop.index for loop in loops}
        self.accesses: list[MemoryAccess] = []
        # The variables that are read whole, or in an unknown pattern.
        self.anywhere: dict[Symbol, None] = {}
        self._check_calls()
        parts = [*(each for loop in loops for each in loop.preamble), self.body]
        for lvalue in (each for part in parts for each in lvalues.accesses(part)):
            self._record(lvalue)
        for part in (*parts, *(limit for loop in loops for limit in loop.limits)):
            self._find_strays(part)

    def _is_inner(self, variable: Symbol) -> bool:
        return self.outer.holds(variable.node) or variable in self.own

    def _check_calls(self) -> None:
        lvalues, program = self.lvalues, self.lvalues.program
        harmless = library.PURE | library.TYPES.keys() | {"swap"}
        named_types = {each.name for each in program.names.variables if each.is_type}
        if program.library_calls(self.outer) - harmless - named_types:
            raise Unprovable
        if follows_pointers(lvalues, self.outer) or any(self.outer.walk("goto_statement")):
            raise Unprovable
        for function in program.reached(self.outer):
            for lvalue in lvalues.accesses(function.node):
                variable = lvalues.origin(lvalue).variable
                writes = lvalues.use(lvalue) in (LvalueUse.WRITE, LvalueUse.UPDATE)
                if writes and not (variable and variable.function):
                    raise Unprovable
                if variable and writes and variable.type.is_reference:
                    raise Unprovable
                is_global = variable and not (variable.function or variable.is_const)
                if variable and is_global and not variable.type.is_number:
                    raise Unprovable

    def _record(self, lvalue: SyntaxNode) -> None:
        use, variable = self.lvalues.use(lvalue), self.lvalues.origin(lvalue).variable
        if variable and self.outer.holds(variable.node) and variable.type.is_reference:
            raise Unprovable
        if use in (LvalueUse.NONE, LvalueUse.ADDRESS) or (variable and self._is_inner(variable)):
            return
        if variable and lvalue.kind == "identifier":
            if use is not LvalueUse.READ:
                raise Unprovable
            if not variable.type.is_reference:
                # A reference is recorded, because it could be an element of a written array.
                return
        try:
            self.accesses.append(
                MemoryAccess(lvalue, use is not LvalueUse.READ, self._address(lvalue))
            )
        except Unprovable:
            if use is not LvalueUse.READ:
                raise

    def _find_strays(self, node: SyntaxNode) -> None:
        """Notes each outer variable that is used for anything but the linear accesses."""
        defined = {v: value for a in self.accesses for v, value in a.address.needs.items()}
        explained = [*(access.lvalue for access in self.accesses), *defined.values()]
        pending = [
            name
            for name in node.walk("identifier")
            if not any(each.holds(name) for each in explained)
            and self.lvalues.use(self.lvalues.whole(name)) not in (LvalueUse.WRITE, LvalueUse.NONE)
        ]
        while pending:
            variable = pending.pop().variable
            if variable in defined:
                pending += defined[variable].walk("identifier")
            elif variable and not (variable.is_type or self.outer.holds(variable.node)):
                self.anywhere[variable] = None

    # Linear expressions

    def _address(self, lvalue: SyntaxNode) -> Linear:
        lvalue = lvalue.bare
        if lvalue.kind == "identifier":
            if not lvalue.variable or self._is_inner(lvalue.variable):
                raise Unprovable
            return Linear()
        if not is_lvalue(lvalue):
            raise Unprovable
        if lvalue.kind == "field_expression" and lvalue.operator == ".":
            return self._address(lvalue["argument"])
        base = self._value(lvalue["argument"])
        return (
            base | self._value(index_of(lvalue)) if lvalue.kind == "subscript_expression" else base
        )

    def _value(self, node: SyntaxNode) -> Linear:
        node = node.bare
        type_, sign = self.lvalues.type_of(node), node.operator
        if node.kind == "pointer_expression" and sign == "&":
            return self._address(node["argument"])
        if is_lvalue(node):
            if type_.is_array:
                return self._address(node)
            return self._variable(node)
        if node.kind in ("number_literal", "char_literal", "sizeof_expression"):
            return Linear()
        if node.kind == "cast_expression":
            value = self._value(node["value"])
            return _unless(value, not (type_.is_index or type_.layers))
        if node.kind == "unary_expression":
            return _unless(self._value(node["argument"]), sign not in ("+", "-"))
        if node.kind != "binary_expression":
            raise Unprovable
        left, right = self._value(node["left"]), self._value(node["right"])
        if sign in ("/", "%") and not is_constant(node["right"]):
            # The host would divide, whereas the loop may guard against a divisor of 0.
            raise Unprovable
        is_linear = sign in ("+", "-") or (sign in ("*", "<<") and not right.indices)
        is_linear |= sign == "*" and not left.indices
        return _unless(left | right, not (is_linear and (is_integer(type_) or bool(type_.layers))))

    def _variable(self, lvalue: SyntaxNode) -> Linear:
        variable = self.lvalues.origin(lvalue).variable
        if not variable or (variable.type.is_array and lvalue.kind != "identifier"):
            raise Unprovable
        if variable in self.indices:
            return Linear({variable})
        if not self._is_inner(variable):
            if self.lvalues.changes(variable, self.outer):
                raise Unprovable
            if any(lvalue.walk("subscript_expression")):
                raise Unprovable
            return Linear()
        value, type_ = self._definition(variable), self.lvalues.type_of(lvalue)
        given = self.lvalues.type_of(value)
        alike = given.base == type_.base and given.layers[1:] == type_.layers[1:]
        if lvalue.kind != "identifier" or not (
            (type_.is_index and is_integer(given)) or (type_.layers and given.layers and alike)
        ):
            raise Unprovable
        linear = self._value(value)
        return Linear(linear.indices, linear.needs | {variable: value})

    def _definition(self, variable: Symbol) -> SyntaxNode:
        """The single expression that gives a variable of the loop its value.

        Raises if none does.
        """
        lvalues = self.lvalues
        changes = [
            mention
            for mention in filter(self.outer.holds, variable.mentions)
            if lvalues.use(lvalues.whole(mention)) not in (LvalueUse.READ, LvalueUse.NONE)
        ]
        declared_with = variable.value if self.outer.holds(variable.node) else None
        if declared_with and not changes:
            return declared_with
        if len(changes) == 1 and not declared_with and not trace(self.body, variable)[0]:
            store = changes[0].parent
            if store and store.kind == "assignment_expression" and store.operator == "=":
                return store["right"]
        raise Unprovable


def _unless(linear: Linear, bends: bool) -> Linear:
    """Returns `linear`, or raises if a nonlinear operation (`bends`) was applied to an index.

    A nonlinear operation is harmless on operands that do not vary.
    """
    if bends and linear.indices:
        raise Unprovable
    return linear
