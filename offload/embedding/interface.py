"""The structures that a program shares with the package. native/interface.h is their other half."""

import ctypes
import locale
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from ctypes import CFUNCTYPE, c_char_p, c_int, c_longlong, c_size_t, c_void_p
from typing import NoReturn

VERSIONS = (1,)  # A version stays here for ever, because programs that use it have been built.
FATAL = -1  # This answer ends the program.

LIBC = ctypes.CDLL(None)
# This view of the whole address space reads and writes a few bytes faster than ctypes' functions.
MEMORY = memoryview((ctypes.c_char * sys.maxsize).from_address(0)).cast("B")
Issue = CFUNCTYPE(c_int, c_size_t, c_size_t, c_size_t, c_size_t)
Query = CFUNCTYPE(c_longlong, c_char_p, c_longlong, c_longlong)


class Registration(ctypes.Structure):
    """A global variable. With size 0 it is a function, or one instance of a region."""

    _fields_ = (
        ("name", c_char_p),
        ("instance", c_char_p),
        ("address", c_size_t),
        ("size", c_size_t),
        ("next", c_size_t),
    )


class ProgramInterface(ctypes.Structure):
    """The program fills in all but `issue` and `query`."""

    _fields_ = (
        ("image", c_size_t),
        ("image_size", c_size_t),
        ("kernels", c_char_p),
        ("globals", c_size_t),
        ("run", CFUNCTYPE(None, c_void_p, c_size_t, c_void_p)),
        ("issue", Issue),
        ("query", Query),
    )


class StatusVariable(ctypes.Structure):
    """An `_Offload_status`."""

    _fields_ = (
        ("result", c_int),
        ("device_number", c_int),
        ("data_sent", c_size_t),
        ("data_received", c_size_t),
    )


def registrations(address: int) -> Iterator[Registration]:
    """The members of the list that starts at `address`."""
    while address:
        yield (registration := Registration.from_address(address))
        address = registration.next


def flush_output() -> None:
    """Flushes standard output alone, since another thread may be holding standard input."""
    LIBC.fflush(c_void_p.in_dll(LIBC, "stdout"))


def path_of(descriptor: int) -> str:
    """A path to an open file. A debugger reads it too, so it cannot go through /proc/self."""
    path = f"/proc/{os.getpid()}/fd/{descriptor}"
    # The process's own folder is empty once its main thread has ended.
    return path if os.path.exists(path) else f"/proc/{threading.get_native_id()}/fd/{descriptor}"


class ProgramOutput:
    """Stands in for `sys.stdout`, so that reports keep their place among the program's output."""

    def __init__(self) -> None:
        self.is_on = True

    def write(self, text: str) -> int:
        if self.is_on:
            LIBC.printf(b"%s", text.encode(errors="replace"))
        return len(text)

    def flush(self) -> None:
        flush_output()


def run_program(descriptor: int, arguments: Sequence[str]) -> NoReturn:
    """Runs a program that its launcher has handed over as an open shared object."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    locale.setlocale(locale.LC_ALL, "C")
    library = ctypes.CDLL(path_of(descriptor), os.RTLD_GLOBAL)
    os.set_inheritable(descriptor, False)
    argv = (c_char_p * (len(arguments) + 1))(*map(os.fsencode, arguments))
    LIBC.exit(library.main(len(arguments), argv, c_void_p.in_dll(LIBC, "environ")))
    raise AssertionError("exit() has returned")
