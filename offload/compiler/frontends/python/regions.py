"""The objects that rewritten code calls where a region may start.

A site compiles its region for the values that it first meets, and keeps a few such variants. If
none fits, or the code cannot be compiled, it says so, and Python runs the original statement.
"""

import ast
import functools
import sys
import time
from collections.abc import Mapping
from types import FrameType
from typing import Any

import numpy as np

from offload.backends.body import active
from offload.backends.error_handling import ERROR_STATE
from offload.compiler import algebra, costs, passes
from offload.compiler.frontends.python.inputs import Reader
from offload.compiler.frontends.python.lowering import Declined, Lowered, lower
from offload.compiler.frontends.python.session import Session
from offload.compiler.frontends.python.source import COPIES_LOCALS, FunctionSource
from offload.compiler.frontends.python.variants import MISS, Variant
from offload.compiler.ir import NotCompilable, Procedure
from offload.compiler.launcher import Executable
from offload.compiler.toolchain import BuildError
from offload.errors import CheckError
from offload.runtime.call.attributes import own_dict

MOST_VARIANTS = 12
_MOST_REFUSALS = 64  # After these, a site that has never run anything stops being asked.
_RACE = "iterations {} and {} of a prange loop touch one element, and one of them writes it"
# A build takes as long as thousands of small operations. So, unless the session is eager, Python
# runs a region with no loop and no large array until it is hot: until it has run this many times
# in one call, or in this many calls. The first count is for a GPU, and the second for the host.
_COLD_RUNS = {True: 32, False: 256}
_LARGE = 1 << 14  # This is a count of elements.
# In nanoseconds on the host: what entering a region and each result cost, and what compiling saves
# on an operation, and on a unit of work in a loop or in a fused expression.
_ENTRY, _OUTPUT, _OPERATION, _IN_LOOP, _FUSED = 10_000.0, 5000.0, 800.0, 20.0, 0.3
lenient: list[object] = [None]  # It holds the latest `np.errstate` that was seen to be lenient.


def is_strict() -> bool:
    """Whether `np.errstate` asks for more than a warning, which compiled code cannot give."""
    if not {"ignore", "warn"}.issuperset(np.geterr().values()):
        return True
    lenient[0] = ERROR_STATE.get()
    return False


class RegionSite:
    """Before one statement or expression. `body` is that, and the statements that follow it."""

    def __init__(self, session: Session, source: FunctionSource, body: list[ast.stmt], first: int):
        self.active = ERROR_STATE is not None  # NumPy 1 promotes by value, which is not compiled.
        self._source, self._body = source, body
        self._session, self._first = session, first
        self._here = source.code.co_filename, body[0].lineno
        self.variants: list[Variant] = []  # It is replaced, and never changed.
        self._refusals: list[Reader] = []
        self._attempts = self._refused = 0
        self._is_cold = not (session.is_eager or isinstance(body[0], ast.For | ast.While))
        self._latest_call, self._calls, self._runs = -1, 0, 0

    def enter(self) -> Any:
        """Runs the region for the calling frame, and gives the variables that it sets, or None."""
        if ERROR_STATE.get() is not lenient[0] and is_strict():
            return None
        if self._is_cold and not self._session.target.has_kernels and self._stays_cold():
            return None
        frame = sys._getframe(1)
        local, module = frame.f_locals, frame.f_globals
        try:
            for variant in (tried := self.variants):
                given = variant.read(local, module)
                if given is not None and (outcome := variant.run(frame, *given)) is not MISS:
                    if outcome is None and variant.is_futile:
                        self._refusals.append(variant.read)
                        self.variants = [each for each in self.variants if each is not variant]
                    return outcome
            return self._without_variant(frame, local, module, tried)
        finally:
            if COPIES_LOCALS:
                local.clear()

    def _without_variant(
        self, frame: FrameType, local: Mapping[str, Any], module: Any, tried: list[Variant]
    ) -> Any:
        if self._is_cold and not self._is_urgent(local, module) and self._stays_cold():
            return None
        while self._may_compile(local, module):
            builds, made = self._session.builds, None
            with builds.lock:
                # Another thread may have compiled the region while this one waited.
                if self.variants is tried and self._may_compile(local, module):
                    self._attempts += 1
                    start = time.perf_counter()
                    made = self._compile(local, module)
                    builds.seconds += time.perf_counter() - start
                    self.variants = tried if made is None else [*tried, made]
                new, tried = [each for each in self.variants if each not in tried], self.variants
            for variant in new:
                given = variant.read(local, module)
                if given is not None and (outcome := variant.run(frame, *given)) is not MISS:
                    return outcome
            if made is not None:  # No variant can serve an array whose elements overlap each other.
                self.variants = [each for each in self.variants if each is not made]
            if made is not None or not new:
                break
        self._refused += 1
        self.active = bool(self.variants) or self._refused < _MOST_REFUSALS
        return None

    def _stays_cold(self) -> bool:
        """Counts a run. Runs do not add up over a few calls, or a warm call would stop to build."""
        call = -1 if active.caller is None else active.caller.serial
        if call != self._latest_call:
            self._latest_call, self._calls, self._runs = call, self._calls + 1, 0
        self._runs += 1
        self._is_cold = max(self._calls, self._runs) <= _COLD_RUNS[self._session.target.has_kernels]
        return self._is_cold

    def _may_compile(self, local: Mapping[str, Any], module: dict[str, Any]) -> bool:
        return self._attempts < MOST_VARIANTS and not any(r(local, module) for r in self._refusals)

    def _is_urgent(self, local: Mapping[str, Any], module: dict[str, Any]) -> bool:
        """Whether the first statement names a large array, or is going into a graph."""
        target = self._session.target
        for name, *attributes in self._paths:
            value: Any = local.get(name) if name in local else module.get(name)
            for each in attributes:
                value = (own_dict(value) or {}).get(each, value)
            kind = type(value)
            if kind is target.array_type and value.size >= _LARGE:
                return True
        return target.is_capturing()

    @functools.cached_property
    def _paths(self) -> set[tuple[str, ...]]:
        return {path for each in ast.walk(self._body[0]) if (path := _path_of(each))}

    def _compile(self, local: Mapping[str, Any], module: dict[str, Any]) -> Variant | None:
        session = self._session
        try:
            lowered = lower(self._source, self._body, session.target, local, module)
            result = self._build(lowered) if isinstance(lowered, Lowered) else lowered
        except Exception as error:  # Nothing has run yet, so Python can take the region over.
            session.warn(
                f"a mistake in the compiler leaves this line to Python: {error!r}", self._here
            )
            self._attempts = MOST_VARIANTS
            return None
        if isinstance(result, Variant):
            return result
        if result.is_lasting:
            self._refusals.append(result.inputs.reader())
        session.declined(self._source, self._here, result.reason, result.line)
        return None

    def _build(self, lowered: Lowered) -> Variant | Declined:
        session, builder, target = self._session, lowered.builder, self._session.target
        if not builder.has_loop and builder.operations < 2:
            return Declined("", self._here, builder.inputs)
        races = (
            functools.partial(builder.fault, CheckError, _RACE) if session.checks_races else None
        )
        try:
            plan = passes.plan(lowered.procedure, builder.prover, target.has_kernels, races)
            if active.is_migrated and not _beats_numpy(lowered, plan.procedure):
                return Declined("", self._here, builder.inputs)
            variant = Variant(lowered, Executable(plan, target), self._first)
        except (NotCompilable, BuildError, RecursionError) as error:
            if isinstance(error, BuildError):
                session.warn(f"the body runs uncompiled, because {error}", self._here)
            return Declined(str(error), self._here, builder.inputs)
        session.compiled(self._source, lowered)
        return variant


def _beats_numpy(lowered: Lowered, procedure: Procedure) -> bool:
    """Whether, for the inputs at hand, a region on the host saves more than entering it costs."""
    builder, work = lowered.builder, costs.work_of(procedure.body)
    amount = algebra.evaluate(work, dict(builder.inputs.samples))
    saved = builder.operations * _OPERATION + amount * (_IN_LOOP if builder.has_loop else _FUSED)
    return bool(saved > _ENTRY + _OUTPUT * len(procedure.outputs))


def _path_of(node: ast.AST) -> tuple[str, ...]:
    """The names in an expression like `self.grid.u`, or none for any other expression."""
    if isinstance(node, ast.Attribute):
        return (*path, node.attr) if (path := _path_of(node.value)) else ()
    return (node.id,) if isinstance(node, ast.Name) else ()
