"""Functions that read only an array's layout. NumPy itself runs them, on a phantom.

A phantom is a NumPy array at the device's address. It is safe for as long as nothing reads its
elements, so only the functions listed here ever see one.
"""

import functools
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
from numpy.lib import stride_tricks

from offload.backends.cuda.arrays.classes import (
    Array,
    Scalar,
    Unsupported,
    as_array,
    is_device,
    is_writeable,
    layout_on_device,
    plain,
    unshared,
    view_at,
)
from offload.backends.cuda.arrays.conversions import host_value, is_host_array, operand, resolved
from offload.backends.cuda.arrays.routine import BetterOnHost, implements
from offload.layout import layout_of

_VIEWS = """array_split broadcast_to diagonal dsplit expand_dims flip fliplr flipud hsplit
matrix_transpose moveaxis rollaxis rot90 split squeeze swapaxes transpose unstack vsplit"""
_QUESTIONS = """can_cast common_type iscomplexobj isfortran isrealobj isscalar iterable
may_share_memory ndim result_type shape shares_memory size
diag_indices_from tril_indices_from triu_indices_from"""


def phantom(array: Any) -> Any:
    """A NumPy array with the layout of a device array. Nothing may read its elements."""
    return layout_on_device(array).array(None, is_writeable(array))


def device_array(value: Any) -> Any:
    """`value` as a device array to take a view of.

    A host array is declined, because its views must stay on the host and share its memory.
    """
    value = resolved(value)
    if is_host_array(value):
        raise BetterOnHost
    if type(value) is Scalar:
        return unshared(value)
    return value if is_device(value) else operand(value)


def _view(function: Callable[..., Any], array: Any, /, *args: Any, **kwargs: Any) -> Any:
    array = device_array(array)
    if not array.ndim and function in (np.flip, np.rot90):
        # These functions would read the single element of the phantom.
        raise BetterOnHost
    options = {name: host_value(value) for name, value in kwargs.items()}
    result = function(ghost := phantom(array), *host_value(args), **options)
    if result is ghost and type(array) is Array:
        return array
    if type(result) is np.ndarray:
        return _mapped(array, result)
    return type(result)(_mapped(array, each) for each in result)


def _mapped(array: Any, view: Any) -> Any:
    layout = layout_of(view)
    if layout.dtype.names is None and any(step % view.itemsize for step in view.strides):
        raise Unsupported
    return as_array(view_at(array, layout))


def _each(function: Callable[..., Any], *arrays: Any) -> Any:
    views = tuple(_view(function, array) for array in arrays)
    return views[0] if len(views) == 1 else views


def _question(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if kwargs.keys() - {"axis", "casting", "k", "max_work"}:
        raise Unsupported
    answer = function(*map(_stand_in, args), **kwargs)
    return tuple(map(operand, answer)) if function.__name__.endswith("_from") else answer


def _stand_in(value: Any) -> Any:
    if type(value) is Scalar:
        return value.dtype.type(0)
    if type(value) in (list, tuple):
        return phantom(operand(value))
    value = resolved(value, write=False)
    return phantom(value) if is_device(value) else value


_host: Any
for _host in (
    *(getattr(np, name, None) for name in _VIEWS.split()),
    *(np.linalg.matrix_transpose, np.linalg.diagonal),
    *(stride_tricks.as_strided, stride_tricks.sliding_window_view),
):
    implements(_host)(functools.partial(_view, _host))
for _host in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    implements(_host)(functools.partial(_each, _host))
for _host in (getattr(np, name) for name in _QUESTIONS.split()):
    implements(_host)(functools.partial(_question, _host))


@implements(np.broadcast_arrays)
def _broadcast_arrays(*args: Any, subok: bool = False) -> Any:
    arrays = [unshared(each) if is_device(each) else operand(each) for each in args]
    shape = np.broadcast_shapes(*[array.shape for array in arrays])
    return tuple(as_array(cupy.broadcast_to(array, shape)) for array in arrays)


@implements(np.reshape)
def reshape(a: Any, shape: Any, order: str = "C", *, copy: bool | None = None) -> Any:
    """Implements `np.reshape`, and returns a view wherever NumPy does."""
    array, shape = plain(device_array(a)), host_value(shape)
    if order != "C" or copy is not None or not array.flags.c_contiguous or not array.size:
        try:
            view = phantom(array).reshape(shape, order=order, **_NO_COPY)
        except ValueError:
            if copy is False:
                raise
            if order == "A":
                order = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
            return as_array(array.copy(order).reshape(shape, order=order))
        made = view_at(array, layout_of(view))
        return as_array(made.copy("K") if copy else made)
    if not all(type(n) is int or isinstance(n, np.integer) for n in _as_tuple(shape)):
        raise Unsupported
    return as_array(plain(array.reshape(shape)))


_NO_COPY = {"copy": False}  # Before NumPy 2.1 this keyword raises, so the host makes the call.


def _as_tuple(shape: Any) -> Any:
    return shape if type(shape) in (tuple, list) or is_host_array(shape) else (shape,)


@implements(np.ravel)
def ravel(a: Any, order: Any = "C") -> Any:
    """Implements `np.ravel`, and returns a view if the elements are already in this order."""
    array = plain(device_array(a))
    if order == "K" and not (array.flags.c_contiguous or array.flags.f_contiguous):
        raise Unsupported
    if order in ("A", "K"):
        order = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
    if order not in ("C", "F"):
        raise Unsupported
    array = array.T if order == "F" else array
    return as_array(plain((array if array.flags.c_contiguous else array.copy()).reshape(-1)))


@implements(np.real)
def _real(val: Any) -> Any:
    return val.real if is_device(val) else device_array(val).real


@implements(np.imag)
def _imag(val: Any) -> Any:
    return val.imag if is_device(val) else device_array(val).imag
