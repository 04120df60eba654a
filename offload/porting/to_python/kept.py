"""Finds the scalars and pointers whose values Intel's runtime kept on the device between regions.

A port keeps each in a named buffer of one element, which every generated module can reach.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from offload.clauses import c_types
from offload.compiler.frontends.c.reading.types import value_of
from offload.porting.reading.c_place import CPlace, CVariable
from offload.porting.reading.directives import LegacyDirective, flag, flags
from offload.porting.reading.model import Variable
from offload.porting.reading.project import Project
from offload.porting.regions.extraction import Extraction


@dataclass(frozen=True, slots=True)
class KeptValue:
    buffer: str  # The name of the buffer.
    dtype: str
    initial: float


@dataclass(slots=True)
class _Evidence:
    """What all the directives do with one variable."""

    # These directives use the device's value without sending one.
    relying: set[LegacyDirective] = field(default_factory=set)
    is_allocated: bool = False  # Device code gives this pointer memory.
    # It cannot be kept if it also points to the host's data, or if its code may run on the host.
    may_be_kept: bool = True


class KeptValues:
    def __init__(
        self, project: Project, regions: Iterable[tuple[LegacyDirective, Sequence[Extraction]]]
    ) -> None:
        self._project = project
        self._evidence: dict[object, _Evidence] = defaultdict(_Evidence)
        for directive, extractions in regions:
            if isinstance(directive.place, CPlace) and directive.pragma:
                self._survey(directive, directive.place, extractions)

    def _survey(
        self, directive: LegacyDirective, place: CPlace, extractions: Sequence[Extraction]
    ) -> None:
        assert directive.pragma
        variables = {name: v for each in extractions for name, v in each.variables.items()}
        named = (place.variable(clause.ref.root) for clause in directive.clauses)
        variables |= {each.name: each for each in named if each}
        may_stay_on_host = directive.pragma.optional or flag(directive.pragma.if_, True) is not True
        for name, variable in variables.items():
            clauses = [each for each in directive.clauses if each.ref.root == name]
            directions = {each.direction for each in clauses}
            evidence = self._evidence[_identity(variable)]
            is_used = any(name in each.variables for each in extractions)
            is_direct = any(name in each.direct for each in extractions)
            is_bare = directions == {"nocopy"} or (is_used and not directions and not is_direct)
            if variable.shape == "scalar":
                is_fetched = variable.storage == "global" and directions == {"out"}
                is_sent = variable.storage == "global" and bool(directions) and not is_used
                is_read = not place.body or name not in place.body.scratch
                relies = (
                    (is_bare and is_used and is_read)
                    or is_sent
                    or (
                        is_fetched
                        and not (place.body and name in place.body.assigned - place.body.inputs)
                    )
                )
            elif variable.shape == "pointer":
                has_data = any(each.direction != "nocopy" or any(flags(each)) for each in clauses)
                is_read = not place.body or name not in place.body.used or name in place.body.inputs
                relies = is_used and is_read and not has_data and (is_bare or not directions)
                evidence.is_allocated |= any(name in each.written for each in extractions)
                if has_data or any(name in each.rebound for each in extractions):
                    evidence.may_be_kept = False
            else:
                continue
            evidence.relying.update([directive] * relies)
            if may_stay_on_host and (is_used or directions):
                evidence.may_be_kept = False

    def is_relied_on(self, variable: Variable) -> bool:
        """Whether any directive uses the value that another has left on the device."""
        return isinstance(variable, CVariable) and bool(self._evidence[_identity(variable)].relying)

    def is_relied_on_elsewhere(self, variable: Variable, directive: LegacyDirective) -> bool:
        if not isinstance(variable, CVariable):
            return False
        return bool(self._evidence[_identity(variable)].relying - {directive})

    def of(self, variable: Variable) -> KeptValue | None:
        """The buffer for a variable, or None if it needs none or cannot have one."""
        if not isinstance(variable, CVariable) or variable.const:
            return None
        evidence = self._evidence[_identity(variable)]
        is_pointer = variable.shape == "pointer"
        if not evidence.relying or not evidence.may_be_kept or is_pointer != evidence.is_allocated:
            return None
        home = self._project.definition(variable)
        code = c_types.SIZE if is_pointer else variable.code
        if not home or not code or home.symbol.declaration.kind == "field_declaration":
            return None
        value = home.symbol.value if variable.storage == "global" and not is_pointer else None
        initial = value_of(value) if value else 0
        file, line = home.unit.origin(home.symbol.node.start)
        name = f"{variable.name} ({file.name}:{line})"
        if initial is None:
            return None
        return KeptValue(
            name, str(c_types.dtype_of(c_types.spelling(code))), c_types.converted(initial, code)
        )


def _identity(variable: CVariable) -> object:
    """The same for a variable in every reading of every file."""
    is_external = not variable.symbol.function and "static" not in variable.symbol.words
    return variable.name, is_external or variable.unit.origin(variable.symbol.node.start)
