"""One source, read and checked: the entry function and everything that it needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from offload.compiler.frontends.c.analysis import sharing
from offload.compiler.frontends.c.analysis.checks import is_vla_size, obstacles
from offload.compiler.frontends.c.analysis.flow import Flow
from offload.compiler.frontends.c.analysis.lvalues import origin
from offload.compiler.frontends.c.analysis.symbols import SymbolTable
from offload.compiler.frontends.c.reading import library
from offload.compiler.frontends.c.reading.source_text import read_body
from offload.compiler.frontends.c.reading.tree import (
    LOOPS,
    CType,
    FunctionSymbol,
    Symbol,
    SyntaxNode,
    library_name,
    targets,
)
from offload.compiler.frontends.c.reading.types import type_of
from offload.compiler.frontends.c.refusal import Untranslatable, raise_all

# Besides these, a feature is the name of a library function, or "omp" and a word of a directive.
LOOP = "<loop>"
RECURSION = "<recursion>"
GLOBAL = "<mutable global>"
STORE = "<store through a pointer or a reference>"
INDIRECTION = "<pointer kept in memory>"
POINTER_CAST = "<cast between a pointer and an integer>"
BACKWARDS = "<pointer that may lie before its array>"
SPIN = "<loop that may wait for another thread>"
VLA_SIZE = "<size of a variable-length array>"


def top(node: SyntaxNode) -> SyntaxNode:
    """The top-level declaration that holds `node`."""
    while node.parent and node.parent.kind not in ("translation_unit", "declaration_list"):
        node = node.parent
    return node


def is_mutable_global(variable: Symbol) -> bool:
    return not (variable.function or variable.is_type or variable.is_const)


class CProgram:
    """A parsed source, with its entry function and the declarations that the entry needs.

    The constructor raises `Untranslatable`, with every obstacle in the code that the entry reaches.
    """

    def __init__(self, source: str, name: str | None) -> None:
        self.source = source
        self.root = read_body(source)
        self.names = SymbolTable(self.root)
        self.flow = Flow()
        self.entry = self._find_entry(name)
        self.items = self._needed()
        raise_all(obstacles(self.root, self.items, self.names))
        needed = set(self.items)
        self.functions = {f.node: f for f in self.names.functions if top(f.node) in needed}
        self.definitions = {top(node): each for node, each in self.functions.items()}
        self.globals = [
            each
            for each in self.names.variables
            if not (each.function or each.is_type or each.is_constant or each.is_formula)
            and each.declaration.kind == "declaration"
            and top(each.node) in needed
        ]
        self._callees = {each: _called(each.node) for each in self.functions.values()}
        self._summaries = self._summarise()
        self._features: dict[SyntaxNode, frozenset[str]] = {}
        # Whether a pointer can outlive a call, in a global or as an integer.
        self.keeps_pointers = POINTER_CAST in self.features(self.entry.node) or any(
            each.type.holds_pointer for each in self.globals
        )

    def reached(self, node: SyntaxNode) -> list[FunctionSymbol]:
        """Every function that running `node` may call."""
        found = _called(node)
        seen = set(found)
        for function in found:
            found += [each for each in self._callees[function] if each not in seen]
            seen.update(self._callees[function])
        return found

    def executed(self, node: SyntaxNode, *kinds: str) -> Iterator[SyntaxNode]:
        """The nodes under `node` and in every function that it may call."""
        for part in (node, *(function.node for function in self.reached(node))):
            yield from part.walk(*kinds)

    def features(self, node: SyntaxNode) -> frozenset[str]:
        """What `node` holds, with the functions that it may call."""
        if node not in self._features:
            found = frozenset(_own_features(node))
            parts = [*node.children, *(e for each in node.directives for e in each.expressions)]
            inner = [self.features(part) for part in parts]
            if node.kind == "call_expression":
                inner += [frozenset(self._summaries[each]) for each in targets(node)]
            self._features[node] = found.union(*inner)
        return self._features[node]

    def is_pure(self, code: SyntaxNode) -> bool:
        """Whether an expression has no side effect, and its callees use no variable outside."""
        if any(code.walk("assignment_expression", "update_expression")):
            return False
        calls = (self._summaries[f] for call in code.walk("call_expression") for f in targets(call))
        features = self.features(code) - {GLOBAL, INDIRECTION}
        return features.union(*calls) <= {LOOP, *library.PURE}

    def _summarise(self) -> dict[FunctionSymbol, set[str]]:
        """The features of each function, which include those of its callees."""
        found = {
            function: {feature for node in function.node.walk() for feature in _own_features(node)}
            for function in self._callees
        }
        callers: dict[FunctionSymbol, list[FunctionSymbol]] = defaultdict(list)
        for function, callees in self._callees.items():
            for each in callees:
                callers[each].append(function)
        waiting = {function: len(callees) for function, callees in self._callees.items()}
        finished = [function for function, count in waiting.items() if not count]
        for function in finished:
            for caller in callers[function]:
                found[caller] |= found[function]
                waiting[caller] -= 1
                finished += [caller] * (not waiting[caller])
        for function in (each for each, count in waiting.items() if count):
            found[function].update({RECURSION}, *(found[f] for f in self.reached(function.node)))
        return found

    def _find_entry(self, name: str | None) -> FunctionSymbol:
        functions = [each for each in self.names.functions if not each.owner]
        found = functions[-1:] if name is None else [f for f in functions if f.name == name]
        if len(found) != 1:
            raise_all(obstacles(self.root, [], self.names))
            has = ", ".join(function.name for function in functions) or "none"
            wanted = f"one function named {name}" if name else "a function"
            raise Untranslatable("no entry", f"expected {wanted}; it defines {has}")
        if top(found[0].node).kind == "template_declaration":
            detail = "the entry cannot be a template: add a function that calls it"
            raise found[0].node.refuse("C++ objects", detail)
        return found[0]

    def _needed(self) -> list[SyntaxNode]:
        """The top-level declarations that the entry depends on, in source order."""
        definitions = {top(each.node): each for each in self.names.functions}
        needed: set[SyntaxNode] = set()
        expanded: set[str] = set()
        pending = [top(self.entry.node)]
        while pending:
            item = pending.pop()
            if item in needed:
                continue
            needed.add(item)
            if item in definitions:
                self.names.bind(definitions[item])
            for node in item.walk("identifier", "type_identifier", "primitive_type"):
                if node.variable:
                    pending += top(node.variable.node), top(node.variable.declaration)
                elif node.text not in expanded and any(f.is_defined for f in node.functions):
                    expanded.add(node.text)
                    pending += [top(each.node) for each in node.functions if _is_global(each)]
            for node in item.walk():
                listed = (v for each in node.directives for v in each.listed(*each.lists))
                pending += [top(each.node) for each in listed]
        return sorted(needed, key=lambda item: item.start)


def _is_global(function: FunctionSymbol) -> bool:
    return not function.node.inside("compound_statement")


def _called(node: SyntaxNode) -> list[FunctionSymbol]:
    return list(dict.fromkeys(f for call in node.walk("call_expression") for f in targets(call)))


def _own_features(node: SyntaxNode) -> Iterator[str]:
    for directive in node.directives:
        yield from (f"omp {word}" for word in (*directive.words, *directive.values))
    if node.directives and sharing.may_spin(node):
        yield SPIN
    if node.kind in LOOPS:
        yield LOOP
    elif node.kind == "call_expression" and (name := library_name(node)):
        yield name
    elif node.kind == "sizeof_expression" and is_vla_size(node):
        yield VLA_SIZE
    elif node.kind in ("assignment_expression", "update_expression"):
        variable = origin(node.children[0].bare).variable
        if not variable or variable.type.is_reference:
            yield STORE
    elif node.operator == "-" and type_of(node).layers and node["left"].bare.variable:
        yield BACKWARDS
    elif node.kind == "cast_expression":
        yield from _cast_features(type_of(node), node["value"].bare)
    elif (variable := node.variable) and not variable.is_type:
        if is_mutable_global(variable):
            yield GLOBAL
        if variable.type.stores_pointers or (not variable.function and variable.type.holds_pointer):
            yield INDIRECTION


def _cast_features(to: CType, value: SyntaxNode) -> Iterator[str]:
    given = type_of(value)
    if (to.layers and given.is_integer) or (given.layers and to.is_integer):
        yield from () if value.kind == "number_literal" else (POINTER_CAST, INDIRECTION)
    elif to.stores_pointers:
        yield INDIRECTION
