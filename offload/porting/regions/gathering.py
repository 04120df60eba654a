"""Gathers what a region needs from its program: types, constants, functions and outer variables."""

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from offload.compiler.frontends.c.analysis.symbols import qualifiers
from offload.compiler.frontends.c.reading import library
from offload.compiler.frontends.c.reading.macros import NAME
from offload.compiler.frontends.c.reading.tree import (
    FUNCTION,
    RECORDS,
    UNKNOWN,
    VOID,
    FunctionSymbol,
    Struct,
    Symbol,
    SyntaxNode,
    library_name,
    name_parts,
)
from offload.compiler.frontends.c.reading.types import type_of
from offload.porting.reading.c_place import (
    CPlace,
    CVariable,
    base_text,
    is_allocation,
    is_assigned,
    is_variable,
    named_in,
    own_layers,
    spell,
)
from offload.porting.reading.c_unit import Unit
from offload.porting.reading.model import Obstacle
from offload.porting.regions import lookup
from offload.porting.regions.excerpts import Edit, SourceRow, excerpt, rows_of
from offload.porting.regions.fortran_blas import as_cblas
from offload.porting.regions.instances import Bindings

Finder = Callable[[str], Sequence[tuple[Unit, FunctionSymbol]]]

_ADDRESS_OF = ("pointer_expression", "&")


@dataclass(eq=False)
class Passage:
    """The region, or one function that it calls."""

    unit: Unit
    node: SyntaxNode
    function: FunctionSymbol | None = None
    variables: dict[str, CVariable] = field(default_factory=dict)
    calls: list[tuple[SyntaxNode, str]] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list)


class Gathering:
    """`moved` lists the arrays that clauses name. They are passed even if they are constant."""

    def __init__(self, place: CPlace, bindings: Bindings, find: Finder, moved: Collection[str]):
        assert place.statement is not None
        self._place, self._bindings, self._find, self._moved = place, bindings, find, moved
        self.obstacles: list[Obstacle] = []
        self.definitions: dict[str, list[SourceRow]] = {}  # Each comes after those that it needs.
        self.callees: dict[str, list[Passage]] = {}  # These have a list of overloads for each name.
        self.written: set[str] = set()
        self.rebound: set[str] = set()  # These pointers are given more than new memory.
        self.whole: set[str] = set()  # These arrays are used as arrays, and not just as pointers.
        self._texts: dict[str, list[str]] = {}
        self._meanings: dict[str, list[str]] = {}  # All files and scopes share the body's names.
        self._constants: dict[Symbol, bool] = {}
        self._gathered: set[Symbol] = set()
        self.region = Passage(place.unit, place.statement)
        self._pending = [self.region]
        self._members = lookup.hiding_members(place.unit, place.function)
        # These read a whole declaration, and a long region mentions a symbol thousands of times.
        self._is_misread = functools.cache(lookup.is_misread)
        self._meaning = functools.cache(lookup.meaning)
        for passage in self._pending:
            self._read(passage, passage.node)

    def refuse(self, unit: Unit, node: SyntaxNode, reason: str, detail: str) -> None:
        self.obstacles.append(Obstacle(reason, detail, *unit.origin(node.start)))

    def _read(self, passage: Passage, code: SyntaxNode) -> None:
        for broken in code.walk("ERROR") if code.has_error else ():
            row = passage.unit.text[passage.unit.row_offsets[broken.line - 1] :].partition("\n")[0]
            self.refuse(passage.unit, broken, "syntax", f"cannot parse `{row.strip()[:60]}`")
        for name in named_in(code):
            symbol = name.variable
            is_plain = name.role != "name" and not (symbol and symbol.function)
            if passage is self.region and is_plain and name.text in self._members:
                self.refuse(
                    passage.unit, name, "C++ objects", f"{name.text} may be a class's member"
                )
            if symbol and not passage.node.holds(symbol.node):
                self._symbol(passage, symbol, name)
            if name.role == "name" and (symbol or name.functions):
                self._drop_scope(passage, name)
        for call in code.walk("call_expression"):
            self._call(passage, call)

    def _drop_scope(self, passage: Passage, name: SyntaxNode) -> None:
        scoped = [each for each in name.ancestors() if each.kind == "qualified_identifier"]
        scoped = [each for each in scoped if name_parts(each)[1] is name]
        if scoped and name_parts(scoped[-1])[0] != "std":
            passage.edits.append((scoped[-1].start, name.start, ""))
            twins = (each for each in named_in(passage.node) if each.text == name.text)
            if any(each.variable not in (None, name.variable) for each in twins):
                self.refuse(passage.unit, name, "name clash", f"{name.text} has two meanings here")

    def _symbol(self, passage: Passage, symbol: Symbol, mention: SyntaxNode) -> None:
        unit = passage.unit
        if symbol.name in unit.names.ambiguous and not symbol.function:
            self.refuse(unit, mention, "name clash", f"two namespaces define {symbol.name}")
        if is_variable(symbol) and self._is_misread(symbol):
            detail = f"{symbol.name} is complex, or has another type that a C body cannot have"
            self.refuse(unit, mention, "unsupported type", detail)
        meaning = self._meaning(symbol)
        if meaning and self._meanings.setdefault(symbol.name, meaning) != meaning:
            self.refuse(unit, mention, "name clash", f"{symbol.name} has two different definitions")
        if not is_variable(symbol) or self._is_constant(symbol):
            if symbol not in self._gathered:
                self._gathered.add(symbol)
                self._define(unit, symbol)
            return
        if symbol.type.base == FUNCTION:
            detail = f"{symbol.name} is a function pointer"
            self.refuse(unit, mention, "function pointers", detail)
            return
        self._need(passage, symbol)
        if mention.parent and is_assigned(mention):
            self.written.add(symbol.name)
            self.rebound.update([symbol.name] * (not is_allocation(mention)))
        is_listed = mention.parent is None or mention.start < mention.parent.start
        user = mention.user
        if user.kind == "type_descriptor" and not user.get("declarator"):
            user = user.user  # The parser takes the `a` in `sizeof(a)` for a type.
        is_whole = user.kind == "sizeof_expression" or (user.kind, user.operator) == _ADDRESS_OF
        if symbol.type.is_array and (is_listed or is_whole):
            self.whole.add(symbol.name)
            if symbol.type.is_variable_array and not is_listed:
                passage.edits.append(_as_pointer(user, symbol))
                self.whole.discard(symbol.name)

    def _need(self, passage: Passage, symbol: Symbol) -> None:
        unit, known = passage.unit, passage.variables.get(symbol.name)
        if known:
            if known.symbol is not symbol:
                self.refuse(
                    unit, symbol.node, "name clash", f"two variables are named {known.name}"
                )
            return
        named = symbol.declaration.get("type")
        if named and (named.text == "auto" or (named.get("body") and not named.get("name"))):
            self.refuse(unit, symbol.node, "unknown type", f"the type of {symbol.name} has no name")
        layers = own_layers(symbol)
        is_sized = not symbol.is_parameter and symbol.type.is_array
        sizes = [
            size
            for n, each in enumerate(layers)
            if each and (n or is_sized)
            for size in each.all("size")
        ]
        self._read_type(passage, named, sizes)
        for name in (name for size in sizes for name in size.walk("identifier")):
            later = name.variable.mentions if name.variable else ()
            if any(each.start > symbol.node.start and is_assigned(each) for each in later):
                detail = f"{name.text} may change after it has given the size of {symbol.name}"
                self.refuse(unit, symbol.node, "variable-length array", detail)
        passage.variables[symbol.name] = CVariable.of(symbol, unit)

    def _read_type(
        self, passage: Passage, named: SyntaxNode | None, sizes: list[SyntaxNode]
    ) -> None:
        """Gathers what a declaration's type needs, where the declaration is written anew."""
        edits = len(passage.edits)
        for part in filter(
            None, [named and (named.get("name") if named.get("body") else named), *sizes]
        ):
            self._read(passage, part)
        del passage.edits[edits:]

    # Types and constants

    def _is_constant(self, symbol: Symbol) -> bool:
        """Whether a variable's definition can be copied in place of passing its value."""
        if symbol not in self._constants:
            self._constants[symbol] = False
            value = symbol.value
            if value and symbol.is_const and not symbol.type.is_reference:
                self._constants[symbol] = symbol.name not in self._moved and all(
                    self._is_known(each, symbol)
                    for each in value.walk("identifier", "type_identifier", "call_expression")
                )
        return self._constants[symbol]

    def _is_known(self, node: SyntaxNode, user: Symbol) -> bool:
        if node.kind == "call_expression":
            return library_name(node) in (library.PURE if user.is_formula else library.TYPES)
        if node.variable:
            return not is_variable(node.variable) or self._is_constant(node.variable)
        return node.role in ("function", "type") or node.text in (
            *library.CONSTANTS,
            *library.MACROS,
            *library.CASTS,
        )

    def _define(self, unit: Unit, symbol: Symbol) -> None:
        declaration, origin = symbol.declaration, unit.origin(symbol.node.start)
        if declaration.parent and declaration.parent.kind == "template_parameter_list":
            template = self._place.function.template if self._place.function else ()
            if symbol in template:
                self._bind(unit, symbol)
            return
        if is_variable(symbol):
            assert symbol.value
            passage = Passage(unit, symbol.value)
            sizes = [each.get("size") for each in own_layers(symbol) if each]
            self._read_type(passage, declaration.get("type"), [*filter(None, sizes)])
            self._read(passage, symbol.value)
            value = excerpt(unit, symbol.value.start, symbol.value.end, passage.edits)
            head = spell(
                plain_base(symbol), symbol.name, [each.text if each else "" for each in sizes]
            )
            text = f"static {head} = " + "\n".join(row.text for row in value) + ";"
            self._add(symbol.name, unit, symbol.node, rows_of(text, origin))
            return
        node = declaration if declaration.kind != "enumerator" else declaration.inside(*RECORDS)
        assert node
        if node.parent and node.parent.kind == "type_definition":
            node = node.parent
        self._copy_type(unit, symbol, node)

    def _copy_type(self, unit: Unit, symbol: Symbol, node: SyntaxNode) -> None:
        struct = symbol.type.base
        if node.parent and node.parent.kind == "template_declaration":
            self.refuse(unit, node, "C++ objects", f"{symbol.node.text} is a class template")
            return
        if isinstance(struct, Struct) and struct.fields and struct.has_attributes:
            detail = f"an attribute or a pragma changes the layout of {struct.name}"
            self.refuse(unit, node, "unsupported type", detail)
        key = (
            f"type at {node.text.partition('{')[0].split()} {node.text.rpartition('}')[2].split()}"
        )
        if node.kind == "enum_specifier" and not node.get("name"):
            key = node.text
        if key not in self._texts:
            self._texts[key] = node.text.split()
            passage = Passage(unit, node)
            self._read(passage, node)
            *rows, last = excerpt(unit, node.start, node.end, passage.edits)
            self.definitions[key] = [*rows, last._replace(text=last.text.removesuffix(";") + ";")]
        elif self._texts[key] != node.text.split() and node.get("body"):
            self.refuse(unit, node, "name clash", f"{symbol.name} has two different definitions")

    def _bind(self, unit: Unit, parameter: Symbol) -> None:
        """Defines a parameter of the template that holds the region."""
        argument = self._bindings[parameter.name]
        for name in NAME.findall(argument):
            if symbol := unit.names.globals.get(name):
                self._symbol(self.region, symbol, symbol.node)
        text = f"typedef {argument} {parameter.name};"
        if not parameter.is_type:
            text = f"static const {base_text(parameter)} {parameter.name} = {argument};"
        self._add(
            parameter.name, unit, parameter.node, rows_of(text, unit.origin(parameter.node.start))
        )

    def _add(self, name: str, unit: Unit, node: SyntaxNode, rows: list[SourceRow]) -> None:
        words = " ".join(row.text for row in rows).split()
        if self._texts.setdefault(name, words) != words:
            self.refuse(unit, node, "name clash", f"{name} has two different definitions")
        self.definitions.setdefault(name, rows)

    # Functions

    def _call(self, passage: Passage, call: SyntaxNode) -> None:
        scope, name = name_parts(call["function"])
        if name.variable or scope == "std" or name.kind != "identifier":
            return
        unit = passage.unit
        caller = passage.function or self._place.function
        owner = caller.owner if caller else None
        if any(
            each.name == name.text and each.owner is owner for each in unit.names.functions if owner
        ):
            self.refuse(unit, call, "C++ objects", f"{name.text} is a member function")
            return
        own = [(unit, each) for each in name.functions if each.is_defined]
        found = own or self._find(name.text)
        if own and unit.has_weak_symbols and "static" not in qualifiers(own[0][1].node):
            found = [*own, *self._find(name.text)]  # The link may choose another file's.
        found = lookup.visible(name, scope, found) if unit.cpp and not own else found
        fitting = [(u, function) for u, function in found if _may_take(function, call)] or found
        distinct = {" ".join(function.node.text.split()): (u, function) for u, function in fitting}
        if len({u for u, _ in distinct.values()}) > 1 or name.text in unit.names.ambiguous:
            detail = f"{name.text} has several definitions that fit its call"
            self.refuse(unit, call, "ambiguous call", detail)
            return
        functions = [function for _, function in distinct.values()]
        if unit.cpp and functions and (doubt := lookup.doubt_about(unit, call, functions)):
            self.refuse(unit, call, "ambiguous call", doubt)
        for text, (home, function) in distinct.items():
            self._include(text, home, function)
        passage.edits += () if distinct else as_cblas(call)
        passage.calls += [(call, name.text)] * bool(distinct)

    def _include(self, text: str, unit: Unit, function: FunctionSymbol) -> None:
        overloads = self.callees.setdefault(function.name, [])
        texts = [" ".join(each.node.text.split()) for each in overloads]
        if any(each.function is function for each in overloads) or text in texts:
            return
        if overloads and overloads[0].unit is not unit and not unit.cpp:
            self.refuse(unit, function.node, "name clash", f"two files define {function.name}")
            return
        unit.names.bind(function)
        is_template = function.node.parent and function.node.parent.kind == "template_declaration"
        node = function.node.parent if is_template and function.node.parent else function.node
        overloads.append(Passage(unit, node, function))
        self._pending.append(overloads[-1])
        if "<" in function.head["declarator"].text:  # A specialisation needs its template too.
            templates = [each for each in unit.names.named[function.name] if each.template]
            for general in [each for each in templates if each.is_defined] or templates:
                self._include(" ".join(general.node.text.split()), unit, general)


def plain_base(symbol: Symbol) -> str:
    """The type that a symbol's declaration starts with, without any namespace of the program's."""
    named = symbol.declaration.get("type")
    text = base_text(symbol)
    is_scoped = named and named.kind == "qualified_identifier" and name_parts(named)[1].variable
    return text.replace(named.text, name_parts(named)[1].text) if named and is_scoped else text


def _as_pointer(user: SyntaxNode, array: Symbol) -> Edit:
    """Rewrites `&a` or `sizeof a` for a variable-length array that arrives as a pointer."""
    outermost = array.type.layers[0]
    assert outermost
    size = f"(sizeof({array.name}[0]) * ({outermost['size'].text}))"
    return user.start, user.end, f"((void *){array.name})" if user.operator == "&" else size


def _may_take(function: FunctionSymbol, call: SyntaxNode) -> bool:
    """Whether an overload may be the one that a call means. The C++ compiler makes the choice."""
    arguments, parameters = call["arguments"].children, function.parameters
    required = [each for each in parameters if not each.declaration.get("default_value")]
    if not len(required) <= len(arguments) <= len(parameters):
        return False
    for parameter, argument in zip(parameters, arguments, strict=False):
        wanted, given = parameter.type, type_of(argument)
        if UNKNOWN in (wanted.base, given.base) or VOID in (wanted.base, given.base):
            continue
        is_struct = isinstance(wanted.base, Struct), isinstance(given.base, Struct)
        if is_struct[0] != is_struct[1] or (
            wanted.layers and given.layers and not is_struct[0] and wanted.base != given.base
        ):
            return False
    return True
