"""`offload info` and `offload demo`."""

import subprocess
import sys

import pytest

import offload
from offload.backends.cuda import engine
from offload.cli import demo, main


def facts(capsys):
    return {line[:14].strip(): line[14:] for line in capsys.readouterr().out.splitlines()}


def test_info_shows_the_version_the_backend_and_the_device(backend, capsys):
    assert main(["info"]) == 0
    shown = facts(capsys)
    assert shown["offload"] == offload.__version__
    assert shown["backend"].startswith(backend)
    assert shown["device 0"].startswith(offload.devices()[0].name)
    assert ("CuPy" in shown) == (backend == "cuda")


@pytest.mark.emulated
def test_info_shows_the_settings_in_force(monkeypatch, capsys):
    monkeypatch.setenv("OFFLOAD_EMULATED_DEVICES", "3")
    monkeypatch.setenv("OFFLOAD_MEMORY_LIMIT", "512M")
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_RANK", "1")
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_SIZE", "4")
    assert main(["info"]) == 0
    shown = facts(capsys)
    assert [name for name in shown if name.startswith("device")] == [f"device {n}" for n in "012"]
    assert shown["memory limit"] == "512.0 MiB"
    assert shown["local rank"] == "1 of 4"


def test_info_says_why_there_is_no_device(monkeypatch, capsys):
    monkeypatch.setenv("OFFLOAD_DEVICES", "none")
    assert main(["info"]) == 0
    assert facts(capsys)["backend"] == "none (OFFLOAD_DEVICES is none)"


@pytest.mark.emulated
def test_info_says_when_the_copy_engine_was_not_built(monkeypatch, capsys):
    monkeypatch.setattr(engine, "native_library", lambda: None)
    assert main(["info"]) == 0
    line = facts(capsys)["copy engine"]
    assert line.startswith("not built")
    assert "C compiler" in line


def test_demo_moves_the_plate_once_and_each_snapshot_once(backend, capsys):
    assert main(["demo", "--size", "64", "--steps", "101"]) == 0
    out = capsys.readouterr().out
    assert "101 steps, 3 snapshots" in out
    assert f"({backend})" in out
    assert "to device  64.0 KiB" in out
    assert "to host    96.0 KiB" in out
    assert "ok, matches NumPy" in out


@pytest.mark.emulated
@pytest.mark.filterwarnings("error")
def test_demo_gives_no_finding_in_checking_mode(monkeypatch):
    monkeypatch.setenv("OFFLOAD_CHECK", "1")
    assert main(["demo", "--size", "16", "--steps", "60"]) == 0
    offload.shutdown()


@pytest.mark.emulated
@pytest.mark.parametrize("wrong", [0.0, float("nan")])
def test_demo_fails_when_the_device_is_wrong(wrong, monkeypatch, capsys):
    monkeypatch.setattr(demo, "step", offload.offload(lambda u, v: v.fill(wrong)))
    assert main(["demo", "--size", "8", "--steps", "2"]) == 1
    assert "FAILED against NumPy" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "variable", "value"),
    [("info", "OFFLOAD_MEMORY_LIMIT", "lots"), ("demo", "OFFLOAD_DEVICES", "none")],
)
def test_an_error_is_one_line_that_names_the_setting(command, variable, value, monkeypatch, capsys):
    monkeypatch.setenv(variable, value)
    assert main([command]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"offload {command}: ")
    assert variable in line


@pytest.mark.parametrize("call", ["", "dmeo", "demo --size 2", "demo --steps 0", "demo --size x"])
def test_a_wrong_call_exits_with_2(call, capsys):
    with pytest.raises(SystemExit) as raised:
        main(call.split())
    assert raised.value.code == 2
    assert "usage: offload" in capsys.readouterr().err


@pytest.mark.emulated
def test_the_package_runs_as_a_module():
    command = [sys.executable, "-m", "offload", "--version"]
    assert subprocess.check_output(command, text=True) == f"offload {offload.__version__}\n"
