"""Evaluates a clause for one directive: its rule, and the value that it names."""

import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from offload.clauses import Clause, Direction, Expr, Ref, Scope, Var, check_align, check_length
from offload.errors import ClauseError
from offload.layout import layout_of
from offload.runtime.mapping.operands import (
    Rule,
    Section,
    freeze_section,
    is_data,
    make_rule,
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
    path: tuple[Any, ...] = ()  # These are the objects whose attributes the reference went through.


def follow(ref: Ref, scope: Scope) -> Followed:
    """Follows a reference until it meets an array. Any later subscripts are the section."""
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
