"""The rules of docs/architecture.md that import-linter cannot hold."""

import ast
from collections import defaultdict

import pytest
from support import ROOT

pytestmark = pytest.mark.emulated

TREES = {
    path.relative_to(ROOT / "offload").as_posix(): ast.parse(path.read_text())
    for path in (ROOT / "offload").rglob("*.py")
}
# By the usual names of a variable: the one file that may assign to its attributes.
OWNERS = {
    ("op", "operation", "_operation", "main", "companion", "earlier"): "scheduling/operation.py",
    ("entry",): "mapping/present_table.py",
    ("table",): "mapping/present_table.py",
    ("plan", "_plan"): "mapping/planner.py",
    ("memory", "_memory"): "memory/device_memory.py",
    ("device",): "mapping/device.py",
    ("failure", "cause"): "failure.py",
    ("in_flight",): "scheduling/in_flight.py",
    ("generation",): "generation.py",
    ("scheduler", "runtime"): None,
}


def nodes(kind, *packages):
    for file, tree in TREES.items():
        if file.startswith(packages or ""):
            yield from ((file, node) for node in ast.walk(tree) if isinstance(node, kind))


def test_a_class_name_has_one_meaning():
    files = defaultdict(list)
    for file, node in nodes(ast.ClassDef):
        files[node.name.lstrip("_")].append(file)
    assert len(files) > 100
    assert {name: where for name, where in files.items() if len(where) > 1} == {}


def test_the_api_holds_no_lock():
    names = {node.attr.lower() for _, node in nodes(ast.Attribute, "api/")}
    assert "scheduler" in names and not {"lock", "_lock", "rlock", "condition"} & names


def test_only_its_owner_changes_a_piece_of_state():
    seen, strays = set(), []
    for file, node in nodes(ast.Attribute, "runtime/", "api/", "observers/"):
        holder = getattr(node.value, "id", None) or getattr(node.value, "attr", None)
        for names, owner in OWNERS.items():
            if holder in names and not isinstance(node.ctx, ast.Load):
                seen.add(holder)
                strays += [f"{file}:{node.lineno}"] * (file != f"runtime/{owner}")
    assert {"entry", "plan"} <= seen and strays == []
