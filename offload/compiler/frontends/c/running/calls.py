"""One call of compiled C on the host, and what that code may ask Python to do meanwhile."""

import ctypes
import threading
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from offload.compiler.frontends.c.running import blas
from offload.errors import OffloadError

# These follow the order of `enum Request` in host.h. Each names a method of the call in progress.
_REQUESTS = (
    *("blas", "clock", "stop"),
    *("allocate", "release", "download", "upload", "launch", "copy", "fill"),
)
_current = threading.local()


@ctypes.CFUNCTYPE(  # type: ignore[untyped-decorator]
    ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_longlong), ctypes.POINTER(ctypes.c_double)
)
def _serve(request: int, words: Any, reals: Any) -> int:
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

    `run` serves the C code's requests until that code returns, and then raises whatever stopped it.
    """

    xp: Any = np
    error: BaseException | None = None

    def run(self, function: Any, addresses: Sequence[int], result: Any, *rest: Any) -> list[int]:
        """Calls `function`, and returns `addresses` as the function left them."""
        _current.call = self
        try:
            at = (ctypes.c_void_p * len(addresses))(*addresses)
            function(_serve, at, ctypes.c_void_p(0 if result is None else address(result)), *rest)
        finally:
            _current.call = None
        if self.error:
            error, self.error = self.error, None
            raise error
        return [each or 0 for each in at]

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
