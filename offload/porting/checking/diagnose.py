"""Finds the mistakes that show only across directives.

Each routine's directives are followed in source order. What is known about a buffer holds only
inside the branch where it was learnt, and only until host code may have changed the buffer. A
mistake is reported as an error only if the variable is local, no other name or routine can reach
its memory, and no directive in another `#if` arm names it. Where names alone suggest a mistake, the
result is a warning.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from offload.clauses import Clause, Expr, Ref
from offload.compiler.frontends.c.reading.macros import NAME
from offload.errors import ClauseError
from offload.porting.checking.host_code import HostCode, HostUse
from offload.porting.codes import Diagnostic, DiagnosticCode, Severity
from offload.porting.reading.directives import (
    LegacyDirective,
    device_side,
    flag,
    flags,
    names_in,
    pointers_without_length,
)
from offload.porting.reading.model import SourcePlace, Subprogram, Variable
from offload.porting.reading.project import Project

# Sample values for the unknown names in two lengths. One length is taken to exceed the other if it
# is larger for every sample.
_SAMPLES = ((8, 24), (1000, -40), (96, 0))
_MAY_ALLOCATE = re.compile(r"alloc(?!_if)|memalign|new", re.IGNORECASE)
_REBINDING = (HostUse.FRESH, HostUse.ASSIGNED)


def diagnose(project: Project) -> list[Diagnostic]:
    found = [*project.notices, *(each.problem for each in project.directives if each.problem)]
    facts, own = _Facts(project), set(project.directives)
    for run in project.runs:
        routines: dict[Subprogram, list[LegacyDirective]] = defaultdict(list)
        for directive in run:
            if directive.place:
                routines[directive.place.routine].append(directive)
        elsewhere = facts.names_outside(run)
        for directives in routines.values():
            if not own.isdisjoint(directives):
                findings = _RoutineCheck(directives, facts, elsewhere).findings()
                found += [diagnostic for directive, diagnostic in findings if directive in own]
    return sorted(set(found))


def _tag_names(directive: LegacyDirective, tag: Expr) -> set[str]:
    return set(names_in(tag.tree)) or {directive.name(tag.text)}


class _Facts:
    """The names that any directive of the project keeps, frees, signals or allocates."""

    def __init__(self, project: Project) -> None:
        self.kept: set[str] = set()
        self.freed: set[str] = set()
        self.signalled: set[str] = set()
        self.device_allocated: dict[tuple[Path, str], LegacyDirective] = {}
        self._by_file: dict[Path, list[LegacyDirective]] = defaultdict(list)
        for directive in project.directives:
            self._by_file[directive.file].append(directive)
            self._add(directive)

    def _add(self, directive: LegacyDirective) -> None:
        pragma = directive.pragma
        if pragma is None:
            for names in (self.kept, self.freed, self.signalled):
                names.update(NAME.findall(directive.name(directive.text)))
            return
        if pragma.signal:
            self.signalled |= _tag_names(directive, pragma.signal)
        for clause in pragma.clauses:
            name, (alloc, free) = device_side(clause).root, flags(clause)
            if alloc is not False and free is not True:
                self.kept.add(name)
            if alloc is not True and free is not False:
                self.freed.add(name)
        place = directive.place if pragma.kind == "offload" else None
        if place and _MAY_ALLOCATE.search(place.routine.text, place.start, place.end):
            for name in place.body.allocated if place.body else ():
                self.device_allocated.setdefault((directive.file, name), directive)

    def names_outside(self, run: Sequence[LegacyDirective]) -> set[str]:
        """The names in the file's directives that could not be parsed, or are not live in `run`."""
        live = {each.line for each in run if each.pragma and not each.disabled}
        others = (
            (each for each in self._by_file[run[0].file] if each.line not in live) if run else ()
        )
        return {name for each in others for name in NAME.findall(each.name(each.text))}


@dataclass(slots=True)
class _BufferCount:
    """A buffer's reference count as the directive `by` left it. A count of `None` is unknown."""

    count: int | None = 0
    by: LegacyDirective | None = None
    made: tuple[LegacyDirective, Clause] | None = None


def _place(directive: LegacyDirective) -> SourcePlace:
    assert directive.place is not None
    return directive.place


def _horizon(place: SourcePlace) -> int:
    """The end of the code that may have run before this directive."""
    return next((branch.end for branch in place.branches if branch.loop), place.start)


def _target(directive: LegacyDirective) -> str:
    target = directive.pragma.target if directive.pragma else None
    if target is not None and not target.constant:
        return target.text
    try:
        return str((target and target.evaluate({})) or 0)
    except ClauseError:
        return "unknown"


Finding = tuple[LegacyDirective, Diagnostic]


class _RoutineCheck:
    def __init__(
        self, directives: list[LegacyDirective], facts: _Facts, elsewhere: set[str]
    ) -> None:
        self.directives, self.facts, self.elsewhere = directives, facts, elsewhere
        self.host = HostCode(_place(directives[0]).routine, [_place(each) for each in directives])
        self.states: dict[tuple[str, int], _BufferCount] = defaultdict(_BufferCount)
        self.changes: dict[str, list[int]] = defaultdict(list)
        self.signals: dict[str, int] = {}
        self.waits: dict[str | None, list[int]] = defaultdict(list)
        for directive in directives:
            self._survey(directive)

    def _survey(self, directive: LegacyDirective) -> None:
        start, pragma = _place(directive).start, directive.pragma
        for clause in directive.clauses:
            if flags(clause) not in ((True, True), (False, False)):
                self.changes[device_side(clause).root].append(start)
        for name in _tag_names(directive, pragma.signal) if pragma and pragma.signal else ():
            self.signals.setdefault(name, start)
        for tag in pragma.wait if pragma else ():
            for name in _tag_names(directive, tag):
                self.waits[name if name in self.facts.signalled else None].append(start)
        if pragma is None or (pragma.kind == "offload_wait" and not pragma.wait):
            self.waits[None].append(start)

    def findings(self) -> Iterator[Finding]:
        for directive in self.directives:
            pragma = directive.pragma
            if pragma is None or directive.foreign or flag(pragma.if_, True) is False:
                continue
            if pragma.kind == "offload" and not _place(directive).has_body:
                message = "no statement could be read after this directive"
                yield self._say(directive, DiagnosticCode.NO_STATEMENT, message)
            for tag in pragma.wait:
                yield from self._wait(directive, tag)
            grouped: dict[str, list[Clause]] = defaultdict(list)
            for clause in pragma.clauses:
                if not clause.unsupported:
                    grouped[device_side(clause).root].append(clause)
            for name, clauses in grouped.items():
                yield from self._buffer(directive, name, clauses)
            for name in self._short_pointers(directive):
                message = (
                    f"the region indexes the pointer {name}, but no clause gives it a length, so "
                    f"only one element goes to the device; add inout({name} : length(...))"
                )
                yield self._say(directive, DiagnosticCode.NO_LENGTH, message)
            if pragma.signal:
                yield from self._early_reads(directive, pragma.signal)

    def _short_pointers(self, directive: LegacyDirective) -> list[str]:
        place = _place(directive)
        if directive.kind != "offload" or directive.fortran or not place.body:
            return []
        return [
            name
            for name in pointers_without_length(directive, place.body)
            if name not in self.facts.kept
            and (directive.file, name) not in self.facts.device_allocated
        ]

    def _say(
        self, directive: LegacyDirective, code: DiagnosticCode, message: str, error: bool = False
    ) -> Finding:
        severity: Severity = "error" if error and not directive.disabled else "warning"
        return directive, Diagnostic(directive.file, directive.line, code, severity, message)

    def _is_certain(self, variable: Variable | None, place: SourcePlace) -> bool:
        if variable is None or variable.name in self.elsewhere:
            return False
        return self.host.is_private(variable, _horizon(place))

    def _is_fatal(
        self, variable: Variable, directive: LegacyDirective, state: _BufferCount
    ) -> bool:
        """Whether Intel's runtime was sure to find the buffer in `state`."""
        same_device = state.by is None or _target(directive).isdigit()
        return variable.on_heap and same_device and self._is_certain(variable, _place(directive))

    def _has_other_names(self, variable: Variable | None) -> bool:
        """Whether a directive elsewhere may reach the same memory under another name."""
        if variable is None or variable.shape == "object":
            return True
        end = self.host.routine.end
        shared = self.host.first(variable, (HostUse.ESCAPE, HostUse.ASSIGNED), 0, end) is not None
        return shared or variable.storage == "parameter"

    def _wait(self, directive: LegacyDirective, tag: Expr) -> Iterator[Finding]:
        place, names = _place(directive), _tag_names(directive, tag)
        if any(self.signals.get(name, 1 << 62) < _horizon(place) for name in names):
            return
        variable = place.variable(min(names)) if len(names) == 1 else None
        address = tag.text.lstrip().startswith("&") or bool(variable and variable.rank)
        certain = address and not directive.fortran and self._is_certain(variable, place)
        if not certain and (
            not names.isdisjoint(self.facts.signalled)
            or (self.facts.signalled and self._has_other_names(variable))
        ):
            return
        when = "before it" if certain else "in the given files"
        message = f"wait({tag.text}) has no signal({tag.text}) {when}; Intel's runtime aborts here"
        yield self._say(directive, DiagnosticCode.NO_SIGNAL, message, certain)

    def _buffer(
        self, directive: LegacyDirective, name: str, clauses: list[Clause]
    ) -> Iterator[Finding]:
        place, clause = _place(directive), clauses[0]
        alloc, free = (_either(column) for column in zip(*map(flags, clauses), strict=True))
        maker = self.facts.device_allocated.get((directive.file, name))
        if alloc and free and not maker and name not in self.changes:
            return
        variable = place.variable(name)
        if maker and any(each.into and each.direction == "in" for each in clauses):
            message = (
                f"into({name}) names memory that device code allocates at line {maker.line}. The "
                "runtime finds buffers by host address, so it will not use that memory; allocate "
                f"{name} with alloc_if(1) instead"
            )
            yield self._say(directive, DiagnosticCode.INTO_DEVICE_MEMORY, message)
        if maker or variable is None or not variable.rank or variable.is_static_array:
            return
        if not all(_is_plain(device_side(each)) for each in clauses):
            return
        state = self.states[name, variable.position]
        count = state.count if self._holds(state, variable, directive) else None
        if alloc is False and count == 0:
            yield from self._absent(directive, variable, clause, state)
        elif count and state.made and _outgrows(state.made, (directive, clause)):
            certain = self._is_fatal(variable, directive, state)
            yield self._overlap(directive, clause, state.made, certain)
        if alloc and free is False and not self._may_be_freed(variable):
            message = (
                f"{name} is allocated with free_if(0), and no directive frees it; "
                f"add nocopy({name} : alloc_if(0) free_if(1)) after its last use"
            )
            yield self._say(directive, DiagnosticCode.NEVER_FREED, message)
        if alloc is None or free is None or alloc != free:
            known = count is not None and alloc is not None and free is not None
            known = known and directive.pragma is not None and directive.pragma.if_ is None
            state.count = max((count or 0) + (1 if alloc else -1), 0) if known else None
            state.made = (directive, clause) if alloc and count == 0 else state.made
            state.by = directive

    def _may_be_freed(self, variable: Variable) -> bool:
        freed = self.facts.freed
        return variable.name in freed or (bool(freed) and self._has_other_names(variable))

    def _holds(self, state: _BufferCount, variable: Variable, directive: LegacyDirective) -> bool:
        """Whether `state` is still true when `directive` first runs."""
        place, depth = _place(directive), 0
        if state.by:
            earlier = _place(state.by)
            depth = len(earlier.branches)
            if earlier.branches != place.branches[:depth] or _target(state.by) != _target(
                directive
            ):
                return False
            span = earlier.end, place.start
            if self.host.first(variable, (*_REBINDING, HostUse.ESCAPE), *span) is not None:
                return False
            if variable.storage == "global" and self.host.first_call(*span) is not None:
                return False
        further = place.branches[depth:]
        loop = next((index for index, branch in enumerate(further) if branch.loop), None)
        if loop is None:
            return True
        changes = self.changes[variable.name]
        later = bisect_right(changes, place.start)
        return later == len(changes) or changes[later] >= further[loop].end

    def _absent(
        self, directive: LegacyDirective, variable: Variable, clause: Clause, state: _BufferCount
    ) -> Iterator[Finding]:
        name, frees = variable.name, flags(clause)[1]
        certain = self._is_fatal(variable, directive, state)
        if clause.direction == "nocopy" and not frees:
            # Intel's runtime does not look the buffer up for such a clause.
            body = _place(directive).body if directive.kind == "offload" else None
            if not (body and name in body.inputs and variable.on_heap):
                return
            certain = False
        if state.by:
            message = f"{name} was freed at line {state.by.line}, but alloc_if(0) needs it present"
        elif self._is_certain(variable, _place(directive)) or not (
            name in self.facts.kept or (self.facts.kept and self._has_other_names(variable))
        ):
            action = "freed" if frees and clause.direction == "nocopy" else "reused"
            message = (
                f"{name} is {action} with alloc_if(0), but nothing allocated it on the device; "
                "allocate it first with alloc_if(1) free_if(0)"
            )
        else:
            return
        yield self._say(directive, DiagnosticCode.NEVER_ALLOCATED, message, certain)

    def _overlap(
        self,
        directive: LegacyDirective,
        clause: Clause,
        made: tuple[LegacyDirective, Clause],
        certain: bool,
    ) -> Finding:
        ends = _end(made, None), _end((directive, clause), None)
        sizes = f" (to element {ends[1]}, of {ends[0]})" if None not in ends else ""
        message = (
            f"{device_side(clause).text} partially overlaps with existing allocation: it reaches "
            f"past what line {made[0].line} allocated{sizes}. Allocate the whole range first"
        )
        return self._say(
            directive, DiagnosticCode.PARTIAL_OVERLAP, message, certain and bool(sizes)
        )

    def _early_reads(self, directive: LegacyDirective, tag: Expr) -> Iterator[Finding]:
        place, names = _place(directive), _tag_names(directive, tag)
        end = self.host.routine.end
        for waits in (self.waits[name] for name in (*names, None)):
            index = bisect_right(waits, place.start)
            end = min([end, *waits[index : index + 1]])
        call = self.host.first_call(place.end, end)
        if call is not None and (end == self.host.routine.end or self._polls()):
            end = call
        for name in _outputs(directive):
            if variable := place.variable(name):
                at = self._first_read(variable, place, end)
                if at is not None:
                    message = (
                        f"{name} is read here, before the wait for signal({tag.text}) of line "
                        f"{directive.line}, so it may not have arrived; wait first"
                    )
                    line = place.line_at(at) or directive.line
                    found = Diagnostic(
                        directive.file, line, DiagnosticCode.READ_BEFORE_WAIT, "warning", message
                    )
                    yield directive, found

    def _polls(self) -> bool:
        return any(
            name in self.host.routine.mentions for name in ("_Offload_signaled", "offload_signaled")
        )

    def _first_read(self, variable: Variable, place: SourcePlace, end: int) -> int | None:
        start = place.end
        end = self.host.first(variable, _REBINDING, start, end) or end
        while (
            at := self.host.first(variable, (HostUse.CONTENT, HostUse.ESCAPE), start, end)
        ) is not None:
            other_arm = any(branch.end <= at < branch.resume for branch in place.branches)
            if not other_arm and not self.host.is_store(variable.name, at):
                return at
            start = at + 1
        return None


def _outputs(directive: LegacyDirective) -> list[str]:
    named = {clause.ref.root for clause in directive.clauses}
    outputs = [
        clause.into.root if isinstance(clause.into, Ref) else clause.ref.root
        for clause in directive.clauses
        if clause.direction in ("out", "inout") and flag(clause.length, True) is not False
    ]
    body = _place(directive).body if directive.kind == "offload" else None
    implicit = (
        sorted((body.written | body.stored) & body.used.keys() - body.scratch - named)
        if body
        else []
    )
    return list(dict.fromkeys(outputs + implicit))


def _either(values: Sequence[bool | None]) -> bool | None:
    return True if True in values else None if None in values else False


def _is_plain(ref: Ref) -> bool:
    """Whether `ref` is a variable or a section of a variable, and not a member or an element."""
    return all(
        not isinstance(step, str) and step.tree and step.tree.is_section for step in ref.steps
    )


def _outgrows(made: tuple[LegacyDirective, Clause], used: tuple[LegacyDirective, Clause]) -> bool:
    if used[1].length is None and not device_side(used[1]).steps:
        return False
    for sample in _SAMPLES:
        allocated, wanted = _end(made, sample), _end(used, sample)
        if allocated is None or wanted is None or wanted <= allocated:
            return False
    return True


def _end(operand: tuple[LegacyDirective, Clause], sample: tuple[int, int] | None) -> int | None:
    """The index at which a one-dimensional operand ends on the device, or None if unknown.

    Names that are not constants get their values from `sample`.
    """
    directive, clause = operand
    sections = [clause.alloc, device_side(clause)]
    steps = [each.steps for each in sections if isinstance(each, Ref) and each.steps]
    extent = steps[0][0] if steps and len(steps[0]) == 1 else None if steps else clause.length
    if not isinstance(extent, Expr):
        return None
    scope = {name: _place(directive).constant(name) for name in extent.names}
    for name, value in scope.items():
        if value is None and sample is None:
            return None
        if value is None and sample:
            scope[name] = sample[0] + sample[1] * (sum(name.encode()) % 17)
    try:
        value = extent.evaluate(scope)
    except ClauseError:
        return None
    if isinstance(value, tuple) and len(value) == 1 and isinstance(value[0], slice):
        value = value[0].stop
    return value if isinstance(value, int) else None
