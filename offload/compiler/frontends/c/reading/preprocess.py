"""Follows `#include`, `#define` and `#if`, so that every directive is seen in live code.

A compiler reads one arm of each `#if`; a port must cover them all. Reading all arms at once would
mix declarations and braces that never met, so a file is read several times instead. The first
reading uses the macros that the user gave. Each later reading turns on as many as possible of the
arms that hold a directive not yet seen. It does so by defining the macros that those arms test, so
that other code under the same macros is turned on too. Most files need one or two readings.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from offload.compiler.frontends.c.reading.files import (
    Language,
    Refused,
    Tree,
    is_fixed_form,
    read_text,
    with_newlines,
)
from offload.compiler.frontends.c.reading.lines import (
    STRING,
    CodeLines,
    ControlLine,
    Item,
    split_c,
    split_fortran,
)
from offload.compiler.frontends.c.reading.macros import NAME, Macros

MAX_INCLUDE_DEPTH = 64
MAX_INCLUDES = 20_000
MAX_INCLUDED_LINES = 2_000_000
MAX_READINGS = 16

OFFLOAD = re.compile(r"(?:omp\s+)?offload(?:_transfer|_wait)?\b", re.IGNORECASE)
_PRAGMA_OPERATOR = re.compile(rf'{STRING}|\b_Pragma\s*\(\s*L?"((?:\\.|[^"\\])*)"\s*\)')
_INCLUDE = re.compile(r'"([^"]+)"|<([^>]+)>')
_DEFINITION = re.compile(r"([A-Za-z_]\w*)(.*)", re.DOTALL)

_PREDEFINED = {"__INTEL_OFFLOAD": " 1", "__INTEL_COMPILER": " 1600", "_OPENMP": " 201307"}
_LANGUAGES = {
    "c": {"__STDC_VERSION__": " 201112L"},
    "c++": {"__cplusplus": " 201103L"},
    "fortran": {},
}
# These define Intel's extensions to C in standard terms. A spawned call may run in its turn.
_EXTENSIONS = {
    **dict.fromkeys(["_Cilk_for", "cilk_for"], ' _Pragma("omp parallel for") for'),
    **dict.fromkeys(["_Cilk_spawn", "cilk_spawn", "_Cilk_sync", "cilk_sync"], " "),
    "typeof": "(...) __typeof__(__VA_ARGS__)",
    "__pragma": "(words) _Pragma(#words)",
    "__STDC__": " 1",
    **dict.fromkeys(["__linux__", "__LP64__"], " 1"),
    "__null": " NULL",
}


@dataclass(frozen=True, slots=True)
class Arm:
    """One arm of the conditional that opens at line `group`."""

    group: int
    line: int
    condition: str
    outer: "Arm | None" = field(compare=False, repr=False)

    def chain(self) -> Iterator["Arm"]:
        arm: Arm | None = self
        while arm:
            yield arm
            arm = arm.outer


@dataclass(frozen=True, slots=True)
class Setup:
    """The macros that a reading adds to the user's, and the `#if` arms that it is made to take."""

    defines: tuple[str, ...] = ()
    arms: frozenset[tuple[int, int]] = frozenset()


@dataclass(slots=True)
class Reading:
    """A file after preprocessing.

    A pragma is a row that starts with `#`. `lines` gives the source line of each row, or 0 for a
    row from a header, and `origins` gives its own file and line. `problems` has the line and the
    description of each thing that a compiler would have stopped at.
    """

    path: Path
    setup: Setup
    macros: Macros
    rows: list[str] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    origins: list[tuple[Path, int]] = field(default_factory=list)
    problems: list[tuple[int, str]] = field(default_factory=list)
    pragmas: dict[int, ControlLine] = field(default_factory=dict)
    skipped: list[tuple[Item, Arm]] = field(default_factory=list)
    dormant: dict[str, str] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)

    def unseen(self) -> Iterator[tuple[int, Item, Arm]]:
        """Yields (line, item, arm) for each possible directive in the arms that were not taken."""
        makers = self._pragma_makers()
        for item, arm in self.skipped:
            if isinstance(item, CodeLines):
                for row, number in zip(item.rows, item.numbers, strict=True):
                    if "offload" in row or makers:
                        names = NAME.findall(row)
                        if not makers.isdisjoint(names) or {"_Pragma", "__pragma"} & {*names}:
                            yield number, item, arm
            elif item.word in ("pragma", "dir") and OFFLOAD.match(self._keyword(item.text)):
                yield item.line, item, arm

    def _keyword(self, text: str) -> str:
        """A pragma's text, or the definition of the macro that it starts with."""
        first = NAME.match(text)
        name = first[0] if first else ""
        definition = self.macros.table.get(name) or self.dormant.get(name)
        return re.sub(r"^\([^()]*\)", "", definition).strip() if definition else text

    def _pragma_makers(self) -> set[str]:
        table = [*self.dormant.items(), *self.macros.table.items()]
        makers = {name for name, tail in table if "pragma" in tail.lower()} - _EXTENSIONS.keys()
        while makers and (
            more := {n for n, tail in table if not makers.isdisjoint(NAME.findall(tail))} - makers
        ):
            makers |= more
        return makers


@dataclass(slots=True)
class _Conditional:
    arm: Arm
    outer_live: bool
    taken: bool = False


class Preprocessor:
    def __init__(self, tree: Tree | None, defines: Mapping[str, str]) -> None:
        """With no `tree`, no header is ever found."""
        self.tree = tree
        self.real_path = cache(Path.resolve)
        self._defines = defines
        self._items: dict[tuple[Path, bool], list[Item]] = {}

    def items(self, path: Path, fortran: bool, fixed: bool) -> list[Item]:
        if (path, fortran) not in self._items:
            text = read_text(path)
            self._items[path, fortran] = split_fortran(text, fixed) if fortran else split_c(text)
        return self._items[path, fortran]

    def read(self, path: Path, language: Language, setup: Setup) -> Reading:
        table = {**_PREDEFINED, **(_EXTENSIONS if language != "fortran" else {})}
        table |= _LANGUAGES[language]
        table |= dict.fromkeys(setup.defines, " 1") | dict(self._defines)
        reading = Reading(path, setup, Macros(table))
        _Pass(self, reading, language == "fortran").follow_file(path, depth=0, live=True)
        return reading

    def readings(self, path: Path, language: Language) -> Iterator[Reading]:
        """Yields the first reading, then more until each directive has been live in one."""
        first = self.read(path, language, Setup())
        yield first
        wanted = list(dict.fromkeys(arm for _, _, arm in first.unseen()))
        for _ in range(MAX_READINGS - 1):
            if not wanted:
                return
            setup, wanted = _next_setup(wanted, first.macros)
            yield self.read(path, language, setup)


def preprocess_text(text: str, language: Language) -> Reading:
    """The one reading of source that is in no file, and that includes none."""
    table = {**_EXTENSIONS, **_LANGUAGES[language], "_OPENMP": _PREDEFINED["_OPENMP"]}
    reading = Reading(Path("source.c"), Setup(), Macros(table))
    items = split_c(with_newlines(text))
    _Pass(Preprocessor(None, {}), reading, fortran=False).follow(items, reading.path, 0, live=True)
    return reading


def _next_setup(wanted: list[Arm], macros: Macros) -> tuple[Setup, list[Arm]]:
    """A setup that takes the wanted arms that can be live together, and the arms left over."""
    chosen: dict[int, Arm] = {}
    rest = []
    for arm in wanted:
        chain = list(arm.chain())
        if all(chosen.get(each.group, each) == each for each in chain):
            chosen.update((each.group, each) for each in chain)
        else:
            rest.append(arm)
    conditions = {arm.condition for arm in chosen.values()}
    defines = {name for condition in conditions for name in _enablers(condition, macros)}
    arms = frozenset((arm.group, arm.line) for arm in chosen.values())
    return Setup(tuple(sorted(defines)), arms), rest


def _enablers(condition: str, macros: Macros) -> list[str]:
    """Macros that, once defined, make `condition` true."""
    if macros.holds(condition):
        return []
    names = [n for n in NAME.findall(condition) if n != "defined" and n not in macros.table]
    for guess in [*([name] for name in names[:8]), names]:
        for name in guess:
            macros.set(name, " 1")
        holds = macros.holds(condition)
        for name in guess:
            macros.set(name, None)
        if holds:
            return guess
    return []


def _with_line_number(row: str, number: int) -> str:
    return re.sub(rf"({STRING})|\b__LINE__\b", lambda found: found[1] or str(number), row)


def _condition(item: ControlLine) -> str:
    name = item.text.split()[0] if item.text else ""
    if item.word.endswith("ndef"):
        return f"!defined({name})"
    if item.word.endswith("def"):
        return f"defined({name})"
    return "1" if item.word == "else" else item.text


class _Pass:
    """Makes one reading."""

    def __init__(self, preprocessor: Preprocessor, reading: Reading, fortran: bool) -> None:
        self.preprocessor = preprocessor
        self.reading = reading
        self.macros = reading.macros
        self.fortran = fortran
        self.arms = dict(reading.setup.arms)
        self.visited: set[Path] = set()
        self.once: set[Path] = set()
        self.includes = self.included_lines = 0

    def follow_file(self, path: Path, depth: int, live: bool) -> None:
        items = self.preprocessor.items(path, self.fortran, is_fixed_form(self.reading.path))
        self.follow(items, path, depth, live)

    def follow(self, items: list[Item], path: Path, depth: int, live: bool) -> None:
        stack: list[_Conditional] = []
        for item in items:
            try:
                if depth:
                    self._count(len(item.rows) if isinstance(item, CodeLines) else 1)
                if isinstance(item, ControlLine) and item.word.startswith(("if", "el", "endif")):
                    live = self._branch(item, stack, live, main=depth == 0)
                elif isinstance(item, ControlLine) and item.word in ("include", "include_next"):
                    self._include(item, path, depth, live)
                elif isinstance(item, ControlLine) and item.word in ("define", "undef"):
                    self._define(item, live)
                elif live and isinstance(item, CodeLines):
                    self._code(item, path, main=depth == 0)
                elif live and isinstance(item, ControlLine):
                    self._pragma(item, path, main=depth == 0)
                elif depth == 0:
                    self.reading.skipped.append((item, stack[-1].arm))
            except Refused as refusal:
                refusal.line = item.numbers[0] if isinstance(item, CodeLines) else item.line
                raise
        self.reading.problems += [(each.arm.group, "this #if has no #endif") for each in stack]

    def _count(self, lines: int) -> None:
        self.included_lines += lines
        if self.included_lines > MAX_INCLUDED_LINES:
            raise Refused(f"the included text is past the limit of {MAX_INCLUDED_LINES:,} lines")

    def _branch(self, item: ControlLine, stack: list[_Conditional], live: bool, main: bool) -> bool:
        if item.word.startswith("if"):
            outer = stack[-1].arm if stack else None
            stack.append(_Conditional(Arm(item.line, item.line, _condition(item), outer), live))
        elif not stack:
            self.reading.problems.append((item.line, f"this #{item.word} has no #if"))
            return live
        elif item.word == "endif":
            return stack.pop().outer_live
        else:
            before = stack[-1].arm
            stack[-1].arm = Arm(before.group, item.line, _condition(item), before.outer)
        top = stack[-1]
        if not top.outer_live or top.taken:
            return False
        if main and top.arm.group in self.arms:
            top.taken = self.arms[top.arm.group] == item.line
        else:
            holds = self.macros.holds(top.arm.condition)
            top.taken = bool(holds)
            if holds is None:
                self.reading.problems.append((item.line, "this condition cannot be evaluated"))
        return top.taken

    def _define(self, item: ControlLine, live: bool) -> None:
        if definition := _DEFINITION.match(item.text):
            name, tail = definition[1], definition[2] or " "
            if live and name not in _EXTENSIONS:
                self.macros.set(name, tail if item.word == "define" else None)
            elif item.word == "define":
                self.reading.dormant.setdefault(name, tail)

    def _include(self, item: ControlLine, origin: Path, depth: int, live: bool) -> None:
        match = _INCLUDE.match(item.text) or _INCLUDE.match(self.macros.expand(item.text))
        if not match:
            return
        tree = self.preprocessor.tree
        header = tree.header(match[1] or match[2], origin, bool(match[1])) if tree else None
        if header is None:
            if live and match[1]:
                self.reading.missing.append(match[1])
                self.reading.problems.append(
                    (item.line, f"paste in what is needed from {match[1]}")
                )
            return
        real = self.preprocessor.real_path(header)
        if real in (self.once if live else self.visited):
            return
        self.visited.add(real)
        self.includes += 1
        if depth >= MAX_INCLUDE_DEPTH:
            raise Refused(
                f"including {header.name} is past the include depth limit of {MAX_INCLUDE_DEPTH}; "
                "does a header include itself with no guard?"
            )
        if self.includes > MAX_INCLUDES:
            raise Refused(f"the file is past the limit of {MAX_INCLUDES:,} includes")
        self.follow_file(header, depth + 1, live)

    def _code(self, item: CodeLines, path: Path, main: bool) -> None:
        text = self.macros.expand("\n".join(item.rows))
        for row, number in zip(text.split("\n"), item.numbers, strict=True):
            row = _with_line_number(row, number) if "__LINE__" in row else row
            done = 0
            for match in _PRAGMA_OPERATOR.finditer(row) if "_Pragma" in row else ():
                if match[1] is not None:
                    self._emit(row[done : match.start()], path, number, main)
                    words = re.sub(r'\\(["\\])', r"\1", match[1]).strip()
                    self._pragma(ControlLine("pragma", words, number, number), path, main)
                    done = match.end()
            self._emit(row[done:], path, number, main)

    def _pragma(self, item: ControlLine, path: Path, main: bool) -> None:
        if item.word not in ("pragma", "dir", "omp"):
            if item.word not in ("", "line", "warning", "ident") and not item.word.isdigit():
                self.reading.problems.append((item.line, f"#{item.word} {item.text}"))
            return
        if item.text == "once":
            self.once.add(path.resolve())
            return
        text = self.macros.expand(item.text)
        self.reading.pragmas[len(self.reading.rows)] = ControlLine(
            item.word, text, item.line, item.last
        )
        self._emit(f"#{item.word} {text}", path, item.line, main)

    def _emit(self, row: str, path: Path, line: int, main: bool) -> None:
        if row.strip():
            self.reading.rows.append(row)
            self.reading.lines.append(line if main else 0)
            self.reading.origins.append((path, line))
