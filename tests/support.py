"""Helpers that several test modules use."""

import ctypes
import os
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

ROOT = Path(__file__).parent.parent
PATIENCE = 10  # seconds; only a failing test waits this long


class Latch:
    """Holds a device's queue until the test opens it. Call `hold()` in a signalled body.

    On a GPU the body returns at once, and what it queues next waits on the stream. Run each kernel
    once before latching: loading a new one can make the driver wait for the whole device.
    """

    def __init__(self, on_gpu):
        self._on_gpu = on_gpu
        self._opened = threading.Event()
        self.timed_out = False
        if on_gpu:
            import cupy

            self._flag = cupy.cuda.runtime.hostAlloc(4, 3)  # a few bytes, left for the process
            ctypes.c_uint32.from_address(self._flag).value = 0
        self._timer = threading.Timer(PATIENCE, self._give_up)
        self._timer.daemon = True
        self._timer.start()

    def hold(self):
        if self._on_gpu:
            import cupy

            addresses = map(ctypes.c_void_p, (cupy.cuda.get_current_stream().ptr, self._flag))
            assert ctypes.CDLL("libcuda.so.1").cuStreamWaitValue32_v2(*addresses, 1, 0) == 0
        else:
            self._opened.wait()

    def open(self):
        self._release()
        self._timer.cancel()
        assert not self.timed_out, "something waited for work that the latch was holding"

    def _give_up(self):
        self.timed_out = True
        self._release()

    def _release(self):
        if self._on_gpu:
            ctypes.c_uint32.from_address(self._flag).value = 1
        self._opened.set()


def run_python(source, *arguments, **environment):
    """Runs a program in a new process, with these variables added to the environment."""
    path = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source), *arguments],
        env=os.environ | {"PYTHONPATH": path} | environment,
        capture_output=True,
        text=True,
        timeout=100,
    )
