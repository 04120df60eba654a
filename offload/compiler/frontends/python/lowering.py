"""Turns the longest run of statements that it can into a procedure."""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from offload.backends.target import CodeTarget
from offload.compiler import algebra
from offload.compiler.frontends.python import arrays
from offload.compiler.frontends.python.attributes import Attributes
from offload.compiler.frontends.python.builder import Decisions, IRBuilder, WillFail
from offload.compiler.frontends.python.inputs import Inputs
from offload.compiler.frontends.python.liveness import names_assigned
from offload.compiler.frontends.python.scopes import Activation
from offload.compiler.frontends.python.source import FunctionSource
from offload.compiler.frontends.python.statements import RESULT, StatementReader
from offload.compiler.frontends.python.values import (
    KINDS,
    NONE,
    PYTHON_KINDS,
    PYTHON_TYPES,
    SOME_VIEW,
    ArrayView,
    Held,
    Known,
    Number,
    Unusable,
    describe,
    dtype_of,
)
from offload.compiler.ir import (
    INDEX,
    Alias,
    Assign,
    Labelled,
    Leave,
    NotCompilable,
    Procedure,
    SourceLine,
    Symbol,
    Tensor,
    Term,
)
from offload.compiler.launcher import Execution

_MOST_PASSES = 60
_END = 0  # This is the label at the end of a region.
LAST = "."  # Under this key an outcome has the position of the last statement that has run.


class Handover:
    """Turns what one run has left behind into Python values."""

    def __init__(self, execution: Execution, given: tuple[Any, ...], kept: tuple[Any, ...]):
        self.execution, self.kept = execution, kept
        self._given = given
        self._made: dict[Any, Any] = {}

    def array(self, tensor: Tensor, view: object) -> Any:
        """An input or another output is that very object. `view` is the identity of a view."""
        words = self.execution.words(tensor)
        key = *words, tensor.dtype, view
        if (made := self._made.get(key)) is None:
            is_input = view is None and self.execution.is_whole_input(words)
            made = self._given[words[0] - 1] if is_input else self.execution.array(tensor)
            self._made[key] = made
        return made


Output = Callable[[Handover], Any]


class RegionExit(NamedTuple):
    """One way for a region to end."""

    position: int  # This is that of the last statement that has run.
    variables: dict[str, Output]
    attributes: list[tuple[int, str, Output]]  # Each has the position of its object in `kept`.


@dataclass
class Lowered:
    """A region as IR."""

    procedure: Procedure
    builder: IRBuilder
    count: int  # It covers this many statements.
    exits: list[RegionExit]
    chosen_exit: Term


@dataclass
class Declined:
    """Why the first statement was not compiled. `inputs` has what the reason depends on."""

    reason: str
    line: SourceLine
    inputs: Inputs
    is_lasting: bool = True


def lower(
    source: FunctionSource,
    body: list[ast.stmt],
    target: CodeTarget,
    local: Mapping[str, Any],
    module: dict[str, Any],
) -> Lowered | Declined:
    """The region that starts with the first of some statements, for the variables at hand."""
    count, decisions = len(body), Decisions()
    while True:
        inputs = Inputs(target, local, module)
        try:
            result, position = _settled(source, body[:count], inputs, decisions)
        finally:
            inputs.close()
        count = min(position, count - 1)
        if isinstance(result, Lowered) or not count:
            return result


def _settled(
    source: FunctionSource, body: list[ast.stmt], inputs: Inputs, decisions: Decisions
) -> tuple[Lowered | Declined, int]:
    """Reads statements until a pass makes no decision. It also gives the last one's position."""
    attributes = Attributes(inputs)
    for _ in range(_MOST_PASSES):
        attempt = _Attempt(source, body, builder := IRBuilder(inputs, attributes, decisions))
        try:
            result = attempt.run()
        except (NotCompilable, RecursionError) as error:
            is_lasting = not isinstance(error, WillFail)
            return Declined(str(error), builder.line, inputs, is_lasting), attempt.position
        if not builder.again:
            return result, attempt.position
    return Declined("the types in it do not settle", builder.line, inputs), attempt.position


class _Attempt:
    """One pass over a region."""

    def __init__(self, source: FunctionSource, body: list[ast.stmt], builder: IRBuilder) -> None:
        self.builder, self.position = builder, 0
        self._body, self._source = body, source
        captured = names_assigned(body).intersection(source.code.co_cellvars)
        self._scope = Activation(source, captured=captured)
        self._outputs: list[Symbol] = []
        self._exits: list[RegionExit] = []
        self._chosen = algebra.variable("chosen_exit", INDEX)

    def run(self) -> Lowered:
        builder = self.builder
        reader = StatementReader(builder, self._scope, self._leave)
        with builder.nested(is_certain=True) as body:
            for self.position, statement in enumerate(self._body):  # noqa: B020
                if not reader.statement(statement):
                    break
            else:
                self._leave(statement)
        if not self._exits:
            raise NotCompilable("the code never ends")
        builder.attributes.require_no_other_way()
        for contents in builder.faulting:
            if not contents.weights:
                arrays.demand(builder, contents)
        builder.emit(Labelled(tuple(body), _END))
        outputs = (*self._outputs, *[self._chosen] * (len(self._exits) > 1))
        inputs = tuple(builder.inputs.symbols)
        procedure = Procedure(inputs, outputs, (), builder.overlaps, builder.finish())
        return Lowered(procedure, builder, self.position + 1, self._exits, self._chosen)

    def _leave(self, node: ast.stmt, result: Any = None) -> None:
        live = self._source.liveness.after.get(node, frozenset())
        assigned = names_assigned(self._body[: self.position + 1])
        values = {n: x for n, x in self._scope.variables.items() if n in live and n in assigned}
        # A variable that nothing reads again lets go of its old value, which may be a large array.
        dead = (assigned & self._source.locals) - live
        values |= {name: NONE for name in dead if self.builder.inputs.sample(f"{name!r} in local")}
        if result is not None:
            values[RESULT] = result
        outputs = {name: self._output(values[name]) for name in sorted(values)}
        variables, keep = self._scope.variables, self.builder.inputs.keep
        stores = [
            (keep(owner), attribute, self._output(variables[name]))
            for name, (owner, attribute) in self.builder.attributes.assigned.items()
            if name in variables
        ]
        self.builder.emit(Assign(self._chosen, algebra.const(len(self._exits))), Leave(_END))
        self._exits.append(RegionExit(self.position, outputs, stores))

    def _output(self, value: Any) -> Output:
        builder = self.builder
        if isinstance(value, Number):
            return self._number(value)
        if isinstance(value, ArrayView):
            if (view := value.identity) is SOME_VIEW:
                raise NotCompilable("which view a variable holds depends on the path of the code")
            base = arrays.demand(builder, value.contents)
            if value.contents.shape[1:] and base not in builder.inputs.symbols:
                value.contents.order()  # Whatever runs next can see how the array lies in memory.
            tensor = builder.tensor(value.dtype, value.shape, unit=False)
            builder.emit(Alias(tensor, base, *arrays.strides_of(value, base)))
            self._outputs.append(tensor)
            return lambda handover: handover.array(tensor, view)
        if type(value) is tuple:
            items = [self._output(each) for each in value]
            return lambda handover: tuple([each(handover) for each in items])
        if isinstance(value, Known):
            constant = value.value
            return lambda handover: constant
        if isinstance(value, Held):
            position = builder.inputs.keep(value)
            return lambda handover: handover.kept[position]
        reason = value.reason if isinstance(value, Unusable) else f"{describe(value)} is used later"
        raise NotCompilable(reason)

    def _saved(self, value: Term) -> Term:
        if value.op == "var" and value not in self.builder.counters:
            self._outputs.append(value)
            return value
        self._outputs.append(variable := self.builder.variable(value.dtype))
        self.builder.emit(Assign(variable, value))
        return variable

    def _number(self, value: Number) -> Output:
        variable, tag = self._saved(value.term), value.tag and self._saved(value.tag)
        first = value.kinds[0]

        def output(handover: Handover) -> Any:
            execution = handover.execution
            kind = first if tag is None else KINDS[execution.number(tag)]
            if kind == variable.dtype:
                return execution.element(variable)
            found = execution.number(variable)
            if PYTHON_KINDS.get(kind) == variable.dtype:
                return found.item()
            found = (found if dtype_of(kind)[0] == "c" else found.real).astype(dtype_of(kind))
            return PYTHON_TYPES[kind](found) if kind in PYTHON_TYPES else found

        return output
