"""`host_access`: the copies and waits that let the host use an array."""

from collections.abc import Iterator
from typing import Any

from offload.errors import ClauseError
from offload.layout import Layout
from offload.runtime import state
from offload.runtime.call.evaluation import Defaults
from offload.runtime.core import Runtime
from offload.runtime.directives.control import Control
from offload.runtime.directives.host import await_host_memory
from offload.runtime.directives.transfer import operands_in, transfer
from offload.runtime.sites import caller


def accessed(x: Any, mode: str) -> Iterator[Any]:
    """The generator behind the context manager."""
    runtime = state.current()
    found = operands_in((None, None, None, x), Defaults())
    layouts = [subject for _, subject, _ in found.operands if isinstance(subject, Layout)]
    if len(layouts) != len(found.operands):
        raise ClauseError("host_access takes host arrays. For a Buffer, use its read().")
    for array, layout in zip(found.arrays, layouts, strict=True):
        if "r" in mode and layout.writeable and (numbers := _copies_of(runtime, layout)):
            _copy((None, array, None, None), numbers[0])
    await_host_memory(runtime, layouts, write="w" in mode)
    try:
        yield x
    finally:
        for array, layout in zip(found.arrays, layouts, strict=True):
            for number in _copies_of(state.current(), layout) if "w" in mode else ():
                _copy((array, None, None, None), number)


def _copy(values: tuple[Any, ...], number: int) -> None:
    transfer(Control(number), operands_in(values, Defaults(transfer=True)), caller())


def _copies_of(runtime: Runtime, layout: Layout) -> list[int]:
    """The devices that have any of `layout`, the default one first."""
    default = runtime.placeholder(None).number
    runtime.settle()
    with runtime.scheduler.lock:
        devices = [d for d in runtime.devices.values() if d.table.overlapping(layout.lo, layout.hi)]
    return sorted((d.number for d in devices if layout.size), key=lambda n: (n != default, n))
