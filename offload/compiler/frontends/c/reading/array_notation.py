"""Rewrites Cilk Plus array notation, such as `a[0:n] = 2 * b[1:n]`, as plain loops.

The text must be preprocessed. Only statements that hold a section change, and each stays on its
line. Nothing here knows a type, so temporaries are declared with `__typeof__`.
"""

from __future__ import annotations

import itertools
import re

from offload.compiler.frontends.c.reading.parsing import edited, parse, sections_in
from offload.compiler.frontends.c.reading.tree import SyntaxNode, callee
from offload.compiler.frontends.c.refusal import Untranslatable, raise_all

_REDUCE = "__sec_reduce_"
# Each reduction's operator for OpenMP, its first value, and the step that adds an element to it.
_REDUCTIONS = {
    "add": ("+", "0", "{r} += {e};"),
    "mul": ("*", "1", "{r} *= {e};"),
    "and": ("&", "~0", "{r} &= {e};"),
    "or": ("|", "0", "{r} |= {e};"),
    "xor": ("^", "0", "{r} ^= {e};"),
    "all_zero": ("&", "1", "{r} &= ({e}) == 0;"),
    "all_nonzero": ("&", "1", "{r} &= ({e}) != 0;"),
    "any_zero": ("|", "0", "{r} |= ({e}) == 0;"),
    "any_nonzero": ("|", "0", "{r} |= ({e}) != 0;"),
}
_EXTREMES = {"max": ">", "min": "<", "max_ind": ">", "min_ind": "<"}
_EFFECTS = ("call_expression", "update_expression", "assignment_expression")
_LOADS = ("subscript_expression", "pointer_expression", "field_expression")
_CONTROL_LINE = re.compile(r"^[ \t]*#.*", re.MULTILINE)


def to_loops(text: str) -> str:
    """`text` with no array notation. Raises `Untranslatable` for what cannot be rewritten."""
    rewritten, problems = rewrite(text)
    raise_all(problems)
    return rewritten


def rewrite(text: str) -> tuple[str, list[Untranslatable]]:
    """As `to_loops`, but a statement that cannot be rewritten is left, and its error returned."""
    if not any(sections_in(_CONTROL_LINE.sub("", text))):
        return text, []
    root, numbers = parse(text, reads_complex=True), itertools.count()
    edits: list[tuple[int, int, str]] = []
    problems, done = [], 0
    for offset in sorted(root.source.sections):
        if offset >= done:
            statement = _statement_at(root, offset)
            try:
                done, made = _Loops(numbers).statement(statement)
            except Untranslatable as problem:
                problems.append(problem)
                continue
            edits.append(
                (statement.start, done, made + "\n" * text.count("\n", statement.start, done))
            )
            edits += [(statement.end, statement.end, " }")] * (done < statement.end)
    return edited(text, edits), problems


def problems_at(root: SyntaxNode, offset: int) -> list[Untranslatable]:
    """Why `rewrite` has left the section at an offset."""
    statement = _statement_at(root, offset)
    try:
        _Loops(itertools.count()).statement(statement)
    except Untranslatable as problem:
        return [problem]
    return [_refuse(statement, "this array notation cannot be read: write it as a loop")]


def _statement_at(root: SyntaxNode, offset: int) -> SyntaxNode:
    node = statement = root
    while child := node.child_at(offset):
        node = child
        statement = node if node.kind.endswith(("_statement", "declaration")) else statement
    return statement


def _is_section(node: SyntaxNode) -> bool:
    return node.kind == "subscript_expression" and node["indices"].start in node.source.sections


def _is_reduction(node: SyntaxNode) -> bool:
    return node.kind == "call_expression" and callee(node).startswith(_REDUCE)


def _axes(node: SyntaxNode) -> list[SyntaxNode]:
    """The section that gives the length of each axis of an expression. A scalar has none."""
    if _is_reduction(node) or node.kind == "sizeof_expression":
        return []
    if node.kind == "subscript_expression":
        return _axes(node["argument"]) + ([node] if _is_section(node) else _axes(node["indices"]))
    return max(map(_axes, node.children), key=len, default=[])


def _refuse(node: SyntaxNode, detail: str) -> Untranslatable:
    return node.refuse("array notation", detail)


class _Loops:
    """Rewrites one statement. `before` gathers the code that has to run first."""

    def __init__(self, numbers: itertools.count[int]) -> None:
        self._numbers = numbers
        self._scalars: dict[SyntaxNode, str] = {}
        self.before: list[str] = []

    def statement(self, node: SyntaxNode) -> tuple[int, str]:
        """The end of the text to replace, and its replacement.

        Of an `if` that tests a scalar, only the test is replaced, and a brace is left open.
        """
        if node.has_error or any(each.directives for each in node.walk() if each is not node):
            raise _refuse(node, "this statement in array notation cannot be read")
        for each in node.walk("comma_expression"):
            if any(map(_is_section, each.walk())):
                raise _refuse(each, "write the parts of this comma expression as statements")
        is_choice = node.kind == "if_statement"
        axes = _axes(node["condition"] if is_choice else node)
        end, closing = node.end, " }"
        if axes and node.kind in ("expression_statement", "if_statement"):
            self._check_overlap(node)
            heads, indices = self._heads(axes)
            made = heads + self._element(node, indices)
        elif is_choice:
            end, closing = node["condition"].end, ""
            made = f"if {self._element(node['condition'], [])}"
        elif not axes and node.kind in ("expression_statement", "return_statement", "declaration"):
            made = self._element(node, [])
        else:
            raise _refuse(node, "array notation is not supported here: write it as a loop")
        whole = " ".join([*self.before, made]).replace("\n", " ")
        if node.kind != "declaration":
            return end, f"{{ {whole}{closing}"
        if (
            not node.parent
            or node.parent.kind != "compound_statement"
            or node.all("declarator")[1:]
        ):
            raise _refuse(node, "give this reduction a declaration of its own")
        return end, whole

    def _name(self, stem: str) -> str:
        return f"cilk_{stem}{next(self._numbers)}"

    def _parts(self, section: SyntaxNode) -> tuple[str, str, str]:
        """The start, the length and the stride of a section, each evaluated only once."""
        given = section["indices"]
        if given.text[1:-1].strip() == ":":
            base = section["argument"]
            row = self._element(base, ["0"] * len(_axes(base)))
            return "0", f"sizeof({row}) / sizeof({row}[0])", "1"
        if len(given.children) not in (2, 3):
            raise _refuse(section, "a section is [start : length] or [start : length : stride]")
        start, length, stride, *_ = *(self._once(each) for each in given.children), "1"
        return start, length, stride

    def _once(self, node: SyntaxNode) -> str:
        """A scalar's text, or a temporary for it if it may not give the same value each time."""
        if node not in self._scalars:
            text = self._copy(node, [])
            if any(node.walk(*_EFFECTS, *_LOADS)):
                name = self._name("value")
                self.before.append(f"__typeof__(({text}) + 0) {name} = {text};")
                text = name
            self._scalars[node] = text
        return self._scalars[node]

    def _heads(self, axes: list[SyntaxNode]) -> tuple[str, list[str]]:
        indices = [self._name("i") for _ in axes]
        lengths = [self._parts(axis)[1] for axis in axes]
        heads = (
            f"for (long {index} = 0; {index} < (long)({length}); {index}++) "
            for index, length in zip(indices, lengths, strict=True)
        )
        return "".join(heads), indices

    def _element(self, node: SyntaxNode, indices: list[str]) -> str:
        """The code for one element of an expression or a statement."""
        rank = len(_axes(node))
        if rank and rank != len(indices):
            raise _refuse(node, "the sections in this statement have different ranks")
        if node.kind == "subscript_expression" and rank:
            outer = len(_axes(node["argument"]))
            base = self._element(node["argument"], indices[:outer])
            if not _is_section(node):
                return base + self._element(node["indices"], indices[outer:])
            start, _, stride = self._parts(node)
            place = indices[outer] if stride == "1" else f"{indices[outer]} * ({stride})"
            return f"{base}[{place}]" if start == "0" else f"{base}[({start}) + {place}]"
        if indices and not rank and _is_operand(node) and "__sec_implicit_index" not in node.text:
            return self._once(node)
        return self._copy(node, indices)

    def _copy(self, node: SyntaxNode, indices: list[str]) -> str:
        if _is_reduction(node):
            if node not in self._scalars:
                self._scalars[node] = self._reduce(node)
            return self._scalars[node]
        if node.kind == "call_expression" and callee(node) == "__sec_implicit_index":
            axis = node["arguments"].text.strip("() ")
            if not axis.isdigit() or int(axis) >= len(indices):
                raise _refuse(node, "__sec_implicit_index needs the number of an axis")
            return indices[int(axis)]
        code, done = node.source.code, node.start
        pieces: list[str] = []
        for child in node.children:
            pieces += code[done : child.start], self._element(child, indices)
            done = child.end
        return "".join(pieces) + code[done : node.end]

    def _reduce(self, call: SyntaxNode) -> str:
        kind, arguments = callee(call).removeprefix(_REDUCE), call["arguments"].children
        if kind not in (*_REDUCTIONS, *_EXTREMES) or len(arguments) != 1 or not _axes(arguments[0]):
            raise _refuse(call, f"{callee(call)} is not supported with these arguments")
        if _is_guarded(call):
            raise _refuse(call, "give this reduction a statement of its own")
        axes, result = _axes(arguments[0]), self._name("result")
        heads, indices = self._heads(axes)
        element, first = (self._element(arguments[0], at) for at in (indices, ["0"] * len(axes)))
        type_ = "int" if "zero" in kind else f"__typeof__(({first}) + 0)"
        if kind in _REDUCTIONS:
            sign, start, step = _REDUCTIONS[kind]
            step = step.format(r=result, e=element)
        else:
            filled = " && ".join(f"({self._parts(axis)[1]}) > 0" for axis in axes)
            sign, start, value = kind, f"{filled} ? {first} : 0", self._name("value")
            step = f"{{ {type_} {value} = {element}; if ({value} {_EXTREMES[kind]} {result}) "
            step += f"{{ {result} = {value}; "
        pragma = f'_Pragma("omp simd reduction({sign} : {result})") '
        self.before.append(f"{type_} {result} = {start};")
        if kind.endswith("_ind"):
            pragma, result = "", self._name("index")
            self.before.append(f"long {result} = 0;")
            step += f"{result} = {indices[-1]}; "
        self.before.append(pragma + heads + step + "} }" * (kind in _EXTREMES))
        return result

    @staticmethod
    def _check_overlap(statement: SyntaxNode) -> None:
        """Refuses `a[1:n] = a[0:n]`. Cilk Plus leaves a partial overlap undefined."""
        for store in statement.walk("assignment_expression"):
            left = store["left"].bare
            for right in filter(_is_section, store["right"].walk()) if _is_section(left) else ():
                one, other = (_span(each) for each in (left, right))
                if one and other and one[0] == other[0] and one[1] != other[1]:
                    shorter = min((one, other), key=lambda each: each[1])
                    if shorter[2] is None or abs(one[1] - other[1]) < shorter[2]:
                        raise _refuse(store, "the two sides overlap in part: use a temporary array")


def _span(section: SyntaxNode) -> tuple[str, int, int | None] | None:
    """The array, the start and any known length of a dense section whose start is a number."""
    parts = [each.text for each in section["indices"].children]
    if len(parts) != 2 or not parts[0].isdigit():
        return None
    return section["argument"].text, int(parts[0]), int(parts[1]) if parts[1].isdigit() else None


def _is_operand(node: SyntaxNode) -> bool:
    """Whether a scalar is one that Cilk Plus evaluates once, before the elements."""
    parent = node.parent
    if not parent or (node.role == "left" and parent.kind == "assignment_expression"):
        return False
    if parent.kind == "assignment_expression" and parent.operator == "=":
        return any(node.walk(*_EFFECTS))  # The value may be a struct, which has no `+ 0`.
    is_arithmetic = parent.kind in ("binary_expression", "assignment_expression")
    return is_arithmetic and bool(_axes(parent)) and not _is_guarded(node)


def _is_guarded(node: SyntaxNode) -> bool:
    """Whether `&&`, `||` or `?:` decides if an expression is evaluated at all."""
    while node.parent and not node.kind.endswith(("_statement", "declaration")):
        is_choice = node.parent.kind == "conditional_expression"
        if (is_choice or node.parent.operator in ("&&", "||")) and node.role not in (
            "condition",
            "left",
        ):
            return True
        node = node.parent
    return False
