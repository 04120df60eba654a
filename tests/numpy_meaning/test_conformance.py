"""The examples in NumPy's docstrings give NumPy's answers in a body."""

import pytest
from docstrings import documented, on_host, sources_of, verdicts

pytestmark = pytest.mark.usefixtures("library", "elsewhere")

PARTS = 16  # so that several workers can share the kernels' compilation

# The docstrings whose examples show one of the differences that the manual lists.
LISTED = {
    "the type of a scalar": "vectorize flatiter ndarray.flat",
    "memory": "atleast_2d atleast_3d require ndarray.setflags",
    "what NumPy leaves open": "partition",
    "last digits": "linalg.eigvals",
}
DIFFERING = " ".join(LISTED.values()).split()
# And those with an example that raises in a body.
RAISING = ["bmat", "nditer", "ndarray.byteswap", "ndarray.resize", "ndarray.view"]


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    """Some examples write files."""
    monkeypatch.chdir(tmp_path)


def disagreements(texts):
    return [(name, each) for name in texts for each in verdicts(texts[name]) if each.difference]


@pytest.mark.parametrize("part", range(PARTS))
def test_every_other_example_agrees(part):
    others = [item for item in documented().items() if item[0] not in DIFFERING + RAISING]
    assert len(others) > 400
    assert disagreements(dict(others[part::PARTS])) == []


def test_those_that_differ_are_few_and_none_is_silent_outside_the_table(record_property):
    texts = documented()
    wrong = disagreements({name: texts[name] for name in DIFFERING + RAISING if name in texts})
    results = [each for text in texts.values() for each in on_host(sources_of(text))]
    total = sum(not isinstance(each, Exception) for each in results)
    record_property("agreement", f"{total - len(wrong)} of {total}")
    assert len(wrong) <= 0.02 * total
    assert [each for name, each in wrong if each.is_silent and name not in DIFFERING] == []
