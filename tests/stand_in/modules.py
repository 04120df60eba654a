"""The stand-in's modules. Whatever they do not define is the function of NumPy or SciPy."""

import contextlib
import functools
import importlib
from types import ModuleType, SimpleNamespace

import numpy as np

from stand_in.array import (
    MemoryPointer,
    UnownedMemory,
    allocators,
    call,
    is_array,
    ndarray,
    using_allocator,
    wrap,
)
from stand_in.kernels import ElementwiseKernel


def module(name, host=None, **members):
    def find(attribute):
        if host is None or attribute.startswith("_"):
            raise AttributeError(attribute)
        function = getattr(importlib.import_module(host), attribute)
        made = functools.partial(call, function)
        made.__name__ = attribute
        if isinstance(function, np.ufunc):
            made.at = functools.partial(call, function.at)
        return made

    made = ModuleType(name)
    vars(made).update(members, __getattr__=find, __path__=[])
    return made


def array(value):
    return wrap(np.array(value.host if is_array(value) else value))


def copyto(target, source, casting="same_kind", where=True):
    call(np.copyto, target, source, casting, where)


def sort(function):
    return lambda a, axis=-1: call(function, a, axis, kind="stable")


class Sparse:
    """Just enough of a matrix to hold its parts, and to multiply."""

    __module__ = "cupyx.scipy.sparse._stand_in"
    has_canonical_format = True
    ndim = 2

    def __init__(self, first, shape=None):
        self._shape = shape or first

    shape = property(lambda self: self._shape)
    nnz = property(lambda self: self.data.size)
    dtype = property(lambda self: self.data.dtype)

    def __matmul__(self, dense):
        import scipy.sparse

        host = getattr(scipy.sparse, type(self).__name__)(self.shape, dtype=self.dtype)
        for name, part in vars(self).items():
            if is_array(part):
                setattr(host, name, part.host)
        return wrap(host @ dense.host)


def sparse_classes():
    sparray = type("sparray", (), {})
    return {
        f"{form}_{kind}": type(
            f"{form}_{kind}",
            (Sparse, sparray) if kind == "array" else (Sparse,),
            {"format": form, "__module__": Sparse.__module__},
        )
        for form in ("csr", "csc", "coo", "dia")
        for kind in ("array", "matrix")
    }


def build():
    cuda = module(
        "cupy.cuda",
        UnownedMemory=UnownedMemory,
        MemoryPointer=MemoryPointer,
        alloc=lambda size: allocators.current(size),
        get_allocator=lambda: allocators.current,
        using_allocator=using_allocator,
        runtime=SimpleNamespace(getDevice=lambda: 0),
        get_current_stream=lambda: SimpleNamespace(ptr=0, synchronize=lambda: None),
    )
    fft = module("cupy.fft", "numpy.fft", config=SimpleNamespace(get_plan_cache=list))
    linalg = module("cupy.linalg", "numpy.linalg")
    cupy = module(
        "cupy",
        "numpy",
        ndarray=ndarray,
        ElementwiseKernel=ElementwiseKernel,
        array=array,
        asarray=lambda value: value if is_array(value) else array(value),
        asnumpy=lambda value: value.get(),
        copyto=copyto,
        may_share_memory=lambda a, b: np.may_share_memory(a.host, b.host),
        sort=sort(np.sort),
        argsort=sort(np.argsort),
        cuda=cuda,
        fft=fft,
        linalg=linalg,
    )
    parts = ("special", "linalg", "fft", "ndimage", "signal", "sparse.linalg")
    sparse = module("cupyx.scipy.sparse", **sparse_classes())
    scipy = module("cupyx.scipy", sparse=sparse)
    cupyx = module(
        "cupyx",
        errstate=lambda **settings: contextlib.nullcontext(),
        empty_pinned=np.empty,
        scipy=scipy,
    )
    made = [cupy, cuda, fft, linalg, cupyx, scipy, sparse]
    made += [module(f"cupyx.scipy.{name}", f"scipy.{name}") for name in parts]
    return {each.__name__: each for each in made}
