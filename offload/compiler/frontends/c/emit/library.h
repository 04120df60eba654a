// The C library as a source sees it, the same on the host and on the GPU. The source goes in
// lib::user, so its own names hide these. headers.py adds the typedefs, the constants and a
// call of OFL_MATH for each mathematical function, from the tables that the analysis uses.
#ifdef __CUDACC__
#define OFL_REAL(name) ::name
#else
#define OFL_REAL(name) __builtin_##name
#endif

namespace ofl {
// As in C++, a function whose arguments are all float computes in float, and otherwise in double.
// A source in C calls the forms that start with `ofl_c_`.
template <class... T> constexpr bool all_float = false;
template <> constexpr bool all_float<float> = true;
template <> constexpr bool all_float<float, float> = true;
template <> constexpr bool all_float<float, float, float> = true;
}  // namespace ofl

namespace lib {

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
    }                                                                                              \
    template <class... T> OFL_INLINE auto ofl_c_##name(T... x) { return lib::name((double)x...); }

template <class T> OFL_INLINE auto abs(T x) { return x <= 0 ? 0 - x : +x; }
OFL_INLINE int ofl_c_abs(int x) { return lib::abs(x); }
OFL_INLINE long labs(long x) { return lib::abs(x); }
OFL_INLINE long long llabs(long long x) { return lib::abs(x); }
OFL_INLINE bool isnan(double x) { return x != x; }
OFL_INLINE bool isinf(double x) { return lib::abs(x) == INFINITY; }
OFL_INLINE bool isfinite(double x) { return lib::abs(x) < INFINITY; }
template <class A, class B> OFL_INLINE auto min(A a, B b) { return b < a ? b : a; }
template <class A, class B> OFL_INLINE auto max(A a, B b) { return a < b ? b : a; }
template <class T> OFL_INLINE void swap(T &a, T &b) {
    T was = a;
    a = b;
    b = was;
}
OFL_INLINE int puts(const char *text) { return printf("%s\n", text); }
OFL_INLINE int putchar(int letter) { return printf("%c", letter); }
OFL_INLINE int omp_get_num_procs() { return ofl::default_threads; }
OFL_INLINE long sysconf(int) { return ofl::default_threads; }
#ifdef __CUDACC__
#define __builtin_inf() HUGE_VAL
#define __builtin_inff() INFINITY
#define __builtin_huge_val() HUGE_VAL
#define __builtin_huge_valf() INFINITY
#define __builtin_nan(payload) ((double)NAN)
#define __builtin_nanf(payload) NAN
#define __builtin_isnan(x) lib::isnan(x)
#define __builtin_isfinite(x) lib::isfinite(x)
#define __builtin_isinf_sign(x) lib::infinite_sign(x)
OFL_INLINE int infinite_sign(double x) { return (x == INFINITY) - (x == -INFINITY); }
#endif
#define _mm_prefetch(at, ...) ((void)(at))
#define __builtin_prefetch(at, ...) ((void)(at))
#define __builtin_expect(value, expected) (value)
#define __builtin_assume_aligned(at, ...) (ofl::Any{(void *)(at)})

namespace std = ::lib;

}  // namespace lib
