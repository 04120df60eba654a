"""Makes a function of a region, for the device code.

The function takes the address of the device's copy of each local that the region uses. It declares
a variable of the same name and type for each, so that the region's own text and its OpenMP clauses
compile unchanged. Globals need nothing, since the device code has its own.

In C++ the function is a lambda in the directive's place, where every type and template argument is
in scope. C has no such thing, so there it follows the enclosing function, and repeats the local
declarations that it needs.
"""

import re
from collections.abc import Iterator

from offload.compiler.frontends.c.reading.parsing import Edit, edited
from offload.compiler.frontends.c.reading.tree import Symbol, SyntaxNode, is_constant
from offload.driver.preprocessed import one_line
from offload.driver.unit import DirectiveSite, is_local, registration

_STORAGE = re.compile(r"\b(?:static|extern|register|auto|__thread|_Thread_local)\b")
_OWN_COPIES = ("private", "firstprivate", "lastprivate", "reduction")
THIS = "*this"


class Outline:
    """The function for one region, from the device's reading of the source."""

    def __init__(self, site: DirectiveSite, name: str) -> None:
        self.site, self.name = site, name
        self.locals: list[Symbol] = []  # The variables that the host passes.
        self.globals: list[Symbol] = []
        # The extents of variable-length arrays, each with the expression that gives it on the host.
        self.extents: dict[str, str] = {}
        self._text, self._is_cpp = site.unit.text, site.unit.is_cpp
        self._needed: dict[Symbol, None] = {}
        self._outside: list[str] = []  # These declarations stand before a lambda.
        self._extent_names: dict[SyntaxNode, str] = {}
        for symbol in site.outer_symbols:
            self._need(symbol)
        self.uses_this = self._is_cpp and _uses_this(site)

    @property
    def parameters(self) -> list[str]:
        """What the function takes, in order. `this` comes first, as it does in the closure."""
        return [*[THIS] * self.uses_this, *self.extents, *(each.name for each in self.locals)]

    def edits(self, passed: list[str]) -> list[Edit]:
        """Adds the function to the device code. `passed` has the parameters that the host knows."""
        site, unit = self.site, self.site.unit
        slots = {name: f"__offload_at[{n}]" for n, name in enumerate(passed)}
        body = self._body(slots)
        if not self._is_cpp:
            function = f"__offload_region_{self.name}"
            code = f"static void {function}(void **__offload_at) {{ {body} }} "
            code += registration(self.name, f'"{self.name}"', function, "0")
            outermost = [a for a in site.statement.ancestors() if a.kind == "function_definition"]
            return [unit.generated(outermost[-1].end, code)]
        code = (
            f"{{ {' '.join(self._outside)} {site_class(site, self.name)} "
            f"__offload::__define<__offload_site_{self.name}>("
            f"[{'this' * self.uses_this}](void **__offload_at) {{ {body} }});"
        )
        closing = site.statement.end
        return [unit.generated(site.start, code), (closing, closing, "}")]

    # What the region needs.

    def _need(self, symbol: Symbol) -> None:
        if symbol in self._needed:
            return
        self._needed[symbol] = None
        if not is_local(symbol):
            is_variable = not symbol.is_type and symbol.declaration.kind == "declaration"
            if is_variable and self.site.copies(symbol):
                self.globals.append(symbol)
        elif _is_type_or_enumerator(symbol):
            if not self._is_cpp:
                self._need_names_in(_statement_of(symbol.declaration))
        elif symbol.node.inside("template_parameter_list") is None:
            self._need_variable(symbol)

    def _need_variable(self, symbol: Symbol) -> None:
        if _is_compile_time(symbol):
            assert symbol.value is not None
            self._need_names_in(symbol.value)
        elif self.site.copies(symbol):
            self.locals.append(symbol)
        for depth, layer in _own_arrays(symbol):
            size = layer.get("size")
            # An initialiser, which is not repeated, may be what gives an array its length.
            if not _is_fixed(size) if size else not self._is_cpp and depth == 0:
                name = self._extent_names[layer] = f"__offload_extent_{len(self.extents)}"
                array = symbol.name + "[0]" * depth
                self.extents[name] = f"sizeof({array}) / sizeof({array}[0])"
            elif size and self._is_spelled(symbol):
                self._need_names_in(size)
        if not self._is_cpp:
            self._need_names_in(*symbol.declaration.all("type"))
            for listing in _declarator(symbol).walk("parameter_list"):
                self._need_names_in(listing)

    def _need_names_in(self, *nodes: SyntaxNode) -> None:
        for node in nodes:
            for name in node.walk("identifier", "type_identifier"):
                if name.variable and not node.holds(name.variable.node):
                    self._need(name.variable)

    def _is_spelled(self, symbol: Symbol) -> bool:
        """Whether a variable's type has to be written out, because `typeof` cannot give it."""
        sizes = (layer.get("size") for _, layer in _own_arrays(symbol))
        return not self._is_cpp or any(size and not _is_fixed(size) for size in sizes)

    # The function's text.

    def _body(self, slots: dict[str, str]) -> str:
        site = self.site
        before = [f"const long {name} = *(long *){slots[name]};" for name in self.extents]
        before += self._prototypes()
        after: list[str] = []
        edits: list[Edit] = []
        spelled: set[SyntaxNode] = set()
        for symbol in sorted(self._needed, key=lambda each: each.node.start):
            if not is_local(symbol) or symbol.node.inside("template_parameter_list"):
                continue
            if _is_type_or_enumerator(symbol):
                before += self._repeat(_statement_of(symbol.declaration), spelled)
                continue
            name, type_ = symbol.name, f"__offload_type_{symbol.node.start}"
            before += self._define_type(symbol, type_, spelled)
            if symbol.value is not None and _is_compile_time(symbol):
                keyword = "constexpr" if "constexpr" in symbol.words else ""
                before.append(f"{keyword} {type_} {name} = {one_line(symbol.value.text)};")
            elif name not in slots:
                before.append(f"{type_} {name};")
            else:
                declared, stored = self._bind(symbol, type_, slots[name], edits)
                before.append(declared)
                after.append(stored)
        first, last = site.unit.lines.at(site.end), site.unit.lines.at(site.statement.end)
        for node in site.statement.walk("identifier"):
            if node.text in ("__func__", "__FUNCTION__", "__PRETTY_FUNCTION__"):
                edits.append((node.start, node.end, f'"{site.function.name}"'))
        region = edited(self._text, edits, site.end, site.statement.end)
        return (
            f"{' '.join(before)} {{{first.marker()}{region}"
            f"{last.marker(is_generated=True)}}} {' '.join(after)}"
        )

    def _bind(self, symbol: Symbol, type_: str, slot: str, edits: list[Edit]) -> tuple[str, str]:
        """The code that declares a variable, and the code that stores its last value."""
        name, statement = symbol.name, self.site.statement
        store = f"__builtin_memmove({slot}, (const void *)&{name}, sizeof({type_}));"
        if not self._is_spelled(symbol):
            declared = f"typename __offload::_Local<{type_}>::__type {name} = *({type_} *){slot};"
            return declared, f"if ({slot} != (const void *)__builtin_addressof({name})) {store}"
        if not symbol.type.is_array:
            return f"{type_} {name} = *({type_} *){slot};", store
        directives = (each for node in statement.walk() for each in node.directives)
        if any(symbol in directive.listed(*_OWN_COPIES) for directive in directives):
            load = f"__builtin_memcpy((void *){name}, {slot}, sizeof {name});"
            return f"{type_} {name}; {load}", store
        mentions = (each for each in symbol.mentions_in(statement) if each.text == name)
        edits += [(each.start, each.end, f"(*{name})") for each in dict.fromkeys(mentions)]
        return f"{type_} *{name} = ({type_} *){slot};", ""

    def _define_type(self, symbol: Symbol, name: str, spelled: set[SyntaxNode]) -> list[str]:
        if not self._is_spelled(symbol):
            self._outside.append(f"typedef __typeof__({symbol.name}) {name};")
            return []
        declaration, declarator = symbol.declaration, _declarator(symbol)
        edits = [
            (layer["declarator"].end, layer.end, f"[{extent}]")
            for layer, extent in self._extent_names.items()
            if declarator.holds(layer)
        ]
        parent = symbol.node.parent
        if symbol.is_parameter and parent and parent.kind == "array_declarator":
            edits.append((parent.start, parent.end, f"(*{name})"))
        else:
            edits.append((symbol.node.start, symbol.node.end, name))
        own = one_line(edited(self._text, edits, declarator.start, declarator.end))
        base = f"__offload_base_{declaration.start}"
        if symbol.is_parameter and symbol.type.layers and declarator is symbol.node:
            base = (
                f"__typeof__(((void)0, *({base} *)0))"  # A typedef of an array is a pointer here.
            )
        return [*self._define_base(declaration, spelled), f"typedef {base} {own};"]

    def _define_base(self, declaration: SyntaxNode, spelled: set[SyntaxNode]) -> list[str]:
        """Names the type before a declaration's declarators, which may define a structure."""
        if declaration in spelled:
            return []
        spelled.add(declaration)
        words = self._text[declaration.start : declaration["declarator"].start]
        return [f"typedef {one_line(_STORAGE.sub('', words))} __offload_base_{declaration.start};"]

    def _repeat(self, statement: SyntaxNode, spelled: set[SyntaxNode]) -> list[str]:
        if self._is_cpp or statement in spelled:
            return []
        if statement.kind == "declaration":
            return self._define_base(statement, spelled)
        spelled.add(statement)
        return [one_line(self._text[statement.start : statement.end]) + ";"]

    def _prototypes(self) -> list[str]:
        """The prototypes inside the enclosing function, of the functions that the region calls."""
        enclosing, statement = self.site.function.node, self.site.statement
        called = (each for name in statement.walk("identifier") for each in name.functions)
        nodes = dict.fromkeys(each.node for each in called if not each.is_defined)
        own = [each for each in nodes if enclosing.holds(each) and each.end <= statement.start]
        return [] if self._is_cpp else [one_line(each.text) for each in own]


def site_class(site: DirectiveSite, name: str) -> str:
    """A local class, whose signature tells the instances of a template apart."""
    instance = "__PRETTY_FUNCTION__" if site.is_in_template else "0"
    return (
        f'struct __offload_site_{name} {{ static const char *__name() {{ return "{name}"; }} '
        f"static const char *__instance() {{ return {instance}; }} }};"
    )


def _uses_this(site: DirectiveSite) -> bool:
    """Whether a region in a method may use a member, which could also be an inherited one."""
    owner, code = site.function.owner, site.unit.root.source.code
    as_static = rf"\bstatic\b[^;{{(]*\b{re.escape(site.function.name)}\s*\("
    if owner is None or re.search(as_static, code):
        return False
    members = {each.text for each in site.unit.root.walk("field_identifier") if _is_declared(each)}
    return any(
        node.kind == "this"
        or (node.text in members and not (node.variable and is_local(node.variable)))
        for node in site.statement.walk("this", "identifier")
        if node.user.text != f"::{node.text}"
    )


def _is_declared(member: SyntaxNode) -> bool:
    return member.role == "declarator" or bool(member.parent and "declarator" in member.parent.kind)


def _is_type_or_enumerator(symbol: Symbol) -> bool:
    return symbol.is_type or symbol.declaration.kind == "enumerator"


def _is_compile_time(symbol: Symbol) -> bool:
    """Whether a local is a constant that the region's types may depend on."""
    if symbol.value is None or symbol.value.kind in ("argument_list", "initializer_list"):
        return False
    return "constexpr" in symbol.words or (symbol.is_constant and _is_fixed(symbol.value))


def _is_fixed(expression: SyntaxNode) -> bool:
    """The front end takes a name from a system header for a constant, which `optind` is not."""
    names = (each for each in expression.walk("identifier") if not each.inside("sizeof_expression"))
    return is_constant(expression) and all(each.variable or each.text.isupper() for each in names)


def _own_arrays(symbol: Symbol) -> Iterator[tuple[int, SyntaxNode]]:
    """The array layers that a variable's own declarator gives it, each with its depth."""
    for depth, layer in enumerate(symbol.type.layers):
        if layer is not None and symbol.declaration.holds(layer):
            yield depth, layer


def _declarator(symbol: Symbol) -> SyntaxNode:
    whole = next(each for each in symbol.declaration.all("declarator") if each.holds(symbol.node))
    return whole["declarator"] if whole.kind == "init_declarator" else whole


def _statement_of(node: SyntaxNode) -> SyntaxNode:
    """The declaration in a block that holds a node."""
    while node.parent and not node.parent.kind.endswith("_statement"):
        node = node.parent
    return node
