"""One reading of a C or C++ file: its types, globals and functions, and the scopes inside them.

The top level is indexed at once. A function's statements are walked only when it holds a
directive or device code calls it, and expressions only inside device code.
"""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

from tree_sitter import Node

from offload.compiler.frontends.c.reading.macros import NAME, integer_value
from offload.compiler.frontends.c.reading.preprocess import OFFLOAD, Reading
from offload.porting.reading import c_syntax as syntax
from offload.porting.reading.c_syntax import (
    RECORDS,
    CVariable,
    Declarator,
    FunctionDefinition,
    field_text,
    parts,
    text_of,
)
from offload.porting.reading.model import Branch, Shape, Storage, Subprogram

_STANDALONE = re.compile(r"//#pragma offload_(?:transfer|wait)\b", re.IGNORECASE)
_CODE = re.compile(r"\S")
_GROUPS = {"translation_unit", "declaration_list", "linkage_specification", "namespace_definition"}
_LOOPS = {"for_statement", "while_statement", "do_statement", "for_range_loop"}
_PLAIN = {"expression_statement", "comment", "binary_expression", "update_expression"}
_BLOCKS = {
    *_LOOPS,
    *("compound_statement", "if_statement", "else_clause", "switch_statement", "case_statement"),
    *("labeled_statement", "attributed_statement", "try_statement", "catch_clause"),
    *("translation_unit", "ERROR"),
}


@dataclass(slots=True)
class TypeName:
    """The definition of a type name. `node` is a record, or a typedef that has a `declarator`."""

    node: Node
    declarator: Declarator | None = None
    template: list[Node] = field(default_factory=list)


class Scopes:
    """The variables of one function, and the statements that its directives stand before."""

    def __init__(self, unit: "Unit", function: FunctionDefinition | None) -> None:
        node = function.node if function else unit.root
        name = function.name if function else "offload"
        self.unit, self.function = unit, function
        self.routine = Subprogram(name, unit.text, node.start_byte, node.end_byte)
        self.statements: dict[int, tuple[Node, tuple[Branch, ...]]] = {}
        self.counted: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self.types: dict[str, TypeName] = {}
        self._declarations: list[tuple[Node, Storage, int]] = []
        self._integers: dict[int, int | None] = {}
        self._visible: dict[str, list[int]] = {}
        for parameter in function.parameters if function else ():
            self._declare(parameter, "parameter", node.end_byte)
        self._walk((function and node.child_by_field_name("body")) or node)

    def _declare(self, node: Node, storage: Storage, scope_end: int) -> None:
        self._declarations.append((node, storage, scope_end))

    @cached_property
    def _locals(self) -> dict[str, list[CVariable]]:
        found = defaultdict(list)
        for declaration in self._declarations:
            for variable in self.unit.variables(*declaration):
                found[variable.name].append(variable)
        return found

    def _walk(self, root: Node) -> None:
        wanted = self.unit.governed
        pending: list[tuple[Node, tuple[Branch, ...], int]] = [(root, (), root.end_byte)]
        while pending:
            node, branches, scope_end = pending.pop()
            kind = node.type
            if node.start_byte in wanted and kind not in ("translation_unit", "ERROR"):
                self.statements.setdefault(node.start_byte, (node, branches))
            if kind == "declaration" and self.function:
                self._declare(node, "local", scope_end)
            elif kind in ("type_definition", "alias_declaration") or kind in RECORDS:
                self.unit.index_types(node, self.types, [])
                pending += [(method, branches, scope_end) for method in _methods(node)][::-1]
            elif kind == "function_definition" and self.function:
                if method := syntax.function_of(node, [], ""):
                    for parameter in method.parameters:
                        self._declare(parameter, "parameter", node.end_byte)
                pending.append((node.named_children[-1], branches, node.end_byte))
            elif kind in _BLOCKS:
                if kind in ("compound_statement", "for_statement"):
                    scope_end = node.end_byte
                if kind == "for_statement":
                    self._note_counter(node)
                pending += [
                    (child, _branches(node, child, branches), scope_end)
                    for child in reversed(node.named_children)
                    if child.type not in _PLAIN or child.start_byte in wanted
                ]

    def _note_counter(self, loop: Node) -> None:
        start = loop.child_by_field_name("initializer")
        if start is not None and start.type == "assignment_expression":
            name = field_text(start, "left")
            spans = self.counted[name]
            fresh = name not in NAME.findall(field_text(start, "right"))
            if fresh and not (spans and loop.start_byte < spans[-1][1]):
                spans.append((loop.start_byte, loop.end_byte))

    def variable(self, name: str, position: int) -> CVariable | None:
        if declared := self._locals.get(name):
            last = bisect_right(declared, position, key=lambda variable: variable.position)
            for index in range(last - 1, -1, -1):
                if position < declared[index].scope_end:
                    return declared[index]
        members = self.unit.members.get(self.function.owner, {}) if self.function else {}
        return members.get(name) or self.unit.globals.get(name)

    def constant(self, name: str, position: int, depth: int = 0) -> int | None:
        """The value of an integer constant or an enumerator."""
        if variable := self.variable(name, position):
            base = text_of(self.unit.resolve(variable.type)[0])
            whole = variable.shape == "scalar" and base not in ("float", "double")
            value = variable.declarator.value
            return self._integer(value, depth) if value and whole and variable.const else None
        start, steps = None, 0
        record = self.unit.enumerators.get(name)
        for enumerator in parts(record.child_by_field_name("body")) if record else ():
            if value := enumerator.child_by_field_name("value"):
                start, steps = value, 0
            if field_text(enumerator, "name") == name:
                first = self._integer(start, depth) if start else 0
                return None if first is None else first + steps
            steps += 1
        return None

    def _integer(self, expression: Node, depth: int) -> int | None:
        at, text = expression.start_byte, text_of(expression)
        if at not in self._integers and depth < 64:
            self._integers[at] = None
            values = {name: self.constant(name, at, depth + 1) for name in NAME.findall(text)}
            self._integers[at] = integer_value(text, values)
        return self._integers.get(at)

    def seen_outside(self, variable: CVariable, start: int, end: int) -> bool:
        """Whether code outside `start:end` may read a value that was left in the variable."""
        if variable.storage == "global" or "reference" in variable.declarator.kinds:
            return True
        if variable.name not in self._visible:
            declarations = {each.position for each in self._locals[variable.name]}
            loops = self.counted[variable.name]
            self._visible[variable.name] = [
                at
                for at in self.routine.mentions.get(variable.name, ())
                if at not in declarations and not _within(loops, at)
            ]
        visible = self._visible[variable.name]
        return bool(visible) and (visible[0] < start or visible[-1] >= end)


def _methods(node: Node) -> list[Node]:
    """The methods of a class that is defined inside a function."""
    record = node.child_by_field_name("type") or node
    members = parts(record.child_by_field_name("body"))
    return [member for member in members if member.type == "function_definition"]


def _within(spans: list[tuple[int, int]], position: int) -> bool:
    index = bisect_left(spans, (position + 1, 0))
    return index > 0 and position < spans[index - 1][1]


def _branches(parent: Node, child: Node, outer: tuple[Branch, ...]) -> tuple[Branch, ...]:
    kind = parent.type
    if kind in _LOOPS:
        return (*outer, Branch(parent.start_byte, parent.end_byte, parent.end_byte, loop=True))
    if kind in ("if_statement", "try_statement") or child.type == "case_statement":
        return (*outer, Branch(child.start_byte, child.end_byte, parent.end_byte))
    return outer


class Unit:
    def __init__(self, reading: Reading, cpp: bool) -> None:
        self.reading = reading
        rows = [row if row.isascii() else row.encode().decode("latin-1") for row in reading.rows]
        for number in reading.pragmas:
            if _STANDALONE.match(rows[number]):
                rows[number] = ";" + rows[number]
        self.text = "\n".join(rows) + "\n"
        self.offsets = [0, *accumulate(len(row) + 1 for row in rows)]
        # The pragmas that stand before each statement, by the statement's offset.
        self.governed: dict[int, list[str]] = defaultdict(list)
        self.statement_after: dict[int, int] = {}
        self._place_pragmas(rows)
        self.root = syntax.parse(self.text, cpp)
        self.types: dict[str, TypeName] = {}
        self.enumerators: dict[str, Node] = {}
        self.globals: dict[str, CVariable] = {}
        self.members: dict[str, dict[str, CVariable]] = {}
        self.functions: dict[str, list[FunctionDefinition]] = defaultdict(list)
        self.by_reference: dict[str, set[int]] = defaultdict(set)
        self.instances: dict[int, list[Mapping[str, str]]] = {}
        self._definitions: list[FunctionDefinition] = []
        self._scopes: dict[int | None, Scopes] = {}
        self._index(self.root, [], "")

    def _place_pragmas(self, rows: list[str]) -> None:
        pragmas = [number for number, row in enumerate(rows) if row.startswith(("//#", ";//#"))]
        for number in reversed(pragmas):
            following = self.offsets[number]
            if not rows[number].startswith(";"):
                code = _CODE.search(self.text, self.offsets[number + 1])
                following = code.start() if code else len(self.text)
                if self.text.startswith("//#", following):
                    following = self.statement_after[bisect_right(self.offsets, following) - 1]
            self.governed[following].append(rows[number])
            self.statement_after[number] = following

    @cached_property
    def directive_rows(self) -> dict[int, int]:
        """The row of the directive at each source line."""
        pragmas = self.reading.pragmas.items()
        return {control.line: row for row, control in pragmas if OFFLOAD.match(control.text)}

    def tests(self, macro: str) -> bool:
        """Whether defining a macro could change this reading."""
        return macro in self.reading.macros.tested and macro not in self.reading.macros.table

    def line_at(self, position: int) -> int:
        row = min(bisect_right(self.offsets, position), len(self.reading.lines)) - 1
        return self.reading.lines[row]

    def _index(self, group: Node, template: list[Node], owner: str) -> None:
        for node in group.named_children:
            kind = node.type
            if kind == "function_definition":
                if function := syntax.function_of(node, template, owner):
                    self._definitions.append(function)
                    self.functions[function.name].append(function)
                    self._note_references(function.name, function.parameters)
            elif kind == "template_declaration":
                self._index(node, parts(node.child_by_field_name("parameters")), owner)
            elif kind in _GROUPS or kind == "ERROR":
                self._index(node, [], owner)
            elif kind in ("declaration", "field_declaration"):
                self._index_declaration(node, owner)
            elif kind in ("type_definition", "alias_declaration") or kind in RECORDS:
                self.index_types(node, self.types, template)

    def _index_declaration(self, node: Node, owner: str) -> None:
        self.index_types(node, self.types, [])
        table = self.members[owner] if owner else self.globals
        for variable in self.variables(node, "global", len(self.text)):
            if variable.name not in table or variable.declarator.value is not None:
                table[variable.name] = variable
        if "&" in self.text[node.start_byte : node.end_byte]:
            for declarator in syntax.declarators(node):
                if declarator.kinds[:1] == ["function"]:
                    parameters = syntax.parameters_of(declarator)
                    self._note_references(text_of(declarator.name), parameters)

    def _note_references(self, name: str, parameters: list[Node]) -> None:
        for index, parameter in enumerate(parameters):
            if "&" in (text := text_of(parameter)) and not text.startswith("const"):
                self.by_reference[name].add(index)

    def index_types(self, node: Node, types: dict[str, TypeName], template: list[Node]) -> None:
        if node.type == "alias_declaration" and (alias := node.child_by_field_name("type")):
            declarator = syntax.unwrap(alias.child_by_field_name("declarator"))
            types[field_text(node, "name")] = TypeName(alias, declarator)
        record = node if node.type in RECORDS else node.child_by_field_name("type")
        if record and record.type in RECORDS and (body := record.child_by_field_name("body")):
            if name := field_text(record, "name"):
                types[f"tag {name}"] = types[name] = TypeName(record, template=template)
            if record.type == "enum_specifier":
                self.enumerators.update((field_text(e, "name"), record) for e in parts(body))
            elif name and types is self.types:
                self.members[name] = {}
                self._index(body, template, name)
        if node.type == "type_definition":
            for declarator in syntax.declarators(node):
                types[text_of(declarator.name)] = TypeName(node, declarator)

    def variables(self, node: Node, storage: Storage, scope_end: int) -> list[CVariable]:
        kind = node.child_by_field_name("type")
        words = syntax.qualifiers(node)
        if storage == "local" and words & {"static", "extern"}:
            storage = "global"
        const = bool(words & {"const", "constexpr"})
        base = "const " * const + " ".join(text_of(kind).partition("{")[0].split())
        found = []
        for declarator in syntax.declarators(node):
            if declarator.kinds[:1] == ["function"] or declarator.name is None:
                continue
            name = text_of(declarator.name)
            shape, rank = self._shape(kind, declarator.kinds, storage)
            sizes = [field_text(layer, "size") for layer in declarator.layers]
            spelled = syntax.spell(base, name, list(zip(declarator.kinds, sizes, strict=True)))
            variable = CVariable(
                *(name, shape, storage, spelled, declarator.name.start_byte, const, rank),
                type=kind,
                declarator=declarator,
                scope_end=scope_end,
            )
            found.append(variable)
        return found

    def resolve(self, kind: Node | None) -> tuple[Node | None, list[str]]:
        """The type behind any typedefs, and the layers that they add."""
        layers: list[str] = []
        for _ in range(32):
            if kind is None or kind.type in RECORDS or not (known := self.types.get(text_of(kind))):
                break
            if known.declarator is None:
                return known.node, layers
            layers += known.declarator.kinds
            kind = known.node.child_by_field_name("type")
        return kind, layers

    def _shape(self, kind: Node | None, own: list[str], storage: Storage) -> tuple[Shape, int]:
        kind, inherited = self.resolve(kind)
        layers = [layer for layer in own + inherited if layer != "reference"]
        if "function" in layers:
            return "scalar", 0
        if layers:
            whole = layers[0] == "array" and (storage != "parameter" or "reference" in own)
            return "array" if whole else "pointer", len(layers)
        objects = (RECORDS | {"template_type", "qualified_identifier"}) - {"enum_specifier"}
        plain = kind is None or kind.type not in objects or text_of(kind).endswith("_t")
        return "scalar" if plain else "object", 0

    def scopes(self, function: FunctionDefinition | None) -> Scopes:
        key = function.node.start_byte if function else None
        if key not in self._scopes:
            self._scopes[key] = Scopes(self, function)
        return self._scopes[key]

    def function_at(self, position: int) -> FunctionDefinition | None:
        index = bisect_right(self._definitions, position, key=lambda each: each.node.start_byte)
        found = self._definitions[index - 1] if index else None
        return found if found and position < found.node.end_byte else None
