"""Writes C source back as C++.

Text is copied from the source except where a method named after the node's kind says otherwise, so
the compiler, not this package, decides what an expression means.
"""

from __future__ import annotations

from collections.abc import Iterable

from offload.clauses.c_types import INT
from offload.compiler.frontends.c.analysis.checks import is_prototype, is_vla_size
from offload.compiler.frontends.c.analysis.program import CProgram
from offload.compiler.frontends.c.analysis.symbols import qualifiers, unwrap
from offload.compiler.frontends.c.reading.tree import (
    POINTER,
    UNKNOWN,
    VOID,
    CType,
    Symbol,
    SyntaxNode,
    library_name,
    name_parts,
)
from offload.compiler.frontends.c.reading.types import is_c_function, type_of

# C++ gives some of these expressions a type that is narrower than `int`.
_INT_IN_C = ("char_literal", "binary_expression", "unary_expression", "conditional_expression")


def line_mark(line: int) -> str:
    """Makes a compiler's messages about the text that follows name a line of the source."""
    return f'\n#line {line} "source.c"\n'


class Copier:
    """Knows nothing of OpenMP. It supplies what C has and C++ lacks."""

    def __init__(self, program: CProgram) -> None:
        self.program = program
        self.declared = program.names.declared

    def emit(self, node: SyntaxNode) -> str:
        return self.plain(node)

    def plain(self, node: SyntaxNode) -> str:
        """The node without its own directives."""
        text: str = getattr(self, node.kind, self.copy)(node)
        return text

    def copy(self, node: SyntaxNode, changes: dict[SyntaxNode, str] | None = None) -> str:
        """The node's text, with each child emitted or else replaced by its entry in `changes`."""
        code, parts, at = node.source.code, [], node.start
        for child in node.children:
            text = changes[child] if changes and child in changes else self.emit(child)
            parts += [code[at : child.start], text]
            at = child.end
        return "".join(parts) + code[at : node.end]

    def unit(self, items: Iterable[SyntaxNode], extra: str = "") -> str:
        """Top-level declarations, inside the namespace where the library is in scope."""
        parts = (f"{line_mark(item.line)}{self.item(item)};" for item in items)
        return f'namespace lib::user {{{"".join(parts)}\n#line 1 "generated"\n{extra}}}\n'

    def item(self, node: SyntaxNode) -> str:
        return self.emit(node)

    def entry(self, start: str = "") -> str:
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
        if function.result != CType(VOID):
            call = f"ofl::store(result, {call})"
        return f"void ofl_body(void **at, void *result) {{ {start}{call}; }}\n"

    def identifier(self, node: SyntaxNode) -> str:
        # A global on a GPU cannot be initialised by a call, so each use of its name is replaced by
        # its formula.
        variable = node.variable
        if variable and variable.is_formula and variable.value:
            return f"(({self.base_type(variable.declaration)})({self.emit(variable.value)}))"
        return node.text

    def call_expression(self, node: SyntaxNode) -> str:
        if is_c_function(node):
            return self.copy(node, {node["function"]: f"ofl_c_{library_name(node)}"})
        return self.copy(node)

    def init_declarator(self, node: SyntaxNode) -> str:
        variable = self.declared.get(node["declarator"])
        return self.copy(node, {node["value"]: "0"} if variable and variable.is_formula else None)

    def type_qualifier(self, node: SyntaxNode) -> str:
        return "" if node.text == "mutable" else node.text  # See `declarations_settled`.

    def decltype(self, node: SyntaxNode) -> str:
        return f"ofl::Plain<{self.copy(node)}>"

    def compound_literal_expression(self, node: SyntaxNode) -> str:
        return f"ofl::Plain<{self.emit(node['type'])}>{self.emit(node['value'])}"

    def function_definition(self, node: SyntaxNode) -> str:
        # C lets a function end without a value, which in C++ is undefined.
        start, end, body = self.prologue(node), self._no_value(node), node["body"]
        text = self.copy(node, {body: f"{{ {{ {start}{self.emit(body)} }} {end} }}"})
        return text if node.get("type") else f"int {text}"

    def return_statement(self, node: SyntaxNode) -> str:
        function = node.inside("function_definition")
        return (function and not node.children and self._no_value(function)) or self.copy(node)

    def _no_value(self, function: SyntaxNode) -> str:
        result = self.program.functions[function].result
        return "return {};" if result.layers or result.base not in (VOID, UNKNOWN) else ""

    def prologue(self, function: SyntaxNode) -> str:
        return "".join(map(self.receive, self.program.functions[function].parameters))

    # Variable-length arrays

    def base_type(self, declaration: SyntaxNode) -> str:
        const = "const " if "const" in qualifiers(declaration) else ""
        return const + self.emit(declaration["type"])

    def rows(self, declaration: SyntaxNode, type_: CType, address: str) -> str:
        """C++ for an object that is indexed like a pointer to rows of variable length."""
        sizes = ", ".join(f"(long long)({self.emit(size)})" for size in type_.extents)
        element = self.base_type(declaration)
        return f"ofl::Rows<{element}, {len(type_.extents)}>({address}, {sizes})"

    def sizeof_expression(self, node: SyntaxNode) -> str:
        operand = node.children[-1].bare
        if is_vla_size(node) and operand.variable:
            return f"ofl_memory_{operand.text}.size"
        if operand.kind != "type_descriptor" and type_of(operand).is_variable_array:
            return f"ofl::row_size({self.emit(operand['argument'])})"
        if operand.variable and operand.variable.type.has_variable_rows:
            return "sizeof(void *)"
        if node.source.is_c and type_of(operand).code == INT and operand.kind in _INT_IN_C:
            return "sizeof(int)"
        return self.copy(node)

    def pointer_expression(self, node: SyntaxNode) -> str:
        if node.operator == "&" and type_of(node["argument"]).is_variable_array:
            return f"ofl::Any{{(void *)ofl::address({self.emit(node['argument'])})}}"
        return self.copy(node)

    def parameter_declaration(self, node: SyntaxNode) -> str:
        name, type_ = unwrap(node.get("declarator"), CType())
        if type_.has_variable_rows or _has_star_extent(type_):
            return f"ofl::Flat ofl_flat_{name.text if name else node.start}"
        outermost = type_.layers[0] if type_.layers and not type_.is_reference else None
        if outermost and (size := outermost.get("size")):
            # The outermost size of a parameter means nothing, and C++ requires a constant there.
            code = node.source.code
            return (
                code[node.start : code.rindex("[", 0, size.start) + 1] + code[size.end : node.end]
            )
        return node.text

    def for_statement(self, node: SyntaxNode, changes: dict[SyntaxNode, str] | None = None) -> str:
        start = node.get("initializer")
        if not start or start.kind != "declaration" or not self._is_split(start):
            return self.copy(node, changes)
        return f"{{ {self.emit(start)}{self.copy(node, {start: ';', **(changes or {})})} }}"

    def receive(self, parameter: Symbol) -> str:
        """The code that prepares a parameter before the function's first statement."""
        if not parameter.type.has_variable_rows:
            return ""
        rows = self.rows(parameter.declaration, parameter.type, f"ofl_flat_{parameter.name}")
        return self.define(parameter, rows)

    def define(self, variable: Symbol, value: str) -> str:
        return f"auto {variable.name} = {value}; "

    def cast_expression(self, node: SyntaxNode) -> str:
        type_ = type_of(node)
        if type_.has_variable_rows:
            return self.rows(node["type"], type_, self.emit(node["value"]))
        is_null = type_ == CType(VOID, (POINTER,)) and node["value"].bare.text == "0"
        if is_null:
            return "NULL"
        if _has_star_extent(type_):
            return f"ofl::Any{{(void *)({self.emit(node['value'])})}}"
        return self.copy(node)

    def declaration(self, node: SyntaxNode) -> str:
        if is_prototype(node):
            names = (name_parts(each["declarator"])[1] for each in node.walk("function_declarator"))
            is_defined = any(each.is_defined for each in self.program.names.named[next(names).text])
            return self.copy(node) if is_defined else ";"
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

    def _element_type(self, array: Symbol) -> str:
        return self.base_type(array.declaration) + " *" * array.type.layers.count(None)

    def bytes_of(self, array: Symbol) -> str:
        """The size of a variable-length array, as its declaration works it out."""
        sizes = (layer["size"] for layer in array.type.layers if layer)
        count = " * ".join(f"(long long)({self.emit(size)})" for size in sizes)
        return f"{count} * (long long)sizeof({self._element_type(array)})"

    def memory_of(self, array: Symbol) -> str:
        """Declares the memory of a variable-length array."""
        return f"ofl::Scratch ofl_memory_{array.name}({self.bytes_of(array)}); "

    def declare(self, node: SyntaxNode, declarator: SyntaxNode, variable: Symbol) -> str:
        """A separate declaration for one of the variables that `node` declares."""
        name, type_ = variable.name, variable.type
        if type_.is_variable_array:
            value = f"({self._element_type(variable)} *)ofl_memory_{name}.at"
            if type_.extents:
                value = self.rows(node, type_, value)
            return f"{self.memory_of(variable)}auto {name} = {value}; "
        if type_.has_variable_rows:
            value = self.emit(variable.value) if variable.value else "(void *)0"
            return self.define(variable, self.rows(node, type_, value))
        const = "const " if "constexpr" in qualifiers(node) else ""
        return f"{const}{self.base_type(node)} {self.emit(declarator)}; "


def _has_star_extent(type_: CType) -> bool:
    return any(layer and not layer.get("size") for layer in type_.layers[1:])
