"""Reads declarations, and binds each name to the symbol that it means.

The top level is read at once, and a function's body when `bind` is called for it. Namespaces are
flattened; a name that two of them define is listed in `ambiguous`.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import ChainMap, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from offload.clauses import c_types
from offload.compiler.frontends.c.reading.tree import (
    FUNCTION,
    POINTER,
    RECORDS,
    UNKNOWN,
    VOID,
    CType,
    FunctionSymbol,
    Struct,
    Symbol,
    SyntaxNode,
    is_constant,
    name_parts,
)
from offload.compiler.frontends.c.reading.types import type_of, value_of

Scope = ChainMap[str, Symbol]

_UNSCOPED = ("case_statement", "labeled_statement", "expression_statement")
_PLAIN_NAMES = ("identifier", "field_identifier", "type_identifier", "primitive_type")


def takes_a_call(node: SyntaxNode) -> bool:
    return any(
        each.kind == "call_expression" or (each.variable and each.variable.is_formula)
        for each in node.walk()
    )


def unwrap(declarator: SyntaxNode | None, base: CType) -> tuple[SyntaxNode | None, CType]:
    """The innermost part of a declarator (a name, a function or nothing), and its type."""
    node, result = declarator, base
    while node and node.kind.endswith("_declarator"):
        kind = node.kind.removeprefix("abstract_").removesuffix("_declarator")
        inner = node.get("declarator")
        if kind == "function":
            if not inner or "parenthesized" not in inner.kind:
                break
            result = CType(FUNCTION)
        elif kind in ("pointer", "array"):
            result = CType(result.base, (node if kind == "array" else POINTER, *result.layers))
        elif kind == "reference":
            result = replace(result, is_reference=True)
        wrapped = node.children[-1:] if kind in ("reference", "parenthesized") else []
        node = wrapped[0] if wrapped else inner
    return node, result


def qualifiers(declaration: SyntaxNode) -> frozenset[str]:
    kinds = ("type_qualifier", "storage_class_specifier")
    return frozenset(child.text for child in declaration.children if child.kind in kinds)


def look_up(scope: Scope, name: str, offset: int) -> Symbol | None:
    """The symbol that a name means at an offset. A member is known throughout its class."""
    for table in scope.maps:
        found = table.get(name)
        if found and (found.node.start <= offset or found.declaration.kind == "field_declaration"):
            return found
    return None


def _described(descriptor: SyntaxNode, type_: CType) -> CType:
    """The type of a descriptor, unless the parser has taken `a[0]` or `(n)` for a type."""
    variable = descriptor["type"].variable
    if not variable or variable.is_type:
        return type_
    subscripts = len(type_.layers) - len(variable.type.layers)
    is_measured = descriptor.user.kind == "sizeof_expression"
    return CType(type_.base, variable.type.layers[subscripts:]) if is_measured else CType()


class SymbolTable:
    def __init__(self, root: SyntaxNode) -> None:
        self.named: dict[str, list[FunctionSymbol]] = defaultdict(list)
        self.functions: list[FunctionSymbol] = []  # These are the definitions, in source order.
        self.variables: list[Symbol] = []
        self.declared: dict[SyntaxNode, Symbol] = {}  # Each symbol, by its declaring identifier.
        self.ambiguous: set[str] = set()
        self.globals: Scope = ChainMap()
        self.scopes: dict[SyntaxNode, Scope] = {}  # The scope in a block, or at a pragma.
        self._scope = self.globals
        self._function: SyntaxNode | None = None
        self._owner: Struct | None = None
        self._template: list[Symbol] = []
        self._namespace = ""
        self._namespaces: dict[str, str] = {}
        self._unbound: dict[FunctionSymbol, Scope] = {}
        self._attributes = sorted(root.source.attributes)
        directives = (each for group in root.source.directives.values() for each in group)
        self._packing = min((d.start for d in directives if "pack" in d.words), default=root.end)
        self._visit(root)

    def bind(self, function: FunctionSymbol) -> None:
        """Binds the names in a function's body, if that has not been done."""
        if (scope := self._unbound.pop(function, None)) is not None:
            with self._inside(scope, function.node):
                for part in function.node.children:
                    if part.start >= function.head.end:
                        self._visit(part)

    def bind_expression(self, expression: SyntaxNode, scope: Scope, offset: int) -> None:
        """Binds an expression that is not part of the tree, as if it stood at `offset`."""
        for node in reversed(
            [*expression.walk("identifier", "type_identifier", "type_descriptor")]
        ):
            if node.kind != "type_descriptor":
                node.variable = look_up(scope, node.text, offset)
                continue
            name = node["type"]
            symbol = look_up(scope, " ".join(name.text.split()), offset)
            base = symbol.type if symbol else CType(c_types.code_of(name.text) or UNKNOWN)
            node.type = _described(node, unwrap(node.get("declarator"), base)[1])

    @contextmanager
    def _inside(self, scope: Scope, function: SyntaxNode | None) -> Iterator[None]:
        before = self._scope, self._function, self._owner, self._template
        self._scope, self._function = scope, function
        try:
            yield
        finally:
            self._scope, self._function, self._owner, self._template = before

    def _visit(self, node: SyntaxNode) -> None:
        kind = node.kind
        if node.directives:
            self._directives(node)
        if kind in ("identifier", "type_identifier"):
            self._name(node)
        elif kind == "qualified_identifier":
            self._qualified(node)
        elif kind == "function_definition":
            self._define(node)
        elif kind == "template_declaration":
            self._templated(node)
        elif kind in (
            "declaration",
            "type_definition",
            "field_declaration",
            "parameter_declaration",
        ):
            self._declare(node)
        elif kind == "alias_declaration" and node.get("type"):
            self._visit(node["type"])
            self._add(node["name"], type_of(node["type"]), node).is_type = True
        elif kind == "type_descriptor":
            node.type = _described(
                node, self._declarator(node.get("declarator"), self._base(node))[1]
            )
        elif kind in RECORDS:
            self._tagged(node)
        elif kind == "namespace_definition":
            outer, name = self._namespace, node.get("name")
            self._namespace += f"{name.text}::" if name else ""
            self._visit_all(node.all("body"))
            self._namespace = outer
        elif (
            kind.endswith(("_statement", "_loop", "catch_clause", "lambda_expression"))
            and kind not in _UNSCOPED
        ):
            self._scope = self._scope.new_child()
            if kind == "compound_statement":
                self.scopes.setdefault(node, self._scope)
            if kind == "for_range_loop":
                self._declare(node)
            self._visit_all(node.children)
            self._scope = self._scope.parents
        elif kind != "using_declaration":
            self._visit_all(node.children)

    def _visit_all(self, nodes: list[SyntaxNode]) -> None:
        for node in nodes:
            self._visit(node)

    def _directives(self, statement: SyntaxNode) -> None:
        self.scopes[statement] = self._scope
        for directive in statement.directives:
            for expression in directive.expressions:
                expression.parent = statement
                self._visit(expression)
            for name in (name for names in directive.lists.values() for name in names):
                name.variable = look_up(self._scope, name.text, name.start)
            for name in filter(lambda each: each.variable, directive.copied):
                name.parent = statement
                self._name(name)

    def _name(self, node: SyntaxNode, scope: Scope | None = None) -> None:
        node.variable = look_up(scope or self._scope, node.text, node.start)
        if node.variable:
            insort(node.variable.mentions, node, key=lambda mention: mention.start)
        else:
            node.functions = self.named[node.text]

    def _qualified(self, node: SyntaxNode) -> None:
        scope, name = name_parts(node)
        for arguments in node.walk("template_argument_list"):
            self._visit(arguments)
        if scope != "std" and f"struct {scope}" not in self.globals:
            self._name(name, self.globals)

    def _add(self, name: SyntaxNode, type_: CType, declaration: SyntaxNode) -> Symbol:
        words = qualifiers(declaration)
        variable = Symbol(name.text, type_, name, declaration, self._function, words=words)
        if self._scope is self.globals:
            self._note_namespace(name.text)
            earlier = self.globals.get(name.text)
            if earlier and not earlier.is_type and declaration.kind == "declaration":
                variable = earlier  # C allows a global to be declared several times.
                if "extern" not in words:
                    variable.type, variable.declaration, variable.words = type_, declaration, words
                self.declared[name] = variable
                return variable
        self._scope[name.text] = self.declared[name] = variable
        self.variables.append(variable)
        return variable

    def _note_namespace(self, name: str) -> None:
        if self._namespaces.setdefault(name, self._namespace) != self._namespace:
            self.ambiguous.add(name)

    def _base(self, declaration: SyntaxNode) -> CType:
        node = declaration.get("type")
        if not node:
            return CType(c_types.INT)
        if node.kind in RECORDS:
            return self._tagged(node)
        self._visit(node)
        name = name_parts(node)[1]
        if name.kind == "primitive_type":
            self._name(name)  # The grammar takes some typedefs, such as `int8_t`, for keywords.
        if node.kind == "decltype" and node.children:
            return type_of(node.children[0])
        if name.variable and node.kind != "template_type":
            return name.variable.type
        if code := c_types.code_of(node.text):
            return CType(code)
        if node.kind in ("template_type", "qualified_identifier"):
            return CType(Struct(node.text, is_plain=False))
        return CType(VOID if node.text == "void" else UNKNOWN)

    def _tagged(self, node: SyntaxNode) -> CType:
        name, body = node.get("name"), node.get("body")
        is_enum = node.kind == "enum_specifier"
        tag = f"{'enum' if is_enum else 'struct'} {name.text if name else node.start}"
        symbol = (self._scope.maps[0] if body else self._scope).get(tag)
        if symbol is None:
            struct = Struct(name.text if name else "struct", is_union=node.kind[0] == "u")
            type_ = CType(c_types.INT if is_enum else struct)
            symbol = Symbol(tag, type_, name or node, node, self._function, is_type=True)
            tables = self._scope.maps[:1] if self._function else self.globals.maps
            tables[0][tag] = symbol
            if name:
                tables[0].setdefault(name.text, symbol)
        if name:
            name.variable = symbol
        if body:
            symbol.declaration = node
            if name and not self._function:
                self._note_namespace(name.text)
            if isinstance(symbol.type.base, Struct):
                self._members(node, symbol.type.base)
            else:
                self._enumerators(node, symbol)
        return symbol.type

    def _members(self, record: SyntaxNode, struct: Struct) -> None:
        body = record["body"]
        with self._inside(self._scope.new_child(struct.fields), self._function):
            self._owner = struct
            self._visit_all(body.children)
        end = record.source.code.find(";", record.end)
        # An attribute after a variable's name aligns that variable, and not the struct.
        named = record.parent.get("declarator") if record.parent else None
        end = named.start if named and record.user.kind == "declaration" else end
        marks = [bisect_left(self._attributes, offset) for offset in (record.start, end)]
        declared = [each for each in body.children if each.kind == "field_declaration"]
        is_odd = any(
            not each.get("declarator") or "static" in qualifiers(each) or ":" in each.text
            for each in declared
        )
        struct.has_attributes = marks[0] < marks[1] or self._packing < record.start
        inherits = any(each.kind == "base_class_clause" for each in record.children)
        struct.is_plain = not (is_odd or inherits)

    def _enumerators(self, record: SyntaxNode, symbol: Symbol) -> None:
        if base := record.get("base"):
            symbol.type = CType(c_types.code_of(base.text) or UNKNOWN)
        number: float | None = -1
        for member in record["body"].children:
            if member.kind == "enumerator":
                self._visit_all(member.all("value"))
                following = None if number is None else number + 1
                number = value_of(member["value"]) if member.get("value") else following
                fits = number is None or abs(number) < 2**31
                variable = self._add(member["name"], symbol.type if fits else CType(), member)
                variable.is_const = variable.is_constant = True
                variable.number = number

    def _declarator(
        self, declarator: SyntaxNode | None, base: CType
    ) -> tuple[SyntaxNode | None, CType]:
        inner, type_ = unwrap(declarator, base)
        for layer in type_.layers:
            if layer and declarator and declarator.holds(layer):
                self._visit_all(layer.all("size"))
        return inner, type_

    def _declare(self, node: SyntaxNode) -> list[Symbol]:
        base, declared = self._base(node), []
        for declarator in node.all("declarator"):
            inner, type_ = self._declarator(declarator, base)
            if inner and inner.kind == "function_declarator" and node.kind == "declaration":
                self._function_symbol(node, inner, type_)
            if not inner or inner.kind not in _PLAIN_NAMES:
                continue
            variable = self._add(inner, type_, node)
            declared.append(variable)
            variable.is_type = node.kind == "type_definition"
            is_const = not variable.words.isdisjoint(("const", "constexpr"))
            variable.is_const = is_const and POINTER not in type_.layers
            if variable.is_parameter and type_.is_array and not type_.is_reference:
                variable.type, variable.is_const = type_.decayed, False
            self._visit_all(node.all("default_value") + node.all("value"))
            if value := declarator.get("value"):
                self._visit(value)
                self._initialise(variable, value)
        return declared

    def _initialise(self, variable: Symbol, value: SyntaxNode) -> None:
        variable.value, type_ = value, variable.type
        if any(each.text == "auto" for each in variable.declaration.all("type")):
            given = type_of(value) if type_.is_reference else type_of(value).decayed
            variable.type = type_ = replace(given, is_reference=type_.is_reference)
        if variable.is_const and type_.is_number and not type_.is_reference:
            variable.is_constant = is_constant(value) and not variable.is_in(value)
            variable.is_formula = not self._function and takes_a_call(value)
            number = value_of(value) if type_.code else None
            if number is not None and abs(number) < 2**64:
                variable.number = c_types.converted(number, type_.code)

    def _templated(self, node: SyntaxNode) -> None:
        with self._inside(self._scope.new_child(), node.children[-1]):
            parameters = []
            for parameter in node["parameters"].children:
                name = next(parameter.walk("type_identifier"), None)
                if parameter.kind.endswith("type_parameter_declaration") and name:
                    parameters.append(self._add(name, CType(), parameter))
                    parameters[-1].is_type = True
                    continue
                for variable in self._declare(parameter):
                    variable.is_const = variable.is_constant = True
                    parameters.append(variable)
            self._template = parameters or self._template
            self._function = None
            self._visit(node.children[-1])

    def _function_symbol(
        self, node: SyntaxNode, head: SyntaxNode, result: CType
    ) -> tuple[FunctionSymbol, Scope]:
        scope_name, name = name_parts(head["declarator"])
        self._visit_all([*head["declarator"].walk("template_argument_list")])
        owner, scope = self._owner, self._scope
        if (named := self.globals.get(f"struct {scope_name}")) is not None:
            assert isinstance(named.type.base, Struct)
            owner = named.type.base
            scope = scope.new_child(owner.fields)
        with self._inside(scope := scope.new_child(), node):
            parameters = [
                (self._declare(each) or [self._unnamed(each)])[0]
                for each in head["parameters"].children
                if each.text != "void"
            ]
        function = FunctionSymbol(name.text, node, head, result, parameters, self._template, owner)
        if not owner:
            self.named[function.name].append(function)
            if function.is_defined:
                self._note_namespace(function.name)
        return function, scope

    def _unnamed(self, parameter: SyntaxNode) -> Symbol:
        type_ = unwrap(parameter.get("declarator"), CType())[1]
        is_const = "const" in qualifiers(parameter)
        return Symbol("", type_, parameter, parameter, self._function, is_const=is_const)

    def _define(self, node: SyntaxNode) -> None:
        head, result = unwrap(node.get("declarator"), self._base(node))
        if head and head.kind == "function_declarator" and node.get("body"):
            function, self._unbound[function] = self._function_symbol(node, head, result)
            insort(self.functions, function, key=lambda each: each.node.start)
            if self._function:
                self.bind(function)
