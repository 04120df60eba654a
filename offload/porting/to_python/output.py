"""Names, formats and saves the generated files, without losing anything that is already there.

Each file opens with a checksum of the rest. A file whose checksum still matches was generated and
has not been edited, so it may be replaced. Replacing any other file needs `--force`.
"""

import hashlib
import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from offload.compiler.frontends.c.reading.files import UsageError
from offload.porting.to_python.expressions import identifier

REPORT = "PORTING.txt"
_STAMP = "# Written by `offload port` (checksum {}). Once edited, only --force replaces it.\n"
_TAKEN = {*sys.stdlib_module_names, "numpy", "cupy", "scipy", "wrapt"}


def module_names(files: Sequence[Path]) -> dict[Path, str]:
    """An importable module name for each file.

    The name is the file's stem. Where stems clash, the extension is added, and then the folders.
    """

    def candidate(path: Path, detail: int) -> str:
        folders = path.absolute().parent.parts[1:][::-1][: max(detail - 1, 0)][::-1]
        name = identifier("_".join([*folders, path.stem, *[path.suffix[1:]] * (detail > 0)]))
        return name.rstrip("_") + "_port" if name in _TAKEN or name.endswith("_") else name

    names: dict[Path, str] = {}
    for detail in range(max((len(path.absolute().parts) for path in files), default=0) + 1):
        waiting = {path: candidate(path, detail) for path in files if path not in names}
        counts = Counter(name.lower() for name in (*names.values(), *waiting.values()))
        names |= {path: name for path, name in waiting.items() if counts[name.lower()] == 1}
    for number, path in enumerate(files):
        names.setdefault(path, f"{candidate(path, 1)}_{number}")
    return names


def formatted(source: str) -> str:
    """`source` with unused imports removed, formatted by ruff. With no ruff it stays as it is."""
    try:
        from ruff import find_ruff_bin
    except ImportError:
        return source
    fix = [
        "check",
        "--select",
        "F401,I",
        "--fix-only",
        "--config",
        "lint.isort.known-first-party=['offload']",
    ]
    for command in (fix, ["format"]):
        options = ["--isolated", "--no-cache", "--quiet", "--line-length", "100", "-"]
        done = subprocess.run(
            [find_ruff_bin(), *command, *options],
            input=source.encode(),
            capture_output=True,
            check=True,
        )
        source = done.stdout.decode()
    return source


def _stamped(text: str) -> str:
    return _STAMP.format(hashlib.sha256(text.encode()).hexdigest()[:12]) + text


def _is_untouched(path: Path) -> bool:
    text = path.read_text("utf-8", "replace")
    return not path.is_symlink() and text == _stamped(re.sub(r".*\n", "", text, count=1))


def save(folder: Path, texts: Mapping[str, str], inputs: Sequence[Path], force: bool) -> None:
    """Writes all of the files, or writes none if any of them may not be replaced."""
    try:
        existing = [path for name in texts if os.path.lexists(path := folder / name)]
        sources = {path.resolve() for path in inputs}
        for path in existing:
            if path.resolve() in sources or path.is_dir():
                raise UsageError(f"{path} is an input or a folder; choose another -o")
        edited = [str(path) for path in existing if not (force or _is_untouched(path))]
        if edited:
            raise UsageError(
                f"{', '.join(edited)}: edited, or not written by `offload port`. Nothing was "
                "written; choose another -o, or pass --force to replace it"
            )
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            draft = folder / f".{name}.{os.getpid()}"
            draft.write_text(_stamped(text), "utf-8", newline="\n")
            draft.replace(folder / name)
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}") from None
