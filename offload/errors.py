"""Every error that the package raises, and its warning."""


class OffloadError(Exception):
    """The base of every error in this package."""


class ClauseError(OffloadError, ValueError):
    """A directive, an argument or a setting is invalid, whatever the state of the device."""


class OverlapError(OffloadError):
    """An operand shares part, but not all, of its memory with an entry or another operand."""


class NotPresentError(OffloadError):
    """An operand needs data that is not on the device."""


class SignalError(OffloadError):
    """A wait or a poll named a tag that was never signalled."""


class OutOfDeviceMemoryError(OffloadError, MemoryError):
    """An allocation does not fit, even after pending frees and with the caches released."""


class DeviceUnavailableError(OffloadError):
    """There is no device to run on."""


class DeviceFaultError(OffloadError):
    """The device faulted. Its state is lost until the process ends."""


class CheckError(OffloadError):
    """Checking mode (`OFFLOAD_CHECK=1`) found a mistake in the program."""


class HostFallbackWarning(RuntimeWarning):
    """A line of a body ran on the host, because the GPU has no way to give NumPy's answer."""
