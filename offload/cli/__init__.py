"""The `offload` command. Each subcommand's module has `HELP`, `add_arguments` and `run`."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from offload import OffloadError, __version__

_COMMANDS = ("info", "demo", "bench", "check", "port")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command. The exit status is 0 for success, 1 for an error, and 2 for wrong usage."""
    parser = argparse.ArgumentParser(prog="offload", description="Move NumPy work onto a GPU.")
    parser.add_argument("--version", action="version", version=f"offload {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name in _COMMANDS:
        module = importlib.import_module(f"offload.cli.{name}")
        command = commands.add_parser(name, help=module.HELP, description=module.HELP)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except OffloadError as error:
        print(f"offload {arguments.command}: {error}", file=sys.stderr)
        return 1
