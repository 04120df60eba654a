"""Writes the GPU's half: the kernels, and the functions and globals that they use.

A kernel is a struct that holds what it takes from the code around it. The struct is a template
over the types of those variables, so nothing here has to spell a type: the host's compiler works
them out, and the driver reports the instances that it will launch.
"""

from __future__ import annotations

from collections.abc import Iterable

from offload.compiler.frontends.c.analysis.symbols import qualifiers
from offload.compiler.frontends.c.analysis.updates import OPERATIONS
from offload.compiler.frontends.c.emit import headers
from offload.compiler.frontends.c.emit.copying import line_mark
from offload.compiler.frontends.c.emit.serial import Serial
from offload.compiler.frontends.c.planning.atomics import AtomicAccess
from offload.compiler.frontends.c.planning.loop_nests import GRID_AXES
from offload.compiler.frontends.c.planning.plan import KernelPlan
from offload.compiler.frontends.c.planning.roles import Kernel, Role
from offload.compiler.frontends.c.reading.tree import (
    POINTER,
    VOID,
    CType,
    OmpDirective,
    Symbol,
    SyntaxNode,
)

HELPERS = ("ofl_poke", "ofl_globals")  # launch.h expects these kernels ahead of the instances.
_STORES = ("init_declarator", "assignment_expression")
_AXES = "zyx"  # The innermost loop runs along x, where threads are adjacent.
_OPERATIONS = {**OPERATIONS, "-": "Subtract", "/": "Divide", "%": "Remainder", "=": "Store"}
_OPERATIONS |= {"<<": "ShiftLeft", ">>": "ShiftRight"}


def struct(kernel: Kernel, methods: str = "") -> str:
    """The source of the kernel's struct, which has the same layout on the host and the GPU."""
    parameters, members = ["class"], ["ofl::Nest ofl_nest; "]
    members += [f"ofl::Slab ofl_slab_{each.node.start}; " for each in kernel.scratch]
    for number, role in enumerate(kernel.roles.values()):
        parameters.append(f"class ofl_T{number}")
        if role is Role.CONSTANT:
            parameters.append(f"ofl_T{number} ofl_{number}")
        elif role not in (Role.TYPE, Role.PRIVATE):
            members.append(f"ofl_T{number} ofl_{number}; ")
        if role is Role.LINEAR:
            members.append(f"ofl::Plain<decltype(*ofl_{number})> ofl_from_{number}; ")
            members.append(f"long long ofl_by_{number}; ")
    body = "".join(members) + methods
    return f"template <{', '.join(parameters)}> struct {kernel.name} {{ {body} }};\n"


class DeviceWriter(Serial):
    def __init__(self, plan: KernelPlan) -> None:
        super().__init__(plan.teams)
        self.plan = plan
        self._exclusion = plan.exclusion_in_functions

    def plain(self, node: SyntaxNode) -> str:
        if access := self._exclusion.accesses.get(node):
            return self._atomic(access) + ";" * node.kind.endswith("_statement")
        if node in self._exclusion.locked:
            test = self._exclusion.locked[node]
            wanted = f"[&] {{ return {self.emit(test) if test else 'true'}; }}"
            return f"ofl::locked({wanted}, [&] {{ {super().plain(node)} }});"
        return super().plain(node)

    def _atomic(self, access: AtomicAccess) -> str:
        update = access.update
        target, sign = self.emit(update.target), update.sign
        operands = [f"({self.emit(each)})" for each in update.operands] or ["1"]
        if operands[1:]:  # These are combined in the type that the first sum would have.
            operands.insert(0, f"ofl::Plain<decltype({target})>({int(sign == '*')})")
        operation = f"ofl::{_OPERATIONS[sign or '=']}"
        operation = f"ofl::Reversed<{operation}>()" if update.is_reversed else f"{operation}()"
        which = "before" if access.gives_old else "after"
        made = f"ofl::atomic({target}, {operation}, {sign.join(operands)}).{which}"
        if not access.captured:
            return f"ofl::store({target}, {operands[0]})" if sign == "=" else made
        return f"{self.emit(access.captured)} = {made if sign else f'ofl::load({target})'}"

    def in_team(self, directive: OmpDirective, text: str) -> str:
        return text

    def forked(self, region: SyntaxNode, text: str) -> str:
        return text

    def combine(self, variable: Symbol, operation: str) -> str:
        return f"ofl::atomic(ofl_outer_{variable.name}, ofl::{operation}(), {variable.name}); "

    def memory_of(self, array: Symbol) -> str:
        return f"ofl::Slab ofl_memory_{array.name} = ofl::part_of(ofl_slab_{array.node.start}); "

    def item(self, node: SyntaxNode) -> str:
        structs = "".join(struct(each, self._run(each)) for each in self.plan.kernels_in(node))
        function = self.program.definitions.get(node)
        if function and function not in self.plan.on_device:
            return structs
        return f"{self.emit(node)}\n{structs}"

    def function_definition(self, node: SyntaxNode) -> str:
        return "__device__ " + super().function_definition(node)

    def declaration(self, node: SyntaxNode) -> str:
        text = super().declaration(node)
        if not node.inside("function_definition"):
            declared = [self.declared.get(name) for name in node.walk("identifier")]
            known = [each.is_constant or each.is_formula for each in declared if each]
            needs_word = known and all(known) and "constexpr" not in qualifiers(node)
            return ("__device__ constexpr " if needs_word else "__device__ ") * (text != ";") + text
        if "static" in qualifiers(node):
            # A static local is always const here, so each thread can have its own copy.
            return text.replace("static", "", 1)
        return text

    def identifier(self, node: SyntaxNode) -> str:
        """Emits a name, and wraps a stored `void *` so that it converts to any pointer, as in C.

        NVRTC has no switch that allows that conversion.
        """
        is_stored = node.role in ("value", "right") and node.parent and node.parent.kind in _STORES
        if is_stored and node.variable and node.variable.type == CType(VOID, (POINTER,)):
            return f"ofl::Any{{(void *){node.text}}}"
        return super().identifier(node)

    def _run(self, kernel: Kernel) -> str:
        self._exclusion = kernel.exclusion
        numbered = [*enumerate(kernel.roles.items())]
        start = "".join(
            self._receive(kernel, n, variable, role) for n, (variable, role) in numbered
        )
        if kernel.is_team:
            work = self.wrapped(kernel.node, kernel.directives, self.plain(kernel.node))
            work = line_mark(kernel.node.line) + work
        else:
            work = self._loops(kernel)
        end = ""
        for number, (variable, role) in numbered:
            name = variable.name
            if role is Role.REDUCTION:
                operation = f"ofl::{kernel.reductions[variable]}()"
                end += f"ofl::reduce<{number}>(*ofl_{number}, {operation}, {name}); "
            elif role is Role.CHANGED:
                end += f"ofl::store_changed(*ofl_{number}, ofl_was_{name}, {name}); "
        self._exclusion = self.plan.exclusion_in_functions
        return f"__device__ void run() const {{ {start}{{{work}}}\n{end}}}"

    def _loops(self, kernel: Kernel) -> str:
        axes = range(GRID_AXES - len(kernel.loops), GRID_AXES)
        text = ""
        for axis, loop in zip(axes, kernel.loops, strict=True):
            text += "".join(line_mark(each.line) + self.emit(each) for each in loop.preamble)
            is_chunked = kernel.chunk and axis == axes[0]
            text += (
                f"\n{'OFL_SPREAD_CHUNKS' if is_chunked else 'OFL_SPREAD'}"
                f"(ofl_t{axis}, {_AXES[axis]}, ofl_nest.count[{axis}]) {{ "
                f"{loop.index_type} {loop.index.name} = "
                f"ofl_nest.first[{axis}] + ofl_t{axis} * ofl_nest.step[{axis}]; {{"
            )
        kept = ""
        for number, (variable, role) in enumerate(kernel.roles.items()):
            if role is Role.LINEAR:
                text += f"{variable.name} = ofl_from_{number} + ofl_t{axes[0]} * ofl_by_{number}; "
            if role in (Role.LAST, Role.LINEAR):
                kept += f"ofl::assign(*ofl_{number}, {variable.name}); "
        if kept:
            is_last = " && ".join(f"ofl_t{axis} + 1 == ofl_nest.count[{axis}]" for axis in axes)
            kept = f"if ({is_last}) {{ {kept}}}"
        # The `do` loop makes a `continue` in the body jump to the code in `kept`.
        body = line_mark(kernel.body.line) + self.emit(kernel.body)
        return f"{text}do {{{body}\n}} while (0); {kept}{'}}' * len(axes)}"

    def _receive(self, kernel: Kernel, number: int, variable: Symbol, role: Role) -> str:
        """Declares an outer variable again, for one GPU thread."""
        name, member, type_ = variable.name, f"ofl_{number}", f"ofl_T{number}"
        if role is Role.TYPE:
            return f"using {name} = {type_}; "
        if role is Role.CONSTANT:
            return f"constexpr {type_} {name} = {member}; "
        if role is Role.PRIVATE:
            return f"{type_} {name}; "
        if role is Role.SHARED:
            return f"auto &{name} = *{member}; "
        if role is Role.SCRATCH:
            own = f"ofl::rebased({member}, ofl_memory_{name}.at)"
            return f"{self.memory_of(variable)}auto {name} = {own}; "
        if role is Role.REDUCTION:
            return f"auto {name} = ofl::{kernel.reductions[variable]}::identity(*{member}); "
        value = f"ofl::value({member})" if role in (Role.VALUE, Role.FIRST) else f"*{member}"
        text = f"ofl::Box<decltype({value})> ofl_copy_{name}({value}); "
        text += f"auto &{name} = ofl_copy_{name}.value; "
        return text + f"const auto ofl_was_{name} = {name}; " * (role is Role.CHANGED)


def cuda_source(plan: KernelPlan, instances: Iterable[str]) -> str:
    """CUDA C++ in which `ofl_kernel_N` runs the Nth of the driver's `instances`."""
    table = "".join(
        f"table[{2 * n}] = (ofl::Size)&lib::user::{each.name}; "
        f"table[{2 * n + 1}] = sizeof lib::user::{each.name}; "
        for n, each in enumerate(plan.program.globals)
    )
    entries = [f"ofl_globals(ofl::Size *table) {{ {table}}}"]
    entries += [f"ofl_kernel_{n}({each} k) {{ k.run(); }}" for n, each in enumerate(instances)]
    exported = "".join(f'extern "C" __global__ void {entry}\n' for entry in entries)
    return headers.for_kernels(plan.teams) + DeviceWriter(plan).unit(plan.program.items) + exported
