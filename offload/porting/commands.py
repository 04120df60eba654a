"""What `offload check` and `offload port` do, once their arguments are parsed."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from offload.compiler.frontends.c.reading.files import Tree, UsageError
from offload.porting import summary
from offload.porting.checking.diagnose import diagnose
from offload.porting.codes import Diagnostic
from offload.porting.reading.directives import LegacyDirective
from offload.porting.reading.model import Obstacle
from offload.porting.reading.project import Project
from offload.porting.to_python import output
from offload.porting.to_python import writer as python_writer
from offload.porting.to_python.planner import Port, PortPlanner
from offload.porting.to_python.writer import printable

# Trying a kernel costs far more than checking its directive, so in a large project `check` stops.
MAX_REGIONS_TRIED = 100

_DEFINE = re.compile(r"([A-Za-z_]\w*)(\([^()]*\))?(?:=(.*))?", re.DOTALL)


def load(paths: Sequence[Path], include: Sequence[Path], defines: Sequence[str]) -> Project:
    table = {}
    for define in defines:
        match = _DEFINE.fullmatch(define)
        if match is None:
            raise UsageError(f"-D {define}: expected NAME or NAME=VALUE")
        value = "1" if match[3] is None else " ".join(match[3].splitlines())
        table[match[1]] = f"{match[2] or ''} {value}"
    return Project(Tree(paths, include), table)


def _shown(project: Project, diagnostic: Diagnostic) -> Iterator[str]:
    file, line = diagnostic.file, diagnostic.line
    yield printable(f"{file}:{line}: {diagnostic.severity} {diagnostic.code}: {diagnostic.message}")
    for text in project.source_lines(file, line, line):
        yield f"{line:>7} | {printable(text.strip()[:200])}"


def _status(diagnostics: Sequence[Diagnostic]) -> int:
    return int(any(each.severity == "error" for each in diagnostics))


def _record(directive: LegacyDirective, port: Port | None) -> dict[str, Any]:
    return {
        "file": str(directive.file),
        "line": directive.line,
        "kind": directive.kind,
        "text": directive.text,
        "read": directive.pragma is not None,
        "computes": port.computes if port else None,
        "automatic": not port.obstacles if port else None,
        "reason": port.obstacles[0].reason if port and port.obstacles else None,
        "detail": port.obstacles[0].detail if port and port.obstacles else None,
        "runs": summary.where(port) if port else None,
        "obstacles": _records(port.obstacles) if port else [],
        "on_host": _records(port.on_host) if port and not port.obstacles else [],
    }


def _records(obstacles: Sequence[Obstacle]) -> list[dict[str, Any]]:
    return [each._asdict() | {"file": str(each.file)} for each in obstacles]


def check(project: Project, as_json: bool, everything: bool) -> int:
    diagnostics = diagnose(project)
    planner = PortPlanner(project, None if everything else MAX_REGIONS_TRIED)
    ports = {each.directive: each for each in planner.ports()}
    tried, untried = list(ports.values()), len(project.directives) - len(ports)
    if as_json:
        result = {
            "directives": [_record(each, ports.get(each)) for each in project.directives],
            "diagnostics": [asdict(each) | {"file": str(each.file)} for each in diagnostics],
            "summary": {"files": len(project.files), **summary.counts(tried, untried)},
        }
        print(json.dumps(result, indent=2))
        return _status(diagnostics)
    lines = []
    for directive in project.directives:
        lines.append(printable(f"{directive.file}:{directive.line}: {directive.text}"))
        if (port := ports.get(directive)) and (port.obstacles or port.computes):
            lines += [f"    {line}" for line in summary.verdict(port)]
    lines += [""] * bool(lines and diagnostics)
    lines += [line for each in diagnostics for line in _shown(project, each)]
    errors = sum(each.severity == "error" for each in diagnostics)
    lines += [""] * bool(lines)
    lines.append(
        f"Files: {len(project.files)}. Directives: {len(project.directives)}. "
        f"Errors: {errors}. Warnings: {len(diagnostics) - errors}."
    )
    print("\n".join([*lines, *(summary.overview(tried, untried) if tried else ())]))
    return _status(diagnostics)


def _report(ports: Sequence[Port], modules: dict[Path, str]) -> Iterator[str]:
    yield from summary.overview(ports)
    for port in ports:
        if port.obstacles or port.computes or port.notes:
            yield f"\n{python_writer.origin_of(port)}: {modules[port.directive.file]}.{port.name}"
            yield from (f"    {line}" for line in summary.verdict(port))
            yield from (f"    {printable(note)}" for note in port.notes)


def port(project: Project, folder: Path, force: bool) -> int:
    def quote(port: Port) -> list[str]:
        return project.source_lines(port.directive.file, port.directive.line, port.last_line)

    diagnostics, ports = diagnose(project), list(PortPlanner(project).ports())
    by_file = defaultdict(list)
    for each in ports:
        by_file[each.directive.file].append(each)
    modules = output.module_names(list(by_file))
    texts = {
        f"{modules[file]}.py": output.formatted(python_writer.module(file.name, own, quote))
        for file, own in by_file.items()
    }
    shown = [line for each in diagnostics for line in _shown(project, each)]
    if ports or shown:
        texts[output.REPORT] = "\n".join(
            [*_report(ports, modules), *[""] * bool(shown), *shown, ""]
        )
        output.save(folder, texts, project.files, force)
    manual = [
        f"{summary.location(each)}: " + "\n".join(summary.verdict(each))
        for each in ports
        if each.obstacles or each.computes
    ]
    written = [printable(f"Wrote {folder / name}") for name in texts]
    ending = summary.overview(ports) if ports else ["No offload directives were found."]
    print("\n".join([*shown, *manual, *written, *ending]))
    return _status(diagnostics)
