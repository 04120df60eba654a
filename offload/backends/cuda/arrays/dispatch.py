"""The base class of the functions in a body's `np`, which chooses the way that a call takes."""

import importlib
from collections.abc import Callable
from typing import Any

from offload.backends.body import active
from offload.backends.cuda.arrays.classes import Array, Guarded, Scalar, become, watched
from offload.backends.error_handling import ERROR_STATE

quiet: list[object] = [object()]  # It holds the latest `errstate` that was seen to raise nothing.


class _Dispatcher:
    """A migrated loop's call goes to `_host`, and the plain forms of a ufunc's to `_launch`.

    `_dispatch.c` replaces this class, if it has been built.
    """

    _inputs = 0
    _host: Any
    _launch: Callable[..., Any]
    _general: Callable[..., Any]

    def _bind(self, loops: dict[Any, Any], inputs: int) -> None:
        self._inputs = inputs

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if active.is_migrated:
            return self._host(*args, **kwargs)
        if 0 < len(args) == self._inputs <= 2 and len(kwargs) <= 1:
            out = kwargs.get("out")
            if type(out) is tuple and len(out) == 1:
                (out,) = out  # NumPy's dispatch protocol always passes a tuple.
            if not kwargs or type(out) is Array:
                return self._launch(out, *args)
        return self._general(*args, **kwargs)

    def apply(self, *inputs: Any) -> Any:
        """`self(*inputs)`, for one or two inputs."""
        return self._launch(None, *inputs)

    def into(self, x: Any, y: Any, out: Any) -> Any:
        """`self(x, y, out=out)`."""
        return self._launch(out, x, y)


def _dispatcher() -> Any:
    try:
        compiled = importlib.import_module("offload.backends.cuda.arrays._dispatch")
    except ImportError:  # The package was installed without a compiler.
        return _Dispatcher
    return compiled.configure(Array, Scalar, Guarded, watched, ERROR_STATE, quiet, become, active)


Dispatcher = _dispatcher()
