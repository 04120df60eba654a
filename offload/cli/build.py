"""`offload build`: runs a build that calls Intel's compilers by name."""

import argparse

from offload.cli.cc import driver_commands

HELP = "run a command, such as make, with offload cc standing in for icc and icpc"
TAKES_THE_REST = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "offload build COMMAND..."


def run(arguments: argparse.Namespace) -> int:
    return int(driver_commands().build(arguments.rest))
