"""The kernels that draw random numbers.

CuPy's generators keep their state in device memory, which streams would share and a graph would
freeze. These kernels have no state: element `i` is a function of a key and `i`, by Philox-4x32-10.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import cupy
import numpy as np

_DRAWS = """
typedef unsigned long long Word;

struct Draws {
    Word key, counter, element, spare;
    bool has_spare;

    __device__ Draws(Word key, Word counter, Word element)
        : key(key), counter(counter), element(element), has_spare(false) {}

    __device__ Word word() {
        has_spare = !has_spare;
        if (!has_spare) return spare;
        unsigned a = element, b = element >> 32, c = counter, d = counter >> 32;
        unsigned low = key, high = key >> 32;
        for (int round = 0; round < 10; round++, low += 0x9E3779B9u, high += 0xBB67AE85u) {
            Word first = (Word)0xD2511F53u * a, second = (Word)0xCD9E8D57u * c;
            a = (second >> 32) ^ b ^ low;
            b = second;
            c = (first >> 32) ^ d ^ high;
            d = first;
        }
        counter++;
        spare = (Word)c << 32 | d;
        return (Word)a << 32 | b;
    }

    // In [0, 1), with only as many bits as the result's type can hold.
    __device__ double uniform(int bits = 53) {
        return ldexp((double)(word() >> (64 - bits)), -bits);
    }

    __device__ double exponential() { return -log1p(-uniform()); }

    __device__ double normal() { return sqrt(2 * exponential()) * cospi(2 * uniform()); }

    // Lemire's method: the few words that would favour some values are drawn again.
    __device__ Word below(Word count) {
        Word unfair = (0 - count) % count, drawn;
        do drawn = word(); while (drawn * count < unfair);
        return __umul64hi(drawn, count);
    }

    // Marsaglia and Tsang's method.
    __device__ double gamma(double shape) {
        if (!(shape > 0) || isinf(shape)) return shape;
        double scale = shape < 1 ? exp(-exponential() / shape) : 1;
        double d = shape + (shape < 1) - 1.0 / 3, c = rsqrt(9 * d);
        while (true) {
            double x = normal(), v = 1 + c * x;
            v = v * v * v;
            if (v > 0 && -exponential() < x * x / 2 + d * (1 - v + log(v))) return scale * d * v;
        }
    }

    // By logarithms, since a gamma variate of a tiny shape underflows.
    __device__ double beta(double a, double b) {
        double first = log(gamma(a + 1)) - exponential() / a;
        return 1 / (1 + exp(log(gamma(b + 1)) - exponential() / b - first));
    }

    // The middle one of n uniform numbers has a beta distribution, and halves the problem.
    __device__ double binomial(double n, double p) {
        if (!(n < 1e19)) return 0;
        double count = 0;
        for (n = floor(n); n > 16;) {
            double rank = floor(n / 2) + 1, middle = beta(rank, n + 1 - rank);
            if (middle < p) count += rank, n -= rank, p = (p - middle) / (1 - middle);
            else n = rank - 1, p /= middle;
        }
        for (; n > 0; n--) count += uniform() < p;
        return count;
    }

    // The time of the n-th arrival has a gamma distribution, which skips most of a long interval.
    __device__ double poisson(double rate) {
        if (!(rate < 1e19)) return 0;
        double count = 0;
        while (rate > 16) {
            double n = floor(rate * 0.875), time = gamma(n);
            if (time >= rate) return count + binomial(n - 1, rate / time);
            count += n, rate -= time;
        }
        while ((rate -= exponential()) > 0) count++;
        return count;
    }
};
"""


class Distribution(NamedTuple):
    """A distribution to draw from. `kernel` takes two key words, two parameters and the output."""

    kernel: Any
    # Given the parameters, this maps each of NumPy's error messages to the condition that must
    # hold.
    requirements: Callable[..., dict[str, Any]]
    dtype: Any = np.float64


def _kernel(name: str, expression: str, parameters: str = "float64 a, float64 b") -> Any:
    return cupy.ElementwiseKernel(
        f"uint64 key, uint64 counter, {parameters}",
        "T drawn",
        f"Draws next(key, counter, i); drawn = {expression}",
        f"offload_{name}",
        preamble=_DRAWS,
    )


def _not_negative(value: Any) -> Any:
    """Whether `value` is not negative. NumPy accepts NaN for these parameters, so NaN passes."""
    return (value >= 0) | (value != value)


integers = _kernel("integers", "a + (long long)next.below(b)", "int64 a, uint64 b")

STANDARD_UNIFORM = Distribution(_kernel("random", "next.uniform(sizeof(T) == 4 ? 24 : 53)"), dict)
UNIFORM = Distribution(
    _kernel("uniform", "a + (b - a) * next.uniform()"),
    lambda low, high: {
        "high - low is negative or not finite": (high - low >= 0) & (high - low < np.inf)
    },
)
NORMAL = Distribution(
    _kernel("normal", "a + b * next.normal()"),
    lambda loc, scale: {"scale < 0": _not_negative(scale)},
)
LOGNORMAL = Distribution(
    _kernel("lognormal", "exp(a + b * next.normal())"),
    lambda mean, sigma: {"sigma < 0": _not_negative(sigma)},
)
EXPONENTIAL = Distribution(
    _kernel("exponential", "a * next.exponential()"),
    lambda scale: {"scale < 0": _not_negative(scale)},
)
GAMMA = Distribution(
    _kernel("gamma", "b * next.gamma(a)"),
    lambda shape, scale: {"shape < 0": _not_negative(shape), "scale < 0": _not_negative(scale)},
)
BETA = Distribution(
    _kernel("beta", "next.beta(a, b)"), lambda a, b: {"a <= 0": a > 0, "b <= 0": b > 0}
)
CHISQUARE = Distribution(
    _kernel("chisquare", "2 * next.gamma(a / 2)"), lambda df: {"df <= 0": df > 0}
)
POISSON = Distribution(
    _kernel("poisson", "next.poisson(a)"),
    lambda lam: {"lam < 0 or lam is NaN": lam >= 0, "lam value too large": lam < 9.2e18},
    np.int64,
)
BINOMIAL = Distribution(
    _kernel("binomial", "next.binomial(a, b)"),
    lambda n, p: {"n < 0": n >= 0, "p < 0, p > 1 or p is NaN": (p >= 0) & (p <= 1)},
    np.int64,
)
