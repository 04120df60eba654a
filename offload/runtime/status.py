"""Intel's `_Offload_status`."""

from dataclasses import dataclass
from enum import IntEnum

from offload.errors import DeviceFaultError, DeviceUnavailableError, OutOfDeviceMemoryError


class Result(IntEnum):
    """How a directive ended, with Intel's values."""

    SUCCESS = 0
    DISABLED = 1
    UNAVAILABLE = 2
    OUT_OF_MEMORY = 3
    PROCESS_DIED = 4
    ERROR = 5


@dataclass
class Status:
    """Pass one as `status=`, and it is filled in by the time the directive has been waited for.

    It never hides an error: the exception is raised as well.
    """

    result: Result = Result.DISABLED
    device_number: int = -1
    data_sent: int = 0
    data_received: int = 0


_RESULTS = (
    (DeviceUnavailableError, Result.UNAVAILABLE),
    (OutOfDeviceMemoryError, Result.OUT_OF_MEMORY),
    (DeviceFaultError, Result.PROCESS_DIED),
)


def result_of(error: BaseException | None) -> Result:
    """The result that stands for `error`."""
    if error is None:
        return Result.SUCCESS
    return next((result for kind, result in _RESULTS if isinstance(error, kind)), Result.ERROR)


def fill(
    status: Status | None, result: Result, device: int, sent: int = 0, received: int = 0
) -> None:
    """Sets every field of `status`, if there is one."""
    if status is not None:
        status.result, status.device_number = result, device
        status.data_sent, status.data_received = sent, received
