"""`offload cc` and `offload build`."""

import hashlib
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from offload.driver import flags
from offload.driver.compiling import INTEL_VERSION, Compilation
from offload.driver.flags import CommandLine, SourceFile
from offload.driver.linking import Link
from offload.driver.tools import COMPILERS, EMBEDDING, SourceError, Toolchain, ToolFailed, note
from offload.errors import OffloadError
from offload.settings import cache_directory

LANGUAGES = {"icc": "c", "icpc": "c++", "ifort": "fortran"}
# This shell code runs a command without Intel's own options. Objects carry their device code here.
_WITHOUT_OFFLOAD = (
    "sh -c 'for word; do shift; case $word in -qoffload*|-offload*|-qipo*|-qquiet) ;; "
    """*) set -- "$@" "$word";; esac; done; exec "$0" "$@"'"""
)
_OTHER_TOOLS = {
    "xiar": f"{_WITHOUT_OFFLOAD} ar",
    "xild": f"{_WITHOUT_OFFLOAD} ld",
    "mpiicc": "mpicc",
    "mpiicpc": "mpicxx",
    "mpiifort": "mpif90",
}
# These make the wrappers of Open MPI, MPICH and Intel MPI call Intel's compilers.
_MPI_VARIABLES = {
    f"{library}_{name}": compiler
    for library in ("OMPI", "MPICH", "I_MPI")
    for name, compiler in {"CC": "icc", "CXX": "icpc", "FC": "ifort", "F90": "ifort"}.items()
}
_FORTRAN_DIRECTIVE = re.compile(
    rb"^[ \t]*[!c*](?:dir|dec)\$[ \t]+(?:omp[ \t]+)?offload", re.I | re.M
)


def cc(arguments: Sequence[str], name: str = "icc") -> int:
    """Does what Intel's compiler of that name would do, and gives the exit status."""
    try:
        with tempfile.TemporaryDirectory(prefix="offload-cc-") as folder:
            _run(name, flags.read(arguments, LANGUAGES[name]), Toolchain(), Path(folder))
    except ToolFailed as error:
        sys.stderr.write(str(error))
        return 1
    return 0


def build(command: Sequence[str]) -> int:
    """Runs a command with stand-ins for Intel's tools first on its PATH."""
    path = os.pathsep.join([str(_stand_ins()), os.environ.get("PATH", os.defpath)])
    try:
        done = subprocess.run(command, env={**_MPI_VARIABLES, **os.environ, "PATH": path})
    except OSError as error:
        raise OffloadError(f"cannot run {command[0]}: {error.strerror}") from None
    return done.returncode if done.returncode >= 0 else 128 - done.returncode


def _run(name: str, line: CommandLine, tools: Toolchain, folder: Path) -> None:
    if not line.inputs:  # The command asks for something like the version.
        if line.compiler in ([], ["--version"]) and line.language != "fortran":
            print(f"{name} (ICC) {INTEL_VERSION}, as offload stands in for it, with:", flush=True)
        tools.run(COMPILERS[line.language], line.compiler or ["--version"])
        return
    if line.stage in ("-c", "-S") and line.output and len(line.sources) > 1:
        raise OffloadError(f"-o names one file, and {line.stage} has several sources to compile")
    if line.is_native and not line.stage:
        note(line.output or "a.out", "-mmic builds for the card alone, so this runs on the host")
    inputs = [
        _compile(line, each, tools, folder / f"{number}.o")
        if isinstance(each, SourceFile)
        else each
        for number, each in enumerate(line.inputs)
    ]
    if not line.stage:
        Link(line, inputs, tools, folder).run()


def _compile(line: CommandLine, source: SourceFile, tools: Toolchain, temporary: Path) -> str:
    """Takes a source as far as the command asks, and gives the output's name."""
    only_preprocesses = line.stage in ("-E", "-M", "-MM")
    named = line.output or Path(source.path).stem + (".s" if line.stage == "-S" else ".o")
    output = named if line.stage else str(temporary)
    written = ["-o", output] if line.output or not only_preprocesses else []
    if source.language not in ("c", "c++"):
        is_fortran = source.language == "fortran"
        if is_fortran and line.offload != "none":
            _refuse_directives(source.path)
        own = [
            "-O2",
            "-fPIC",
            *["-ffree-line-length-none", "-fallow-argument-mismatch"] * is_fortran,
        ]
        options = [*own, *line.compiler, *line.preprocessor, *line.dependencies, *written]
        tools.run("gfortran" if is_fortran else "gcc", [*options, line.stage or "-c", source.path])
    elif only_preprocesses:
        compilation = Compilation(line, source, tools, temporary.parent)
        compilation.preprocess([line.stage, *line.dependencies, *written])
    else:
        compilation = Compilation(line, source, tools, temporary.parent)
        compilation.compile(output, _dependency_options(line.dependencies, named))
    return output


def _dependency_options(given: list[str], output: str) -> list[str]:
    """The preprocessor runs by itself, so it must be told what GCC would infer from the output."""
    if "-MD" not in given and "-MMD" not in given:
        return []
    options = list(given)
    if not any(option.startswith("-MF") for option in given):
        options += ["-MF", str(Path(output).with_suffix(".d"))]
    if not any(option.startswith(("-MT", "-MQ")) for option in given):
        options += ["-MQ", output]
    return options


def _refuse_directives(path: str) -> None:
    text = Path(path).read_bytes() if os.path.isfile(path) else b""
    if found := _FORTRAN_DIRECTIVE.search(text):
        line = text.count(b"\n", 0, found.start()) + 1
        raise SourceError(
            f"{path}:{line}",
            "offload directives in Fortran cannot be built. Use `offload port` on this file, or "
            "compile it with -qoffload=none to run it on the host.",
        )


def _stand_ins() -> Path:
    """A folder of scripts with the names of Intel's tools. It lasts, since CMake records it."""
    start = (
        f"import sys; parent = {str(EMBEDDING.parent.parent)!r}; "
        "parent in sys.path or sys.path.insert(0, parent); "
        "from offload.cli import main; sys.exit(main())"
    )
    python = shlex.join([sys.executable, "-P", "-Xoffload_compiler", "-c", start, "cc"])
    scripts = {name: f"{python} --as={name}" for name in LANGUAGES} | _OTHER_TOOLS
    folder = (
        cache_directory().absolute()
        / f"bin-{hashlib.sha256(repr(scripts).encode()).hexdigest()[:12]}"
    )
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, command in scripts.items():
            if not (folder / name).exists():
                draft = folder / f"{name}.{os.getpid()}"
                draft.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
                draft.chmod(0o755)
                draft.replace(folder / name)
    except OSError as error:
        raise OffloadError(
            f"cannot write to {folder}: {error.strerror}. Set OFFLOAD_CACHE_DIR."
        ) from None
    return folder
