"""One call of compiled C on the host, and what that code may ask Python to do meanwhile."""

import ctypes
import threading
import time
from typing import Any, Self

import numpy as np

from offload.compiler.frontends.c.running import blas
from offload.errors import OffloadError

# These follow the order of `enum Request` in host.h. Each names a method of the call in progress.
_REQUESTS = (
    *("blas", "clock", "stop"),
    *("allocate", "release", "download", "upload", "copy", "refused"),
)
_current = threading.local()


@ctypes.CFUNCTYPE(  # type: ignore[untyped-decorator]
    ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_longlong), ctypes.POINTER(ctypes.c_double)
)
def serve(request: int, words: Any, reals: Any) -> int:
    call = _current.call
    try:
        getattr(call, _REQUESTS[request])(words, reals)
    except BaseException as error:  # ctypes would print the exception and carry on.
        call.error = error
        return 1
    return 0


def address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


class CompiledCall:
    """One call of compiled C.

    Inside a `with` block it serves the C code's requests, and it then raises whatever stopped it.
    """

    error: BaseException | None = None

    @property
    def xp(self) -> Any:
        return np

    def __enter__(self) -> Self:
        _current.call = self
        return self

    def __exit__(self, *exception: object) -> None:
        _current.call, error, self.error = None, self.error, None
        if error:
            raise error

    def view(
        self, at: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any]
    ) -> Any:
        size = blas.span(shape, strides, dtype.itemsize)
        if not size:
            return self.xp.empty(shape, dtype)
        memory = memoryview((ctypes.c_char * size).from_address(at))
        return np.ndarray(shape, dtype, memory, 0, strides)

    def blas(self, words: Any, reals: Any) -> None:
        name = ctypes.string_at(words[0]).decode()
        reals[0] = blas.Blas(name, reals[0], reals[1], self.xp, self.view).run(words)

    def clock(self, words: Any, reals: Any) -> None:
        reals[0] = time.perf_counter()

    def stop(self, words: Any, reals: Any) -> None:
        raise OffloadError(ctypes.string_at(words[0]).decode() % words[1])
