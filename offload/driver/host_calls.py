"""Replaces a directive by a call of the C interface. `embedding/description.py` has the format.

Every expression in a clause is pasted into the call, so the compiler gives it C's own meaning, and
gives the sizes of the types too.
"""

import json
import re
from collections import Counter
from itertools import takewhile
from typing import Any

from offload.clauses import Clause, Expr, ExprNode, Ref
from offload.compiler.frontends.c.reading.parsing import Edit
from offload.compiler.frontends.c.reading.tree import (
    FUNCTION,
    LOOPS,
    POINTER,
    VOID,
    CType,
    Struct,
    Symbol,
    SyntaxNode,
)
from offload.driver.outlining import THIS, Outline, site_class
from offload.driver.tools import SourceError, note
from offload.driver.unit import DirectiveSite, is_local, is_read_only, namespaces

Fields = dict[str, Any]
_LASTING = {"static", "extern"}
_REFUSED = {
    "pin": "pin is for Intel's processor graphics",
    **dict.fromkeys(
        ("extent", "into_extent", "alloc_extent"),
        "arrays of pointers are not supported. Transfer each row in a loop",
    ),
}


class DirectiveCall:
    """The call for one directive, from the host's reading of the source."""

    def __init__(self, site: DirectiveSite, outline: Outline | None, is_optional: bool) -> None:
        self.site = site
        self.globals: set[str] = set()  # The globals that the clauses or the region name.
        self.passed: list[str] = []  # The parameters of the region's function.
        self.variables: dict[str, int] = {}  # The clause for each variable of the region.
        self._outline = outline
        self._words: dict[str, int] = {}
        self._clauses: list[Fields] = []
        self._sources: set[str] = set()  # The variables that only stand before or in an `into`.
        self._spellings: list[str] = []  # What each clause names on the device's side.
        self._containers: set[str] = set()
        pragma = site.pragma
        self._fields: Fields = {
            "kind": pragma.kind,
            "file": site.line.path,
            "line": site.line.line,
            "function": site.function.name,
            "optional": pragma.optional or (is_optional and not pragma.mandatory),
            "wait": [self._word(_spelling(tag)) for tag in pragma.wait],
            "clauses": self._clauses,
        }
        self._add_controls()
        for clause in pragma.clauses:
            self._add_named(clause)
        # A global that a clause names on the device's side needs no clause of its own.
        named = {*self.variables, *map(site.static_member, self._spellings)}
        self._named_globals = self.globals & named
        if outline is not None:
            self._add_region(outline)

    def edits(self) -> list[Edit]:
        """The call, and a test that lets the host run the region if the device does not."""
        site, outline = self.site, self._outline
        condition = _spelling(site.pragma.if_) if site.pragma.if_ else "1"
        declared, instance = "", "0"
        if outline is not None:
            declared = "".join(f"long {n} = {value}; " for n, value in outline.extents.items())
            if site.unit.is_cpp:
                declared += site_class(site, outline.name)
                instance = f"__offload_site_{outline.name}::__instance()"
        words = ", ".join(f"(long long)({word})" for word in self._words) or "0"
        description = json.dumps(json.dumps(self._fields, separators=(",", ":"))).replace(
            "?", r"\?"
        )
        code = (
            f"{{ int __offload_on_host = 1; if ({condition}) {{ {declared} "
            f"const long long __offload_words[] = {{{words}}}; "
            f"__offload_on_host = __offload_issue({description}, {instance}, "
            "__offload_words, sizeof __offload_words); }"
        )
        is_alone = site.pragma.kind != "offload"
        code += " }" if is_alone else " if (__offload_on_host)"
        call = site.start, site.end, site.unit.generated(site.start, code)[2]
        return [call] if is_alone else [call, (site.statement.end, site.statement.end, "}")]

    def _word(self, expression: str) -> int:
        """The index of a value. An expression is evaluated once, however many clauses share it."""
        return self._words.setdefault(expression, len(self._words))

    def _add_controls(self) -> None:
        pragma, fields = self.site.pragma, self._fields
        if re.search(r"\btarget\s*\(\s*gfx", self.site.text):
            raise SourceError(self.site.line, "target(gfx) is for Intel's processor graphics")
        if pragma.target and pragma.target.tree and not pragma.target.tree.missing:
            fields["target"] = self._word(pragma.target.text)
        for name, value in (("signal", pragma.signal), ("stream", pragma.stream)):
            if value is not None:
                fields[name] = self._word(_spelling(value))
        if pragma.status is not None:
            fields["status"] = self._word(f"&({pragma.status.text}).result")
            self._sources |= {node.value for node in _names(pragma.status.tree)}

    # Clauses.

    def _add_named(self, clause: Clause) -> None:
        for word in clause.unsupported:
            if word in _REFUSED:
                raise SourceError(self.site.line, _REFUSED[word])
        symbol = self.site.symbol(clause.ref.root)
        if symbol and _is_constant(symbol) and clause.into is None:
            return  # The device code has the same constant.
        if re.fullmatch(r"\*?\s*this\s*(\[.*\])?", clause.ref.text):
            self._add_unnamed(THIS, clause.direction, "named")
            if clause.length is not None:
                self._clauses[-1]["length"] = self._word(_spelling(clause.length))
            return
        into = clause.into if isinstance(clause.into, Ref) else None
        on_device = into if into and clause.direction == "in" else clause.ref
        is_sized = clause.direction != "nocopy" or clause.length is not None
        length = _spelling(clause.length) if clause.length else None
        fields: Fields = {"direction": clause.direction}
        fields["data"] = self._reference(clause.ref, length, is_sized or bool(clause.alloc_if))
        if into is not None:
            fields["into"] = self._reference(into, length, True)
            self._sources.add((clause.ref if on_device is into else into).root)
        if isinstance(clause.alloc, Ref):
            fields["alloc"] = self._reference(clause.alloc, None, True)
        elif clause.alloc is not None:
            raise SourceError(self.site.line, "alloc takes a section, such as alloc(p[0:n])")
        for name in ("length", "align"):
            if value := getattr(clause, name):
                fields[name] = self._word(_spelling(value))
        for name in ("alloc_if", "free_if"):
            if value := getattr(clause, name):
                fields[name] = self._word(f"!!({_spelling(value)})")
        for name in ("targetptr", "preallocated"):
            fields[name] = name in clause.unsupported
        is_text = symbol and symbol.type == CType("i1", (POINTER,))
        fields["string"] = bool(is_text) and clause.direction in ("in", "inout")
        name = fields["into" if on_device is into else "data"]["name"]
        self.variables.setdefault(name.rpartition("::")[2], len(self._clauses))
        self._clauses.append(fields)
        self._spellings.append(name)
        if self._outline is not None and name != on_device.root:
            self._add_containers(on_device)

    def _reference(self, ref: Ref, length: str | None, is_sized: bool) -> Fields:
        assert ref.tree is not None
        tree, symbol = ref.tree, self.site.symbol(ref.root)
        layers = symbol.type.layers if symbol else ()
        if tree.kind == "unary" and tree.value == "*" and tree.children[0].kind == "name":
            return self._variable(ref.root, [("0", length or "1", "1")])
        steps = list(tree.children[1:]) if tree.kind == "path" else []
        first = next((n for n, step in enumerate(steps) if step.is_section), len(steps))
        # A subscript of a plain array selects elements of it, and one of an array of pointers
        # selects a pointer.
        if layers and POINTER not in layers[1:] and all(s.kind == "subscript" for s in steps):
            first = 0
        if any(step.kind != "subscript" or len(step.children) != 1 for step in steps[first:]):
            raise SourceError(
                self.site.line, f"only subscripts can follow the section in {ref.text}"
            )
        if POINTER in layers[first + 1 : len(steps)]:
            raise SourceError(self.site.line, _REFUSED["extent"])
        if first == len(steps):
            fields = self._variable(ref.text, [], is_sized)
            if length and symbol and tree.kind == "name" and _counts_numbers(length, symbol.type):
                if "*" not in length and length != "0":
                    note(
                        self.site.line,
                        f"length({length}) counts {ref.text}'s numbers, not its rows",
                    )
                depth = len([*takewhile(bool, layers[1:])]) + 1
                fields["element"] = self._word(f"sizeof({ref.text}{'[0]' * depth})")
            return fields
        name = self.site.text[tree.position : steps[first].position].strip()
        axes = [_axis(name + "[0]" * n, step.children[0]) for n, step in enumerate(steps[first:])]
        if length and not steps[-1].is_section:
            axes[-1] = axes[-1][0], length, "1"
        return self._variable(name, axes)

    def _variable(
        self, name: str, axes: list[tuple[str, str, str]], is_sized: bool = True
    ) -> Fields:
        """A reference to a variable or a member. An unsized pointer may have an incomplete type."""
        plain = re.fullmatch(r"(?:\w*\s*::\s*)*(\w+)", name)
        symbol = self.site.symbol(plain[1]) if plain else None
        if plain and "::" in name:
            symbol = self.site.unit.names.globals.get(plain[1])
        member = self.site.static_member(name) if plain else None
        root = self.site.symbol(re.split(r"\W", name)[0]) if symbol is None else symbol
        if member is not None:
            symbol = root = self.site.unit.static_members[member]
            self.globals.add(member)
        elif root and not root.function and root.declaration.kind == "declaration":
            self.globals.add(root.name)
        elif plain and "::" in name:
            raise SourceError(self.site.line, f"{name} is not a variable that the device can have")
        fields: Fields = {"name": name, "address": self._word(f"&({name})")}
        is_unbounded = symbol is not None and _has_no_length(symbol)
        if not is_unbounded:
            is_parameter = symbol and symbol.is_parameter and symbol.type.layers
            is_pointer = is_parameter and symbol and not symbol.type.is_array
            fields["size"] = self._word("sizeof(void *)" if is_pointer else f"sizeof({name})")
        fields["local"] = bool(symbol and is_local(symbol))
        fields["static"] = not (root and is_local(root)) or bool(root and root.words & _LASTING)
        is_field = symbol is None or symbol.declaration.kind == "field_declaration"
        is_in_global = member or (
            root and root.declaration.kind == "declaration" and not root.function
        )
        fields["member"] = is_field and not (is_in_global and "->" not in name)
        type_ = symbol.type if symbol else CType()
        if is_function := type_.base == FUNCTION and type_.layers == (POINTER,):
            fields["function"] = True
        values: tuple[str, ...]
        if axes or type_.layers:
            is_void = is_function or type_ == CType(VOID, (POINTER,))
            values = "1", name, "1" if is_void else f"sizeof(*({name}))"
        elif type_.code or (isinstance(type_.base, Struct) and type_.base.fields):
            return fields
        elif self.site.unit.is_cpp:
            values = tuple(
                f"__offload::__{f}({name})" for f in ("is_pointer", "pointer", "element")
            )
        else:
            test = f"__builtin_classify_type({name}) == 5"
            pointer = f"__builtin_choose_expr({test}, {name}, (char *)0)"
            values = test, pointer, f"sizeof(*{pointer})"
        keys = ("is_pointer", "pointer", "element")[: 3 if is_sized else 2]
        fields.update(zip(keys, map(self._word, values), strict=False))
        fields["axes"] = [
            [*map(self._word, axis), self._word(f"sizeof(({name}){'[0]' * depth})")]
            for depth, axis in enumerate(axes, 1)
        ]
        return fields

    def _add_containers(self, ref: Ref) -> None:
        """Gives the device the objects on the way to a member, so that the region can reach it."""
        tree, symbol = ref.tree, self.site.symbol(ref.root)
        if tree is None or tree.kind != "path":
            return
        self._containers.add(ref.root)
        for number, step in enumerate(tree.children[1:]):
            before = self.site.text[tree.position : step.position].rstrip()
            is_pointer = number == 0 and symbol and symbol.type.layers[:1] == (POINTER,)
            if before.endswith("->") and before[:-2].strip() != "this":
                pointer, index = before[:-2].strip(), "0"
            elif is_pointer and step.kind == "subscript" and not step.is_section:
                pointer, index = before, step.children[0].text
            else:
                continue
            size = f"(({index}) + 1) * sizeof(*({pointer}))"
            data = {"name": pointer, "address": self._word(pointer), "size": self._word(size)}
            self._clauses.append({"direction": "inout", "role": "pointee", "data": data})
            if pointer != ref.root:
                self._add_unnamed(pointer, "inout", "implicit")

    def _add_region(self, outline: Outline) -> None:
        """Adds a clause for each variable that the region uses and no clause names."""
        for name in outline.parameters:
            symbol = self.site.symbol(name)
            if name == THIS or name in outline.extents:
                if name not in self.variables:
                    self._add_unnamed(name, "inout" if name == THIS else "in", "implicit")
            elif symbol is None or not is_local(symbol):
                continue  # Only the code under __MIC__ declares it.
            elif name not in self.variables:
                self._add_implicit(symbol)
            self.passed.append(name)
        for name in (each.name for each in outline.globals):
            symbol = self.site.unit.names.globals.get(name)
            if symbol and name not in self._named_globals:
                self._add_implicit(symbol)
        for name in self.site.static_members():
            if name not in self._named_globals:
                self._add_unnamed(name, "inout", "implicit")
        if outline.uses_this and self._clauses[self.variables[THIS]]["role"] == "implicit":
            # The object brings these anyway. With a clause of its own, kernels can find each.
            named = {*self.variables, *re.findall(r"\bthis\W+(\w+)", self.site.text)}
            for symbol in filter(_is_number_in_an_object, self.site.outer_symbols):
                if symbol.name not in named:
                    self._add_unnamed(symbol.name, "inout", "implicit")
        self._fields["region"] = outline.name
        self._fields["parameters"] = [self.variables[name] for name in self.passed]

    def _add_implicit(self, symbol: Symbol) -> None:
        name = symbol.name
        is_container = name in self._containers and symbol.type.layers[:1] != (POINTER,)
        stays = _is_constant(symbol) or is_container or _has_no_length(symbol)
        if (stays and not symbol.function) or self.site.unit.is_thread_local(symbol):
            return
        spelled = "".join(f"{each}::" for each in namespaces(symbol) if each) + name
        if self.site.symbol(name) is not symbol:
            spelled = f"::{spelled}"
        if name in self._sources:
            self._add_unnamed(spelled, "nocopy", "named")
        else:
            self._add_unnamed(spelled, "inout" if self._comes_back(symbol) else "in", "implicit")

    def _comes_back(self, symbol: Symbol) -> bool:
        """A signalled region may outlast its function, so it returns only locals that get used."""
        site = self.site
        if is_read_only(symbol):
            return False
        is_lasting = not is_local(symbol) or symbol.words & _LASTING or symbol.type.is_reference
        if is_lasting or not (site.pragma.signal or site.pragma.stream):
            return True
        loops = (each for each in site.statement.ancestors() if each.kind in LOOPS)
        start = min((each.start for each in loops), default=site.start)
        outside = [each for each in symbol.mentions if not site.statement.holds(each)]
        later = site.unit.text[site.statement.end : site.function.node.end]
        return bool(re.search(rf"\b{symbol.name}\b", later)) or any(
            each.start > start or each.user.operator == "&" or _is_lent(each, symbol)
            for each in outside
        )

    def _add_unnamed(self, name: str, direction: str, role: str) -> None:
        self.variables.setdefault(name.rpartition("::")[2], len(self._clauses))
        data = self._variable(name, [], is_sized=False)
        if self.site.is_shared:  # A pointer leads to shared memory, and so goes as it is.
            data.pop("is_pointer", None)
        self._clauses.append({"direction": direction, "role": role, "data": data})


def _spelling(value: Expr) -> str:
    return value.text if value.tree else str(int(value.evaluate({})))


def _names(tree: ExprNode | None) -> list[ExprNode]:
    return [node for node in tree.walk() if node.kind == "name"][:1] if tree else []


def _axis(array: str, item: ExprNode) -> tuple[str, str, str]:
    """The start, the length and the stride of one subscript."""
    if item.kind != "slice":
        return item.text, "1", "1"
    defaults = "0", f"sizeof({array}) / sizeof({array}[0])", "1"
    start, length, stride = (
        default if part.missing else part.text
        for part, default in zip(item.children, defaults, strict=True)
    )
    return start, length, stride


def _counts_numbers(length: str, type_: CType) -> bool:
    """Whether the length of a matrix counts its numbers, and not its rows.

    Programs for the card show that it did if the rows have a variable length. For other rows it
    does if the length is written as a product that has their extents.
    """
    factors = Counter(re.sub(r"[\s()]", "", length).split("*"))
    extents = Counter(re.sub(r"[\s()]", "", each.text) for each in type_.extents)
    return bool(extents) and (type_.has_variable_rows or extents < factors)


def _is_lent(mention: SyntaxNode, symbol: Symbol) -> bool:
    """Whether a mention of an array gives its address to something else."""
    return symbol.type.is_array and mention.user.kind != "subscript_expression"


def _is_constant(symbol: Symbol) -> bool:
    """Whether a name has the same value in the device code, and no memory to copy to."""
    if symbol.function and symbol.declaration.kind != "enumerator":
        return symbol.node.inside("template_parameter_list") is not None
    return is_read_only(symbol) and symbol.declaration.kind != "field_declaration"


def _is_number_in_an_object(symbol: Symbol) -> bool:
    declaration = symbol.declaration
    is_member = declaration.kind == "field_declaration" and "static" not in symbol.words
    is_bit_field = ":" in declaration.text
    return is_member and bool(symbol.type.code) and not (symbol.type.is_reference or is_bit_field)


def _has_no_length(symbol: Symbol) -> bool:
    """Whether an array is declared as in `extern double a[];`."""
    layer = symbol.type.layers[0] if symbol.type.is_array else None
    return layer is not None and not layer.get("size") and symbol.value is None
