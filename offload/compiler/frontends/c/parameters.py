"""The entry's parameters as NumPy sees them, and the checks on a call's arguments."""

from __future__ import annotations

import keyword
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from offload.compiler.frontends.c.reading.tree import (
    POINTER,
    VOID,
    CType,
    FunctionSymbol,
    Symbol,
    SyntaxNode,
)
from offload.compiler.frontends.c.reading.types import dtype_of, integer_of
from offload.errors import ClauseError


def _dtype(type_: CType, where: SyntaxNode) -> np.dtype[Any]:
    dtype = np.dtype("V") if type_ == CType(VOID) else dtype_of(type_)
    if dtype is None:
        detail = f"no NumPy array can stand for {where.text}: pass numbers or plain structs"
        raise where.refuse("unsupported parameter", detail)
    return dtype


def result_dtype(function: FunctionSymbol) -> np.dtype[Any] | None:
    if function.result == CType(VOID):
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

    def check_array(self, array: Any, array_type: type[Any], scalars: Mapping[Symbol, Any]) -> None:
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

    def _check_rows(self, array: Any, scalars: Mapping[Symbol, Any]) -> None:
        known = {each: int(value) for each, value in scalars.items() if each.type.is_integer}
        row = [integer_of(size, known) for size in self._extents]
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
