"""One reading of a source file: its directives, and the globals that the device has."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from offload.clauses import ClauseSyntaxError, Pragma, parse_pragma
from offload.compiler.frontends.c.analysis.symbols import Scope, SymbolTable, look_up, qualifiers
from offload.compiler.frontends.c.reading.macros import NAME
from offload.compiler.frontends.c.reading.parsing import Edit, parse
from offload.compiler.frontends.c.reading.tree import RECORDS, FunctionSymbol, Symbol, SyntaxNode
from offload.driver.marks import Marks
from offload.driver.preprocessed import (
    CILK_SHARED,
    OFFLOAD_PRAGMA,
    SHARED_FRAME,
    SHARED_REGION,
    TARGET_MIC,
    LineMap,
    SourceLine,
)
from offload.driver.tools import SourceError

_PRAGMA_LINE = re.compile(r"^#pragma (?!offload).*", re.MULTILINE)
_THREADPRIVATE = re.compile(r"^#pragma omp threadprivate(.*)", re.MULTILINE)
_QUALIFIED = re.compile(r"(?<![.>\w])(?:\w+\s*::\s*)*\w+")
_CODE = re.compile(r"\S")


@dataclass(eq=False)
class DirectiveSite:
    """A directive, and the statement that it governs."""

    unit: "TranslationUnit"
    key: tuple[SourceLine, int]  # It is the same in the host's reading and in the device's.
    start: int  # These are the offsets of the pragma's line.
    end: int
    pragma: Pragma
    text: str
    statement: SyntaxNode
    function: FunctionSymbol
    scope: Scope

    @property
    def line(self) -> SourceLine:
        return self.key[0]

    @property
    def has_region(self) -> bool:
        """Whether there is code to run."""
        return self.pragma.kind == "offload" and bool(self.statement.text.strip("{}; \t\n"))

    @property
    def is_in_template(self) -> bool:
        return self.statement.inside("template_declaration") is not None

    @cached_property
    def is_shared(self) -> bool:
        """Whether the directive stands for a `_Cilk_offload`."""
        return self.unit.text.endswith(SHARED_REGION + self.line.marker(), 0, self.start)

    def copies(self, symbol: Symbol) -> bool:
        """Whether a variable that the region uses goes to the device with it."""
        if not self.is_shared:
            return symbol not in self.unit.shared
        is_loop = self.statement.kind == "for_statement"
        return is_local(symbol) and (is_loop or symbol.name == SHARED_FRAME)

    def symbol(self, name: str) -> Symbol | None:
        """What a name means at the directive."""
        return look_up(self.scope, name, self.start)

    def static_member(self, spelling: str) -> str | None:
        """The full name of the static data member that some text means here, if it means one."""
        spelling = "".join(spelling.split()).lstrip(":")
        if "::" in spelling:
            return self.unit.static_member(spelling)
        symbol = self.symbol(spelling)
        return next((n for n, each in self.unit.static_members.items() if each is symbol), None)

    def static_members(self) -> list[str]:
        """The static data members that the region names, and that go to the device with it."""
        spellings = _QUALIFIED.findall(self.statement.text) if self.unit.static_members else ()
        names = dict.fromkeys(filter(None, map(self.static_member, spellings)))
        return [each for each in names if self.copies(self.unit.static_members[each])]

    @cached_property
    def outer_symbols(self) -> list[Symbol]:
        """What the region names and does not declare."""
        if not self.has_region:
            return []
        text, statement = self.unit.text[self.end : self.statement.end], self.statement
        found = [node.variable for node in statement.walk("identifier", "type_identifier")]
        if statement.has_error:
            found += map(self.symbol, NAME.findall(statement.text))
        in_pragmas = map(self.symbol, NAME.findall(" ".join(_PRAGMA_LINE.findall(text))))
        found += [each for each in in_pragmas if each and is_local(each)]
        return [each for each in dict.fromkeys(found) if each and not statement.holds(each.node)]


class TranslationUnit:
    """The user's own code in one preprocessed source."""

    def __init__(self, text: str, is_cpp: bool) -> None:
        self.text, self.is_cpp = text, is_cpp
        self.lines = LineMap(text)
        self.root = parse(text, reads_complex=True)
        self.names = SymbolTable(self.root)
        self._target_marks, self.shared_marks = Marks(text, TARGET_MIC), Marks(text, CILK_SHARED)
        seen: Counter[SourceLine] = Counter()
        self.sites: list[DirectiveSite] = []
        for found in OFFLOAD_PRAGMA.finditer(text):
            line = self.lines.at(found.start())
            self.sites.append(self._site(found, (line, seen[line])))
            seen[line] += 1

    def _site(self, found: re.Match[str], key: tuple[SourceLine, int]) -> DirectiveSite:
        # The grammar refuses a constant negative index, which C allows on a pointer into an array.
        text = re.sub(r"\[\s*-", "[__offload_zero-", found[1])
        try:
            pragma = parse_pragma(text, "c")
        except ClauseSyntaxError as error:
            raise SourceError(key[0], str(error)) from None
        following = _CODE.search(self.root.source.code, found.start())
        offset = following.start() if following else len(self.text)
        for function in self.names.functions:
            if function.node.start <= offset < function.node.end:
                self.names.bind(function)
        around = [f for f in self.names.functions if f.node.start <= offset < f.node.end]
        statement = next((each for each in self.names.scopes if each.start == offset), None)
        if not around:
            raise SourceError(key[0], f"{pragma.kind} must be in a function that can be parsed")
        if statement is None or statement.kind == "declaration":
            raise SourceError(key[0], "offload must be followed by a statement, such as a block")
        scope = self.names.scopes[statement]
        span = found.span()
        return DirectiveSite(self, key, *span, pragma, text, statement, around[-1], scope)

    @cached_property
    def globals(self) -> list[tuple[SyntaxNode, SyntaxNode, Symbol]]:
        """The declaration, the name and the symbol of each variable at namespace scope."""
        found = []
        for name, symbol in self.names.declared.items():
            declaration = name.inside("declaration", "type_definition", "parameter_declaration")
            if declaration is None or declaration.kind != "declaration" or symbol.function:
                continue
            is_nested = name.inside("template_declaration", "field_declaration_list", "enumerator")
            is_misread = declaration.has_error or "typedef" in declaration.text.split()
            if not (is_nested or is_misread or symbol.is_type):
                found.append((declaration, name, symbol))
        return found

    @cached_property
    def static_members(self) -> dict[str, Symbol]:
        """The static data members that can change, by their full names. Templates' are left out."""
        members = {}
        for name, symbol in self.names.declared.items():
            is_member = symbol.declaration.kind == "field_declaration" and "static" in symbol.words
            if is_member and not (is_read_only(symbol) or name.inside("template_declaration")):
                classes = [each.get("name") for each in name.ancestors() if each.kind in RECORDS]
                path = [*_namespaces_of(name), *(each.text for each in classes[::-1] if each)]
                members["::".join([*filter(None, path), name.text])] = symbol
        return members

    def static_member(self, qualified: str) -> str | None:
        """The full name of the static data member that a name such as `C::count` means."""
        ending = "::" + "".join(qualified.split()).lstrip(":")
        return next((name for name in self.static_members if f"::{name}".endswith(ending)), None)

    def is_thread_local(self, symbol: Symbol) -> bool:
        """Whether each thread has its own copy of a global, which therefore never moves."""
        listed = NAME.findall(" ".join(_THREADPRIVATE.findall(self.text)))
        words = symbol.words & {"__thread", "thread_local", "_Thread_local"}
        return not symbol.function and (bool(words) or symbol.name in listed)

    def marked_names(self) -> set[str]:
        """The names of the globals and functions that have the attribute `target(mic)`."""
        marks = self._target_marks
        functions = (each for group in self.names.named.values() for each in group)
        variables = {name.text for node, name, _ in self.globals if marks.covers(node)}
        return variables | {each.name for each in functions if marks.covers_head(each.node)}

    @cached_property
    def shared(self) -> set[Symbol]:
        """The globals and static members that are one variable for the host and the devices."""
        if "_Cilk_shared" not in self.text:
            return set()
        found = {symbol for node, name, symbol in self.globals if self._is_shared(node, name)}
        members = self.static_members.values()
        found |= {each for each in members if self.is_shared_member(each.declaration)}
        return {each for each in found if not (_is_literal(each) or self.is_thread_local(each))}

    def is_shared_member(self, declaration: SyntaxNode) -> bool:
        marks, records = self.shared_marks, declaration.ancestors()
        classes = (each for each in records if each.kind in RECORDS)
        return marks.covers(declaration) or any(map(marks.covers_head, classes))

    def _is_shared(self, declaration: SyntaxNode, name: SyntaxNode) -> bool:
        """Device code could not use a global with neither attribute, so a doubt is harmless."""
        marks, pointer = self.shared_marks, name.inside("pointer_declarator")
        if self._target_marks.covers(declaration):
            # In `int _Cilk_shared *p`, only what the pointer leads to is shared.
            return marks.is_written(name if pointer else declaration)
        type_ = declaration.get("type")
        types = (each.variable for each in (type_.walk("type_identifier") if type_ else ()))
        return marks.covers(declaration) or any(
            marks.covers_head(each.declaration) for each in types if each
        )

    def registrations(self, marked: set[str], used: set[str], prefix: str) -> Iterator[Edit]:
        """Code that registers the marked globals that this file defines, and those that it uses."""
        for declaration, name, symbol in self.globals:
            words, layers = qualifiers(declaration), symbol.type.layers
            is_defined = "extern" not in words or name.inside("init_declarator") is not None
            if name.text not in used and not (is_defined and name.text in marked):
                continue
            outermost = (
                name.parent if name.parent and name.parent.kind == "array_declarator" else None
            )
            has_no_size = layers and outermost and not outermost.get("size")
            if has_no_size and not name.inside("init_declarator"):
                continue
            if is_read_only(symbol) or self.is_thread_local(symbol):
                continue
            key = f'"{global_key(name, symbol, prefix)}"'
            code = registration(name.start, key, f"&{name.text}", f"sizeof {name.text}")
            yield self.generated(declaration.end, code)
        for member in sorted(used & self.static_members.keys()):
            number = self.static_members[member].node.start
            code = registration(number, f'"{member}"', f"&{member}", f"sizeof({member})")
            yield self.generated(len(self.text), code)

    def function_registrations(self, marked: set[str], prefix: str) -> Iterator[Edit]:
        """Code that registers the marked functions, so that a pointer to one can be translated."""
        for function in self.names.functions:
            node, name = function.node, function.name
            if name not in marked or not function.head["declarator"].text.isidentifier():
                continue
            arities = {len(each.parameters) for each in self.names.named[name]}
            is_overloaded = self.is_cpp and (
                len(arities) > 1 or sum(each.is_defined for each in self.names.named[name]) > 1
            )
            is_nested = node.inside("template_declaration", "field_declaration_list")
            is_inline = "inline" in self.text[max(node.start - 16, 0) : function.head.start]
            if not (is_overloaded or is_nested or is_inline or node.has_error or name == "main"):
                key = f'"{prefix}::{self.lines.at(node.start).line}::{name}"'
                yield self.generated(node.end, registration(node.start, key, f"&{name}", "0"))

    def generated(self, offset: int, code: str) -> Edit:
        """An edit that inserts code, and leaves the lines after it their numbers."""
        line = self.lines.at(offset)
        return offset, offset, f"{line.marker(is_generated=True)}{code}{line.marker()}"


def registration(number: object, name: str, address: str, size: str) -> str:
    """Code for file scope that adds a symbol to its module's list when that is loaded."""
    return (
        f"static void __attribute__((constructor(101))) __offload_register_{number}(void) {{ "
        f"static struct __offload_symbol __offload_it = {{{name}, 0, 0, {size}, 0}}; "
        f"__offload_it.__address = (const volatile void *){address}; "
        "__offload_register(&__offload_it); }"
    )


def global_key(name: SyntaxNode, symbol: Symbol, prefix: str) -> str:
    """The name of a global throughout the program. `prefix` is that of its file."""
    path = "".join(f"{each or prefix}::" for each in _namespaces_of(name))
    return f"{prefix}::" * ("static" in symbol.words) + path + name.text


def namespaces(symbol: Symbol) -> list[str]:
    """The namespaces around a global, outermost first. One with no name gives an empty string."""
    return [] if symbol.function else _namespaces_of(symbol.node)


def _namespaces_of(node: SyntaxNode) -> list[str]:
    names = (each.get("name") for each in node.ancestors() if each.kind == "namespace_definition")
    return [each.text if each else "" for each in names][::-1]


def is_in_unnamed_namespace(node: SyntaxNode) -> bool:
    return "" in _namespaces_of(node)


def _is_literal(symbol: Symbol) -> bool:
    """Whether a variable is a constant, whose value each side can work out for itself."""
    value = symbol.value
    is_computed = value and any(value.walk("call_expression", "new_expression"))
    return is_read_only(symbol) and not is_computed


def is_local(symbol: Symbol) -> bool:
    """Whether a function declares a name. The members of a class in a function do not count."""
    return symbol.function is not None and symbol.declaration.kind != "field_declaration"


def is_read_only(symbol: Symbol) -> bool:
    """Whether a variable is itself constant, as opposed to what it points to."""
    pointer = symbol.node.inside("pointer_declarator")
    if pointer is not None and symbol.declaration.holds(pointer):
        return "const" in qualifiers(pointer)
    return symbol.is_const
