"""Writes the GPU's half: the kernels, and the functions and globals that they use.

A kernel is a struct that holds what it takes from the code around it. The struct is a template
over the types of those variables, so nothing here has to spell a type: the host's compiler works
them out, and the driver reports the instances that it will launch.
"""

from __future__ import annotations

from collections.abc import Iterable

from offload.compiler.frontends.c import library
from offload.compiler.frontends.c.analysis.flow import as_update
from offload.compiler.frontends.c.analysis.symbols import qualifiers
from offload.compiler.frontends.c.compiler import header
from offload.compiler.frontends.c.emit.serial import Serial
from offload.compiler.frontends.c.planning import atomics
from offload.compiler.frontends.c.planning.plan import Kernel, KernelPlan, Role
from offload.compiler.frontends.c.reading.syntax import POINTER, CType, Symbol, SyntaxNode

_STORES = ("init_declarator", "assignment_expression")
_AXES = "zyx"  # The innermost loop runs along x, where threads are adjacent.


def struct(kernel: Kernel, methods: str = "") -> str:
    """The source of the kernel's struct, which has the same layout on the host and the GPU."""
    parameters, members = ["class"], []
    for number, role in enumerate(kernel.roles.values()):
        parameters.append(f"class ofl_T{number}")
        if role is Role.CONSTANT:
            parameters.append(f"ofl_T{number} ofl_{number}")
        elif role not in (Role.TYPE, Role.PRIVATE):
            members.append(f"ofl_T{number} ofl_{number}; ")
    body = f"ofl::Nest ofl_nest; {''.join(members)}{methods}"
    return f"template <{', '.join(parameters)}> struct {kernel.name} {{ {body} }};\n"


class DeviceWriter(Serial):
    def __init__(self, plan: KernelPlan) -> None:
        super().__init__(plan.program)
        self.plan = plan
        self._atomic: list[SyntaxNode] = []

    def emit(self, node: SyntaxNode) -> str:
        update = as_update(node) if node in self._atomic else None
        if update:
            return f"{atomics.call(update, self.emit)};"
        if node.directive("atomic") or node.directive("critical"):
            return atomics.rewrite(node, self.plan.lvalues, self.emit) or ""
        return super().emit(node)

    def item(self, node: SyntaxNode) -> str:
        kernels = (kernel for kernel in self.plan.kernels.values() if node.holds(kernel.node))
        structs = "".join(struct(kernel, self._run(kernel)) for kernel in kernels)
        defined = [function for function in self.program.functions if node.holds(function.node)]
        if defined and defined[0] not in self.plan.on_device:
            return structs
        return f"{self.emit(node)}\n{structs}"

    def function_definition(self, node: SyntaxNode) -> str:
        return "__device__ " + super().function_definition(node)

    def declaration(self, node: SyntaxNode) -> str:
        text = super().declaration(node)
        if not any(each.kind == "function_definition" for each in node.ancestors()):
            declared = [self.declared.get(name) for name in node.walk("identifier")]
            known = [each.is_constant or each.is_formula for each in declared if each]
            needs_word = known and all(known) and "constexpr" not in qualifiers(node)
            return ("__device__ constexpr " if needs_word else "__device__ ") + text
        if "static" in qualifiers(node):
            # A static local is always const here, so each thread can have its own copy.
            return text.replace("static", "", 1)
        return text

    def identifier(self, node: SyntaxNode) -> str:
        """Emits a name, and wraps a stored `void *` so that it converts to any pointer, as in C.

        NVRTC has no switch that allows that conversion.
        """
        is_stored = node.role in ("value", "right") and node.parent and node.parent.kind in _STORES
        if is_stored and node.variable and node.variable.type == CType("V", (POINTER,)):
            return f"ofl::Any{{(void *){node.text}}}"
        return super().identifier(node)

    def _run(self, kernel: Kernel) -> str:
        self._atomic = kernel.atomic
        numbered = [*enumerate(kernel.roles.items())]
        start = "".join(_receive(kernel, f"ofl_{n}", f"ofl_T{n}", *pair) for n, pair in numbered)
        first_axis = 3 - len(kernel.loops)
        loops = ""
        for axis, loop in enumerate(kernel.loops, first_axis):
            loops += "".join(self._placed(each) for each in loop.preamble)
            loops += (
                f"\nOFL_SPREAD(ofl_t{axis}, {_AXES[axis]}, ofl_nest.count[{axis}]) {{ "
                f"{loop.index_type} {loop.index.name} = "
                f"ofl_nest.first[{axis}] + ofl_t{axis} * ofl_nest.step[{axis}]; {{"
            )
        kept = "".join(
            f"ofl::assign(*ofl_{number}, {variable.name}); "
            for number, (variable, role) in numbered
            if role is Role.LAST
        )
        if kept:
            ends = (f"ofl_t{axis} + 1 == ofl_nest.count[{axis}]" for axis in range(first_axis, 3))
            kept = f"if ({' && '.join(ends)}) {{ {kept}}}"
        reduced = "".join(
            f"ofl::reduce<{n}>(*ofl_{n}, ofl::{kernel.reductions[variable]}(), {variable.name}); "
            for n, (variable, role) in numbered
            if role is Role.REDUCTION
        )
        # The `do` loop makes a `continue` in the body jump to the code in `kept`.
        body = f"do {{{self._placed(kernel.body)}}} while (0); {kept}"
        self._atomic = []
        closing = "}}" * len(kernel.loops)
        return f"__device__ void run() const {{ {start}{{{loops}{body}{closing}}}\n{reduced}}}"

    def _placed(self, node: SyntaxNode) -> str:
        return f'\n#line {node.line} "source.c"\n{self.emit(node)}\n'


def _receive(kernel: Kernel, member: str, type_: str, variable: Symbol, role: Role) -> str:
    """Declares an outer variable again, for one GPU thread."""
    name = variable.name
    if role is Role.TYPE:
        return f"using {name} = {type_}; "
    if role is Role.CONSTANT:
        return f"constexpr {type_} {name} = {member}; "
    if role is Role.PRIVATE:
        return f"{type_} {name}; "
    if role is Role.SHARED:
        return f"auto &{name} = *{member}; "
    if role is Role.REDUCTION:
        return f"auto {name} = ofl::{kernel.reductions[variable]}::identity(*{member}); "
    value = f"*{member}" if role is Role.LAST else f"ofl::value({member})"
    copy = f"ofl_own_{name}"
    return f"ofl::Box<decltype({value})> {copy}({value}); auto &{name} = {copy}.value; "


def cuda_source(plan: KernelPlan, instances: Iterable[str]) -> str:
    """CUDA C++ in which `ofl_kernel_N` runs the Nth of the driver's `instances`."""
    taken = sorted(library.CONSTANTS | library.STREAMS | {"isnan", "isinf", "isfinite"})
    # nvcc includes the host's headers, which define these names as macros.
    headers = "".join(f"#undef {name}\n" for name in taken)
    headers += "".join(map(header, ("support.h", "kernel.cuh", "library.h")))
    table = "".join(
        f"table[{2 * n}] = (ofl::Size)&lib::user::{each.name}; "
        f"table[{2 * n + 1}] = sizeof lib::user::{each.name}; "
        for n, each in enumerate(plan.globals)
    )
    entries = [f"ofl_globals(ofl::Size *table) {{ {table}}}"]
    entries += [f"ofl_kernel_{n}({each} k) {{ k.run(); }}" for n, each in enumerate(instances)]
    exported = "".join(f'extern "C" __global__ void {entry}\n' for entry in entries)
    return headers + DeviceWriter(plan).unit(plan.program.items) + exported
