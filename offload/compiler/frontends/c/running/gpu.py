"""Runs a translated source on a GPU. The driver launches its own kernels, and asks for the rest."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from offload.backends.target import KernelTarget
from offload.compiler import toolchain
from offload.compiler.emit.state import Word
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


class GpuCode(NamedTuple):
    """All that a translated source needs to run on a GPU. JSON can hold it."""

    source: str  # This is the C source, for messages.
    driver: str
    cuda: str
    kernels: Sequence[str]
    parameter_sizes: Sequence[int]
    global_count: int
    keeps_pointers: bool
    margin: int  # The driver leaves so many bytes free on each side of an allocation.


class GpuModule:
    """The kernels and the globals of one source on one device."""

    def __init__(self, code: GpuCode, target: KernelTarget) -> None:
        self.target, self._code = target, code
        self.driver = building.load(code.driver, code.source)
        with building.explained("NVRTC", code.source):
            image = toolchain.build_kernels(code.cuda, target, building.CUDA_STANDARD)
        self._kernels = loaded = target.load(image, code.kernels)
        self._table = _words(loaded.handles)
        self._header = (ctypes.c_int64 * len(Word))()
        self._header[Word.KERNEL_TABLE : Word.STREAM] = [
            ctypes.addressof(self._table),
            *loaded[1:5],
        ]
        self.heap = _heaps.setdefault(target, {}) if code.keeps_pointers else None
        self._spans = self._find_globals(code.global_count) if code.global_count else []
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
        margin = self._code.margin
        kept = [
            (start + margin, size - 2 * margin) for start, (size, _) in [*(self.heap or {}).items()]
        ]
        blocks = _merged([*spans, *self._spans, *kept])
        slots = _words(at)
        with GpuCall(self) as call:
            self.driver.ofl_call(
                *(serve, slots, ctypes.c_void_p(result), self._state(), ctypes.c_double(HOST_COST)),
                *(_words(blocks), len(blocks) // 2, self._globals),
            )
        moved = (n for n, before in enumerate(at) if slots[n] != before)
        return {n: (slots[n], call.allocations.pop(slots[n] - margin)[1]) for n in moved}

    def run(self, at: Sequence[int], spans: Iterable[Span], result: int = 0) -> None:
        """As `start`, but every reference is written to its host address, which may mean a wait."""
        for number, (address, _owner) in self.start(at, spans, result).items():
            self.target.download(at[number], address, self._code.parameter_sizes[number])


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
