"""The entry's parameters as NumPy sees them, and the checks on a call's arguments."""

from __future__ import annotations

import keyword
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from offload.compiler.frontends.c.analysis.symbols import FunctionSymbol
from offload.compiler.frontends.c.reading.syntax import POINTER, CType, Struct, Symbol, SyntaxNode
from offload.errors import ClauseError

_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul},
    **{"/": lambda a, b: int(a / b), "<<": operator.lshift, ">>": operator.rshift},
}


def evaluate(node: SyntaxNode, known: Mapping[str, Any]) -> int | None:
    """The value of an array's extent, or None if it takes more than integer arithmetic."""
    node = node.bare
    if node.kind == "number_literal":
        digits = node.text.lower().rstrip("ul")
        try:
            return int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0)
        except ValueError:
            return None
    if node.kind == "binary_expression" and node.operator in _ARITHMETIC:
        left, right = evaluate(node["left"], known), evaluate(node["right"], known)
        if left is None or right is None or (node.operator in ("/", "<<", ">>") and right <= 0):
            return None
        return _ARITHMETIC[node.operator](left, right)
    if not (variable := node.variable):
        return None
    if variable.is_parameter:
        return int(known[variable.name]) if variable.name in known else None
    if variable.declaration.kind == "enumerator" and variable.declaration.parent:
        members = variable.declaration.parent.children
        for back, member in enumerate(members[members.index(variable.declaration) :: -1]):
            if member.get("value"):
                start = evaluate(member["value"], known)
                return None if start is None else start + back
        return members.index(variable.declaration)
    return evaluate(variable.value, known) if variable.is_constant and variable.value else None


def _dtype(type_: CType, where: SyntaxNode) -> np.dtype[Any]:
    """The dtype of a number, a struct or a fixed array of them."""
    shape = [
        evaluate(each["size"], {}) if each and each.get("size") else None for each in type_.layers
    ]
    base = type_.base
    if None in shape or base == CType.base or (isinstance(base, Struct) and not base.fields):
        detail = f"no NumPy array can stand for {where.text}: pass numbers or plain structs"
        raise where.refuse("unsupported parameter", detail)
    if isinstance(base, Struct):
        formats = [_dtype(each, where) for each in base.fields.values()]
        layout: Any = {"names": [*base.fields], "formats": formats}
        if base.is_union:
            layout["offsets"] = [0] * len(formats)
        element = np.dtype(layout, align=True)
    else:
        element = np.dtype(base)
    return np.dtype((element, tuple(size or 0 for size in shape))) if shape else element


def result_dtype(function: FunctionSymbol) -> np.dtype[Any] | None:
    if function.result == CType("V"):
        return None
    return _dtype(function.result, function.node["declarator"])


@dataclass(frozen=True)
class Parameter:
    """One parameter of the entry function. For a pointer, `dtype` is that of the elements."""

    owner: str
    variable: Symbol
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, function: FunctionSymbol, variable: Symbol) -> Parameter:
        type_ = variable.type
        if not variable.name:
            raise variable.node.refuse("unsupported parameter", "give each parameter a name")
        if POINTER in type_.layers[1:] or (type_.layers and type_.is_reference):
            detail = f"{variable.name} must be a number, a struct or a pointer to them"
            raise variable.node.refuse("unsupported parameter", detail)
        return cls(function.name, variable, _dtype(CType(type_.base), variable.node))

    @property
    def name(self) -> str:
        """The parameter's name in Python."""
        return self.variable.name + "_" * keyword.iskeyword(self.variable.name)

    @cached_property
    def is_pointer(self) -> bool:
        return bool(self.variable.type.layers)

    @cached_property
    def _range(self) -> range:
        return range(np.iinfo(self.dtype).min, np.iinfo(self.dtype).max + 1)

    @cached_property
    def _extents(self) -> list[SyntaxNode]:
        return self.variable.type.extents

    @cached_property
    def is_result(self) -> bool:
        return self.variable.type.is_reference and not self.variable.is_const

    def error(self, problem: str) -> ClauseError:
        declared = " ".join(self.variable.declaration.text.split())
        return ClauseError(f"{self.owner}() declares `{declared}`, but {problem}")

    def scalar(self, value: Any) -> Any:
        """`value` as a new 0-d array of this parameter's type. Only rounding may change it."""
        if getattr(value, "ndim", 0):
            raise self.error(f"got an array of shape {value.shape}. Pass one value.")
        if hasattr(value, "__cuda_array_interface__"):
            value = value.get()
        if self.dtype.names:
            if not isinstance(value, tuple) and getattr(value, "dtype", None) != self.dtype:
                raise self.error(f"got {value!r}. Pass a tuple, or a record of {self.dtype}.")
        elif isinstance(value, np.ndarray | np.generic):
            value = value.item()
        if not self.dtype.names and not isinstance(value, int | float):
            raise self.error(f"got {value!r}. Pass a number.")
        if self.dtype.kind in "iu" and (value % 1 != 0 or int(value) not in self._range):
            raise self.error(f"got {value!r}, which is not a whole number in its range.")
        try:
            return np.array(value, self.dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise self.error(f"got {value!r}: {error}") from None

    def check_array(self, array: Any, array_type: type[Any], scalars: Mapping[str, Any]) -> None:
        if not isinstance(array, array_type):
            kind = f"{type(array).__module__}.{type(array).__name__}"
            raise self.error(
                f"got a {kind}. Pass an array that a clause of the enclosing @offload body has "
                "put on the device, or None."
            )
        if not self._accepts(array.dtype):
            wanted = repr(self.dtype) if self.dtype.names else f"np.{self.dtype}"
            raise self.error(f"got an array of {array.dtype}. Make it with dtype={wanted}.")
        if not array.flags.c_contiguous or not getattr(array.flags, "aligned", True):
            raise self.error("the array is not contiguous in C order. Use np.ascontiguousarray.")
        if self._extents and array.size:
            self._check_rows(array, scalars)

    def _check_rows(self, array: Any, scalars: Mapping[str, Any]) -> None:
        row = [evaluate(size, scalars) for size in self._extents]
        sizes = tuple(size for size in row if size is not None)
        if len(sizes) == len(row):
            flat = array.ndim == 1 and math.prod(sizes) > 0 and array.size % math.prod(sizes) == 0
            if not flat and array.shape[-len(sizes) :] != sizes:
                raise self.error(f"got shape {array.shape}, whose rows are not of shape {sizes}.")

    def _accepts(self, dtype: np.dtype[Any]) -> bool:
        if dtype == self.dtype or not self.dtype.itemsize:
            # A `void *` takes an array of any dtype.
            return True
        if self.dtype.names:  # CuPy may hold records as plain bytes.
            return dtype == np.dtype(("V", self.dtype.itemsize))
        return self.dtype == np.int8 and dtype in (np.dtype("u1"), np.dtype("S1"))
