"""Directives with no body: `offload_transfer` and `resident`."""

import dataclasses
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Unpack, overload

import numpy as np

from offload.api.protocols import NoSignal, TransferKeywords
from offload.clauses import FREE, Direction, Var
from offload.errors import ClauseError, OffloadError
from offload.layout import Array, Layout, layout_of
from offload.runtime import state
from offload.runtime.call.binding import is_whole_array
from offload.runtime.call.containers import INSTANCE, is_plain_object, kind_of
from offload.runtime.call.containers import DictKind as Mapping
from offload.runtime.call.leaves import leaves
from offload.runtime.call.operand_list import (
    Defaults,
    Evaluated,
    OperandList,
    is_nothing,
    rule_for,
    truth,
)
from offload.runtime.context import refuse_in_body
from offload.runtime.directives import inner_arrays
from offload.runtime.directives.control import Control
from offload.runtime.directives.signals import Signal
from offload.runtime.mapping.device import Device
from offload.runtime.mapping.exits import Exit, Heirs
from offload.runtime.mapping.operands import Operand, is_data
from offload.runtime.mapping.present_table import Entry
from offload.runtime.mapping.transfer_plan import TransferPlan
from offload.runtime.scheduling.operation import Operation
from offload.runtime.sites import Site, caller
from offload.runtime.status import Result, Status, fill

_DIRECTIONS: tuple[Direction, ...] = ("in", "out", "inout", "nocopy")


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
    enabled = if_ is True or truth(if_, "if_") is not False
    control = Control(target, enabled, optional, status, signal, wait, stream)
    values = (in_, out, inout, nocopy) if enabled else (None,) * 4
    try:
        operand_list = gather(values, Defaults(alloc_if, free_if, transfer=True))
    except ClauseError:
        fill(status, Result.ERROR, -1)
        raise
    return transfer(control, operand_list, caller())


def transfer(control: Control, operand_list: OperandList, site: Site) -> Any:
    """Issues a directive with no body."""
    runtime = state.current()
    device = control.choose(runtime, operand_list)
    if device is None:
        return control.run_on_host(runtime, operand_list, site, None)
    arrays = operand_list.arrays + operand_list.others
    return control.issue(runtime, Operation(device, tuple(operand_list.operands), arrays, site))


def gather(values: tuple[Any, ...], defaults: Defaults) -> OperandList:
    """The operands in the values of `in_`, `out`, `inout` and `nocopy`."""
    operand_list = OperandList()
    for direction, value in zip(_DIRECTIONS, values, strict=True):
        if value is not None:
            _gather(
                operand_list, direction, value if isinstance(value, Var) else Var(value), defaults
            )
    return operand_list


def _gather(operand_list: OperandList, direction: Direction, var: Var, defaults: Defaults) -> None:
    if isinstance(var.ref, list | tuple) and var.into is None:
        for item in var.ref:
            same = Var(item, length=var.length, alloc=var.alloc, align=var.align)
            same.alloc_if, same.free_if = var.alloc_if, var.free_if
            _gather(operand_list, direction, item if isinstance(item, Var) else same, defaults)
    elif var.ref is not None:
        rule = rule_for(None, direction, var, defaults)
        add_data(operand_list, Evaluated(rule, var.ref, var.into))


def add_data(operand_list: OperandList, clause: Evaluated) -> None:
    """With no body to pass it to, a value that holds no array is a mistake."""
    if not operand_list.add_clause(clause) and not is_nothing(clause.value):
        raise ClauseError(
            f"{clause.rule.direction}: cannot move a {type(clause.value).__name__}. Give an array, "
            "a Buffer, a buffer's name, a Var of one, or a list of them."
        )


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
    runtime, site = state.current(), caller()
    operand_list = gather((in_, out, inout, nocopy), Defaults())
    device = Control(target).choose(runtime, operand_list)
    assert device is not None
    arrays = operand_list.arrays + operand_list.others
    entering = Operation(device, tuple(map(_entering, operand_list.operands)), arrays, site)
    runtime.scheduler.issue(entering)
    heirs = Heirs({})
    exits = _exits(operand_list, entering.plan, heirs, _in_objects([out, inout], heirs.owners))
    _hold(runtime, entering.plan, exits, device, True)
    inner = _inner_arrays([in_, inout], operand_list)
    following = [
        inner_arrays.followed.setdefault(key, inner_arrays.InnerArray(array, runtime, device))
        for key, array in inner.items()
        if array.nbytes <= inner_arrays.LARGEST
        and array.base is None
        and key not in inner_arrays.followed
    ]
    token = state.region_target.set(device.number)
    copy_out = True
    try:
        yield
    except BaseException as error:
        copy_out = isinstance(error, KeyboardInterrupt | GeneratorExit)
        raise
    finally:
        state.region_target.reset(token)
        try:
            try:
                _close(runtime, heirs, device, site, copy_out)
            finally:
                _hold(runtime, entering.plan, exits, device, False)
            if copy_out and runtime is state.current():
                places = zip(operand_list.arrays, entering.plan.places, strict=True)
                used = {id(x) for x, place in places if not place.entry or place.entry.is_used}
                inner_arrays.pass_on_writes(
                    runtime, [inner[key] for key in inner.keys() & used], site
                )
                runtime.scheduler.issue(_leaving(device, operand_list, site, inner.keys() - used))
        finally:
            for each in following:
                del inner_arrays.followed[id(each.array)]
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
    return Operation(device, tuple(operands), arrays + operand_list.others, site)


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
        if kind is INSTANCE or isinstance(kind, Mapping):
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


def _close(runtime: state.Runtime, heirs: Heirs, device: Device, site: Site, clean: bool) -> None:
    """Copies out and frees the arrays that joined a region. Their host copies have never had any
    values, so they get them even after an exception."""
    heirs.open = False
    if runtime is not state.current():
        return
    scheduler = runtime.scheduler
    for operation in scheduler.in_flight():
        exits = (each for entry in operation.plan.used for each in entry.exits)
        if operation.body is not None and any(each.heirs is heirs for each in exits):
            scheduler.wait(operation)
    with scheduler.lock:
        joined = [*heirs.arrays.items()]
        arrays = [array for entry, array in joined if entry in device.table.entries]
        for entry, _ in joined:
            entry.held, entry.exits = entry.held[1:], entry.exits[1:]
        device.table.plans.clear()
    if arrays:
        leaving = gather((None, Var(arrays, FREE), None, None), Defaults(transfer=True))
        with suppress(*() if clean else [OffloadError]):
            scheduler.issue(Operation(device, tuple(leaving.operands), leaving.arrays, site))


def _hold(
    runtime: state.Runtime,
    plan: TransferPlan,
    exits: list[tuple[Entry, Exit]],
    device: Device,
    holding: bool,
) -> None:
    with runtime.scheduler.lock:
        for entry, mine in exits:
            entry.exits = (*(each for each in entry.exits if each is not mine), *[mine] * holding)
        for entry, layout in plan.holds:
            others = tuple(held for held in entry.held if held is not layout)
            repeats = len(entry.held) - len(others) + (1 if holding else -1)
            entry.held = others + (layout,) * repeats
        device.table.plans.clear()


def _free(
    runtime: state.Runtime,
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
        plan = TransferPlan()
        plan.counts = list(counts.items())
        return plan

    if runtime is state.current():
        runtime.scheduler.recount(device, site, changes)
