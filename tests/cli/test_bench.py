"""`offload bench`: that it runs, checks and reports. Its figures are not tested."""

import json

import numpy as np
import pytest

from offload import OffloadError
from offload.bench.measure import Job, Way, measure
from offload.cli import main

pytestmark = pytest.mark.emulated


def test_it_prints_and_writes_every_job(tmp_path, monkeypatch, capsys):
    pytest.importorskip("matplotlib")
    monkeypatch.setattr("offload.bench.measure._SECONDS_EACH", 0)
    figures, plot = tmp_path / "b.json", tmp_path / "b.png"
    assert main(["bench", "--json", str(figures), "--plot", str(plot)]) == 0
    record, printed = json.loads(figures.read_text()), capsys.readouterr().out
    jobs = {row["job"]: row for row in record["timings"]}
    assert record["backend"] == "emulated" and all(job in printed for job in jobs)
    assert jobs["8.0 MiB in, 4.0 MiB out"]["nbytes"] == 12 << 20
    assert {"4 KiB round trip", "4.0 MiB up", "32.0 MiB through a 4.0 MiB limit"} <= set(jobs)
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_a_wrong_result_stops_it():
    way = Way("sloppy", lambda: None, lambda: np.array([1.0, np.nan]))
    with pytest.raises(OffloadError, match="sloppy does not agree"):
        measure(Job("ones", 0, np.ones(2), [way]))


def test_an_output_that_cannot_be_written_is_refused_first(tmp_path, capsys):
    assert main(["bench", "--json", str(tmp_path / "missing" / "b.json")]) == 1
    printed = capsys.readouterr()
    assert "cannot write" in printed.err and not printed.out
