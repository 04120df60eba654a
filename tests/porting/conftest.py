import argparse
import importlib.util
import json
import textwrap
from pathlib import Path

import pytest

from offload.cli import check, port


class Folder:
    """A folder of legacy code, and the two commands run in it."""

    def __init__(self, path, capsys):
        self.path, self._capsys = path, capsys

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(text, str):
            text = textwrap.dedent(text).removeprefix("\n").encode()
        file.write_bytes(text)
        return name

    def run(self, command, *arguments):
        """The exit status, and what was printed."""
        module, parser = {"check": check, "port": port}[command], argparse.ArgumentParser()
        module.add_arguments(parser)
        status = module.run(parser.parse_args([str(each) for each in arguments]))
        printed = self._capsys.readouterr()
        return status, printed.out + printed.err

    def check(self, text=None, *options, name="code.c"):
        path = "." if text is None else self.write(name, text)
        status, printed = self.run("check", "--json", path, *options)
        result = json.loads(printed)
        assert status == any(each["severity"] == "error" for each in result["diagnostics"])
        return result

    def directives(self, text=None, *options, name="code.c"):
        """Each directive's line and text, from code that has no mistakes."""
        result = self.check(text, *options, name=name)
        assert all(each["read"] for each in result["directives"])
        assert not [each for each in result["diagnostics"] if each["severity"] == "error"]
        return [(each["line"], each["text"]) for each in result["directives"]]

    def diagnostics(self, text=None, *options, name="code.c"):
        found = self.check(text, *options, name=name)["diagnostics"]
        return [(each["line"], each["code"], each["severity"]) for each in found]

    def port(self, text, *options, name="legacy.c"):
        """The generated module, imported. Its `source` is its text."""
        self.run("port", self.write(name, text), *options, "-o", "out")
        return self.load(Path(name).stem)

    def load(self, stem):
        file = self.path / "out" / f"{stem}.py"
        spec = importlib.util.spec_from_file_location(stem, file)
        module = importlib.util.module_from_spec(spec)
        module.source = file.read_text("utf-8")
        exec(compile(module.source, file, "exec"), vars(module))
        return module


@pytest.fixture
def folder(tmp_path, monkeypatch, capsys):
    for package in ("pcpp", "ruff", "tree_sitter_cpp", "tree_sitter_fortran"):
        pytest.importorskip(package)
    monkeypatch.chdir(tmp_path)
    return Folder(tmp_path, capsys)
