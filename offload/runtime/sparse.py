"""SciPy's and CuPy's sparse matrices, taken apart into their arrays and built around others."""

import importlib
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from offload.errors import ClauseError
from offload.runtime.operands import per_type

PARTS = {
    "csr": ("data", "indices", "indptr"),
    "csc": ("data", "indices", "indptr"),
    "coo": ("data", "row", "col"),
}


@per_type
def format_of(cls: type) -> str | None:
    """Such as "csr" or "lil", for a sparse class."""
    for base in cls.__mro__:
        form, _, flavour = base.__name__.partition("_")
        in_sparse = base.__module__.startswith(("scipy.sparse.", "cupyx.scipy.sparse."))
        if in_sparse and flavour in ("matrix", "array"):
            return form
    return None


def flatten(matrix: Any) -> tuple[Sequence[Any], Any]:
    """As for `register_type`."""
    if len(matrix.shape) != 2:
        raise ClauseError(f"a sparse operand must have two axes, not shape {matrix.shape}")
    is_array = any(base.__name__.endswith("_array") for base in type(matrix).__mro__)
    arrays = [getattr(matrix, part) for part in PARTS[matrix.format]]
    return arrays, (matrix.format, is_array, matrix.shape)


def unflatten(aux: Any, arrays: Sequence[Any]) -> Any:
    """A matrix of the library that `arrays` belong to."""
    form, is_array, shape = aux
    data, first, second = arrays
    on_host = isinstance(data, np.ndarray)
    if not on_host and not isinstance(data, getattr(sys.modules.get("cupy"), "ndarray", ())):
        raise ClauseError("a sparse result cannot stay on the device: leave fetch=True")
    module = importlib.import_module("scipy.sparse" if on_host else "cupyx.scipy.sparse")
    cls = getattr(module, f"{form}_matrix")
    if is_array:
        cls = getattr(module, f"{form}_array", None) or _elementwise(cls)
    if form == "coo":
        return cls((data, (first, second)), shape=shape, copy=False)
    # The constructors read the indices, which waits for a GPU, and may copy them to a narrower
    # type. Sorting in place would then reorder the caller's data and not its indices.
    matrix = cls(shape, dtype=data.dtype)
    if on_host or first.dtype == second.dtype == matrix.indices.dtype:
        matrix.data, matrix.indices, matrix.indptr = arrays
        return matrix
    matrix = cls((data, first, second), shape=shape, copy=False)
    if matrix.indices.dtype != first.dtype:
        matrix.sum_duplicates()  # makes new arrays, if there is anything to sort
    return matrix


@per_type
def _elementwise(matrix: Any) -> type:
    """Older CuPy has only sparse matrices, whose `*` is not a sparse array's."""
    methods = {"__mul__": matrix.multiply, "__rmul__": matrix.multiply}
    methods |= {"__matmul__": matrix.__mul__, "__rmatmul__": matrix.__rmul__, "dot": matrix.__mul__}
    return type(matrix.__name__.replace("matrix", "array"), (matrix,), methods)
