"""One source with its builds, each made when it is first needed."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from offload.compiler.frontends.c import compiler
from offload.compiler.frontends.c.analysis.program import CProgram
from offload.compiler.frontends.c.analysis.symbols import qualifiers
from offload.compiler.frontends.c.emit import serial
from offload.compiler.frontends.c.planning.plan import KernelPlan
from offload.compiler.frontends.c.refusal import Untranslatable
from offload.compiler.frontends.c.running.calls import CompiledCall, address
from offload.compiler.frontends.c.running.gpu import GpuBuild
from offload.compiler.frontends.c.running.parameters import Parameter, result_dtype
from offload.runtime.context import array_module, device_number


@contextlib.contextmanager
def _explained(source: str) -> Iterator[None]:
    try:
        yield
    except Untranslatable as error:
        raise error.quoting(source) from None
    except RecursionError:
        detail = "an expression or a nest of statements is too deep: split it"
        raise Untranslatable("unsupported construct", detail) from None


class Translation:
    def __init__(self, source: str, name: str | None) -> None:
        with _explained(source):
            self.program = CProgram(source, name)
            self.host_source = serial.host_source(self.program)
            self.gpu = GpuBuild(KernelPlan(self.program))
            entry = self.program.entry
            self.parameters = [Parameter.of(entry, variable) for variable in entry.parameters]
            self.result = result_dtype(entry)
        self._host: ctypes.CDLL | None = None
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.signature = inspect.Signature(
            [inspect.Parameter(each.name, kind) for each in self.parameters]
        )

    def host(self) -> ctypes.CDLL:
        self._host = self._host or compiler.load(self.host_source, self.program.source)
        return self._host

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if kwargs or len(args) != len(self.parameters):
            try:
                args = self.signature.bind(*args, **kwargs).args
            except TypeError as error:
                raise TypeError(f"{self.program.entry.name}{self.signature}: {error}") from None
        xp = array_module()
        on_gpu = xp.__name__ == "cupy"
        pairs = [*zip(self.parameters, args, strict=True)]
        scalars = {p.variable.name: p.scalar(value) for p, value in pairs if not p.is_pointer}
        for parameter, value in pairs:
            if parameter.is_pointer and value is not None:
                parameter.check_array(value, xp.ndarray if on_gpu else np.ndarray, scalars)
        values = [scalars.get(p.variable.name, value) for p, value in pairs]
        result = None if self.result is None else np.zeros((), self.result)
        if on_gpu:
            values = self.gpu.call(xp, [*zip(self.parameters, values, strict=True)], result)
        else:
            self._call_on_host(values, result)
        outputs = [] if result is None else [result]
        outputs += [value for p, value in zip(self.parameters, values, strict=True) if p.is_result]
        outputs = [each[()] if type(each) is np.ndarray else each for each in outputs]
        return tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None

    def _call_on_host(self, values: list[Any], result: Any) -> None:
        # Outside a device the values are the caller's own arrays, and C ignores their read-only
        # flag. So the C code gets a copy of each read-only array, and the copy is checked for
        # writes afterwards.
        copies = {
            number: value.copy()
            for number, (each, value) in enumerate(zip(self.parameters, values, strict=True))
            if value is not None and not value.flags.writeable
            if device_number() < 0 and "const" not in qualifiers(each.variable.declaration)
        }
        used = [copies.get(number, value) for number, value in enumerate(values)]
        CompiledCall().run(
            self.host().ofl_call, [0 if v is None else address(v) for v in used], result
        )
        for number, copy in copies.items():
            if copy.tobytes() != values[number].tobytes():
                raise self.parameters[number].error("wrote to it, and the array is read-only.")


translation = functools.lru_cache(maxsize=256)(Translation)
