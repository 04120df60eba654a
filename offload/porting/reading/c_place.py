"""The code around a directive in C or C++, and what its region does with each outer variable.

Intel's compiler sent every scalar in sight both ways. A port that did the same would take and
return each loop counter, so the front end's data flow finds the variables whose values matter.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from offload.compiler.frontends.c.analysis import sharing
from offload.compiler.frontends.c.analysis.flow import jumps_out
from offload.compiler.frontends.c.analysis.lvalues import (
    CHANGES,
    STORES,
    LvalueUse,
    index_of,
    is_lvalue,
    use_of,
    whole,
)
from offload.compiler.frontends.c.analysis.symbols import look_up, unwrap
from offload.compiler.frontends.c.analysis.updates import is_store
from offload.compiler.frontends.c.reading import library
from offload.compiler.frontends.c.reading.parsing import parse_expression
from offload.compiler.frontends.c.reading.tree import (
    FUNCTION,
    LOOPS,
    POINTER,
    CType,
    Struct,
    Symbol,
    SyntaxNode,
    library_name,
)
from offload.compiler.frontends.c.reading.types import type_of, value_of
from offload.porting.reading.c_unit import Unit
from offload.porting.reading.model import Branch, RegionBody, Shape, Storage, Variable


@dataclass(eq=False, slots=True, kw_only=True)
class CVariable(Variable):
    symbol: Symbol
    unit: Unit

    @classmethod
    def of(cls, symbol: Symbol, unit: Unit) -> "CVariable":
        type_ = symbol.type
        shape: Shape = "object" if isinstance(type_.base, Struct) else "scalar"
        if type_.layers and type_.base != FUNCTION:
            shape = "array" if type_.is_array else "pointer"
        storage: Storage = "parameter" if symbol.is_parameter else "local"
        if not symbol.function or symbol.words & {"static", "extern"}:
            storage = "global"
        return cls(
            symbol.name,
            shape,
            storage,
            spell(base_text(symbol), symbol.name, own_sizes(symbol)),
            symbol.node.start,
            bool(symbol.words & {"const", "constexpr"}),
            rank=0 if shape == "scalar" else len(type_.layers),
            code=CType(type_.base).code,
            symbol=symbol,
            unit=unit,
        )


def own_layers(symbol: Symbol) -> tuple[SyntaxNode | None, ...]:
    """The pointers and arrays that a symbol's declarator adds to the type that it names."""
    declarators = symbol.declaration.all("declarator")
    named = (
        each for each in declarators if (n := unwrap(each, CType())[0]) and n.text == symbol.name
    )
    return unwrap(next(named, None), CType())[1].layers


def own_sizes(symbol: Symbol) -> list[str | None]:
    """For each of `own_layers`, None for a pointer, and for an array its size as written."""
    layers = own_layers(symbol)
    return ["".join(size.text for size in each.all("size")) if each else None for each in layers]


def base_text(symbol: Symbol) -> str:
    """The type that a symbol's declaration starts with."""
    named = symbol.declaration.get("type")
    text = " ".join(named.text.partition("{")[0].split()) if named else "int"
    return "const " * bool(symbol.words & {"const", "constexpr"}) + text


def spell(base: str, name: str, sizes: list[str | None]) -> str:
    """The text of a declaration. Each size is that of an array, or None for a pointer."""
    for size in sizes:
        if size is POINTER:
            name = f"*{name}"
        else:
            name = f"({name})[{size}]" if name.startswith(("*", "&")) else f"{name}[{size}]"
    return f"{base} {name}"


def is_variable(symbol: Symbol) -> bool:
    """Whether a symbol is more than a type, an enumerator or a template's parameter."""
    parent = symbol.declaration.parent
    is_template = parent and parent.kind == "template_parameter_list"
    return not (symbol.is_type or is_template or symbol.declaration.kind == "enumerator")


def named_in(code: SyntaxNode) -> Iterator[SyntaxNode]:
    """The names in some code, with those in the clauses that give variables private copies."""
    for node in code.walk():
        for directive in node.directives:
            lists = (names for clause, names in directive.lists.items() if clause != "shared")
            yield from (name for names in lists for name in names)
        if node.kind in ("identifier", "type_identifier", "primitive_type"):
            yield node


def is_assigned(mention: SyntaxNode) -> bool:
    """Whether a mention may give a scalar or a pointer a new value."""
    return (
        not type_of(mention).is_array and whole(mention) is mention and use_of(mention) in CHANGES
    )


def is_allocation(mention: SyntaxNode) -> bool:
    """Whether a mention is given new memory, or a null pointer."""
    if not is_store(mention.user):
        return False
    value = mention.user["right"].bare
    while value.kind == "cast_expression":
        value = value["value"].bare
    if value.kind == "call_expression":
        return library_name(value) in library.ALLOCATING
    return value.kind in ("null", "new_expression") or value_of(value) == 0


class CPlace:
    """The `SourcePlace` of the directive at an offset."""

    def __init__(self, unit: Unit, offset: int) -> None:
        self.unit = unit
        self.start = self.end = offset
        following = unit.statement_offsets.get(unit.root.source.line_at(offset), offset)
        path = unit.path_to(following)
        self.function = unit.function_around(path)
        self.routine = unit.routine(self.function)
        self.statement = next((n for n in path if n.start == following and n.directives), None)
        if self.statement:
            self.end = self.statement.end
            path = path[: path.index(self.statement) + 1]
        scopes = [unit.names.scopes[node] for node in path if node in unit.names.scopes]
        self._scope = scopes[-1] if scopes else unit.names.globals
        self.branches = tuple(filter(None, map(_branch, path, path[1:])))

    def symbol(self, name: str) -> Symbol | None:
        return look_up(self._scope, name, self.start)

    def variable(self, name: str) -> CVariable | None:
        symbol = self.symbol(name)
        return CVariable.of(symbol, self.unit) if symbol and is_variable(symbol) else None

    def constant(self, name: str) -> int | None:
        found = self.evaluate(name)
        return found[0] if found and isinstance(found[0], int) else None

    def evaluate(self, text: str) -> tuple[float, str] | None:
        expression = parse_expression(text)
        self.unit.names.bind_expression(expression, self._scope, self.start)
        value = value_of(expression)
        return None if value is None else (value, type_of(expression).code)

    def line_at(self, position: int) -> int:
        return self.unit.origin(position)[1]

    @property
    def has_body(self) -> bool:
        return self.statement is not None

    @cached_property
    def body(self) -> RegionBody | None:
        if (statement := self.statement) is None:
            return None
        first, last = self.line_at(self.start), self.line_at(statement.end - 1)
        body = RegionBody(first, last, empty=not statement.text.strip("{}; \t\n"))
        symbols = dict.fromkeys(name.variable for name in named_in(statement))
        is_left_early = any(jumps_out(statement, f"{k}_statement") for k in ("break", "continue"))
        for symbol in symbols:
            if symbol and is_variable(symbol) and not statement.holds(symbol.node):
                body.used[symbol.name] = CVariable.of(symbol, self.unit)
                self._follow(statement, symbol, body, is_left_early)
        return body

    def _follow(
        self, statement: SyntaxNode, symbol: Symbol, body: RegionBody, is_left_early: bool
    ) -> None:
        name, flow = symbol.name, self.unit.flow
        mentions = [
            m for m in symbol.mentions_in(statement) if sharing.reaches_original(m, statement)
        ]
        stores = [each for each in mentions if is_assigned(each)]
        effect = flow.effect(statement, symbol)
        elements = [whole(each.user) if is_lvalue(each.user) else each for each in mentions]
        for names, holds in (
            (body.inputs, effect.reads),
            (body.written, stores),
            (body.assigned, effect.sets and not is_left_early),
            (body.stored, symbol.type.layers and any(use_of(each) in STORES for each in elements)),
            (body.allocated, symbol.type.layers and any(map(is_allocation, stores))),
            (body.indexed, symbol.type.layers and any(map(_may_pass_first_element, mentions))),
            (body.scratch, not effect.reads and not (stores and self._is_seen(statement, symbol))),
        ):
            names.update([name] if holds else ())

    def _is_seen(self, statement: SyntaxNode, symbol: Symbol) -> bool:
        """Whether anything else may read what the region leaves in a variable."""
        flow, text = self.unit.flow, self.unit.root.source.code
        if flow.is_read_after(statement, symbol):
            return True
        outside = (m for m in symbol.mentions if not statement.holds(m))
        if flow.is_lent(symbol) and any(use_of(whole(m)) is LvalueUse.ADDRESS for m in outside):
            return True
        # The tree has nothing of the other directives' clauses, so their text is searched.
        in_pragmas = (at for at in self.routine.mentions.get(symbol.name, ()) if text[at] == " ")
        return any(not self.start <= at < self.end for at in in_pragmas if self._is_in_offload(at))

    def _is_in_offload(self, offset: int) -> bool:
        text = self.unit.text
        return text.startswith("#pragma offload", text.rfind("\n", 0, offset) + 1)


def _may_pass_first_element(pointer: SyntaxNode) -> bool:
    user = pointer.user
    if user.kind == "subscript_expression":
        return value_of(index_of(user)) != 0 or use_of(whole(user)) is LvalueUse.ADDRESS
    is_tested = user.operator in ("==", "!=", "!", "&&", "||") or user.kind == "condition_clause"
    return not (
        is_lvalue(user) or is_tested or use_of(pointer) in (LvalueUse.NONE, LvalueUse.WRITE)
    )


def _branch(parent: SyntaxNode, child: SyntaxNode) -> Branch | None:
    if parent.kind in LOOPS:
        return Branch(parent.start, parent.end, parent.end, loop=True)
    if parent.kind in ("if_statement", "try_statement") or child.kind == "case_statement":
        return Branch(child.start, child.end, parent.end)
    return None
