"""Builds generated code with the compiler's toolchain, and places its errors in the source."""

import contextlib
import ctypes
import re
from collections.abc import Iterator

from offload.compiler import toolchain
from offload.compiler.frontends.c.refusal import Untranslatable, raise_all

CUDA_STANDARD = "c++20"  # It is the first to have C's designated initialisers.
_ERROR = re.compile(r"^source\.c[:(](\d+)[^\n]*?error[^:\n]*: (.*)", re.MULTILINE)


@contextlib.contextmanager
def explained(compiler: str, source: str) -> Iterator[None]:
    """Turns a compiler's refusal into an `Untranslatable` that has the first error of each line."""
    try:
        yield
    except toolchain.BuildError as refusal:
        found = {int(line): message for line, message in reversed(_ERROR.findall(str(refusal)))}
        try:
            errors = (f"{compiler} says: {message}" for message in found.values())
            raise_all(map(Untranslatable, ["compile error"] * len(found), errors, found))
        except Untranslatable as error:
            raise error.quoting(source) from None
        raise


def load(text: str, source: str) -> ctypes.CDLL:
    """Builds C++ that was made from `source`, unless the cache has it, and loads it."""
    with explained("the host's compiler", source):
        return toolchain.build_library(text, toolchain.CPP)
