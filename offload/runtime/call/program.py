"""A decorated function: its clauses, and all that can be worked out before it is called."""

import dis
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType
from typing import Any

import numpy as np

from offload.clauses import Clause, Expr, Ref, Scope
from offload.errors import ClauseError
from offload.layout import fingerprint, fingerprinted, layout_of
from offload.runtime.call.code_cache import CachedCode
from offload.runtime.call.containers import ATOMS
from offload.runtime.call.evaluation import Defaults, evaluate, flag
from offload.runtime.call.signature import Parameters
from offload.runtime.mapping.operands import Operand, Rule, make_rule

_CACHED_SORTINGS = 256


class Sorting:
    """A call's arguments, sorted out as far as their types and layouts allow. Holds no array."""

    def __init__(self, rules: Sequence[Rule | None], values: Sequence[Any]) -> None:
        self.operands: list[Operand] = []  # These are the plain arrays whose rules are ready.
        self.direct: list[int] = []  # This has the parameter position of each of those operands.
        # The parameters at these positions need a closer look at every call.
        self.rest: list[int] = []
        self._fingerprinted = fingerprinted(values)
        for position, (rule, value) in enumerate(zip(rules, values, strict=True)):
            if type(value) is np.ndarray and rule is not None:
                self.operands.append((rule, layout_of(value), None))
                self.direct.append(position)
            elif rule is None or not rule.unnamed or type(value) not in ATOMS:
                self.rest.append(position)
        # Pairs of parameters that may have been given one array, and would get equal views of it.
        self.twins = [
            (self.direct[later], self.direct[earlier])
            for later, (rule, layout, _) in enumerate(self.operands)
            for earlier, (other, same, _) in enumerate(self.operands[:later])
            if layout is same and (rule.length, rule.split) == (other.length, other.split)
        ]
        self.mixed = len(self.direct) < len(values)


class Arguments:
    """Which clauses apply to which parameter, for one choice of `split`."""

    def __init__(self, program: "Program", clauses: Sequence[Clause], split: frozenset[str]):
        names = program.parameters.names
        self.defaults = Defaults(pragma=program.pragma, split=split)
        # A parameter with one constant clause, or none, has its rule ready.
        self.ready: list[Rule | None] = [None] * len(names)
        self.remaining = list(clauses)
        self.constant = False  # Whether a call has no clause left to evaluate.
        self._sortings: dict[object, Sorting] = {}
        if not all(each is None or each.constant for each in program.flags):
            return
        self.defaults = program.defaults(self.defaults, {})
        mentions = [root for clause in clauses for root in roots(clause)]
        for position, name in enumerate(names):
            if name not in mentions:
                self.ready[position] = unnamed_rule(name, self.defaults)
        for clause in clauses:
            root = clause.ref.root
            if root in names and mentions.count(root) == 1 and _is_constant(clause):
                self.ready[names.index(root)] = evaluate(clause, {}, self.defaults).rule
                self.remaining.remove(clause)
        self.constant = not self.remaining

    def sort(self, values: list[Any]) -> Sorting:
        """Sorts out a call's arguments. The result is cached, as a loop passes the same arrays."""
        key = fingerprint(values)
        sorting = self._sortings.get(key)
        if sorting is None:
            if len(self._sortings) >= _CACHED_SORTINGS:
                self._sortings.clear()
            sorting = self._sortings[key] = Sorting(self.ready, values)
        return sorting


def unnamed_rule(name: str, defaults: Defaults) -> Rule:
    """The rule for an argument that no clause names."""
    return make_rule(
        name,
        "inout",
        defaults.alloc_if,
        defaults.free_if,
        unnamed=True,
        yields=defaults.alloc_if is None and defaults.free_if is None,
        pragma=defaults.pragma,
        split=name in defaults.split,
    )


class Program:
    """A function and its clauses. A decorated function shares one with its `options`."""

    def __init__(
        self,
        function: Callable[..., Any],
        parameters: Parameters,
        clauses: Sequence[Clause],
        flags: tuple[Expr | None, Expr | None] = (None, None),
        scope: Callable[[dict[str, Any]], Scope] | None = None,
    ) -> None:
        self.function = function
        self.parameters = parameters
        self.clauses = clauses
        self.flags = flags
        self.pragma = scope is not None
        self._scope = scope
        self._arguments: dict[frozenset[str], Arguments] = {}
        self._code: CachedCode | None = None
        _check_function(function)
        _check_outputs(function, parameters.names, clauses)
        _check_flags(clauses)
        self.arguments(frozenset())

    def arguments(self, split: frozenset[str]) -> Arguments:
        """The clauses, sorted out by parameter."""
        if split not in self._arguments:
            self._arguments[split] = Arguments(self, self.clauses, split)
        return self._arguments[split]

    def scope(self, values: Sequence[Any]) -> Scope:
        """What the names in clauses mean, for one call."""
        arguments = dict(zip(self.parameters.names, values, strict=True))
        return self._scope(arguments) if self._scope else arguments

    def defaults(self, fixed: Defaults, scope: Mapping[str, Any]) -> Defaults:
        """`fixed`, with the directive's own `alloc_if` and `free_if`."""
        if self.flags == (None, None):
            return fixed
        alloc_if, free_if = (flag(each, scope) for each in self.flags)
        return fixed._replace(alloc_if=alloc_if, free_if=free_if)

    def cached_code(self) -> CachedCode:
        """What the body's code names now."""
        code = self._code
        if code is None or not code.is_current():
            code = self._code = CachedCode(self.function)
        return code


def roots(clause: Clause) -> list[str]:
    """The names whose data a clause moves."""
    return [ref.root for ref in (clause.ref, clause.into) if isinstance(ref, Ref)]


def _is_constant(clause: Clause) -> bool:
    modifiers = (clause.length, clause.alloc_if, clause.free_if, clause.align)
    plain = not clause.ref.steps and clause.into is None and clause.alloc is None
    return plain and all(modifier is None or modifier.constant for modifier in modifiers)


def _title(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", "the function")


def _check_flags(clauses: Sequence[Clause]) -> None:
    for each in (each for clause in clauses for each in (clause.alloc_if, clause.free_if)):
        if each is not None and each.constant:
            flag(each, {})


def _check_function(function: Callable[..., Any]) -> None:
    deferring = (
        inspect.isgeneratorfunction,
        inspect.iscoroutinefunction,
        inspect.isasyncgenfunction,
    )
    if any(test(function) for test in deferring):
        raise ClauseError(
            f"{_title(function)} is a generator or a coroutine, so its body would run after its "
            "data had left the device. Offload a plain function; a signalled call can be awaited."
        )


def _check_outputs(
    function: Callable[..., Any], names: Sequence[str], clauses: Sequence[Clause]
) -> None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    outputs = {c.ref.root for c in clauses if c.direction == "out" and not _is_attribute(c.ref)}
    outputs.intersection_update(names)
    for action, name in _uses_of_locals(code) if code and outputs else ():
        if action == "STORE" and name in outputs:
            raise ClauseError(
                f"{_title(function)} assigns to its out parameter {name!r}, which makes a new "
                f"array and leaves the caller's as it was. Write `{name}[:] = ...` or "
                f"`{name}[...] = ...`."
            )
        outputs.discard(name)


def _uses_of_locals(code: CodeType) -> Iterator[tuple[str, str]]:
    """Each "LOAD" or "STORE" with its variable, in order. One instruction may do two."""
    for instruction in dis.get_instructions(code):
        words, names = instruction.opname.split("_"), instruction.argval
        if not {"FAST", "DEREF", "CLOSURE"}.isdisjoint(words):
            actions = [word for word in words if word in ("LOAD", "STORE")]
            yield from zip(actions, names if isinstance(names, tuple) else [names], strict=False)


def _is_attribute(ref: Ref) -> bool:
    return any(isinstance(step, str) for step in ref.steps)
