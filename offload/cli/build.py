"""`offload build`: runs a build that calls Intel's compilers by name."""

import argparse

HELP = "run a command, such as make, with offload cc standing in for icc and icpc"
TAKES_THE_REST = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "offload build COMMAND..."


def run(arguments: argparse.Namespace) -> int:
    from offload.driver.commands import build

    return build(arguments.rest)
