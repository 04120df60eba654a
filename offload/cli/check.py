"""`offload check`: lists the directives of Xeon Phi code, and their mistakes."""

import argparse
import gc
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from offload.porting.reading.project import Project

HELP = "list and check the offload directives in C, C++ and Fortran"

_PORT_EXTRA = ("pcpp", "tree_sitter")


def add_source_arguments(parser: argparse.ArgumentParser, metavar: str) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar=metavar, help="files or folders")
    parser.add_argument(
        "-I",
        dest="include",
        action="append",
        default=[],
        type=Path,
        metavar="DIR",
        help="look for headers here too",
    )
    parser.add_argument(
        "-D",
        dest="defines",
        action="append",
        default=[],
        metavar="NAME[=VALUE]",
        help="define a macro",
    )


def with_project(arguments: argparse.Namespace, action: Callable[["Project"], int]) -> int:
    """Reads the sources and runs `action` on them. Wrong usage prints a message and returns 2."""
    try:
        from offload.compiler.frontends.c.reading.files import UsageError
        from offload.compiler.frontends.c.review import deep_recursion
        from offload.porting.commands import load
    except ModuleNotFoundError as error:
        if not (error.name or "").startswith(_PORT_EXTRA):
            raise
        hint = 'pip install ".[port]"'
        print(f"offload: reading legacy code needs {error.name}. Run: {hint}", file=sys.stderr)
        return 2
    gc.disable()  # A large input makes millions of objects and no garbage.
    try:
        with deep_recursion():
            status = action(load(arguments.paths, arguments.include, arguments.defines))
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader has gone. Python flushes once more as it exits, so that has to succeed.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except UsageError as error:
        print(f"offload: {error}", file=sys.stderr)
        return 2
    finally:
        gc.enable()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser, "PATH")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument(
        "--all", action="store_true", help="try to translate every region, however many there are"
    )


def run(arguments: argparse.Namespace) -> int:
    def action(project: "Project") -> int:
        from offload.porting.commands import check

        return check(project, arguments.json, arguments.all)

    return with_project(arguments, action)
