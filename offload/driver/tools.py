"""Runs the system's compilers and linker."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from offload.errors import OffloadError

EMBEDDING = Path(__file__).parent.parent / "embedding"
COMPILERS = {"c": "gcc", "c++": "g++", "fortran": "gfortran"}

_UNKNOWN_OPTION = re.compile(r"error: unrecognized command[- ]line option .(-[^\s'’]+)")  # noqa: RUF001


class ToolFailed(OffloadError):
    """A compiler or the linker has failed. The message is its own output."""


class SourceError(ToolFailed):
    """A mistake in the user's source, worded as a compiler would word it."""

    def __init__(self, where: object, message: str) -> None:
        super().__init__(f"{where}: error: {message}\n")


def note(where: object, message: str, kind: str = "note") -> None:
    """Prints one line, as a compiler would."""
    print(f"{where}: {kind}: {message}", file=sys.stderr, flush=True)


class Toolchain:
    """GCC. Like Intel's compilers, it warns once of an option that it lacks, and goes on."""

    def __init__(self) -> None:
        self._unknown: set[str] = set()

    def symbols(self, path: object, *options: str) -> list[str]:
        """The dynamic symbols of a program that have no version, and so are not the C library's."""
        return [row[0] for row in self._nm("--dynamic", *options, path) if "@" not in row[0]]

    def functions(self, objects: Sequence[Path]) -> set[str]:
        """The functions that some object files define."""
        return {row[0] for row in self._nm(*objects) if row[1:2] in (["T"], ["t"], ["W"])}

    def _nm(self, *arguments: object) -> list[list[str]]:
        self._require("nm")
        command = ["nm", "--format=posix", *map(str, arguments)]
        rows = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
        return [row.split() for row in rows if row]

    def _require(self, tool: str) -> None:
        if shutil.which(tool) is None:
            raise OffloadError(f"{tool} is needed, and is not on the PATH. Install it.")

    def run(self, tool: str, arguments: Sequence[object], quiet: bool = False) -> str:
        """Runs a tool, and gives its warnings. Unless it is `quiet`, it prints them too."""
        self._require(tool)
        given = [text for text in map(str, arguments) if text not in self._unknown]
        # The search for unknown options needs the messages in English.
        environment = {**os.environ, "LANGUAGE": "en"}
        done = subprocess.run([tool, *given], stderr=subprocess.PIPE, env=environment)
        messages = done.stderr.decode(errors="replace")
        if done.returncode:
            unknown = set(_UNKNOWN_OPTION.findall(messages)).intersection(given)
            if not unknown:
                raise ToolFailed(messages or f"{tool} ended with status {done.returncode}\n")
            for option in sorted(unknown):
                note("offload cc", f"ignoring unknown option '{option}'", "warning")
            self._unknown |= unknown
            return self.run(tool, given, quiet)
        if not quiet:
            sys.stderr.write(messages)
        return messages
