"""Finds source files and headers, and decodes them however they were saved."""

import codecs
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from operator import eq
from pathlib import Path
from typing import Literal

Language = Literal["c", "c++", "fortran"]

MAX_FILE_BYTES = 64 << 20

_HEADERS = {".h", ".hh", ".hpp", ".hxx", ".h++", ".inl", ".tcc"}
# These files are meant to be included, and may be in any of the languages.
_FRAGMENTS = {".txx", ".tpp", ".ipp", ".icc", ".inc"}
_CPP = {".cc", ".cp", ".cpp", ".cxx", ".c++", *_HEADERS}
_FIXED_FORM = {".f", ".for", ".ftn", ".f77", ".fpp"}
_FORTRAN = {".f90", ".f95", ".f03", ".f08", ".fi", *_FIXED_FORM}
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class UsageError(Exception):
    """The command was called wrongly."""


class Refused(Exception):
    """A file cannot be read, or is past a limit."""

    def __init__(self, message: str, line: int = 1) -> None:
        super().__init__(message)
        self.line = line


def language_of(path: Path) -> Language | None:
    suffix = path.suffix.lower()
    if suffix in _FORTRAN:
        return "fortran"
    if suffix in _CPP or path.suffix == ".C":
        return "c++"
    return "c" if suffix == ".c" else None


def is_fragment(path: Path) -> bool:
    return path.suffix.lower() in _FRAGMENTS


def is_header(path: Path) -> bool:
    return path.suffix.lower() in _HEADERS


def is_fixed_form(path: Path) -> bool:
    return path.suffix.lower() in _FIXED_FORM


def read_text(path: Path) -> str:
    """The file's text, with every line ending as a newline."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise Refused(f"{path.name} is past the file size limit of {MAX_FILE_BYTES >> 20} MiB")
        data = path.read_bytes()
    except OSError as error:
        raise Refused(f"{path.name} cannot be read: {error.strerror}") from None
    text = _decode(data).rstrip("\0\x1a")
    if "\0" in text:
        raise Refused(f"{path.name} holds NUL bytes, so it is not source text; save it as UTF-8")
    return with_newlines(text)


def with_newlines(text: str) -> str:
    """`text` with no byte order mark, and with every line ending as a newline."""
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


def _decode(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data.decode(encoding, "replace")
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            if not name.startswith(".") and (path := Path(parent, name)).is_file():
                yield path


def nearest_first(paths: Iterable[Path], origin: Path) -> list[Path]:
    return sorted(paths, key=lambda path: distance(path, origin))


def distance(path: Path, origin: Path) -> tuple[int, int]:
    """The number of folders up from `origin`, and then the number down, on the way to `path`."""
    here, there = origin.absolute().parent.parts, path.absolute().parent.parts
    shared = len(list(takewhile(bool, map(eq, here, there))))
    return len(here) - shared, len(there) - shared


class Tree:
    """The source files that a command was given, and the places where headers may be."""

    def __init__(self, paths: Sequence[Path], include: Sequence[Path] = ()) -> None:
        for folder in include:
            if not folder.is_dir():
                raise UsageError(f"-I {folder}: no such folder")
        self._include = include
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        self._found: dict[tuple[Path, str, bool], Path | None] = {}
        sources: dict[Path, Path] = {}
        self.others: list[Path] = []  # These files have names that give no language.
        for given in paths:
            for path in self._expand(given):
                self._by_name[path.name.lower()].append(path)
                if language_of(path):
                    sources.setdefault(path.resolve(), path)
                else:
                    self.others.append(path)
        self.sources = list(sources.values())

    @staticmethod
    def _expand(path: Path) -> Iterable[Path]:
        if path.is_dir():
            return _walk(path)
        if not path.is_file():
            raise UsageError(f"{path}: no such file or folder")
        if not language_of(path) and not is_fragment(path):
            raise UsageError(
                f"{path}: cannot tell its language; expected a name that ends like "
                ".c, .cpp, .h, .f or .f90"
            )
        return [path]

    def header(self, name: str, origin: Path, quoted: bool) -> Path | None:
        """Finds a header beside `origin`, then in the -I folders, then among the given files."""
        key = (origin.parent, name, quoted)
        if key not in self._found:
            self._found[key] = self._search(name.replace("\\", "/"), origin, quoted)
        return self._found[key]

    def _search(self, name: str, origin: Path, quoted: bool) -> Path | None:
        for folder in [origin.parent, *self._include] if quoted else self._include:
            if os.path.isfile(folder / name):
                return folder / name
        tail = tuple(part.lower() for part in Path(name).parts if part != "..")
        candidates = [
            path
            for path in self._by_name.get(Path(name).name.lower(), ())
            if tuple(part.lower() for part in path.parts[-len(tail) :]) == tail and path != origin
        ]
        return next(iter(nearest_first(candidates, origin)), None)
