"""`offload port`: writes a Python module for each file of Xeon Phi code."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from offload.cli.check import add_source_arguments, with_project

if TYPE_CHECKING:
    from offload.porting.reading.project import Project

HELP = "write Python modules from the offload directives in C, C++ and Fortran"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser, "FILE")
    parser.add_argument(
        "-o", "--output", required=True, type=Path, metavar="DIR", help="where to write"
    )
    parser.add_argument("--force", action="store_true", help="replace files that were edited")


def run(arguments: argparse.Namespace) -> int:
    def action(project: "Project") -> int:
        from offload.porting.commands import port

        return port(project, arguments.output, arguments.force)

    return with_project(arguments, action)
