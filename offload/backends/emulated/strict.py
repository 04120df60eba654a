"""Device arrays that refuse to be mixed with host arrays, as CuPy's do.

Here `np.zeros` in a body makes an ordinary array, where a GPU would make a device array. So the
type alone cannot tell host from device. NumPy notes on each array which allocator made it (NEP 49),
and a body runs under a copy of the current allocator with another name. A host array is then one
whose memory NumPy allocated outside every body.
"""

import ctypes
import functools
import importlib
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any

import numpy as np

from offload.layout import Array

Refusal = Callable[[Array, Array, FrameType], Exception]  # of the host's and the device's array

_core = importlib.import_module(
    "numpy.core._multiarray_umath"
    if np.__version__[:2] == "1."
    else "numpy._core._multiarray_umath"
)
_NAME = "offload_emulated_device"
_SET_HANDLER, _GET_HANDLER = 304, 305  # positions in NumPy's C API
_NAME_BYTES, _HANDLER_BYTES = 127, 128 + 5 * ctypes.sizeof(ctypes.c_void_p)
# Functions that CuPy refuses a host array in. Others take one for an index, a shape or the like.
_STRICT: set[Any] = {np.concatenate, np.copyto, np.dot, np.hstack, np.inner, np.stack}
_STRICT |= {np.tensordot, np.vdot, np.vstack, np.where, np.linalg.solve}
_STRICT |= {np.clip, np.column_stack, np.dstack, np.kron, np.outer, np.linalg.lstsq}
_refusal: ContextVar[Refusal | None] = ContextVar("refusal", default=None)


class DeviceArray(np.ndarray[Any, Any]):
    """An operand of a body, or something computed from one."""

    __module__ = "numpy"  # some code picks its array library by this

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        outputs = keywords.get("out", ())
        indexed = method in ("at", "reduceat")
        self._refuse([*(inputs[::2] if indexed else inputs), *outputs])
        if outputs:
            keywords["out"] = tuple(map(_plain, outputs))
        if "where" in keywords:
            keywords["where"] = _plain(keywords["where"])
        result = getattr(ufunc, method)(*map(_plain, inputs), **keywords)
        made = result if isinstance(result, tuple) else (result,)
        results = tuple(
            _on_device(new) if given is None else given
            for new, given in zip(made, outputs or (None,) * len(made), strict=True)
        )
        return results if isinstance(result, tuple) else results[0]

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in _STRICT:
            self._refuse(x for a in args for x in (a if isinstance(a, list | tuple) else [a]))
        return _on_device(super().__array_function__(function, types, args, kwargs))

    def __setitem__(self, index: Any, value: Any) -> None:
        self._refuse([value])
        super().__setitem__(index, value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _plain(self).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(_plain(self))

    def dot(self, other: Any, out: Any = None) -> Any:
        """As for any array."""
        self._refuse([other])
        return _on_device(_plain(self).dot(_plain(other), out))

    def _refuse(self, values: Iterable[Any]) -> None:
        refusal = _refusal.get()
        for value in values if refusal else ():
            if refusal and _is_host(value):
                frame = sys._getframe(2)
                if frame.f_globals.get("__name__", "").split(".")[0] not in ("numpy", "scipy"):
                    raise refusal(value, self, frame)


@contextmanager
def inside_body(refusal: Refusal) -> Iterator[None]:
    """What NumPy allocates meanwhile is the device's, and mixing raises what `refusal` gives."""
    set_handler, handler = _allocator()
    before, token = set_handler(handler), _refusal.set(refusal)
    try:
        yield
    finally:
        _refusal.reset(token)
        set_handler(before)


def uploading(convert: Callable[..., Any]) -> Callable[..., Any]:
    """`np.asarray` or the like, made to copy a host array to the device as CuPy's does."""

    @functools.wraps(convert)
    def converted(*args: Any, **kwargs: Any) -> Any:
        result = convert(*args, **kwargs)
        return _on_device(result.copy("K") if _is_host(result) else result)

    return converted


def _plain(value: Any) -> Any:
    return value.view(np.ndarray) if isinstance(value, DeviceArray) else value


def _on_device(value: Any) -> Any:
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_on_device, value))
    return value.view(DeviceArray) if type(value) is np.ndarray else value


def _is_host(value: Any) -> bool:
    if not isinstance(value, np.ndarray) or isinstance(value, DeviceArray) or value.size < 2:
        return False
    while isinstance(value.base, np.ndarray):
        value = value.base
    return bool(value.flags.owndata) and _core.get_handler_name(value) not in (_NAME, None)


@functools.cache
def _allocator() -> tuple[Callable[[object], object], object]:
    """NumPy's `PyDataMem_SetHandler`, and the renamed allocator. That is never freed."""
    pointer, anything = ctypes.c_void_p, ctypes.py_object

    def function(name: str, *types: Any) -> Any:
        return ctypes.PYFUNCTYPE(*types)((name, ctypes.pythonapi))

    contents = function("PyCapsule_GetPointer", pointer, anything, pointer)
    api = ctypes.cast(contents(_core._ARRAY_API, None), ctypes.POINTER(pointer))
    current = ctypes.PYFUNCTYPE(anything)(api[_GET_HANDLER])()
    kind = function("PyCapsule_GetName", pointer, anything)(current)
    renamed = function("PyMem_RawMalloc", pointer, ctypes.c_size_t)(_HANDLER_BYTES)
    ctypes.memmove(renamed, contents(current, kind), _HANDLER_BYTES)
    ctypes.memmove(renamed, _NAME.encode().ljust(_NAME_BYTES, b"\0"), _NAME_BYTES)
    handler = function("PyCapsule_New", anything, pointer, pointer, pointer)(renamed, kind, None)
    return ctypes.PYFUNCTYPE(anything, anything)(api[_SET_HANDLER]), handler
