"""Estimates what the work of a body costs on the device, and what it would cost on the host."""

from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import NamedTuple

from offload.backends.body import active
from offload.backends.target import KernelTarget


class Cost(NamedTuple):
    """Two estimates, in nanoseconds."""

    on_host: float
    on_device: float

    def since(self, earlier: "Cost") -> "Cost":
        """What has been added to a total."""
        return Cost(self.on_host - earlier.on_host, self.on_device - earlier.on_device)


_CALL, _OPERATION, _REGION = Cost(300.0, 7_000.0), Cost(700.0, 15_000.0), Cost(6_000.0, 20_000.0)
_BYTE_ON_HOST, _WORK_ON_HOST = 0.15, 0.3
_COPY, _BYTE_COPIED = 15_000.0, 1.5


class Meter:
    """A running total. Most operations on the device show themselves by allocating a result."""

    def __init__(self) -> None:
        self.total = Cost(0.0, 0.0)
        self._work: dict[Hashable, float] = {}

    @staticmethod
    def start(until: ExitStack, target: KernelTarget) -> "Meter":
        """The calling thread's meter. If there is none, one runs until the stack is closed."""
        if active.meter is None:
            meter = Meter()
            target.at_end(Meter, _stop)  # Ctrl-C may keep the stack from being closed.
            until.callback(_stop)
            active.meter = meter
            until.enter_context(target.watching_allocations(meter.computed))
        return active.meter  # type: ignore[no-any-return]

    def add(self, cost: Cost) -> None:
        """Adds to the total."""
        self.total = Cost(self.total.on_host + cost.on_host, self.total.on_device + cost.on_device)

    def ran_region(self, key: Hashable, work: Callable[[], float]) -> None:
        """Notes a run of compiled code. `work` is slow, so it is called only once for a key."""
        if key not in self._work:
            self._work[key] = work()
        self.add(Cost(_REGION.on_host + _WORK_ON_HOST * self._work[key], _REGION.on_device))

    def copied(self, nbytes: int) -> None:
        """Notes a copy to or from the host, which a loop on the host would not need."""
        self.add(Cost(0.0, _COPY + _BYTE_COPIED * nbytes))

    def called(self) -> None:
        """Notes a call that has taken the array library's general path."""
        self.add(_CALL)

    def computed(self, nbytes: int) -> None:
        """Notes an operation whose result has this size."""
        self.add(Cost(_OPERATION.on_host + _BYTE_ON_HOST * nbytes, _OPERATION.on_device))


def _stop(has_returned: bool = False) -> None:
    active.meter = None
