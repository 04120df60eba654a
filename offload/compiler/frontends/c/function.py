"""The callable that `c_function` returns."""

from __future__ import annotations

import inspect
from functools import cached_property
from typing import TYPE_CHECKING, Any

from offload.errors import ClauseError

if TYPE_CHECKING:
    from offload.compiler.frontends.c.translation import Translation


def translate(source: str, name: str | None) -> Translation:
    """Imports the translator when it is first needed, so that `import offload` stays quick."""
    from offload.compiler.frontends.c.translation import translation

    return translation(source, name)


class CFunction:
    """A C function that runs on the device of the body that calls it."""

    def __init__(self, source: str, name: str | None) -> None:
        if not isinstance(source, str) or not isinstance(name, str | None):
            raise ClauseError(
                "c_function takes C source as text, and optionally a function's name. "
                "For a file, pass Path(file).read_text()."
            )
        self._source, self._name = source, name

    @cached_property
    def _translation(self) -> Translation:
        return translate(self._source, self._name)

    def __getattr__(self, attribute: str) -> str:
        if attribute in ("__name__", "__qualname__"):
            return self._name or self._translation.program.entry.name
        raise AttributeError(attribute)

    @property
    def __signature__(self) -> inspect.Signature:
        return self._translation.signature

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._translation.call(args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return CFunction, (self._source, self._name)

    def __repr__(self) -> str:
        return f"<C function {self._name or 'at the end of its source'}>"
