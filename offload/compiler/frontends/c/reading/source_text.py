"""Turns the source of a C body into text that the parser reads without guessing.

Every step keeps the line count, so a line of the result is that line of the source.
"""

import itertools
import re
from collections.abc import Collection, Iterator

from offload.compiler.frontends.c.reading import array_notation, library
from offload.compiler.frontends.c.reading.files import Refused
from offload.compiler.frontends.c.reading.lines import STRING
from offload.compiler.frontends.c.reading.parsing import HINT, KEYWORD, parse
from offload.compiler.frontends.c.reading.preprocess import preprocess_text
from offload.compiler.frontends.c.reading.tree import SyntaxNode
from offload.compiler.frontends.c.refusal import Untranslatable, raise_all

_PRAGMA = r"#[^\n\f]*"
# Matches words that mean nothing in one self-contained source.
_NOISE = re.compile(
    rf'(extern\s*"C"(?!\s*\{{)|\busing\s+(?:namespace\s+std|std::\w+)\s*;)|{STRING}'
)
_C_HEADER = re.compile(r"^\s*#\s*include\s*<\w+\.h>", re.MULTILINE)
_CPP_MARK = re.compile(r"#\s*include\s*<\w+>|\bstd\s*::|\busing\s+namespace\b|\btemplate\s*<")
_OLD_DEFINITION = re.compile(
    r"\b(?!if|while|switch)(\w+)\s*\(\s*(\w+(?:\s*,\s*\w+)*)\s*\)\s*"
    r"((?:\w+[ \t*]++[\w \t*,\[\]]++;\s*+)++)\{"
)
_TYPEDEF = re.compile(r"\btypedef\b[^;{]*?(\w+)\s*;|\b(?:class|typename)\s+(\w+)|\}\s*(\w+)\s*;")
_DECLARED = re.compile(r"[\s*]*\b(\w+)\s*(?:\[[^]]*\]\s*)*$")
_TOKEN = re.compile(rf"{_PRAGMA}|{STRING}|{HINT}|\w+|\S")
_OPERAND = re.compile(r"\s*[-+*&(]")
_SIZEOF = re.compile(r"(?<=sizeof)|(?<=sizeof )")
_DEFINING_TYPES = ("struct_specifier", "union_specifier", "enum_specifier", "alias_declaration")


def read_body(source: str) -> SyntaxNode:
    """The tree of a self-contained source."""
    is_c = not _CPP_MARK.search(source)
    text = _preprocessed(source, is_c)
    text = _NOISE.sub(lambda found: "\n" * found[0].count("\n") if found[1] else found[0], text)
    text = KEYWORD.sub(lambda found: found[0] + "_" * bool(found[1]), text)
    text = array_notation.rewrite(prototyped(text))[0]
    root = parse("".join(_settled_pieces(text)))
    root.source.is_c, root.source.has_c_abs = is_c, is_c and bool(_C_HEADER.search(source))
    return root


def _preprocessed(source: str, is_c: bool) -> str:
    try:
        reading = preprocess_text(source, "c" if is_c else "c++")
    except Refused as refusal:
        raise Untranslatable("preprocessor", str(refusal), refusal.line) from None
    raise_all(Untranslatable("preprocessor", detail, line) for line, detail in reading.problems)
    lines = [""] * max(reading.lines, default=1)
    for row, number in zip(reading.rows, reading.lines, strict=True):
        # A pragma from `_Pragma` shares its line with code, so a form feed marks where it ends.
        lines[number - 1] += row + "\f" * row.startswith("#")
    return "\n".join(lines) + "\n"


def prototyped(text: str) -> str:
    """Rewrites each definition in the old style, `f(a) float *a; {`, as `f(float *a) {`."""

    def rewrite(found: re.Match[str]) -> str:
        declared = dict.fromkeys(re.findall(r"\w+", found[2]), "")
        for declaration in found[3].split(";")[:-1]:
            items = declaration.split(",")
            names = [_DECLARED.search(item) for item in items]
            for name in names:
                if not name or not names[0] or name[1] not in declared:
                    return found[0]
                declared[name[1]] = f"{items[0][: names[0].start()].strip()} {name[0].strip()}"
        parameters = ", ".join(each or f"int {name}" for name, each in declared.items())
        return f"{found[1]}({parameters})" + "\n" * found[0].count("\n") + "{"

    return _OLD_DEFINITION.sub(rewrite, text)


def _settled_pieces(text: str) -> Iterator[str]:
    """Settles a text piece by piece, since a template's parameters are types only inside it."""
    draft, done = parse(text), 0
    types, variables = _names(draft)
    for template in draft.walk("template_declaration"):
        if template.start >= done:
            parameters = template.walk("type_parameter_declaration")
            own = {name.text for each in parameters for name in each.walk("type_identifier")}
            yield _settled(text[done : template.start], types, variables)
            yield _settled(text[template.start : template.end], types | own, variables)
            done = template.end
    yield _settled(text[done:], types, variables)


def _names(draft: SyntaxNode) -> tuple[set[str], set[str]]:
    """The names of the types, and those of the variables that no function shares."""
    types, variables, functions = set(library.TYPES - {"void"}), set(), set(library.FUNCTIONS)
    for node in draft.walk("type_identifier", "identifier", "field_identifier"):
        within = node.parent.kind if node.parent else ""
        if node.kind == "type_identifier":
            if node.role == "declarator" or within in _DEFINING_TYPES:
                types.add(node.text)
        elif within == "function_declarator":
            functions.add(node.text)
        elif node.role == "declarator" or within == "reference_declarator":
            variables.add(node.text)
    return types, variables - functions


def type_names(text: str) -> set[str]:
    """The names that may be types in some preprocessed text."""
    return {name for names in _TYPEDEF.findall(text) for name in names if name} | library.TYPES


def declarations_settled(text: str, types: Collection[str], mark: str = "mutable") -> str:
    """Marks each `T (*x)[n]` as a declaration, since the parser would take it for a call."""
    return re.sub(
        rf"{STRING}|([;{{}}](?:\s|{_PRAGMA})*+)(?=(\w+)\s*\(\s*[*&][\w\s]+\)\s*[\[(])",
        lambda found: f"{found[1]}{mark} " if found[2] in types else found[0],
        text,
    )


def _settled(text: str, types: Collection[str], variables: Collection[str]) -> str:
    """Rewrites the constructs that are ambiguous to a parser that knows no type names.

    `(x[i]) - y` is a cast or a difference, and `x < n && y > (z)` a template or two comparisons.
    """

    def compare(found: re.Match[str]) -> str:
        if found[2] not in variables:
            return found[0]
        return f"{found[0]} + 0" if found[1] else f"({found[0]})"

    angled = r"(\.\s*|->\s*)?(?<![:\w])(\w+)(?=\s*<(?![<=])[^;{}\n]{1,400}?(?<!-)>)"
    text = declarations_settled(re.sub(rf"{_PRAGMA}|{STRING}|{angled}", compare, text), types)
    insertions: list[tuple[int, str]] = []
    # This stack holds each open bracket, with the tokens directly inside it.
    groups: list[tuple[int, list[str]]] = []
    for token in _TOKEN.finditer(text):
        if groups:
            groups[-1][1].append(token[0])
        if token[0] in "([":
            groups.append((token.start(), []))
        elif token[0] in ")]" and groups:
            start, (name, *rest) = groups.pop()
            is_in_doubt = _OPERAND.match(text, token.end()) or _SIZEOF.match(text, start)
            if token[0] == "]" or not (is_in_doubt and name.isidentifier()) or name == "void":
                continue
            if name in types:
                insertions += [(start + 1, "const ")] * (rest == [")"])
            elif set(rest[:-1]) <= {"(", "["}:
                insertions += [(start, "("), (token.start(), ")")]
    cuts = [(0, ""), *sorted(insertions), (len(text), "")]
    return "".join(new + text[start:end] for (start, new), (end, _) in itertools.pairwise(cuts))
