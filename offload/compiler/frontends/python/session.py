"""What the sites of one target share."""

import threading
import warnings
from dataclasses import dataclass, field
from types import CodeType

from offload.backends.target import CodeTarget
from offload.compiler.frontends.python.lowering import Lowered
from offload.compiler.frontends.python.source import FunctionSource
from offload.compiler.ir import SourceLine


@dataclass(eq=False)
class Session:
    """For one target and one mode. `explain` has a subclass that listens to the sites."""

    target: CodeTarget
    checks_races: bool = False
    lock: threading.RLock = field(default_factory=threading.RLock)
    warned: set[str] = field(default_factory=set)

    def compiled(self, source: FunctionSource, lowered: Lowered) -> None:
        """Hears of a region that has been compiled."""

    def declined(
        self, source: FunctionSource, here: SourceLine, reason: str, line: SourceLine
    ) -> None:
        """Hears of a region that has not. The reason lies at `line`, and is empty for no gain."""

    def moved(self, here: SourceLine) -> None:
        """Hears of a loop that a GPU leaves to NumPy on the host."""

    def unreadable(self, code: CodeType, reason: str) -> None:
        """Hears of a function that cannot be rewritten."""

    def warn(self, message: str, line: SourceLine) -> None:
        """Says once that code runs uncompiled for a reason that is not its own."""
        if message not in self.warned:
            self.warned.add(message)
            warnings.warn_explicit(f"jit: {message}", RuntimeWarning, *line)
