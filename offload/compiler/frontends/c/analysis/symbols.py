"""Reads declarations, and binds each identifier to the symbol that it means."""

from __future__ import annotations

from collections import ChainMap
from dataclasses import dataclass, replace

from offload.compiler.frontends.c import library
from offload.compiler.frontends.c.reading.syntax import (
    POINTER,
    CType,
    Struct,
    Symbol,
    SyntaxNode,
    is_constant,
)


@dataclass(eq=False)
class FunctionSymbol:
    name: str
    node: SyntaxNode
    result: CType
    parameters: list[Symbol]


def takes_a_call(node: SyntaxNode) -> bool:
    return any(
        each.kind == "call_expression" or (each.variable and each.variable.is_formula)
        for each in node.walk()
    )


def callee(call: SyntaxNode) -> str:
    """The name that a call uses, without `std::` or template arguments."""
    return "".join(call["function"].bare.text.split()).removeprefix("std::").partition("<")[0]


def unwrap(declarator: SyntaxNode | None, base: CType) -> tuple[SyntaxNode | None, CType]:
    """The innermost part of a declarator (a name, a function or nothing), and its type."""
    node, result = declarator, base
    while node and node.kind.endswith("_declarator"):
        kind = node.kind.removeprefix("abstract_").removesuffix("_declarator")
        if kind == "function":
            break
        if kind in ("pointer", "array"):
            result = CType(result.base, (node if kind == "array" else POINTER, *result.layers))
        elif kind == "reference":
            result = replace(result, is_reference=True)
        wrapped = node.children[-1:] if kind in ("reference", "parenthesized") else []
        node = wrapped[0] if wrapped else node.get("declarator")
    return node, result


def qualifiers(declaration: SyntaxNode) -> set[str]:
    kinds = ("type_qualifier", "storage_class_specifier")
    return {child.text for child in declaration.children if child.kind in kinds}


class SymbolTable:
    """Walks the tree once, in order, and binds each identifier to its declaration."""

    def __init__(self, root: SyntaxNode) -> None:
        self.functions: list[FunctionSymbol] = []
        self.variables: list[Symbol] = []
        self.declared: dict[SyntaxNode, Symbol] = {}  # Each variable, by its declaring identifier.
        self.structs: dict[str, Struct] = {}
        self.casts: dict[SyntaxNode, CType] = {}
        # The variable for each name in the OpenMP clauses of a statement.
        self.listed: dict[tuple[SyntaxNode, str], Symbol | None] = {}
        self._scope: ChainMap[str, Symbol] = ChainMap()
        self._function: SyntaxNode | None = None
        self._visit(root)

    def _visit(self, node: SyntaxNode) -> None:
        for each in node.directives:
            for name in (*each.private, *each.firstprivate, *each.lastprivate, *each.reductions):
                self.listed[node, name] = self._scope.get(name)
        scoped = node.kind in ("function_definition", "template_declaration") or (
            node.kind.endswith("_statement") and node.kind[:4] not in ("case", "labe")
        )
        if scoped:
            self._scope = self._scope.new_child()
        if node.kind in ("identifier", "type_identifier"):
            node.variable = self._scope.get(node.text)
            if node.variable:
                node.variable.mentions.append(node)
        elif node.kind == "qualified_identifier":
            for arguments in node.walk("template_argument_list"):
                self._visit(arguments)
        elif node.kind == "function_definition":
            self._define(node)
        elif node.kind == "template_declaration":
            self._template(node)
        elif node.kind in ("declaration", "type_definition"):
            self._declare(node)
        elif node.kind == "alias_declaration":
            self._visit(node["type"])
            self._add(node["name"], self.casts[node["type"]], node).is_type = True
        elif node.kind == "type_descriptor":
            self.casts[node] = self._declarator(node.get("declarator"), self._base(node))[1]
        elif node.kind in ("struct_specifier", "union_specifier", "enum_specifier"):
            self._tagged(node)
        else:
            for child in node.children:
                self._visit(child)
        if scoped:
            self._scope = self._scope.parents

    def _add(self, name: SyntaxNode, type_: CType, declaration: SyntaxNode) -> Symbol:
        variable = Symbol(name.text, type_, name, declaration, self._function)
        self._scope[name.text] = variable
        self.variables.append(variable)
        self.declared[name] = variable
        return variable

    def _base(self, declaration: SyntaxNode) -> CType:
        node = declaration.get("type")
        if not node:
            return CType()
        if node.kind in ("struct_specifier", "union_specifier", "enum_specifier"):
            return self._tagged(node)
        self._visit(node)
        words = node.text.removeprefix("std::").split()
        if node.variable:
            return node.variable.type
        if node.kind == "sized_type_specifier" and "double" not in words:
            size = 1 if "char" in words else 2 if "short" in words else 8 if "long" in words else 4
            return CType(f"{'u' if 'unsigned' in words else 'i'}{size}")
        return CType(library.TYPES.get(" ".join(words), CType.base))

    def _tagged(self, node: SyntaxNode) -> CType:
        name, body = node.get("name"), node.get("body")
        result = CType("i4")
        if node.kind != "enum_specifier":
            struct = Struct(name.text if name else "struct", is_union=node.kind[0] == "u")
            result = CType(self.structs.setdefault(name.text if name else str(node.start), struct))
        if name:
            name.variable = self._scope.get(name.text) if not body else None
            if not name.variable or not name.variable.is_type:
                name.variable = Symbol(name.text, result, name, node, self._function)
                name.variable.is_type = True
                self._scope.setdefault(name.text, name.variable)
        for member in body.children if body else ():
            if member.kind == "enumerator":
                for value in member.all("value"):
                    self._visit(value)
                variable = self._add(member["name"], result, member)
                variable.is_const = variable.is_constant = True
            elif member.kind == "field_declaration" and isinstance(result.base, Struct):
                base = self._base(member)
                for declarator in member.all("declarator"):
                    inner, type_ = self._declarator(declarator, base)
                    result.base.fields[inner.text if inner else ""] = type_
        return result

    def _declarator(
        self, declarator: SyntaxNode | None, base: CType
    ) -> tuple[SyntaxNode | None, CType]:
        inner, type_ = unwrap(declarator, base)
        for layer in type_.layers[: len(type_.layers) - len(base.layers)]:
            for size in layer.all("size") if layer else ():
                self._visit(size)
        return inner, type_

    def _declare(self, node: SyntaxNode) -> list[Symbol]:
        base, words, declared = self._base(node), qualifiers(node), []
        for declarator in node.all("declarator"):
            inner, type_ = self._declarator(declarator, base)
            if not inner or inner.kind.endswith("function_declarator"):
                continue
            variable = self._add(inner, type_, node)
            declared.append(variable)
            variable.is_type = node.kind == "type_definition"
            variable.is_const = bool(words & {"const", "constexpr"}) and POINTER not in type_.layers
            if variable.is_parameter and type_.is_array:
                variable.type = CType(type_.base, (POINTER, *type_.layers[1:]))
                variable.is_const = False
            if value := declarator.get("value"):
                self._visit(value)
                variable.value = value
                known = type_.is_number and not type_.is_reference and is_constant(value)
                variable.is_constant = variable.is_const and known
                if variable.is_const and type_.is_number and not self._function:
                    variable.is_formula = takes_a_call(value)
        return declared

    def _template(self, node: SyntaxNode) -> None:
        self._function = node.children[-1]
        for parameter in node["parameters"].children:
            if parameter.kind == "type_parameter_declaration" and parameter.children:
                self._add(parameter.children[0], CType(), parameter).is_type = True
            else:
                for variable in self._declare(parameter):
                    variable.is_const = variable.is_constant = True
        self._visit(node.children[-1])
        self._function = None

    def _define(self, node: SyntaxNode) -> None:
        head, result = unwrap(node["declarator"], self._base(node))
        if not head or head.kind != "function_declarator" or not node.get("body"):
            return
        self._function = node
        parameters = [
            (self._declare(each) or [Symbol("", CType(), each, each, node)])[0]
            for each in head["parameters"].children
            if each.text != "void"
        ]
        self.functions.append(FunctionSymbol(head["declarator"].text, node, result, parameters))
        self._visit(node["body"])
        self._function = None
