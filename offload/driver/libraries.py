"""The headers and libraries that came with Intel's compilers, and what stands in for them."""

import functools
import os
import re
import site
import subprocess
import sys
from pathlib import Path

from offload.compiler.frontends.c.reading.lines import STRING
from offload.driver.preprocessed import LineMap, Preprocessed
from offload.driver.tools import EMBEDDING, SourceError, note
from offload.errors import OffloadError

_MISSING_HEADER = re.compile(r"fatal error: (\S+): No such file")
_NO_MKL = (
    "MKL, which is not installed. Run `pip install mkl-devel` in offload's environment, or set "
    "MKLROOT"
)
# These are the names in MKL's random numbers, vector functions, transforms and sparse matrices.
_ONLY_IN_MKL = re.compile(
    rf"""{STRING}|\b(?P<name>(?:VSL|vsl[sdi]?[A-Z]|v[sdi]Rng|VML_|vml[A-Z]|Dfti|DFTI_)\w+
    |mkl_(?:sparse_|cspblas_|[sdcz]csr)\w+
    |vm?[sdcz](?:Add|Sub|Mul|Div|Sqr|Abs|Inv|InvSqrt|Sqrt|Cbrt|Powx?|Hypot|Exp|Expm1|Ln|Log10|Log1p
        |SinCos|(?:Sin|Cos|Tan|Asin|Acos|Atan)h?|Atan2|Erfc?(?:Inv)?|CdfNorm(?:Inv)?|[LT]Gamma
        |Floor|Ceil|Trunc|Round|LinearFrac|Conj|MulByConj|(?:Pack|Unpack)[IVM]))\b""",
    re.VERBOSE,
)
_AUTOMATIC_OFFLOAD = re.compile(rf"{STRING}|\b(?P<name>mkl_mic_(?:enable|set_workdivision))\b")
_STAND_IN = EMBEDDING / "include" / "openblas"
CARD_HEADERS = ("micvec.h", "dvec.h", "fvec.h", "ivec.h", "zmmintrin.h", "lmmintrin.h")
_LIBRARIES = {
    r"mkl.*": _NO_MKL,
    r"ipp.*": "Intel's IPP library. Install it, and give its folder with -I",
    r"tbb/.*": "the TBB library. Install libtbb-dev",
    r"mpi\.h": "an MPI library. Install one, and compile with its wrapper, such as mpicc",
    "|".join(map(re.escape, CARD_HEADERS)): "Intel's compiler. Write the plain loops",
    r"cilk/.*": "Cilk Plus, which here has only keywords, array notation and simple reducers",
}

# Intel's math.h declared these too.
_IMF = r"(?:cdfnorm(?:inv)?|erfc?inv|inv(?:sqrt|cbrt)|pow2o3|pow3o2|cot|(?:sin|cos|tan)d)f?"
_X86 = r"_?_rdtscp?|_popcnt(?:32|64)|_bit_scan_(?:forward|reverse)|_bswap(?:64)?|_l?rot[lr]"
BUILT_IN = rf"_mm\w+|kmp_\w+|_may_i_use_cpu_feature|{_X86}|{_IMF}"
# Intel's headers, and older ones of GCC, included these. Old sources use them with no #include.
_IMPLIED_HEADERS = {
    "unistd.h": r"sysconf|_SC_\w+|u?sleep|get(pid|opt|hostname|cwd|pagesize)|opt(arg|ind)|access"
    r"|read|write|close|unlink|isatty",
    "immintrin.h": r"_mm\d*_\w+|_MM_\w+|__m\d+[di]?",
    "stddef.h": r"size_t|ptrdiff_t",
    "stdint.h": r"u?int(\d+|ptr)_t",
    "stdlib.h": r"[cm]alloc|free|exit|ato[fil]|s?rand|RAND_MAX|getenv|posix_memalign",
    "string.h": r"mem(set|cpy|move|cmp)|str(n?cmp|n?cpy|len|cat)",
    "stdio.h": r"s?n?f?printf|FILE|std(out|err)",
    "math.h": r"(sqrt|fabs|pow|exp|log|sin|cos|floor|ceil)f?|is(nan|inf|finite|normal)|signbit",
    "sys/time.h": r"gettimeofday",
    "omp.h": r"(omp|kmp)_\w+",
    "x86intrin.h": _X86,
    "offload_imf.h": _IMF,
    "algorithm": r"std::((stable_)?sort|min|max|(min|max)_element|find(_if)?|count(_if)?|reverse"
    r"|copy|fill(_n)?|unique|for_each|transform|(lower|upper)_bound|random_shuffle|remove(_if)?)",
    "numeric": r"std::(accumulate|iota|inner_product|partial_sum)",
    "functional": r"std::(function|bind)",
    "limits": r"std::numeric_limits",
    "memory": r"std::((shared|unique)_ptr|make_shared)",
    "stdexcept": r"std::(\w+_error|invalid_argument|out_of_range)",
}
_IN_STD = {"stddef.h", "stdint.h", "stdlib.h", "string.h", "stdio.h", "math.h"}
_NOT_IN_STD = re.compile(r"error: .(\w+). (?:is not a member of|in namespace) .std\b")
_UNDECLARED = re.compile(
    r"error: (?:unknown type name .(\w+)|.(\w+). (?:was not declared|undeclared|does not name a"
    r"|has not been declared))|there are no arguments to .(\w+)"
    r"|warning: implicit declaration of function .(_mm\w+)"
)


@functools.cache
def _mkl() -> tuple[Path, Path] | None:
    """The folder of MKL's headers, and that of its libraries."""
    roots = [os.environ.get("MKLROOT"), sys.prefix, site.getuserbase()]
    roots += [os.environ.get("CONDA_PREFIX"), "/usr"]
    for root in map(Path, filter(None, roots)):
        headers = [each for each in ("include", "include/mkl") if (root / each / "mkl.h").is_file()]
        libraries = [*root.glob("lib/libmkl_core.so*"), *root.glob("lib/*/libmkl_core.so*")]
        if headers and libraries:
            return root / headers[0], min(libraries).parent
    return None


def include_options() -> list[str]:
    """The options that make Intel's headers known."""
    own = EMBEDDING / "include"
    blas = [own / "mkl", mkl[0]] if (mkl := _mkl()) else [_STAND_IN]
    folders = [word for folder in (own, *blas) for word in ("-isystem", str(folder))]
    return [*folders, "-include", "offload_intel.h"]


def check_mkl(source: Preprocessed) -> None:
    """Refuses a source that needs more of MKL than OpenBLAS has, if that stands in for it."""
    has_stand_in = any(file.endswith(f"{_STAND_IN.name}/mkl.h") for file in source.system_files)
    if has_stand_in and (found := _first_name(_ONLY_IN_MKL, source.text)):
        raise SourceError(LineMap(source.text).at(found.start()), f"{found[0]} needs {_NO_MKL}")


def note_automatic_offload(source: Preprocessed) -> None:
    if "mkl_mic_" in source.text and (found := _first_name(_AUTOMATIC_OFFLOAD, source.text)):
        where = LineMap(source.text).at(found.start())
        note(where, "MKL has no automatic offload now, so its calls run on the host")


def _first_name(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    return next((found for found in pattern.finditer(text) if found["name"]), None)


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
            "-mkl needs MKL or OpenBLAS, and neither is installed. Run `pip install mkl-devel`, "
            "or install libopenblas-dev."
        )
    return ["-lopenblas"]


def implied_headers(messages: str) -> set[str]:
    """The headers that declare the names that the compiler has not found."""
    names = ["".join(groups) for groups in _UNDECLARED.findall(messages)]
    members = _NOT_IN_STD.findall(messages)
    # C++ has a header such as cstring, whose names are in std, for each such as string.h.
    found = {f"c{each.removesuffix('.h')}" for each in _declaring(members) & _IN_STD}
    return found | _declaring(names + [f"std::{each}" for each in members])


def _declaring(names: list[str]) -> set[str]:
    pairs = _IMPLIED_HEADERS.items()
    return {header for header, known in pairs for name in names if re.fullmatch(known, name)}


def advice(messages: str) -> str:
    """A line that names the library behind a header that the compiler has not found."""
    for header in _MISSING_HEADER.findall(messages):
        for pattern, library in _LIBRARIES.items():
            if re.fullmatch(pattern, header):
                return f"offload cc: {header} is part of {library}.\n"
    return ""
