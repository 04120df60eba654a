"""Launches the kernels of a prepared call without calling its function.

That is right if the function is one region that returns nothing, needs no memory and cannot fail.
A prepared call has the same arrays each time, so only its other inputs have to be read again.
"""

import ast
from collections.abc import Sequence
from types import FunctionType
from typing import Any

from offload.backends.error_handling import ERROR_STATE
from offload.backends.target import KernelTarget
from offload.compiler.frontends.python.inputs import Reader
from offload.compiler.frontends.python.regions import RegionSite, is_strict, lenient
from offload.compiler.frontends.python.variants import Variant


def last_with_effect(body: list[ast.stmt]) -> int | None:
    """The position of a function's last statement that does anything, if it returns nothing."""
    returns = (x for each in body for x in ast.walk(each) if isinstance(x, ast.Return))
    if any(each.value is not None for each in returns):
        return None
    return len(body) - 1 - isinstance(body[-1], ast.Return | ast.Pass)


class DirectLaunch:
    """For one prepared call. `site` is the function's first, and has to cover it up to `last`."""

    def __init__(
        self,
        function: FunctionType,
        site: RegionSite,
        last: int,
        target: KernelTarget,
        views: Sequence[Any],
        positions: Sequence[int],
    ) -> None:
        self._site, self._last, self._is_current = site, last, target.is_current
        self._module, code = function.__globals__, function.__code__
        self._cells = [*zip(code.co_freevars, function.__closure__ or (), strict=True)]
        # Only the list is kept, because the call counts the references to each of its views.
        self._views, self._arrays = views, [code.co_varnames[at] for at in positions]
        parameters = enumerate(code.co_varnames[: code.co_argcount])
        self._others = [(name, at) for at, name in parameters if at not in positions]
        self._known: list[Variant] = []
        self._ready: list[tuple[Reader, Variant]] = []

    def launch(self, values: Sequence[Any], stream: int) -> bool:
        """Gives False, with nothing done, if the function has to be called after all."""
        if self._site.variants is not self._known:
            self._prepare()
        if not self._ready or (ERROR_STATE.get() is not lenient[0] and is_strict()):
            return False
        local = {}
        for name, position in self._others:
            local[name] = values[position]
        try:
            for name, cell in self._cells:
                local[name] = cell.cell_contents
        except ValueError:
            return False
        for read, variant in self._ready if self._is_current() else ():
            given = read(local, self._module)
            if given is not None and variant.executable.launch(given[0], stream):
                return True
        return False

    def _prepare(self) -> None:
        self._known, arrays = self._site.variants, dict(zip(self._arrays, self._views, strict=True))
        readers = ((each.reader_for(arrays, self._last), each) for each in self._known)
        self._ready = [(read, variant) for read, variant in readers if read is not None]
