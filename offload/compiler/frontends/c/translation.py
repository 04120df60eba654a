"""One source with its builds, each made when it is first needed."""

from __future__ import annotations

import ctypes
import functools
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from offload.backends.target import KernelTarget
from offload.compiler.frontends.c.emit import serial
from offload.compiler.frontends.c.emit.headers import MARGIN
from offload.compiler.frontends.c.planning.reach import PointerReach
from offload.compiler.frontends.c.review import Review, deep_recursion
from offload.compiler.frontends.c.running import building, gpu
from offload.compiler.frontends.c.running.calls import CompiledCall, address, serve
from offload.compiler.frontends.c.running.gpu_build import GpuBuild
from offload.runtime.context import array_module, device_number


class Translation(Review):
    def __init__(self, source: str, name: str | None) -> None:
        super().__init__(source, name)
        self.gpu = GpuBuild(self.plan)
        with deep_recursion():
            reach = PointerReach(self.program)
            self._is_written = [reach.is_stored_through(each.variable) for each in self.parameters]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.signature = inspect.Signature(
            [inspect.Parameter(each.name, kind) for each in self.parameters]
        )

    @functools.cached_property
    def host(self) -> ctypes.CDLL:
        with deep_recursion():
            text = serial.host_source(self.plan.teams)
        return building.load(text, self.program.source)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if kwargs or len(args) != len(self.parameters):
            try:
                args = self.signature.bind(*args, **kwargs).args
            except TypeError as error:
                raise TypeError(f"{self.program.entry.name}{self.signature}: {error}") from None
        pairs = [*zip(self.parameters, args, strict=True)]
        scalars = {p.variable: p.scalar(value) for p, value in pairs if not p.is_pointer}
        for parameter, value in pairs:
            if parameter.is_pointer and value is not None:
                parameter.check_array(value, array_module().ndarray, scalars)
        values = [scalars.get(p.variable, value) for p, value in pairs]
        result = None if self.result is None else np.zeros((), self.result)
        if target := gpu.current_gpu():
            self._call_on_gpu(target, values, 0 if result is None else address(result))
        else:
            self._call_on_host(values, 0 if result is None else address(result))
        outputs = [] if result is None else [result]
        outputs += [value for p, value in zip(self.parameters, values, strict=True) if p.is_result]
        outputs = [each[()] if type(each) is np.ndarray else each for each in outputs]
        return tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None

    def run_on_host(self, at: Sequence[int], result: int = 0) -> None:
        """Calls the host build. `at` has each pointer, and the address of each other parameter."""
        library = self.host
        with CompiledCall():
            library.ofl_call(serve, (ctypes.c_size_t * len(at))(*at), ctypes.c_void_p(result))

    def _call_on_gpu(self, target: KernelTarget, values: list[Any], result: int) -> None:
        """Replaces each reference in `values` whose final value is only on the device."""
        at, spans = [], {}
        for number, (parameter, value) in enumerate(zip(self.parameters, values, strict=True)):
            if parameter.is_pointer and value is not None:
                spans[number] = target.address(value), value.nbytes
                at.append(spans[number][0])
            else:
                at.append(0 if value is None else address(value))
        written = [number for number in spans if self._is_written[number]]
        on_device = {}
        if self.gpu.is_quicker_on_copies:
            self.gpu.warn()
            with gpu.host_copies(target, spans, written) as copies:
                self.run_on_host([copies.get(n, each) for n, each in enumerate(at)], result)
        else:
            on_device = self.gpu.load(target).start(at, spans.values(), result)
        for number, (place, owner) in on_device.items():
            dtype = self.parameters[number].dtype
            if dtype.names:
                target.download(at[number], place, dtype.itemsize)
            else:
                values[number] = target.element(owner, MARGIN, dtype)
        for number in written:
            target.written(values[number])

    def _call_on_host(self, values: list[Any], result: int) -> None:
        # Outside a device the values are the caller's own arrays, and C ignores their read-only
        # flag. So the C code gets a copy of each read-only array, and the copy is checked for
        # writes afterwards.
        copies = {
            number: value.copy()
            for number, value in enumerate(values)
            if value is not None and not value.flags.writeable
            if device_number() < 0 and self._is_written[number]
        }
        used = [copies.get(number, value) for number, value in enumerate(values)]
        self.run_on_host([0 if each is None else address(each) for each in used], result)
        for number, copy in copies.items():
            if copy.tobytes() != values[number].tobytes():
                raise self.parameters[number].error("wrote to it, and the array is read-only.")


translation = functools.lru_cache(maxsize=256)(Translation)
