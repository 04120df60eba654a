"""Host memory that a signalled directive has borrowed, from its issue to its wait.

Whether a real copy comes before or after the host's mistake is a matter of timing. So in checking
mode such copies use a private mirror of the host array. An input goes into the mirror at issue. An
output holds poison, and comes out of the mirror at the wait. The mirror also knows what the host
should hold meanwhile, so any write shows.

Directives on one array share its mirror. The runtime orders their copies by host address, which
orders them in the mirror too, so a result can feed the next directive with no wait on the host.

A synchronous directive copies directly. Another thread's directives on the same elements must then
do so too, because a mirror would miss its result or poison its input.
"""

from collections.abc import Iterable

import numpy as np

from offload.errors import CheckError
from offload.layout import Layout, layout_of
from offload.observers.elements import bytes_of, elements_in, first_of, over, poison_for
from offload.observers.naming import Use, finding
from offload.runtime.mapping.overlap import share


class Mirror:
    """Stands in for the host bytes [lo, hi). Pages that are never touched cost nothing."""

    def __init__(self, lo: int, hi: int) -> None:
        self.lo = lo
        self.hi = hi
        self.values = np.empty(hi - lo, np.uint8)  # The copies read and write these bytes.
        self.shown = np.empty(hi - lo, np.uint8)  # The host array should hold these bytes.
        self.owed = np.zeros(hi - lo, bool)  # This mask marks where `shown` holds poison.

    def holds(self, layout: Layout) -> bool:
        """Whether all of `layout` lies inside the mirror."""
        return self.lo <= layout.lo and layout.hi <= self.hi

    def stand_in(self, layout: Layout) -> Layout:
        """The layout of these host elements in the mirror, where a copy finds them."""
        address = layout.address - self.lo + layout_of(self.values).address
        return Layout(address, layout.shape, layout.strides, layout.dtype)


class Loan:
    """The host side of one copy."""

    mirror: Mirror
    changed: str | None = None  # This describes the elements that the host has written, if any.

    def __init__(self, layout: Layout, output: bool, phase: int, use: Use) -> None:
        self.layout = layout
        self.output = output
        self.phase = phase  # The loan is returned after this phase.
        self.use = use

    def finding(self) -> CheckError | None:
        """The finding if the host has changed the memory during the loan, and otherwise None."""
        if self.changed is None:
            return None
        return finding(
            f"the host changed {self.use} while its copy was outstanding: {self.changed}.",
            "Leave it alone until the wait, or write to it inside `with host_access(x)`.",
            self.use.site,
        )


class Loans:
    """All the loans that are outstanding. The caller must hold a lock."""

    def __init__(self) -> None:
        self._live: list[Loan] = []
        self.direct: list[Loan] = []  # These loans are for copies that have no mirror.

    def touching(self, layout: Layout) -> list[Loan]:
        """The loans whose spans overlap the span of `layout`."""
        return [x for x in self._live if x.layout.lo < layout.hi and layout.lo < x.layout.hi]

    def owes(self, layout: Layout) -> bool:
        """Whether some of these elements have yet to get their values."""
        return any(
            x.output and share(x.layout, layout) for x in self.touching(layout) + self.direct
        )

    def must_be_direct(self, loan: Loan) -> bool:
        """Whether `loan` conflicts with a copy that has no mirror."""
        return any((x.output or loan.output) and share(x.layout, loan.layout) for x in self.direct)

    def in_the_way(self, layout: Layout) -> list[Loan]:
        """The loans that must end before `layout` is lent, as no one mirror could serve all."""
        touching = self.touching(layout)
        mirrors = {loan.mirror for loan in touching}
        return [] if len(mirrors) < 2 and all(m.holds(layout) for m in mirrors) else touching

    def lend(self, loan: Loan, whole: tuple[int, int]) -> None:
        """Starts a loan. `whole` is the span of the array that it is part of."""
        layout = loan.layout
        touching = self.touching(layout)
        self._audit(touching)
        mirrors = [other.mirror for other in touching if other.mirror.holds(layout)]
        mirrors += [x.mirror for x in self._live if (x.mirror.lo, x.mirror.hi) == whole]
        loan.mirror = mirror = mirrors[0] if mirrors else Mirror(*whole)
        host, owed = bytes_of(layout), over(mirror.owed, mirror.lo, layout)
        np.copyto(over(mirror.values, mirror.lo, layout), host, where=not owed.any() or ~owed)
        over(mirror.shown, mirror.lo, layout)[...] = host
        self._live.append(loan)
        if loan.output:
            self._poison(loan)

    def give_back(self, loan: Loan) -> None:
        """Ends a loan whose copy has finished. After a failure an output gets its old values."""
        layout, mirror = loan.layout, loan.mirror
        self._audit(self.touching(layout) if loan.output else [loan])
        self._live.remove(loan)
        if loan.output:
            values = over(mirror.values, mirror.lo, layout)
            bytes_of(layout)[...] = over(mirror.shown, mirror.lo, layout)[...] = values
            over(mirror.owed, mirror.lo, layout)[...] = False
            for other in {x.layout: x for x in self.touching(layout) if x.output}.values():
                self._poison(other)

    def _poison(self, loan: Loan) -> None:
        layout, mirror = loan.layout, loan.mirror
        poison = poison_for(layout.dtype, signalling=loan.use.direction != "out")
        bytes_of(layout)[...] = over(mirror.shown, mirror.lo, layout)[...] = poison
        over(mirror.owed, mirror.lo, layout)[...] = True

    def _audit(self, loans: Iterable[Loan]) -> None:
        changes: dict[Layout, str | None] = {}
        for loan in loans:
            layout = loan.layout
            if layout not in changes:
                differs = bytes_of(layout) != over(loan.mirror.shown, loan.mirror.lo, layout)
                changes[layout] = first_of(elements_in(differs)) if differs.any() else None
            loan.changed = loan.changed or changes[layout]
