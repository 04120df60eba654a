"""All the given files: their directives, and the definitions that one file needs from another."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from offload.compiler.frontends.c.reading.files import (
    Language,
    Refused,
    Tree,
    distance,
    is_header,
    language_of,
    read_text,
)
from offload.compiler.frontends.c.reading.lines import STRING, ControlLine
from offload.compiler.frontends.c.reading.preprocess import OFFLOAD, Preprocessor, Reading, Setup
from offload.porting.codes import Diagnostic, DiagnosticCode
from offload.porting.reading.c_place import CPlace
from offload.porting.reading.c_syntax import FunctionDefinition
from offload.porting.reading.c_unit import Unit
from offload.porting.reading.directives import LegacyDirective, read_directive
from offload.porting.reading.fortran import FortranPlace, FortranScope, FortranUnit

_DEFINITION = re.compile(
    r"\b([A-Za-z_]\w*+)\s*+\((?:[^(){};]++|\([^(){};]*+\))*+\)[^(){};]{0,200}\{"
)
_CONDITIONAL_ROW = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_CILK_OFFLOAD = re.compile(r"\b_Cilk_offload(?:_to)?\b")
_MODULE = re.compile(r"^[ \t]*module[ \t]+(\w+)", re.IGNORECASE | re.MULTILINE)


class Project:
    """The source files of one command, with their directives.

    `directives` lists each directive once. `runs` lists, for each reading of a file, the directives
    that are live in that reading.
    """

    def __init__(self, tree: Tree, defines: Mapping[str, str]) -> None:
        self.files = tree.sources
        self.directives: list[LegacyDirective] = []
        self.runs: list[list[LegacyDirective]] = []
        self.notices: list[Diagnostic] = []
        self._preprocessor = Preprocessor(tree, defines)
        self._units: dict[tuple[Path, Setup], Unit] = {}
        self._modules: dict[str, FortranScope | None] = {}
        self._lines: dict[Path, list[str]] = {}
        for path in self.files:
            try:
                self.directives += self._read(path)
            except Refused as refusal:
                message = f"not read: {refusal}"
                self.notices.append(
                    Diagnostic(path, refusal.line, DiagnosticCode.UNREADABLE, "error", message)
                )

    def _read(self, path: Path) -> list[LegacyDirective]:
        found: dict[tuple[int, int], LegacyDirective] = {}
        runs, first, disabled = [], None, set()
        for reading in self._preprocessor.readings(path, _language(path)):
            if first is None:
                first = reading
                disabled = {
                    line
                    for line, _, arm in first.unseen()
                    if any(each.condition == "0" for each in arm.chain())
                }
            self.notices += _cilk_offloads(reading)
            run: list[LegacyDirective] = []
            count: dict[int, int] = defaultdict(int)
            for control, place in self._sites(reading):
                run.append(read_directive(control, reading, place, control.line in disabled))
                count[control.line] += 1
                found.setdefault((control.line, count[control.line]), run[-1])
            runs.append(run)
        for line, item, _ in first.unseen() if first else ():
            if first and isinstance(item, ControlLine) and (line, 1) not in found:
                text = first.macros.expand(item.text)
                control = ControlLine(item.word, text, item.line, item.last)
                if OFFLOAD.match(text):
                    found[line, 1] = read_directive(control, first, None, line in disabled)
        self.runs += runs
        return [found[key] for key in sorted(found)]

    def _sites(self, reading: Reading) -> Iterator[tuple[ControlLine, CPlace | FortranPlace]]:
        rows = [row for row, control in reading.pragmas.items() if OFFLOAD.match(control.text)]
        if not rows:
            return
        if _language(reading.path) != "fortran":
            unit = self._unit_of(reading)
            yield from ((reading.pragmas[row], CPlace(unit, row)) for row in rows)
            return
        fortran = FortranUnit(reading, self._module)
        for index, each in enumerate(fortran.statements):
            if each.word == "dir" and each.line and (keyword := OFFLOAD.match(each.text)):
                yield each, FortranPlace(fortran, index, governs="_" not in keyword[0])

    def _unit_of(self, reading: Reading) -> Unit:
        unit = Unit(reading, cpp=_language(reading.path) == "c++")
        self._units[reading.path, reading.setup] = unit
        return unit

    def unit(self, path: Path, setup: Setup) -> Unit:
        known = self._units.get((path, setup))
        return known or self._unit_of(self._preprocessor.read(path, _language(path), setup))

    def source_lines(self, path: Path, first: int, last: int) -> list[str]:
        if path not in self._lines:
            self._lines[path] = self._text(path).split("\n")
        return self._lines[path][first - 1 : last]

    @staticmethod
    def _text(path: Path) -> str:
        try:
            return read_text(path)
        except Refused:
            return ""

    @cached_property
    def _definers(self) -> dict[str, list[Path]]:
        """The files that seem to define each function and each Fortran module."""
        index = defaultdict(list)
        for path in self.files:
            if _language(path) == "fortran":
                names = {f"module {name.lower()}" for name in _MODULE.findall(self._text(path))}
            else:
                names = set(_DEFINITION.findall(_CONDITIONAL_ROW.sub("", self._text(path))))
            for name in names:
                index[name].append(path)
        return index

    def functions(
        self, name: str, origin: Path, setup: Setup
    ) -> Sequence[tuple[Unit, FunctionDefinition]]:
        """A function's definitions in the other files that lie nearest to `origin`."""
        found = defaultdict(list)
        for path in self._definers.get(name, ()) if len(self.files) > 1 else ():
            try:
                unit = self.unit(path, Setup(setup.defines)) if path != origin else None
            except Refused:
                continue
            for function in unit.functions.get(name, ()) if unit else ():
                private = function.owner or (function.is_static and not is_header(path))
                if unit and not private:
                    found[distance(path, origin)].append((unit, function))
        return found[min(found)] if found else ()

    def _module(self, name: str) -> FortranScope | None:
        if name not in self._modules:
            self._modules[name] = None
            for path in self._definers.get(f"module {name}", ())[:1]:
                try:
                    reading = self._preprocessor.read(path, "fortran", Setup())
                except Refused:
                    continue
                self._modules[name] = FortranUnit(reading, self._module).modules.get(name)
        return self._modules[name]


def _cilk_offloads(reading: Reading) -> list[Diagnostic]:
    message = "_Cilk_offload is not ported; write the call as an @offload function"
    return [
        Diagnostic(reading.path, line, DiagnosticCode.CILK_OFFLOAD, "warning", message)
        for row, line in zip(reading.rows, reading.lines, strict=True)
        if "_Cilk_offload" in row and line and _CILK_OFFLOAD.search(re.sub(STRING, "", row))
    ]


def _language(path: Path) -> Language:
    return language_of(path) or "c"
