"""Hands the compiler to the runtime. It is imported only when a call first needs it."""

import copy
import functools
from collections.abc import Callable
from typing import Any

from offload.backends.target import CodeTarget
from offload.runtime.call.compiling import Rewrite


def rewriter_for(target: CodeTarget, checks_races: bool, is_eager: bool) -> Rewrite:
    """The rewriter that all calls on a target share."""
    return _rewriter(target, checks_races, is_eager)  # type: ignore[arg-type]


@functools.cache
def _rewriter(target: CodeTarget, checks_races: bool, is_eager: bool) -> Rewrite:
    from offload.compiler.frontends.python.rewriting import Rewriter
    from offload.compiler.frontends.python.session import Session

    return Rewriter(Session(target, checks_races, is_eager))


def explain(options: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Runs a decorated function on copies of its arguments, and prints what was compiled."""
    from offload.compiler.frontends.python.explaining import Explanation

    explanation = Explanation()
    args, kwargs = copy.deepcopy((args, kwargs))
    try:
        options(jit=explanation.rewriter, graph=False, signal=None, stream=None)(*args, **kwargs)
    finally:
        print(explanation.text())
