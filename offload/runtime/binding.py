"""Finds the operands of a call whose arguments are more than plain arrays under plain clauses.

A clause reaches its arrays by its own path, such as `self.u[1:]`, but the body gets whole
arguments. So the clauses go first, and each claims the arrays that it found. Then every argument
is flattened, and each array in it either has a claim or becomes an operand that no clause names.
"""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from offload.clauses import Scope
from offload.layout import layout_of
from offload.runtime import trees
from offload.runtime.gather import Evaluated, Gatherer, evaluate
from offload.runtime.operands import Rule, is_array_type, is_labels, make_rule, renamed
from offload.runtime.program import Arguments, Program, roots, unnamed_rule


class Source(NamedTuple):
    """A leaf's key: the caller's object, and the operands that could stand for it in the body."""

    original: Any
    operands: list[int]
    host_side: bool = False  # of an `into`, so it stands for just the part that is copied


class Binder:
    """Adds one call's operands to `gathered`."""

    def __init__(
        self,
        gathered: Gatherer,
        program: Program,
        arguments: Arguments,
        values: Sequence[Any],
        scope: Scope | None,
    ) -> None:
        self._gathered = gathered
        self._names = program.parameters.names
        self._ready = arguments.ready
        self._values = values
        self._defaults = arguments.defaults
        self._claims: dict[Hashable, Source] = {}
        self._opened: set[int] = set()
        if arguments.constant:
            return
        scope = scope or program.scope(values)
        self._defaults = program.defaults(arguments.defaults, scope)
        for clause in arguments.remaining:
            owners = [root if root in self._names else None for root in roots(clause)]
            self._add(evaluate(clause, scope, self._defaults), owners)

    def argument(self, position: int, inherited: Sequence[str] | None) -> Any:
        """One argument, flattened. A method's `self` has `inherited`: arrays of its class."""
        value, rule, name = self._values[position], self._ready[position], self._names[position]
        if rule is not None and not rule.unnamed:
            self._add(Evaluated(rule, value, None), [name])
        leaf = partial(self._leaf, name, value)
        if isinstance(value, str | bytes):
            return leaf(value, name)
        if inherited is not None:
            return trees.flatten_self(value, name, leaf, self._opened, inherited)
        return trees.flatten_named(value, name, leaf, self._opened)

    def variable(self, name: str, value: Any) -> Any:
        """A global or closure variable that the body names, flattened."""
        return trees.flatten_named(value, name, partial(self._leaf, None, None))

    def _add(self, clause: Evaluated, owners: list[str | None]) -> None:
        """`owners` has the parameter that the clause names, and that its `into` does, if any."""

        def claim(value: Any, index: int, host_side: bool) -> None:
            outward = clause.rule.direction == "out"
            is_destination = clause.into is not None and host_side == outward
            key = [*owners, None][is_destination], _identity(value)
            known = self._claims.get(key)
            if known is None or (known.host_side and not host_side):
                self._claims[key] = Source(value, [index], host_side)
            elif not host_side:
                known.operands.append(index)

        self._opened.update(map(id, [*clause.path, clause.value]))
        self._gathered.add_clause(clause, claim)

    def _leaf(self, owner: str | None, argument: Any, value: Any, name: str) -> trees.Leaf | None:
        key = owner, _identity(value)
        source = self._claims.get(key)
        if source is None:
            if not is_array_type(type(value)) or (value is not argument and is_labels(value)):
                return None
            index = self._gathered.add(self._unnamed(owner, name), value, named=False)
            if index is None:
                return None
            source = self._claims[key] = Source(value, [index])
        return trees.Leaf(source if source.original is value else source._replace(original=value))

    def _unnamed(self, owner: str | None, name: str) -> Rule:
        if owner is None:
            pragma = self._defaults.pragma
            return make_rule(name, "in", unnamed=True, yields=True, read_only=True, pragma=pragma)
        whole = name if name in self._defaults.split else owner
        return renamed(unnamed_rule(whole, self._defaults), name)


def _identity(value: Any) -> Hashable:
    """A property, or a registered type's `flatten`, may give a new view each time."""
    if not isinstance(value, np.ndarray):
        return id(value)
    return layout_of(value).address, value.shape, value.strides, value.dtype
