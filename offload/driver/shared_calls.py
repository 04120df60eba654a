"""Writes each `_Cilk_offload` as a directive, whose region is the call or the loop.

Device code on the CPU is in the host's process, so shared memory needs no copies. The host works
out a call's operands into a frame, and the region has that frame and nothing else.
"""

import re

from offload.compiler.frontends.c.reading.lines import STRING
from offload.compiler.frontends.c.reading.parsing import BRACKETED, Edit, edited
from offload.compiler.frontends.c.reading.tree import SyntaxNode, name_parts
from offload.driver.preprocessed import SHARED_FRAME, SHARED_REGION, SourceLine, one_line
from offload.driver.tools import SourceError
from offload.driver.unit import TranslationUnit

_KEYWORD = re.compile(
    rf"{STRING}|\b(?P<keyword>_Cilk_offload_to\s*(?P<device>{BRACKETED})|_Cilk_offload\b)\s*"
)


def as_directives(text: str, is_cpp: bool) -> str:
    """Preprocessed text with no `_Cilk_offload`. Every line keeps its number."""
    keywords = [m for m in _KEYWORD.finditer(text) if m["keyword"]] if "_Cilk_" in text else []
    if not keywords:
        return text
    text = edited(text, ((*m.span(), re.sub(".", " ", m[0])) for m in keywords))
    unit = TranslationUnit(text, is_cpp)
    root, lines = unit.root, unit.lines
    for function in unit.names.functions:
        unit.names.bind(function)
    # Of the calls that start at one offset, this keeps the outermost.
    nodes = {each.start: each for each in [*root.walk("call_expression", "for_statement")][::-1]}
    edits: list[Edit] = []
    for keyword in keywords:
        line, rest = lines.at(keyword.start()), root.source.code[keyword.end() :]
        node = nodes.get(len(text) - len(rest.lstrip()))
        if node is None or node.has_error:
            raise SourceError(line, "_Cilk_offload must be followed by a call or a _Cilk_for loop")
        if any(node.start < other.start() < node.end for other in keywords):
            raise SourceError(line, "this _Cilk_offload holds another. Give each its own statement")
        directive = _directive(line, keyword["device"])
        if node.kind == "for_statement":
            edits.append((keyword.start(), keyword.start(), directive))
        else:
            code = (_cpp_call if is_cpp else _c_call)(unit, node, directive)
            edits.append((node.start, node.end, f"({{ {code} }}){lines.at(node.end).marker()}"))
    return edited(text, edits)


def _directive(line: SourceLine, device: str | None) -> str:
    """With no device, the host ran a plain `_Cilk_offload`, and `_Cilk_offload_to` failed."""
    clauses = f"target(mic:{one_line(device)})" if device else "target(mic) optional"
    return f"{line.marker()}{SHARED_REGION}{line.marker()}#pragma offload {clauses}{line.marker()}"


def _operands(unit: TranslationUnit, call: SyntaxNode) -> list[SyntaxNode]:
    """What the host evaluates. A function's name is left to mean the device's function."""
    function = call["function"].bare
    callee = function["argument"] if function.kind == "field_expression" else function
    parts = [callee, *call["arguments"].children]
    name = name_parts(function)[1]
    # With a shared object named outright, the compiler picks the device's virtual function.
    is_shared_object = function.operator == "." and name_parts(callee)[1].variable in unit.shared
    if is_shared_object or (name.kind == "identifier" and not name.variable):
        del parts[0]
    return [each for each in parts if not _is_same_on_both_sides(each.bare)]


def _is_same_on_both_sides(operand: SyntaxNode) -> bool:
    """A variable could not stand for a null pointer constant, nor for an overloaded name."""
    is_literal = operand.kind in ("number_literal", "null") or operand.text == "__null"
    return is_literal or bool(operand.functions)


def _with_operands(unit: TranslationUnit, call: SyntaxNode, name: str) -> tuple[list[str], str]:
    """The text of each operand, and that of the call with numbered names in their places."""
    text, operands = unit.text, _operands(unit, call)
    edits = [(each.start, each.end, name.format(n)) for n, each in enumerate(operands)]
    values = [one_line(text[each.start : each.end]) for each in operands]
    return values, one_line(edited(text, edits, call.start, call.end))


def _c_call(unit: TranslationUnit, call: SyntaxNode, directive: str) -> str:
    values, inner = _with_operands(unit, call, f"{SHARED_FRAME}.__operand{{}}")
    members = "".join(f"__typeof__(((void)0, {v})) __operand{n}; " for n, v in enumerate(values))
    result = _with_a_value(one_line(unit.text[call.start : call.end]))
    return (
        f"struct {{ {members}__typeof__({result}) __result; }} {SHARED_FRAME} = "
        f"{{{', '.join(f'.__operand{n} = {v}' for n, v in enumerate(values))}}};"
        f"{directive}{SHARED_FRAME}.__result = {_with_a_value(inner)}; {SHARED_FRAME}.__result;"
    )


def _with_a_value(call: str) -> str:
    """C that gives the result of a call, or 0 if the function has none."""
    return f"_Generic((__typeof__({call}) *)0, void *: ({call}, 0), default: {call})"


def _cpp_call(unit: TranslationUnit, call: SyntaxNode, directive: str) -> str:
    """The closure holds only references, so the device's version of it has the same layout.

    The operands and the directive are one expression, so that temporaries last through the call.
    """
    values, inner = _with_operands(unit, call, "(*__offload_operand{})")
    addresses = {
        f"__offload_operand{n}": f"__offload::__address({v})" for n, v in enumerate(values)
    }
    declared = "".join(f"auto {name} = 0 ? {value} : 0; " for name, value in addresses.items())
    assigned = "".join(f"{name} = {value}, " for name, value in addresses.items())
    return (
        f"{declared}auto __offload_closure = [&]() -> decltype({inner}) {{ return {inner}; }}; "
        "typedef __offload::_Call<decltype(__offload_closure)> __offload_Call; "
        "__offload_Call __offload_call = {&__offload_closure, 0}; "
        f"unsigned long {SHARED_FRAME} = (unsigned long)&__offload_call; {assigned}({{"
        f"{directive}__offload::__run<__offload_Call>({SHARED_FRAME}); }}); "
        "__offload_call.__result();"
    )
