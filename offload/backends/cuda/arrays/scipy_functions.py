"""SciPy's functions that run on the device. A subpackage is registered once the user imports it."""

import functools
import importlib
import sys
import warnings
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from offload.backends.cuda.arrays import linalg, loops
from offload.backends.cuda.arrays.classes import Unsupported, is_device, plain
from offload.backends.cuda.arrays.conversions import common_dtype, host_value, operand
from offload.backends.cuda.arrays.fft_plans import with_plans
from offload.backends.cuda.arrays.fourier import fourier
from offload.backends.cuda.arrays.routine import (
    FLOATS,
    INEXACT,
    REAL,
    checked,
    forward_all,
    implementations,
    implements,
)
from offload.backends.cuda.arrays.run import current

_SPECIAL = """cbrt digamma entr erf erfc erfcinv erfcx erfinv exp10 exp2 expit expm1 gamma gammaln
huber k0 k1 kl_div log1p log_expit log_ndtr logit ndtr ndtri rel_entr xlogy"""
_BESSEL = "i0 i1 j0 j1 y0 y1"


def _with_limits(host: Any, device: Any) -> Any:
    """Wraps CuPy's function to give SciPy's values at infinities, where CuPy gives the limit."""
    with np.errstate(all="ignore"):
        low, high = host(np.array([-np.inf, np.inf])).tolist()

    def function(x: Any, *out: Any) -> Any:
        x = plain(x) if is_device(x) else x
        return loops.stored(
            cupy.where(x == -np.inf, low, cupy.where(x == np.inf, high, device(x))), out
        )

    return function


def _special(host: Any, device: Any) -> None:
    for name in f"{_SPECIAL} {_BESSEL}".split():
        ufunc, kernel = getattr(host, name), getattr(device, name)
        if type(ufunc) is np.ufunc:
            loops.counterparts[ufunc] = (
                _with_limits(ufunc, kernel) if name in _BESSEL.split() else kernel
            )
    forward_all(host, device, {"softmax log_softmax": "x"}, FLOATS)

    @implements(host.logsumexp)
    def logsumexp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        array, axis = checked(operand(a), FLOATS), host_value(axis)
        largest = array.max(axis, keepdims=True)
        shift = cupy.where(cupy.isfinite(largest), largest, 0)
        result = cupy.log(cupy.exp(array - shift).sum(axis, keepdims=True)) + shift
        return result if keepdims else result.squeeze(axis).copy()


def _finite(array: Any, check: bool) -> Any:
    """Returns `array`, or declines if it has over two axes or fails the `check` for finite values.

    SciPy raises for an infinity or a NaN, so the call goes to the host to raise that error.
    """
    current().before_wait()
    if array.ndim > 2 or (check and not cupy.isfinite(array).all()):
        raise Unsupported
    return array


def _linalg(host: Any, device: Any) -> None:
    def matrix(a: Any, check: bool) -> Any:
        return _finite(linalg.matrices(checked(operand(a), "lfdFD")), check)

    def right_side(b: Any, check: bool) -> Any:
        return _finite(checked(operand(b), "lfdFD"), check)

    @implements(host.solve)
    def solve(
        a: Any,
        b: Any,
        *,
        overwrite_a: bool = False,
        overwrite_b: bool = False,
        check_finite: bool = True,
        assume_a: Any = None,
    ) -> Any:
        square = matrix(a, check_finite)
        if assume_a in ("sym", "symmetric", "her", "hermitian", "pos", "positive definite"):
            lower = cupy.triu(square, 1).T  # Only the upper triangle counts.
            square = cupy.triu(square) + (lower if assume_a.startswith("sym") else lower.conj())
            if assume_a.startswith("pos"):
                linalg.cholesky(square)
        elif assume_a not in (None, "gen", "general"):
            raise Unsupported
        return linalg.solve(square, right_side(b, check_finite))

    @implements(host.inv)
    def inv(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
        return linalg.inv(matrix(a, check_finite))

    @implements(host.cholesky)
    def cholesky(
        a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
    ) -> Any:
        return linalg.cholesky(matrix(a, check_finite), upper=not lower)

    @implements(host.solve_triangular)
    def solve_triangular(
        a: Any, b: Any, trans: Any = 0, lower: bool = False, *, check_finite: bool = True
    ) -> Any:
        square, right = common_dtype(matrix(a, check_finite), right_side(b, check_finite))
        if trans not in (0, "N", 1, "T") or not square.diagonal().all():
            raise Unsupported
        return device.solve_triangular(square, right, trans, lower)

    @implements(host.lu_factor)
    def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
        return device.lu_factor(matrix(a, check_finite))

    @implements(host.lu_solve)
    def lu_solve(lu_and_piv: Any, b: Any, *, check_finite: bool = True) -> Any:
        factors, pivots = lu_and_piv
        factors, right = common_dtype(matrix(factors, False), right_side(b, check_finite))
        return device.lu_solve((factors, operand(pivots, np.int32)), right)

    @implements(host.norm)
    def norm(a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
        return linalg.norm(_finite(checked(operand(a), "dD"), True), ord, axis, keepdims)


def _fft(host: Any, device: Any) -> None:
    def transform(name: str, x: Any, *args: Any, workers: Any = None, **kwargs: Any) -> Any:
        kwargs.pop("overwrite_x", None)
        return fourier(name, x, args, kwargs)

    for name in [
        kind + rank for kind in ("fft", "ifft", "rfft", "irfft") for rank in ("", "2", "n")
    ]:
        implements(getattr(host, name))(functools.partial(transform, name))
    forward_all(host, device, {"dct idct dst idst dctn idctn dstn idstn": "x"}, FLOATS)
    _plan(host, "dct idct dst idst dctn idctn dstn idstn")
    for name in ("fftshift", "ifftshift", "fftfreq", "rfftfreq"):
        implementations[getattr(host, name)] = implementations[getattr(np.fft, name)]


def _fftpack(host: Any, device: Any) -> None:
    for name in ("fft", "ifft"):
        implements(getattr(host, name))(functools.partial(_by_length, name))
    for name in ("fft2", "ifft2", "fftn", "ifftn"):
        implements(getattr(host, name))(functools.partial(_whole, name))


def _by_length(name: str, x: Any, n: Any = None, axis: Any = -1) -> Any:
    return implementations[getattr(np.fft, name)](x, n, axis)


def _whole(name: str, x: Any) -> Any:
    return implementations[getattr(np.fft, name)](x)


def _plan(host: Any, names: str) -> None:
    for function in (getattr(host, name) for name in names.split()):
        implementations[function] = with_plans(implementations[function])


def _ndimage(host: Any, device: Any) -> None:
    filters = """gaussian_filter gaussian_filter1d gaussian_gradient_magnitude gaussian_laplace
    laplace prewitt sobel uniform_filter uniform_filter1d"""
    forward_all(host, device, {filters: "input"}, FLOATS)
    forward_all(host, device, {"convolve correlate convolve1d correlate1d": "input weights"}, "ldf")
    extremes = "maximum_filter minimum_filter median_filter"
    forward_all(host, device, {extremes: "input footprint"}, "?Bil")
    morphology = "binary_closing binary_dilation binary_erosion binary_opening"
    forward_all(host, device, {morphology: "input structure mask"}, "?")
    forward_all(host, device, {"map_coordinates": "input coordinates"}, "d")


def _signal(host: Any, device: Any) -> None:
    names = "convolve convolve2d correlate correlate2d fftconvolve"
    forward_all(host, device, {names: "in1 in2"}, INEXACT)
    _plan(host, names)

    def by_scipys_method(
        forward: Any, in1: Any, in2: Any, mode: Any = "full", method: Any = "auto"
    ) -> Any:
        """Convolves by the method that SciPy would choose, which for floats depends on shapes.

        The method matters, because direct sums and FFTs spread a NaN differently.
        """
        a, b = (checked(operand(each), INEXACT) for each in (in1, in2))
        if method == "auto":
            method = host.choose_conv_method(
                *[np.broadcast_to(x.dtype.type(), x.shape) for x in (a, b)], mode
            )
        return forward(a, b, mode, method)

    for function in (host.convolve, host.correlate):
        implementations[function] = functools.partial(by_scipys_method, implementations[function])


def _distance(host: Any, device: Any) -> None:
    @implements(host.cdist)
    def cdist(XA: Any, XB: Any, metric: Any = "euclidean") -> Any:
        a, b = (checked(operand(each), REAL).astype(float) for each in (XA, XB))
        if metric not in ("euclidean", "sqeuclidean") or a.shape[1:] != b.shape[1:] or a.ndim != 2:
            raise Unsupported
        total = cupy.zeros((len(a), len(b)))
        for first, second in zip(a.T, b.T, strict=True):
            total += cupy.square(first[:, None] - second)
        return cupy.sqrt(total) if metric == "euclidean" else total


def _sparse(host: Any, device: Any) -> None:
    importlib.import_module(f"{__package__}.scipy_sparse")


def _sparse_linalg(host: Any, device: Any) -> None:
    sparse = importlib.import_module(f"{__package__}.scipy_sparse")

    @implements(host.cg, maker=True)
    def cg(
        A: Any, b: Any, x0: Any = None, *, rtol: Any = 1e-5, atol: Any = 0.0, maxiter: Any = None
    ) -> Any:
        matrix, right = sparse.computing_form(A), checked(operand(b), "d")
        if matrix.dtype != right.dtype or right.ndim != 1:
            raise Unsupported
        current().before_wait()
        limits = dict(
            zip(("rtol", "atol", "maxiter"), host_value((rtol, atol, maxiter)), strict=True)
        )
        return device.cg(matrix, right, None if x0 is None else operand(x0, float), **limits)


_unread: dict[str, Callable[[Any, Any], None]] = {
    "special": _special,
    "linalg": _linalg,
    "fft": _fft,
    "fftpack": _fftpack,
    "ndimage": _ndimage,
    "signal": _signal,
    "spatial.distance": _distance,
    "sparse": _sparse,
    "sparse.linalg": _sparse_linalg,
}


def register(module: str) -> None:
    """Registers the subpackages of SciPy that a function of `module` may belong to."""
    for name, read in list(_unread.items()):
        if f"{module}.".startswith(f"scipy.{name}.") and f"scipy.{name}" in sys.modules:
            has_counterpart = name not in ("spatial.distance", "fftpack")
            # CuPy warns when its experimental modules are imported.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", FutureWarning)
                device = importlib.import_module(f"cupyx.scipy.{name}") if has_counterpart else None
            read(sys.modules[f"scipy.{name}"], device)
            _unread.pop(name, None)
