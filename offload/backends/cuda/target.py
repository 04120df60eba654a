"""Compiled code on a GPU: NVRTC builds it, and the driver loads and launches it."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import cupy
from cupy.cuda import runtime

from offload.backends.cuda import driver
from offload.backends.cuda.arrays.run import current
from offload.backends.cuda.arrays.target import ArrayTarget
from offload.backends.target import LoadedKernels
from offload.errors import OffloadError
from offload.layout import Layout

# A fused multiply-add would round differently from NumPy.
OPTIONS = ("--fmad=false", "-w")


def _address_of(name: str) -> int:
    return ctypes.cast(getattr(driver.library, name), ctypes.c_void_p).value or 0


class GpuTarget(ArrayTarget):
    """A `KernelTarget` for one GPU. Use `target_for`, so that kernels are loaded only once."""

    def __init__(self, physical: int) -> None:
        self._physical, device = physical, cupy.cuda.Device(physical)
        self._options = (*OPTIONS, f"--gpu-architecture=sm_{device.compute_capability}")
        self._processors = device.attributes["MultiProcessorCount"]

    def is_current(self) -> bool:
        return runtime.getDevice() == self._physical  # type: ignore[no-any-return]

    def compiler_identity(self) -> str:
        return repr((cupy.cuda.nvrtc.getVersion(), self._options))

    def compile(self, source: str, standard: str = "c++17") -> bytes:
        nvrtc = cupy.cuda.nvrtc
        program = nvrtc.createProgram(source, "kernels.cu", (), ())
        try:
            nvrtc.compileProgram(program, (f"--std={standard}", *self._options))
            # CuPy takes an image for text, and drops its last byte if that is zero.
            return bytes(nvrtc.getCUBIN(program)) + b"\0"
        except nvrtc.NVRTCError as error:
            log = nvrtc.getProgramLog(program)
            raise OffloadError(f"NVRTC refused the kernels:\n{log[:2000]}") from error
        finally:
            nvrtc.destroyProgram(program)

    def load(self, image: bytes, names: Sequence[str]) -> LoadedKernels:
        module = cupy.cuda.Module()
        module.load(image)
        functions = [module.get_function(name) for name in names]
        entries = ("cuLaunchKernel", "cuLaunchCooperativeKernel", "cuMemsetD8Async")
        launch, together, fill = map(_address_of, entries)
        handles = [each.ptr for each in functions]
        return LoadedKernels(handles, launch, together, fill, self._processors, (module, functions))

    def download(self, host: int, device: int, nbytes: int) -> None:
        current().before_wait()
        stream = cupy.cuda.get_current_stream()
        runtime.memcpyAsync(host, device, nbytes, runtime.memcpyDeviceToHost, stream.ptr)
        stream.synchronize()

    def upload(self, device: int, host: int, nbytes: int) -> None:
        # The source is pageable, so CUDA has taken its copy by the time this returns.
        current().refuse_capture("it sends the device a value that the host has computed")
        stream = cupy.cuda.get_current_stream()
        runtime.memcpyAsync(device, host, nbytes, runtime.memcpyHostToDevice, stream.ptr)

    def copy(self, to: int, source: int, nbytes: int) -> None:
        runtime.memcpyAsync(to, source, nbytes, runtime.memcpyDeviceToDevice, self.stream())

    def borrow(self, layout: Layout) -> Any:
        memory = cupy.cuda.UnownedMemory(
            layout.lo, layout.hi - layout.lo, None, runtime.getDevice()
        )
        pointer = cupy.cuda.MemoryPointer(memory, layout.address - layout.lo)
        return cupy.ndarray(layout.shape, layout.dtype, pointer, layout.strides)

    def wait(self) -> None:
        current().before_wait()
        cupy.cuda.get_current_stream().synchronize()

    def failure(self, status: int) -> Exception:
        if status in driver.STICKY:
            return driver.fault(status)
        return OffloadError(f"CUDA refused a compiled kernel with {driver.error_name(status)}.")


@functools.cache
def target_for(physical: int) -> GpuTarget:
    """The target for one GPU."""
    return GpuTarget(physical)
