"""Finds which outer variables a C region reads, writes, or only uses as scratch.

Intel's compiler sent every scalar in sight both ways. A port that did the same would take and
return each loop counter, so this pass finds the variables whose values matter. The pass errs
towards keeping a variable: an assignment counts as certain only outside every loop and branch.
"""

import re
from functools import cached_property

from tree_sitter import Node

from offload.clauses import dtype_of
from offload.compiler.frontends.c.reading.macros import NAME
from offload.porting.reading.c_syntax import CVariable, field_text, parts, split_name, text_of
from offload.porting.reading.c_unit import Unit
from offload.porting.reading.model import Branch, RegionBody

_ALLOCATION = re.compile(r"\b(?:new\b|\w*(?:alloc|memalign)\s*\()")
_OMP_CLAUSE = re.compile(r"\b(\w+)\s*\(((?:[^()]|\([^()]*\))*)\)")
_SHARED_LOOP = re.compile(r"//#pragma omp (?!.*lastprivate).*\bfor\b")
_COUNTER = re.compile(r"for\s*\(\s*(\w+)\s*=")
_ELEMENT = re.compile(r"(\w+)\s*\[")
_SIZEOF = re.compile(r"(\**)\s*(\w[\w ]*?)\s*(\**|\[[^\]]*\])")


def omp_names(pragma: str) -> list[tuple[str, str]]:
    """Each (clause, name) in an OpenMP pragma, except in clauses like `shared` that do nothing."""
    if not re.match(r"//#pragma (?:omp|simd)\b", pragma):
        return []
    return [
        (clause, name)
        for clause, listed in _OMP_CLAUSE.findall(pragma)
        if clause not in ("shared", "default", "critical", "aligned")
        for name in NAME.findall(listed.partition(":")[2] if clause == "reduction" else listed)
    ]


class CPlace:
    """The `SourcePlace` of a directive in C or C++."""

    def __init__(self, unit: Unit, row: int) -> None:
        self.unit = unit
        self.start = self.end = unit.offsets[row]
        self.scopes = unit.scopes(unit.function_at(self.start))
        self.routine = self.scopes.routine
        self.branches: tuple[Branch, ...] = ()
        self.statement: Node | None = None
        if found := self.scopes.statements.get(unit.statement_after[row]):
            self.statement, self.branches = found
            self.end = max(self.statement.end_byte, unit.offsets[row + 1])

    def variable(self, name: str) -> CVariable | None:
        return self.scopes.variable(name, self.start)

    def constant(self, name: str) -> int | None:
        return self.scopes.constant(name, self.start)

    def line_at(self, position: int) -> int:
        return self.unit.line_at(position)

    def size_of(self, operand: str) -> int | None:
        match = _SIZEOF.fullmatch(operand.strip())
        if not match:
            return None
        stars, name, tail = match.groups()
        kind = None
        layers: list[str] = []
        if variable := self.variable(name):
            kind, layers = self.unit.resolve(variable.type)
            layers = (variable.declarator.kinds + layers)[len(stars) + bool(tail) :]
        elif tail:
            layers = ["pointer"]
        elif known := self.unit.types.get(name):
            kind, layers = self.unit.resolve(known.node.child_by_field_name("type"))
            layers = (known.declarator.kinds if known.declarator else []) + layers
        if layers:
            return 8 if layers[0] == "pointer" else None
        dtype = dtype_of(text_of(kind) or name)
        return None if dtype is None else dtype.itemsize

    @property
    def has_body(self) -> bool:
        return self.statement is not None

    @cached_property
    def body(self) -> RegionBody | None:
        if (statement := self.statement) is None:
            return None
        text = re.sub(r"//#.*", "", text_of(statement))
        first, last = self.unit.line_at(self.start), self.unit.line_at(statement.end_byte - 1)
        body = RegionBody(first, last, empty=not text.strip("{}; \t\n"))
        try:
            body.assigned = _Flow(self, body).statement(statement, set(), frozenset())
        except RecursionError:
            return None
        for name in body.used.keys() - body.inputs:
            variable = self.variable(name)
            if name not in body.written or not (
                variable and self.scopes.seen_outside(variable, self.start, self.end)
            ):
                body.scratch.add(name)
        return body


class _Flow:
    def __init__(self, place: CPlace, body: RegionBody) -> None:
        self.place, self.body = place, body

    def _outer(self, name: str, position: int) -> bool:
        variable = self.place.scopes.variable(name, position)
        if variable is None or self.place.start <= variable.position < self.place.end:
            return False
        self.body.used.setdefault(name, variable)
        return True

    def statement(self, node: Node | None, assigned: set[str], private: frozenset[str]) -> set[str]:
        """Follows one statement, and gives the names that are surely assigned after it."""
        if node is None:
            return assigned
        own: set[str] = set()
        for pragma in self.place.unit.governed.get(node.start_byte, ()):
            if _SHARED_LOOP.match(pragma) and (counter := _COUNTER.match(text_of(node))):
                own.add(counter[1])
            for clause, name in omp_names(pragma):
                if not self._outer(name, node.start_byte):
                    continue
                if clause != "private" and name not in private and name not in assigned:
                    self.body.inputs.add(name)
                if clause in ("private", "firstprivate"):
                    own.add(name)
        after = self._follow(node, assigned, private | own)
        return after - (own - assigned) if own else after

    def _follow(self, node: Node, assigned: set[str], private: frozenset[str]) -> set[str]:
        kind, child = node.type, node.child_by_field_name
        if kind == "compound_statement":
            for part in parts(node):
                jumped_to = part.type in ("case_statement", "labeled_statement")
                assigned = self.statement(part, set() if jumped_to else assigned, private)
        elif kind == "if_statement":
            assigned = self._expression(child("condition"), assigned, private)
            one = self.statement(child("consequence"), assigned, private)
            other = next(iter(parts(child("alternative"))), None)
            assigned = one & self.statement(other, assigned, private)
        elif kind == "for_statement":
            assigned = self._expression(child("initializer"), assigned, private)
            for name in ("condition", "body", "update"):
                self.statement(child(name), assigned, private)
        elif kind.endswith("_statement") and kind != "expression_statement":
            inner = assigned
            for part in parts(node):
                after = self.statement(part, inner, private)
                inner = after if kind == "case_statement" else inner
        else:
            assigned = self._expression(node, assigned, private)
        return assigned

    def _expression(
        self, root: Node | None, assigned: set[str], private: frozenset[str]
    ) -> set[str]:
        if root is None:
            return assigned
        if root.type in ("expression_statement", "comma_expression"):
            for part in parts(root):
                assigned = self._expression(part, assigned, private)
            return assigned
        pending, certain, added = [root], root, set()
        while pending:
            node = pending.pop()
            kind = node.type
            if kind in ("identifier", "type_identifier"):
                # A type's name may be a variable, because `(n) - 1` is parsed as a cast.
                name = text_of(node)
                outer = self._outer(name, node.start_byte)
                if outer and name not in assigned and name not in private:
                    self.body.inputs.add(name)
                continue
            for target in written_by(node, self.place.unit):
                name = text_of(target)
                if self._outer(name, target.start_byte) and name not in private:
                    self.body.written.add(name)
            if kind == "assignment_expression" and (array := _ELEMENT.match(text_of(node))):
                self.body.stored.add(array[1])
            if name := self._plain_assignment(node):
                value = node.child_by_field_name("right")
                if name in self.body.used and _ALLOCATION.search(text_of(value)):
                    self.body.allocated.add(name)
                if node == certain and value is not None:
                    added.add(name)
                    certain = value
                pending += [value] if value else []
            else:
                pending += reversed(node.named_children)
        return assigned | added if added else assigned

    def _plain_assignment(self, node: Node) -> str:
        if node.type != "assignment_expression" or field_text(node, "operator") != "=":
            return ""
        left = node.child_by_field_name("left")
        if left is None or left.type != "identifier":
            return ""
        return text_of(left) if self._outer(text_of(left), left.start_byte) else ""


def written_by(node: Node, unit: Unit) -> list[Node]:
    """The plain names that this one node may assign."""
    kind, child = node.type, node.child_by_field_name
    targets: list[Node | None]
    if kind == "assignment_expression":
        targets = [child("left")]
    elif kind in ("update_expression", "pointer_expression") and text_of(child("operator")) != "*":
        targets = [child("argument")]
    elif kind == "init_declarator" and field_text(node, "declarator").startswith("&"):
        targets = [child("value")]
    elif kind == "call_expression":
        name, arguments = split_name(child("function"))[1], parts(child("arguments"))
        indices = {0, 1} if name == "swap" else unit.by_reference.get(name, ())
        targets = [arguments[index] for index in indices if index < len(arguments)]
    else:
        return []
    names = []
    for target in targets:
        while target is not None and target.type == "parenthesized_expression":
            target = next(iter(parts(target)), None)
        if target is not None and target.type == "identifier":
            names.append(target)
    return names
