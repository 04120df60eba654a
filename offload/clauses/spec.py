"""What a directive says, once its text is parsed: frozen, and free of any device."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from offload.clauses.tree import ExprNode

Direction = Literal["in", "out", "inout", "nocopy"]
Dialect = Literal["python", "c", "fortran"]
Kind = Literal["offload", "offload_transfer", "offload_wait"]
Scope = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Expr:
    """A value that may depend on a call's arguments. `evaluate` raises only `ClauseError`.

    `names` must be in the scope. `optional_names`, such as the `x` of a tag `&x`, are read only if
    they are in the scope. A `volatile` value comes from a callable, which may answer differently
    each time. `tree` is the syntax tree, if the value came from text.
    """

    text: str
    names: frozenset[str]
    evaluate: Callable[[Scope], Any]
    optional_names: frozenset[str] = frozenset()
    volatile: bool = False
    tree: ExprNode | None = field(default=None, repr=False)

    @property
    def constant(self) -> bool:
        """Whether the value is the same in every call, so that one `evaluate({})` is enough."""
        return not (self.names or self.optional_names or self.volatile)


@dataclass(frozen=True, slots=True)
class Ref:
    """A reference to data, such as `a`, `self.u[1:-1]`, `s->p[0:n]` or `a(1:n, j)`.

    A step is an attribute's name, or a subscript: an `Expr` that gives a tuple of indices, keys
    and slices in Python's convention, whatever the dialect. Only the data can tell a lookup from
    a section, so the runtime follows the steps until it meets an array, and joins the remaining
    subscripts into the section.
    """

    text: str
    root: str
    steps: tuple[str | Expr, ...] = ()
    tree: ExprNode | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Clause:
    """One operand and its modifiers. Presets are folded into the flags; `None` means not set.

    `unsupported` lists what a pragma says and the runtime must refuse: modifiers such as
    `targetptr`, and the text of references that cannot be followed, such as `*p`.
    """

    direction: Direction
    ref: Ref
    length: Expr | None = None
    alloc_if: Expr | None = None
    free_if: Expr | None = None
    into: Ref | Expr | None = None
    alloc: Ref | Expr | None = None
    align: Expr | None = None
    unsupported: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Pragma:
    """One Intel directive. `target` gives a device number, or `None` for the default device."""

    kind: Kind
    dialect: Dialect
    clauses: tuple[Clause, ...] = ()
    target: Expr | None = None
    if_: Expr | None = None
    signal: Expr | None = None
    wait: tuple[Expr, ...] = ()
    stream: Expr | None = None
    status: Expr | None = None
    optional: bool = False
    mandatory: bool = False
