"""A correct program gives no finding, no warning and the same answers."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from observed import double, increment
from support import PATIENCE

import offload as ol
from offload import ALLOC, FREE, REUSE, Var, offload, offload_transfer, offload_wait

pytestmark = pytest.mark.filterwarnings("error:OFFLOAD_CHECK")
emulated = pytest.mark.emulated


@pytest.fixture(autouse=True)
def leaves_nothing(checking, capsys):
    yield
    ol.shutdown()
    assert not capsys.readouterr().err


@pytest.mark.parametrize("signal", [None, True])
def test_every_kind_of_memory_and_view(signal):
    for make in (np.empty, ol.pinned_empty, ol.managed_empty):
        a, c = make((300, 200)), make((300, 200))
        a[...], c[...] = 1, 0
        call = double.options(signal=signal)
        call(a, c)
        call(c, c)
        call(c[::2, ::-1], a[1::2])
        call(a[:0], c[:0])
        offload_wait()
        assert (c == 4).all() and (a[::2] == 1).all() and (a[1::2] == 8).all()


def test_a_chain_through_host_memory_does_not_block(latch):
    a, b, c, gate = np.ones(8), np.zeros(8), np.zeros(8), latch()
    double(a, b)
    offload(lambda: gate.hold()).options(signal="gate")()
    double.options(wait="gate", signal=True)(a[:4], b[:4])
    double.options(wait="gate", signal=True)(a[4:], b[4:])
    double.options(signal=True)(b, c)
    last = double.options(signal=True)(c, a)
    gate.open()
    last.wait()
    assert (b == 2).all() and (c == 4).all() and (a == 8).all()


def test_host_access_ends_the_loan_of_an_input():
    a, c = np.ones(8), np.zeros(8)
    job = double.options(signal=True)(a, c)
    with ol.host_access(a):
        a[:] = 5
    job.wait()
    with ol.resident(inout=a):
        increment(a)
        with ol.host_access(a):
            a *= 2
        increment(a)
    assert (c == 2).all() and (a == 13).all()


def test_into_and_double_buffering():
    data, sums = np.arange(64.0).reshape(8, 8), []
    staging = np.empty((2, 8))
    rooms = [ol.allocate(None, 8) for _ in range(2)]
    total = offload(lambda x: x.sum())
    for row in range(8):
        if row > 1:
            offload_wait(row % 2)
        staging[row % 2] = data[row]
        offload_transfer(in_=Var(staging[row % 2], into=rooms[row % 2]), signal=row % 2)
        sums.append(total.options(signal=True)(rooms[row % 2]))
    assert [job.result() for job in sums] == data.sum(axis=1).tolist()


@pytest.mark.parametrize(
    "keywords",
    [{}, {"signal": True}]
    + [pytest.param({"target": "all", "signal": s}, marks=emulated) for s in (None, True)],
)
def test_pipelines(keywords, monkeypatch):
    monkeypatch.setenv("OFFLOAD_EMULATED_DEVICES", "3")

    @offload(in_="a, w", out="c", inout="u", split="a, c, u", halo=1, **keywords)
    def smooth(a, w, c, u):
        c[:] = a * w
        u[1:-1] = u[:-2] + u[2:]

    a, c, u = np.ones((50, 3)), np.zeros((50, 3)), np.ones(50)
    smooth(a, np.arange(3.0), c, u)
    offload_wait()
    assert (c == [0, 1, 2]).all() and u.tolist() == [1, *[2] * 48, 1]


def test_sections_need_only_their_own_part_to_be_current():
    @offload(in_="a[lo:hi] : REUSE", out="c[lo:hi] : REUSE")
    def part(a, c, lo, hi):
        c[lo:hi] = a[lo:hi]

    a, c = np.zeros(8), np.zeros(8)
    offload_transfer(nocopy=Var([a, c], ALLOC))
    for epoch in (1, 2):
        a[:], c[:] = epoch, -1
        part(a, c, 0, 4)
        part(a, c, 4, 8)
        assert (c == epoch).all()
    offload_transfer(nocopy=Var([a, c], FREE))


def test_nan_is_not_a_change_and_a_partial_write_to_uploaded_data_is_fine():
    u = np.array([np.nan, 1.0])
    with ol.resident(in_=u):
        offload(lambda u: u.sum())(u)
        offload_transfer(in_=u)
        offload(out=Var("u", REUSE))(lambda u: u[1:].fill(3))(u)
    assert u[1] == 3


@pytest.mark.parametrize("dtype", ["u1", "i2", "i4"])
def test_integers_that_happen_to_look_like_poison(dtype):
    a = np.arange(-400_000, 0).astype(dtype)
    c = np.zeros_like(a)
    offload(in_="a", out="c")(lambda a, c: np.copyto(c, a))(a, c)
    assert (c == a).all()


@pytest.mark.parametrize("signal", [None, True])
def test_the_padding_in_a_record_is_not_a_change(signal):
    a, c = np.ones((2, 16), np.dtype("i1, f8", align=True))
    for filler in range(1, 4):
        np.full(a.nbytes, filler, np.uint8)  # leaves other bytes in the memory that is used next
        offload(in_="a", signal=signal)(lambda a: None)(a)
        offload_wait()
    assert (a == c).all()


def test_the_host_may_use_an_array_whose_device_copy_a_body_is_to_fill():
    u = np.zeros(8)
    with ol.resident(out=u):
        u[:] = -1
        offload(lambda u: u[:4].fill(1))(u)
        offload(lambda u: u[4:].fill(2))(u)
    assert u.tolist() == [1] * 4 + [2] * 4


def test_arrays_that_share_memory_with_no_common_base():
    memory = bytearray(64)
    first, whole = np.frombuffer(memoryview(memory)[:32]), np.frombuffer(memory)
    increment.options(signal=True)(first)
    increment.options(signal=True)(whole).wait()
    assert whole.tolist() == [2] * 4 + [1] * 4


@emulated
@pytest.mark.parametrize("seed", range(4))
def test_random_signalled_calls_on_overlapping_views(seed, monkeypatch):
    monkeypatch.setenv("OFFLOAD_EMULATED_DEVICES", "2")
    choose = random.Random(seed)
    real, model = np.arange(48.0).reshape(2, 24), np.arange(48.0).reshape(2, 24)
    jobs = []
    for _ in range(60):
        row, step = choose.randrange(2), choose.choice([1, 2])
        source, target = (slice(n, n + 6 * step, step) for n in choose.choices(range(12), k=2))
        options = {"signal": choose.random() < 0.8, "target": choose.randrange(2)}
        if choose.random() < 0.5:
            jobs.append(double.options(**options)(real[row, source], real[1 - row, target]))
            model[1 - row, target] = 2 * model[row, source]
        else:
            jobs.append(increment.options(**options)(real[row, source]))
            model[row, source] += 1
        if choose.random() < 0.2:
            offload_wait(choose.choice(jobs))
    offload_wait()
    assert (real == model).all()


def test_read_only_broadcast_and_scalar_operands():
    @offload(in_="wide, one", out="total")
    def body(wide, one, fixed, total):
        total[...] = wide.sum() + one + fixed.sum()
        return type(wide).__module__ == ol.array_module().__name__

    fixed, total = np.ones(3), np.zeros(())
    fixed.flags.writeable = False
    assert body(np.broadcast_to(np.arange(4.0), (3, 4)), np.array(1.0), fixed, total)
    assert total == 22


def test_signalled_calls_behind_another_threads_synchronous_call(latch):
    increment(np.zeros(8))
    double(np.zeros(8), np.zeros(8))
    u, c, gate, entered = np.zeros(8), np.zeros(8), latch(), threading.Event()

    @offload
    def slow(u):
        entered.set()
        gate.hold()
        u += 1

    with ThreadPoolExecutor(1) as threads:
        first = threads.submit(slow, u)
        assert entered.wait(PATIENCE)
        increment.options(signal=True)(u)
        last = double.options(signal=True)(u, c)
        gate.open()
        first.result()
    last.wait()
    assert (u == 2).all() and (c == 4).all()


def test_threads_that_write_one_array():
    u = np.zeros(64)

    def work(seed):
        choose = random.Random(seed)
        for _ in range(50):
            if job := increment.options(signal=choose.choice([None, True]))(u):
                job.wait()

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))
    assert (u == 400).all()


def test_threads_that_share_an_input_under_a_profile():
    shared = np.arange(64.0)

    def work(_):
        c = np.zeros(64)
        for _ in range(10):
            double.options(signal=True)(shared, c)
            increment.options(signal=True)(c).wait()
            assert (c == 2 * shared + 1).all()

    with ol.profile() as p, ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))
    assert [site.calls for site in p.sites] == [80, 80]
