"""Rewrites what Intel's compilers accepted and GCC does not. Every line keeps its number."""

import re

from offload.compiler.frontends.c.reading.lines import STRING
from offload.driver.preprocessed import TARGET_MIC

_BRACKETED = r"\((?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+\))*+\)"
_EXTENSION = re.compile(
    rf"{STRING}|\b(?P<keyword>__declspec|__attribute__|__attribute)\s*(?P<words>{_BRACKETED})"
    # The address of a variable in a region is taken, which `register` would forbid.
    r"|(?P<register>\bregister\b(?![^;\n]*\b_*asm_*\b))"
    # GCC wants constants listed under default(none), and Intel did not.
    r"|(?P<openmp>^#pragma omp .*)",
    re.MULTILINE,
)
_ATTRIBUTE = re.compile(rf"(\w+)\s*({_BRACKETED})?")
_RENAMED = {"align": "aligned", "noalias": "", "vector": "", "vector_variant": "", "cpu_specific": ""}
_DECLSPECS = {"align", "noinline", "noreturn", "nothrow", "deprecated", "const", "pure"}
_VOID_MAIN = re.compile(r"^([ \t]*)void(\s+main\s*\()", re.MULTILINE)
_DEFAULT_NONE = re.compile(r"\bdefault\s*\(\s*none\s*\)")


def for_gcc(text: str) -> str:
    """Preprocessed text in GCC's dialect."""
    return _VOID_MAIN.sub(r"\1int \2", _EXTENSION.sub(_translated, text))


def _translated(found: re.Match[str]) -> str:
    if found["register"]:
        return " " * len(found[0])
    if found["openmp"]:
        return _DEFAULT_NONE.sub("default(shared)", found[0])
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
