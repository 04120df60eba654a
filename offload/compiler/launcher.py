"""Runs a compiled procedure: calls its driver, and serves the driver's requests."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from offload.backends.target import CodeTarget, KernelTarget
from offload.compiler import toolchain
from offload.compiler.costs import MAY_WAIT
from offload.compiler.emit.driver import DriverPrinter
from offload.compiler.emit.state import (
    FRAME,
    FRAME_HEADER,
    PARTIALS,
    DriverRequest,
    Word,
    packing_of,
)
from offload.compiler.ir import TYPES, Tensor, Term, reads_of, tensors_in
from offload.compiler.schedule import Moved, Schedule
from offload.layout import Layout, Shape, overlapping_groups

Routines = Sequence[Callable[..., Any]]  # Each takes a call's arrays, and gives its result.

_DTYPES = {name: np.dtype(name) for name in TYPES}
_DONE, _MISS, _ALLOCATE = (
    DriverRequest.DONE.value,
    DriverRequest.MISS.value,
    DriverRequest.ALLOCATE.value,
)
_ARGUMENT, _WANTED, _STALE = Word.ARGUMENT.value, Word.WANTED.value, Word.STALE.value
_FIRST_PACKED = 8 * Word.STREAM


class Faulted(Exception):
    """A `Require` has failed. The arguments are its fault's number and its two details."""


class Executable:
    """A schedule, built and loaded for one target. Any number of threads may run it at once."""

    def __init__(self, plan: Schedule, target: CodeTarget) -> None:
        self.plan, self.target = plan, target
        self.sources = sources = DriverPrinter(plan).sources()
        self.layout = sources.layout
        self._state_type = ctypes.c_int64 * self.layout.size
        self._template = self._state_type()
        if sources.device:
            gpu = cast(KernelTarget, target)
            library, image = toolchain.build_both(sources.host, sources.device, gpu)
            self._kernels = loaded = gpu.load(image, sources.kernel_names)
            self._table = (ctypes.c_void_p * len(loaded.handles))(*loaded.handles)
            header = ctypes.addressof(self._table), *loaded[1:5]
            self._template[Word.KERNEL_TABLE : Word.STREAM] = list(header)
        else:
            library = toolchain.build_driver(sources.host)
        self._chooses = MAY_WAIT in reads_of(plan.body)
        self.driver = library.offload_run
        packing = "".join(map(packing_of, plan.procedure.inputs))
        self._pack = struct.Struct(f"qq{packing}").pack_into

    def run(
        self, words: Sequence[Any], arrays: Sequence[Any], routines: Routines, may_wait: bool
    ) -> "Execution | None":
        """Queues the work. It gives None, and has done nothing, if the inputs fail a guard.

        `words` are the inputs as `packing_of` lists them, and `arrays` are the input tensors.
        With `may_wait`, a fault on the host waits for any earlier one in a kernel.
        """
        target = self.target
        may_wait = may_wait and (not self._chooses or target.may_wait())
        state = self._state_type.from_buffer_copy(self._template)
        self._pack(state, _FIRST_PACKED, target.stream(), may_wait, *words)
        request = self.driver(state)
        if request == _MISS:
            return None
        execution = Execution(self, state, arrays)
        if request != _DONE:
            execution.serve(request, routines)
        return execution

    def launch(self, words: Sequence[Any], stream: int) -> bool:
        """Like `run`, on any stream, for a driver that asks for nothing."""
        state = self._state_type.from_buffer_copy(self._template)
        self._pack(state, _FIRST_PACKED, stream, True, *words)
        request: int = self.driver(state)
        if request != _DONE and request != _MISS:
            Execution(self, state, ()).serve(request, ())
        return request != _MISS


class Execution:
    """One run of an executable, with the memory that it has been given."""

    __slots__ = ("_executable", "_mirror", "_owners", "_state")

    def __init__(self, executable: Executable, state: Any, arrays: Sequence[Any]) -> None:
        self._executable = executable
        self._state = state
        # The key is the number of a block.
        self._owners: dict[int, Any] = dict(enumerate(arrays, 1))
        self._mirror: _HostCopies | None = None

    @property
    def _gpu(self) -> KernelTarget:
        return self._executable.target  # type: ignore[return-value]

    def serve(self, request: int, routines: Routines) -> None:
        """Answers requests until the driver is done."""
        state, executable = self._state, self._executable
        while request != _DONE:
            argument = state[_ARGUMENT]
            if request == _ALLOCATE:
                self._owners.pop(argument, None)
                address, owner = executable.target.allocate(nbytes := state[_WANTED])
                self._give(argument, nbytes, address, owner)
            elif request == DriverRequest.CALL:
                self._call(argument, routines)
            elif request == DriverRequest.FETCH:
                self.fetch()
            elif request == DriverRequest.MOVE:
                self._move(executable.sources.moves[argument])
            elif request == DriverRequest.RESTORE:
                self._restore()
            elif request == DriverRequest.FAULT:
                self._restore()
                if executable.sources.kernel_faults and state[Word.MAY_WAIT]:
                    self.fetch()  # An earlier kernel's fault comes first.
                raise Faulted(argument, state[Word.DETAIL], state[Word.OTHER_DETAIL])
            elif request == DriverRequest.REFUSED:
                raise self._gpu.failure(argument)
            request = executable.driver(state)

    def _give(self, block: int, nbytes: int, address: int, owner: Any) -> None:
        layout = self._executable.layout
        self._owners[block] = owner
        self._state[layout.bases + block] = address
        self._state[layout.capacities + block] = nbytes
        if self._mirror is not None:
            self._mirror.cover([block], address, address + nbytes, filled=False)

    def _call(self, number: int, routines: Routines) -> None:
        """The routine's result takes the place of the block that the driver had set aside."""
        call, target = self._executable.sources.calls[number], self._executable.target
        result: Any = routines[call.routine](*map(self.array, call.arguments))
        dtype = _DTYPES[call.result.dtype]
        shape, _ = _shape_and_strides(self.words(call.result), dtype)
        fits = (result.shape, result.dtype) == (shape, dtype)
        is_array = type(result) is target.array_type
        if is_array and fits and result.flags.c_contiguous:
            block = self._state[self._executable.layout.words[call.result]]
            self._give(block, result.nbytes, target.address(result), result)
        else:
            self.array(call.result)[...] = result

    def fetch(self) -> None:
        """Waits for the kernels, copies the frame to the host, and raises their fault if any."""
        state, layout = self._state, self._executable.layout
        if state[_STALE] and state[layout.words[FRAME]]:
            host = ctypes.addressof(state) + 8 * layout.frame
            self._gpu.download(host, self._address(FRAME), 8 * layout.frame_size)
            state[_STALE] = 0
            if self._executable.sources.kernel_faults and state[layout.frame]:
                raise Faulted(*state[layout.frame : layout.frame + 3])

    def fault_word(self) -> Any:
        """The element on the device in which kernels put the number of a fault."""
        return self._in_frame(0, "i8")

    def _in_frame(self, word: int, dtype: str) -> Any:
        owner = self._owners[self._state[self._executable.layout.words[FRAME]]]
        return self._gpu.element(owner, 8 * word, _DTYPES[dtype])

    def number(self, variable: Term) -> Any:
        """A variable's value as a NumPy scalar, which may mean a wait."""
        if variable in self._executable.plan.on_device:
            self.fetch()
        at = 8 * self._executable.layout.words[variable]
        return np.frombuffer(self._state, _DTYPES[variable.dtype], 1, at)[0]

    def element(self, variable: Term) -> Any:
        """A variable's value, left on the device if the device has computed it."""
        if variable in self._executable.plan.on_device:
            return self._in_frame(self._executable.layout.frame_words[variable], variable.dtype)
        return self.number(variable)

    def _address(self, tensor: Tensor) -> int:
        state, layout = self._state, self._executable.layout
        word = layout.words[tensor]
        return state[layout.bases + state[word]] + state[word + 1]  # type: ignore[no-any-return]

    def block(self, tensor: Tensor) -> int:
        """The number of the block that a tensor is in. Input tensors have the first, from one."""
        return self._state[self._executable.layout.words[tensor]]  # type: ignore[no-any-return]

    def words(self, tensor: Tensor) -> list[int]:
        """A tensor's block, its offset in that, its strides in elements, and its shape."""
        first = self._executable.layout.words[tensor]
        return self._state[first : first + 2 + 2 * len(tensor.shape)]  # type: ignore[no-any-return]

    def layout(self, tensor: Tensor, writeable: bool = True) -> Layout:
        """Where a tensor's elements are."""
        words, dtype = self.words(tensor), _DTYPES[tensor.dtype]
        return Layout(self._address(tensor), *_shape_and_strides(words, dtype), dtype, writeable)

    def is_whole_input(self, words: list[int]) -> bool:
        """Whether the tensor with these words is all of an input, in the input's own order."""
        inputs = self._executable.layout.input_tensors
        return 0 < words[0] <= len(inputs) and words == self.words(inputs[words[0] - 1])

    def array(self, tensor: Tensor) -> Any:
        """A tensor as one of the body's arrays."""
        words, target, dtype = self.words(tensor), self._executable.target, _DTYPES[tensor.dtype]
        owner = self._owners.get(words[0])
        if words[0] >= self._executable.layout.first_temporary:
            return target.temporary(owner, words[1], *_shape_and_strides(words, dtype), dtype)
        return target.view(owner, self.layout(tensor, target.is_writeable(owner)))

    def _move(self, moved: Moved) -> None:
        """Points the blocks at copies on the host. Inputs that overlap share one copy."""
        state, layout = self._state, self._executable.layout
        self.fetch()
        used = {self.block(each) for each in tensors_in(moved.mentions & moved.shared)}
        inputs = enumerate(map(self.layout, layout.input_tensors), 1)
        spans = {block: span for block, span in inputs if block in used and span.size}
        self._mirror = mirror = _HostCopies(self._gpu, state, layout.bases, moved)
        overlaps = self._executable.plan.procedure.overlaps
        stored = overlaps.widen(moved.writes) & moved.mentions & moved.shared
        mirror.changed = {self.block(each) for each in tensors_in(stored)}
        for low, high, blocks in overlapping_groups(spans):
            mirror.cover(blocks, low, high, filled=True)
        own = self.block(FRAME), self.block(PARTIALS)
        for block in range(layout.first_temporary, layout.blocks):
            if (nbytes := state[layout.capacities + block]) and block not in own:
                low = state[layout.bases + block]
                mirror.cover([block], low, low + nbytes, filled=block in used)

    def _restore(self) -> None:
        mirror, self._mirror = self._mirror, None
        if mirror is None:
            return
        layout, moved = self._executable.layout, mirror.moved
        defined = {self.block(each) for each in tensors_in(moved.writes & moved.shared)}
        mirror.write_back(mirror.changed | {b for b in defined if b >= layout.first_temporary})
        if not moved.writes.isdisjoint(self._executable.plan.on_device):
            host = ctypes.addressof(self._state) + 8 * (layout.frame + FRAME_HEADER)
            if nbytes := 8 * (layout.frame_size - FRAME_HEADER):
                self._gpu.upload(self._address(FRAME) + 8 * FRAME_HEADER, host, nbytes)


def _shape_and_strides(words: list[int], dtype: np.dtype[Any]) -> tuple[Shape, Shape]:
    middle, size = 1 + len(words) // 2, dtype.itemsize
    return tuple(words[middle:]), tuple([step * size for step in words[2:middle]])


class _HostCopies:
    """The host's copies of blocks of device memory, while a loop runs on the host."""

    def __init__(self, gpu: KernelTarget, state: Any, bases: int, moved: Moved) -> None:
        self.moved = moved
        self.changed: set[int] = set()
        self._gpu, self._state, self._bases = gpu, state, bases
        self._copies: dict[int, tuple[int, int, int, Any]] = {}  # The key is the number of a block.

    def cover(self, blocks: list[int], low: int, high: int, filled: bool) -> None:
        """Gives some blocks one copy of a range of device memory, with its alignment."""
        memory = np.empty(high - low + 16, np.uint8)
        host = memory.ctypes.data + (low - memory.ctypes.data) % 16
        if filled:
            self._gpu.download(host, low, high - low)
        for block in blocks:
            self._state[self._bases + block] += host - low
            self._copies[block] = low, host, high - low, memory

    def write_back(self, changed: set[int]) -> None:
        """Uploads the changed blocks, and points every block at the device again."""
        for span in {self._copies[block][:3] for block in changed & self._copies.keys()}:
            self._gpu.upload(*span)
        for block, (low, host, _, _) in self._copies.items():
            self._state[self._bases + block] -= host - low
