"""`pragma`: one Intel directive, as it was written."""

from collections.abc import Callable
from functools import partial
from typing import Any

from offload.clauses import parse_pragma
from offload.runtime.directives.function import Directive
from offload.runtime.directives.pragmas import directive_for, run_pragma


def pragma(text: str, /, **names: Any) -> Any:
    """Runs or applies one of Intel's offload directives, in C or Fortran, with Intel's meaning.

    `offload` gives a decorator. `offload_transfer` and `offload_wait` run at once.

    Args:
        text: The directive, such as `"#pragma offload target(mic:0) in(a:length(n))"`.
        **names: The values of identifiers that are not the function's parameters.
    """
    parsed = parse_pragma(text)
    if parsed.kind == "offload":
        from offload.api.wrapper import decorate  # As in `offload`, wrapt is loaded late.

        return partial(decorate, make=partial(_directive, text, names))
    return run_pragma(parsed, text, names)


def _directive(text: str, names: dict[str, Any], function: Callable[..., Any]) -> Directive:
    """Pickles of decorated functions name this, so it has to stay here."""
    return directive_for(text, names, function)
