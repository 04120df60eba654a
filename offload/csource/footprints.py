"""Describes the memory that a loop nest touches, so that its independence can be proved.

Whether `w[i + nx * j]` is a different element in each iteration depends on `nx` and the limits,
and whether it is ever `u[i - 1 + nx * j]` depends on the pointers. None of that is known until the
call. So this module only establishes that each address is linear in the indices, and the driver
then measures the strides and decides at each launch (see `Proof` in proof.h).
"""

from __future__ import annotations

from dataclasses import dataclass, field

from offload.csource import library
from offload.csource.flow import trace
from offload.csource.loops import Loop
from offload.csource.names import POINTER, Struct, Variable, is_constant
from offload.csource.places import Places, Use, index_of, is_integer, is_place
from offload.csource.syntax import Node


class Unprovable(Exception):
    """The iterations might depend on each other."""


@dataclass
class Linear:
    """An expression that is linear in `indices`, once the variables in `needs` are defined."""

    indices: set[Variable] = field(default_factory=set)
    # The variables are in order of dependence.
    needs: dict[Variable, Node] = field(default_factory=dict)

    def __or__(self, other: Linear) -> Linear:
        return Linear(self.indices | other.indices, self.needs | other.needs)


@dataclass
class Access:
    place: Node
    writes: bool
    address: Linear


def follows_pointers(places: Places, node: Node) -> bool:
    """Whether code may load a pointer from memory, and so reach data that it was not given."""
    for each in places.program.executed(node):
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

    def __init__(self, places: Places, loops: list[Loop], own: set[Variable]) -> None:
        self.places, self.own = places, own
        self.outer, self.body = loops[0].node, loops[-1].node["body"]
        self.indices = {loop.index for loop in loops}
        self.accesses: list[Access] = []
        # The variables that are read whole, or in an unknown pattern.
        self.anywhere: dict[Variable, None] = {}
        self._check_calls()
        parts = [*(each for loop in loops for each in loop.preamble), self.body]
        for place in (each for part in parts for each in places.accesses(part)):
            self._record(place)
        for part in (*parts, *(limit for loop in loops for limit in loop.limits)):
            self._find_strays(part)

    def _is_inner(self, variable: Variable) -> bool:
        return self.outer.holds(variable.node) or variable in self.own

    def _check_calls(self) -> None:
        places, program = self.places, self.places.program
        harmless = library.PURE | library.TYPES.keys() | {"swap"}
        named_types = {each.name for each in program.names.variables if each.is_type}
        if program.library_calls(self.outer) - harmless - named_types:
            raise Unprovable
        if follows_pointers(places, self.outer) or any(self.outer.walk("goto_statement")):
            raise Unprovable
        for function in program.reached(self.outer):
            for place in places.accesses(function.node):
                variable = places.origin(place).variable
                writes = places.use(place) in (Use.WRITE, Use.UPDATE)
                if writes and not (variable and variable.function):
                    raise Unprovable
                if variable and writes and variable.type.is_reference:
                    raise Unprovable
                is_global = variable and not (variable.function or variable.is_const)
                if variable and is_global and not variable.type.is_number:
                    raise Unprovable

    def _record(self, place: Node) -> None:
        use, variable = self.places.use(place), self.places.origin(place).variable
        if variable and self.outer.holds(variable.node) and variable.type.is_reference:
            raise Unprovable
        if use in (Use.NONE, Use.ADDRESS) or (variable and self._is_inner(variable)):
            return
        if variable and place.kind == "identifier":
            if use is not Use.READ:
                raise Unprovable
            if not variable.type.is_reference:
                # A reference is recorded, because it could be an element of a written array.
                return
        try:
            self.accesses.append(Access(place, use is not Use.READ, self._address(place)))
        except Unprovable:
            if use is not Use.READ:
                raise

    def _find_strays(self, node: Node) -> None:
        """Notes each outer variable that is used for anything but the linear accesses."""
        defined = {v: value for a in self.accesses for v, value in a.address.needs.items()}
        explained = [*(access.place for access in self.accesses), *defined.values()]
        pending = [
            name
            for name in node.walk("identifier")
            if not any(each.holds(name) for each in explained)
            and self.places.use(self.places.whole(name)) not in (Use.WRITE, Use.NONE)
        ]
        while pending:
            variable = pending.pop().variable
            if variable in defined:
                pending += defined[variable].walk("identifier")
            elif variable and not (variable.is_type or self.outer.holds(variable.node)):
                self.anywhere[variable] = None

    # Linear expressions

    def _address(self, place: Node) -> Linear:
        place = place.bare
        if place.kind == "identifier":
            if not place.variable or self._is_inner(place.variable):
                raise Unprovable
            return Linear()
        if not is_place(place):
            raise Unprovable
        if place.kind == "field_expression" and place.operator == ".":
            return self._address(place["argument"])
        base = self._value(place["argument"])
        return base | self._value(index_of(place)) if place.kind == "subscript_expression" else base

    def _value(self, node: Node) -> Linear:
        node = node.bare
        type_, sign = self.places.type_of(node), node.operator
        if node.kind == "pointer_expression" and sign == "&":
            return self._address(node["argument"])
        if is_place(node):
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

    def _variable(self, place: Node) -> Linear:
        variable = self.places.origin(place).variable
        if not variable or (variable.type.is_array and place.kind != "identifier"):
            raise Unprovable
        if variable in self.indices:
            return Linear({variable})
        if not self._is_inner(variable):
            if self.places.changes(variable, self.outer):
                raise Unprovable
            if any(place.walk("subscript_expression")):
                raise Unprovable
            return Linear()
        value, type_ = self._definition(variable), self.places.type_of(place)
        given = self.places.type_of(value)
        alike = given.base == type_.base and given.layers[1:] == type_.layers[1:]
        if place.kind != "identifier" or not (
            (type_.is_index and is_integer(given)) or (type_.layers and given.layers and alike)
        ):
            raise Unprovable
        linear = self._value(value)
        return Linear(linear.indices, linear.needs | {variable: value})

    def _definition(self, variable: Variable) -> Node:
        """The single expression that gives a variable of the loop its value.

        Raises if none does.
        """
        places = self.places
        changes = [
            mention
            for mention in filter(self.outer.holds, variable.mentions)
            if places.use(places.whole(mention)) not in (Use.READ, Use.NONE)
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
