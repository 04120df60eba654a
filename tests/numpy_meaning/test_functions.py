"""Every function that runs on the device, beside NumPy's or SciPy's, over dtypes and odd values."""

import numpy as np
import pytest
from agreement import disagreement, outcome, run_text

from offload import offload, shutdown

pytestmark = pytest.mark.usefixtures("library")

DTYPES = ["?", "u1", "i4", "i8", "f4", "f8", "c16"]
ALL_DTYPES = [*DTYPES, "i1", "u8", "f2", "c8"]


def samples(dtype):
    """v, w: vectors. m, n: matrices. s: square. t: three axes. z: special values. e: empty."""
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)

    def make(*shape):
        values = rng.normal(size=shape) * 3
        if dtype.kind == "c":
            values = values + 1j * rng.normal(size=shape)
        return (
            values > 0 if dtype.kind == "b" else abs(values) if dtype.kind == "u" else values
        ).astype(dtype)

    arrays = {"v": make(8), "w": make(8), "m": make(4, 6), "n": make(4, 6), "t": make(2, 3, 4)}
    arrays |= {"s": (make(4, 4) + 9 * np.eye(4)).astype(dtype), "e": make(0, 3), "z": make(8)}
    if dtype.kind in "fc":
        arrays["z"][:6] = 1, np.nan, -np.inf, -0.0, np.inf, 0
    return arrays | {"k": np.array([3, 0, 3, 1, 0, 2, 3, 3]), "b": rng.random(8) < 0.5}


def statements(text):
    return [line.strip() for row in text.strip().splitlines() for line in row.split(" | ")]


# With doubles, none of these may fall back.
ON_DEVICE = statements("""
    np.convolve(np.r_[z[:2], np.ones(4000)], np.ones(3000)) | np.convolve(v[:4], w, "same")
    np.correlate(v, w[:4], "same") | np.correlate(v[:3], w, "same") | np.correlate(v[:2], w)
    np.diff(m, prepend=0, append=n[:, :1]) | np.histogram(v, w := np.sort(w.real))[1] is w
    v.sum() | m.sum(0) | t.sum((0, 2), keepdims=True) | np.sum(m, axis=-1, dtype=complex) | z.sum()
    np.sum(v, where=b) | np.sum(v, initial=2) | m.prod(1) | np.prod(v, where=b, initial=2) | v.max()
    z.max() | z.min() | m.min(0) | np.max(v, where=b, initial=0) | np.amin(m, 1, initial=1)
    m.any(0) | z.all() | np.all(v, where=b) | np.any(t, (0, 1)) | np.ptp(m, 1) | m.T.sum(1)
    v.mean() | m.mean(0, keepdims=True) | np.mean(v, where=b) | m.std(1) | v.var(ddof=1) | z.std()
    np.var(v, where=b) | np.std(m, axis=0, ddof=1, keepdims=True) | np.average(v) | v.var(ddof=9)
    np.average(m, 1, np.arange(1.0, 7)) | v.argmax() | m.argmin(0) | z.argmax() | z.argmin()
    m.T.argmax() | t.argmax(1, keepdims=True) | k.argmax() | np.count_nonzero(m, 1) | m.T.argmin(0)
    np.count_nonzero(z) | np.nansum(z[:2]) | np.nanmean(z[:2]) | np.nanmax(z) | np.nanmin(z)
    np.nanstd(z[[0, 1, 6]]) | np.nanvar(m, 0) | np.nanprod(z[:2]) | np.nanargmax(z)
    np.nancumsum(z) | np.nanargmin(m, 1) | v.cumsum() | m.cumsum(0) | np.cumsum(m.T)
    np.cumprod(m, 1) | z.cumsum() | np.add.reduce(m) | np.maximum.reduce(m, 1)
    np.logical_xor.reduce(m) | np.fmin.reduce(z) | np.maximum.accumulate(z)
    np.minimum.accumulate(m, 1) | np.add.accumulate(m) | v[0].sum() | np.logaddexp.reduce(v)
    np.logical_or.accumulate(v) | np.multiply.outer(v, m) | np.trace(s, 1) | np.median(v)
    np.median(m, 0) | np.median(z) | np.median(t, (0, 2), keepdims=True) | np.percentile(v, 30)
    np.percentile(m, [0, 25, 99.5], 1) | np.quantile(t, 0.7, keepdims=True) | np.cov(m)
    np.cov(v, w) | np.corrcoef(m.T) | np.corrcoef(v, w) | np.cov(m, rowvar=False)
    np.add(v, w, out=(w,)) | np.add(v, w, out=(None,)) | np.add(v[:-1], 1, out=(v[1:],))
    np.add(v, w, out=w) | np.multiply(v, 2, v) | np.divide(v, k, out=np.zeros(8), where=k != 0)
    np.add(v, 1, dtype=complex) | np.sqrt(abs(v), out=np.zeros(8, "f4")) | np.add(v[:-1], 1, v[1:])
    v += w; v | v[1:] += v[:-1]; v | s += s.T; s | v *= 2; v | v /= 2; v | v **= 2; v | s @= s; s
    v + [1, 2, 3, 4, 5, 6, 7, 8] | range(8) * v | v ** 2 | abs(v) ** 0.5 | v ** -1 | 2 ** abs(v)
    -v | divmod(v, 3) | np.modf(v) | np.frexp(v) | np.ldexp(v, k) | v == None | v[0] + v[1] * 2
    v ** 3 | np.clip(v, -1, 2) | v.clip(max=1) | np.clip(z, w, 3) | np.clip(v, 0, None, out=v)
    z.round() | np.round(v * 1.37, 1) | np.round(v * 37, -1) | np.nan_to_num(z) | np.sinc(v)
    np.angle(z) | np.nan_to_num(z, False, 7, 8, 9) | np.isclose(z, z[::-1]) | np.allclose(v, v)
    np.isposinf(z) | np.isclose(z, z, equal_nan=True) | np.array_equal(v, w) | np.array_equal(v, m)
    np.isreal(v) | np.where(b, v, w) | np.where(b, v, 0) | np.where(v, 1.5, w) | np.where(b)
    np.where(b, 1, 2) | np.select([b, k == 3], [v, w], 5) | v.nonzero() | np.argwhere(m)
    np.flatnonzero(z) | v.real | v.imag | v.conj() | np.real(v) | v.astype(int) | v.astype("f4")
    (v * 40).astype("u1") | m.T.copy() | np.array(m.T, ndmin=3) | np.asarray(v) is v
    np.array([v, w]) | np.asarray(v[0]) | np.array([[v[0], 0], [1, w[1]]])
    np.array([v[0], 2], complex) | np.ascontiguousarray(m.T)
    np.asfortranarray(m).flags.f_contiguous | np.zeros_like(m.T).strides | np.ones_like(t, int)
    np.full_like(v, 2.7) | np.full((2, 8), v) | np.full(3, -0.0) | np.zeros(k[0]) | np.eye(3, 4, 1)
    np.identity(k.max()) | np.arange(2, 17, 3) | np.arange(0, 1, 0.1) | np.arange(0.1, 900, 0.1)
    np.linspace(-1, 2, 5000) | np.linspace(0, 1, 5000, False) | np.linspace(0, v.max(), 7)
    np.meshgrid(v, m[0]) | np.meshgrid(v, k, w[:2], indexing="ij", sparse=True) | np.mgrid[:3, :2]
    np.ogrid[0:1:3j] | np.indices((2, 3)) | np.hanning(6) | np.fft.fftfreq(6, 0.1) | np.tri(3)
    m.reshape(3, -1) | m.T.reshape(24) | m.reshape((6, 4), order="F") | m[:, ::2].reshape(2, 2, 3)
    m.T.ravel() | m.ravel("F") | m.T.flatten("K") | t.transpose(1, 0, 2) | t.swapaxes(0, 2) | t.mT
    np.moveaxis(t, 0, -1) | np.expand_dims(m, (0, 2)) | m[:1].squeeze() | np.flip(t, 1)
    np.rot90(m) | np.split(v, [2, 5]) | np.array_split(m, 3) | np.broadcast_to(v, (2, 8))
    np.atleast_2d(v, v[0]) | np.broadcast_arrays(v[:, None], w) | s.diagonal(-1) | np.diag(s)
    np.diag(v, 1) | v.view("u1") | np.lib.stride_tricks.sliding_window_view(v, 3) | np.shape(m)
    np.result_type(v, 1.0) | v.item(2) | np.shares_memory(v, v[::2]) | np.isscalar(v[0])
    np.iscomplexobj(v) | m.T.flat[3:9] | v.tolist() | m.T.flat[[1, 7]] = 1; m | np.flip(v)[0] = 1; v
    m.ravel()[3] = 0; m | m.T.reshape(-1)[0] = 1; m | np.concatenate([v, w, k])
    np.concatenate((m, n), 1) | np.concatenate([m, v], None) | np.vstack(m) | np.stack([m, n], -1)
    np.vstack([m, n[0]]) | np.hstack([v, 1, [2, 3]]) | np.dstack((m, n)) | np.column_stack([v, w])
    np.append(v, 1) | np.append(m, n, 0) | np.concatenate([e, m[:, :3]])
    np.block([[m, s], [n, np.eye(4)]]) | np.block([v, 1]) | np.r_[0, v, 1:3] | np.c_[v, w]
    np.tril(m) | np.insert(v, 2, 7) | np.insert(m, 1, m[:, 0], 1) | np.insert(v, [5, 1, 1], w[:3])
    np.triu(t, 1) | np.insert(m, [1], [[7], [8], [9], [0]], 1) | np.insert(m, slice(0, 4, 2), 3, 0)
    np.delete(v, -1) | np.delete(m, [0, 2], 1) | np.delete(v, b) | np.repeat(v, 2)
    m.repeat(k[:4], 0) | np.tile(m, (2, 1)) | np.tile(v, 1) | np.roll(v, 3)
    np.roll(m, (1, -2), (0, 1)) | np.roll(m, 0) | np.resize(v, (3, 5)) | np.pad(m, 1)
    np.pad(m, ((1, 2), (0, 3)), "wrap") | np.pad(v, 2, constant_values=(1, 0))
    np.pad(m, 2, "reflect") | np.pad(v, 9, "edge") | np.pad(m, (1, 2), mode="symmetric")
    np.take(v, k) | m.take([1, -1], 1) | np.take(v, k * 9, mode="clip")
    v.take(k - 20, mode="wrap") | np.take_along_axis(m, k[:4, None], 1)
    np.put_along_axis(m, k[:4, None], 1, 1) | m[np.ix_(k, k)] | np.put(v, k, w[:3])
    np.putmask(v, b, w[:3]) | np.copyto(v, w, where=b) | np.copyto(v[1:], v[:-1])
    np.place(v, b, w[:3]) | np.fill_diagonal(m, v[:3]) | v.fill(1) | np.compress(b, v)
    np.extract(b, v) | np.diagflat(v) | np.add.at(v, k, w) | np.subtract.at(m, (k, k), 1)
    np.maximum.at(v, k, z) | np.minimum.at(m, k, n[0]) | np.unravel_index(k * 5, (4, 6))
    np.unravel_index(m.argmax(), m.shape) | np.triu_indices_from(s)
    np.ravel_multi_index((k, k), (4, 6)) | np.sort(z) | np.sort(m, 0) | m.sort(); m
    np.sort(m, None) | np.argsort(z, kind="stable") | m.argsort(0, stable=True)
    np.partition(v, 3)[3] | np.lexsort((v, k)) | v[np.argpartition(v, 2)[2]]
    np.searchsorted(np.sort(v), w, "right") | np.sort(z).searchsorted(z)
    np.digitize(v, [-1, 0, 2]) | np.unique(v) | np.unique(m, True, True, True) | np.isin(k, [0, 2])
    np.union1d(k, k + 2) | np.bincount(k, v, 6) | np.bincount(k) | np.histogram(v)
    np.histogram(k, 3) | np.histogram(v, [-2, 0, 1, 5], density=True)
    np.histogram(m, 4, (-1, 3), weights=n) | np.histogram2d(v, w, (3, 2))
    np.histogram2d(v, w, 3, [[-2, 2], [0, 1]], None, v) | np.interp(v, np.arange(8) - 4, w)
    np.interp(0.5, k.cumsum(), v, 1, 2) | np.interp(z, [0, 1], [2, 3]) | np.diff(v)
    np.diff(m, 2, 0) | np.gradient(v, 0.5) | np.gradient(m) | np.trapezoid(m, dx=0.5)
    np.gradient(m, 2, axis=1, edge_order=2) | np.trapezoid(v, w) | np.convolve(v, w[:3], "same")
    np.correlate(v, w[:4], "full") | np.convolve(v[:2], w, "valid") | np.polyval(v[:3], m)
    np.correlate(v[:4], w, "same") | np.cross(m[:, :3], n[:, 3:]) | np.outer(v, m) | np.kron(s, m)
    v @ w | s @ m | v[:4] @ m | t @ s | m.T.dot(s) | np.dot(v, 2) | np.dot(t, s) | np.vdot(m, n)
    np.inner(m, n) | np.tensordot(t, s, 1) | np.tensordot(m, n) | np.vecdot(m, n) | s @ k[:4]
    np.matmul(s, m, out=n) | np.einsum("ij,kj->ik", m, n) | np.einsum("ii", s)
    np.einsum("ii->i", s) | np.einsum("...j,j", t, v[:4], optimize=True)
    np.linalg.multi_dot([s, m, n.T]) | np.linalg.inv(s) | np.linalg.solve(s, m)
    np.linalg.solve(s, v[:4]) | np.linalg.solve([s, s.T], v[:4]) | np.linalg.det(s)
    np.linalg.slogdet(s) | np.linalg.cholesky(s @ s.conj().T) | np.linalg.matrix_power(s, 3)
    np.linalg.cholesky(s @ s.conj().T, upper=True) | np.linalg.norm(m) | np.linalg.norm(v, 1)
    np.linalg.norm(m, axis=1, keepdims=True) | np.linalg.norm(m, np.inf) | np.linalg.norm(v, 3)
    np.linalg.eigh(s) | np.linalg.svd(m) | np.linalg.qr(m) | np.linalg.inv([s, s.T])
    big = np.kron(np.eye(33), s); np.linalg.eigvalsh(big), np.linalg.svd(big, compute_uv=False)
    big = np.kron(np.eye(33), s); np.linalg.pinv(big)[:4, :4], np.matmul(*np.linalg.qr(big))[:4, :4]
    big = np.kron(np.eye(33), s); x, u = np.linalg.eigh(big, "U"); ((u * x) @ u.conj().T)[:4, :4]
    np.fft.fft(v) | np.fft.ifft(m, 5, 0) | np.fft.rfft(v, norm="ortho") | np.fft.irfft(v)
    np.fft.fft2(m) | np.fft.ifftn(t, axes=(0, 2)) | np.fft.rfft2(m.T) | np.fft.irfft2(m + 1j * n)
    np.fft.fftshift(m) | np.fft.irfftn(t * (1 + 2j), (2, 3, 7), (0, 1, 2))
    np.fft.irfft(m * 1j, 6, 0) | np.fft.rfftn(t) | np.fft.ifftshift(t, 1)
    np.fft.fftn(m, (3, 8), (0, 1)) | np.fft.rfftn(t, axes=(2, 0))
""")

# These fall back, raise, or both.
ELSEWHERE = statements("""
    np.diff(v, 0) is v | np.diff(v, 9) | np.diff(v, -1)
    e.sum(0) | e.max() | e.mean() | e.argmax() | np.sort(e) | e @ e.T | np.max(e, initial=1)
    e.std(0) | m.sum(2) | m.sum((0, 0)) | m.sum([0]) | v.sum(0.0) | np.max(v, where=b)
    m.sum(out=np.zeros(3)) | v + m | v @ m | np.dot(v, m) | v + "a" | v + None | v.reshape(3, 3)
    v.reshape(2.0, 4) | v[1.0] | v[8] | v[1.0:] | v[0, 0] | v[k + 5] | v[[9]] | v[b[:3]] | v[v]
    v[k - 9] = 0; v | v[:2] = w; v | v[0] = w[:2]; v | v[0] = 300; v | v[0] = np.nan; v
    v[0] = 1j; v | v[:] = "a"; v | v[b] = w; v | v += 1.5; v | v += 1j; v | v + 300 | v < -1
    v == 2**70 | v ** -2 | k ** (k - 1) | v // 0 | v % 0 | np.concatenate([v, m])
    np.stack([v, w[:2]]) | np.array([v, w[:2]]) | np.concatenate([v[0], v[1]])
    np.linalg.inv(np.ones((3, 3)) * v[0]) | np.linalg.solve(s * 0, m) | np.linalg.cholesky(-s * 1.0)
    np.linalg.inv(m) | np.linalg.solve(s, v) | np.linalg.inv([s, s * 0]) | np.linalg.det(s * 0)
    np.linalg.solve([s, s * 0], m) | np.linalg.cholesky([s @ s.T, s * 0]) | np.linalg.norm(m, 2)
    np.linalg.eigvals(s) | np.linalg.lstsq(m.T, v[:6]) | np.polyfit(v, w, 1) | np.linalg.norm(t, 1)
    np.take(v, k + 5) | np.take(v, v) | np.put(v, [8], 1) | np.delete(v, 8) | np.insert(v, 9, 1)
    np.broadcast_to(v, (2, 8))[0] = 1; v | s.diagonal()[0] = 1; s | v[0][...] = 1; v | len(v[0])
    v.flags.writeable = False; v[0] = 1; v | bool(v) | float(v) | range(v[0]) | np.zeros(v[0])
    hash(v) | np.zeros(-1) | np.arange(0, 1, 0) | np.split(v, 3) | np.unravel_index(k * 9, (2, 2))
    m.squeeze(0) | np.bincount(k - 1) | np.histogram(z) | np.histogram(v, "auto")
    np.percentile(v, 101) | np.unique(z) | np.nanargmax(z[1:2]) | np.unique(m, axis=0)
    np.pad(v, 20, "reflect") | np.pad(v, -1) | v.repeat(-1) | np.pad(v, 2, "mean")
    np.gradient(v, np.arange(8) ** 2) | np.add.reduceat(v, [0, 3, 2]) | np.diff(v[0])
    np.subtract.reduce(m) | np.multiply.at(v, k, w) | np.choose(k, [v, w, v, w])
    np.apply_along_axis(lambda row: row.max() - np.ones(2), 1, m) | np.vectorize(lambda x: 2 * x)(v)
    np.piecewise(v, [b], [lambda x: x * 2, 1]) | np.ma.masked_less(v, 0).mean() | v.astype(str)
    v.astype(np.longdouble).sum() | v.astype(object) | np.asmatrix(s) * s | np.array2string(m)
    repr(v) | np.partition(v, 9) | np.average(v, weights=w * 0) | np.fft.fft(v, 0)
    np.einsum("ij,j", m, v) | np.cross(v, w) | np.interp(v, v[:2], w) | np.searchsorted(m, 1)
    np.sort(v, kind="fast") | v.dot(m) | np.isin(v, w) | np.clip(v, -300, 300) | np.where(b, v, 300)
    np.round(v, 30) | v.byteswap() | np.place(v, b, []) | np.roll(e, 1) | np.roll(v, 1.5)
    np.tile(v, -1) | np.diag(t) | np.trace(v) | np.copyto(k, v) | np.eye(2.0)
""")

IN_SCIPY = statements("""
    scipy.signal.convolve(z.real, w[:2].real) | scipy.signal.correlate(m, s[:2, :2], "same")
    scipy.linalg.solve(s, m) | scipy.linalg.solve(s @ s.conj().T, v[:4], assume_a="pos")
    scipy.linalg.solve(s, m, assume_a="sym") | scipy.linalg.inv(s) | scipy.linalg.norm(m)
    scipy.linalg.cholesky(s @ s.conj().T) | scipy.linalg.solve_triangular(s, m, lower=True)
    scipy.linalg.lu_solve(scipy.linalg.lu_factor(s), v[:4]) | scipy.linalg.lu_factor(s[::-1])
    scipy.linalg.solve_triangular(s, v[:4], "T") | scipy.fft.fft2(m, workers=2) | scipy.fft.irfft(v)
    scipy.fft.dct(v) | scipy.fft.idctn(m, norm="ortho") | scipy.fft.dst(m, 3, axis=0)
    scipy.fft.fftshift(v) | scipy.fftpack.fft(v) | scipy.fftpack.ifft2(m)
    scipy.special.softmax(m, 1) | scipy.special.logsumexp(m, 0) | scipy.special.log_softmax(v)
    scipy.special.logsumexp(z[2:4]) | scipy.ndimage.laplace(m)
    scipy.ndimage.gaussian_filter(m, 1.2) | scipy.ndimage.uniform_filter(m, 3, mode="wrap")
    scipy.ndimage.sobel(m, 0) | scipy.ndimage.convolve(m, s[:3, :2], mode="constant", cval=1)
    scipy.ndimage.correlate1d(m, [1, 2, 4], 0)
    scipy.ndimage.gaussian_laplace(m, 1, mode="nearest") | scipy.ndimage.median_filter(k, 3)
    scipy.ndimage.maximum_filter(k, 3) | scipy.ndimage.binary_dilation(b)
    scipy.ndimage.binary_opening(m.real > 0)
    scipy.ndimage.map_coordinates(m, [[0.5, 2], [1.2, 4]], order=1)
    scipy.signal.convolve(v, w[:3], "same") | scipy.signal.convolve2d(m, s[:3, :3], "same", "wrap")
    scipy.signal.fftconvolve(m, s) | scipy.signal.correlate(v, w)
    scipy.signal.correlate2d(m, s[:2, :2], "same")
    scipy.signal.convolve2d(m, s[:2, :3], "same", "symm") | scipy.spatial.distance.cdist(m, n)
""")

SCIPY_ELSEWHERE = statements("""
    scipy.linalg.solve(s * 0, m) | scipy.linalg.solve(s, z[:4]) | scipy.linalg.expm(s / 9)
    scipy.linalg.solve(-s * 1.0, m, assume_a="pos") | scipy.linalg.solve_triangular(s * 0, m)
    scipy.special.jv(1.5, abs(v)) | scipy.stats.norm.cdf(v) | scipy.stats.norm(1, 2).pdf(v)
    scipy.interpolate.CubicSpline(np.arange(8), v)(abs(w)) | scipy.ndimage.laplace(m, output=n)
    scipy.optimize.brentq(lambda x: np.sum(k - x), -9, 9) | scipy.fft.dct(v, 1)
    scipy.fft.dct(v, 4)
    scipy.integrate.solve_ivp(lambda t, y: -y * np.abs(w[:2]), (0, 1), v[:2]).y[:, -1]
    scipy.signal.lfilter(*scipy.signal.butter(2, 0.3), v) | scipy.spatial.KDTree(m).query(n)
    scipy.ndimage.gaussian_filter1d(z, 0.2) | scipy.stats.linregress(k, v).slope
    scipy.ndimage.label(b)
""")


def scipy_modules():
    pytest.importorskip("scipy")
    import scipy.fft
    import scipy.fftpack
    import scipy.integrate
    import scipy.interpolate
    import scipy.linalg
    import scipy.ndimage
    import scipy.optimize
    import scipy.signal
    import scipy.spatial
    import scipy.special
    import scipy.stats

    return scipy


def body_of(text, scipy=None):
    return lambda arrays: run_text(text, {**arrays, "scipy": scipy})


def differences(body, dtypes, make=samples, slack=4):
    found = {dtype: disagreement(body, make(dtype), slack=slack) for dtype in dtypes}
    return {dtype: text for dtype, text in found.items() if text}


def fallbacks(body):
    shutdown()  # a line warns only once
    result, warned = outcome(offload(body), samples("f8"))
    return [result] if isinstance(result, Exception) else warned


@pytest.mark.parametrize("text", ON_DEVICE)
def test_on_the_device(text):
    assert not (found := differences(body_of(text), DTYPES)), found
    assert not (found := fallbacks(body_of(text))), found


@pytest.mark.parametrize("text", ELSEWHERE)
def test_errors_and_fallbacks(text):
    assert not (found := differences(body_of(text), DTYPES)), found


@pytest.mark.parametrize("text", IN_SCIPY + SCIPY_ELSEWHERE)
def test_scipy(text):
    body = body_of(text, scipy_modules())
    assert not (found := differences(body, ["i8", "f4", "f8", "c16"])), found
    assert text not in IN_SCIPY or not (found := fallbacks(body)), found


def edge_values(dtype):
    """Two arrays that pair every special value of the dtype with every other."""
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values = [0, 1, 2, 3, 7, 64, 100, limits.max] + [-1, -2, -7, limits.min] * (
            dtype.kind == "i"
        )
    elif dtype.kind == "c":
        values = [0, 1, -1, 2, 1j, -2j, 0.5 + 0.25j, -1.5 + 2j, 3 - 0.1j]
    else:
        values = [0, -0.0, 1, -1, 0.1, 0.5, -2.5, 3, 7.5, 100, np.inf, -np.inf, np.nan]
    values = np.array(values, dtype)
    return {"x": values.repeat(len(values)), "y": np.tile(values, len(values))}


UFUNCS = sorted({f.__name__ for f in vars(np).values() if type(f) is np.ufunc and not f.signature})


@pytest.mark.parametrize("name", UFUNCS)
def test_ufunc(name):
    call = f"np.{name}(x)" if getattr(np, name).nin == 1 else f"np.{name}(x, y)"
    assert not (found := differences(body_of(call), ALL_DTYPES, edge_values)), found


@pytest.mark.parametrize(
    "name", ["add", "divide", "floor_divide", "power", "less", "equal", "arctan2", "maximum"]
)
@pytest.mark.parametrize(
    "other",
    ["2", "-1", "0.1", "1j", "True", "np.float32(0.1)", "np.uint64(3)", "(y > 1).astype('i2')"],
)
def test_promotion(name, other):
    body = body_of(
        f"np.{name}(x, {other}), np.{name}(x, {other})"
    )  # the second takes the short way
    assert not (found := differences(body, ["?", "u1", "i8", "u8", "f4"], edge_values)), found


SPECIAL = """cbrt digamma entr erf erfc erfcinv erfcx erfinv exp1 exp10 exp2 expit expm1 gamma
gammaln huber i0 i1 j0 j1 k0 k1 kl_div log1p log_expit log_ndtr logit ndtr ndtri rel_entr xlogy
y0 y1"""


@pytest.mark.parametrize("name", SPECIAL.split())
def test_special_function(name):
    scipy = scipy_modules()
    operands = "x" if getattr(scipy.special, name).nin == 1 else "x, y"
    body = body_of(f"scipy.special.{name}({operands})", scipy)
    assert not (found := differences(body, ["f4", "f8", "c16"], edge_values)), found
