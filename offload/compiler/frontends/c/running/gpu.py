"""Runs a translated source on a GPU, by carrying out the driver's requests with CuPy."""

from __future__ import annotations

import ctypes
import itertools
import re
import warnings
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from offload.compiler.frontends.c import compiler
from offload.compiler.frontends.c.emit import driver as host_driver
from offload.compiler.frontends.c.emit import kernels as device_source
from offload.compiler.frontends.c.planning.plan import KernelPlan
from offload.compiler.frontends.c.running import blas
from offload.compiler.frontends.c.running.calls import CompiledCall, address
from offload.compiler.frontends.c.running.parameters import Parameter
from offload.errors import OffloadError
from offload.runtime.context import device_number

OPTIONS = ("--std=c++20", "-w")


class GpuBuild:
    """The host's driver and the CUDA source of one program. Only `call` needs a device."""

    def __init__(self, plan: KernelPlan) -> None:
        self.plan = plan
        self._driver_source = host_driver.driver_source(plan)
        self._modules: dict[tuple[Any, int], Module] = {}

    @cached_property
    def driver(self) -> ctypes.CDLL:
        return compiler.load(self._driver_source, self.plan.program.source)

    @cached_property
    def instances(self) -> list[str]:
        """The type of each kernel that the driver may launch, as the host's compiler spells it."""
        self.driver.ofl_instance.restype = ctypes.c_char_p
        signatures = itertools.takewhile(bool, map(self.driver.ofl_instance, itertools.count()))
        return [re.sub(r".*?Kernel = (.*)\]", r"\1", each.decode()) for each in signatures]

    @cached_property
    def source(self) -> str:
        return device_source.cuda_source(self.plan, self.instances)

    def call(self, xp: Any, arguments: Sequence[tuple[Parameter, Any]], result: Any) -> list[Any]:
        """Runs the entry, and gives its arguments back with each reference's final value."""
        key = (xp, device_number())
        if key not in self._modules:
            for note in self.plan.notes:
                name = self.plan.program.entry.name
                warnings.warn(f"In the C source of {name}(), {note}.", RuntimeWarning, stacklevel=4)
            self._modules.setdefault(key, Module(xp, self))
        return GpuCall(xp, self._modules[key]).enter(self.driver, arguments, result)


class Module:
    """The kernels and the globals of one source on one device."""

    def __init__(self, xp: Any, build: GpuBuild) -> None:
        self._module = xp.RawModule(code=build.source, options=OPTIONS)
        names = [*(f"ofl_kernel_{number}" for number in range(len(build.instances))), "ofl_poke"]
        try:
            self.kernels = [self._module.get_function(name) for name in names]
        except xp.cuda.compiler.CompileException as error:
            source = build.plan.program.source
            raise compiler.compile_error("NVRTC", error.get_message(), source) from None
        variables = build.plan.globals
        self.globals: list[int] = []
        if variables:
            table = xp.empty(2 * len(variables), np.uint64)
            self._module.get_function("ofl_globals")((1,), (1,), (table,))
            self.globals = [*table.get().tolist(), *(not each.type.is_array for each in variables)]
        # Memory that the source allocates outlives the call only if a global can hold a pointer to
        # it.
        self.heap: dict[int, Any] | None = None
        if any(each.type.holds_pointer() for each in variables):
            self.heap = {}


class GpuCall(CompiledCall):
    def __init__(self, xp: Any, module: Module) -> None:
        self.xp, self.module = xp, module
        self.allocations = {} if module.heap is None else module.heap

    def enter(
        self, library: ctypes.CDLL, arguments: Sequence[tuple[Parameter, Any]], result: Any
    ) -> list[Any]:
        arrays = [value for each, value in arguments if each.is_pointer and value is not None]
        spans = _merged((a.data.ptr, a.nbytes) for a in (*arrays, *self.allocations.values()))
        given = [
            address(value) if not each.is_pointer else 0 if value is None else value.data.ptr
            for each, value in arguments
        ]
        known = self.module.globals
        tables = (_words(spans), len(spans) // 2, _words(known), len(known) // 3)
        final = self.run(library.ofl_call, given, result, *tables)
        return [
            value if at == before else self._left_on_device(at, each.dtype)
            for (each, value), before, at in zip(arguments, given, final, strict=True)
        ]

    def _left_on_device(self, at: int, dtype: np.dtype[Any]) -> Any:
        memory = self.allocations.pop(at)
        if dtype.names:
            return memory.get().view(dtype).reshape(())
        return self.xp.ndarray((), dtype, memory.data)

    def view(
        self, at: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any]
    ) -> Any:
        size, cuda = blas.span(shape, strides, dtype.itemsize), self.xp.cuda
        if not size:
            return self.xp.empty(shape, dtype)
        memory = cuda.UnownedMemory(at, size, None, cuda.runtime.getDevice())
        return self.xp.ndarray(shape, dtype, cuda.MemoryPointer(memory, 0), strides)

    def clock(self, words: Any, reals: Any) -> None:
        self._stream_for_host().synchronize()
        super().clock(words, reals)

    def allocate(self, words: Any, reals: Any) -> None:
        memory = self.xp.empty(words[0], np.uint8)
        words[0] = memory.data.ptr
        self.allocations[words[0]] = memory

    def release(self, words: Any, reals: Any) -> None:
        self.allocations.pop(words[0], None)

    def download(self, words: Any, reals: Any) -> None:
        stream, runtime = self._stream_for_host(), self.xp.cuda.runtime
        runtime.memcpyAsync(*words[:3], runtime.memcpyDeviceToHost, stream.ptr)
        stream.synchronize()

    def upload(self, words: Any, reals: Any) -> None:
        # The host memory is pageable, so CUDA has copied it by the time this call returns.
        stream, runtime = self._stream_for_host(), self.xp.cuda.runtime
        runtime.memcpyAsync(*words[:3], runtime.memcpyHostToDevice, stream.ptr)

    def launch(self, words: Any, reals: Any) -> None:
        number, at, size, *shape = words[:9]
        # The kernel's struct is passed by value.
        argument = np.frombuffer(ctypes.string_at(at, size), f"V{size}")
        self.module.kernels[number](tuple(shape[:3]), tuple(shape[3:]), (argument,))

    def copy(self, words: Any, reals: Any) -> None:
        to, source, size = words[:3]
        cuda = self.xp.cuda
        stops = [source, to]
        if abs(to - source) < size:
            # CUDA's copies must not overlap, so this one goes through a spare buffer.
            spare = self.xp.empty(size, np.uint8)
            stops.insert(1, spare.data.ptr)
        kind, stream = cuda.runtime.memcpyDeviceToDevice, cuda.get_current_stream()
        for start, end in itertools.pairwise(stops):
            cuda.runtime.memcpyAsync(end, start, size, kind, stream.ptr)

    def fill(self, words: Any, reals: Any) -> None:
        self.xp.cuda.runtime.memsetAsync(*words[:3], self.xp.cuda.get_current_stream().ptr)

    def _stream_for_host(self) -> Any:
        stream = self.xp.cuda.get_current_stream()
        if stream.is_capturing():
            raise OffloadError("A graph cannot hold C source whose serial code uses device data.")
        return stream


def _words(values: Sequence[int]) -> Any:
    return (ctypes.c_size_t * len(values))(*values)


def _merged(spans: Iterable[tuple[int, int]]) -> list[int]:
    """A flat list of each span's address and size.

    Overlapping spans are joined, so that each byte has only one mirror on the host.
    """
    merged: list[int] = []
    for at, size in sorted(spans):
        if merged and at < merged[-2] + merged[-1]:
            merged[-1] = max(merged[-1], at + size - merged[-2])
        elif size:
            merged += [at, size]
    return merged
