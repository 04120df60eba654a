"""Decides which statements may become kernels. Whether one is launched is decided by cost.

Four kinds of statement may:

* An OpenMP loop. The pragma vouches for the loops that it covers, and loops directly inside join
  them if they can be proved independent.
* A loop with no pragma, if it can be proved independent.
* A threaded region (see teams.py) that has no barrier.
* A small store between parallel loops, so that it does not make the host wait.

The host runs the rest in order, which is always right. An OpenMP construct left there gets a note.
"""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

from offload.compiler import algebra
from offload.compiler.frontends.c.analysis import sharing
from offload.compiler.frontends.c.analysis.lvalues import (
    changes,
    is_quiet,
    origin,
)
from offload.compiler.frontends.c.analysis.program import LOOP, RECURSION, VLA_SIZE, CProgram, top
from offload.compiler.frontends.c.analysis.updates import one_operation, updates_of
from offload.compiler.frontends.c.planning import atomics, loop_nests
from offload.compiler.frontends.c.planning.atomics import Exclusion
from offload.compiler.frontends.c.planning.footprint import Footprint
from offload.compiler.frontends.c.planning.independence import Independence, Unprovable
from offload.compiler.frontends.c.planning.loop_nests import CountedLoop, is_skip, is_steady
from offload.compiler.frontends.c.planning.roles import OWN, Kernel, Role, Sequential, assign_roles
from offload.compiler.frontends.c.planning.teams import WAITING, Teams
from offload.compiler.frontends.c.reading import library
from offload.compiler.frontends.c.reading.tree import (
    LOOPS,
    Symbol,
    SyntaxNode,
    targets,
)
from offload.compiler.frontends.c.reading.types import integer_of

_FEW_TRIPS = 32  # A loop with no pragma that runs no more often than this gains nothing on a GPU.
_KEPT = (Role.LAST, Role.LINEAR)


class Note(NamedTuple):
    """Why a loop or a region runs on the host."""

    line: int
    what: str
    why: str

    def __str__(self) -> str:
        return f"the {self.what} on line {self.line} runs on the host, as {self.why}"


class KernelPlan:
    def __init__(self, program: CProgram) -> None:
        self.program, self.teams = program, Teams(program)
        self.kernels: dict[SyntaxNode, Kernel] = {}
        self.notes: list[Note] = []  # These are for the OpenMP constructs.
        self.serial_loops: list[Note] = []  # These are for outermost loops with no pragma.
        self._planned = {program.entry: None}
        self._ways: dict[SyntaxNode, tuple[bool, SyntaxNode | None]] = {}
        self._pending = [program.entry]
        while self._pending:
            self._visit(self._pending.pop().node["body"])
        self.notes.sort()
        parts = [part for kernel in self.kernels.values() for part in kernel.parts]
        self.on_device = {function for part in parts for function in program.reached(part)}
        self.exclusion_in_functions = self._exclusion_in_functions()
        self._by_item: dict[SyntaxNode, list[Kernel]] = defaultdict(list)
        for node, kernel in self.kernels.items():
            self._by_item[top(node)].append(kernel)
        self.uses_blas = not program.features(program.entry.node).isdisjoint(library.BLAS)

    @property
    def parallel_kernels(self) -> list[Kernel]:
        """The kernels that are worth the name, and do more than spare the host a wait."""
        return [each for each in self.kernels.values() if not self._is_minor(each)]

    def is_conditional(self, kernel: Kernel) -> bool:
        """Whether a test at each launch may find that a kernel would not give the right result."""
        if kernel.is_team:
            return False
        may_differ = self.teams.shares(kernel.node) and any(
            kernel.roles.get(each) is Role.VALUE for each in self.per_thread(kernel)
        )
        return may_differ or not kernel.is_trusted

    def kernels_in(self, item: SyntaxNode) -> list[Kernel]:
        """The kernels in a top-level declaration."""
        return self._by_item.get(item, [])

    def kernels_run_by(self, statement: SyntaxNode) -> list[Kernel]:
        """The kernels that are, or are in, a statement or the functions that it calls."""
        return [
            self.kernels[each] for each in self.program.executed(statement) if each in self.kernels
        ]

    def _exclusion_in_functions(self) -> Exclusion:
        merged = Exclusion()
        for kernel in self.kernels.values():
            merged.accesses |= kernel.exclusion.accesses
            merged.locked |= kernel.exclusion.locked
        return merged

    def _is_minor(self, kernel: Kernel) -> bool:
        return not (kernel.declared or kernel.is_team) and _is_short(kernel.loops)

    def _visit(self, node: SyntaxNode) -> None:
        before = len(self.kernels)
        why = ""
        try:
            if kernel := self._kernel(node):
                self.kernels[node] = kernel
        except (Sequential, Unprovable) as reason:
            why = str(reason)
        if node.kind == "call_expression":
            new = [each for each in targets(node) if each not in self._planned]
            self._planned |= dict.fromkeys(new)
            self._pending += new
        is_vouched = node in self.kernels and (
            self.kernels[node].declared or self.kernels[node].is_team
        )
        clauses = (each for directive in node.directives for each in directive.expressions)
        for child in (*clauses, *(() if is_vouched else node.children)):
            self._visit(child)
        is_replaced = len(self.kernels) > before
        if why and node.directive("for"):
            self.notes.append(Note(node.line, "loop", why))
        elif why and node in self.teams.threaded and not is_replaced:
            self.notes.append(Note(node.line, "parallel region", why))
        elif why and not node.inside(*LOOPS):
            self.serial_loops.append(Note(node.line, "loop", why))

    def _kernel(self, node: SyntaxNode) -> Kernel | None:
        if node in self.teams.threaded:
            return self._team(node)
        if node.kind == "expression_statement":
            return self._store(node)
        if node.kind != "for_statement":
            if node.kind in LOOPS:
                raise Sequential("its head does not count an integer to a limit")
            return None
        directive = node.directive("for") or node.directive("simd")
        declared = (
            len(sharing.collapsed(node, directive)) if node.directive("for") and directive else 0
        )
        if not declared and "omp for" in self.program.features(node):
            return None
        if not declared and self.teams.shares(node):
            return None
        outer = loop_nests.counted(node, self.program)
        if not outer:
            raise Sequential("its head does not count an integer to a limit")
        if not declared and not all(is_steady(each, node, True) for each in outer.limits[1:]):
            raise Sequential("it may change its own limit")
        if not declared and not is_quiet(outer.first):
            raise Sequential("its head has a side effect")
        nest = loop_nests.nest(outer, self.program)
        if directive and directive.steps:
            nest = nest[:1]
        declared = min(declared, len(nest))
        is_tiny = _is_short(nest) and LOOP not in self.program.features(nest[-1].node["body"])
        if is_tiny and not declared and not self._is_between_parallel_loops(node):
            return None
        why: Exception = Unprovable("")
        for depth in range(len(nest), declared, -1):
            try:
                return self._loops(Kernel(node, directive, nest[:depth], declared))
            except (Unprovable, Sequential) as reason:
                why = reason
        if not declared:
            raise why
        return self._loops(Kernel(node, directive, nest[:declared], declared))

    def _is_between_parallel_loops(self, node: SyntaxNode) -> bool:
        around = node.inside(*LOOPS, "function_definition")
        return bool(
            around and not around.directive("for") and "omp for" in self.program.features(around)
        )

    def _store(self, node: SyntaxNode) -> Kernel | None:
        store = node.children[0] if node.children else node
        if store.kind != "assignment_expression" or node.directives or self.teams.shares(node):
            return None
        if origin(store["left"].bare).variable or not self._is_between_parallel_loops(node):
            return None
        if not all(map(is_quiet, store.children)) or VLA_SIZE in self.program.features(node):
            return None
        kernel = Kernel(node, None)
        assign_roles(self.program, kernel)
        kernel.footprint = Footprint(self.program, node)
        return kernel

    def _team(self, region: SyntaxNode) -> Kernel:
        kernel = Kernel(region, region.directive("parallel"), is_team=True)
        for node in self.program.executed(region):
            for directive in node.directives:
                is_polling = "flush" in directive.words or sharing.may_spin(node)
                if is_polling or self.teams.ends_in_barrier(node, directive):
                    raise Sequential(f"its threads wait for each other on line {node.line}")
                if "parallel" in directive.words and directive is not kernel.directive:
                    raise Sequential(f"it starts another team on line {node.line}")
                if any(each.type.layers for each in directive.listed("reduction")):
                    raise Sequential(f"its threads reduce an array on line {node.line}")
        self._prepare(kernel)
        kernel.footprint = Footprint(self.program, region)
        return kernel

    def _loops(self, kernel: Kernel) -> Kernel:
        """Completes a kernel of loops. Raises if its innermost loop is not known to be parallel."""
        features = self.program.features(kernel.node)
        if not features.isdisjoint(library.TEAM_QUERIES) or any(
            node in self.teams.threaded or (node.directives and self._is_shared_out(node))
            for node in self.program.executed(kernel.body)
        ):
            raise Sequential("its iterations depend on the thread that runs them")
        starts_team = kernel.directive and "parallel" in kernel.directive.words
        if kernel.declared and not starts_team and (why := self.teams.own_memory(kernel.node)):
            raise Sequential(why)
        self._prepare(kernel)
        if kernel.declared and self.teams.shares(kernel.node):
            self._check_needs_no_thread(kernel)
        if None in kernel.exclusion.locked.values():
            raise Sequential(f"line {next(iter(kernel.exclusion.locked)).line} needs a lock")
        own = [variable for variable, role in kernel.roles.items() if role in OWN]
        kernel.footprint = Footprint(self.program, kernel.node, kernel.loops, own)
        depth, declared = len(kernel.loops), kernel.declared
        kernel.proved, kernel.promised = [None] * depth, [algebra.TRUE] * declared
        doubted = not declared or self._may_be_in_order(kernel)
        try:
            if depth > declared or doubted:
                self._prove(kernel, own, doubted)
        except Unprovable:
            if depth > declared:
                raise
        why = self._distrust(kernel) if declared else ""
        if why and not any(kernel.proved):
            raise Sequential(why)
        kernel.is_trusted = bool(declared) and not why
        return kernel

    def _distrust(self, kernel: Kernel) -> str:
        """Why the iterations of an OpenMP loop may rely on running in some order, if they may."""
        assert kernel.directive
        if not self.teams.regions:
            return "no parallel region is around it, so it has one thread"
        if self.teams.has_one_thread(kernel.node):
            return "its team has one thread"
        if kernel.chunk and "static" in kernel.directive.words and self.teams.size_is_fixed:
            return "its schedule says which thread runs each iteration"
        if kernel.chunk and kernel.declared > 1 and integer_of(kernel.chunk) != 1:
            return "its schedule has chunks that cross collapsed loops"
        return ""

    def _is_shared_out(self, node: SyntaxNode) -> bool:
        words = {f"omp {word}" for each in node.directives for word in each.words}
        return not words.isdisjoint(WAITING | {"omp master", "omp masked"}) and (
            self.teams.shares(node) and not node.directive("atomic")
        )

    def _may_be_in_order(self, kernel: Kernel) -> bool:
        """Whether some iterations of an OpenMP loop may have to run in order after all."""
        directive = kernel.directive
        assert directive
        team = sharing.team_of(kernel.node)
        is_certain = team and not any("if" in each.values for each in team.directives)
        return not is_certain or self.teams.size_is_fixed or "chunk" in directive.values

    def _prove(self, kernel: Kernel, own: list[Symbol], doubted: bool) -> None:
        assert kernel.footprint
        self._check_scalars(kernel, own)
        flow, indices = self.program.flow, [loop.index for loop in kernel.loops]
        exclusive = [v for v in (*own, *indices) if not v.function or flow.is_lent(v)]
        proof = Independence(
            kernel.footprint, [v for v in exclusive if not kernel.node.holds(v.node)]
        )
        depth, declared = len(kernel.loops), kernel.declared
        if declared:
            kernel.promised += [proof.condition(axis, declared) for axis in range(declared, depth)]
        if doubted:
            kernel.proved = [proof.condition(axis, 0) for axis in range(depth)]
        if (kernel.promised or kernel.proved)[-1] is None:
            raise Unprovable("its iterations may share an element")
        if not (declared or kernel.reductions or any(each.places for each in proof.views)):
            raise Unprovable("it leaves nothing in memory")
        kernel.independence = proof

    def _check_scalars(self, kernel: Kernel, own: list[Symbol]) -> None:
        """Raises `Unprovable` if a variable may carry a value from one iteration to another."""
        program, body = self.program, kernel.body
        indices = {loop.index for loop in kernel.loops}
        for helper in program.reached(body):
            if any(each.is_in(helper.node) for each in (*own, *indices) if not each.function):
                raise Unprovable("a function reads one of its variables as a global")
        preambles = [each for loop in kernel.loops for each in loop.preamble]
        names = (program.names.declared.get(name) for part in preambles for name in part.walk())
        changed = [each for each in (*own, *filter(None, names)) if changes(each, body)]
        for variable in changed:
            role = kernel.roles.get(variable)
            if role is Role.REDUCTION:
                is_carried = not one_operation(updates_of(body, variable))
            else:
                is_read = role is not Role.LINEAR and program.flow.effect(body, variable).reads
                is_carried = is_read or role is Role.CHANGED
            if is_carried:
                raise Unprovable(f"{variable.name} carries a value from one iteration to the next")
        if Role.SCRATCH in kernel.roles.values():
            raise Unprovable("an array may carry values from one iteration to the next")
        # Every thread runs the code between two loops for itself.
        for depth, loop in enumerate(kernel.loops):
            inner = [each.index for each in kernel.loops[depth:]]
            if any(each.is_in(part) for part in loop.preamble for each in (*changed, *inner)):
                raise Unprovable("the code between its loops depends on the inner one")
            outer = (each for each in inner if not kernel.node.holds(each.node))
            is_kept = any(role in _KEPT for role in kernel.roles.values()) or any(
                program.flow.is_read_after(kernel.node, each) for each in outer
            )
            if is_kept and any(map(is_skip, loop.preamble)):
                raise Unprovable("its last iteration, whose values are kept, may be skipped")

    def _prepare(self, kernel: Kernel) -> None:
        """Checks that a GPU thread can run the kernel's code, and plans its variables."""
        program, body = self.program, kernel.body
        features = frozenset().union(*map(program.features, kernel.parts))
        labels = {each["label"].text for each in body.walk("labeled_statement")}
        jumps = (each["label"].text not in labels for each in body.walk("goto_statement"))
        if any(body.walk("return_statement")) or any(jumps):
            raise Sequential("it jumps out of its body")
        if needs_host := sorted(features & library.HOST_ONLY):
            raise Sequential(f"it calls {needs_host[0]}")
        if RECURSION in features:
            raise Sequential("it calls a recursive function, and a GPU's stacks are small")
        if "omp ordered" in features:
            raise Sequential("a part of it is ordered")
        if VLA_SIZE in features:
            raise Sequential("it takes the size of a variable-length array")
        nodes = [node for part in kernel.parts for node in program.executed(part)]
        for node in nodes:
            copies = (v for each in node.directives for v in each.listed("private", "firstprivate"))
            array = next((each for each in copies if each.type.is_variable_array), None)
            variable = program.names.declared.get(node)
            if variable and variable.type.is_variable_array:
                array = None if _has_steady_size(variable, kernel) else variable
                kernel.scratch.append(variable)
            if array:
                raise Sequential(f"each thread would allocate {array.name}")
        protected = [
            each for each in nodes if each.directive("atomic") or each.directive("critical")
        ]
        kernel.exclusion = atomics.exclusion(program, list(dict.fromkeys(protected)))
        for statement in (each for each in protected if not kernel.node.holds(each)):
            # A function is compiled once, so all its kernels have to protect it in the same way.
            way = statement in kernel.exclusion.locked, kernel.exclusion.locked.get(statement)
            if self._ways.setdefault(statement, way) != way:
                raise Sequential(f"line {statement.line} needs a lock")
        assign_roles(program, kernel)

    def _check_needs_no_thread(self, kernel: Kernel) -> None:
        """Raises `Sequential` unless one thread can launch a loop for its whole threaded team."""
        for variable in self.per_thread(kernel):
            if kernel.roles.get(variable, Role.VALUE) not in (
                Role.VALUE,
                Role.PRIVATE,
                Role.SCRATCH,
            ):
                raise Sequential(f"each thread works on its own {variable.name}")

    def per_thread(self, kernel: Kernel) -> list[Symbol]:
        """The variables of a loop in a threaded region that may differ between the threads."""
        team, node = sharing.team_of(kernel.node), kernel.node
        limits = (
            name.variable for loop in kernel.loops for each in loop.limits for name in each.walk()
        )
        return [
            variable
            for variable in dict.fromkeys([*kernel.roles, *limits])
            if variable and not (variable.is_type or variable.is_constant)
            if variable not in kernel.listed("private")
            and sharing.is_per_thread(variable, node, team)
        ]


def _is_short(loops: list[CountedLoop]) -> bool:
    """Whether some nested loops are known to run only a few times in all."""
    spans = [(integer_of(loop.first), integer_of(loop.bound)) for loop in loops]
    trips = [math.inf if a is None or b is None else abs(b - a) for a, b in spans]
    return math.prod(trips) <= _FEW_TRIPS


def _has_steady_size(array: Symbol, kernel: Kernel) -> bool:
    """Whether the host can work out the size of an array that is declared in a kernel's body."""
    sizes = (layer["size"] for layer in array.type.layers if layer)
    is_named_outside = not any(
        name.variable and kernel.node.holds(name.variable.node)
        for name in array.declaration["type"].walk()
    )
    is_own = kernel.node.holds(array.node) and not any(
        each.operator in ("/", "%") for each in array.declaration.walk()
    )
    return is_own and is_named_outside and all(is_steady(each, kernel.node) for each in sizes)
