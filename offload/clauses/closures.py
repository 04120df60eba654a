"""Turns a tree into nested closures, so that a call pays for no parsing and `eval` sees no text."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from offload.clauses import c_types, operations
from offload.clauses.source import ClauseSource, point_at, shorten
from offload.clauses.spec import Dialect, Scope
from offload.clauses.tree import ExprNode
from offload.errors import ClauseError

Closure = Callable[[Scope], Any]
Step = Callable[[Any, Scope], Any]


class EvaluationError(ClauseError):
    """An expression could not be evaluated.

    The error keeps its reason and position, so that a failure during parsing can be reported as a
    syntax error.
    """

    reason = ""
    position = 0


class Compiler:
    """Compiles one expression, and records the names that the expression reads."""

    def __init__(self, source: ClauseSource, dialect: Dialect) -> None:
        self._text = source.original
        self._dialect = dialect
        self.names: set[str] = set()
        self.optional_names: set[str] = set()
        self.evaluable = True

    def compile(self, node: ExprNode) -> Closure:
        build: Callable[[ExprNode], Closure] = getattr(self, f"_{node.kind}")
        return build(node)

    def apply(self, node: ExprNode, function: Callable[..., Any], *arguments: Closure) -> Closure:
        """A closure that calls `function` on the arguments' values, and blames errors on `node`."""

        def applied(scope: Scope) -> Any:
            try:
                return function(*[argument(scope) for argument in arguments])
            except Exception as error:
                raise self._blame(node, error) from _cause(error)

        return applied

    def _failure(self, node: ExprNode, reason: str) -> EvaluationError:
        failure = EvaluationError(point_at(reason, self._text, node.position))
        failure.reason, failure.position = reason, node.position
        return failure

    def _blame(self, node: ExprNode, error: Exception) -> EvaluationError:
        if isinstance(error, EvaluationError):
            return error
        detail = f"no key {error}" if isinstance(error, KeyError) else str(error)
        return self._failure(node, f"Cannot evaluate '{shorten(node.text)}': {detail}")

    def _refuse(self, node: ExprNode, reason: str) -> Closure:
        self.evaluable = False

        def refused(scope: Scope) -> Any:
            raise self._failure(node, reason)

        return refused

    def _all(self, nodes: Sequence[ExprNode]) -> list[Closure]:
        return list(map(self.compile, nodes))

    def _literal(self, node: ExprNode) -> Closure:
        value = node.value
        return lambda scope: value

    def _opaque(self, node: ExprNode) -> Closure:
        return self._refuse(node, node.value)

    def _name(self, node: ExprNode) -> Closure:
        self.names.add(node.value)
        return self._lookup(node)

    def _lookup(self, node: ExprNode) -> Closure:
        name = node.value

        def lookup(scope: Scope) -> Any:
            try:
                return scope[name]
            except KeyError:
                raise self._failure(node, f"'{shorten(name)}' has no value here.") from None

        return lookup

    def _tuple(self, node: ExprNode) -> Closure:
        return self.apply(node, _pack, *self._all(node.children))

    def _builtin(self, node: ExprNode) -> Closure:
        return self.apply(node, operations.BUILTINS[node.value], *self._all(node.children))

    def _unary(self, node: ExprNode) -> Closure:
        (operand,) = node.children
        if node.value == "&":
            return self._address(node, operand)
        if node.value not in operations.UNARY:
            return self._refuse(node, f"C's '{node.value}' cannot be evaluated. Pass the value.")
        return self.apply(node, operations.UNARY[node.value], self.compile(operand))

    def _cast(self, node: ExprNode) -> Closure:
        (operand,) = node.children
        if c_types.is_pointer(node.value):
            return self.compile(operand)
        dtype = c_types.dtype_of(node.value)
        if dtype is None:
            return self._refuse(node, f"The type '{node.value}' is not known. Drop the cast.")
        return self.apply(node, lambda value: operations.cast(value, dtype), self.compile(operand))

    def _fold(self, node: ExprNode, first: Closure, steps: Sequence[Step]) -> Closure:
        def fold(scope: Scope) -> Any:
            try:
                value = first(scope)
                for step in steps:
                    value = step(value, scope)
                return value
            except Exception as error:
                raise self._blame(node, error) from _cause(error)

        return fold

    def _chain(self, node: ExprNode) -> Closure:
        first, *rest = self._all(node.children)
        table = operations.C_BINARY if self._dialect == "c" else operations.BINARY
        steps = [_operation(table[op], right) for op, right in zip(node.value, rest, strict=True)]
        return self._fold(node, first, steps)

    def _logic(self, node: ExprNode) -> Closure:
        first, *rest = self._all(node.children)
        steps = list(map(_and if node.value in ("and", "&&") else _or, rest))
        if node.value in ("&&", "||"):
            steps.append(lambda value, scope: bool(value))
        return self._fold(node, first, steps)

    def _conditional(self, node: ExprNode) -> Closure:
        test, then, otherwise = self._all(node.children)
        return self._fold(node, test, [lambda met, scope: (then if met else otherwise)(scope)])

    def _compare(self, node: ExprNode) -> Closure:
        first, *rest = self._all(node.children)
        links = [(operations.BINARY[op], right) for op, right in zip(node.value, rest, strict=True)]

        def holds(left: Any, scope: Scope) -> bool:
            for compare, operand in links:
                right = operand(scope)
                if not compare(left, right):
                    return False
                left = right
            return True

        return self._fold(node, first, [holds])

    def _subscript(self, node: ExprNode) -> Closure:
        items = []
        for item in node.children:
            if item.kind == "slice":
                convert, parts = operations.SLICES[node.value], self._all(item.children)
                items.append(self.apply(item, convert, *parts))
            else:
                items.append(self.apply(item, operations.INDICES[node.value], self.compile(item)))
        return self.apply(node, _pack, *items)

    def _path(self, node: ExprNode) -> Closure:
        base, *steps = node.children
        if refusal := refusal_of_steps(steps):
            return self._refuse(node, refusal)
        return self._fold(node, self.compile(base), list(map(self._step, steps)))

    def _step(self, node: ExprNode) -> Step:
        if node.kind == "member":
            name, case_blind = node.value, self._dialect == "fortran"
            return lambda owner, scope: operations.attribute(owner, name, case_blind)
        subscript = self._subscript(node)
        if len(node.children) == 1:
            return lambda owner, scope: owner[subscript(scope)[0]]
        return lambda owner, scope: owner[subscript(scope)]

    def _address(self, node: ExprNode, operand: ExprNode) -> Closure:
        """Compiles `&operand`, which is used as a tag.

        The closure gives the value of a variable or a member, or a view that starts at an array's
        element. If the variable is not in scope, or the element is not in an array, the closure
        gives a key that is made of the names and indices.
        """
        base, *steps = operand.children if operand.kind == "path" else (operand,)
        if refusal := refusal_of_steps(steps):
            return self._refuse(node, refusal)
        if base.kind != "name" or any(step.is_section for step in steps):
            return self._refuse(node, "'&' needs a variable, a member or an element.")
        root = base.value
        self.optional_names.add(root)
        if not steps:
            return lambda scope: scope.get(root, root)
        parts = [self._literal(s) if s.kind == "member" else self._subscript(s) for s in steps]
        lookup = self._lookup(base)
        case_blind = self._dialect == "fortran"

        def address(_: Any, scope: Scope) -> Any:
            keys = [part(scope) for part in parts]
            keys = [key[0] if isinstance(key, tuple) else key for key in keys]
            if root not in scope:
                return (root, *keys)
            value = lookup(scope)
            for step, key in zip(steps, keys, strict=True):
                if step.kind == "member":
                    value = operations.attribute(value, key, case_blind)
                elif step is not steps[-1]:
                    value = value[key]
                elif not isinstance(value, np.ndarray):
                    return (root, *keys)
                else:
                    value = operations.element_address(value, key)
            return value

        return self._fold(node, lambda scope: None, [address])


def refusal_of_steps(steps: Sequence[ExprNode]) -> str | None:
    """The reason why the steps of a path cannot be followed, or None if they can."""
    for step in steps:
        if step.kind == "call":
            return "Only len, min and max can be called. Pass the result by name instead."
        if step.kind == "member" and (refusal := operations.refusal_of_attribute(step.value)):
            return refusal
    return None


def _cause(error: Exception) -> BaseException | None:
    return error.__cause__ if isinstance(error, EvaluationError) else error


def _pack(*items: Any) -> tuple[Any, ...]:
    return items


def _operation(apply: operations.Binary, right: Closure) -> Step:
    return lambda left, scope: apply(left, right(scope))


def _and(right: Closure) -> Step:
    return lambda left, scope: left and right(scope)


def _or(right: Closure) -> Step:
    return lambda left, scope: left or right(scope)
