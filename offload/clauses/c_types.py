"""The one table of C's arithmetic types on 64-bit Linux, with C's rules for mixing them.

A type is known by its code, which is NumPy's letter for its kind followed by its size in bytes.
"""

import re

import numpy as np

from offload.clauses.tokens import Cursor

BOOL, INT, LONG, SIZE, FLOAT, DOUBLE = "b1", "i4", "i8", "u8", "f4", "f8"

# The names that the usual headers define. Generated code defines them from this table.
TYPEDEFS = {
    **{"_Bool": BOOL, "uint": "u4", "ulong": SIZE, "ushort": "u2"},
    **dict.fromkeys(["MKL_INT", "CBLAS_ORDER", "CBLAS_LAYOUT", "CBLAS_TRANSPOSE"], INT),
    **dict.fromkeys(["ssize_t", "ptrdiff_t", "intptr_t", "intmax_t", "off_t", "__int64"], LONG),
    **dict.fromkeys(["size_t", "uintptr_t", "uintmax_t"], SIZE),
    **{f"int{8 * size}_t": f"i{size}" for size in (1, 2, 4, 8)},
    **{f"uint{8 * size}_t": f"u{size}" for size in (1, 2, 4, 8)},
}
_KEYWORDS = {"bool": BOOL, "char": "i1", "short": "i2", "int": INT, "long": LONG}
_KEYWORDS |= {"float": FLOAT, "double": DOUBLE}
_TYPES = {**_KEYWORDS, **TYPEDEFS, "": INT, "long long": LONG}
_QUALIFIERS = {"const", "volatile", "restrict", "__restrict", "__restrict__", "std", "::"}
_SIGNS = {"signed", "unsigned"}
TYPE_WORDS = {*_KEYWORDS, *TYPEDEFS, *_SIGNS, "void", "struct", "const"}
_INTEGER = re.compile(r"(0x[\da-f]+|0b[01]+|\d+)([ul]*)")
# These limits bound how far `bracketed_type` looks ahead.
_LONGEST_TYPE = 40  # A type's name has at most this many tokens.
_DEEPEST_TEMPLATE = 3


def is_pointer(name: str) -> bool:
    return "*" in name


def code_of(name: str) -> str | None:
    """The code of a C type, or None if the type is not a plain number."""
    words = [word for word in name.replace("::", " :: ").split() if word not in _QUALIFIERS]
    sized = "short" in words or "long" in words
    rest = [word for word in words if word not in _SIGNS and not (sized and word == "int")]
    code = _TYPES.get(" ".join(rest)) if words else None
    return "u" + code[1] if code and code[0] == "i" and "unsigned" in words else code


def dtype_of(name: str) -> np.dtype[np.generic] | None:
    """The NumPy dtype of a C type, or None if the type is not a plain number."""
    code = code_of(name)
    return None if code is None else np.dtype(code)


def spelling(code: str) -> str:
    """C's name for the type with this code."""
    name = next(name for name, each in _KEYWORDS.items() if each == code.replace("u", "i"))
    return f"unsigned {name}" if code[0] == "u" else "signed char" if code == "i1" else name


def limits(code: str) -> tuple[int, int]:
    """The least and the greatest value of an integer type."""
    count = 2 if code == BOOL else 256 ** int(code[1])
    return (-count // 2, count // 2 - 1) if code[0] == "i" else (0, count - 1)


def promoted(code: str) -> str:
    """The type in which C computes with a value: nothing is narrower than `int`."""
    return INT if int(code[1]) < 4 else code


def common(one: str, other: str) -> str:
    """The type to which C's usual arithmetic conversions bring two operands."""
    return max(promoted(one), promoted(other), key=lambda code: (code[0] == "f", code[1], code[0]))


def converted(value: float, code: str) -> float:
    """`value` after a cast to a type. An integer that does not fit wraps round."""
    if code[0] == "f":
        with np.errstate(over="ignore"):
            return float(np.dtype(code).type(value))
    least, greatest = limits(code)
    return (
        int(bool(value)) if code == BOOL else (int(value) - least) % (greatest - least + 1) + least
    )


def literal(text: str) -> tuple[float, str] | None:
    """The value and the type of a number as C writes it, or None if it has no type here."""
    text = text.lower().replace("'", "")
    if text.startswith(("-", "+")):
        found = literal(text[1:].strip())
        return found and (converted(-found[0] if text[0] == "-" else found[0], found[1]), found[1])
    try:
        if not (whole := _INTEGER.fullmatch(text)):
            code, digits = (FLOAT, text[:-1]) if text.endswith("f") else (DOUBLE, text)
            return converted(float.fromhex(digits) if "x" in text else float(digits), code), code
        digits, suffix = whole.groups()
        value = int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0)
    except ValueError:
        return None
    kinds = "u" if "u" in suffix else "iu" if digits[0] == "0" else "i"
    codes = [kind + size for size in ("8" if "l" in suffix else "48") for kind in kinds]
    return next(((value, code) for code in (*codes, SIZE) if value <= limits(code)[1]), None)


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
