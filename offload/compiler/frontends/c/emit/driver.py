"""Writes the host's half of a GPU build: the serial code, with a launch in place of each kernel.

Serial code is compiled for the host, so time loops, pointer swaps, calls and jumps need no
translating. Its pointers hold device addresses, so each access to memory goes through
`ofl::get` or `ofl::put`, which keep a copy of the pages in use (memory.h). A variable whose
address is taken, by the source or by a kernel, is given a home in device memory and is reached
the same way. So every pointer is good in a kernel, and the host waits only when it reads
something that a kernel may have written.
"""

from __future__ import annotations

from offload.compiler.frontends.c.analysis.lvalues import CHANGES, LvalueUse, is_lvalue
from offload.compiler.frontends.c.compiler import header
from offload.compiler.frontends.c.emit import kernels as device_source
from offload.compiler.frontends.c.emit.serial import Serial
from offload.compiler.frontends.c.planning.footprints import (
    Footprint,
    MemoryAccess,
    follows_pointers,
)
from offload.compiler.frontends.c.planning.loop_nests import CountedLoop, integer_name
from offload.compiler.frontends.c.planning.plan import BY_ADDRESS, Kernel, KernelPlan, Role
from offload.compiler.frontends.c.reading.syntax import LOOPS, POINTER, CType, Symbol, SyntaxNode

_COMPARISONS = {"<": "Below", "<=": "AtMost", ">": "Above", ">=": "AtLeast", "!=": "Unequal"}


class Driver(Serial):
    def __init__(self, plan: KernelPlan) -> None:
        super().__init__(plan.program)
        self.plan, self.lvalues = plan, plan.lvalues
        self.homed = {
            variable
            for kernel in plan.kernels.values()
            for variable, role in kernel.roles.items()
            if role in BY_ADDRESS or (role is Role.FIRST and variable.type.is_array)
        }
        for variable in self.program.names.variables:
            if variable.function and not variable.is_type and self._is_lent(variable):
                self.homed.add(variable)
        self.homed -= {v for v in self.homed if v.type.is_reference or not v.function}

    def _is_lent(self, variable: Symbol) -> bool:
        kernels = [each.body for each in self.plan.kernels.values() if each.declared]
        return not variable.type.is_variable_array and any(
            self.lvalues.use(self.lvalues.whole(mention)) is LvalueUse.ADDRESS
            for mention in variable.mentions
            if not any(body.holds(mention) for body in kernels)
        )

    def _is_remote(self, variable: Symbol) -> bool:
        return variable in self.homed or variable.type.is_reference or variable in self.plan.globals

    # Serial code

    def emit(self, node: SyntaxNode) -> str:
        if kernel := self.plan.kernels.get(node):
            return self._launch(kernel)
        text = super().emit(node)
        if not is_lvalue(node) or self.lvalues.whole(node) is not node:
            return text
        origin, use = self.lvalues.origin(node), self.lvalues.use(node)
        if use in (LvalueUse.NONE, LvalueUse.ADDRESS) or not is_lvalue(origin):
            return text
        if origin.variable and not self._is_remote(origin.variable):
            return text
        # A named variable may be a copy on the host's stack, so its address is not checked. A
        # pointer that leads outside device memory is a mistake.
        checked = "" if origin.variable else "<true>"
        return f"ofl::{'get' if use is LvalueUse.READ else 'put'}{checked}({text})"

    def identifier(self, node: SyntaxNode) -> str:
        variable = self.declared.get(node)
        return f"ofl_start_{node.text}" if variable in self.homed else super().identifier(node)

    def item(self, node: SyntaxNode) -> str:
        defined = [function for function in self.program.functions if node.holds(function.node)]
        if defined and defined[0] not in self.plan.on_host:
            return ""
        if not defined:
            return Serial(self.program).emit(node)
        inside = (kernel for kernel in self.plan.kernels.values() if node.holds(kernel.node))
        structs = "".join(map(device_source.struct, inside))
        return f'{structs}#line {node.line} "source.c"\n{self.emit(node)}'

    def prologue(self, function: SyntaxNode) -> str:
        used = (
            f"auto &{each.name} = ofl::global(lib::user::{each.name}, {number}); "
            for number, each in enumerate(self.plan.globals)
            if any(map(function.holds, each.mentions))
        )
        return "".join(used) + super().prologue(function)

    def receive(self, parameter: Symbol) -> str:
        if parameter in self.homed and not parameter.type.has_variable_rows:
            return self._home(parameter, parameter.name)
        return super().receive(parameter)

    def define(self, variable: Symbol, value: str) -> str:
        start = f"ofl_start_{variable.name}"
        return f"auto {start} = {value}; {self.bind(variable, start)}"

    def is_special(self, variable: Symbol) -> bool:
        return variable in self.homed or super().is_special(variable)

    def declare(self, node: SyntaxNode, declarator: SyntaxNode, variable: Symbol) -> str:
        text = super().declare(node, declarator, variable)
        if variable in self.homed and not variable.type.has_variable_rows:
            text += self._home(variable, f"ofl_start_{variable.name}")
        return text

    @staticmethod
    def _home(variable: Symbol, start: str) -> str:
        name = variable.name
        return f"ofl::Home ofl_home_{name}({start}); auto &{name} = ofl_home_{name}.place(); "

    def read(self, variable: Symbol) -> str:
        return f"ofl::get({variable.name})" if self._is_remote(variable) else variable.name

    def write(self, variable: Symbol) -> str:
        return f"ofl::put({variable.name})" if self._is_remote(variable) else variable.name

    def bind(self, variable: Symbol, storage: str) -> str:
        if self._is_remote(variable):
            return self._home(variable, storage)
        return super().bind(variable, storage)

    def entry(self) -> str:
        homes = "".join(
            f"ofl::Result<{self.base_type(each.declaration)}> result{number}(at[{number}]); "
            for number, each in enumerate(self.program.entry.parameters)
            if each.type.is_reference
        )
        return super().entry().replace("{ ", "{ " + homes, 1)

    # Launches

    def _launch(self, kernel: Kernel) -> str:
        entered = "".join(
            f" && {self._enter(loop, axis)}"
            for axis, loop in enumerate(kernel.loops, 3 - len(kernel.loops))
        )
        proof = f"ofl::Proof ofl_proof(ofl_nest, {len(kernel.loops)}, {kernel.declared}); "
        if kernel.footprint:
            proof += self._describe(kernel, kernel.footprint)
        start = f"ofl::launch({self._instance(kernel)}, ofl_proof, {self._options(kernel)}); "
        finals = self._final_indices(kernel)
        if kernel.declared:
            work = f"if (true{entered}) {{ {proof}{start}}} {finals}"
        else:
            here = Serial.emit(self, kernel.node)
            body_loops = any(each.kind in LOOPS for each in self.program.executed(kernel.body))
            worth = f"ofl::worth_launching(ofl_nest, {str(body_loops).lower()})"
            work = (
                f"bool ofl_done = false; if (true{entered} && {worth}) "
                f"{{ {proof}if ((ofl_done = ofl_proof.allows_launch())) {{ {start}{finals}}} }} "
                f'if (!ofl_done) {{\n#line {kernel.node.line} "source.c"\n{here} }}'
            )
        last_line = kernel.node.line + kernel.node.text.count("\n")
        nest = "ofl::Nest ofl_nest = {{}, {}, {1, 1, 1}}; "
        return f'{{ {nest}{work} }}\n#line {last_line} "source.c"\n'

    def _enter(self, loop: CountedLoop, axis: int) -> str:
        step = f"{loop.sign}(long long)({self.emit(loop.step) if loop.step else 1})"
        return (
            f"ofl::enter(ofl_nest, {axis}, ({loop.index_type})({self.emit(loop.first)}), "
            f"ofl::{_COMPARISONS[loop.comparison]}, ({self.emit(loop.bound)}), {step})"
        )

    def _final_indices(self, kernel: Kernel) -> str:
        """Code that gives each non-private index the value that the serial loops would leave."""
        private, text = self.privates(kernel.node), ""
        for axis, loop in enumerate(kernel.loops, 3 - len(kernel.loops)):
            index = loop.index
            if index not in private and not kernel.node.holds(index.node):
                text += f"ofl::leave(ofl_nest, {axis}, {self.write(index)}); "
        return text

    def _instance(self, kernel: Kernel) -> str:
        types, values = ["void"], ["ofl_nest"]
        for variable, role in kernel.roles.items():
            name = variable.name
            if role is Role.TYPE:
                types.append(name)
            elif role is Role.CONSTANT and variable in self.homed:
                types += [f"ofl::Plain<decltype({name})>", f"ofl_start_{name}"]
            elif role in (Role.CONSTANT, Role.PRIVATE):
                types.append(f"ofl::Plain<decltype({name})>")
                types += [name] * (role is Role.CONSTANT)
            else:
                value = f"&{name}" if role in BY_ADDRESS else name
                if role not in BY_ADDRESS and self._is_remote(variable):
                    value = f"ofl::latest({name})"
                types.append(f"ofl::Plain<decltype({value})>")
                values.append(value)
        return f"{kernel.name}<{', '.join(types)}>{{{', '.join(values)}}}"

    def _options(self, kernel: Kernel) -> str:
        lvalues = self.lvalues
        code = [*kernel.parts, *(f.node for f in self.program.reached(kernel.node))]
        changes_global = any(
            not lvalues.uses(variable, part).isdisjoint(CHANGES) and not variable.is_const
            for variable in self.plan.globals
            for part in code
            if not variable.type.is_array
        )
        indirect = follows_pointers(lvalues, kernel.node) or any(
            variable.type.holds_pointer() and any(map(part.holds, variable.mentions))
            for variable in self.plan.globals
            for part in code
        )
        is_heavy = Role.REDUCTION in kernel.roles.values()
        flags = (changes_global or indirect, is_heavy)
        return ", ".join(str(flag).lower() for flag in flags)

    def _describe(self, kernel: Kernel, footprint: Footprint) -> str:
        facts = [self._access(kernel, access) for access in footprint.accesses]
        own = [*footprint.own, *footprint.indices]
        for each in sorted(own, key=lambda variable: variable.node.start):
            if self._is_remote(each) and not kernel.node.holds(each.node):
                facts.append(f"ofl_proof.object({each.name}, true); ")
        for each in footprint.anywhere:
            if each.is_constant or (each in own and kernel.roles.get(each) is not Role.FIRST):
                continue
            if self._is_remote(each) and each not in own:
                facts.append(f"ofl_proof.object({each.name}, false); ")
            type_ = self.lvalues.type_of(each.mentions[0])
            if type_.is_variable_array or type_ == CType() or type_.layers[:1] == (POINTER,):
                facts.append(f"ofl_proof.anywhere({self.read(each)}); ")
        return "".join(dict.fromkeys(facts))

    def _access(self, kernel: Kernel, access: MemoryAccess) -> str:
        lines = [
            f"{loop.index_type} {loop.index.name} = ofl_at[{axis}];"
            for axis, loop in enumerate(kernel.loops, 3 - len(kernel.loops))
        ]
        for variable, value in access.address.needs.items():
            type_ = self.lvalues.type_of(variable.mentions[0])
            name = "auto" if type_.layers else integer_name(type_.base)
            lines.append(f"{name} {variable.name} = {self.emit(value)};")
        lines.append(f"return &{Serial.emit(self, access.lvalue)};")
        body = "".join(f"{{ {line} " for line in lines) + "}" * len(lines)
        writes = str(access.writes).lower()
        return f"ofl_proof.linear({writes}, [&](const long long *ofl_at) {body}); "


def driver_source(plan: KernelPlan) -> str:
    """C++ for the host that exports `ofl_call`, and `ofl_instance` to name its kernels."""
    driver = Driver(plan)
    names = ("support.h", "host.h", "memory.h", "proof.h", "launch.h", "library.h")
    headers = "#define OFL_DRIVER\n" + "".join(map(header, names))
    return headers + driver.unit(plan.program.items, driver.entry())
