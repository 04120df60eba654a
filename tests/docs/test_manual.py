"""The README and the manual: their code runs, and their lists are whole."""

import os
import re
import runpy
from unittest import mock

import pytest
from support import ROOT

import offload

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.glob("*.md"))]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def program_of(page):
    """The page's Python blocks, each on the lines that it has in the page."""
    text, program = page.read_text(), ""
    for block in BLOCK.finditer(text):
        program += "\n" * (text.count("\n", 0, block.start(2)) - program.count("\n"))
        program += re.sub(f"(?m)^{block[1]}", "", block[2])
    assert len(BLOCK.findall(text)) == text.count("```python")
    return program


@pytest.mark.parametrize("page", list(filter(program_of, PAGES)), ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    program = program_of(page)
    for word, package in {"c_function(": "tree_sitter_cpp", "import scipy": "scipy"}.items():
        if word in program:
            pytest.importorskip(package)
    script = tmp_path / f"{page.stem}_md.py"
    script.write_text(program)
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(os.environ):
        runpy.run_path(str(script), run_name="__main__")
        offload.shutdown()


def test_the_reference_has_every_public_name():
    listed = re.findall(r"(?m)^::: offload\.(\w+)$", (DOCS / "api.md").read_text())
    assert sorted(listed) == sorted(offload.__all__)


def test_the_settings_page_has_every_variable():
    source = "".join(path.read_text() for path in (ROOT / "offload").rglob("*.py"))
    read = re.findall(r'(?:\b_read\(\s*"|environ\.get\("OFFLOAD_)([A-Z_]+)"', source)
    read += re.findall(
        r'getenv\("OFFLOAD_(\w+)"', (ROOT / "offload/embedding/native/python.h").read_text()
    )
    listed = re.findall(r"(?m)^\| `OFFLOAD_(\w+)`", (DOCS / "settings.md").read_text())
    assert sorted(listed) == sorted(set(read))


def test_the_tutorial_lists_every_example():
    table = (DOCS / "index.md").read_text().partition("## Examples")[2]
    listed = re.findall(r"(?m)^\| `([\w.]+)/?`", table)
    assert sorted(listed) == sorted(path.name for path in (ROOT / "examples").glob("[a-z]*"))


@pytest.mark.parametrize("name", ["README.md", "CONTRIBUTING.md"])
def test_links_from_outside_the_manual_lead_somewhere(name):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", (ROOT / name).read_text())
    assert links
    assert [link for link in links if not (ROOT / link).exists()] == []
