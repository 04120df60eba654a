"""One call of a decorated function: its operands, and its body run on device arrays."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from types import MethodType
from typing import Any

from offload.backends.protocol import Fences, Queue
from offload.clauses import Scope
from offload.errors import ClauseError
from offload.runtime import trees
from offload.runtime.binding import Binder, Source
from offload.runtime.context import Translate
from offload.runtime.gather import Gatherer
from offload.runtime.operands import Foreign, Rule
from offload.runtime.operation import Operation
from offload.runtime.plan import view_of
from offload.runtime.program import Arguments, Program
from offload.runtime.rebind import Rebound
from offload.runtime.results import AsIs, Change, Outcome, Results, changes_to


class Call(Gatherer):
    """The body of an operation."""

    def __init__(
        self,
        program: Program,
        arguments: Arguments,
        values: list[Any],
        scope: Scope | None,
        instance: Any,
    ) -> None:
        sorting = arguments.sort(values)
        self.program = program
        self.values = values
        self.instance = instance
        self.direct = sorting.direct  # the parameter for each of the first operands
        self.operands = sorting.operands  # shared, until `_gather_rest` has more to add
        self.arrays = [values[position] for position in sorting.direct] if sorting.mixed else values
        self.others = []
        self.located = False
        self.nodes: Sequence[tuple[int, Any]] = ()  # parameters that are not just one array
        self.data: Sequence[Any] = ()  # the global and closure arrays, flattened
        self.results: Results | None = None
        self.fetch = True
        self.assigned = False  # the body has run, and its assignments have reached their objects
        self.survey, self._rebound = program.survey(None if instance is None else type(instance))
        if sorting.rest or arguments.remaining or self.survey.data:
            self._gather_rest(arguments, sorting.rest, scope)

    def enqueue(self, operation: Operation, queue: Queue, after: Fences) -> Fences:
        """Queues the body."""
        scratch, launches = operation.temporaries().scratch, self.survey.launches
        return queue.run(after, lambda: operation.guard(self.run, operation), scratch, launches)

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
        values = [*self.values]
        if len(self.direct) == len(values) == len(views):
            values[:] = views
        else:
            for index, position in enumerate(self.direct):
                values[position] = views[index]
        translate = operation.device.surroundings.translate
        try:
            if self.nodes or self.data:
                return self._invoke_with_containers(operation, views, values, translate)
            value = self.program.parameters.call(self.rebound(translate, None).function, values)
        finally:
            operation.bound.check_views()  # after the body, so while a GPU is busy with it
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
        self.operands, self.arrays = [*self.operands], [*self.arrays]
        binder = Binder(self, self.program, arguments, self.values, scope)
        nodes = []
        for position in positions:
            is_self = position == 0 and self.instance is not None
            node = binder.argument(position, self.survey.class_arrays if is_self else None)
            if isinstance(node, trees.Leaf | trees.Tree):
                nodes.append((position, node))
        self.nodes = nodes
        self.data = [binder.variable(name, read()) for name, read in self.survey.data]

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
        known |= {id(made): tree.original for tree, made in built}
        rebound = self.rebound(translate, [trees.build(node, fill) for node in self.data])
        stand_in = None if self.instance is None or values[0] is self.instance else values[0]
        with _own_methods(stand_in, self.instance, rebound.methods):
            before = [(t, made, trees.contents(made)) for t, made in built if trees.is_mutable(t)]
            value = self.program.parameters.call(rebound.function, values)
            changes: list[Change] = [
                change
                for tree, made, contents in before
                if (change := changes_to(tree.original, contents, trees.contents(made)))
            ]
        if stand_in is not None and value is stand_in:
            value = AsIs(self.instance)
        if value is None and not changes:
            return None
        return Outcome(value, changes, known, (given, built))

    def _view(self, operation: Operation, views: Sequence[Any], source: Source) -> Any:
        index = source.operands[0]
        if source.host_side:
            backend, place = operation.device.start(), operation.plan.parts[index]
            return view_of(backend, place, operation.block, operation.base)
        rule, subject, _ = self.operands[index]
        if isinstance(subject, Foreign) and not rule.split:
            return self.arrays[index]
        return max((views[i] for i in source.operands), key=lambda view: view.size)


class HostCall(Call):
    """With `if_=False`, for arguments that a device would refuse. The clauses do nothing."""

    def add(self, rule: Rule, value: Any, named: bool = True) -> int | None:
        """Adds `value` if it is an array that work in flight could be using."""
        with suppress(ClauseError):
            return super().add(rule, value, named)
        return None


@contextmanager
def _own_methods(stand_in: Any, instance: Any, rebound: dict[str, Any]) -> Iterator[None]:
    """Makes the methods that a body reaches through `self` act on its stand-in, on the device."""
    attributes = getattr(stand_in, "__dict__", {})
    functions = {name: function for name, function in rebound.items() if name not in attributes}
    for name, value in attributes.items():
        if type(value) is MethodType and value.__self__ is instance:
            functions[name] = value.__func__
    attributes.update({name: MethodType(f, stand_in) for name, f in functions.items()})
    try:
        yield
    finally:
        for name in functions:
            attributes.pop(name, None)  # a cycle would keep its arrays until a collection
