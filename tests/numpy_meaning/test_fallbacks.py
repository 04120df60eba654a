"""What runs on the host says so once, and its writes arrive or raise."""

import collections
import warnings

import numpy as np
import pytest
from agreement import disagreement, outcome, run_text, unbound
from numpy.testing import assert_array_equal as same

from offload import HostFallbackWarning, OffloadError, offload, profile

pytestmark = [
    pytest.mark.usefixtures("library"),
    pytest.mark.filterwarnings("ignore::offload.HostFallbackWarning"),
]


@offload(in_="x")
def unwrapped(x):
    for _ in range(3):
        y = np.unwrap(x)
    return y + np.unwrap(x)


def test_each_line_warns_once():
    first = unwrapped.__wrapped__.__code__.co_firstlineno
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        unwrapped(np.arange(4.0))
        same(unwrapped(np.arange(4.0)), [0, 2, 4, 6])
    assert [(w.category, w.filename, w.lineno - first) for w in seen] == [
        (HostFallbackWarning, __file__, 3),
        (HostFallbackWarning, __file__, 4),
    ]
    assert "numpy.unwrap" in str(seen[0].message)


def test_a_fallback_can_be_made_an_error():
    with warnings.catch_warnings():
        warnings.simplefilter("error", HostFallbackWarning)
        for _ in range(2):
            with pytest.raises(HostFallbackWarning):
                unwrapped(np.arange(4.0))


def test_a_profile_lists_fallbacks():
    with profile() as p:
        unwrapped(np.arange(128.0))
    found = sorted((f.name, f.calls, f.bytes_to_host, f.bytes_to_device) for f in p.fallbacks)
    assert found == [("numpy.unwrap", 1, 1024, 1024), ("numpy.unwrap", 3, 3072, 3072)]
    assert all(each.seconds > 0 for each in p.fallbacks)
    assert "numpy.unwrap" in repr(p) and "3.0 KiB" in repr(p)


def test_work_on_numbers_alone_is_no_fallback():
    def f(x):
        with np.errstate(all="ignore"):
            sizes = np.prod(x.shape), np.finfo(x.dtype).eps, np.issubdtype(x.dtype, np.floating)
        return sizes, np.sqrt(2.0), np.linspace(0, 1, 5), np.zeros(2, "U3"), np.hanning(4)

    assert disagreement(f, np.ones(3)) is None
    assert outcome(offload(f), np.ones(3))[1] == []


@pytest.mark.parametrize(
    "write",
    [
        lambda x: np.nanpercentile(x.reshape(2, 2), 50, axis=0, out=x[1:3]),
        lambda x: np.place(x[::-1], [True, False, True, False], [7, 8]),
        lambda x: np.trim_zeros(x).fill(9),
        lambda x: np.multiply.at(x, [1, 1], 3),
        lambda x: x.byteswap(inplace=True) is x,
    ],
)
def test_writes_on_the_host_arrive(write):
    assert disagreement(write, np.arange(4.0)) is None


def test_writes_to_a_host_array_arrive():
    def f(x):
        host = unbound("np.ones(4)")
        alias = host
        host += x
        np.multiply(x, host, out=host)
        host[:2] = x[2:]
        np.asarray(host)[3:] = -1
        return alias is host, alias.tolist()

    assert disagreement(f, np.arange(4.0)) is None


def test_a_list_that_the_host_reorders_is_reordered():
    def f(x):
        rows = list(x)
        np.random.default_rng(0).shuffle(rows)
        return rows

    assert disagreement(f, np.eye(5)) is None


def test_a_write_to_an_implicit_copy_raises():
    def zero_first(x, convert):
        unbound(convert)(x)[0] = 0

    with pytest.raises(ValueError, match="read-only"):
        offload(zero_first)(np.ones(2), "np.asarray")
    assert disagreement(zero_first, np.ones(2), "np.array") is None


def test_a_host_object_follows_the_array_that_it_holds():
    def f(x):
        masked = np.ma.masked_array(x, [0, 1, 0])
        x += 1
        x[2:] = x[:1] * 5
        return masked.sum()

    assert disagreement(f, np.ones(3)) is None


def test_a_write_through_a_host_object_raises():
    @offload
    def f(x):
        np.ma.masked_less(x, 0, copy=False)[0] = 5
        return x.sum()

    with pytest.raises(OffloadError, match="cannot reach the device"):
        f(np.ones(3))
    assert (
        offload(lambda x: np.ma.masked_less(x * 2, 0, copy=False).__iadd__(1).sum())(np.ones(3))
        == 9
    )


def test_other_operands_get_their_turn():
    class Wrapper:
        __array_ufunc__ = None

        def __radd__(self, other):
            return "mine"

    def f(x):
        return (
            x + Wrapper(),
            x * np.poly1d([1, 0])(x),
            x == collections.deque([1, 1]),
            x + np.ma.array(x),
        )

    assert disagreement(f, np.arange(2.0)) is None


def test_sparse_matrices_have_scipys_meaning(backend):
    sparse = pytest.importorskip("scipy.sparse")
    import scipy.sparse.linalg

    def f(given, counts, x):
        made = sparse.diags([1.0, -2.0, 1.0], [-1, 0, 1], shape=(5, 5))
        built = sparse.lil_matrix((5, 5))
        built[0, 1], built[2] = x[0], x
        stiff = (given - made.tocsr() * 2 + sparse.csr_matrix(built)).tocsc()
        y = stiff @ x
        y[0], y[1] = y[1], y[0]
        stiff[4, 0] = 3
        given.data *= 2
        return [
            *(y, made @ x, x @ given, given.T @ x, given * x, counts @ x, -given / 2, made),
            *(sparse.linalg.spsolve(stiff, x), stiff[1:3].toarray(), given.sum(0), stiff.nnz),
            *(sparse.issparse(made), isinstance(given, sparse.csr_matrix), given.diagonal()),
            sparse.coo_array((x, ([0, 0, 1, 1, 0], [0, 1, 0, 1, 0]))) @ x[:2],
            scipy.sparse.linalg.cg(given.T @ given, x, rtol=1e-14)[0],
        ]

    given = sparse.csr_matrix(np.diag(np.arange(1.0, 6)) + np.eye(5, k=2))
    counts = sparse.csr_array(np.eye(5, dtype=int))
    assert disagreement(f, given, counts, np.arange(1.0, 6)) is None


@pytest.mark.parametrize(
    "text",
    [
        "t = s.T; s.data *= 2; t @ x",
        "s.T.data[0] = 9; s",
        "a = sp.csr_array((x, np.arange(3), [0, 1, 3])); x *= 2; a @ x",
        "sp.csr_matrix(s).data[:] = 4; s",
        "s[0, 0] = 7; s *= 2; s @ x",
        "abs(twice), twice.max(), twice.power(2), twice @ x",
        "a = twice.copy(); a.sum_duplicates(); a.nnz, twice.nnz",
        "la.blas.dscal(2.0, x); x",
        "la.get_blas_funcs('axpy')(x + 1, x); x",
        "sp.linalg.splu(s.tocsc()).solve(x), sp.linalg.factorized(s.tocsc())(x)",
    ],
)
def test_scipy_shares_and_writes_arrays_as_on_the_host(text):
    sp = pytest.importorskip("scipy.sparse")
    import scipy.linalg
    import scipy.sparse.linalg

    def f(s, twice, x):
        return run_text(text, {"s": s, "twice": twice, "x": x, "sp": sp, "la": scipy.linalg})

    twice = sp.coo_array(([1.0, 2, -5], ([0, 0, 2], [1, 1, 0])), shape=(3, 3))
    assert disagreement(f, sp.csr_matrix(np.diag([1.0, 2, 4])), twice, np.ones(3)) is None


@pytest.mark.gpu
def test_a_sparse_product_stays_on_the_device():
    sparse = pytest.importorskip("scipy.sparse")

    def f(a, x):
        return a @ x, (2 * a).T @ x, x @ a, a.dot(np.outer(x, x))

    for form in ("csr", "csc", "coo"):
        given = sparse.random(30, 30, 0.2, form, random_state=0), np.arange(30.0)
        assert outcome(offload(f), *given)[1] == []
        assert disagreement(f, *given) is None
