"""Builds host code with the system's C or C++ compiler, and kernels with a target's."""

import ctypes
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from offload.backends.target import KernelTarget
from offload.compiler.cache import cached
from offload.errors import OffloadError

_SHARED = ("-fno-math-errno", "-fno-strict-aliasing", "-shared", "-fPIC", "-w")


class HostLanguage(NamedTuple):
    """How to find a compiler for one language, and how to call it."""

    name: str
    variable: str
    commands: tuple[str, ...]
    flags: tuple[str, ...]


# Products and sums stay separate operations, as they are in NumPy.
C = HostLanguage(
    *("C", "CC", ("cc", "gcc", "clang")),
    (
        *("-x", "c", "-std=gnu11", "-O2", "-ftree-vectorize", "-fopenmp-simd"),
        *("-ffp-contract=off", "-fno-trapping-math"),
    ),
)
# GCC 12 miscompiles `k[i + j] = i` in two loops if it vectorises the outer one.
# The last two flags make a C++ compiler accept what a C compiler would.
CPP = HostLanguage(
    *("C++", "CXX", ("c++", "g++", "clang++")),
    (
        *("-x", "c++", "-std=gnu++17", "-O2", "-ffp-contract=off", "-fvisibility=hidden"),
        *("-fno-tree-vectorize", "-U_FORTIFY_SOURCE", "-fpermissive", "-Wno-narrowing"),
    ),
)


class BuildError(OffloadError):
    """There is no compiler, or it has refused the generated code."""


def c_compiler(language: HostLanguage = C) -> list[str]:
    """The command of the host's compiler."""
    chosen = shlex.split(os.environ.get(language.variable, ""))
    if chosen and re.fullmatch(r"offload|icc|icpc|mpi.*", os.path.basename(chosen[0])):
        chosen = []  # An old Makefile has set the variable, and `offload cc` stands behind it.
    for name in chosen[:1] or language.commands:
        if found := shutil.which(name):
            return [found, *chosen[1:]]
    usual, gnu, clang = language.commands
    raise BuildError(
        f"no {language.name} compiler was found: install {gnu} or {clang}, or name one in "
        f"{language.variable} ({chosen[0] if chosen else usual})"
    )


def build_command(language: HostLanguage) -> tuple[list[str], int, str]:
    """The command that builds a library, and what else its result depends on."""
    command = [*c_compiler(language), *language.flags, *_SHARED]
    return command, os.stat(command[0]).st_mtime_ns, platform.machine()


def build_library(source: str, language: HostLanguage) -> ctypes.CDLL:
    """Builds source as a shared library, unless the cache has it, and loads it."""
    command, *versions = build_command(language)

    def build() -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            built = Path(folder, "library.so")
            done = subprocess.run(
                [*command, "-", "-o", str(built), "-lm"],
                input=source,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                env={**os.environ, "LC_ALL": "C"},
            )
            if done.returncode:
                errors = [line for line in done.stderr.splitlines() if "error" in line]
                log = "\n".join(errors) or done.stderr
                raise BuildError(f"{command[0]} refused the code:\n{log[:2000]}")
            return built.read_bytes()

    identity = source, command, *versions
    try:
        return ctypes.CDLL(str(cached(identity, ".so", build)[0]))
    except OSError as error:
        raise BuildError(f"the code could not be built or loaded: {error}") from error


def build_driver(source: str) -> ctypes.CDLL:
    """Builds and loads a driver that is written in C."""
    return build_library(source, C)


def build_kernels(source: str, target: KernelTarget, *options: str) -> bytes:
    """The image of CUDA source, from the cache if it is there. `options` go to the target."""
    identity = source, target.compiler_identity(), *options
    try:
        return cached(identity, ".cubin", lambda: target.compile(source, *options))[1]
    except OffloadError as error:
        raise BuildError(str(error)) from error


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
        image = build_kernels(device, target)
    finally:
        if helper.is_alive():
            helper.join()
    return build_driver(host), image
