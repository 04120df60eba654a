"""What the sites of one target share."""

import functools
import threading
import warnings
from dataclasses import dataclass, field
from types import CodeType
from typing import cast

from offload.backends.target import CodeTarget, KernelTarget
from offload.compiler.frontends.python.lowering import Lowered
from offload.compiler.frontends.python.source import FunctionSource
from offload.compiler.ir import SourceLine


@dataclass(eq=False)
class Builds:
    """One region is compiled at a time."""

    lock: threading.RLock = field(default_factory=threading.RLock)
    seconds: float = 0.0  # The compiler has worked for so long.


@dataclass(eq=False)
class Session:
    """For one target and one mode. `explain` has a subclass that listens to the sites."""

    target: CodeTarget
    checks_races: bool = False
    is_eager: bool = True  # If not, a region with small arrays and no loop waits until it is hot.
    builds: Builds = field(default_factory=Builds)
    warned: set[str] = field(default_factory=set)

    @functools.cached_property
    def on_host(self) -> "Session":
        """The session for loops that have migrated from this one's GPU."""
        return Session(cast(KernelTarget, self.target).host, False, False, self.builds, self.warned)

    def compiled(self, source: FunctionSource, lowered: Lowered) -> None:
        """Hears of a region that has been compiled."""

    def declined(
        self, source: FunctionSource, here: SourceLine, reason: str, line: SourceLine
    ) -> None:
        """Hears of a region that has not. The reason lies at `line`, and is empty for no gain."""

    def moved(self, here: SourceLine) -> None:
        """Hears of a loop that has migrated to NumPy on the host."""

    def stayed(self, here: SourceLine, reason: str) -> None:
        """Hears of a loop that would gain by migrating, but cannot."""

    def unreadable(self, code: CodeType, reason: str) -> None:
        """Hears of a function that cannot be rewritten."""

    def warn(self, message: str, line: SourceLine) -> None:
        """Says once that code runs uncompiled for a reason that is not its own."""
        if message not in self.warned:
            self.warned.add(message)
            warnings.warn_explicit(f"jit: {message}", RuntimeWarning, *line)
