"""A stand-in for CuPy over host memory, so that the array library's logic runs with no GPU.

It has CuPy's structure and its best-known departures from NumPy, and it compiles the library's own
kernels for the CPU. It proves nothing about CuPy's values: the same tests do that on a GPU.
"""

import contextlib
import functools
import sys
from unittest import mock

from offload.backends.emulated import backend as emulated


@functools.cache
def _modules():
    from stand_in import modules

    return modules.build()


@contextlib.contextmanager
def installed():
    """Meanwhile `cupy` is the stand-in, and the emulated device uses it as a GPU would."""
    sys.modules.update(_modules())
    try:
        with mock.patch.object(emulated, "EmulatedBackend", _backend_class()):
            yield
    finally:
        for name in _modules():
            del sys.modules[name]


@functools.cache
def _backend_class():
    import cupy

    from offload.backends.cuda import arrays

    class Backend(emulated.EmulatedBackend):
        array_module = cupy
        array_type = cupy.ndarray

        def view(self, layout, owner):
            memory = cupy.cuda.UnownedMemory(layout.lo, layout.hi - layout.lo, owner, 0)
            pointer = cupy.cuda.MemoryPointer(memory, layout.address - layout.lo)
            array = cupy.ndarray(layout.shape, layout.dtype, pointer, layout.strides)
            return arrays.view(array, layout.writeable)

        def locate(self, array):
            return arrays.plain(array), arrays.layout_on_device(array)

        def translate(self, value):
            return arrays.translate(value)

        def to_host(self, value):
            return arrays.to_host(value)

    return Backend
