"""Directives with no body: `offload_transfer` and `resident`."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any, Unpack, overload

from offload.api.protocols import NoSignal, TransferKeywords
from offload.errors import ClauseError
from offload.runtime.call.evaluation import Defaults, truth
from offload.runtime.context import refuse_in_body
from offload.runtime.directives.control import Control
from offload.runtime.directives.region import data_region
from offload.runtime.directives.signals import Signal
from offload.runtime.directives.transfer import copy_present, operands_in, transfer
from offload.runtime.sites import caller
from offload.runtime.status import Result, Status, fill


@overload
def offload_transfer(
    *, signal: NoSignal = None, stream: None = None, **keywords: Unpack[TransferKeywords]
) -> None: ...
@overload
def offload_transfer(
    *, signal: object = None, stream: Hashable = None, **keywords: Unpack[TransferKeywords]
) -> Signal[None]: ...
def offload_transfer(
    *,
    in_: Any = None,
    out: Any = None,
    inout: Any = None,
    nocopy: Any = None,
    alloc_if: Any = None,
    free_if: Any = None,
    target: int | str | None = None,
    if_: Any = True,
    optional: bool = False,
    status: Status | None = None,
    signal: Any = None,
    wait: Any = None,
    stream: Hashable = None,
) -> Any:
    """Allocates, copies or frees, with no body. With neither flag set, the data must be present.

    Each data keyword takes an array, a `Buffer`, a buffer's name, a `Var` of one, or a list.

    Returns:
        With `signal` or `stream`, a `Signal`, at once. Otherwise None, when it has finished.
    """
    refuse_in_body("offload_transfer")
    has_only_data = alloc_if is free_if is signal is wait is stream is None and target is None
    if has_only_data and status is None and if_ is True and not optional:
        return copy_present((in_, out, inout, nocopy))
    enabled = if_ is True or truth(if_, "if_") is not False
    control = Control(target, enabled, optional, status, signal, wait, stream)
    values = (in_, out, inout, nocopy) if enabled else (None,) * 4
    try:
        operand_list = operands_in(values, Defaults(alloc_if, free_if, transfer=True))
    except ClauseError:
        fill(status, Result.ERROR, -1)
        raise
    return transfer(control, operand_list, caller())


@contextmanager
def resident(
    *,
    in_: Any = None,
    out: Any = None,
    inout: Any = None,
    nocopy: Any = None,
    target: int | str | None = None,
) -> Iterator[None]:
    """A data region: keeps arrays on the device for the length of a `with` block.

    Inside it, calls move nothing for these arrays, and run on this device by default.

    Args:
        in_: Copied in on entry.
        out: Copied out on a clean exit, Ctrl-C or the close of a generator, and not after any
            other exception.
        inout: Both.
        nocopy: Only allocated.
        target: The device.
    """
    refuse_in_body("resident")
    yield from data_region((in_, out, inout, nocopy), target)
