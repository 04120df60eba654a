"""NumPy's ufuncs as a body sees them. Operators come here too, so the plain call is kept short."""

import functools
from typing import Any

import cupy
import numpy as np

from offload.backends.body import active
from offload.backends.cuda.arrays import floating, indexing, reductions
from offload.backends.cuda.arrays.classes import (
    Array,
    Guarded,
    Scalar,
    Unsupported,
    as_value,
    is_device,
    plain,
    watched,
)
from offload.backends.cuda.arrays.conversions import NUMBERS, operand, weak_operand
from offload.backends.cuda.arrays.dispatch import quiet
from offload.backends.cuda.arrays.loops import Loop, loop_for, type_of
from offload.backends.cuda.arrays.routine import Routine, implementations
from offload.backends.cuda.arrays.run import is_final
from offload.backends.cuda.arrays.writes import assign, target_of, written

_INTEGERS = frozenset(np.dtype(char).type for char in "bhilqBHILQ")


class Ufunc(Routine):
    """Use `ufunc_for`, so that there is one for each of the host's."""

    def __init__(self, host: np.ufunc) -> None:
        name = host.__name__
        package = "numpy" if getattr(np, name, None) is host else "scipy.special"
        general = implementations.get(host) if host.signature else functools.partial(_call, host)
        Routine.__init__(self, host, f"{package}.{name}", general)
        # The loops that have served a call with no keywords, by the operands' dtypes and types.
        self._loops: dict[Any, Loop] = {}
        self._is_elementwise = host.nout == 1 and not host.signature
        self._bind(self._loops, host.nin if self._is_elementwise else 0)
        for method, device in _METHODS.items():
            on_device = device and functools.partial(device, host)
            setattr(
                self, method, Routine(getattr(host, method), f"{self._name}.{method}", on_device)
            )

    def __reduce__(self) -> Any:
        return ufunc_for, (self._host,)

    def _launch(self, out: Any, *inputs: Any) -> Any:
        """The short way: it calls the loop's kernel directly if the operands allow that."""
        if not self._is_elementwise:
            return self._long_way(out, inputs)
        key = (*[x.dtype if type(x) is Array or type(x) is Scalar else type(x) for x in inputs],)
        loop = self._loops.get(key)
        if loop is None or floating.state() is not quiet[0]:
            loop = self._learn(key, inputs)
        if loop is None or not (out is None or _takes_result(out, loop)):
            return self._long_way(out, inputs)
        try:
            result = loop.kernel(*inputs) if out is None else loop.kernel(*inputs, out)
            return as_value(result) if out is None else out
        except (ValueError, OverflowError) as error:
            if is_final(error):
                raise
        return self._long_way(out, inputs)

    def _recover(self, error: Exception, out: Any, *inputs: Any) -> Any:
        """After CuPy has refused the operands. The long way gives NumPy's answer or its error."""
        if is_final(error):
            raise error
        return self._long_way(out, inputs)

    def _long_way(self, out: Any, inputs: tuple[Any, ...]) -> Any:
        if out is not None:
            return self._general(*inputs, out=out)
        if not all(map(_is_host_number, inputs)):
            return self._general(*inputs)
        if active.meter is not None:
            active.meter.called()
        return self._host(*inputs)

    def _learn(self, key: Any, inputs: tuple[Any, ...]) -> Loop | None:
        """The loop, if such a call can take the short way.

        The first call has to take it too. CuPy loads a kernel anew for each class of array, and
        loading can wait for the whole device, so a warm-up must load the kernels of later calls.
        """
        mine = [type(x) is Array or type(x) is Scalar for x in inputs]
        if not any(mine) or floating.raising():
            return None
        if not all(is_mine or _is_host_number(x) for is_mine, x in zip(mine, inputs, strict=True)):
            return None
        quiet[0] = floating.state()
        try:
            self._loops[key] = loop_for(self._host, tuple(map(type_of, inputs)))
        except (Unsupported, TypeError):
            return None
        return self._loops[key]


def _takes_result(out: Any, loop: Loop) -> bool:
    """Whether a kernel can write straight to `out`, with no cast and nothing to pass on."""
    if type(out) is not Array or watched or out.dtype != loop.outputs[0]:
        return False
    return type(out.data.mem) is not Guarded


@functools.cache
def ufunc_for(host: np.ufunc) -> Ufunc:
    """What one of the host's ufuncs means in a body."""
    return Ufunc(host)


def _is_host_number(value: Any) -> bool:
    return (
        type(value) in NUMBERS
        or issubclass(type(value), np.inexact | np.bool_)
        or type(value) in _INTEGERS
    )


def _call(
    ufunc: np.ufunc,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: Any = "K",
    subok: bool = True,
) -> Any:
    """A call with any operands and keywords."""
    outs = args[ufunc.nin :] or (out if type(out) is tuple else (out,) * ufunc.nout)
    twice = out is not None and (len(args) > ufunc.nin or (ufunc.nout > 1 and outs is not out))
    if len(args) < ufunc.nin or len(outs) != ufunc.nout or twice or order not in ("K", "C"):
        raise Unsupported
    targets = [None if each is None else target_of(each) for each in outs]
    inputs = [weak_operand(each) for each in args[: ufunc.nin]]
    loop = loop_for(ufunc, tuple(map(type_of, inputs)), dtype, casting)
    mask = None if where is True else operand(where)
    shapes = [x.shape for x in (*inputs, *targets, mask) if x is not None and is_device(x)]
    shape = np.broadcast_shapes(*shapes)
    for target, made in zip(targets, loop.outputs, strict=True):
        if target is not None and (
            target.shape != shape or not np.can_cast(made, target.dtype, casting)
        ):
            raise Unsupported
    if mask is not None:
        if mask.dtype != bool:
            raise Unsupported
        # An exponent that the mask leaves out may be negative, and must not raise.
        if ufunc is np.power and loop.outputs[0].kind == "i":
            inputs[1] = cupy.where(mask, inputs[1], 0).astype(loop.outputs[0])
    checks = floating.raising()
    if mask is None and not checks and ufunc.nout == 1 and targets[0] is not None:
        direct = targets[0].dtype == loop.outputs[0] and any(map(is_device, inputs))
        if direct:
            loop.kernel(*inputs, targets[0])
            written(targets[0])
            if active.meter is not None:
                active.meter.computed(targets[0].nbytes)
            return outs[0]
    made = loop.kernel(*inputs)
    results = [plain(each) for each in (made if type(made) is tuple else [made])]
    delivered = []
    for result, target, given in zip(results, targets, outs, strict=True):
        if checks:
            floating.check_elements(ufunc.__name__, inputs, result, True if mask is None else mask)
        delivered.append(given if target is not None else _spread(result, shape))
    for result, target in zip(results, targets, strict=True):
        if target is not None:
            if mask is None:
                assign(target, result)
            else:
                cupy.copyto(target, result, casting="unsafe", where=mask)
            written(target)
    return tuple(delivered) if ufunc.nout > 1 else delivered[0]


def _spread(result: Any, shape: tuple[int, ...]) -> Any:
    return as_value(result if result.shape == shape else cupy.broadcast_to(result, shape).copy())


def _outer(ufunc: np.ufunc, a: Any, b: Any, /, **kwargs: Any) -> Any:
    if ufunc.nin != 2 or ufunc.signature:
        raise Unsupported
    a, b = operand(a), operand(b)
    return _call(ufunc, a.reshape(a.shape + (1,) * b.ndim), b, **kwargs)


_METHODS: dict[str, Any] = {
    "reduce": reductions.reduce,
    "accumulate": reductions.accumulate,
    "reduceat": None,  # CuPy subtracts running sums, which loses small segments and spreads NaN
    "outer": _outer,
    "at": indexing.ufunc_at,
}
