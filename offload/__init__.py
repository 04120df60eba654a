"""Move NumPy work onto a GPU, with decorators that read like Intel's offload pragmas.

Only the names in `__all__` are public. The modules under this package are not.
"""

import os as _os

from offload import start_up as _start_up  # noqa: F401
from offload.api.buffers import Buffer, allocate, buffer
from offload.api.compiling import rewriter_for as _rewriter_for
from offload.api.decorator import offload
from offload.api.devices import devices, init, set_default_target, shutdown
from offload.api.memory import Pool, host_access, managed_empty, pinned_empty, stats, trim
from offload.api.pipeline import piece
from offload.api.pragmas import pragma
from offload.api.presence import device_view, is_present, present, release
from offload.api.profiling import profile
from offload.api.signals import Signal, offload_wait, signaled
from offload.api.transfer import offload_transfer, resident
from offload.clauses import ALLOC, FREE, RETAIN, REUSE, Var
from offload.compiler.frontends.c.function import c_function
from offload.compiler.prange import prange
from offload.errors import (
    CheckError,
    ClauseError,
    DeviceFaultError,
    DeviceUnavailableError,
    HostFallbackWarning,
    NotPresentError,
    OffloadError,
    OutOfDeviceMemoryError,
    OverlapError,
    SignalError,
)
from offload.observers import from_settings as _observers
from offload.runtime import state as _state
from offload.runtime.call.compiling import rewriter_factories as _rewriter_factories
from offload.runtime.call.containers import register_type
from offload.runtime.context import array_module, device_number, to_host
from offload.runtime.status import Status

__version__ = "0.1.0"

__all__ = [
    "ALLOC",
    "FREE",
    "RETAIN",
    "REUSE",
    "Buffer",
    "CheckError",
    "ClauseError",
    "DeviceFaultError",
    "DeviceUnavailableError",
    "HostFallbackWarning",
    "NotPresentError",
    "OffloadError",
    "OutOfDeviceMemoryError",
    "OverlapError",
    "Pool",
    "Signal",
    "SignalError",
    "Status",
    "Var",
    "allocate",
    "array_module",
    "buffer",
    "c_function",
    "device_number",
    "device_view",
    "devices",
    "host_access",
    "init",
    "is_present",
    "managed_empty",
    "offload",
    "offload_transfer",
    "offload_wait",
    "piece",
    "pinned_empty",
    "pragma",
    "prange",
    "present",
    "profile",
    "register_type",
    "release",
    "resident",
    "set_default_target",
    "shutdown",
    "signaled",
    "stats",
    "to_host",
    "trim",
]

_rewriter_factories.append(_rewriter_for)
_state.observer_factories.append(_observers)
if _os.environ.get("OFFLOAD_INIT", "").strip().lower() == "on_start":
    _state.current().start_all()
