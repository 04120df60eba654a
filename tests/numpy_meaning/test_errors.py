"""NumPy's errors, and when they surface."""

import contextlib
import warnings

import numpy as np
import pytest
from agreement import disagreement
from numpy.testing import assert_array_equal as same

from offload import offload, resident

pytestmark = pytest.mark.usefixtures("either")

GOOD, BAD = np.array([0, 2]), np.array([0, 3])


@offload(in_="a, index", out="picked")
def pick(a, index, picked):
    picked[:] = a[index]


def test_an_index_out_of_range_raises_and_nothing_is_copied_out():
    picked = np.zeros(2)
    with pytest.raises(IndexError, match="index 3 is out of bounds for axis 0 with size 3"):
        pick(np.ones(3), BAD, picked)
    same(picked, 0)
    pick(np.ones(3), GOOD, picked)
    same(picked, 1)


def test_a_signalled_body_raises_at_its_wait_and_fails_what_waits_for_it(backend):
    a, picked = np.ones(3), np.zeros(2)
    job = pick.options(signal=True)(a, BAD, picked)
    second = offload(lambda: 1, signal=True, wait=job)()
    third = offload(lambda: 1, signal=True, wait=second)()
    # The stand-in's bodies run on threads, after the work that waits for them has been queued.
    for each in (third, second, job) if backend == "cuda" else (job, second, third):
        with pytest.raises(IndexError):
            each.result()


def test_a_piece_of_a_pipeline_raises():
    @offload(in_="index, table", out="y", split="index, y")
    def look_up(index, table, y):
        y[:] = table[index]

    index = np.zeros(100, int)
    index[70] = 5
    with pytest.raises(IndexError):
        look_up(index, np.ones(3), np.zeros(100))


def test_a_try_in_the_body_catches():
    def f(a, index):
        caught = []
        for kind, attempt in [
            (np.linalg.LinAlgError, lambda: np.linalg.inv(np.outer(a, a))),
            (IndexError, lambda: a[index]),
            (ValueError, lambda: index ** (index - 1)),
        ]:
            try:
                attempt()
            except kind as error:
                caught.append(str(error))
        return caught, a[index[:1]]

    assert disagreement(f, np.ones(3), BAD) is None
    assert len(f(np.ones(3), BAD)[0]) == 3


def test_a_later_try_does_not_swallow_an_earlier_error():
    @offload
    def f(a, index):
        picked = a[index]
        try:
            return float(picked.sum())
        except IndexError:
            return 0

    with pytest.raises(IndexError):
        f(np.ones(3), BAD)


@pytest.mark.parametrize("kind", ["divide", "over", "under", "invalid"])
@pytest.mark.parametrize(
    "compute",
    [
        lambda x: 1 / x[:1],
        lambda x: x[:1] / x[:1],
        lambda x: np.log(x[:1]),
        lambda x: np.sqrt(-x[1:2]),
        lambda x: np.exp(1000 * x[1:2]),
        lambda x: np.exp(-1000 * x[1:2]),
        lambda x: x[2:3] * 10,
        lambda x: x[[2, 2]].sum(),
        lambda x: x[3:] + 1,
        lambda x: x[1:].astype("f4"),
        lambda x: x[3:4] - x[3:4],
        lambda x: x[:2].astype(int) // 0,
        lambda x: np.divide(1, x[:2], out=np.zeros(2), where=x[:2] != 0),
        lambda x: x[:1].__itruediv__(0),
    ],
)
def test_errstate_raises_what_numpy_raises(kind, compute):
    def f(x):
        with np.errstate(all="ignore", **{kind: "raise"}):
            return compute(x)

    assert disagreement(f, np.array([0, 1, 1e308, np.inf, np.nan])) is None


@pytest.mark.parametrize("options", [{}, {"signal": True}, {"signal": True, "detach": True}])
def test_the_callers_errstate_holds_in_the_body(options):
    invert = offload(lambda x: 1 / x, **options)
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError, match="divide by zero"):
        invert(np.zeros(2)).result()


@pytest.mark.filterwarnings("error")
def test_each_replay_has_its_own_errors():
    replayed, a, index, picked = pick.options(graph=True), np.ones(3), GOOD.copy(), np.zeros(2)
    with resident(inout=[a, index, picked]):
        jobs = []
        for step in (0, 1, -1, 0):
            offload(lambda index, step: index.__iadd__(step).size, signal=True)(index, step)
            jobs.append(replayed.options(signal=True)(a, index, picked))
        with pytest.raises(IndexError):
            jobs.pop(1).wait()
        for job in jobs:
            job.wait()


@pytest.mark.parametrize("graph", [False, True])
def test_checks_and_values_add_no_wait_to_a_signalled_body(latch, graph):
    def work(a, index):
        with np.errstate(all="raise"):
            a[index] = a[index[::-1]] / a.max() + [1, 2]
        a[a > 100] = a[a.argmin()]
        a[0], a[1] = a[1], np.maximum.accumulate(a).mean(where=a > 0)
        return np.where(a.sum() > 0, a, 0)[0]

    body, a, index = offload(work, signal=True, graph=graph), np.ones(3), GOOD.copy()
    with resident(inout=[a, index]):
        body(a, index).wait()
        held = latch()
        offload(lambda a: held.hold(), signal=True)(a)
        job = body(a, index)
        assert not job.done()
        held.open()
        expected = np.ones(3)
        work(expected, GOOD)
        assert job.result() == pytest.approx(work(expected, GOOD))


def test_a_try_does_not_swallow_an_earlier_error_of_the_same_line():
    def take(a, index):
        return a[index]

    @offload
    def f(a, bad, good):
        picked = take(a, bad)
        with contextlib.suppress(IndexError):
            take(a, good)
        return picked

    with pytest.raises(IndexError):
        f(np.ones(3), BAD, GOOD)


@pytest.mark.gpu
def test_a_call_that_waits_for_a_late_failure_does_not_run():
    job, kept = pick.options(signal=True)(np.ones(3), BAD, np.zeros(2)), np.zeros(2)
    with pytest.raises(IndexError):
        offload(lambda x: x.fill(1), wait=job)(kept)
    same(kept, 0)


@pytest.mark.parametrize(
    "grow",
    [
        lambda a: a.repeat(1 << 61),
        lambda a: np.tile(a, (1 << 31, 1 << 30)),
        lambda a: np.resize(a, (1 << 31, 1 << 31)),
        lambda a: np.pad(a, 1 << 61),
    ],
)
def test_a_result_whose_size_overflows_is_refused_as_in_numpy(grow):
    with pytest.raises((ValueError, MemoryError)) as expected:
        grow(np.ones(2))
    with warnings.catch_warnings(), pytest.raises(expected.type) as found:
        warnings.simplefilter("ignore")
        offload(grow)(np.ones(2))
    assert str(found.value) == str(expected.value)
