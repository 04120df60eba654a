"""Decides which statements become kernels, and what each kernel does with each outer variable.

Three kinds of statement do:

* An OpenMP loop. The pragma vouches for the loops that it covers; loops directly inside join them
  if a footprint can be drawn.
* A loop with no pragma, if a footprint can be drawn. It stays on the host if the proof then fails.
* A store to an array between parallel loops, so that it does not make the host wait.

The rest is serial code, which the host runs. That is always right, because a team of one thread
is a valid way to run OpenMP, so an OpenMP loop that a GPU cannot run is left there with a note.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto

from offload.compiler.frontends.c import library
from offload.compiler.frontends.c.analysis import flow
from offload.compiler.frontends.c.analysis.lvalues import Lvalues, LvalueUse, is_integer
from offload.compiler.frontends.c.analysis.program import CProgram
from offload.compiler.frontends.c.analysis.symbols import FunctionSymbol, callee
from offload.compiler.frontends.c.planning import atomics, loop_nests
from offload.compiler.frontends.c.planning.footprints import Footprint, Unprovable
from offload.compiler.frontends.c.planning.loop_nests import CountedLoop
from offload.compiler.frontends.c.reading.syntax import LOOPS, Symbol, SyntaxNode


class Role(Enum):
    TYPE = auto()  # A local typedef or a template's parameter.
    CONSTANT = auto()  # An integer that the compiler knows.
    VALUE = auto()  # The kernel only reads the variable.
    SHARED = auto()  # The kernel reaches the variable by its address.
    PRIVATE = auto()
    FIRST = auto()  # Each thread has a copy, which starts with the original's value.
    LAST = auto()  # As FIRST, and the last iteration's value is stored in the original.
    REDUCTION = auto()


BY_ADDRESS = (Role.SHARED, Role.LAST, Role.REDUCTION)
OWN = (Role.PRIVATE, Role.FIRST, Role.LAST, Role.REDUCTION)


class Sequential(Exception):
    """A statement cannot be a kernel. The message says why."""


@dataclass
class Kernel:
    node: SyntaxNode
    loops: list[CountedLoop]
    declared: int  # How many of the loops a pragma says are parallel.
    roles: dict[Symbol, Role] = field(default_factory=dict)
    reductions: dict[Symbol, str] = field(default_factory=dict)
    # The statements that update reduced arrays.
    atomic: list[SyntaxNode] = field(default_factory=list)
    footprint: Footprint | None = None

    @property
    def name(self) -> str:
        return f"Kernel{self.node.start}"

    @property
    def body(self) -> SyntaxNode:
        return self.loops[-1].node["body"] if self.loops else self.node

    @property
    def parts(self) -> list[SyntaxNode]:
        """The code that runs on the GPU."""
        return [*(each for loop in self.loops for each in loop.preamble), self.body]


class KernelPlan:
    def __init__(self, program: CProgram) -> None:
        self.program, self.lvalues = program, Lvalues(program)
        self.kernels: dict[SyntaxNode, Kernel] = {}
        self.notes: list[str] = []  # A note on each OpenMP loop that runs on the host.
        self.on_host: list[FunctionSymbol] = [program.entry]
        for function in self.on_host:  # `_visit` appends to this list as it finds calls.
            self._visit(function.node["body"])
        parts = [part for kernel in self.kernels.values() for part in kernel.parts]
        self.on_device = {function for part in parts for function in program.reached(part)}
        self.globals = [
            each
            for each in program.names.variables
            if not (each.function or each.is_type or each.is_constant or each.is_formula)
            and program.top(each.node) in program.items
        ]

    def _visit(self, node: SyntaxNode) -> None:
        try:
            if kernel := self._kernel(node):
                self.kernels[node] = kernel
        except Sequential as why:
            if node.directive("for"):
                self.notes.append(f"the loop on line {node.line} runs on the host, as {why}")
        below = node.children
        if node in self.kernels and self.kernels[node].declared:
            below = [limit for loop in self.kernels[node].loops for limit in loop.limits]
        if node.kind == "call_expression":
            self.on_host += [f for f in self.program.targets(node) if f not in self.on_host]
        for child in below:
            self._visit(child)

    def _has_parallel_loop(self, node: SyntaxNode) -> bool:
        return any(each.directive("for") for each in self.program.executed(node))

    def _kernel(self, node: SyntaxNode) -> Kernel | None:
        if node.kind == "expression_statement":
            return self._store(node)
        if node.kind != "for_statement":
            return None
        directive = node.directive("for")
        declared = directive.collapse if directive else 0
        if not declared and (self._has_parallel_loop(node) or _has_privates(node)):
            return None
        outer = loop_nests.counted(node, self.lvalues)
        if not outer:
            raise Sequential("its head does not count an integer to a limit")
        if not declared and not all(
            loop_nests.is_steady(limit, node, self.lvalues, limit is outer.first)
            for limit in outer.limits
        ):
            return None
        self._check_runs_on_device(node)
        nest = loop_nests.nest(outer, declared, self.lvalues)
        for depth in range(len(nest), declared, -1):
            try:
                return self._proved(Kernel(node, nest[:depth], declared))
            except (Unprovable, Sequential):
                continue
        if not declared:
            return None
        return self._share(Kernel(node, nest[:declared], min(declared, len(nest))))

    def _store(self, node: SyntaxNode) -> Kernel | None:
        store = node.children[0] if node.children else node
        around = next(a for a in node.ancestors() if a.kind in (*LOOPS, "function_definition"))
        if store.kind != "assignment_expression" or node.directives:
            return None
        if self.lvalues.origin(store["left"].bare).variable or not self._has_parallel_loop(around):
            return None
        if not all(map(self.lvalues.is_quiet, store.children)):
            return None
        return self._share(Kernel(node, [], 0))

    def _proved(self, kernel: Kernel) -> Kernel:
        self._share(kernel)
        lvalues, body = self.lvalues, kernel.body
        own = {variable for variable, role in kernel.roles.items() if role in OWN}
        helpers = [function.node for function in self.program.reached(body)]
        between = [v for v in self.program.names.variables if kernel.node.holds(v.node)]
        indices = {loop.index for loop in kernel.loops}
        if any(flow.mentions(helper, each) for helper in helpers for each in own | indices):
            # The variable is a global, so the helper would not see the thread's copy of it.
            raise Unprovable
        self._check_preambles(kernel, own)
        for variable in {*own, *between} - indices - kernel.reductions.keys():
            carried = not body.holds(variable.node) and flow.trace(body, variable)[0]
            if carried and lvalues.changes(variable, body):
                raise Unprovable
        kernel.footprint = Footprint(lvalues, kernel.loops, own)
        writes = [access for access in kernel.footprint.accesses if access.writes]
        if any(kernel.loops[-1].index not in each.address.indices for each in writes):
            # The innermost loop is better run as an ordinary loop inside each thread.
            raise Unprovable
        roots = [lvalues.origin(each.lvalue).variable for each in writes]
        if not kernel.declared and all(root and root.function for root in roots):
            raise Unprovable  # The loop only fills small local arrays.
        return kernel

    def _check_preambles(self, kernel: Kernel, own: set[Symbol]) -> None:
        """Raises `Unprovable` if the code between two loops depends on an iteration's work.

        Every thread runs that code for itself.
        """
        changed = {each for each in own if self.lvalues.changes(each, kernel.body)}
        for depth, loop in enumerate(kernel.loops):
            inner = {each.index for each in kernel.loops[depth:]}
            if any(flow.mentions(part, v) for part in loop.preamble for v in changed | inner):
                raise Unprovable
            kept = any(
                not kernel.node.holds(index.node) and flow.is_read_after(kernel.node, index)
                for index in inner
            )
            if (kept or Role.LAST in kernel.roles.values()) and any(
                map(loop_nests.is_skip, loop.preamble)
            ):
                raise Unprovable  # The last iteration, whose values are kept, may be skipped.

    def _check_runs_on_device(self, loop: SyntaxNode) -> None:
        body, program = loop["body"], self.program
        labels = {each["label"].text for each in body.walk("labeled_statement")}
        if any(body.walk("return_statement")) or any(
            jump["label"].text not in labels for jump in body.walk("goto_statement")
        ):
            raise Sequential("it jumps out of its body")
        if needs_host := sorted(program.library_calls(body) & library.HOST_ONLY):
            raise Sequential(f"it calls {needs_host[0]}")
        for function in program.reached(body):
            if function in program.reached(function.node):
                raise Sequential(f"{function.name} is recursive, and a GPU's stacks are small")
        for node in program.executed(body):
            if node.directive("ordered") or (
                (node.directive("critical") or node.directive("atomic"))
                and atomics.rewrite(node, self.lvalues, lambda each: each.text) is None
            ):
                raise Sequential(f"line {node.line} needs a lock")
            if (variable := self.lvalues.declared.get(node)) and variable.type.is_variable_array:
                raise Sequential(f"each thread would allocate {variable.name}")
        if any(not each.words & {"parallel"} and "for" in each.words for each in loop.directives):
            self._check_no_scratch(loop)

    def _check_no_scratch(self, loop: SyntaxNode) -> None:
        """Raises `Sequential` if each thread of the parallel region sets up memory of its own.

        The host runs the region as one thread, so all of the GPU's threads would share that memory.
        """
        owner = next(each for each in loop.ancestors() if each.kind == "function_definition")
        callers = (
            each
            for each in self.program.root.walk()
            if each.directive("parallel")
            and any(function.node is owner for function in self.program.reached(each))
        )
        regions = _teams(loop) or [*callers, owner["body"]]
        for region in regions:
            functions = {function.node for function in self.program.reached(region)}
            for node in self.program.executed(region):
                if any(each.directive("for") for each in node.ancestors()):
                    continue
                if node.kind == "call_expression" and callee(node) in library.ALLOCATING:
                    raise Sequential(f"each thread allocates memory on line {node.line}")
                variable = self.lvalues.declared.get(node) or node.variable
                if not variable or variable.is_const or variable.is_type:
                    continue
                if variable.function in functions or self._is_private(variable, region):
                    lent = (
                        node.variable
                        and self.lvalues.use(self.lvalues.whole(node)) is LvalueUse.ADDRESS
                    )
                    if lent or variable.type.is_variable_array:
                        raise Sequential(f"each thread points to its own {variable.name}")

    def _is_private(self, variable: Symbol, region: SyntaxNode) -> bool:
        named = (name for d in region.directives for name in (*d.private, *d.firstprivate))
        listed = self.program.names.listed
        return region.holds(variable.node) or any(listed[region, n] is variable for n in named)

    # Outer variables

    def _share(self, kernel: Kernel) -> Kernel:
        indices = {loop.index for loop in kernel.loops}
        for part in kernel.parts:
            for name in part.walk("identifier", "type_identifier"):
                variable = name.variable
                if not variable or variable in kernel.roles or variable in indices:
                    continue
                is_local_tag = variable.is_type and variable.declaration.kind.endswith("specifier")
                if not kernel.node.holds(variable.node) and not is_local_tag:
                    role = self._role(kernel, variable)
                    if variable.function or role in OWN:
                        # The GPU has its own globals, so a shared global is not passed.
                        kernel.roles[variable] = role
        return kernel

    def _role(self, kernel: Kernel, variable: Symbol) -> Role:
        lvalues, body, type_ = self.lvalues, kernel.body, variable.type
        if variable.is_type:
            return Role.TYPE
        if variable.is_constant and is_integer(type_):
            return Role.CONSTANT
        if role := self._listed_role(kernel, variable):
            return role
        is_array = type_.is_array and not type_.is_variable_array
        uses = {use for part in kernel.parts for use in lvalues.uses(variable, part)}
        if variable.is_const or uses <= {LvalueUse.READ, LvalueUse.NONE}:
            return Role.SHARED if is_array else Role.VALUE
        teams = _teams(kernel.node)
        per_thread = kernel.declared and not kernel.node.directive("parallel")
        if per_thread and teams:
            per_thread = self._is_private(variable, teams[0])
        elif per_thread:
            per_thread = bool(variable.function) and not type_.is_reference
        is_whole = all(lvalues.whole(m) is m for m in filter(body.holds, variable.mentions))
        if is_whole and not is_array and LvalueUse.ADDRESS not in uses:
            return self._scalar_role(kernel, variable, uses)
        if per_thread and not flow.is_read_after(kernel.node, variable):
            return Role.FIRST
        if per_thread:
            self._reduce_elements(kernel, variable)
        return Role.SHARED

    def _listed_role(self, kernel: Kernel, variable: Symbol) -> Role | None:
        name, listed = variable.name, self.program.names.listed
        for node in (kernel.node, *_teams(kernel.node)[:1]) if kernel.declared else ():
            for directive in node.directives if listed.get((node, name)) is variable else ():
                if name in directive.reductions:
                    if variable.type.layers:
                        self._reduce_elements(kernel, variable)
                        return None
                    kernel.reductions[variable] = directive.reductions[name]
                    return Role.REDUCTION
                own = (*directive.private, *directive.firstprivate, *directive.lastprivate)
                if node is kernel.node and name in own:
                    if variable.type.is_variable_array:
                        raise Sequential(f"each thread would allocate {name}")
                    if name in directive.lastprivate:
                        return Role.LAST
                    return Role.FIRST if name in directive.firstprivate else Role.PRIVATE
        return None

    def _reduce_elements(self, kernel: Kernel, array: Symbol) -> None:
        statements = flow.updates(kernel.body, array)
        if statements is None or not _one_operation(statements):
            raise Sequential(f"each thread keeps results in its own {array.name}")
        kernel.atomic += statements

    def _scalar_role(self, kernel: Kernel, variable: Symbol, uses: set[LvalueUse]) -> Role:
        """The role of a scalar that the loop sets and that no clause names.

        The role is chosen to keep the meaning that the variable has in serial code.
        """
        body = kernel.body
        reads, sets = flow.trace(body, variable)
        exclusive = [_is_exclusive(m) for m in variable.mentions if body.holds(m)]
        if any(flow.mentions(helper.node, variable) for helper in self.program.reached(body)):
            if all(exclusive):
                return Role.SHARED
            raise Sequential(f"it hands {variable.name} to a function as a global")
        lent = LvalueUse.ADDRESS in self.lvalues.uses(variable)
        if not reads and not any(exclusive) and not any(body.walk("goto_statement")):
            if not lent and not flow.is_read_after(kernel.node, variable):
                return Role.PRIVATE
            if sets and not flow.breaks(body, "continue_statement"):
                return Role.LAST
            if kernel.declared:
                return Role.SHARED if uses == {LvalueUse.WRITE} else Role.LAST
        if kernel.declared:
            operation = _one_operation(flow.updates(body, variable) or [])
            if operation and variable.type.is_number:
                kernel.reductions[variable] = operation
                return Role.REDUCTION
            if all(exclusive):
                return Role.SHARED
        raise Sequential(f"{variable.name} carries a value from one iteration to the next")


def _one_operation(statements: list[SyntaxNode]) -> str | None:
    operations = {update.operation for update in map(flow.as_update, statements) if update}
    return operations.pop() if len(operations) == 1 else None


def _teams(node: SyntaxNode) -> list[SyntaxNode]:
    """The parallel regions around a loop, innermost first, unless the loop starts its own."""
    if node.directive("parallel"):
        return []
    return [each for each in node.ancestors() if each.directive("parallel")]


def _has_privates(node: SyntaxNode) -> bool:
    return any(each.private or each.firstprivate for each in node.directives)


def _is_exclusive(mention: SyntaxNode) -> bool:
    """Whether `atomic` or `critical` protects this mention of a variable.

    The `v` in an atomic `v = x++` is not protected.
    """
    guards = (a for a in mention.ancestors() if a.directive("atomic") or a.directive("critical"))
    guard = next(guards, None)
    if not guard:
        return False
    is_stored = mention.role == "left" and mention.parent and mention.parent.operator == "="
    return not (is_stored and (guard.directive("capture") or guard.directive("read")))
