"""The names that a source may use without declaring them. library.h defines them."""

import re

from offload.compiler.frontends.c.compiler import header

# NumPy's code for each arithmetic type. symbols.py reads the words for sign and size, such as
# `unsigned long`.
TYPES = {
    **{"void": "V", "bool": "?", "_Bool": "?", "char": "i1", "int": "i4"},
    **{"float": "f4", "double": "f8", "uint": "u4", "ulong": "u8", "MKL_INT": "i4"},
    **{"size_t": "u8", "ssize_t": "i8", "ptrdiff_t": "i8", "intptr_t": "i8", "uintptr_t": "u8"},
    **{f"int{8 * size}_t": f"i{size}" for size in (1, 2, 4, 8)},
    **{f"uint{8 * size}_t": f"u{size}" for size in (1, 2, 4, 8)},
    **dict.fromkeys(("CBLAS_ORDER", "CBLAS_LAYOUT", "CBLAS_TRANSPOSE"), "i4"),
}

_TEXT = header("library.h")
_MATH = re.findall(r"\bOFL_MATH\w*\((?!name)(\w+)", _TEXT)

CONSTANTS = frozenset(re.findall(r"^OFL_CONSTANT\([\w ]+, (\w+),", _TEXT, re.MULTILINE)) | {
    "INFINITY",
    "HUGE_VAL",
    "NAN",
}
STREAMS = frozenset({"stdout", "stderr"})

# The results of these functions depend only on the values of their arguments.
PURE = frozenset(
    {*_MATH, *(name + "f" for name in _MATH), "abs", "labs", "llabs", "min", "max", "isnan"}
    | {"isinf", "isfinite", "__builtin_expect", "__builtin_assume_aligned"}
    | {"static_cast", "const_cast", "reinterpret_cast"}
)
PRINTING = frozenset({"printf", "fprintf", "puts", "putchar", "fflush", "assert"})
ALLOCATING = frozenset(
    {"malloc", "calloc", "_mm_malloc", "memalign", "aligned_alloc", "mkl_malloc"}
)
BLAS = frozenset(
    f"cblas_{precision}{name}"
    for precision in "sd"
    for name in ("gemm", "gemv", "axpy", "dot", "scal", "copy")
)
# A GPU thread cannot call these functions.
HOST_ONLY = frozenset(
    {*ALLOCATING, *BLAS, "free", "_mm_free", "mkl_free", "omp_get_wtime", "exit", "abort"}
    | {"fprintf", "memmove", "strlen", "omp_set_num_threads", "omp_set_dynamic", "omp_set_nested"}
)
FUNCTIONS = PURE | PRINTING | HOST_ONLY | {"swap", "memcpy", "memset"}


def reason_for(name: str, otherwise: str) -> str:
    """The category under which an undeclared name is refused, or `otherwise` if none fits."""
    if re.match(r"_mm\d*_|__m\d|_MM_|__mmask|[FI][su]?\d+vec\d", name):
        return "intrinsics"
    if re.match(r"omp_|kmp_|pthread_|__cilkrts", name):
        return "thread numbers"
    if "::" in name or name in ("cout", "cerr", "endl", "vector", "string"):
        return "C++ objects"
    return otherwise
