"""How the program's source spells the operands of a transfer, which are values with no names."""

import ast
import functools
import linecache
from collections.abc import Iterator

from offload.runtime.sites import Site, file_and_line

Spelled = list[tuple[str, str]]  # Each pair is the keyword and the source text of one operand.

# The directions that each keyword can lead to: a region enters with one, and leaves with another.
_DIRECTIONS = {
    "in_": ("in",),
    "out": ("out", "nocopy"),
    "inout": ("inout", "in", "out"),
    "nocopy": ("nocopy",),
}
_LONGEST = 40


@functools.lru_cache(1024)
def spellings(site: Site, directions: tuple[str, ...]) -> list[str] | None:
    """The text of each operand, or None unless exactly one call on that line fits them."""
    file, line = file_and_line(site)
    fitting = {
        tuple(text for _, text in spelled)
        for lines, spelled in _transfers_in("".join(linecache.getlines(file)))
        if line in lines and _fits(spelled, directions)
    }
    return list(fitting.pop()) if len(fitting) == 1 else None


def _fits(spelled: Spelled, directions: tuple[str, ...]) -> bool:
    return len(spelled) == len(directions) and all(
        direction in _DIRECTIONS[keyword] and len(text) <= _LONGEST
        for (keyword, text), direction in zip(spelled, directions, strict=True)
    )


@functools.lru_cache(16)
def _transfers_in(source: str) -> list[tuple[range, Spelled]]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return []
    return [
        (range(node.lineno, (node.end_lineno or node.lineno) + 1), spelled)
        for node in ast.walk(tree)
        if isinstance(node, ast.Call)
        for spelled in _transfers_of(node)
    ]


def _transfers_of(call: ast.Call) -> Iterator[Spelled]:
    called = _called(call)
    if called == "host_access" and call.args:
        yield [("inout", ast.unparse(call.args[0]))]
    elif called in ("offload_transfer", "resident"):
        values = {keyword.arg: keyword.value for keyword in call.keywords}
        spelled = [(k, text) for k in _DIRECTIONS if k in values for text in _texts(values[k])]
        yield spelled
        if called == "resident":
            yield [(keyword, text) for keyword, text in spelled if keyword in ("out", "inout")]


def _texts(node: ast.expr) -> list[str]:
    if isinstance(node, ast.List | ast.Tuple):
        return [text for item in node.elts for text in _texts(item)]
    if isinstance(node, ast.Call) and _called(node) == "Var" and node.args:
        return _texts(node.args[0])
    return [ast.unparse(node)]


def _called(call: ast.Call) -> str | None:
    return getattr(call.func, "id", None) or getattr(call.func, "attr", None)
