// The C library as a source sees it, the same on the host and on the GPU. The source goes in
// lib::user, so its own names hide these. library.py reads the names from the macro calls below.
#ifdef __CUDACC__
#define OFL_REAL(name) ::name
#else
#define OFL_REAL(name) __builtin_##name
#endif

namespace ofl {
// As in C++, a function whose arguments are all float computes in float, and otherwise in double.
template <class... T> constexpr bool all_float = false;
template <> constexpr bool all_float<float> = true;
template <> constexpr bool all_float<float, float> = true;
template <> constexpr bool all_float<float, float, float> = true;
}  // namespace ofl

namespace lib {

using size_t = ofl::Size;
using uintptr_t = unsigned long;
using ssize_t = long;
using ptrdiff_t = long;
using intptr_t = long;
using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;
using uint = unsigned;
using ulong = unsigned long;
using _Bool = bool;
using MKL_INT = int;
using CBLAS_ORDER = int;
using CBLAS_LAYOUT = int;
using CBLAS_TRANSPOSE = int;

#define OFL_CONSTANT(type, name, value) constexpr type name = value;
OFL_CONSTANT(double, M_E, 2.718281828459045)
OFL_CONSTANT(double, M_LOG2E, 1.4426950408889634)
OFL_CONSTANT(double, M_LOG10E, 0.4342944819032518)
OFL_CONSTANT(double, M_LN2, 0.6931471805599453)
OFL_CONSTANT(double, M_LN10, 2.302585092994046)
OFL_CONSTANT(double, M_PI, 3.141592653589793)
OFL_CONSTANT(double, M_PI_2, M_PI / 2)
OFL_CONSTANT(double, M_PI_4, M_PI / 4)
OFL_CONSTANT(double, M_1_PI, 0.3183098861837907)
OFL_CONSTANT(double, M_2_PI, 0.6366197723675814)
OFL_CONSTANT(double, M_2_SQRTPI, 1.1283791670955126)
OFL_CONSTANT(double, M_SQRT2, 1.4142135623730951)
OFL_CONSTANT(double, M_SQRT1_2, M_SQRT2 / 2)
OFL_CONSTANT(double, DBL_MAX, 1.7976931348623157e308)
OFL_CONSTANT(double, DBL_MIN, 2.2250738585072014e-308)
OFL_CONSTANT(double, DBL_EPSILON, 2.220446049250313e-16)
OFL_CONSTANT(float, FLT_MAX, 3.40282346638528860e38f)
OFL_CONSTANT(float, FLT_MIN, 1.17549435082228751e-38f)
OFL_CONSTANT(float, FLT_EPSILON, 1.1920928955078125e-7f)
OFL_CONSTANT(int, CHAR_BIT, 8)
OFL_CONSTANT(int, INT_MAX, 2147483647)
OFL_CONSTANT(int, INT_MIN, -INT_MAX - 1)
OFL_CONSTANT(unsigned, UINT_MAX, 4294967295u)
OFL_CONSTANT(long, LONG_MAX, 9223372036854775807)
OFL_CONSTANT(long, LONG_MIN, -LONG_MAX - 1)
OFL_CONSTANT(size_t, SIZE_MAX, 18446744073709551615u)
OFL_CONSTANT(int, EXIT_SUCCESS, 0)
OFL_CONSTANT(int, EXIT_FAILURE, 1)
OFL_CONSTANT(int, CblasRowMajor, 101)
OFL_CONSTANT(int, CblasColMajor, 102)
OFL_CONSTANT(int, CblasNoTrans, 111)
OFL_CONSTANT(int, CblasTrans, 112)
OFL_CONSTANT(int, CblasConjTrans, 113)
#undef NULL
#define NULL 0L
#define INFINITY OFL_INFINITY
#define HUGE_VAL ((double)INFINITY)
#define NAN (INFINITY * 0)
#undef assert
#define assert(holds) ofl_assert(!!(holds), __LINE__)

#define OFL_MATH(name)                                                                             \
    template <class... T> OFL_INLINE auto name##f(T... x) { return OFL_REAL(name##f)((float)x...); } \
    template <class... T> OFL_INLINE auto name(T... x) {                                           \
        if constexpr (ofl::all_float<T...>) return lib::name##f(x...);                             \
        else return OFL_REAL(name)((double)x...);                                                  \
    }
OFL_MATH(sqrt) OFL_MATH(cbrt) OFL_MATH(hypot) OFL_MATH(pow) OFL_MATH(fma) OFL_MATH(fabs)
OFL_MATH(exp) OFL_MATH(exp2) OFL_MATH(exp10) OFL_MATH(expm1)
OFL_MATH(log) OFL_MATH(log2) OFL_MATH(log10) OFL_MATH(log1p)
OFL_MATH(sin) OFL_MATH(cos) OFL_MATH(tan) OFL_MATH(asin) OFL_MATH(acos) OFL_MATH(atan)
OFL_MATH(atan2) OFL_MATH(sinh) OFL_MATH(cosh) OFL_MATH(tanh) OFL_MATH(asinh) OFL_MATH(acosh)
OFL_MATH(atanh) OFL_MATH(erf) OFL_MATH(erfc) OFL_MATH(tgamma) OFL_MATH(lgamma)
OFL_MATH(floor) OFL_MATH(ceil) OFL_MATH(trunc) OFL_MATH(round) OFL_MATH(lround) OFL_MATH(rint)
OFL_MATH(lrint) OFL_MATH(nearbyint) OFL_MATH(fmod) OFL_MATH(remainder) OFL_MATH(copysign)
OFL_MATH(fmin) OFL_MATH(fmax) OFL_MATH(fdim) OFL_MATH(nextafter)

template <class T> OFL_INLINE auto abs(T x) { return x <= 0 ? 0 - x : +x; }
OFL_INLINE long labs(long x) { return lib::abs(x); }
OFL_INLINE long long llabs(long long x) { return lib::abs(x); }
OFL_INLINE bool isnan(double x) { return x != x; }
OFL_INLINE bool isinf(double x) { return lib::abs(x) > DBL_MAX; }
OFL_INLINE bool isfinite(double x) { return lib::abs(x) <= DBL_MAX; }
template <class A, class B> OFL_INLINE auto min(A a, B b) { return b < a ? b : a; }
template <class A, class B> OFL_INLINE auto max(A a, B b) { return a < b ? b : a; }
template <class T> OFL_INLINE void swap(T &a, T &b) {
    T was = a;
    a = b;
    b = was;
}
OFL_INLINE int puts(const char *text) { return printf("%s\n", text); }
OFL_INLINE int putchar(int letter) { return printf("%c", letter); }
#define __builtin_expect(value, expected) (value)
#define __builtin_assume_aligned(at, ...) (ofl::Any{(void *)(at)})

namespace std = ::lib;

}  // namespace lib
