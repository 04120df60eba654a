/* NumPy's arithmetic, in the part of C that CUDA shares. Every function is defined for all inputs. */

#ifdef OF_KERNELS
#define OF_FUNCTION static __device__ __forceinline__
typedef bool b1;
#else
#include <math.h>
#define OF_FUNCTION static inline
typedef _Bool b1;
#endif

typedef signed char i1;
typedef short i2;
typedef int i4;
typedef long long i8;
typedef unsigned char u1;
typedef unsigned short u2;
typedef unsigned int u4;
typedef unsigned long long u8;
typedef float f4;
typedef double f8;
typedef struct { f4 re, im; } c8;
typedef struct { f8 re, im; } c16;

OF_FUNCTION f8 of_bits(u8 bits) {
    union { u8 bits; f8 value; } both;
    both.bits = bits;
    return both.value;
}

/* An index as Python reads it. One that is out of range has been reported, and becomes 0. */
OF_FUNCTION i8 of_wrap_i8(i8 i, i8 n) {
    if (i < 0) i += n;
    return (u8)i < (u8)n ? i : 0;
}

#define OF_ORDER(T)                                                                  \
    OF_FUNCTION T of_maximum_##T(T a, T b) { return a > b || a != a ? a : b; }       \
    OF_FUNCTION T of_minimum_##T(T a, T b) { return a < b || a != a ? a : b; }       \
    OF_FUNCTION T of_larger_##T(T a, T b) { return b > a ? b : a; }                  \
    OF_FUNCTION T of_smaller_##T(T a, T b) { return b < a ? b : a; }

/* U is an unsigned type that C does not promote, so that overflow wraps. */
#define OF_INTEGER(T, U)                                                             \
    OF_ORDER(T)                                                                      \
    OF_FUNCTION T of_absolute_##T(T a) { return a < 0 ? (T)(0 - (U)a) : a; }         \
    OF_FUNCTION T of_sign_##T(T a) { return (T)((a > 0) - (a < 0)); }                \
    OF_FUNCTION T of_floor_divide_##T(T a, T b) {                                    \
        if (b == 0) return 0;                                                        \
        if (b < 0 && b == (T)-1) return (T)(0 - (U)a);                               \
        return (T)(a / b - (a % b != 0 && (a < 0) != (b < 0)));                      \
    }                                                                                \
    OF_FUNCTION T of_fmod_##T(T a, T b) {                                            \
        return b == 0 || (b < 0 && b == (T)-1) ? 0 : (T)(a % b);                     \
    }                                                                                \
    OF_FUNCTION T of_remainder_##T(T a, T b) {                                       \
        T rest = of_fmod_##T(a, b);                                                  \
        return rest != 0 && (rest < 0) != (b < 0) ? (T)(rest + b) : rest;            \
    }                                                                                \
    OF_FUNCTION T of_left_shift_##T(T a, T b) {                                      \
        return (u8)b < 8 * sizeof(T) ? (T)((U)a << b) : 0;                           \
    }                                                                                \
    OF_FUNCTION T of_right_shift_##T(T a, T b) {                                     \
        return (u8)b < 8 * sizeof(T) ? (T)(a >> b) : (T)(a < 0 ? -1 : 0);            \
    }                                                                                \
    OF_FUNCTION T of_power_##T(T a, T b) {                                           \
        U result = 1, factor = (U)a;                                                 \
        for (; b > 0; b >>= 1, factor *= factor)                                     \
            if (b & 1) result *= factor;                                             \
        return (T)result;                                                            \
    }

/* F ends the names of the C library's functions for the type. */
#define OF_FLOAT(T, F)                                                               \
    OF_ORDER(T)                                                                      \
    /* GCC vectorises pow(a, 0.5) as a bare root, which differs at -0 and -inf. */   \
    OF_FUNCTION T of_power_##T(T a, T b) {                                           \
        if (b == (T)0.5) return isinf(a) ? fabs##F(a) : fabs##F(sqrt##F(a));         \
        return pow##F(a, b);                                                         \
    }                                                                                \
    OF_FUNCTION T of_sign_##T(T a) { return a > 0 ? 1 : a < 0 ? -1 : a == 0 ? 0 : a; } \
    OF_FUNCTION T of_remainder_##T(T a, T b) {                                       \
        T rest = fmod##F(a, b);                                                      \
        if (rest == 0) return copysign##F((T)0, b);                                     \
        return (rest < 0) != (b < 0) ? rest + b : rest;                              \
    }                                                                                \
    OF_FUNCTION T of_floor_divide_##T(T a, T b) {                                    \
        if (b == 0) return a / b;                                                    \
        T rest = fmod##F(a, b), exact = (a - rest) / b;                              \
        if (rest != 0 && (rest < 0) != (b < 0)) exact -= 1;                          \
        if (exact == 0) return copysign##F((T)0, a / b);                                \
        T whole = floor##F(exact);                                                   \
        return exact - whole > (T)0.5 ? whole + 1 : whole;                           \
    }

#define OF_COMPLEX(C, T, F)                                                          \
    OF_FUNCTION C of_complex_##T(T re, T im) { C z; z.re = re; z.im = im; return z; } \
    OF_FUNCTION C of_add_##C(C a, C b) { return of_complex_##T(a.re + b.re, a.im + b.im); } \
    OF_FUNCTION C of_subtract_##C(C a, C b) { return of_complex_##T(a.re - b.re, a.im - b.im); } \
    OF_FUNCTION C of_negative_##C(C a) { return of_complex_##T(-a.re, -a.im); }      \
    OF_FUNCTION C of_conjugate_##C(C a) { return of_complex_##T(a.re, -a.im); }      \
    OF_FUNCTION T of_real_##C(C a) { return a.re; }                                  \
    OF_FUNCTION T of_imag_##C(C a) { return a.im; }                                  \
    OF_FUNCTION T of_absolute_##C(C a) { return hypot##F(a.re, a.im); }              \
    OF_FUNCTION b1 of_equal_##C(C a, C b) { return a.re == b.re && a.im == b.im; }   \
    OF_FUNCTION b1 of_not_equal_##C(C a, C b) { return !of_equal_##C(a, b); }        \
    OF_FUNCTION b1 of_truth_##C(C a) { return a.re != 0 || a.im != 0; }              \
    OF_FUNCTION b1 of_isnan_##C(C a) { return isnan(a.re) || isnan(a.im); }          \
    OF_FUNCTION b1 of_isinf_##C(C a) { return isinf(a.re) || isinf(a.im); }          \
    OF_FUNCTION b1 of_isfinite_##C(C a) { return isfinite(a.re) && isfinite(a.im); } \
    OF_FUNCTION C of_multiply_##C(C a, C b) {                                        \
        return of_complex_##T(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re); \
    }                                                                                \
    /* Smith's method, which divides by the larger part so that nothing overflows early. */ \
    OF_FUNCTION C of_divide_##C(C a, C b) {                                          \
        if (b.re == 0 && b.im == 0) return of_complex_##T(a.re / fabs##F(b.re), a.im / fabs##F(b.re)); \
        if (fabs##F(b.re) >= fabs##F(b.im)) {                                        \
            T ratio = b.im / b.re, scale = 1 / (b.re + b.im * ratio);                \
            return of_complex_##T((a.re + a.im * ratio) * scale, (a.im - a.re * ratio) * scale); \
        }                                                                            \
        T ratio = b.re / b.im, scale = 1 / (b.im + b.re * ratio);                    \
        return of_complex_##T((a.re * ratio + a.im) * scale, (a.im * ratio - a.re) * scale); \
    }                                                                                \
    OF_FUNCTION C of_exp_##C(C a) {                                                  \
        if (a.im == 0) return of_complex_##T(exp##F(a.re), a.im);                    \
        if (isinf(a.re) && !isfinite(a.im))                                          \
            return a.re < 0 ? of_complex_##T(0, 0) : of_complex_##T(a.re, a.im - a.im); \
        T size = exp##F(a.re), again = 1;                                            \
        if (isinf(size)) size = again = exp##F(a.re / 2);                            \
        return of_complex_##T(size * cos##F(a.im) * again, size * sin##F(a.im) * again); \
    }                                                                                \
    OF_FUNCTION C of_log_##C(C a) {                                                  \
        T size = hypot##F(a.re, a.im), x = fabs##F(a.re), y = fabs##F(a.im);         \
        T big = x > y ? x : y, small = x > y ? y : x;                                \
        T re = size > (T)0.7 && size < (T)1.4                                        \
            ? log1p##F((big - 1) * (big + 1) + small * small) / 2 : log##F(size);    \
        return of_complex_##T(re, atan2##F(a.im, a.re));                             \
    }                                                                                \
    OF_FUNCTION C of_sqrt_##C(C a) {                                                 \
        if (isinf(a.im)) return of_complex_##T(fabs##F(a.im), a.im);                 \
        if (a.re == 0 && a.im == 0) return of_complex_##T(0, a.im);                  \
        T big = sqrt##F(fabs##F(a.re) / 2 + hypot##F(a.re / 2, a.im / 2));           \
        T small = fabs##F(a.im) / (2 * big);                                         \
        return a.re >= 0 ? of_complex_##T(big, copysign##F(small, a.im))             \
                         : of_complex_##T(small, copysign##F(big, a.im));            \
    }                                                                                \
    /* A small whole exponent is a chain of products, which keeps exact results exact. */ \
    OF_FUNCTION C of_power_##C(C a, C b) {                                           \
        C one = of_complex_##T(1, 0);                                                \
        if (!of_truth_##C(b)) return one;                                            \
        if (!of_truth_##C(a)) {                                                      \
            T part = b.re > 0 ? 0 : (T)of_bits(0x7ff8000000000000ull);               \
            return of_complex_##T(part, part);                                       \
        }                                                                            \
        if (b.im != 0 || !(fabs##F(b.re) < 100) || b.re != floor##F(b.re))           \
            return of_exp_##C(of_multiply_##C(b, of_log_##C(a)));                    \
        C result = one;                                                              \
        b1 begun = 0;                                                                \
        for (int n = (int)fabs##F(b.re); n; n >>= 1, a = of_multiply_##C(a, a))      \
            if (n & 1) result = begun ? of_multiply_##C(result, a) : a, begun = 1;   \
        return b.re < 0 ? of_divide_##C(one, result) : result;                       \
    }
