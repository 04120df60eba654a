"""One call of a decorated function: its operands, and its body run on device arrays."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from offload.backends.protocol import Fences, Queue, wait_for
from offload.clauses import Scope
from offload.errors import ClauseError
from offload.runtime import state
from offload.runtime.call import packages, turns
from offload.runtime.call.binding import Binder, Source, is_whole_array
from offload.runtime.call.compiling import Rewrite, rewrite_for
from offload.runtime.call.containers import ATOMS
from offload.runtime.call.operand_list import OperandList
from offload.runtime.call.program import Arguments, Program, Sorting
from offload.runtime.call.reach import Reach
from offload.runtime.call.refusals import check_opaque, explain_read_only
from offload.runtime.call.results import Outcome, Results, settle
from offload.runtime.call.stand_ins import StandIns, current
from offload.runtime.call.views import Views, pin_escaped_views
from offload.runtime.context import HOST, Surroundings
from offload.runtime.core import Runtime
from offload.runtime.mapping.operands import DeviceData, Rule
from offload.runtime.scheduling.operation import Operation

_NO_POSITIONS: Mapping[int, Source | None] = {}


class Recording(NamedTuple):
    """How to repeat a call that has succeeded, without sorting out its arguments again."""

    function: Callable[..., Any]  # It takes one value for each parameter, by position.
    positions: list[int]  # The parameter that gets each operand.
    may_escape: bool  # Whether the body calls code that could keep a view.
    may_spoil: bool  # Whether its own code could reshape a view in place, or make it read-only.
    same_scalars: Callable[[Sequence[Any]], bool] | None = None  # It is for a captured graph.
    rewrite: Rewrite | None = None  # This has compiled the function.


class Call(OperandList):
    """The body of an operation."""

    def __init__(
        self,
        runtime: Runtime,
        program: Program,
        arguments: Arguments,
        values: list[Any],
        scope: Scope | None,
        instance: Any,
    ) -> None:
        sorting = arguments.sort(values)
        self.runtime = runtime
        self.program = program
        self.values = values
        self.direct = sorting.direct  # The parameter for each of the first operands.
        self.twins = sorting.twins
        # Other calls share this list, so `_gather_rest` copies it before it adds.
        self.operands = sorting.operands
        self.arrays = [values[position] for position in sorting.direct] if sorting.mixed else values
        self.others = []
        self.located = False
        self.results: Results | None = None
        self.fetch = True
        self.jit: Any = None
        self.code = code = program.cached_code()
        self.launches = code.launches
        # Whether a view that is still referred to after the call counts as escaped.
        self.pins = True
        # It is set after the body, if a view could have escaped.
        self._ran: Operation | None = None
        self.reach: Reach | None = None  # None if no argument is an object and the code is cached
        # The other arguments by position, each with its source if it is an array.
        self.positions = _NO_POSITIONS
        if sorting.rest or arguments.remaining or code.reach is None:
            while not self._gather_rest(arguments, sorting, scope, instance):
                pass

    def enqueue(self, operation: Operation, queue: Queue, after: Fences) -> Fences:
        """Queues the body."""
        scratch = operation.temporaries().scratch
        work = partial(self.runtime.bodies.guard, operation, self.run, operation)
        return queue.run(after, work, scratch, self.launches)

    def run(self, operation: Operation) -> None:
        """On the device: calls the function, and arranges for its results to come back."""
        outcome = self.invoke(operation, operation.bound.views)
        if outcome is not None:
            if outcome.changes and self.turn.is_contended and _shares_arrays(outcome):
                wait_for(operation.device.start().kernels())
            self.results = Results(outcome, self.fetch)
            operation.fetch(self.results.fetches)
        if self.reach is not None:
            self.turn.ran(self.results.pending if self.results else ())
        if self.pins and (outcome or self.reach or self.code.has_opaque):
            self._ran = operation

    def finish(self) -> Any:
        """The function's return value, on the host."""
        result = None if self.results is None else self.results.finish()
        if self._ran is not None:
            self.results = None
            pin_escaped_views(self._ran)
        return result

    def invoke(
        self, operation: Operation, views: Sequence[Any], trial: bool = False
    ) -> Outcome | None:
        """Calls the function on `views`, one for each operand. None if it leaves nothing behind.

        If a `trial` fails, everything that it did to the caller's objects is undone.
        """
        values = [*self.values]
        if len(self.direct) == len(values) == len(views):
            values[:] = views
        else:
            for index, position in enumerate(self.direct):
                values[position] = views[index]
        for position, earlier in self.twins:
            if self.values[position] is self.values[earlier]:
                values[position] = values[earlier]
        try:
            if self.reach is not None:
                return self._invoke_on_stand_ins(self.reach, operation, views, values, trial)
            mapped = None
            if self.positions:
                self.give_arrays(mapped := self.views(operation, views), values)
            rewrite = rewrite_for(self.jit, self.runtime.settings, operation.device.backend)
            key = operation.device.surroundings.translate, rewrite
            function = self.code.rebound.get(key) or self.code.rebind(*key)
            value = self.program.parameters.call(function, values)
        finally:
            # This comes after the body, so that a GPU works meanwhile.
            operation.bound.check_views()
        return None if value is None else Outcome(value, (), mapped or self.views(operation, views))

    def recording(self, inside: Surroundings) -> Recording | None:
        """It is None if the call walks objects, or has operands that are not whole arguments."""
        backend = self.runtime.devices[inside.number].backend
        rewrite = rewrite_for(self.jit, self.runtime.settings, backend)
        function = self.code.rebound.get((inside.translate, rewrite))
        if self.reach is not None or function is None:
            return None
        positions, buffers = [*self.direct], set()
        for position, source in self.positions.items():
            if source is not None:
                value = source.original
                if not isinstance(value, DeviceData | str) or source.operands != [len(positions)]:
                    return None
                buffers.add(value if isinstance(value, str) else value._part)
                positions.append(position)
        if not len(self.operands) == len(positions) == len(self.direct) + len(buffers):
            return None
        parameters = self.program.parameters
        if not parameters.positional:
            function = partial(parameters.call_with, function)
        code = self.code
        return Recording(function, positions, code.has_opaque, code.may_spoil_views, None, rewrite)

    def views(self, operation: Operation, views: Sequence[Any]) -> Views:
        """The device's arrays, with the plain arguments noted."""
        mapped = Views(operation, views, self.arrays)
        for index in range(len(self.direct)):
            mapped.give_argument(index)
        return mapped

    def _gather_rest(
        self, arguments: Arguments, sorting: Sorting, scope: Scope | None, instance: Any
    ) -> bool:
        """Gives False if an earlier call has changed the objects since they were read."""
        since, values, program = turns.begin(), self.values, self.program
        self.operands = [*sorting.operands]
        self.arrays, self.others = [values[position] for position in sorting.direct], []
        binder = Binder(self, program, arguments, values, scope)
        self.positions = {position: binder.argument(position) for position in sorting.rest}
        self.sources, fixed = binder.sources, self.code.reach
        rest = (values[position] for position, source in self.positions.items() if source is None)
        if fixed is not None and ATOMS.issuperset(map(type, rest)):
            return True
        self.reach = reach = Reach(binder.covers, binder.wants_everything)
        if fixed is None:
            reach.add_body(program.function)
        else:
            reach.names.update(fixed.names)
        for position, source in self.positions.items():
            if source is None:
                is_self = position == 0 and instance is not None
                reach.add_argument(values[position], program.parameters.names[position], is_self)
        if fixed is not None:
            reach.add_body_if_needed(program.function)
        reach.walk()
        binder.bind(reach)
        self.launches |= not packages.LAUNCHERS.isdisjoint(reach.packages)
        self.turn = turns.Turn(reach, self.sources, values, bool(arguments.defaults.split))
        if reach.opaque:
            check_opaque(reach, {*self.sources, *map(id, self.arrays)})
        return self.turn.take(since)

    def _invoke_on_stand_ins(
        self,
        reach: Reach,
        operation: Operation,
        views: Sequence[Any],
        values: list[Any],
        trial: bool,
    ) -> Outcome | None:
        mapped, translate = self.views(operation, views), operation.device.surroundings.translate
        arrays = self.give_arrays(mapped, values)
        needs_device = self._changeable(operation) if reach.caches else []
        rewrite = rewrite_for(self.jit, self.runtime.settings, operation.device.backend)
        stand_ins = StandIns(reach, arrays, translate, rewrite, mapped.borrow, needs_device)
        function, code = self.program.function, self.code
        function = stand_ins.of(function) if reach.has_body else code.rebind(translate, rewrite)
        for position, source in self.positions.items():
            if source is None:
                values[position] = stand_ins.of(values[position])
        try:
            value = stand_ins.call(partial(self.program.parameters.call, function, values))
        except BaseException as error:
            explained = explain_read_only(error, mapped)
            changes = stand_ins.changes()
            for change in changes if trial else ():
                change.undo()
            if not trial:
                settle(changes, stand_ins, mapped.backend.array_type, error)
            stand_ins.release()
            if explained is not None:
                raise explained from error
            raise
        outcome = Outcome(value, stand_ins.changes(), mapped, stand_ins)
        if value is None and not outcome.changes and not trial:
            outcome.release()
            return None
        return outcome

    def give_arrays(self, mapped: Views, values: list[Any]) -> dict[int, tuple[Any, Any]]:
        """Fills in the arguments that are arrays. Gives the caller's and the device's array for
        each that the walk found; if that is also an argument, the body gets one object for both."""
        whole: dict[int, Any] = {}
        for index, position in enumerate(self.direct):
            if self._is_whole(index):
                whole.setdefault(id(self.values[position]), values[position])
        for position, source in self.positions.items():
            if source is not None:
                view = mapped.give(source)
                if self._is_whole(source.operands[0]):
                    view = whole.setdefault(id(source.original), view)
                values[position] = view
                mapped.arguments.add(id(view))
        return {
            key: (source.original, whole[key] if key in whole else mapped.give(source))
            for key, source in self.sources.items()
        }

    def _is_whole(self, index: int) -> bool:
        rule, _, host = self.operands[index]
        return is_whole_array(rule) and not rule.split and host is None

    def _changeable(self, operation: Operation) -> list[int]:
        """The caller's arrays whose copy on the device may differ from the host's."""
        places = operation.plan.places
        return [
            key
            for key, source in self.sources.items()
            for index in source.operands
            if not self.operands[index][0].read_only or places[index].entry is not None
        ]


class HostCall(Call):
    """With `if_=False`, for arguments that a device would refuse. The clauses do nothing."""

    def add(self, rule: Rule, value: Any, named: bool = True) -> int | None:
        """Adds `value` if it is an array that work in flight could be using."""
        with suppress(ClauseError):
            return super().add(rule, value, named)
        return None


def _shares_arrays(outcome: Outcome) -> bool:
    """Whether a shared object may have gained another body's arrays, which are not computed yet."""
    shared = (change for change in outcome.changes if change.shared)
    return any(type(value) not in ATOMS for change in shared for _, value in change.values())


def call_inline(
    program: Program, jit: Any, inside: Surroundings, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Runs a decorated function that a body has called."""
    function, stand_ins = program.function, current.stand_ins
    if inside is HOST:
        return function(*args, **kwargs)
    if stand_ins is not None and id(function) in stand_ins.reach.nodes:
        return stand_ins.of(function)(*args, **kwargs)
    code, runtime = program.cached_code(), state.current()
    rewrite = rewrite_for(jit, runtime.settings, runtime.devices[inside.number].backend)
    if code.reach is not None:
        return code.rebind(inside.translate, rewrite)(*args, **kwargs)
    reach = Reach()  # The caller's walk did not find the function, so only its code can be rebound.
    reach.follows_data = False
    reach.add_body(function)
    reach.walk()
    own = StandIns(reach, {}, inside.translate, rewrite)
    try:
        return own.call(partial(own.of(function), *args, **kwargs))
    finally:
        settle(own.changes(), own, inside.array_module.ndarray)
        own.release()
