"""Turns source as people write it into text that the parser reads without guessing.

Every step keeps the line count, so a line of the result is that line of the source.
"""

import itertools
import re
from collections.abc import Collection

from offload.compiler.frontends.c import compiler
from offload.compiler.frontends.c.refusal import Untranslatable

_LITERAL = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_COMMENT = re.compile(rf"({_LITERAL})|//[^\n]*|/\*.*?\*/", re.DOTALL)
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w*)((?:[^\n]*\\[ \t]*\n)*[^\n]*)", re.MULTILINE)
_BRACKETED = r"\((?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))*\)"
# Matches hints to an optimiser, and words that mean nothing in one self-contained source.
_NOISE = re.compile(
    rf"""(extern\s*"C"(?!\s*\{{))|{_LITERAL}|(
        \b(?:__attribute__|__declspec|__assume_aligned|__assume|_Alignas|alignas|_mm_prefetch
            |__builtin_prefetch)\s*{_BRACKETED}
        |\b(?:restrict|__restrict|__restrict__|register|__forceinline|__inline|__inline__)\b
        |\busing\s+(?:namespace\s+std|std::\w+)\s*;)""".replace("\n", "").replace(" ", "")
)
# Matches C++ keywords that C code uses as names, judging by the character that follows.
_KEYWORD = re.compile(rf"{_LITERAL}|\b(new|class|template|private|public)\b(?=\s*[-+*\[,;=).])")
_TOKEN = re.compile(rf"#[^\n\f]*|{_LITERAL}|\w+|\S")
_OPERAND = re.compile(r"\s*[-+*&(]")
_SIZEOF = re.compile(r"(?<=sizeof)|(?<=sizeof )")


def _blank(text: str) -> str:
    return " " + "\n" * text.count("\n")


def clean(source: str) -> str:
    """`source` with macros expanded, no comments or hints, and one line to each pragma."""
    text = source.removeprefix("\ufeff").replace("\r\n", "\n")
    text = _COMMENT.sub(lambda found: found[1] or _blank(found[0]), text)
    text = _DIRECTIVE.sub(lambda found: _directive(found, text), text)
    if "_Pragma" in text or any(found[1] != "pragma" for found in _DIRECTIVE.finditer(text)):
        text = _preprocess(text, source)

    def quiet(found: re.Match[str]) -> str:
        if not found[1] and not found[2]:
            return found[0]
        if re.search(r"\b_*(packed|vector_size|mode|cleanup)_*\b", found[0]):
            line = text.count("\n", 0, found.start()) + 1
            raise Untranslatable("unsupported type", f"{found[0]} is not supported", line)
        return _blank(found[0])

    return _KEYWORD.sub(lambda found: found[0] + "_" * bool(found[1]), _NOISE.sub(quiet, text))


def _directive(found: re.Match[str], text: str) -> str:
    joined = re.sub(r"\\[ \t]*\n", " ", found[0])
    if found[1] == "include":
        if not found[2].strip().startswith("<"):
            detail = "the source must be self-contained: paste in what it needs from this header"
            line = text.count("\n", 0, found.start()) + 1
            raise Untranslatable("preprocessor", detail, line)
        joined = ""
    return joined + "\n" * found[0].count("\n")


def _preprocess(text: str, source: str) -> str:
    # -fopenmp makes the preprocessor expand macros in pragmas.
    options = ["-E", "-undef", "-nostdinc", "-w", "-fopenmp"]
    lines = [""] * (text.count("\n") + 1)
    number = 0
    for line in compiler.run(options, f'#line 1 "source.c"\n{text}\n', source).split("\n"):
        if marker := re.match(r'# (\d+) "', line):
            number = int(marker[1]) - 1
            continue
        if line.strip():
            # A pragma from _Pragma shares its line with code; a form feed marks where it ends.
            lines[min(max(number, 0), len(lines) - 1)] += line + "\f"
        number += 1
    return "\n".join(lines)


def settle(text: str, types: Collection[str], variables: Collection[str]) -> str:
    """Rewrites the constructs that are ambiguous to a parser that knows no type names.

    `(x[i]) - y` is a cast or a difference, `x (*y)[n]` a declaration or a call, and
    `x < n && y > (z)` a template or two comparisons.
    """

    def declare(found: re.Match[str]) -> str:
        return f"{found[1]}register " if found[2] in types else found[0]

    def compare(found: re.Match[str]) -> str:
        if found[2] not in variables:
            return found[0]
        return f"{found[0]} + 0" if found[1] else f"({found[0]})"

    angled = r"(\.\s*|->\s*)?(?<![:\w])(\w+)(?=\s*<(?![<=])[^;{}\n]{1,400}?(?<!-)>)"
    text = re.sub(rf"#[^\n\f]*|{_LITERAL}|{angled}", compare, text)
    text = re.sub(r"([;{}]\s*)(?=(\w+)\s*\(\s*\*[\w\s]+\)\s*[\[(])", declare, text)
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


def lift_pragmas(text: str) -> tuple[bytes, list[tuple[int, str]]]:
    """The text with its pragmas blanked, and each pragma with the offset of the code after it.

    The parser takes a pragma for a statement, which would part a loop or an `if` from its body.
    """
    pragmas = []

    def lift(found: re.Match[bytes]) -> bytes:
        if found[1] is not None:
            pragmas.append((found.end(), found[1].decode().strip()))
            return b" " * len(found[0])
        if found[2]:
            pragmas.append((found.start(), "omp parallel for"))
            return b"for".ljust(len(found[0]))
        return found[0]

    pattern = rf"{_LITERAL}|#[ \t]*pragma\b([^\n\f]*)|\b(_Cilk_for|cilk_for)\b".encode()
    code = re.sub(pattern, lift, text.encode(errors="replace")).replace(b"\f", b" ")
    space = re.compile(rb"\s*")
    return code, [(m.end(), words) for at, words in pragmas if (m := space.match(code, at))]
