"""What the host code of one routine does with a name, between its directives.

Each mention is judged by the few tokens around it. Whatever is not plainly harmless counts as an
escape, after which the checker is no longer certain of anything about that name.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from enum import Enum, auto
from functools import cached_property

from offload.porting.reading.model import SourcePlace, Subprogram, Variable

_LIBRARY = (
    "free|_mm_free|mkl_free|sizeof|memset|memcpy|printf|fprintf|assert|posix_memalign|"
    "allocate|deallocate|allocated|size"
)
_NO_CALL = re.compile(rf"{_LIBRARY}|if|for|while|switch|return|\w*alloc|omp_get_\w+|sqrt|fabs")
_FRESH = re.compile(
    r"\s*=\s*(?:\([^()]*\)|\w+_cast<[^<>]*>\s*\()?\s*"
    r"(?:(?:std::)?(?:_mm_m|mkl_m|m|c|aligned_)alloc\s*\(|memalign\s*\(|new\b|NULL\b|0\s*[;,])"
)
_ASSIGNED = re.compile(r"\s*(?:[-+*/]?=(?!=)|\+\+|--)")
_SUBSCRIPT = re.compile(r"\s*(?:\[|->)")
_TESTED = re.compile(r"\s*[!=]=")
_OPENING = re.compile(r"\s*\(")
_INNERMOST_CALL = re.compile(r"(\w+)\s*\((?:[^()]|\([^()]*\))*$")
_ADDRESS = re.compile(r"(?<!&)&[\s(]*$")
_STORE = re.compile(r"\s*(?:\[[^;=]*\]|\([^=]*\))?\s*=(?!=)")


class HostUse(Enum):
    NEUTRAL = auto()
    CONTENT = auto()
    FRESH = auto()
    ASSIGNED = auto()
    ESCAPE = auto()


class HostCode:
    def __init__(self, routine: Subprogram, places: Sequence[SourcePlace]) -> None:
        self.routine = routine
        self._starts = [place.start for place in places]
        self._ends = [place.end for place in places]
        self._uses: dict[tuple[str, int], dict[HostUse, list[int]]] = {}

    def _on_host(self, position: int) -> bool:
        index = bisect_right(self._starts, position) - 1
        return index < 0 or position >= self._ends[index]

    def mentions(self, name: str) -> list[int]:
        return [at for at in self.routine.mentions.get(name, ()) if self._on_host(at)]

    def first(
        self, variable: Variable, kinds: Sequence[HostUse], start: int, end: int
    ) -> int | None:
        """The position of the variable's first use of any of `kinds`, from `start` up to `end`."""
        key = variable.name, variable.position
        if key not in self._uses:
            self._uses[key] = {kind: [] for kind in HostUse}
            for at in self.mentions(variable.name):
                self._uses[key][self._judge(variable, at)].append(at)
        found = (_first(self._uses[key][kind], start, end) for kind in kinds)
        return min((at for at in found if at is not None), default=None)

    def is_private(self, variable: Variable, end: int) -> bool:
        """Whether, up to `end`, no other name or routine can have reached the variable's memory."""
        if variable.storage != "local" or variable.rank > 1 or self.routine.jumps:
            return False
        shared = (HostUse.ESCAPE, HostUse.ASSIGNED) if variable.on_heap else (HostUse.ESCAPE,)
        return self.first(variable, shared, 0, end) is None

    def is_store(self, name: str, position: int) -> bool:
        return bool(_STORE.match(self.routine.text, position + len(name)))

    def first_call(self, start: int, end: int) -> int | None:
        """The first call of a routine that may itself hold directives."""
        return _first(self._calls, start, end)

    @cached_property
    def _calls(self) -> list[int]:
        if self.routine.fortran:
            return self.mentions("call")
        return sorted(
            at
            for name in self.routine.mentions
            if not _NO_CALL.fullmatch(name)
            for at in self.mentions(name)
            if _OPENING.match(self.routine.text, at + len(name))
        )

    def _judge(self, variable: Variable, at: int) -> HostUse:
        text, after = self.routine.text, at + len(variable.name)
        before = text[max(text.rfind("\n", max(at - 200, 0), at) + 1, at - 200) : at]
        call = _INNERMOST_CALL.search(before)
        library = bool(call and re.fullmatch(_LIBRARY, call[1], re.IGNORECASE))
        if self.routine.fortran:
            line = before + text[at : text.find("\n", at)]
            if at == variable.position or library:
                return HostUse.NEUTRAL
            if "=>" in line or re.search(r"\bcall\b", before, re.IGNORECASE):
                return HostUse.ESCAPE
            scalar = variable.shape == "scalar"
            return HostUse.ASSIGNED if scalar and _ASSIGNED.match(text, after) else HostUse.CONTENT
        if _FRESH.match(text, after):
            return HostUse.FRESH
        if _ASSIGNED.match(text, after):
            return HostUse.ASSIGNED
        if at == variable.position:
            return HostUse.ASSIGNED if _OPENING.match(text, after) else HostUse.NEUTRAL
        if _ADDRESS.search(before):
            return HostUse.FRESH if library else HostUse.ESCAPE
        if _SUBSCRIPT.match(text, after) or variable.shape == "scalar":
            return HostUse.CONTENT
        if library or _TESTED.match(text, after) or before.rstrip().endswith(("!", "delete[]")):
            return HostUse.NEUTRAL
        return HostUse.ESCAPE


def _first(positions: list[int], start: int, end: int) -> int | None:
    index = bisect_left(positions, start)
    return positions[index] if index < len(positions) and positions[index] < end else None
