"""The values that a region reads from the running program, and the Python code that reads them.

Each value is reached by an expression, such as a local variable, a global, or an attribute of
another input. The generated reader evaluates those expressions again at each run, and gives up if a
type differs. So a changed global, a new size or a new argument needs no new build.
"""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from offload.backends.target import CodeTarget
from offload.compiler import algebra
from offload.compiler.frontends.python.values import (
    PYTHON_KINDS,
    AxisOrder,
    BoundMethod,
    Contents,
    Held,
    Known,
    SliceValue,
    number,
    whole,
)
from offload.compiler.ir import INDEX, TYPES, NotCompilable, Symbol, Tensor, Term
from offload.layout import Layout
from offload.runtime.call import packages

MISSING: Any = type("Missing", (), {})()
LONGEST_SEQUENCE = 32
_SLOT = re.compile(r"(?<![\w.'])x\d+\b")

# The words to pack, the arrays, and the other objects that the region may hand back.
Reader = Callable[[Mapping[str, Any], dict[str, Any]], tuple[Any, Any, Any] | None]


def find_global(namespace: dict[str, Any], name: str) -> Any:
    """What a name means in a function with these globals."""
    try:
        return namespace[name]
    except KeyError:
        builtins = namespace["__builtins__"]
        return (builtins if isinstance(builtins, dict) else vars(builtins))[name]


def type_name(dtype: np.dtype[Any]) -> str:
    """The IR's name for a dtype."""
    if not dtype.isnative or dtype.str[1:] not in TYPES:
        raise NotCompilable(f"the compiler has no {dtype}")
    return dtype.str[1:]


@dataclass(frozen=True)
class DeviceNumber:
    """An input that is an element on the device. Reading it is a load from this tensor."""

    tensor: Tensor


class Inputs:
    """For one region. `local` and `module` are the frame's variables at the time of compiling."""

    def __init__(self, target: CodeTarget, local: Mapping[str, Any], module: dict[str, Any]):
        self.target = target
        self.symbols: list[Symbol] = []
        self.samples: dict[Term, Any] = {}
        self.overlapping: list[tuple[Tensor, Tensor]] = []
        self.kept: list[str] = []  # These are the slots that the reader gives back.
        self._spans: dict[Tensor, Layout] = {}
        # Each step gives a slot its value, or has no slot and a condition that must hold.
        self._steps: list[tuple[str, str]] = []
        self._words: list[str] = []
        self._arrays: list[str] = []
        self._constants: dict[str, Any] = {"address": target.address, "find_global": find_global}
        self._constants["MISSING"] = MISSING
        self._scope: dict[str, Any] = {"local": local, "module": module}
        self._slots: dict[Term, str] = {}
        self.held: list[Held] = []
        self._values: dict[str, Any] = {}

    def constant(self, value: Any) -> str:
        """The reader's name for an object."""
        for name, known in self._constants.items():
            if known is value or (type(known) is type(value) is int and known == value):
                return name
        self._constants[name := f"k{len(self._constants)}"] = value
        return name

    def sample(self, expression: str) -> Any:
        """An expression's value now."""
        return eval(expression, dict(self._constants), self._scope)

    def expect(self, condition: str) -> bool:
        """Whether a condition holds now. The reader gives up when that changes."""
        holds = bool(self.sample(condition))
        if (step := ("", condition if holds else f"not ({condition})")) not in self._steps:
            self._steps.append(step)
        return holds

    def read(self, expression: str) -> Any:
        """The front end's value for an expression."""
        if expression not in self._values:
            try:
                value = self.sample(expression)
            except (LookupError, AttributeError, ValueError, TypeError) as error:
                raise NotCompilable(f"{error} is not defined") from None
            self._scope[slot := f"x{len(self._scope)}"] = value
            self._steps.append((slot, expression))
            self._values[expression] = self._classified(slot, value)
        return self._values[expression]

    def items(self, held: Held) -> tuple[Any, ...]:
        """The items of a short list or tuple."""
        count = len(held.sample)
        if not self.expect(f"len({held.slot}) <= {LONGEST_SEQUENCE}"):
            raise NotCompilable(f"a {type(held.sample).__name__} is too long to unroll")
        self.expect(f"len({held.slot}) == {count}")
        return tuple(self.read(f"{held.slot}[{position}]") for position in range(count))

    def _classified(self, slot: str, value: Any) -> Any:
        kind, original = type(value), self.target.original(value)
        if _is_constant(original):
            self.expect(f"{slot} is {self.constant(value)}")
            return Known(value, original)
        self.expect(f"type({slot}) is {self.constant(kind)}")
        if kind is str or issubclass(kind, np.dtype):
            self.expect(f"{slot} == {self.constant(value)}")
            return Known(value, value)
        if kind in (bool, int, float, complex):
            if kind is int and not self.expect(f"-{2**62} < {slot} < {2**62}"):
                raise NotCompilable("an integer needs more than 62 bits")
            return number(self._scalar(slot, PYTHON_KINDS[kind.__name__], value), kind.__name__)
        if issubclass(kind, np.number | np.bool_) and kind is value.dtype.type:
            return number(self._scalar(f"{slot}.item()", type_name(value.dtype), value.item()))
        if kind is self.target.array_type or kind is self.target.element_type:
            return self._array(slot, value)
        if kind is slice:
            return SliceValue(*(self.read(f"{slot}.{part}") for part in ("start", "stop", "step")))
        if kind is MethodType and type(value.__func__) is FunctionType:
            return BoundMethod(self.read(f"{slot}.__self__"), self.read(f"{slot}.__func__"))
        self.held.append(held := Held(slot, value))
        return self.items(held) if kind is tuple else held

    def _scalar(self, expression: str, dtype: str, value: Any) -> Term:
        variable = algebra.variable(f"s{len(self.symbols)}", dtype)
        self.symbols.append(variable)
        self.samples[variable] = value
        parts = [f"{expression}.real", f"{expression}.imag"] if dtype[0] == "c" else [expression]
        self._words += parts
        self._slots[variable] = expression
        return variable

    def _array(self, slot: str, array: Any) -> Any:
        self.expect(f"{slot}.dtype == {self.constant(array.dtype)} and {slot}.ndim == {array.ndim}")
        name, dtype = f"a{len(self.symbols)}", type_name(array.dtype)
        span = Layout(self.target.address(array), array.shape, array.strides, array.dtype)
        steps = [step for step, extent in zip(span.strides, span.shape, strict=True) if extent > 1]
        if (
            span.address % min(array.itemsize, 8)
            or math.gcd(array.itemsize, *steps) < array.itemsize
        ):
            self.expect(
                f"{slot}.strides == {array.strides} and address({slot}) % 8 == {span.address % 8}"
            )
            raise NotCompilable("an array is not aligned")
        shape = tuple(algebra.variable(f"{name}n{axis}", INDEX) for axis in range(array.ndim))
        unit = not shape or span.strides[-1] == array.itemsize or span.shape[-1] < 2
        tensor = Tensor(name, dtype, shape, unit)
        self.symbols.append(tensor)
        self.samples.update(zip(shape, array.shape, strict=True))
        self._words.append(f"address({slot}), *{slot}.shape, *{slot}.strides")
        self._arrays.append(slot)
        for other, its in self._spans.items():
            if span.lo < its.hi and its.lo < span.hi:
                self.overlapping.append((tensor, other))
        self._spans[tensor] = span
        if type(array) is self.target.element_type:
            return DeviceNumber(tensor)
        contents = Contents(dtype, shape, lambda: self._order(slot), tensor, named=True)
        contents.is_dense = lambda: self.expect(f"{slot}.flags.c_contiguous")
        return whole(contents)

    def _order(self, slot: str) -> AxisOrder:
        if self.expect(f"{slot}.flags.c_contiguous"):
            return tuple(range(self.sample(f"{slot}.ndim")))
        expression = f"{self.constant(_order_of)}({slot})"
        order: AxisOrder | None = self.sample(expression)
        self.expect(f"{expression} == {order}")
        if order is None:
            raise NotCompilable("the axes of an array have no order in memory")
        return order

    def slot_of(self, value: Term) -> str | None:
        """The reader's expression for a term, if that is a sum of inputs."""
        parts, constant = algebra.as_sum(value) if value.dtype == INDEX else ({}, 0)
        if not parts or not parts.keys() <= self._slots.keys():
            return None
        return " + ".join(
            [*(f"{n} * {self._slots[each]}" for each, n in parts.items()), str(constant)]
        )

    def close(self) -> None:
        """Lets go of the program's objects. A call notices any array of its own that is kept."""
        for each in self.held:
            each.sample = None
        self._scope, self._values = {}, {}

    def keep(self, held: Held) -> int:
        """Has the reader give an object back, and gives its position."""
        if held.slot not in self.kept:
            self.kept.append(held.slot)
        return self.kept.index(held.slot)

    def reader(self) -> Reader:
        """The function that reads the same inputs from another frame, or gives None."""
        return self._function(self._steps, self._words, self._arrays, self.kept)

    def reader_for(self, arrays: dict[str, Any], written: list[int]) -> Reader | None:
        """A reader that reads only the inputs other than some local variables' arrays.

        It gives only the words. There is none unless these are all the arrays, and they fit.
        `written` has the positions of those that must be writeable.
        """
        known, steps = {**self._constants, "local": arrays}, []
        fixed = {f"local[{name!r}]" for name in arrays} | {f"{name!r} in local" for name in arrays}
        for slot, expression in self._steps:
            used = set(_SLOT.findall(expression))
            if expression not in fixed and used.isdisjoint(known):
                steps.append((slot, expression))
            elif slot and expression in fixed:
                known[slot] = eval(expression, known)
            elif slot or not used <= known.keys() or not eval(expression, known):
                return None
        if not known.keys() >= set(self._arrays):
            return None
        if not all(self.target.is_writeable(known[self._arrays[at]]) for at in written):
            return None
        words = [
            str(eval(f"[{each}]", known))[1:-1] if known.keys() & _SLOT.findall(each) else each
            for each in self._words
        ]
        return self._function(steps, words, [], [])

    def _function(self, steps: list[tuple[str, str]], *results: list[str]) -> Reader:
        lists = ("".join(f"{x}, " for x in each) for each in results)
        lines = [f"{slot} = {x}" if slot else f"if not ({x}): return None" for slot, x in steps]
        lines.append(f"return {', '.join(f'({each})' for each in lists)}")
        body = "".join(f"        {line}\n" for line in lines)
        handler = "    except (LookupError, AttributeError, ValueError):\n        return None\n"
        namespace = dict(self._constants)
        exec(f"def read(local, module):\n    try:\n{body}{handler}", namespace)
        return namespace.pop("read")  # type: ignore[no-any-return]


def _order_of(array: Any) -> AxisOrder | None:
    """An array's order in memory, if every slice of it has the same one."""
    shape, strides = array.shape, array.strides
    long = [axis for axis, extent in enumerate(shape) if extent > 1]
    rising, reach = sorted(long, key=lambda axis: abs(strides[axis])), 0
    for axis in rising:
        if abs(strides[axis]) <= reach:
            return None
        reach = abs(strides[axis]) * (shape[axis] - 1)
    return tuple(rising.pop() if axis in long else axis for axis in range(len(shape)))


def _is_constant(value: Any) -> bool:
    """Whether an object is one of a library's own, which nothing changes or copies."""
    kind = type(value)
    if value is None or value is ... or kind is np.ufunc:
        return True
    if kind is BuiltinFunctionType:
        return isinstance(value.__self__, ModuleType | None)
    if kind is ModuleType or issubclass(kind, type) or kind is FunctionType:
        package = packages.package_of(value)
        return package in ("numpy", "math", "builtins", "offload") and "<" not in getattr(
            value, "__qualname__", ""
        )
    return kind.__name__ == "_ArrayFunctionDispatcher"
