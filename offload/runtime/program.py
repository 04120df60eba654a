"""A decorated function: its clauses, and all that can be worked out before it is called."""

import dis
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from offload.clauses import Clause, Expr, Ref, Scope
from offload.errors import ClauseError
from offload.runtime.context import Translate
from offload.runtime.gather import Defaults, evaluate, truth
from offload.runtime.operands import Rule, make_rule
from offload.runtime.rebind import Rebound
from offload.runtime.signature import Parameters
from offload.runtime.survey import Survey


class Arguments:
    """Which clauses apply to which parameter, for one choice of `split`."""

    def __init__(self, program: "Program", split: frozenset[str]) -> None:
        self.defaults = Defaults(pragma=program.pragma, split=split)
        names = program.parameters.names
        clauses = program.clauses
        self.unnamed = [self.unnamed_rule(name) for name in names]
        # A parameter with one constant clause, or none, has its rule ready.
        self.ready: list[Rule | None] = list(self.unnamed)
        self.remaining: list[Clause] = []
        mentions = [root for clause in clauses for root in roots(clause)]
        flags_known = all(flag is None or flag.constant for flag in program.flags)
        for clause in clauses:
            root = clause.ref.root
            if flags_known and root in names and mentions.count(root) == 1 and _is_constant(clause):
                defaults = program.defaults(self.defaults, {})
                self.ready[names.index(root)] = evaluate(clause, {}, defaults).rule
                continue
            self.remaining.append(clause)
            for root in set(roots(clause)).intersection(names):
                self.ready[names.index(root)] = None

    def unnamed_rule(self, name: str, read_only: bool = False) -> Rule:
        """The rule for an array that no clause names."""
        return make_rule(
            name,
            "in" if read_only else "inout",
            unnamed=True,
            yields=True,
            read_only=read_only,
            pragma=self.defaults.pragma,
            split=name in self.defaults.split,
        )


class Program:
    """Shared by a decorated function and its `options`."""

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
        self._surveys: dict[type | None, tuple[Survey, dict[Translate, Rebound]]] = {}
        _check_function(function, clauses)
        self.arguments(frozenset())

    def arguments(self, split: frozenset[str]) -> Arguments:
        """The clauses, sorted out by parameter."""
        if split not in self._arguments:
            self._arguments[split] = Arguments(self, split)
        return self._arguments[split]

    def scope(self, values: Sequence[Any]) -> Scope:
        """What the names in clauses mean, for one call."""
        arguments = dict(zip(self.parameters.names, values, strict=True))
        return self._scope(arguments) if self._scope else arguments

    def defaults(self, fixed: Defaults, scope: Mapping[str, Any]) -> Defaults:
        """`fixed`, with the directive's own `alloc_if` and `free_if`."""
        if self.flags == (None, None):
            return fixed
        alloc_if, free_if = (f and bool(truth(f.evaluate(scope), f.text)) for f in self.flags)
        return fixed._replace(alloc_if=alloc_if, free_if=free_if)

    def survey(self, cls: type | None) -> tuple[Survey, dict[Translate, Rebound]]:
        """What the body names now, and a cache of it rebound."""
        known = self._surveys.get(cls)
        if known is None or not known[0].is_current():
            known = self._surveys[cls] = Survey(self.function, cls), {}
        return known


def roots(clause: Clause) -> list[str]:
    """The names whose data a clause moves."""
    return [ref.root for ref in (clause.ref, clause.into) if isinstance(ref, Ref)]


def _is_constant(clause: Clause) -> bool:
    modifiers = (clause.length, clause.alloc_if, clause.free_if, clause.align)
    plain = not clause.ref.steps and clause.into is None and clause.alloc is None
    return plain and all(modifier is None or modifier.constant for modifier in modifiers)


def _check_function(function: Callable[..., Any], clauses: Sequence[Clause]) -> None:
    title = getattr(function, "__name__", "the function")
    deferring = (
        inspect.isgeneratorfunction,
        inspect.iscoroutinefunction,
        inspect.isasyncgenfunction,
    )
    if any(test(function) for test in deferring):
        raise ClauseError(
            f"{title} is a generator or a coroutine, so its body would run after its data had left "
            "the device. Offload a plain function; a signalled call can be awaited."
        )
    code = getattr(inspect.unwrap(function), "__code__", None)
    outputs = {c.ref.root for c in clauses if c.direction == "out" and not _is_attribute(c.ref)}
    for instruction in dis.get_instructions(code) if code and outputs else ():
        if "FAST" not in instruction.opname and "DEREF" not in instruction.opname:
            continue
        names = (
            instruction.argval if isinstance(instruction.argval, tuple) else [instruction.argval]
        )
        actions = [word for word in instruction.opname.split("_") if word in ("LOAD", "STORE")]
        for action, name in zip(actions, names, strict=False):
            if action == "STORE" and name in outputs:
                raise ClauseError(
                    f"{title} assigns to its out parameter {name!r}, which makes a new array and "
                    f"leaves the caller's as it was. Write `{name}[:] = ...` or `{name}[...] = ...`."
                )
            outputs.discard(name)


def _is_attribute(ref: Ref) -> bool:
    return any(isinstance(step, str) for step in ref.steps)
