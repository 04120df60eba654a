"""NumPy's ufuncs as a body sees them. Operators come here too, so the plain call is kept short."""

import functools
from typing import Any

import cupy
import numpy as np

from offload.backends.cuda.arrays import floating, indexing, reductions
from offload.backends.cuda.arrays.classes import (
    Array,
    Guarded,
    Scalar,
    Unsupported,
    as_value,
    become,
    is_device,
    plain,
    watched,
)
from offload.backends.cuda.arrays.loops import Loop, loop_for, type_of
from offload.backends.cuda.arrays.routine import Routine, implementations
from offload.backends.cuda.arrays.run import is_final
from offload.backends.cuda.arrays.transfer import NUMBERS, operand, weak_operand
from offload.backends.cuda.arrays.writes import assign, target_of, written

_quiet: list[object] = [None]  # the latest `errstate` that was seen to raise nothing


class Ufunc(Routine):
    """Use `ufunc_for`, so that there is one for each of the host's."""

    def __init__(self, host: np.ufunc) -> None:
        name = host.__name__
        package = "numpy" if getattr(np, name, None) is host else "scipy.special"
        general = implementations.get(host) if host.signature else functools.partial(_call, host)
        super().__init__(host, f"{package}.{name}", general)
        # By the operands' dtypes and types: loops that have served a call with no keywords.
        self._loops: dict[Any, Loop] = {}
        for method, device in _METHODS.items():
            on_device = device and functools.partial(device, host)
            setattr(
                self, method, Routine(getattr(host, method), f"{self._name}.{method}", on_device)
            )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not kwargs and len(args) == self._host.nin:
            if len(args) == 2:
                return self.binary(*args)
            if len(args) == 1:
                return self.unary(*args)
        elif len(args) == self._host.nin == 2 and len(kwargs) == 1 and "out" in kwargs:
            return self.into(args[0], args[1], kwargs["out"])
        return super().__call__(*args, **kwargs)

    def unary(self, x: Any) -> Any:
        """`self(x)`."""
        kind = type(x)
        key = x.dtype if kind is Array or kind is Scalar else None
        loop = self._loops.get(key)
        if loop is not None and floating.state() is _quiet[0]:
            result = loop.kernel(x)
            become(result, Array if result.ndim else Scalar)
            return result
        return self._learn(key, (x,), {})

    def binary(self, x: Any, y: Any) -> Any:
        """`self(x, y)`."""
        left, right = type(x), type(y)
        key = (
            x.dtype if left is Array or left is Scalar else left,
            y.dtype if right is Array or right is Scalar else right,
        )
        loop = self._loops.get(key)
        if loop is not None and floating.state() is _quiet[0]:
            try:
                result = loop.kernel(x, y)
            except (ValueError, OverflowError) as error:
                if is_final(error):
                    raise
            else:
                become(result, Array if result.ndim else Scalar)
                return result
        return self._learn(key, (x, y), {})

    def into(self, x: Any, y: Any, out: Any) -> Any:
        """`self(x, y, out=out)`."""
        left, right = type(x), type(y)
        key = (
            x.dtype if left is Array or left is Scalar else left,
            y.dtype if right is Array or right is Scalar else right,
        )
        loop = self._loops.get(key)
        if (
            loop is not None
            and type(out) is Array
            and out.dtype == loop.outputs[0]
            and floating.state() is _quiet[0]
            and not watched
            and type(out.data.mem) is not Guarded
        ):
            try:
                loop.kernel(x, y, out)
            except (ValueError, OverflowError) as error:
                if is_final(error):
                    raise
            else:
                return out
        return self._learn(key, (x, y), {"out": out})

    def _learn(self, key: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Takes the long way, and lets the next call with such operands take the short one."""
        if all(map(_is_host_number, args)) and not kwargs:
            return self._host(*args)
        result = super().__call__(*args, **kwargs)
        if not floating.raising():
            _quiet[0] = floating.state()
        host = self._host
        simple = all(type(x) is Array or type(x) is Scalar or _is_host_number(x) for x in args)
        if simple and any(map(is_device, args)) and host.nout == 1 and not host.signature:
            try:
                self._loops[key] = loop_for(host, tuple(map(type_of, args)))
            except (Unsupported, TypeError):
                return result
        return result


@functools.cache
def ufunc_for(host: np.ufunc) -> Ufunc:
    """What one of the host's ufuncs means in a body."""
    return Ufunc(host)


def _is_host_number(value: Any) -> bool:
    return type(value) in NUMBERS or issubclass(type(value), np.number | np.bool_)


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
    shapes = [x.shape for x in (*inputs, *targets, mask) if is_device(x)]
    shape = np.broadcast_shapes(*shapes)
    for target, made in zip(targets, loop.outputs, strict=True):
        if target is not None and (
            target.shape != shape or not np.can_cast(made, target.dtype, casting)
        ):
            raise Unsupported
    if mask is not None:
        if mask.dtype != bool:
            raise Unsupported
        if ufunc is np.power and loop.outputs[0].kind == "i":  # a masked exponent may be negative
            inputs[1] = cupy.where(mask, inputs[1], 0).astype(loop.outputs[0])
    checks = floating.raising()
    if mask is None and not checks and ufunc.nout == 1 and targets[0] is not None:
        direct = targets[0].dtype == loop.outputs[0] and any(map(is_device, inputs))
        if direct:
            loop.kernel(*inputs, targets[0])
            written(targets[0])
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
