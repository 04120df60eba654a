"""A `KernelTarget` for C bodies, whose kernels are the real CUDA source, compiled for the host.

Device addresses can be used only while a kernel runs, so serial code that followed one directly
would crash here as it would beside a GPU. The same memory is mapped again for everything else.
With `NVRTC_LIBRARY` set to that library's path, every module must also compile for a real GPU.
"""

import contextlib
import ctypes
import mmap
import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from offload.backends.target import LoadedKernels
from offload.compiler import toolchain
from offload.errors import OffloadError

SIZE = 1 << 30
SHIM = Path(__file__).with_name("cuda_on_host.h").read_text()
QUICK = toolchain.CPP._replace(flags=(*toolchain.CPP.flags, "-O0"))
_WORD, _ADDRESS = ctypes.c_uint, ctypes.c_size_t


class Launch(NamedTuple):
    grid: tuple
    block: tuple

    @property
    def threads(self):
        """How many threads there are along x, y and z."""
        return tuple(g * b for g, b in zip(self.grid, self.block, strict=True))


class Element(np.ndarray):
    """A number that is only on the device."""

    __cuda_array_interface__ = None

    def get(self):
        return np.array(self)


def check_with_nvrtc(path, source, standard):
    nvrtc, program = ctypes.CDLL(path), ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernels.cu", 0, None, None)
    options = (ctypes.c_char_p * 2)(f"--std={standard}".encode(), b"-w")
    if nvrtc.nvrtcCompileProgram(program, 2, options):
        nvrtc.nvrtcGetProgramLog(program, log := ctypes.create_string_buffer(1 << 20))
        raise OffloadError(f"NVRTC refused the kernels:\n{log.value.decode()[:3000]}")
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


class LoweredGpu:
    has_kernels = True

    def __init__(self):
        file = os.memfd_create("device")
        os.ftruncate(file, SIZE)
        self._kernel_side, self._host_side = mmap.mmap(file, SIZE), mmap.mmap(file, SIZE)
        os.close(file)
        self._base, host = (
            ctypes.addressof(ctypes.c_char.from_buffer(side))
            for side in (self._kernel_side, self._host_side)
        )
        self._shift, self._used, self._kernels = host - self._base, 0, []
        self._protect(0)
        launch = ctypes.CFUNCTYPE(ctypes.c_int, _ADDRESS, *[_WORD] * 7, *[_ADDRESS] * 3)
        fill = ctypes.CFUNCTYPE(ctypes.c_int, _ADDRESS, ctypes.c_ubyte, _ADDRESS, _ADDRESS)
        self._entries = launch(self._launch), fill(self._fill)
        self.reset()

    def reset(self):
        self.launches, self.waits, self.bytes_moved, self.is_waiting_allowed = [], 0, 0, True

    @contextlib.contextmanager
    def scratch(self):
        """Takes back what is allocated inside."""
        used = self._used
        yield
        self._used = used

    def asarray(self, values):
        """A copy on the device. Like a pool's, it may start just where the last one ended."""
        array = np.ndarray(values.shape, values.dtype, self._host_side, self._used)
        self._used += -(-values.nbytes // 256) * 256
        array[...] = values
        return array

    def _protect(self, access):
        ctypes.CDLL(None).mprotect(_ADDRESS(self._base), _ADDRESS(SIZE), access)

    def _reach(self, at):
        """Globals lie outside the mapping, in the kernels' library."""
        return at + self._shift if 0 <= at - self._base < SIZE else at

    def _launch(self, handle, *rest):
        (name, run), grid, block = self._kernels[handle - 1], rest[:3], rest[3:6]
        fits = (
            np.prod(block) <= 256 and block[2] <= 64 and grid[0] < 2**31 and max(grid[1:]) < 2**16
        )
        if not fits or not min(*grid, *block):
            return 1
        if name.startswith("ofl_kernel"):
            self.launches.append(Launch(grid, block))
        self._protect(mmap.PROT_READ | mmap.PROT_WRITE)
        run((_WORD * 6)(*grid, *block), _ADDRESS.from_address(rest[8]))
        self._protect(0)
        return 0

    def _fill(self, at, byte, size, stream):
        ctypes.memset(self._reach(at), byte, size)
        return 0

    # The methods of a `KernelTarget`

    def address(self, array):
        at = array.__array_interface__["data"][0] - self._shift
        assert 0 <= at - self._base < SIZE, "this array is not on the device"
        return at

    def written(self, array):
        pass

    def allocate(self, nbytes):
        array = self.asarray(np.full(nbytes, 0xFF, np.uint8))
        return self.address(array), array

    def borrow(self, layout):
        memory = (ctypes.c_char * (layout.hi - layout.lo)).from_address(self._reach(layout.lo))
        return np.ndarray(
            layout.shape, layout.dtype, memory, layout.address - layout.lo, layout.strides
        )

    def element(self, owner, offset, dtype):
        return np.ndarray((), dtype, owner, offset).view(Element)

    def stream(self):
        return 0

    def may_wait(self):
        return self.is_waiting_allowed

    def compiler_identity(self):
        return SHIM + os.environ.get("NVRTC_LIBRARY", "")

    def compile(self, source, standard):
        if path := os.environ.get("NVRTC_LIBRARY"):
            check_with_nvrtc(path, source, standard)
        return source.encode()

    def load(self, image, names):
        runners = "".join(
            f'extern "C" __global__ void run_{name}(Three *shape, void *argument) '
            f"{{ run_grid({name}, shape, argument); }}\n"
            for name in re.findall(r"__global__ void (\w+)", image.decode())
        )
        library = toolchain.build_library(SHIM + image.decode() + runners, QUICK)
        self._kernels += [(name, getattr(library, f"run_{name}")) for name in names]
        handles = range(len(self._kernels) - len(names) + 1, len(self._kernels) + 1)
        launch, fill = (ctypes.cast(each, ctypes.c_void_p).value for each in self._entries)
        return LoadedKernels(handles, launch, 0, fill, 132, library)

    def wait(self):
        self.waits += 1

    def download(self, host, device, nbytes):
        self.wait()
        self.bytes_moved += nbytes
        ctypes.memmove(host, self._reach(device), nbytes)

    def upload(self, device, host, nbytes):
        self.bytes_moved += nbytes
        ctypes.memmove(self._reach(device), host, nbytes)

    def copy(self, to, source, nbytes):
        assert abs(to - source) >= nbytes
        ctypes.memmove(self._reach(to), self._reach(source), nbytes)

    def failure(self, status):
        return OffloadError("the launch has a shape that CUDA would refuse")
