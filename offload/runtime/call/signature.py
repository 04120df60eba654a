"""A function's parameters, and a quick way to put a call's arguments in their order."""

import inspect
from collections.abc import Callable
from typing import Any

from offload.errors import ClauseError

_P = inspect.Parameter


class Parameters:
    """A function's parameters. `Signature.bind` is slow, so only unusual calls go through it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            self._signature = inspect.signature(function)
        except (TypeError, ValueError) as error:
            raise ClauseError(f"cannot offload {function!r}: {error}") from None
        parameters = self._signature.parameters.values()
        self.names = tuple(p.name for p in parameters)
        self.is_method = self.names[:1] == ("self",)
        self.positional = all(p.kind <= _P.POSITIONAL_OR_KEYWORD for p in parameters)
        # A call with exactly this many positional arguments and no keywords does not need `bind`.
        # It is -1 if every call does.
        self.arity = len(self.names) if self.positional else -1
        self._simple = all(p.kind == _P.POSITIONAL_OR_KEYWORD for p in parameters)
        self._defaults = {p.name: p.default for p in parameters if p.default is not _P.empty}
        self._title = getattr(function, "__qualname__", None) or getattr(function, "__name__", "")

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """One value for each parameter."""
        if self._simple and len(args) <= len(self.names):
            rest = self.names[len(args) :]
            given = self._defaults | kwargs
            if all(name in given for name in rest) and all(name in rest for name in kwargs):
                return [*args, *[given[name] for name in rest]]
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self._title}(): {error}") from None
        bound.apply_defaults()
        return list(bound.arguments.values())

    def call(self, function: Callable[..., Any], values: list[Any]) -> Any:
        """Calls `function` with what `bind` gave."""
        if self.positional:
            return function(*values)
        bound = inspect.BoundArguments(self._signature, dict(zip(self.names, values, strict=True)))  # type: ignore[arg-type,unused-ignore]
        return function(*bound.args, **bound.kwargs)

    def call_with(self, function: Callable[..., Any], *values: Any) -> Any:
        """`call`, with the values as separate arguments."""
        return self.call(function, [*values])
