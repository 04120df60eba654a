"""The examples in NumPy's docstrings give NumPy's answers in a body."""

import os

import pytest
from docstrings import documented, verdicts

pytestmark = pytest.mark.usefixtures("library")

PARTS = 16  # so that several workers can share the kernels' compilation

# The docstrings whose examples show one of the differences that the manual lists.
LISTED = {
    "the type of a scalar or an iterator": "vectorize flatiter ndarray.flat",
    "who owns memory": "atleast_2d atleast_3d require ndarray.setflags",
    "an order that NumPy leaves open": "partition",
    "last digits, magnified by cancellation": "linalg.eigvals",
}
EXCUSED = " ".join(LISTED.values()).split()


@pytest.mark.parametrize("part", range(PARTS))
def test_docstring_examples(part, tmp_path, monkeypatch, record_property):
    monkeypatch.chdir(tmp_path)
    found = {name: verdicts(text) for name, text in list(documented().items())[part::PARTS]}
    total = sum(map(len, found.values()))
    wrong = [(name, *each) for name in found for each in found[name] if each.difference]
    record_property("examples", (total, wrong))
    if os.environ.get("SHOW"):
        open(os.environ["SHOW"], "a").write(f"TOTAL {total}\n" + "".join(f"{w}\n" for w in wrong))
    assert total > 50
    assert not [each for each in wrong if each[-1] and each[0] not in EXCUSED], wrong
