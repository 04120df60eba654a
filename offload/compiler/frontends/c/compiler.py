"""Runs the host's C++ compiler, and keeps what it builds."""

import ctypes
import functools
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from offload.compiler.frontends.c.refusal import Untranslatable
from offload.errors import OffloadError
from offload.settings import cache_directory

# The last three flags make a C++ compiler accept what a C compiler would, and keep C's arithmetic.
_FLAGS = (
    *("-std=gnu++17", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-math-errno", "-w"),
    *("-fpermissive", "-Wno-narrowing", "-fno-strict-aliasing"),
)


@functools.cache
def header(name: str) -> str:
    """The text of one of the headers that generated code starts with."""
    return (Path(__file__).parent / "emit" / name).read_text(encoding="utf-8")


def _command() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    for name in chosen[:1] or ("c++", "g++", "clang++"):
        if found := shutil.which(name):
            return [found, *chosen[1:]]
    raise OffloadError(
        f"A C body needs a C++ compiler, and {chosen[0] if chosen else 'c++'} was not found. "
        "Install g++ or clang++, or name one in CXX."
    )


def compile_error(compiler: str, log: str, source: str) -> Untranslatable:
    """The first error in a compiler's log, placed in the user's source where the log allows."""
    found = re.search(r"^source\.c[:(](\d+)[^\n]*?error[^:\n]*: (.*)", log, re.MULTILINE)
    if not found:
        return Untranslatable("compile error", f"{compiler} refused it:\n{log[:2000]}")
    error = Untranslatable("compile error", f"{compiler} says: {found[2]}", int(found[1]))
    return error.quoting(source)


def run(options: list[str], text: str, source: str) -> str:
    """Feeds `text`, made from `source`, to the compiler and returns what it prints."""
    done = subprocess.run(
        [*_command(), "-x", "c++", "-", *options],
        input=text,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env={**os.environ, "LC_ALL": "C"},
    )
    if done.returncode:
        raise compile_error("the host's compiler", done.stderr, source)
    return done.stdout


def load(text: str, source: str) -> ctypes.CDLL:
    """Builds `text` as a shared library, unless the cache has it, and loads it."""
    command = _command()
    identity = (text, command, os.stat(command[0]).st_mtime_ns, _FLAGS, platform.machine())
    name = hashlib.sha256(repr(identity).encode()).hexdigest()[:40] + ".so"
    directory = cache_directory()
    try:
        return ctypes.CDLL(str(directory.absolute() / name))
    except OSError:
        pass  # The library has not been built yet, or is damaged.
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        workplace = tempfile.TemporaryDirectory(dir=directory.absolute())
    except OSError:
        # If the cache is read-only, the build still works but is not kept.
        workplace = tempfile.TemporaryDirectory()
    with workplace as folder:
        built = Path(folder, name)
        run([*_FLAGS, "-o", str(built)], text, source)
        library = ctypes.CDLL(str(built))
        if built.parent.parent == directory.absolute():
            # A rename is atomic, so other processes see the whole file or none.
            built.replace(directory / name)
        return library
