"""Reports, traces, profiles and tables."""

import json
import re
import time
from itertools import pairwise

import numpy as np
import pytest
from observed import double, increment
from support import run_python

import offload as ol
from offload import ALLOC, FREE, ClauseError, Var, offload, offload_transfer
from offload.runtime import state

emulated = pytest.mark.emulated
AWKWARD = '<b>"$\\frac$</b>\n\x1b[2J'


def events_in(path, kind):
    return [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == kind]


def tracks_in(path):
    names = [event for event in events_in(path, "M") if event["name"] == "thread_name"]
    return {event["tid"]: event["args"]["name"] for event in names}


@pytest.mark.parametrize("level", [1, 2])
def test_the_report_has_intels_layout(level, monkeypatch, capsys):
    monkeypatch.setenv("OFFLOAD_REPORT", str(level))
    line = test_the_report_has_intels_layout.__code__.co_firstlineno + 4
    double(np.ones(500, "f4"), np.zeros(500))
    expected = [
        f"[Offload] [MIC 0] [File]                    {__file__}",
        f"[Offload] [MIC 0] [Line]                    {line}",
        "[Offload] [MIC 0] [Tag]                     Tag 0",
        "[Offload] [HOST]  [Tag 0] [CPU Time]        T(seconds)",
        "[Offload] [MIC 0] [Tag 0] [CPU->MIC Data]   2000 (bytes)",
        "[Offload] [MIC 0] [Tag 0] [MIC Time]        T(seconds)",
        "[Offload] [MIC 0] [Tag 0] [MIC->CPU Data]   4000 (bytes)",
        "",
    ]
    text = capsys.readouterr().out
    lines = re.sub(r"\d+\.\d{6}\(", "T(", text).splitlines()
    assert lines == [each for each in expected if level == 2 or "Data]" not in each]
    host, device = map(float, re.findall(r"([\d.]+)\(seconds", text))
    assert 0 < device <= host


def test_level_three_adds_states_signals_and_operands(monkeypatch, capsys):
    monkeypatch.setenv("OFFLOAD_REPORT", "3")
    offload_transfer(signal="first").wait()
    double.options(wait="first", signal=7)(np.ones(2), np.zeros(2)).wait()
    lines = capsys.readouterr().out.splitlines()
    assert {
        "[Offload] [HOST]  [Tag 1] [State]           Start target",
        "[Offload] [HOST]  [Tag 1] [Signal]          signal : 7",
        "[Offload] [HOST]  [Tag 1] [Signal]          waits  : 'first'",
        "[Offload] [MIC 0] [Tag 1] [Var]             a  IN",
        "[Offload] [MIC 0] [Tag 1] [Var]             c  OUT",
        "[Offload] [MIC 0] [Tag 1] [State]           Start target function: double",
    } <= set(lines)


@emulated
def test_a_call_that_is_spread_over_devices_is_one_call(monkeypatch, capsys):
    monkeypatch.setenv("OFFLOAD_EMULATED_DEVICES", "2")
    monkeypatch.setenv("OFFLOAD_REPORT", "3")
    with ol.profile() as p:
        double.options(split="a, c", target="all")(np.ones(1000), np.zeros(1000))
    assert [(s.name, s.calls, s.bytes_to_device) for s in p.sites] == [("double", 1, 8000)]
    report = capsys.readouterr().out
    assert re.findall(r"\[Var\] +(.*)", report) == ["a  IN", "c  OUT"]
    assert re.findall("Start target function: (.*)", report) == ["double", "double"]


def test_a_region_that_uploads_again_is_named():
    weights = np.ones(8)
    with ol.profile() as p:
        for _ in range(3):
            with ol.resident(in_=weights):
                pass
    assert [(r.name, r.count) for r in p.repeats] == [("weights", 2)]


def test_each_rank_has_its_own_report_and_trace(monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("PMI_RANK", "3")
    monkeypatch.setenv("OFFLOAD_REPORT", "1")
    monkeypatch.setenv("OFFLOAD_TRACE", str(tmp_path / "run.json"))
    increment(np.ones(2))
    ol.shutdown()
    assert {line[:13] for line in capsys.readouterr().out.splitlines()} == {"[3] [Offload]", ""}
    assert [path.name for path in tmp_path.iterdir()] == ["run.rank3.json"]


@pytest.mark.parametrize("check", ["0", "1"])
def test_a_trace_has_a_track_for_each_stream_and_arrows_for_waits(check, monkeypatch, tmp_path):
    path = tmp_path / "trace.json"
    monkeypatch.setenv("OFFLOAD_TRACE", str(path))
    monkeypatch.setenv("OFFLOAD_CHECK", check)
    u, c = np.ones(100_000), np.zeros(100_000)
    offload_transfer(in_=Var(u, ALLOC), signal="up").wait()
    first = increment.options(wait="up", stream="left")(u)
    double.options(wait=first, stream=AWKWARD)(u.copy(), c).wait()
    offload_transfer(out=Var(u, FREE))
    ol.shutdown()
    tracks = tracks_in(path)
    bars = [event for event in events_in(path, "X") if event["cat"] != "call"]
    assert [(tracks[bar["tid"]], bar["name"], bar["args"].get("bytes")) for bar in bars] == [
        ("upload", "transfer", 800_000),
        ("stream 'left'", "increment", None),
        ("upload", "double", 800_000),
        (f"stream {AWKWARD!r}", "double", None),
        ("download", "double", 800_000),
        ("download", "transfer", 800_000),
    ]
    assert all(bar["dur"] > 0 and __file__ in bar["args"]["site"] for bar in bars)
    assert all(a["ts"] + a["dur"] <= b["ts"] + 50 for a, b in pairwise(bars[:5]))

    def bar_at(end):
        inside = (b["tid"] == end["tid"] and 0 <= end["ts"] - b["ts"] <= b["dur"] for b in bars)
        return list(inside).index(True)

    arrows = zip(events_in(path, "s"), events_in(path, "f"), strict=True)
    assert {(0, 1), (1, 2)} <= {(bar_at(start), bar_at(end)) for start, end in arrows}


def test_a_trace_covers_the_process_and_survives_a_failure(monkeypatch, tmp_path):
    path = tmp_path / "trace.json"
    monkeypatch.setenv("OFFLOAD_TRACE", str(path))
    increment(np.ones(2))
    ol.shutdown()
    with pytest.raises(ZeroDivisionError):
        offload(lambda: 1 / 0)()
    ol.shutdown()
    calls = [event for event in events_in(path, "X") if event["cat"] == "call"]
    assert [call["args"].get("error") for call in calls] == [None, "ZeroDivisionError"]


@emulated
@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_worker_process_writes_its_own_trace_when_it_exits(method, tmp_path):
    result = run_python(
        f"""
        import multiprocessing, offload
        worker = multiprocessing.get_context({method!r}).Process(target=offload.offload_transfer)
        worker.start()
        worker.join()
        print(worker.pid)
        """,
        OFFLOAD_TRACE=str(tmp_path / "run.json"),
    )
    calls = events_in(tmp_path / f"run.pid{int(result.stdout)}.json", "X")
    assert [call["name"] for call in calls] == ["transfer"]


def test_a_trace_is_valid_before_it_is_written(monkeypatch, tmp_path):
    monkeypatch.setenv("OFFLOAD_TRACE", str(tmp_path / "trace.json"))
    increment(np.ones(2))
    assert events_in(tmp_path / "trace.json", "X") == []


def test_a_trace_that_cannot_be_written_fails_at_the_start(monkeypatch, tmp_path):
    monkeypatch.setenv("OFFLOAD_TRACE", str(tmp_path / "missing" / "trace.json"))
    with pytest.raises(ClauseError, match="OFFLOAD_TRACE"):
        increment(np.ones(2))


def test_times_are_the_devices_own(latch):
    gate = latch()
    with ol.profile() as p:
        start = time.perf_counter()
        job = offload(lambda: gate.hold()).options(signal=True)()
        with pytest.raises(TimeoutError):
            job.wait(0.1)
        gate.open()
    assert 0.02 < p.sites[0].body_seconds < time.perf_counter() - start


def test_a_profile_counts_each_site_and_names_repeated_uploads():
    a, b, c, u = np.ones(1000), np.zeros(1000), np.zeros(1000), np.zeros((20, 20))[::2]
    increment(u)
    with ol.profile() as p:
        for _ in range(3):
            double(a, c)
            b += 1
            double(b, c)
            increment(u)
    increment(u)
    assert sorted((s.name, s.calls, s.bytes_to_device, s.bytes_to_host) for s in p.sites) == [
        ("double", 3, 24_000, 24_000),
        ("double", 3, 24_000, 24_000),
        ("increment", 3, 4800, 4800),
    ]
    assert all(min(s.upload_seconds, s.body_seconds, s.download_seconds) > 0 for s in p.sites)
    assert [(r.name, r.count, r.nbytes) for r in p.repeats] == [("a", 2, 16_000), ("u", 2, 3200)]
    assert re.search(r"a at test_seeing.py:\d+ was uploaded again unchanged 2 times", str(p))
    assert "resident" in str(p)
    assert not state.current().scheduler.observers


def test_resident_arrays_get_no_suggestion():
    u = np.zeros(10)
    with ol.profile() as outer, ol.resident(inout=u), ol.profile(repeats=False) as inner:
        for _ in range(3):
            increment(u)
    assert "resident" not in str(outer)
    assert (len(outer.sites), len(inner.sites)) == (2, 1)


def test_a_pipeline_shows_each_piece(tmp_path):
    with ol.profile() as p:
        double.options(split="a, c", signal=True)(np.ones(400_000), np.zeros(400_000))
    p.save(path := tmp_path / "pieces.json")
    bars = events_in(path, "X")
    for kind in ("upload", "download"):
        sizes = [bar["args"]["bytes"] for bar in bars if bar["cat"] == kind]
        assert len(sizes) > 1 and sum(sizes) == 3_200_000
    for track in tracks_in(path):
        own = [bar for bar in bars if bar["tid"] == track]
        assert all(a["ts"] + a["dur"] <= b["ts"] + 0.01 for a, b in pairwise(own))


def test_names_stay_text_in_pictures_and_html(tmp_path):
    pytest.importorskip("matplotlib")

    def body(a):
        return a.sum()

    body.__name__ = AWKWARD
    with ol.profile() as p:
        offload(stream=AWKWARD)(body)(np.ones(4))
    page = p._repr_html_()
    assert "<b>" not in page and "&lt;b&gt;" in page and "<img" in page
    assert "\x1b" not in str(p) and len(str(p).splitlines()) == 2
    p.save(tmp_path / "timeline.svg")
    assert "<b>" not in (tmp_path / "timeline.svg").read_text()


def test_present_and_stats_print_as_tables():
    assert ol.present() == [] and repr(ol.present()) == "[]"
    ol.allocate(AWKWARD, 256)
    header, row = str(ol.present()).splitlines()
    assert header.split() == ["name", "nbytes", "count", "site", "device"]
    assert "2.0 KiB" in row and "\x1b" not in row
    assert "<b>" not in ol.present()._repr_html_() and "&lt;b&gt;" in ol.present()._repr_html_()
    assert re.search(r"^bytes_in_use +2\.0 KiB$", str(ol.stats()), re.MULTILINE)
    assert "<td" in ol.stats()._repr_html_()


@emulated
def test_nothing_is_loaded_or_installed_when_off():
    result = run_python(
        """
        import sys, numpy as np, offload
        offload.offload(lambda a: a.sum())(np.ones(3))
        print([m for m in sys.modules if m.startswith(("offload.observers.", "matplotlib"))])
        print(offload.runtime.state.current().scheduler.observers)
        """
    )
    assert result.stdout.split() == ["[]", "()"]


@pytest.mark.gpu
def test_steps_are_nvtx_ranges(monkeypatch):
    import cupy

    if not cupy.cuda.nvtx.available:
        pytest.skip("this CuPy has no NVTX")
    names, push = [], cupy.cuda.nvtx.RangePush
    monkeypatch.setattr(cupy.cuda.nvtx, "RangePush", lambda name: names.append(name) or push(name))
    with ol.profile():
        increment(np.zeros(4))
    assert names == ["increment: upload", "increment: body", "increment: download"]
