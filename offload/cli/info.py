"""`offload info`."""

import argparse
import platform

import numpy as np

from offload import __version__
from offload.backends.cuda import engine
from offload.layout import format_bytes
from offload.runtime import state

HELP = "show the devices, the copy engine and the settings in force"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds nothing, because this command has no options."""


def run(arguments: argparse.Namespace) -> int:
    """Prints each fact on a line of its own."""
    runtime = state.current()
    found, settings = runtime.platform, runtime.settings
    backend = found.name if found.devices else "none"
    facts = {
        "offload": __version__,
        "Python": platform.python_version(),
        "NumPy": np.__version__,
        **found.describe(),
        "backend": f"{backend} ({found.note})" if found.note else backend,
        **{f"device {d.number}": f"{d.name}, {format_bytes(d.memory)}" for d in found.devices},
        "copy engine": engine.describe(settings),
        "memory limit": format_bytes(settings.memory_limit) if settings.memory_limit else "none",
        "pinned limit": format_bytes(settings.pinned_limit),
    }
    if settings.local_size > 1:
        facts["local rank"] = f"{settings.local_rank} of {settings.local_size}"
    for name, fact in facts.items():
        print(f"{name:<14}{fact}")
    return 0
