"""A directive with no body, and the operands in the values of its keywords."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from offload.clauses import Direction, Var
from offload.errors import ClauseError
from offload.layout import fingerprint
from offload.runtime import state
from offload.runtime.call.evaluation import Defaults, Evaluated, rule_for
from offload.runtime.call.operand_list import OperandList, is_nothing
from offload.runtime.directives.compiled import MISSED, Replay
from offload.runtime.directives.control import PLAIN, Control
from offload.runtime.directives.prepared import PreparedDirective, can_prepare
from offload.runtime.generation import Cache, generation
from offload.runtime.scheduling.operation import Operation
from offload.runtime.sites import Site, caller

_DIRECTIONS: tuple[Direction, ...] = ("in", "out", "inout", "nocopy")
_ARRAY_OR_NONE = frozenset({np.ndarray, type(None)})
_NO_FLAGS = Defaults(transfer=True)
# A transfer of plain arrays is found by their fingerprint, and any other by its operands.
_prepared: Cache[Replay | None] = Cache()


def copy_present(values: tuple[Any, ...]) -> None:
    """An `offload_transfer` that has only data keywords, whose values these are."""
    key = fingerprint(values)
    prepared = _prepared.get(key)
    if prepared is None or prepared(values) is MISSED:
        is_plain = _ARRAY_OR_NONE.issuperset(map(type, values))
        found = operands_in(values, _NO_FLAGS)
        transfer(PLAIN, found, caller(), (key, values) if is_plain else None)


def transfer(
    control: Control,
    operand_list: OperandList,
    site: Site,
    fingerprinted: tuple[Hashable, Sequence[Any]] | None = None,
) -> Any:
    """Issues a directive with no body. `fingerprinted` has a key for it, and the key's values."""
    runtime, since = state.current(), generation.number
    device = control.choose(runtime, operand_list)
    if device is None:
        return control.run_on_host(runtime, operand_list, site, None)
    operands, arrays = tuple(operand_list.operands), operand_list.arrays + operand_list.others
    key, values = fingerprinted or ((device, operands), ())
    prepared = _prepared.get(key) if control.plain and not fingerprinted else None
    if prepared is not None and prepared(arrays) is not MISSED:
        return None
    request = control.request(runtime, device, operands, arrays, site)
    result = control.issue(runtime, operation := Operation(request))
    if control.plain and can_prepare(runtime, operation, since):
        # Only a transfer that comes back in the same generation is worth recording.
        is_warm = key in _prepared
        _prepared.store(
            key,
            PreparedDirective(runtime, request, operation, values).replay() if is_warm else None,
        )
    return result


def operands_in(values: tuple[Any, ...], defaults: Defaults) -> OperandList:
    """The operands in the values of `in_`, `out`, `inout` and `nocopy`."""
    operand_list = OperandList()
    for direction, value in zip(_DIRECTIONS, values, strict=True):
        if value is not None:
            _add_keyword(
                operand_list, direction, value if isinstance(value, Var) else Var(value), defaults
            )
    return operand_list


def _add_keyword(
    operand_list: OperandList, direction: Direction, var: Var, defaults: Defaults
) -> None:
    if isinstance(var.ref, list | tuple) and var.into is None:
        for item in var.ref:
            same = Var(item, length=var.length, alloc=var.alloc, align=var.align)
            same.alloc_if, same.free_if = var.alloc_if, var.free_if
            _add_keyword(operand_list, direction, item if isinstance(item, Var) else same, defaults)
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
