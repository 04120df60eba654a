"""Finds what stands behind `mkl.h` and `-mkl`: MKL if it is installed, and otherwise OpenBLAS."""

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


@functools.cache
def _mkl() -> tuple[Path, Path] | None:
    """The folder of MKL's headers, and its single dynamic library."""
    roots = [os.environ.get("MKLROOT"), sys.prefix, os.environ.get("CONDA_PREFIX"), "/usr"]
    for root in map(Path, filter(None, roots)):
        headers = [each for each in ("include", "include/mkl") if (root / each / "mkl.h").is_file()]
        libraries = [*root.glob("lib/libmkl_rt.so*"), *root.glob("lib/*/libmkl_rt.so*")]
        if headers and libraries:
            return root / headers[0], min(libraries)
    return None


def include_options() -> list[str]:
    """The options that make Intel's headers known."""
    blas = mkl[0] if (mkl := _mkl()) else EMBEDDING / "include" / "openblas"
    folders = ["-isystem", str(EMBEDDING / "include"), "-isystem", str(blas)]
    return [*folders, "-include", "offload_intel.h"]


def mkl_options() -> list[str]:
    """The linker's options for `-mkl`."""
    if mkl := _mkl():
        return [str(mkl[1]), f"-Wl,-rpath,{mkl[1].parent}"]
    found = subprocess.run(["gcc", "-print-file-name=libopenblas.so"], capture_output=True)
    if not os.path.isabs(found.stdout):
        raise OffloadError(
            "-mkl needs MKL or OpenBLAS, and neither is installed. Install libopenblas-dev, or "
            "set MKLROOT."
        )
    return ["-lopenblas"]


def advice(messages: str) -> str:
    """A line that names the library behind a header that the compiler has not found."""
    for header in _MISSING_HEADER.findall(messages):
        for pattern, library in _LIBRARIES.items():
            if re.fullmatch(pattern, header):
                return f"offload cc: {header} is part of {library}.\n"
    return ""
