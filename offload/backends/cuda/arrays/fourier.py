"""The FFTs."""

import functools
from typing import Any

import cupy
import numpy as np

from offload.backends.cuda.arrays.classes import Unsupported
from offload.backends.cuda.arrays.conversions import host_value, operand
from offload.backends.cuda.arrays.fft_plans import with_plans
from offload.backends.cuda.arrays.routine import (
    ANY,
    REAL,
    checked,
    forward_all,
    implements,
)
from offload.backends.cuda.arrays.writes import store

forward_all(np.fft, cupy.fft, {"fftshift ifftshift": "x"})


def _transform(name: str, a: Any, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    result = fourier(name, a, args, kwargs)
    return result if out is None else store(out, result)


def fourier(name: str, a: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Applies the function `name` of `cupy.fft` to `a`. Integers are transformed as doubles."""
    array = checked(operand(a), REAL if name.startswith("r") else ANY)
    kwargs = {key: host_value(value) for key, value in kwargs.items()}
    transform, args = getattr(cupy.fft, name), host_value(args)
    if not array.ndim:
        raise Unsupported
    array = array.astype(array.dtype if array.dtype.kind in "fc" else float, "C", copy=False)
    if transform.__name__.startswith("irfft"):
        array = _hermitian(transform.__name__, array, *args, **kwargs)
    result = with_plans(transform)(array, *args, **kwargs)
    return result.copy() if result.data.mem is array.data.mem else result


def _hermitian(name: str, array: Any, *args: Any, **kwargs: Any) -> Any:
    """A spectrum with the same inverse real transform, and with the symmetry of a real signal's.

    NumPy ignores the part of the first and the Nyquist plane that has no such symmetry. What cuFFT
    does with that part is undefined, and a spectral derivative always leaves such a part.
    """
    names = ("n", "axis") if name == "irfft" else ("s", "axes")
    given = dict(zip(names, args, strict=False)) | kwargs
    axes: Any
    if name == "irfft":
        sizes, axes = None if given.get("n") is None else [given["n"]], [given.get("axis", -1)]
    else:
        sizes, axes = given.get("s"), given.get("axes", (-2, -1) if name == "irfft2" else None)
        if axes is None:
            axes = range(-array.ndim if sizes is None else -len(sizes), 0)
    *others, last = (axis % array.ndim for axis in axes)
    if sizes is not None and list(sizes[:-1]) != [array.shape[axis] for axis in others]:
        raise Unsupported
    length = 2 * (array.shape[last] - 1) if sizes is None else sizes[-1]
    array = array.astype(np.promote_types(array.dtype, np.complex64))
    for place in {0, length // 2 * (1 - length % 2)}.intersection(range(array.shape[last])):
        plane = array[(slice(None),) * last + (slice(place, place + 1),)]
        mirrored = plane
        for axis in others:
            mirrored = cupy.roll(cupy.flip(mirrored, axis), 1, axis)
        plane[...] = (plane + mirrored.conj()) * 0.5
    return array


for _name in ("fft", "ifft", "rfft", "irfft"):
    for _suffix in ("", "2", "n"):
        implements(getattr(np.fft, _name + _suffix))(functools.partial(_transform, _name + _suffix))
