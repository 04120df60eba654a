"""A `KernelTarget` over NumPy arrays, whose kernels are the real CUDA source, run on the host.

With `NVRTC_LIBRARY` set to that library's path, every module must also compile for a real GPU.
"""

import contextlib
import ctypes
import os
import re
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import stand_in

from offload.backends.emulated.backend import EmulatedBackend
from offload.backends.emulated.target import HOST_TARGET, HostTarget
from offload.backends.target import LoadedKernels
from offload.compiler import toolchain
from offload.errors import OffloadError

PRELUDE = (Path(__file__).parent / "gpu_on_host.h").read_text()


def check_with_nvrtc(path, source):
    nvrtc, program = ctypes.CDLL(path), ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernels.cu", 0, None, None)
    options = (ctypes.c_char_p * 3)(b"--std=c++17", b"-w", b"--gpu-architecture=sm_90")
    if nvrtc.nvrtcCompileProgram(program, 3, options):
        nvrtc.nvrtcGetProgramLog(program, log := ctypes.create_string_buffer(1 << 20))
        raise AssertionError(log.value.decode()[:3000])
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


class SimulatedGpu(HostTarget):
    has_kernels = True
    host = HOST_TARGET

    def __init__(self):
        self.waits = True
        self.downloads = 0
        self.late = []

    def allocate(self, nbytes):
        address, memory = super().allocate(nbytes)
        memory[:] = 0x7F
        return address, memory

    def may_wait(self):
        return self.waits

    def is_current(self):
        return True

    def may_migrate(self):
        return False

    def compiler_identity(self):
        return PRELUDE + os.environ.get("NVRTC_LIBRARY", "")

    def compile(self, source):
        if path := os.environ.get("NVRTC_LIBRARY"):
            check_with_nvrtc(path, source)
        entries = "".join(
            f'\nextern "C" void enter_{name}(void **given) {{ sim_enter({name}, given); }}'
            for name in re.findall(r"\) (kernel\d+)\(", source)
        )
        with tempfile.TemporaryDirectory() as folder:
            built = Path(folder, "kernels.so")
            flags = [
                "-std=c++17",
                "-O0",
                "-w",
                "-shared",
                "-fPIC",
                "-U_FORTIFY_SOURCE",
                "-fno-exceptions",
            ]
            command = ["c++", *flags, "-x", "c++", "-", "-o", built]
            done = subprocess.run(
                command, input=PRELUDE + source + entries, text=True, capture_output=True
            )
            assert not done.returncode, done.stderr[:3000]
            return built.read_bytes()

    def load(self, image, names):
        with tempfile.NamedTemporaryFile(suffix=".so") as file:
            file.write(image)
            file.flush()
            library = ctypes.CDLL(file.name)
        names = [*(f"enter_{name}" for name in names), "launch", "launch_together", "fill"]
        found = [ctypes.cast(getattr(library, name), ctypes.c_void_p).value for name in names]
        return LoadedKernels(found[:-3], *found[-3:], 2, library)

    def element(self, owner, offset, dtype):
        return self.temporary(owner, offset, (), (), dtype)[()]

    def download(self, host, device, nbytes):
        self.downloads += 1
        ctypes.memmove(host, device, nbytes)

    def upload(self, device, host, nbytes):
        ctypes.memmove(device, host, nbytes)

    def fail_later_if(self, word, value, kind, message):
        if np.equal(word, value):
            self.late.append(kind(message))

    def failure(self, status):
        return OffloadError(f"the simulated launch failed with {status}")


@contextlib.contextmanager
def choosing():
    """Meanwhile drivers are built to take the way of running a loop that `WAY` in the environment
    names, and not the quickest. With a negative one they take each in turn."""
    build = toolchain.build_driver
    start = """
        char *getenv(const char *); int atoi(const char *); static int turn;
        #define OF_CHOOSE(count, ...) (*getenv("WAY") == '-' ? turn++ : atoi(getenv("WAY"))) % count
    """
    with (
        mock.patch.object(toolchain, "build_driver", lambda source: build(start + source)),
        mock.patch.dict(os.environ, WAY="0"),
    ):
        yield


@contextlib.contextmanager
def installed():
    """Meanwhile the emulated device compiles for a simulated GPU."""
    target = SimulatedGpu()
    with mock.patch.object(EmulatedBackend, "code_target", lambda self: target):
        yield target


@contextlib.contextmanager
def with_arrays():
    """Like `installed`, but bodies also have a GPU's array library, over the stand-in for CuPy."""
    with stand_in.installed():
        from offload.backends.cuda.arrays.target import ArrayTarget

        target = type("Target", (ArrayTarget, SimulatedGpu), {})()
        with mock.patch.object(EmulatedBackend, "code_target", lambda self: target):
            yield target
