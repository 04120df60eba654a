"""The GPUs that CuPy can see."""

import ctypes
import threading
from collections.abc import Sequence

import cupy
import numpy as np
from cupy.cuda import runtime

from offload.backends.cuda import allocations, driver
from offload.backends.cuda.backend import CudaBackend
from offload.backends.cuda.engine import Engine, native_library
from offload.backends.cuda.engine import thread_count as copy_threads
from offload.backends.cuda.fences import on_device
from offload.backends.protocol import DeviceInfo, Reservation
from offload.errors import OutOfDeviceMemoryError
from offload.settings import Settings

_OLDEST_CUPY = "14.2.0"
_ENGINE_CALLS: tuple[str, ...] = (
    "cuStreamWaitValue32_v2",
    "cuStreamWriteValue32_v2",
    "cuMemcpyAsync",
)
_ENGINE_CALLS += ("cuCtxGetCurrent", "cuCtxSetCurrent", "cuEventRecord")


class CudaPlatform:
    """Raises if CuPy does not work, or sees no GPU."""

    name = "cuda"

    def __init__(self, settings: Settings) -> None:
        driver.check_usable()
        if np.lib.NumpyVersion(cupy.__version__) < _OLDEST_CUPY:
            raise ImportError(f"CuPy {cupy.__version__} is older than {_OLDEST_CUPY}")
        count = runtime.getDeviceCount()
        cupy.cuda.nvrtc.getVersion()  # This raises if NVRTC, which builds every kernel, is missing.
        chosen = range(count) if settings.devices is None else settings.devices
        self.devices: Sequence[DeviceInfo] = [
            _info(*numbers) for numbers in enumerate(n for n in chosen if n < count)
        ]
        self.note = "" if self.devices else "OFFLOAD_DEVICES names no GPU of this machine"
        self._threads = copy_threads(settings)
        self._engine: Engine | None = None
        self._lock = threading.Lock()

    def open(self, number: int) -> CudaBackend:
        driver.check_usable()
        physical = self.devices[number].physical_number
        _create_context(physical)
        with self._lock:
            usable = native_library() is not None and _has_stream_memory_operations(physical)
            if usable and self._engine is None:
                calls = [getattr(driver.library, name) for name in _ENGINE_CALLS]
                addresses = [ctypes.cast(call, ctypes.c_void_p).value or 0 for call in calls]
                self._engine = Engine(addresses, self._threads)
                driver.on_fault.append(self._engine.stop)
        return CudaBackend(physical, self._engine if usable else None)

    def reserve_pinned(self, nbytes: int, number: int) -> Reservation | None:
        driver.check_usable()
        if not self.devices:
            return None
        return allocations.pinned_memory(nbytes, self.devices[number].physical_number)

    def reserve_managed(self, nbytes: int, number: int, attach: str) -> Reservation | None:
        driver.check_usable()
        return allocations.managed_memory(nbytes, self.devices[number].physical_number, attach)

    def describe(self) -> dict[str, str]:
        version = runtime.driverGetVersion()
        return {
            "CuPy": cupy.__version__,
            "CUDA driver": f"{version // 1000}.{version % 1000 // 10}",
        }

    def close(self) -> None:
        if self._engine is not None:
            driver.on_fault.remove(self._engine.stop)
            self._engine.close()


def _create_context(physical: int) -> None:
    """CUDA says "out of memory" here when other processes have used up the GPU's channels, too."""
    try:
        with on_device(physical):
            pass
    except runtime.CUDARuntimeError as error:
        if error.status != driver.OUT_OF_MEMORY:
            raise
        raise OutOfDeviceMemoryError(
            f"CUDA cannot start on GPU {physical}: {error}. Other processes hold either its memory "
            "or its hardware queues. To fit more processes on one GPU, set "
            "CUDA_DEVICE_MAX_CONNECTIONS=8, or less, for each of them."
        ) from error


def _info(number: int, physical: int) -> DeviceInfo:
    properties = runtime.getDeviceProperties(physical)
    name, memory = properties["name"].decode(), properties["totalGlobalMem"]
    return DeviceInfo(
        number, name, "cuda", physical, memory, bool(properties["concurrentManagedAccess"])
    )


def _has_stream_memory_operations(physical: int) -> bool:
    """Tries one, since no attribute says so for every driver."""
    if not all(hasattr(driver.library, name) for name in _ENGINE_CALLS):
        return False
    word = allocations.mapped_memory(4, physical)
    with on_device(physical):
        stream = cupy.cuda.Stream(non_blocking=True)
        pointers = map(ctypes.c_void_p, (stream.ptr, word.address))
        status = driver.library.cuStreamWriteValue32_v2(*pointers, 1, 0)
        stream.synchronize()
    return bool(status == 0)
