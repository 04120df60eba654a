"""The methods of `Array` and `Scalar`."""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import cupy
import numpy as np

from offload.backends.cuda.arrays import (
    compositions,
    creation,
    functions,
    indexing,
    sorting,
    view_functions,
)
from offload.backends.cuda.arrays.classes import (
    Array,
    Scalar,
    Unsupported,
    Value,
    as_array,
    as_value,
    install,
    plain,
    same_view,
    unshared,
    view_at,
)
from offload.backends.cuda.arrays.conversions import download, host_value, is_numeric, number
from offload.backends.cuda.arrays.fallback import fall_back
from offload.backends.cuda.arrays.indexing import called_by_cupy
from offload.backends.cuda.arrays.namespace import translate
from offload.backends.cuda.arrays.routine import Function, attempt, implementations
from offload.backends.cuda.arrays.run import current
from offload.backends.cuda.arrays.tracked_copies import implicit_copy
from offload.backends.cuda.arrays.ufuncs import ufunc_for
from offload.backends.cuda.arrays.writes import store
from offload.layout import layout_of

# NumPy's protocols, through which code that is not rebound reaches this library


def _array_ufunc(self: Any, ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
    mine = translate(ufunc)
    return (mine if method == "__call__" else getattr(mine, method))(*args, **kwargs)


def _array_function(self: Any, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    if function.__name__.startswith("_"):
        # A private function is a helper of some function that is running on the host.
        return fall_back(function.__name__, function, tuple(args), kwargs)
    return translate(function)(*args, **kwargs)


def _array(self: Any, dtype: Any = None, copy: bool | None = None) -> Any:
    return implicit_copy(self, dtype, copy)


# Methods


def _method(name: str, device: Function | None) -> Function:
    original = getattr(cupy.ndarray, name, None)

    def on_host(array: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(array, name)(*args, **kwargs)

    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if original is not None and called_by_cupy():
            return original(plain(self), *args, **kwargs)
        if device is None:
            return fall_back(f"ndarray.{name}", on_host, (self, *args), kwargs)
        return attempt(f"ndarray.{name}", on_host, device, (self, *args), kwargs)

    method.__name__ = name
    return method


def _as_scalar(device: Function) -> Function:
    """Wraps a method that gives a view or a copy, so that a `Scalar` gives a `Scalar`."""

    def keeps_kind(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = device(self, *args, **kwargs)
        return as_value(result) if type(self) is Scalar else result

    return keeps_kind


def _one_or_all(items: tuple[Any, ...]) -> Any:
    (first, *others) = items
    return items if others else first


def _copy(self: Any, order: Any = "C") -> Any:
    return implementations[np.copy](self, order)


def _astype(
    self: Any,
    dtype: Any,
    order: Any = "K",
    casting: Any = "unsafe",
    subok: Any = True,
    copy: bool = True,
) -> Any:
    if not np.can_cast(self.dtype, dtype, casting or "unsafe"):
        raise Unsupported
    return creation.astype(self, dtype, copy=copy, order=order)


def _flatten(self: Any, order: Any = "C") -> Any:
    flat = plain(view_functions.ravel(self, order))
    return flat.copy() if flat.data.mem is self.data.mem else flat


def _sort(self: Any, axis: Any = -1, *args: Any, **kwargs: Any) -> None:
    store(self, sorting.sort(self, operator.index(axis), *args, **kwargs))


def _partition(self: Any, kth: Any, axis: Any = -1) -> None:
    store(self, implementations[np.partition](self, kth, operator.index(axis)))


def _fill(self: Any, value: Any) -> None:
    if type(value) in (list, tuple) or getattr(value, "shape", ()) != ():
        raise Unsupported
    indexing.update(self, ..., value)


def _conjugate(self: Any) -> Any:
    return ufunc_for(np.conjugate).apply(self) if self.dtype.kind == "c" else self


def _retyped(self: Any, dtype: Any) -> Any:
    if dtype is Array or dtype is np.ndarray:
        return as_array(unshared(self))
    array = unshared(self)
    view = view_functions.phantom(array).view(dtype)
    aligned = not any(n % view.itemsize for n in (array.data.ptr, *view.strides))
    if type(view) is not np.ndarray or not is_numeric(view.dtype) or not aligned:
        raise Unsupported
    return as_array(view_at(array, layout_of(view)))


_general_view = _method("view", _as_scalar(_retyped))


def _view(self: Any, dtype: Any = None, type: Any = None) -> Any:
    """Implements `ndarray.view`. CuPy's indexing calls this method with neither argument."""
    if dtype is None and type is None:
        return same_view(self)
    if type is cupy.ndarray or dtype is cupy.ndarray or called_by_cupy():
        return plain(self).view(dtype, type)
    return _general_view(self, *[each for each in (dtype, type) if each is not None])


_LIKE_FUNCTIONS = """all any argmax argmin argpartition argsort cumprod cumsum diagonal dot max mean
min nonzero prod ptp put ravel repeat round searchsorted std sum swapaxes take trace var"""
_METHODS: dict[str, Function | None] = {
    **{name: implementations[getattr(np, name)] for name in _LIKE_FUNCTIONS.split()},
    **dict.fromkeys(("byteswap", "choose", "getfield", "setfield", "dump", "dumps", "tofile")),
    "astype": _astype,
    "clip": lambda self, min=None, max=None, out=None: functions.clip(self, min, max, out),
    "compress": lambda self, condition, axis=None: compositions.compress(condition, self, axis),
    "conj": _conjugate,
    "conjugate": _conjugate,
    "copy": _as_scalar(_copy),
    "fill": _fill,
    "flatten": _flatten,
    "partition": _partition,
    "reshape": lambda self, *shape, **options: view_functions.reshape(
        self, _one_or_all(shape), **options
    ),
    "sort": _sort,
    "squeeze": _as_scalar(implementations[np.squeeze]),
    "transpose": _as_scalar(
        lambda self, *axes: implementations[np.transpose](self, _one_or_all(axes or (None,)))
    ),
}


def _get(self: Any, *args: Any, **kwargs: Any) -> Any:
    current().before_wait()
    return plain(self).get(*args, **kwargs)


def _on_values(function: Function) -> Function:
    """Makes a method that downloads the value and applies `function` to it.

    Such a method returns Python's own objects, so the download cannot be avoided.
    """

    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        value = number(self) if type(self) is Scalar else download(self)
        return function(value, *host_value(args), **kwargs)

    return method


def _item(self: Any, *index: Any) -> Any:
    if not index:
        return download(self).item()
    where = _one_or_all(index)
    return (self[where] if type(where) is tuple else self.flat[where]).item()


def _resize(self: Any, *shape: Any, refcheck: bool = True) -> None:
    shape = np.broadcast_to(False, host_value(_one_or_all(shape))).shape
    if math.prod(shape) != self.size or not self.flags.c_contiguous:
        raise ValueError(
            "cannot resize a device array in place. Use np.resize, np.pad or a slice, which give "
            "another array."
        )
    self.shape = shape


def _iterate(self: Any) -> Iterator[Any]:
    if not self.ndim:
        raise TypeError("iteration over a 0-d array")
    if called_by_cupy():
        return map(plain(self).__getitem__, range(len(self)))

    # A loop that migrates to the host can put another array in a closure, but not in a method.
    def row(index: int) -> Any:
        return self[index]

    return map(row, range(len(self)))


# Scalars


def _scalar_item(self: Any, index: Any) -> Any:
    return as_array(unshared(self))[index]


def _no_constructor(self: Any, *args: Any, **kwargs: Any) -> None:
    raise TypeError("the class of an element on a GPU makes no numbers: use its dtype.type")


def _immutable(self: Any, index: Any, value: Any) -> None:
    if not called_by_cupy():
        raise TypeError(f"'numpy.{self.dtype.name}' object does not support item assignment")
    plain(self)[index] = value


_OF_NUMBERS = {"as_integer_ratio", "bit_count", "denominator", "hex", "is_integer", "numerator"}
_CONVERSIONS: dict[str, Callable[..., Any]] = {
    "__bool__": bool,
    "__int__": int,
    "__float__": float,
    "__complex__": complex,
    "__index__": operator.index,
    "__repr__": repr,
    "__str__": str,
    "__format__": format,
    "__reduce__": lambda value: value.__reduce__(),
    "tolist": lambda value: value.tolist(),
    "tobytes": lambda value, *args, **kwargs: value.tobytes(*args, **kwargs),
}
_ROUNDINGS: dict[str, Function] = {
    "__round__": round,
    "__floor__": math.floor,
    "__ceil__": math.ceil,
}

install(Value, **{name: _method(name, device) for name, device in _METHODS.items()})
install(Value, **{name: _on_values(convert) for name, convert in _CONVERSIONS.items()})
install(
    Value,
    __array_ufunc__=_array_ufunc,
    __array_function__=_array_function,
    __array__=_array,
    __array_namespace__=lambda self, api_version=None: translate(np),
    __copy__=lambda self: self.copy("K"),
    __deepcopy__=lambda self, memo: self.copy("K"),
    __reduce_ex__=lambda self, protocol: self.__reduce__(),
    get=_get,
    item=_item,
    view=_view,
)
install(
    Array,
    __getitem__=indexing.getitem,
    __setitem__=indexing.setitem,
    __iter__=_iterate,
    resize=_resize,
)
install(
    Scalar,
    **{name: _on_values(convert) for name, convert in _ROUNDINGS.items()},
    __trunc__=_on_values(lambda value: math.trunc(value.item())),
    __hash__=_on_values(hash),
    __getitem__=_scalar_item,
    __setitem__=_immutable,
    __init__=_no_constructor,
    **{name: property(_on_values(operator.attrgetter(name))) for name in _OF_NUMBERS},
    __iter__=None,
    __len__=None,
)
