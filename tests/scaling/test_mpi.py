"""Real ranks, under whichever `mpiexec` goes with mpi4py."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import textwrap

import pytest
from support import ROOT

import offload

HEAT = ROOT / "examples" / "mpi_heat.py"
# Open MPI refuses to run as root, as in a container, or with more ranks than cores.
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def mpiexec(ranks, *arguments, **environment):
    # Importing mpi4py.MPI here would make this process a rank, and confuse the launcher.
    folders = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    launcher = shutil.which("mpiexec", path=folders)
    if launcher is None or importlib.util.find_spec("mpi4py") is None:
        pytest.skip("needs mpiexec and mpi4py")
    done = subprocess.run(
        [launcher, "-n", str(ranks), sys.executable, "-m", "mpi4py", *arguments],
        env=os.environ | OPEN_MPI | environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_two_ranks_match_one():
    assert "ok: the result of 2 rank(s) matches" in mpiexec(2, HEAT).stdout


@pytest.mark.emulated
def test_three_ranks_on_two_devices_give_no_finding():
    done = mpiexec(3, HEAT, OFFLOAD_CHECK="1", OFFLOAD_EMULATED_DEVICES="2")
    assert "ok: the result of 3 rank(s) matches" in done.stdout
    assert "Warning" not in done.stderr


@pytest.mark.emulated
def test_each_rank_takes_its_own_device():
    program = """
        from mpi4py import MPI
        import offload
        numbers = MPI.COMM_WORLD.gather(offload.offload(offload.device_number)())
        if numbers:
            print("devices", numbers)
    """
    done = mpiexec(2, "-c", textwrap.dedent(program), OFFLOAD_EMULATED_DEVICES="2")
    assert "devices [0, 1]" in done.stdout


@pytest.mark.emulated
def test_each_rank_reports_and_traces_its_own_directives(tmp_path):
    program = """
        from mpi4py import MPI
        import offload
        for _ in range(MPI.COMM_WORLD.rank + 1):
            offload.offload_transfer()
    """
    settings = {"OFFLOAD_REPORT": "1", "OFFLOAD_TRACE": str(tmp_path / "run.json")}
    report = mpiexec(2, "-c", textwrap.dedent(program), **settings).stdout
    for rank in range(2):
        assert report.count(f"[{rank}] [Offload] [MIC 0] [Tag] ") == rank + 1
        events = json.loads((tmp_path / f"run.rank{rank}.json").read_text())["traceEvents"]
        assert sum(event["ph"] == "X" for event in events) == rank + 1


@pytest.mark.emulated
@pytest.mark.parametrize(
    "variable",
    [
        "OMPI_COMM_WORLD_LOCAL_RANK",
        "MV2_COMM_WORLD_LOCAL_RANK",
        "MPI_LOCALRANKID",
        "PALS_LOCAL_RANKID",
        "SLURM_LOCALID",
    ],
)
def test_a_launchers_local_rank_wraps_around_the_devices(variable, monkeypatch):
    monkeypatch.setenv("OFFLOAD_EMULATED_DEVICES", "4")
    monkeypatch.setenv(variable, "6")
    where = offload.offload(offload.device_number)
    assert where() == 2
    offload.set_default_target(1)
    assert where() == 1
