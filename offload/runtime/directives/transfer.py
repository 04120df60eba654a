"""A directive with no body, and the operands in the values of its keywords."""

from typing import Any

from offload.clauses import Direction, Var
from offload.errors import ClauseError
from offload.runtime import state
from offload.runtime.call.evaluation import Defaults, Evaluated, rule_for
from offload.runtime.call.operand_list import OperandList, is_nothing
from offload.runtime.directives.control import Control
from offload.runtime.scheduling.operation import Operation
from offload.runtime.sites import Site

_DIRECTIONS: tuple[Direction, ...] = ("in", "out", "inout", "nocopy")


def transfer(control: Control, operand_list: OperandList, site: Site) -> Any:
    """Issues a directive with no body."""
    runtime = state.current()
    device = control.choose(runtime, operand_list)
    if device is None:
        return control.run_on_host(runtime, operand_list, site, None)
    arrays = operand_list.arrays + operand_list.others
    request = control.request(runtime, device, tuple(operand_list.operands), arrays, site)
    return control.issue(runtime, Operation(request))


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
