"""Parses C and C++ with tree-sitter's grammar for C++.

The grammar knows no pragmas inside statements, no Intel keywords and no array notation. These are
masked by text of the same length, so that every offset in the tree is one in the given text.
"""

import re
from collections.abc import Iterable, Iterator

import tree_sitter_cpp
from tree_sitter import Language, Node, Parser

from offload.compiler.frontends.c.reading import openmp
from offload.compiler.frontends.c.reading.lines import STRING
from offload.compiler.frontends.c.reading.tree import SourceText, SyntaxNode

BRACKETED = r"\((?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+\))*+\)"
_HINT_CALLS = "__attribute__|__attribute|__declspec|__assume_aligned|__assume|_Alignas|alignas"
_HINT_WORDS = (
    "restrict|__restrict|__restrict__|register|__forceinline|__inline|__inline__|__extension__|"
    "_Cilk_shared|_Simd|_Noreturn"
)
HINT = rf"\b(?:{_HINT_CALLS})\s*{BRACKETED}|\b(?:{_HINT_WORDS})\b"
# A pragma ends at a form feed if `_Pragma` has put code after it on its line.
_MASKED = re.compile(
    rf"""{STRING}|(?P<hint>{HINT})|(?P<typeof>\b(?:__typeof__|__typeof)\b)
    |(?P<control>\#[ \t]*(?:pragma\b[ \t]*(?P<pragma>[^\n\f]*)|[^\n\f]*)
        |\b_Pragma\("(?P<quoted>[^"\\]*)"\))""",
    re.VERBOSE,
)
_ALIGNING = {"align", "aligned", "alignas", "Alignas"}
# Apart from alignment in a struct, none of these attributes can change what a program computes.
_HARMLESS = {
    "target", "target_clones", "mic", "noinline", "always_inline", "inline", "gnu_inline", "unused",
    "used", "const", "pure", "nothrow", "leaf", "vector", "simd", "hot", "cold", "noreturn", "weak",
    "malloc", "nonnull", "flatten", "visibility", "warn_unused_result", "fallthrough", "deprecated",
    "format", "optimize", "dllexport", "dllimport", "concurrency_safe", "noalias", "restrict",
    "noclone", "may_alias", "artificial", "assume_aligned", "align_value",
}  # fmt: skip
# Matches C++ keywords that C code uses as names, judging by the character that follows.
KEYWORD = re.compile(
    rf"{STRING}|\b(new|class|template|private|public|protected|namespace|virtual|friend|export)\b"
    r"(?=\s*[-+*\[,;=).])"
)
_BRACKET = re.compile(rf"{STRING}|::|[][(){{}}?:;]")
_MAY_HOLD_SECTION = re.compile(r"\[[^;{}:]*+:")
# A source that is read without the system's headers still has the macro `complex`.
COMPLEX = re.compile(
    r"\b(?:_Complex|__complex__|(?:(?<=float )|(?<=double ))complex(?=\s*[\w*]))\b"
)
_NOT_BLANK = re.compile(r"\S")
_EMPTY_BLOCK = re.compile(r"\s*\{[\s{]*\}")
_GRAMMAR = Language(tree_sitter_cpp.language())
_WRAPPER = "void f() { x = (", "); }"

Edit = tuple[int, int, str]  # The text from one offset up to another, and its replacement.


def _raw_tree(code: str) -> Node:
    # Each character has to be one byte, so that the tree's offsets count characters.
    data = code if code.isascii() else re.sub(r"[^\0-\x7f]", "_", code)
    return Parser(_GRAMMAR).parse(data.encode()).root_node


def edited(text: str, edits: Iterable[Edit], start: int = 0, end: int | None = None) -> str:
    """The text from `start` to `end`, with edits. An edit inside another one is dropped."""
    pieces: list[str] = []
    for first, last, replacement in sorted(edits, key=lambda edit: edit[:2]):
        if first >= start:
            pieces += text[start:first], replacement
            start = last
    return "".join(pieces) + text[start:end]


def _attributes(hint: str) -> set[str]:
    """The names in an attribute, without their arguments and their underscores."""
    if "(" not in hint or hint.startswith("__assume"):
        return set()
    head, _, rest = hint.partition("(")
    names = re.findall(r"(\w+)\s*(?:\((?:[^()]|\([^()]*\))*\))?", rest)
    return {each.strip("_") for each in ([head.strip()] if "lignas" in head else names)}


def changes_meaning(hint: str) -> bool:
    """Whether an attribute does more than guide an optimiser or align a variable."""
    return bool(_attributes(hint) - _HARMLESS - _ALIGNING)


def _blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text) if "\n" in text else " " * len(text)


def parse(text: str, reads_complex: bool = False) -> SyntaxNode:
    """The tree of preprocessed text, with each pragma on the statement that it governs.

    The grammar has no complex types. With `reads_complex`, `_Complex` passes for a qualifier.
    """
    source, whole = SourceText(""), SourceText(text)
    pragmas: list[tuple[int, str]] = []

    def mask(found: re.Match[str]) -> str:
        group = "pragma" if found["pragma"] else "quoted"
        if found[group]:
            pragmas.append((found.start(group), found[group].rstrip()))
            if openmp.STANDALONE.match(found[group]):
                return ";".rjust(len(found[0]))
        elif found["typeof"]:
            return "decltype".ljust(len(found[0]))
        elif found["hint"] and _attributes(found[0]) - _HARMLESS:
            source.attributes[found.start()] = found[0]
        return _blank(found[0]) if found["control"] or found["hint"] else found[0]

    source.code = code = _MASKED.sub(mask, text).replace("\f", " ")
    for start, words in pragmas:
        if directive := openmp.read(words, start, lambda a, b: _expression(whole, a, b)):
            statement = _NOT_BLANK.search(code, start)
            offset = statement.start() if statement else len(code)
            source.directives.setdefault(offset, []).append(directive)
    code = _with_plain_blocks(code, [start for start, _ in pragmas])
    code = KEYWORD.sub(lambda found: found[0].upper() if found[1] else found[0], code)
    if reads_complex:
        code = COMPLEX.sub(lambda found: "const".ljust(len(found[0])), code)
    return SyntaxNode(_raw_tree(_mask_sections(code, source)), source, None, None, 0)


def _with_plain_blocks(code: str, pragmas: list[int]) -> str:
    """Puts a `;` in each `{ {} }` that has a pragma, since the grammar may see a list in it."""
    empty = (start for start in pragmas if _EMPTY_BLOCK.match(code, start))
    firsts = (start for start in empty if code[:start].rstrip().endswith("{"))
    return edited(code, ((start, start + 1, ";") for start in firsts))


def parse_expression(text: str) -> SyntaxNode:
    """The tree of one expression. Ask it `has_error`."""
    return _expression(SourceText(text), 0, len(text))


def _expression(source: SourceText, start: int, end: int) -> SyntaxNode:
    before, after = _WRAPPER
    root = _raw_tree(before + source.code[start:end] + after)
    raw = root.named_descendant_for_byte_range(len(before) - 1, len(before) + end - start + 1)
    if raw is None or raw.type != "parenthesized_expression" or root.has_error:
        raw = _raw_tree("(")  # This tree has an error, whatever was wrong with the text.
    else:
        raw = raw.named_children[0]
    return SyntaxNode(raw, source, None, None, start - len(before))


def sections_in(code: str) -> Iterator[tuple[int, list[int], int]]:
    """Each `[start : length : stride]`, as the offsets of its brackets and of its colons."""
    # Each open bracket is held with its offset and with the colons directly inside it.
    stack: list[tuple[str, int, list[int]]] = []
    for token in _BRACKET.finditer(code) if _MAY_HOLD_SECTION.search(code) else ():
        word, inner = token[0], stack[-1][0] if stack else ""
        if word in ("(", "[", "?"):
            stack.append((word, token.start(), []))
        elif word in ("{", "}", ";"):
            stack.clear()
        elif word == ":" and inner == "[":
            stack[-1][2].append(token.start())
        elif (inner, word) in (("(", ")"), ("[", "]"), ("?", ":")):
            _, start, colons = stack.pop()
            if colons:
                yield start, colons, token.start()


def _mask_sections(code: str, source: SourceText) -> str:
    """Turns each `[start : length]` into `[start, length]`, and each `[:]` into `[0]`."""
    edits = []
    for start, colons, end in sections_in(code):
        source.sections.add(start)
        filler = "0" if code[start + 1 : end].strip() == ":" else ","
        edits += [(colon, colon + 1, filler) for colon in colons]
    return edited(code, edits)
