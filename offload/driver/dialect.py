"""Rewrites what Intel's compilers accepted and GCC does not. Every line keeps its number."""

import re

from offload.compiler.frontends.c.analysis.symbols import SymbolTable, qualifiers
from offload.compiler.frontends.c.reading.array_notation import to_loops
from offload.compiler.frontends.c.reading.lines import STRING
from offload.compiler.frontends.c.reading.parsing import BRACKETED, Edit, edited, parse
from offload.compiler.frontends.c.reading.source_text import declarations_settled, type_names
from offload.compiler.frontends.c.refusal import Untranslatable
from offload.driver.preprocessed import OFFLOAD_PRAGMA, OPENMP_PRAGMA, TARGET_MIC, LineMap
from offload.driver.tools import SourceError
from offload.driver.unit import TranslationUnit

# The parser sees a declaration after these words, and GCC never sees them.
_DECLARATION = "mutable __extension__"
_EXTENSION = re.compile(
    rf"{STRING}|\b(?P<keyword>__declspec|__attribute__|__attribute)\s*(?P<words>{BRACKETED})"
    # The address of a variable in a region is taken, which `register` would forbid.
    rf"|(?P<dropped>\bregister\b(?![^;\n]*\b_*asm_*\b)|\b_Cilk_shared\b|{_DECLARATION})"
    r"|\b(?P<integer>__int(?:8|16|32|64))\b(?!\s*;)"
    # Intel's took any integer for the hint.
    r"|\b(?P<prefetch>_mm_prefetch)\b"
    # Its arrays were often aligned for the card's vectors unasked.
    r"|\b(?P<access>_mm512_(?:load|store))(?=_p[sd]\b)"
)
_ATTRIBUTE = re.compile(rf"(\w+)\s*({BRACKETED})?")
_RENAMED = {
    "align": "aligned",
    "noalias": "",
    "vector": "",
    "vector_variant": "",
    "cpu_specific": "",
}
_INTEGERS = {"__int8": "char", "__int16": "short", "__int32": "int", "__int64": "long long"}
_DECLSPECS = {"align", "noinline", "noreturn", "nothrow", "deprecated", "const", "pure"}
_PRAGMA_OPERATOR = re.compile(rf'{STRING}|\b_Pragma\("(?P<words>[^"]*)"\)')
_VOID_MAIN = re.compile(r"^([ \t]*)void(\s+main\s*\()", re.MULTILINE)
_MEMBER_OF_THIS = re.compile(r"\bthis *-> *(\w+)")
_LINEAR = re.compile(r"\blinear\s*\([^()]*\)")
_DEFAULT_NONE = re.compile(r"\bdefault\s*\(\s*none\s*\)")


def without_array_notation(text: str) -> str:
    """Writes Cilk's array notation as loops. Their pragmas need lines of their own by now."""
    try:
        text = to_loops(text)
    except Untranslatable as error:
        raise SourceError(LineMap(text).of_line(error.line), error.detail) from None
    lines = LineMap(text)

    def on_its_own_line(found: re.Match[str]) -> str:
        marker = lines.at(found.start()).marker()
        return f"{marker}#pragma {found['words']}{marker}" if found["words"] else found[0]

    return _PRAGMA_OPERATOR.sub(on_its_own_line, text) if "_Pragma" in text else text


def with_plain_declarations(text: str) -> str:
    """Keeps the parser from taking `double (*rows)[n];` for a call."""
    return declarations_settled(text, type_names(text), _DECLARATION)


def without_this(text: str) -> str:
    """Writes `this->n` in a region as `n`, which kernels can take, where the two mean the same."""
    if not (_MEMBER_OF_THIS.search(text) and OFFLOAD_PRAGMA.search(text)):
        return text
    unit = TranslationUnit(text, is_cpp=True)
    edits: list[Edit] = []
    for site in unit.sites:
        names = site.statement.walk("identifier")
        own = {each.text for each in names if each in unit.names.declared}
        for node in site.statement.walk("field_expression") if site.has_region else ():
            found = _MEMBER_OF_THIS.fullmatch(node.text)
            symbol = site.symbol(found[1]) if found and found[1] not in own else None
            if symbol and symbol.declaration.kind == "field_declaration":
                edits.append((node.start, node.end, symbol.name))
    return edited(text, edits)


def with_final_returns(text: str) -> str:
    """Ends each C++ function that has a result with a return.

    Without one, Intel's code returned any value, and GCC's runs on into the next function.
    """
    edits = []
    for function in SymbolTable(parse(text)).functions:
        node, result = function.node, function.result
        is_scalar = (result.code or result.layers) and not result.is_reference
        body = node["body"]
        if is_scalar and node.get("type") and body.kind == "compound_statement":
            returns = body.children and body.children[-1].kind == "return_statement"
            if not (returns or node.has_error or "constexpr" in qualifiers(node)):
                edits.append((body.end - 1, body.end - 1, "return {}; "))
    return edited(text, edits)


def for_gcc(text: str) -> str:
    """Preprocessed text in GCC's dialect."""
    return _VOID_MAIN.sub(r"\1int \2", _EXTENSION.sub(_translated, text))


def with_standard_openmp(text: str) -> str:
    """Rewrites the clauses on which Intel was lenient."""

    def standard(pragma: re.Match[str]) -> str:
        # GCC wants constants listed under default(none), and Intel did not.
        return _LINEAR.sub(_one_step_each, _DEFAULT_NONE.sub("default(shared)", pragma[0]))

    return OPENMP_PRAGMA.sub(standard, text)


def _one_step_each(clause: re.Match[str]) -> str:
    """Intel took `linear(a:1, b:2)`, and OpenMP has one step to a clause."""
    return re.sub(r"(:[^,()]+),", r"\1) linear(", clause[0])


def _translated(found: re.Match[str]) -> str:
    if found["dropped"]:
        return " " * len(found[0])
    if name := found["integer"]:
        is_defined = re.search(rf"\btypedef\b[^;]*\b{name}\s*;", found.string)
        return name if is_defined else _INTEGERS[name]
    if found["access"]:
        return f"{found[0]}u"
    if found["prefetch"]:
        return "__offload_prefetch"
    if not found["keyword"]:
        return found[0]
    is_declspec, words = found["keyword"] == "__declspec", TARGET_MIC.sub("", found["words"])
    given = _ATTRIBUTE.findall(words)
    if not is_declspec and words == found["words"] and not any(n in _RENAMED for n, _ in given):
        return found[0]
    kept = [
        _RENAMED.get(name, name) + " ".join(arguments.split())
        for name, arguments in given
        if _RENAMED.get(name, name) and (name in _DECLSPECS or not is_declspec)
    ]
    text = f"__attribute__(({', '.join(kept)}))" if kept else ""
    text += " __thread" * (is_declspec and ("thread", "") in given)
    return text.ljust(len(found[0])) + "\n" * found[0].count("\n")
