"""Writes the host's half of a GPU build: the serial code, with a choice at each possible kernel.

Serial code is compiled for the host, so time loops, pointer swaps, calls and jumps need no
translating. Its pointers hold device addresses, so each access to memory goes through `ofl::get` or
`ofl::put` (memory.h). A variable whose address is taken, by the source or by a kernel, is given a
home in device memory and is reached the same way. So every pointer is good in a kernel, and the
host waits only when it reads something that a kernel may have written.

That is several times slower than plain code. So a loop also gets a *native* form where it can,
which translates its pointers once and then runs as the host build does. placement.h chooses.
"""

from __future__ import annotations

from offload.compiler.frontends.c.analysis.checks import is_prototype
from offload.compiler.frontends.c.analysis.lvalues import (
    LvalueUse,
    is_lvalue,
    origin,
    use_of,
    uses,
    whole,
)
from offload.compiler.frontends.c.analysis.program import BACKWARDS
from offload.compiler.frontends.c.emit import headers, kernels
from offload.compiler.frontends.c.emit.copying import line_mark
from offload.compiler.frontends.c.emit.serial import Serial
from offload.compiler.frontends.c.emit.sites import LaunchSites
from offload.compiler.frontends.c.planning.plan import KernelPlan
from offload.compiler.frontends.c.planning.roles import BY_ADDRESS, Role
from offload.compiler.frontends.c.reading.tree import Symbol, SyntaxNode, name_parts


class _Host(Serial):
    """What the two forms of the serial code share."""

    def __init__(self, plan: KernelPlan) -> None:
        super().__init__(plan.teams)
        self.plan = plan
        self.global_numbers = {each: n for n, each in enumerate(plan.program.globals)}

    def place(self, variable: Symbol) -> str:
        """A variable's own name, or for a global an expression that no local name can hide."""
        if variable in self.global_numbers:
            return f"ofl::global(lib::user::{variable.name}, {self.global_numbers[variable]})"
        return variable.name if variable.function else f"lib::user::{variable.name}"

    def globals_in(self, function: SyntaxNode) -> list[Symbol]:
        hidden = {each.name for each in self.program.functions[function].parameters}
        names = dict.fromkeys(name.variable for name in function.walk("identifier"))
        return [v for v in names if v and v in self.global_numbers and v.name not in hidden]


class NativeWriter(_Host):
    """Writes plain code, with its own copy of each function, for pointers into the mirrors."""

    def identifier(self, node: SyntaxNode) -> str:
        head = node.inside("function_declarator")
        is_declared = head and name_parts(head["declarator"])[1] is node
        if is_declared or any(each.is_defined for each in node.functions):
            return f"ofl_native_{node.text}"
        return super().identifier(node)

    def prologue(self, function: SyntaxNode) -> str:
        used = (
            f"auto &{each.name} = ofl::hosted_object({self.place(each)}, false); "
            for each in self.globals_in(function)
        )
        return "".join(used) + super().prologue(function)


class DriverWriter(_Host):
    def __init__(self, plan: KernelPlan) -> None:
        super().__init__(plan)
        self.native = NativeWriter(plan)
        self.sites = LaunchSites(plan, self, self.native)
        self.homed = {
            variable
            for kernel in plan.kernels.values()
            for variable, role in kernel.roles.items()
            if role in BY_ADDRESS or (role is Role.FIRST and variable.type.is_array)
        }
        for variable in self.program.names.variables:
            is_object = not (variable.is_type or variable.type.is_variable_array)
            if variable.function and is_object and LvalueUse.ADDRESS in uses(variable):
                self.homed.add(variable)
        self.homed -= {v for v in self.homed if v.type.is_reference or not v.function}

    def is_remote(self, variable: Symbol) -> bool:
        """Whether the variable itself is in device memory."""
        is_global = variable in self.global_numbers
        return is_global or variable in self.homed or variable.type.is_reference

    def emit(self, node: SyntaxNode) -> str:
        if (text := self.sites.site(node)) is not None:
            return text
        text = super().emit(node)
        if not is_lvalue(node) or whole(node) is not node:
            return text
        holder, use = origin(node), use_of(node)
        if use in (LvalueUse.NONE, LvalueUse.ADDRESS) or not is_lvalue(holder):
            return text
        if holder.variable and not self.is_remote(holder.variable):
            return text
        is_named = "" if holder.variable else ", false"
        return f"ofl::{'get' if use is LvalueUse.READ else 'put'}({text}{is_named})"

    def identifier(self, node: SyntaxNode) -> str:
        variable = self.declared.get(node)
        return f"ofl_start_{node.text}" if variable in self.homed else super().identifier(node)

    def source(self) -> str:
        """Globals come before all functions, since a site may name those of a later callee."""
        program = self.program
        functions = [each for each in program.items if _is_function(each)]
        paged = {each: self.emit(each) for each in functions}
        needed = {each.name for each in self.sites.native_functions}
        text = ""
        for item in functions:
            if name_parts(next(item.walk("function_declarator"))["declarator"])[1].text in needed:
                text += f"{line_mark(item.line)}{self.native.emit(item)};\n"
            text += "".join(map(kernels.struct, self.plan.kernels_in(item)))
            text += f"{line_mark(item.line)}{paged[item]};\n"
        homes = "".join(
            f"ofl::Result<{self.base_type(each.declaration)}> result{number}(at[{number}]); "
            for number, each in enumerate(program.entry.parameters)
            if each.type.is_reference
        )
        others = [each for each in program.items if each not in paged]
        return Serial(self.teams).unit(others, text + self.entry(homes))

    def prologue(self, function: SyntaxNode) -> str:
        used = (f"auto &{each.name} = {self.place(each)}; " for each in self.globals_in(function))
        return "".join(used) + super().prologue(function)

    def receive(self, parameter: Symbol) -> str:
        if parameter in self.homed and not parameter.type.has_variable_rows:
            return self.bind(parameter, parameter.name, True)
        return super().receive(parameter)

    def define(self, variable: Symbol, value: str) -> str:
        start = f"ofl_start_{variable.name}"
        return f"auto {start} = {value}; {self.bind(variable, start, True)}"

    def is_special(self, variable: Symbol) -> bool:
        return variable in self.homed or super().is_special(variable)

    def declare(self, node: SyntaxNode, declarator: SyntaxNode, variable: Symbol) -> str:
        text = super().declare(node, declarator, variable)
        if variable in self.homed and not variable.type.has_variable_rows:
            text += self.bind(variable, f"ofl_start_{variable.name}", bool(variable.value))
        return text

    def read(self, variable: Symbol) -> str:
        return f"ofl::get({variable.name})" if self.is_remote(variable) else variable.name

    def write(self, variable: Symbol, prefix: str = "") -> str:
        name = prefix + variable.name
        return f"ofl::put({name})" if self.is_remote(variable) else name

    def bind(self, variable: Symbol, storage: str, has_value: bool) -> str:
        if not self.is_remote(variable):
            return super().bind(variable, storage, has_value)
        name = variable.name
        home = f"ofl::Home ofl_home_{name}({storage}, {str(has_value).lower()})"
        return f"{home}; auto &{name} = ofl_home_{name}.place(); "


def _is_function(item: SyntaxNode) -> bool:
    inner = item.children[-1] if item.kind == "template_declaration" else item
    return inner.kind == "function_definition" or is_prototype(inner)


def driver_source(plan: KernelPlan) -> str:
    """C++ for the host that exports `ofl_call`, and `ofl_instance` to name its kernels."""
    points_backwards = BACKWARDS in plan.program.features(plan.program.entry.node)
    return headers.for_driver(plan.teams, points_backwards) + DriverWriter(plan).source()
