import functools
import threading

import numpy as np
import pytest
from held import bump

import offload as off
from offload import ClauseError, OverlapError, offload, piece, resident

rng = np.random.default_rng(0)


@offload(in_="a, b", out="c", split="a, b, c")
def hypot(a, b, c):
    c[:] = np.sqrt(a * a + b * b)


def smooth(u):
    u[2:-2] = u[:-4] + u[2:-2] + u[4:]


def smoothed(u):
    expected = u.copy()
    smooth(expected)
    return expected


def test_uneven_pieces_of_any_layout_match_numpy_and_move_each_byte_once():
    shapes = [(0,), (1,), (1003,), (101, 7), (3, 5, 2)]
    views = [lambda x: x, np.asfortranarray, lambda x: x[::-1], lambda x: x.astype(">f8")]
    views += [lambda x: np.repeat(x, 2, axis=0)[::2]]
    for shape in shapes:
        for view in views:
            a, b, c = (view(rng.random(shape)) for _ in range(3))
            before = off.stats()
            hypot(a, b, c)
            after = off.stats()
            np.testing.assert_allclose(c, np.hypot(a, b))
            assert after.bytes_to_device - before.bytes_to_device == 2 * a.nbytes
            assert after.bytes_to_host - before.bytes_to_host == c.nbytes
            assert after.bytes_in_use == 0


def test_a_file_larger_than_the_device_goes_through(monkeypatch, tmp_path):
    monkeypatch.setenv("OFFLOAD_MEMORY_LIMIT", "4M")
    a = np.memmap(tmp_path / "a", np.float64, "w+", shape=(2_000_003,))
    a[:] = rng.random(a.size)
    c = np.memmap(tmp_path / "c", np.float64, "w+", shape=a.shape)
    hypot.options(signal=True)(a, a, c).wait()
    np.testing.assert_allclose(c, np.hypot(a, a))
    assert 0 < off.stats().peak_bytes_in_use <= 4 << 20


@pytest.mark.parametrize(("rows_free", "temporaries"), [(85, 0), (130, 0), (170, 1), (340, 3)])
@pytest.mark.parametrize("keywords", [{}, {"signal": True}, {"target": "all"}])
def test_a_halo_runs_wherever_the_smallest_piece_fits(
    rows_free, temporaries, keywords, monkeypatch
):
    halo, columns = 40, 256
    monkeypatch.setenv("OFFLOAD_MEMORY_LIMIT", str(rows_free * columns * 8))
    monkeypatch.setenv("OFFLOAD_EMULATED_DEVICES", "2")

    def reach(u):
        kept = [u.copy() for _ in range(temporaries)]
        for start in range(0, len(u) - halo, halo):  # It reads only rows that it has yet to write.
            ahead = u[start + halo : start + 2 * halo]
            u[start : start + len(ahead)] += ahead
        del kept

    def trail(u):
        reach(u[::-1])

    for body in (reach, trail):
        u = rng.integers(0, 9, (150, columns)).astype(float)
        expected = u.copy()
        body(expected)
        offload(body, inout="u", split="u", halo=halo, jit=False, **keywords)(u)
        off.offload_wait()
        np.testing.assert_array_equal(u, expected)


@pytest.mark.emulated
@pytest.mark.parametrize("signal", [None, True])
def test_pieces_on_every_device_follow_earlier_work(signal, latch, monkeypatch):
    monkeypatch.setenv("OFFLOAD_EMULATED_DEVICES", "2")
    gate, u = latch(), rng.random(1000)
    expected = smoothed(u + 1)
    bump.options(signal=True)(u, gate)
    threading.Timer(0.05, gate.open).start()
    offload(smooth, inout="u", split="u", halo=2, target="all", signal=signal)(u)
    off.offload_wait()
    np.testing.assert_array_equal(u, expected)


def test_a_piece_that_cannot_fit_is_not_told_to_split(monkeypatch):
    monkeypatch.setenv("OFFLOAD_MEMORY_LIMIT", str(80 * 256 * 8))
    with pytest.raises(off.OutOfDeviceMemoryError, match="smaller halo") as refusal:
        offload(smooth, inout="u", split="u", halo=40)(np.zeros((150, 256)))
    assert "split=" not in str(refusal.value)


def test_halos_hold_the_values_from_before_the_call():
    step = offload(smooth, inout="u", split="u", halo=2)
    for count in (5, 9, 1001):
        for keywords in ({}, {"signal": True}, {"signal": True, "detach": True}):
            u = rng.random((count, 3))
            expected = smoothed(u)
            step.options(**keywords)(u)
            off.offload_wait()
            np.testing.assert_array_equal(u, expected)
        expected = smoothed(u)
        with resident(inout=u):
            step(u)
        np.testing.assert_array_equal(u, expected)


def test_only_a_pieces_own_rows_come_back():
    @offload(out="first", split="first", halo=3)
    def mark(first):
        first[:] = piece().start

    first = np.full(100, -1)
    mark(first)
    assert first.tolist() == [0] * 25 + [22] * 25 + [47] * 25 + [72] * 25


def test_results_fold_left_in_row_order():
    @offload(in_="a", split="a", reduce=lambda left, right: np.concatenate([left, right]))
    def echo(a):
        return a

    @offload(in_="a, weights", split="a", reduce=np.add)
    def total(a, weights):
        return (a * weights[slice(*piece())]).sum()

    a = rng.random(1001)
    np.testing.assert_array_equal(echo(a), a)
    np.testing.assert_array_equal(echo.options(signal=True)(a).result(), a)
    before = off.stats().bytes_to_device
    assert total(a, a + 1) == pytest.approx(a @ (a + 1))
    assert off.stats().bytes_to_device - before == 2 * a.nbytes
    assert total.options(if_=False)(a, a + 1) == pytest.approx(a @ (a + 1))


def test_an_unsplit_written_operand_is_shared_by_the_pieces_in_order():
    @offload(in_="a", inout="state", split="a")
    def fold(a, state):
        state[0] = 2 * state[0] + a.sum()

    a, state = np.arange(8.0), np.ones(1)
    fold(a, state)
    assert state[0] == functools.reduce(lambda s, x: 2 * s + x, [1, 5, 9, 13], 1)


def test_a_signalled_pipeline_returns_first_and_is_ordered_with_other_work(latch):
    @offload(inout="a")
    def double(a, held=None):
        if held:
            held.hold()
        a *= 2

    a, c = np.ones(4000), np.zeros(4000)
    double.options(signal=True)(a).wait()
    hypot.options(signal=True)(a, a, c).wait()
    held = latch()
    double.options(signal=True)(a, held)
    job = hypot.options(signal=True)(a, a, c)
    last = double.options(signal=True)(c)
    assert not job.done()
    held.open()
    last.wait()
    np.testing.assert_allclose(c, 2 * np.hypot(4, 4))


def test_a_failing_piece_reaches_the_caller_and_leaks_nothing():
    @offload(inout="a", split="a")
    def fail_late(a):
        if piece().start:
            raise KeyError("late")
        a += 1

    a = np.zeros(100)
    with pytest.raises(KeyError):
        fail_late(a)
    with pytest.raises(KeyError):
        fail_late.options(signal=True)(a).wait()
    assert not a[25:].any()
    assert off.stats().bytes_in_use == 0


@pytest.mark.emulated
def test_all_devices_take_pieces(monkeypatch):
    monkeypatch.setenv("OFFLOAD_EMULATED_DEVICES", "3")

    @offload(
        in_="a, scale", split="a", target="all", reduce=lambda x, y: (x[0] | y[0], x[1] + y[1])
    )
    def where(a, scale):
        return {off.device_number()}, (a * scale).sum()

    a, u = rng.random(1000), rng.random(1000)
    status = off.Status()
    devices, total = where.options(status=status)(a, np.array([2.0]))
    assert status.data_sent == a.nbytes + 3 * 8
    assert devices == {0, 1, 2}
    assert total == pytest.approx(2 * a.sum())
    expected = smoothed(u)
    offload(smooth, inout="u", split="u", halo=2, target="all", signal=True)(u).wait()
    np.testing.assert_array_equal(u, expected)
    with pytest.raises(off.SignalError):
        where.options(wait="never")(a, a)
    with pytest.raises(ValueError, match="broadcast"):
        where(a, a)
    with pytest.raises(ClauseError, match="own copy of total"):
        offload(lambda a, total: None, split="a", inout="total", target="all")(a, np.zeros(1))
    off.offload_wait()
    assert off.stats().bytes_in_use == 0


@pytest.mark.emulated
def test_mistakes_are_refused():
    a = np.zeros(10)
    with pytest.raises(ClauseError, match="same number of rows"):
        hypot(a, a, np.zeros(9))
    with pytest.raises(OverlapError):
        hypot(a[:-1], a[:-1], a[1:])
    with pytest.raises(ClauseError, match="reduce=np"):
        offload(lambda a: a.sum(), split="a")(a)
    with pytest.raises(ClauseError, match="not an array"):
        offload(lambda a, n: None, split="a, n")(a, 3)
    with pytest.raises(ClauseError, match="only inside"):
        piece()
    for keywords in (
        {"split": "a", "halo": 1, "reduce": np.add},
        {"split": "b"},
        {"split": "a", "halo": -1},
        {"halo": 1},
        {"target": "all"},
    ):
        with pytest.raises(ClauseError):
            offload(lambda a: None, **keywords)


def test_overlaps_are_refused_in_a_region_too():
    @offload(in_="matrix, x", out="y", split="matrix, y")
    def product(matrix, x, y):
        y[:] = matrix @ x

    matrix, x = np.ones((40, 40)), np.ones(40)
    with resident(inout=x):
        with pytest.raises(OverlapError):
            product(matrix, x, x)
        with pytest.raises(OverlapError):
            hypot(x[:-1], x[:-1], x[1:])
        hypot(x, x, x)
    np.testing.assert_allclose(x, 2**0.5)


def centre(u):
    u -= u.mean()


@pytest.mark.parametrize("held", [False, True])
def test_checking_mode_reports_a_body_that_depends_on_the_cut(monkeypatch, held):
    monkeypatch.setenv("OFFLOAD_CHECK", "1")
    log = []

    def logged(u):
        log.append(len(u))
        smooth(u)

    def noisy(u):
        u += np.random.random(u.shape)

    def run(body, **keywords):
        u = rng.random(1000)
        with resident(inout=u if held else None):
            return offload(body, inout="u", split="u", **keywords)(u)

    mistakes = [(centre, {}), (smooth, {"halo": 1}), (lambda u: u.mean(), {"reduce": np.add})]
    for body, keywords in mistakes:
        with pytest.raises(off.CheckError, match="depends on the cut"):
            run(body, **keywords)
    run(logged, halo=2)
    run(noisy)
    assert (
        run(lambda u: (u.sum(), len(u)), reduce=lambda a, b: (a[0] + b[0], a[1] + b[1]))[1] == 1000
    )
    assert len(log) == 4


def test_a_split_function_that_runs_inline_has_a_piece_of_its_own():
    @offload(in_="y", split="y", reduce=max)
    def rows(y):
        return piece()

    @offload(in_="x, y", split="x", reduce=max)
    def outer(x, y):
        return rows(y), piece()

    assert outer(np.zeros(40), np.zeros(4)) == ((0, 4), (30, 40))


@pytest.mark.emulated
def test_rows_with_no_columns_can_be_spread_with_a_halo(monkeypatch):
    monkeypatch.setenv("OFFLOAD_EMULATED_DEVICES", "2")
    shapes = []
    spread = offload(inout="u", split="u", halo=1, target="all")
    spread(lambda u: shapes.append(u.shape[1:]))(np.zeros((17, 0)))
    assert set(shapes) == {(0,)}


def test_a_progress_bar_counts_the_rows(monkeypatch, capsys):
    pytest.importorskip("tqdm")
    monkeypatch.setattr("offload.runtime.pipeline.pipeline.PROGRESS_DELAY", 0)
    a = np.zeros(500)
    hypot(a, a, a)
    assert not capsys.readouterr().err
    hypot.options(progress=True)(a, a, a)
    assert "500/500" in capsys.readouterr().err
