"""One reading of a C or C++ file, as the C front end sees it."""

import re
from collections.abc import Mapping
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from offload.compiler.frontends.c.analysis.flow import Flow
from offload.compiler.frontends.c.analysis.symbols import SymbolTable
from offload.compiler.frontends.c.reading import array_notation
from offload.compiler.frontends.c.reading.parsing import parse
from offload.compiler.frontends.c.reading.preprocess import OFFLOAD, Reading
from offload.compiler.frontends.c.reading.source_text import (
    declarations_settled,
    prototyped,
    type_names,
)
from offload.compiler.frontends.c.reading.tree import FunctionSymbol, SyntaxNode
from offload.porting.reading.model import Subprogram


class Unit:
    """Preprocessed text with its tree. A function's body is read only when it is needed."""

    def __init__(self, text: str, cpp: bool, reading: Reading | None = None) -> None:
        """With a `reading`, each line of `text` is one of its rows."""
        self.text, self.cpp, self.reading = text, cpp, reading
        self.root = parse(text, reads_complex=True)
        self.root.source.is_c = self.root.source.has_c_abs = not cpp
        self.names = SymbolTable(self.root)
        self.flow = Flow()
        # The arguments of the known instances of each template.
        self.instances: dict[FunctionSymbol, list[Mapping[str, str]]] = {}
        self._functions = {each.node: each for each in self.names.functions}
        self._routines: dict[SyntaxNode, Subprogram] = {}

    @classmethod
    def of(cls, reading: Reading, cpp: bool) -> "Unit":
        text = array_notation.rewrite(prototyped("\n".join([*reading.rows, ""])))[0]
        return cls(declarations_settled(text, type_names(text)), cpp, reading)

    @cached_property
    def has_weak_symbols(self) -> bool:
        return bool(re.search(r"(?:\(|,|#pragma)\s*_*weak_*\b", self.text))

    @cached_property
    def row_offsets(self) -> list[int]:
        return [0, *accumulate(len(row) + 1 for row in self.text.split("\n"))]

    @cached_property
    def statement_offsets(self) -> dict[int, int]:
        """The offset of the statement that follows the pragma on each line."""
        source = self.root.source
        return {
            source.line_at(each.start): offset
            for offset, directives in source.directives.items()
            for each in directives
        }

    @cached_property
    def directive_rows(self) -> dict[tuple[Path, int], int]:
        """The row of the offload directive at each line of each file."""
        assert self.reading
        pragmas = self.reading.pragmas.items()
        return {self.reading.origins[row]: row for row, each in pragmas if OFFLOAD.match(each.text)}

    def tests(self, macro: str) -> bool:
        """Whether defining a macro could change this reading."""
        macros = self.reading.macros if self.reading else None
        return bool(macros and macro in macros.tested and macro not in macros.table)

    def origin(self, offset: int) -> tuple[Path, int]:
        """The file and the line that an offset came from."""
        line = self.root.source.line_at(offset)
        if not self.reading:
            return Path(), line
        return self.reading.origins[min(line, len(self.reading.origins)) - 1]

    def path_to(self, offset: int) -> list[SyntaxNode]:
        """The nodes that cover an offset, from the root down."""
        path = [self.root]
        while child := path[-1].child_at(offset):
            path.append(child)
        return path

    def function_around(self, path: list[SyntaxNode]) -> FunctionSymbol | None:
        """The innermost function among some nested nodes, with its names bound."""
        found = None
        for node in path:
            if node.kind == "function_definition" and node not in self._functions:
                self._functions = {each.node: each for each in self.names.functions}
            if node in self._functions:
                self.names.bind(found := self._functions[node])
        return found

    def routine(self, function: FunctionSymbol | None) -> Subprogram:
        node, name = (function.node, function.name) if function else (self.root, "offload")
        return self._routines.setdefault(node, Subprogram(name, self.text, node.start, node.end))
