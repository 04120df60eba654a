"""What a kernel does with each variable that it takes from the code around it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from offload.compiler.frontends.c.analysis import sharing
from offload.compiler.frontends.c.analysis.flow import jumps_out
from offload.compiler.frontends.c.analysis.lvalues import (
    CHANGES,
    LvalueUse,
    changes,
    use_of,
    whole,
)
from offload.compiler.frontends.c.analysis.program import CProgram
from offload.compiler.frontends.c.analysis.updates import (
    OPERATIONS,
    is_in_pragma,
    is_store,
    one_operation,
    updates_of,
)
from offload.compiler.frontends.c.planning.atomics import AtomicAccess, Exclusion
from offload.compiler.frontends.c.planning.footprint import Footprint
from offload.compiler.frontends.c.planning.independence import Independence
from offload.compiler.frontends.c.planning.loop_nests import CountedLoop
from offload.compiler.frontends.c.planning.reach import PointerReach
from offload.compiler.frontends.c.reading.tree import OmpDirective, Struct, Symbol, SyntaxNode
from offload.compiler.frontends.c.reading.types import size_of, value_of
from offload.compiler.ir import Term

_LARGE = 256  # A struct of so many bytes is not copied into a kernel's argument.


class Role(Enum):
    TYPE = auto()  # A local typedef or a template's parameter.
    CONSTANT = auto()  # An integer that the compiler knows.
    VALUE = auto()  # The kernel only reads the variable.
    SHARED = auto()  # The kernel reaches the variable by its address.
    PRIVATE = auto()
    FIRST = auto()  # Each thread has a copy, which starts with the original's value.
    LAST = auto()  # As FIRST, and the last iteration's value is stored in the original.
    CHANGED = auto()  # As FIRST, and a thread that changes its copy stores it in the original.
    LINEAR = auto()  # The value at the start of each iteration follows from the iteration's number.
    SCRATCH = auto()  # Each thread has its own memory for this variable-length array.
    REDUCTION = auto()


BY_ADDRESS = (Role.SHARED, Role.LAST, Role.CHANGED, Role.LINEAR, Role.REDUCTION)
OWN = (Role.PRIVATE, Role.FIRST, Role.LAST, Role.CHANGED, Role.LINEAR, Role.SCRATCH, Role.REDUCTION)


class Sequential(Exception):
    """A statement cannot be a kernel. The message says why."""


@dataclass(eq=False)
class Kernel:
    """A nest of loops, a threaded region or a single store, which may run on the GPU."""

    node: SyntaxNode
    directive: OmpDirective | None  # The directive that the kernel carries out.
    loops: list[CountedLoop] = field(default_factory=list)
    declared: int = 0  # How many of the loops the directive says are parallel.
    is_team: bool = False
    is_trusted: bool = False  # Whether that holds for threads of any number and in any order.
    roles: dict[Symbol, Role] = field(default_factory=dict)
    reductions: dict[Symbol, str] = field(default_factory=dict)
    exclusion: Exclusion = field(default_factory=Exclusion)
    # The variable-length arrays of which each thread needs its own.
    scratch: list[Symbol] = field(default_factory=list)
    footprint: Footprint | None = None
    independence: Independence | None = None
    # For each loop, the condition on which it is parallel, or None if it is not known to be. The
    # first list trusts nothing, and the second trusts the directive for its own loops.
    proved: list[Term | None] = field(default_factory=list)
    promised: list[Term | None] = field(default_factory=list)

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

    @property
    def directives(self) -> Sequence[OmpDirective]:
        """The statement's directives, from the one that the kernel carries out."""
        every = self.node.directives
        return every[every.index(self.directive) :] if self.directive else ()

    @property
    def chunk(self) -> SyntaxNode | None:
        """The chunk size of the loop's schedule."""
        return self.directive.values.get("chunk") if self.directive and self.declared else None

    @property
    def retries(self) -> int:
        """The updates in one iteration, or in one thread of a team, that threads queue up for."""
        contended = (each for each in self.exclusion.accesses.values() if each.is_contended)
        return sum(1 for _ in contended) + len(self.exclusion.locked) * self.is_team

    def listed(self, *clauses: str) -> list[Symbol]:
        return self.directive.listed(*clauses) if self.directive else []


def assign_roles(program: CProgram, kernel: Kernel) -> None:
    """Fills in the kernel's roles, or raises `Sequential`."""
    seen = {loop.index for loop in kernel.loops}
    nodes = [node for part in kernel.parts for node in part.walk()]
    listed = (v for node in nodes for each in node.directives for v in each.listed(*each.lists))
    kept = kernel.listed("linear", "reduction")
    for variable in (*(node.variable for node in nodes), *listed, *kept):
        if not variable or variable in seen or kernel.node.holds(variable.node):
            continue
        seen.add(variable)
        if not (variable.is_type and variable.declaration.kind.endswith("specifier")):
            role = _Roles(program, kernel, variable).role()
            if variable.function or role in OWN:  # The GPU has its own globals.
                kernel.roles[variable] = role
            kernel.scratch += [variable] * (role is Role.SCRATCH)


class _Roles:
    def __init__(self, program: CProgram, kernel: Kernel, variable: Symbol) -> None:
        self.program, self.flow, self.kernel, self.variable = (
            program,
            program.flow,
            kernel,
            variable,
        )
        self.name, self.body = variable.name, kernel.body
        self.mentions = [
            mention
            for part in kernel.parts
            for mention in variable.mentions_in(part)
            if sharing.reaches_original(mention, part) or kernel.is_team
        ]
        self.is_parallel = bool(kernel.declared or kernel.is_team)

    def role(self) -> Role:
        variable, type_, kernel = self.variable, self.variable.type, self.kernel
        if variable.is_type:
            return Role.TYPE
        if variable.is_constant and type_.is_integer:
            return Role.CONSTANT
        if kernel.is_team:
            if variable in kernel.listed(*sharing.KEEPING):
                return Role.SHARED
            self.mentions = [m for m in self.mentions if sharing.reaches_original(m, self.body)]
        elif role := self._listed_role():
            return role
        is_array = type_.is_array and not type_.is_variable_array
        is_large = isinstance(type_.base, Struct) and (size_of(type_) or _LARGE) >= _LARGE
        used = {use_of(whole(mention)) for mention in self.mentions}
        if type_.is_variable_array and self._is_per_thread():
            return self._scratch_role()
        if not used and not type_.is_variable_array and not self._is_copied():
            return Role.PRIVATE if variable.function else Role.VALUE
        if variable.is_const or used.isdisjoint(CHANGES):
            return Role.SHARED if is_array or is_large else Role.VALUE
        is_whole = all(whole(mention) is mention for mention in self.mentions)
        if (
            is_whole
            and not is_array
            and LvalueUse.ADDRESS not in used
            and (kernel.loops or kernel.is_team)
        ):
            return self._scalar_role(used)
        if self._is_per_thread():
            if not self.flow.is_read_after(kernel.node, variable):
                return self._first_role()
            self._reduce_elements()
        return Role.SHARED

    def _is_copied(self) -> bool:
        nodes = (node for part in self.kernel.parts for node in part.walk())
        copies = (each for node in nodes for each in node.directives)
        return self.variable.is_const or any(
            self.variable in each.listed("firstprivate", *sharing.KEEPING)
            or "task" in each.words
            or any(map(self.variable.is_in, each.expressions))
            for each in copies
        )

    def _is_per_thread(self) -> bool:
        """Whether each thread of the team around a `for` directive has its own variable."""
        kernel, variable = self.kernel, self.variable
        if not kernel.declared or (kernel.directive and "parallel" in kernel.directive.words):
            return False
        team = sharing.team_of(kernel.node)
        return sharing.is_per_thread(variable, kernel.node, team) and not variable.type.is_reference

    def _listed_role(self) -> Role | None:
        kernel, variable, directive = self.kernel, self.variable, self.kernel.directive
        if not directive:
            return None
        if variable in kernel.listed("conditional"):
            raise Sequential(f"{self.name} is lastprivate only on a condition")
        if variable in kernel.listed("linear"):
            return Role.LINEAR
        for name, sign in directive.reductions.items():
            if name.variable is variable and variable.type.layers:
                self._reduce_elements()
                return None
            if name.variable is variable:
                found = updates_of(self.body, variable) or {}
                if not all(each.suits(sign) for each in found.values()):
                    raise Sequential(f"{self.name} is not updated as its reduction says")
                kernel.reductions[variable] = OPERATIONS[sign]
                return Role.REDUCTION
        is_first, is_last = (variable in kernel.listed(f"{e}private") for e in ("first", "last"))
        if not (is_first or is_last or variable in sharing.privates(kernel.node, directive)):
            return None
        if variable.type.is_variable_array:
            if is_first or is_last:
                raise Sequential(f"each thread would copy the array {self.name}")
            return Role.SCRATCH
        is_carried = self.flow.effect(self.body, variable).reads or not self._is_always_set()
        if is_first and is_last and is_carried and changes(variable, self.body):
            raise Sequential(f"{self.name} carries a value from one iteration to the next")
        return Role.LAST if is_last else self._first_role() if is_first else Role.PRIVATE

    def _first_role(self) -> Role:
        loop = self.kernel.node
        if self.kernel.loops and PointerReach(self.program).carries_state(loop, self.variable):
            raise Sequential(f"{self.name} carries a value from one iteration to the next")
        return Role.FIRST

    def _scratch_role(self) -> Role:
        """The role of a variable-length array of which each thread of the team has its own."""
        variable = self.variable
        if len(variable.mentions_in(self.kernel.node)) == len(variable.mentions):
            return Role.SCRATCH
        if any(map(PointerReach(self.program).leads_to_store, self.mentions)):
            self._reduce_elements()
        return Role.VALUE

    def _reduce_elements(self) -> None:
        """Lets all threads update one array, in place of a copy for each."""
        found = updates_of(self.body, self.variable)
        is_listed = self.variable in self.kernel.listed("reduction")
        if found is None or (found and not is_listed and not one_operation(found)):
            raise Sequential(f"each thread keeps results in its own {self.name}")
        self.kernel.exclusion.accesses |= {node: AtomicAccess(each) for node, each in found.items()}

    def _is_always_set(self) -> bool:
        is_set = self.flow.effect(self.body, self.variable).sets
        return is_set and not jumps_out(self.body, "continue_statement")

    def _scalar_role(self, used: set[LvalueUse]) -> Role:
        """The role of a scalar that the code sets and that no clause names.

        It keeps the meaning of code that has no race, and where it can, that of the serial code.
        """
        kernel, variable, body = self.kernel, self.variable, self.body
        stores = [each for each in self.mentions if use_of(each) in CHANGES or is_in_pragma(each)]
        protected = [_is_protected(each, kernel) for each in stores]
        is_per_thread = self._is_per_thread()
        if any(variable.is_in(helper.node) for helper in self.program.reached(body)):
            if all(protected):
                return Role.SHARED
            raise Sequential(f"it hands {self.name} to a function as a global")
        is_lent = self.flow.is_lent(variable)
        if not self.flow.effect(body, variable).reads and not any(protected):
            if not is_lent and not self.flow.is_read_after(kernel.node, variable):
                return Role.PRIVATE
            if self._is_always_set() and not kernel.is_team:
                return Role.LAST
            if self.is_parallel and not is_per_thread:
                return Role.SHARED if used == {LvalueUse.WRITE} else Role.CHANGED
        operation = one_operation(updates_of(body, variable))
        is_exact = variable.type.is_integer or operation in ("Least", "Greatest")
        is_captured = any(each.directive("capture") for m in stores for each in m.ancestors())
        if operation and (kernel.declared or (is_exact and kernel.loops)) and not is_captured:
            is_locked = any(s.holds(m) for s in kernel.exclusion.locked for m in self.mentions)
            if not is_locked:
                kernel.reductions[variable] = operation
                return Role.REDUCTION
        values = {value_of(m.user["right"]) if is_store(m.user) else None for m in stores}
        is_flag = len(values) == 1 and None not in values and not self._is_always_set()
        is_harmless = all(protected) or is_flag or used == {LvalueUse.WRITE}
        if self.is_parallel and not is_per_thread and is_harmless:
            return Role.SHARED
        raise Sequential(f"{self.name} carries a value from one iteration to the next")


def _is_protected(store: SyntaxNode, kernel: Kernel) -> bool:
    """Whether only one thread at a time makes a store. The `v` in an atomic `v = x++` is not."""
    for each in store.ancestors():
        access = kernel.exclusion.accesses.get(each)
        if access:
            return not (access.captured and access.captured.holds(store))
        is_alone = kernel.is_team and any(map(each.directive, sharing.BY_ONE_THREAD))
        is_combined = kernel.is_team and any(
            "for" in d.words and store.variable in d.listed(*sharing.KEEPING)
            for d in each.directives
        )
        if each in kernel.exclusion.locked or is_alone or is_combined:
            return True
        if each is kernel.node:
            break
    return False
