"""C's type names: telling them from expressions, and their sizes on 64-bit Linux."""

import re

import numpy as np

from offload.clauses.tokens import Cursor

_QUALIFIERS = {"const", "volatile", "restrict", "__restrict", "__restrict__", "std", "::"}
_SIGNS = {"signed", "unsigned"}
_TYPES = {
    **dict.fromkeys(["bool", "_Bool"], "bool"),
    "char": "int8",
    **dict.fromkeys(["short", "short int"], "int16"),
    **dict.fromkeys(["int", ""], "int32"),
    **dict.fromkeys(["long", "long int", "long long", "long long int", "__int64"], "int64"),
    **dict.fromkeys(["ssize_t", "ptrdiff_t", "intptr_t", "off_t"], "int64"),
    **dict.fromkeys(["size_t", "uintptr_t"], "uint64"),
    **{f"{u}int{bits}_t": f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)},
    "float": "float32",
    "double": "float64",
}
TYPE_WORDS = {*_TYPES, *_SIGNS, "void", "struct", "const"} - {""}
# These limits bound how far `bracketed_type` looks ahead.
_LONGEST_TYPE = 40  # A type's name has at most this many tokens.
_DEEPEST_TEMPLATE = 3


def is_pointer(name: str) -> bool:
    return "*" in name


def dtype_of(name: str) -> np.dtype[np.generic] | None:
    """The NumPy dtype of a C type, or None if the type is not a plain number.

    Blanks must separate the words of `name`.
    """
    words = [word for word in name.split() if word not in _QUALIFIERS]
    known = _TYPES.get(" ".join(word for word in words if word not in _SIGNS)) if words else None
    if known is None:
        return None
    return np.dtype("u" + known if "unsigned" in words and known.startswith("int") else known)


def bracketed_type(cursor: Cursor) -> list[str] | None:
    """The words inside the ( ) or < > at the cursor, if they have the form of a type."""
    closer = ")" if cursor.token.word == "(" else ">"
    words: list[str] = []
    shape = ""
    depth = 0
    for ahead in range(1, _LONGEST_TYPE):
        token = cursor.peek(ahead)
        word = token.word
        closes = (word == closer and depth == 0) or (word == closer * 2 and depth == 1)
        if closes:
            form = r"n[n:]*(?:[*&][*&q]*)?" if closer == ")" else r"[n0][n0:,*&q]*"
            return words if re.fullmatch(form, shape) else None
        if word in ("<", ">", ">>"):
            depth += word.count("<") - word.count(">")
        elif token.kind not in ("name", "number") and word not in ("::", "*", "&", ","):
            return None
        elif depth == 0:
            trailing_qualifier = word in _QUALIFIERS and shape.endswith(("*", "q"))
            letter = {"name": "n", "number": "0"}.get(token.kind, word[0])
            shape += "q" if trailing_qualifier else letter
        if not 0 <= depth <= _DEEPEST_TEMPLATE:
            return None
        words.append(word)
    return None


def must_be_type(words: list[str]) -> bool:
    """Whether words in the form of a type could not also be a variable, such as `n` or `a::n`."""
    return words[-1] in TYPE_WORDS or (len(words) > 1 and words[-2] != "::")
