"""`offload cc`: stands in for Intel's compilers."""

import argparse

from offload.errors import OffloadError

HELP = "compile and link Xeon Phi code in C or C++, as icc did"
TAKES_THE_REST = True
_NAMES = ("icc", "icpc", "ifort")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "offload cc [--as=icc|icpc|ifort] ARGUMENT..."
    parser.epilog = "The arguments are those of icc, or of the compiler that --as names."


def run(arguments: argparse.Namespace) -> int:
    from offload.driver.commands import cc

    name, rest = "icc", arguments.rest
    if rest[0].startswith("--as="):
        name, rest = rest[0].removeprefix("--as="), rest[1:]
    if name not in _NAMES:
        raise OffloadError(f"--as takes one of {', '.join(_NAMES)}, not {name!r}")
    return cc(rest, name)
