"""Rewrites a call of BLAS's Fortran interface, such as `dgemm("N", "T", &m, ...)`, for CBLAS."""

import re
from collections.abc import Iterator

from offload.compiler.frontends.c.reading.tree import SyntaxNode
from offload.porting.regions.excerpts import Edit

# Each letter is an argument: a Transposition, a Scalar or an Array. All are passed by address.
_ARGUMENTS = {
    "gemm": "TTSSSSASASSAS",
    "gemv": "TSSSASASSAS",
    "axpy": "SSASAS",
    "dot": "SASAS",
    "scal": "SSAS",
    "copy": "SASAS",
}
_NAME = re.compile(rf"([sd])({'|'.join(_ARGUMENTS)})_?")


def as_cblas(call: SyntaxNode) -> Iterator[Edit]:
    """The edits to a call of a function that has no definition. Other calls get none."""
    function, arguments = call["function"], call["arguments"].children
    found = _NAME.fullmatch(function.text.lower())
    if not found or len(arguments) != len(kinds := _ARGUMENTS[found[2]]):
        return
    order = "CblasColMajor, " * ("T" in kinds)
    yield function.start, call["arguments"].start + 1, f"cblas_{found[1]}{found[2]}({order}"
    for kind, argument in zip(kinds, arguments, strict=True):
        if kind == "T" and argument.bare.kind == "string_literal":
            is_plain = argument.bare.text[1] in "Nn"
            yield argument.start, argument.end, "CblasNoTrans" if is_plain else "CblasTrans"
        elif kind == "T":
            yield from _value(argument, "(", " | 32) == 'n' ? CblasNoTrans : CblasTrans")
        elif kind == "S":
            yield from _value(argument, "", "")


def _value(address: SyntaxNode, before: str, after: str) -> Iterator[Edit]:
    if (address.kind, address.operator) == ("pointer_expression", "&"):
        yield address.start, address.start + 1, f"{before}("
    else:
        yield address.start, address.start, f"{before}*("
    yield address.end, address.end, f"){after}"
