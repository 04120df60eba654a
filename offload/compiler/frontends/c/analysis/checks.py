"""Finds everything in a source that a C body cannot hold. What is not known is refused."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from offload.compiler.frontends.c.analysis import sharing
from offload.compiler.frontends.c.analysis.lvalues import is_lvalue, is_quiet
from offload.compiler.frontends.c.analysis.symbols import SymbolTable, takes_a_call, unwrap
from offload.compiler.frontends.c.analysis.updates import OPERATIONS, updates_of
from offload.compiler.frontends.c.reading import array_notation, library
from offload.compiler.frontends.c.reading.parsing import changes_meaning
from offload.compiler.frontends.c.reading.tree import (
    POINTER,
    CType,
    OmpDirective,
    Struct,
    Symbol,
    SyntaxNode,
    callee,
    library_name,
    name_parts,
    targets,
)
from offload.compiler.frontends.c.reading.types import integer_of, operand_type, type_of
from offload.compiler.frontends.c.refusal import Untranslatable

Obstacles = Iterator[Untranslatable]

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
_ADVICE = {
    "intrinsics": "{} belongs to a vector unit that a GPU lacks: write the plain loop",
    "threading library": "{} is not among the threading calls that a C body can make",
    "C++ objects": "{} is part of a C++ library that a C body cannot use",
    "": "{} is not defined in the source, nor part of the supported library",
}
_TAKING_TEXT = ("kmp_set_defaults", "strlen", "__builtin_nan", "__builtin_nanf")
_NO_POINTER = "a C body cannot use a function pointer"


def is_prototype(node: SyntaxNode) -> bool:
    heads = (unwrap(each, CType())[0] for each in node.all("declarator"))
    return node.kind == "declaration" and any(h and h.kind == "function_declarator" for h in heads)


def is_vla_size(sizeof: SyntaxNode) -> bool:
    """Whether a `sizeof` measures a whole variable-length array, or a type that is one."""
    is_whole = sizeof.children[-1].bare.kind in ("identifier", "type_descriptor")
    return is_whole and operand_type(sizeof).is_variable_array


def obstacles(root: SyntaxNode, items: Sequence[SyntaxNode], names: SymbolTable) -> Obstacles:
    """The obstacles in some top-level declarations, and any text that could not be parsed."""
    if root.has_error:
        for node in root.walk("ERROR"):
            yield node.refuse("syntax", "this is not C that can be read")
    source = root.source
    placed: set[int] = set()
    for item in items:
        for node in item.walk() if not item.has_error else ():
            yield from _in_node(node)
            placed.update([node.start] * bool(node.directives))
            if variable := names.declared.get(node):
                yield from _in_variable(variable, node)
    needed = set(items)
    for offset in source.sections:
        if _item_at(root, offset) in needed:
            yield from array_notation.problems_at(root, offset)
    for offset, attribute in source.attributes.items():
        is_global = re.search("structor|alias|ifunc", attribute)  # These act with no call in sight.
        if changes_meaning(attribute) and (is_global or _item_at(root, offset) in needed):
            detail = f"{attribute} is not supported"
            yield Untranslatable("unsupported type", detail, source.line_at(offset))
    for offset, directives in source.directives.items():
        holder = _item_at(root, offset)
        if offset not in placed and not (holder and holder.has_error):
            is_inside = holder and holder.start < offset
            for each in directives if holder in needed or not is_inside else ():
                detail = (each.problems or [f"#pragma {each.text} must stand before a statement"])[
                    0
                ]
                yield Untranslatable("unsupported pragma", detail, source.line_at(each.start))


def _item_at(root: SyntaxNode, offset: int) -> SyntaxNode | None:
    """The top-level declaration that holds an offset, or else the one that follows it."""
    item = root.child_at(offset) or next((c for c in root.children if c.start > offset), None)
    body = item.get("body") if item and item.kind == "linkage_specification" else None
    return _item_at(body, offset) if body and body.kind == "declaration_list" else item


def _in_node(node: SyntaxNode) -> Obstacles:
    kind, parent = node.kind, node.parent
    assert parent
    for directive in node.directives:
        line = node.source.line_at(directive.start)
        for reason, detail in _in_directive(node, directive):
            yield Untranslatable(reason, detail, line)
    if kind in _REFUSED:
        yield node.refuse(_REFUSED[kind], f"a {kind.replace('_', ' ')} cannot be part of a C body")
    elif kind == "call_expression":
        yield from _in_call(node)
    elif kind in ("identifier", "type_identifier", "qualified_identifier"):
        yield from _in_name(node)
    elif kind == "sized_type_specifier" and "double" in node.text:
        yield node.refuse("unsupported type", "a GPU has no long double")
    elif kind == "function_declarator":
        if node["declarator"].kind == "parenthesized_declarator" or node.inside("parameter_list"):
            yield node.refuse("function pointers", _NO_POINTER)
        elif node.inside("field_declaration_list"):
            yield node.refuse("C++ objects", "a struct must be plain data, with no methods")
        elif parent.kind == "reference_declarator":
            yield node.refuse("C++ objects", "a function cannot return a reference")
    elif kind in ("field_declaration_list", "enumerator_list") and node.inside(
        "compound_statement"
    ):
        yield node.refuse("unsupported type", "define this type outside the function")
    elif kind == "subscript_expression" and node["indices"].start not in node.source.sections:
        is_swapped = bool(type_of(node["argument"]).code)
        if len(node["indices"].children) != 1 or is_swapped:
            yield node.refuse("syntax", "a subscript is an array followed by one index in brackets")
    elif detail := _unsupported(node):
        yield node.refuse("unsupported construct", detail)


def _unsupported(node: SyntaxNode) -> str:
    kind = node.kind
    if kind == "string_literal" and not _is_plain_text(node):
        return "a string can only be printed, or fill an array of char"
    if kind == "conditional_expression" and not node.get("consequence"):
        return "write out the middle operand of ?:"
    if kind == "compound_literal_expression" and (
        type_of(node).layers or node.user.operator == "&"
    ):
        return "give this literal a variable"
    if kind == "decltype" and node.children:
        operand = node.children[0]
        if operand.kind != "identifier" and is_lvalue(operand.bare):
            return "name this type, since C and C++ differ on what it is"
    if kind == "parenthesized_expression" and node.bare.kind == "compound_statement":
        return "write this statement outside the expression"
    if kind == "pointer_expression" and node.operator == "&":
        is_converted = node.user.kind in ("cast_expression", "argument_list")
        if type_of(node["argument"]).is_variable_array and not is_converted:
            return "take the address of the array's first element instead"
    return ""


def _in_directive(node: SyntaxNode, directive: OmpDirective) -> Iterator[tuple[str, str]]:
    yield from (("unsupported pragma", problem) for problem in directive.problems)
    if any(each.has_error for each in directive.expressions):
        yield "syntax", "an expression in this pragma is not C that can be read"
        return
    for name in (name for names in directive.lists.values() for name in names):
        if not name.variable:
            yield "unknown name", f"the pragma names {name.text}, which is not declared"
    is_for_loop = "for" in directive.words or directive.text.startswith("omp simd")
    if (is_for_loop or directive.lists.keys() & {"linear"}) and node.kind != "for_statement":
        yield "syntax", f"#pragma {directive.text} must stand before a for statement"
    elif depth := directive.values.get("collapse"):
        if integer_of(depth) != len(sharing.collapsed(node, directive)):
            yield "unsupported pragma", f"collapse({depth.text}) needs that many nested loops"
        elif directive.steps and integer_of(depth) != 1:
            yield "unsupported pragma", "linear is not supported together with collapse"
    if (unused := directive.values.get("unused")) and not is_quiet(unused):
        yield "unsupported pragma", "this if clause has a side effect"
    for name, sign in directive.reductions.items():
        array = name.variable
        if array and not array.type.is_number and sign in OPERATIONS:
            found = updates_of(node, array)
            if found is None or not all(each.suits(sign) for each in found.values()):
                detail = f"the reduced array {array.name} may only be updated with {sign}"
                yield "unsupported pragma", detail


def _in_call(call: SyntaxNode) -> Obstacles:
    function, name = call["function"].bare, callee(call)
    variable = name_parts(function)[1].variable
    if function.kind == "field_expression":
        yield call.refuse("C++ objects", f"{name} is a method or a function pointer")
    elif (variable and not variable.is_type) or function.kind.endswith("_expression"):
        yield call.refuse("function pointers", _NO_POINTER)
    elif name == "sysconf" and "_SC_NPROCESSORS_" not in call.text and not targets(call):
        yield call.refuse("unknown function", "sysconf can only count the processors")
    elif not (variable or targets(call) or name.startswith("__sec_")) and (
        name not in library.FUNCTIONS or name_parts(function)[0] not in ("", "std")
    ):
        reason = library.reason_for(function.text, "unknown function")
        yield call.refuse(reason, _ADVICE.get(reason, _ADVICE[""]).format(name))


def _in_name(node: SyntaxNode) -> Obstacles:
    parent, user = node.parent, node.user
    assert parent
    if parent.kind == "qualified_identifier":
        if node.variable and not node.variable.is_type and not node.variable.is_constant:
            yield node.refuse("C++ objects", f"{parent.text} has to be named without a scope")
        return
    name = "".join(node.text.split()).removeprefix("std::")
    if node.variable:
        is_argument = parent.parent and parent.parent.kind == "template_argument_list"
        is_type = node.kind == "type_identifier" and not is_argument
        if (is_type or parent.kind == "template_function") and not node.variable.is_type:
            yield node.refuse("syntax", f"{name} reads as a type here: add brackets")
        return
    if (
        (user.kind == "call_expression" and user["function"].holds(node))
        or node.role in ("declarator", "name")
        or parent.kind.endswith(("reference_declarator", "parenthesized_declarator"))
        or parent.kind == "type_parameter_declaration"
        or any(name in each for each in _KNOWN_NAMES)
        or name_parts(node)[1].variable
        or (node.inside("parameter_list") and any(map(is_prototype, node.ancestors())))
        or _is_prefetch(node)
    ):
        return
    if any(each.is_defined for each in node.functions):
        yield node.refuse("function pointers", _NO_POINTER)
        return
    reason = library.reason_for(node.text, f"unknown {'type' if node.role == 'type' else 'name'}")
    yield node.refuse(reason, _ADVICE.get(reason, _ADVICE[""]).format(node.text))


_KNOWN_NAMES = (library.TYPES, library.CONSTANTS, library.MACROS, library.STREAMS)


def _is_prefetch(name: SyntaxNode) -> bool:
    """Whether a name is the hint of a prefetch, whose arguments are never evaluated."""
    call = name.inside("call_expression")
    return bool(call and library_name(call) == "_mm_prefetch" and name.text.startswith("_MM_"))


def _is_plain_text(string: SyntaxNode) -> bool:
    """Whether a string literal is only printed, or initialises a variable with no pointer.

    A pointer to a literal is an address on the host, so no such pointer may outlive its statement.
    """
    for node in string.ancestors():
        if node.kind == "call_expression":
            return library_name(node) in (*library.PRINTING, *_TAKING_TEXT)
        if node.kind == "init_declarator":
            return POINTER not in unwrap(node, CType())[1].layers
    return False


def _in_variable(variable: Symbol, node: SyntaxNode) -> Obstacles:
    name, type_ = variable.name, variable.type
    if "extern" in variable.words and not variable.value:
        yield node.refuse("unknown name", f"{name} is defined in another file")
    elif node is not variable.node:
        yield node.refuse("unsupported construct", f"declare the global {name} only once")
    if "static" in variable.words and variable.function and not variable.is_const:
        detail = f"make the static variable {name} a parameter or a global"
        yield node.refuse("unsupported construct", detail)
    if not variable.function and variable.value and takes_a_call(variable.value):
        calls = set(map(library_name, variable.value.walk("call_expression")))
        if not variable.is_formula or calls - library.PURE:
            detail = f"the global {name} must start as a constant: write out the number"
            yield node.refuse("unsupported construct", detail)
    if isinstance(type_.base, Struct) and type_.base.has_attributes:
        detail = f"an attribute changes the layout of {type_.base.name}: pad it with members"
        yield node.refuse("unsupported type", detail)
    if type_.has_variable_rows and (variable.is_type or POINTER in type_.layers[1:]):
        yield node.refuse("unsupported type", f"the rows of {name} must have a fixed size")
    elif variable.is_type and type_.is_variable_array:
        yield node.refuse("unsupported type", f"the type {name} must have a fixed size")
