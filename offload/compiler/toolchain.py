"""Builds a driver with the host's C compiler, and kernels with a target's, both at once."""

import ctypes
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from offload.backends.target import KernelTarget
from offload.compiler.cache import cached
from offload.errors import OffloadError

# Products and sums stay separate operations, as they are in NumPy.
_FLAGS = (
    *("-std=gnu11", "-O2", "-ftree-vectorize", "-fopenmp-simd", "-ffp-contract=off"),
    *("-fno-math-errno", "-fno-trapping-math", "-fno-strict-aliasing", "-shared", "-fPIC", "-w"),
)


class BuildError(OffloadError):
    """There is no compiler, or it has refused the generated code."""


def c_compiler() -> list[str]:
    """The command of the host's C compiler."""
    chosen = shlex.split(os.environ.get("CC", ""))
    for name in chosen[:1] or ("cc", "gcc", "clang"):
        if found := shutil.which(name):
            return [found, *chosen[1:]]
    wanted = chosen[0] if chosen else "cc"
    raise BuildError(f"no C compiler was found: install gcc or clang, or name one in CC ({wanted})")


def build_driver(source: str) -> ctypes.CDLL:
    """Builds C source as a shared library, unless the cache has it, and loads it."""
    command = c_compiler()

    def build() -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            built = Path(folder, "driver.so")
            arguments = [*command, *_FLAGS, "-x", "c", "-", "-o", str(built), "-lm"]
            done = subprocess.run(arguments, input=source, capture_output=True, text=True)
            if done.returncode:
                raise BuildError(f"{command[0]} refused the code: {done.stderr[:2000]}")
            return built.read_bytes()

    identity = source, command, os.stat(command[0]).st_mtime_ns, _FLAGS, platform.machine()
    try:
        return ctypes.CDLL(str(cached(identity, ".so", build)[0]))
    except OSError as error:
        raise BuildError(f"the code could not be built or loaded: {error}") from error


def build_both(host: str, device: str, target: KernelTarget) -> tuple[ctypes.CDLL, bytes]:
    """The driver, and the image of its kernels."""
    c_compiler()

    def warm_cache() -> None:
        with suppress(BuildError):  # The second build below raises it.
            build_driver(host)

    helper = threading.Thread(target=warm_cache, name="offload-cc")
    with suppress(RuntimeError):  # No thread can start while the interpreter exits.
        helper.start()
    try:
        _, image = cached(
            (device, target.compiler_identity()), ".cubin", lambda: target.compile(device)
        )
    except OffloadError as error:
        raise BuildError(str(error)) from error
    finally:
        if helper.is_alive():
            helper.join()
    return build_driver(host), image
