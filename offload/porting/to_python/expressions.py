"""Writes the expressions of one directive in Python, and keeps the parameters that they need."""

import re
from collections.abc import Collection
from dataclasses import replace
from keyword import iskeyword

from offload.clauses import Expr, ExprNode, Ref, expression, parse_pragma, to_python
from offload.clauses.c_types import DOUBLE, FLOAT, INT, LONG, converted
from offload.errors import ClauseError
from offload.porting.reading.directives import LegacyDirective, names_in
from offload.porting.reading.model import Unportable, Variable
from offload.porting.to_python import arithmetic
from offload.porting.to_python.arithmetic import Typed

# The names that a generated module imports, and so cannot use for anything else.
IMPORTS = (
    *("ALLOC", "FREE", "REUSE", "Var", "c_function", "is_present"),
    *("offload", "offload_transfer", "offload_wait"),
)
NUMPY_IMPORTS = ("float32", "frombuffer", "full")
_ONE = ExprNode("literal", 1)


def identifier(name: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]", "_", name) or "_"
    taken = iskeyword(name) or name in (
        *IMPORTS,
        *NUMPY_IMPORTS,
        "self",
        "NotImplementedError",
        "__debug__",
    )
    return ("_" if name[:1].isdigit() else "") + name + "_" * taken


def order(variable: Variable) -> tuple[bool, int]:
    """A sort key that puts arrays before scalars, and each group in order of declaration."""
    return variable.shape == "scalar", variable.position


class Expressions:
    """Writes one directive's expressions. `parameters` describes each Python parameter needed."""

    def __init__(self, directive: LegacyDirective, operands: Collection[str]) -> None:
        self.directive, self.place, self._operands = directive, directive.place, operands
        self.parameters: dict[str, str] = {}
        self.notes: list[str] = []
        self._names: dict[str, str] = {}
        self._codes: dict[str, str] = {}  # These are the types of the added parameters.
        self._order: dict[str, tuple[int, int]] = {}

    def variable(self, name: str) -> Variable | None:
        return self.place.variable(name) if self.place else None

    def parameter(self, name: str, description: str = "") -> str:
        """The name of the Python parameter for a variable, which is added if it is new.

        With a `description`, the parameter stands for a value that is not one of the program's
        variables.
        """
        key = f"{description}:{name}" if description else name
        if key not in self._names:
            chosen = identifier(name)
            while chosen in self.parameters or (chosen != key and self.variable(chosen)):
                chosen += "_"
            self._names[key] = chosen
            self.parameters[chosen] = f"{chosen}, {description}" if description else ""
            if not description and (variable := self.variable(name)):
                self.passed(variable)
        return self._names[key]

    def passed(self, variable: Variable) -> str:
        """The parameter for `variable`, which may be visible only to a function that is called."""
        chosen = self.parameter(variable.name)
        self.parameters[chosen], self._order[chosen] = variable.declaration, order(variable)
        return chosen

    def in_order(self) -> dict[str, str]:
        """The parameters in order, with those that are not the program's own variables last."""
        names = sorted(self.parameters, key=lambda name: self._order.get(name, (2, 0)))
        return {name: self.parameters[name] for name in names}

    def value(self, given: Expr, role: str, is_truth: bool = False) -> str:
        """`given` as Python text, which is an integer unless only its truth matters.

        An expression that Python cannot state, such as a call, becomes a parameter named `role`.
        """
        if given.tree is None:
            return given.text
        return to_python(self._value(given.tree, role, is_truth))

    def _value(self, tree: ExprNode, role: str, is_truth: bool = False) -> ExprNode:
        names, parameters = dict(self._names), dict(self.parameters)
        try:
            typed = arithmetic.typed(tree, self._leaf)
            made = typed.node if is_truth else arithmetic.whole_number(typed)
            text = to_python(made)
            if made.children and not any(names_in(made)):
                made = ExprNode("literal", expression(text, (), role).evaluate({}))
        except ClauseError:
            self._names, self.parameters = names, parameters
            return ExprNode("name", self.parameter(role, f"the value of `{tree.text}`"))
        return made

    def _leaf(self, node: ExprNode) -> Typed | None:
        is_fixed = node.kind in ("name", "opaque") or isinstance(node.value, int | float)
        text = node.value if node.kind == "name" else node.text
        if is_fixed and text and self.place and (known := self.place.evaluate(text)):
            return arithmetic.constant(*known)
        if node.kind == "literal":
            return self._literal(node)
        if node.kind == "name":
            variable = self.variable(node.value)
            if variable and variable.shape != "scalar":
                raise ClauseError("an array has no truth or value in Python")
            name = replace(node, value=self.parameter(node.value))
            return arithmetic.named(name, variable.code if variable else self._codes.get(text, ""))
        if node.kind != "path":
            return None
        base, *steps = node.children
        if base.value not in self._operands:
            raise ClauseError("passing this array or object would copy it to the device")
        array = self.variable(base.value)
        code = array.code if array and all(each.kind == "subscript" for each in steps) else ""
        is_size = any(each.value in ("size", "shape") for each in steps) and self.directive.fortran
        return arithmetic.named(self._path(node), LONG if is_size else code)

    def _literal(self, node: ExprNode) -> Typed:
        if isinstance(node.value, float):
            is_single = self.directive.fortran and not re.search(r"[d_]", node.text.lower())
            code = FLOAT if is_single else DOUBLE
            return arithmetic.constant(converted(node.value, code), code)
        return Typed(node, INT, node.value >= 0) if isinstance(node.value, int) else Typed(node, "")

    def reference(self, ref: Ref) -> str:
        """A reference to data, or to a section of it, as Python text.

        A single element is written as a section, because NumPy gives a view of a section but a copy
        of an element.
        """
        tree = ref.tree
        if tree is None or tree.kind == "name":
            return self.parameter(ref.root)
        variable, steps = self.variable(ref.root), tree.children[1:]
        indices = [item for step in steps for item in step.children]
        plain = all(step.kind == "subscript" and not step.is_section for step in steps)
        if plain and variable and len(indices) == variable.rank:
            last = steps[-1]
            stop = indices[-1] if self.directive.fortran else _ONE
            one = ExprNode("slice", None, (indices[-1], stop, ExprNode("literal")))
            last = replace(last, children=(*last.children[:-1], one))
            tree = replace(tree, children=(*tree.children[:-1], last))
        try:
            return to_python(self._path(tree))
        except ClauseError as error:
            raise Unportable("clause", f"{ref.text} has no form in Python: {error}") from None

    def whole_rows(self, ref: Ref) -> str:
        """Text for a C array from its start to a section's last row, with the other axes whole."""
        assert ref.tree is not None
        item = ref.tree.children[1].children[0]
        start, count, step = item.children if item.kind == "slice" else (item, _ONE, _ONE)
        if count.missing:
            return f"{self.parameter(ref.root)}[:]"
        if not step.missing and step != _ONE:
            count = ExprNode("chain", ("*",), (count, step))
        is_first = start.missing or start == ExprNode("literal", 0)
        stop = count if is_first else ExprNode("chain", ("+",), (start, count), item.text)
        return f"{self.parameter(ref.root)}[:{to_python(self._value(stop, 'rows'))}]"

    def _path(self, node: ExprNode) -> ExprNode:
        base, *steps = node.children
        name = self.parameter(base.value)
        for index, step in enumerate(steps):
            if step.kind == "subscript":
                shifted = self._rebase(base.value, step) if index == 0 else step
                steps[index] = replace(step, children=tuple(map(self._index, shifted.children)))
        return replace(node, children=(replace(base, value=name), *steps))

    def _index(self, item: ExprNode) -> ExprNode:
        if item.kind != "slice":
            return self._value(item, "index")
        return replace(item, children=tuple(self._value(part, "bound") for part in item.children))

    def _rebase(self, name: str, subscript: ExprNode) -> ExprNode:
        """A Fortran subscript as it would be if the array counted from 1."""
        variable = self.variable(name)
        if not self.directive.fortran:
            return subscript
        if variable is None or len(variable.lower_bounds) != len(subscript.children):
            self.notes.append(f"The bounds of {name} were not found, and are taken to start at 1.")
            return subscript
        items = []
        for axis, item in enumerate(subscript.children):
            parts = item.children if item.kind == "slice" else (item,)
            ends = [p if p.missing else self._shift(p, variable, axis) for p in parts[:2]]
            items.append(replace(item, children=(*ends, parts[2])) if parts[1:] else ends[0])
        return replace(subscript, children=tuple(items))

    def _shift(self, index: ExprNode, variable: Variable, axis: int) -> ExprNode:
        text = variable.lower_bounds[axis] or self._allocated_bound(variable, axis)
        try:
            bound = parse_pragma(f"offload if({text})", "fortran").if_
        except ClauseError:
            raise Unportable("clause", f"cannot read the bound {text} of {variable.name}") from None
        assert bound is not None and bound.tree is not None
        if not bound.constant:
            tree = ExprNode("chain", ("-", "+"), (index, bound.tree, _ONE))
            return replace(tree, text=f"{index.text} - ({text}) + 1")
        shift = 1 - bound.evaluate({})
        if index.kind == "literal":
            return ExprNode("literal", index.value + shift)
        sign, amount = "+-"[shift < 0], ExprNode("literal", abs(shift))
        text = f"{index.text} {sign} {abs(shift)}"
        return ExprNode("chain", (sign,), (index, amount), text) if shift else index

    def _allocated_bound(self, variable: Variable, axis: int) -> str:
        assert self.place is not None
        name = variable.name
        sizes = re.findall(
            rf"\ballocate\s*\((?:.*,)?\s*{name}\s*\(((?:[^()]|\([^()]*\))*)\)",
            self.place.routine.text,
            re.IGNORECASE,
        )
        if sizes and not any(":" in size for size in sizes):
            return "1"
        bound = f"{name}_lbound{axis + 1}"
        self._names[bound] = self.parameter(bound, f"the value of `lbound({name}, {axis + 1})`")
        self._codes[bound] = LONG
        return bound

    def tag(self, given: Expr) -> str:
        """A signal's tag as Python text.

        An array stands for its address. `&x` only has to be unique, so it becomes the string "x".
        """
        tree = given.tree
        while tree is not None and tree.kind == "cast":
            tree = tree.children[0]
        if tree is None:
            return given.text
        if tree.kind == "name" and not (self.place and self.place.constant(tree.value)):
            return self.parameter(tree.value)
        if tree.kind == "chain" and tree.value == ("+",) and self._is_data(tree.children[0]):
            return self._tail(*tree.children)
        if tree.kind != "unary" or tree.value != "&":
            return to_python(self._value(tree, "tag"))
        base, *steps = tree.children[0].children or tree.children
        indices = [item for step in steps for item in step.children]
        if len(steps) == len(indices) == 1 and self._is_data(base):
            return self._tail(base, indices[0])
        label = ".".join(str(part.value) for part in (base, *steps) if part.kind != "subscript")
        items = [repr(label), *(to_python(self._value(index, "index")) for index in indices)]
        return f"({', '.join(items)})" if indices else items[0]

    def _is_data(self, node: ExprNode) -> bool:
        variable = self.variable(node.value) if node.kind == "name" else None
        return variable is not None and variable.shape == "pointer"

    def _tail(self, array: ExprNode, start: ExprNode) -> str:
        return f"{self.parameter(array.value)}[{to_python(self._value(start, 'index'))}:]"
