"""Rewrites the initialisers that Intel's compilers accepted and GCC does not."""

import re
from collections.abc import Iterator

from offload.compiler.frontends.c.analysis.symbols import SymbolTable, qualifiers, unwrap
from offload.compiler.frontends.c.reading.parsing import BRACKETED, Edit, edited, parse
from offload.compiler.frontends.c.reading.tree import (
    POINTER,
    CType,
    Symbol,
    SyntaxNode,
    is_constant,
)
from offload.driver.preprocessed import LineMap, one_line

_LAST_ATTRIBUTES = re.compile(rf"(?:\b(?:__attribute__|__declspec)\s*{BRACKETED}\s*)+(?=[,;])")
_JUMP = re.compile(r"\b(?:switch|goto)\b")
_LABELS = ("case_statement", "labeled_statement")


def with_attributes_first(text: str) -> str:
    """Moves each attribute that follows an initialiser to before it."""
    found = [
        each
        for each in _LAST_ATTRIBUTES.finditer(text)
        if re.search(r"[=({]", text[text.rfind(";", 0, each.start()) + 1 : each.start()])
    ]
    if not found:
        return text
    root = parse(text)
    # These are the end of each initialiser, and that of the declarator before it.
    ends = {each.end: each["declarator"].end for each in root.walk("init_declarator")}
    for member in root.walk("field_declaration"):
        for before, value in zip(member.children, member.children[1:], strict=False):
            if value.role == "default_value" and before.kind != "function_declarator":
                ends[value.end] = before.end
    edits: list[Edit] = []
    for each in found:
        if place := ends.get(len(root.source.code[: each.start()].rstrip())):
            edits += (place, place, f" {one_line(each[0])}"), (*each.span(), _line_breaks(each[0]))
    return edited(text, edits)


def with_safe_jumps(text: str) -> str:
    """Assigns the value of each C++ variable whose declaration a `case` or a `goto` jumps past.

    An object with a constructor or a destructor stays an error, as it was for Intel.
    """
    if not _JUMP.search(text):
        return text
    names, lines = SymbolTable(parse(text)), LineMap(text)
    edits: list[Edit] = []
    for function in names.functions:
        if not _JUMP.search(function.node.text):
            continue
        for declaration in filter(_is_jumped_past, function.node["body"].walk("declaration")):
            names.bind(function)
            parts = [_part(text, names, each) for each in declaration.all("declarator")]
            if all(parts):
                code = " ".join(filter(None, parts)) + lines.at(declaration.end).marker()
                edits.append((declaration.start, declaration.end, code))
    return edited(text, edits)


def length_of(array: SyntaxNode) -> Iterator[Edit]:
    """Writes out the length that an `init_declarator` gives an array, if it gives one."""
    bare, value = array["declarator"], array["value"]
    name = unwrap(bare, CType())[0]
    if name and name.user.kind == "array_declarator" and not name.user.get("size"):
        abstract = bare.text[: name.start - bare.start] + bare.text[name.end - bare.start :]
        items = value.text if value.kind == "initializer_list" else f"{{{value.text}}}"
        literal = one_line(f"(const {array.user['type'].text} {abstract}){items}")
        yield name.user.end - 1, name.user.end - 1, f"sizeof({literal}) / sizeof({literal}[0])"


def _line_breaks(text: str) -> str:
    return "\n" * text.count("\n")


def _is_jumped_past(declaration: SyntaxNode) -> bool:
    """Whether a jump from outside an automatic variable's scope lands in it, past its value."""
    block = next(each for each in declaration.ancestors() if each.kind not in _LABELS)
    has_value = any(each.kind == "init_declarator" for each in declaration.children)
    is_lasting = qualifiers(declaration) & {"static", "extern", "thread_local"}
    if block.kind != "compound_statement" or is_lasting or not has_value or declaration.has_error:
        return False
    function = block.inside("function_definition", "lambda_expression") or block
    for label in (each for each in block.walk(*_LABELS) if each.start >= declaration.end):
        if label.kind == "case_statement":
            jumps = list(filter(None, [label.inside("switch_statement")]))
        else:
            gotos = function.walk("goto_statement")
            jumps = [each for each in gotos if each["label"].text == label["label"].text]
        if any(not declaration.end <= each.start < block.end for each in jumps):
            return True
    return False


def _part(text: str, names: SymbolTable, whole: SyntaxNode) -> str | None:
    """The code that stands for one declarator, or None if only an initialiser will do."""
    declaration, inner = whole.user, unwrap(whole, CType())[0]
    symbol = names.declared.get(inner) if inner else None
    if symbol is None or symbol.type.is_reference or declaration["type"].get("body"):
        return None
    specifiers = text[declaration.start : declaration["declarator"].start]
    own = f"{specifiers} {text[whole.start : whole.end]};"
    if whole.kind != "init_declarator":
        return one_line(own)
    if "constexpr" in symbol.words or (symbol.is_constant and _is_known(symbol)):
        return one_line(f"static {own}")  # The language lets a jump pass this.
    bare, name = whole["declarator"], symbol.name
    initialiser = text[bare.end : whole.end]
    if declaration["type"].text == "auto":
        declared = f"decltype(__offload::__value({initialiser.lstrip().removeprefix('=')})) {name}"
    else:
        declared = _changeable(text, whole, symbol)
    if (symbol.type.code or symbol.type.layers[:1] == (POINTER,)) and initialiser.strip()[0] == "=":
        return one_line(f"{declared}; {name} {initialiser};")
    value = f"__typeof__({name}) __offload_value {initialiser};"
    copy = f"__builtin_memcpy((void *)&{name}, (const void *)&__offload_value, sizeof {name});"
    return one_line(f"{declared}; {{ {value} {copy} }}")


def _changeable(text: str, whole: SyntaxNode, symbol: Symbol) -> str:
    """A variable's declaration, with no initialiser and without its own `const`."""
    declaration, bare = whole.user, whole["declarator"]
    pointer = symbol.node.inside("pointer_declarator")
    words = (pointer or declaration).children
    dropped = [(each.start, each.end, "") for each in words if each.text == "const"]
    others = declaration["declarator"].start, bare.start, " "
    return edited(text, [*dropped, others, *length_of(whole)], declaration.start, bare.end)


def _is_known(constant: Symbol) -> bool:
    """The front end takes any name from a system header for a constant."""
    assert constant.value is not None
    names = constant.value.walk("identifier")
    return is_constant(constant.value) and all(each.variable for each in names)
