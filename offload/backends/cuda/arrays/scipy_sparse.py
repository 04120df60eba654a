"""SciPy's sparse matrices in a body: CuPy's for products, and SciPy's own for everything else."""

import copy
import functools
import operator
from collections.abc import Callable
from typing import Any

import cupy
import cupyx.scipy.sparse
import numpy as np
import scipy.sparse

from offload.backends.cuda.arrays.classes import (
    Unsupported,
    as_array,
    is_device,
    is_writeable,
    plain,
)
from offload.backends.cuda.arrays.conversions import (
    NUMBERS,
    host_value,
    operand,
)
from offload.backends.cuda.arrays.fallback import Visit, fall_back
from offload.backends.cuda.arrays.indexing import called_by_cupy
from offload.backends.cuda.arrays.routine import (
    ANY,
    INEXACT,
    attempt,
    checked,
    implements,
)
from offload.backends.cuda.arrays.run import current
from offload.backends.cuda.arrays.writes import store
from offload.errors import OffloadError
from offload.layout import layout_of

_PARTS = {
    "csr": ("data", "indices", "indptr"),
    "csc": ("data", "indices", "indptr"),
    "coo": ("data", "row", "col"),
    "dia": ("data", "offsets"),
}
# These methods change a matrix. Other methods may also sum duplicates in place, but that leaves the
# matrix's value as it was.
_CHANGES = ("__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "eliminate_zeros")
_CHANGES += ("prune", "resize", "setdiag", "sort_indices", "sum_duplicates")  # type: ignore[assignment]
_LAYOUT = {"format", "ndim", "shape", "dtype", "nnz", "size", "maxprint", "get_shape", "getformat"}


class Matrix:
    """A mixin that gives SciPy's behaviour to one of CuPy's sparse classes.

    CuPy's own functions still accept the matrix, because its class derives from CuPy's.
    """

    _host_class: Any
    _device_class: Any
    _is_operand = False  # If true, the arrays are the caller's, and so cannot be replaced.
    format: str
    shape: tuple[int, int]
    dtype: np.dtype[Any]

    def _offload_parts(self) -> list[Any]:
        return [getattr(self, name) for name in _PARTS[self.format]]

    def _offload_model(self) -> Any:
        return self._host_class((1, 1))

    def _offload_down(self, visit: Visit) -> Any:
        mine = self._offload_parts()
        # SciPy sorts a matrix in place even to read it, so a read-only part comes as a copy.
        lent = [visit.down(part) for part in mine]
        lent = [part if part.flags.writeable else part.copy() for part in lent]
        host = self._host_class(self.shape, dtype=self.dtype)
        _set_parts(host, lent)

        def follow() -> None:
            now = [getattr(host, name) for name in _PARTS[self.format]]
            is_change = visit.name.endswith(_CHANGES)
            if host.shape == self.shape and all(map(_is_same_memory, lent, now)):
                if is_change and not all(map(is_writeable, mine)):
                    raise ValueError("assignment destination is read-only")
                if is_change:
                    _set_parts(self, mine)
                return
            for part in mine:
                visit.disown(part)
            if is_change and self._is_operand and not _fits(self, host, now):
                raise OffloadError(
                    "the body changed which elements a sparse argument stores, and the caller's "
                    "arrays cannot grow or shrink. Change a .copy() of it, and return that."
                )
            if is_change and self._is_operand:
                _set_parts(
                    self, [store(a, visit.array_up(b)) for a, b in zip(mine, now, strict=True)]
                )
            elif is_change:
                self.__dict__ = vars(matrix_up(host, visit))

        visit.afterwards.append(follow)
        return host

    def _offload_lend(self, parts: list[Any]) -> tuple[Any, Callable[[], None]]:
        """A host matrix over copies of the arrays, for a loop that migrates.

        The function that comes with it passes on any change other than to those arrays' elements.
        """
        visit, mine = Visit(current(), "a loop"), self._offload_parts()
        for part, copied in zip(mine, parts, strict=True):
            visit.substitute(part, copied)
        host = self._offload_down(visit)
        before, lent = host.copy(), [getattr(host, name) for name in _PARTS[self.format]]
        vars(host).update(_added_attributes(self))

        def give_back() -> None:
            vars(self).update(_added_attributes(host))
            now = [getattr(host, name) for name in _PARTS[self.format]]
            if host.shape == self.shape and all(map(_is_same_memory, lent, now)):
                _set_parts(self, mine)
            elif host.shape != before.shape or (host != before).nnz or not self._is_operand:
                visit.name = "a loop's __setitem__"
                visit.write_back()
            elif all(map(is_writeable, mine)):
                # SciPy has only tidied the matrix, and the caller's arrays cannot shrink.
                for part, name in zip(mine, _PARTS[self.format], strict=True):
                    store(part, visit.array_up(getattr(before, name)))

        return host, give_back


def _added_attributes(matrix: Any) -> dict[str, Any]:
    """The attributes that a program has given to a matrix."""
    own = {*_PARTS[matrix.format], "coords", "maxprint", "has_canonical_format"}
    return {name: x for name, x in vars(matrix).items() if name[0] != "_" and name not in own}


def _is_same_memory(a: Any, b: Any) -> bool:
    return layout_of(a).same_as(layout_of(b))


def _fits(matrix: Matrix, host: Any, parts: list[Any]) -> bool:
    pairs = zip(matrix._offload_parts(), parts, strict=True)
    return host.shape == matrix.shape and all(
        (a.shape, a.dtype) == (b.shape, b.dtype) for a, b in pairs
    )


def _set_parts(matrix: Any, parts: list[Any]) -> None:
    """Sets a matrix's arrays directly, and forgets what was known about their order.

    The constructors would read the indices, and may narrow or reorder them.
    """
    for name, part in zip(_PARTS[matrix.format], parts, strict=True):
        setattr(matrix, name, part)
    for name in [name for name in vars(matrix) if "has_" in name]:
        if matrix.format == "coo":
            setattr(matrix, name, False)
        else:
            delattr(matrix, name)


def _class_name(matrix: Any) -> str:
    is_array = any(base.__name__ == "sparray" for base in type(matrix).__mro__)
    return f"{matrix.format}_{'array' if is_array else 'matrix'}"


def adopt(matrix: Any, is_operand: bool = True) -> Any:
    """A shallow copy of one of CuPy's matrices, with SciPy's behaviour."""
    if getattr(matrix, "format", None) not in _PARTS or len(matrix.shape) != 2:
        return matrix
    made = copy.copy(matrix)
    for name in _PARTS[matrix.format]:
        setattr(made, name, as_array(plain(getattr(matrix, name))))
    made.__class__ = _class_for(_class_name(matrix))
    made._is_operand = is_operand
    return made


def matrix_up(host: Any, visit: Visit) -> Any:
    """Uploads one of SciPy's matrices, or returns None if the matrix has to stay on the host."""
    if getattr(host, "format", None) not in _PARTS or len(host.shape) != 2:
        return None
    parts = [visit.array_up(getattr(host, name)) for name in _PARTS[host.format]]
    return _made_of(_class_name(host), host.shape, parts) if all(map(is_device, parts)) else None


def _made_of(name: str, shape: tuple[int, ...], parts: list[Any], is_operand: bool = False) -> Any:
    device = getattr(cupyx.scipy.sparse, name)
    if name.startswith("dia"):
        matrix = device((cupy.zeros((1, 1)), cupy.zeros(1, np.int32)), shape=shape)
    else:
        matrix = device(shape)
    _set_parts(matrix, parts)
    return adopt(matrix, is_operand)


def computing_form(matrix: Any, dtype: Any = None) -> Any:
    """A plain CuPy matrix over the same arrays, with the data converted if `dtype` differs."""
    if not isinstance(matrix, Matrix) or not matrix._offload_parts()[0].size:
        raise Unsupported
    made = object.__new__(matrix._device_class)
    vars(made).update(vars(matrix))
    for name, part in zip(_PARTS[matrix.format], matrix._offload_parts(), strict=True):
        setattr(made, name, operand(part))
    made.data = checked(made.data.astype(dtype or matrix.dtype, copy=False), INEXACT)
    return made


def _times_dense(matrix: Any, other: Any, reflected: bool = False) -> Any:
    dense = checked(operand(other), ANY)
    if dense.ndim not in (1, 2):
        raise Unsupported
    dtype = np.promote_types(matrix.dtype, dense.dtype)
    left, dense = computing_form(matrix, dtype), dense.astype(dtype, copy=False)
    if left.format in ("csr", "csc") and not left.has_canonical_format:
        left = left.copy()  # CuPy would sort the matrix's arrays in place.
    elif left.format in ("csr", "csc"):
        # The answer is remembered, because finding it out waits for the device.
        matrix.has_canonical_format = True
    return (left.T @ dense.T).T if reflected else left @ dense


def _scaled(symbol: Callable[..., Any], matrix: Any, factor: Any) -> Any:
    if type(factor) not in NUMBERS and getattr(factor, "shape", None) != ():
        raise Unsupported
    factor = host_value(factor)
    if np.result_type(matrix.dtype, factor) != matrix.dtype or matrix.dtype.char not in "dD":
        raise Unsupported
    made = _copied(matrix)
    made.data = symbol(made.data, factor)
    return made


def _copied(matrix: Any) -> Any:
    return _made_of(
        _class_name(matrix), matrix.shape, [part.copy() for part in matrix._offload_parts()]
    )


def _star(matrix: Any, other: Any, reflected: bool = False) -> Any:
    """Implements `*`, which is the matrix product only for the older `*_matrix` classes."""
    is_dense = is_device(other) or type(other) is np.ndarray
    if is_dense and other.ndim and other.size > 1 and _class_name(matrix).endswith("matrix"):
        return _times_dense(matrix, other, reflected)
    return _scaled(operator.mul, matrix, other)


def _transposed(matrix: Any) -> Any:
    """The transpose, which shares its arrays with `matrix`, as in SciPy."""
    form = {"csr": "csc", "csc": "csr", "coo": "coo"}[matrix.format]
    data, *indices = matrix._offload_parts()
    parts = [data, *(indices[::-1] if form == "coo" else indices)]
    return _made_of(form + _class_name(matrix)[3:], matrix.shape[::-1], parts, matrix._is_operand)


def _same_format(form: str, matrix: Any) -> Any:
    if matrix.format != form:
        raise Unsupported
    return matrix


_ON_DEVICE: dict[str, Callable[..., Any]] = {
    "__matmul__": _times_dense,
    "__rmatmul__": functools.partial(_times_dense, reflected=True),
    "dot": _times_dense,
    "__mul__": _star,
    "__rmul__": functools.partial(_star, reflected=True),
    "__truediv__": functools.partial(_scaled, operator.truediv),
    "__neg__": lambda matrix: _scaled(operator.mul, matrix, -1),
    "copy": _copied,
    "T": _transposed,
    "transpose": _transposed,
    "tocsr": functools.partial(_same_format, "csr"),
    "tocsc": functools.partial(_same_format, "csc"),
    "toarray": lambda matrix: computing_form(matrix).copy().toarray(order="C"),
}
_OPERATORS = """add sub mul truediv matmul pow radd rsub rmul rtruediv rmatmul iadd isub imul
itruediv neg abs round eq ne lt le gt ge getitem setitem str repr bool"""


def _method(name: str, original: Any, is_property: bool) -> Callable[..., Any]:
    def on_host(matrix: Any, /, *args: Any, **kwargs: Any) -> Any:
        member = getattr(matrix, name)
        return member if is_property else member(*args, **kwargs)

    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if original is not None and called_by_cupy():
            mine = computing_form(self)
            return getattr(mine, name) if is_property else original(mine, *args, **kwargs)
        title = f"{type(self).__name__}.{name}"
        if name in _ON_DEVICE:
            return attempt(title, on_host, _ON_DEVICE[name], (self, *args), kwargs)
        return fall_back(title, on_host, (self, *args), kwargs)

    return method


@functools.cache
def _class_for(name: str) -> type:
    host, device = getattr(scipy.sparse, name), getattr(cupyx.scipy.sparse, name)
    names = {each for each in dir(host) if not each.startswith("_")}
    names -= {*_LAYOUT, *_PARTS[name[:3]], "coords", "has_canonical_format", "has_sorted_indices"}
    names |= {f"__{each}__" for each in _OPERATORS.split() if hasattr(host, f"__{each}__")}
    members: dict[str, Any] = {"_host_class": host, "_device_class": device}
    for each in names:
        is_property = isinstance(getattr(host, each), property)
        method = _method(each, getattr(device, each, None), is_property)
        members[each] = property(method) if is_property else method
    members |= {"__array_ufunc__": None, "__copy__": _shallow}
    return type(name, (Matrix, device), members)


def _shallow(matrix: Any) -> Any:
    made = object.__new__(type(matrix))
    vars(made).update(vars(matrix))
    return made


def _asks_type(question: Callable[[Any], bool]) -> None:
    implements(question, maker=True)(
        lambda x: question(x._offload_model() if isinstance(x, Matrix) else x)
    )


for _name in dir(scipy.sparse):
    if _name.startswith(("issparse", "isspmatrix")):
        _asks_type(getattr(scipy.sparse, _name))
