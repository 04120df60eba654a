"""The device code that a host object carries.

It is a section that the linker leaves out of a program. A signature finds it in an object or in an
archive alike, so that neither format has to be parsed, and any `ar` will do.
"""

import json
import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from offload.errors import OffloadError

CARRIED_SECTION = '.offload_device,"e"'

_SIGNATURE = b"\x7foffload device code\0"
_HEADER = struct.Struct("<QQQ")  # The format's version, and the sizes of the two parts.
_VERSION = 2


class DeviceObject(NamedTuple):
    """One source file's device code."""

    code: bytes  # This is an object file.
    # The preprocessed source, the language, and what the link needs to know of the regions,
    # the globals and the functions.
    source: dict[str, Any]

    def packed(self) -> bytes:
        source = zlib.compress(json.dumps(self.source).encode())
        return _SIGNATURE + _HEADER.pack(_VERSION, len(self.code), len(source)) + self.code + source


def device_objects(path: Path) -> Iterator[DeviceObject]:
    """The device code in an object, an archive or a shared library."""
    data = path.read_bytes()
    for found in re.finditer(re.escape(_SIGNATURE), data):
        version, code_size, source_size = _HEADER.unpack_from(data, found.end())
        if version != _VERSION:
            raise OffloadError(f"another version of offload compiled {path}. Compile it again.")
        start = found.end() + _HEADER.size
        source = zlib.decompress(data[start + code_size : start + code_size + source_size])
        yield DeviceObject(data[start : start + code_size], json.loads(source))


def included(path: Path, section: str, before: str = "", after: str = "") -> str:
    """C that puts a file's bytes in a section, between two pieces of assembly."""
    lines = [
        f".pushsection {section}",
        before,
        f".incbin {quoted(str(path))}",
        after,
        ".popsection",
    ]
    return f"__asm__({quoted(chr(10).join(lines))});\n"


def quoted(text: str) -> str:
    """A string literal, for C or for the assembler."""
    data = text.encode(errors="surrogateescape")
    plain = (chr(b) if 32 <= b < 127 and chr(b) not in '"\\?' else f"\\{b:03o}" for b in data)
    return f'"{"".join(plain)}"'
