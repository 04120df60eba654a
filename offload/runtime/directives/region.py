"""A `resident` region: its entry, the holds that last while it is open, and its exit."""

import dataclasses
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from offload.clauses import FREE, Var
from offload.errors import ClauseError, OffloadError
from offload.layout import Array, Layout, layout_of
from offload.runtime import state
from offload.runtime.call.binding import is_whole_array
from offload.runtime.call.containers import INSTANCE, DictKind, is_plain_object, kind_of
from offload.runtime.call.evaluation import Defaults
from offload.runtime.call.leaves import leaves
from offload.runtime.call.operand_list import OperandList
from offload.runtime.core import Runtime
from offload.runtime.directives import inner_arrays
from offload.runtime.directives.control import Control
from offload.runtime.directives.transfer import operands_in
from offload.runtime.mapping.device import Device
from offload.runtime.mapping.operands import Operand, is_data
from offload.runtime.mapping.present_table import Entry, Exit, Heirs
from offload.runtime.mapping.transfer_plan import TransferPlan
from offload.runtime.scheduling.operation import Operation, Request
from offload.runtime.sites import Site, caller
from offload.runtime.targets import region_target


def data_region(values: tuple[Any, ...], target: Any) -> Iterator[None]:
    """The generator behind the context manager. `values` are in_, out, inout and nocopy."""
    in_, out, inout, _ = values
    runtime, site = state.current(), caller()
    operand_list = operands_in(values, Defaults())
    device = Control(target).choose(runtime, operand_list)
    assert device is not None
    arrays = operand_list.arrays + operand_list.others
    entering = Operation(
        Request(device, tuple(map(_entering, operand_list.operands)), arrays, site)
    )
    runtime.scheduler.issue(entering)
    heirs = Heirs()
    exits = _exits(operand_list, entering.plan, heirs, _in_objects([out, inout], heirs.owners))
    with runtime.scheduler.lock:
        device.table.hold(entering.plan.holds, exits)
    inner = _inner_arrays([in_, inout], operand_list)
    following = inner_arrays.follow(inner.values(), runtime, device)
    token = region_target.set(device.number)
    copy_out = True
    try:
        yield
    except BaseException as error:
        copy_out = isinstance(error, KeyboardInterrupt | GeneratorExit)
        raise
    finally:
        region_target.reset(token)
        try:
            try:
                _close(runtime, heirs, device, site, copy_out)
            finally:
                with runtime.scheduler.lock:
                    device.table.let_go(entering.plan.holds, exits)
            if copy_out and runtime is state.current():
                places = zip(operand_list.arrays, entering.plan.places, strict=True)
                used = {id(x) for x, place in places if not place.entry or place.entry.is_used}
                inner_arrays.pass_on_writes(
                    runtime, [inner[key] for key in inner.keys() & used], site
                )
                runtime.scheduler.issue(_leaving(device, operand_list, site, inner.keys() - used))
        finally:
            inner_arrays.stop_following(following)
            _free(runtime, device, site, entering.plan, operand_list.operands)


def _entering(operand: Operand) -> Operand:
    rule, subject, host = operand
    uploads = rule.direction in ("in", "inout")
    destination = (host or subject) if rule.direction in ("out", "inout") else None
    if isinstance(destination, Layout) and destination.size and not destination.writeable:
        raise ClauseError(
            f"resident({rule.direction}=) has a read-only or broadcast array, so nothing could be "
            "copied into it. Pass a writeable array, or name it in in_."
        )
    changed = dataclasses.replace(
        rule,
        direction="in" if uploads else "nocopy",
        alloc_if=isinstance(subject, Layout) if rule.alloc_if is None else rule.alloc_if,
        free_if=False,
    )
    return changed, subject, host if uploads else None


def _leaving(device: Device, operand_list: OperandList, site: Site, unused: set[int]) -> Operation:
    """`unused` has the ids of arrays whose host copies are no older than the device's."""
    operands, arrays = [], []
    for (rule, subject, host), array in zip(
        operand_list.operands, operand_list.arrays, strict=True
    ):
        if rule.direction in ("out", "inout") and id(array) not in unused:
            out = dataclasses.replace(rule, direction="out", alloc_if=False, free_if=False)
            operands.append((dataclasses.replace(out, yields=False), subject, host))
            arrays.append(array)
    return Operation(Request(device, tuple(operands), arrays + operand_list.others, site))


def _inner_arrays(keywords: list[Any], operand_list: OperandList) -> dict[int, Array]:
    """By id: the arrays that a region holds only because an object inside another has them."""
    own: set[int] = set()
    for value in _named(keywords):
        own |= {id(value), *(id(x) for x, _ in leaves(value, "", is_data, is_plain_object))}
    return {
        id(array): array
        for (rule, _, _), array in zip(operand_list.operands, operand_list.arrays, strict=True)
        if rule.direction in ("in", "inout") and id(array) not in own
        if type(array) is np.ndarray and array.size and layout_of(array).writeable
    }


def _in_objects(keywords: list[Any], owners: dict[int, Any]) -> set[int]:
    """The ids of the arrays that keywords name through an object or a dict, which a body could
    give another array in their place. `owners` receives the objects."""
    found: set[int] = set()
    for value in _named(keywords):
        kind = kind_of(type(value))
        if kind is INSTANCE or isinstance(kind, DictKind):
            found.update(id(array) for array, _ in leaves(value, "", is_data, seen=owners))
    return found


def _named(value: Any) -> Iterator[Any]:
    """Each value that a keyword names, out of its lists and its `Var`."""
    value = value.ref if isinstance(value, Var) else value
    if isinstance(value, list | tuple):
        for item in value:
            yield from _named(item)
    else:
        yield value


def _exits(
    operand_list: OperandList, plan: TransferPlan, heirs: Heirs, in_objects: set[int]
) -> list[tuple[Entry, Exit]]:
    """The whole arrays that a region will copy out."""
    return [
        (place.entry, Exit(subject, heirs if id(array) in in_objects else None))
        for (rule, subject, host), array, place in zip(
            operand_list.operands, operand_list.arrays, plan.places, strict=True
        )
        if rule.direction in ("out", "inout") and is_whole_array(rule) and host is None
        if isinstance(subject, Layout) and place.entry is not None
    ]


def _close(runtime: Runtime, heirs: Heirs, device: Device, site: Site, clean: bool) -> None:
    """Copies out and frees the arrays that joined a region. Their host copies have never had any
    values, so they get them even after an exception."""
    heirs.close()
    if runtime is not state.current():
        return
    scheduler = runtime.scheduler
    for operation in scheduler.operations():
        exits = (each for entry in operation.plan.used for each in entry.exits)
        if operation.request.body is not None and any(each.heirs is heirs for each in exits):
            scheduler.wait(operation)
    with scheduler.lock:
        arrays = device.table.let_go_of_heirs(heirs)
    if arrays:
        leaving = operands_in((None, Var(arrays, FREE), None, None), Defaults(transfer=True))
        with suppress(*() if clean else [OffloadError]):
            scheduler.issue(
                Operation(Request(device, tuple(leaving.operands), leaving.arrays, site))
            )


def _free(
    runtime: Runtime,
    device: Device,
    site: Site,
    entered: TransferPlan,
    operands: list[Operand],
) -> None:
    """Lowers the counts that the region raised, where the entries are still there."""

    def changes() -> TransferPlan:
        counts: dict[Any, int] = {}
        for (rule, subject, _), place in zip(operands, entered.places, strict=True):
            frees = isinstance(subject, Layout) if rule.free_if is None else rule.free_if
            if frees and place.entry in device.table.entries:
                counts[place.entry] = counts.get(place.entry, 0) - 1
        return TransferPlan(list(counts.items()))

    if runtime is state.current():
        runtime.scheduler.recount(device, site, changes)
