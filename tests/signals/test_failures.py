"""Where an exception from a body goes, and what it leaves behind."""

import gc
import weakref

import numpy as np
import pytest
from held import Boom, N, bump, closed, explode, keep_and_explode, total

import offload as ol
from offload import ALLOC, FREE, REUSE, Var, offload_transfer, offload_wait


def test_a_synchronous_failure_leaves_the_table_as_it_was():
    @ol.offload(inout="new : ALLOC", in_="more : ALLOC", out="last : FREE")
    def fails(new, more, last):
        new += 1
        raise error

    error, new, more, last = Boom(), np.zeros(N), np.ones(N), np.full(N, 7.0)
    offload_transfer(in_=Var([more, last], ALLOC))
    before, in_use = sorted(map(tuple, ol.present())), ol.stats().bytes_in_use
    last[:] = 0
    with pytest.raises(Boom) as caught:
        fails(new, more, last)
    assert caught.value is error and not new.any() and not last.any()
    assert sorted(map(tuple, ol.present())) == before and ol.stats().bytes_in_use == in_use
    assert total(last) == 7 * N


def test_result_raises_every_time_and_offload_wait_once():
    a = np.zeros(N)
    job = explode.options(signal="t")(a)
    with pytest.raises(Boom) as first:
        offload_wait("t")
    offload_wait("t")
    offload_wait()
    for again in (job.result, job.wait, job.result):
        with pytest.raises(Boom) as caught:
            again()
        assert caught.value is first.value
    assert job.done() and ol.signaled("t") and not a.any()
    assert "explode" in [entry.name for entry in caught.traceback]


def test_a_wait_for_everything_finishes_it_all_and_raises_each_failure_once():
    a = np.zeros(N)
    for _ in range(2):
        explode.options(signal=True)(np.zeros(N))
    bump.options(signal=True)(a)
    for _ in range(2):
        with pytest.raises(Boom):
            offload_wait()
        assert (a == 1).all()
    offload_wait()


def test_a_failure_passes_through_wait_and_not_through_order(latch):
    gate, a, b = closed(latch), np.zeros(N), np.zeros(N)
    explode.options(signal="bad", stream=1)(a, gate)
    doomed = bump.options(wait="bad", signal=True)(b)
    further = offload_transfer(wait=doomed, signal=True)
    same_bytes, same_stream = bump.options(signal=True)(a), total.options(stream=1)(np.ones(N))
    gate.open()
    for attempt in (further.wait, doomed.wait, lambda: bump.options(wait="bad")(b)):
        with pytest.raises(Boom):
            attempt()
    same_bytes.wait()
    assert (a == 1).all() and not b.any() and same_stream.result() == N


def test_a_doomed_directive_still_passes_on_the_order(latch):
    gate, a = closed(latch), np.zeros(N)
    failed = explode.options(signal=True)(np.zeros(N))
    with pytest.raises(Boom):
        failed.wait()
    bump.options(stream=1)(a, gate)
    doomed = bump.options(stream=2, wait=failed)(a)
    last = total.options(stream=3)(a)
    assert not doomed.done() and not last.done()
    gate.open()
    assert last.result() == N


def test_a_tag_is_clean_again_once_its_failure_has_been_raised():
    a = np.zeros(N)
    with pytest.raises(Boom):
        explode.options(signal="t")(a).wait()
    bump.options(signal="t")(a)
    offload_wait("t")
    assert (a == 1).all()


def test_after_a_signalled_failure_its_frees_stand():
    @ol.offload(out="a : FREE")
    def fails(a):
        raise Boom

    a = np.ones(N)
    offload_transfer(nocopy=Var(a, ALLOC))
    with pytest.raises(Boom):
        fails.options(signal=True)(a).wait()
    assert not ol.is_present(a) and (a == 1).all() and ol.stats().bytes_in_use == 0


@pytest.mark.parametrize("cure", ["free", "allocate"])
def test_an_entry_that_a_failed_call_made_is_marked(cure):
    a = np.ones(N)
    with pytest.raises(Boom) as first:
        keep_and_explode.options(signal=True)(a).wait()
    for use in (
        lambda: bump(a),
        lambda: total.options(signal=True)(a).wait(),
        lambda: offload_transfer(in_=a),
        lambda: offload_transfer(out=a),
        lambda: ol.device_view(a).read(),
    ):
        with pytest.raises(ol.OffloadError) as caught:
            use()
        assert caught.value.__cause__ is first.value
    if cure == "free":
        offload_transfer(nocopy=Var(a, FREE))
        assert not ol.is_present(a)
    offload_transfer(in_=Var(a, ALLOC))
    bump(a)
    offload_transfer(out=Var(a, REUSE))
    assert (a == 2).all()


def test_only_failures_that_nobody_waited_for_are_printed(capsys):
    with pytest.raises(Boom):
        explode.options(signal=True)(np.zeros(N)).wait()
    ol.shutdown()
    assert not capsys.readouterr().err
    job = explode.options(signal=True)(np.zeros(N))
    offload_transfer(wait=job, signal=True)
    ol.shutdown()
    printed = capsys.readouterr().err
    assert printed.count("Boom: in the body") == 1 and "test_failures.py" in printed


@pytest.mark.parametrize("signal", [True, "tag"])
def test_a_failure_that_has_been_raised_holds_no_arrays(signal):
    a = np.zeros(N)
    watch = weakref.ref(a)
    job = explode.options(signal=signal)(a)
    with pytest.raises(Boom):
        offload_wait(job)
    del a, job
    gc.collect()
    assert watch() is None


def test_status_is_filled_by_the_wait_and_hides_no_error(monkeypatch):
    monkeypatch.setenv("OFFLOAD_MEMORY_LIMIT", "1M")
    status, a = ol.Status(), np.zeros(N)
    bump.options(status=status, signal=True)(a).wait()
    assert vars(status) == {
        "result": 0,
        "device_number": 0,
        "data_sent": a.nbytes,
        "data_received": a.nbytes,
    }
    bump.options(status=status, if_=False)(a)
    assert (status.result, status.device_number, status.data_sent) == (1, -1, 0)
    with pytest.raises(ol.OutOfDeviceMemoryError):
        bump.options(status=status)(np.zeros(1 << 20))
    assert status.result == 3 and status.result.name == "OUT_OF_MEMORY"
    with pytest.raises(Boom):
        explode.options(status=status)(a)
    assert (status.result, status.data_received) == (5, 0)
