"""The driver calls that CuPy lacks or gets wrong for us, and the fault that ends a process's GPU.

CuPy's queries hold the interpreter lock and hide faults, its prefetch cannot name the host
under CUDA 13, and it has no stream memory operations.
"""

import ctypes
import os
from collections.abc import Callable
from typing import Any

from offload.backends import DRIVER_LIBRARY
from offload.errors import DeviceFaultError, DeviceUnavailableError, OffloadError

OUT_OF_MEMORY, NOT_READY = 2, 600
# Errors after which the context is lost. The runtime and the driver number them alike.
STICKY = frozenset({214, 700, 702, 710, 714, 715, 716, 717, 718, 719})
# Refusals of a call because some stream is being captured. They say nothing about the device.
DURING_CAPTURE = range(900, 909)
HOST = -1  # This is the driver's CU_DEVICE_CPU.
ATTACH_GLOBAL, ATTACH_HOST = 1, 2

library = ctypes.CDLL(DRIVER_LIBRARY)
_POINTER, _SIZE, _INT = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def _function(name: str, *types: Any) -> Any:
    function = getattr(library, name)
    function.argtypes = types
    return function


event_query = _function("cuEventQuery", _POINTER)
stream_query = _function("cuStreamQuery", _POINTER)
event_destroy = _function("cuEventDestroy_v2", _POINTER)
prefetch = _function("cuMemPrefetchAsync", _POINTER, _SIZE, _INT, _POINTER)
attach = _function("cuStreamAttachMemAsync", _POINTER, _POINTER, _SIZE, _INT)

on_fault: list[Callable[[], None]] = []
_fault: str | None = None
_process = os.getpid()


def in_parent() -> bool:
    """False in a forked child, where no driver call may be made."""
    return os.getpid() == _process


def check_usable() -> None:
    """Raises if this process can no longer use a GPU."""
    if not in_parent():
        raise DeviceUnavailableError(
            "CUDA was started before this process was forked, and does not survive a fork. Use "
            'multiprocessing.get_context("spawn"), or start the workers before the first offload.'
        )
    if _fault is not None:
        raise DeviceFaultError(_fault)


def error_name(status: int) -> str:
    """The driver's name for a status, such as `CUDA_ERROR_ILLEGAL_ADDRESS`."""
    name = ctypes.c_char_p()
    library.cuGetErrorName(status, ctypes.byref(name))
    return name.value.decode() if name.value else f"CUDA error {status}"


def fault(status: int) -> DeviceFaultError:
    """Notes that the device has faulted, and stops the copy threads before arrays are released."""
    global _fault
    _fault = _fault or (
        f"the GPU faulted with {error_name(status)}. Its memory is lost, and this process cannot "
        "use it again. To find the kernel, run with CUDA_LAUNCH_BLOCKING=1 or compute-sanitizer."
    )
    for stop in list(on_fault):
        stop()
    return DeviceFaultError(_fault)


def check(status: int) -> None:
    """Raises if a driver call has failed.

    It is for calls that fail only after a device fault, or during another library's capture.
    """
    if status in DURING_CAPTURE:
        raise OffloadError(
            f"CUDA refused a call with {error_name(status)}, because a graph is being captured. "
            "Wait for offloaded work before the capture begins, or after it has ended."
        )
    if status:
        raise fault(status)
