"""Decides what the Python function for each directive takes, does and returns."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from offload.clauses import Expr, Pragma, Ref
from offload.porting.reading.c_place import CPlace
from offload.porting.reading.directives import (
    LegacyDirective,
    device_side,
    flag,
    flags,
    pointers_without_length,
)
from offload.porting.reading.model import Obstacle, RegionBody, Unportable, Variable
from offload.porting.reading.project import Project
from offload.porting.regions.extraction import Extraction, extract, on_device
from offload.porting.to_python.expressions import Expressions, identifier, order
from offload.porting.to_python.kept import KeptValue, KeptValues
from offload.porting.to_python.operands import PortOperand, PortOperands, starts_late


@dataclass(slots=True)
class Port:
    """One directive's function. Every expression is Python text.

    `inner` lists the parameters that the decorated function takes. The other parameters are for
    `wait` and `launch`. `kernels` has the C source for each instance of a template, or a single
    source if the region is not in a template. `kept` has the buffers that the decorated function
    also takes. Its `moves` fill some of them, and it returns those in `fetched` after `results`.
    The arrays in `flattened` have rows, but a clause counts their elements.
    """

    directive: LegacyDirective
    name: str
    computes: bool = False
    decorated: bool = False
    parameters: dict[str, str] = field(default_factory=dict)
    inner: list[str] = field(default_factory=list)
    operands: list[PortOperand] = field(default_factory=list)
    resident: list[str] = field(default_factory=list)
    flattened: list[str] = field(default_factory=list)
    control: dict[str, str] = field(default_factory=dict)
    launch: dict[str, str] = field(default_factory=dict)
    wait: list[str] = field(default_factory=list)
    kernels: dict[str, str] = field(default_factory=dict)
    instance: str = ""
    arguments: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    kept: dict[str, KeptValue] = field(default_factory=dict)
    moves: list[str] = field(default_factory=list)
    fetched: dict[str, str] = field(default_factory=dict)
    obstacles: list[Obstacle] = field(default_factory=list)
    has_kernels: bool = False
    is_conditional: bool = False
    on_host: list[Obstacle] = field(default_factory=list)
    last_line: int = 0


class PortPlanner:
    """Plans the ports of a project's directives, or of those up to its first `most` regions."""

    def __init__(self, project: Project, most: int | None = None) -> None:
        self.kept: set[str] = set()
        self.allocated: dict[tuple[Path, str], set[str]] = defaultdict(set)
        self._names: Counter[tuple[Path, str]] = Counter()
        self._regions: dict[LegacyDirective, tuple[LegacyDirective, list[Extraction]]] = {}
        for directive in project.directives:
            for clause in directive.clauses:
                name = device_side(clause).root
                if flags(clause) != (True, True) or directive.kind != "offload" or clause.into:
                    self.kept.add(name)
                if directive.place and flags(clause)[0] is not False and not flags(clause)[1]:
                    self.allocated[directive.file, directive.place.routine.name].add(name)
        count = 0
        for directive in project.directives:
            if count == most:
                break
            seen = on_device(project, directive) if directive.kind == "offload" else directive
            body = seen.place.body if seen.place and seen.kind == "offload" else None
            computes = bool(body and not body.empty)
            is_c = computes and isinstance(seen.place, CPlace)
            self._regions[directive] = seen, extract(project, seen) if is_c else []
            count += computes
        self.values = KeptValues(project, self._regions.values())

    def ports(self) -> Iterator[Port]:
        for directive, (seen, extractions) in self._regions.items():
            routine = directive.place.routine.name if directive.place else "offload"
            name = identifier(f"{routine.strip('_~')}_{directive.line}")
            self._names[directive.file, name] += 1
            if (count := self._names[directive.file, name]) > 1:
                name += f"_{count}"
            yield _Builder(self, seen, Port(directive, name), extractions).build()


class _Builder:
    def __init__(
        self,
        planner: PortPlanner,
        directive: LegacyDirective,
        port: Port,
        extractions: Sequence[Extraction],
    ) -> None:
        """`directive` is the port's directive as the device's compiler saw it."""
        self.planner, self.directive, self.port = planner, directive, port
        self.extractions = extractions
        self.directions: dict[str, set[str]] = {}
        for clause in directive.clauses:
            for ref in (clause.ref, clause.into):
                if isinstance(ref, Ref):
                    self.directions.setdefault(ref.root, set()).add(
                        "inout" if clause.unsupported == ("pin",) else clause.direction
                    )
        self.text = Expressions(directive, self.directions)
        place = directive.place if directive.kind == "offload" else None
        self.body = (place and place.body) or RegionBody(directive.line, directive.last)
        routine = directive.place.routine.name if directive.place else ""
        allocated = planner.allocated[directive.file, routine]
        unsized = pointers_without_length(directive, self.body)
        self.operands = PortOperands(self.text, planner.kept, allocated, unsized)
        self.translated = bool(extractions)
        self.written = set(self.body.written)
        for each in extractions:
            self.written |= {
                name for name in each.written if each.variables[name].storage == "global"
            }

    def build(self) -> Port:
        port, directive, pragma = self.port, self.directive, self.directive.pragma
        port.computes = directive.kind == "offload" and not self.body.empty
        port.last_line = max(self.body.last, directive.last)
        if pragma is None:
            self._fail("unread directive", directive.problem.message if directive.problem else "")
            return port
        self._note_reading()
        if port.computes and directive.fortran:
            self._fail("Fortran body", "Fortran is not translated")
        elif port.computes and not self.translated:
            self._fail("syntax", "no statement could be read after the directive")
        self._data(pragma)
        self._control(pragma)
        port.parameters, port.notes = self.text.in_order(), list(dict.fromkeys(self.text.notes))
        port.operands, port.resident = self.operands.items, self.operands.resident
        port.flattened = self.operands.flattened
        port.operands += [PortOperand("nocopy", name, False, False) for name in port.kept]
        port.obstacles = list(dict.fromkeys(port.obstacles))
        port.decorated = bool(port.computes or port.kept) or any(
            flags(clause)[0] is not False and (clause.alloc or starts_late(device_side(clause)))
            for clause in pragma.clauses
        )
        return port

    def _fail(self, reason: str, detail: str) -> None:
        self.port.obstacles.append(
            Obstacle(reason, detail, self.directive.file, self.directive.line)
        )

    def _note_reading(self) -> None:
        directive, notes = self.directive, self.text.notes
        if directive.foreign:
            what = directive.foreign[0]
            self._fail("clause", f"`{what}` has no equivalent")
        if directive.problem:
            notes.append(directive.problem.message)
        assumed = directive.setup.defines
        if assumed and len(assumed) <= 8:
            notes.append(f"Read with {', '.join(assumed)} defined, to reach this directive.")
        elif directive.setup.arms or directive.place is None:
            notes.append("This directive is in an #if arm that the given macros leave out.")

    def _data(self, pragma: Pragma) -> None:
        port, used = self.port, self._used()
        kept = self._keep(used)
        passed = [
            each.name
            for each in sorted(used.values(), key=order)
            if (self._is_moved(each) if each.name in kept else self._is_passed(each))
        ]
        for clause in pragma.clauses:
            name = device_side(clause).root
            needed = name in passed or (port.computes and not self.translated and name not in used)
            try:
                if name not in kept or clause.into:
                    self.operands.add_clause(clause, needed, as_c=self.translated)
            except Unportable as problem:
                self._fail(problem.reason, str(problem))
        for name in passed:
            if used[name].shape != "scalar" and name not in self.directions:
                self.operands.add_implicit(used[name], direct=name in self.body.used)
        port.results = [name for name in passed if self._is_result(used[name], name in kept)]
        port.arguments = [self._argument(used[name], name in kept) for name in passed]
        self._check_unkept(used, kept, passed)
        loaded = [name for name in kept if name in used and not self._is_sent(name)]
        stored = [
            name for name in kept if name in used and (name in self.written or name not in loaded)
        ]
        port.arguments += [kept[name] for name in sorted({*loaded, *stored})]
        for name in (name for name in kept if name not in used):
            self._move(name, kept[name])
        for extraction in self.extractions:
            self._add_body(extraction, used, passed, loaded, stored)
        if len(self.extractions) > 1:
            choices = " or ".join(f'"{each.instance}"' for each in self.extractions)
            port.instance = self.text.parameter("instance", f"the template's arguments: {choices}")
        self.text.notes.sort()

    def _used(self) -> dict[str, Variable]:
        """The outer variables of the region and of the functions that it calls."""
        if self.translated:
            return {name: v for each in self.extractions for name, v in each.variables.items()}
        used = self.body.used | self.body.indirect
        for name in self.directions if self.port.computes else ():
            if variable := self.text.variable(name):
                used.setdefault(name, variable)
            else:  # The name has no known declaration, so only its clause describes it.
                used.pop(name, None)
        return used

    # Values that stay on the device

    def _keep(self, used: dict[str, Variable]) -> dict[str, str]:
        """The Python name of the buffer of each kept variable that the directive touches."""
        named = (
            self.text.variable(name) for name, ways in self.directions.items() if ways != {"nocopy"}
        )
        names = {}
        for variable in (*used.values(), *filter(None, named)):
            if value := self.planner.values.of(variable):
                names[variable.name] = name = identifier(f"{variable.name}_on_device")
                self.port.kept[name] = value
        return names

    def _ways(self, name: str) -> set[str]:
        """How a scalar moves. One that the region names and no clause does goes both ways."""
        return self.directions.get(name) or ({"inout"} if name in self.body.used else set())

    def _is_sent(self, name: str) -> bool:
        variable = self.body.used.get(name)
        is_pointer = variable and variable.shape == "pointer"
        return not is_pointer and not self._ways(name).isdisjoint(("in", "inout"))

    def _is_moved(self, variable: Variable) -> bool:
        return variable.shape == "scalar" and bool(self._ways(variable.name) - {"nocopy"})

    def _move(self, name: str, buffer: str) -> None:
        """Copies a kept scalar that no code of the directive uses."""
        if self._is_sent(name):
            self.port.moves.append(f"{buffer}[0] = {self.text.parameter(name)}")
        if not self._ways(name).isdisjoint(("out", "inout")):
            self.port.fetched[name] = f"{buffer}[0]"

    def _check_unkept(
        self, used: dict[str, Variable], kept: dict[str, str], passed: list[str]
    ) -> None:
        """Refuses or notes each value that stayed on the device, and that has no buffer here."""
        notes, values = self.text.notes, self.planner.values
        named = (self.text.variable(name) for name in self.directions if name not in used)
        for variable in (*used.values(), *filter(None, named)):
            name, ways = variable.name, self._ways(variable.name)
            if name in kept:
                continue
            if variable.shape == "pointer" and name in self.written:
                is_new = name in self.body.allocated or name not in self.body.inputs
                if values.is_relied_on_elsewhere(variable, self.directive) or (
                    is_new and name in passed
                ):
                    detail = f"device code sets the pointer {name}, which later offloads may use"
                    self._fail(
                        "device pointer", f"{detail}; give that memory a name with offload.allocate"
                    )
                elif name in passed:
                    notes.append(
                        f"The body changes the pointer {name}. Each call starts from your array."
                    )
            elif variable.shape != "scalar" or variable.storage != "global" or variable.const:
                continue
            elif name in used and ways <= {"nocopy"}:
                notes.append(f"{name} stayed on the device: pass the value it had there.")
            elif name not in used and ways & {"out", "inout"}:
                self._fail(
                    "clause",
                    f"the device's {name} is not kept: take it from the function that sets it",
                )
            elif name not in used and "in" in ways:
                notes.append(f"The scalar {name} is not moved: functions that use it take it.")

    # The body

    def _is_passed(self, variable: Variable) -> bool:
        """Whether the variable is passed to the region. If not, the region declares its own."""
        if variable.name not in self.body.scratch or self._is_used_by_callee(variable.name):
            return True
        directions = self.directions.get(variable.name, set()) - {"nocopy"}
        if variable.shape != "scalar":
            return bool(directions)
        return bool(directions - {"in"}) and (variable.name in self.written or not self.translated)

    def _is_result(self, variable: Variable, is_kept: bool) -> bool:
        if is_kept:
            is_changed = variable.name in self.written or not self._is_sent(variable.name)
            return is_changed and not self._ways(variable.name).isdisjoint(("out", "inout"))
        directions = self.directions.get(variable.name)
        if variable.shape != "scalar" or variable.const:
            return False
        if variable.name not in self.written:
            return not self.translated and not {"out", "inout"}.isdisjoint(directions or ())
        is_relied_on = self.planner.values.is_relied_on(variable)
        return is_relied_on or not directions or not directions <= {"in", "nocopy"}

    def _argument(self, variable: Variable, is_kept: bool) -> str:
        """The kernel's argument for a variable.

        A scalar whose initial value cannot matter gets 0, and is not a parameter of the port.
        """
        name, body = variable.name, self.body
        if is_kept:
            return self.text.passed(variable) if self._is_sent(name) else "0"
        only_out = self.directions.get(name) == {"out"}
        unread = name in body.used and name not in body.inputs and not self._is_used_by_callee(name)
        if variable.shape == "scalar" and (
            (unread and (only_out or name in body.assigned)) or (only_out and not self.translated)
        ):
            return "0"
        return self.text.passed(variable)

    def _is_used_by_callee(self, name: str) -> bool:
        return any(name in each.indirect for each in self.extractions) or (
            not self.translated
            and name in self.body.used
            and self.body.used[name].storage == "global"
        )

    def _add_body(
        self,
        extraction: Extraction,
        used: dict[str, Variable],
        passed: list[str],
        loaded: list[str],
        stored: list[str],
    ) -> None:
        port = self.port
        if extraction.variables.keys() != used.keys():
            self._fail("C++ template", "its instances use different variables")
            return
        body = extraction.body(passed, port.results, loaded, stored)
        port.kernels[extraction.instance] = body.source
        port.obstacles += body.obstacles
        port.has_kernels |= bool(body.kernels)
        port.is_conditional |= bool(body.kernels) and body.is_conditional
        port.on_host += [each for each in body.on_host if each not in port.on_host]
        if re.search(r"\bomp_get_(thread_num|num_threads|max_threads)\b", body.source):
            self.text.notes.append(
                "A team has at most 240 threads, unless this region asks for more."
            )

    def _control(self, pragma: Pragma) -> None:
        port, text = self.port, self.text
        if pragma.target and not _is_default(pragma.target):
            port.control["target"] = text.value(pragma.target, "target")
        if pragma.if_ and flag(pragma.if_, True) is not True:
            port.control["if_"] = text.value(pragma.if_, "condition", is_truth=True)
        if pragma.optional:
            port.control["optional"] = "True"
        port.inner = list(text.in_order())
        port.wait = [text.tag(tag) for tag in pragma.wait]
        if pragma.signal:
            port.launch["signal"] = text.tag(pragma.signal)
        if pragma.stream and flag(pragma.stream, True) is not False:
            port.launch["stream"] = text.value(pragma.stream, "stream")
        if pragma.status and pragma.kind != "offload_wait":
            port.launch["status"] = text.parameter("status", "an offload.Status to fill")


def _is_default(target: Expr) -> bool:
    return target.tree is not None and (
        target.tree.missing or target.text.replace(" ", "").lower() in ("-1", "gfx")
    )
