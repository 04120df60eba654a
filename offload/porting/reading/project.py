"""All the given files: their directives, and the definitions that one file needs from another."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from offload.compiler.frontends.c.analysis.symbols import qualifiers
from offload.compiler.frontends.c.reading.files import (
    Language,
    Refused,
    Tree,
    distance,
    is_fragment,
    is_header,
    language_of,
    nearest_first,
    read_text,
)
from offload.compiler.frontends.c.reading.lines import STRING, ControlLine
from offload.compiler.frontends.c.reading.preprocess import OFFLOAD, Preprocessor, Reading, Setup
from offload.compiler.frontends.c.reading.tree import FunctionSymbol
from offload.porting.codes import Diagnostic, DiagnosticCode
from offload.porting.reading.c_place import CPlace, CVariable
from offload.porting.reading.c_unit import Unit
from offload.porting.reading.directives import LegacyDirective, read_directive
from offload.porting.reading.fortran import FortranPlace, FortranScope, FortranUnit

_DEFINITION = re.compile(
    r"\b([A-Za-z_]\w*+)\s*+\((?:[^(){};]++|\([^(){};]*+\))*+\)[^(){};]{0,200}\{"
)
_CONDITIONAL_ROW = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_CILK_OFFLOAD = re.compile(r"\b_Cilk_offload(?:_to)?\b")
_ROUTINE = re.compile(r"\b(?:subroutine|function)[ \t]+(\w+)", re.IGNORECASE)
_DIRECTIVE_ROW = re.compile(
    r"^[ \t]*(?:(#)[ \t]*pragma|[!c*]d(?:ir|ec)\$)[ \t]+"
    r"(?:omp[ \t]+)?offload(?:_transfer|_wait)?\b",
    re.IGNORECASE | re.MULTILINE,
)
_LARGEST_OTHER = 4 << 20  # A larger file of no known language is taken to be data.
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
        self._scopes: dict[str, FortranScope | None] = {}
        self._lines: dict[Path, list[str]] = {}
        self._sources = {path.resolve() for path in self.files}
        self._listed: set[tuple[Path, int]] = set()
        for path in self.files:
            self._add(path, _language(path))
        for path in tree.others:
            self._add_other(path)

    def _add(self, path: Path, language: Language) -> None:
        try:
            found = self._read(path, language)
        except Refused as refusal:
            message = f"not read: {refusal}"
            self.notices.append(
                Diagnostic(path, refusal.line, DiagnosticCode.UNREADABLE, "error", message)
            )
            return
        places = [(self._preprocessor.real_path(each.file), each.line) for each in found]
        self.directives += [
            d for d, at in zip(found, places, strict=True) if at not in self._listed
        ]
        self._listed.update(places)

    def _add_other(self, path: Path) -> None:
        """Reads or reports a file of no known language, if it has a directive not yet listed."""
        text = self._text(path) if path.stat().st_size < _LARGEST_OTHER else ""
        found = [(text.count("\n", 0, m.start()) + 1, m[1]) for m in _DIRECTIVE_ROW.finditer(text)]
        missed = [each for each in found if (path.resolve(), each[0]) not in self._listed]
        if missed and is_fragment(path):
            self._add(path, "c++" if missed[0][1] else "fortran")
        elif missed:
            message = (
                "this file has a directive, but its name gives no language, so it was not read"
            )
            self.notices.append(
                Diagnostic(path, missed[0][0], DiagnosticCode.SKIPPED_FILE, "warning", message)
            )

    def _read(self, path: Path, language: Language) -> list[LegacyDirective]:
        found: dict[tuple[bool, Path, int, int], LegacyDirective] = {}
        runs, first, disabled = [], None, set()
        for reading in self._preprocessor.readings(path, language):
            if first is None:
                first = reading
                disabled = {
                    line
                    for line, _, arm in first.unseen()
                    if any(each.condition == "0" for each in arm.chain())
                }
            self.notices += _cilk_offloads(reading)
            run: list[LegacyDirective] = []
            count: Counter[tuple[Path, int]] = Counter()
            for file, control, place in self._sites(reading, language):
                is_off = file == path and control.line in disabled
                run.append(read_directive(file, control, reading, place, is_off))
                count[file, control.line] += 1
                found.setdefault(
                    (file != path, file, control.line, count[file, control.line]), run[-1]
                )
            runs.append(run)
        for line, item, _ in first.unseen() if first else ():
            if first and isinstance(item, ControlLine) and (False, path, line, 1) not in found:
                text = first.macros.expand(item.text)
                control = ControlLine(item.word, text, item.line, item.last)
                if OFFLOAD.match(text):
                    directive = read_directive(path, control, first, None, line in disabled)
                    found[False, path, line, 1] = directive
        self.runs += runs
        return [found[key] for key in sorted(found)]

    def _sites(
        self, reading: Reading, language: Language
    ) -> Iterator[tuple[Path, ControlLine, CPlace | FortranPlace]]:
        """Each directive with its file. An included file is left out if it is read by itself."""
        files = {
            row: file
            for row, control in reading.pragmas.items()
            if OFFLOAD.match(control.text) and (file := reading.origins[row][0])
            if reading.lines[row] or self._preprocessor.real_path(file) not in self._sources
        }
        if files and language != "fortran":
            unit = self._units[reading.path, reading.setup] = Unit.of(reading, language == "c++")
            for row, file in files.items():
                yield file, reading.pragmas[row], CPlace(unit, unit.row_offsets[row])
        elif files:
            fortran = FortranUnit(reading, self._fortran_scope)
            for index, each in enumerate(fortran.statements):
                if (row := fortran.rows[index]) in files and (keyword := OFFLOAD.match(each.text)):
                    place = FortranPlace(fortran, index, governs="_" not in keyword[0])
                    yield files[row], each, place

    def unit(self, path: Path, setup: Setup) -> Unit:
        if (path, setup) not in self._units:
            reading = self._preprocessor.read(path, _language(path), setup)
            self._units[path, setup] = Unit.of(reading, _language(path) == "c++")
        return self._units[path, setup]

    def place_under(self, directive: LegacyDirective, setup: Setup) -> CPlace | None:
        """The place of a directive in C when its file is read with other macros, if it is live."""
        assert isinstance(directive.place, CPlace) and directive.place.unit.reading
        try:
            unit = self.unit(directive.place.unit.reading.path, setup)
        except Refused:
            return None
        row = unit.directive_rows.get((directive.file, directive.line))
        return None if row is None else CPlace(unit, unit.row_offsets[row])

    def definition(self, variable: CVariable) -> CVariable | None:
        """The variable as it is defined, which for an `extern` one is in another file."""
        if "extern" not in variable.symbol.words:
            return variable
        origin = variable.unit.origin(variable.position)[0]
        for path in nearest_first(self.files, origin):
            if _language(path) != "fortran" and variable.name in self._text(path):
                with suppress(Refused):
                    unit = self.unit(path, Setup())
                    symbol = unit.names.globals.get(variable.name)
                    if symbol and not symbol.words & {"extern", "static"}:
                        return CVariable.of(symbol, unit)
        return None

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
        """The files that seem to define each function and each Fortran module and routine."""
        index = defaultdict(list)
        for path in self.files:
            text = self._text(path)
            if _language(path) == "fortran":
                names = {f"module {name.lower()}" for name in _MODULE.findall(text)}
                names |= {f"routine {name.lower()}" for name in _ROUTINE.findall(text)}
            else:
                names = set(_DEFINITION.findall(_CONDITIONAL_ROW.sub("", text)))
            for name in names:
                index[name].append(path)
        return index

    def functions(
        self, name: str, origin: Path, setup: Setup
    ) -> Sequence[tuple[Unit, FunctionSymbol]]:
        """A function's definitions in the other files that lie nearest to `origin`."""
        found = defaultdict(list)
        for path in self._definers.get(name, ()) if len(self.files) > 1 else ():
            try:
                unit = self.unit(path, Setup(setup.defines)) if path != origin else None
            except Refused:
                continue
            for function in unit.names.named[name] if unit else ():
                is_static = "static" in qualifiers(function.node) and not is_header(path)
                if unit and function.is_defined and not is_static:
                    found[distance(path, origin)].append((unit, function))
        return found[min(found)] if found else ()

    def _fortran_scope(self, key: str) -> FortranScope | None:
        if key not in self._scopes:
            self._scopes[key] = None
            for path in self._definers.get(key, ())[:1]:
                with suppress(Refused):
                    reading = self._preprocessor.read(path, "fortran", Setup())
                    self._scopes[key] = FortranUnit(reading, self._fortran_scope).scopes.get(key)
        return self._scopes[key]


def _cilk_offloads(reading: Reading) -> list[Diagnostic]:
    message = "_Cilk_offload is not ported; write the call as an @offload function"
    return [
        Diagnostic(reading.path, line, DiagnosticCode.CILK_OFFLOAD, "warning", message)
        for row, line in zip(reading.rows, reading.lines, strict=True)
        if "_Cilk_offload" in row and line and _CILK_OFFLOAD.search(re.sub(STRING, "", row))
    ]


def _language(path: Path) -> Language:
    return language_of(path) or "c++"
