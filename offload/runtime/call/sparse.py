"""SciPy's and CuPy's sparse matrices, taken apart into their arrays and built around others."""

import importlib
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from offload.errors import ClauseError
from offload.runtime.context import running
from offload.runtime.mapping.operands import per_type

PARTS = {
    "csr": ("data", "indices", "indptr"),
    "csc": ("data", "indices", "indptr"),
    "coo": ("data", "row", "col"),
    # This format is never an operand, but `diags` in a body makes such a matrix.
    "dia on a GPU": ("data", "offsets"),
}


@per_type
def format_of(cls: type) -> str | None:
    """The format of a sparse class, such as "csr" or "lil". Any other class gives None."""
    for base in cls.__mro__:
        form, _, flavour = base.__name__.partition("_")
        in_sparse = base.__module__.startswith(("scipy.sparse.", "cupyx.scipy.sparse."))
        if in_sparse and flavour in ("matrix", "array"):
            return "dia on a GPU" if form == "dia" and "cupyx" in base.__module__ else form
    return None


def flatten(matrix: Any) -> tuple[Sequence[Any], Any]:
    """A matrix's arrays and its other data, in the form that `register_type` asks for."""
    if len(matrix.shape) != 2:
        raise ClauseError(f"a sparse operand must have two axes, not shape {matrix.shape}")
    is_array = any(base.__name__.endswith("_array") for base in type(matrix).__mro__)
    arrays = [getattr(matrix, part) for part in PARTS[str(format_of(type(matrix)))]]
    return arrays, (matrix.format, is_array, matrix.shape)


def unflatten(aux: Any, arrays: Sequence[Any]) -> Any:
    """A matrix of the library that `arrays` belong to."""
    form, is_array, shape = aux
    data, *indices = arrays
    on_host = issubclass(type(data), np.ndarray)
    if not on_host and not isinstance(data, getattr(sys.modules.get("cupy"), "ndarray", ())):
        raise ClauseError("a sparse result cannot stay on the device: leave fetch=True")
    name = f"{form}_{'array' if is_array else 'matrix'}"
    if not on_host:
        assert running.inside is not None
        return running.inside.translate(_on_device(name, shape, arrays))
    cls = getattr(importlib.import_module("scipy.sparse"), name)
    if form == "dia":
        return cls((data, *indices), shape=shape, copy=False)
    if form == "coo":
        return cls((data, tuple(indices)), shape=shape, copy=False)
    # The constructor may copy the indices to a narrower type. Sorting in place would then reorder
    # the caller's data and not its indices.
    matrix = cls(shape, dtype=data.dtype)
    matrix.data, matrix.indices, matrix.indptr = arrays
    return matrix


def _on_device(name: str, shape: tuple[int, int], arrays: Sequence[Any]) -> Any:
    """Builds a CuPy matrix by assigning its arrays to an empty one.

    CuPy's constructors read the indices, which waits for the GPU, and they refuse integer data.
    """
    matrix = getattr(importlib.import_module("cupyx.scipy.sparse"), name)(shape)
    for part, array in zip(PARTS[matrix.format], arrays, strict=True):
        setattr(matrix, part, array)
    if matrix.format == "coo":
        matrix.has_canonical_format = False
    return matrix
