"""Containers of arrays, as operands and as results."""

import collections
import dataclasses
import functools
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpy.testing import assert_array_equal as same

from offload import (
    Buffer,
    ClauseError,
    is_present,
    offload,
    pragma,
    present,
    register_type,
    resident,
)

Pair = collections.namedtuple("Pair", "u v")


@dataclasses.dataclass
class Fields:
    u: object
    v: object
    dt: float = 0.5


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    u: object
    v: object


class Wave:
    STENCIL = np.array([1.0, 2.0, 3.0])

    def __init__(self):
        self.u, self.v, self.steps = np.arange(3.0), np.zeros(3), 0
        self.labels = np.array(["a", "b", "c"])
        self.advance = self.level

    @offload
    def step(self):
        self.v[:] = self.u + self.increment()
        self.u, self.v = self.v, self.u
        self.steps += 1

    def increment(self):
        return np.ones(3) * self.level()

    def level(self):
        return np.ones_like(self.u)


def test_containers_are_mapped_leaf_by_leaf(moved):
    for make, parts in [
        (lambda u, v: [u, 3, v], lambda c: (c[0], c[2])),
        (lambda u, v: (u, [(v,)]), lambda c: (c[0], c[1][0][0])),
        (lambda u, v: {"u": u, 2: v, "n": None}, lambda c: (c["u"], c[2])),
        (lambda u, v: collections.defaultdict(list, u=u, v=v), lambda c: (c["u"], c["v"])),
        (Pair, lambda c: (c.u, c.v)),
        (Fields, lambda c: (c.u, c.v)),
        (Frozen, lambda c: (c.u, c.v)),
    ]:

        def f(container, parts=parts):
            u, v = parts(container)
            v += u
            return type(container)

        u, v = np.ones(2), np.ones(2)
        container = make(u, v)
        assert offload(f)(container) is type(container)
        assert moved() == (32, 32)
        offload(in_="container")(f)(container)
        assert moved() == (32, 0)
        same(v, 2)
        assert parts(container)[1] is v


def test_clauses_name_parts_of_a_container(moved):
    @offload(in_="s.u, d['k'][0]", out="s.v[:2]")
    def f(s, d):
        s.v[:] = s.u[:2] * d["k"][0][0]
        d["k"][1] += 1

    for kind in (Fields, Pair, lambda u, v: types.SimpleNamespace(u=u, v=v)):
        s, d = kind(np.ones(3), np.zeros(3)), {"k": [np.full(1, 5.0), np.zeros(1)]}
        f(s, d)
        same(s.v, [5, 5, 0])
        same(d["k"][1], 1)
        assert moved() == (24 + 8 + 8, 16 + 8)


def test_a_clause_opens_any_object_that_it_names(moved):
    def f(s):
        s.inner.p[:2] += 1
        return [s.inner]

    s = types.SimpleNamespace(inner=types.SimpleNamespace(p=np.zeros(3)))
    pragma("#pragma offload target(mic) inout(s->inner.p[0:2])")(f)(s)
    assert offload(inout="s.inner")(f)(s)[0] is s.inner
    same(s.inner.p, [2, 2, 0])
    assert moved() == (40, 40)
    wave = Wave()
    with resident(inout=wave):
        assert is_present([wave.u, wave.v])
        wave.step()
    same(wave.u, [1, 2, 3])


def test_star_arguments_keywords_and_defaults(moved):
    weights = np.full(2, 10.0)

    @offload(in_="rest, w")
    def f(first, /, *rest, w=weights, **named):
        first += sum(rest) * w + named["extra"]

    a = np.zeros(2)
    f(a, np.ones(2), np.ones(2), extra=np.ones(2))
    same(a, 21)
    assert moved() == (80, 32)
    with pytest.raises(TypeError, match="first"):
        f()


def test_a_methods_assignments_reach_the_object():
    for signal in (None, True):
        wave = Wave()
        u, v = wave.u, wave.v
        jobs = [wave.step.options(signal=signal)() for _ in range(3)]
        if signal:
            jobs[-1].wait()
        assert wave.u is v and wave.v is u and wave.steps == 3
        same([wave.u, wave.v], [[3, 4, 5], [2, 3, 4]])
        assert sorted(vars(wave)) == ["advance", "labels", "steps", "u", "v"]


def test_swaps_in_a_region_move_nothing(moved):
    wave = Wave()
    with resident(inout=[wave.u, wave.v]):
        moved()
        for _ in range(5):
            wave.step()
        assert moved() == (0, 0)
    same(wave.u, [5, 6, 7])


def test_new_and_deleted_attributes_and_failures():
    class Model(Wave):
        @offload(in_="self.u", out="self.v")
        def run(self, fail=False):
            self.v[:] = self.u * self.STENCIL + self.advance()
            self.u += 100
            self.doubled, self.norm = {"v": self.v * 2}, self.v.sum()
            del self.steps
            if fail:
                raise KeyError(self.labels[0])
            return self

    model = Model()
    with pytest.raises(KeyError, match="a"):
        model.run(fail=True)
    assert model.steps == 0 and not hasattr(model, "norm")
    assert Model.run(model) is model
    same([model.u, model.v, model.doubled["v"]], [[0, 1, 2], [1, 3, 7], [2, 6, 14]])
    assert type(model.doubled["v"]) is np.ndarray and type(model.norm) is np.float64
    assert not hasattr(model, "steps") and "STENCIL" not in vars(model)


@pytest.mark.emulated
def test_everything_that_self_leads_to_is_on_the_device():
    class Model(Wave):
        @offload
        def addresses(self):
            return self.STENCIL.ctypes.data, self.advance.__self__.u.ctypes.data

    model = Model()
    assert not {model.STENCIL.ctypes.data, model.u.ctypes.data} & set(model.addresses())


def test_the_methods_that_a_body_calls_are_translated(moved):
    table = np.arange(3.0)

    def twice(model):
        return model.plain() * 2

    class Model:
        @offload
        def run(self):
            return twice(self)

        def plain(self):
            return self.static() + self.of_class()

        @staticmethod
        def static():
            return np.ones(3) + table

        @classmethod
        def of_class(cls):
            return np.full(3, len(cls.__name__))

    same(Model().run(), [12, 14, 16])
    assert moved() == (24, 24)


def test_split_may_name_an_attribute_that_no_clause_does():
    class Model(Wave):
        @offload(split="self.u, self.v")
        def run(self):
            self.v[:] = self.u + 1

    model = Model()
    model.run()
    same(model.v, [1, 2, 3])


def test_slots_properties_and_finalizers():
    closed = []

    class Model:
        __slots__ = ("_u", "_v")

        @property
        def u(self):
            return self._u

        @offload(inout="self.u")
        def step(self):
            self.u[:] += 1
            self._u, self._v = self._v, self._u

        def __del__(self):
            closed.append(1)

    model = Model()
    model._u, model._v = np.zeros(2), np.full(2, 5.0)
    model.step()
    same([model._u, model._v], [[5, 5], [1, 1]])
    assert closed == []


def test_changes_to_a_list_or_a_dict_reach_the_caller():
    @offload
    def f(levels, named):
        levels.reverse()
        levels.append(levels[0] + 1)
        named["new"] = named.pop("old")

    a, b = np.zeros(2), np.ones(2)
    levels, named = [a, b], {"old": a}
    f(levels, named)
    assert levels[0] is b and levels[1] is a and list(named) == ["new"] and named["new"] is a
    assert type(levels[2]) is np.ndarray
    same(levels[2], 2)


def test_registered_types(moved):
    class Polynomial:
        def __init__(self, terms, name):
            self.terms, self.name = terms, name

    register_type(Polynomial, lambda p: ([p.terms[:]], p.name), lambda n, a: Polynomial(a[0], n))

    @offload(in_="p")
    def doubled(p):
        p.terms *= 2
        return p

    p = Polynomial(np.arange(3.0), "p")
    q = doubled(p)
    assert (type(q.terms), q.name, moved()) == (np.ndarray, "p", (24, 24))
    same([p.terms, q.terms], [[0, 1, 2], [0, 2, 4]])
    with pytest.raises(ClauseError):
        register_type(Polynomial, None, None)


def test_sparse_matrices(moved):
    sparse = pytest.importorskip("scipy.sparse")
    dense, x = np.array([[1.0, 0, 2], [0, 0, 3], [4, 5, 0]]), np.arange(3.0)
    product = offload(in_="matrix, x")(lambda matrix, x: matrix @ x)

    @offload
    def scale(matrix):
        matrix.data *= 2
        return matrix

    for form in ("csr", "csc", "coo"):
        for flavour in ("matrix", "array"):
            matrix = getattr(sparse, f"{form}_{flavour}")(dense)
            assert_allclose(product(matrix, x), dense @ x)
            result = scale(matrix)
            assert type(result) is type(matrix)
            same([matrix.toarray(), result.toarray()], [dense * 2] * 2)
            with resident(in_=matrix):
                moved()
                assert_allclose(product(matrix, x), 2 * dense @ x)
                assert moved() == (24, 24)
    for form in ("lil", "dok", "dia", "bsr"):
        with pytest.raises(ClauseError, match="tocsr"):
            product(sparse.csr_matrix(dense).asformat(form), x)


def test_sorting_a_sparse_operand_keeps_its_arrays_in_step():
    sparse = pytest.importorskip("scipy.sparse")
    for kind in (sparse.csr_matrix, sparse.csr_array):
        matrix = kind(([1.0, 2.0, 3.0], [2, 0, 1], [0, 2, 3]), shape=(2, 3))
        matrix.indices, matrix.indptr = matrix.indices.astype("i8"), matrix.indptr.astype("i8")
        offload(lambda matrix: matrix.sort_indices())(matrix)
        same(matrix.toarray(), [[2, 0, 1], [0, 3, 0]])


def test_results_come_back_as_numpy():
    @offload(in_="a")
    def f(a):
        return a.sum(), [a[::-2], {"t": (a + 0).T}], Fields(a, a[:0]), a.max() > 1, "text", None

    a = np.arange(6, dtype=np.float32).reshape(3, 2)
    for results in (f(a), f.options(signal=True)(a).result()):
        offload(lambda junk: junk.fill(-1))(np.zeros(6))  # takes the memory that they came from
        total, (rows, named), fields, flag, *rest = results
        assert (type(total), total, type(flag), rest) == (np.float32, 15, np.bool_, ["text", None])
        for result, expected in [(rows, a[::-2]), (named["t"], a.T), (fields.u, a)]:
            assert type(result) is np.ndarray and result.flags.writeable
            same(result, expected)
        assert (fields.v.shape, fields.dt) == ((0, 2), 0.5)


def test_results_can_stay_on_the_device(moved):
    f = offload(in_="a", fetch=False)(lambda a: (a[1:], {"sum": a.sum()}, 3))
    for run in (f, lambda a: f.options(signal=True)(a).result()):
        tail, named, three = run(np.arange(4.0))
        assert moved() == (32, 0)
        assert isinstance(tail, Buffer) and named["sum"].shape == () and three == 3
        same(offload(lambda x, y: x + y)(tail, named["sum"]), [7, 8, 9])
        del tail, named
        assert present() == []
        moved()


def test_a_result_that_stays_can_be_read_as_a_number_and_says_what_else_to_do():
    total, doubled = offload(lambda a: (a.sum(), 2 * a), fetch=False)(np.arange(3.0))
    assert (float(total), int(total), complex(total), f"{total:.1f}") == (3, 3, 3, "3.0")
    assert total and total == 3 and 2 < total <= 3 and total != 4 and not total > total
    same(
        [np.asarray(doubled), doubled > 1, np.ones(3) * doubled], [[0, 2, 4], [0, 1, 1], [0, 2, 4]]
    )
    for use in (lambda: total + 1, lambda: -doubled, lambda: float(doubled), lambda: doubled.sum()):
        with pytest.raises((TypeError, AttributeError), match=r"\.read\(\)"):
            use()
    with pytest.raises(TypeError, match="offload_transfer"):
        doubled[0] = 1
    assert {total: 1}[total] == 1 and total != "text"


def test_containers_that_hold_themselves_or_are_shared():
    a = np.zeros(2)
    loop = [a]
    loop.append(loop)
    offload(lambda x: x[0].fill(1))(loop)
    same(a, 1)
    assert offload(functools.partial(lambda x, y: x[0] is x[1], y=0))([a, a])
