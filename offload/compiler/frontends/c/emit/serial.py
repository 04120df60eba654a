"""Writes the source back as C++ that one thread runs. This is the whole of the host build.

Text is copied from the source except where a method named after the node's kind says otherwise,
so the compiler, not this package, decides what an expression means. The GPU's two halves are
subclasses.
"""

from __future__ import annotations

from collections.abc import Iterable

from offload.compiler.frontends.c.analysis.flow import updates
from offload.compiler.frontends.c.analysis.program import CProgram, is_prototype
from offload.compiler.frontends.c.analysis.symbols import qualifiers, unwrap
from offload.compiler.frontends.c.compiler import header
from offload.compiler.frontends.c.planning.loop_nests import loop_index
from offload.compiler.frontends.c.reading.syntax import CType, Symbol, SyntaxNode


class Serial:
    def __init__(self, program: CProgram) -> None:
        self.program = program
        self.declared = program.names.declared

    def emit(self, node: SyntaxNode) -> str:
        text: str = getattr(self, node.kind, self.copy)(node)
        return self.directed(node, text) if node.directives else text

    def copy(self, node: SyntaxNode, changes: dict[SyntaxNode, str] | None = None) -> str:
        """The node's text, with each child emitted or else replaced by its entry in `changes`."""
        parts, at = [], node.start
        for child in node.children:
            text = changes[child] if changes and child in changes else self.emit(child)
            parts += [node.code[at : child.start].decode(), text]
            at = child.end
        return "".join(parts) + node.code[at : node.end].decode()

    def unit(self, items: Iterable[SyntaxNode], extra: str = "") -> str:
        """Top-level declarations, inside the namespace where the library is in scope."""
        parts = (f'#line {item.line} "source.c"\n{self.item(item)};\n' for item in items)
        return f'namespace lib::user {{\n{"".join(parts)}#line 1 "generated"\n{extra}}}\n'

    def item(self, node: SyntaxNode) -> str:
        return self.emit(node)

    def entry(self) -> str:
        """The source of `ofl_body`, which calls the entry function on behalf of ctypes.

        Its parameter `at` holds the address of each array and each scalar.
        """
        function = self.program.entry
        arguments = ", ".join(
            f"ofl::Any{{at[{number}]}}"
            if each.type.layers
            else f"*({self.base_type(each.declaration)} *)at[{number}]"
            for number, each in enumerate(function.parameters)
        )
        call = f"lib::user::{function.name}({arguments})"
        if function.result != CType("V"):
            call = f"ofl::store(result, {call})"
        return f"void ofl_body(void **at, void *result) {{ {call}; }}\n"

    def identifier(self, node: SyntaxNode) -> str:
        # A global on a GPU cannot be initialised by a call, so each use of its name is replaced by
        # its formula.
        variable = node.variable
        if variable and variable.is_formula and variable.value:
            return f"(({self.base_type(variable.declaration)})({self.emit(variable.value)}))"
        return node.text

    def init_declarator(self, node: SyntaxNode) -> str:
        variable = self.declared.get(node["declarator"])
        return self.copy(node, {node["value"]: "0"} if variable and variable.is_formula else None)

    def storage_class_specifier(self, node: SyntaxNode) -> str:
        return "" if node.text == "register" else node.text

    def compound_literal_expression(self, node: SyntaxNode) -> str:
        return f"ofl::Plain<{self.emit(node['type'])}>{self.emit(node['value'])}"

    # Private variables

    def privates(self, node: SyntaxNode) -> dict[Symbol, bool]:
        """The variables that are private to a statement, each with whether it is firstprivate."""
        found: dict[Symbol | None, bool] = {}
        listed = self.program.names.listed
        for directive in node.directives:
            if "for" in directive.words:
                loop = node
                for _ in range(directive.collapse):
                    if loop.kind == "for_statement":
                        found[loop_index(loop)] = False
                        loop = (loop["body"].statements or [loop])[0]
            found |= {listed[node, name]: False for name in directive.private}
            found |= {listed[node, name]: True for name in directive.firstprivate}
            for name in directive.lastprivate:
                found.pop(listed[node, name], None)
        return {v: first for v, first in found.items() if v and not node.holds(v.node)}

    def directed(self, node: SyntaxNode, text: str) -> str:
        region = None if node.directive("for") else node.directive("parallel")
        for name, operation in region.reductions.items() if region else ():
            variable = self.program.names.listed[node, name]
            # A single thread can reduce in place, unless the region also reads or sets the thread's
            # partial result.
            if variable and variable.type.is_number and updates(node, variable) is None:
                was, now, to = f"ofl_was_{name}", self.read(variable), self.write(variable)
                start = f"auto {was} = {now}; {to} = ofl::{operation}::identity({was});"
                text = f"{{ {start} {text} {to} = ofl::{operation}()({was}, {now}); }}"
        copies = "".join(self.shadow(v, first) for v, first in self.privates(node).items())
        return f"{{ {copies}{text} }}" if copies else text

    def shadow(self, variable: Symbol, starts_equal: bool) -> str:
        """Declares a private copy that hides `variable`."""
        name = variable.name
        if variable.is_const:
            return ""
        if variable.type.is_variable_array:
            raise variable.node.refuse(
                "unsupported construct", f"declare {name} inside the loop to make it private"
            )
        start = f"({self.read(variable)})" if starts_equal else ""
        box = f"ofl::Box<decltype({name})> ofl_own_{name}{start}; "
        return box + self.bind(variable, f"ofl_own_{name}.value")

    def read(self, variable: Symbol) -> str:
        return variable.name

    def write(self, variable: Symbol) -> str:
        return variable.name

    def bind(self, variable: Symbol, storage: str) -> str:
        return f"auto &{variable.name} = {storage}; "

    # Variable-length arrays, which C++ lacks

    def base_type(self, declaration: SyntaxNode) -> str:
        const = "const " if "const" in qualifiers(declaration) else ""
        return const + self.emit(declaration["type"])

    def rows(self, declaration: SyntaxNode, type_: CType, address: str) -> str:
        """C++ for an object that is indexed like a pointer to rows of variable length."""
        sizes = ", ".join(f"(long long)({self.emit(size)})" for size in type_.extents)
        element = self.base_type(declaration)
        return f"ofl::Rows<{element}, {len(type_.extents)}>({address}, {sizes})"

    def parameter_declaration(self, node: SyntaxNode) -> str:
        name, type_ = unwrap(node.get("declarator"), CType())
        if type_.has_variable_rows or self._has_star_extent(type_):
            return f"ofl::Flat ofl_flat_{name.text if name else node.start}"
        size = type_.layers[0].get("size") if type_.layers and type_.layers[0] else None
        if size:
            # The outermost size of a parameter means nothing, and C++ requires a constant there.
            return (node.code[node.start : size.start] + node.code[size.end : node.end]).decode()
        return node.text

    def optional_parameter_declaration(self, node: SyntaxNode) -> str:
        return node.text

    @staticmethod
    def _has_star_extent(type_: CType) -> bool:
        return any(layer and not layer.get("size") for layer in type_.layers[1:])

    def function_definition(self, node: SyntaxNode) -> str:
        start, body = self.prologue(node), node["body"]
        return self.copy(node, {body: f"{{{{ {start}{self.emit(body)} }}}}"} if start else None)

    def prologue(self, function: SyntaxNode) -> str:
        parameters = next(f.parameters for f in self.program.functions if f.node is function)
        return "".join(map(self.receive, parameters))

    def for_statement(self, node: SyntaxNode) -> str:
        start = node.get("initializer")
        if not start or start.kind != "declaration" or not self._is_split(start):
            return self.copy(node)
        return f"{{ {self.emit(start)}{self.copy(node, {start: ';'})} }}"

    def receive(self, parameter: Symbol) -> str:
        """The code that prepares a parameter before the function's first statement."""
        if not parameter.type.has_variable_rows:
            return ""
        rows = self.rows(parameter.declaration, parameter.type, f"ofl_flat_{parameter.name}")
        return self.define(parameter, rows)

    def define(self, variable: Symbol, value: str) -> str:
        return f"auto {variable.name} = {value}; "

    def cast_expression(self, node: SyntaxNode) -> str:
        type_ = self.program.names.casts[node["type"]]
        if type_.has_variable_rows:
            return self.rows(node["type"], type_, self.emit(node["value"]))
        if self._has_star_extent(type_):
            return f"ofl::Any{{(void *)({self.emit(node['value'])})}}"
        return self.copy(node)

    def declaration(self, node: SyntaxNode) -> str:
        if is_prototype(node):
            in_block = node.parent and node.parent.kind == "compound_statement"
            names = [each["declarator"].text for each in node.walk("function_declarator")]
            return ";" if in_block and not self.program.named(names[0]) else self.copy(node)
        if not self._is_split(node):
            return self.copy(node)
        parts = (self.declare(node, each, self._declares(each)) for each in node.all("declarator"))
        return "".join(parts)

    def _is_split(self, declaration: SyntaxNode) -> bool:
        return any(self.is_special(self._declares(each)) for each in declaration.all("declarator"))

    def _declares(self, declarator: SyntaxNode) -> Symbol:
        name = unwrap(declarator, CType())[0]
        assert name
        return self.declared[name]

    def is_special(self, variable: Symbol) -> bool:
        return variable.type.is_variable_array or variable.type.has_variable_rows

    def declare(self, node: SyntaxNode, declarator: SyntaxNode, variable: Symbol) -> str:
        """A separate declaration for one of the variables that `node` declares."""
        name, type_, element = variable.name, variable.type, self.base_type(node)
        if type_.is_variable_array and type_.layers[0]:
            sizes = [type_.layers[0]["size"], *type_.extents]
            count = " * ".join(f"(long long)({self.emit(size)})" for size in sizes)
            if None in type_.layers:
                element += " *" * type_.layers.count(None)
            value = f"({element} *)ofl_memory_{name}.at"
            if type_.extents:
                value = self.rows(node, type_, value)
            memory = f"ofl::Scratch ofl_memory_{name}({count} * sizeof({element})); "
            return f"{memory}auto {name} = {value}; "
        if type_.has_variable_rows:
            value = self.emit(variable.value) if variable.value else "(void *)0"
            return self.define(variable, self.rows(node, type_, value))
        const = "const " if "constexpr" in qualifiers(node) else ""
        return f"{const}{element} {self.emit(declarator)}; "


def host_source(program: CProgram) -> str:
    """C++ for the host, with `ofl_call` as its one exported function."""
    serial = Serial(program)
    headers = "".join(map(header, ("support.h", "host.h", "library.h")))
    return headers + serial.unit(program.items, serial.entry())
