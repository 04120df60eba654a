"""Elements and reductions are values, and host data works wherever NumPy takes it."""

import collections.abc
import copy
import ctypes
import fractions
import functools
import math
import numbers
import pickle
import threading

import numpy as np
import pytest
from agreement import disagreement, unbound
from numpy.testing import assert_array_equal as same
from support import PATIENCE

from offload import FREE, OffloadError, Var, offload, offload_transfer, resident, to_host

pytestmark = [
    pytest.mark.usefixtures("either"),
    pytest.mark.filterwarnings("error::offload.HostFallbackWarning"),
]


def object_at(address):
    """An object by a way that no analysis of the body could follow."""
    return ctypes.cast(address, ctypes.py_object).value


def test_a_swap_swaps_and_a_saved_pivot_stays():
    @offload
    def f(a):
        a[0], a[1] = a[1], a[0]
        pivot = a[2]
        a /= pivot
        total = a[0]
        for each in a[1:]:
            total += each
        return pivot, total

    a = np.array([2.0, 4.0, 2.0])
    assert f(a) == (2, 4)
    same(a, [2, 1, 1])


@pytest.mark.parametrize(
    "use",
    [
        lambda x, k: (np.zeros(k.max()), x[: k[1]], list(range(k[0], k.sum())), [0] * k[1]),
        lambda x, k: ("abcd"[k[1]], {1: "a", 3: "b"}[k[0]], {k[0], k[2]} == {1}, k[1] * (7,)),
        lambda x, k: (round(x[1]), round(x[1], 1), math.floor(x[1]), math.sqrt(x[1]), int(x[1])),
        lambda x, k: (f"{x[0]:.2f} {k[1]:3d} {x.sum()}", repr(x[1]), str(k), "%d" % k[1]),  # noqa: UP031
        lambda x, k: (
            isinstance(x[0], float),
            isinstance(k[0], numbers.Integral),
            np.isscalar(k[0]),
        ),
        lambda x, k: (
            isinstance(x[0], np.ndarray),
            isinstance(x, np.ndarray),
            type(x) is np.ndarray,
        ),
        lambda x, k: (hasattr(x[0], "__len__"), isinstance(x[0], collections.abc.Iterable)),
        lambda x, k: (x[0].is_integer(), str(fractions.Fraction(x[1])), max(x), sorted(k), 3 in k),
        lambda x, k: (pickle.loads(pickle.dumps(x)), copy.deepcopy([x, x[0]]), divmod(k[1], 2)),
        lambda x, k: (x.astype("f4")[0] * 2.0, k[0] / 2, x[0] + 1j, np.float32(2) * x[0], -k[0]),
    ],
)
def test_an_element_serves_as_a_number(use):
    assert disagreement(use, np.array([1.0, 2.75, -3.0]), np.array([1, 3, 1])) is None


def test_a_view_of_an_element_cannot_change_it():
    @offload
    def f(a):
        first = a[0]
        for view in (first.reshape(1), np.atleast_1d(first), np.asarray(first), first[None]):
            view[...] = 9
        with pytest.raises(TypeError):
            first[...] = 9
        return first

    assert f(np.ones(2)) == 1


def test_a_row_that_an_element_picks_is_a_view():
    @offload
    def f(m):
        row = m[m[:, 0].argmax()]
        row *= 10

    m = np.array([[1.0, 2], [3, 4]])
    f(m)
    same(m, [[1, 2], [30, 40]])


@pytest.mark.parametrize("shift", [1, -1, 4096])
def test_an_overlapping_assignment_shifts(shift, backend):
    def move(a):
        ends = slice(abs(shift), None), slice(-abs(shift))
        a[ends[shift < 0]] = a[ends[shift > 0]]

    assert disagreement(move, np.arange(20e6 if backend == "cuda" else 1e4)) is None


def test_of_many_duplicate_indices_the_last_wins():
    def scatter(a, index, values):
        a[index] = values

    index = np.random.default_rng(0).integers(-50, 50, 200_000)
    assert disagreement(scatter, np.zeros(50), index, np.arange(2e5)) is None


@functools.lru_cache
def window(n):
    return np.hanning(n)


def test_host_arrays_mix_with_device_arrays():
    def f(x):
        host = unbound("np.arange(4.0)")
        x += host
        x[:2] = host[2:]
        return host * x, np.dot(host, x), np.concatenate([host, x]), x * window(4), x[host > 1]

    assert disagreement(f, np.ones(4)) is None


def test_code_that_is_not_rebound_takes_a_device_array_for_numpys():
    describe = "lambda x: (isinstance(x, np.ndarray), np.sum(np.sin(x)), np.roll(x, 1))"
    assert disagreement(lambda x: unbound(describe)(x), np.arange(4.0)) is None


def test_to_host_gives_a_copy_that_is_numpys():
    @offload
    def f(x):
        copies = to_host(x), to_host(x.T), to_host(x.sum()), to_host([x[0, 0], 5])
        copies[0][...] = 7
        return [(type(each).__module__, each.tolist()) for each in copies]

    x = np.array([[1.0, 2]])
    assert f(x) == [("numpy", each) for each in ([[7, 7]], [[1], [2]], 3, [1, 5])]
    same(x, [[1, 2]])
    same(to_host([1, 2]), [1, 2])


def test_a_present_array_from_anywhere_means_its_device_copy(either):
    weights = np.ones(4)
    address = id(weights)

    @offload
    def f(x):
        found = object_at(address)
        if either == "numpy":  # NumPy's own arrays cannot notice what they are mixed with
            return (x * to_host(found)).sum()
        np.add(found[1:], x[1:], out=found[1:])
        return (x * found).sum()

    with resident(inout=weights):
        offload(lambda w: w.fill(5), signal=True)(weights)
        assert f(np.ones(4)) == (20 if either == "numpy" else 23)
        same(weights, 1)
        offload_transfer(out=weights)
    assert weights.sum() == (20 if either == "numpy" else 23)


def test_an_array_that_is_partly_present_is_refused():
    weights = np.ones(4)
    address = id(weights)
    with resident(in_=weights[:2]), pytest.raises(OffloadError, match="part"):
        offload(lambda: to_host(object_at(address)))()


def test_a_read_only_argument_stays_so():
    frozen = np.ones(3)
    frozen.flags.writeable = False
    for write in (lambda a: a.fill(2), lambda a: a.__iadd__(1), lambda a: np.exp(a, out=a[::-1])):
        with pytest.raises(ValueError, match="read-only"):
            offload(write)(frozen)


def test_records_are_read_and_written_by_field():
    def f(p):
        before = p["x"]
        p["x"] += p["mass"]
        before[1] *= 2
        p[0]["mass"] = 9
        return p["x"].sum(), p[1]["x"], p[p["mass"] > 2]["x"], p[::-1].copy()["mass"]

    for align in (True, False):
        dtype = np.dtype([("id", "u1"), ("x", "f8"), ("mass", "f4")], align=align)
        assert disagreement(f, np.array([(1, 2, 3), (4, 5, 1)], dtype)) is None


def test_a_body_keeps_the_device_copy_that_it_has_met_until_it_ends():
    weights, met, freed = np.ones(4), threading.Event(), threading.Event()

    @offload(signal=True, detach=True)
    def twice():
        first = to_host(object_at(address)).sum()
        met.set()
        assert freed.wait(PATIENCE)
        return first, to_host(object_at(address)[1:]).sum()

    address = id(weights)
    offload(inout="w : ALLOC")(lambda w: None)(weights)
    offload(lambda w: w.fill(5))(weights)
    job = twice()
    assert met.wait(PATIENCE)
    freeing = offload_transfer(nocopy=Var(weights, FREE), signal=True)
    freed.set()
    assert job.result() == (20, 15)
    freeing.wait()
