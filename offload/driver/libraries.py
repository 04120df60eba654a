"""The headers and libraries that came with Intel's compilers, and what stands in for them."""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

from offload.driver.tools import EMBEDDING
from offload.errors import OffloadError

_MISSING_HEADER = re.compile(r"fatal error: (\S+): No such file")
_LIBRARIES = {
    r"mkl.*": "MKL. Without it there are only BLAS and mkl_malloc. Install MKL, and set MKLROOT",
    r"ipp.*": "Intel's IPP library. Install it, and give its folder with -I",
    r"tbb/.*": "the TBB library. Install libtbb-dev",
    r"mpi\.h": "an MPI library. Install one, and compile with its wrapper, such as mpicc",
    r"(micvec|[dfi]vec|zmmintrin|lmmintrin)\.h": "Intel's compiler. Write the plain loops",
    r"cilk/.*": "Cilk Plus, of which there are only the keywords and array notation",
}

# Intel's headers, and older ones of GCC, included these. Old sources use them with no #include.
_IMPLIED_HEADERS = {
    "unistd.h": r"sysconf|_SC_\w+|u?sleep|get(pid|opt|hostname|cwd|pagesize)|opt(arg|ind)|access"
    r"|read|write|close|unlink|isatty",
    "immintrin.h": r"_mm\d*_\w+|_MM_\w+|__m\d+[di]?|_?_rdtsc",
    "stddef.h": r"size_t|ptrdiff_t",
    "stdint.h": r"u?int(\d+|ptr)_t",
    "stdlib.h": r"[cm]alloc|free|exit|ato[fil]|s?rand|RAND_MAX|getenv|posix_memalign",
    "string.h": r"mem(set|cpy|move|cmp)|str(n?cmp|n?cpy|len|cat)",
    "stdio.h": r"s?n?f?printf|FILE|std(out|err)",
    "math.h": r"(sqrt|fabs|pow|exp|log|sin|cos|floor|ceil)f?",
    "sys/time.h": r"gettimeofday",
}
_UNDECLARED = re.compile(
    r"error: (?:unknown type name .(\w+)|.(\w+). (?:was not declared|undeclared|does not name a"
    r"|has not been declared))|there are no arguments to .(\w+)"
    r"|warning: implicit declaration of function .(_mm\w+)"
)


@functools.cache
def _mkl() -> tuple[Path, Path] | None:
    """The folder of MKL's headers, and that of its libraries."""
    roots = [os.environ.get("MKLROOT"), sys.prefix, os.environ.get("CONDA_PREFIX"), "/usr"]
    for root in map(Path, filter(None, roots)):
        headers = [each for each in ("include", "include/mkl") if (root / each / "mkl.h").is_file()]
        libraries = [*root.glob("lib/libmkl_core.so*"), *root.glob("lib/*/libmkl_core.so*")]
        if headers and libraries:
            return root / headers[0], min(libraries).parent
    return None


def include_options() -> list[str]:
    """The options that make Intel's headers known."""
    blas = mkl[0] if (mkl := _mkl()) else EMBEDDING / "include" / "openblas"
    folders = ["-isystem", str(EMBEDDING / "include"), "-isystem", str(blas)]
    return [*folders, "-include", "offload_intel.h"]


def mkl_options() -> list[str]:
    """The linker's options for `-mkl`."""
    if mkl := _mkl():
        # MKL has to share the program's OpenMP library, which is GCC's.
        parts = ("intel_lp64", "gnu_thread", "core")
        files = (min(mkl[1].glob(f"libmkl_{part}.so*"), default=f"-lmkl_{part}") for part in parts)
        return [*map(str, files), "-lgomp", f"-Wl,-rpath,{mkl[1]}"]
    found = subprocess.run(["gcc", "-print-file-name=libopenblas.so"], capture_output=True)
    if not os.path.isabs(found.stdout):
        raise OffloadError(
            "-mkl needs MKL or OpenBLAS, and neither is installed. Install libopenblas-dev, or "
            "set MKLROOT."
        )
    return ["-lopenblas"]


def implied_headers(messages: str) -> set[str]:
    """The headers that declare the names that the compiler has not found."""
    names = ["".join(groups) for groups in _UNDECLARED.findall(messages)]
    pairs = _IMPLIED_HEADERS.items()
    return {header for header, known in pairs for name in names if re.fullmatch(known, name)}


def advice(messages: str) -> str:
    """A line that names the library behind a header that the compiler has not found."""
    for header in _MISSING_HEADER.findall(messages):
        for pattern, library in _LIBRARIES.items():
            if re.fullmatch(pattern, header):
                return f"offload cc: {header} is part of {library}.\n"
    return ""
