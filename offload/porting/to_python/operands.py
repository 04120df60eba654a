"""Restates a directive's data clauses in the runtime's terms, with nothing left implicit."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from offload.clauses import Clause, Direction, Expr, Ref
from offload.porting.reading.c_place import CVariable
from offload.porting.reading.directives import device_side, flag, flags
from offload.porting.reading.model import Unportable, Variable
from offload.porting.to_python.expressions import Expressions


@dataclass(frozen=True, slots=True)
class PortOperand:
    """One operand of a port.

    Each field but `direction` is Python text or a flag's constant value.
    """

    direction: Direction
    ref: str
    alloc_if: str | bool = True
    free_if: str | bool = True
    length: str | None = None
    into: str | None = None
    alloc: str | None = None
    align: str | None = None


def starts_late(ref: Ref | Expr | None) -> bool:
    """Whether a section may start past its array's first element."""
    if not isinstance(ref, Ref) or not ref.steps or isinstance(step := ref.steps[-1], str):
        return False
    items = step.tree.children if step.tree else ()
    starts = [item.children[0] if item.kind == "slice" else item for item in items]
    first = 1 if step.tree and step.tree.value == "fortran" else 0
    return not all(start.kind == "literal" and start.value in (None, first) for start in starts)


class PortOperands:
    """Collects the operands of one directive's port in `items`.

    `resident` lists the static arrays that must be on the device before the directive.
    """

    def __init__(
        self,
        expressions: Expressions,
        kept: Collection[str],
        allocated: Collection[str],
        unsized: Collection[str],
    ) -> None:
        """Starts with no operands.

        `kept` names the data that any directive leaves on the device or expects there. `allocated`
        names the data that this routine's own directives leave there. `unsized` names the pointers
        that the region indexes although no clause gives their lengths.
        """
        self._text, self._kept, self._allocated = expressions, kept, allocated
        self._unsized = [name for name in unsized if name not in kept]
        for name in self._unsized:
            expressions.notes.append(
                f"No clause gives the length of {name}, so all of it is copied."
            )
        self.items: list[PortOperand] = []
        self.resident: list[str] = []
        self.flattened: list[str] = []

    def add_clause(self, clause: Clause, used: bool, as_c: bool) -> None:
        """Adds the operand for one clause.

        `used` says whether the body needs the data, and `as_c` says whether the body becomes a C
        kernel.
        """
        text, device = self._text, device_side(clause)
        if clause.unsupported == ("pin",):
            text.notes.append(f"{device.text} was pinned, to share it. It is copied both ways.")
            clause = replace(clause, direction="inout", unsupported=())
        if clause.unsupported:
            raise Unportable("clause", f"{clause.unsupported[0]} has no equivalent")
        variable = text.variable(device.root)
        places = [
            text.variable(ref.root) for ref in (clause.ref, clause.into) if isinstance(ref, Ref)
        ]
        if any(each and each.shape == "scalar" for each in places):
            if clause.into is not None:
                raise Unportable("clause", f"into({clause.into.text}) moves a scalar")
            return
        if clause.direction == "nocopy" and flags(clause) == (False, False) and not used:
            text.notes.append(f"nocopy({device.text}) asks for nothing, and is left out.")
            return
        operand = PortOperand(
            clause.direction,
            text.reference(clause.ref),
            self._flag(clause, clause.alloc_if, "alloc_if"),
            self._flag(clause, clause.free_if, "free_if"),
            self._length(clause, places[0]),
            text.reference(clause.into) if isinstance(clause.into, Ref) else None,
            text.reference(clause.alloc) if isinstance(clause.alloc, Ref) else None,
            text.value(clause.align, "align") if clause.align else None,
        )
        if self._counts_elements_of_rows(clause, operand):
            self.flattened += [operand.ref] * (operand.ref not in self.flattened)
            operand = replace(
                operand, alloc=None if operand.alloc_if is False else f"{operand.ref}[:]"
            )
        if variable and variable.is_static_array and variable.name in self._kept:
            operand = self._static(operand, variable)
        elif used and as_c and any(isinstance(step, str) for step in device.steps):
            raise Unportable("clause", f"a kernel cannot reach {device.text} through its struct")
        elif operand.alloc and used and as_c and starts_late(clause.alloc):
            raise Unportable(
                "clause", f"with alloc({operand.alloc}), the body's indices would shift"
            )
        elif variable and self._is_scratch(clause, variable):
            operand = PortOperand("nocopy", operand.ref)
        if used and as_c and device.steps and variable and variable.rank > 1:
            operand = replace(operand, alloc=operand.alloc or text.whole_rows(device))
        self._add(operand)

    def _counts_elements_of_rows(self, clause: Clause, operand: PortOperand) -> bool:
        """Whether a clause has a length that may end inside a row of an array in C."""
        variable = self._text.variable(clause.ref.root)
        has_rows = isinstance(variable, CVariable) and variable.symbol.type.element.is_array
        others = (each for each in self._text.directive.clauses if each.ref.root == clause.ref.root)
        is_plain = not any(each.ref.steps or each.into or each.alloc for each in others)
        return has_rows and is_plain and bool(clause.length) and operand.length != "0"

    def add_implicit(self, variable: Variable, direct: bool) -> None:
        """Adds an operand for data that no clause names.

        `direct` is false if only a function that the region calls names the data.
        """
        name = self._text.parameter(variable.name)
        operand = PortOperand("in" if variable.const else "inout", name)
        if not direct:
            operand = PortOperand("nocopy", name, False, False, "0")
        elif variable.shape == "pointer" and variable.name not in self._unsized:
            operand = replace(operand, length="1")
            self._text.notes.append(
                f"No clause names the pointer {name}, so one element is copied, by Intel's rule."
            )
        static = variable.is_static_array and (variable.name in self._kept or not direct)
        if static or (variable.shape == "object" and not direct):
            operand = self._static(operand, variable)
        self._add(operand)

    def _add(self, operand: PortOperand) -> None:
        twin = replace(operand, direction="out" if operand.direction == "in" else "in")
        if operand.direction in ("in", "out") and not operand.into and twin in self.items:
            self.items[self.items.index(twin)] = replace(operand, direction="inout")
        elif operand not in self.items:
            self.items.append(operand)

    def _static(self, operand: PortOperand, variable: Variable) -> PortOperand:
        name = self._text.parameter(variable.name)
        self.resident += [name] * (name not in self.resident)
        return replace(operand, alloc_if=False, free_if=False, alloc=None, align=None)

    def _is_scratch(self, clause: Clause, variable: Variable) -> bool:
        """Whether the clause is a plain `nocopy` of a local array that nothing allocated.

        Intel's runtime gave the device its own copy of such an array, for that one offload.
        """
        plain = clause.direction == "nocopy" and flags(clause) == (False, False)
        allocated = variable.name in self._allocated
        return plain and variable.storage == "local" and not variable.on_heap and not allocated

    def _flag(self, clause: Clause, value: Expr | None, role: str) -> str | bool:
        known = flag(value, clause.direction != "nocopy")
        return (
            bool(known)
            if value is None or known is not None
            else self._text.value(value, role, True)
        )

    def _length(self, clause: Clause, variable: Variable | None) -> str | None:
        alloc, free = flags(clause)
        whole = not clause.ref.steps or isinstance(clause.ref.steps[-1], str)
        only_finds = clause.direction == "nocopy" and alloc is False
        if only_finds and whole and (free is False or not clause.length):
            return "0"
        if clause.length:
            return self._text.value(clause.length, f"{clause.ref.root}_length")
        if variable and variable.shape == "pointer" and not clause.ref.steps:
            return None if variable.name in self._unsized else "1"
        return None
