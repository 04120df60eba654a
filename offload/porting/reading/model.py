"""What the readers of C and of Fortran both find out about the code around a directive."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from offload.compiler.frontends.c.reading.lines import STRING

Shape = Literal["scalar", "pointer", "array", "object"]
Storage = Literal["local", "parameter", "global"]

_WORD = re.compile(rf"{STRING}|(?:\.|->|%)\s*[A-Za-z_]\w*+(?!\.)|\b([A-Za-z_]\w*)")


class Unportable(Exception):
    """Part of a directive has no automatic port. `reason` is a short, stable category."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Obstacle(NamedTuple):
    """Why something is not ported, or runs on the host. `reason` is a short, stable category."""

    reason: str
    detail: str
    file: Path
    line: int


@dataclass(eq=False, slots=True)
class Variable:
    """A variable of the old program.

    `storage` is "global" for anything that outlives a call, which includes statics and members.
    """

    name: str
    shape: Shape
    storage: Storage
    declaration: str
    position: int
    const: bool = False
    rank: int = 0
    lower_bounds: tuple[str, ...] = ()
    """A Fortran array's lower bounds as text, with "" where only the allocation knows the bound."""
    code: str = ""
    """The type of its numbers, as in `offload.clauses.c_types`, or "" if that is not known."""

    @property
    def on_heap(self) -> bool:
        """Whether the program allocates the memory, as for a pointer or an allocatable array."""
        return self.shape == "pointer" or "" in self.lower_bounds

    @property
    def is_static_array(self) -> bool:
        """Whether the variable is an array with static storage.

        Intel's runtime kept such arrays on the device for the whole run, whatever the clauses said.
        """
        return self.shape == "array" and self.storage == "global" and not self.on_heap


class Branch(NamedTuple):
    """A loop, or one arm of a choice. After the branch, the program continues at `resume`."""

    start: int
    end: int
    resume: int
    loop: bool = False


@dataclass(eq=False)
class Subprogram:
    """A function or subroutine, as a span of the preprocessed text."""

    name: str
    text: str
    start: int
    end: int
    fortran: bool = False

    @cached_property
    def mentions(self) -> dict[str, list[int]]:
        """Where each name stands, other than as a member or in a string."""
        found = defaultdict(list)
        for match in _WORD.finditer(self.text, self.start, self.end):
            if name := match[1]:
                found[name.lower() if self.fortran else name].append(match.start())
        return dict(found)

    @cached_property
    def jumps(self) -> bool:
        return "goto" in self.mentions or (self.fortran and "go" in self.mentions)


@dataclass(slots=True)
class RegionBody:
    """The statement that an `offload` directive governs, and the outer variables that it uses.

    The variables in `inputs` may be read before they are assigned. Those in `written` may be
    assigned, and those in `assigned` always are. Those in `stored` have elements assigned, and
    those in `allocated` are given memory by device code. The host cannot see the final value of a
    variable in `scratch`. The pointers in `indexed` may be followed past their first elements. In
    Fortran, `indirect` has the module variables that only the region's callees name.
    """

    first: int
    last: int
    empty: bool = False
    used: dict[str, Variable] = field(default_factory=dict)
    inputs: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    assigned: set[str] = field(default_factory=set)
    stored: set[str] = field(default_factory=set)
    allocated: set[str] = field(default_factory=set)
    scratch: set[str] = field(default_factory=set)
    indexed: set[str] = field(default_factory=set)
    indirect: dict[str, Variable] = field(default_factory=dict)


class SourcePlace(Protocol):
    """Where a directive stands in its routine.

    `start` to `end` covers the directive and its body.
    """

    routine: Subprogram
    start: int
    end: int
    branches: tuple[Branch, ...]

    @property
    def has_body(self) -> bool:
        """Whether a statement follows the directive. This is cheaper than computing `body`."""

    @property
    def body(self) -> RegionBody | None:
        """The statement that the directive governs, or `None` if no statement could be read."""

    def variable(self, name: str) -> Variable | None: ...

    def constant(self, name: str) -> int | None:
        """The value of a named integer constant."""

    def evaluate(self, text: str) -> tuple[float, str] | None:
        """The value and the type of a constant expression."""

    def line_at(self, position: int) -> int: ...
