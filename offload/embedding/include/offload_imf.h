/* Functions that only Intel's math library had.

   `offload cc` includes this file in a source that calls one and has no declaration of it. With its
   pragmas it counts as part of that source, so that kernels can call these too. */
#include <math.h>

#pragma offload_attribute(push, target(mic))

/* The x for which erf(x) is p and erfc(x) is q. Both are given, since 1 - p loses digits. */
__OFFLOAD_INLINE double __offload_erfinv(double __p, double __q) {
    double __x = 0.88622692545275801 * __p;
    int __step;
    if (!(__q > 0)) return __q == 0 ? 1.0 / (__q * __q) : sqrt(-1.0);
    if (__p > 0.5) {
        /* This is formula 26.2.22 of Abramowitz and Stegun, which is good to three digits. */
        double __t = sqrt(2 * (0.69314718055994531 - log(__q)));
        __x = __t - (2.30753 + 0.27061 * __t) / (1 + (0.99229 + 0.04481 * __t) * __t);
        __x *= 0.70710678118654752;
    }
    /* Each step of Halley's method triples the digits. */
    for (__step = 0; __step < 4; __step++) {
        double __error = __p > 0.5 ? __q - erfc(__x) : erf(__x) - __p;
        __x -= __error / (1.1283791670955126 * exp(-__x * __x) + __x * __error);
    }
    return __x;
}

__OFFLOAD_INLINE double __offload_erfcinv(double __q) {
    return __q > 1 ? -__offload_erfinv(__q - 1, 2 - __q) : __offload_erfinv(1 - __q, __q);
}

/* The sine of an angle in degrees, which is exact at the multiples of 90. */
__OFFLOAD_INLINE double __offload_sind(double __angle, double __quarters) {
    double __turn = fmod(__angle, 360.0), __nearest = floor(__turn / 90 + 0.5);
    double __rest = (__turn - 90 * __nearest) * 0.017453292519943295;
    double __quadrant = fmod(__nearest + __quarters + 4, 4.0);
    double __size = __quadrant == 1 || __quadrant == 3 ? cos(__rest) : sin(__rest);
    return __quadrant < 2 ? __size : 0 - __size;
}

#define __OFFLOAD_IMF(name, value) \
    __OFFLOAD_INLINE double name(double __x) { return value; } \
    __OFFLOAD_INLINE float name##f(float __x) { return (float)name(__x); }

__OFFLOAD_IMF(erfinv, copysign(__offload_erfinv(fabs(__x), 1 - fabs(__x)), __x))
__OFFLOAD_IMF(erfcinv, __offload_erfcinv(__x))
__OFFLOAD_IMF(cdfnorm, 0.5 * erfc(-0.70710678118654752 * __x))
__OFFLOAD_IMF(cdfnorminv, -1.4142135623730950 * __offload_erfcinv(2 * __x))
__OFFLOAD_IMF(invsqrt, 1 / sqrt(__x))
__OFFLOAD_IMF(invcbrt, 1 / cbrt(__x))
__OFFLOAD_IMF(pow2o3, cbrt(__x) * cbrt(__x))
__OFFLOAD_IMF(pow3o2, __x * sqrt(__x))
__OFFLOAD_IMF(cot, 1 / tan(__x))
__OFFLOAD_IMF(sind, __offload_sind(__x, 0))
__OFFLOAD_IMF(cosd, __offload_sind(__x, 1))
__OFFLOAD_IMF(tand, __offload_sind(__x, 0) / __offload_sind(__x, 1))

#pragma offload_attribute(pop)
