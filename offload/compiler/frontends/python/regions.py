"""The objects that rewritten code calls where a region may start.

A site compiles its region for the values that it first meets, and keeps a few such variants. If
none fits, or the code cannot be compiled, it says so, and Python runs the original statement.
"""

import ast
import functools
import sys
from collections.abc import Mapping
from types import FrameType
from typing import Any

import numpy as np

from offload.backends.error_handling import ERROR_STATE, is_handled
from offload.compiler import passes
from offload.compiler.frontends.python.crawling import CrawlingLoop
from offload.compiler.frontends.python.inputs import Reader
from offload.compiler.frontends.python.lowering import LAST, Declined, Lowered, lower
from offload.compiler.frontends.python.session import Session
from offload.compiler.frontends.python.source import FunctionSource
from offload.compiler.frontends.python.variants import MISS, Variant
from offload.compiler.ir import NotCompilable
from offload.compiler.launcher import Executable
from offload.compiler.toolchain import BuildError
from offload.errors import CheckError

MOST_VARIANTS = 12
_MOST_REFUSALS = 64  # After these, a site that has never run anything stops being asked.
_RACE = "iterations {} and {} of a prange loop touch one element, and one of them writes it"
# Before Python 3.13 a frame keeps the dict of its variables, which would keep old arrays alive.
_COPIES_LOCALS = sys.version_info < (3, 13)


@functools.lru_cache(maxsize=16)
def _is_strict(state: object) -> bool:
    """Whether `np.errstate` asks for more than a warning, which compiled code cannot give."""
    return not {"ignore", "warn"}.issuperset(np.geterr().values())


class RegionSite:
    """Before one statement or expression. `body` is that, and the statements that follow it."""

    def __init__(self, session: Session, source: FunctionSource, body: list[ast.stmt], first: int):
        self.active = ERROR_STATE is not None  # NumPy 1 promotes by value, which is not compiled.
        self._source, self._body = source, body
        self._session, self._first = session, first
        self._here = source.code.co_filename, body[0].lineno
        self._variants: list[Variant] = []
        self._refusals: list[Reader] = []
        self._attempts = self._refused = 0

    def enter(self) -> Any:
        """Runs the region for the calling frame, and gives the variables that it sets, or None."""
        if _is_strict(ERROR_STATE.get()):
            return None
        frame = sys._getframe(1)
        local, module = frame.f_locals, frame.f_globals
        try:
            for variant in self._variants:
                given = variant.read(local, module)
                if given is not None and (outcome := variant.run(frame, *given)) is not MISS:
                    if outcome is None and variant.is_futile:
                        self._refusals.append(variant.read)
                        self._variants = [each for each in self._variants if each is not variant]
                    return outcome or self._on_host(frame, local, module)
            return self._without_variant(frame, local, module)
        finally:
            if _COPIES_LOCALS:
                local.clear()

    def _without_variant(self, frame: FrameType, local: Mapping[str, Any], module: Any) -> Any:
        if self._attempts < MOST_VARIANTS and not any(r(local, module) for r in self._refusals):
            with self._session.lock:
                self._attempts += 1
                variant = self._compile(local, module)
            if variant is not None and (given := variant.read(local, module)) is not None:
                self._variants = [*self._variants, variant]
                if (outcome := variant.run(frame, *given)) is not MISS:
                    return outcome or self._on_host(frame, local, module)
                # No variant can serve an array whose elements overlap each other.
                self._variants = [each for each in self._variants if each is not variant]
        if (outcome := self._on_host(frame, local, module)) is None:
            self._refused += 1
            self.active = bool(self._variants) or self._refused < _MOST_REFUSALS
        return outcome

    @functools.cached_property
    def _crawling(self) -> CrawlingLoop | None:
        first = self._body[0]
        return CrawlingLoop(self._source, first) if isinstance(first, ast.For | ast.While) else None

    def _on_host(self, frame: FrameType, local: Mapping[str, Any], module: Any) -> Any:
        loop, target = self._crawling, self._session.target
        if loop is None or is_handled(frame.f_code, frame.f_lasti):
            return None
        if not target.has_kernels:
            if not self._refused and loop.arrays_in(target, local, module):
                self._session.moved(self._here)
            return None
        if not target.may_wait() or (outcome := loop.run(target, local, module)) is None:
            return None
        self._session.moved(self._here)
        self._refused = 0
        return outcome | {LAST: self._first}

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
            variant = Variant(lowered, Executable(plan, target), self._first)
        except (NotCompilable, BuildError, RecursionError) as error:
            if isinstance(error, BuildError):
                session.warn(f"the body runs uncompiled, because {error}", self._here)
            return Declined(str(error), self._here, builder.inputs)
        session.compiled(self._source, lowered)
        return variant
