"""One device's memory: the limit, the slabs, and loans for bodies' temporaries.

The limit is kept in two steps. When a directive is issued, its bytes are charged. If they fit only
once earlier operations have freed theirs, it takes over those operations' charges and waits for
them. So whether a directive is refused never depends on timing, and no later one can take its room.
Temporaries cannot be known ahead, so they are checked when a body asks for them.
"""

import gc
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from threading import RLock
from typing import TYPE_CHECKING

from offload.backends.protocol import Backend, Fences, Reservation, wait_for
from offload.errors import OutOfDeviceMemoryError
from offload.layout import format_bytes, round_up
from offload.runtime.mapping.present_table import Entry, PresentTable
from offload.runtime.memory.arena import UNIT, Arena, Block
from offload.runtime.memory.temporaries import Temporaries
from offload.runtime.sites import format_site

if TYPE_CHECKING:
    from offload.runtime.scheduling.operation import Operation

_PAGE = 2 << 20
_EXHAUSTED = "the device has no more"


class DeviceMemory:
    """Guarded by the scheduler's lock, which the methods that call the driver take themselves."""

    backend: Backend  # from start-up

    def __init__(
        self,
        number: int,
        table: PresentTable,
        limit: int | None,
        lock: RLock,
        retire: Callable[[bool], None],
    ) -> None:
        self.limit = limit
        self.arena = Arena(_PAGE)
        self.charged = 0  # the table, and whatever operations in flight will free
        self.lent = 0  # to the allocators for temporaries, their caches included
        self.peak = 0
        self.lenders: weakref.WeakSet[Temporaries] = weakref.WeakSet()
        self._number = number
        self._table = table
        self.lock = lock
        self._retire = retire  # retires finished work; given True, first waits for pending frees
        self._returned: deque[_Returned] = deque()
        self._fenced: dict[_Returned, Fences] = {}

    def charge(self, nbytes: int, in_flight: Iterable["Operation"]) -> list["Operation"]:
        """With the lock held. Gives the operations whose frees must come first."""
        room = []
        if self.limit is not None and self.charged + nbytes > self.limit:
            if self._table.nbytes + nbytes > self.limit:
                raise self.refusal(nbytes, self._over_limit())
            for earlier in in_flight:
                excess = self.charged + nbytes - self.limit
                if excess <= 0:
                    break
                if earlier.releasing and earlier.device.memory is self:
                    taken = min(excess, earlier.releasing)
                    earlier.releasing -= taken
                    self.charged -= taken
                    room.append(earlier)
        self.charged += nbytes
        if self.charged > self.peak:
            self.peak = self.charged
        return room

    def provide(self, op: "Operation", patient: bool) -> bool:
        """Finds blocks for an operation's new entries, and its own. They are charged already.

        Without `patient`, gives False rather than call the driver or wait.
        """
        for entry in op.made:
            if entry.block is None:
                if (block := self._allocate(entry.nbytes, entry.align, patient)) is None:
                    return False
                entry.block, entry.address = block, round_up(block.address, entry.align)
        plan = op.plan
        if (plan.block_size or op.workspace) and op.block is None:
            size = plan.block_size + (op.workspace and op.workspace + UNIT)
            if (block := self._allocate(size, plan.block_align, patient)) is None:
                return False
            op.block, op.base = block, round_up(block.address, plan.block_align)
        return True

    def allocate_result(self, entry: Entry, operation: "Operation") -> None:
        """Memory for a result that stays. It enters the table when the operation retires."""
        size = entry.nbytes
        if operation.signalled and not self.backend.bodies_on_caller:
            block = self._without_waiting(size or 1, operation.plan.temporary_bytes)
        else:
            block = self._cached(size or 1, size) or self._find(size or 1, size)
        with self.lock:
            entry.block, entry.address = block, block.address
            self.charged += size
            self.peak = max(self.peak, self.charged)
            operation.kept = [*operation.kept, entry]

    def lend(self, nbytes: int) -> Reservation:
        """Memory for temporaries. It comes back, behind a fence, when its owner is garbage."""
        block = self._cached(nbytes, nbytes) or self._find(nbytes, nbytes)
        with self.lock:
            self.lent += block.size
            self.peak = max(self.peak, self.charged + self.in_temporaries() + nbytes)
        return Reservation(block.address, _Loan(block, self._returned))

    def in_temporaries(self) -> int:
        """Bytes in bodies' live temporaries."""
        return sum(lender.scratch.used() for lender in self.lenders)

    def trim(self, lenders: Iterable[Temporaries] = ()) -> None:
        """Releases the caches of `lenders`, or of all, and then every free slab."""
        self.backend.trim()
        with self.lock:
            lenders = list(lenders or self.lenders)
        for lender in lenders:
            if not lender.captured:
                lender.scratch.trim()
        self._take_back(wait=True)
        self._release_slabs()

    def refusal(self, nbytes: int, why: str) -> OutOfDeviceMemoryError:
        """With the lock held."""
        temporaries = self.in_temporaries()
        largest = sorted(self._table.entries, key=lambda entry: -entry.nbytes)[:5]
        holders = [
            f"\n  {format_bytes(e.nbytes):>10}  {e.name or 'an array'}, "
            f"allocated at {format_site(e.site)}"
            for e in largest
        ] + [f"\n  {format_bytes(temporaries):>10}  temporaries of bodies"] * bool(temporaries)
        return OutOfDeviceMemoryError(
            f"cannot allocate {format_bytes(nbytes)} ({nbytes} bytes) on device {self._number}: "
            f"{why}\n  in use: {format_bytes(self._table.nbytes + temporaries)}; "
            f"largest free block: {format_bytes(self.arena.largest_free())}"
            + ("\nThe largest holders:" + "".join(holders) if holders else "")
            + "\nFree what you no longer need, or stream the data through the device with split=."
        )

    def _allocate(self, nbytes: int, align: int, patient: bool) -> Block | None:
        size = nbytes + align - UNIT if align > UNIT else nbytes or 1
        return self._cached(size, 0) or (self._find(size, 0) if patient else None)

    def _over_limit(self) -> str:
        return f"OFFLOAD_MEMORY_LIMIT is {format_bytes(self.limit or 0)}"

    def _fits(self, size: int, extra: int) -> bool:
        """By the charges, or else by the blocks: a call that has not begun holds none yet."""
        if self.limit is None or not (extra or self.lent):
            return True
        by_blocks = max(self.arena.in_use + size, self._table.nbytes + self.lent + extra)
        return min(self.charged + self.lent + extra, by_blocks) <= self.limit

    def _cached(self, size: int, extra: int) -> Block | None:
        with self.lock:
            return self.arena.take(size) if self._fits(size, extra) else None

    def _find(self, size: int, extra: int) -> Block:
        """After a miss. `extra` is how much of `size` has not been charged."""
        self._retire(False)
        self._take_back(wait=False)
        for relieve in (None, self.await_frees, gc.collect):
            if relieve is not None:
                relieve()
                self.trim()
            if block := self._cached(size, extra) or self._grow(size, extra):
                return block
        with self.lock:
            why = _EXHAUSTED if self._fits(size, extra) else self._over_limit()
            raise self.refusal(size, why)

    def _without_waiting(self, size: int, own: int) -> Block:
        """For a body that runs on a queue, and holds `own` bytes. Pending frees may be behind it
        there, so it counts on them and does not wait."""
        self._retire(False)
        fits = self.limit is None or self._table.nbytes + own + size <= self.limit
        if fits and (block := self._cached(size, 0) or self._grow(size, 0)):
            return block
        with self.lock:
            raise self.refusal(size, _EXHAUSTED if fits else self._over_limit())

    def _grow(self, size: int, extra: int) -> Block | None:
        if not self._fits(size, extra):
            return None
        if self.limit is not None and self.arena.reserved + size > self.limit:
            self._release_slabs()
        room = None if self.limit is None else self.limit - self.arena.reserved
        for slab_size in dict.fromkeys((self.arena.slab_size(size, room), round_up(size, UNIT))):
            if slab := self.backend.reserve(slab_size):
                with self.lock:
                    return self.arena.add(slab, slab_size, size)
        return None

    def _release_slabs(self) -> None:
        with self.lock:
            self._table.plans.clear()  # their views hold slabs, and may pin blocks
            slabs = self.arena.trim()
        slabs.clear()

    def _take_back(self, wait: bool) -> None:
        """Kernels may still be using what an allocator has dropped, so it waits behind them."""
        if returned := self._returned.copy():
            fences = self.backend.kernels()
            with self.lock:
                for loan in returned:  # another thread may have seen them too
                    if self._returned and self._returned[0] is loan:
                        self._fenced[self._returned.popleft()] = fences
        for loan, fences in self._fenced.copy().items():
            if wait:
                wait_for(fences)
            if all(fence.done() for fence in fences):
                with self.lock:
                    if self._fenced.pop(loan, None) is not None:
                        self.lent -= loan.block.size
                        self.arena.give(loan.block)

    def await_frees(self) -> None:
        """Waits for the operations in flight that will free memory."""
        self._retire(True)


class _Returned:
    """One return of a block. The same block may be lent and returned again."""

    def __init__(self, block: Block) -> None:
        self.block = block


class _Loan:
    def __init__(self, block: Block, returned: deque[_Returned]) -> None:
        self._end = _Returned(block)
        self._returned = returned

    def __del__(self) -> None:
        self._returned.append(self._end)
