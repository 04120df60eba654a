"""One call of a decorated function: its operands, and its body run on device arrays."""

from collections.abc import Sequence
from functools import partial
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from offload.backends.protocol import Fences, Queue
from offload.clauses import Scope
from offload.layout import layout_of
from offload.runtime import trees
from offload.runtime.context import Translate
from offload.runtime.gather import Evaluated, Gatherer, evaluate
from offload.runtime.operands import Foreign, Rule, can_hold, is_array_type
from offload.runtime.operation import Operation
from offload.runtime.plan import view_of
from offload.runtime.program import Arguments, Program, roots
from offload.runtime.rebind import Rebound
from offload.runtime.results import AsIs, Change, Outcome, Results, changes_to


class Source(NamedTuple):
    """A leaf's key: the caller's object, and the operands that could stand for it in the body."""

    original: Any
    operands: list[int]
    host_side: bool = False  # of an `into`, so it stands for just the part that is copied


class Call(Gatherer):
    """The body of an operation. Class attributes are defaults, to keep a plain call cheap."""

    nodes: Sequence[tuple[int, Any]] = ()  # parameters that are not just one array
    data: Sequence[Any] = ()  # the global and closure arrays, flattened
    results: Results | None = None
    fetch = True
    assigned = False  # the body has run, and its assignments have reached the caller's objects

    def __init__(
        self,
        program: Program,
        arguments: Arguments,
        values: list[Any],
        scope: Scope | None,
        instance: Any,
    ) -> None:
        self.program = program
        self.values = values
        self.instance = instance
        self.operands, self.arrays, self.others = operands, arrays, _ = [], [], []
        self.direct: list[int] = []  # the parameter for each of the first operands
        rest = []
        for position, rule in enumerate(arguments.ready):
            value = values[position]
            if type(value) is np.ndarray and rule is not None:
                operands.append((rule, layout_of(value), None))
                arrays.append(value)
                self.direct.append(position)
            elif rule is None or not rule.unnamed or type(value) not in trees.SCALARS:
                rest.append(position)
        self.survey, self._rebound = program.survey(None if instance is None else type(instance))
        if rest or arguments.remaining or self.survey.data:
            self._gather_rest(arguments, rest, scope)

    def enqueue(self, operation: Operation, queue: Queue, after: Fences) -> Fences:
        """Queues the body."""
        scratch = operation.temporaries().scratch
        work = partial(operation.guard, self.run, operation)
        return queue.run(after, work, scratch, self.survey.launches)

    def run(self, operation: Operation) -> None:
        """On the device: calls the function, and arranges for its results to come back."""
        outcome = self.invoke(operation, operation.bound.views)
        if outcome is not None:
            self.results = Results(operation, outcome, self.fetch)
            operation.fetches = self.results.fetches
        self.assigned = self.results is None or not self.results.pending

    def finish(self) -> Any:
        """The function's return value, on the host."""
        return None if self.results is None else self.results.finish()

    def invoke(self, operation: Operation, views: Sequence[Any]) -> Outcome | None:
        """Calls the function on `views`, one for each operand. None if it leaves nothing behind."""
        values = self.values.copy()
        for index, position in enumerate(self.direct):
            values[position] = views[index]
        translate = operation.device.surroundings.translate
        if self.nodes or self.data:
            return self._invoke_with_containers(operation, views, values, translate)
        value = self.program.parameters.call(self.rebound(translate, None).function, values)
        return None if value is None else Outcome(value, ())

    def rebound(self, translate: Translate, data: Sequence[Any] | None) -> Rebound:
        """The function for one array library, and for the device's copies of global arrays."""
        if data:
            return Rebound(self.program.function, self.survey, translate, data)
        rebound = self._rebound.get(translate)
        if rebound is None:
            self._rebound.clear()  # an old one would keep its backend alive
            rebound = Rebound(self.program.function, self.survey, translate, None)
            self._rebound[translate] = rebound
        return rebound

    def _gather_rest(self, arguments: Arguments, positions: list[int], scope: Scope | None) -> None:
        names = self.program.parameters.names
        claimed: dict[tuple[str | None, int], Source] = {}
        if arguments.remaining:
            scope = scope or self.program.scope(self.values)
            defaults = self.program.defaults(arguments.defaults, scope)
            for clause in arguments.remaining:
                evaluated = evaluate(clause, scope, defaults)
                owners = [root if root in names else None for root in roots(clause)]
                self.add_clause(evaluated, partial(_claim, claimed, evaluated, owners))
        nodes = []
        for position in positions:
            value, rule, name = self.values[position], arguments.ready[position], names[position]
            if rule is not None and not rule.unnamed:
                named = Evaluated(rule, value, None)
                self.add_clause(named, partial(_claim, claimed, named, [name]))
            leaf = partial(self._leaf, claimed, name, arguments.unnamed[position], value)
            is_self = value is self.instance and value is not None
            node = (
                trees.flatten(value, leaf, is_self)
                if not isinstance(value, str | bytes)
                else leaf(value)
            )
            if isinstance(node, trees.Leaf | trees.Tree):
                nodes.append((position, node))
        self.nodes = nodes
        self.data = [
            trees.flatten(
                read(), partial(self._leaf, claimed, None, arguments.unnamed_rule(name, True), None)
            )
            for name, read in self.survey.data
        ]

    def _leaf(
        self,
        claimed: dict[tuple[str | None, int], Source],
        owner: str | None,
        rule: Rule,
        argument: Any,
        value: Any,
    ) -> trees.Leaf | None:
        source = claimed.get((owner, id(value)))
        if source is None:
            if not is_array_type(type(value)):
                return None
            if (
                value is not argument
                and isinstance(value, np.ndarray)
                and not can_hold(value.dtype)
            ):
                return None  # labels or dates beside the numbers stay on the host
            index = self.add(rule, value, named=False)
            if index is None:
                return None
            source = claimed[owner, id(value)] = Source(value, [index])
        return trees.Leaf(source)

    def _invoke_with_containers(
        self, operation: Operation, views: Sequence[Any], values: list[Any], translate: Translate
    ) -> Outcome | None:
        # What each object that the body can see stands for: an operand, or a container.
        known: dict[int, Any] = {id(views[i]): self.arrays[i] for i in range(len(self.direct))}
        given = []  # kept alive, so that no id is used twice

        def fill(source: Source) -> Any:
            view = self._view(operation, views, source)
            given.append(view)
            known[id(view)] = source.original
            return view

        built: list[tuple[trees.Tree, Any]] = []
        for position, node in self.nodes:
            values[position] = trees.build(node, fill, built)
        rebound = self.rebound(translate, [trees.build(node, fill) for node in self.data])
        stand_in = values[0] if self.instance is not None and self.nodes else None
        if hasattr(stand_in, "__dict__") and stand_in is not self.instance:
            for name, method in rebound.methods.items():
                vars(stand_in).setdefault(name, MethodType(method, stand_in))
        known |= {id(made): tree.original for tree, made in built}
        before = [(t, made, trees.contents(made)) for t, made in built if trees.is_mutable(t)]
        try:
            value = self.program.parameters.call(rebound.function, values)
            changes: list[Change] = [
                change
                for tree, made, contents in before
                if (change := changes_to(tree.original, contents, trees.contents(made)))
            ]
        finally:
            for name in rebound.methods if stand_in is not self.instance else ():
                getattr(stand_in, "__dict__", {}).pop(name, None)
        if value is stand_in is not None:
            value = AsIs(self.instance)
        return (
            Outcome(value, changes, known, (given, built)) if changes or value is not None else None
        )

    def _view(self, operation: Operation, views: Sequence[Any], source: Source) -> Any:
        index = source.operands[0]
        if source.host_side:
            backend, place = operation.device.start(), operation.plan.parts[index]
            return view_of(backend, place, operation.block, operation.base)
        rule, subject, _ = self.operands[index]
        if isinstance(subject, Foreign) and not rule.split:
            return self.arrays[index]
        return max((views[i] for i in source.operands), key=lambda view: view.size)


def _claim(
    claimed: dict[tuple[str | None, int], Source],
    clause: Evaluated,
    owners: list[str | None],
    value: Any,
    index: int,
    host_side: bool,
) -> None:
    """Notes that an operand stands for `value`, within the parameter that the clause named."""
    is_destination = clause.into is not None and host_side == (clause.rule.direction == "out")
    key = (owners[1] if len(owners) > 1 else None) if is_destination else owners[0], id(value)
    known = claimed.get(key)
    if known is None or (known.host_side and not host_side):
        claimed[key] = Source(value, [index], host_side)
    elif not host_side:
        known.operands.append(index)
