"""The names that a source may use without declaring them, and the types of their values."""

import re

from offload.clauses.c_types import DOUBLE, FLOAT, INT, LONG, SIZE, TYPE_WORDS

TYPES = frozenset(TYPE_WORDS - {"struct", "const"})

DEFAULT_THREADS = 240  # The old code was written for a Xeon Phi, which had so many.

# Generated code defines each constant from its type and its value here.
CONSTANTS: dict[str, tuple[str, str]] = {
    name: (code, value)
    for code, table in {
        DOUBLE: """M_E=2.718281828459045 M_LOG2E=1.4426950408889634 M_LOG10E=0.4342944819032518
            M_LN2=0.6931471805599453 M_LN10=2.302585092994046 M_PI=3.141592653589793
            M_PI_2=1.5707963267948966 M_PI_4=0.7853981633974483 M_1_PI=0.3183098861837907
            M_2_PI=0.6366197723675814 M_2_SQRTPI=1.1283791670955126 M_SQRT2=1.4142135623730951
            M_SQRT1_2=0.7071067811865476 DBL_MAX=1.7976931348623157e308
            DBL_MIN=2.2250738585072014e-308 DBL_EPSILON=2.220446049250313e-16""",
        FLOAT: """FLT_MAX=3.40282346638528860e38f FLT_MIN=1.17549435082228751e-38f
            FLT_EPSILON=1.1920928955078125e-7f""",
        INT: """CHAR_BIT=8 UCHAR_MAX=255 SHRT_MAX=32767 SHRT_MIN=-32768 USHRT_MAX=65535
            INT_MAX=2147483647 INT_MIN=-2147483648 INT32_MAX=2147483647 INT32_MIN=-2147483648
            EXIT_SUCCESS=0 EXIT_FAILURE=1 CblasRowMajor=101 CblasColMajor=102 CblasNoTrans=111
            CblasTrans=112 CblasConjTrans=113 _SC_NPROCESSORS_CONF=83 _SC_NPROCESSORS_ONLN=84""",
        "u4": "UINT_MAX=4294967295 UINT32_MAX=4294967295",
        LONG: " ".join(
            f"{name}_MAX={2**63 - 1} {name}_MIN=0x8000000000000000"
            for name in ("LONG", "LLONG", "INT64")
        ),
        SIZE: " ".join(
            f"{name}_MAX={2**64 - 1}u" for name in ("SIZE", "ULONG", "ULLONG", "UINT64")
        ),
    }.items()
    for name, value in (item.split("=") for item in table.split())
}
# The headers or the C++ compiler define these as macros.
MACROS = {"INFINITY": FLOAT, "NAN": FLOAT, "HUGE_VAL": DOUBLE}
STREAMS = frozenset({"stdout", "stderr"})

# Each of these also has a form for `float`, whose name ends in `f`.
MATHEMATICS = (
    *("sqrt", "cbrt", "hypot", "pow", "fma", "fabs", "exp", "exp2", "exp10", "expm1", "log"),
    *("log2", "log10", "log1p", "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh"),
    *("cosh", "tanh", "asinh", "acosh", "atanh", "erf", "erfc", "tgamma", "lgamma", "floor"),
    *("ceil", "trunc", "round", "lround", "llround", "rint", "lrint", "nearbyint", "fmod"),
    *("remainder", "copysign", "fmin", "fmax", "fdim", "nextafter", "ldexp"),
)
# The system's own macros turn into these, in text that its preprocessor has expanded.
_BUILTINS = "inf inff huge_val huge_valf nan nanf isnan isinf_sign isfinite"
CASTS = frozenset({"static_cast", "const_cast", "reinterpret_cast"})
# The results of these functions depend only on the values of their arguments.
PURE = frozenset(
    {*MATHEMATICS, *(name + "f" for name in MATHEMATICS), "abs", "labs", "llabs", "min", "max"}
    | {"isnan", "isinf", "isfinite", "__builtin_expect", "__builtin_assume_aligned"}
    | {"_mm_prefetch", "__builtin_prefetch", "omp_get_num_procs", "sysconf", *CASTS, *TYPES}
    | {f"__builtin_{name}" for name in _BUILTINS.split()}
)
PRINTING = frozenset({"printf", "fprintf", "puts", "putchar", "fflush", "assert"})
ALLOCATING = frozenset(
    {"malloc", "calloc", "_mm_malloc", "memalign", "aligned_alloc", "mkl_malloc", "MKL_malloc"}
)
FREEING = frozenset({"free", "_mm_free", "mkl_free", "MKL_free"})
BLAS = frozenset(
    f"cblas_{precision}{name}"
    for precision in "sd"
    for name in ("gemm", "gemv", "axpy", "dot", "scal", "copy")
)
# These ask about the team of the calling thread.
TEAM_QUERIES = frozenset({"omp_get_thread_num", "omp_get_num_threads", "omp_in_parallel"})
TEAM_SIZES = frozenset({"omp_get_max_threads", "omp_set_num_threads"})
# A GPU thread cannot call these functions.
HOST_ONLY = frozenset(
    {*ALLOCATING, *FREEING, *BLAS, *TEAM_SIZES, "omp_get_wtime", "exit", "abort", "fprintf"}
    | {"memmove", "strlen", "omp_set_dynamic", "omp_set_nested", "kmp_set_defaults"}
    | {"__offload_nanoseconds"}  # The clocks of `offload cc` call this, so programs hold its name.
)
FUNCTIONS = PURE | PRINTING | HOST_ONLY | TEAM_QUERIES | {"swap", "memcpy", "memset"}

RESULTS = {
    **{name + "f": FLOAT for name in MATHEMATICS},
    **dict.fromkeys(["labs", "llabs", "sysconf", "__offload_nanoseconds"], LONG),
    **{name + f: LONG for name in ("lround", "llround", "lrint") for f in ("", "f")},
    **dict.fromkeys([*TEAM_QUERIES, "omp_get_max_threads", "omp_get_num_procs"], INT),
    **{"isnan": INT, "isinf": INT, "isfinite": INT, "omp_get_wtime": DOUBLE, "strlen": SIZE},
}


def reason_for(name: str, otherwise: str) -> str:
    """The category under which an undeclared name is refused, or `otherwise` if none fits."""
    if re.match(r"_mm\d*_|__m\d|_MM_|__mmask|[FI][su]?\d+vec\d", name):
        return "intrinsics"
    if re.match(r"omp_|kmp_|pthread_|__cilkrts|_Cilk_|cilk_", name):
        return "threading library"
    if "::" in name or name in ("cout", "cerr", "endl", "vector", "string"):
        return "C++ objects"
    return otherwise
