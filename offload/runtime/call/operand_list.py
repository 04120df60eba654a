"""Collects a directive's operands from its clauses and from the values that they name."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from offload.errors import ClauseError
from offload.layout import Layout, layout_of
from offload.runtime.call import containers, sparse
from offload.runtime.call.evaluation import Evaluated
from offload.runtime.call.leaves import leaves
from offload.runtime.mapping.device import Device
from offload.runtime.mapping.operands import (
    DeviceData,
    DevicePart,
    Foreign,
    Operand,
    Rule,
    Subject,
    host_array,
    is_data,
    is_labels,
    make_rule,
    on_gpu,
    renamed,
)


class OperandList:
    """The operands of one directive, and beside each the object that keeps it alive."""

    def __init__(self) -> None:
        self.operands: list[Operand] = []
        self.arrays: list[Any] = []
        self.others: list[Any] = []  # These are the host sides of `into` clauses.
        self.located = False  # Whether some operand is on a device already.

    def add(self, rule: Rule, value: Any, named: bool = True) -> int | None:
        """Adds `value` if it is an array, and gives its index."""
        found = self._subject(value, rule, named)
        if found is None:
            return None
        self.operands.append((rule, found[0], None))
        self.arrays.append(found[1])
        return len(self.operands) - 1

    def add_clause(
        self, clause: Evaluated, found: Callable[[Any, int, bool], None] = lambda *_: None
    ) -> bool:
        """Adds a clause's arrays, and gives whether it has any.

        `found` is called with each array, its operand's index, and whether the array is only the
        host side of an `into`.
        """
        rule, value, into, path = clause
        count = len(self.operands)
        if into is not None:
            self._add_into(rule, value, into, found)
            return True
        if type(value) is np.ndarray:
            found(value, count, False)
            self.add(rule, value)
            return True
        _check_sparse(rule, value)
        kind = containers.kind_of(type(value))
        if not isinstance(kind, containers.Registered) and self.add(rule, value) is not None:
            found(value, count, False)
            return True
        for item, name in _arrays_in(value, rule.name or "", path):
            its = for_part(rule, name, item if kind is containers.INSTANCE else None)
            if (index := self.add(its, item, named=False)) is not None:
                found(item, index, False)
        is_empty = len(self.operands) == count
        if is_empty and not is_nothing(value) and rule.direction in ("out", "inout"):
            raise ClauseError(
                f"{rule.direction}({rule.name or 'an operand'}) has type {type(value).__name__} "
                "and holds no array, so no result could reach the caller. Return the value, or "
                "pass an array such as np.zeros(1)."
            )
        return not is_empty

    def settle(self, device: Device) -> None:
        """Checks the operands that were on a device already, once the directive's is known."""
        for index, (rule, subject, host) in enumerate(self.operands):
            if isinstance(subject, DevicePart) and subject.device.number != device.number:
                raise ClauseError(
                    f"{rule.name or subject.entry.name or 'a Buffer'} is on device "
                    f"{subject.device.number}, and this directive runs on device {device.number}. "
                    "Leave out target=, or copy it through the host."
                )
            if isinstance(subject, Foreign):
                self.arrays[index], layout = device.start().adopt(self.arrays[index])
                whole = make_rule(rule.name, rule.direction, split=rule.split)
                self.operands[index] = rule if host else whole, Foreign(layout), host

    def buffer_device(self) -> int | None:
        """The device of the first `Buffer` among the operands."""
        regions = (subject for _, subject, _ in self.operands if isinstance(subject, DevicePart))
        return next((region.device.number for region in regions), None)

    def _subject(self, value: Any, rule: Rule, named: bool) -> tuple[Subject, Any] | None:
        if type(value) is np.ndarray:
            return layout_of(value), value
        if isinstance(value, DeviceData):
            self.located = True
            return value._part, value
        if isinstance(value, str):
            return (value, None) if named else None
        if on_gpu(value):
            self.located = True
            return Foreign(_UNKNOWN), value
        array = host_array(
            value, rule.name, rule.direction in ("out", "inout") and not rule.unnamed
        )
        return None if array is None else (layout_of(array), array)

    def _add_into(
        self, rule: Rule, value: Any, into: Any, found: Callable[[Any, int, bool], None]
    ) -> None:
        label = f"{rule.direction}({rule.name or 'an operand'}) with into"
        if rule.direction not in ("in", "out"):
            raise ClauseError(f"{label}: into goes only with in_ or out")
        on_host, on_device = (value, into) if rule.direction == "in" else (into, value)
        is_host = not isinstance(on_host, DeviceData) and not on_gpu(on_host)
        host = host_array(on_host, rule.name, rule.direction == "out") if is_host else None
        device = self._subject(on_device, rule, named=True)
        if host is None or device is None:
            raise ClauseError(
                f"{label} copies between one host array and one array, Buffer or buffer's name on "
                f"the device, not a {type(on_host).__name__} and a {type(on_device).__name__}. "
                "Write in_=Var(host, into=device), or out=Var(device, into=host)."
            )
        self.operands.append((rule, device[0], layout_of(host)))
        self.arrays.append(device[1])
        self.others.append(host)
        index = len(self.operands) - 1
        found(on_device, index, False)
        found(on_host, index, True)


def is_nothing(value: Any) -> bool:
    """Whether `value` is None or an empty container, which any clause may name."""
    return value is None or (isinstance(value, list | tuple | dict) and not value)


def _arrays_in(value: Any, name: str, path: tuple[Any, ...]) -> Iterator[tuple[Any, str]]:
    """Each array under a value, once. References back to the objects on `path` are not followed.

    Of an object inside the value, only arrays that would be the same on the device are taken,
    and none that partly overlaps another.
    """
    outer, is_object = set(map(id, path)), containers.is_plain_object(value)
    own = {id(x) for x, _ in leaves(value, "", is_data, containers.is_plain_object)}
    found: dict[int, tuple[Any, str]] = {}
    for item, shown in leaves(value, name, is_data, lambda each: id(each) in outer):
        is_plain = type(item) in containers.PLAIN_ARRAYS or isinstance(item, DeviceData)
        is_own = id(item) in own and not isinstance(item, bytes)
        if (is_own or is_plain) and (not is_labels(item) or (is_own and not is_object)):
            found.setdefault(id(item), (item, shown))
    entangled = _entangled(item for item, _ in found.values()) if found.keys() - own else ()
    return (pair for key, pair in found.items() if key in own or key not in entangled)


def _entangled(values: Iterable[Any]) -> set[int]:
    """The ids of the arrays whose span overlaps another's, where neither holds the other."""
    spans = [(layout_of(x), id(x)) for x in values if isinstance(x, np.ndarray) and x.size]
    spans.sort(key=lambda span: (span[0].lo, -span[0].hi))
    found, end, outer = set(), 0, 0
    for layout, key in spans:
        if layout.lo < end < layout.hi:
            found |= {outer, key}
        if layout.hi > end:
            end, outer = layout.hi, key
    return found


def for_part(rule: Rule, name: str, array: Any) -> Rule:
    """The rule for one array in an object. An array that no body could change is not copied out."""
    rule = renamed(rule, name) if name else rule
    is_constant = isinstance(array, np.ndarray) and not layout_of(array).writeable
    return _inward(rule) if is_constant and rule.direction == "inout" else rule


@lru_cache(maxsize=1024)
def _inward(rule: Rule) -> Rule:
    return replace(rule, direction="in")


def _check_sparse(rule: Rule, value: Any) -> None:
    form = sparse.format_of(type(value))
    if form is not None and containers.kind_of(type(value)) is None:
        raise ClauseError(
            f"{rule.direction}({rule.name or 'an operand'}) is a sparse matrix in {form.upper()} "
            "format, and the device takes CSR, CSC and COO. Convert it with .tocsr()."
        )


_UNKNOWN = Layout(0, (0,), (1,), np.dtype(np.uint8))
