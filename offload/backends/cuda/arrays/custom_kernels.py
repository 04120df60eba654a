"""The kernels that CuPy lacks, or has with another meaning than NumPy's."""

import cupy

_REPORT = """
__device__ void report(unsigned long long *record, unsigned long long check, long long value) {
    if (!record[0] && !atomicCAS(record, 0ULL, check)) record[1] = value;
}
"""

require = cupy.ElementwiseKernel(
    "bool good, uint64 check",
    "raw uint64 record",
    "if (!good) report(&record[0], check, 0)",
    "offload_require",
    preamble=_REPORT,
)

require_in_bounds = cupy.ElementwiseKernel(
    "T index, int64 count, uint64 check",
    "raw uint64 record",
    "long long at = index; if (at < -count || at >= count) report(&record[0], check, at)",
    "offload_require_in_bounds",
    preamble=_REPORT,
)

# CuPy takes floor(a / b), which is 10 for 1.0 // 0.1. Python and NumPy start from the exact
# remainder, and give 9.
_DIVISION = """
template <typename T> __device__ T signed_remainder(T a, T b) {
    T rest = fmod(a, b);
    if (rest == 0) return copysign(T(0), b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}
template <typename T> __device__ T floor_quotient(T a, T b) {
    if (b == 0) return a / b;
    T rest = fmod(a, b), quotient = (a - rest) / b;
    if (rest != 0 && (rest < 0) != (b < 0)) quotient -= 1;
    if (quotient == 0) return copysign(T(0), a / b);
    T whole = floor(quotient);
    return quotient - whole > T(0.5) ? whole + 1 : whole;
}
"""

# Smith's division, and whole powers by multiplication, keep NumPy's exact results and infinities.
_COMPLEX = """
template <typename T> __device__ complex<T> quotient(complex<T> x, complex<T> y) {
    T a = x.real(), b = x.imag(), c = y.real(), d = y.imag();
    if (c == 0 && d == 0) return complex<T>(a / fabs(c), b / fabs(d));
    if (fabs(c) >= fabs(d)) {
        T ratio = d / c, scale = 1 / (c + d * ratio);
        return complex<T>((a + b * ratio) * scale, (b - a * ratio) * scale);
    }
    T ratio = c / d, scale = 1 / (d + c * ratio);
    return complex<T>((a * ratio + b) * scale, (b * ratio - a) * scale);
}
template <typename T> __device__ complex<T> raised(complex<T> x, complex<T> y) {
    const complex<T> zero(0), one(1);
    if (y == zero) return one;
    if (x == zero) return y.real() > 0 ? zero : complex<T>(nan(""), nan(""));
    if (y.imag() != 0 || !(fabs(y.real()) < 100) || y.real() != floor(y.real())) return pow(x, y);
    int count = fabs(y.real());
    for (; !(count & 1); count >>= 1) x *= x;
    complex<T> product = x;
    while (count >>= 1) {
        x *= x;
        if (count & 1) product *= x;
    }
    return y.real() < 0 ? quotient(one, product) : product;
}
"""


def _binary(name: str, expression: str, preamble: str = "") -> cupy.ElementwiseKernel:
    return cupy.ElementwiseKernel(
        "T x, T y", "T z", f"z = {expression}", f"offload_{name}", preamble=preamble
    )


floor_divide = _binary("floor_divide", "floor_quotient(x, y)", _DIVISION)
remainder = _binary("remainder", "signed_remainder(x, y)", _DIVISION)
complex_divide = _binary("divide", "quotient(x, y)", _COMPLEX)
complex_power = _binary("power", "raised(x, y)", _COMPLEX)
integer_fmod = _binary("fmod", "y == 0 || (y < 0 && y == T(-1)) ? T(0) : T(x % y)")
left_shift = _binary("left_shift", "(unsigned long long)y < 8 * sizeof(T) ? T(x << y) : T(0)")
right_shift = _binary(
    "right_shift", "(unsigned long long)y < 8 * sizeof(T) ? T(x >> y) : T(x < 0 ? -1 : 0)"
)

# CuPy's `maximum.at` rounds doubles to single precision, and drops NaN.
_EXTREME = """
template <typename T, typename Bits> __device__ void keep(T *place, T value, bool larger) {
    Bits *word = (Bits *)place, seen = *word, expected, wanted;
    memcpy(&wanted, &value, sizeof(T));
    do {
        T old;
        memcpy(&old, &seen, sizeof(T));
        if (isnan(old) || (larger ? old >= value : old <= value)) return;
        expected = seen;
        seen = atomicCAS(word, expected, wanted);
    } while (seen != expected);
}
__device__ void keep_extreme(float *place, float value, bool larger) {
    keep<float, unsigned>(place, value, larger);
}
__device__ void keep_extreme(double *place, double value, bool larger) {
    keep<double, unsigned long long>(place, value, larger);
}
"""

extreme_at = cupy.ElementwiseKernel(
    "int64 at, T value, bool larger",
    "raw T target",
    "keep_extreme(&target[at], value, larger)",
    "offload_extreme_at",
    preamble=_EXTREME,
)

# CuPy turns to FFTs for long arrays, which spread a NaN and drown small values.
convolve = cupy.ElementwiseKernel(
    "raw T a, int64 a_size, raw T v, int64 v_size, int64 skipped",
    "T total",
    """
    long long at = i + skipped, first = at < v_size ? 0 : at - v_size + 1;
    T sum = 0;
    for (long long j = first; j <= at && j < a_size; j++) sum += a[j] * v[at - j];
    total = sum
    """,
    "offload_convolve",
)
