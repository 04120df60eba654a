"""The control keywords of a decorated function, checked once when they are given."""

import difflib
import re
from collections.abc import Callable
from typing import Any, Self

from offload.clauses import Expr, expression, parse_ref
from offload.errors import ClauseError
from offload.runtime.call.evaluation import truth
from offload.runtime.call.program import Program
from offload.runtime.directives.control import Control
from offload.runtime.directives.pools import PoolShares
from offload.runtime.generation import Cache
from offload.runtime.pipeline.pipeline import Splitting

_SHARED = ("target", "if_", "optional", "status", "signal", "wait", "stream")
_OWN = ("detach", "fetch", "pool", "graph", "jit", "split", "halo", "reduce", "progress")
_DEVICE_TEXT = re.compile(r"\s*(?:mic|cuda)\s*(?::(.*))?", re.IGNORECASE | re.DOTALL)


class ControlKeywords:
    """It does not change once it is made."""

    __slots__ = (
        *_OWN,
        "everywhere",
        "program",
        "arguments",
        "fixed",
        "computed",
        "host_waits",
        "control",
        "prepared",
    )

    def __init__(self, program: Program, host_waits: tuple[Expr, ...] = ()) -> None:
        self.detach = False
        self.fetch = True
        self.pool: PoolShares | None = None
        self.graph = False
        self.jit: Any = None
        self.split: frozenset[str] = frozenset()
        self.halo = 0
        self.reduce: Callable[[Any, Any], Any] | None = None
        self.progress: bool | None = None
        self.everywhere = False  # Whether the target is "all".
        self.program = program
        self.arguments = program.arguments(self.split)
        self.fixed: dict[str, Any] = {}  # The shared keywords that every call has alike.
        self.computed: dict[str, Expr] = {}  # Those that depend on the call's arguments.
        self.host_waits = host_waits  # The tags of a pragma's `wait`, which blocks the host.
        self.control = Control()
        self.prepared: Cache[Any] = Cache()  # The replays, by the fingerprint of the arguments.

    def changed(self, keywords: dict[str, Any]) -> Self:
        """A copy with other control keywords."""
        new = object.__new__(type(self))
        for name in ControlKeywords.__slots__:
            setattr(new, name, getattr(self, name))
        new.fixed, new.computed = self.fixed.copy(), self.computed.copy()
        for name, value in keywords.items():
            new._set(name, value)
        new.control, new.prepared = Control(**new.fixed), Cache()
        if new.split or new.halo or new.reduce or new.everywhere:
            new._check_pipeline()
        return new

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
    if name == "pool" and not isinstance(value, PoolShares | None):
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
