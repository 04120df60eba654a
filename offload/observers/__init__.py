"""Reports, traces and checks: everything that only watches the runtime."""

from offload.runtime.observer import Observer
from offload.runtime.state import Runtime


def from_settings(runtime: Runtime) -> list[Observer]:
    """The observers that the environment asks for."""
    return []
