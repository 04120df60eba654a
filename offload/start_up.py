"""Shortens Python's start in the processes that this package starts itself.

Those are the programs from `offload cc`, and the compilers that `offload build` provides. The
package imports this module before any other, and in any other process it does nothing.
"""

import gc
import importlib.util
import os
import sys

from offload.settings import cache_directory

IS_PROGRAM = "offload_program" in sys._xoptions
_IS_OURS = IS_PROGRAM or "offload_compiler" in sys._xoptions


def finish() -> None:
    """Lets the collector run again, and keeps it away from all that the start has made."""
    if IS_PROGRAM and not gc.isenabled():
        gc.freeze()
        gc.enable()


def _stays_source(module: str) -> bool:
    """Whether every process would compile a module again, which takes seconds for all of ours."""
    spec = importlib.util.find_spec(module)
    if spec is None or spec.cached is None or spec.origin is None or os.path.exists(spec.cached):
        return False
    return sys.dont_write_bytecode or not os.access(os.path.dirname(spec.origin), os.W_OK)


if IS_PROGRAM:
    gc.disable()  # Imports make many objects and no garbage.
if _IS_OURS and sys.pycache_prefix is None and any(map(_stays_source, ("numpy", "offload"))):
    sys.pycache_prefix = str(cache_directory().absolute() / "bytecode")
    sys.dont_write_bytecode = False
