"""A function of NumPy or SciPy as a body sees it: tried on the device, and else run on the host."""

import inspect
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import cupy
import numpy as np

from offload.backends.body import active
from offload.backends.cuda.arrays import floating
from offload.backends.cuda.arrays.classes import Unsupported, as_value, is_device
from offload.backends.cuda.arrays.conversions import has_arrays, host_value, operand
from offload.backends.cuda.arrays.dispatch import Dispatcher
from offload.backends.cuda.arrays.fallback import fall_back
from offload.backends.cuda.arrays.run import current, is_final, on_host
from offload.backends.cuda.arrays.writes import store

Function = Callable[..., Any]

# For each host function, an implementation that takes the same arguments and gives the same answer
# on the device. An implementation may decline by raising any exception, provided that it has
# written nothing yet.
implementations: dict[Any, Function] = {}
makers: set[Function] = set()  # The implementations that make an array out of numbers alone.

REAL, FLOATS, INEXACT, ANY = "?bhilqBHILQfd", "fd", "fdFD", "?bhilqBHILQfdFD"


class BetterOnHost(Unsupported):
    """The host is the quicker place for this call, so there is nothing to warn of."""


def implements(*hosts: Any, maker: bool = False) -> Callable[[Function], Function]:
    """Registers an implementation of `hosts`. None stands for a function that this NumPy lacks."""

    def register(implementation: Function) -> Function:
        implementations.update({host: implementation for host in hosts if host is not None})
        if maker:
            makers.add(implementation)
        return implementation

    return register


def attempt(
    name: str,
    host: Function,
    device: Function,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    constant: bool = True,
) -> Any:
    """Calls `device`. If `device` declines, `host` gives the result or NumPy's own exception."""
    if active.meter is not None:
        active.meter.called()
    try:
        return _adopted(device(*args, **kwargs), args, kwargs)
    except Exception as error:
        if is_final(error):
            raise
        quiet = type(error) is BetterOnHost
        if not isinstance(error, Unsupported):
            current().refuse_capture(f"{name} raised {error!r}")
    return fall_back(name, host, args, kwargs, quiet, constant)


def _adopted(result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Turns each plain array in a result into an `Array` or a `Scalar`.

    Such an array is new, unless it is the caller's own `out` argument, which is left unchanged.
    """
    kind = type(result)
    if kind is cupy.ndarray:
        for given in (*args, *kwargs.values()):
            if given is result:
                return result
        return as_value(result)
    if kind is list or issubclass(kind, tuple):
        for item in result:
            _adopted(item, args, kwargs)
    return result


class Routine(Dispatcher):  # type: ignore[misc]
    """A function of NumPy or SciPy that runs on the device if it can, and else on the host.

    A `Routine` also stands for a class whose instances live on the host, such as a spline.
    """

    def __init__(self, host: Any, name: str, device: Function | None = None) -> None:
        self._host = host
        self._name = name
        self._device = device
        self._makes = device in makers
        # A graph may keep the result of a call on numbers alone, unless the result is random or is
        # read from a file or a buffer.
        module = name.rpartition(".")[0]
        self._constant = device is not None or (
            module in ("numpy", "scipy.special") and not name.startswith(_READERS)
        )
        self.__doc__ = host.__doc__
        self.__wrapped__ = host

    @property
    def _offload_host(self) -> Any:
        return self._host

    def _general(self, /, *args: Any, **kwargs: Any) -> Any:
        device = self._device
        if device is not None:
            if args and is_device(args[0]):
                return attempt(self._name, self._host, device, args, kwargs)
            if has_arrays(args) or has_arrays([*kwargs.values()]):
                if not on_host() or _any_on_device((args, [*kwargs.values()])):
                    return attempt(self._name, self._host, device, args, kwargs)
            elif self._makes and not on_host():
                return attempt(self._name, self._host, device, args, kwargs)
        quiet = device is not None and not _any_composite(args)
        return fall_back(self._name, self._host, args, kwargs, quiet, self._constant)

    def __getattr__(self, name: str) -> Any:
        if name == "_host":  # The object is being copied, and has no attributes yet.
            raise AttributeError(name)
        return getattr(self._host, name)

    def __eq__(self, other: object) -> bool:
        return bool(self._host is getattr(other, "_offload_host", other))

    def __hash__(self) -> int:
        return hash(self._host)

    def __repr__(self) -> str:
        return repr(self._host)

    def __reduce__(self) -> Any:
        return _itself, (self._host,)


_READERS = ("numpy.load", "numpy.save", "numpy.genfrom", "numpy.from")


def _itself(value: Any) -> Any:
    return value


def _any_on_device(value: Any) -> bool:
    if type(value) is tuple or type(value) is list:
        return any(map(_any_on_device, value))
    return is_device(value)


def _any_composite(args: tuple[Any, ...]) -> bool:
    return any(hasattr(type(each), "_offload_down") for each in args)


def checked(array: Any, dtypes: str, empty: bool = False) -> Any:
    """Returns `array` if its dtype is among `dtypes`, and otherwise declines the call.

    An empty array is declined too unless `empty` is true, because CuPy and NumPy often differ on
    empty arrays.
    """
    if array.dtype.char not in dtypes or not (empty or array.size):
        raise Unsupported if array.size else BetterOnHost
    return array


def check_size(array: Any, *factors: Any) -> None:
    """Declines a result of `array`'s itemsize times these, if its bytes overflow 64 bits.

    CuPy would allocate too little for it and fault the GPU, where NumPy raises.
    """
    if math.prod([array.itemsize, *(int(n) for each in factors for n in np.ravel(each))]) >> 63:
        raise Unsupported


def forwarding(
    host: Function,
    device: Function,
    arrays: str,
    dtypes: str = ANY,
    least_axes: int = 1,
    arithmetic: bool = False,
) -> Function:
    """Makes an implementation of `host` from `device`, CuPy's function with the same parameters.

    `arrays` names the parameters that take arrays. Optional arguments are passed by keyword, since
    CuPy has some in another order. The first array must have at least `least_axes` axes. If
    `arithmetic` is true, `np.errstate` applies to the result.
    """
    parameters = inspect.signature(host).parameters
    names, wanted = list(parameters), arrays.split()
    required = [
        name
        for name, p in parameters.items()
        if p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    ]
    by_position = sum(p.kind < p.VAR_POSITIONAL for p in parameters.values())

    def forward(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(names, args, strict=False))
        if len(args) > by_position or not given.keys().isdisjoint(kwargs):
            raise Unsupported
        given |= kwargs
        out, inputs = given.pop("out", None), []
        for name, value in given.items():
            if name in wanted and value is not None:
                given[name] = checked(operand(value), dtypes)
                inputs.append(given[name])
            elif name == "output" and has_arrays(value):
                raise Unsupported
            else:
                given[name] = host_value(value)
        if given[wanted[0]].ndim < least_axes:
            raise BetterOnHost if not given[wanted[0]].ndim else Unsupported
        result = _own(device(*[given.pop(name) for name in required], **given), inputs)
        if arithmetic and floating.raising():
            floating.check_result(host.__name__, inputs, result)
        return result if out is None else store(out, result)

    return forward


def _own(result: Any, inputs: list[Any]) -> Any:
    """Copies any part of `result` that shares memory with an input.

    Where there is nothing to do, CuPy may return its argument, but NumPy returns a copy.
    """
    if type(result) in (tuple, list):
        return type(result)(_own(item, inputs) for item in result)
    if is_device(result) and any(result.data.mem is each.data.mem for each in inputs):
        return result.copy()
    return result


def forward_all(
    host: ModuleType, device: Any, table: dict[str, str], dtypes: str = ANY, **options: Any
) -> None:
    """Registers a `forwarding` implementation for each function in `table`.

    A key lists the names of functions, and its value lists their array parameters.
    """
    for names, arrays in table.items():
        for name in names.split():
            if hasattr(host, name) and hasattr(device, name):
                function = getattr(host, name)
                implementations[function] = forwarding(
                    function, getattr(device, name), arrays, dtypes, **options
                )
