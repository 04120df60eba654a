"""The `offload` command. Each subcommand's module has `HELP`, `add_arguments` and `run`.

A module with `TAKES_THE_REST` gets its arguments unparsed, because they are another program's.
"""

import argparse
import importlib
import sys
from collections.abc import Sequence

from offload import OffloadError, __version__

_COMMANDS = ("info", "demo", "bench", "cc", "build", "check", "port")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command. The exit status is 0 for success, 1 for an error, and 2 for wrong usage."""
    parser = argparse.ArgumentParser(prog="offload", description="Move NumPy work onto a GPU.")
    parser.add_argument("--version", action="version", version=f"offload {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    words, rest = list(sys.argv[1:] if argv is None else argv), []
    for name in _COMMANDS:
        module = importlib.import_module(f"offload.cli.{name}")
        command = commands.add_parser(name, help=module.HELP, description=module.HELP)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
        if words[:1] == [name] and hasattr(module, "TAKES_THE_REST"):
            if len(words) == 1:
                command.error("arguments are required")
            if words[1] not in ("-h", "--help"):
                words, rest = words[:1], words[1:]
    arguments = parser.parse_args(words, argparse.Namespace(rest=rest))
    try:
        return int(arguments.run(arguments))
    except OffloadError as error:
        print(f"offload {arguments.command}: {error}", file=sys.stderr)
        return 1
