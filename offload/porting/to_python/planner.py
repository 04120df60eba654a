"""Decides what the Python function for each directive takes, does and returns."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from offload.clauses import Expr, Pragma, Ref
from offload.compiler.frontends.c import Untranslatable, verify
from offload.compiler.frontends.c.reading.files import Refused
from offload.compiler.frontends.c.reading.preprocess import Setup
from offload.porting.reading.c_place import CPlace
from offload.porting.reading.directives import LegacyDirective, device_side, flag, flags
from offload.porting.reading.model import RegionBody, Unportable, Variable
from offload.porting.reading.project import Project
from offload.porting.regions.extraction import Extraction, refuse_device_pointer
from offload.porting.regions.instances import instances
from offload.porting.to_python.expressions import Expressions, identifier, order
from offload.porting.to_python.operands import PortOperand, PortOperands, starts_late

_DEVICE_MACRO = "__MIC__"


@dataclass(slots=True)
class Port:
    """One directive's function. Every expression is Python text.

    `inner` lists the parameters that the decorated function takes. The other parameters are for
    `wait` and `launch`. `kernels` has the C source for each instance of a template, or a single
    source if the region is not in a template.
    """

    directive: LegacyDirective
    name: str
    computes: bool = False
    decorated: bool = False
    parameters: dict[str, str] = field(default_factory=dict)
    inner: list[str] = field(default_factory=list)
    operands: list[PortOperand] = field(default_factory=list)
    resident: list[str] = field(default_factory=list)
    control: dict[str, str] = field(default_factory=dict)
    launch: dict[str, str] = field(default_factory=dict)
    wait: list[str] = field(default_factory=list)
    kernels: dict[str, str] = field(default_factory=dict)
    instance: str = ""
    arguments: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problem: Unportable | None = None
    last_line: int = 0


class PortPlanner:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.kept: set[str] = set()
        self.allocated: dict[tuple[Path, str], set[str]] = defaultdict(set)
        self.mentions: Counter[tuple[Path, str]] = Counter()
        self._names: Counter[tuple[Path, str]] = Counter()
        self._verdicts: dict[str, Unportable | None] = {}
        for directive in project.directives:
            for clause in directive.clauses:
                name = device_side(clause).root
                self.mentions[directive.file, name] += 1
                if flags(clause) != (True, True) or directive.kind != "offload" or clause.into:
                    self.kept.add(name)
                if directive.place and flags(clause)[0] is not False and not flags(clause)[1]:
                    self.allocated[directive.file, directive.place.routine.name].add(name)

    def ports(self) -> Iterator[Port]:
        return map(self.port, self.project.directives)

    def port(self, directive: LegacyDirective) -> Port:
        routine = directive.place.routine.name if directive.place else "offload"
        name = identifier(f"{routine.strip('_~')}_{directive.line}")
        self._names[directive.file, name] += 1
        if (count := self._names[directive.file, name]) > 1:
            name += f"_{count}"
        builder = _Builder(self, directive, name)
        port = builder.build()
        on_device = self._on_device(directive) if builder.tests_device else None
        if on_device is None:
            return port
        native = _Builder(self, on_device, name).build()
        if native.problem is None or port.problem or not port.computes:
            return replace(native, directive=directive)
        port.notes.append(
            f"The code under #ifdef {_DEVICE_MACRO} cannot be ported ({native.problem}), "
            "so this is the code that the host was to run in its place."
        )
        return port

    def _on_device(self, directive: LegacyDirective) -> LegacyDirective | None:
        """The directive as the compiler saw it when it built for the coprocessor."""
        setup = Setup((*directive.setup.defines, _DEVICE_MACRO), directive.setup.arms)
        try:
            unit = self.project.unit(directive.file, setup)
        except Refused:
            return None
        row = unit.directive_rows.get(directive.line)
        return None if row is None else replace(directive, setup=setup, place=CPlace(unit, row))

    def check(self, source: str) -> None:
        if source not in self._verdicts:
            self._verdicts[source] = None
            try:
                verify(source)
            except Untranslatable as error:
                self._verdicts[source] = Unportable(error.reason, error.detail)
            except Exception as error:
                # A fault in one region must not stop the others from being ported.
                message = f"the translator failed with {error!r}, which is a bug in offload"
                self._verdicts[source] = Unportable("translator fault", message)
        if problem := self._verdicts[source]:
            raise Unportable(problem.reason, str(problem))


class _Builder:
    def __init__(self, planner: PortPlanner, directive: LegacyDirective, name: str) -> None:
        self.planner, self.directive = planner, directive
        self.port = Port(directive, name, last_line=directive.last)
        self.directions: dict[str, set[str]] = {}
        for clause in directive.clauses:
            for ref in (clause.ref, clause.into):
                if isinstance(ref, Ref):
                    self.directions.setdefault(ref.root, set()).add(clause.direction)
        self.text = Expressions(directive, self.directions)
        routine = directive.place.routine.name if directive.place else ""
        allocated = planner.allocated[directive.file, routine]
        self.operands = PortOperands(self.text, planner.kept, allocated)
        place = directive.place if directive.kind == "offload" else None
        self.body = (place and place.body) or RegionBody(directive.line, directive.last)
        self.written, self.translated = set(self.body.written), False
        self.tests_device = isinstance(place, CPlace) and place.unit.tests(_DEVICE_MACRO)

    def build(self) -> Port:
        port, directive, pragma = self.port, self.directive, self.directive.pragma
        port.computes = directive.kind == "offload" and not self.body.empty
        port.last_line = max(self.body.last, directive.last)
        if pragma is None:
            message = directive.problem.message if directive.problem else ""
            port.problem = Unportable("unread directive", message)
            return port
        self._note_reading()
        extractions = self._extract() if port.computes else {}
        self._data(pragma, extractions)
        self._control(pragma)
        port.parameters, port.notes = self.text.in_order(), list(dict.fromkeys(self.text.notes))
        port.operands, port.resident = self.operands.items, self.operands.resident
        port.decorated = port.computes or any(
            flags(clause)[0] is not False and (clause.alloc or starts_late(device_side(clause)))
            for clause in pragma.clauses
        )
        return port

    def _fail(self, problem: Unportable) -> None:
        if self.port.problem:
            self.text.notes.append(f"Also not ported: {problem}.")
        self.port.problem = self.port.problem or problem

    def _note_reading(self) -> None:
        directive, notes = self.directive, self.text.notes
        if directive.foreign:
            what = directive.foreign[0]
            self._fail(Unportable("clause", f"`{what}` has no equivalent"))
        if directive.problem:
            notes.append(directive.problem.message)
        assumed = [name for name in directive.setup.defines if name != _DEVICE_MACRO]
        if assumed and len(assumed) <= 8:
            notes.append(f"Read with {', '.join(assumed)} defined, to reach this directive.")
        elif directive.setup.arms or directive.place is None:
            notes.append("This directive is in an #if arm that the given macros leave out.")

    def _extract(self) -> dict[str, Extraction]:
        directive, place = self.directive, self.directive.place
        find = partial(self.planner.project.functions, origin=directive.file, setup=directive.setup)
        try:
            if directive.fortran:
                raise Unportable("Fortran body", "Fortran is not translated")
            if not isinstance(place, CPlace) or place.body is None:
                raise Unportable("syntax", "no statement could be read after the directive")
            variables = map(place.variable, self.directions)
            moved = [each.name for each in variables if each and each.shape != "scalar"]
            found = {
                ", ".join(bindings.values()): Extraction(place, bindings, find, moved)
                for bindings in instances(place.unit, place.scopes.function)
            }
        except Unportable as problem:
            self._fail(problem)
            return {}
        except RecursionError:
            self._fail(Unportable("syntax", "the code is nested too deeply"))
            return {}
        units = (unit for each in found.values() for unit in each.units)
        self.tests_device = any(unit.tests(_DEVICE_MACRO) for unit in units)
        return found

    def _data(self, pragma: Pragma, extractions: dict[str, Extraction]) -> None:
        port, body = self.port, self.body
        self.translated = bool(extractions)
        used = self._used(extractions)
        for extraction in extractions.values():
            self.written |= {name for name in extraction.needs.written if name not in body.used}
            self.written |= {n for n in extraction.needs.written if used[n].storage == "global"}
        passed = [each.name for each in sorted(used.values(), key=order) if self._is_passed(each)]
        for clause in pragma.clauses:
            name = device_side(clause).root
            needed = name in passed or (port.computes and not extractions and name not in used)
            try:
                self.operands.add_clause(clause, needed, as_c=self.translated)
            except Unportable as problem:
                self._fail(problem)
        for name in passed:
            if used[name].shape != "scalar" and name not in self.directions:
                self.operands.add_implicit(used[name], direct=name in body.used)
        port.results = [name for name in passed if self._is_result(used[name])]
        port.arguments = [self._argument(used[name]) for name in passed]
        self._note_scalars(used)
        try:
            self._kernels(extractions, used, passed)
        except Unportable as problem:
            self._fail(problem)

    def _used(self, extractions: dict[str, Extraction]) -> dict[str, Variable]:
        """The outer variables of the region and of the functions that it calls."""
        if extractions:
            needs = (each.needs.variables.items() for each in extractions.values())
            return {name: variable for items in needs for name, (variable, _) in items}
        used = dict(self.body.used)
        for name in self.directions if self.port.computes else ():
            if variable := self.text.variable(name):
                used.setdefault(name, variable)
            else:  # The name has no known declaration, so only its clause describes it.
                used.pop(name, None)
        return used

    def _is_passed(self, variable: Variable) -> bool:
        """Whether the variable is passed to the region. If not, the region declares its own."""
        if variable.name not in self.body.scratch:
            return True
        directions = self.directions.get(variable.name, set()) - {"nocopy"}
        if variable.shape != "scalar":
            return bool(directions)
        return bool(directions - {"in"}) and (variable.name in self.written or not self.translated)

    def _is_result(self, variable: Variable) -> bool:
        directions = self.directions.get(variable.name)
        if variable.shape != "scalar" or variable.const:
            return False
        if variable.name not in self.written:
            return not self.translated and not {"out", "inout"}.isdisjoint(directions or ())
        return variable.storage == "global" or not directions or not directions <= {"in", "nocopy"}

    def _argument(self, variable: Variable) -> str:
        """The kernel's argument for a variable.

        A scalar whose initial value cannot matter gets 0, and is not a parameter of the port.
        """
        name, body = variable.name, self.body
        only_out = self.directions.get(name) == {"out"}
        unread = name in body.used and name not in body.inputs and variable.storage != "global"
        if variable.shape == "scalar" and (
            (unread and (only_out or name in body.assigned)) or (only_out and not self.translated)
        ):
            return "0"
        return self.text.passed(variable)

    def _note_scalars(self, used: dict[str, Variable]) -> None:
        """Adds a note for each scalar that Intel's runtime kept on the device, as a port cannot."""
        for name, variable in used.items():
            stays = self.directions.get(name, {"nocopy"} if name not in self.body.used else set())
            if variable.shape == "scalar" and variable.storage == "global" and stays == {"nocopy"}:
                self.text.notes.append(f"{name} stayed on the device: pass the value it had there.")
        for name in self.directions.keys() - used.keys():
            named = self.text.variable(name)
            matters = named and (named.storage == "global" or "out" in self.directions[name])
            if named and named.shape == "scalar" and matters:
                self.text.notes.append(
                    f"The scalar {name} is not moved: functions that use it take it and return it."
                )
        self.text.notes.sort()

    def _kernels(
        self, extractions: dict[str, Extraction], used: dict[str, Variable], passed: list[str]
    ) -> None:
        port, directive = self.port, self.directive
        for name in (
            name for name in used if name in self.written and used[name].shape == "pointer"
        ):
            elsewhere = self.planner.mentions[directive.file, name] > (name in self.directions)
            if name not in passed and not elsewhere:
                continue
            if name in self.body.allocated or name not in self.body.inputs:
                refuse_device_pointer(used[name])
            self.text.notes.append(
                f"The body changes the pointer {name}. Each call starts from the array you pass."
            )
        for label, extraction in extractions.items():
            if extraction.needs.variables.keys() != used.keys():
                raise Unportable("C++ template", "its instances use different variables")
            port.kernels[label] = extraction.source("region", passed, port.results)
            self.planner.check(port.kernels[label])
        if len(extractions) > 1:
            choices = " or ".join(f'"{label}"' for label in extractions)
            port.instance = self.text.parameter("instance", f"the template's arguments: {choices}")

    def _control(self, pragma: Pragma) -> None:
        port, text = self.port, self.text
        if pragma.target and not _is_default(pragma.target):
            port.control["target"] = text.value(pragma.target, "target")
        if pragma.if_ and flag(pragma.if_, True) is not True:
            port.control["if_"] = text.value(pragma.if_, "condition")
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
