"""The runtime's errors, worded for a C programmer. Its own messages advise Python."""

import re

from offload.embedding import extents
from offload.embedding.coprocessor import Coprocessor
from offload.embedding.description import DataClause
from offload.errors import CheckError, NotPresentError, OffloadError
from offload.runtime.sites import format_site


def worded(error: BaseException) -> str:
    """An error's text. A finding loses its advice, and has counted in bytes, not in elements."""
    if isinstance(error, CheckError):
        return re.sub(r"\belement", "byte", str(error).rpartition("\n")[0] or str(error))
    # The lines of a C body are not those of the program's own source.
    return re.sub(r"the assertion on line \d+ of the C source", "an assertion", str(error))


def table_error(
    error: OffloadError, coprocessor: Coprocessor, clauses: list[DataClause]
) -> OffloadError:
    """The error for the first clause that the table refuses."""
    for clause in clauses:
        data = clause.on_device
        is_looked_up = clause.direction != "nocopy" or clause.alloc_if or clause.free_if
        if clause.role != "named" or not (data.is_pointer and is_looked_up):
            continue
        span = extents.footprint(clause, extents.copied_parts(clause)[0])
        entries = coprocessor.entries_in(span.lo, span.hi)
        if entries and not entries[0].holds(span):
            entry = entries[0]
            fix = "An allocation cannot grow." if clause.alloc_if else "Allocate all of it first."
            return type(error)(
                f"{clause} partially overlaps with existing allocation. It needs {span.nbytes} "
                f"bytes at {span.lo:#x}, and the device has {entry.nbytes} bytes at {entry.lo:#x}, "
                f"allocated at {format_site(entry.site)}. {fix}"
            )
        is_absent = not (entries or clause.alloc_if or data.is_array)
        if is_absent and isinstance(error, NotPresentError):
            return NotPresentError(
                f"cannot find data associated with pointer variable {data.name} ({span.lo:#x}), "
                "and alloc_if is false. Allocate it first with alloc_if(1) free_if(0), on this "
                "device, and check that nothing has freed it."
            )
    return type(error)(str(error).rpartition("\n")[0] or str(error))
