"""`cupy.ElementwiseKernel`, as a loop that the C++ compiler builds for the CPU."""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from stand_in.array import is_array, wrap

HEAD = """
#include <math.h>
#include <string.h>
#include <complex>
using std::complex;
#define __device__
template <typename T> T atomicCAS(T *place, T expected, T wanted) {
    T old = *place;
    if (old == expected) *place = wanted;
    return old;
}
typedef unsigned long long uint64;
inline uint64 __umul64hi(uint64 a, uint64 b) { return (unsigned __int128)a * b >> 64; }
inline double cospi(double x) { return cos(M_PI * x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
"""
TYPES = {"?": "bool", "b": "signed char", "B": "unsigned char", "h": "short", "H": "unsigned short"}
TYPES |= {"i": "int", "I": "unsigned", "l": "long long", "q": "long long", "L": "uint64"}
TYPES |= {"Q": "uint64", "f": "float", "d": "double", "F": "complex<float>", "D": "complex<double>"}


@functools.cache
def build(source):
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernel.so")
        command = ["g++", "-shared", "-fPIC", "-w", "-x", "c++", "-", "-o", library]
        subprocess.run(command, input=source, text=True, check=True)
        return ctypes.CDLL(str(library)).kernel


class ElementwiseKernel:
    def __init__(self, inputs, outputs, operation, name, preamble=""):
        self.parameters = [each.split() for each in f"{inputs}, {outputs}".split(",")]
        self.operation, self.preamble = operation, preamble

    def __call__(self, *args):
        given = list(zip(self.parameters, args, strict=False))
        generic = {x.dtype for words, x in given if words[-2] == "T" and hasattr(x, "dtype")}
        if len(generic) > 1:
            raise TypeError(f"Type is mismatched: {generic}")
        dtypes = [np.dtype(*generic) if p[-2] == "T" else np.dtype(p[-2]) for p in self.parameters]
        if any(is_array(x) and x.dtype != dtype for x, dtype in zip(args, dtypes, strict=False)):
            raise TypeError("Type is mismatched")
        shape = np.broadcast_shapes(*[x.shape for p, x in given if is_array(x) and p[0] != "raw"])
        if len(args) < len(self.parameters):
            args = (*args, wrap(np.empty(shape, dtypes[-1])))
        elif self.parameters[-1][0] != "raw" and args[-1].shape != shape:
            raise ValueError("Out shape is mismatched")
        arrays, lines = [], []
        for n, (words, value, dtype) in enumerate(zip(self.parameters, args, dtypes, strict=True)):
            host = value.host if is_array(value) else np.array(value, dtype)
            is_raw, kind = words[0] == "raw", TYPES[dtype.char]
            arrays.append(np.array(host if is_raw else np.broadcast_to(host, shape), order="C"))
            place = f"(({kind} *)arrays[{n}])"
            lines.append(
                f"{kind} *{words[-1]} = {place};"
                if is_raw
                else f"{kind} &{words[-1]} = {place}[i];"
            )
        alias = f"typedef {TYPES[np.dtype(*generic).char]} T;" if generic else ""
        kernel = build(
            f'{HEAD}{self.preamble}\nextern "C" void kernel(void **arrays, long size) {{ {alias}'
            f"for (long i = 0; i < size; i++) {{ {''.join(lines)} {self.operation}; }} }}"
        )
        addresses = (ctypes.c_void_p * len(arrays))(*[array.ctypes.data for array in arrays])
        kernel(addresses, ctypes.c_long(int(np.prod(shape))))
        args[-1].host[...] = arrays[-1]
        return args[-1]
