"""One reading of a Fortran file: its directives, their regions, and the variables in scope."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import accumulate

import tree_sitter_fortran
from tree_sitter import Language, Node, Parser

from offload.clauses.c_types import DOUBLE, FLOAT, LONG
from offload.compiler.frontends.c.reading.lines import ControlLine
from offload.compiler.frontends.c.reading.macros import NAME, integer_value
from offload.compiler.frontends.c.reading.preprocess import Reading
from offload.porting.reading.model import Branch, RegionBody, Storage, Subprogram, Variable

_UNITS = {"program", "module", "submodule", "subroutine", "function", "module_procedure"}
_DECLARATIONS = {"variable_declaration", "variable_modification", "common_statement"}
_ARMS = {"else_clause", "elseif_clause", "case_statement"}
_BLOCKS = {"do_loop", "if_statement", "select_case_statement", "block_construct", *_ARMS}
_ROW = re.compile(r"(?:#(dir|omp) )?\s*(.*)", re.DOTALL)
_BEGIN = re.compile(r"offload\s+begin\b", re.IGNORECASE)
_REGION = re.compile(r"(?:omp\s+)?offload\b", re.IGNORECASE)
_END = re.compile(r"end\s*offload\b", re.IGNORECASE)
_TEAM = re.compile(r"(end\s*)?parallel\b(?!\s*do\b)", re.IGNORECASE)
_SUBSCRIPTED = re.compile(r"\s*\(")
_LIBRARY = re.compile(r"omp_lib|mic_lib|mpi|iso_\w+")
_REALS = {
    **dict.fromkeys(["real", "real*4", "real(4)"], FLOAT),
    **dict.fromkeys(["doubleprecision", "real*8", "real(8)"], DOUBLE),
}
_PRIVATE = re.compile(r"\bprivate\s*\(([^()]*)\)", re.IGNORECASE)


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_fortran.language()))


def text_of(node: Node | None) -> str:
    return node.text.decode() if node is not None and node.text else ""


def parts(node: Node | None) -> list[Node]:
    """The named children, without comments."""
    return [child for child in node.named_children if child.type != "comment"] if node else []


def statements(reading: Reading) -> Iterator[tuple[int, ControlLine]]:
    """Yields each statement and directive with its first row. A statement's `word` is ""."""
    word, first, line, last = "", 0, 0, 0
    pieces: list[str] = []
    for index, (row, (_, number)) in enumerate(zip(reading.rows, reading.origins, strict=True)):
        match = _ROW.fullmatch(row)
        assert match is not None
        kind, text = match[1] or "", match[2].rstrip()
        if pieces and (pieces[-1].endswith("&") or text.startswith("&")):
            pieces[-1] = pieces[-1].removesuffix("&")
            pieces.append(text[1:] if text.startswith("&") else " " + text)
            last = number
        elif text:
            if pieces:
                yield first, ControlLine(word, "".join(pieces), line, last)
            word, pieces, first, line, last = kind, [text], index, number, number
    if pieces:
        yield first, ControlLine(word, "".join(pieces), line, last)


@dataclass(eq=False)
class FortranScope:
    routine: Subprogram
    outer: "FortranScope | None"
    arguments: set[str] = field(default_factory=set)
    variables: dict[str, Variable] = field(default_factory=dict)
    common: set[str] = field(default_factory=set)
    values: dict[str, str] = field(default_factory=dict)
    integers: dict[str, int | None] = field(default_factory=dict)
    modules: list[str] = field(default_factory=list)
    unit: "FortranUnit | None" = None


class FortranUnit:
    def __init__(self, reading: Reading, find: Callable[[str], FortranScope | None]) -> None:
        """`find` looks up "module NAME" or "routine NAME" in the other files."""
        self.reading, self._find = reading, find
        joined = dict(statements(reading))
        self.rows, self.statements = list(joined), list(joined.values())
        rows = [
            f"!{each.word}$ {each.text}" if each.word else each.text for each in self.statements
        ]
        data = "\n".join([*rows, ""]).encode("ascii", "replace")
        self.text = data.decode()
        self.offsets = [0, *accumulate(len(row) + 1 for row in rows)]
        self.root = _parser().parse(data).root_node
        self.scopes: dict[str, FortranScope] = {}  # Its keys are like those of `find`.
        self.nodes: dict[int, Node] = {}
        self.contexts: dict[int, tuple[FortranScope, tuple[Branch, ...]]] = {}
        self.top = FortranScope(
            Subprogram("offload", self.text, 0, len(self.text), fortran=True), None
        )
        self._walk()

    def _walk(self) -> None:
        pending: list[tuple[Node, FortranScope, tuple[Branch, ...]]] = [(self.root, self.top, ())]
        while pending:
            node, scope, branches = pending.pop()
            kind = node.type
            if kind in _UNITS:
                scope = self._enter(node, scope)
            elif kind in _DECLARATIONS:
                _declare(node, scope)
            elif kind == "use_statement":
                scope.modules += [
                    text_of(p).lower() for p in parts(node) if p.type == "module_name"
                ]
            elif kind == "parameter_statement":
                for pair in map(parts, parts(node)):
                    scope.values[text_of(pair[0]).lower()] = text_of(pair[-1]).lower()
            if kind not in ("translation_unit", "ERROR"):
                self.nodes.setdefault(node.start_byte, node)
                self.contexts.setdefault(node.start_byte, (scope, branches))
            if kind in _UNITS | _BLOCKS | {"translation_unit", "internal_procedures", "ERROR"}:
                inner = _inside(node, branches)
                pending += [(child, scope, inner) for child in reversed(node.named_children)]

    def _enter(self, node: Node, outer: FortranScope) -> FortranScope:
        heading = node.named_children[0]
        name = next((text_of(p).lower() for p in parts(heading) if p.type == "name"), "main")
        scope = FortranScope(
            Subprogram(name, self.text, node.start_byte, node.end_byte, True), outer
        )
        scope.arguments = {
            text_of(p).lower() for p in parts(heading.child_by_field_name("parameters"))
        }
        scope.unit = self
        self.scopes[f"{'module' if node.type == 'module' else 'routine'} {name}"] = scope
        return scope

    def scope(self, key: str) -> FortranScope | None:
        return self.scopes.get(key) or self._find(key)

    def knows_all(self, scope: FortranScope | None) -> bool:
        """Whether every module and include file that a scope uses was found."""
        if scope is None:
            return not self.reading.missing
        used = (each for each in scope.modules if not _LIBRARY.fullmatch(each))
        found = all(self.scope(f"module {each}") for each in used)
        return found and self.knows_all(scope.outer)

    def owner(self, name: str, scope: FortranScope) -> FortranScope | None:
        """The scope that declares a name: `scope`, a module that it uses, or an outer scope."""
        pending, seen = [scope], set()
        while pending:
            current = pending.pop()
            if name in current.variables or name in current.values:
                return current
            seen.add(current)
            used = (self.scope(f"module {each}") for each in current.modules)
            pending += [each for each in (current.outer, *used) if each and each not in seen]
        return None


def _inside(node: Node, branches: tuple[Branch, ...]) -> tuple[Branch, ...]:
    start, end = node.start_byte, node.end_byte
    if node.type == "do_loop":
        return (*branches, Branch(start, end, end, loop=True))
    if node.type in _ARMS and branches:
        return (*branches[:-1], Branch(start, end, branches[-1].resume))
    if node.type in ("if_statement", "select_case_statement"):
        first = next((child.start_byte for child in node.children if child.type in _ARMS), end)
        return (*branches, Branch(start, first, end))
    return branches


def _lower_bounds(sizes: Node) -> tuple[str, ...]:
    """The lower bound of each axis as text, or "" where only the allocation knows the bound."""
    bounds = (text_of(axis).lower().partition(":") for axis in parts(sizes))
    return tuple(lower.strip() if colon else "1" for lower, colon, _ in bounds)


def _declare(node: Node, scope: FortranScope) -> None:
    attributes = [child for child in node.children if child.type == "type_qualifier"]
    words = {"".join(text_of(attribute).lower().split()) for attribute in attributes}
    shapes = [parts(a)[0] for a in attributes if text_of(a).lower().startswith("dim") and parts(a)]
    kind = node.child_by_field_name("type")
    common = node.type == "common_statement"
    entities = node.children_by_field_name("declarator")
    if common:
        entities = [entity for group in parts(node) for entity in parts(group) or [group]]
    for entity in entities:
        value = entity.child_by_field_name("right")
        entity = entity.child_by_field_name("left") or entity
        sizes = shapes + [part for part in parts(entity) if part.type == "size"]
        identifier = next((n for n in (entity, *parts(entity)) if n.type == "identifier"), None)
        if identifier is None:
            continue
        name = text_of(identifier).lower()
        shared = common or value is not None or "save" in words or _in_module(node)
        storage: Storage = "parameter" if name in scope.arguments else "local"
        variable = scope.variables.setdefault(
            name, Variable(name, "scalar", storage, "", identifier.start_byte)
        )
        variable.storage = "global" if shared else variable.storage
        scope.common.update([name] * common)
        variable.const |= bool(words & {"parameter", "intent(in)"})
        if kind is not None:
            variable.declaration = f"{text_of(kind).lower()} {name}"
            variable.code = _code(text_of(kind))
            if kind.type == "derived_type" and variable.shape == "scalar":
                variable.shape = "object"
        if sizes:
            bounds = _lower_bounds(sizes[-1])
            if not words & {"allocatable", "pointer"}:
                bounds = tuple(bound or "1" for bound in bounds)
            variable.shape, variable.lower_bounds, variable.rank = "array", bounds, len(bounds)
            variable.declaration = (variable.declaration or name) + text_of(sizes[-1]).lower()
        if value is not None and "parameter" in words:
            scope.values[name] = text_of(value).lower()


def _code(kind: str) -> str:
    """The code of a Fortran type, or "" if it is no number or its kind is given by a name."""
    kind = "".join(kind.lower().split()).replace("kind=", "")
    return LONG if kind.startswith("integer") else _REALS.get(kind, "")


def _in_module(declaration: Node) -> bool:
    return declaration.parent is not None and declaration.parent.type == "module"


class FortranPlace:
    """The `SourcePlace` of a directive in Fortran."""

    def __init__(self, unit: FortranUnit, index: int, governs: bool) -> None:
        self.unit, self.index = unit, index
        self.start = unit.offsets[index]
        self.scope, self.branches = self._context()
        self.routine = self.scope.routine
        self.final = self._final_statement() if governs else index
        self.end = unit.offsets[(self.final or index) + 1]

    def _context(self) -> tuple[FortranScope, tuple[Branch, ...]]:
        """The scope and the branches that the directive is in.

        The parser sees a directive as a comment, and does not place comments reliably, so the
        statement before the directive may have to supply the answer.
        """
        unit, index = self.unit, self.index
        if unit.offsets[index] in unit.contexts:
            scope, branches = unit.contexts[unit.offsets[index]]
            if scope is not unit.top:
                return scope, branches
        while index > 0 and unit.offsets[index] not in unit.contexts:
            index -= 1
        return unit.contexts.get(unit.offsets[index], (unit.top, ()))

    def _final_statement(self) -> int | None:
        unit, depth = self.unit, 0
        block = _BEGIN.match(unit.statements[self.index].text)
        for index in range(self.index + 1, len(unit.statements)):
            statement = unit.statements[index]
            another = statement.word == "dir" and _REGION.match(statement.text)
            if unit.offsets[index] >= self.routine.end or (another and index > self.index + 1):
                break
            if block:
                if statement.word == "dir" and _END.match(statement.text):
                    return index
            elif statement.word == "omp" and (team := _TEAM.match(statement.text)):
                depth += -1 if team[1] else 1
                if depth == 0:
                    return index
            elif not statement.word and depth == 0:
                node = unit.nodes.get(unit.offsets[index])
                return bisect_right(unit.offsets, node.end_byte - 1) - 1 if node else index
        return None

    def variable(self, name: str) -> Variable | None:
        scope = self.unit.owner(name, self.scope)
        if scope is None:
            return self._implicit(name)
        variable = scope.variables.get(name)
        outer = variable and scope is not self.scope
        return replace(variable, storage="global") if variable and outer else variable

    def _implicit(self, name: str) -> Variable | None:
        """The implicit scalar for an undeclared name, or None if the name may be no scalar.

        For example, a file that was not found may declare the name.
        """
        text, mentions = self.routine.text, self.routine.mentions.get(name)
        if not mentions or _SUBSCRIPTED.match(text, mentions[-1] + len(name)):
            return None
        if not self.unit.knows_all(self.scope):
            return None
        storage: Storage = "parameter" if name in self.scope.arguments else "local"
        code = LONG if "i" <= name[0] <= "n" else ""  # An IMPLICIT statement may change the rest.
        return Variable(name, "scalar", storage, "", mentions[0], code=code)

    def constant(self, name: str, depth: int = 0) -> int | None:
        scope = self.unit.owner(name, self.scope)
        if scope is None or (text := scope.values.get(name)) is None:
            return None
        if name not in scope.integers and depth < 64 and "**" not in text:
            scope.integers[name] = None
            values = {each: self.constant(each, depth + 1) for each in NAME.findall(text)}
            scope.integers[name] = integer_value(text, values)
        return scope.integers.get(name)

    def line_at(self, position: int) -> int:
        return self.unit.statements[bisect_right(self.unit.offsets, position) - 1].line

    def evaluate(self, text: str) -> tuple[float, str] | None:
        value = self.constant(text)
        return None if value is None else (value, LONG)

    @property
    def has_body(self) -> bool:
        return self.final is not None

    @cached_property
    def body(self) -> RegionBody | None:
        if self.final is None:
            return None
        unit = self.unit
        inside = unit.statements[self.index + 1 : self.final + 1]
        empty = all(each.word or each.text.lower() == "continue" for each in inside)
        body = RegionBody(unit.statements[self.index].line, inside[-1].last, empty)
        for each in inside:
            for listed in _PRIVATE.findall(each.text) if each.word == "omp" else ():
                body.scratch.update(NAME.findall(listed.lower()))
        pending = [unit.nodes[at] for at in self._outermost()][::-1]
        while pending:
            node = pending.pop()
            self._note(node, body)
            pending += reversed(node.named_children)
        body.inputs = body.used.keys() - body.scratch
        body.indirect = {name: v for name, v in self._shared_by_callees() if name not in body.used}
        return body

    def _shared_by_callees(self) -> Iterator[tuple[str, Variable]]:
        """The variables of modules and common blocks that the routines called here name."""
        names = list(dict.fromkeys(NAME.findall(self.unit.text[self.start : self.end].lower())))
        for called in names:
            callee = self.unit.scope(f"routine {called}")
            if not callee or not callee.unit or callee is self.scope:
                continue
            for name in callee.routine.mentions:
                names += [name] * (name not in names)
                owner = callee.unit.owner(name, callee)
                variable = owner.variables.get(name) if owner else None
                is_shared = owner is not callee or name in callee.common
                if variable and is_shared and variable.storage == "global" and not variable.const:
                    yield name, variable

    def _outermost(self) -> Iterator[int]:
        done = 0
        for at in self.unit.offsets[self.index + 1 : (self.final or 0) + 1]:
            if at >= done and at in self.unit.nodes:
                done = self.unit.nodes[at].end_byte
                yield at

    def _note(self, node: Node, body: RegionBody) -> None:
        kind, children = node.type, parts(node)
        if kind == "identifier" and not node.is_missing:
            name = text_of(node).lower()
            if not _is_label(node) and (variable := self.variable(name) or _unknown(node)):
                body.used.setdefault(name, variable)
        elif kind == "loop_control_expression":
            body.scratch.add(text_of(children[0]).lower())
        elif kind == "assignment_statement":
            body.written.update(NAME.findall(text_of(children[0]).lower())[:1])
        elif kind == "subroutine_call":
            body.written.update(text_of(each).lower() for each in parts(children[-1]))
        elif kind == "allocate_statement":
            body.allocated.update(NAME.findall(text_of(each).lower())[0] for each in children)


def _is_label(node: Node) -> bool:
    """Whether a name is a subroutine's, or an argument's keyword."""
    parent = node.parent
    labelled = parent is not None and parent.type in ("subroutine_call", "keyword_argument")
    return labelled and node.prev_named_sibling is None


def _unknown(node: Node) -> Variable | None:
    """A scalar for a name with no known declaration, or None if the name may be a function's."""
    if node.parent is not None and node.parent.type == "call_expression":
        return None
    return Variable(text_of(node).lower(), "scalar", "local", "", node.start_byte)
