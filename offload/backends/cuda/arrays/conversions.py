"""Values on their way between the host and the device, in the middle of a body."""

import functools
from typing import Any

import cupy
import numpy as np

from offload.backends.body import active
from offload.backends.cuda.arrays.classes import (
    HOST_LIBRARIES,
    Array,
    Scalar,
    Unsupported,
    as_bytes,
    is_device,
    plain,
)
from offload.backends.cuda.arrays.run import current
from offload.layout import Array as HostArray

NUMBERS = frozenset({bool, int, float, complex})
ATOMS = NUMBERS | {str, bytes, type(None), type(Ellipsis), type, range}
# CuPy keeps a pinned block for each size that it has uploaded, so larger uploads avoid that path
# where they can.
_LARGEST_PINNED = 1 << 20


def is_numeric(dtype: np.dtype[Any]) -> bool:
    """Whether CuPy's kernels compute in this dtype."""
    return dtype.char in "?bhilqBHILQefdFD" and dtype.isnative


def is_host_array(value: Any) -> bool:
    """Whether `value` is a NumPy array with no arithmetic of its own."""
    return type(value) is np.ndarray or type(value) is np.memmap


def has_arrays(value: Any) -> bool:
    """Whether `value` is a host or device array, or a list or tuple that contains one."""
    kind = type(value)
    if kind is list or kind is tuple:
        return not ATOMS.issuperset(map(type, value)) and any(map(has_arrays, value))
    return issubclass(kind, np.ndarray) or hasattr(kind, "__cuda_array_interface__")


@functools.lru_cache(maxsize=1024)
def _is_users_array(kind: Any) -> bool:
    """Whether NumPy would take an instance by its `__array__`, which may give a device array."""
    if hasattr(kind, "__array_ufunc__") or hasattr(kind, "_offload_down"):
        return False
    return hasattr(kind, "__array__") and kind.__module__.partition(".")[0] not in HOST_LIBRARIES


def resolved(value: Any, write: bool = True) -> Any:
    """The device's copy of `value` if it is a present host array, and otherwise `value`.

    `write` says whether the caller may write to the copy. A user's object whose `__array__` gives a
    device array is replaced by that array.
    """
    if not is_host_array(value):
        kind: Any = type(value)
        inner = value.__array__() if _is_users_array(kind) else None
        return inner if is_device(inner) else value
    run = current()
    found = None if run.services is None else run.services.device_copy(value, write)
    if found is None:
        return value
    run.refuse_capture("it uses a present array that was not found before the call")
    return found


def download(array: Any) -> HostArray:
    """A host copy with the same order of axes in memory."""
    current().before_wait()
    array = plain(array)
    if active.meter is not None:
        active.meter.copied(array.nbytes)
    if array.flags.c_contiguous:
        return array.get()  # type: ignore[no-any-return]
    if array.dtype.names:  # Records go as bytes, because CuPy's kernels cannot copy every record.
        return as_bytes(array).get().view(array.dtype)[..., 0]  # type: ignore[no-any-return]
    order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    return array.transpose(order).get().transpose(np.argsort(order))  # type: ignore[no-any-return]


def number(scalar: Any) -> Any:
    """A `Scalar` as NumPy's scalar."""
    return download(scalar)[()]


def host_value(value: Any) -> Any:
    """`value`, such as a size or an axis, with any device arrays or scalars in it downloaded."""
    kind = type(value)
    if kind in ATOMS:
        return value
    if kind is tuple or kind is list:
        return value if ATOMS.issuperset(map(type, value)) else kind(map(host_value, value))
    if kind is slice:
        return slice(*host_value((value.start, value.stop, value.step)))
    if kind is Scalar:
        return number(value)
    value = resolved(value, write=False)
    return download(value) if is_device(value) else value


def to_host(value: Any) -> HostArray:
    """A new NumPy array with the values of anything that NumPy takes for an array."""
    found = host_value(value)
    return found if found is not value and type(found) is np.ndarray else np.array(found)


def fill(target: Any, value: Any) -> None:
    """Sets every element of a plain array to a NumPy scalar. CuPy's `fill` loses a zero's sign."""
    if value == 0 and any(value.tobytes()):
        cupy.copyto(target, value)
    else:
        target.fill(value)


def upload(array: HostArray, constant: bool = False) -> Any:
    """Copies a host array to a plain device array.

    A capture is refused unless the array is `constant`, which means that every replay would upload
    the same values.
    """
    if not is_numeric(array.dtype):
        raise Unsupported
    run = current()
    if active.meter is not None:
        active.meter.copied(array.nbytes)
    if not constant:
        run.refuse_capture("it uploads a host array")
    if not array.ndim:
        copy = cupy.empty((), array.dtype)
        fill(copy, array[()])
        return copy
    if run.capturing:
        return graph_constant(array).copy("K")
    # CuPy reads a pinned array only when the stream reaches the copy, and the body may change the
    # array before then.
    if run.may_wait and array.nbytes > _LARGEST_PINNED:
        copy = cupy.empty(array.shape, array.dtype, "F" if array.flags.fnc else "C")
        copy.set(array)
        cupy.cuda.get_current_stream().synchronize()
        return copy
    return cupy.array(array if array.flags.owndata else array.copy("K"))


def graph_constant(array: HostArray) -> Any:
    """Uploads an array at once during a capture, to memory that the graph's kernels never reuse."""
    with cupy.cuda.Stream(non_blocking=True) as stream:
        copy = cupy.array(array)
        stream.synchronize()
    current().kept += stream, copy
    return copy


def cast(array: Any, dtype: Any, order: str = "K") -> Any:
    """A plain copy in another dtype. A float too large for an integer type wraps, as on x86."""
    dtype = np.dtype(dtype)
    if not is_numeric(dtype) or not is_numeric(array.dtype):
        raise Unsupported
    if array.dtype.kind in "fc" and dtype.char in "bBhHI":
        array = array.astype(np.int64)
    return array.astype(dtype, order)


def operand(value: Any, dtype: Any = None) -> Any:
    """A new plain array or view, for whatever NumPy would take as an array of numbers."""
    kind = type(value)
    if kind is Array and dtype is None and value.dtype.kind != "V":
        return plain(value)
    if kind not in NUMBERS and not is_device(value):
        value = resolved(value, write=False)
        if is_host_array(value):
            return upload(np.asarray(value, dtype))
    if is_device(value):
        array = plain(value)
    elif kind is list or kind is tuple:
        if not has_arrays(value):
            return upload(np.array(value, dtype), constant=True)
        array = cupy.stack(common_dtype(*[operand(item, dtype) for item in value]))
    elif kind in NUMBERS or kind is range or issubclass(kind, np.generic):
        return upload(np.array(value, dtype), constant=True)
    elif hasattr(kind, "__cuda_array_interface__"):
        array = plain(cupy.asarray(value))
    else:
        raise Unsupported
    if not is_numeric(array.dtype):
        raise Unsupported
    return array if dtype is None or array.dtype == dtype else cast(array, dtype)


def weak_operand(value: Any) -> Any:
    """Like `operand`, but a host scalar stays on the host, so a Python number stays weak."""
    kind = type(value)
    if kind in NUMBERS or (issubclass(kind, np.generic) and is_numeric(value.dtype)):
        return value
    return operand(value)


def common_dtype(*arrays: Any) -> list[Any]:
    """Plain arrays, promoted as NumPy would promote them."""
    dtypes = {array.dtype for array in arrays}
    if len(dtypes) == 1:
        return list(arrays)
    dtype = np.result_type(*dtypes)
    return [array.astype(dtype, copy=False) for array in arrays]
