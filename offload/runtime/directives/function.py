"""A decorated function's control keywords, and the path of one call."""

import difflib
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from offload.api.memory import Pool
from offload.clauses import Expr, Scope, expression, parse_ref
from offload.errors import ClauseError
from offload.runtime import state, status
from offload.runtime.call import turns
from offload.runtime.call.invocation import Call, HostCall, call_inline
from offload.runtime.call.operand_list import truth
from offload.runtime.call.program import Arguments, Program
from offload.runtime.context import Surroundings, running
from offload.runtime.directives import inner_arrays
from offload.runtime.directives.control import Control
from offload.runtime.directives.refresh import refresh
from offload.runtime.directives.signals import offload_wait
from offload.runtime.pipeline.graphs import ReplayedCall
from offload.runtime.pipeline.pipeline import Pipeline, Splitting
from offload.runtime.scheduling.operation import Operation
from offload.runtime.sites import calling_frame

_SHARED = ("target", "if_", "optional", "status", "signal", "wait", "stream")
_OWN = ("detach", "fetch", "pool", "graph", "split", "halo", "reduce", "progress")
_DEVICE_TEXT = re.compile(r"\s*(?:mic|cuda)\s*(?::(.*))?", re.IGNORECASE | re.DOTALL)


class Directive:
    """Immutable once made."""

    __slots__ = (
        *_OWN,
        "everywhere",
        "program",
        "arguments",
        "fixed",
        "computed",
        "host_waits",
        "control",
    )

    def __init__(self, program: Program) -> None:
        self.detach = False
        self.fetch = True
        self.pool: Pool | None = None
        self.graph = False
        self.split: frozenset[str] = frozenset()
        self.halo = 0
        self.reduce: Callable[[Any, Any], Any] | None = None
        self.progress: bool | None = None
        self.everywhere = False  # target="all"
        self.program = program
        self.arguments = program.arguments(self.split)
        self.fixed: dict[str, Any] = {}  # the shared keywords that are the same for every call
        self.computed: dict[str, Expr] = {}  # and those that depend on its arguments
        self.host_waits: tuple[Expr, ...] = ()  # a pragma's, which block the host
        self.control = Control()

    def changed(self, keywords: dict[str, Any]) -> "Directive":
        """A copy with other control keywords."""
        new = object.__new__(Directive)
        for name in self.__slots__:
            setattr(new, name, getattr(self, name))
        new.fixed, new.computed = self.fixed.copy(), self.computed.copy()
        for name, value in keywords.items():
            new._set(name, value)
        new.control = Control(**new.fixed)
        if new.split or new.halo or new.reduce or new.everywhere:
            new._check_pipeline()
        return new

    def call(
        self, wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """What wrapt calls."""
        program = self.program
        parameters = program.parameters
        if instance is not None:
            args = (instance, *args)
        if running.inside is not None:
            return self._call_inline(running.inside, args, kwargs)
        if kwargs or len(args) != parameters.arity:
            values = parameters.bind(args, kwargs)
        else:
            values = [*args]
        if instance is not None or parameters.is_method:
            instance = None if isinstance(values[0], type) else values[0]
        control, scope, operation = self.control, None, None
        runtime = state.current()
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
                call = kind(program, self.arguments, values, scope, instance)
                device = control.choose(runtime, call)
            except ClauseError:
                undecided = control is self.control and self.computed
                if control.enabled or undecided:
                    status.fill(control.status, status.Result.ERROR, -1)
                    raise
                unclaused = Arguments(program, (), self.split)
                call, device = HostCall(program, unclaused, values, scope, instance), None
            if device is None:
                body = partial(parameters.call, program.function, values)
                if self.split:
                    body = partial(self._splitting().run_whole, call, body)
                return control.run_on_host(runtime, call, site, body)

            if inner_arrays.followed:
                inner_arrays.pass_on_writes(runtime, call.arrays, site)
            operation = Operation(device, tuple(call.operands), call.arrays, site, call)
            if self.detach:
                operation.detached = control.signalled
            if not self.fetch:
                call.fetch = False
            if self.pool is not None:
                operation.pool = self.pool._on
            if self.split:
                return Pipeline(runtime, call, self._splitting()).issue(operation, control)
            result = control.issue(runtime, operation)
        finally:
            if turns.active:
                turns.issued(values, runtime.scheduler, operation)
        if operation.returned and not operation.signalled:
            refresh(runtime.scheduler, operation, frame)
        return result

    def _call_inline(
        self, inside: Surroundings, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        body = partial(call_inline, self.program, inside, args, kwargs)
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
            offload_wait([tag.evaluate(scope) for tag in self.host_waits], target=control.target)
        return control

    def _splitting(self) -> Splitting:
        return Splitting(self.split, self.halo, self.reduce, self.everywhere, self.progress)

    def _set(self, name: str, value: Any) -> None:
        if name == "target":
            self._set_target(value)
        elif name in _SHARED:
            self._set_shared(name, value)
        elif name == "split":
            self.split = _split_names(value, self.program.parameters.names)
            self.arguments = self.program.arguments(self.split)
        elif name in _OWN:
            setattr(self, name, _checked(name, value))
        else:
            raise _unknown(name)

    def _set_target(self, value: Any) -> None:
        """In text, what follows "mic:" is an expression, and so is text without it."""
        self.everywhere = isinstance(value, str) and value == "all"
        device = _DEVICE_TEXT.fullmatch(value) if isinstance(value, str) else None
        if self.everywhere or (device and value not in self.program.parameters.names):
            value = device[1] if device else None
        self._set_shared("target", value)

    def _set_shared(self, name: str, value: Any) -> None:
        self.computed.pop(name, None)
        self.fixed.pop(name, None)
        if name in ("target", "if_") and (isinstance(value, str) or callable(value)):
            value = expression(value, self.program.parameters.names, name)
        if isinstance(value, Expr) and not value.constant:
            self.computed[name] = value
        else:
            value = value.evaluate({}) if isinstance(value, Expr) else value
            self.fixed[name] = truth(value, name) is not False if name == "if_" else value

    def _check_pipeline(self) -> None:
        if not self.split:
            word = "halo=" if self.halo else "reduce=" if self.reduce else 'target="all"'
            raise ClauseError(f'{word} needs split= to say which operands to cut, as in split="a"')
        if self.halo and self.reduce:
            raise ClauseError(
                "reduce= cannot go with halo=: rows in two pieces' halos would be counted twice"
            )
        if not self.fetch:
            raise ClauseError(
                "split= cannot go with fetch=False: the pieces are folded on the host"
            )


def _split_names(value: Any, parameters: tuple[str, ...]) -> frozenset[str]:
    texts = value if isinstance(value, list | tuple | set) else [] if value is None else [value]
    if not all(isinstance(text, str) for text in texts):
        raise ClauseError('split= names parameters in text, as in split="a, b"')
    refs = [ref for text in texts for ref in parse_ref(text, parameters)]
    if any(isinstance(step, Expr) for ref in refs for step in ref.steps):
        raise ClauseError(f"split={value!r}: name whole operands, with no sections")
    return frozenset(".".join([ref.root, *map(str, ref.steps)]) for ref in refs)


def _checked(name: str, value: Any) -> Any:
    if name == "pool" and not isinstance(value, Pool | None):
        raise ClauseError(f"pool= takes an offload.Pool, not a {type(value).__name__}")
    if name == "reduce" and value is not None and not callable(value):
        raise ClauseError(f"reduce= takes a function of two values, such as np.add, not {value!r}")
    if name == "halo":
        if value is not None and (not hasattr(value, "__index__") or value < 0):
            raise ClauseError(f"halo= takes a whole number of rows, not {value!r}")
        return int(value or 0)
    return value


def _unknown(name: str) -> ClauseError:
    data = ("in_", "out", "inout", "nocopy", "alloc_if", "free_if")
    if name in data:
        return ClauseError(f"options() changes control keywords only; give {name}= to @offload")
    near = difflib.get_close_matches(name, data + _SHARED + _OWN, n=1)
    return ClauseError(
        f"offload has no keyword {name!r}." + (f" Did you mean {near[0]!r}?" if near else "")
    )
