"""`Var` and the presets: a clause written as objects."""

import enum
from typing import Any

import numpy as np

from offload.clauses.operations import describe
from offload.errors import ClauseError


class Preset(enum.Flag):
    """A short way to set `alloc_if` and `free_if`. Give several, or join them with `|`."""

    ALLOC = 1
    REUSE = 2
    FREE = 4
    RETAIN = 8

    def __repr__(self) -> str:
        return " | ".join(str(preset.name) for preset in self)

    __str__ = __repr__


ALLOC = Preset.ALLOC
"""Allocate, and keep the data on the device: `alloc_if(1) free_if(0)`."""
REUSE = Preset.REUSE
"""Use the data that is present, and keep it: `alloc_if(0) free_if(0)`."""
FREE = Preset.FREE
"""Use the data that is present, then free it: `alloc_if(0) free_if(1)`."""
RETAIN = Preset.RETAIN
"""Keep the data on the device: `free_if(0)` alone."""

Flags = tuple[bool | None, bool | None]
_FLAGS: dict[int, Flags] = {
    0: (None, None),
    ALLOC.value: (True, False),
    REUSE.value: (False, False),
    FREE.value: (False, True),
    RETAIN.value: (None, False),
    (ALLOC | FREE).value: (True, True),
    (ALLOC | RETAIN).value: (True, False),
    (REUSE | FREE).value: (False, True),
    (REUSE | RETAIN).value: (False, False),
}


def fold_presets(presets: tuple[Preset, ...]) -> Flags:
    """The (alloc_if, free_if) that `presets` stand for. A flag that no preset sets is `None`."""
    bits = 0
    for preset in presets:
        if type(preset) is not Preset:
            raise ClauseError(
                f"Var takes one operand, then presets (ALLOC, REUSE, FREE, RETAIN), not "
                f"{describe(preset)}. Name a modifier, as in Var(a, length=n), and put several "
                "operands in a list."
            )
        bits |= preset._value_
    flags = _FLAGS.get(bits)
    if flags is None:
        pair = "ALLOC and REUSE" if ALLOC | REUSE in Preset(bits) else "FREE and RETAIN"
        raise ClauseError(f"{pair} contradict each other. Keep one of them.")
    return flags


class Var:
    """An operand with its modifiers, such as `Var(u, ALLOC)` or `Var("a, b", length="n")`.

    On the decorator `ref` is text that names parameters, and each modifier may be a constant, an
    expression in text, or a callable whose parameters are named after the function's. On
    `offload_transfer` and `resident`, `ref` is an array, a `Buffer` or a buffer's name.

    Args:
        ref: The data.
        *presets: `ALLOC`, `REUSE`, `FREE` or `RETAIN`. An explicit flag beats them.
        length: How many elements to copy, in memory order.
        alloc_if: Whether to allocate on the device first.
        free_if: Whether to free on the device afterwards.
        into: Another place to copy to.
        alloc: The section to allocate, if not from the first element.
        align: The allocation's alignment in bytes, a power of two.
    """

    __slots__ = ("align", "alloc", "alloc_if", "free_if", "into", "length", "ref")

    def __init__(
        self,
        ref: Any,
        *presets: Preset,
        length: Any = None,
        alloc_if: Any = None,
        free_if: Any = None,
        into: Any = None,
        alloc: Any = None,
        align: Any = None,
    ) -> None:
        if presets:
            allocates, frees = fold_presets(presets)
            if alloc_if is None:
                alloc_if = allocates
            if free_if is None:
                free_if = frees
        self.ref = ref
        self.length = length
        self.alloc_if = alloc_if
        self.free_if = free_if
        self.into = into
        self.alloc = alloc
        self.align = align

    def __repr__(self) -> str:
        given = [f"{name}={_show(value)}" for name, value in modifiers_of(self).items()]
        return f"Var({', '.join([_show(self.ref), *given])})"


MODIFIERS = ("length", "alloc_if", "free_if", "into", "alloc", "align")


def modifiers_of(var: Var) -> dict[str, Any]:
    """The modifiers that are set."""
    return {name: value for name in MODIFIERS if (value := getattr(var, name)) is not None}


def _show(value: Any) -> str:
    return f"<{value.dtype} array {value.shape}>" if isinstance(value, np.ndarray) else repr(value)
