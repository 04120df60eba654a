"""One device's memory: the limit, the slabs, and the blocks lent out for bodies' temporaries.

The limit is kept in two steps. When a directive is issued, its bytes are charged. If they fit only
once earlier operations have freed theirs, it takes over those operations' charges and waits for
them. So whether a directive is refused never depends on timing, and no later one can take its room.
Temporaries cannot be known ahead, so they are checked when a body asks for them.
"""

import gc
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from threading import RLock
from typing import Any, Protocol

from offload.backends.protocol import Backend, Fences, Reservation, Scratch, wait_for
from offload.errors import OutOfDeviceMemoryError
from offload.layout import format_bytes, round_up
from offload.runtime.generation import generation
from offload.runtime.memory.arena import UNIT, Anchor, Arena, Block
from offload.runtime.sites import Site, format_site

_PAGE = 2 << 20
_LARGE = 64 << 20  # An emulated device releases its free slabs before it reserves this much.
_EXHAUSTED = "the device has no more"
_ADVICE = "Free what you no longer need, or stream the data through the device with split=."
_ADVICE_FOR_PIECES = (
    "The call is split already, but a piece with its halo, the body's temporaries and the operands "
    "that are not split must fit together. Free what you no longer need, split more operands, or "
    "use a smaller halo."
)


class Holdings(Protocol):
    """What the memory needs to know of the table of present data."""

    nbytes: int

    def largest(self, count: int) -> list[tuple[int, str | None, Site]]:
        """The size, name and site of each of the largest entries."""


class Borrower(Protocol):
    """An allocator for temporaries, which caches the blocks that it has been lent."""

    scratch: Scratch
    captured: bool


class DeviceMemory:
    """The scheduler's lock guards it. A method takes that lock itself unless it says otherwise."""

    backend: Backend  # It is set when the device starts.

    def __init__(
        self,
        number: int,
        table: Holdings,
        limit: int | None,
        lock: RLock,
        retire: Callable[[bool], None],
    ) -> None:
        """`retire` retires the finished operations. Given True, it first waits for their frees."""
        self.limit = limit
        self.arena = Arena(_PAGE)
        self.charged = 0  # The bytes in the table, and those that work in flight will free.
        self.lent = 0  # The bytes that the allocators for temporaries hold, with their caches.
        self.peak = 0
        self.lock = lock
        self._number = number
        self._table = table
        self._retire = retire
        self._borrowers: weakref.WeakSet[Borrower] = weakref.WeakSet()
        self._releasing: dict[Any, int] = {}  # What each payer will free, in the order of issue.
        self._returned: deque[_ReturnedBlock] = deque()
        self._fenced: dict[_ReturnedBlock, Fences] = {}

    def start(self, backend: Backend) -> None:
        """Gives it the backend that slabs come from."""
        self.backend = backend

    def charge(self, payer: Hashable, nbytes: int, temporary: int) -> list[Any]:
        """With the lock held: charges `nbytes`, of which `settle` will take `temporary` off again.

        Gives the earlier payers whose frees must come first. Raises if no frees would be enough.
        """
        room = []
        if self.limit is not None and self.charged + nbytes > self.limit:
            if self._table.nbytes + nbytes > self.limit:
                raise self.refusal(nbytes, self._over_limit())
            for earlier, releasing in self._releasing.items():
                taken = min(self.charged + nbytes - self.limit, releasing)
                if taken > 0:
                    self._releasing[earlier] -= taken
                    self.charged -= taken
                    room.append(earlier)
        self.charged += nbytes
        if temporary:
            self._releasing[payer] = temporary
        if self.charged > self.peak:
            self.peak = self.charged
        return room

    def has_room(self, nbytes: int) -> bool:
        """With the lock held: whether `nbytes` could be charged with no wait for any free."""
        return self.limit is None or self.charged + nbytes <= self.limit

    def promise(self, payer: Hashable, nbytes: int) -> None:
        """With the lock held: notes that the payer will free `nbytes` more."""
        self._releasing[payer] = self._releasing.get(payer, 0) + nbytes

    def retract(self, payer: Hashable, nbytes: int) -> None:
        """With the lock held: undoes `promise`, even if later payers have counted on it."""
        releasing = self._releasing.get(payer, 0)
        self.charged += max(0, nbytes - releasing)
        self._releasing[payer] = max(0, releasing - nbytes)

    def hand_over(self, payer: Hashable, successor: Hashable) -> None:
        """With the lock held: makes another payer responsible for what `payer` will free."""
        if payer in self._releasing:
            self._releasing[successor] = self._releasing[payer]
            del self._releasing[payer]

    def settle(self, payer: Hashable) -> None:
        """With the lock held: takes what the payer has freed off the charge. It may be repeated."""
        if payer in self._releasing:
            self.charged -= self._releasing[payer]
            del self._releasing[payer]

    def refund(self, nbytes: int) -> None:
        """With the lock held: takes off the charge an entry that no operation has freed."""
        self.charged -= nbytes

    def take(self, nbytes: int, align: int, patient: bool) -> Block | None:
        """A block for bytes that are charged already.

        Unless it is `patient`, it gives None rather than call the driver or wait.
        """
        size = nbytes + align - UNIT if align > UNIT else nbytes or 1
        return self._cached(size, 0) or (self._find(size, 0) if patient else None)

    def take_for_result(self, nbytes: int, held: int | None) -> Block:
        """A block for a result that stays on the device. Its bytes have yet to be charged.

        A body that runs on a queue must not wait for frees, which may be behind it there. For such
        a body, `held` is the size of its own temporary operands. For any other it is None.
        """
        size = nbytes or 1
        if held is None:
            return self._cached(size, nbytes) or self._find(size, nbytes)
        self._retire(False)
        fits = self.limit is None or self._table.nbytes + held + size <= self.limit
        if fits and (block := self._cached(size, 0) or self._grow(size, 0)):
            return block
        with self.lock:
            raise self.refusal(size, _EXHAUSTED if fits else self._over_limit())

    def charge_entry(self, nbytes: int) -> None:
        """With the lock held: charges an entry that has its block already."""
        self.charged += nbytes
        if self.charged > self.peak:
            self.peak = self.charged

    def give(self, block: Block) -> None:
        """With the lock held: takes back a block that no work uses any longer."""
        self.arena.give(block)

    def pin(self, block: Block, anchor: Anchor) -> None:
        """Keeps a block from being taken again for as long as `anchor` lives."""
        with self.lock:
            self.arena.pin(block, anchor)

    def add_borrower(self, borrower: Borrower) -> None:
        """Counts an allocator's temporaries from now on, and trims it when memory is short."""
        with self.lock:
            self._borrowers.add(borrower)

    def lend(self, nbytes: int) -> Reservation:
        """Memory for temporaries. It comes back, behind a fence, when its owner is garbage."""
        block = self._cached(nbytes, nbytes) or self._find(nbytes, nbytes)
        with self.lock:
            self.lent += block.size
            self.peak = max(self.peak, self.charged + self.in_temporaries() + nbytes)
        return Reservation(block.address, _LentBlock(block, self._returned))

    def in_temporaries(self) -> int:
        """With the lock held: the bytes in bodies' live temporaries."""
        return sum(borrower.scratch.used() for borrower in self._borrowers)

    def trim(self, borrowers: Iterable[Borrower] = ()) -> None:
        """Releases the caches of `borrowers`, or of all of them, and then every free slab."""
        self.backend.trim()
        with self.lock:
            borrowers = list(borrowers or self._borrowers)
        for borrower in borrowers:
            if not borrower.captured:
                borrower.scratch.trim()
        self._take_back(wait=True)
        self._release_slabs()

    def await_frees(self) -> None:
        """Waits for the operations in flight that will free memory."""
        self._retire(True)

    def refusal(self, nbytes: int, why: str) -> OutOfDeviceMemoryError:
        """With the lock held: the error for a request that cannot be met."""
        temporaries = self.in_temporaries()
        holders = [
            f"\n  {format_bytes(size):>10}  {name or 'an array'}, allocated at {format_site(site)}"
            for size, name, site in self._table.largest(5)
        ] + [f"\n  {format_bytes(temporaries):>10}  temporaries of bodies"] * bool(temporaries)
        return OutOfDeviceMemoryError(
            f"cannot allocate {format_bytes(nbytes)} ({nbytes} bytes) on device {self._number}: "
            f"{why}\n  in use: {format_bytes(self._table.nbytes + temporaries)}; "
            f"largest free block: {format_bytes(self.arena.largest_free())}"
            + ("\nThe largest holders:" + "".join(holders) if holders else "")
            + f"\n{_ADVICE}"
        )

    def _over_limit(self) -> str:
        return f"OFFLOAD_MEMORY_LIMIT is {format_bytes(self.limit or 0)}"

    def _fits(self, size: int, extra: int) -> bool:
        """Whether a block fits the limit. `extra` is the part of it that has not been charged.

        It is enough that the blocks in use leave room, even if the charges do not, because a call
        that has been charged and has not begun holds no block yet.
        """
        if self.limit is None or not (extra or self.lent):
            return True
        by_blocks = max(self.arena.in_use + size, self._table.nbytes + self.lent + extra)
        return min(self.charged + self.lent + extra, by_blocks) <= self.limit

    def _cached(self, size: int, extra: int) -> Block | None:
        with self.lock:
            return self.arena.take(size) if self._fits(size, extra) else None

    def _find(self, size: int, extra: int) -> Block:
        """When no free block fits: tries ever more costly ways to get one, and then raises."""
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

    def _grow(self, size: int, extra: int) -> Block | None:
        if not self._fits(size, extra):
            return None
        is_tight = self.limit is not None and self.arena.reserved + size > self.limit
        if is_tight or (self.backend.is_host_memory and size >= _LARGE):
            self._release_slabs()
        room = None if self.limit is None else self.limit - self.arena.reserved
        for slab_size in dict.fromkeys((self.arena.slab_size(size, room), round_up(size, UNIT))):
            if slab := self.backend.reserve(slab_size):
                with self.lock:
                    return self.arena.add(slab, slab_size, size)
        return None

    def _release_slabs(self) -> None:
        with self.lock:
            generation.advance()  # The views in cached plans hold slabs, and may pin blocks.
            slabs = self.arena.trim()
        slabs.clear()  # This calls the driver, so it comes after the lock is released.

    def _take_back(self, wait: bool) -> None:
        """Frees the blocks that allocators have dropped, behind the kernels queued so far."""
        if returned := self._returned.copy():
            fences = self.backend.kernels()
            with self.lock:
                for each in returned:  # Another thread may have moved some of them meanwhile.
                    if self._returned and self._returned[0] is each:
                        self._fenced[self._returned.popleft()] = fences
        for each, fences in self._fenced.copy().items():
            if wait:
                wait_for(fences)
            if all(fence.done() for fence in fences):
                with self.lock:
                    if self._fenced.pop(each, None) is not None:
                        self.lent -= each.block.size
                        self.arena.give(each.block)


def advise_for_pieces(error: BaseException) -> None:
    """Corrects the advice in a refusal that has reached a call which has `split=` already."""
    if isinstance(error, OutOfDeviceMemoryError):
        error.args = (str(error).replace(_ADVICE, _ADVICE_FOR_PIECES),)


class _ReturnedBlock:
    """One return of a block. It has an identity because a block may be lent and returned again."""

    def __init__(self, block: Block) -> None:
        self.block = block


class _LentBlock:
    """The owner of a lent block, which queues the block for return when it becomes garbage."""

    def __init__(self, block: Block, returned: deque[_ReturnedBlock]) -> None:
        self._end = _ReturnedBlock(block)
        self._returned = returned

    def __del__(self) -> None:
        self._returned.append(self._end)
