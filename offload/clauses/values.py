"""Makes an `Expr` from a constant, a tree or a callable."""

import inspect
from collections.abc import Callable, Collection
from typing import Any

from offload.clauses.closures import Compiler, EvaluationError
from offload.clauses.operations import describe
from offload.clauses.source import shorten, suggest
from offload.clauses.spec import Expr, Scope
from offload.clauses.tokens import Cursor
from offload.clauses.tree import ExprNode
from offload.errors import ClauseError

Parameters = Collection[str] | None
"""The names that text may use; `None` allows any."""


def constant(value: Any) -> Expr:
    """An expression that always gives `value`."""
    text = describe(value)
    plain = value is None or type(value) in (bool, int, float, str)
    tree = ExprNode("literal", value, text=text) if plain else None
    return Expr(text, frozenset(), lambda scope: value, tree=tree)


def unknown_name(name: str, parameters: Collection[str]) -> str:
    hint = suggest(name, [*parameters, "True", "False"])
    known = f"It has: {', '.join(parameters)}." if parameters else "It has none."
    return f"'{shorten(name)}' is not a parameter of the function.{hint or ' ' + known}"


def from_tree(
    tree: ExprNode,
    cursor: Cursor,
    parameters: Parameters,
    convert: Callable[[Any], Any] | None = None,
) -> Expr:
    """Compiles `tree` into an `Expr`, which applies `convert` to the tree's value.

    A constant expression is evaluated here, once.
    """
    if parameters is not None:
        for node in tree.walk():
            if node.kind == "name" and node.value not in parameters:
                raise cursor.source.error(unknown_name(node.value, parameters), node.position)
    compiler = Compiler(cursor.source, cursor.dialect)
    evaluate = compiler.compile(tree)
    if convert is not None:
        evaluate = compiler.apply(tree, convert, evaluate)
    names = frozenset(compiler.names)
    optional_names = frozenset(compiler.optional_names) - names
    if compiler.evaluable and not names and not optional_names:
        try:
            value = evaluate({})
        except EvaluationError as error:
            raise cursor.source.error(error.reason, error.position) from None
        return Expr(tree.text, names, lambda scope: value, tree=tree)
    return Expr(tree.text, names, evaluate, optional_names, tree=tree)


def from_callable(function: Callable[..., Any], parameters: Collection[str], what: str) -> Expr:
    """An `Expr` that calls `function`, passing each argument that its parameters name."""
    label = getattr(function, "__name__", type(function).__name__)
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError) as error:
        raise ClauseError(
            f"{what}: the parameters of {label} cannot be read. Wrap it in a lambda."
        ) from error
    positional: list[tuple[str | None, Any]] = []
    by_name: list[str] = []
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            continue
        if parameter.kind is parameter.VAR_KEYWORD:
            by_name += [other for other in parameters if other not in signature.parameters]
        elif name not in parameters and parameter.default is parameter.empty:
            raise ClauseError(f"{what}: in {label}, {unknown_name(name, parameters)}")
        elif parameter.kind is parameter.POSITIONAL_ONLY:
            positional.append((name if name in parameters else None, parameter.default))
        elif name in parameters:
            by_name.append(name)
    names = frozenset(by_name).union(name for name, _ in positional if name)
    text = f"{label}({', '.join(name for name in signature.parameters if name in names)})"

    def evaluate(scope: Scope) -> Any:
        try:
            leading = [scope[name] if name else default for name, default in positional]
            return function(*leading, **{name: scope[name] for name in by_name})
        except Exception as error:
            raise ClauseError(f"{what}: {text} raised {type(error).__name__}: {error}") from error

    return Expr(text, names, evaluate, volatile=True)
