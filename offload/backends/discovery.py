"""Finds the devices: CUDA's if there are any, and otherwise emulated ones."""

import contextlib
import ctypes
import os
import threading
import warnings

from offload.backends import DRIVER_LIBRARY
from offload.backends.emulated import EmulatedPlatform
from offload.backends.protocol import Platform
from offload.errors import DeviceFaultError, DeviceUnavailableError
from offload.settings import Settings

_DRIVER_FILES = (
    "/dev/nvidiactl",
    "/dev/dxg",  # This is the driver's file on WSL.
    "/dev/nvmap",  # This is the driver's file on Jetson.
    os.path.expandvars(r"%SystemRoot%\System32\nvcuda.dll"),
)
_NO_GPU = "no GPU was found"
# `cuInit` gives these statuses on a machine with no GPU to use.
_NO_DEVICE, _STUB_LIBRARY = 100, 34
_warned = False


def may_use_gpu(settings: Settings) -> bool:
    """Whether `discover` will start the driver, which takes up to a second."""
    if settings.backend == "emulated" or settings.devices == ():
        return False
    return any(map(os.path.exists, _DRIVER_FILES))


def start_driver_early(settings: Settings) -> None:
    """Starts the driver and the default GPU on another thread, while this one imports CuPy."""

    def start() -> None:
        count, context = ctypes.c_int(), ctypes.c_void_p()
        with contextlib.suppress(OSError):  # `discover` says what is wrong with the driver.
            driver = ctypes.CDLL(DRIVER_LIBRARY)
            if not driver.cuInit(0) and not driver.cuDeviceGetCount(ctypes.byref(count)):
                numbers = [n for n in settings.devices or range(count.value) if n < count.value]
                if numbers:
                    physical = numbers[settings.local_rank % len(numbers)]
                    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), physical)

    if may_use_gpu(settings):
        _ask_for_connections()
        threading.Thread(target=start, name="offload-driver", daemon=True).start()


def _ask_for_connections() -> None:
    # Streams that share one of the driver's 8 default connections hold each other up. With 32, only
    # about a dozen processes can start on one GPU.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "16")


def discover(settings: Settings) -> Platform:
    """The platform that the settings ask for. It may have no devices."""
    if settings.devices == ():
        return EmulatedPlatform(settings, 0, "OFFLOAD_DEVICES is none")
    note = "OFFLOAD_BACKEND is emulated" if settings.backend == "emulated" else _NO_GPU
    if may_use_gpu(settings):
        _ask_for_connections()
        try:
            from offload.backends.cuda.platform import CudaPlatform

            return CudaPlatform(settings)
        except (DeviceFaultError, DeviceUnavailableError):
            raise
        except Exception as error:  # A broken CuPy can raise many kinds of exception.
            if version := _driver_version():
                note = _advise_install(error, version)
            elif reason := _failure_to_start():
                note = (
                    f"there is an NVIDIA driver, and it does not start ({reason}). A child made by "
                    "fork cannot use CUDA once its parent has. Otherwise see what nvidia-smi says."
                )
            if settings.backend == "auto" and note != _NO_GPU:
                _warn_once(note)
    if settings.backend == "cuda":
        return EmulatedPlatform(settings, 0, f"OFFLOAD_BACKEND is cuda, but {note}")
    return EmulatedPlatform(settings, settings.emulated_devices, note)


def _driver_version() -> int:
    """CUDA's major version, or 0 if the driver sees no GPU."""
    count, version = ctypes.c_int(), ctypes.c_int()
    try:
        driver = ctypes.CDLL(DRIVER_LIBRARY)
    except OSError:
        return 0
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
        return 0
    driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000


def _failure_to_start() -> str:
    """The driver's error, unless that only means that there is no GPU."""
    try:
        driver = ctypes.CDLL(DRIVER_LIBRARY)
    except OSError:
        return ""
    status, name = driver.cuInit(0), ctypes.c_char_p()
    if status in (0, _NO_DEVICE, _STUB_LIBRARY):
        return ""
    driver.cuGetErrorName(status, ctypes.byref(name))
    return name.value.decode() if name.value else f"CUDA error {status}"


def _advise_install(error: Exception, version: int) -> str:
    package = f"cupy-cuda{13 if version >= 13 else 12}x[ctk]>=14.2"
    return (
        f"there is an NVIDIA GPU and CuPy does not work ({type(error).__name__}: {error}). "
        f'Install it with: pip install "{package}"'
    )


def _warn_once(note: str) -> None:
    global _warned
    if not _warned:
        _warned = True
        warnings.warn(f"offload is using its emulated device: {note}", RuntimeWarning, stacklevel=2)
