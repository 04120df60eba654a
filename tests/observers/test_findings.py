"""Each mistake that checking mode finds."""

import inspect
import time

import numpy as np
import pytest
from observed import double, increment
from support import PATIENCE, run_python

import offload as ol
from offload import ALLOC, FREE, REUSE, CheckError, Var, offload, offload_transfer, offload_wait
from offload.observers import check
from offload.runtime import state

pytestmark = pytest.mark.usefixtures("checking")
emulated = pytest.mark.emulated


def here():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno}"


def let_the_device_finish():
    """Without the program's knowledge, and then gives the runtime every chance to notice."""
    for operation in state.current().scheduler.operations():
        deadline = time.monotonic() + PATIENCE
        while not operation.submitted and time.monotonic() < deadline:
            time.sleep(0.001)
        assert all(fence.wait(deadline) for fence in operation.fences[-1])
    ol.stats()
    offload_transfer(in_=Var(np.ones(1), ALLOC, FREE))


@offload
def total(u):
    return u.sum()


@offload(out="c")
def fill(c, n):
    c[:n] = 1


@offload(in_="a")
def scribble(a):
    a[-1] = 7


def test_a_body_on_an_old_device_copy_is_refused():
    u = np.zeros((4, 5))
    copied = offload_transfer(in_=Var(u, ALLOC)) or here()
    u[2, 1] = 1
    with pytest.raises(CheckError, match=r"inout\(u\) .*old device copy") as caught:
        used = here(); total(u)  # noqa: E702  # fmt: skip
    assert all(part in str(caught.value) for part in (copied, used, "element [2, 1]"))
    assert total(u[3]) == 0
    offload_transfer(in_=u[2])
    assert total(u) == 1
    ol.release(u)


@pytest.mark.parametrize("signal", [None, True])
def test_a_change_after_a_download_makes_the_device_copy_old(signal):
    u = np.zeros(8)
    with ol.resident(nocopy=u):
        fill(u, 8)
        offload_transfer(out=u, signal=signal)
        offload_wait()
        u[3] = 5
        with pytest.raises(CheckError, match=r"old device copy.*element \[3\]"):
            total.options(signal=True)(u).wait()


@pytest.mark.parametrize("signal", [None, True])
def test_a_change_after_the_upload_of_a_result_that_was_still_on_its_way(signal):
    u = np.zeros(8)
    double.options(signal=True)(np.ones(8), u)
    offload_transfer(in_=Var(u, ALLOC), signal=signal)
    offload_wait()
    assert total(u) == 16
    u[3] = 5
    with pytest.raises(CheckError, match=r"old device copy.*element \[3\]"):
        total(u)
    ol.release(u)


@pytest.mark.parametrize("signal", [None, True])
@pytest.mark.parametrize("body", [total, increment])
def test_an_array_that_was_allocated_then_filled_and_never_uploaded(body, signal):
    u = np.zeros(8)
    made, _ = here(), offload_transfer(nocopy=Var(u, ALLOC), signal=signal)
    u[2:] = 1
    with pytest.raises(CheckError, match=r"inout\(u\) .*never uploaded.*6 elements") as caught:
        body.options(signal=signal)(u)
        offload_wait()
    assert made in str(caught.value)
    ol.release(u)


@pytest.mark.parametrize("signal", [None, True])
def test_an_upload_over_an_unread_result(signal):
    u = np.zeros(6)
    with ol.resident(in_=u):
        changed = here(); increment.options(signal=signal)(u[2:])  # noqa: E702  # fmt: skip
        offload_transfer(in_=u[:2])
        with pytest.raises(CheckError, match=r"nothing has read.*4 elements.*\[2\]") as caught:
            offload_transfer(in_=u)
    assert changed in str(caught.value)


def test_the_refused_upload_leaves_the_result_to_be_saved():
    u = np.zeros(6)
    with ol.resident(in_=u):
        increment(u)
        with pytest.raises(CheckError):
            offload_transfer(in_=u)
        offload_transfer(out=u)
        offload_transfer(in_=u)
    assert (u == 1).all()


def test_an_upload_over_an_unread_buffer():
    room = ol.allocate("room", 4)
    fill(room, 4)
    with pytest.raises(CheckError, match=r"in\(room\).*nothing has read"):
        offload_transfer(in_=Var(np.ones(4), into=room))
    room.free()


@pytest.mark.parametrize("early", [True, False])
def test_an_input_changed_before_its_wait(early, latch):
    a, c, gate = np.ones(8), np.zeros(8), latch()
    double(a, c)
    held = offload(lambda: gate.hold()).options(signal=True)()
    issued = here(); job = double.options(wait=held, signal=True)(a, c)  # noqa: E702  # fmt: skip
    if not early:
        gate.open()
        let_the_device_finish()
    a[5] = 3
    gate.open()
    with pytest.raises(CheckError, match=r"host changed in\(a\).*element \[5\]") as caught:
        job.wait()
    assert issued in str(caught.value)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f8", "c16", "i4"])
@pytest.mark.filterwarnings("ignore:invalid value")
def test_arithmetic_on_an_outstanding_inout(dtype):
    u = np.zeros(8, dtype)
    job = increment.options(signal=True)(u)
    u += 1
    with pytest.raises(CheckError, match=r"host changed inout\(u\)"):
        job.wait()


def test_the_wait_for_a_later_directive_reports_it_too(capsys):
    u = np.zeros(8)
    offload_transfer(in_=Var(u, ALLOC), signal="up")
    u[0] = 1
    with pytest.raises(CheckError, match="outstanding"):
        offload_transfer(nocopy=Var(u, REUSE), wait="up")
    ol.release(u)
    ol.shutdown()
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    "learn",
    [
        pytest.param(lambda job, c: job.wait(), id="wait"),
        pytest.param(lambda job, c: job.done(), id="done"),
        pytest.param(lambda job, c: ol.signaled("t"), id="signaled"),
        pytest.param(lambda job, c: offload_wait("t"), id="tag"),
        pytest.param(lambda job, c: offload_wait(), id="all"),
        pytest.param(lambda job, c: offload_transfer(wait="t"), id="wait="),
        pytest.param(lambda job, c: total(c), id="use"),
        pytest.param(lambda job, c: total.options(if_=False)(c), id="host"),
    ],
)
def test_an_output_is_poison_until_the_program_learns_that_it_is_done(learn):
    a, c = np.arange(8.0), np.zeros(8)
    job = double.options(signal="t")(a, c)
    let_the_device_finish()
    assert np.isnan(c).all()
    learn(job, c)
    assert (c == 2 * a).all()


def test_a_failed_directive_leaves_its_output_as_it_was():
    u = np.arange(4.0)
    job = offload(lambda u: 1 / 0).options(signal=True)(u)
    with pytest.raises(ZeroDivisionError):
        job.wait()
    assert u.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("n", [10, 100_000])
def test_an_output_that_is_not_written_in_full(n):
    with pytest.raises(CheckError, match=rf"out\(c\) at .*never written.*element \[{n - 1}\]"):
        fill(np.zeros(n), n - 1)


@emulated
@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "i4", "i8", "f2", "f4", ">f8", "c8", "i1,f8"])
def test_unwritten_elements_of_every_dtype(dtype):
    fill(np.zeros(16, dtype), 16)
    with pytest.raises(CheckError, match=r"8 elements, the first at \[8\]"):
        fill(np.zeros(16, dtype), 8)


def test_a_download_of_an_entry_that_was_never_written():
    u = np.zeros((3, 4), order="F")
    with pytest.raises(CheckError, match=r"4 elements, the first at \[2, 0\]"), ol.resident(out=u):
        fill(u, 2)
    assert not ol.present()


@pytest.mark.parametrize("signal", [None, True])
def test_a_write_to_a_temporary_input(signal):
    with pytest.raises(CheckError, match=r"wrote to in\(a\).*element \[5\]"):
        scribble.options(signal=signal)(np.zeros(12)[::2])
        offload_wait()


def test_a_write_to_an_input_that_the_call_frees():
    last = offload(in_="a : FREE")(scribble.__wrapped__)
    a = np.zeros(4)
    for _ in range(2):
        offload_transfer(nocopy=Var(a, ALLOC))
    last(a)
    assert total(a) == 7
    with pytest.raises(CheckError, match=r"wrote to in\(a\).*element \[3\]"):
        last(a)
    ol.release(a)


def test_a_transfers_operands_go_by_their_source_text():
    grid, edge, several = np.zeros((4, 3)), np.zeros(3), [np.zeros(2), np.zeros(5)]
    with pytest.raises(CheckError, match=r"^out\(edge\) "), ol.resident(out=edge, in_=grid):
        pass
    with ol.resident(in_=[edge, grid, several]):
        increment(grid)
        with pytest.raises(CheckError, match=r"^in\(grid\[1:\]\) "):
            offload_transfer(
                nocopy=several[0],
                in_=[edge, Var(grid[1:], REUSE)],
            )
        with pytest.raises(CheckError, match=r"^in\(grid\) "), ol.host_access(grid, "w"):
            pass
        increment(several[1])
        with pytest.raises(CheckError, match=r"^in\(float64\[5\]\) "):
            offload_transfer(in_=several)
    offload_transfer(in_=Var(edge, ALLOC))
    with pytest.warns(RuntimeWarning, match=r"edge \(24 B\) on device 0 was never freed"):
        ol.shutdown()


@pytest.mark.parametrize(
    "keywords",
    [{}, *(pytest.param(k, marks=emulated) for k in ({"signal": True}, {"target": "all"}))],
)
@pytest.mark.parametrize("traced", [False, True])
def test_findings_in_pipelines(keywords, traced, monkeypatch, tmp_path):
    monkeypatch.setenv("OFFLOAD_TRACE", str(tmp_path / "trace.json") if traced else "")
    monkeypatch.setenv("OFFLOAD_EMULATED_DEVICES", "2")

    @offload(in_="a, w", out="c", split="a, c", **keywords)
    def body(a, w, c, mistake):
        late = ol.piece().start <= 70 < ol.piece().stop
        row = 70 - ol.piece().start
        c[: row if late and mistake == "c" else None] = 1
        if late and mistake != "c":
            (a[row:] if mistake == "a" else w)[0] = 9

    for mistake, text in [
        ("c", r"out\(c\).*never written.*\[70\]"),
        ("a", r"wrote to in\(a\).*element \[70\]"),
        ("w", r"wrote to in\(w\).*element \[0\]"),
    ]:
        with pytest.raises(CheckError, match=text):
            body(np.zeros(100), np.zeros(3), np.zeros(100), mistake)
            offload_wait()


class Model:
    def __init__(self):
        self.weights = np.ones(4)


def test_mixing_host_and_device_arrays_is_no_mistake():
    @offload
    def body(x, model, order):
        made = x + np.ones(4) + np.random.default_rng(0).random(4) * 0 + np.float64(1)
        uploaded = np.asarray(model.weights) + ol.array_module().asarray(model.weights)
        uploaded += 0 * (x + np.require(model.weights) + np.array(model.weights))
        return (made + uploaded + x[order.weights.astype(int)] + x * model.weights).sum()

    assert body(np.ones(4), Model(), Model()) == 28


@emulated
def test_leftovers_are_warnings_at_exit():
    result = run_python(
        """
        import numpy as np, offload
        u, c = np.zeros(128), np.zeros(4)
        offload.offload_transfer(in_=offload.Var(u, offload.ALLOC))
        offload.allocate("room", 4)
        unnamed = offload.allocate(None, 4)
        for _ in range(2):
            offload.offload_transfer(in_=u, signal="up")
        """
    )
    assert result.returncode == 0
    assert sorted(result.stderr.replace("RuntimeWarning: OFFLOAD_CHECK: ", "").splitlines()) == [
        "<string>:4: float64[128] (1.0 KiB) on device 0 was never freed",
        "<string>:5: room (32 B) on device 0 was never freed",
        "<string>:8: the signal 'up' was never waited for (2 times)",
    ]


def test_a_program_that_never_waits_holds_a_bounded_amount(monkeypatch):
    monkeypatch.setattr(check, "MOST_HELD", 5)
    for _ in range(30):
        double.options(signal=True)(np.ones(4), np.zeros(4))
    let_the_device_finish()
    assert len(state.current().scheduler.operations()) <= 5
    offload_wait()
