"""Keeps builds on disk, for any number of processes at once.

A file is written under a private name and then renamed, so a reader sees all of it or none. It ends
with a checksum, which loaders ignore. A file that fails the checksum is built again.
"""

import atexit
import functools
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from offload.settings import cache_directory

_DIGEST = hashlib.sha256().digest_size


def cached(identity: object, suffix: str, build: Callable[[], bytes]) -> tuple[Path, bytes]:
    """The file and the contents of a build. Its `identity` has everything that it depends on."""
    name = hashlib.sha256(repr(identity).encode()).hexdigest()[:40] + suffix
    path = cache_directory().absolute() / name
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[:-_DIGEST]).digest() == stored[-_DIGEST:]:
            return path, stored[:-_DIGEST]
    contents = build()
    try:
        _store(path, contents)
    except OSError:  # A read-only home costs only the caching.
        _store(path := _private_directory() / name, contents)
    return path, contents


def _store(path: Path, contents: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, unfinished = tempfile.mkstemp(dir=path.parent, suffix=".part")
    try:
        with open(descriptor, "wb") as file:
            file.write(contents + hashlib.sha256(contents).digest())
        os.replace(unfinished, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(unfinished)


@functools.cache
def _private_directory() -> Path:
    directory = tempfile.mkdtemp(prefix="offload-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)
