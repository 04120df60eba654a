"""One source, read and checked: the entry function and everything that it needs."""

from __future__ import annotations

from collections.abc import Iterator

from offload.compiler.frontends.c import library
from offload.compiler.frontends.c.analysis.symbols import (
    FunctionSymbol,
    SymbolTable,
    callee,
    qualifiers,
    takes_a_call,
    unwrap,
)
from offload.compiler.frontends.c.reading import parsing
from offload.compiler.frontends.c.reading.syntax import POINTER, CType, Symbol, SyntaxNode
from offload.compiler.frontends.c.refusal import Untranslatable

_OBJECTS = {
    "class_specifier", "new_expression", "delete_expression", "this", "lambda_expression",
    "try_statement", "throw_statement", "for_range_loop", "template_type", "namespace_definition",
    "using_declaration", "operator_name", "base_class_clause", "destructor_name",
    "template_method",
}  # fmt: skip
_REFUSED = {
    **dict.fromkeys(_OBJECTS, "C++ objects"),
    "gnu_asm_expression": "intrinsics",
    "bitfield_clause": "unsupported type",
    "abstract_function_declarator": "function pointers",
    "variadic_parameter_declaration": "unsupported construct",
}


class CProgram:
    """A parsed source, with its entry function and the declarations that the entry needs.

    The constructor raises `Untranslatable` unless the entry, and all that it reaches, can run on a
    GPU.
    """

    def __init__(self, source: str, name: str | None) -> None:
        self.source = source
        self.root = parsing.parse(source)
        self.names = SymbolTable(self.root)
        self.entry = self._find_entry(name)
        self.items = self._needed()
        self.functions = [f for f in self.names.functions if self.top(f.node) in self.items]
        for item in self.items:
            for node in item.walk():
                self._check(node)
        for variable in self.names.variables:
            if self.top(variable.node) in self.items:
                _check_variable(variable)

    def named(self, name: str) -> list[FunctionSymbol]:
        """The definitions that a call of `name` may reach."""
        return [function for function in self.names.functions if function.name == name]

    def targets(self, call: SyntaxNode) -> list[FunctionSymbol]:
        return [] if call["function"].kind == "qualified_identifier" else self.named(callee(call))

    def reached(self, node: SyntaxNode) -> list[FunctionSymbol]:
        """Every function that running `node` may call."""
        found: list[FunctionSymbol] = []
        pending = [node]
        while pending:
            for call in pending.pop().walk("call_expression"):
                new = [function for function in self.targets(call) if function not in found]
                found += new
                pending += [function.node for function in new]
        return found

    def executed(self, node: SyntaxNode) -> Iterator[SyntaxNode]:
        """The nodes under `node` and in every function that it may call."""
        for part in (node, *(function.node for function in self.reached(node))):
            yield from part.walk()

    def library_calls(self, node: SyntaxNode) -> set[str]:
        calls = (each for each in self.executed(node) if each.kind == "call_expression")
        return {callee(call) for call in calls if not self.targets(call)}

    def top(self, node: SyntaxNode) -> SyntaxNode:
        """The top-level declaration that holds `node`."""
        while node.parent and node.parent.kind not in ("translation_unit", "declaration_list"):
            node = node.parent
        return node

    def _find_entry(self, name: str | None) -> FunctionSymbol:
        functions = self.names.functions
        found = functions[-1:] if name is None else self.named(name)
        if len(found) != 1:
            has = ", ".join(function.name for function in functions) or "none"
            wanted = f"one function named {name}" if name else "a function"
            raise Untranslatable("no entry", f"expected {wanted}; it defines {has}")
        if self.top(found[0].node).kind == "template_declaration":
            detail = "the entry cannot be a template: add a function that calls it"
            raise found[0].node.refuse("C++ objects", detail)
        return found[0]

    def _needed(self) -> list[SyntaxNode]:
        """The top-level declarations that the entry depends on, in source order."""
        prototypes: dict[str, list[SyntaxNode]] = {}
        for node in self.root.walk("function_declarator", "struct_specifier", "union_specifier"):
            name = node.get("declarator") or node.get("name")
            if name and (node.get("body") or node.kind == "function_declarator"):
                top = self.top(node)
                if node.get("body") or self.named(name.text):
                    in_body = any(each.kind == "compound_statement" for each in node.ancestors())
                    prototypes.setdefault(name.text, []).extend([] if in_body else [top])
        needed: set[SyntaxNode] = set()
        pending = [self.top(self.entry.node)]
        while pending:
            item = pending.pop()
            if item not in needed:
                needed.add(item)
                for node in item.walk("identifier", "type_identifier"):
                    if node.variable:
                        pending.append(self.top(node.variable.node))
                    if not node.variable or node.variable.is_type:
                        pending += prototypes.get(node.text, [])
        return sorted(needed, key=lambda item: item.start)

    def _check(self, node: SyntaxNode) -> None:
        assert node.parent
        if node.kind in _REFUSED:
            what = node.kind.replace("_", " ")
            raise node.refuse(_REFUSED[node.kind], f"a {what} cannot be part of a kernel")
        for (statement, name), variable in self.names.listed.items() if node.directives else ():
            if statement is node and not variable:
                raise node.refuse("unknown name", f"the pragma names {name}, which is not declared")
        if node.kind == "call_expression":
            self._check_call(node)
        elif node.kind in ("identifier", "type_identifier", "qualified_identifier"):
            self._check_name(node)
        elif node.kind == "sized_type_specifier" and "double" in node.text:
            raise node.refuse("unsupported type", "a GPU has no long double")
        elif node.kind == "function_declarator":
            if node["declarator"].kind == "parenthesized_declarator" or any(
                each.kind == "parameter_list" for each in node.ancestors()
            ):
                raise node.refuse("function pointers", "a kernel cannot use a function pointer")
            if any(each.kind == "field_declaration_list" for each in node.ancestors()):
                raise node.refuse("C++ objects", "a struct must be plain data, with no methods")
            if node.parent.kind == "reference_declarator":
                raise node.refuse("C++ objects", "a function cannot return a reference")
        elif node.kind in ("field_declaration_list", "enumerator_list"):
            if any(each.kind == "compound_statement" for each in node.ancestors()):
                raise node.refuse("unsupported type", "define this type outside the function")
        elif node.kind == "string_literal" and not _is_plain_text(node):
            detail = "a string can only be printed, or fill an array of char"
            raise node.refuse("unsupported construct", detail)
        elif node.kind == "compound_literal_expression":
            if self.names.casts.get(node["type"], CType()).layers or node.parent.operator == "&":
                raise node.refuse("unsupported construct", "give this literal a variable")
        elif node.kind == "sizeof_expression":
            for name_node in node.walk("identifier"):
                type_ = name_node.variable.type if name_node.variable else CType()
                if type_.is_variable_array or type_.has_variable_rows:
                    detail = "sizeof a variable-length array: multiply its extents instead"
                    raise node.refuse("unsupported construct", detail)

    def _check_call(self, call: SyntaxNode) -> None:
        function, name = call["function"].bare, callee(call)
        if function.kind == "field_expression":
            raise call.refuse("C++ objects", f"{name} is a method or a function pointer")
        if function.variable and function.variable.is_type:
            return
        if function.variable or function.kind in ("pointer_expression", "subscript_expression"):
            raise call.refuse("function pointers", "a kernel cannot use a function pointer")
        if not (self.targets(call) or name in library.FUNCTIONS or name in library.TYPES):
            otherwise = "C++ objects" if "::" in function.text else "unknown function"
            reason = library.reason_for(name, otherwise)
            raise call.refuse(reason, _ADVICE.get(reason, _ADVICE[""]).format(name))

    def _check_name(self, node: SyntaxNode) -> None:
        assert node.parent
        parent, name = node.parent, "".join(node.text.split()).removeprefix("std::")
        if node.variable:
            misread = parent.kind == "template_function" or (
                node.kind == "type_identifier"
                and parent.parent
                and parent.parent.kind != "template_argument_list"
            )
            if misread and not node.variable.is_type:
                raise node.refuse("syntax", f"{name} reads as a type here: add brackets")
            return
        outer = next(a for a in node.ancestors() if a.kind != "parenthesized_expression")
        if (
            (outer.kind == "call_expression" and outer["function"].holds(node))
            or node.role in ("declarator", "name")
            or parent.kind.endswith(("reference_declarator", "parenthesized_declarator"))
            or parent.kind == "type_parameter_declaration"
            or name in (*library.TYPES, *library.CONSTANTS, *library.STREAMS)
            or self._in_prototype(node)
        ):
            return
        if self.named(name):
            raise node.refuse("function pointers", "a kernel cannot use a function pointer")
        kind = "unknown type" if node.role == "type" else "unknown name"
        reason = library.reason_for(node.text, kind)
        raise node.refuse(reason, _ADVICE.get(reason, _ADVICE[""]).format(node.text))

    @staticmethod
    def _in_prototype(node: SyntaxNode) -> bool:
        heads = (each for each in node.ancestors() if each.kind == "parameter_list")
        return any(is_prototype(owner) for head in heads for owner in head.ancestors())


_ADVICE = {
    "intrinsics": "{} belongs to a vector unit that a GPU lacks: write the plain loop",
    "thread numbers": "{} ties the code to a team of threads: share work with #pragma omp for",
    "C++ objects": "{} is part of a C++ library that a kernel cannot use",
    "": "{} is not defined in the source, nor part of the supported library",
}


def is_prototype(node: SyntaxNode) -> bool:
    heads = (unwrap(each, CType())[0] for each in node.all("declarator"))
    return node.kind == "declaration" and any(h and h.kind == "function_declarator" for h in heads)


def _is_plain_text(string: SyntaxNode) -> bool:
    """Whether a string literal is only printed, or initialises a variable with no pointer.

    A pointer to a literal is an address on the host, so no such pointer may outlive its statement.
    """
    for node in string.ancestors():
        if node.kind == "call_expression":
            return callee(node) in library.PRINTING
        if node.kind == "init_declarator":
            return POINTER not in unwrap(node, CType())[1].layers
    return False


def _check_variable(variable: Symbol) -> None:
    node, words = variable.node, qualifiers(variable.declaration)
    if "extern" in words and not variable.value:
        raise node.refuse("unknown name", f"{variable.name} is defined in another file")
    if "static" in words and variable.function and not variable.is_const:
        detail = f"make the static variable {variable.name} a parameter or a global"
        raise node.refuse("unsupported construct", detail)
    if not variable.function and variable.value and takes_a_call(variable.value):
        calls = {callee(call) for call in variable.value.walk("call_expression")}
        if not variable.is_formula or calls - library.PURE - library.TYPES.keys():
            detail = f"the global {variable.name} must start as a constant: write out the number"
            raise node.refuse("unsupported construct", detail)
    type_ = variable.type
    if type_.has_variable_rows and (variable.is_type or POINTER in type_.layers[1:]):
        raise node.refuse("unsupported type", f"the rows of {variable.name} must have a fixed size")
