"""`c_function`, and the callable that it returns."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from offload.errors import ClauseError, OffloadError

if TYPE_CHECKING:
    from offload.compiler.frontends.c.parameters import Parameter
    from offload.compiler.frontends.c.translation import Translation


def translate(source: str, name: str | None) -> Translation:
    """Imports the translator when it is first needed, so that `import offload` stays quick."""
    try:
        from offload.compiler.frontends.c.translation import translation
    except ModuleNotFoundError as error:
        hint = "pip install '.[port]' in a clone"
        raise OffloadError(f"C bodies need {error.name}: {hint}") from error
    return translation(source, name)


def c_function(source: str, name: str | None = None) -> Callable[..., Any]:
    """A C function, to call from an `@offload` body or to decorate as one.

    `source` is self-contained C with OpenMP pragmas, and `name` its entry, by default the last
    function. On a GPU its parallel loops become kernels; elsewhere the host's compiler builds it.
    Nothing is parsed or compiled until it is needed.

    Pass arrays for pointers and numbers for the rest. The call gives the function's own value, if
    it has one, then the final value of each reference parameter (`double &sum`).
    """
    return CFunction(source, name)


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

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self._translation.parameters

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._translation.call(args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return CFunction, (self._source, self._name)

    def __repr__(self) -> str:
        return f"<C function {self._name or 'at the end of its source'}>"
