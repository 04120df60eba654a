"""Checks on a modifier's value, which are the same at parse time and at call time."""

from offload.clauses.operations import describe, number
from offload.clauses.source import shorten
from offload.errors import ClauseError


def whole(value: object) -> int | None:
    """`value` as an int, if it is a whole number."""
    try:
        result = number(value)
    except (TypeError, OverflowError):
        return None
    return int(result) if isinstance(result, int) or result.is_integer() else None


def check_length(value: object, text: str) -> int:
    """Checks `value` as a count of elements. `text` is the expression that gave the value."""
    length = whole(value)
    if length is None or length < 0:
        hint = " Divide with // to round down." if length is None and "/" in text else ""
        raise ClauseError(
            f"length({shorten(text)}) is {describe(value)}, but a length counts elements: "
            f"it must be a whole number, and not negative.{hint}"
        )
    return length


def check_align(value: object, text: str) -> int:
    """Checks `value` as an alignment in bytes. `text` is the expression that gave the value."""
    align = whole(value)
    if align is None or align < 1 or align & (align - 1):
        raise ClauseError(
            f"align({shorten(text)}) is {describe(value)}, but it must be a power of two, "
            "in bytes, such as 64."
        )
    return align
