"""Runs a translated source on a GPU. The driver launches its own kernels, and asks for the rest."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np

from offload.backends.target import KernelTarget
from offload.compiler import toolchain
from offload.compiler.emit.state import Word
from offload.compiler.frontends.c.analysis.program import GLOBAL, INDIRECTION, LOOP
from offload.compiler.frontends.c.emit import driver, kernels
from offload.compiler.frontends.c.emit.headers import MARGIN
from offload.compiler.frontends.c.planning.plan import KernelPlan
from offload.compiler.frontends.c.reading.types import size_of
from offload.compiler.frontends.c.review import deep_recursion
from offload.compiler.frontends.c.running import blas, building
from offload.compiler.frontends.c.running.calls import CompiledCall, serve
from offload.layout import Layout
from offload.runtime import state
from offload.runtime.context import array_module, device_number

# One unit of work takes the host so many nanoseconds. placement.h has the GPU's figures.
HOST_COST = 0.15

Span = tuple[int, int]  # This is an address and a size.
Heap = dict[int, tuple[int, Any]]  # It has the size and the owner of the memory at each address.

# C bodies can hand each other pointers, so they share the memory that outlives a call.
_heaps: dict[KernelTarget, Heap] = {}


def current_gpu() -> KernelTarget | None:
    """The GPU that the calling body runs on, if it runs on one."""
    number = device_number()
    backend = state.current().devices[number].backend if number >= 0 else None
    target = backend.code_target() if backend else None
    return cast(KernelTarget, target) if target and target.has_kernels else None


class GpuBuild:
    """The host's driver and the CUDA source of one program. Only `load` needs a device."""

    def __init__(self, plan: KernelPlan) -> None:
        self.plan, self._notes = plan, plan.notes
        self._modules: dict[KernelTarget, GpuModule] = {}

    @cached_property
    def driver(self) -> ctypes.CDLL:
        with deep_recursion():
            text = driver.driver_source(self.plan)
        return building.load(text, self.plan.program.source)

    @cached_property
    def instances(self) -> list[str]:
        """The type of each kernel that the driver may launch, as the host's compiler spells it."""
        self.driver.ofl_instance.restype = ctypes.c_char_p
        signatures = itertools.takewhile(bool, map(self.driver.ofl_instance, itertools.count()))
        return [re.sub(r".*?Kernel = (.*)\]", r"\1", each.decode()) for each in signatures]

    @cached_property
    def source(self) -> str:
        instances = self.instances
        with deep_recursion():
            return kernels.cuda_source(self.plan, instances)

    def load(self, target: KernelTarget) -> GpuModule:
        """The build on one GPU. Call it inside a body."""
        if target not in self._modules:
            self.warn()
            self._modules.setdefault(target, GpuModule(self, target))
        return self._modules[target]

    def warn(self) -> None:
        """Gives each of the plan's notes as a warning, once."""
        notes, self._notes = self._notes, []
        for note in notes:
            name = self.plan.program.entry.name
            warnings.warn(f"In the C source of {name}(), {note}.", RuntimeWarning, stacklevel=5)

    @cached_property
    def is_quicker_on_copies(self) -> bool:
        """Whether the host build should run in the driver's place, on copies of the arrays.

        The driver translates each address in a loop that follows pointers kept in memory. That is
        needless if nothing runs on the GPU, and if no pointer and no global outlives the call.
        """
        plan, program = self.plan, self.plan.program
        features = program.features(program.entry.node)
        needs_device = plan.parallel_kernels or plan.uses_blas or program.keeps_pointers
        return {LOOP, INDIRECTION} <= features and not (needs_device or GLOBAL in features)


class GpuModule:
    """The kernels and the globals of one source on one device."""

    def __init__(self, build: GpuBuild, target: KernelTarget) -> None:
        program = build.plan.program
        self.target, self.driver, self._entry = target, build.driver, program.entry
        with building.explained("NVRTC", program.source):
            image = toolchain.build_kernels(build.source, target, building.CUDA_STANDARD)
        names = [*kernels.HELPERS, *(f"ofl_kernel_{n}" for n in range(len(build.instances)))]
        self._kernels = loaded = target.load(image, names)
        self._table = _words(loaded.handles)
        self._header = (ctypes.c_int64 * len(Word))()
        self._header[Word.KERNEL_TABLE : Word.STREAM] = [
            ctypes.addressof(self._table),
            *loaded[1:5],
        ]
        self.heap = _heaps.setdefault(target, {}) if program.keeps_pointers else None
        self._spans = self._find_globals(len(program.globals)) if program.globals else []
        self._globals = _words([at for at, _ in self._spans])

    def _state(self) -> Any:
        header = type(self._header).from_buffer_copy(self._header)
        header[Word.STREAM], header[Word.MAY_WAIT] = self.target.stream(), self.target.may_wait()
        return header

    def _find_globals(self, count: int) -> list[Span]:
        table = _words([0] * 2 * count)
        at, _owner = self.target.allocate(ctypes.sizeof(table))
        with GpuCall(self):
            self.driver.ofl_find_globals(serve, self._state(), ctypes.c_void_p(at))
        self.target.download(ctypes.addressof(table), at, ctypes.sizeof(table))
        return [*zip(table[::2], table[1::2], strict=True)]

    def start(self, at: Sequence[int], spans: Iterable[Span], result: int = 0) -> dict[int, Any]:
        """Calls the entry, and gives the references whose final values are only on the device.

        `at` has the device address for each pointer, and the host address of each other parameter.
        `spans` is the device memory that the pointers may reach. A key of the result is the number
        of a parameter, and its value is the address and the owner of the memory.
        """
        kept = [
            (start + MARGIN, size - 2 * MARGIN) for start, (size, _) in [*(self.heap or {}).items()]
        ]
        blocks = _merged([*spans, *self._spans, *kept])
        slots = _words(at)
        with GpuCall(self) as call:
            self.driver.ofl_call(
                *(serve, slots, ctypes.c_void_p(result), self._state(), ctypes.c_double(HOST_COST)),
                *(_words(blocks), len(blocks) // 2, self._globals),
            )
        moved = (n for n, before in enumerate(at) if slots[n] != before)
        return {n: (slots[n], call.allocations.pop(slots[n] - MARGIN)[1]) for n in moved}

    def run(self, at: Sequence[int], spans: Iterable[Span], result: int = 0) -> None:
        """As `start`, but every reference is written to its host address, which may mean a wait."""
        for number, (address, _owner) in self.start(at, spans, result).items():
            size = size_of(self._entry.parameters[number].type)
            self.target.download(at[number], address, size or 0)


class GpuCall(CompiledCall):
    """Serves the requests that only the GPU's driver makes."""

    def __init__(self, module: GpuModule) -> None:
        self.target = module.target
        self.allocations: Heap = {} if module.heap is None else module.heap

    @property
    def xp(self) -> Any:
        return array_module()

    def view(
        self, at: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any]
    ) -> Any:
        if not blas.span(shape, strides, dtype.itemsize):
            return self.xp.empty(shape, dtype)
        return self.target.borrow(Layout(at, shape, strides, dtype))

    def clock(self, words: Any, reals: Any) -> None:
        self.target.wait()
        super().clock(words, reals)

    def allocate(self, words: Any, reals: Any) -> None:
        size = words[0]
        words[0], owner = self.target.allocate(size)
        self.allocations[words[0]] = size, owner

    def release(self, words: Any, reals: Any) -> None:
        self.allocations.pop(words[0], None)

    def download(self, words: Any, reals: Any) -> None:
        self.target.download(*words[:3])

    def upload(self, words: Any, reals: Any) -> None:
        self.target.upload(*words[:3])

    def copy(self, words: Any, reals: Any) -> None:
        to, source, size = words[:3]
        if abs(to - source) < size:
            # CUDA's copies must not overlap, so this one goes through a spare buffer.
            spare, _owner = self.target.allocate(size)
            self.target.copy(spare, source, size)
            source = spare
        self.target.copy(to, source, size)

    def refused(self, words: Any, reals: Any) -> None:
        raise self.target.failure(words[0])


@contextlib.contextmanager
def host_copies(
    target: KernelTarget, arrays: dict[int, Span], written: Iterable[int]
) -> Iterator[dict[int, int]]:
    """Gives the address of a copy of each numbered array, and then uploads the `written` ones."""
    blocks, copies, owners = _merged(arrays.values()), dict.fromkeys(arrays, 0), []
    for start, size in zip(blocks[::2], blocks[1::2], strict=True):
        owners.append(ctypes.create_string_buffer(size))
        shift = ctypes.addressof(owners[-1]) - start
        target.download(start + shift, start, size)
        copies |= {n: at + shift for n, (at, _) in arrays.items() if start <= at < start + size}
    yield {n: copies[n] or at for n, (at, _) in arrays.items()}  # An empty array has no copy.
    for number in written:
        at, size = arrays[number]
        if size:
            target.upload(at, copies[number], size)


def _words(values: Sequence[int]) -> Any:
    return (ctypes.c_size_t * len(values))(*values)


def _merged(spans: Iterable[Span]) -> list[int]:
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
