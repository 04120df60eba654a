"""Keeps a source's GPU code in the cache, so that a later process need not load the translator."""

import functools
import json
import os
from pathlib import Path

from offload.compiler import toolchain
from offload.compiler.cache import cached
from offload.compiler.frontends.c.function import translate
from offload.compiler.frontends.c.running.gpu import GpuCode

_PACKAGE = Path(__file__).parents[3]
_TRANSLATOR = ("compiler", "clauses")  # Generated code depends on the files in these packages.


def gpu_code(source: str) -> GpuCode:
    """The code of a source whose last function is its entry."""

    def build() -> bytes:
        return json.dumps(translate(source, None).gpu.code).encode()

    identity = source, _translator_files(), toolchain.build_command(toolchain.CPP)
    return GpuCode(*json.loads(cached(identity, ".json", build)[1]))


@functools.cache
def _translator_files() -> list[tuple[str, int, int]]:
    """The path, the size and the time of each file."""
    paths = sorted(
        os.path.join(folder, name)
        for package in _TRANSLATOR
        for folder, _, names in os.walk(_PACKAGE / package)
        for name in names
        if name.endswith((".py", ".h", ".cuh"))
    )
    states = zip(paths, map(os.stat, paths), strict=True)
    return [(path, state.st_size, state.st_mtime_ns) for path, state in states]
