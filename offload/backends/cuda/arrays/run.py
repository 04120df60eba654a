"""What the library keeps for one running body, and the errors that its kernels find.

A kernel cannot raise. Instead it writes the number of the failed check to a record in device
memory. The host reads that record when the host has to wait anyway, or else when the call ends.
"""

import linecache
import sys
from collections.abc import Callable
from functools import partial
from types import CodeType, FrameType
from typing import Any, NamedTuple

import cupy
import cupyx
import numpy as np

from offload.backends.body import Services, active
from offload.backends.cuda.arrays import custom_kernels
from offload.backends.cuda.arrays.classes import watched
from offload.backends.error_handling import may_be_caught, package_of
from offload.backends.protocol import NotWarm
from offload.errors import OffloadError
from offload.layout import Array as HostArray

_NOT_THE_USER = frozenset({"offload", "numpy", "scipy", "cupy", "cupyx"})
_FOUND = "The GPU found this at"


class CaptureRefused(OffloadError):
    """A body that is being captured does something that a replay would not repeat."""


class NotYetCapturable(CaptureRefused, NotWarm):
    """A library cannot set itself up during a capture."""


class Check(NamedTuple):
    """An error that a kernel may find. The offending value fills the `{}` in `message`."""

    kind: type[Exception]
    message: str
    code: CodeType
    line: int
    at_once: bool  # Whether the host reads the record right after the kernel.


class ErrorRecord:
    """Two words of device memory: the number of the first check to fail, and its value."""

    def __init__(self) -> None:
        self.words = cupy.zeros(2, np.uint64)
        self.checks: dict[Check, int] = {}

    def error(self, words: HostArray) -> Exception | None:
        """The error that a copy of the words stands for."""
        number, value = words.view(np.int64).tolist()
        if not number:
            return None
        check = list(self.checks)[number - 1]
        error: Exception = check.kind(check.message.format(value))
        source = linecache.getline(check.code.co_filename, check.line).strip()
        error.add_note(f"{_FOUND} {check.code.co_filename}:{check.line}: {source}")
        return error

    def raise_from(self, words: HostArray) -> None:
        """Raises the error that a copy of the words stands for, if there is one."""
        if (error := self.error(words)) is not None:
            raise error


class Run:
    """The state of one running body.

    Outside a body, each operation has a run of its own, with no `services`.
    """

    def __init__(self, services: Services | None, capturing: bool = False) -> None:
        self.services = services
        self.capturing = capturing
        self.may_wait = not capturing and (services is None or services.may_wait)
        self.in_callback = False  # True while a function on the host is calling the user's code.
        self.record: ErrorRecord | None = None
        # The refusal is kept here, in case the body catches the exception.
        self.refusal: CaptureRefused | None = None
        self.replay_stream = 0  # During a capture, the stream on which the graph will be launched.
        self.kept: list[Any] = []  # The objects that a graph's kernels or a tracked copy use.
        self.before_replay: list[Callable[[], None]] = []
        self.shadows: Any = None  # The copies that have to follow the writes to their originals.
        self.at_finish: dict[Any, Callable[[], None]] = {}
        self.at_close: dict[Any, Callable[[], None]] = {}
        self._unread = False  # Whether checks have been queued since the record was last read.

    def refuse_capture(self, what: str, kind: type[CaptureRefused] = CaptureRefused) -> None:
        """Raises if a graph is being captured."""
        if self.capturing:
            self.refusal = kind(what)
            raise self.refusal

    def before_wait(self) -> None:
        """Call this before the host reads from the device.

        It refuses a capture, and raises any error that a kernel has found, so that the body never
        gets a value that was computed from a bad one.
        """
        self.refuse_capture("it reads a value from the device")
        if self._unread:
            self._raise_found()

    def require(self, good: Any, kind: type[Exception], message: str) -> None:
        """Raises, now or later, unless every element of the device array `good` is true."""
        if good.size:
            self._check(partial(custom_kernels.require, good), kind, message)

    def require_in_bounds(self, indices: Any, size: int, axis: int) -> None:
        """Raises `IndexError`, now or later, unless all the device's `indices` are in bounds."""
        if indices.size:
            message = f"index {{}} is out of bounds for axis {axis} with size {size}"
            self._check(
                partial(custom_kernels.require_in_bounds, indices, size), IndexError, message
            )

    def replayed(self, record: ErrorRecord) -> None:
        """Arranges to read the `record` of a graph that was just launched, when the body ends."""
        self.at_finish[record] = partial(self._settle, record)

    def watch(self, value: Any) -> None:
        """Puts an object in `watched` for the rest of the body."""
        watched[id(value)] = value
        self.at_close[id(value)] = lambda: watched.pop(id(value), None)

    def finish(self) -> None:
        """Raises any error that the checks found, or arranges for the call's wait to raise it."""
        for action in list(self.at_finish.values()):
            action()
        if self.record is not None and self._unread:
            self._settle(self.record)

    def close(self) -> None:
        """Gives back what the body held."""
        for action in list(self.at_close.values()):
            action()
        # These attributes refer back to the run, and such a cycle would keep device memory until a
        # garbage collection.
        self.at_close, self.at_finish, self.refusal, self.shadows = {}, {}, None, None

    def _check(self, launch: Callable[..., Any], kind: type[Exception], message: str) -> None:
        frame = user_frame()
        record = self.record = self.record or ErrorRecord()
        at_once = self.may_wait and (self.services is None or may_be_caught(frame, self.services))
        check = Check(kind, message, frame.f_code, frame.f_lineno, at_once)
        launch(record.checks.setdefault(check, len(record.checks) + 1), record.words)
        self._unread = True
        if at_once:
            self._raise_found(by_this_line=check)

    def _raise_found(self, by_this_line: Check | None = None) -> None:
        """Reads the record, and raises the error in it, if any.

        The record is cleared only if the error comes from the check `by_this_line`. An error that
        is raised at a later line than its cause stays recorded, even if the body catches it there.
        """
        assert self.record is not None
        words = self.record.words.get()
        error = self.record.error(words)
        if error is None:
            self._unread = False
            return
        if by_this_line is not None and words[0] == self.record.checks[by_this_line]:
            self.record.words.fill(0)
            self._unread = False
        raise error

    def _settle(self, record: ErrorRecord) -> None:
        if self.may_wait or self.services is None:
            record.raise_from(record.words.get())
            return
        words = cupyx.empty_pinned(2, np.uint64)
        record.words.get(out=words, blocking=False)
        self.services.check_later(partial(record.raise_from, words))


def is_final(error: Exception) -> bool:
    """Whether an error must reach the body, and is no reason to try again on the host."""
    if isinstance(error, MemoryError | OffloadError | Warning):
        return True
    return any(note.startswith(_FOUND) for note in getattr(error, "__notes__", ()))


def current() -> Run:
    """The calling thread's run."""
    run: Any = active.state
    if run is None:
        if active.caller is None:
            return Run(None)
        run = active.state = Run(active.caller)
    return run  # type: ignore[no-any-return]


def on_host() -> bool:
    """Whether new arrays belong on the host: outside a body, in a migrated loop or a callback."""
    run: Any = active.state
    return active.caller is None or active.is_migrated or (run is not None and run.in_callback)


def user_frame() -> FrameType:
    """The innermost frame that is not a library's."""
    frame = sys._getframe(1)
    while package_of(frame) in _NOT_THE_USER and frame.f_back is not None:
        frame = frame.f_back
    return frame
