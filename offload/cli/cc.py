"""`offload cc`: stands in for Intel's compilers."""

import argparse
import importlib.util
from types import ModuleType

from offload.errors import OffloadError

HELP = "compile and link Xeon Phi code in C or C++, as icc did"
TAKES_THE_REST = True
_NAMES = ("icc", "icpc", "ifort")


def driver_commands() -> ModuleType:
    """The driver, which is imported only when it is needed."""
    if importlib.util.find_spec("tree_sitter_cpp") is None:
        raise OffloadError('building C and C++ needs a parser. Run: pip install ".[port]"')
    return importlib.import_module("offload.driver.commands")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "offload cc [--as=icc|icpc|ifort] ARGUMENT..."
    parser.epilog = "The arguments are those of icc, or of the compiler that --as names."


def run(arguments: argparse.Namespace) -> int:
    cc = driver_commands().cc
    name, rest = "icc", arguments.rest
    if rest[0].startswith("--as="):
        name, rest = rest[0].removeprefix("--as="), rest[1:]
    if name not in _NAMES:
        raise OffloadError(f"--as takes one of {', '.join(_NAMES)}, not {name!r}")
    return int(cc(rest, name))
