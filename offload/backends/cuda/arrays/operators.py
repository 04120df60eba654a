"""The operators of `Array` and `Scalar`."""

import operator
from typing import Any

import cupy
import numpy as np

from offload.backends.cuda.arrays.classes import (
    Array,
    Scalar,
    Value,
    as_value,
    install,
    is_device,
)
from offload.backends.cuda.arrays.conversions import NUMBERS, is_numeric
from offload.backends.cuda.arrays.fallback import fall_back
from offload.backends.cuda.arrays.routine import Function
from offload.backends.cuda.arrays.ufuncs import ufunc_for

_OPERANDS = NUMBERS | {Array, Scalar, np.ndarray, np.float64, np.float32, np.int64, cupy.ndarray}
_SEQUENCES = list, tuple, str, bytes


def _with_foreign(symbol: Function, ufunc: Any, left: Any, right: Any, other: Any) -> Any:
    """An operator with an operand that is no array or number of the usual kinds."""
    kind, mine = type(other), right if other is left else left
    if type(mine) is Scalar and issubclass(kind, _SEQUENCES) and symbol is operator.mul:
        return NotImplemented  # Python then repeats the sequence.
    if kind in (list, tuple, range, np.memmap) or issubclass(kind, np.number | np.bool_):
        return ufunc(left, right)
    if is_device(other):
        return ufunc(left, right)
    handler = getattr(kind, "__array_ufunc__", _OPERANDS)
    if handler is None or (handler is _OPERANDS and getattr(other, "__array_priority__", -1) > 0):
        return NotImplemented
    if hasattr(kind, "__cuda_array_interface__"):
        return ufunc(left, right)
    return fall_back(
        f"operator {symbol.__name__} with a {kind.__name__}", symbol, (left, right), {}
    )


def _operators(name: str, host: np.ufunc, reflects: bool = True) -> None:
    ufunc, symbol = ufunc_for(host), getattr(operator, f"__{name}__", divmod)
    binary = ufunc.apply

    def forward(self: Any, other: Any) -> Any:
        if type(other) in _OPERANDS:
            return binary(self, other)
        return _with_foreign(symbol, ufunc, self, other, other)

    def reflected(self: Any, other: Any) -> Any:
        if type(other) in _OPERANDS:
            return binary(other, self)
        return _with_foreign(symbol, ufunc, other, self, other)

    def in_place(self: Any, other: Any) -> Any:
        if getattr(type(other), "__array_ufunc__", True) is None:
            return NotImplemented
        return ufunc.into(self, other, self)

    setattr(Value, f"__{name}__", forward)
    if reflects:
        setattr(Value, f"__r{name}__", reflected)
    if reflects and name != "divmod":
        setattr(Array, f"__i{name}__", in_place)
        setattr(Scalar, f"__i{name}__", forward)


_ARITHMETIC = """add:add sub:subtract mul:multiply truediv:divide floordiv:floor_divide
mod:remainder pow:power matmul:matmul divmod:divmod and:bitwise_and or:bitwise_or xor:bitwise_xor
lshift:left_shift rshift:right_shift"""
_COMPARISONS = "lt:less le:less_equal gt:greater ge:greater_equal eq:equal ne:not_equal"
_UNARY = "neg:negative pos:positive abs:absolute invert:invert"


def _ufuncs(table: str) -> list[tuple[str, np.ufunc]]:
    pairs = (pair.split(":") for pair in table.split())
    return [(name, getattr(np, ufunc)) for name, ufunc in pairs]


def _unary(host: np.ufunc) -> Function:
    unary = ufunc_for(host).apply
    return lambda self: unary(self)


for _name, _host in _ufuncs(_ARITHMETIC):
    _operators(_name, _host)
for _name, _host in _ufuncs(_COMPARISONS):
    _operators(_name, _host, reflects=False)
install(Value, **{f"__{name}__": _unary(host) for name, host in _ufuncs(_UNARY)})


def _equality(name: str, compare: Function, differs: bool) -> Function:
    """`==` gives an answer even where `np.equal` has no loop."""

    def equality(self: Any, other: Any) -> Any:
        if other is None or type(other) is str:
            return as_value(cupy.full(self.shape, differs)) if self.ndim else np.bool_(differs)
        if self.dtype.names or (type(other) is np.ndarray and not is_numeric(other.dtype)):
            return fall_back(f"operator {name}", getattr(operator, name), (self, other), {})
        return compare(self, other)

    return equality


_general_power = Value.__pow__
_POWERS = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal}


def _power(self: Any, exponent: Any) -> Any:
    """NumPy has the same shortcuts, which are exact as well as quick."""
    is_square = type(exponent) is int and exponent == 2 and type(self) is Array
    if is_square or (
        type(exponent) in (int, float) and exponent in _POWERS and self.dtype.kind in "fc"
    ):
        return ufunc_for(_POWERS[exponent]).apply(self)
    return _general_power(self, exponent)


install(
    Value,
    __eq__=_equality("eq", Value.__eq__, False),
    __ne__=_equality("ne", Value.__ne__, True),
    __pow__=_power,
)
install(Array, __contains__=lambda self, value: bool((self == value).any()), __hash__=None)
install(Scalar, __ipow__=_power)
