"""Reads statements, and inlines the user's functions."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import numpy as np

from offload.compiler import algebra
from offload.compiler.frontends.python import arrays, builtin, calls, indexing, joins, numbers
from offload.compiler.frontends.python.attributes import calls_setter, is_simply_stored
from offload.compiler.frontends.python.builder import IRBuilder
from offload.compiler.frontends.python.expressions import ExpressionReader
from offload.compiler.frontends.python.joins import Arrival, LoopHead
from offload.compiler.frontends.python.liveness import names_assigned
from offload.compiler.frontends.python.registry import FUNCTIONS, items_of
from offload.compiler.frontends.python.scopes import Activation, parameters_of, settled
from offload.compiler.frontends.python.source import source_of, source_of_sum
from offload.compiler.frontends.python.values import (
    NONE,
    ArrayView,
    Held,
    Iteration,
    Masked,
    Number,
    Unusable,
    describe,
)
from offload.compiler.ir import INDEX, For, Forever, If, Labelled, Leave, NotCompilable, Term
from offload.compiler.proofs import facts_in, range_facts
from offload.runtime.call import packages
from offload.runtime.call.attributes import attributes_of

_DEEPEST_CALL = 12
_MOST_STATEMENTS = 3000
RESULT = "return"  # This is the name under which a function's value arrives at its end.


@dataclass
class Destination:
    """A place that jumps lead to, with the paths that have arrived."""

    label: int
    arrivals: list[Arrival] = field(default_factory=list)


class StatementReader(ExpressionReader):
    """For one call of a function. `on_return` takes the value of each `return` statement."""

    def __init__(
        self, builder: IRBuilder, scope: Activation, on_return: Callable[[Any, Any], None]
    ):
        super().__init__(builder, scope)
        self._on_return = on_return
        # Each enclosing loop has a destination for `break`, and one for `continue`.
        self._loops: list[tuple[Destination, Destination]] = []

    def block(self, body: list[ast.stmt]) -> bool:
        """Reads statements, and says whether control can reach their end."""
        return all(map(self.statement, body))

    def statement(self, node: ast.stmt) -> bool:
        """Reads one statement, and says whether control can reach its end."""
        self.at(node)
        method = getattr(self, f"_read_{type(node).__name__.lower()}", None)
        if method is None:
            raise NotCompilable(f"the compiler has no {type(node).__name__.lower()} statements")
        self.builder.lines.append(self.builder.line)
        if len(self.builder.lines) > _MOST_STATEMENTS:
            raise NotCompilable("the code is too long once it is inlined")
        return method(node) is not False

    def _read_pass(self, node: ast.Pass) -> None:
        pass

    def _read_expr(self, node: ast.Expr) -> None:
        self.value(node.value)

    def _read_assign(self, node: ast.Assign) -> None:
        if self._keeps_extreme(node):
            return
        value = self.value(node.value)
        self.at(node)
        if len(node.targets) > 1:
            value = settled(self.builder, value)
        for target in node.targets:
            self.assign(target, value)

    def _keeps_extreme(self, node: ast.Assign) -> bool:
        """Reads `m = max(m, x)` as `if x > m: m = x`, which is a reduction whatever m's type."""
        match node:
            case ast.Assign(
                [ast.Name(name)],
                ast.Call(ast.Name("max" | "min") as callee, [ast.Name(same) as first, second], []),
            ) if name == same and not isinstance(second, ast.Starred):
                function, best = getattr(self.value(callee), "original", None), self.value(first)
            case _:
                return False
        if function not in (max, min) or not isinstance(best, Number) or len(best.kinds) == 1:
            return False
        other = settled(self.builder, builtin.a_number(self.builder, self.value(second)))
        beats = numbers.operate(
            self.builder, "greater" if function is max else "less", [other, best]
        )

        def take() -> bool:
            self.scope.bind(self.builder, name, other)
            return True

        return self._branch(node, numbers.truth(beats), take, lambda: True)

    def _read_annassign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self.assign(node.target, self.value(node.value))

    def assign(self, target: ast.expr, value: Any) -> None:
        """Assigns to any target."""
        builder = self.builder
        if isinstance(target, ast.Name):
            self.scope.bind(builder, target.id, value)
        elif isinstance(target, ast.Subscript):
            owner, key = self.value(target.value), self.value(target.slice)
            self.at(target)
            self._set_item(owner, key, value)
        elif isinstance(target, ast.Tuple | ast.List):
            items = settled(builder, self._unpacked(value, len(target.elts)))
            for each, item in zip(target.elts, items, strict=True):
                self.assign(each, item)
        elif isinstance(target, ast.Attribute):
            owner = self.value(target.value)
            self.at(target)
            self._set_attribute(owner, target.attr, value)
        else:
            raise NotCompilable("it assigns to a starred name")

    def _set_attribute(self, owner: Any, name: str, value: Any) -> None:
        builder = self.builder
        if isinstance(owner, Held) and calls_setter(owner.sample, name):
            self.inline(builder.read_input(f"type({owner.slot}).{name}.fset"), [owner, value], {})
            return
        if not isinstance(owner, Held) or not is_simply_stored(owner.sample, name):
            raise NotCompilable(f"it assigns to {name} of {describe(owner)}")
        # What has been read under this name so far may be the same attribute, by another path.
        builder.again |= not builder.attributes.is_assigned(name)
        variable = builder.attributes.assign(owner, name)
        for loop in builder.open_loops:
            builder.decide("stores", loop, variable)
        builder.attribute_stores += 1
        self.scope.bind(builder, variable, value)

    def _unpacked(self, value: Any, count: int) -> tuple[Any, ...]:
        items = items_of(self.builder, value)
        if isinstance(value, ArrayView):
            rows = builtin.iteration_of(self.builder, value)
            if isinstance(rows, Iteration) and self.builder.prover.equal(
                rows.count, algebra.const(count)
            ):
                items = tuple(rows.item(algebra.const(at)) for at in range(count))
        if items is None or len(items) != count:
            raise NotCompilable(f"{describe(value)} cannot be unpacked into {count} targets")
        return items

    def _set_item(self, owner: Any, key: Any, value: Any) -> None:
        if not isinstance(owner, ArrayView):
            raise NotCompilable(f"it assigns to an item of {describe(owner)}")
        items = items_of(self.builder, value)
        if items and all(isinstance(each, Number) for each in items):
            value = FUNCTIONS[np.array](self.builder, items, owner.dtype)
        indexing.set_item(self.builder, owner, self.subscript(key), value)

    def _read_augassign(self, node: ast.AugAssign) -> None:
        target, owner, key = node.target, None, None
        if isinstance(target, ast.Name):
            old = self.scope.read(self.builder, target.id)
        elif isinstance(target, ast.Subscript):
            owner, key = self.value(target.value), settled(self.builder, self.value(target.slice))
            self.at(target)
            old = self.item(owner, key)
        else:
            assert isinstance(target, ast.Attribute)
            old = self.attribute(owner := self.value(target.value), target.attr)
        stores, operand = self.builder.attribute_stores, self.value(node.value)
        self.at(node)
        if isinstance(node.op, ast.MatMult):
            raise NotCompilable("the compiler has no @=")
        if isinstance(operand, ArrayView) and items_of(self.builder, old) is not None:
            raise NotCompilable("a list is updated in place by an array")
        new = self.binary(node.op, old, operand)
        if isinstance(old, Masked):
            keeps_kind = np.can_cast(arrays.kinds_of(new)[0], old.values.dtype, "same_kind")
            if not isinstance(owner, ArrayView) or not keeps_kind:
                raise NotCompilable("a selection by a mask is updated in place")
        if not isinstance(old, ArrayView):
            if isinstance(target, ast.Subscript):
                self._set_item(owner, key, new)
            elif isinstance(target, ast.Attribute):
                self._set_attribute(owner, target.attr, new)
            else:
                self.assign(target, new)
            return
        # Python stores the array back where it came from, which must change nothing.
        if isinstance(owner, ArrayView):
            is_idle = old.contents is owner.contents
        elif isinstance(owner, Held) and isinstance(target, ast.Attribute):
            is_own = target.attr in attributes_of(owner.sample)
            is_idle = is_own and is_simply_stored(owner.sample, target.attr)
            if not is_idle or self.builder.attribute_stores != stores:
                calls.update(self.builder, old, new)
                self._set_attribute(owner, target.attr, old)
                return
        else:
            is_idle = owner is None or (
                isinstance(owner, Held) and type(owner.sample) in (list, dict)
            )
        if not is_idle:
            raise NotCompilable(
                "an update in place is followed by an assignment that has an effect"
            )
        calls.update(self.builder, old, new)

    def _read_return(self, node: ast.Return) -> bool:
        value = NONE if node.value is None else settled(self.builder, self.value(node.value))
        self.at(node)
        self._on_return(node, value)
        return False

    def _read_assert(self, node: ast.Assert) -> None:
        if __debug__:
            self.builder.require(self.condition(node.test), None, "an assertion fails")

    def _read_raise(self, node: ast.Raise) -> None:
        self.builder.require(algebra.FALSE, None, "the code raises an exception")

    def _arrival(self) -> Arrival:
        return dict(self.scope.variables), self.builder.gap()

    def _jump(self, destination: Destination) -> bool:
        destination.arrivals.append(self._arrival())
        self.builder.emit(Leave(destination.label))
        return False

    def _read_break(self, node: ast.Break | ast.Continue) -> bool:
        if not self._loops:
            raise NotCompilable("it leaves a loop that Python runs")
        return self._jump(self._loops[-1][isinstance(node, ast.Continue)])

    _read_continue = _read_break

    def _join(self, node: ast.stmt, arrivals: list[Arrival], live: frozenset[str]) -> bool:
        self.at(node)
        return joins.join(self.builder, self.scope, arrivals, live)

    def _read_if(self, node: ast.If) -> bool:
        test = self.condition(node.test)
        return self._branch(
            node, test, lambda: self.block(node.body), lambda: self.block(node.orelse)
        )

    def _branch(self, node: ast.stmt, test: Term, *arms: Callable[[], bool]) -> bool:
        builder, before = self.builder, self.scope.variables
        if (decision := builder.decision_of(test)) is not None:
            return arms[not decision]()
        arrivals, bodies = [], []
        for holds, arm in zip((True, False), arms, strict=True):
            self.scope.variables = dict(before)
            with builder.nested(facts_in(test, holds)) as body:
                if arm():
                    arrivals.append(self._arrival())
            bodies.append(tuple(body))
        self.at(node)
        builder.emit(If(test, *bodies))
        return self._join(node, arrivals, self.scope.source.liveness.after[node])

    def _iterate(self, node: ast.For | ast.While, done: Destination) -> bool:
        """Reads a loop's body once, and says whether control can reach its end."""
        liveness, again = self.scope.source.liveness, Destination(self.builder.serial())
        self._loops.append((done, again))
        with self.builder.nested() as body:
            if self.block(node.body):
                again.arrivals.append(self._arrival())
        self._loops.pop()
        self.builder.emit(Labelled(tuple(body), again.label))
        return self._join(node, again.arrivals, liveness.after_body[node])

    def _finish_loop(self, node: ast.stmt, body: list[Any], done: Destination) -> bool:
        self.at(node)
        self.builder.emit(Labelled(tuple(body), done.label))
        return self._join(node, done.arrivals, self.scope.source.liveness.after[node])

    def _read_while(self, node: ast.While) -> bool:
        builder, scope, done = self.builder, self.scope, Destination(self.builder.serial())
        carried = (
            names_assigned(node.body) & scope.source.liveness.at_start[node] & scope.source.locals
        )
        head, outer = LoopHead(builder, scope, builder.site(), carried), builder.loops
        builder.loops, builder.has_loop = (*outer, done.label), True
        with builder.nested() as body:
            test, before = self.condition(node.test), dict(scope.variables)
            if test is not algebra.TRUE:
                with builder.nested() as ending:
                    if self.block(node.orelse):
                        self._jump(done)
                builder.emit(If(algebra.negation(test), tuple(ending)))
            scope.variables = before
            with builder.prover.assuming(builder.steady(facts_in(test))):
                if self._iterate(node, done):
                    head.go_round()
        head.close()
        builder.loops = outer
        self.at(node)
        return self._finish_loop(node, [Forever(tuple(body), line=builder.line)], done)

    def _read_for(self, node: ast.For) -> bool:
        builder, done = self.builder, Destination(self.builder.serial())
        run = builtin.iteration_of(builder, self.value(node.iter))
        before = dict(self.scope.variables)
        self.at(node)
        if isinstance(run, Iteration):
            head = self._head_of(node, run)
        else:
            run = settled(builder, run)
        with builder.nested() as body:
            ends = (
                self._count(node, run, head, done)
                if isinstance(run, Iteration)
                else self._unroll(node, run, done)
            )
            if ends and self.block(node.orelse):
                done.arrivals.append(self._arrival())
            elif isinstance(run, Iteration):  # Only breaks arrive.
                for arrival in done.arrivals:
                    joins.detach(builder, arrival, before)
        return self._finish_loop(node, body, done)

    def _unroll(self, node: ast.For, items: tuple[Any, ...], done: Destination) -> bool:
        path = self.scope.path
        try:
            for position, item in enumerate(items):
                self.scope.path = (*path, position)
                self.assign(node.target, item)
                if not self._iterate(node, done):
                    return False
        finally:
            self.scope.path = path
        return True

    def _head_of(self, node: ast.For, run: Iteration) -> LoopHead:
        """If the loop is sure to run, a variable that every iteration sets anew is not carried."""
        builder, source = self.builder, self.scope.source
        assigned = names_assigned([node.target, *node.body]) & source.locals
        carried = assigned & source.liveness.at_start[node]
        later = assigned & source.liveness.after_body[node]
        if later - carried and not builder.prover.at_most(1, run.count):
            carried = later
        return LoopHead(builder, self.scope, builder.site(), carried)

    def _count(self, node: ast.For, run: Iteration, head: LoopHead, done: Destination) -> bool:
        builder, scope, outer = self.builder, self.scope, self.builder.loops
        counter, before = builder.variable(INDEX), dict(scope.variables)
        builder.counters.add(counter)
        later = names_assigned([node.target, *node.body]) & scope.source.liveness.after_body[node]
        final = algebra.substitution({counter: algebra.subtract(run.count, 1)})
        if (size := numbers.magnitude(builder, run.count)) is not None:
            builder.magnitudes[counter] = size
        builder.loops, builder.has_loop = (*outer, done.label), True
        with builder.nested(range_facts(counter, run.count)) as body:
            self.assign(node.target, run.item(counter))
            goes_round, last = self._iterate(node, done), scope.variables
            if goes_round:
                for name in sorted((later & scope.source.locals) - head.names):
                    before[name] = head.outliving(last[name], counter, final)
                head.go_round()
        head.close()
        builder.loops, scope.variables = outer, before
        self.at(node)
        builder.emit(For(tuple(body), counter, run.count, promised=run.promised))
        for name in sorted(head.names & {*later, *scope.attributes()}) if goes_round else ():
            if head.is_mixed(name) and builder.prover.at_most(1, run.count):
                before[name] = head.narrowed(name, last[name])
        return goes_round or not builder.prover.at_most(1, run.count)

    def inline(self, function: Held, args: list[Any], keywords: dict[str, Any]) -> Any:
        builder, sample = self.builder, getattr(function, "sample", None)
        if type(sample) is not FunctionType or not packages.is_users(packages.package_of(sample)):
            raise NotCompilable(f"it calls {describe(function)}")
        builder.inputs.expect(
            f"{function.slot}.__code__ is {builder.inputs.constant(sample.__code__)}"
        )
        if sum(isinstance(each, tuple) for each in self.scope.path) > _DEEPEST_CALL:
            raise NotCompilable(
                f"{describe(function)} is recursive, or calls are nested too deeply"
            )
        place, line, name = builder.place, builder.line, builder.function
        path = (*self.scope.path, (builder.site(),))
        scope = Activation(source_of(sample.__code__), function, path, captured=self.scope.captured)
        builder.inlined.append(scope.source)
        scope.variables = parameters_of(builder, function, settled(builder, tuple(args)), keywords)
        scope.variables |= self.scope.attributes()
        end = Destination(builder.serial())

        def on_return(node: Any, value: Any) -> None:
            end.arrivals.append(({RESULT: value, **scope.attributes()}, builder.gap()))
            builder.emit(Leave(end.label))

        with builder.nested(is_certain=True) as body:
            if StatementReader(builder, scope, on_return).block(scope.source.body):
                on_return(None, NONE)
        builder.place, builder.line, builder.function = place, line, name
        builder.emit(Labelled(tuple(body), end.label))
        if not joins.join(builder, scope, end.arrivals, frozenset({RESULT})):
            raise NotCompilable(f"{describe(function)} never returns")
        if isinstance(result := scope.variables[RESULT], Unusable):
            raise NotCompilable(result.reason)
        self._take_attributes(scope)
        return result

    def _take_attributes(self, callee: Activation) -> None:
        for name, value in callee.attributes().items():
            if value is not self.scope.variables.get(name):
                self.scope.variables[name] = settled(self.builder, value)

    def summed(self, node: ast.GeneratorExp | ast.ListComp) -> Any:
        builder, source = self.builder, source_of_sum(self.scope.source, node)
        place, path = (builder.place, builder.line), (*self.scope.path, (builder.site(),))
        scope = Activation(
            source, self.scope.function, path, self.scope.attributes(), enclosing=self.scope
        )
        results: list[Any] = []
        StatementReader(builder, scope, lambda _, total: results.append(total)).block(source.body)
        builder.place, builder.line = place
        self._take_attributes(scope)
        return results[0]
