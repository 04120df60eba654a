"""`preallocated`, which makes an entry of memory that device code has allocated.

The address is known only when the region has ended, so the directive is carried out in three steps.
The first runs the region, and gives the host's pointer its device value. The second makes the
entry, whose mirror is that memory itself. The third does the clause's copy, and its `free_if`.
"""

from collections.abc import Callable

from offload.embedding import extents
from offload.embedding.coprocessor import Coprocessor
from offload.embedding.description import DataClause, DirectiveValues
from offload.embedding.frames import POINTER
from offload.embedding.interface import MEMORY
from offload.embedding.process import process
from offload.errors import ClauseError, OffloadError, OutOfDeviceMemoryError

Step = Callable[[DirectiveValues], object]


def registers(clause: DataClause) -> bool:
    """Whether a clause makes such an entry."""
    return clause.preallocated and clause.alloc_if


def carry_out(
    coprocessor: Coprocessor, values: DirectiveValues, run_region: Step, transfer: Step
) -> None:
    """Carries out a directive that `registers` memory. It blocks even if it has a signal."""
    blocking = values._replace(signal=None, stream=None)
    clauses = [_fetching(each) if registers(each) else each for each in values.clauses]
    run_region(values._replace(signal=None, clauses=clauses))
    if values.stream:
        process().wait(coprocessor, [], values.stream)
    copies = []
    for clause in map(_with_device_value, filter(registers, values.clauses)):
        allocation = clause._replace(direction="nocopy", free_if=False, into=None)
        span = extents.footprint(allocation, extents.copied_parts(allocation)[0])
        behind = coprocessor.entry_behind(span.lo)
        if behind is not None and behind.count > 0 and not behind.lo <= span.lo <= behind.hi:
            raise ClauseError(f"{clause}: preallocated memory must come from device code's malloc")
        try:
            with coprocessor.adopting(span.lo):
                transfer(blocking._replace(clauses=[allocation]))
        except OutOfDeviceMemoryError as error:
            # The region has run, so `optional` must not let the host run it again.
            raise OffloadError(f"{clause}: {error}") from None
        copies.append(clause._replace(alloc_if=False, alloc=None))
    transfer(blocking._replace(clauses=copies))
    if values.signal is not None:
        transfer(values._replace(clauses=[]))


def _fetching(clause: DataClause) -> DataClause:
    if clause.direction in ("in", "inout"):
        raise ClauseError(f"{clause}: preallocated with alloc_if(1) needs out or nocopy")
    if not clause.data.is_pointer or clause.data.is_array:
        raise ClauseError(f"{clause}: preallocated needs a pointer")
    plain = clause._replace(direction="nocopy", into=None, alloc_if=False, free_if=False)
    return plain._replace(fetches_pointer=True)


def _with_device_value(clause: DataClause) -> DataClause:
    (pointer,) = POINTER.unpack_from(MEMORY, clause.data.address)
    if not pointer:
        raise ClauseError(f"{clause} is preallocated, and its pointer is null on the device")
    alloc = clause.alloc and clause.alloc._replace(pointer=pointer)
    return clause._replace(data=clause.data._replace(pointer=pointer), alloc=alloc, targetptr=False)
