"""Turns a C or C++ region into self-contained source for `c_function`.

The region becomes a function whose parameters are the outer variables that it uses. The types,
constants and functions that it needs are copied in before it, each once, and templates are
instantiated on the way. A kernel has no globals, so a function that uses a global takes it as an
extra parameter, and so do that function's callers. Apart from such edits, the text is copied
unchanged. `offload.compiler.frontends.c` decides whether the result can run on a GPU.
"""

import re
import textwrap
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

from tree_sitter import Node

from offload.compiler.frontends.c.reading.macros import NAME
from offload.porting.reading import c_syntax as syntax
from offload.porting.reading.c_place import CPlace, omp_names, written_by
from offload.porting.reading.c_syntax import (
    RECORDS,
    CVariable,
    FunctionDefinition,
    field_text,
    parts,
    split_name,
    text_of,
)
from offload.porting.reading.c_unit import Unit
from offload.porting.reading.model import Unportable, Variable
from offload.porting.regions.instances import Bindings, Frame, choose, substitute

Finder = Callable[[str], Sequence[tuple[Unit, FunctionDefinition]]]

_OFFLOAD_ROW = re.compile(r"^;?//#pragma offload.*\n?", re.MULTILINE | re.IGNORECASE)
_SHARING = re.compile(r",?\s*\b(?:shared|default)\s*\([^()]*\)")
_CASTS = {"float", "double", "int", "long", "unsigned", "char", "short"}


@dataclass(slots=True)
class Needs:
    """The outer variables that a piece of code uses, and the names of those that it assigns."""

    variables: dict[str, tuple[CVariable, Frame]] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)


@dataclass(slots=True)
class _Excerpt:
    """A span of source that is being copied into the kernel, with the edits to make to it."""

    frame: Frame
    start: int
    end: int
    needs: Needs = field(default_factory=Needs)
    edits: list[tuple[int, int, str]] = field(default_factory=list)

    def replace(self, node: Node, text: str) -> None:
        self.edits.append((node.start_byte, node.end_byte, text))

    def append(self, listing: Node, items: Iterable[str]) -> None:
        """Adds to a list of arguments or parameters."""
        if extra := ", ".join(items):
            present = [part for part in parts(listing) if text_of(part) != "void"]
            start = listing.end_byte - 1 if present else listing.start_byte + 1
            self.edits.append((start, listing.end_byte - 1, ", " * bool(present) + extra))

    def text(self) -> str:
        source, done = self.frame.scopes.unit.text, self.start
        pieces: list[str] = []
        for start, end, replacement in sorted(self.edits):
            if start >= done:
                pieces += source[done:start], replacement
                done = end
        return "".join(pieces) + source[done : self.end]


def _tidy(text: str) -> str:
    """Turns preprocessed rows back into C, and indents each pragma like the statement after it."""
    rows = [row.rstrip() for row in _OFFLOAD_ROW.sub("", text).split("\n") if row.strip()]
    indent = ""
    for number in range(len(rows) - 1, -1, -1):
        row = rows[number]
        if row.startswith("//#"):
            rows[number] = indent + " ".join(_SHARING.sub("", row[2:]).split())
        else:
            code = row.lstrip()
            indent = row[: len(row) - len(code)].expandtabs(4)
            rows[number] = indent + code
    return textwrap.dedent("\n".join(rows))


class Extraction:
    """The kernel source that is extracted from one region, for one instance of its template."""

    def __init__(self, place: CPlace, bindings: Bindings, find: Finder, moved: Collection[str]):
        """`moved` lists the arrays that clauses name. They are passed even if they are constant."""
        assert place.statement is not None
        self._find, self._moved = find, moved
        self._definitions: dict[str, str] = {}
        self._constants: dict[CVariable, bool] = {}
        self._recursive: set[str] = set()
        self._started: dict[str, Node] = {}
        self._functions: dict[tuple[str, ...], tuple[str, Needs | None]] = {}
        self.units = {place.unit}
        statement = place.statement
        piece = _Excerpt(Frame(place.scopes, bindings), place.start, statement.end_byte)
        pragmas = place.unit.governed[statement.start_byte]
        if statement.type == "compound_statement" and all(map(_OFFLOAD_ROW.match, pragmas)):
            piece.start, piece.end = statement.start_byte + 1, statement.end_byte - 1
        self._visit(statement, piece)
        self._body = _tidy(piece.text())
        self.needs = piece.needs

    def source(self, name: str, passed: Sequence[str], results: Collection[str]) -> str:
        """The kernel's source, as a function `name` whose parameters are the `passed` variables.

        The other variables that the region needs become locals.
        """
        locals_ = [each for each in self.needs.variables if each not in passed]
        rows = [self._declaration(self.needs, each, parameter=False) + ";" for each in locals_]
        listed = [self._declaration(self.needs, each, each in results) for each in passed]
        head = f"void {name}({', '.join(listed) or 'void'})"
        if len(head) > 96:
            head = f"void {name}(\n    " + ",\n    ".join(listed) + ")"
        body = textwrap.indent("\n".join([*rows, self._body]), "    ")
        text = "\n\n".join([*self._definitions.values(), f"{head}\n{{\n{body}\n}}\n"])
        return text.encode("latin-1").decode("utf-8", "replace")

    def _declaration(
        self, needs: Needs, name: str, reference: bool = False, parameter: bool = True
    ) -> str:
        variable, frame = needs.variables[name]
        piece = _Excerpt(frame, 0, 0)
        layers: list[tuple[str, str]] = []
        for kind, layer in zip(variable.declarator.kinds, variable.declarator.layers, strict=True):
            size = layer.child_by_field_name("size")
            if kind == "array" and parameter and not layers:
                layers.append(("pointer", ""))
            elif kind == "array" and size is not None:
                layers.append((kind, self._copy(size, piece)))
            elif kind != "reference":
                layers.append((kind, "__restrict__" * ("restrict" in text_of(layer))))
        if unknown := piece.needs.variables.keys() - needs.variables.keys():
            message = f"the size of {name} depends on {min(unknown)}, which is not a constant"
            raise Unportable("variable-length array", message)
        if variable.shape == "object" and parameter:
            layers = [("pointer", "")]
        base = "const " * variable.const + self._base(variable, piece)
        return syntax.spell(base, "&" * reference + name, layers)

    def _base(self, variable: CVariable, outer: _Excerpt) -> str:
        kind = variable.type
        if kind is not None and kind.type in RECORDS and field_text(kind, "name"):
            self._type(f"tag {field_text(kind, 'name')}", outer.frame)
            return text_of(kind).partition("{")[0].strip()
        if kind is None or kind.type in RECORDS or kind.type == "placeholder_type_specifier":
            raise Unportable("unknown type", f"the type of {variable.name} has no name")
        return " ".join(self._copy(kind, outer).split())

    def _copy(self, node: Node, outer: _Excerpt) -> str:
        piece = _Excerpt(outer.frame, node.start_byte, node.end_byte, outer.needs)
        self._visit(node, piece)
        return piece.text()

    def _visit(self, root: Node, piece: _Excerpt) -> None:
        unit = piece.frame.scopes.unit
        source = unit.text[root.start_byte : root.end_byte]
        if notation := syntax.ARRAY_NOTATION.search(source):
            raise Unportable("array notation", f"{notation[0]} is Cilk's array notation")
        if root.has_error:
            raise Unportable("syntax", f"cannot parse {_first_error(root, unit)}")
        pending = [root]
        while pending:
            node = pending.pop()
            kind = node.type
            for pragma in unit.governed.get(node.start_byte, ()):
                for _, name in omp_names(pragma):
                    self._name(name, node.start_byte, piece)
            if kind in ("identifier", "type_identifier"):
                if (text := self._name(text_of(node), node.start_byte, piece)) is not None:
                    piece.replace(node, text)
            elif kind in RECORDS and not node.child_by_field_name("body"):
                self._type(f"tag {field_text(node, 'name')}", piece.frame)
            elif kind == "call_expression" and self._call(node, piece):
                pending += node.named_children[1:]
            elif kind == "sizeof_expression" and (size := self._array_size(node, piece)):
                piece.replace(node, size)
            elif kind == "this":
                raise Unportable("C++ objects", "the code uses `this`")
            else:
                pending += reversed(node.named_children)
            for target in written_by(node, unit):
                if self._outer(text_of(target), target.start_byte, piece):
                    piece.needs.written.add(text_of(target))

    def _array_size(self, node: Node, piece: _Excerpt) -> str | None:
        """The replacement for `sizeof` of an outer array, which the kernel gets as a pointer."""
        name = text_of(node).removeprefix("sizeof").strip("() \t\n")
        variable = self._outer(name, node.start_byte, piece)
        if variable is None or variable.shape != "array":
            return None
        layers = variable.declarator.layers
        if not layers or (extent := layers[0].child_by_field_name("size")) is None:
            raise Unportable("unknown type", f"the declaration of {name} does not give its size")
        self._name(name, node.start_byte, piece)
        return f"(sizeof({name}[0]) * ({self._copy(extent, piece)}))"

    @staticmethod
    def _outer(name: str, position: int, piece: _Excerpt) -> CVariable | None:
        variable = piece.frame.scopes.variable(name, position)
        return None if not variable or piece.start <= variable.position < piece.end else variable

    def _name(self, name: str, position: int, piece: _Excerpt) -> str | None:
        """Collects the definition or variable behind a name, and returns any replacement text."""
        frame = piece.frame
        if frame.scopes.variable(name, position):
            variable = self._outer(name, position, piece)
            if variable and self._is_constant(variable, frame):
                self._constant(variable, frame)
            elif variable:
                self._need(variable, frame, piece.needs)
                return f"{name}[0]" if variable.shape == "object" else None
        elif name in frame.bindings:
            for word in NAME.findall(frame.bindings[name]):
                self._type(word, frame)
            return frame.bindings[name]
        elif record := frame.scopes.unit.enumerators.get(name):
            self._define(f"tag {field_text(record, 'name') or record.start_byte}", record, frame)
        elif not (known := frame.scopes.types.get(name)) or known.node.start_byte < piece.start:
            self._type(name, frame)
        return None

    def _need(self, variable: CVariable, frame: Frame, needs: Needs) -> None:
        if variable.name in needs.variables:
            return
        for layer in variable.declarator.layers[1:]:
            for name in NAME.findall(field_text(layer, "size")):
                self._name(name, variable.position - 1, _Excerpt(frame, 0, 0, needs))
        needs.variables[variable.name] = variable, frame

    def _is_constant(self, variable: CVariable, frame: Frame) -> bool:
        if variable not in self._constants:
            self._constants[variable] = self._has_constant_value(variable, frame)
        return self._constants[variable]

    def _has_constant_value(self, variable: CVariable, frame: Frame) -> bool:
        value = variable.declarator.value
        if not (variable.const and value) or variable.shape == "pointer":
            return False
        if variable.name in self._moved or "reference" in variable.declarator.kinds:
            return False
        if not _CASTS.issuperset(re.findall(r"(\w+)\s*\(", text_of(value))):
            return False
        others = (frame.scopes.variable(n, value.start_byte) for n in NAME.findall(text_of(value)))
        return all(
            other is None
            or (other.position < variable.position and self._is_constant(other, frame))
            for other in others
        )

    def _constant(self, variable: CVariable, frame: Frame) -> None:
        value = variable.declarator.value
        if value is None or not self._start(f"constant {variable.name}", value):
            return
        piece = _Excerpt(frame, 0, 0)
        sizes = [layer.child_by_field_name("size") for layer in variable.declarator.layers]
        layers = [("array", self._copy(size, piece) if size else "") for size in sizes]
        declared = syntax.spell(self._base(variable, piece), variable.name, layers)
        text = f"static const {declared} = {self._copy(value, piece)};"
        self._definitions[f"constant {variable.name}"] = text

    def _start(self, key: str, node: Node) -> bool:
        """Records that a definition is needed, and returns whether this is the first request."""
        if key not in self._started:
            self._started[key] = node
            return True
        if text_of(self._started[key]).split() != text_of(node).split():
            raise Unportable("name clash", f"the code needs two different definitions of {key}")
        return False

    def _type(self, name: str, frame: Frame) -> None:
        known = frame.scopes.types.get(name) or frame.scopes.unit.types.get(name)
        if known is None:
            return
        if known.template:
            raise Unportable("C++ objects", f"{name.removeprefix('tag ')} is a class template")
        node = known.node
        if node.type in RECORDS:
            self._define(f"tag {field_text(node, 'name')}", node, frame)
        elif node.type == "type_descriptor":
            if self._start(f"type {name}", node):
                base = self._copy(node, _Excerpt(frame, 0, 0))
                self._definitions[f"type {name}"] = f"typedef {base} {name};"
        elif (record := node.child_by_field_name("type")) and _is_tagged_record(record):
            self._define(f"tag {field_text(record, 'name')}", record, frame)
        else:
            self._define(f"type {field_text(node, 'declarator')}", node, frame)

    def _define(self, key: str, node: Node, frame: Frame) -> None:
        """Copies a typedef or a record. A record inside a typedef is copied with that typedef."""
        if node.parent is not None and node.parent.type == "type_definition":
            if not field_text(node, "name"):
                key = f"type {field_text(node.parent, 'declarator')}"
            node = node.parent
        if self._start(key, node):
            text = _tidy(self._copy(node, _Excerpt(frame, 0, 0)))
            self._definitions[key] = text.removesuffix(";") + ";"

    def _call(self, call: Node, piece: _Excerpt) -> bool:
        """Copies the function that a call names, and rewrites the call.

        Returns false for a library's function, whose call is left unchanged.
        """
        callee, arguments = call.named_children[0], call.named_children[-1]
        scope, name, _ = split_name(callee)
        frame = piece.frame
        if callee.type == "field_expression":
            raise Unportable("C++ objects", f"{name} is a method or a function pointer")
        if scope == "std" or not name.isidentifier() or name in frame.bindings:
            return False
        if frame.scopes.variable(name, call.start_byte):
            raise Unportable("function pointers", f"{name} is called through a variable")
        unit = frame.scopes.unit
        owners = ("", scope, frame.scopes.function.owner if frame.scopes.function else "")
        own = [(unit, each) for each in unit.functions.get(name, ()) if each.owner in owners]
        candidates = own or self._find(name)
        if not candidates:
            return False
        function, inner = choose(call, frame, candidates)
        if function.owner in inner.scopes.unit.members:
            raise Unportable("C++ objects", f"{function.owner}::{name} is a member function")
        new_name, needs = self._function(function, inner)
        piece.replace(callee, new_name)
        omitted = function.parameters[len(parts(arguments)) :]
        defaults = [substitute(field_text(p, "default_value"), inner.bindings) for p in omitted]
        for variable, owner in needs.variables.values():
            seen = frame.scopes.variable(variable.name, call.start_byte)
            if seen and seen.storage != "global":
                message = f"{name} uses the global {variable.name}, which a local hides"
                raise Unportable("name clash", message)
            self._need(variable, owner, piece.needs)
        piece.needs.written |= needs.written
        piece.append(arguments, [*defaults, *needs.variables])
        return True

    def _function(self, function: FunctionDefinition, frame: Frame) -> tuple[str, Needs]:
        key = (text_of(function.node), *frame.bindings.values())
        if key not in self._functions:
            name = "_".join([function.name, *frame.bindings.values(), *function.special])
            name = re.sub(r"\W+", "_", name)
            while name in self._started:
                name += "_"
            self._start(name, function.node)
            self._functions[key] = name, None
            self._functions[key] = name, self._copy_function(function, frame, name)
        name, needs = self._functions[key]
        if needs is None:
            self._recursive.add(name)
            return name, Needs()
        return name, needs

    def _copy_function(self, function: FunctionDefinition, frame: Frame, name: str) -> Needs:
        node = function.node
        self.units.add(frame.scopes.unit)
        piece = _Excerpt(frame, node.start_byte, node.end_byte)
        declarator = syntax.unwrap(node.child_by_field_name("declarator"))
        listing = declarator.layers[0].child_by_field_name("parameters")
        assert declarator.name is not None and listing is not None
        callers, self._recursive = self._recursive, set()
        self._visit(node, piece)
        span = declarator.name.start_byte, declarator.name.end_byte
        piece.edits = [edit for edit in piece.edits if not span[0] <= edit[0] < span[1]]
        piece.replace(declarator.name, name)
        for parameter in function.parameters:
            if parameter.type == "optional_parameter_declaration":
                piece.edits.append((parameter.children[-2].start_byte, parameter.end_byte, ""))
        needs = piece.needs
        if self._recursive - {name} or (self._recursive and needs.variables):
            message = f"{function.name} is part of a recursion over several functions or globals"
            raise Unportable("recursion", message)
        self._recursive = callers
        for each in sorted(needs.written):
            refuse_device_pointer(needs.variables[each][0])
        extra = [
            self._declaration(needs, each, _by_reference(needs, each)) for each in needs.variables
        ]
        piece.append(listing, extra)
        self._definitions[name] = _tidy(piece.text())
        return needs


def _by_reference(needs: Needs, name: str) -> bool:
    return name in needs.written and needs.variables[name][0].shape == "scalar"


def _is_tagged_record(node: Node) -> bool:
    return bool(node.child_by_field_name("body") and node.child_by_field_name("name"))


def refuse_device_pointer(variable: Variable) -> None:
    if variable.shape == "pointer":
        raise Unportable(
            "device pointer",
            f"device code sets the pointer {variable.name}, which later offloads may use; "
            "give that memory a name with offload.allocate",
        )


def _first_error(node: Node, unit: Unit) -> str:
    while broken := next((child for child in node.children if child.has_error), None):
        node = broken
    start = unit.text.rfind("\n", 0, node.start_byte) + 1
    return "`" + unit.text[start : unit.text.find("\n", start)].strip()[:60] + "`"
