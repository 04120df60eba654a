"""All that can be known about a C body with no compiler and no device."""

import contextlib
import sys
import threading
from collections.abc import Iterator

from offload.compiler.frontends.c.analysis.program import CProgram
from offload.compiler.frontends.c.parameters import Parameter, result_dtype
from offload.compiler.frontends.c.planning.plan import KernelPlan
from offload.compiler.frontends.c.refusal import Untranslatable

_DEPTH = 8000
_deepening = threading.RLock()


@contextlib.contextmanager
def deep_recursion() -> Iterator[None]:
    """Lets the passes recurse over a long sum or a long chain of `else if`, within a bound."""
    with _deepening:
        before = sys.getrecursionlimit()
        sys.setrecursionlimit(max(before, _DEPTH))
        try:
            yield
        except RecursionError:
            detail = "an expression or a nest of statements is too deep: split it"
            raise Untranslatable("unsupported construct", detail) from None
        finally:
            sys.setrecursionlimit(before)


class Review:
    """A source's plan and its parameters. The constructor raises `Untranslatable`."""

    def __init__(self, source: str, name: str | None) -> None:
        try:
            with deep_recursion():
                self.program = CProgram(source, name)
                self.plan = KernelPlan(self.program)
            entry = self.program.entry
            self.parameters = tuple(Parameter.of(entry, each) for each in entry.parameters)
            self.result = result_dtype(entry)
        except Untranslatable as error:
            raise error.quoting(source) from None
