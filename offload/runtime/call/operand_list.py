"""Collects a directive's operands from its clauses and from the values that they name."""

import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from offload.clauses import Clause, Direction, Expr, Ref, Scope, Var, check_align, check_length
from offload.errors import ClauseError
from offload.layout import Layout, layout_of
from offload.runtime.call import containers, sparse
from offload.runtime.call.leaves import leaves
from offload.runtime.mapping.device import Device
from offload.runtime.mapping.operands import (
    DeviceData,
    Foreign,
    Operand,
    Region,
    Rule,
    Section,
    Subject,
    freeze_section,
    host_array,
    is_data,
    is_labels,
    make_rule,
    on_gpu,
    renamed,
)


class Defaults(NamedTuple):
    """What a directive adds to each of its clauses."""

    alloc_if: Any = None
    free_if: Any = None
    transfer: bool = False
    pragma: bool = False
    split: frozenset[str] = frozenset()


def rule_for(
    name: str | None,
    direction: Direction,
    modifiers: Var,
    defaults: Defaults,
    sections: tuple[Section | None, Section | None] = (None, None),
) -> Rule:
    """The rule for a `Var` whose modifiers are plain values."""
    alloc_if = defaults.alloc_if if modifiers.alloc_if is None else modifiers.alloc_if
    free_if = defaults.free_if if modifiers.free_if is None else modifiers.free_if
    unset = alloc_if is None and free_if is None
    if unset and defaults.transfer and not defaults.pragma:
        alloc_if = free_if = False
    length, align, alloc = modifiers.length, modifiers.align, modifiers.alloc
    if isinstance(alloc, np.ndarray):
        alloc = layout_of(alloc)
    elif alloc is not None:
        alloc = freeze_section(alloc, "alloc")
    return make_rule(
        name,
        direction,
        truth(alloc_if, "alloc_if"),
        truth(free_if, "free_if"),
        None if length is None else check_length(length, str(length)),
        *sections,
        alloc,
        1 if align is None else check_align(align, str(align)),
        yields=unset and not defaults.transfer and modifiers.into is None,
        pragma=defaults.pragma,
        split=name in defaults.split,
    )


def truth(value: Any, what: str) -> bool | None:
    """A flag's value, where None means that it is not set."""
    if value is None or type(value) is bool:
        return value
    if isinstance(value, numbers.Number | np.bool_):
        return bool(value)
    if isinstance(value, np.ndarray) and value.size == 1:
        return bool(value.item())
    raise ClauseError(f"{what} must be true or false, not a {type(value).__name__}")


class Followed(NamedTuple):
    """Where a reference leads."""

    value: Any
    name: str = ""
    section: Section | None = None
    path: tuple[Any, ...] = ()  # the objects whose attributes it went through


def follow(ref: Ref, scope: Scope) -> Followed:
    """Takes steps until it meets an array. The subscripts after that are its section."""
    value, name, index, path = scope.get(ref.root, ref.root), ref.root, (), []
    for step in ref.steps:
        if isinstance(step, Expr) and (index or isinstance(value, str) or is_data(value)):
            index += step.evaluate(scope)
            continue
        try:
            if index:
                raise TypeError("a section has no attributes")
            if isinstance(step, Expr):
                key = step.evaluate(scope)
                key = key[0] if len(key) == 1 else key
                value, name = value[key], f"{name}[{key!r}]"
            else:
                path.append(value)
                value = value[step] if isinstance(value, Mapping) else getattr(value, step)
                name = f"{name}.{step}"
        except (AttributeError, LookupError, TypeError) as error:
            raise ClauseError(f"cannot find {ref.text}: {type(error).__name__}: {error}") from error
    return Followed(value, name, freeze_section(index, ref.text) if index else None, tuple(path))


class Evaluated(NamedTuple):
    """A clause, for one call."""

    rule: Rule
    value: Any
    into: Any
    path: tuple[Any, ...] = ()


def evaluate(clause: Clause, scope: Scope, defaults: Defaults) -> Evaluated:
    """Evaluates every expression in a clause. The directive's own flags are values already."""
    if clause.unsupported:
        raise ClauseError(
            f"{clause.direction}({clause.ref.text}): {', '.join(clause.unsupported)} is not "
            "supported. For memory with no host array, use a named buffer: see allocate()."
        )
    value, name, section, path = follow(clause.ref, scope)
    into, alloc = _place(clause.into, scope), _place(clause.alloc, scope)
    length, align = _value(clause.length, scope), _value(clause.align, scope)
    modifiers = Var(
        None,
        length=clause.length and check_length(length, clause.length.text),
        alloc_if=flag(clause.alloc_if, scope),
        free_if=flag(clause.free_if, scope),
        into=into.value,
        alloc=alloc.value if alloc.section is None else _thaw(alloc.section),
        align=clause.align and check_align(align, clause.align.text),
    )
    if clause.ref.root in defaults.split:
        defaults = defaults._replace(split=defaults.split | {name})
    rule = rule_for(name, clause.direction, modifiers, defaults, (section, into.section))
    return Evaluated(rule, value, into.value, path + into.path)


def flag(expression: Expr | None, scope: Scope) -> bool | None:
    """The value of an `alloc_if` or a `free_if`, or None if there is none."""
    return None if expression is None else bool(truth(expression.evaluate(scope), expression.text))


def _value(expression: Expr | None, scope: Scope) -> Any:
    return None if expression is None else expression.evaluate(scope)


def _place(place: Ref | Expr | None, scope: Scope) -> Followed:
    return follow(place, scope) if isinstance(place, Ref) else Followed(_value(place, scope))


def _thaw(section: Section) -> tuple[Any, ...]:
    return tuple(slice(*item) if isinstance(item, tuple) else item for item in section)


class OperandList:
    """The operands of one directive, and beside each the object that keeps it alive."""

    def __init__(self) -> None:
        self.operands: list[Operand] = []
        self.arrays: list[Any] = []
        self.others: list[Any] = []  # the host sides of `into`
        self.located = False  # whether some operand is on a device already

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

        `found` hears of each array: its operand, and whether it is only the host side of an `into`.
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
        """Once the device is known: checks the operands that were on one already."""
        for index, (rule, subject, host) in enumerate(self.operands):
            if isinstance(subject, Region) and subject.device.number != device.number:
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
        regions = (subject for _, subject, _ in self.operands if isinstance(subject, Region))
        return next((region.device.number for region in regions), None)

    def _subject(self, value: Any, rule: Rule, named: bool) -> tuple[Subject, Any] | None:
        if type(value) is np.ndarray:
            return layout_of(value), value
        if isinstance(value, DeviceData):
            self.located = True
            return value._region, value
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
    """The rule for one array in an object. One that no body could change needs no copy out."""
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
