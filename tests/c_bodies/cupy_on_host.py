"""The part of CuPy that C bodies use, with the kernels compiled for the host.

Device addresses can be used only while a kernel runs, so serial code that followed one directly
would crash here as it would beside a GPU. The same memory is mapped again for everything else.
"""

import contextlib
import ctypes
import mmap
import os
import re
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np

from offload.compiler.frontends.c import compiler

SIZE = 1 << 28
SHIM = Path(__file__).with_name("cuda_on_host.h").read_text()


class Launch(SimpleNamespace):
    @property
    def threads(self):
        """How many threads there are along x, y and z."""
        return tuple(g * b for g, b in zip(self.grid, self.block, strict=True))


class CupyOnHost(ModuleType):
    def __init__(self):
        super().__init__("cupy")
        file = os.memfd_create("device")
        os.ftruncate(file, SIZE)
        self._kernel_side, self._host_side = mmap.mmap(file, SIZE), mmap.mmap(file, SIZE)
        os.close(file)
        self._base, host = (
            ctypes.addressof(ctypes.c_char.from_buffer(side))
            for side in (self._kernel_side, self._host_side)
        )
        self._shift = host - self._base
        self._protect(0)
        self.reset()
        owner = self

        class ndarray(np.ndarray):
            __cuda_array_interface__ = None

            def __new__(cls, shape, dtype, memptr, strides=None):
                offset = memptr.ptr - owner._base
                return super().__new__(cls, shape, dtype, owner._host_side, offset, strides)

            @property
            def data(self):
                return SimpleNamespace(ptr=self.__array_interface__["data"][0] - owner._shift)

            def get(self):
                return np.array(self)

        self.ndarray = ndarray
        self.dot = np.dot
        stream = SimpleNamespace(ptr=0, synchronize=self._wait, is_capturing=lambda: False)
        self.cuda = SimpleNamespace(
            get_current_stream=lambda: stream,
            UnownedMemory=lambda ptr, size, owner, device: ptr,
            MemoryPointer=lambda memory, offset: SimpleNamespace(ptr=memory + offset),
            compiler=SimpleNamespace(CompileException=SyntaxError),
            runtime=SimpleNamespace(
                getDevice=lambda: 0,
                memcpyAsync=self._copy,
                memsetAsync=lambda at, byte, size, _: ctypes.memset(self._reach(at), byte, size),
                memcpyHostToDevice=(1, 0),
                memcpyDeviceToHost=(0, 1),
                memcpyDeviceToDevice=(1, 1),
            ),
        )
        self._used = 0

    def reset(self):
        self.launches, self.waits = [], 0

    @contextlib.contextmanager
    def scratch(self):
        """Takes back what is allocated inside."""
        used = self._used
        yield
        self._used = used

    def _protect(self, access):
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(self._base), ctypes.c_size_t(SIZE), access)

    def _wait(self):
        self.waits += 1

    def _copy(self, to, source, size, on_device, stream):
        assert not all(on_device) or abs(to - source) >= size
        ends = zip((to, source), on_device, strict=True)
        ctypes.memmove(*(self._reach(at) if is_device else at for at, is_device in ends), size)

    def _reach(self, at):
        """Globals lie outside the mapping, in the kernels' library."""
        return at + self._shift if 0 <= at - self._base < SIZE else at

    def empty(self, shape, dtype):
        array = self.ndarray(shape, dtype, SimpleNamespace(ptr=self._base + self._used))
        self._used += array.nbytes // 512 * 512 + 512
        ctypes.memset(array.data.ptr + self._shift, 0xFF, array.nbytes)
        return array

    def asarray(self, values):
        array = self.empty(values.shape, values.dtype)
        array[...] = values
        return array

    def RawModule(self, code, options):
        runners = "".join(
            f'extern "C" __global__ void run_{name}(Three *shape, void *argument) '
            f"{{ run_grid({name}, shape, argument); }}\n"
            for name in re.findall(r"__global__ void (\w+)", code)
        )
        library = compiler.load(SHIM + code + runners, "")
        return SimpleNamespace(get_function=lambda name: self._kernel(library, name))

    def _kernel(self, library, name):
        def launch(grid, block, arguments):
            grid, block = (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
            assert min(*grid, *block) > 0 and np.prod(block) <= 256 and block[2] <= 64
            assert grid[0] < 2**31 and max(grid[1:]) < 2**16
            if name.startswith("ofl_kernel"):
                self.launches.append(Launch(grid=grid, block=block))
            (argument,) = arguments
            if isinstance(argument, self.ndarray):
                argument = np.array([argument.data.ptr], np.uint64)
            assert argument.size == 1
            self._protect(mmap.PROT_READ | mmap.PROT_WRITE)
            shape = (ctypes.c_uint * 6)(*grid, *block)
            getattr(library, f"run_{name}")(shape, ctypes.c_void_p(argument.ctypes.data))
            self._protect(0)

        return launch
