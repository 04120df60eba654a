"""`np.random`. All state is in the host's generators, so a seed means the same wherever it is set.

NumPy makes a small draw on the host. For a large draw the generator gives only a key, from which a
kernel computes each element by itself. No two kernels share any state, so streams cannot repeat a
draw, and a graph takes a new key before each replay.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from offload.backends.cuda.arrays import distributions
from offload.backends.cuda.arrays.classes import Scalar, Unsupported, as_array, is_device
from offload.backends.cuda.arrays.conversions import (
    fill,
    graph_constant,
    host_value,
    operand,
    upload,
    weak_operand,
)
from offload.backends.cuda.arrays.distributions import Distribution
from offload.backends.cuda.arrays.fallback import fall_back
from offload.backends.cuda.arrays.routine import REAL, BetterOnHost, Routine, attempt, checked
from offload.backends.cuda.arrays.run import current, on_host
from offload.backends.cuda.arrays.writes import store, target_of

SMALL = 4096  # The host draws up to this many numbers about as quickly as the GPU.


def _is_exact() -> bool:
    services = current().services
    return services is None or services.numpy_random or on_host()


def _is_for_host(count: int) -> bool:
    """Whether NumPy is to make a draw of `count` numbers on the host."""
    return _is_exact() or (count <= SMALL and not current().capturing)


def _leave_small_to_host(count: int) -> None:
    if _is_for_host(count):
        raise BetterOnHost


def _new_key(source: Any) -> Any:
    return np.frombuffer(source.bytes(16), np.uint64)


def _key(source: Any) -> tuple[Any, Any]:
    """The two words of a kernel's key.

    They are numbers, except during a capture, when they are places in device memory that each
    replay fills anew.
    """
    run = current()
    if not run.capturing:
        return tuple(_new_key(source))
    words = graph_constant(np.zeros(2, np.uint64))
    places = words[0], words[1]

    def renew() -> None:
        for place, word in zip(places, _new_key(source), strict=True):
            fill(place, word)

    run.before_replay.append(renew)
    return places


def _shape(size: Any, parameters: list[Any]) -> tuple[int, ...]:
    shape = np.broadcast_shapes(*[np.shape(x) if not is_device(x) else x.shape for x in parameters])
    if size is None:
        return shape
    wanted = np.broadcast_to(False, host_value(size)).shape
    if np.broadcast_shapes(shape, wanted) != wanted:
        raise Unsupported
    return wanted


def _draw(source: Any, law: Distribution, parameters: list[Any], size: Any, dtype: Any) -> Any:
    shape = _shape(size, parameters)
    if _is_exact() or not any(map(is_device, parameters)):
        # A small draw with parameters on the device stays there, as the host would have to download
        # them.
        _leave_small_to_host(math.prod(shape))
    values = [weak_operand(each) for each in parameters]
    values = [checked(x, REAL).astype(float) if is_device(x) else float(x) for x in values]
    for message, good in law.requirements(*values).items():
        if is_device(good):
            current().require(good, ValueError, message)
        elif not good:
            raise Unsupported
    result = cupy.empty(shape, dtype)
    law.kernel(*_key(source), *[*values, 0.0, 0.0][:2], result)
    return result if size is None else as_array(result)


def _sampler(law: Distribution, **defaults: Any) -> Callable[..., Any]:
    """Makes a sampling method that takes the distribution's parameters, followed by `size`."""

    def sample(source: Any, /, *args: Any, **kwargs: Any) -> Any:
        names = [*defaults, "size"]
        given = dict(zip(names, args, strict=False))
        if len(args) > len(names) or not given.keys().isdisjoint(kwargs) or kwargs.keys() - names:
            raise Unsupported
        given = defaults | given | kwargs
        parameters = [given[name] for name in defaults]
        return _draw(source, law, parameters, given.get("size"), law.dtype)

    return sample


def _standard(law: Distribution, *parameters: float) -> Callable[..., Any]:
    def sample(source: Any, size: Any = None, dtype: Any = float, out: Any = None) -> Any:
        is_legacy = type(source) is np.random.RandomState
        if np.dtype(dtype).char not in "fd" or (
            is_legacy and (dtype is not float or out is not None)
        ):
            raise Unsupported
        size = out.shape if size is None and out is not None else size
        if out is not None:
            target_of(out)
        result = _draw(source, law, list(parameters), size, dtype)
        return result if out is None else store(out, result, "no")

    return sample


_random = _standard(distributions.STANDARD_UNIFORM)
_standard_normal = _standard(distributions.NORMAL, 0.0, 1.0)


def _integers(
    source: Any,
    low: Any,
    high: Any = None,
    size: Any = None,
    dtype: Any = np.int64,
    endpoint: bool = False,
) -> Any:
    low, high = host_value((0, low) if high is None else (low, high))
    shape = _shape(size, [low, high])
    _leave_small_to_host(math.prod(shape))
    low, high, limits = low.__index__(), high.__index__() + bool(endpoint), np.iinfo(dtype)
    if not max(limits.min, -(1 << 62)) <= low < high <= min(limits.max + 1, 1 << 62):
        raise Unsupported
    result = cupy.empty(shape, dtype)
    distributions.integers(*_key(source), np.int64(low), np.uint64(high - low), result)
    return result if size is None else as_array(result)


def _order(source: Any, count: int) -> Any:
    """A random permutation of `range(count)`.

    NumPy shuffles an array's rows by the same swaps as it shuffles the row numbers, so indexing by
    this permutation gives NumPy's result.
    """
    if _is_for_host(count):
        return upload(source.permutation(count))
    return cupy.argsort(operand(_integers(source, -(1 << 62), 1 << 62, count)))


def _permutation(source: Any, x: Any) -> Any:
    if on_host():
        raise BetterOnHost
    if type(x) is Scalar or isinstance(x, int | np.integer):
        return _order(source, range(host_value(x)).stop)
    array = operand(x)
    if not array.ndim or not array.size:
        raise BetterOnHost
    return array[_order(source, len(array))]


def _shuffle(source: Any, x: Any) -> None:
    if not target_of(x).ndim:
        raise Unsupported
    store(x, _permutation(source, x))


def _choice(source: Any, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
    is_count = type(a) is Scalar or isinstance(a, int | np.integer)
    count = math.prod(_shape(size, []))
    if not is_device(a) or is_count:
        _leave_small_to_host(count)
    items = None if is_count else checked(operand(a), REAL + "eFD")
    if items is not None and items.ndim != 1:
        raise Unsupported
    total = host_value(a).__index__() if items is None else len(items)
    if _is_for_host(count) or not replace:
        current().refuse_capture("it draws a choice on the host")
        chosen = upload(np.asarray(source.choice(total, host_value(size), replace, host_value(p))))
    elif p is None:
        chosen = operand(_integers(source, total, None, size))
    else:
        shares = checked(operand(p), "d")
        if shares.shape != (total,):
            raise Unsupported
        sums, run = cupy.cumsum(shares), current()
        run.require(shares >= 0, ValueError, "probabilities are not non-negative")
        run.require(abs(sums[-1] - 1) <= 1.5e-8, ValueError, "probabilities do not sum to 1")
        chosen = cupy.searchsorted(sums / sums[-1], operand(_random(source, size)), "right")
    return chosen if items is None else items[chosen]


_SAMPLERS: dict[str, Callable[..., Any]] = {
    "random": _random,
    "random_sample": _random,
    "rand": lambda source, *shape: _random(source, shape or None),
    "standard_normal": _standard_normal,
    "randn": lambda source, *shape: _standard_normal(source, shape or None),
    "standard_exponential": _standard(distributions.EXPONENTIAL, 1.0),
    "integers": _integers,
    "randint": lambda source, low, high=None, size=None, dtype=int: _integers(
        source, low, high, size, dtype
    ),
    "uniform": _sampler(distributions.UNIFORM, low=0.0, high=1.0),
    "normal": _sampler(distributions.NORMAL, loc=0.0, scale=1.0),
    "lognormal": _sampler(distributions.LOGNORMAL, mean=0.0, sigma=1.0),
    "exponential": _sampler(distributions.EXPONENTIAL, scale=1.0),
    "gamma": _sampler(distributions.GAMMA, shape=None, scale=1.0),
    "beta": _sampler(distributions.BETA, a=None, b=None),
    "chisquare": _sampler(distributions.CHISQUARE, df=None),
    "poisson": _sampler(distributions.POISSON, lam=1.0),
    "binomial": _sampler(distributions.BINOMIAL, n=None, p=None),
    "permutation": _permutation,
    "shuffle": _shuffle,
    "choice": _choice,
}


class _Sampler(Routine):
    """A method of a generator."""

    def _general(self, /, *args: Any, **kwargs: Any) -> Any:
        title, host, device = self._name, self._host, self._device
        if device is None:
            return fall_back(title, host, args, kwargs, quiet=_is_exact(), least_reported=8 * SMALL)
        return attempt(title, host, device, args, kwargs, constant=False)


def _method(name: str) -> Any:
    def method(self: Any) -> _Sampler:
        source, sampler = self._source, _SAMPLERS.get(name)
        device = sampler and functools.partial(sampler, source)
        return _Sampler(getattr(source, name), f"numpy.random.{name}", device)

    return functools.cached_property(method)


def _subclass(host: type) -> type:
    """Makes a subclass of the generator class `host`, whose instances wrap a host generator."""

    def initialize(self: Any, source: Any) -> None:
        is_legacy = host is np.random.RandomState
        host.__init__(self, source._bit_generator if is_legacy else source.bit_generator)  # type: ignore[misc]
        self._source = source

    names = [name for name in dir(host) if name[0] != "_" and callable(getattr(host, name))]
    members: dict[str, Any] = {name: _method(name) for name in names}
    members |= {
        "__init__": initialize,
        "__reduce__": lambda self: self._source.__reduce__(),
        "_offload_host": property(lambda self: self._source),
    }
    return type(host.__name__, (host,), members)


_CLASSES = {host: _subclass(host) for host in (np.random.Generator, np.random.RandomState)}


def on_device(source: Any) -> Any:
    """Wraps one of the host's generators for use in a body."""
    return _CLASSES[type(source)](source)
