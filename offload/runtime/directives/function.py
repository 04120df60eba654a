"""A decorated function, and the path of one call of it."""

from collections.abc import Hashable
from functools import partial
from typing import Any

from offload.clauses import Scope
from offload.errors import ClauseError
from offload.layout import fingerprint
from offload.runtime import state, status
from offload.runtime.call import turns
from offload.runtime.call.evaluation import truth
from offload.runtime.call.invocation import Call, HostCall, call_inline
from offload.runtime.call.program import Arguments
from offload.runtime.call.shared_state import shared_state
from offload.runtime.context import Surroundings, running
from offload.runtime.directives import inner_arrays
from offload.runtime.directives.compiled import MISSED, in_front_of
from offload.runtime.directives.control import Control
from offload.runtime.directives.keywords import ControlKeywords
from offload.runtime.directives.prepared import can_prepare
from offload.runtime.directives.prepared_call import remember
from offload.runtime.directives.refresh import refresh
from offload.runtime.directives.signals import await_signals
from offload.runtime.generation import generation
from offload.runtime.pipeline.graphs import ReplayedCall
from offload.runtime.pipeline.pipeline import Pipeline
from offload.runtime.scheduling.operation import Operation
from offload.runtime.sites import calling_frame


class Directive(ControlKeywords):
    """A function with its clauses and its control keywords."""

    __slots__ = ()

    def wrapper(self) -> Any:
        """What wrapt is to call."""
        return in_front_of(self.call, self.prepared, self.program.parameters.arity)

    def call(
        self, wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Replays a prepared call if it can, and otherwise takes the general path."""
        if instance is not None:
            args = (instance, *args)
        if running.inside is not None:
            return self._call_inline(running.inside, args, kwargs)
        parameters = self.program.parameters
        values = parameters.bind(args, kwargs) if kwargs or len(args) != parameters.arity else args
        key = fingerprint(values)
        replay = self.prepared.get(key)
        if replay is not None and (result := replay(values)) is not MISSED:
            return result
        return self._call_generally([*values], instance, key)

    def _call_generally(self, values: list[Any], instance: Any, key: Hashable) -> Any:
        program, parameters = self.program, self.program.parameters
        if instance is not None or parameters.is_method:
            instance = None if isinstance(values[0], type) else values[0]
        control, scope, operation = self.control, None, None
        runtime, since = state.current(), generation.number
        frame = calling_frame()
        site = frame.f_code, frame.f_lasti
        try:
            try:
                if turns.active:
                    turns.begin(values)
                if self.computed or self.host_waits:
                    scope = program.scope(values)
                    control = self._control_for(scope)
                kind = ReplayedCall if self.graph else Call
                call = kind(runtime, program, self.arguments, values, scope, instance)
                device = control.choose(runtime, call)
            except ClauseError:
                undecided = control is self.control and self.computed
                if control.enabled or undecided:
                    status.fill(control.status, status.Result.ERROR, -1)
                    raise
                unclaused = Arguments(program, (), self.split)
                call, device = HostCall(runtime, program, unclaused, values, scope, instance), None
            if device is None:
                body = partial(parameters.call, program.function, values)
                if self.split:
                    body = partial(self._splitting().run_whole, call, body)
                return control.run_on_host(runtime, call, site, body)

            if inner_arrays.followed:
                inner_arrays.pass_on_writes(runtime, call.arrays, site)
            call.fetch, call.jit = self.fetch, self.jit
            operands, pool = tuple(call.operands), None if self.pool is None else self.pool._on
            request = control.request(
                runtime, device, operands, call.arrays, site, call, self.detach, pool
            )
            is_unordered = control.signalled and control.stream is None
            if is_unordered and (self.detach or runtime.scheduler.deferrals.seats):
                request = request._replace(shares=shared_state(call.code.reach, call.reach))
            if self.split:
                pipeline = Pipeline(runtime, call, self._splitting())
                operation = Operation(pipeline.cut(request))
                return pipeline.issue(operation, partial(control.issue, runtime))
            operation = Operation(request)
            result = control.issue(runtime, operation)
        finally:
            if turns.active:
                turns.issued(values, runtime.scheduler, operation)
        is_plain = control.plain and scope is None and self.arguments.constant
        if is_plain and call.reach is None and can_prepare(runtime, operation, since):
            remember(self.prepared, key, call, request, operation)
        if operation.returned and not request.signalled:
            refresh(runtime.scheduler, operation, frame)
        return result

    def _call_inline(
        self, inside: Surroundings, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        body = partial(call_inline, self.program, self.jit, inside, args, kwargs)
        if not self.split:
            return body()
        scope = self.program.scope(self.program.parameters.bind(args, kwargs))
        return self._splitting().run_inline(scope, body)

    def _control_for(self, scope: Scope) -> Control:
        values = {name: value.evaluate(scope) for name, value in self.computed.items()}
        if "if_" in values:
            values["if_"] = truth(values["if_"], "if_")
        control = Control(**self.fixed | values)
        if control.enabled and self.host_waits:
            tags = [tag.evaluate(scope) for tag in self.host_waits]
            await_signals(state.current(), [tags], control.target, None)
        return control
