"""Questions about the table of present data."""

from typing import Any, NamedTuple

import numpy as np

from offload.api.buffers import Buffer, allocate
from offload.errors import ClauseError, DeviceUnavailableError, NotPresentError, OverlapError
from offload.runtime import state
from offload.runtime.directives.buffers import lower_count
from offload.runtime.directives.queries import entries, parts_of
from offload.tabular import Rows


class PresentEntry(NamedTuple):
    """One entry of a device's table."""

    name: str | None
    nbytes: int
    count: int  # type: ignore[assignment]
    site: str
    device: int


def present(target: int | str | None = None) -> list[PresentEntry]:
    """The entries on one device, or on all: each with `name`, `nbytes`, `count` and `site`."""
    return Rows(PresentEntry(*fields) for fields in entries(state.current(), target))


def is_present(x: Any, target: int | str | None = None) -> bool:
    """Whether all of `x` is on the device: an array, a `Buffer`, a name, or a container of them."""
    try:
        parts_of(x, target)
    except (NotPresentError, OverlapError, DeviceUnavailableError):
        return False
    return True


def release(x: Any, target: int | str | None = None) -> None:
    """Drops the entry that holds `x`, or those inside it, whatever the count. Copies nothing."""
    parts = parts_of(x, target, inside=True)
    for part in {part.entry: part for part, _ in parts}.values():
        lower_count(part, everything=True)


def device_view(x: Any, target: int | str | None = None) -> Buffer:
    """A `Buffer` over the device's copy of the present array `x`."""
    parts = parts_of(x, target)
    if isinstance(x, np.ndarray) and not x.size:
        return allocate(None, x.shape, x.dtype, target=target)
    if len(parts) != 1:
        raise ClauseError("device_view takes one array that is not managed, or one buffer")
    view: Buffer = Buffer._over(*parts[0])
    return view
