"""Each example checks itself against NumPy, and ends by printing "ok"."""

import json
import os
import runpy
from unittest import mock

import pytest
from support import ROOT

import offload

EXAMPLES = ROOT / "examples"
NOTEBOOK = EXAMPLES / "notebook.ipynb"
IN_SEVERAL_PROCESSES = {"dask_blocks", "mpi_heat"}  # tests/scaling runs these
SCRIPTS = sorted({path.stem for path in EXAMPLES.glob("*.py")} - IN_SEVERAL_PROCESSES)

# What checking mode finds at shutdown is a warning.
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


@pytest.fixture(params=["plain", pytest.param("checked", marks=pytest.mark.emulated)])
def mode(request, monkeypatch):
    monkeypatch.setenv("OFFLOAD_CHECK", str(int(request.param == "checked")))


def run(name, capsys):
    with mock.patch.dict(os.environ):
        variables = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        assert not offload.present(), f"left on the device by one of {list(variables)}"
        offload.shutdown()
    out, err = capsys.readouterr()
    assert out.splitlines()[-1].startswith("ok: ")
    assert not err
    return out


@pytest.mark.parametrize("name", SCRIPTS)
def test_script(name, mode, capsys):
    if name == "conjugate_gradient":
        pytest.importorskip("scipy")
    run(name, capsys)


def test_the_refused_overlap_is_explained(capsys):
    out = run("overlap_refused", capsys)
    for part in ("partially overlaps with existing allocation", "[40:100]", "[0:60]"):
        assert part in out
    assert "overlap_refused.py:" in out


@pytest.mark.emulated
def test_managed_streaming_without_concurrent_access(mode, monkeypatch, capsys):
    monkeypatch.setenv("OFFLOAD_EMULATED_CONCURRENT_MANAGED", "0")
    assert not offload.devices()[0].concurrent_managed_access
    run("managed_streaming", capsys)


def test_each_cell_of_the_notebook_can_run_twice(mode):
    cells = json.loads(NOTEBOOK.read_text())["cells"]
    sources = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    variables = {"__name__": "__main__"}
    for source in sources * 2:
        exec(source, variables)
        in_use = sum(entry.nbytes for entry in offload.present())
        exec(source, variables)
        assert sum(entry.nbytes for entry in offload.present()) == in_use
    assert offload.stats().bytes_to_device == 4 * variables["image"].nbytes
    offload.shutdown()


@pytest.mark.emulated
def test_the_notebook_runs_twice_in_a_jupyter_kernel():
    nbclient, nbformat = map(pytest.importorskip, ("nbclient", "nbformat"))
    pytest.importorskip("ipykernel")
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    notebook.cells = [
        nbformat.v4.new_code_cell(cell.source)
        for cell in notebook.cells
        if cell.cell_type == "code"
        for _ in range(2)
    ]
    nbclient.NotebookClient(notebook, timeout=60).execute()
    shown = [out.get("text", "") for cell in notebook.cells for out in cell.outputs]
    assert sum(text.startswith("<Buffer") for text in shown) == 2
