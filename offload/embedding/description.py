"""What the compiler wrote down about a directive, and the values of its clauses in one call.

A description is JSON, and is part of the versioned interface. The program computes each value in a
call as one 64-bit *word*. Below, `w` is the index of a word, and a key that is left out takes its
default.

    kind, file, line   the directive, and where it stands
    function           the function that holds it
    region             the name under which the device code has registered its region
    target, signal, stream, status: w       wait: [w]       optional: bool
    clauses            a list of:
        direction, role                 see `Role`
        data, into, alloc               references
        length, alloc_if, free_if, align: w         targetptr, preallocated, string: bool
    parameters         for each variable that the region's function takes, its clause's index

A reference has a variable's `name`. It has words for its `address` and `size`, whether it
`is_pointer` (or an array), its `pointer` value, and the size of the `element` that it points to.
For each subscript of a section, `axes` has words for the start, the length, the stride, and the
bytes in one step. It is `local` if it is a whole variable of the function, and `static` if it
outlives the function's call. A pointer to a function has `function`, and part of an object that is
not a global has `member`.
"""

import json
from array import array
from typing import Any, Literal, NamedTuple

from offload.clauses import Direction
from offload.runtime.sites import Site

# A "named" variable stands in a clause, and an "implicit" one only in the region. A "pointee" is
# an object that a pointer leads to, and that holds a member which a clause names.
Role = Literal["named", "implicit", "pointee"]


class Subscript(NamedTuple):
    """One `[start:length:stride]`."""

    start: int
    length: int
    stride: int
    step: int


class Reference(NamedTuple):
    """A variable, or a section of the array that it is or points to."""

    name: str
    address: int
    size: int
    is_pointer: bool
    pointer: int
    element: int
    axes: tuple[Subscript, ...]
    is_local: bool
    is_static: bool
    is_function: bool
    is_member: bool

    @property
    def is_array(self) -> bool:
        """An array's value is its own address."""
        return self.is_pointer and self.pointer == self.address


class DataClause(NamedTuple):
    """One variable of a clause, with the values of its modifiers."""

    direction: Direction
    role: Role
    data: Reference
    into: Reference | None
    alloc: Reference | None
    length: int | None
    alloc_if: bool
    free_if: bool
    align: int
    targetptr: bool
    is_string: bool
    preallocated: bool
    fetches_pointer: bool = False  # Whether the host's pointer takes its value on the device.

    @property
    def on_device(self) -> Reference:
        """The variable that names the device's side of the copy."""
        return self.into if self.into and self.direction == "in" else self.data

    @property
    def on_host(self) -> Reference:
        """The variable that names the host's side of the copy."""
        return self.into if self.into and self.direction == "out" else self.data

    def __str__(self) -> str:
        return f"{self.direction}({self.data.name})"


class Description:
    """One directive of the source."""

    def __init__(self, text: bytes) -> None:
        self._fields: dict[str, Any] = json.loads(text)
        fields = self._fields
        self.kind: str = fields["kind"]
        self.function: str = fields.get("function", "")
        self.region: str | None = fields.get("region")
        self.parameters: list[int] = fields.get("parameters", [])
        self.optional: bool = fields.get("optional", False)
        self.where = f"{fields['file']}:{fields['line']}"
        code = compile("", fields["file"], "exec").replace(co_firstlineno=fields["line"])
        self.site: Site = code, -1

    def evaluate(self, data: bytes) -> "DirectiveValues":
        """The directive with the words of one call put in."""
        words, fields = array("q", data), self._fields

        def word(name: str) -> int | None:
            return words[fields[name]] if name in fields else None

        return DirectiveValues(
            word("target"),
            word("signal"),
            word("stream"),
            word("status"),
            [words[index] for index in fields.get("wait", ())],
            [_clause(clause, words) for clause in fields.get("clauses", ())],
        )


class DirectiveValues(NamedTuple):
    """The clauses of one call."""

    target: int | None
    signal: int | None
    stream: int | None
    status: int | None
    waits: list[int]
    clauses: list[DataClause]


def _clause(fields: dict[str, Any], words: "array[int]") -> DataClause:
    def word(name: str, default: Any) -> Any:
        return words[fields[name]] if name in fields else default

    copies = fields["direction"] != "nocopy"
    return DataClause(
        fields["direction"],
        fields.get("role", "named"),
        _reference(fields["data"], words),
        _reference(fields["into"], words) if "into" in fields else None,
        _reference(fields["alloc"], words) if "alloc" in fields else None,
        word("length", None),
        bool(word("alloc_if", copies)),
        bool(word("free_if", copies)),
        word("align", 1),
        fields.get("targetptr", False),
        fields.get("string", False),
        fields.get("preallocated", False),
    )


def _reference(fields: dict[str, Any], words: "array[int]") -> Reference:
    address, size, is_pointer, pointer, element = (
        words[fields[name]] if name in fields else 0
        for name in ("address", "size", "is_pointer", "pointer", "element")
    )
    axes = tuple(Subscript(*(words[index] for index in axis)) for axis in fields.get("axes", ()))
    flags = (fields.get(name, False) for name in ("local", "static", "function", "member"))
    return Reference(
        fields["name"], address, size, bool(is_pointer), pointer, element, axes, *flags
    )
