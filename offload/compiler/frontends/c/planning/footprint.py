"""Follows a statement once, to learn which elements it touches and how much work it is.

Integers and pointers are tracked through assignments and into calls, as terms (see indices.py).
Nothing else about a statement matters here: its text goes to the C++ compiler as it is.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from offload.compiler import algebra
from offload.compiler.frontends.c.analysis.lvalues import (
    CHANGES,
    STORES,
    UNEVALUATED,
    LvalueUse,
    changes,
    index_of,
    is_lvalue,
    origin,
    use_of,
    uses,
    whole,
)
from offload.compiler.frontends.c.analysis.program import RECURSION, CProgram
from offload.compiler.frontends.c.planning.indices import (
    Counter,
    Fit,
    Integer,
    LaunchInputs,
    Pointer,
    Storage,
    printed,
)
from offload.compiler.frontends.c.planning.loop_nests import GRID_AXES, CountedLoop, counted
from offload.compiler.frontends.c.planning.reach import is_pointer
from offload.compiler.frontends.c.reading import library
from offload.compiler.frontends.c.reading.tree import (
    LOOPS,
    UNKNOWN,
    CType,
    FunctionSymbol,
    Struct,
    Symbol,
    SyntaxNode,
    library_name,
    targets,
)
from offload.compiler.frontends.c.reading.types import common_type, integer_of, type_of
from offload.compiler.ir import Term

Value = Integer | Pointer | None

# Work is counted as in compiler/costs.py, where an addition is 1.
_ACCESS, _DIVISION, _FUNCTION, _UNSEEN_CALL = 2, 4, 12, 1000
_UNKNOWN_TRIPS = 50  # A loop whose head does not say how often it runs is taken to run so often.
_MOST_INLINED = 20_000  # Calls are followed until so many nodes have been visited.
_OWN = Pointer(None, None, ())


@dataclass(frozen=True)
class MemoryAccess:
    array: Storage
    offset: Term | None
    field: str | None
    writes: bool
    counters: tuple[Counter, ...]


@dataclass
class _Work:
    constant: float = 0
    terms: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return " + ".join([f"{self.constant:.1f}", *self.terms])


class Footprint:
    """`grid` has the loops at the top of the statement that a kernel would spread.

    `own` has the outer variables of which each thread has a copy.
    """

    def __init__(
        self,
        program: CProgram,
        statement: SyntaxNode,
        grid: Sequence[CountedLoop] = (),
        own: Iterable[Symbol] = (),
    ) -> None:
        self.program, self.statement = program, statement
        self.inputs = LaunchInputs()
        self.accesses: dict[MemoryAccess, None] = {}
        self.fits: dict[Fit, None] = {}
        self.axes: list[Counter] = []  # The counter of each loop of the grid.
        self.obstacle = ""  # This says why the accesses may not be all that matters.
        self.loop_work: dict[SyntaxNode, str] = {}  # The work of each loop, in C.
        self.guesses = False  # Whether the work depends on a count that is not known.
        self._grid = {loop.node: (n, loop) for n, loop in enumerate(grid, GRID_AXES - len(grid))}
        self._own = {*own, *(loop.index for loop in grid)}
        self._values: dict[Symbol, Value] = dict.fromkeys(self._own)
        self._counters: tuple[Counter, ...] = ()
        self._work, self._visited, self._depth = _Work(), 0, 0
        self._is_lent: dict[Symbol, bool] = {}
        self._changed: dict[Symbol, bool] = {}
        self._returned: list[Value] = []
        self._visit(statement)
        self.work = str(self._work)  # This is a `double` in C.

    def _is_inner(self, variable: Symbol) -> bool:
        is_callees = variable.function and not variable.function.holds(self.statement)
        return bool(is_callees) or variable in self._own or self.statement.holds(variable.node)

    # Statements

    def _visit(self, node: SyntaxNode) -> None:
        kind = node.kind
        if kind == "for_statement" and (loop := counted(node, self.program)):
            self._counted(loop)
        elif kind in LOOPS:
            self._repeated(node, node.children, None)
        elif kind == "declaration":
            for name in node.walk("identifier"):
                if variable := self.program.names.declared.get(name):
                    self._bind(variable, variable.value)
        elif kind == "return_statement":
            self._returned += [self._value(each) for each in node.children]
        elif kind == "compound_statement" and node.user.kind != "switch_statement":
            for child in node.children:
                self._visit(child)
        elif kind == "expression_statement":
            for child in node.children:
                self._value(child)
        elif kind.endswith(("_statement", "else_clause")):
            self.obstacle = self.obstacle or "it has a goto" * (kind == "goto_statement")
            self._in_any_order(node, node.children)
        else:
            self._value(node)

    def _in_any_order(self, node: SyntaxNode, parts: Sequence[SyntaxNode]) -> None:
        """Visits parts that may be skipped or repeated, so what any of them sets is unknown."""
        names = (name for name in node.walk("identifier") if name.variable)
        unknown = {name.variable: None for name in names if name.variable and _is_set(name)}
        for part in parts:
            self._values.update(unknown)
            self._visit(part)
        self._values.update(unknown)

    def _counted(self, loop: CountedLoop) -> None:
        node, body, code = loop.node, loop.node["body"], loop.index.type.code
        first = self._as(self._value(loop.first), loop.first, loop.index.type)
        self._in_any_order(node, ())
        both = common_type(loop.index.type, type_of(loop.bound))
        bound = self._as(self._value(loop.bound), loop.bound, both)
        if loop.step:
            self._value(loop.step)
        step: Term | None = algebra.const(loop.constant_step) if loop.constant_step else None
        count = None
        if node in self._grid:
            axis = self._grid[node][0]
            if not (isinstance(first, Integer) and first.term.op == "const"):
                first = Integer(self.inputs.add(f"ofl_nest.first[{axis}]"))
            step = step or self.inputs.add(f"ofl_nest.step[{axis}]")
            count = self.inputs.add(f"ofl_nest.count[{axis}]")
        elif isinstance(first, Integer) and isinstance(bound, Integer) and code and step:
            count, step = self._trips(loop, algebra.subtract(bound.term, first.term), step.data)
            first = replace(first, fits=first.fits | bound.fits)
        outer, index = self._counters, None
        if count and step and isinstance(first, Integer):
            counter = self.inputs.counter(count)
            self._counters += (counter,)
            self.axes += [counter] * (node in self._grid)
            moved = self.inputs.product(counter.variable, step)
            index = replace(first, term=algebra.add(first.term, moved)) if moved else None
        self._repeated(node, [body], count, {loop.index: index})
        self._counters = outer

    def _trips(self, loop: CountedLoop, span: Term, step: int) -> tuple[Term | None, Term]:
        """A count and a step that give all the values of an inner loop's index, and maybe more."""
        sign, test = 1 if step > 0 else -1, loop.comparison
        if test[0] != "<>"[step < 0] and not (test == "!=" and step == sign):
            return None, algebra.ONE
        count = algebra.add(algebra.multiply(span, sign), int(test in ("<=", ">=")))
        if step == sign or not self.inputs.is_fixed(count):
            return count, algebra.const(sign)
        return self.inputs.add(
            f"({printed(count)} + {abs(step) - 1}) / {abs(step)}"
        ), algebra.const(step)

    def _repeated(
        self,
        loop: SyntaxNode,
        parts: Sequence[SyntaxNode],
        count: Term | None,
        index: dict[Symbol, Value] | None = None,
    ) -> None:
        outer, self._work = self._work, _Work(1)
        if index is None:
            self._in_any_order(loop, parts)
        else:
            self._values.update(index)
            self._visit(*parts)
            self._in_any_order(loop, ())
        self.guesses |= count is None
        trips = f"ofl::trips_or_none({printed(count)})" if count else _UNKNOWN_TRIPS
        if (
            loop.directive("for")
            and loop not in self._grid
            and self.statement.directive("parallel")
        ):
            trips = f"{trips} / ofl::team.size"
        self.loop_work[loop] = f"{trips} * ({self._work})"
        outer.terms.append(self.loop_work[loop])
        self._work = outer

    def _bind(self, variable: Symbol, value: SyntaxNode | None) -> None:
        self._values[variable] = self._initial(variable, value) if value else None

    def _initial(self, variable: Symbol, value: SyntaxNode) -> Value:
        """The value that a variable is given, or for a reference the address."""
        if not variable.type.is_reference:
            return self._as(self._value(value), value, variable.type)
        if is_lvalue(value.bare):
            place = self._address(value.bare)
            self._record(place, writes=False)  # A constant reference may be bound to a copy.
            return place
        self._value(value)
        return None if value.bare.kind == "conditional_expression" else _OWN

    # Expressions

    def _value(self, node: SyntaxNode) -> Value:
        node = node.bare
        kind, sign = node.kind, node.operator
        self._visited += 1
        if (not node.children or kind in UNEVALUATED) and (number := integer_of(node)) is not None:
            return Integer(algebra.const(number))
        if is_lvalue(node):
            return self._load(node)
        if kind == "pointer_expression":
            return self._address(node["argument"].bare)
        if kind == "call_expression":
            return self._call(node)
        if kind == "cast_expression":
            return self._as(self._value(node["value"]), node["value"], type_of(node))
        if kind in ("assignment_expression", "update_expression"):
            return self._store(node)
        self._work.constant += _DIVISION if sign in ("/", "%") else bool(sign)
        if kind == "conditional_expression" or sign in ("&&", "||"):
            self._in_any_order(node, node.children)
        elif kind not in UNEVALUATED:
            values = [self._value(child) for child in node.children]
            if kind == "unary_expression" and sign == "-":
                return self._binary(node, Integer(algebra.ZERO), *values)
            return self._binary(node, *values) if kind == "binary_expression" else None
        return None

    def _binary(self, node: SyntaxNode, left: Value, right: Value) -> Value:
        sign, type_ = node.operator, type_of(node)
        if type_.layers:
            pointer, by = (left, right) if isinstance(left, Pointer) else (right, left)
            return self._stepped(pointer, by, -1 if sign == "-" else 1)
        if not (isinstance(left, Integer) and isinstance(right, Integer) and type_.is_integer):
            return None
        a, b = left.term, right.term
        term: Term | None = None
        if sign in ("+", "-"):
            term = algebra.add(a, b) if sign == "+" else algebra.subtract(a, b)
        elif sign == "*":
            term = self.inputs.product(a, b)
        elif sign == "<<" and b.op == "const" and 0 <= b.data < 32:
            term = self.inputs.product(a, algebra.const(1 << b.data))
        elif sign in ("/", "%", "<<", ">>", "&") and all(map(self.inputs.is_fixed, (a, b))):
            term = self.inputs.fixed_operation(sign, a, b, type_.code)
        if term is None:
            return None
        made = Integer(term, left.fits | right.fits)
        wraps = type_.code.startswith("u")  # The overflow of a signed type is undefined.
        return self.inputs.converted(made, "", type_.code, self._counters) if wraps else made

    def _stepped(self, pointer: Value, by: Value, sign: int = 1) -> Pointer | None:
        if not isinstance(pointer, Pointer):
            return None
        step = pointer.steps[0] if pointer.steps else None
        term = step and isinstance(by, Integer) and self.inputs.product(by.term, step)
        if not term or not isinstance(by, Integer):
            return pointer.moved(None)
        return pointer.moved(replace(by, term=algebra.multiply(term, sign)))

    def _as(self, value: Value, source: SyntaxNode, wanted: CType) -> Value:
        """A value after its conversion to a type."""
        given = type_of(source)
        if isinstance(value, Integer) and wanted.is_integer:
            return self.inputs.converted(value, given.code, wanted.code, self._counters)
        if not isinstance(value, Pointer) or not wanted.layers:
            return None
        is_alike = wanted.base == given.base != UNKNOWN or (
            wanted.base == UNKNOWN and source.user.kind == "argument_list"
        )
        if not is_alike and value.array:
            return None
        return replace(value, steps=self._steps(wanted))

    def _steps(self, type_: CType, outer: Symbol | None = None) -> tuple[Term | None, ...]:
        """The steps of a pointer type. An `outer` variable's extents are as it was declared."""
        steps: list[Term | None] = [algebra.ONE]
        for level, layer in reversed([*enumerate(type_.layers[1:])]):
            size = layer.get("size") if layer else None
            if outer and type_.has_variable_rows:
                extent: Value = Integer(self.inputs.add((outer, level)))
            elif size and (number := integer_of(size)):
                extent = Integer(algebra.const(number))
            else:
                extent = self._value(size) if size else None
            is_exact = isinstance(extent, Integer) and not extent.fits
            known = extent.term if isinstance(extent, Integer) and is_exact else None
            steps.insert(0, known and steps[0] and self.inputs.product(known, steps[0]))
        return tuple(steps)

    def _load(self, lvalue: SyntaxNode) -> Value:
        variable, type_ = lvalue.variable, type_of(lvalue)
        place = self._address(lvalue)
        if type_.is_array and not (variable and is_pointer(variable)):
            return place and replace(place, steps=place.steps[1:])
        self._record(place, writes=False)
        self._work.constant += 0 if variable else _ACCESS
        holder = origin(lvalue).variable
        if not holder or any(lvalue.walk("subscript_expression")):
            return None
        if self._is_inner(holder) or holder in self._values or self._is_changed(holder):
            return _OWN if type_.is_array and self._is_inner(holder) else self._tracked(variable)
        if self._depth and not variable:
            return None
        if variable and type_.layers:
            return Pointer(
                Storage(variable, True), Integer(algebra.ZERO), self._steps(type_, variable)
            )
        return Integer(self.inputs.add(variable or lvalue)) if type_.is_integer else None

    def _is_changed(self, variable: Symbol) -> bool:
        if variable not in self._changed:
            self._changed[variable] = changes(variable, self.statement)
        return self._changed[variable]

    def _tracked(self, variable: Symbol | None) -> Value:
        """The value that a variable was last given, unless a pointer may have changed it since."""
        if not variable or (variable.type.is_reference and variable not in self._own):
            return None
        if variable not in self._own:
            self._is_lent[variable] = self.program.flow.is_lent(variable)
        elif variable not in self._is_lent:
            self._is_lent[variable] = LvalueUse.ADDRESS in uses(variable, self.statement)
        return None if self._is_lent[variable] else self._values.get(variable)

    def _address(self, lvalue: SyntaxNode) -> Pointer | None:
        """The address of an lvalue, with the steps of a pointer to it."""
        pointer_type = replace(type_of(lvalue), layers=(None, *type_of(lvalue).layers))
        if variable := lvalue.variable:
            if not self._is_inner(variable):
                steps = () if is_pointer(variable) else self._steps(pointer_type)
                return Pointer(Storage(variable, False), Integer(algebra.ZERO), steps)
            is_bound = variable.type.is_reference and variable not in self._own
            place = self._values.get(variable) if is_bound else _OWN
            return place if isinstance(place, Pointer) else None
        if not is_lvalue(lvalue):
            self._value(lvalue)
            return None if lvalue.kind == "conditional_expression" else _OWN
        inner = lvalue["argument"].bare
        base = self._address(inner) if lvalue.operator == "." else self._value(inner)
        if lvalue.kind == "subscript_expression":
            return self._stepped(base, self._value(index_of(lvalue)))
        if not isinstance(base, Pointer):
            return None
        if lvalue.kind != "field_expression" or base.field is not None or not base.array:
            return base
        name, struct = lvalue["field"].text, type_of(inner).base
        if base.offset == Integer(algebra.ZERO) and type_of(lvalue).is_array:
            array = replace(base.array, fields=(*base.array.fields, name))
            return Pointer(array, base.offset, self._steps(pointer_type))
        return replace(
            base, field=name if isinstance(struct, Struct) and not struct.is_union else ""
        )

    def _record(self, place: Pointer | None, writes: bool) -> None:
        if place is None:
            self.obstacle = self.obstacle or "it follows a pointer that could lead anywhere"
        elif place.array:
            offset = place.offset.term if place.offset else None
            self.accesses[
                MemoryAccess(place.array, offset, place.field, writes, self._counters)
            ] = None
            self.fits.update(dict.fromkeys(place.offset.fits if place.offset else ()))

    def _store(self, node: SyntaxNode) -> Value:
        target, source = node.children[0].bare, node.get("right")
        value = self._value(source) if source else None
        self._record(self._address(target) if is_lvalue(target) else None, writes=True)
        self._work.constant += (node.operator != "=") + (0 if target.variable else _ACCESS)
        variable = target.variable
        if not variable or variable.type.is_reference:
            return None
        is_plain = source and node.operator == "="
        self._values[variable] = (
            self._as(value, source, variable.type) if source and is_plain else None
        )
        return self._values[variable]

    def _call(self, call: SyntaxNode) -> Value:
        arguments, functions = call["arguments"].children, targets(call)
        if functions:
            values = [self._inlined(call, each) for each in functions]
            return values[0] if len(values) == 1 else None
        name = library_name(call)
        values = [self._value(each) for each in arguments]
        self._work.constant += _FUNCTION if name.rstrip("f") in library.MATHEMATICS else 1
        if name and name not in library.PURE:
            self.obstacle = self.obstacle or f"it calls {name}"
            self._in_any_order(call, ())
        if name == "omp_get_thread_num":  # The first thread stands for all in an estimate of work.
            return Integer(algebra.ZERO)
        if name in ("omp_get_num_threads", "omp_get_max_threads"):
            return Integer(self.inputs.add("ofl::team.size"))
        terms = [each.term for each in values if isinstance(each, Integer) and not each.fits]
        if name in ("min", "max") and len(terms) == 2 and all(map(self.inputs.is_fixed, terms)):
            code = type_of(call).code
            return (
                Integer(self.inputs.fixed_operation(name, terms[0], terms[1], code))
                if code
                else None
            )
        return None

    def _inlined(self, call: SyntaxNode, function: FunctionSymbol) -> Value:
        arguments, body = call["arguments"].children, function.node["body"]
        if RECURSION in self.program.features(body) or self._visited > _MOST_INLINED:
            self.obstacle = self.obstacle or f"its call of {function.name} is too deep to follow"
            self._work.constant += _UNSEEN_CALL
            self.guesses = True
            return None
        pairs = [*zip(function.parameters, arguments, strict=False)]
        given = [
            self._value(value) if not each.type.is_reference else self._initial(each, value)
            for each, value in pairs
        ]
        self._values.update(dict.fromkeys(function.parameters))
        for (each, source), value in zip(pairs, given, strict=True):
            self._values[each] = (
                value if each.type.is_reference else self._as(value, source, each.type)
            )
        self._in_any_order(call, ())
        outer, self._returned = self._returned, []
        self._depth += 1
        self._visit(body)
        self._depth -= 1
        results, self._returned = self._returned, outer
        last = body.children[-1] if body.children else body
        if len(results) != 1 or last.kind != "return_statement" or not last.children:
            return None
        return self._as(results[0], last.children[0], function.result)


def _is_set(name: SyntaxNode) -> bool:
    """Whether a mention may give its variable another value. A reference is never bound again."""
    assert name.variable
    use = use_of(whole(name))
    is_rebound = use in STORES or (use in CHANGES and not name.variable.type.is_array)
    return is_rebound and use is not LvalueUse.NONE and not name.variable.type.is_reference
